//! A body is stored as bytes, but most of the work on it needs text. This module tells text from
//! binary data, and gives a body its form in JSON.

use std::borrow::Cow;
use std::io::Read;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use reprise_model::limits;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

/// A body is written in JSON as a string if it is text, and otherwise as `{"base64": …}`.
#[derive(Clone, Debug, Default)]
pub struct Body(pub Vec<u8>);

#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum Written<'a> {
    Text(Cow<'a, str>),
    Bytes { base64: String },
}

/// Returns the bytes as text if they are UTF-8 and have no control characters but white space.
pub fn as_text(bytes: &[u8]) -> Option<&str> {
    let is_plain = |byte: &u8| *byte >= b' ' || byte.is_ascii_whitespace();
    std::str::from_utf8(bytes).ok().filter(|_| bytes.iter().all(is_plain))
}

pub(super) fn text_or_hash(bytes: &[u8]) -> String {
    match as_text(bytes).filter(|text| text.len() <= limits::RECORDED_BODY_BYTES) {
        Some(text) => text.to_owned(),
        None => format!("<{} bytes, hash {}>", bytes.len(), &blake3::hash(bytes).to_hex()[..32]),
    }
}

/// Reads to the end, but gives up beyond the limit of a call, since a small body can decompress to
/// a huge one.
pub(super) fn read_within_limit(reader: impl Read) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    reader.take(limits::CALL_BYTES as u64 + 1).read_to_end(&mut bytes).ok()?;
    (bytes.len() <= limits::CALL_BYTES).then_some(bytes)
}

impl Serialize for Body {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        as_text(&self.0)
            .map_or_else(
                || Written::Bytes { base64: BASE64.encode(&self.0) },
                |text| Written::Text(text.into()),
            )
            .serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Body {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match Written::deserialize(deserializer)? {
            Written::Text(text) => Ok(Self(text.into_owned().into_bytes())),
            Written::Bytes { base64 } => BASE64.decode(base64).map(Self).map_err(de::Error::custom),
        }
    }
}
