//! A broker's message has a key, headers and a place besides its value. Its event keeps those in
//! tags, so that a replay can send the message as it came.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt::{self, Display};

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use xxhash_rust::xxh3::xxh3_64_with_seed;

/// Tags that start so are no part of an event's content, as a redelivery has other ones.
pub const BROKER_TAGS: &str = "broker.";
const HEADER: TagNames = TagNames { text: "broker.header.", base64: "broker.header_base64." };
const KEY: TagNames = TagNames { text: "broker.key", base64: "broker.key_base64" };
const FRAMING: &str = "broker.framing_base64";

/// A tag holds only text, so bytes that are not UTF-8 go to a tag of another name, in base64.
struct TagNames {
    text: &'static str,
    base64: &'static str,
}

/// Each partition has the offset of the next message to read.
pub type Offsets = BTreeMap<i32, Offset>;
/// Each partition has the mark of the last message that was read.
pub type Marks = BTreeMap<i32, Mark>;

/// A mark shows whether an offset still has the same message, and so whether the topic is the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mark {
    pub offset: Offset,
    hash: u64,
}

/// An offset is a message's place in its partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Offset {
    Number(i64),
    /// Pulsar names a message by a ledger, an entry of it, and an index in that entry's batch.
    Id(i64, i64, i32),
}

impl Offset {
    /// Returns the lowest offset after this one.
    pub fn next(self) -> Self {
        match self {
            Self::Number(number) => Self::Number(number + 1),
            Self::Id(ledger, entry, index) => Self::Id(ledger, entry, index + 1),
        }
    }

    pub fn number(self) -> Option<i64> {
        if let Self::Number(number) = self { Some(number) } else { None }
    }
}

impl Default for Offset {
    fn default() -> Self {
        Self::Number(0)
    }
}

impl Display for Offset {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Number(number) => write!(f, "{number}"),
            Self::Id(ledger, entry, index) => write!(f, "{ledger}:{entry}:{index}"),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Message {
    pub partition: i32,
    pub offset: Offset,
    pub time_millis: Option<i64>,
    pub key: Option<Blob>,
    pub headers: BTreeMap<String, Blob>,
    /// A tombstone has no value.
    pub value: Option<Blob>,
}

/// A blob's bytes are written as base64 in JSON.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Blob(pub Vec<u8>);

impl Blob {
    pub fn text(&self) -> Option<&str> {
        std::str::from_utf8(&self.0).ok()
    }

    pub fn base64(&self) -> String {
        BASE64.encode(&self.0)
    }

    fn tag(&self, names: TagNames) -> (Cow<'_, str>, Cow<'_, str>) {
        match self.text() {
            Some(text) => (names.text.into(), text.into()),
            None => (names.base64.into(), self.base64().into()),
        }
    }
}

impl From<&str> for Blob {
    fn from(text: &str) -> Self {
        Self(text.into())
    }
}

impl Serialize for Blob {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.base64())
    }
}

impl<'de> Deserialize<'de> for Blob {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = String::deserialize(deserializer)?;
        BASE64.decode(text).map(Self).map_err(serde::de::Error::custom)
    }
}

impl Message {
    pub fn size(&self) -> usize {
        let headers = self.headers.iter().map(|(name, value)| name.len() + value.0.len());
        let blobs = self.key.iter().chain(&self.value).map(|blob| blob.0.len());
        size_of::<Self>() + headers.chain(blobs).sum::<usize>()
    }

    pub fn mark(&self) -> Mark {
        let seed = self.time_millis.unwrap_or_default() as u64;
        let parts = self.key.iter().chain(&self.value);
        let hash = parts.fold(seed, |seed, part| xxh3_64_with_seed(&part.0, seed));
        Mark { offset: self.offset, hash }
    }

    /// Makes the tags for this message's events. `framing` is what stood before the payload.
    pub fn tags<'a>(&'a self, topic: &'a str, framing: &[u8]) -> Vec<(Cow<'a, str>, Cow<'a, str>)> {
        let mut tags = Vec::with_capacity(5 + self.headers.len());
        if !framing.is_empty() {
            tags.push((FRAMING.into(), BASE64.encode(framing).into()));
        }
        for (name, value) in &self.headers {
            let (prefix, value) = value.tag(HEADER);
            tags.push((prefix + name.as_str(), value));
        }
        if let Some(key) = &self.key {
            tags.push(key.tag(KEY));
        }
        tags.push(("broker.offset".into(), self.offset.to_string().into()));
        tags.push(("broker.partition".into(), self.partition.to_string().into()));
        tags.push(("broker.topic".into(), topic.into()));
        tags
    }

    /// Rebuilds a message from a payload and its event's tags, with the framing and the headers
    /// that it came with.
    pub fn as_it_came(payload: Vec<u8>, tags: &BTreeMap<String, String>) -> Self {
        let header = |(name, value): (&String, &String)| match name.strip_prefix(HEADER.text) {
            Some(name) => Some((name.to_owned(), value.as_str().into())),
            None => Some((
                name.strip_prefix(HEADER.base64)?.to_owned(),
                Blob(BASE64.decode(value).ok()?),
            )),
        };
        let value = match tags.get(FRAMING).and_then(|framing| BASE64.decode(framing).ok()) {
            Some(framing) => [framing, payload].concat(),
            None => payload,
        };
        Self {
            headers: tags.iter().filter_map(header).collect(),
            value: (!value.is_empty()).then_some(Blob(value)),
            ..Self::default()
        }
    }
}
