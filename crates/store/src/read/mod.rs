//! Reading the store at one version, from the archive and the log alike.

pub mod cache;
mod declared;
pub mod events;
pub mod logical;
mod lookup;
mod rule;
pub mod scan;
mod shaped;
pub mod snapshot;
