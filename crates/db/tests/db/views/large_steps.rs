//! Steps in which a few events make, or could make, very many changes.

use reprise_db::Event;

use crate::support::{Shop, order, second};

#[test]
fn a_join_gives_more_than_a_piece_within_little_memory() {
    let mut shop = Shop::new();
    shop.database = shop.database.clone().with_view_memory(1 << 20);
    shop.put("0", "O", 0, r#"{"n":0}"#);
    let numbers = "(SELECT a.n * 300 + b.n AS n FROM history.orders a, history.orders b)";
    let query = format!(
        "SELECT count(*) AS pairs, sum(n), count(limits.k) AS below FROM {numbers} \
         LEFT JOIN (SELECT position AS k FROM events WHERE entity_type = 'limits') limits ON n < k * 100"
    );
    shop.create_view("v", "", &query);
    shop.append((1..260).map(|n| order(&n.to_string(), "O", n, &format!(r#"{{"n":{n}}}"#))))
        .unwrap();
    shop.rows("SELECT * FROM v");
    // This one event meets 67,600 rows.
    shop.append([Event::new("limits", "L", second(0))]).unwrap();
    assert_eq!(shop.rows("SELECT * FROM v"), shop.rows(&query));
    shop.expect("SELECT pairs FROM v", &["67600"]);
}

#[test]
fn late_events_and_corrections_of_a_list_are_folded_together() {
    let shop = Shop::new();
    shop.put("0", "O", 0, r#"{"n":0}"#);
    shop.rows("ALTER ENTITY orders SET (fold.n = 'list')");
    let query = "SELECT entity_id, event_count, n FROM orders";
    shop.create_view("v", "", query);
    let events =
        (1..200).rev().map(|n| order(&n.to_string(), "O", 2 * n, &format!(r#"{{"n":{n}}}"#)));
    shop.append(events).unwrap();
    for (id, at) in [("late", 77), ("150", 3), ("199", 1), ("new", 500), ("new", 101)] {
        assert_eq!(shop.rows("SELECT * FROM v"), shop.rows(query));
        shop.put(id, "O", at, r#"{"n":-1}"#);
    }
    shop.void("orders", "198").unwrap();
    assert_eq!(shop.rows("SELECT * FROM v"), shop.rows(query));
}

#[test]
fn steps_that_are_split_over_the_cores_give_the_same_rows_before_and_after_a_correction() {
    let mut shop = Shop::new();
    shop.database = shop.database.clone().with_view_memory(4 << 20);
    let payload = |n: i64| format!(r#"{{"n":{},"code":"{:040}"}}"#, n * 7919 % 5000, n % 9000);
    let events = |serials: std::ops::Range<i64>| {
        serials.map(|n| order(&n.to_string(), &(n % 700).to_string(), n / 10, &payload(n)))
    };
    shop.append(events(0..17_000)).unwrap();
    let queries = [
        "SELECT n % 3, count(DISTINCT code), sum(DISTINCT n), max(n) FROM history.orders GROUP BY 1",
        "SELECT window_end, count(*), sum(n) FROM HOP(history.orders, business_time, INTERVAL '1' MINUTE, INTERVAL '3' MINUTE) GROUP BY window_start, window_end",
        "SELECT * FROM (SELECT n, code, rank() OVER (PARTITION BY n ORDER BY code) AS place FROM history.orders) WHERE place <= 2",
        "SELECT count(*), sum(a.position - b.position) FROM history.orders a JOIN history.orders b ON a.n = b.n AND b.business_time BETWEEN a.business_time AND a.business_time + INTERVAL '10' MINUTE",
    ];
    for (number, query) in queries.iter().enumerate() {
        shop.create_view(&format!("v{number}"), "", query);
    }
    for corrected in ["none", "5", "16000"] {
        shop.put(corrected, "5", 7, &payload(4999));
        for (number, query) in queries.iter().enumerate() {
            assert_eq!(
                shop.sorted(&format!("SELECT * FROM v{number}")),
                shop.sorted(query),
                "{query}"
            );
        }
    }
}
