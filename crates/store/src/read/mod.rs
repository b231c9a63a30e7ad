//! Reads the store at one version, from the archive and the memtable alike.
//!
//! A [`snapshot`] fixes the version. A reader describes what it wants with a [`request`], [`scan`]
//! plans and reads that, and [`logical`] turns the stored columns into those that the reader sees.

pub mod branches;
pub mod cache;
pub mod chains;
mod declared;
pub mod events;
pub mod logical;
mod lookup;
mod parts;
pub mod periods;
pub mod request;
mod restricted;
mod rule;
pub mod scan;
mod shaped;
pub mod snapshot;
pub mod system_tables;
mod verify;
