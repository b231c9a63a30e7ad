//! The two clocks, and SQL's exactness.

use reprise_db::{Database, QueryOptions};

use crate::support::{Shop, copy_folder, lines, order, orders, rows_of};

/// The payment happened at 10:00 and was recorded at 12:00, in version 2.
fn late_payment() -> Shop {
    let shop = Shop::new();
    let mut options = orders();
    options.mapping.record_time = Some("seen".into());
    for rows in [
        "1,O1,2024-03-15 09:00,2024-03-15 09:00,NEW\n2,O2,2024-03-15 09:30,2024-03-15 09:30,NEW",
        "3,O1,2024-03-15 10:00,2024-03-15 12:00,PAID\n4,O3,2024-03-15 13:00,2024-03-15 13:00,NEW",
    ] {
        shop.try_import(format!("id,order,at,seen,status\n{rows}"), &options).unwrap();
    }
    shop
}

#[test]
fn an_event_is_visible_once_it_happened_and_known_once_it_was_recorded() {
    let shop = late_payment();
    shop.rows("CREATE TAG before AS OF VERSION 1");
    for (clauses, status) in [
        ("FOR BUSINESS_TIME AS OF '2024-03-15 11:00'", "PAID"),
        ("FOR BUSINESS_TIME AS OF '2024-03-15 10:00'", "PAID"),
        ("FOR BUSINESS_TIME AS OF '2024-03-15 09:59:59.999999999'", "NEW"),
        ("FOR BUSINESS_TIME AS OF TIMESTAMP '2024-03-15 10:00:00' - INTERVAL '1' MINUTE", "NEW"),
        ("FOR SYSTEM_TIME AS OF '2024-03-15 11:00'", "NEW"),
        ("FOR SYSTEM_TIME AS OF '2024-03-15 12:00'", "PAID"),
        ("FOR SYSTEM_TIME AS OF '2999-01-01'", "PAID"),
        (
            "FOR BUSINESS_TIME AS OF '2024-03-15 11:00' FOR SYSTEM_TIME AS OF '2024-03-15 11:00'",
            "NEW",
        ),
        ("o TIMESTAMP AS OF '2024-03-15 11:00'", "NEW"),
        ("FOR SYSTEM_VERSION AS OF 1 AS o", "NEW"),
        ("FOR SYSTEM_VERSION AS OF 'before'", "NEW"),
        ("version as of 2", "PAID"),
    ] {
        shop.expect(
            &format!("SELECT status FROM orders {clauses} WHERE entity_id = 'O1'"),
            &[status],
        );
    }
    shop.expect("SELECT count(*) FROM events FOR SYSTEM_TIME AS OF '2024-03-15 12:30'", &["3"]);
    shop.expect("SELECT event_id FROM history.orders WHERE _version = 2 ORDER BY 1", &["3", "4"]);
}

#[test]
fn a_table_joins_its_own_past_and_options_bound_every_table() {
    let shop = late_payment();
    shop.expect(
        "SELECT was.status, o.status FROM orders o JOIN orders VERSION AS OF 1 was USING (entity_id)
         WHERE was.status <> o.status",
        &["NEW|PAID"],
    );
    let mut options = QueryOptions::default();
    options.at = Some("2024-03-15 10:00".into());
    let counts = "SELECT (SELECT count(*) FROM orders), (SELECT count(*) FROM events)";
    assert_eq!(lines(shop.query_with(counts, &options).unwrap()), ["2|3"]);
    options.known_at = Some("1".into());
    assert_eq!(lines(shop.query_with(counts, &options).unwrap()), ["2|2"]);
}

#[test]
fn changes_lists_what_turns_one_version_into_another() {
    let shop = late_payment();
    shop.void("orders", "2").unwrap();
    let changes = |range: &str| {
        shop.rows(&format!(
            "SELECT entity_id, _change_type, status FROM changes('orders', {range}) ORDER BY 1, 2 DESC"
        ))
    };
    let payment = ["O1|update_preimage|NEW", "O1|update_postimage|PAID"];
    assert_eq!(changes("1, 3"), [&payment[..], &["O2|delete|NEW", "O3|insert|NEW"]].concat());
    assert_eq!(changes("'2024-03-15 11:00', '2024-03-15 12:30'"), payment);
    assert_eq!(changes("2, 2"), [""; 0]);
}

#[test]
fn a_time_before_the_first_commit_gives_a_hint_and_a_missing_version_an_error() {
    let shop = late_payment();
    let rows = shop.query("SELECT * FROM orders FOR SYSTEM_TIME AS OF '2020-01-01'").unwrap();
    assert!(rows.notices()[0].contains("BUSINESS_TIME"));
    assert_eq!(rows.count(), 0);
    shop.refuses("SELECT * FROM orders VERSION AS OF 3", &["version 3", "to 2"]);
    shop.refuses("SELECT * FROM orders VERSION AS OF 'nope'", &["no tag 'nope'"]);
    shop.refuses("SELECT * FROM (SELECT * FROM orders) VERSION AS OF 1", &["AS OF"]);
    shop.expect("SELECT 'x VERSION AS OF 9' -- FOR SYSTEM_TIME AS OF", &["x VERSION AS OF 9"]);
}

#[test]
fn the_zone_is_the_querys_or_else_the_stores_also_in_a_copy() {
    let shop = Shop::new();
    shop.append([order("1", "O1", 17 * 3600, "{}")]).unwrap();
    let day = "SELECT date_trunc('day', business_time), CAST(business_time AS DATE) FROM events
               WHERE business_time > '2024-03-15 16:30'";
    shop.expect(day, &["2024-03-15T00:00:00Z|2024-03-15"]);
    shop.rows("ALTER STORE SET (timezone = 'Asia/Shanghai')");
    shop.expect(day, &["2024-03-16T00:00:00+08:00|2024-03-16"]);
    shop.expect(&format!("SET TIME ZONE 'America/New_York'; {day}"), &[]);
    let parsed = "SELECT to_timestamp('2024-01-0' || event_id) FROM events";
    shop.expect(parsed, &["2024-01-01T00:00:00+08:00"]);

    let copy = shop.folder.path().join("copy");
    copy_folder(&shop.path(), &copy);
    assert_eq!(rows_of(&Database::open_existing(copy).unwrap(), day), shop.rows(day));
}

#[test]
fn numbers_never_wrap_and_columns_are_named_as_written() {
    let shop = Shop::new();
    let most = i64::MAX;
    shop.load(&format!("id,order,at,N,Price\n1,O1,1,{most},0.1\n2,O1,2,{most},0.25"));
    let totals = "SELECT sum(n), sum(price), max(PRICE) AS top FROM history.orders";
    shop.expect(totals, &["18446744073709551614|0.35|0.25"]);
    assert_eq!(shop.query(totals).unwrap().columns(), ["sum(n)", "sum(price)", "top"]);
    assert_eq!(shop.query("SELECT n, 1, 1 FROM orders").unwrap().columns(), ["N", "1", "1_2"]);
    shop.expect("SELECT count(*) FROM events GROUP BY entity_id ORDER BY count(*)", &["2"]);
    shop.refuses("SELECT n + 1 FROM orders", &["verflow"]);
}

#[test]
fn explain_counts_the_files_that_were_skipped() {
    let shop = late_payment();
    for table in [
        "orders VERSION AS OF 1",
        "events FOR BUSINESS_TIME AS OF '2024-03-15 09:45'",
        "orders WHERE entity_id = 'O3'",
    ] {
        let plan = shop.rows(&format!("EXPLAIN SELECT * FROM {table}"));
        assert!(plan.iter().any(|line| line.contains("files=2, files_skipped=1")), "{plan:?}");
    }
}
