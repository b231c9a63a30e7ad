//! Reprise as a library: record business events in an immutable log, read any entity at any
//! moment on either clock, and replay them.
//!
//! Everything starts from a [`Database`]. Its calls block, it can be shared between threads, and
//! other processes may use the same folder at the same time. `examples/orders.rs` opens a store,
//! appends, subscribes and queries.
//!
//! Options may gain fields: start from their `default()`, and set those that you need.

#![warn(missing_docs)]

mod captured;
mod care;
mod connectors;
mod database;
mod entity;
mod erase;
mod export;
mod external;
mod import;
mod read_ahead;
mod remote_archive;
mod replay;
mod rows;
#[doc(hidden)]
pub mod service;
mod sql;
mod statements;
mod subscription;
mod tasks;
mod views;
mod writer;

pub use care::{CheckOptions, Checked, Problem};
pub use database::{Database, Observer};
pub use erase::{Erased, Erasure};
pub use import::{ImportOptions, Imported};
pub use replay::{Replay, ReplayOptions};
pub use reprise_connect::Mapping;
pub use reprise_model::{
    BusinessTime, Error, ErrorKind, Event, EventFilter, OnConflict, Payload, Position, RecordTime,
    Result, StoredEvent, Version, Zone,
};
pub use reprise_query::{ColumnType, Value};
pub use reprise_replay::{Order, Pace, Selection, Summary};
pub use reprise_store::{Answer, Copied, Maintained, Maintenance, Outcome, Receipt, Registered};
pub use rows::Rows;
pub use sql::QueryOptions;
pub use subscription::{Cursor, Subscription};
