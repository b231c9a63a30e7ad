//! Reading the store at one version, from the archive and the log alike.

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
