//! Logs in standard formats need no mapping. Each reader turns its format into JSON objects: flat
//! ones that a default mapping fits (`access`, `xes`), or events in their own form (`otlp`,
//! `ocel`).

pub mod access;
pub mod ocel;
pub mod otlp;
pub mod xes;
pub mod xml;

use reprise_model::Result;
use reprise_model::json::{self, Json};

use crate::read::{Record, Records};

/// A format's default mapping fills in what the flags leave open.
pub struct DefaultMapping {
    pub entity_type: &'static str,
    pub entity_id: &'static str,
    pub time: &'static str,
    pub event_type: &'static str,
}

/// Returns the first key of the JSON object that a text starts with.
fn first_key(start: &[u8]) -> Option<&[u8]> {
    let key =
        start.trim_ascii_start().strip_prefix(b"{")?.trim_ascii_start().strip_prefix(b"\"")?;
    Some(&key[..memchr::memchr(b'"', key)?])
}

/// Writes text as a JSON number if it is one, and else as a string.
fn number_or_text(text: &str) -> String {
    match Json::parse(text) {
        Ok(Json::Number(number)) => number.to_owned(),
        _ => json::string(text),
    }
}

fn truth_or_text(text: &str) -> String {
    match text.trim().to_ascii_lowercase().as_str() {
        "true" | "1" => "true".to_owned(),
        "false" | "0" => "false".to_owned(),
        _ => json::string(text),
    }
}

/// Turns the objects of each part of a file into one series of records.
fn flattened(parts: impl Iterator<Item = Result<Vec<String>>> + Send + 'static) -> Records {
    Box::new(parts.flat_map(|part| match part {
        Ok(objects) => objects.into_iter().map(|object| Ok(Record::new(object, None))).collect(),
        Err(error) => vec![Err(error)],
    }))
}
