//! Each `[[event]]` table of a case's file is one event or one recorded call. This module converts
//! between that table and a stored event.

use std::collections::BTreeMap;
use std::str::FromStr;

use axum::http::Method;
use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use reprise_model::calls::CALLS;
use reprise_model::{
    BusinessTime, Error, Event, Payload, Position, RecordTime, Result, StoredEvent, Version, Zone,
};
use serde::{Deserialize, Serialize};

use super::{Entry, Expected};
use crate::given::Given;
use crate::message::{Body, Call, Message, Protocol, as_text, edit, header_map, websocket};
use crate::tags;

/// Holds an event as the file spells it. Each value is parsed where it stands, so that a mistake is
/// reported with its own line.
#[derive(Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Spelled {
    call: Option<Given<CallLine>>,
    dependency: Option<String>,
    entity_type: Option<String>,
    entity_id: Option<String>,
    event_id: Option<String>,
    event_type: Option<String>,
    business_time: Option<Given<Time>>,
    trace_id: Option<String>,
    source_system: Option<String>,
    position: Option<i64>,
    shard_sequence: Option<i32>,
    global_sequence: Option<i64>,
    event_version: Option<i32>,
    warm_up: bool,
    tags: BTreeMap<String, String>,
    payload: Option<Given<Json>>,
    payload_type: Option<String>,
    payload_base64: Option<Given<Base64>>,
    protocol: Option<Protocol>,
    turns: Option<Given<Turns>>,
    request: Half,
    answer: Half,
    expected: Expected,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Half {
    status: Option<u16>,
    microseconds: Option<u64>,
    headers: Option<Vec<Given<HeaderLine>>>,
    body: Option<String>,
    base64: Option<Given<Base64>>,
    omitted: Option<String>,
    trailers: Option<Vec<Given<HeaderLine>>>,
}

struct CallLine(String, String);
struct HeaderLine((String, String));
struct Time(BusinessTime);
struct Json;
struct Base64(Vec<u8>);
struct Turns;

impl FromStr for CallLine {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let parts = text.trim().split_once(' ').map(|(method, path)| (method, path.trim_start()));
        let parts = parts.filter(|(method, path)| {
            method.parse::<Method>().is_ok() && path.starts_with(['/', '*'])
        });
        let (method, path) = parts
            .ok_or_else(|| Error::invalid("a call is a method and a path, as in POST /orders"))?;
        Ok(Self(method.to_ascii_uppercase(), path.to_owned()))
    }
}

impl FromStr for HeaderLine {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let wrong = || {
            Error::invalid("a header is a name and a value on one line, as in accept: text/html")
        };
        let (name, value) = text.split_once(':').ok_or_else(wrong)?;
        let pair = (name.trim().to_ascii_lowercase(), value.trim_matches(' ').to_owned());
        header_map(std::slice::from_ref(&pair)).map(|_| Self(pair)).map_err(|_| wrong())
    }
}

impl FromStr for Time {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Zone::UTC.read(text).map(Self)
    }
}

impl FromStr for Json {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        edit::as_json(text).map(|_| Self).ok_or_else(|| Error::invalid("a payload must be JSON"))
    }
}

impl FromStr for Base64 {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        BASE64
            .decode(text)
            .map(Self)
            .map_err(|error| Error::invalid(error).at("this is not base64"))
    }
}

impl FromStr for Turns {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let is_valid =
            text.chars().all(|turn| [websocket::CALLER, websocket::UPSTREAM].contains(&turn));
        is_valid
            .then_some(Self)
            .ok_or_else(|| Error::invalid("each turn is > for the caller or < for the other side"))
    }
}

fn unless_usual<T: Default + PartialEq>(value: T) -> Option<T> {
    (value != T::default()).then_some(value)
}

impl Half {
    fn of(message: Message) -> Result<Self> {
        let lines = |pairs: &[(String, String)]| {
            let lines = pairs.iter().map(|(name, value)| format!("{name}: {value}").parse());
            (!pairs.is_empty()).then(|| lines.collect::<Result<Vec<_>>>()).transpose()
        };
        let text = as_text(&message.body.0);
        Ok(Self {
            headers: lines(&message.headers)?,
            body: text.map(str::to_owned).and_then(unless_usual),
            base64: text.is_none().then(|| BASE64.encode(&message.body.0).parse()).transpose()?,
            omitted: message.omitted,
            trailers: lines(&message.trailers)?,
            ..Self::default()
        })
    }

    fn into_message(self) -> Result<Message> {
        let pairs = |lines: Option<Vec<Given<HeaderLine>>>| {
            lines.iter().flatten().map(|it| it.0.clone()).collect()
        };
        let body = match (self.body, self.base64) {
            (Some(_), Some(_)) => return Err(Error::invalid("give body or base64, and not both")),
            (text, bytes) => {
                text.map(Vec::from).or(bytes.map(|it| it.0.clone())).unwrap_or_default()
            }
        };
        let headers = pairs(self.headers);
        let trailers = pairs(self.trailers);
        Ok(Message {
            headers,
            body: Body(body),
            omitted: self.omitted,
            trailers,
            ..Message::default()
        })
    }
}

impl Spelled {
    pub fn of(entry: &Entry) -> Result<Self> {
        let parsed = entry.parsed()?;
        let mut event = entry.stored.event.clone();
        event.tags.remove(tags::CALL);
        let mut spelled = Self {
            dependency: event.tags.remove(tags::DEPENDENCY),
            entity_type: Some(event.entity_type),
            entity_id: Some(event.entity_id),
            event_id: Some(event.event_id),
            business_time: Some(Zone::UTC.format(event.business_time).parse()?),
            trace_id: unless_usual(event.trace_id),
            position: Some(entry.stored.position.0),
            warm_up: entry.is_warm_up,
            tags: event.tags,
            expected: entry.expected.clone(),
            ..Self::default()
        };
        if let Some(call) = parsed.call {
            let status = call.http_status;
            let microseconds = unless_usual(call.duration_micros);
            spelled.call = Some(format!("{} {}", call.method, call.path).parse()?);
            spelled.protocol = call.protocol;
            spelled.turns = unless_usual(call.turns).map(|turns| turns.parse()).transpose()?;
            spelled.request = Half::of(call.request)?;
            spelled.answer = Half { status, microseconds, ..Half::of(call.response)? };
            return Ok(spelled);
        }
        spelled.event_type = unless_usual(event.event_type);
        spelled.source_system = unless_usual(event.source_system);
        spelled.shard_sequence = unless_usual(event.shard_sequence);
        spelled.global_sequence = unless_usual(event.global_sequence);
        spelled.event_version = unless_usual(event.event_version);
        match event.payload {
            Payload::Json(text) => spelled.payload = Some(text.parse()?),
            Payload::Protobuf { type_url, bytes } => {
                spelled.payload_type = Some(type_url);
                spelled.payload_base64 = Some(BASE64.encode(bytes).parse()?);
            }
            _ => {}
        }
        Ok(spelled)
    }

    pub fn position(&self) -> Option<i64> {
        self.position
    }

    /// Makes the stored event. A missing time is taken from the event before, and a missing
    /// position is `free_position`.
    pub fn into_entry(self, before: Option<&Entry>, free_position: i64) -> Result<Entry> {
        let position = self.position.unwrap_or(free_position);
        let time = self
            .business_time
            .as_ref()
            .map(|time| time.0)
            .or(before.map(|it| it.stored.event.business_time));
        // The events of two cases that were written by hand must not clash in one store.
        let hash = xxhash_rust::xxh3::xxh3_64(&serde_json::to_vec(&self).map_err(Error::bug)?);
        let event_id = self.event_id.unwrap_or_else(|| format!("{position}-{:08x}", hash as u32));
        let mut event = Event::new(
            self.entity_type.unwrap_or_else(|| CALLS.to_owned()),
            self.entity_id.unwrap_or_else(|| event_id.clone()),
            time.unwrap_or(BusinessTime::from_parts(0, 0)),
        );
        event.event_id = event_id;
        event.tags = self.tags;
        event.event_type =
            self.event_type.or(self.call.as_ref().map(|it| it.0.clone())).unwrap_or_default();
        event.trace_id = self.trace_id.unwrap_or_default();
        event.source_system = self.source_system.unwrap_or_default();
        event.shard_sequence = self.shard_sequence.unwrap_or_default();
        event.global_sequence = self.global_sequence.unwrap_or_default();
        event.event_version = self.event_version.unwrap_or_default();
        let is_empty = |half: &Half| {
            serde_json::to_value(half).ok() == serde_json::to_value(Half::default()).ok()
        };
        let needs_call =
            !is_empty(&self.request) || !is_empty(&self.answer) || self.dependency.is_some();
        if self.request.status.is_some() || self.request.microseconds.is_some() {
            return Err(Error::invalid("only an answer has a status and microseconds"));
        } else if self.dependency.is_some() && self.expected != Expected::default() {
            return Err(Error::invalid(
                "a call to a dependency is not sent, so nothing can be expected of it",
            ));
        }
        event.payload = match (self.call, self.payload, self.payload_type.zip(self.payload_base64))
        {
            (Some(line), None, None) => {
                event.tags.insert(tags::CALL.to_owned(), "http".to_owned());
                if let Some(name) = self.dependency {
                    event.tags.insert(tags::DEPENDENCY.to_owned(), name);
                }
                let call = Call {
                    method: line.0.clone(),
                    path: line.1.clone(),
                    request: self.request.into_message()?,
                    http_status: self.answer.status,
                    duration_micros: self.answer.microseconds.unwrap_or(0),
                    response: self.answer.into_message()?,
                    protocol: self.protocol,
                    turns: self.turns.map(|turns| turns.to_string()).unwrap_or_default(),
                };
                call.payload()?
            }
            (None, ..) if needs_call => {
                return Err(Error::invalid("this event lacks its call, such as POST /orders"));
            }
            (None, Some(json), None) => Payload::Json(json.to_string()),
            (None, None, Some((type_url, bytes))) => {
                Payload::Protobuf { type_url, bytes: bytes.0.clone() }
            }
            (None, None, None) => Payload::Empty,
            _ => return Err(Error::invalid("an event has one call or one payload")),
        };
        let recorded = RecordTime::from_micros(event.business_time.micros());
        let stored = StoredEvent::new(Position(position), Version(0), recorded, event);
        Ok(Entry { stored, is_warm_up: self.warm_up, expected: self.expected })
    }
}
