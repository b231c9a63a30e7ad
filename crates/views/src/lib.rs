//! This crate is internal to Reprise. Use `reprise-db` instead.
//!
//! It keeps materialized views. DataFusion plans a view's query, [`plan`] turns that into
//! [`operators`], and an [`instance`] feeds them the log in position order:
//!
//! ```text
//! log --> feed --> watermarks --> operators --> results: rows, late events, errors, changelog
//!                                     |
//!                                   spines and a sorted map --> runs on disk --> state snapshots
//! ```
//!
//! An insert, a correction and a delete are one thing: a row with a weight. Everything is a function
//! of a prefix of the log, whatever the batches were, so all files here are caches.

mod advance;
mod bytes;
mod catch_up;
mod changelog;
mod changes;
mod check;
mod chunks;
mod codec;
mod define;
mod failures;
mod feed;
mod fingerprint;
mod following;
mod instance;
mod jumps;
mod lateness;
mod listing;
mod live;
mod operators;
mod options;
mod parallel;
mod periods;
mod plan;
mod results;
mod rows;
mod snapshots;
mod state;
mod status;
mod tables;
mod trial;
mod views;
mod watermark;

pub use check::Damage;
pub use define::Built;
pub use options::add_defaults;
pub use trial::{Effect, Trial};
pub use views::{Views, no_such_view};
