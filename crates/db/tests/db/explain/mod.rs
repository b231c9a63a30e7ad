//! Explaining why a result changed.

mod constructs;
mod random;

use reprise_db::{Erasure, Event, OnConflict, Result, Value};
use reprise_engine::inspect::{Explanation, Question};

use crate::support::{Shop, assert_fails, order, second};

fn explain(shop: &Shop, sql: &str, from: impl ToString) -> Result<Explanation> {
    shop.engine().explain(Question {
        sql: sql.into(),
        from: from.to_string(),
        ..Question::default()
    })
}

/// Each row as `before > after: events with their shares`.
#[track_caller]
fn expect(shop: &Shop, sql: &str, from: impl ToString, expected: &[&str]) -> Explanation {
    let found = explain(shop, sql, from).unwrap();
    let cells = |row: &[Value]| {
        let values = row.iter().filter(|value| **value != Value::Null);
        values.map(Value::to_string).collect::<Vec<_>>().join(" ")
    };
    let rows = found.rows.iter().map(|row| {
        let events = row.events.iter().map(|share| {
            let event = found.events.iter().find(|it| it.position == share.position).unwrap();
            format!("{} {}", event.event_id, cells(&share.shares)).trim().to_owned()
        });
        let [before, after] =
            [&row.before, &row.after].map(|it| it.as_deref().map_or("-".into(), cells));
        format!("{before} > {after}: {}", events.collect::<Vec<_>>().join(", ")).trim().to_owned()
    });
    assert_eq!(rows.collect::<Vec<_>>(), expected, "{sql}");
    assert!(found.is_exact, "{:?}", found.notes);
    found
}

fn sale(id: &str, entity: &str, at: i64, shop: &str, amount: i32) -> Event {
    order(id, entity, at, &format!(r#"{{"shop":"{shop}","amount":{amount}}}"#))
}

#[test]
fn a_misfit_fails_an_explanation_until_it_counts_as_null() {
    let shop = two_sales();
    let total = "SELECT sum(amount) FROM orders";
    shop.append([order("c", "O3", 3, r#"{"amount":"n/a"}"#)]).unwrap();
    shop.append([sale("d", "O4", 4, "north", 5)]).unwrap();
    assert_fails(explain(&shop, total, 2), &["'c'", "misfit.amount"]);
    shop.rows("ALTER ENTITY orders SET (misfit.amount = 'null')");
    let found = expect(&shop, total, 2, &["30 > 35: d 5"]);
    assert_eq!(found.other_causes, [""; 0]);
}

#[test]
fn a_declared_type_is_a_cause() {
    let shop = two_sales();
    shop.append([order("c", "O3", 3, r#"{"amount":"7"}"#)]).unwrap();
    shop.rows("ALTER ENTITY orders SET (misfit.amount = 'null', type.amount = 'BIGINT')");
    let found = expect(&shop, "SELECT sum(amount) FROM orders", 2, &["30 > 37:"]);
    assert!(found.other_causes[0].contains("ALTER ENTITY orders"), "{:?}", found.other_causes);
}

fn two_sales() -> Shop {
    let shop = Shop::new();
    shop.append([sale("a", "O1", 1, "north", 10), sale("b", "O2", 2, "south", 20)]).unwrap();
    shop
}

#[test]
fn sums_and_counts_have_shares_and_idle_events_are_not_named() {
    let shop = two_sales();
    shop.append([
        sale("c", "O3", 3, "north", 5),
        sale("d", "O4", 4, "north", 7),
        sale("zero", "O5", 5, "south", 0),
    ])
    .unwrap();
    shop.append([
        sale("up", "O6", 6, "south", 3),
        sale("down", "O6", 7, "south", -3),
        sale("e", "O7", 8, "west", 0),
    ])
    .unwrap();
    let by_shop = "SELECT shop, sum(amount) FROM history.orders GROUP BY 1";
    let found = expect(&shop, by_shop, 1, &["north 10 > north 22: d 7, c 5", "- > west 0: e 0"]);
    assert_eq!((found.event_count, &found.rows[0].change[1]), (3, &Value::Integer(12)));
    expect(&shop, "SELECT count(*) FROM history.orders WHERE amount > 4", 1, &["2 > 4: c 1, d 1"]);
    expect(&shop, "SELECT min(amount) FROM history.orders", 1, &["10 > -3: down"]);
    expect(
        &shop,
        "SELECT round(sum(amount) / 4, 0) FROM history.orders WHERE shop = 'north'",
        1,
        &["3 > 6: d 1.75, c 1.25"],
    );
    expect(&shop, "SELECT DISTINCT shop FROM history.orders", 1, &["- > west: e"]);
    expect(&shop, "SELECT max(amount) FROM history.orders", 1, &[]);
    expect(&shop, "SELECT now()", 1, &[]);
    let by_hidden_key =
        "SELECT sum(amount) FROM history.orders WHERE amount > 4 GROUP BY entity_id";
    assert_eq!(expect(&shop, by_hidden_key, 1, &["- > 5:", "- > 7:"]).events.len(), 2);
    shop.append([order("f", "O8", 9, r#"{"tip":2}"#)]).unwrap();
    expect(&shop, "SELECT coalesce(sum(tip), 0) FROM history.orders", 1, &["0 > 2: f 2"]);
}

#[test]
fn a_correction_shows_its_old_and_new_values() {
    let shop = two_sales();
    for amount in [11, 12] {
        shop.append_with([sale("a", "O1", 1, "south", amount)], OnConflict::Correct).unwrap();
    }
    shop.void("orders", "b").unwrap();
    let by_shop = "SELECT shop, sum(amount) FROM history.orders GROUP BY 1";
    let found =
        expect(&shop, by_shop, 1, &["north 10 > -: a -10", "south 20 > south 12: b -20, a 12"]);
    let events = found.events.iter().map(|event| {
        let fields = event.corrected.iter().map(|(name, old, new)| format!("{name} {old}>{new}"));
        format!("{} {}", event.kind, fields.collect::<Vec<_>>().join(" "))
    });
    assert_eq!(
        events.collect::<Vec<_>>(),
        ["correction shop north>south amount 10>12", "void shop south> amount 20>"]
    );
}

#[test]
fn entities_and_joins_name_only_the_events_that_show() {
    let shop = two_sales();
    let region = |id: &str, name: &str, region: &str| {
        Event::new("shops", name, second(0))
            .with_id(id)
            .with_json(format!(r#"{{"region":"{region}"}}"#))
    };
    shop.append([region("n", "north", "EU"), region("s", "south", "EU")]).unwrap();
    let overwritten = sale("c", "O1", 3, "north", 15);
    let too_late = sale("f", "O2", 0, "south", 99);
    shop.append([
        overwritten,
        sale("d", "O1", 4, "north", 17),
        too_late,
        sale("g", "O3", 5, "west", 1),
    ])
    .unwrap();
    shop.append([
        region("s2", "south", "US"),
        region("w", "west", "US"),
        region("x", "east", "US"),
    ])
    .unwrap();
    expect(&shop, "SELECT sum(amount) FROM orders", 2, &["30 > 38: d 7, g 1"]);
    expect(&shop, "SELECT entity_id, amount FROM orders", 2, &["O1 10 > O1 17: d", "- > O3 1: g"]);
    let by_region =
        "SELECT region, sum(amount) FROM orders o JOIN shops s ON o.shop = s.entity_id GROUP BY 1";
    expect(&shop, by_region, 2, &["EU 30 > EU 17: s2 -20, d 7", "- > US 21: s2 20, w 1, g"]);
    let idle = "SELECT s.entity_id FROM shops s LEFT JOIN orders o ON o.shop = s.entity_id WHERE o.shop IS NULL";
    expect(&shop, idle, 2, &["- > east: x"]);
}

#[test]
fn a_view_is_explained_by_the_events_that_were_in_time() {
    let shop = two_sales();
    let windows = "AS SELECT window_start, sum(amount) AS total
        FROM TUMBLE(history.orders, business_time, INTERVAL '1' MINUTE) GROUP BY window_start";
    shop.rows(&format!("CREATE MATERIALIZED VIEW open WITH (watermark_delay = '0s') {windows}"));
    shop.rows(&format!(
        "CREATE MATERIALIZED VIEW closed WITH (watermark_delay = '0s', emit = 'on_close') {windows}"
    ));
    shop.append([
        sale("c", "O3", 3, "north", 5),
        sale("next", "O4", 70, "north", 1),
        sale("late", "O5", 4, "north", 9),
    ])
    .unwrap();
    expect(&shop, "SELECT sum(total) FROM open", 3, &["30 > 36: c 5, next 1"]);
    expect(&shop, "SELECT total FROM closed", 3, &["- > 35: c, next"]);
}

#[test]
fn definitions_and_erasures_are_named_as_causes() {
    let shop = two_sales();
    shop.append([sale("c", "O1", 3, "north", 5)]).unwrap();
    shop.rows("ALTER ENTITY orders SET (fold.amount = 'sum')");
    let found = expect(&shop, "SELECT sum(amount) FROM orders", 2, &["25 > 35:"]);
    assert_eq!(found.other_causes, ["a definition changed at version 3: ALTER ENTITY orders"]);
    assert!(expect(&shop, "SELECT count(*) FROM orders", 2, &[]).other_causes.is_empty());

    shop.rows(
        "CREATE MATERIALIZED VIEW big AS SELECT count(*) FROM history.orders WHERE amount > 15",
    );
    shop.rows("CREATE OR REPLACE MATERIALIZED VIEW big AS SELECT count(*) FROM history.orders WHERE amount > 7");
    assert!(
        expect(&shop, "SELECT * FROM big", 4, &["1 > 2:"]).other_causes[0]
            .contains("version 5: CREATE")
    );

    shop.erase(&Erasure::Entity { entity_type: "orders".into(), entity_id: "O2".into() }).unwrap();
    let found = expect(&shop, "SELECT sum(amount) FROM history.orders", 1, &["10 > 15: c 5"]);
    assert!(found.other_causes[0].starts_with("version 6 erased 1 event"), "{found:?}");
}

#[test]
fn what_cannot_be_narrowed_down_says_so() {
    let shop = two_sales();
    shop.append(
        (0..200).map(|number| sale(&format!("n{number}"), &format!("N{number}"), 3, "north", 1)),
    )
    .unwrap();
    // No view can keep a query that asks for the time.
    let query = "SELECT count(DISTINCT entity_id) FROM history.orders WHERE business_time < now()";
    let found = explain(&shop, query, 1).unwrap();
    assert!(!found.is_exact && found.notes[0].contains("only candidates"), "{:?}", found.notes);
    assert!(found.event_count == 200 && found.events.iter().any(|event| event.is_candidate));
}

#[test]
fn a_wrong_question_is_refused() {
    let shop = two_sales();
    assert_fails(explain(&shop, "DROP TAG x", 1), &["one query"]);
    assert_fails(explain(&shop, "SELECT 1", 9), &["version 9 does not exist"]);
    assert_fails(explain(&shop, "SELECT nothing FROM orders", 0), &["nothing"]);
    let backwards = Question {
        sql: "SELECT 1".into(),
        from: "1".into(),
        to: Some("0".into()),
        ..Question::default()
    };
    assert_fails(shop.engine().explain(backwards), &["earlier first"]);
}
