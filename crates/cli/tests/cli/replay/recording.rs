use std::io::Write;

use super::*;

fn gzip(text: &str) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

fn chunked(bytes: Vec<u8>) -> impl futures::Stream<Item = std::io::Result<Vec<u8>>> {
    futures::stream::iter(bytes.chunks(1000).map(|chunk| Ok(chunk.to_vec())).collect::<Vec<_>>())
}

fn echo() -> Service {
    Service::start(|seen| {
        let encoding =
            seen.headers.get("content-encoding").map(|value| [("content-encoding", value.clone())]);
        (
            encoding,
            [("set-cookie", "s=hush")],
            axum::body::Body::from_stream(chunked(seen.body.clone())),
        )
    })
}

#[test]
fn binary_compressed_and_chunked_bodies_pass_unchanged_and_are_replayed_as_they_were() {
    let folder = Folder::new();
    let service = echo();
    let target = echo();
    let recorder = Recorder::start(
        &folder,
        &service,
        "--entity 'orders=path:/orders/{id}' --entity 'orders=body:$.order' --entity carts=header:X-Cart --max-body 100KB --exclude /health",
    );
    let binary = |length| (0..=255).cycle().take(length).collect::<Vec<u8>>();
    let calls = [
        ("/orders/A%201/pay?x=%2f&y", ("x-note", "hi"), binary(50_000)),
        ("/orders", ("content-encoding", "gzip"), gzip(r#"{"order": "B"}"#)),
        ("//other.example/..", ("x-cart", "C"), Vec::new()),
        ("/large", ("x-note", "hi"), binary(300_000)),
        ("/health", ("x-note", "hi"), Vec::new()),
    ];
    for (path, header, body) in &calls {
        assert_eq!(
            call(
                &format!("{}{path}", recorder.url),
                &[*header],
                reqwest::Body::wrap_stream(chunked(body.clone())),
                None
            ),
            (200, body.clone())
        );
    }
    assert_eq!(recorder.stop(), (0, "Stored 4 calls, and lost 0.".to_owned()));
    assert_eq!(folder.sql("SELECT entity_type, entity_id FROM events WHERE entity_type <> 'calls' ORDER BY business_time", ""), ["orders,A 1", "orders,B", "carts,C"]);

    let message = folder.fail(&format!("replay --to {}/base/", target.url), 3);
    assert!(message.contains("larger than --max-body"), "{message}");
    assert_eq!(target.seen().len(), 3);
    for ((then, now), (_, (name, _), _)) in service.seen().iter().zip(target.seen()).zip(&calls) {
        assert_eq!((format!("/base{}", then.path), &then.body), (now.path.clone(), &now.body));
        assert_eq!(
            [*name, "traceparent"].map(|name| then.header(name)),
            [*name, "traceparent"].map(|name| now.header(name))
        );
    }
}

#[test]
fn secrets_reach_the_service_and_never_the_store() {
    let folder = Folder::new();
    let service = echo();
    let recorder = Recorder::start(
        &folder,
        &service,
        "--redact card --redact '$.user.password' --drop-header x-signature",
    );
    for (header, body) in [
        (
            ("authorization", "Bearer hush"),
            br#"{"user": {"password": "hush", "name": "Ada"}, "Card": [4111]}"#.to_vec(),
        ),
        (
            ("content-type", "application/x-www-form-urlencoded"),
            b"user%5Bpassword%5D=hush&n=1".to_vec(),
        ),
        (("content-encoding", "gzip"), gzip(r#"{"card": "hush"}"#)),
        (
            ("x-note", "1"),
            br#"{"user.password": "hush", "message": "{\"card\": \"hush\"}"}"#.to_vec(),
        ),
        (("x-note", "2"), br#"{"\ud800": 1, "card": "hush"}"#.to_vec()),
        (("x-note", "3"), b"\x0a\x04hush\x00".to_vec()),
        (("content-type", "application/x-www-form-urlencoded"), b"card: hush".to_vec()),
        (
            ("content-type", "application/x-www-form-urlencoded"),
            b"user.password=hush&json=%7B%22card%22:%22hush%22%7D".to_vec(),
        ),
        (("x-signature", "hush"), b"<card>hush</card>".to_vec()),
        (("cookie", "s=hush"), br#"{"card": "hush", "cut"#.to_vec()),
    ] {
        assert_eq!(
            call(&format!("{}/?card=hush", recorder.url), &[header], body.clone(), None).1,
            body
        );
        assert_eq!(service.seen().last().unwrap().header(header.0), header.1);
    }
    assert_eq!(recorder.stop().0, 0);
    let stored = folder.run("replay");
    assert!(
        !folder.holds("hush") && !stored.contains("[4111]") && !stored.contains("base64"),
        "{stored}"
    );
    assert!(stored.contains(r#"\"name\": \"Ada\""#) && stored.contains("=%5Bredacted%5D&n=1"));
}

#[test]
fn an_answer_is_stored_whole_though_its_caller_hangs_up_after_the_status() {
    let service = Service::start(|_| {
        let late = async {
            tokio::time::sleep(Duration::from_millis(300)).await;
            std::io::Result::Ok("the rest")
        };
        axum::body::Body::from_stream(futures::stream::once(late))
    });
    let folder = Folder::new();
    let recorder = Recorder::start(&folder, &service, "");
    let mut caller =
        std::net::TcpStream::connect(recorder.url.trim_start_matches("http://")).unwrap();
    caller.write_all(b"GET / HTTP/1.1\r\nHost: shop\r\n\r\n").unwrap();
    assert!(BufReader::new(caller).lines().next().unwrap().unwrap().contains("200"));
    wait_until(|| !folder.run("replay").is_empty());
    assert!(folder.run("replay").contains(r#""body":"the rest""#));
}

#[test]
fn two_recorders_sample_the_same_traces() {
    let folder = Folder::new();
    let service = echo();
    let inner = Recorder::start(&folder, &service, "--sample 0.5 --dependency inner");
    let outer = Recorder::start(
        &folder,
        &Service { url: inner.url.clone(), seen: Arc::default() },
        "--sample 0.5",
    );
    for trace in 1..=40 {
        call(
            &outer.url,
            &[("traceparent", &format!("00-{trace:032x}-0000000000000001-01"))],
            "",
            None,
        );
    }
    assert_eq!(outer.stop(), inner.stop());
    let query = "SELECT count(*) BETWEEN 10 AND 30, min(n), max(n) FROM (SELECT count(*) AS n FROM events GROUP BY trace_id)";
    assert_eq!(folder.sql(query, ""), ["true,2,2"]);
}

#[test]
fn calls_pass_while_the_store_is_down_and_those_that_do_not_fit_are_counted() {
    let folder = Folder::new();
    let service = echo();
    let port = free_port();
    let recorder = Recorder::start(
        &folder,
        &service,
        &format!("--max-body 3MiB --store http://127.0.0.1:{port}"),
    );
    for _ in 0..40 {
        assert_eq!(call(&recorder.url, &[], vec![b'x'; 2 << 20], None).0, 200);
    }
    let _server =
        crate::server::Server::of(&folder, folder.command(&format!("serve --listen {port}")));
    wait_until(|| folder.run("sql 'SHOW TABLES'").contains("recording_gaps"));
    let count = |query| folder.sql(query, "")[0].parse::<u64>().unwrap();
    let lost = count("SELECT sum(lost_calls) FROM history.recording_gaps");
    wait_until(|| count("SELECT count(*) FROM history.calls") == 40 - lost);
    assert_eq!(recorder.stop(), (3, format!("Stored {} calls, and lost {lost}.", 40 - lost)));
}

#[test]
fn a_recording_cannot_add_a_header_or_lead_to_another_host() {
    let target = Service::start(|_| ());
    let elsewhere = Service::start(|_| ());
    let host = elsewhere.url.trim_start_matches("http://");
    let requests = [
        (
            "/fine",
            json!([["host", host], ["content-length", "999"], ["transfer-encoding", "chunked"]]),
        ),
        ("/a", json!([["x-note", "1\r\nX-Evil: 1"]])),
        ("/a", json!([["X-Evil: 1\r\nx-note", "1"]])),
        ("/a HTTP/1.1\r\nX-Evil: 1", json!([])),
        (&format!("@{host}/"), json!([])),
        (&elsewhere.url, json!([])),
        ("/%2e%2e/admin", json!([])),
    ];
    let folder = store_of((0..).zip(requests).map(|(number, (path, headers))| {
        let mut event = event(
            number,
            &number.to_string(),
            number,
            json!({"method": "PUT", "path": path, "request": {"headers": headers, "body": "x"}}),
        );
        event["tags"] = json!({"replay.call": "http"});
        event
    }));
    assert_eq!(
        receipt(&outcome(&folder, &format!("replay --to {}/base", target.url)).1),
        [7, 1, 6, 0]
    );
    let [seen] = &target.seen()[..] else { panic!() };
    assert_eq!(
        (seen.path.as_str(), format!("http://{}", seen.header("host")), &seen.body[..]),
        ("/base/fine", target.url.clone(), &b"x"[..])
    );
    assert!(elsewhere.seen().is_empty());
}

#[test]
fn a_browsers_archive_is_replayed_and_compared() {
    let entry = |second: u8, path: &str| {
        json!({
            "startedDateTime": format!("2024-03-15T10:00:0{second}Z"), "time": 3.5,
            "request": {
                "method": "POST", "url": format!("https://shop.test{path}"), "postData": {"text": "n=1"},
                "headers": [{"name": ":authority", "value": "shop.test"}, {"name": "Cookie", "value": "sesame"}],
            },
            "response": {
                "status": 200, "headers": [{"name": "Content-Encoding", "value": "br"}],
                "content": {"mimeType": "application/json", "text": "eyJ0b3RhbCI6NX0=", "encoding": "base64"},
            },
        })
    };
    let folder = Folder::new();
    let archive = json!({"log": {"entries": [entry(1, "/cart?a=1"), entry(2, "/pay")]}});
    folder.write("session.har", &format!("{archive:#}"));
    folder.run("import session.har");
    assert!(!folder.run("export").contains("sesame"));

    let target = Service::start(|seen| {
        axum::Json(json!({"total": if seen.path == "/pay" { 6 } else { 5 }}))
    });
    folder.run(&format!("replay --name again --to {}", target.url));
    let sent = |seen: &Seen| format!("{} {}", seen.path, String::from_utf8_lossy(&seen.body));
    assert_eq!(target.seen().iter().map(sent).collect::<Vec<_>>(), ["/cart?a=1 n=1", "/pay n=1"]);
    let (code, diff, _) = outcome(&folder, "diff again");
    assert_eq!((code, &diff["differing_events"]), (3, &json!(1)));
}

#[test]
fn a_recorder_that_is_killed_while_its_store_is_down_loses_no_call() {
    let folder = Folder::new();
    let service = echo();
    let port = free_port();
    let serve =
        || crate::server::Server::of(&folder, folder.command(&format!("serve --listen {port}")));
    let server = serve();
    let flags = format!("--store http://127.0.0.1:{port}");
    let recorder = Recorder::start(&folder, &service, &flags);
    call(&recorder.url, &[], "first", None);
    wait_until(|| folder.sql("SELECT count(*) FROM events", "") == ["1"]);
    drop(server);
    for number in 0..30 {
        let login = json!({"n": number, "password": "open sesame", "pad": "x".repeat(300_000)});
        assert_eq!(call(&recorder.url, &[], login.to_string(), None).0, 200);
    }
    drop(recorder);
    let grep =
        Command::new("grep").args(["-rq", "sesame"]).arg(folder.path("reprise-queue")).status();
    assert_eq!(grep.unwrap().code(), Some(1));

    let _server = serve();
    let recorder = Recorder::start(&folder, &service, &flags);
    wait_until(|| folder.sql("SELECT count(*) FROM events", "") == ["31"]);
    assert_eq!(recorder.stop().0, 0);
    let queue = folder.path(&format!("reprise-queue/http---127-0-0-1-{port}"));
    assert_eq!(std::fs::read_dir(queue).unwrap().count(), 0);
}

#[test]
fn a_call_by_http2_passes_and_is_replayed_by_it() {
    let folder = Folder::new();
    let service = echo();
    let recorder = Recorder::start(&folder, &service, "");
    let client = reqwest::Client::builder().no_proxy().http2_prior_knowledge().build().unwrap();
    let answer = RUNTIME.block_on(async {
        client.post(format!("{}/a?b=1", recorder.url)).body("ping").send().await?.text().await
    });
    assert_eq!(answer.unwrap(), "ping");
    recorder.stop();
    folder.run("check");
    folder.run(&format!("replay --name again --to {}", service.url));
    folder.run("diff again");
    // Only HTTP/2 gives a server the whole URL.
    let paths: Vec<String> = service.seen().into_iter().map(|seen| seen.path).collect();
    assert_eq!(paths, [0, 1].map(|_| format!("{}/a?b=1", service.url)));
}
