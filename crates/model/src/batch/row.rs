//! A row of a batch is only an index, and reads each of its values from that value's column.

use serde::{Deserialize, Serialize, Serializer};

use super::{Cell, EventBatch, Header, StoredBody, header};
use crate::content::Key;
use crate::{BusinessTime, Payload, RecordTime};

#[derive(Clone, Copy)]
pub struct Row<'a> {
    pub(super) batch: &'a EventBatch,
    pub index: usize,
}

/// The order of the variants is part of the log's format.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Body<'a> {
    #[default]
    Empty,
    /// The row comes from a file, and has only cells.
    Cells,
    Json(&'a str),
    Protobuf {
        type_url: &'a str,
        #[serde(serialize_with = "as_bytes")]
        bytes: &'a [u8],
    },
}

impl<'a> Body<'a> {
    pub fn of(payload: &'a Payload) -> Self {
        match payload {
            Payload::Empty => Self::Empty,
            Payload::Json(text) => Self::Json(text),
            Payload::Protobuf { type_url, bytes } => Self::Protobuf { type_url, bytes },
        }
    }
}

/// Serde would otherwise write the bytes one by one.
fn as_bytes<S: Serializer>(bytes: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_bytes(bytes)
}

impl<'a> Row<'a> {
    pub fn batch(self) -> &'a EventBatch {
        self.batch
    }

    #[inline]
    pub fn id_key(self) -> Key {
        self.batch.columns.keys[self.index].id
    }

    #[inline]
    pub fn entity_key(self) -> Key {
        self.batch.columns.keys[self.index].entity
    }

    /// See [`super::Keys::content`].
    #[inline]
    pub fn content(self) -> u64 {
        self.batch.columns.keys[self.index].content
    }

    #[inline]
    pub fn event_id(self) -> &'a str {
        self.batch.text(self.batch.columns.event_ids[self.index])
    }

    /// Returns the index of the row's entity type in [`EventBatch::entity_types`].
    #[inline]
    pub fn type_number(self) -> usize {
        self.batch.columns.type_numbers.get(self.index) as usize
    }

    #[inline]
    pub fn entity_type(self) -> &'a str {
        &self.batch.entity_types[self.type_number()]
    }

    #[inline]
    pub fn entity_id(self) -> &'a str {
        self.batch.text(self.batch.columns.entity_ids[self.index])
    }

    #[inline]
    pub fn event_type(self) -> &'a str {
        self.batch.text(self.batch.columns.event_types.get(self.index))
    }

    #[inline]
    pub fn source_system(self) -> &'a str {
        self.batch.text(self.batch.columns.sources.get(self.index))
    }

    #[inline]
    pub fn trace_id(self) -> &'a str {
        self.batch.text(self.batch.columns.traces.get(self.index))
    }

    #[inline]
    pub fn business_time(self) -> BusinessTime {
        let columns = &self.batch.columns;
        BusinessTime::from_parts(columns.micros[self.index], columns.nanos.get(self.index))
    }

    #[inline]
    pub fn global_sequence(self) -> i64 {
        self.batch.columns.global_sequences.get(self.index)
    }

    #[inline]
    pub fn shard_sequence(self) -> i32 {
        self.batch.columns.shard_sequences.get(self.index)
    }

    #[inline]
    pub fn event_version(self) -> i32 {
        self.batch.columns.event_versions.get(self.index)
    }

    #[inline]
    pub fn expected_sequence(self) -> Option<i32> {
        self.batch.columns.expected_sequences.get(self.index)
    }

    /// See [`Header::record_time`].
    #[inline]
    pub fn record_time(self) -> Option<RecordTime> {
        self.batch.columns.record_times.get(self.index)
    }

    /// See [`Header::line`].
    #[inline]
    pub fn line(self) -> u64 {
        self.batch.columns.lines[self.index]
    }

    /// See [`Header::has_derived_id`].
    #[inline]
    pub fn has_derived_id(self) -> bool {
        self.batch.columns.derived_ids.get(self.index)
    }

    /// See [`Header::has_repeated_time`].
    #[inline]
    pub fn has_repeated_time(self) -> bool {
        self.batch.columns.repeated_times.get(self.index)
    }

    #[inline]
    pub fn body(self) -> Body<'a> {
        match self.batch.columns.bodies.get(self.index) {
            StoredBody::Cells => Body::Cells,
            StoredBody::Empty => Body::Empty,
            StoredBody::Json(text) => Body::Json(self.batch.text(text)),
            StoredBody::Protobuf { type_url, bytes } => Body::Protobuf {
                type_url: self.batch.text(type_url),
                bytes: &self.batch.bytes[bytes.range()],
            },
        }
    }

    #[inline]
    pub fn cells(self) -> &'a [Cell] {
        &self.batch.cells[self.batch.columns.cells[self.index].range()]
    }

    #[inline]
    pub fn tags(self) -> impl ExactSizeIterator<Item = (&'a str, &'a str)> + Clone {
        let tags = &self.batch.tags[self.batch.columns.tags.get(self.index).range()];
        tags.iter().map(|(name, value)| (self.batch.text(*name), self.batch.text(*value)))
    }

    pub fn tag(self, name: &str) -> Option<&'a str> {
        self.tags().find(|(other, _)| *other == name).map(|(_, value)| value)
    }

    /// Returns the indexes of those members of the JSON payload that are not fields.
    pub(super) fn header_members(self) -> &'a [u16] {
        &self.batch.header_members[self.batch.columns.header_members.get(self.index).range()]
    }

    /// Returns everything but the row's payload and its tags.
    pub(super) fn header(self) -> Header<'a> {
        Header {
            event_id: self.event_id(),
            has_derived_id: self.has_derived_id(),
            has_repeated_time: self.has_repeated_time(),
            event_type: self.event_type(),
            source_system: self.source_system(),
            trace_id: self.trace_id(),
            global_sequence: self.global_sequence(),
            shard_sequence: self.shard_sequence(),
            event_version: self.event_version(),
            expected_sequence: self.expected_sequence(),
            record_time: self.record_time(),
            line: self.line(),
            ..Header::new(self.entity_type(), self.entity_id(), self.business_time())
        }
    }

    /// Returns the content hash that the row would have with a payload of this hash.
    pub fn content_with(self, payload_hash: u128) -> u64 {
        header::hash(&self.header(), self.tags(), payload_hash, &mut Vec::new())
    }
}
