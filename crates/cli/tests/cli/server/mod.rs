//! `reprise serve` on a free loopback port, with real clients.

mod access;
mod appends;
mod cluster;
mod commands;
mod limits;
mod operations;
mod postgres;
mod queries;
mod restricted;
mod schemas;
mod subscriptions;

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::process::{Child, Command};
use std::time::Duration;

use reprise_client::proto::{QueryRequest, SubscribeResponse, value::Kind};
use reprise_client::{Client, Event, Options, Subscription};
use serde_json::Value as Json;

use crate::support::Folder;

/// Only a test that has already failed waits this long.
const PATIENCE: Duration = Duration::from_secs(120);

pub struct Server {
    pub child: Child,
    pub url: String,
    pub postgres_url: String,
}

impl Server {
    pub fn start(folder: &Folder, flags: &str) -> Self {
        Self::of(folder, folder.command(&format!("serve --listen 0 {flags}")))
    }

    pub fn of(folder: &Folder, mut command: Command) -> Self {
        let has_postgres = command.get_args().any(|argument| argument == "--postgres");
        let mut child =
            command.stderr(File::create(folder.path("server.log")).unwrap()).spawn().unwrap();
        let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
        let mut next_url = || {
            let line =
                lines.next().unwrap_or_else(|| panic!("{}", folder.read("server.log"))).unwrap();
            line.strip_prefix("Listening on ").unwrap().to_owned()
        };
        Self {
            url: next_url(),
            postgres_url: if has_postgres { next_url() } else { String::new() },
            child,
        }
    }

    /// After `kill -9`, at the same address.
    pub fn restart(self, folder: &Folder, flags: &str) -> Self {
        let address = self.url.trim_start_matches("http://").to_owned();
        drop(self);
        Self::of(folder, folder.command(&format!("serve --listen {address} {flags}")))
    }

    pub fn client(&self) -> Client {
        Client::new(&self.url, Options::default()).unwrap()
    }

    #[cfg(target_os = "linux")]
    pub fn resident_bytes(&self) -> u64 {
        self.bytes_in_status("VmRSS:")
    }

    #[cfg(target_os = "linux")]
    pub fn peak_bytes(&self) -> u64 {
        self.bytes_in_status("VmHWM:")
    }

    #[cfg(target_os = "linux")]
    fn bytes_in_status(&self, label: &str) -> u64 {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.child.id())).unwrap();
        let line = status.lines().find_map(|line| line.strip_prefix(label)).unwrap();
        line.trim_end_matches("kB").trim().parse::<u64>().unwrap() * 1024
    }

    pub fn request(&self, method: &str, path: &str) -> reqwest::RequestBuilder {
        reqwest::Client::builder()
            .no_proxy()
            .build()
            .unwrap()
            .request(method.parse().unwrap(), format!("{}{path}", self.url))
    }

    pub async fn get(&self, path: &str) -> (u16, Json) {
        answer(self.request("GET", path)).await
    }

    pub async fn post(&self, path: &str, body: impl Into<reqwest::Body>) -> (u16, Json) {
        answer(self.request("POST", path).body(body)).await
    }

    /// Each row's values, with commas between them.
    pub async fn sql(&self, sql: &str) -> Vec<String> {
        let table = self
            .client()
            .query(QueryRequest { sql: sql.to_owned(), ..Default::default() })
            .await
            .unwrap();
        let text = |kind: Option<Kind>| match kind {
            None => String::new(),
            Some(Kind::Bool(value)) => value.to_string(),
            Some(Kind::Integer(value)) => value.to_string(),
            Some(Kind::Float(value)) => value.to_string(),
            Some(Kind::Decimal(text) | Kind::Text(text) | Kind::Time(text) | Kind::Json(text)) => {
                text
            }
        };
        table
            .rows
            .into_iter()
            .map(|row| {
                row.values.into_iter().map(|value| text(value.kind)).collect::<Vec<_>>().join(",")
            })
            .collect()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.child.kill();
        self.child.wait().unwrap();
    }
}

/// A body that is not JSON comes as a string.
pub async fn answer(request: reqwest::RequestBuilder) -> (u16, Json) {
    let response = request.send().await.unwrap();
    let status = response.status().as_u16();
    let text = response.text().await.unwrap();
    (status, serde_json::from_str(&text).unwrap_or(Json::String(text)))
}

#[track_caller]
pub fn assert_problem((status, body): (u16, Json), expected: u16, cause: &str) {
    assert!(
        status == expected
            && body["status"] == expected
            && body["detail"].as_str().unwrap().contains(cause),
        "{status} {body}"
    );
}

pub fn order(id: impl ToString, entity: impl ToString) -> Event {
    Event::new("orders", entity.to_string(), "2024-03-15T10:00:00Z".parse().unwrap())
        .with_id(id.to_string())
        .with_json(r#"{"n":1}"#)
}

/// The next response that holds more than a cursor.
pub async fn next_news(subscription: &mut Subscription) -> SubscribeResponse {
    loop {
        let response = tokio::time::timeout(PATIENCE, subscription.next()).await.unwrap().unwrap();
        if !response.events.is_empty() || response.changes.is_some() {
            return response;
        }
    }
}

pub async fn positions(subscription: &mut Subscription, count: usize) -> Vec<i64> {
    let mut positions = Vec::new();
    while positions.len() < count {
        positions.extend(next_news(subscription).await.events.iter().map(|event| event.position));
    }
    positions
}

pub async fn eventually(holds: impl AsyncFn() -> bool) {
    let waiting = async {
        while !holds().await {
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    };
    tokio::time::timeout(PATIENCE, waiting).await.unwrap();
}
