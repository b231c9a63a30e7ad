use std::process::Command;

use reprise_client::proto::SubscribeRequest;
use reprise_client::{Client, ErrorKind, Options};

use super::appends::LEAST;
use super::{Server, assert_problem, eventually, order};
use crate::support::Folder;

async fn has_metric(server: &Server, line: &str) -> bool {
    server.get("/metrics").await.1.as_str().unwrap().lines().any(|given| given == line)
}

#[tokio::test]
async fn views_and_the_archive_keep_up_unasked_and_the_metrics_say_so() {
    let folder = Folder::new();
    let server = Server::start(&folder, "--archive-every 100ms");
    let at = |id: u32, time: &str| {
        reprise_client::Event::new("orders", "1", time.parse().unwrap())
            .with_id(id.to_string())
            .with_json(format!(r#"{{"n":{}}}"#, id - 1))
    };
    server.client().append([at(2, "2024-03-15T11:00:00Z")]).await.unwrap();
    server.sql("CREATE MATERIALIZED VIEW minutes WITH (watermark_delay = '1s') AS SELECT window_start, count(*) FROM TUMBLE(history.orders, business_time, INTERVAL '1' MINUTE) GROUP BY 1").await;
    server.sql("CREATE MATERIALIZED VIEW shares AS SELECT 1 / n FROM history.orders").await;
    server
        .client()
        .append([at(2, "2024-03-15T11:00:00Z"), at(1, "2024-03-15T10:00:00Z")])
        .await
        .unwrap();
    server.client().append([at(1, "2024-03-15T10:00:01Z")]).await.unwrap_err();
    let _consumer = server
        .client()
        .subscribe(SubscribeRequest { consumer: "a\"b".to_owned(), ..Default::default() })
        .await
        .unwrap();
    for line in [
        "reprise_events_appended_total 2",
        "reprise_events_duplicate_total 1",
        "reprise_conflicts_total 1",
        "reprise_append_seconds_count 3",
        "reprise_event_delay_seconds_count 2",
        "reprise_view_late_events{view=\"minutes\"} 1",
        "reprise_view_lag_events{view=\"minutes\"} 0",
        "reprise_views_failed 1.0",
        "reprise_consumer_lag_events{consumer=\"a\\\"b\"} 2",
        "reprise_unarchived_age_seconds 0.0",
    ] {
        eventually(async || has_metric(&server, line).await).await;
    }
    assert!(folder.fail(&format!("status --store {}", server.url), 3).contains("shares"));
    assert!(
        folder.read("server.log").lines().all(|line| serde_json::from_str::<serde_json::Value>(
            line
        )
        .unwrap()["level"]
            .is_string())
    );
}

#[tokio::test]
async fn ticks_close_windows_while_no_event_comes() {
    let folder = Folder::new();
    let server = Server::start(&folder, "");
    server.client().append([order(1, 1)]).await.unwrap();
    server.sql("CREATE MATERIALIZED VIEW seconds WITH (emit = 'on_close') AS SELECT window_start, count(*) AS n FROM TUMBLE(events, record_time, INTERVAL '1' SECOND) GROUP BY 1").await;
    eventually(async || server.sql("SELECT n FROM seconds").await == ["1"]).await;
}

#[tokio::test]
async fn a_store_that_refuses_writes_turns_unready_and_still_answers_queries() {
    let folder = Folder::new();
    // A limit on the size of files makes a write fail as a full disk does.
    let mut limited = Command::new("sh");
    limited.args([
        "-c",
        "trap '' XFSZ; ulimit -f 8192; exec \"$0\" serve --listen 0",
        env!("CARGO_BIN_EXE_reprise"),
    ]);
    limited.env_clear().current_dir(folder.path("")).stdout(std::process::Stdio::piped());
    let server = Server::of(&folder, limited);
    let mut options = Options::default();
    options.retry_for = std::time::Duration::ZERO;
    let client = Client::new(&server.url, options).unwrap();
    client.append([order(1, 1)]).await.unwrap();
    assert_eq!(server.get("/readyz").await.0, 200);
    let large = order(2, 1).with_json(format!("\"{}\"", "x".repeat(12 << 20)));
    assert_eq!(client.append([large]).await.unwrap_err().kind(), ErrorKind::OutcomeUnknown);
    // From then on nothing is written, so the outcome is known.
    assert_problem(server.post("/v1/events", LEAST).await, 503, "");
    assert_problem(server.get("/readyz").await, 503, "");
    assert_eq!(
        (server.get("/healthz").await.0, has_metric(&server, "reprise_writable 0.0").await),
        (200, true)
    );
    assert_eq!(server.sql("SELECT count(*) FROM events").await, ["1"]);
    folder.fail(&format!("status --store {}", server.url), 3);
    server.restart(&folder, "").client().append([order(3, 1)]).await.unwrap();
    folder.run("check");
}

#[tokio::test(flavor = "multi_thread")]
async fn sigterm_ends_subscriptions_archives_and_exits_cleanly() {
    let folder = Folder::new();
    let mut server = Server::start(&folder, "");
    server.client().append([order(1, 1)]).await.unwrap();
    let following = server.request("GET", "/v1/subscribe").send().await.unwrap();
    assert!(Command::new("kill").arg(server.child.id().to_string()).status().unwrap().success());
    assert!(following.text().await.unwrap().contains("shutting down"));
    assert!(server.child.wait().unwrap().success());
    assert_eq!(folder.sql("SELECT count(*) FROM system.snapshots", ""), ["1"]);
    assert!(folder.run("status").contains("server     none"));
}
