//! Sends subscriptions as server-sent events, and takes their acknowledgements.
//!
//! A message's id is a cursor, so a browser that reconnects goes on where it stopped.

use std::convert::Infallible;

use axum::extract::{RawQuery, State};
use axum::http::HeaderMap;
use axum::response::IntoResponse;
use axum::response::sse::{Event, KeepAlive, Sse};
use axum::{Extension, Json};
use bytes::Bytes;
use futures::{StreamExt, stream};
use reprise_engine::Page;
use reprise_model::proto::subscribe_request::Start;
use reprise_model::{Error, Result, Zone, json, proto};
use serde::Deserialize;

use super::arguments::{Arguments, InPath, in_path, json_body};
use super::{Answer, Problem, Shared};
use crate::access::Grant;

const PARAMETERS: [&str; 15] = [
    "after",
    "cursor",
    "from_now",
    "entity_type",
    "entity_id",
    "event_type",
    "view",
    "consumer",
    "shared",
    "max_in_flight",
    "ack_timeout_millis",
    "max_failures",
    "retry_parked",
    "follow",
    "timezone",
];

pub async fn subscribe(
    State(service): Shared,
    Extension(grant): Extension<Grant>,
    RawQuery(query): RawQuery,
    headers: HeaderMap,
) -> Answer {
    let arguments = Arguments::new(query, &PARAMETERS)?;
    let zone = service.zone(grant, arguments.one("timezone")?)?;
    let pages = service
        .subscribe(grant, request(&arguments, &headers)?, arguments.one("follow")?.unwrap_or(true))
        .await?;
    let events = pages.flat_map(move |page| {
        stream::iter(page.map_or_else(
            |error| vec![Event::default().event("error").data(Problem(error).to_json())],
            |page| messages(&page, &zone),
        ))
    });
    Ok(Sse::new(events.map(Ok::<_, Infallible>)).keep_alive(KeepAlive::default()).into_response())
}

fn request(arguments: &Arguments, headers: &HeaderMap) -> Result<proto::SubscribeRequest> {
    let starts = [
        arguments.one("after")?.map(Start::After),
        arguments.one("cursor")?.map(Start::Cursor),
        arguments.or_default::<bool>("from_now")?.then_some(Start::FromNow(true)),
    ];
    if starts.iter().flatten().count() > 1 {
        return Err(Error::invalid("give only one of after, cursor and from_now"));
    }
    // A browser that reconnects repeats its URL, and adds this.
    let resumed = headers
        .get("last-event-id")
        .map(|id| Start::Cursor(String::from_utf8_lossy(id.as_bytes()).into_owned()));
    Ok(proto::SubscribeRequest {
        start: resumed.or(starts.into_iter().flatten().next()),
        entity_types: arguments.all("entity_type"),
        entity_ids: arguments.all("entity_id"),
        event_types: arguments.all("event_type"),
        view: arguments.or_default("view")?,
        consumer: arguments.or_default("consumer")?,
        shared: arguments.or_default("shared")?,
        max_in_flight: arguments.or_default("max_in_flight")?,
        ack_timeout_millis: arguments.or_default("ack_timeout_millis")?,
        max_failures: arguments.or_default("max_failures")?,
        retry_parked: arguments.or_default("retry_parked")?,
    })
}

fn messages(page: &Page, zone: &Zone) -> Vec<Event> {
    let lines = page.lines(zone);
    if lines.is_empty() {
        let told = |cursor: &String| {
            Event::default().event("cursor").id(cursor).data(json::string(cursor))
        };
        return vec![
            page.cursor.as_ref().map_or_else(|| Event::default().comment("subscribed"), told),
        ];
    }
    let last = lines.len() - 1;
    let cursor = |index: usize| match page.events.get(index) {
        Some(event) if index < last => page.cursor_after(event),
        _ => page.cursor.clone().filter(|_| index == last),
    };
    let message = |(index, (line, _))| {
        let event = match cursor(index) {
            Some(cursor) => Event::default().id(cursor),
            None => Event::default(),
        };
        event.data::<String>(line)
    };
    lines.into_iter().enumerate().map(message).collect()
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Acknowledgements {
    #[serde(default)]
    done: Vec<i64>,
    #[serde(default)]
    failed: Vec<Failed>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Failed {
    position: i64,
    #[serde(default)]
    error: String,
}

pub async fn acknowledge(
    State(service): Shared,
    Extension(grant): Extension<Grant>,
    name: InPath<String>,
    body: Bytes,
) -> Answer {
    let Acknowledgements { done, failed } = json_body(&body)?;
    let failed = failed
        .into_iter()
        .map(|Failed { position, error }| proto::FailedEvent { position, error })
        .collect();
    let cursor = service
        .acknowledge(grant, proto::AcknowledgeRequest { consumer: in_path(name)?, done, failed })
        .await?;
    Ok(Json(serde_json::json!({"cursor": cursor})).into_response())
}
