//! Tables that a view reads `AS OF` a moment.

use reprise_db::Maintenance;

use crate::support::Shop;

const BOUND: &str = "FOR BUSINESS_TIME AS OF '2024-03-15 00:00:20'";

#[test]
fn a_table_at_a_fixed_moment_stays_while_the_others_go_on() {
    let mut shop = Shop::new();
    shop.put("1", "A", 10, r#"{"n":1}"#);
    shop.put("2", "B", 20, r#"{"n":2}"#);
    shop.put("1", "A", 10, r#"{"n":3}"#);
    shop.put("3", "A", 30, r#"{"n":4}"#);
    shop.put("2", "B", 20, r#"{"n":5}"#);
    let queries = [
        "SELECT entity_id, now.n - was.n AS n FROM orders now FULL JOIN orders VERSION AS OF 4 was USING (entity_id)".to_owned(),
        "SELECT sum(n), max(n), median(n) FROM history.orders VERSION AS OF 3".to_owned(),
        format!("SELECT sum(n), max(n) FROM history.orders {BOUND}"),
        format!("SELECT entity_id, n, event_count FROM orders {BOUND}"),
        format!("SELECT entity_id, n FROM orders {BOUND} VERSION AS OF 4"),
        format!("SELECT count(*) FROM events {BOUND}"),
    ];
    for (number, query) in queries.iter().enumerate() {
        shop.create_view(&format!("v{number}"), "", query);
    }
    let changes =
        [("4", "C", 5, "7"), ("3", "A", 15, "8"), ("1", "A", 21, "9"), ("5", "B", 3, "0.5")];
    for (id, entity, at, n) in changes {
        shop.put(id, entity, at, &format!(r#"{{"n":{n}}}"#));
        for (number, query) in queries.iter().enumerate() {
            assert_eq!(
                shop.sorted(&format!("SELECT * FROM v{number}")),
                shop.sorted(query),
                "{query}"
            );
        }
        shop.maintain(&Maintenance::all()).unwrap();
        shop.reopen();
    }
    shop.expect("SELECT * FROM v1", &["5|3|2.5"]);
    shop.expect_views_to_equal_their_rebuilds();
}

#[test]
fn a_moment_that_could_move_is_refused_with_its_version() {
    let shop = Shop::new();
    shop.put("1", "A", 10, r#"{"n":1}"#);
    shop.rows("CREATE TAG closed");
    shop.create_view("lower", "", "SELECT n FROM orders");
    for (table, words) in [
        ("orders VERSION AS OF 'closed'", ["can be moved", "Write VERSION AS OF 1"]),
        (
            "orders FOR SYSTEM_TIME AS OF '2999-01-01'",
            ["no commit has come", "Write VERSION AS OF"],
        ),
        ("orders FOR BUSINESS_TIME AS OF now()", ["now()", "could change"]),
        ("lower VERSION AS OF 1", ["AS OF on the view", "Put it on tables"]),
    ] {
        shop.refuses(&format!("CREATE MATERIALIZED VIEW v AS SELECT n FROM {table}"), &words);
    }
}
