//! Reading the store at one version, from the archive and the log alike.

pub mod events;
pub mod logical;
pub mod scan;
mod shaped;
pub mod snapshot;
