//! A client for a Reprise server, for programs that run on Tokio.
//!
//! Everything starts from a [`Client`]. It gives events ids before it sends them, so its retries
//! never store an event twice. `examples/producer.rs` sends a Protobuf payload.
//!
//! The messages in [`proto`] may gain fields: build them with `..Default::default()`.

#![warn(missing_docs)]

mod client;
mod connection;
mod producer;
#[doc(hidden)]
pub mod service;
mod subscription;

pub use client::Client;
pub use connection::Options;
pub use producer::{Pending, Producer};
pub use reprise_model::{
    BusinessTime, Error, ErrorKind, Event, Payload, Position, RecordTime, Result, StoredEvent,
    Version, proto,
};
pub use subscription::Subscription;
