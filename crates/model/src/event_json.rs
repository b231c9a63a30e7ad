//! In JSON, an event is one flat object whose keys are the column names of `events`.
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

const KEYS: [&str; 13] = [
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
/// The store that wrote a line added these keys. They are ignored, as the store that reads it adds
/// its own.
const ADDED_BY_A_STORE: [&str; 4] = ["position", "_version", "record_time", "_supersedes"];

/// Writes an event on one line.
pub fn write(stored: &StoredEvent, zone: &Zone) -> String {
    let event = &stored.event;
    let line = Line {
        position: stored.position.0,
        version: stored.version.0,
        record_time: &zone.format(stored.record_time),
        supersedes: stored.supersedes.map(|position| position.0),
        event_id: &event.event_id,
        business_time: &zone.format(event.business_time),
        global_sequence: event.global_sequence,
        shard_sequence: event.shard_sequence,
        source_system: &event.source_system,
        event_version: event.event_version,
        trace_id: &event.trace_id,
        entity_type: &event.entity_type,
        entity_id: &event.entity_id,
        tags: event.tags.iter().map(|(name, value)| (name.as_str(), value.as_str())),
        event_type: &event.event_type,
        header_members: &event.header_members,
        payload: &payload(&event.payload),
    };
    let mut bytes = Vec::with_capacity(384 + event.size());
    line.write(&mut bytes);
    String::from_utf8(bytes).unwrap_or_default()
}

/// A line borrows an event's parts from wherever they are held. An empty text is one that the event
/// lacks.
pub struct Line<'a, T> {
    pub position: i64,
    pub version: i64,
    /// Both times are as [`Zone::format`] gives them, which needs no escaping.
    pub record_time: &'a str,
    pub supersedes: Option<i64>,
    pub event_id: &'a str,
    pub business_time: &'a str,
    pub global_sequence: i64,
    pub shard_sequence: i32,
    pub source_system: &'a str,
    pub event_version: i32,
    pub trace_id: &'a str,
    pub entity_type: &'a str,
    pub entity_id: &'a str,
    pub tags: T,
    pub event_type: &'a str,
    pub header_members: &'a [String],
    /// The payload is JSON on one line.
    pub payload: &'a str,
}

impl<'a, T: Iterator<Item = (&'a str, &'a str)>> Line<'a, T> {
    #[inline]
    pub fn write(self, bytes: &mut Vec<u8>) {
        #[inline(always)]
        fn member(bytes: &mut Vec<u8>, start: &str, value: impl Serialize) {
            bytes.extend_from_slice(start.as_bytes());
            // Writing text and numbers to memory cannot fail.
            let _ = serde_json::to_writer(bytes, &value);
        }
        #[inline(always)]
        fn plain<const N: usize>(bytes: &mut Vec<u8>, parts: [&str; N]) {
            for part in parts {
                bytes.extend_from_slice(part.as_bytes());
            }
        }
        let optional = |text: &'a str| Some(text).filter(|text| !text.is_empty());
        member(bytes, r#"{"position":"#, self.position);
        member(bytes, r#","_version":"#, self.version);
        plain(bytes, [r#","record_time":""#, self.record_time]);
        member(bytes, r#"","_supersedes":"#, self.supersedes);
        member(bytes, r#","event_id":"#, self.event_id);
        plain(bytes, [r#","business_time":""#, self.business_time]);
        member(bytes, r#"","global_sequence":"#, self.global_sequence);
        member(bytes, r#","shard_sequence":"#, self.shard_sequence);
        member(bytes, r#","source_system":"#, optional(self.source_system));
        member(bytes, r#","event_version":"#, self.event_version);
        member(bytes, r#","trace_id":"#, optional(self.trace_id));
        member(bytes, r#","entity_type":"#, self.entity_type);
        member(bytes, r#","entity_id":"#, self.entity_id);
        plain(bytes, [r#","tags":{"#]);
        for (number, (name, value)) in self.tags.enumerate() {
            member(bytes, if number == 0 { "" } else { "," }, name);
            member(bytes, ":", value);
        }
        member(bytes, r#"},"event_type":"#, optional(self.event_type));
        if !self.header_members.is_empty() {
            member(bytes, r#","_header_members":"#, self.header_members);
        }
        plain(bytes, [r#","payload":"#, self.payload, "}"]);
    }
}

/// Writes a payload as JSON on one line.
pub fn payload(payload: &Payload) -> Cow<'_, str> {
    match payload {
        Payload::Empty => "null".into(),
        Payload::Json(text) => on_one_line(text),
        Payload::Protobuf { type_url, bytes } => protobuf_payload(type_url, bytes).into(),
    }
}

/// Replaces line breaks with spaces. In valid JSON a line break can only be white space.
pub fn on_one_line(json: &str) -> Cow<'_, str> {
    let has_controls = json.bytes().fold(false, |found, byte| found | (byte < b' '));
    if has_controls { json.replace(['\n', '\r'], " ").into() } else { json.into() }
}

pub fn protobuf_payload(type_url: &str, bytes: &[u8]) -> String {
    format!(r#"{{"@type":{},"@bytes":"{}"}}"#, json::string(type_url), BASE64.encode(bytes))
}

/// Says whether an object has the keys that every event in this form has.
pub fn is_event(members: &[Member<'_>]) -> bool {
    ["entity_id", "business_time"]
        .iter()
        .all(|name| members.iter().any(|member| member.name == *name))
}

/// Reads an event. Its id and entity type may be empty.
pub fn read(members: &[Member<'_>], times: &TimeReader) -> Result<Event> {
    let is_known = |member: &&Member<'_>| {
        KEYS.contains(&&*member.name) || ADDED_BY_A_STORE.contains(&&*member.name)
    };
    if let Some(unknown) = members.iter().find(|member| !is_known(member)) {
        return Err(Error::invalid(format!(
            "an event has no key {}; its own data goes inside 'payload'. {}",
            names::quote(&unknown.name),
            names::alternatives(&unknown.name, "keys", KEYS.into_iter())
        )));
    }
    let member = |name: &str| json::member(members, name);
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
