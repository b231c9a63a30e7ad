use crate::support::{Shop, assert_fails};

const SHARES: &str = "SELECT event_id, 100 / n AS share FROM history.orders";

#[test]
fn a_failing_view_names_the_event_and_stops_nothing_else() {
    let shop = Shop::new();
    shop.put("e1", "O1", 1, r#"{"n":4}"#);
    shop.create_view("shares", "", SHARES);
    shop.create_view("above", "", "SELECT count(*) FROM shares");
    shop.create_view("other", "", "SELECT count(*) FROM events");
    let before = shop.version().unwrap();
    let imported = shop.load("id,order,at,n\ne2,O2,2024-03-15 10:00,0\ne3,O2,2024-03-15 10:00,5\n");
    assert!(imported.warnings[1].contains("'e2'"), "{:?}", imported.warnings);

    for read in ["shares", "above", "changelog('shares', 0)", "changes('shares', 0)"] {
        shop.refuses(&format!("SELECT * FROM {read}"), &["'e2'", "position 2", "zero", "on_error"]);
    }
    shop.expect("SELECT * FROM other", &["3"]);
    shop.expect(&format!("SELECT * FROM shares VERSION AS OF {before}"), &["e1|25"]);
    shop.expect(
        "SELECT name, status FROM system.views",
        &["above|failed", "other|ok", "shares|failed"],
    );
    shop.expect("SELECT position, event_id, entity_id FROM view_errors('shares')", &["2|e2|O2"]);

    shop.put("e2", "O2", 2, r#"{"n":10}"#);
    shop.expect("SELECT * FROM shares ORDER BY 1", &["e1|25", "e2|10", "e3|20"]);
    shop.expect("SELECT * FROM above", &["3"]);
}

#[test]
fn a_view_that_skips_errors_lists_them_and_goes_on() {
    let shop = Shop::new();
    for (id, n) in [("e1", 0), ("e2", 5), ("e3", 0)] {
        shop.put(id, "O1", 1, &format!(r#"{{"n":{n}}}"#));
    }
    shop.create_view("shares", "on_error = 'skip'", "SELECT sum(100 / n) FROM history.orders");
    shop.create_view("above", "", "SELECT * FROM shares");
    shop.expect("SELECT * FROM above", &["20"]);
    shop.expect(
        "SELECT event_id, error LIKE '%zero%' FROM view_errors('shares') ORDER BY 1",
        &["e1|true", "e3|true"],
    );
    shop.void("orders", "e3").unwrap();
    shop.expect("SELECT event_id FROM view_errors('shares')", &["e1"]);
    shop.expect("SELECT status, skipped_rows FROM system.views WHERE name = 'shares'", &["ok|1"]);
}

#[test]
fn an_overflow_is_an_error_and_never_a_wrapped_number() {
    let shop = Shop::new();
    shop.put("small", "O1", 1, r#"{"n":2}"#);
    shop.create_view("squares", "", "SELECT n * n FROM history.orders");
    shop.create_view("total", "", "SELECT sum(n) FROM history.orders");
    shop.put("huge", "O1", 1, &format!(r#"{{"n":{}}}"#, i64::MAX));
    assert_fails(shop.query("SELECT * FROM squares"), &["'huge'", "verflow"]);
    shop.expect("SELECT * FROM total", &["9223372036854775809"]);
}

#[test]
fn a_time_that_is_null_can_be_truncated() {
    let shop = Shop::new();
    shop.put("1", "O1", 0, r#"{"n": 1}"#);
    let latest = "SELECT entity_id, max(business_time) FILTER (WHERE n > 1) AS t FROM history.orders GROUP BY 1";
    shop.create_view("days", "", &format!("SELECT date_trunc('day', t) AS day FROM ({latest})"));
    shop.expect("SELECT * FROM days", &["NULL"]);
    shop.put("2", "O1", 5, r#"{"n": 2}"#);
    shop.expect("SELECT * FROM days", &["2024-03-15T00:00:00Z"]);
}
