//! A row of a batch is made from a header and a body. This module checks the header's limits, and
//! hashes the two into the row's content hash.

use std::collections::BTreeMap;

use xxhash_rust::xxh3::xxh3_64;

use crate::message::BROKER_TAGS;
use crate::type_url::default_event_type;
use crate::{BusinessTime, Error, Event, Payload, RecordTime, Result, captured, content, limits};

/// A header borrows everything about an event but its payload.
#[derive(Clone, Copy)]
pub struct Header<'a> {
    pub event_id: &'a str,
    /// The id is made from the row's values, so identical rows still have to be told apart.
    pub has_derived_id: bool,
    /// The clocks showed the event's local time twice, and nothing says which is meant. The first
    /// release took the first, so the row may repeat a stored event, but it must not become a new
    /// one.
    pub has_repeated_time: bool,
    pub entity_type: &'a str,
    pub entity_id: &'a str,
    pub event_type: &'a str,
    pub source_system: &'a str,
    pub trace_id: &'a str,
    pub business_time: BusinessTime,
    pub global_sequence: i64,
    pub shard_sequence: i32,
    pub event_version: i32,
    pub tags: &'a BTreeMap<String, String>,
    pub expected_sequence: Option<i32>,
    /// See [`Event::header_members`].
    pub header_members: &'a [String],
    /// An older system recorded the event at this time.
    pub record_time: Option<RecordTime>,
    /// This is the event's place in its file or its append, counted from 1.
    pub line: u64,
}

impl<'a> Header<'a> {
    pub fn new(entity_type: &'a str, entity_id: &'a str, business_time: BusinessTime) -> Self {
        static NO_TAGS: BTreeMap<String, String> = BTreeMap::new();
        Self {
            event_id: "",
            has_derived_id: false,
            has_repeated_time: false,
            entity_type,
            entity_id,
            event_type: "",
            source_system: "",
            trace_id: "",
            business_time,
            global_sequence: 0,
            shard_sequence: 0,
            event_version: 0,
            tags: &NO_TAGS,
            expected_sequence: None,
            header_members: &[],
            record_time: None,
            line: 0,
        }
    }

    pub fn of_event(event: &'a Event, line: u64) -> Self {
        Self {
            event_id: &event.event_id,
            event_type: match &event.payload {
                Payload::Protobuf { type_url, .. } if event.event_type.is_empty() => {
                    default_event_type(type_url)
                }
                _ => &event.event_type,
            },
            source_system: &event.source_system,
            trace_id: &event.trace_id,
            global_sequence: event.global_sequence,
            shard_sequence: event.shard_sequence,
            event_version: event.event_version,
            tags: &event.tags,
            expected_sequence: event.expected_sequence,
            header_members: &event.header_members,
            line,
            ..Self::new(&event.entity_type, &event.entity_id, event.business_time)
        }
    }

    /// Nearly every header is far from every limit, and a few comparisons show that.
    #[inline(always)]
    pub(super) fn check(&self) -> Result<()> {
        let ids = [self.entity_type, self.entity_id, self.event_id].map(str::len);
        let others = [self.event_type, self.source_system, self.trace_id].map(str::len);
        let is_plain = !ids.contains(&0)
            && ids.iter().chain(&others).sum::<usize>() <= limits::NAME_BYTES
            && self.header_members.is_empty()
            && self.tags.is_empty();
        if is_plain { Ok(()) } else { self.check_each() }
    }

    #[inline(never)]
    fn check_each(self) -> Result<()> {
        let texts = [
            ("entity_type", self.entity_type),
            ("entity_id", self.entity_id),
            ("event_id", self.event_id),
            ("event_type", self.event_type),
            ("source_system", self.source_system),
            ("trace_id", self.trace_id),
        ];
        if let Some((name, _)) = texts[..3].iter().find(|(_, text)| text.is_empty()) {
            return Err(Error::invalid(format!("{name} is empty")));
        }
        for (name, text) in texts {
            check_size(name, text.len(), limits::NAME_BYTES)?;
        }
        if self.header_members.len() > limits::FIELDS {
            return Err(Error::invalid("_header_members has more names than a payload may have"));
        }
        let tag_bytes = self.tags.iter().map(|(name, value)| name.len() + value.len()).sum();
        check_size("tags", tag_bytes, limits::EVENT_BYTES)
    }
}

#[inline]
pub(super) fn check_size(what: &str, bytes: usize, limit: usize) -> Result<()> {
    if bytes > limit { Err(too_large(what, bytes, limit)) } else { Ok(()) }
}

#[cold]
fn too_large(what: &str, bytes: usize, limit: usize) -> Error {
    Error::invalid(format!("{what} has {bytes} bytes, and the limit is {limit}"))
}

/// Computes [`super::Keys::content`] for an event whose payload has this hash.
#[inline(always)]
pub fn content_hash(header: &Header<'_>, payload_hash: u128, scratch: &mut Vec<u8>) -> u64 {
    let tags = header.tags.iter().map(|(name, value)| (name.as_str(), value.as_str()));
    hash(header, tags, payload_hash, scratch)
}

/// The tags are given apart from the header, in the order of their names.
#[inline(always)]
pub(super) fn hash<'a>(
    header: &Header<'_>,
    tags: impl Iterator<Item = (&'a str, &'a str)>,
    payload_hash: u128,
    scratch: &mut Vec<u8>,
) -> u64 {
    let mut fixed = [0; 30];
    fixed[..16].copy_from_slice(&payload_hash.to_le_bytes());
    fixed[16..24].copy_from_slice(&header.business_time.micros().to_le_bytes());
    fixed[24..26].copy_from_slice(&header.business_time.extra_nanos().to_le_bytes());
    fixed[26..].copy_from_slice(&header.event_version.to_le_bytes());
    scratch.clear();
    scratch.extend_from_slice(&fixed);
    let mut add = |text: &str| {
        if !text.is_empty() {
            scratch.extend_from_slice(text.as_bytes());
        }
        // No text holds this byte, so it keeps neighbours apart.
        scratch.push(0xff);
    };
    add(header.entity_id);
    add(header.event_type);
    add(header.source_system);
    add(header.trace_id);
    for (name, value) in tags {
        if !name.starts_with(BROKER_TAGS) && !name.starts_with(captured::TAGS) {
            add(name);
            add(value);
        }
    }
    xxh3_64(scratch)
        .wrapping_add(content::of_sequences(header.global_sequence, header.shard_sequence))
}
