//! The server outlives its queries and its clients.

use std::io::Write;
use std::net::TcpStream;
use std::process::Command;

use futures::future::join_all;
use reprise_client::proto::SubscribeRequest;
use serde_json::{Value as Json, json};

use super::access::token_flags;
use super::{Server, answer, assert_problem, eventually, order, positions};
use crate::support::{Folder, MAPPING};

/// It works for hours, and gives no row before its end.
const ENDLESS: &str =
    "SELECT count(*) FROM range(100000) a JOIN range(1000000000) b ON a.value + b.value < 0";
/// The server runs so many queries at once.
const TURNS: usize = 64;
const OTHERS: &str = "FROM system.queries WHERE query NOT LIKE '%system.queries%'";

impl Server {
    /// Sends a request, and reads nothing.
    fn send_only(&self, method: &str, path: &str, body: &str) -> TcpStream {
        let mut socket = TcpStream::connect(self.url.trim_start_matches("http://")).unwrap();
        let head = format!("{method} {path} HTTP/1.1\r\nHost: localhost\r\n");
        write!(socket, "{head}Content-Length: {}\r\n\r\n{body}", body.len()).unwrap();
        socket
    }

    async fn wait_for_queries(&self, condition: &str, count: usize) {
        let sql = format!("SELECT count(*) {OTHERS} AND {condition}");
        eventually(async || self.sql(&sql).await == [count.to_string()]).await;
    }

    async fn sql_as(&self, token: &str, sql: &str) -> (u16, Json) {
        answer(self.request("POST", "/v1/sql").bearer_auth(token).body(sql.to_owned())).await
    }
}

/// A store with so many events, each with a note of 300 bytes.
fn shop_with(events: usize) -> Folder {
    let folder = Folder::new();
    let note = "x".repeat(300);
    let rows: String = (0..events).map(|n| format!("{n},O{n},{n},{n},{note}{n}\n")).collect();
    folder.write("orders.csv", &format!("id,order,at,n,note\n{rows}"));
    folder.run(&format!("import orders.csv {MAPPING}"));
    folder
}

#[tokio::test]
async fn a_query_ends_when_its_client_has_gone() {
    let folder = Folder::new();
    let server = Server::start(&folder, "--postgres 0");
    let comes_and_goes = async |leave: Box<dyn FnOnce()>| {
        server.wait_for_queries("state = 'running' AND seconds > 0.5", 1).await;
        leave();
        server.wait_for_queries("true", 0).await;
    };

    let question = json!({"sql": ENDLESS, "from": "0"}).to_string();
    for (path, body) in [("/v1/sql", ENDLESS), ("/v1/explain", &question)] {
        let socket = server.send_only("POST", path, body);
        comes_and_goes(Box::new(|| drop(socket))).await;
    }

    let client = server.client();
    let request = reprise_client::proto::QueryRequest { sql: ENDLESS.into(), ..Default::default() };
    let call = tokio::spawn(async move { client.query(request).await.map(drop) });
    comes_and_goes(Box::new(move || call.abort())).await;

    let url = server.postgres_url.replace("://", "://any@");
    let (client, connection) = tokio_postgres::connect(&url, tokio_postgres::NoTls).await.unwrap();
    let connection = tokio::spawn(connection);
    tokio::spawn(async move { client.simple_query(ENDLESS).await });
    comes_and_goes(Box::new(move || connection.abort())).await;

    let mut command = folder.start(&format!("sql '{ENDLESS}' --store {}", server.url));
    comes_and_goes(Box::new(move || {
        Command::new("kill").args(["-INT", &command.id().to_string()]).status().unwrap();
        assert_eq!(command.wait().unwrap().code(), Some(130));
    }))
    .await;
}

#[tokio::test]
async fn postgres_cancels_by_its_own_request_and_by_the_procedure() {
    let folder = Folder::new();
    let server = Server::start(&folder, "--postgres 0");
    let connect = async || {
        let url = server.postgres_url.replace("://", "://any@");
        let (client, connection) =
            tokio_postgres::connect(&url, tokio_postgres::NoTls).await.unwrap();
        tokio::spawn(connection);
        client
    };
    let client = connect().await;
    let other = connect().await;
    for by_procedure in [false, true] {
        let cancel = async {
            server.wait_for_queries("seconds > 0.5", 1).await;
            if by_procedure {
                let id: i64 = other.query_one(&format!("SELECT id {OTHERS}"), &[]).await?.get(0);
                other.execute(&format!("CALL cancel_query({id})"), &[]).await.map(drop)
            } else {
                client.cancel_token().cancel_query(tokio_postgres::NoTls).await
            }
        };
        let (stopped, cancelled) = tokio::join!(client.simple_query(ENDLESS), cancel);
        cancelled.unwrap();
        assert_eq!(stopped.unwrap_err().code().unwrap().code(), "57014");
        server.wait_for_queries("true", 0).await;
    }
}

#[tokio::test]
async fn a_token_sees_and_cancels_its_own_queries_and_an_admin_all() {
    let folder = Folder::new();
    folder.write("other", "dummy-other\n");
    let server =
        Server::start(&folder, &format!("{} --token read=file:other", token_flags(&folder)));
    let ids =
        async |token| server.sql_as(token, &format!("SELECT id {OTHERS}")).await.1["rows"].clone();
    for canceller in ["dummy-read", "dummy-admin"] {
        let cancel = async {
            eventually(async || ids("dummy-read").await != json!([])).await;
            let listed = ids("dummy-read").await;
            assert_eq!(
                (ids("dummy-admin").await, ids("dummy-other").await),
                (listed.clone(), json!([]))
            );
            let call = format!("CALL cancel_query({})", listed[0][0]);
            assert_problem(server.sql_as("dummy-other", &call).await, 404, "no query with the id");
            assert_problem(server.sql_as("dummy-append", &call).await, 403, "scope read");
            assert_eq!(server.sql_as(canceller, &call).await.1["rows"], listed);
        };
        let (stopped, ()) = tokio::join!(server.sql_as("dummy-read", ENDLESS), cancel);
        assert_problem(stopped, 503, "cancelled");
        eventually(async || ids("dummy-admin").await == json!([])).await;
    }
}

#[tokio::test]
async fn lookups_appends_and_cancelling_go_on_while_heavy_queries_have_every_turn() {
    let folder = shop_with(10);
    let server = Server::start(&folder, "");
    let light = "SELECT max(value) FROM range(1000000000000000)";
    let _blocking: Vec<_> = (0..4).map(|_| server.send_only("POST", "/v1/sql", ENDLESS)).collect();
    server.wait_for_queries("state = 'running' AND seconds > 0.5", 4).await;
    let _yielding: Vec<_> =
        (4..=TURNS).map(|_| server.send_only("POST", "/v1/sql", light)).collect();
    server.wait_for_queries("state = 'queued'", 1).await;

    assert_eq!(server.get("/v1/entities/orders/O3").await.1["n"], 3);
    assert_eq!(server.get("/v1/entities/orders/O3/history").await.0, 200);
    assert_eq!(server.get("/readyz").await.0, 200);
    server.client().append([order("new", 1)]).await.unwrap();
    let first = server.sql(&format!("SELECT min(id) {OTHERS}")).await.remove(0);
    server.sql(&format!("CALL cancel_query({first})")).await;
    server.wait_for_queries(&format!("id = {first}"), 0).await;
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn whatever_a_query_allocates_counts_towards_its_memory() {
    let folder = shop_with(20_000);
    let server = Server::start(&folder, "--query-memory 64MB");
    let big = "repeat('x', CAST(1000000 + value AS INTEGER))";
    let doubled =
        (0..10).fold("note".to_owned(), |text, _| format!("replace({text}, 'x', repeat('x', 16))"));
    let columns =
        (0..200).map(|n| format!("repeat('x', 5000000 + {n} + value)")).collect::<Vec<_>>();
    for sql in [
        "SELECT string_agg(note, ',') OVER (ORDER BY n) FROM orders",
        "SELECT array_agg(note) OVER (PARTITION BY n % 3) FROM orders",
        "SELECT array_agg(note) FILTER (WHERE n < 200) OVER () FROM orders",
        "SELECT array_agg(note) OVER (ORDER BY n ROWS 5000 PRECEDING) FROM orders",
        "SELECT first_value(repeat('x', CASE n WHEN 0 THEN 100000 ELSE 1 END)) OVER (ORDER BY n) FROM orders",
        "SELECT min(value) OVER () FROM range(1000000000)",
        "SELECT generate_series(1, 1000000000)",
        "SELECT range(value, 1000000000, 2) FROM range(3)",
        "SELECT generate_series(TIMESTAMP '2000-01-01', TIMESTAMP '2100-01-01', INTERVAL '1 second')",
        "SELECT generate_series(business_time, business_time + INTERVAL '100 days', INTERVAL '1 second') FROM orders",
        "SELECT regexp_match(repeat(note, 5000), repeat('(', 100) || '.*' || repeat(')', 100)) FROM orders",
        "SELECT repeat(note, 5000000) FROM orders",
        "SELECT lpad(note, 2000000000), rpad(note, 2000000000, 'ab') FROM orders",
        "SELECT array_repeat(note, 5000000) FROM orders",
        "SELECT array_resize([n], 500000000, 0) FROM orders",
        "SELECT array_to_string(range(100000), repeat(note, 50)) FROM orders",
        &format!("SELECT regexp_replace({big}, 'x', repeat('y', 1000), 'g') FROM range(2)"),
        &format!("SELECT {doubled} FROM orders"),
        &format!("SELECT {} FROM range(1)", columns.join(", ")),
        "WITH RECURSIVE r AS (SELECT 'x' AS s UNION ALL SELECT s || s FROM r) SELECT max(length(s)) FROM r",
        "WITH RECURSIVE r AS (SELECT 'x' AS s UNION ALL SELECT concat(s, s, s, s) FROM r) SELECT max(length(s)) FROM r",
        "WITH RECURSIVE r AS (SELECT [1] AS l UNION ALL SELECT l || l FROM r) SELECT max(cardinality(l)) FROM r",
        &format!("SELECT text, unnest(range(100000)) FROM (SELECT {big} AS text FROM range(1))"),
    ] {
        let (status, problem) = server.post("/v1/sql", sql.to_owned()).await;
        let detail = problem["detail"].as_str().unwrap_or_default();
        assert!(status == 413 && detail.contains("--query-memory"), "{sql}: {status} {detail}");
        assert!(server.peak_bytes() < 600 << 20, "{sql}: {} bytes", server.peak_bytes());
    }

    let while_reading = "SELECT * FROM range(length(repeat('x', 2000000000)))";
    assert_eq!(server.post("/v1/sql", while_reading).await.0, 400);

    // Each needs over a gigabyte with whole batches, and fits with smaller ones.
    let wide = "(SELECT repeat('x', CAST(200000 + value AS INTEGER)) AS text, value FROM range(1))";
    for (sql, expected) in [
        (
            "SELECT max(repeat('x', 200000) || value) = repeat('x', 200000) || '999' FROM range(8192)",
            "true",
        ),
        (
            &format!(
                "SELECT count(nullif(text, '')), sum(b.value) FROM {wide} a, range(8192) b WHERE b.value >= a.value"
            ),
            "8192,33550336",
        ),
        (
            &format!(
                "SELECT count(nullif(text, CAST(b.value AS text))) FROM {wide} a JOIN range(8192) b ON b.value / 10000 = a.value"
            ),
            "8192",
        ),
        (
            &format!(
                "SELECT count(CASE WHEN value >= 0 THEN (SELECT max(text) FROM {wide}) END) FROM range(8192)"
            ),
            "8192",
        ),
    ] {
        assert_eq!(server.sql(sql).await, [expected], "{sql}");
        assert!(server.peak_bytes() < 600 << 20, "{sql}: {} bytes", server.peak_bytes());
    }
    // One key has all rows, and its consumer is far slower than their producer.
    let skewed = "SELECT count(*) FROM (SELECT greatest(value, 199900) - 199900 AS k, value FROM range(200000)) a \
        JOIN (SELECT value / 9000000 AS k, repeat('x', 1000 + value % 2) AS text FROM range(9000000)) b \
        ON a.k = b.k AND a.value + octet_length(b.text) < 0";
    assert_problem(server.post("/v1/sql", skewed).await, 413, "--query-memory");
    let hop = "HOP(history.orders, business_time, INTERVAL '1' SECOND, INTERVAL '1' DAY)";
    let windows = format!("SELECT count(*) FROM (SELECT window_start FROM {hop} LIMIT 1000000)");
    assert_eq!(server.sql(&windows).await, ["1000000"]);
    assert!(server.peak_bytes() < 600 << 20, "{} bytes", server.peak_bytes());
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn clients_that_stall_share_one_budget_and_give_way_to_those_that_read() {
    const EVENTS: usize = 60_000;
    let folder = shop_with(EVENTS);
    let server = Server::start(&folder, "--query-memory 64MB");
    // Each holds 25 to 50 MB while it may, which makes over a gigabyte for all.
    let subscribers: Vec<_> =
        (0..20).map(|_| server.send_only("GET", "/v1/subscribe?after=0", "")).collect();
    let everything = "SELECT * FROM history.orders";
    let readers: Vec<_> =
        (0..12).map(|_| server.send_only("POST", "/v1/sql", everything)).collect();
    server.wait_for_queries("state = 'waiting for the client'", 1).await;

    let mut subscription = server.client().subscribe(SubscribeRequest::default()).await.unwrap();
    let delivered = positions(&mut subscription, EVENTS).await;
    assert_eq!(delivered, (1..=EVENTS as i64).collect::<Vec<_>>());
    assert_eq!(server.sql("SELECT max(n) FROM history.orders").await, ["59999"]);
    server.wait_for_queries("state <> 'waiting for the client'", 0).await;
    assert!(server.peak_bytes() < 900 << 20, "{} bytes", server.peak_bytes());
    drop((subscribers, readers));
}

#[tokio::test]
async fn a_reader_that_has_stalled_loses_its_turn_only_when_another_needs_it() {
    let folder = Folder::new();
    let server = Server::start(&folder, "");
    let long = "SELECT repeat('x', 100000) FROM range(10000)";
    let request = || server.request("POST", "/v1/sql").body(long).send();
    let stalled = join_all((0..TURNS).map(|_| request())).await;
    let is_stalled = "state = 'waiting for the client' AND seconds > 4";
    server.wait_for_queries(is_stalled, TURNS).await;
    assert_eq!(server.sql("SELECT 1").await, ["1"]);
    server.wait_for_queries("true", TURNS - 1).await;
    drop(stalled);
}
