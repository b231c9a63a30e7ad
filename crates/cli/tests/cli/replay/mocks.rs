use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use super::*;

/// Two orders, each of which asked the gateway the same thing twice. The first was delivered again.
fn shop() -> Folder {
    let traced = |mut event: Json, order: u64| {
        event["trace_id"] = json!(format!("trace-{order}"));
        event
    };
    let order = |order: u64| {
        traced(
            event(order, &format!("O{order}"), order * 100, json!({"email": "ada@a.example"})),
            order,
        )
    };
    let charge = |order: u64, number: u64| {
        let body = json!({"order": format!("O{order}"), "email": "ada@a.example", "cents": 500, "nonce": "old"}).to_string();
        let payload = json!({"method": "POST", "path": "/charges?v=1", "request": {"body": body}, "http_status": 200 + number, "duration_micros": 30_000, "response": {"body": format!("{order}.{number}")}});
        let mut event = traced(
            event(format!("c{order}.{number}"), "gateway", order * 100 + number + 1, payload),
            order,
        );
        event["tags"] = json!({"replay.dependency": "gateway"});
        event["entity_type"] = json!("gateway");
        event
    };
    store_of([order(1), charge(1, 0), charge(1, 1), order(2), charge(2, 0), charge(2, 1), order(1)])
}

/// It answers with what the gateway said.
fn service(port: u16, cents: u64, calls: usize, trace_header: &'static str) -> Service {
    let nonce = AtomicU64::new(cents);
    Service::start(move |seen| {
        let event = seen.json();
        let charge = |_| {
            let body = json!({"nonce": nonce.fetch_add(1, SeqCst), "cents": cents, "email": event["payload"]["email"], "order": event["entity_id"]});
            let (status, answer) = call(
                &format!("http://127.0.0.1:{port}/charges?v=1"),
                &[(trace_header, seen.header("traceparent"))],
                body.to_string(),
                None,
            );
            format!("{status} {}", String::from_utf8(answer).unwrap())
        };
        (0..calls).map(charge).collect::<Vec<_>>().join(" ")
    })
}

fn replay(folder: &Folder, port: u16, target: &Service, flags: &str) -> (i32, Json, String) {
    outcome(
        folder,
        &format!(
            "replay --entity-type orders --order arrival --mock gateway={port} --linger 0s --match-ignore nonce --to {} {flags}",
            target.url
        ),
    )
}

fn answers(folder: &Folder, run: &str) -> Vec<String> {
    folder.sql(
        &format!("SELECT answer FROM runs.{run} WHERE outcome = 'delivered' ORDER BY sequence"),
        "",
    )
}

#[test]
fn a_redelivered_event_gets_its_answers_again_also_under_rewrites() {
    let folder = shop();
    let port = free_port();
    for (name, header, flags) in [
        ("plain", "traceparent", "--concurrency 4"),
        ("rewritten", "traceparent", "--mask email --fresh-entities"),
        ("named", "x-trace", "--trace-from header:X-Trace"),
        ("untraced", "x-other", ""),
    ] {
        let (code, report, messages) = replay(
            &folder,
            port,
            &service(port, 500, 2, header),
            &format!("--with-duplicates --name {name} {flags}"),
        );
        assert_eq!((code, &report["calls"]), (0, &json!(6)), "{messages}");
        assert_eq!(
            answers(&folder, name),
            ["200 1.0 201 1.1", "200 2.0 201 2.1", "200 1.0 201 1.1"]
        );
        assert_eq!(messages.contains("recorded order matched them"), name == "untraced");
    }
    assert_eq!(
        folder.sql("SELECT count(*) FROM runs.rewritten WHERE request LIKE '%ada@%'", ""),
        ["0"]
    );
    assert_eq!(
        folder.sql("SELECT min(latency_ms) >= 60 FROM runs.plain WHERE dependency IS NULL", ""),
        ["true"]
    );
    folder.run("diff plain named");
}

#[test]
fn a_changed_or_an_extra_call_fails_the_run_and_a_missing_one_fails_the_diff() {
    let folder = shop();
    let port = free_port();
    let (code, report, messages) =
        replay(&folder, port, &service(port, 499, 1, "traceparent"), "--name changed");
    assert_eq!((code, &report["unmatched_calls"]), (3, &json!(2)));
    assert!(
        messages.contains("The nearest is at position 2: $.cents is 499, and was 500"),
        "{messages}"
    );
    assert!(answers(&folder, "changed")[0].contains("501"));

    let (code, _, messages) =
        replay(&folder, port, &service(port, 500, 3, "traceparent"), "--name extra");
    assert!(code == 3 && messages.contains("it is the same, and has been used"), "{messages}");

    assert_eq!(replay(&folder, port, &service(port, 500, 1, "traceparent"), "--name fewer").0, 0);
    for (run, field) in [("fewer", "call to gateway"), ("changed", "call to gateway $.cents")] {
        let (code, diff, _) = outcome(&folder, &format!("diff {run}"));
        assert!(
            code == 3
                && diff["fields"]
                    .as_array()
                    .unwrap()
                    .iter()
                    .any(|found| found["field"] == field && found["count"] == 2),
            "{diff}"
        );
    }
}

#[test]
fn a_call_that_timed_out_when_it_was_recorded_times_out_again() {
    let folder = Folder::new();
    let gateway = Service::start(|_| std::thread::sleep(Duration::from_secs(5)));
    let outbound = Recorder::start(&folder, &gateway, "--dependency gateway");
    let service = |url: String| {
        Service::start(move |seen| {
            call(
                &url,
                &[("traceparent", seen.header("traceparent"))],
                "pay",
                Some(Duration::from_secs(1)),
            )
            .0
            .to_string()
        })
    };
    let inbound = Recorder::start(&folder, &service(outbound.url.clone()), "");
    assert_eq!(call(&inbound.url, &[], "", None), (200, b"0".to_vec()));
    assert_eq!([inbound.stop().0, outbound.stop().0], [0, 0]);

    let port = free_port();
    let (code, report, _) = outcome(
        &folder,
        &format!(
            "replay --mock gateway={port} --to {}",
            service(format!("http://127.0.0.1:{port}")).url
        ),
    );
    assert_eq!(
        (code, receipt(&report), answers(&folder, "run_1")),
        (0, [2, 1, 0, 1], vec!["0".to_owned()])
    );
    folder.run("diff run_1");
}

#[test]
fn a_redacted_value_matches_any_and_calls_in_another_order_differ() {
    let folder = Folder::new();
    let gateway = Service::start(|_| ());
    let outbound = Recorder::start(&folder, &gateway, "--dependency gateway --redact card");
    let service = |url: String, paths: [&'static str; 2]| {
        Service::start(move |seen| {
            let trace = [("traceparent", seen.header("traceparent"))];
            format!(
                "{:?}",
                paths
                    .map(|path| call(&format!("{url}{path}"), &trace, r#"{"card": 4242}"#, None).0)
            )
        })
    };
    let inbound = Recorder::start(&folder, &service(outbound.url.clone(), ["/hold", "/take"]), "");
    call(&inbound.url, &[], "", None);
    assert_eq!([inbound.stop().0, outbound.stop().0], [0, 0]);

    let port = free_port();
    for paths in [["/hold", "/take"], ["/take", "/hold"]] {
        folder.run(&format!(
            "replay --mock gateway={port} --linger 0s --to {}",
            service(format!("http://127.0.0.1:{port}"), paths).url
        ));
    }
    folder.run("diff run_1");
    for runs in ["run_2", "run_1 run_2"] {
        assert_eq!(
            outcome(&folder, &format!("diff {runs}")).1["fields"][0]["example"]["values"],
            json!(["/hold, /take", "/take, /hold"])
        );
        folder.run(&format!("diff {runs} --ignore-order"));
    }
}
