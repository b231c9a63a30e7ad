//! This module converts events to and from their `replay.v1` Protobuf form.
//!
//! That form has only Protobuf payloads, so a JSON payload travels inside a `JsonPayload` message.

use prost::Message;
use prost_types::{Any, Timestamp};

use crate::batch::{Body, Header};
use crate::proto::{EventEnvelope, EventHeader, JsonPayload, Metadata, ReplayEvent};
use crate::type_url::JSON_PAYLOAD;
pub use crate::type_url::{default_event_type, message_name};
use crate::{
    BusinessTime, Error, Event, Payload, Position, RecordTime, Result, StoredEvent, Version,
};

const JSON_PAYLOAD_URL: &str = "type.googleapis.com/replay.v1.JsonPayload";

impl TryFrom<ReplayEvent> for Event {
    type Error = Error;

    fn try_from(message: ReplayEvent) -> Result<Self> {
        let header = message.header.unwrap_or_default();
        let metadata = message.metadata.unwrap_or_default();
        let business_time = business_time(&header)?;
        let mut header_members = Vec::new();
        let payload = match message.payload {
            None => Payload::Empty,
            Some(any) if is_json(&any) => {
                let json = JsonPayload::decode(&any.value[..])
                    .map_err(|error| Error::invalid(error).at("payload"))?;
                header_members = json.header_members;
                Payload::Json(json.text)
            }
            Some(any) => Payload::Protobuf { type_url: any.type_url, bytes: any.value },
        };
        Ok(Self {
            event_id: header.event_id,
            entity_type: metadata.entity_type,
            entity_id: metadata.entity_id,
            event_type: metadata.event_type,
            business_time,
            global_sequence: header.global_sequence,
            shard_sequence: header.shard_sequence,
            source_system: header.source_system,
            event_version: header.event_version,
            trace_id: header.trace_id,
            tags: metadata.tags,
            payload,
            expected_sequence: None,
            header_members,
        })
    }
}

fn business_time(header: &EventHeader) -> Result<BusinessTime> {
    let time = header.business_time.ok_or_else(|| Error::invalid("business_time is required"))?;
    BusinessTime::from_unix(time.seconds, time.nanos as u32)
        .map_err(|error| error.at("business_time"))
}

fn is_json(payload: &Any) -> bool {
    payload.type_url == JSON_PAYLOAD_URL || message_name(&payload.type_url) == JSON_PAYLOAD
}

/// Decodes one `ReplayEvent` after another into the same memory, for the rows of a batch.
#[derive(Default)]
pub struct EventDecoder {
    message: ReplayEvent,
    json: JsonPayload,
}

impl EventDecoder {
    pub fn decode(&mut self, bytes: &[u8]) -> Result<(Header<'_>, Body<'_>)> {
        let Self { message, json } = self;
        if let Some(header) = &mut message.header {
            header.clear();
        }
        if let Some(metadata) = &mut message.metadata {
            metadata.clear();
        }
        message.payload = None;
        json.clear();
        message.merge(bytes).map_err(Error::invalid)?;
        let header = message.header.get_or_insert_default();
        let metadata = message.metadata.get_or_insert_default();
        let mut event_type = metadata.event_type.as_str();
        if let Some(any) = message.payload.as_ref().filter(|any| is_json(any)) {
            json.merge(&any.value[..]).map_err(|error| Error::invalid(error).at("payload"))?;
        }
        let body = match &message.payload {
            None => Body::Empty,
            Some(any) if is_json(any) => Body::Json(&json.text),
            Some(Any { type_url, value }) => {
                if event_type.is_empty() {
                    event_type = default_event_type(type_url);
                }
                Body::Protobuf { type_url, bytes: value }
            }
        };
        let header = Header {
            event_id: &header.event_id,
            event_type,
            source_system: &header.source_system,
            trace_id: &header.trace_id,
            global_sequence: header.global_sequence,
            shard_sequence: header.shard_sequence,
            event_version: header.event_version,
            tags: &metadata.tags,
            header_members: &json.header_members,
            ..Header::new(&metadata.entity_type, &metadata.entity_id, business_time(header)?)
        };
        Ok((header, body))
    }
}

impl From<Event> for ReplayEvent {
    fn from(event: Event) -> Self {
        let payload = match event.payload {
            Payload::Empty => None,
            Payload::Json(text) => Some(Any {
                type_url: JSON_PAYLOAD_URL.to_owned(),
                value: JsonPayload { text, header_members: event.header_members }.encode_to_vec(),
            }),
            Payload::Protobuf { type_url, bytes } => Some(Any { type_url, value: bytes }),
        };
        Self {
            header: Some(EventHeader {
                event_id: event.event_id,
                business_time: Some(timestamp(event.business_time)),
                global_sequence: event.global_sequence,
                shard_sequence: event.shard_sequence,
                source_system: event.source_system,
                event_version: event.event_version,
                trace_id: event.trace_id,
            }),
            metadata: Some(Metadata {
                entity_type: event.entity_type,
                entity_id: event.entity_id,
                tags: event.tags,
                event_type: event.event_type,
            }),
            payload,
        }
    }
}

impl From<StoredEvent> for EventEnvelope {
    fn from(stored: StoredEvent) -> Self {
        Self {
            position: stored.position.0,
            version: stored.version.0,
            record_time: Some(timestamp(stored.record_time.into())),
            event: Some(stored.event.into()),
            supersedes: stored.supersedes.unwrap_or_default().0,
            is_void: stored.is_void,
        }
    }
}

impl TryFrom<EventEnvelope> for StoredEvent {
    type Error = Error;

    fn try_from(envelope: EventEnvelope) -> Result<Self> {
        Ok(Self {
            position: Position(envelope.position),
            version: Version(envelope.version),
            record_time: record_time(envelope.record_time.unwrap_or_default())?,
            supersedes: (envelope.supersedes != 0).then_some(Position(envelope.supersedes)),
            is_void: envelope.is_void,
            event: envelope.event.unwrap_or_default().try_into()?,
        })
    }
}

pub fn record_time(time: Timestamp) -> Result<RecordTime> {
    BusinessTime::from_unix(time.seconds, time.nanos as u32)
        .map(|time| RecordTime::from_micros(time.micros()))
}

pub fn timestamp(time: BusinessTime) -> Timestamp {
    let (seconds, nanos) = time.to_unix();
    Timestamp { seconds, nanos: nanos as i32 }
}
