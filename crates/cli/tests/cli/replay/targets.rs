//! Other stores, gRPC, and the server on either side of a replay.

use super::*;
use crate::server::{Server, assert_problem};

const EVENTS: &str = "SELECT event_id, entity_id, business_time, shard_sequence, payload FROM events ORDER BY business_time";

#[test]
fn another_store_takes_the_events_once_by_folder_or_grpc_and_a_conflict_fails_its_entity() {
    let folder = numbered(30, 3);
    let server = Server::start(&folder, "--store served");
    let grpc = server.url.replace("http", "grpc");
    folder.write("other", &event(4, "O1", 4, json!({"n": "other"})).to_string());
    for (target, store) in [("store:copy", "copy"), (&grpc, "served")] {
        for _ in 0..2 {
            folder.run(&format!("replay --to {target}"));
            assert_eq!(folder.sql(EVENTS, &format!("--store {store}")), folder.sql(EVENTS, ""));
        }
        folder.run(&format!("import other --on-conflict correct --store {store}"));
    }
    folder.run("import other --store clash");
    let (code, report, message) = outcome(&folder, "replay --to clash");
    assert!(
        code == 3 && receipt(&report) == [30, 21, 1, 8] && message.contains("other content"),
        "{message}"
    );

    let query =
        format!("replay --attempts 1 --entity orders/O1 --to {grpc}/replay.v1.EventStore/Nothing");
    assert!(folder.fail(&query, 3).contains("status 12 the server has no method"));
}

#[test]
fn a_remote_store_needs_only_the_read_scope_and_the_run_is_kept_here() {
    let folder = numbered(2000, 3);
    let target = Service::start(|_| ());
    folder.write("token", "dummy");
    let server = Server::start(&folder, "--token read=file:token");
    let remote = format!("--store {} --token-file token", server.url);
    assert_eq!(folder.run(&format!("replay {remote}")), folder.run("replay"));
    folder.run(&format!("replay {remote} --run-store here --entity orders/O1 --until '2024-03-15 10:00:00.1' --to {}", target.url));
    assert_eq!(folder.sql("SELECT count(*) FROM runs.run_1", "--store here"), ["33"]);
    assert_eq!(folder.sql("SELECT count(*) FROM system.runs", ""), ["0"]);
}

#[test]
fn the_server_starts_steps_and_watches_runs_but_only_to_targets_that_it_allows() {
    let folder = numbered(10, 3);
    let target = Service::start(|_| ());
    let server = Server::start(&folder, &format!("--allow-target {}/staging", target.url));
    let post = |path: &str, body: Json| RUNTIME.block_on(server.post(path, body.to_string()));
    let reaches = |state: &str, delivered: u64| {
        wait_until(|| {
            let (_, run) = RUNTIME.block_on(server.get("/v1/runs/r"));
            run["state"] == state && run["delivered"] == delivered
        })
    };
    let to = format!("{}/staging/{{entity_id}}", target.url);
    for to in [
        format!("{}/staging2", target.url),
        server.url.clone(),
        "file".to_owned(),
        "store:other".to_owned(),
        "-".to_owned(),
    ] {
        assert_problem(post("/v1/runs", json!({"to": to})), 403, "--allow-target");
    }
    assert_problem(
        post("/v1/runs", json!({"to": format!("{}/staging/../x", target.url)})),
        400,
        "would lead out",
    );
    assert_problem(post("/v1/runs", json!({"to": to, "body": "@token"})), 400, "--body is");
    assert_problem(post("/v1/runs", json!({"to": to, "sped": "1x"})), 400, "sped");

    assert_eq!(
        post("/v1/runs", json!({"to": to, "name": "r", "paused": true, "where": "position > 2"})).0,
        201
    );
    assert_problem(post("/v1/runs", json!({"to": to, "name": "R"})), 409, "already");
    assert_eq!(post("/v1/runs/r/commands", json!({"command": "step 2"})).0, 202);
    reaches("paused", 2);
    folder.run(&format!("run r stop --store {}", server.url));
    reaches("interrupted", 2);
    assert_problem(post("/v1/runs?resume=r", json!({"to": server.url})), 403, "--allow-target");
    assert_eq!(post("/v1/runs?resume=r", json!({})).0, 201);
    reaches("finished", 8);
    assert_eq!(target.keys().join(" "), "2 3 4 5 6 7 8 9");
    assert_eq!(RUNTIME.block_on(server.get("/v1/runs")).1[0]["name"], "r");
}
