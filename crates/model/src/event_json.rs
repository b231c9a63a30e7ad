//! An event's JSON form: one flat object with the column names of `events`.
//!
//! A Protobuf payload is written as `{"@type": URL, "@bytes": BASE64}`.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::str::FromStr;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use serde::Serialize;

use crate::json::{self, Json, Member};
use crate::time_text::TimeReader;
use crate::{Error, Event, Payload, Result, StoredEvent, Zone, names};

const READ: [&str; 13] = [
    "event_id",
    "business_time",
    "global_sequence",
    "shard_sequence",
    "source_system",
    "event_version",
    "trace_id",
    "entity_type",
    "entity_id",
    "tags",
    "event_type",
    "payload",
    "_header_members",
];
/// What the store that wrote the line had added. The store that reads it adds its own.
const ADDED_BY_A_STORE: [&str; 4] = ["position", "_version", "record_time", "_supersedes"];

/// Writes an event on one line.
pub fn write(stored: &StoredEvent, zone: &Zone) -> String {
    fn optional(text: &str) -> Option<&str> {
        Some(text).filter(|text| !text.is_empty())
    }
    let event = &stored.event;
    let header = Written {
        position: stored.position.0,
        _version: stored.version.0,
        record_time: zone.format(stored.record_time),
        _supersedes: stored.supersedes.map(|position| position.0),
        event_id: &event.event_id,
        business_time: zone.format(event.business_time),
        global_sequence: event.global_sequence,
        shard_sequence: event.shard_sequence,
        source_system: optional(&event.source_system),
        event_version: event.event_version,
        trace_id: optional(&event.trace_id),
        entity_type: &event.entity_type,
        entity_id: &event.entity_id,
        tags: &event.tags,
        event_type: optional(&event.event_type),
        _header_members: &event.header_members,
    };
    let mut line = Vec::with_capacity(256 + event.size());
    // Writing text and numbers to memory cannot fail.
    let _ = serde_json::to_writer(&mut line, &header);
    line.pop();
    String::from_utf8(line).unwrap_or_default() + r#","payload":"# + &payload(&event.payload) + "}"
}

/// All but the payload, which is JSON already.
#[derive(Serialize)]
struct Written<'a> {
    position: i64,
    _version: i64,
    record_time: String,
    _supersedes: Option<i64>,
    event_id: &'a str,
    business_time: String,
    global_sequence: i64,
    shard_sequence: i32,
    source_system: Option<&'a str>,
    event_version: i32,
    trace_id: Option<&'a str>,
    entity_type: &'a str,
    entity_id: &'a str,
    tags: &'a BTreeMap<String, String>,
    event_type: Option<&'a str>,
    #[serde(skip_serializing_if = "<[String]>::is_empty")]
    _header_members: &'a [String],
}

/// As JSON on one line.
pub fn payload(payload: &Payload) -> Cow<'_, str> {
    match payload {
        Payload::Empty => "null".into(),
        // In valid JSON a line break can only be white space.
        Payload::Json(text) if text.bytes().min() < Some(b' ') => {
            text.replace(['\n', '\r'], " ").into()
        }
        Payload::Json(text) => text.into(),
        Payload::Protobuf { type_url, bytes } => protobuf_payload(type_url, bytes).into(),
    }
}

pub fn protobuf_payload(type_url: &str, bytes: &[u8]) -> String {
    format!(r#"{{"@type":{},"@bytes":"{}"}}"#, json::string(type_url), BASE64.encode(bytes))
}

/// Whether an object has what every event in this form has.
pub fn is_event(members: &[Member<'_>]) -> bool {
    ["entity_id", "business_time"]
        .iter()
        .all(|name| members.iter().any(|member| member.name == *name))
}

/// Reads an event. Its id and entity type may be empty.
pub fn read(members: &[Member<'_>], times: &TimeReader) -> Result<Event> {
    let is_known = |member: &&Member<'_>| {
        READ.contains(&&*member.name) || ADDED_BY_A_STORE.contains(&&*member.name)
    };
    if let Some(unknown) = members.iter().find(|member| !is_known(member)) {
        return Err(Error::invalid(format!(
            "an event has no key {}; its own data goes inside 'payload'. {}",
            names::quote(&unknown.name),
            names::alternatives(&unknown.name, "keys", READ.into_iter())
        )));
    }
    let member = |name: &str| {
        members
            .iter()
            .rfind(|member| member.name == name)
            .filter(|member| member.value != Json::Null)
    };
    let text = |name: &str| match member(name).map(|member| &member.value) {
        Some(Json::Array(_) | Json::Object(_)) => {
            Err(Error::invalid(format!("{name} must be text")))
        }
        value => Ok(value.map_or("", Json::text)),
    };
    let time = member("business_time")
        .ok_or_else(|| Error::invalid("business_time is missing"))?
        .value
        .text();
    let time = times
        .read(time)
        .map_err(|problem| Error::invalid(problem.describe(time)).at("business_time"))?;
    Ok(Event {
        event_id: text("event_id")?.to_owned(),
        event_type: text("event_type")?.to_owned(),
        source_system: text("source_system")?.to_owned(),
        trace_id: text("trace_id")?.to_owned(),
        global_sequence: whole_number("global_sequence", text("global_sequence")?)?,
        shard_sequence: whole_number("shard_sequence", text("shard_sequence")?)?,
        event_version: whole_number("event_version", text("event_version")?)?,
        tags: member("tags").map_or_else(|| Ok(BTreeMap::new()), read_tags)?,
        payload: member("payload").map_or(Ok(Payload::Empty), read_payload)?,
        header_members: member("_header_members")
            .map_or(Ok(Vec::new()), |names| serde_json::from_str(names.raw))
            .map_err(|_| Error::invalid("_header_members must be an array of names"))?,
        ..Event::new(text("entity_type")?, text("entity_id")?, time)
    })
}

fn whole_number<T: FromStr + Default>(name: &str, text: &str) -> Result<T> {
    if text.is_empty() {
        return Ok(T::default());
    }
    let bits = size_of::<T>() * 8;
    text.parse().map_err(|_| {
        Error::invalid(format!(
            "{name}: {} is not a whole number of {bits} bits",
            names::quote(text)
        ))
    })
}

fn read_tags(tags: &Member<'_>) -> Result<BTreeMap<String, String>> {
    serde_json::from_str(tags.raw)
        .map_err(|_| Error::invalid("tags must be an object whose values are text"))
}

fn read_payload(payload: &Member<'_>) -> Result<Payload> {
    if payload.raw.contains("\"@bytes\"")
        && let Json::Object(text) = payload.value
        && let [type_url, bytes] = &json::members(text)?[..]
        && (&*type_url.name, &*bytes.name) == ("@type", "@bytes")
    {
        let bytes = BASE64
            .decode(bytes.value.text())
            .map_err(|error| Error::invalid(error).at("payload: @bytes is not base64"))?;
        return Ok(Payload::Protobuf { type_url: type_url.value.text().to_owned(), bytes });
    }
    Ok(Payload::Json(payload.raw.to_owned()))
}
