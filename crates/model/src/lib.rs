//! Internal to Reprise: use `reprise-db` instead.
//!
//! This crate has the types that every other crate shares: events, the two kinds of time, payload
//! fields and the rules of an entity type. Nothing here reads or writes a file.

pub mod backoff;
pub mod batch;
pub mod bucket;
pub mod calls;
pub mod captured;
pub mod clock;
pub mod connector;
pub mod consumer;
pub mod content;
pub mod declared_type;
pub mod definition;
mod error;
mod event;
pub mod event_json;
pub mod external;
pub mod fields;
pub mod json;
pub mod limits;
pub mod message;
pub mod names;
pub mod redaction;
pub mod redefinition;
pub mod replica;
pub mod restriction;
pub mod schema;
mod sequence;
pub mod shared_log;
pub mod table_name;
mod time;
pub mod time_text;
mod type_url;
pub mod value;
pub mod wire;

pub use consumer::EventFilter;
pub use error::{Error, ErrorKind, Result, innermost_cause, is_fault_of_events};
pub use event::{Event, OnConflict, Payload, StoredEvent};
pub use sequence::{KnownAt, Position, Version};
pub use time::{BusinessTime, RecordTime, Zone, time_in_parts};

/// These are the `replay.v1` Protobuf messages.
pub mod proto {
    include!(concat!(env!("OUT_DIR"), "/replay.v1.rs"));

    /// This `FileDescriptorSet` describes the messages and the service.
    pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));
}
