//! `POST /v1/events` appends events in one commit.
//!
//! The body is one JSON object, an array of them or JSON Lines, with options in the URL. It may
//! also be a Protobuf `AppendRequest`, which is answered in Protobuf.

use std::fmt;

use axum::Extension;
use axum::extract::{RawQuery, State};
use axum::http::HeaderMap;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use bytes::Bytes;
use prost::Message;
use reprise_engine::{AppendBuilder, Outcome, Receipt, Scope};
use reprise_model::json::{self, Json};
use reprise_model::time_text::TimeReader;
use reprise_model::{
    BusinessTime, Error, Event, OnConflict, RecordTime, Result, Zone, event_json, limits,
};
use serde::de::{Deserializer, SeqAccess, Visitor};
use serde_json::value::RawValue;

use super::arguments::{self, Arguments};
use super::{Answer, Shared};
use crate::access::Grant;
use crate::append::{self, BoundedRequest, DecodedAppend};
use crate::threads::block_if_large;

const PROTOBUF: [&str; 2] = ["application/x-protobuf", "application/protobuf"];
/// Beyond its payload an event has few keys. An object with many more is not worth taking apart.
const EVENT_TEXT_BYTES: usize = limits::EVENT_BYTES + (8 << 20);

pub async fn append(
    State(service): Shared,
    Extension(grant): Extension<Grant>,
    RawQuery(query): RawQuery,
    headers: HeaderMap,
    body: Bytes,
) -> Answer {
    grant.require(Scope::Append)?;
    let key = idempotency_key(&headers)?;
    if PROTOBUF.contains(&arguments::media_type(&headers).as_str()) {
        if query.is_some_and(|query| !query.is_empty()) {
            return Err(Error::invalid(
                "with Protobuf, options go in the AppendRequest and not in the URL",
            )
            .into());
        }
        let request = block_if_large(body.len(), || BoundedRequest::decode(body))
            .map_err(|error| Error::invalid(error).at("the body is not an AppendRequest"))?;
        let receipt = service.appender.append(grant, request.into_append(grant, key)?).await?;
        return Ok((
            [(CONTENT_TYPE, PROTOBUF[0])],
            crate::grpc::append_response(receipt).encode_to_vec(),
        )
            .into_response());
    }
    let arguments = Arguments::new(
        query,
        &["on_conflict", "after_record_time", "expected_sequence", "timezone"],
    )?;
    let zone = service.zone(grant, arguments.one("timezone")?)?;
    let append = block_if_large(body.len(), || {
        let request = read_request(arguments::text(&body)?, &arguments, &zone, key)?;
        request.into_append(grant)
    })?;
    Ok(super::json(receipt_json(&service.appender.append(grant, append).await?, &zone)))
}

/// The header's value may be bare, or in quotes as its specification has it.
fn idempotency_key(headers: &HeaderMap) -> Result<Option<&str>> {
    let Some(value) = headers.get("idempotency-key") else { return Ok(None) };
    let key = std::str::from_utf8(value.as_bytes()).unwrap_or_default().trim_matches('"');
    if key.is_empty() {
        return Err(Error::invalid("the header Idempotency-Key is empty, or is not text"));
    }
    Ok(Some(key))
}

fn read_request<'a>(
    text: &str,
    arguments: &Arguments,
    zone: &Zone,
    key: Option<&'a str>,
) -> Result<DecodedAppend<'a>> {
    let on_conflict = match arguments.one::<String>("on_conflict")?.as_deref() {
        None | Some("fail") => OnConflict::Fail,
        Some("reject") => OnConflict::Reject,
        Some("correct") => OnConflict::Correct,
        Some(_) => return Err(Error::invalid("on_conflict must be fail, reject or correct")),
    };
    let after = arguments
        .one::<BusinessTime>("after_record_time")?
        .map(|time| RecordTime::from_micros(time.micros()));
    let times = TimeReader::new(zone.clone(), None);
    let read = |(object, number): (&RawValue, usize)| {
        read_event(object.get(), &times).map_err(|error| error.at(format!("event {number}")))
    };
    let mut events: Vec<Event> =
        objects(text)?.into_iter().zip(1..).map(read).collect::<Result<_>>()?;
    match (arguments.one("expected_sequence")?, &mut events[..]) {
        (None, _) => {}
        (expected, [first, rest @ ..])
            if rest.iter().all(|event| {
                (&event.entity_type, &event.entity_id) == (&first.entity_type, &first.entity_id)
            }) =>
        {
            first.expected_sequence = expected
        }
        _ => {
            return Err(Error::invalid(
                "expected_sequence needs events that are all of one entity",
            ));
        }
    }
    Ok(DecodedAppend { events: AppendBuilder::of_events(&events, key)?, on_conflict, after })
}

fn read_event(text: &str, times: &TimeReader) -> Result<Event> {
    if text.len() > EVENT_TEXT_BYTES {
        return Err(Error::too_large(format!(
            "it has {} bytes, and a payload may have {}",
            text.len(),
            limits::EVENT_BYTES
        )));
    }
    let Json::Object(object) = Json::parse(text)? else {
        return Err(Error::invalid("an event must be a JSON object"));
    };
    event_json::read(&json::fields(object)?, times)
}

/// Splits a body that is one object, an array of them, or JSON Lines.
fn objects(text: &str) -> Result<Vec<&RawValue>> {
    let mut reader = serde_json::Deserializer::from_str(text);
    let mut objects = Vec::new();
    let read = if text.trim_start().starts_with('[') {
        reader.deserialize_seq(FirstElements(&mut objects)).and_then(|()| reader.end())
    } else {
        reader
            .into_iter()
            .take(limits::REQUEST_EVENTS + 1)
            .try_for_each(|object| object.map(|object| objects.push(object)))
    };
    if objects.len() > limits::REQUEST_EVENTS {
        return Err(append::too_many_events());
    } else if text.trim().is_empty() {
        return Err(Error::invalid(
            "the body is empty. Send an event, an array of events, or JSON Lines",
        ));
    }
    read.map(|()| objects).map_err(|error| Error::invalid(error).at("the body is not JSON"))
}

/// Reads an array up to one element beyond the limit.
struct FirstElements<'a, 'text>(&'a mut Vec<&'text RawValue>);

impl<'text> Visitor<'text> for FirstElements<'_, 'text> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an array")
    }

    fn visit_seq<A: SeqAccess<'text>>(self, mut elements: A) -> Result<(), A::Error> {
        while self.0.len() <= limits::REQUEST_EVENTS
            && let Some(element) = elements.next_element()?
        {
            self.0.push(element);
        }
        Ok(())
    }
}

fn receipt_json(receipt: &Receipt, zone: &Zone) -> String {
    let count = |outcome| receipt.answers.iter().filter(|answer| answer.outcome == outcome).count();
    let events = receipt.answers.iter().map(|answer| {
        format!(
            r#"{{"outcome":{},"event_id":{},"position":{},"version":{},"record_time":"{}","shard_sequence":{}}}"#,
            serde_json::json!(answer.outcome),
            json::string(&answer.event_id),
            answer.position,
            answer.version,
            zone.format(answer.record_time),
            answer.shard_sequence,
        )
    });
    format!(
        r#"{{"appended":{},"duplicates":{},"rejected":{},"version":{},"warnings":{},"events":[{}]}}"#,
        count(Outcome::Appended),
        count(Outcome::Duplicate),
        count(Outcome::Rejected),
        receipt.version,
        serde_json::json!(receipt.warnings),
        events.collect::<Vec<_>>().join(","),
    )
}
