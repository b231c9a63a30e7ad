use reprise_db::{Event, Maintenance};

use crate::support::{Shop, second};

fn shop() -> Shop {
    let shop = Shop::new();
    shop.put("1", "O1", 1, r#"{"Amount":3}"#);
    shop
}

#[test]
fn views_are_created_shown_kept_and_dropped() {
    let mut shop = shop();
    shop.expect("CREATE MATERIALIZED VIEW Sales WITH (rto = '5s') AS SELECT Amount, tags FROM history.orders", &["Sales|1|0|2"]);
    shop.refuses("CREATE MATERIALIZED VIEW sales AS SELECT 1", &["exists", "OR REPLACE"]);
    shop.rows("CREATE MATERIALIZED VIEW IF NOT EXISTS sales AS SELECT 1");
    shop.maintain(&Maintenance::all()).unwrap();
    shop.reopen();
    shop.expect(
        "SHOW MATERIALIZED VIEWS",
        &["Sales|rto = '5s'|SELECT Amount, tags FROM history.orders"],
    );
    assert_eq!(shop.query("SELECT * FROM SALES").unwrap().columns(), ["Amount", "tags"]);
    shop.expect("SELECT * FROM sales", &["3|NULL"]);

    shop.create_view("above", "", "SELECT amount FROM sales");
    shop.refuses("DROP MATERIALIZED VIEW sales", &["'above'"]);
    shop.refuses(
        "CREATE OR REPLACE MATERIALIZED VIEW sales AS SELECT 1 AS one",
        &["would break", "'above'", "amount"],
    );
    shop.refuses(
        "CREATE OR REPLACE MATERIALIZED VIEW sales AS SELECT * FROM above",
        &["sales reads above reads sales"],
    );
    shop.rows("DROP MATERIALIZED VIEW above; DROP MATERIALIZED VIEW sales; DROP MATERIALIZED VIEW IF EXISTS sales");
    shop.refuses("DROP MATERIALIZED VIEW sales", &["no view 'sales'"]);
    shop.refuses("SELECT * FROM sales", &["no table"]);
    assert_eq!(shop.path().join("views").read_dir().unwrap().count(), 0);
    shop.expect("SELECT amount FROM sales VERSION AS OF 2", &["3"]);
}

#[test]
fn a_view_of_events_sees_types_that_come_later() {
    let shop = shop();
    shop.create_view("types", "", "SELECT entity_type, count(*) FROM events GROUP BY 1");
    shop.append([Event::new("types", "T1", second(1)).with_id("1")]).unwrap();
    shop.expect("SELECT * FROM types ORDER BY 1", &["orders|1", "types|1"]);
    shop.expect("SELECT entity_id FROM entities.types", &["T1"]);
}

#[test]
fn windows_have_flinks_spellings_too() {
    let shop = shop();
    for windows in [
        "TABLE(TUMBLE(TABLE history.orders, DESCRIPTOR(business_time), INTERVAL '5' MINUTES))",
        "TUMBLE(TABLE history.orders, DESCRIPTOR(business_time), INTERVAL '5' MINUTE)",
        "tumble(history.orders, business_time, INTERVAL '5 minutes')",
    ] {
        shop.create_view(
            "v",
            "watermark_delay = '15s'",
            &format!(
                "SELECT window_end, sum(amount) FROM {windows} GROUP BY window_start, window_end"
            ),
        );
        shop.expect("SELECT * FROM v", &["2024-03-15T00:05:00Z|3"]);
    }
}

#[test]
fn what_cannot_be_kept_is_refused_by_name() {
    let shop = shop();
    for (query, construct) in [
        ("SELECT * FROM orders WHERE business_time > now()", "now()"),
        ("SELECT random() FROM orders", "random()"),
        ("SELECT * FROM orders WHERE amount IN (SELECT random())", "random()"),
        ("SELECT string_agg(entity_id, ',') FROM orders", "string_agg without ORDER BY"),
        ("SELECT * FROM orders ORDER BY amount OFFSET 1", "OFFSET without LIMIT"),
        ("SELECT * FROM orders LIMIT 3", "LIMIT without ORDER BY"),
        ("SELECT * FROM orders ORDER BY amount LIMIT 100001", "100000"),
        ("SELECT * FROM system.versions", "system.versions"),
        ("SELECT * FROM rejected('orders')", "rejected"),
        ("SELECT * FROM changes('orders', 0, 1)", "changes"),
        ("SELECT * FROM orders VERSION AS OF 0 + 1", "could change"),
        ("SELECT * FROM orders a JOIN orders b ON a.amount = b.amount", "two columns"),
    ] {
        shop.refuses(&format!("CREATE MATERIALIZED VIEW v AS {query}"), &["view 'v'", construct]);
    }
    for (options, cause) in [
        ("watermark = '1s'", "watermark_delay"),
        ("watermark_delay = '15'", "such as '200ms'"),
        ("watermark_delay = '15s'", "would close nothing"),
        ("allowed_lateness = '1s'", "needs a watermark"),
        ("emit = 'on_close'", "needs a window"),
        ("on_error = 'ignore'", "skip"),
        ("timezone = 'Mars'", "Mars"),
    ] {
        shop.refuses(
            &format!("CREATE MATERIALIZED VIEW v WITH ({options}) AS SELECT * FROM orders"),
            &[cause],
        );
    }
    shop.refuses("CREATE MATERIALIZED VIEW Orders AS SELECT 1", &["name of a table"]);
    shop.expect("SELECT count(*) FROM system.versions", &["1"]);
}

#[test]
fn columns_can_be_named_after_the_views_name() {
    let shop = shop();
    shop.rows(r#"CREATE MATERIALIZED VIEW v (id, "Total ""due""") AS SELECT entity_id, amount * 2 FROM orders ORDER BY 1"#);
    assert_eq!(shop.query("SELECT * FROM v").unwrap().columns(), ["id", "Total \"due\""]);
    shop.expect("SELECT * FROM v", &["O1|6"]);
}

#[test]
fn the_items_of_a_json_array_are_rows() {
    let shop = shop();
    shop.put("2", "O2", 2, r#"{"lines":[{"sku":"a","qty":2},{"sku":"b","qty":1},null]}"#);
    shop.put("3", "O3", 3, r#"{"lines":[]}"#);
    let total =
        "SELECT json_value(line, 'sku') AS sku, sum(CAST(json_value(line, 'qty') AS INTEGER)) FROM";
    for rows in ["orders o, UNNEST(o.lines) AS line", "(SELECT unnest(lines) AS line FROM orders)"]
    {
        let query = format!("{total} {rows} GROUP BY 1");
        shop.put("3", "O3", 3, r#"{"lines":[]}"#);
        shop.create_view("v", "", &query);
        shop.put("3", "O3", 3, r#"{"lines":[{"sku":"a","qty":5}]}"#);
        for read in ["SELECT * FROM v", &query] {
            assert_eq!(shop.sorted(read), ["NULL|NULL", "a|7", "b|1"]);
        }
    }
    shop.put("4", "O4", 4, r#"{"lines":"none"}"#);
    shop.refuses("SELECT * FROM v", &["event '4'", "'none' is no JSON array"]);
}
