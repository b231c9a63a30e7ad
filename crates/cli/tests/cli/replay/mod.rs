//! `record`, `replay` and `diff`, with services of the tests' own on loopback.

mod bodies;
mod cases;
mod comparing;
mod logins;
mod mocks;
mod proxy;
mod recording;
mod resuming;
mod rewriting;
mod secrets;
mod sending;
mod targets;

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader};
use std::net::TcpListener;
use std::process::{Child, Command};
use std::sync::{Arc, LazyLock, Mutex};
use std::time::{Duration, Instant};

use axum::extract::Request;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use serde_json::{Value as Json, json};
use tokio::runtime::Runtime;

use crate::support::Folder;

static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());

#[derive(Clone, Debug)]
pub struct Seen {
    pub method: String,
    pub path: String,
    pub headers: HeaderMap,
    pub body: Vec<u8>,
}

impl Seen {
    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", |value| value.to_str().unwrap())
    }

    pub fn json(&self) -> Json {
        serde_json::from_slice(&self.body).unwrap()
    }
}

pub struct Service {
    pub url: String,
    seen: Arc<Mutex<Vec<Seen>>>,
}

impl Service {
    pub fn start<R: IntoResponse>(answer: impl Fn(&Seen) -> R + Send + Sync + 'static) -> Self {
        Self::at(0, answer)
    }

    pub fn at<R: IntoResponse>(
        port: u16,
        answer: impl Fn(&Seen) -> R + Send + Sync + 'static,
    ) -> Self {
        let answer = Arc::new(answer);
        let seen = Arc::new(Mutex::new(Vec::new()));
        let log = seen.clone();
        let handle = async move |request: Request| {
            let (head, body) = request.into_parts();
            let body = axum::body::to_bytes(body, usize::MAX).await.unwrap().to_vec();
            let request = Seen {
                method: head.method.to_string(),
                path: head.uri.to_string(),
                headers: head.headers,
                body,
            };
            log.lock().unwrap().push(request.clone());
            tokio::task::spawn_blocking(move || answer(&request).into_response()).await.unwrap()
        };
        let listener = TcpListener::bind(("127.0.0.1", port)).unwrap();
        listener.set_nonblocking(true).unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        RUNTIME.spawn(async {
            axum::serve(
                tokio::net::TcpListener::from_std(listener).unwrap(),
                axum::Router::new().fallback(handle),
            )
            .await
        });
        Self { url, seen }
    }

    pub fn seen(&self) -> Vec<Seen> {
        self.seen.lock().unwrap().clone()
    }

    pub fn keys(&self) -> Vec<String> {
        self.seen().iter().map(|seen| seen.header("idempotency-key").to_owned()).collect()
    }
}

pub fn status(code: u16) -> Response {
    StatusCode::from_u16(code).unwrap().into_response()
}

pub fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

/// A POST. A time-out gives the status 0.
pub fn call(
    url: &str,
    headers: &[(&str, &str)],
    body: impl Into<reqwest::Body>,
    patience: Option<Duration>,
) -> (u16, Vec<u8>) {
    let client = reqwest::Client::builder()
        .no_proxy()
        .timeout(patience.unwrap_or(PATIENCE))
        .build()
        .unwrap();
    let request = headers
        .iter()
        .fold(client.post(url).body(body), |request, (name, value)| request.header(*name, *value));
    RUNTIME.handle().block_on(async {
        match request.send().await {
            Ok(response) => (response.status().as_u16(), response.bytes().await.unwrap().to_vec()),
            Err(error) => {
                assert!(error.is_timeout(), "{error:?}");
                (0, Vec::new())
            }
        }
    })
}

/// Only a test that has already failed waits this long.
const PATIENCE: Duration = Duration::from_secs(120);

#[track_caller]
pub fn wait_until(holds: impl Fn() -> bool) {
    let started = Instant::now();
    while !holds() {
        assert!(started.elapsed() < PATIENCE);
        std::thread::sleep(Duration::from_millis(20));
    }
}

pub fn event(id: impl ToString, entity: &str, millis: u64, payload: Json) -> Json {
    json!({"event_id": id.to_string(), "entity_type": "orders", "entity_id": entity, "business_time": 1_710_496_800_000 + millis, "payload": payload})
}

pub fn store_of(events: impl IntoIterator<Item = Json>) -> Folder {
    let folder = Folder::new();
    folder
        .write("events", &events.into_iter().map(|event| format!("{event}\n")).collect::<String>());
    folder.run("import events");
    folder
}

/// Events numbered from 0, which go round the entities.
pub fn numbered(events: u64, entities: u64) -> Folder {
    store_of((0..events).map(|number| {
        event(number, &format!("O{}", number % entities), number, json!({"n": number}))
    }))
}

/// The numbers of each entity's events, as they came.
pub fn by_entity(events: impl IntoIterator<Item = Json>) -> BTreeMap<String, Vec<u64>> {
    let mut numbers: BTreeMap<String, Vec<u64>> = BTreeMap::new();
    for event in events {
        numbers
            .entry(event["entity_id"].as_str().unwrap().to_owned())
            .or_default()
            .push(event["payload"]["n"].as_u64().unwrap());
    }
    numbers
}

/// The exit status, the JSON on standard output, and standard error.
pub fn outcome(folder: &Folder, arguments: &str) -> (i32, Json, String) {
    let output = folder.command(&format!("{arguments} --format json")).output().unwrap();
    (
        output.status.code().unwrap(),
        serde_json::from_slice(&output.stdout).unwrap_or_default(),
        String::from_utf8(output.stderr).unwrap(),
    )
}

pub fn receipt(report: &Json) -> [u64; 4] {
    ["selected", "delivered", "failed", "skipped"].map(|key| report[key].as_u64().unwrap())
}

pub struct Recorder {
    child: Child,
    pub url: String,
}

impl Recorder {
    pub fn start(folder: &Folder, upstream: &Service, flags: &str) -> Self {
        let mut child =
            folder.start(&format!("record --listen 0 --upstream {} {flags}", upstream.url));
        let mut line = String::new();
        BufReader::new(child.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
        Self { url: line.strip_prefix("Listening on ").unwrap().trim().to_owned(), child }
    }

    /// The exit status and the last line.
    pub fn stop(mut self) -> (i32, String) {
        assert!(Command::new("kill").arg(self.child.id().to_string()).status().unwrap().success());
        let line = std::io::read_to_string(self.child.stdout.take().unwrap()).unwrap();
        (self.child.wait().unwrap().code().unwrap(), line.trim().to_owned())
    }
}

impl Drop for Recorder {
    fn drop(&mut self) {
        let _ = self.child.kill();
        self.child.wait().unwrap();
    }
}

/// A recorded `POST`. Each of its two messages has `headers` and a `body`.
pub fn recorded(number: u64, entity: &str, path: &str, request: Json, answer: Json) -> Json {
    let call = json!({"method": "POST", "path": path, "request": request, "http_status": 200, "response": answer});
    let mut event = event(number, entity, number, call);
    event["tags"] = json!({"replay.call": "http"});
    event
}

pub fn with_json(body: Json) -> Json {
    json!({"body": body.to_string()})
}

/// It stands for the recorded credential with this number.
pub fn placeholder(number: u64) -> String {
    format!("reprise-secret-{number:016x}")
}

/// Like [`outcome`], with some variables.
pub fn outcome_with(folder: &Folder, variables: &[(&str, &str)], arguments: &str) -> (i32, String) {
    let output = folder.command(arguments).envs(variables.iter().copied()).output().unwrap();
    (
        output.status.code().unwrap(),
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap(),
    )
}
