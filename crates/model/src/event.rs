//! A producer submits an [`Event`], and a reader gets it back as a [`StoredEvent`].
//!
//! These types own their values, and are for the public API. Inside Reprise, events travel as the
//! rows of a batch.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{BusinessTime, Position, RecordTime, Version};

/// An event is something that happened to an entity.
///
/// Text that is empty and numbers that are 0 count as not given.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Event {
    /// The id is unique within the entity type, so that a retry is stored once. If it is empty, the
    /// store makes one.
    pub event_id: String,
    /// This names the kind of entity, such as `orders`.
    pub entity_type: String,
    /// This names one entity of that kind.
    pub entity_id: String,
    /// This says what happened, such as `Paid`.
    pub event_type: String,
    /// This says when it happened.
    pub business_time: BusinessTime,
    /// This number orders events that have the same time. If it is 0, the store uses the position.
    pub global_sequence: i64,
    /// This number counts up within the entity. If it is 0, the store uses the entity's highest
    /// plus one.
    pub shard_sequence: i32,
    /// This names the producer.
    pub source_system: String,
    /// This is the version of the payload's schema.
    pub event_version: i32,
    /// This names the distributed trace that the event belongs to.
    pub trace_id: String,
    /// Tags are free labels. Who caused the event goes in `actor`.
    pub tags: BTreeMap<String, String>,
    /// The payload holds the event's own data.
    pub payload: Payload,
    /// The append fails unless this is the entity's highest `shard_sequence`, which is 0 for a new
    /// entity. It is not stored.
    pub expected_sequence: Option<i32>,
    /// These members of a JSON payload only repeat the header, and so they are not fields.
    #[doc(hidden)]
    pub header_members: Vec<String>,
}

impl Event {
    /// Makes an event with no id, type or payload.
    pub fn new(
        entity_type: impl Into<String>,
        entity_id: impl Into<String>,
        business_time: BusinessTime,
    ) -> Self {
        Self {
            event_id: String::new(),
            entity_type: entity_type.into(),
            entity_id: entity_id.into(),
            event_type: String::new(),
            business_time,
            global_sequence: 0,
            shard_sequence: 0,
            source_system: String::new(),
            event_version: 0,
            trace_id: String::new(),
            tags: BTreeMap::new(),
            payload: Payload::Empty,
            expected_sequence: None,
            header_members: Vec::new(),
        }
    }

    /// Sets [`Self::event_id`].
    pub fn with_id(self, event_id: impl Into<String>) -> Self {
        Self { event_id: event_id.into(), ..self }
    }

    /// Sets [`Self::event_type`].
    pub fn with_type(self, event_type: impl Into<String>) -> Self {
        Self { event_type: event_type.into(), ..self }
    }

    /// Sets a JSON payload. The members of an object become the entity's fields.
    pub fn with_json(self, text: impl Into<String>) -> Self {
        Self { payload: Payload::Json(text.into()), ..self }
    }

    /// Sets a Protobuf payload. Once its type is registered, its fields become the entity's.
    pub fn with_protobuf(self, type_url: impl Into<String>, bytes: impl Into<Vec<u8>>) -> Self {
        Self {
            payload: Payload::Protobuf { type_url: type_url.into(), bytes: bytes.into() },
            ..self
        }
    }

    /// Estimates how many bytes the event takes, in memory or in a message.
    #[doc(hidden)]
    pub fn size(&self) -> usize {
        let texts = [
            &self.event_id,
            &self.entity_type,
            &self.entity_id,
            &self.event_type,
            &self.source_system,
            &self.trace_id,
        ];
        let payload = match &self.payload {
            Payload::Empty => 0,
            Payload::Json(text) => text.len(),
            Payload::Protobuf { type_url, bytes } => type_url.len() + bytes.len(),
        };
        let tags = self.tags.iter().flat_map(|(name, value)| [name, value]);
        let texts = texts.into_iter().chain(tags).chain(&self.header_members);
        size_of::<Self>() + payload + texts.map(String::len).sum::<usize>()
    }

    /// Sets [`Self::expected_sequence`].
    pub fn expecting(self, shard_sequence: i32) -> Self {
        Self { expected_sequence: Some(shard_sequence), ..self }
    }
}

/// A payload is the body of an event. It is given back byte for byte.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Payload {
    /// The event has no body.
    Empty,
    /// The body is JSON text.
    Json(String),
    /// The body is a Protobuf message, as in `google.protobuf.Any`.
    Protobuf {
        /// The URL names the type, such as `type.googleapis.com/replay.v1.OrderStatusChanged`.
        type_url: String,
        /// These bytes are the encoded message.
        bytes: Vec<u8>,
    },
}

/// A stored event is an event with what the store added to it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct StoredEvent {
    /// This is the event's place in the log.
    pub position: Position,
    /// This commit stored the event.
    pub version: Version,
    /// The event was stored at this time.
    pub record_time: RecordTime,
    /// The event corrects or voids the one at this position.
    pub supersedes: Option<Position>,
    /// The event only cancels the one that it supersedes.
    pub is_void: bool,
    /// The event has its id and both sequences filled in.
    pub event: Event,
}

impl StoredEvent {
    #[doc(hidden)]
    pub fn new(
        position: Position,
        version: Version,
        record_time: RecordTime,
        event: Event,
    ) -> Self {
        Self { position, version, record_time, supersedes: None, is_void: false, event }
    }
}

/// This says what to do with an event whose id is already stored with other content.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum OnConflict {
    /// Store nothing of the append or the file.
    #[default]
    Fail,
    /// Leave that event out, and store the others.
    Reject,
    /// Store it as a correction, which supersedes the current event from this version on.
    Correct,
}
