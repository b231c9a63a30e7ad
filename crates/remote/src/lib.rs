//! Internal to Reprise: use `reprise-db` instead.
//!
//! This crate has the clients for other systems: brokers and databases at an [`Address`], files at
//! a [`Location`], and webhooks.

mod address;
pub mod broker;
mod connection;
mod location;
pub mod mirror;
mod objects;
pub mod replication;
pub mod tls;
mod webhook;

pub use address::{Address, System};
pub use location::Location;
pub use objects::{Object, Objects};
pub use webhook::{Poster, Webhook};
