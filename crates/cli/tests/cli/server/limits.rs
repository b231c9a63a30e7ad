use reprise_client::ErrorKind;
use serde_json::json;

use super::appends::LEAST;
use super::{Server, answer, assert_problem, order};
use crate::support::Folder;

#[tokio::test]
async fn oversized_and_deeply_nested_requests_are_refused() {
    let folder = Folder::new();
    let server = Server::start(&folder, "");
    let nested = |depth: usize| format!("{}{}", "[".repeat(depth), "]".repeat(depth));
    let with_payload = |payload: &str| LEAST.replace(r#"{"n":1}"#, payload);
    for (path, body, status, cause) in [
        ("/v1/events", with_payload(&nested(1_000_000)), 400, "64"),
        ("/v1/events", nested(1_000_000), 400, "event 1"),
        ("/v1/events", format!("[{}0]", "0,".repeat(1_000_000)), 413, "100000 events"),
        ("/v1/events", "{}".repeat(1_000_000), 413, "100000 events"),
        ("/v1/events", with_payload(&format!("\"{}\"", "x".repeat(17 << 20))), 400, "event 1"),
        ("/v1/sql", format!("SELECT {}1{}", "(".repeat(100_000), ")".repeat(100_000)), 400, ""),
        ("/v1/sql", format!("SELECT 1{}", "+1".repeat(100_000)), 400, "operators"),
        ("/v1/sql", format!("SELECT '{}'", "x".repeat(2 << 20)), 413, "limit"),
        (
            "/v1/sql",
            format!(r#"{{"sql":"SELECT $1","parameters":[{}]}}"#, nested(100_000)),
            413,
            "levels",
        ),
    ] {
        assert_problem(server.post(path, body).await, status, cause);
    }
    let empty_events = server
        .request("POST", "/v1/events")
        .header("content-type", "application/x-protobuf")
        .body([0x0a, 0].repeat(1_000_000));
    assert_problem(answer(empty_events).await, 413, "100000 events");
    let large =
        (0..3).map(|number| order(number, 1).with_json(format!("\"{}\"", "x".repeat(12 << 20))));
    assert_eq!(server.client().append(large).await.unwrap_err().kind(), ErrorKind::TooLarge);
    assert_eq!(server.post("/v1/sql", "SELECT count(*) FROM events").await.1["rows"], json!([[0]]));
}

#[tokio::test]
async fn a_query_ends_at_its_limit_of_time_or_memory() {
    let folder = Folder::new();
    let server = Server::start(&folder, "--query-timeout 200ms");
    assert_problem(
        server.post("/v1/sql", "SELECT sum(value) FROM range(1000000000000)").await,
        413,
        "longer than",
    );
    let server = server.restart(&folder, "--query-memory 2MB");
    assert_problem(
        server
            .post("/v1/sql", "SELECT count(DISTINCT value), median(value) FROM range(10000000)")
            .await,
        413,
        "memory",
    );
    assert_eq!(server.sql("SELECT 1").await, ["1"]);
}

#[tokio::test]
async fn a_long_result_streams_and_a_late_error_never_looks_like_its_end() {
    let folder = Folder::new();
    let server = Server::start(&folder, "");
    let (_, whole) =
        server.post("/v1/sql", "SELECT value, repeat('x', 200) FROM range(40000)").await;
    assert_eq!(whole["rows"].as_array().unwrap().len(), 40_000);
    let failing = "SELECT 1 / (200000 - value), repeat('x', 200) FROM range(300000)";
    assert!(
        server
            .request("POST", "/v1/sql")
            .body(failing)
            .send()
            .await
            .unwrap()
            .bytes()
            .await
            .is_err()
    );
    assert!(
        folder
            .fail(&format!("sql \"{failing}\" --format csv --store {}", server.url), 1)
            .contains("zero")
    );
}
