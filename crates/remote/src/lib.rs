//! Internal to Reprise: use `reprise-db` instead.
//!
//! Other people's servers: brokers and databases at an [`Address`], and files at a [`Location`].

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
