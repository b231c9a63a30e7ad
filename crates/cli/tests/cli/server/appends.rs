use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use futures::future::join_all;
use futures::{TryStreamExt, stream};
use prost::Message;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use reprise_client::ErrorKind;
use reprise_client::proto::{AppendRequest, AppendResponse, AppendResult, Outcome, append_result};
use serde_json::json;

use super::{Server, answer, assert_problem, eventually, order};
use crate::support::Folder;

pub const LEAST: &str = r#"{"event_id":"e1","entity_type":"orders","entity_id":"O1","business_time":"2024-03-15T10:00:00Z","event_type":"Paid","payload":{"n":1}}"#;

fn numbered(number: u32) -> String {
    LEAST.replace("e1", &format!("e{number}")).replace(r#""n":1"#, &format!(r#""n":{number}"#))
}

#[tokio::test]
async fn an_object_an_array_json_lines_and_protobuf_are_stored_once() {
    let folder = Folder::new();
    let server = Server::start(&folder, "");
    let (status, first) = server.post("/v1/events", LEAST).await;
    let (_, again) =
        server.post("/v1/events", format!("\u{feff}{LEAST}\r\n\r\n{}\r\n", numbered(2))).await;
    assert_eq!(
        (status, &first["appended"], &again["appended"], &again["duplicates"]),
        (200, &json!(1), &json!(1), &json!(1))
    );
    assert_eq!(again["events"][0]["record_time"], first["events"][0]["record_time"]);
    server.post("/v1/events", format!(" [{},\n{}]", numbered(3), numbered(4))).await;
    let body = AppendRequest { events: vec![order("e5", "a/b c").into()], ..Default::default() }
        .encode_to_vec();
    let response = server
        .request("POST", "/v1/events")
        .header("content-type", "application/x-protobuf")
        .body(body)
        .send()
        .await
        .unwrap();
    assert_eq!(
        AppendResponse::decode(response.bytes().await.unwrap()).unwrap().answers[0].position,
        5
    );

    assert_eq!(server.get("/v1/entities/orders/O1").await.1["n"], 4);
    assert_eq!(server.get("/v1/entities/orders/O1?known_at=2").await.1["n"], 2);
    assert_eq!(server.get("/v1/entities/orders/a%2Fb%20c/history").await.1[0]["event_id"], "e5");
    assert_problem(server.get("/v1/entities/orders/O1?at=2020-01-01").await, 404, "did not exist");
    assert_problem(server.get("/v1/entities/orders/O1?knownat=2").await, 400, "known_at");
    assert_problem(server.get("/v1/entities/orders/O9/history").await, 404, "O9");
    let query = json!({"sql": "SELECT sum(n) AS total FROM history.orders WHERE n > $1 AND entity_id <> $2", "parameters": [1, "x' OR '1'='1"]});
    let expected =
        json!({"columns": [{"name": "total", "type": "decimal"}], "notices": [], "rows": [[9]]});
    assert_eq!(server.post("/v1/sql", query.to_string()).await, (200, expected));
}

#[tokio::test]
async fn a_refused_append_names_its_cause_and_stores_nothing() {
    let folder = Folder::new();
    let server = Server::start(&folder, "");
    server.post("/v1/events", LEAST).await;
    let changed = LEAST.replace(r#""n":1"#, r#""n":7"#);
    for (path, body, status, cause) in [
        ("", format!("{}\n{changed}", numbered(2)), 409, "e1"),
        ("", format!("{}\n{{\"entity_id\":", numbered(2)), 400, "line 2"),
        ("", format!("[{},7]", numbered(2)), 400, "event 2"),
        ("", numbered(2).replace("2024-03-15T10:00:00Z", "soon"), 400, "business_time"),
        ("", numbered(2).replace("payload", "paylod"), 400, "paylod"),
        ("", String::new(), 400, "empty"),
        ("?expected_sequence=0", numbered(2), 409, "sequence"),
        ("?after_record_time=2999-01-01T00:00:00Z", numbered(2), 400, "ahead"),
    ] {
        assert_problem(server.post(&format!("/v1/events{path}"), body).await, status, cause);
    }
    assert_eq!(server.sql("SELECT count(*) FROM events").await, ["1"]);
    server.post("/v1/events?on_conflict=correct", changed).await;
    assert_eq!(server.sql("SELECT n FROM orders").await, ["7"]);
    assert_problem(server.get("/v1/events").await, 405, "GET");
    assert_problem(server.get("/v2").await, 404, "openapi");
}

#[tokio::test]
async fn the_clock_moves_past_a_record_time_that_the_producer_saw() {
    let folder = Folder::new();
    let server = Server::start(&folder, "");
    let mut seen =
        server.client().append([order(1, 1)]).await.unwrap().answers[0].record_time.unwrap();
    seen.seconds += 4;
    let request = AppendRequest {
        events: vec![order(2, 1).into()],
        after_record_time: Some(seen),
        ..Default::default()
    };
    let recorded =
        server.client().append_request(request).await.unwrap().answers[0].record_time.unwrap();
    assert!((recorded.seconds, recorded.nanos) > (seen.seconds, seen.nanos));
}

#[tokio::test]
async fn a_stream_of_appends_is_answered_in_order_and_outlives_a_refusal() {
    let folder = Folder::new();
    let server = Server::start(&folder, "");
    let events = [order(1, 1), order(1, 2), order(2, 1), order(1, 1)];
    let requests = stream::iter(
        events.map(|event| AppendRequest { events: vec![event.into()], ..Default::default() }),
    );
    let mut grpc = tonic::client::Grpc::new(
        tonic::transport::Endpoint::new(server.url.clone()).unwrap().connect().await.unwrap(),
    );
    grpc.ready().await.unwrap();
    let path = "/replay.v1.EventStore/AppendStream".parse().unwrap();
    let results = grpc
        .streaming(tonic::Request::new(requests), path, tonic_prost::ProstCodec::default())
        .await
        .unwrap()
        .into_inner();
    let results = results.map_ok(|result: AppendResult| match result.result.unwrap() {
        append_result::Result::Response(response) => {
            Ok((response.answers[0].position, response.answers[0].outcome()))
        }
        append_result::Result::Failure(failure) => Err(tonic::Code::from(failure.code)),
    });
    let expected = [
        Ok((1, Outcome::Appended)),
        Err(tonic::Code::Aborted),
        Ok((2, Outcome::Appended)),
        Ok((1, Outcome::Duplicate)),
    ];
    assert_eq!(results.try_collect::<Vec<_>>().await.unwrap(), expected);
}

#[tokio::test]
async fn a_producer_keeps_order_and_fails_only_the_event_at_fault() {
    let folder = Folder::new();
    let server = Server::start(&folder, "");
    let producer = server.client().producer();
    let mut pending = Vec::new();
    for number in 0..50 {
        pending.push(
            producer
                .send(if number == 17 { order(3, "another") } else { order(number, 1) })
                .await
                .unwrap(),
        );
    }
    assert_eq!(producer.close().await.unwrap_err().kind(), ErrorKind::Conflict);
    let positions: Vec<_> = join_all(pending)
        .await
        .into_iter()
        .map(|answer| answer.ok().map(|answer| answer.position))
        .collect();
    assert_eq!(
        positions,
        (1..=17).map(Some).chain([None]).chain((18..50).map(Some)).collect::<Vec<_>>()
    );
}

#[tokio::test]
async fn the_events_behind_a_failed_one_fail_with_it_and_can_be_sent_again() {
    let folder = Folder::new();
    let server = Server::start(&folder, "");
    server.client().append([order("taken", "other")]).await.unwrap();
    let producer = server.client().producer();
    let mut pending = Vec::new();
    for event in [order("a", 1), order("taken", 1), order("b", 2), order("c", 1)] {
        pending.push(producer.send(event).await.unwrap());
    }
    let answers = join_all(pending).await;
    assert_eq!(answers.iter().map(Result::is_ok).collect::<Vec<_>>(), [true, false, true, false]);
    assert!(answers[3].as_ref().unwrap_err().to_string().contains("behind the event 'taken'"));

    for event in [order("mended", 1), order("c", 1)] {
        producer.send(event).await.unwrap().await.unwrap();
    }
    let stored = "SELECT event_id FROM events WHERE entity_id = '1' ORDER BY position";
    assert_eq!(server.sql(stored).await, ["a", "mended", "c"]);
}

#[tokio::test]
async fn an_idempotency_key_makes_the_retry_of_events_without_ids_safe() {
    let folder = Folder::new();
    let server = Server::start(&folder, "");
    let nameless = LEAST.replace(r#""event_id":"e1","#, "");
    let post = |key: &str| {
        let request = server.request("POST", "/v1/events").header("idempotency-key", key);
        answer(request.body(format!("[{nameless},{LEAST},{nameless}]")))
    };
    assert_eq!(post("k").await.1["appended"], 3);
    assert_eq!(post("\"k\"").await.1["duplicates"], 3);
    assert_eq!(post("other").await.1["appended"], 2);
    assert_problem(post("").await, 400, "Idempotency-Key");
    let ids = server.sql("SELECT event_id FROM events ORDER BY position").await;
    assert_eq!(ids, ["k-1", "e1", "k-3", "other-1", "other-3"]);
}

/// The events have no ids of their own, so this also shows that the client's retries are safe.
/// `REPRISE_KILLS` sets the number of rounds.
#[tokio::test(flavor = "multi_thread")]
async fn killed_under_producers_it_loses_and_doubles_no_acknowledged_event() {
    const FLAGS: &str = "--archive-every 150ms --maintain-every 400ms --retention 0s";
    let folder = Folder::new();
    let random = &mut StdRng::seed_from_u64(1);
    let mut server = Server::start(&folder, FLAGS);
    let is_over = Arc::new(AtomicBool::new(false));
    let appends = Arc::new(AtomicUsize::new(0));
    let produce = |producer: usize| {
        let client = server.client();
        let is_over = is_over.clone();
        let appends = appends.clone();
        tokio::spawn(async move {
            let mut acknowledged = Vec::new();
            while !is_over.load(Ordering::Relaxed) {
                let events = (0..=producer).map(|_| order("", producer));
                let answers = client.append(events).await.unwrap().answers;
                acknowledged
                    .extend(answers.into_iter().map(|answer| (answer.position, answer.event_id)));
                appends.fetch_add(1, Ordering::Relaxed);
            }
            acknowledged
        })
    };
    let producers: Vec<_> = (0..6).map(produce).collect();
    for _ in 0..std::env::var("REPRISE_KILLS").map_or(5, |rounds| rounds.parse().unwrap()) {
        let wanted = appends.load(Ordering::Relaxed) + random.random_range(20..400);
        eventually(async || appends.load(Ordering::Relaxed) >= wanted).await;
        server = server.restart(&folder, FLAGS);
    }
    is_over.store(true, Ordering::Relaxed);
    let mut acknowledged: Vec<_> =
        join_all(producers).await.into_iter().flat_map(Result::unwrap).collect();
    acknowledged.sort();
    let expected: Vec<_> =
        acknowledged.iter().map(|(position, id)| format!("{position},{id}")).collect();
    assert!(
        server.sql("SELECT position, event_id FROM events ORDER BY position").await == expected
    );
    folder.run("check");
}

#[tokio::test]
async fn snowflake_ids_fill_the_sequence_and_a_retry_stays_a_duplicate() {
    let folder = Folder::new();
    let server = Server::start(&folder, "--sequencer snowflake:7");
    let mut own = order(2, 1);
    own.global_sequence = 5;
    server.client().append([order(1, 1), own]).await.unwrap();
    let server = server.restart(&folder, "--sequencer snowflake:8");
    assert_eq!(
        server.client().append([order(1, 1), order(3, 1)]).await.unwrap().answers[0].outcome(),
        Outcome::Duplicate
    );
    let workers = "SELECT event_id, CASE WHEN global_sequence > 4096 THEN global_sequence / 4096 % 1024 ELSE -global_sequence END FROM events ORDER BY global_sequence";
    assert_eq!(server.sql(workers).await, ["2,-5", "1,7", "3,8"]);
}

#[tokio::test]
async fn appends_go_on_while_a_long_log_is_archived() {
    let folder = Folder::new();
    let server = Server::start(&folder, "");
    let client = server.client();
    let padding = "x".repeat(20_000);
    let event = |n: u32| order(n, n % 7).with_json(format!(r#"{{"n":{n},"padding":"{padding}"}}"#));
    for first in (0..3200).step_by(40) {
        client.append((first..first + 40).map(event)).await.unwrap();
    }
    let started = std::time::Instant::now();
    while server.sql("SELECT count(*) FROM system.files").await == ["0"] {
        assert!(started.elapsed().as_secs() < 50, "the log was not archived");
        tokio::time::sleep(std::time::Duration::from_millis(50)).await;
    }
    let totals = "SELECT concat_ws(' ', count(*), sum(n), max(position)) FROM history.orders";
    assert_eq!(server.sql(totals).await, ["3200 5118400 3200"]);
    assert_eq!(server.restart(&folder, "").sql(totals).await, ["3200 5118400 3200"]);
}
