//! Opens a store, appends, subscribes from a position, and queries: `cargo run --example orders`.

use std::time::Duration;

use reprise_db::{Database, Event, Position};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let folder = tempfile::tempdir()?;
    let database = Database::open(folder.path())?;

    let created = Event::new("orders", "ORD-1", "2024-03-15T10:00:00Z".parse()?)
        .with_id("e1")
        .with_type("Created")
        .with_json(r#"{"status":"NEW","amount":64.80}"#);
    let paid = Event::new("orders", "ORD-1", "2024-03-15T10:05:00Z".parse()?)
        .with_id("e2")
        .with_type("Paid")
        .with_json(r#"{"status":"PAID"}"#);
    database.append([created, paid.clone()])?;

    // A retry stores nothing, and gets the first answer again.
    let retry = &database.append([paid])?.answers[0];
    println!("{:?} of position {}", retry.outcome, retry.position);

    let mut subscription = database.subscribe(Position(1))?;
    while let Some(stored) = subscription.next_within(Duration::ZERO)? {
        println!("position {}: {}", stored.position, stored.event.event_type);
    }

    for clause in ["", "FOR BUSINESS_TIME AS OF '2024-03-15 10:01:00'"] {
        for row in database.query(&format!("SELECT status, amount FROM orders {clause}"))? {
            let row = row?;
            println!("{} {} {clause}", row[0], row[1]);
        }
    }
    Ok(())
}
