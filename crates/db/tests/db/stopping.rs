//! A query that is stopped ends all its work. It stays in `system.queries` until it has.

use std::time::{Duration, Instant};

use reprise_db::{Database, ErrorKind, Result};

use crate::support::{Shop, assert_fails, rows_of};

/// Only a test that has already failed waits this long.
const PATIENCE: Duration = Duration::from_secs(60);
const OTHERS: &str = "FROM system.queries WHERE query NOT LIKE '%system.queries%'";

/// Each would work for hours, and most of them within one call of one operator.
const ENDLESS: [&str; 10] = [
    "SELECT max(value) FROM range(1000000000000000)",
    "SELECT max(a.value + b.value) FROM range(1000000) a, range(10000000) b",
    "SELECT count(*) FROM range(300000) a JOIN range(100000000) b ON a.value + b.value < 0",
    "SELECT count(*) FROM range(300000) a JOIN range(100000000) b \
        ON a.value % 2 = b.value % 2 AND a.value + b.value < 0",
    "SELECT count(*) FROM range(300000) a WHERE value % 2 IN (SELECT value % 2 FROM range(100000000))",
    "SELECT count(*) FROM range(300000) a \
        WHERE NOT EXISTS (SELECT 1 FROM range(100000000) b WHERE a.value % 2 = b.value % 2)",
    "SELECT max(m) FROM (SELECT median(value) OVER (ORDER BY value \
        ROWS BETWEEN CURRENT ROW AND UNBOUNDED FOLLOWING) AS m FROM range(200000))",
    "WITH RECURSIVE r AS (SELECT 1 AS n UNION ALL SELECT n FROM r) SELECT max(n) FROM r",
    "SELECT max(levenshtein(text, reverse(text))) \
        FROM (SELECT repeat(CAST(value AS text), 200) AS text FROM range(1000, 1000000000))",
    "EXPLAIN ANALYZE SELECT 1 FROM range(300000) a JOIN range(100000000) b ON a.value + b.value < 0",
];

fn run(database: &Database, sql: &str) -> Result<usize> {
    database.query(sql)?.try_fold(0, |count, row| row.map(|_| count + 1))
}

#[track_caller]
fn wait_for_others(database: &Database, count: usize, sql: &str) -> Vec<String> {
    let started = Instant::now();
    loop {
        let ids = rows_of(database, &format!("SELECT id {OTHERS}"));
        if ids.len() == count {
            return ids;
        }
        assert!(started.elapsed() < PATIENCE, "{} queries are running: {sql}", ids.len());
        std::thread::sleep(Duration::from_millis(20));
    }
}

#[test]
fn a_query_that_has_timed_out_ends_its_work() {
    let shop = Shop::new();
    let limited = shop.database.clone().with_query_timeout(Duration::from_secs(2));
    let limited = limited.with_query_memory(2 << 30).unwrap();
    for sql in ENDLESS {
        assert_fails(run(&limited, sql), &["longer than"]);
        wait_for_others(&shop, 0, sql);
    }
}

#[test]
fn a_query_is_listed_and_can_be_cancelled_by_its_id() {
    let shop = Shop::new();
    let sql = ENDLESS[2];
    std::thread::scope(|threads| {
        let running = threads.spawn(|| run(&shop, sql));
        let id = wait_for_others(&shop, 1, sql).remove(0);
        let listed = format!("SELECT state, query, seconds >= 0, started_at <= now() {OTHERS}");
        shop.expect(&listed, &[&format!("running|{sql}|true|true")]);
        shop.expect(&format!("CALL cancel_query({id})"), &[&id]);
        assert_eq!(running.join().unwrap().unwrap_err().kind(), ErrorKind::Cancelled);
        wait_for_others(&shop, 0, sql);
        shop.refuses(&format!("CALL cancel_query({id})"), &["no query with the id", &id]);
    });
    shop.refuses("CALL cancel_query('all')", &["all", "is not the id of a query"]);
    shop.refuses("CALL cancel_query()", &["the id of a query"]);
}

#[test]
fn dropping_the_rows_ends_the_work_that_goes_on_beside_them() {
    let shop = Shop::new();
    let sql = format!("SELECT 1 UNION ALL ({})", ENDLESS[2]);
    let mut rows = shop.query(&sql).unwrap();
    rows.next().unwrap().unwrap();
    wait_for_others(&shop, 1, &sql);
    drop(rows);
    wait_for_others(&shop, 0, &sql);
}
