//! `reprise demo` is a guided tour. It runs the very commands that it shows, on a shop that it
//! makes up.

use std::fmt::Write;
use std::path::Path;

use clap::{Args, Parser};
use reprise_engine::{Engine, Host, Value};

use crate::commands::Arguments;
use crate::common::{Common, folder_only};
use crate::failure::{Failure, Result};
use crate::output;

const DEFAULT_STORE: &str = "./reprise-demo";
const DAY_FILE: &str = "demo-march-15.csv";
const NIGHT_FILE: &str = "demo-march-16.csv";
const HEADER: &str = "id,order,event,happened_at,received_at,status,customer,amount\n";
const CUSTOMERS: [&str; 4] = ["Ada", "Bo", "Chen", "Dara"];
const ORDERS: usize = 8;
const LATE_ORDER: usize = 4;
const REPEATED_ORDER: usize = 3;

const REPORT: &str = "SELECT count(*) AS payments, sum(amount) AS revenue FROM history.orders
    WHERE event_type = 'Paid' AND CAST(business_time AS DATE) = '2024-03-15'";
const VIEW: &str = "CREATE OR REPLACE MATERIALIZED VIEW revenue WITH (watermark_delay = '1h') AS
    SELECT window_start, count(*) AS payments, sum(amount) AS revenue
    FROM TUMBLE(history.orders, business_time, INTERVAL '2' HOUR)
    WHERE event_type = 'Paid' GROUP BY window_start;
    SELECT * FROM revenue ORDER BY window_start";
const MISSED: &str =
    "SELECT event_id, entity_id, business_time, record_time FROM late_events('revenue')";
const THAT_EVENING: &str = "2024-03-15 23:00";

/// Show what Reprise does on a small shop, and leave its store in ./reprise-demo to explore
#[derive(Args)]
#[command(after_help = "Examples:\n  reprise demo\n  reprise demo --serve")]
pub struct Demo {
    /// Afterwards, serve the store with its web page
    #[arg(long, value_name = "ADDRESS", num_args = 0..=1, default_missing_value = "127.0.0.1:7420")]
    serve: Option<String>,
}

impl Demo {
    pub fn run(self, common: &Common) -> Result {
        if common.format.is_some() || common.timezone.is_some() || common.memory.is_some() {
            return Err(Failure::usage("the demo takes only --store and --serve"));
        }
        let store = folder_only(common.store.as_deref().unwrap_or(Path::new(DEFAULT_STORE)))?;
        tour(store)?;
        let store = store.to_string_lossy();
        match self.serve {
            Some(address) => show(
                &store,
                "Open this address in a browser. Ctrl-C ends it.",
                &["serve", "--listen", &address],
            ),
            None => output::line(format!(
                "\nThe store is yours to explore. Try:\n\n  reprise sql --store {0} 'SELECT * FROM orders'\n  reprise serve --store {0}    # and open its address in a browser",
                shell_word(&store)
            )),
        }
    }
}

fn tour(store: &Path) -> Result {
    let (day, night) = prepare(store)?;
    let store = store.to_string_lossy();
    let step = |story: &str, command: &[&str]| show(&store, story, command);
    output::line(format!(
        "A small shop records its orders. These commands use this store:\n\n$ export REPRISE_STORE={}",
        shell_word(&store)
    ))?;

    let mapping = [
        "--entity-id",
        "order",
        "--id",
        "id",
        "--type",
        "event",
        "--time",
        "happened_at",
        "--record-time",
        "received_at",
    ];
    step(
        "1. The events of 15 March come in.",
        &[&["import", &day, "--entity-type", "orders"], &mapping[..]].concat(),
    )?;
    step(
        "2. The next morning brings a payment that was stuck, and a message sent twice.",
        &["import", &night, "--entity-type", "orders"],
    )?;
    step("3. Today's report for 15 March:", &["sql", REPORT])?;
    step(
        "4. It differs from the one sent that evening. Run it again, as it was known then:",
        &["sql", REPORT, "--known-at", THAT_EVENING],
    )?;
    step(
        "5. Why? One payment happened that day, and was recorded the day after:",
        &["explain", REPORT, "--between", THAT_EVENING],
    )?;
    step(
        "6. The repeated message did not count twice, and it left a trace:",
        &["sql", "SELECT outcome, event_id, record_time FROM system.attempts LIMIT 1"],
    )?;
    let order = order_id(LATE_ORDER);
    step(
        "7. That order in the evening, as it really was:",
        &["state", "orders", &order, "--at", THAT_EVENING],
    )?;
    step(
        "8. And as the shop knew it then:",
        &["state", "orders", &order, "--known-at", THAT_EVENING],
    )?;
    step(
        "9. A view keeps revenue by two-hour window current. It waits an hour for late events:",
        &["sql", VIEW],
    )?;
    step(
        "10. The stuck payment came long after its window had closed. It is kept aside:",
        &["sql", MISSED],
    )?;
    step(
        "11. Replay that order's events, to feed a test system:",
        &["replay", "--entity", &format!("orders/{order}")],
    )
}

/// Makes the store and the two files in it, and returns their paths.
fn prepare(store: &Path) -> Result<(String, String)> {
    let foreign = "SELECT count(*) FROM system.versions WHERE event_count > 0 AND coalesce(source, '') NOT LIKE '%demo-march-1_.csv'";
    if Engine::open(Host::default(), store)?.query(foreign)?.next().transpose()?
        != Some(vec![Value::Integer(0)])
    {
        return Err(Failure::Failed(format!(
            "{} holds other events. Give the demo a folder of its own with --store",
            store.display()
        )));
    }
    let (day, night) = shop();
    let write = |name: &str, text: String| {
        let path = store.join(name);
        std::fs::write(&path, text)
            .map(|()| path.to_string_lossy().into_owned())
            .map_err(|error| Failure::with_file("write", &path, &error))
    };
    Ok((write(DAY_FILE, day)?, write(NIGHT_FILE, night)?))
}

fn order_id(order: usize) -> String {
    format!("ORD-{}", 1000 + order)
}

/// Each order is placed on the hour, paid ten minutes later, and shipped the next morning.
fn shop() -> (String, String) {
    let amount = |order: usize| format!("{}.{:02}", 20 + order * 37 % 90, order * 45 % 100);
    let paid_at = |order: usize| format!("2024-03-15 {}:10:00", 9 + order);
    let payment = |order: usize, received_at: &str| {
        format!(
            "pay-{order},{},Paid,{},{received_at},PAID,,{}\n",
            order_id(order),
            paid_at(order),
            amount(order)
        )
    };
    let mut day = HEADER.to_owned();
    let mut night = HEADER.to_owned()
        + &payment(REPEATED_ORDER, "2024-03-16 02:00:00")
        + &payment(LATE_ORDER, "2024-03-16 06:30:00");
    for order in 1..=ORDERS {
        let id = order_id(order);
        let placed_at = format!("2024-03-15 {}:00:00", 9 + order);
        let shipped_at = format!("2024-03-16 08:0{order}:00");
        let _ = writeln!(
            day,
            "new-{order},{id},Placed,{placed_at},{placed_at},NEW,{},{}",
            CUSTOMERS[order % CUSTOMERS.len()],
            amount(order)
        );
        let _ = writeln!(night, "ship-{order},{id},Shipped,{shipped_at},{shipped_at},SHIPPED,,");
        if order != LATE_ORDER {
            day += &payment(order, &paid_at(order));
        }
    }
    (day, night)
}

fn show(store: &str, story: &str, command: &[&str]) -> Result {
    output::line(format!(
        "\n{story}\n\n$ reprise {}",
        command.iter().map(|word| shell_word(word)).collect::<Vec<_>>().join(" ")
    ))?;
    let words = ["reprise"].into_iter().chain(command.iter().copied()).chain(["--store", store]);
    super::run(Arguments::try_parse_from(words).map_err(Failure::usage)?)
}

fn shell_word(word: &str) -> String {
    shlex::try_quote(word).map_or_else(|_| word.to_owned(), Into::into)
}
