use std::collections::HashMap;
use std::io::Write;
use std::process::Stdio;

use futures::future::join_all;
use reprise_client::proto::subscribe_request::Start;
use reprise_client::proto::{AcknowledgeRequest, FailedEvent, SubscribeRequest};
use reprise_client::{Client, ErrorKind};

use super::{Server, assert_problem, eventually, next_news, order, positions};
use crate::support::{Folder, MAPPING, finish};

fn consumer(name: &str) -> SubscribeRequest {
    SubscribeRequest { consumer: name.to_owned(), ..Default::default() }
}

async fn done(client: &Client, name: &str, done: &[i64]) -> i64 {
    client
        .acknowledge(AcknowledgeRequest {
            consumer: name.to_owned(),
            done: done.to_vec(),
            ..Default::default()
        })
        .await
        .unwrap()
}

#[tokio::test]
async fn the_events_of_a_writer_that_starts_first_and_commits_last_are_not_skipped() {
    let folder = Folder::new();
    let server = Server::start(&folder, "");
    let mut subscription = server.client().subscribe(SubscribeRequest::default()).await.unwrap();
    let mut slow = folder
        .command(&format!("import - {MAPPING} --store {}", server.url))
        .stdin(Stdio::piped())
        .spawn()
        .unwrap();
    slow.stdin.as_mut().unwrap().write_all(b"id,order,at\na1,O1,2024-03-15 09:00\n").unwrap();
    server.client().append([order("b", 1)]).await.unwrap();
    assert_eq!(positions(&mut subscription, 1).await, [1]);
    slow.stdin.take().unwrap().write_all(b"a2,O1,2024-03-15 09:01\n").unwrap();
    finish(slow);
    // Another process, on the folder itself.
    folder.write_orders("direct", 2);
    folder.run(&format!("import direct {MAPPING}"));
    assert_eq!(positions(&mut subscription, 4).await, [2, 3, 4, 5]);
}

#[cfg(target_os = "linux")]
#[tokio::test(flavor = "multi_thread")]
async fn subscribers_that_stall_cost_little_memory_and_catch_up_without_a_gap() {
    const BATCHES: i64 = 60;
    const STALLED: usize = 16;
    let folder = Folder::new();
    let server = Server::start(&folder, "--archive-every 300ms");
    let payload = format!(r#"{{"text":"{}"}}"#, "x".repeat(50_000));
    let load = async |first: i64| {
        for batch in first..first + BATCHES / 2 {
            server
                .client()
                .append((0..20).map(|event| order(batch * 20 + event, event).with_json(&payload)))
                .await
                .unwrap();
        }
        server.resident_bytes()
    };
    let mut stalled = join_all(
        (0..STALLED)
            .map(async |_| server.client().subscribe(SubscribeRequest::default()).await.unwrap()),
    )
    .await;
    let before = load(0).await;
    let after = load(BATCHES / 2).await;
    // Queues for all of them would take 480 MB more.
    assert!(after < before + 150_000_000, "from {before} to {after} bytes");
    assert_eq!(
        positions(&mut stalled[0], BATCHES as usize * 20).await,
        (1..=BATCHES * 20).collect::<Vec<_>>()
    );
}

#[tokio::test]
async fn an_event_that_was_not_acknowledged_comes_again_after_a_restart() {
    let folder = Folder::new();
    let server = Server::start(&folder, "");
    let client = server.client();
    client.append((1..=8).map(|number| order(number, number))).await.unwrap();
    let mut subscription = client.subscribe(consumer("billing")).await.unwrap();
    assert_eq!(positions(&mut subscription, 8).await, [1, 2, 3, 4, 5, 6, 7, 8]);
    assert_eq!(done(&client, "billing", &[1, 2, 3, 4, 6, 7, 8]).await, 4);
    let server = server.restart(&folder, "");
    assert_eq!(positions(&mut subscription, 4).await, [5, 6, 7, 8]);
    assert_eq!(done(&client, "billing", &[5, 6, 7, 8]).await, 8);
    folder.run("maintain");
    assert_eq!(
        server.restart(&folder, "").sql("SELECT name, cursor FROM system.consumers").await,
        ["billing,8"]
    );
}

#[tokio::test]
async fn cursors_advance_under_a_filter_that_matches_nothing() {
    let folder = Folder::new();
    let server = Server::start(&folder, "");
    let nothing = |request| SubscribeRequest { event_types: vec!["Never".to_owned()], ..request };
    let mut plain = server.client().subscribe(nothing(SubscribeRequest::default())).await.unwrap();
    let _named = server.client().subscribe(nothing(consumer("picky"))).await.unwrap();
    server.client().append((1..=3).map(|number| order(number, 1))).await.unwrap();
    let told = plain.next().await.unwrap();
    assert!(told.events.is_empty() && told.cursor.starts_with("3@"), "{told:?}");
    eventually(async || server.sql("SELECT cursor FROM system.consumers").await == ["3"]).await;
    let other_filter =
        SubscribeRequest { event_types: vec!["Paid".to_owned()], ..consumer("picky") };
    assert_eq!(
        server.client().subscribe(other_filter).await.err().unwrap().kind(),
        ErrorKind::Conflict
    );
}

#[tokio::test]
async fn a_subscription_resumes_by_itself_without_gap_or_repeat() {
    let folder = Folder::new();
    let server = Server::start(&folder, "");
    server.client().append([order(1, 1)]).await.unwrap();
    let request = SubscribeRequest {
        start: Some(Start::FromNow(true)),
        entity_ids: vec!["1".to_owned()],
        ..Default::default()
    };
    let mut subscription = server.client().subscribe(request).await.unwrap();
    server.client().append([order(2, 1), order(3, 2)]).await.unwrap();
    assert_eq!(positions(&mut subscription, 1).await, [2]);
    let server = server.restart(&folder, "");
    server.client().append([order(4, 1)]).await.unwrap();
    assert_eq!(positions(&mut subscription, 1).await, [4]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_group_shares_work_and_keeps_each_entity_in_order() {
    let folder = Folder::new();
    let server = Server::start(&folder, "");
    let (sender, mut handled) = tokio::sync::mpsc::unbounded_channel();
    for member in 0..3 {
        let client = server.client();
        let sender = sender.clone();
        let mut subscription = client
            .subscribe(SubscribeRequest { shared: true, max_in_flight: 2, ..consumer("workers") })
            .await
            .unwrap();
        tokio::spawn(async move {
            // The first takes its events and leaves, so the others must get them.
            while let events = next_news(&mut subscription).await.events
                && member > 0
            {
                for envelope in events {
                    sender
                        .send((
                            member,
                            envelope.event.unwrap().metadata.unwrap().entity_id,
                            envelope.position,
                        ))
                        .unwrap();
                    done(&client, "workers", &[envelope.position]).await;
                }
            }
        });
    }
    server.client().append((0..120).map(|number| order(number, number % 8))).await.unwrap();
    let mut by_entity = HashMap::<String, Vec<i64>>::new();
    let mut by_member = [0; 3];
    for _ in 0..120 {
        let (member, entity, position) = handled.recv().await.unwrap();
        by_entity.entry(entity).or_default().push(position);
        by_member[member] += 1;
    }
    assert!(
        (0..8).all(|entity| by_entity[&entity.to_string()]
            == (entity + 1..=120).step_by(8).collect::<Vec<_>>()),
        "{by_entity:?}"
    );
    assert!(by_member[1] > 0 && by_member[2] > 0, "{by_member:?}");
}

#[tokio::test]
async fn an_event_that_keeps_failing_is_parked_and_can_be_retried() {
    let folder = Folder::new();
    let server = Server::start(&folder, "");
    let client = server.client();
    client.append([order(1, 1), order(2, 1)]).await.unwrap();
    let mut subscription = client
        .subscribe(SubscribeRequest { shared: true, max_failures: 2, ..consumer("mail") })
        .await
        .unwrap();
    for _ in 0..2 {
        assert_eq!(positions(&mut subscription, 1).await, [1]);
        let failed = vec![FailedEvent { position: 1, error: "no address".to_owned() }];
        client
            .acknowledge(AcknowledgeRequest {
                consumer: "mail".to_owned(),
                failed,
                ..Default::default()
            })
            .await
            .unwrap();
    }
    assert_eq!(positions(&mut subscription, 1).await, [2]);
    assert_eq!(done(&client, "mail", &[2]).await, 2);
    drop(subscription);
    let server = server.restart(&folder, "");
    assert_eq!(
        server.sql("SELECT consumer, position, error FROM system.parked").await,
        ["mail,1,no address"]
    );
    assert!(
        folder
            .run(&format!("tail --consumer mail --retry-parked --no-follow --store {}", server.url))
            .starts_with(r#"{"position":1,"#)
    );
    assert_eq!(server.sql("SELECT count(*) FROM system.parked").await, ["0"]);

    let mut slow = client
        .subscribe(SubscribeRequest {
            ack_timeout_millis: 50,
            max_in_flight: 1,
            max_failures: 2,
            ..consumer("slow")
        })
        .await
        .unwrap();
    assert_eq!(positions(&mut slow, 4).await.iter().filter(|position| **position == 1).count(), 2);
    assert_eq!(server.sql("DROP CONSUMER mail; SELECT name FROM system.consumers").await, ["slow"]);
}

#[tokio::test]
async fn a_views_changelog_is_followed_live_and_by_a_named_consumer() {
    let folder = Folder::new();
    let server = Server::start(&folder, "");
    server.client().append([order(1, 1)]).await.unwrap();
    server.sql("CREATE MATERIALIZED VIEW total AS SELECT sum(n) AS n FROM history.orders").await;
    let mut subscription = server
        .client()
        .subscribe(SubscribeRequest {
            view: "total".to_owned(),
            start: Some(Start::FromNow(true)),
            ..Default::default()
        })
        .await
        .unwrap();
    let version = server.client().append([order(2, 1)]).await.unwrap().version;
    let changes = next_news(&mut subscription).await.changes.unwrap();
    assert_eq!(
        (changes.version, changes.is_complete, changes.table.unwrap().rows.len()),
        (version, true, 2)
    );

    let tail = || {
        folder
            .run(&format!("tail --view total --consumer report --no-follow --store {}", server.url))
    };
    let sum = |lines: String| -> i64 {
        let rows =
            lines.lines().map(|line| serde_json::from_str::<serde_json::Value>(line).unwrap());
        rows.map(|row| {
            row["n"].as_i64().unwrap_or(0) * if row["_change_type"] == "insert" { 1 } else { -1 }
        })
        .sum()
    };
    assert_eq!((sum(tail()), tail()), (2, String::new()));
    server.client().append([order(3, 1)]).await.unwrap();
    assert_eq!(sum(tail()), 1);
    assert_problem(server.get("/v1/subscribe?view=totl").await, 404, "total");
}

#[tokio::test]
async fn after_an_erasure_a_views_follower_starts_anew() {
    let folder = Folder::new();
    let server = Server::start(&folder, "");
    server.client().append([order(1, "zelda"), order(2, "bo")]).await.unwrap();
    server.sql("CREATE MATERIALIZED VIEW names AS SELECT entity_id FROM orders").await;
    let tail = || -> Vec<String> {
        let command = format!("tail --view names --consumer c --no-follow --store {}", server.url);
        let change = |line: &str| {
            let row: serde_json::Value = serde_json::from_str(line).unwrap();
            format!("{} {}", row["_change_type"], row["entity_id"]).replace('"', "")
        };
        folder.run(&command).lines().map(change).collect()
    };
    assert_eq!(tail().len(), 2);
    folder.run(&format!("erase --entity orders/zelda --yes --store {}", server.url));
    assert_eq!(tail(), ["reset null", "insert bo"]);
    server.client().append([order(3, "cy")]).await.unwrap();
    assert_eq!(tail(), ["insert cy"]);
}

#[tokio::test]
async fn server_sent_events_resume_after_any_id() {
    let folder = Folder::new();
    let server = Server::start(&folder, "");
    server
        .client()
        .append((1..=3).map(|number| order(number, 1).with_json("{\"text\":\n\"a\\n\\ndata: b\"}")))
        .await
        .unwrap();
    let read = async |last_id: Option<&str>| {
        let request = last_id
            .into_iter()
            .fold(server.request("GET", "/v1/subscribe?follow=false"), |request, id| {
                request.header("last-event-id", id)
            });
        let text = request.send().await.unwrap().text().await.unwrap();
        let events = text
            .split("\n\n")
            .filter(|message| message.starts_with("id: "))
            .map(|message| message.split_once("\ndata: ").unwrap());
        events
            .map(|(id, data)| {
                (
                    id[4..].to_owned(),
                    serde_json::from_str::<serde_json::Value>(data).unwrap()["position"]
                        .as_i64()
                        .unwrap(),
                )
            })
            .collect::<Vec<_>>()
    };
    let all = read(None).await;
    assert_eq!(all.iter().map(|(_, position)| *position).collect::<Vec<_>>(), [1, 2, 3]);
    assert_eq!(read(Some(&all[0].0)).await, all[1..]);
    assert_problem(server.get("/v1/subscribe?after=9").await, 404, "9");
    assert_problem(server.get("/v1/subscribe?shared=true").await, 400, "consumer");
}
