//! Closed periods, restated reports, and bridges.

use reprise_db::{Edit, EditOptions, OnConflict, Version};
use reprise_engine::CompareOptions;
use reprise_engine::inspect::Question;

use crate::branches::totals;
use crate::support::{Shop, assert_fails, order, orders, second};

const REVENUE: &str = "SELECT sum(amount) AS total FROM history.orders";

/// It is at version 2, and its period ends at the second 100.
fn shop() -> Shop {
    let shop = Shop::new();
    shop.put("a", "O1", 1, r#"{"amount":10.50,"shop":"north"}"#);
    shop.create_view("revenue", "", REVENUE);
    shop
}

#[test]
fn each_commit_that_reaches_into_a_closed_period_is_listed_with_its_effect() {
    let shop = shop();
    assert_eq!(shop.close_period("march", second(100), false).unwrap(), Version(2));
    shop.put("b", "O2", 100, r#"{"amount":1}"#);
    shop.put("c", "O3", 99, r#"{"amount":2.25}"#);
    shop.put("a", "O1", 200, r#"{"amount":10.00}"#);
    shop.void("orders", "c").unwrap();
    let changes = "SELECT period, version, events_in_period, view_name, column_name, change \
        FROM system.period_changes ORDER BY version";
    let expected = [
        "march|5|1|revenue|total|2.25",
        "march|6|1|revenue|total|-0.50",
        "march|7|1|revenue|total|-2.25",
    ];
    shop.expect(changes, &expected);
    shop.expect("SELECT * FROM revenue VERSION AS OF 'march'", &["10.50"]);
}

#[test]
fn a_lock_refuses_every_way_into_its_period_until_it_is_reopened() {
    let mut shop = shop();
    shop.put("b", "O2", 200, r#"{"amount":1}"#);
    shop.close_period("march", second(100), true).unwrap();
    shop.reopen();
    let words = ["'march'", "locked"];
    let correct = |id, at| shop.append_with([order(id, "O1", at, "{}")], OnConflict::Correct);
    for (id, at) in [("new", 99), ("a", 200), ("b", 1)] {
        assert_fails(correct(id, at), &words);
    }
    assert_fails(shop.void("orders", "a"), &words);
    assert_fails(shop.edit(&Edit::Undo(Version(1)), &EditOptions::default()), &words);
    assert_fails(
        shop.try_import("id,order,at\nx,O1,2025-01-01\ny,O1,2024-03-14\n", &orders()),
        &words,
    );
    assert_eq!(shop.version().unwrap(), Version(4));
    // A producer's retry changes nothing, and so it passes.
    shop.put("a", "O1", 1, r#"{"amount":10.50,"shop":"north"}"#);
    correct("new", 100).unwrap();

    shop.reopen_period("march", "a credit note").unwrap();
    shop.void("orders", "a").unwrap();
    let periods = "SELECT name, status, reopened_reason FROM system.periods";
    shop.expect(periods, &["march|reopened|a credit note"]);
    assert_fails(shop.reopen_period("april", "why not"), &["'april'"]);
}

#[test]
fn restating_shows_each_tag_under_a_new_definition_and_changes_nothing() {
    let shop = shop();
    shop.put("b", "O1", 2, r#"{"amount":-3}"#);
    shop.rows("CREATE TAG march");
    shop.put("c", "O2", 3, r#"{"amount":-1}"#);
    shop.rows("CREATE TAG april");
    let version = shop.version().unwrap();
    let restate = |definition: &str| {
        let comparisons =
            shop.engine().restate(definition, &[], &CompareOptions::default()).unwrap();
        comparisons.iter().map(|it| totals(it).join(", ")).collect::<Vec<_>>()
    };
    assert_eq!(
        restate(&format!(
            "CREATE OR REPLACE MATERIALIZED VIEW revenue AS {REVENUE} WHERE amount > 0"
        )),
        ["revenue.total 7.50 > 10.50", "revenue.total 6.50 > 10.50", "revenue.total 6.50 > 10.50"]
    );
    assert_eq!(
        restate("ALTER ENTITY orders SET (fold.amount = 'sum')"),
        ["orders.amount -3.00 > 7.50", "orders.amount -4.00 > 6.50", "orders.amount -4.00 > 6.50"]
    );
    assert_fails(
        shop.engine().restate("DROP TAG march", &[], &CompareOptions::default()),
        &["ALTER ENTITY"],
    );
    assert_eq!(shop.version().unwrap(), version);
    shop.expect("SELECT * FROM revenue", &["6.50"]);
    shop.expect("SELECT sum(amount) FROM orders", &["-4.00"]);
}

#[test]
fn a_bridge_adds_up_by_any_grouping() {
    let shop = shop();
    shop.load("id,order,at,amount,shop\nb,O2,2024-03-15,7,south\nc,O3,2024-03-15,2,north\n");
    shop.put("a", "O1", 1, r#"{"amount":10.75,"shop":"north"}"#);
    let bridge = |sql: &str, by: &str| {
        let sql = sql.into();
        let by = Some(by.into());
        let question = Question { sql, from: "2".into(), by, ..Question::default() };
        let bridge = shop.engine().explain(question).unwrap().bridge.unwrap();
        let parts = bridge.parts.iter().map(|part| format!("{} {}", part.label, part.shares[0]));
        format!("{} > {}: {}", bridge.before[0], bridge.after[0], Vec::from_iter(parts).join(", "))
    };
    assert_eq!(bridge(REVENUE, "shop"), "10.50 > 19.75: south 7.00, north 2.25");
    assert_eq!(bridge(REVENUE, "kind"), "10.50 > 19.75: new 9.00, correction 0.25");
    let largest = "SELECT max(amount) FROM history.orders";
    assert_eq!(bridge(largest, "shop"), "10.50 > 10.75: (not from single events) 0.25");
}
