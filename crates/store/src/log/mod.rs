//! The log: the one place where a change becomes durable.
//!
//! Events, definitions, cursors, flushes, compactions and erasures are all [entries](entry). A log
//! only keeps their frames in order. What they mean is up to [`crate::state::State::apply`], and
//! whether one counts is up to [`entry::Logged::follows`].

pub mod change;
pub mod entry;
pub mod local;
pub mod mark;

use reprise_model::Result;

use self::mark::Mark;

/// The writing end of a log. All other calls come between [`Self::acquire`] and [`Self::release`].
pub trait Log: Send {
    /// Becomes the log's one writer, and returns the sequence number of its last entry. If that is
    /// not the caller's own, it must apply the log through it and take a higher epoch.
    fn acquire(&mut self, on_wait: &dyn Fn()) -> Result<u64>;

    /// The frames, of which the last has this sequence number, are durable when this returns.
    fn append(&mut self, frames: &[u8], sequence: u64) -> Result<()>;

    /// Shows what has been appended to other processes. No append is acknowledged before this.
    fn publish(&mut self) -> Result<Mark>;

    /// Makes it possible to drop the entries so far and keep the later ones.
    fn cut(&mut self) -> Result<()>;

    /// Durably notes that a checkpoint holds the entries through a cut. They may then be dropped.
    fn raise_trim_boundary(&mut self, checkpoint: u64) -> Result<()>;

    /// Finishes whatever it has put off.
    fn rest(&mut self) -> Result<()>;

    fn release(&mut self);
}
