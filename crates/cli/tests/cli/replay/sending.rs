use std::collections::HashSet;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::response::IntoResponse;
use rand::{Rng, SeedableRng, rngs::StdRng};
use serde_json::json;

use super::*;

const PLANNED: &str = "SELECT event_id, round((arrow_cast(planned_time, 'Int64') - min(arrow_cast(planned_time, 'Int64')) OVER ()) / 1000.0)::BIGINT, send_time >= planned_time FROM runs.paced WHERE outcome = 'delivered' ORDER BY sequence";

#[test]
fn events_stored_out_of_order_are_sent_at_their_own_pace_and_never_early() {
    let folder = store_of([1500, 0, 700].map(|millis| event(millis, "O1", millis, json!({}))));
    let target = Service::start(|_| ());
    folder.run(&format!("replay --speed 1x --name paced --to {}", target.url));
    assert_eq!(folder.sql(PLANNED, ""), ["0,0,true", "700,700,true", "1500,1500,true"]);
    assert_eq!(target.keys(), ["0", "700", "1500"]);
}

#[test]
fn a_rate_waits_and_never_drops() {
    let folder = numbered(1000, 7);
    folder.run("replay --rate 100 --name paced --to events.jsonl");
    let planned = folder.sql(PLANNED, "");
    let millis: Vec<u64> = planned
        .iter()
        .map(|row| row.strip_suffix(",true").unwrap().split(',').nth(1).unwrap().parse().unwrap())
        .collect();
    assert_eq!((millis.len(), folder.read("events.jsonl").lines().count()), (1000, 1000));
    assert!(millis.windows(2).all(|pair| pair[1] - pair[0] >= 9) && millis[999] >= 9990);
    assert_eq!(
        outcome(&folder, "replay --rate 100 --dry-run").1["duration_seconds"]
            .as_f64()
            .unwrap()
            .round(),
        10.0
    );
}

#[test]
fn tags_leave_events_out_and_change_the_speed() {
    let tagged = |id: u64, millis, tags| {
        let mut event = event(id, "O1", millis, json!({}));
        event["tags"] = tags;
        event
    };
    let folder = store_of([
        tagged(1, 0, json!({})),
        tagged(2, 9000, json!({"replay.speed": "10x"})),
        tagged(3, 9500, json!({"replay.skip": "true"})),
        tagged(4, 11_000, json!({"replay.skip": "false"})),
    ]);
    assert_eq!(receipt(&outcome(&folder, "replay --name paced --to out").1), [4, 3, 0, 1]);
    let planned = folder.sql("SELECT event_id FROM runs.paced WHERE planned_time IS NOT NULL", "");
    assert_eq!((planned, folder.run("replay").lines().count()), (vec!["4".to_owned()], 3));
    assert_eq!(outcome(&folder, "replay --dry-run").1["duration_seconds"], 0.2);
}

#[test]
fn each_entity_stays_in_order_through_32_workers_and_random_failures() {
    let folder = numbered(1500, 50);
    let accepted = Arc::new(Mutex::new(Vec::new()));
    let log = accepted.clone();
    let random = Mutex::new(StdRng::seed_from_u64(1));
    let busy = Mutex::new(HashSet::new());
    let most_at_once = Arc::new(Mutex::new(0));
    let most = most_at_once.clone();
    let target = Service::start(move |seen| {
        let draw: u64 = random.lock().unwrap().random_range(0..20);
        let entity = seen.json()["entity_id"].clone();
        if !busy.lock().unwrap().insert(entity.clone()) {
            return status(400);
        }
        std::thread::sleep(Duration::from_millis(draw));
        let mut busy = busy.lock().unwrap();
        let mut most = most.lock().unwrap();
        *most = busy.len().max(*most);
        busy.remove(&entity);
        log.lock().unwrap().extend((draw > 1).then(|| seen.json()));
        status([503, 429].get(draw as usize).copied().unwrap_or(200))
    });
    let (code, report, _) =
        outcome(&folder, &format!("replay --concurrency 32 --to {}", target.url));
    assert_eq!((code, receipt(&report)), (0, [1500, 1500, 0, 0]));
    let expected: BTreeMap<_, _> = (0..50)
        .map(|entity| (format!("O{entity}"), (entity..1500).step_by(50).collect::<Vec<u64>>()))
        .collect();
    assert_eq!(by_entity(accepted.lock().unwrap().clone()), expected);
    assert!((2..=32).contains(&*most_at_once.lock().unwrap()));
    assert_eq!(
        folder.sql("SELECT sum(attempts) FROM runs.run_1", ""),
        [target.seen().len().to_string()]
    );
}

#[test]
fn a_failure_holds_back_its_own_entity_and_no_other() {
    let folder = numbered(12, 4);
    let elsewhere = Service::start(|_| ());
    let location = elsewhere.url.clone();
    let target = Service::start(move |seen| match seen.header("idempotency-key") {
        "1" => (StatusCode::BAD_REQUEST, "no such product").into_response(),
        "6" => status(500),
        "11" => (StatusCode::TEMPORARY_REDIRECT, [("location", location.clone())]).into_response(),
        _ => status(204),
    });
    let (code, report, messages) =
        outcome(&folder, &format!("replay --attempts 2 --name r --to {}", target.url));
    assert_eq!((code, receipt(&report), &report["held_back"]), (3, [12, 6, 3, 3], &json!(3)));
    assert!(
        messages
            .contains("orders/O1, event 1: the target answered with status 400 no such product"),
        "{messages}"
    );
    assert_eq!(target.keys().join(" "), "0 1 2 3 4 6 6 7 8 11");
    assert_eq!(
        folder.sql("SELECT event_id FROM runs.R WHERE outcome = 'held_back' ORDER BY sequence", ""),
        ["5", "9", "10"]
    );
    assert!(elsewhere.seen().is_empty());
}

#[test]
fn a_time_out_is_retried_and_retry_after_is_waited_for() {
    let folder = numbered(1, 1);
    let arrivals = Arc::new(Mutex::new(Vec::new()));
    let log = arrivals.clone();
    let target = Service::start(move |_| {
        log.lock().unwrap().push(Instant::now());
        let count = log.lock().unwrap().len();
        match count {
            1 => return (StatusCode::TOO_MANY_REQUESTS, [("retry-after", "1")]).into_response(),
            2 => wait_until(|| log.lock().unwrap().len() > 2),
            _ => {}
        }
        status(200)
    });
    folder.run(&format!("replay --timeout 2s --to {}", target.url));
    let arrivals = arrivals.lock().unwrap();
    assert!(arrivals.len() >= 3 && arrivals[1] - arrivals[0] >= Duration::from_secs(1));
}

#[test]
fn an_events_text_stays_text_in_the_url_the_headers_and_a_template() {
    let mut odd =
        event("a b\r\nX-Evil: 1", "x/y?z#\"ü", 0, json!({"Note": "\",\"admin\":true", "n": 1.5}));
    odd["trace_id"] = json!("4bf92f3577b34da6a3ce929d0e0e4736");
    let folder = store_of([odd, event(2, "..", 1, json!({}))]);
    let target = Service::start(|_| ());
    folder.write("body", r#"{"id": {entity_id}, "text": "say {payload.note}", "n": {payload.n}, "none": {payload.gone}}"#);
    let (code, _, messages) = outcome(
        &folder,
        &format!(
            "replay --body @body --name 'my run' --header 'X-Tenant: t' --to '{}/orders/{{entity_id}}?n={{position}}'",
            target.url
        ),
    );
    let [seen] = &target.seen()[..] else { panic!("{messages}") };
    assert!(code == 3 && messages.contains("would lead out of the URL"));
    assert_eq!(
        (seen.method.as_str(), seen.path.as_str()),
        ("POST", "/orders/x%2Fy%3Fz%23%22%C3%BC?n=1")
    );
    assert_eq!(
        seen.json(),
        json!({"id": "x/y?z#\"ü", "text": "say \",\"admin\":true", "n": 1.5, "none": null})
    );
    let headers = ["idempotency-key", "x-evil", "x-replay-run", "x-replay-time", "x-tenant"]
        .map(|name| seen.header(name));
    assert_eq!(headers, ["a%20b%0D%0AX-Evil:%201", "", "my%20run", "2024-03-15T10:00:00Z", "t"]);
    assert!(seen.header("traceparent").starts_with("00-4bf92f3577b34da6a3ce929d0e0e4736-"));
}

#[test]
fn chaos_repeats_and_reorders_the_same_events_for_a_seed() {
    let folder = numbered(400, 10);
    let sent = |seed| {
        by_entity(
            folder
                .run(&format!(
                    "replay --chaos duplicate=0.1,reorder=0.1,delay=0.01:5ms --seed {seed}"
                ))
                .lines()
                .map(|line| serde_json::from_str(line).unwrap()),
        )
    };
    let numbers = sent(1);
    assert!(
        numbers == sent(1)
            && numbers != sent(2)
            && !numbers.values().all(|numbers| numbers.is_sorted())
    );
    let all: Vec<u64> = numbers.into_values().flatten().collect();
    assert!((420..460).contains(&all.len()) && all.iter().collect::<HashSet<_>>().len() == 400);
    let (_, report, _) = outcome(&folder, "replay --chaos duplicate=1 --to out");
    assert_eq!(receipt(&report), [800, 800, 0, 0]);
}

#[test]
fn an_empty_selection_says_why_and_an_option_without_effect_is_refused() {
    let folder = numbered(3, 3);
    for (flags, cause) in [
        (
            "--from 2025-01-01 --entity orders/O1",
            "no event meets --from. The events in version 1 are from 2024-03-15T10:00:00Z to",
        ),
        (
            "--entity orders/O1 --where 'position = 1'",
            "no event meets --where and --entity together",
        ),
        ("--known-at 0", "version 0 has no events"),
    ] {
        assert!(folder.fail(&format!("replay {flags}"), 0).contains(cause), "{flags}");
    }
    for flags in [
        "--concurrency 2",
        "--seed 1",
        "--paused",
        "--to http://127.0.0.1:1 --match-ignore x",
        "--to store:s --body payload",
        "--to 127.0.0.1:1",
        "--to http://a:b@127.0.0.1:1",
        "--to 'http://{entity_id}/'",
        "--to 'http://127.0.0.1:1/{order}'",
    ] {
        folder.fail(&format!("replay {flags}"), 2);
    }
    folder.fail("replay --where 'nothing = 1' --name r", 1);
    assert_eq!(folder.sql("SELECT count(*) FROM system.runs", ""), ["0"]);
}

#[test]
fn a_warm_up_has_the_earlier_events_of_the_same_instant() {
    let folder = store_of((0..3).map(|number| event(number, "O1", 0, json!({"n": number}))));
    let sent = folder.run("replay --where 'position = 2' --warm-up");
    assert_eq!(
        by_entity(sent.lines().map(|line| serde_json::from_str(line).unwrap()))["O1"],
        [0, 1]
    );
}

#[test]
fn lines_written_in_bulk_are_those_of_a_run_that_is_kept() {
    let full = json!({
        "event_id": "a\"\n", "entity_type": "people", "entity_id": "é\t", "business_time": "2024-03-15T10:00:00.123456789Z",
        "event_type": "T", "source_system": "s", "trace_id": "t", "event_version": 3, "tags": {"b": "2", "a": "\""},
        "payload": {"@type": "type.googleapis.com/shop.User", "@bytes": "CgVhZGFAYQ=="},
    });
    let folder =
        store_of([full, event(1, "O", 0, json!(null)), event(2, "O", 0, json!({"n": [1]}))]);
    folder.write("again", &event(2, "O", 0, json!({"n": 2})).to_string());
    folder.run("import again --on-conflict correct");
    let replay =
        |flags: &str| outcome(&folder, &format!("replay --timezone Asia/Kolkata {flags}")).1;
    let bulk = replay("--to bulk");
    let kept = replay("--to kept --name kept");
    assert_eq!((receipt(&bulk), &bulk["plan_hash"]), ([3, 3, 0, 0], &kept["plan_hash"]));
    assert_eq!(folder.read("bulk"), folder.read("kept"));
}

#[test]
fn each_entity_keeps_its_order_among_more_events_of_one_time_than_are_sorted_at_once() {
    // Each entity's events are numbered against the order of their arrival, in stretches of any length.
    let time = |n: u64| if n < 700 { 0 } else { n / 6 };
    let folder = store_of((0..1500).map(|n| {
        let mut event =
            event(n, &format!("O{}", n % 3), time(n), json!({"n": n, "pad": "x".repeat(4000)}));
        event["shard_sequence"] = json!(2000 - n);
        event
    }));
    let lines = folder.run("replay");
    let events: Vec<Json> = lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(
        events.len() == 1500
            && events.is_sorted_by_key(|it| time(it["payload"]["n"].as_u64().unwrap()))
    );
    for numbers in by_entity(events).into_values() {
        assert!(numbers.is_sorted_by_key(|n| (time(*n), std::cmp::Reverse(*n))));
    }
}
