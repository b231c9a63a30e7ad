//! The events behind a change of a view with subqueries, window functions or a pattern.

use super::{expect, explain, sale};
use crate::support::Shop;

const BEFORE: [(&str, i64, &str, i32); 3] =
    [("a", 1, "north", 10), ("b", 5, "north", 20), ("c", 2, "south", 7)];
const AFTER: [(&str, i64, &str, i32); 3] =
    [("d", 9, "north", 20), ("e", 3, "south", 1), ("f", 4, "west", 2)];

/// Each query, and the events without which its later result would differ.
const CASES: [(&str, &str); 9] = [
    (
        "SELECT event_id FROM sales a WHERE event_id = 'c' AND NOT EXISTS (SELECT 1 FROM sales b WHERE b.shop = a.shop AND b.amount < a.amount)",
        "e",
    ),
    ("SELECT shop FROM sales WHERE amount > 15 EXCEPT ALL SELECT 'north'", "d"),
    (
        "SELECT * FROM (SELECT event_id, lead(amount) OVER (PARTITION BY shop ORDER BY business_time) AS later FROM sales) WHERE event_id = 'b'",
        "d",
    ),
    ("SELECT shop, median(amount) AS middle FROM sales WHERE shop <> 'west' GROUP BY shop", "de"),
    ("SELECT shop, sum(amount) AS total FROM sales WHERE amount < 9 GROUP BY ROLLUP (shop)", "ef"),
    ("SELECT DISTINCT ON (shop) shop, amount FROM sales ORDER BY shop, amount", "ef"),
    (
        "SELECT sum(n) AS total FROM (SELECT unnest([amount, 1]) AS n FROM sales WHERE shop = 'south')",
        "e",
    ),
    ("SELECT shop FROM sales EXCEPT SELECT shop FROM history.orders VERSION AS OF 1", "f"),
    (
        "SELECT * FROM sales MATCH_RECOGNIZE (PARTITION BY shop ORDER BY business_time MEASURES a.event_id AS a PATTERN (a b) DEFINE b AS b.amount = a.amount)",
        "d",
    ),
];

#[test]
fn only_the_events_that_a_view_needs_are_named() {
    let shop = Shop::new();
    let append = |events: [(&str, i64, &str, i32); 3]| {
        shop.append(events.map(|(id, at, place, amount)| sale(id, id, at, place, amount))).unwrap()
    };
    append(BEFORE);
    shop.create_view(
        "sales",
        "",
        "SELECT event_id, business_time, shop, amount FROM history.orders",
    );
    for (number, (query, _)) in CASES.iter().enumerate() {
        shop.create_view(&format!("v{number}"), "", query);
    }
    let before = shop.version().unwrap();
    append(AFTER);
    for (number, (query, expected)) in CASES.iter().enumerate() {
        let found = explain(&shop, &format!("SELECT * FROM v{number}"), before).unwrap();
        let named: String = found.events.iter().map(|event| &*event.event_id).collect();
        assert_eq!((&*named, found.is_exact), (*expected, true), "{query}");
        assert_eq!(found.other_causes, [""; 0], "{query}");
    }
}

#[test]
fn each_event_has_its_share_of_a_rollup_and_of_a_sum_over_a_subquery() {
    let shop = Shop::new();
    for events in [BEFORE, AFTER] {
        shop.append(events.map(|(id, at, place, amount)| sale(id, id, at, place, amount))).unwrap();
    }
    shop.put("c", "c", 2, r#"{"shop":"south","amount":4}"#);
    expect(
        &shop,
        "SELECT shop, sum(amount) FROM history.orders WHERE amount < 9 GROUP BY ROLLUP (shop)",
        1,
        &["south 7 > south 5: c -3, e 1", "- > west 2: f 2"],
    );
    expect(
        &shop,
        "SELECT shop, sum(amount) FROM history.orders a WHERE NOT EXISTS \
         (SELECT 1 FROM history.orders b WHERE b.shop = a.shop AND b.amount < a.amount) GROUP BY 1",
        1,
        &["south 7 > south 1: e -6", "- > west 2: f 2"],
    );
}

#[test]
fn more_events_are_tried_than_the_query_could_be_run_for() {
    let shop = Shop::new();
    let sales = |numbers: std::ops::Range<i32>| {
        numbers.map(|n| sale(&n.to_string(), &n.to_string(), n.into(), &(n % 400).to_string(), n))
    };
    shop.append(sales(0..400)).unwrap();
    shop.append(sales(400..1200)).unwrap();
    for query in [
        "SELECT shop, max(amount) FROM orders GROUP BY 1",
        "SELECT amount FROM history.orders WHERE amount IN (SELECT max(amount) FROM orders GROUP BY shop)",
    ] {
        let found = explain(&shop, query, 1).unwrap();
        let named: Vec<i32> = found.events.iter().map(|it| it.event_id.parse().unwrap()).collect();
        assert_eq!((named, found.is_exact), (Vec::from_iter(800..1200), true), "{query}");
    }
}
