//! The log is the one place where a change becomes durable.
//!
//! Events, definitions, cursors, flushes, compactions and erasures are all [entries](entry). A log
//! only keeps their frames in order. What they mean is up to [`crate::state::State::apply`], and
//! whether one counts is up to [`entry::Logged::follows`].

pub mod change;
pub mod entry;
pub mod link;
pub mod local;
pub mod mark;
