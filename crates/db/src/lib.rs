//! Reprise as a library: record business events in an immutable log, read any entity at any
//! moment on either clock, and replay them.
//!
//! Everything starts from a [`Database`]. Its calls block, it can be shared between threads, and
//! other processes may use the same folder at the same time. `examples/orders.rs` opens a store,
//! appends, subscribes and queries.

#![warn(missing_docs)]

#[doc(hidden)]
mod allowed;
mod care;
#[doc(hidden)]
mod connectors;
mod database;
mod entity;
mod erase;
#[doc(hidden)]
mod export;
mod external;
mod import;
mod inspect;
mod remote_archive;
mod replay;
mod rows;
#[doc(hidden)]
pub mod service;
mod sql;
mod subscription;
mod tasks;
mod views;
mod workers;
mod writer;

pub use care::{CheckOptions, Checked, Problem};
pub use database::{Database, Observer};
pub use erase::{Erased, Erasure};
pub use import::{ImportOptions, Imported};
pub use replay::{Replay, ReplayOptions};
pub use reprise_connect::Mapping;
pub use reprise_model::{
    BusinessTime, Error, ErrorKind, Event, EventFilter, OnConflict, Payload, Position, RecordTime,
    Result, StoredEvent, Version, Zone, proto,
};
pub use reprise_query::{ColumnType, Value};
pub use reprise_replay::{Order, Pace, Selection, Summary};
pub use reprise_store::{Answer, Copied, Maintained, Maintenance, Outcome, Receipt, Registered};
pub use rows::Rows;
pub use sql::{QueryOptions, Script};
pub use subscription::{Cursor, Subscription};
