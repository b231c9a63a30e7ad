//! Renaming a view, and dropping it with the views that read it.

use crate::support::Shop;

fn shop() -> Shop {
    let shop = Shop::new();
    shop.put("1", "O1", 1, r#"{"amount":3}"#);
    shop.rows(r#"CREATE VIEW "reprise"."public"."Sales" AS (SELECT * FROM history.orders)"#);
    shop
}

#[test]
fn a_renamed_view_keeps_its_readers_and_its_past() {
    let mut shop = shop();
    let readers = [
        "SELECT 'é' AS letter,\n  sales.amount FROM sales",
        r#"SELECT 'é', s.amount FROM "reprise"."public"."Sales" FOR BUSINESS_TIME AS OF '2025-01-01' s"#,
        "WITH sales AS (SELECT amount FROM sales) SELECT 'é', amount FROM sales",
        "WITH old AS (SELECT 'é' AS letter) SELECT letter, (SELECT max(amount) FROM sales) FROM old",
        "SELECT 'é', amount FROM TUMBLE(sales, business_time, INTERVAL '5' MINUTE)",
    ];
    for (number, query) in readers.iter().enumerate() {
        shop.rows(&format!("CREATE VIEW reader_{number} AS {query}"));
    }
    shop.create_view("total", "", "SELECT sum(amount) FROM sales");
    shop.rows("CREATE TAG before; ALTER VIEW public.sales RENAME TO old");
    shop.refuses("SELECT * FROM sales", &["no table"]);
    shop.rows("CREATE VIEW sales AS SELECT 100 AS amount");
    shop.reopen();
    for number in 0..readers.len() {
        shop.expect(&format!("SELECT * FROM reader_{number}"), &["é|3"]);
    }
    shop.put("2", "O2", 2, r#"{"amount":4}"#);
    shop.expect("SELECT * FROM total", &["7"]);
    shop.expect("SELECT * FROM total VERSION AS OF 'before'", &["3"]);
    shop.expect("SELECT amount FROM sales VERSION AS OF 'before'", &["3"]);
}

#[test]
fn a_materialized_view_is_renamed_and_refreshed() {
    let shop = shop();
    shop.create_view("total", "", "SELECT entity_id, sum(amount) AS amount FROM sales GROUP BY 1");
    shop.create_view("above", "", "SELECT max(amount) FROM total");
    shop.rows("ALTER TABLE total RENAME TO sums");
    shop.put("2", "O2", 2, r#"{"amount":4}"#);
    shop.expect("REFRESH MATERIALIZED VIEW public.sums", &["2"]);
    shop.expect("SELECT * FROM above", &["4"]);
    shop.refuses("REFRESH MATERIALIZED VIEW total", &["no view 'total'"]);
}

#[test]
fn a_rename_that_would_do_harm_is_refused() {
    let shop = shop();
    shop.create_view("total", "", "SELECT count(*) FROM orders");
    shop.rows("CREATE VIEW changed AS SELECT * FROM changes('total', 3)");
    shop.refuses("ALTER TABLE total RENAME TO other", &["would break", "'changed'"]);
    shop.refuses("ALTER VIEW sales RENAME TO TOTAL", &["exists"]);
    shop.refuses("ALTER VIEW sales RENAME TO orders", &["name of a table"]);
    shop.refuses("ALTER VIEW total RENAME TO other", &["ALTER MATERIALIZED VIEW"]);
    shop.refuses("ALTER TABLE orders RENAME TO other", &["only a view"]);
    shop.refuses("ALTER TABLE orders ADD COLUMN n int", &["ALTER ENTITY"]);
    shop.refuses("CREATE VIEW history.other AS SELECT 1", &["schema public"]);
}

#[test]
fn cascade_drops_all_readers_in_one_commit() {
    let shop = shop();
    shop.create_view("total", "", "SELECT sum(amount) AS amount FROM sales");
    shop.rows("CREATE VIEW doubled AS SELECT amount * 2 FROM total");
    shop.rows("CREATE VIEW apart AS WITH sales AS (SELECT 1) SELECT * FROM sales");
    shop.refuses("DROP VIEW sales RESTRICT", &["would break"]);
    let dropped = shop.query("DROP VIEW sales CASCADE").unwrap();
    assert_eq!(dropped.notices(), ["'total' is dropped too", "'doubled' is dropped too"]);
    shop.expect("SELECT max(version) FROM system.versions", &["6"]);
    shop.expect("SELECT viewname FROM pg_views WHERE schemaname = 'public'", &["apart"]);
    shop.expect("SHOW MATERIALIZED VIEWS", &[]);
    assert_eq!(shop.path().join("views").read_dir().unwrap().count(), 0);
}
