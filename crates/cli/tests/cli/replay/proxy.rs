//! The recorder between two raw sockets, which show every byte that passes.

use std::io::{Read, Write};
use std::net::TcpStream;

use super::*;

/// Each has a `traceparent`, as the recorder adds one that is missing.
const HEADERS: &str = "Host: shop.test\r\ntraceparent: 00-1-2-01\r\n";
const OK: &str = "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok";

fn pass(from: &mut TcpStream, to: &mut TcpStream, bytes: &str) {
    from.write_all(bytes.as_bytes()).unwrap();
    expect(to, bytes);
}

#[track_caller]
fn expect(at: &mut TcpStream, bytes: &str) {
    at.set_read_timeout(Some(PATIENCE)).unwrap();
    let mut got = vec![0; bytes.len()];
    at.read_exact(&mut got).unwrap();
    assert_eq!(String::from_utf8_lossy(&got), bytes);
}

/// Returns the caller's end and the upstream's, after one call.
fn connected(folder: &Folder) -> (Recorder, TcpStream, TcpStream) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let recorder = Recorder::start(folder, &Service { url, seen: Arc::default() }, "");
    let mut caller = TcpStream::connect(recorder.url.trim_start_matches("http://")).unwrap();
    let request = format!("GET / HTTP/1.1\r\n{HEADERS}\r\n");
    caller.write_all(request.as_bytes()).unwrap();
    let (mut upstream, _) = listener.accept().unwrap();
    expect(&mut upstream, &request);
    pass(&mut upstream, &mut caller, OK);
    (recorder, caller, upstream)
}

#[test]
fn both_sides_get_the_bytes_that_the_other_sent() {
    let folder = Folder::new();
    let (recorder, mut caller, mut upstream) = connected(&folder);
    let chunks = "Trailer: X-Sum\r\nTransfer-Encoding: chunked\r\n\r\n2;x=1\r\nab\r\n1\r\nc\r\n0\r\nX-Sum: 7\r\n\r\n";
    let cookies: String = (0..300).map(|n| format!("Set-Cookie: c{n}=1\r\n")).collect();
    let calls = [
        ("GET /search", chunks, format!("HTTP/1.1 200 Fine\r\n{chunks}")),
        ("OPTIONS *", "TE: trailers\r\nConnection: TE\r\n\r\n", OK.to_owned()),
        (
            "GET /café?f={\"x\":1}|b",
            "\r\n",
            format!("HTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\n{OK}"),
        ),
        ("HEAD /", "\r\n", "HTTP/1.1 200 OK\r\nContent-Length: 1234\r\n\r\n".to_owned()),
        (
            "POST /",
            "Content-Length: 0\r\n\r\n",
            format!("HTTP/1.1 304 Not Modified\r\n{cookies}\r\n"),
        ),
        (
            "GET /",
            "\r\n",
            "HTTP/1.1 200 OK\r\nTransfer-Encoding: gzip, chunked\r\n\r\n1\r\nz\r\n0\r\n\r\n"
                .to_owned(),
        ),
    ];
    for (line, rest, answer) in &calls {
        pass(&mut caller, &mut upstream, &format!("{line} HTTP/1.1\r\n{HEADERS}{rest}"));
        pass(&mut upstream, &mut caller, answer);
    }
    assert_eq!(recorder.stop(), (0, "Stored 7 calls, and lost 0.".to_owned()));
    let stored = folder.run("replay");
    assert_eq!(stored.matches(r#""body":"abc""#).count(), 2, "{stored}");
    assert!(stored.contains(r#"["content-encoding","gzip"]"#));
}

#[test]
fn a_body_may_wait_for_its_go_ahead_and_a_stream_is_not_held_up() {
    let folder = Folder::new();
    let (recorder, mut caller, mut upstream) = connected(&folder);
    pass(
        &mut caller,
        &mut upstream,
        &format!("PUT / HTTP/1.1\r\n{HEADERS}Expect: 100-continue\r\nContent-Length: 2\r\n\r\n"),
    );
    pass(&mut upstream, &mut caller, "HTTP/1.1 100 Continue\r\n\r\n");
    pass(&mut caller, &mut upstream, "hi");
    pass(&mut upstream, &mut caller, "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n");
    pass(&mut upstream, &mut caller, "1\r\na\r\n");
    assert_eq!(recorder.stop(), (0, "Stored 2 calls, and lost 0.".to_owned()));
    assert!(folder.run("replay").contains("it was cut short"));
}

#[test]
fn an_upgraded_connection_passes() {
    let folder = Folder::new();
    let (_recorder, mut caller, mut upstream) = connected(&folder);
    let upgrade = "Connection: Upgrade\r\nUpgrade: websocket\r\n\r\n";
    pass(&mut caller, &mut upstream, &format!("GET / HTTP/1.1\r\n{HEADERS}{upgrade}"));
    pass(
        &mut upstream,
        &mut caller,
        &format!("HTTP/1.1 101 Switching Protocols\r\n{upgrade}hello"),
    );
    pass(&mut caller, &mut upstream, "hello to you");
}

#[test]
fn a_request_whose_end_is_in_doubt_is_refused() {
    let folder = Folder::new();
    let (_recorder, mut caller, _upstream) = connected(&folder);
    let request =
        format!("PUT / HTTP/1.1\r\n{HEADERS}Content-Length: 1\r\nContent-Length: 2\r\n\r\nab");
    caller.write_all(request.as_bytes()).unwrap();
    expect(&mut caller, "HTTP/1.1 400 ");
}
