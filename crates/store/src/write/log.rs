//! The [`Log`] trait is what the writer needs of a log, whether that lies in the store's folder or
//! is shared.

use reprise_model::{Error, Result};

use crate::Store;
use crate::log::link::Link;
use crate::state::State;

/// What a writer goes on from, after entries that are not its own.
pub struct Resumed {
    pub state: State,
    pub writer_epoch: u64,
}

/// The writing end of a log, which is [local](super::local_log) or [shared](crate::shared). All other calls come
/// between [`Self::acquire`] and [`Self::release`].
pub trait Log: Send {
    /// Becomes the log's one writer. Returns `None` if `last` is still the log's last entry.
    fn acquire(&mut self, store: &Store, last: Option<Link>) -> Result<Option<Resumed>>;

    /// When this returns, the frames are durable, and readers get the state `after` them.
    fn append(&mut self, store: &Store, frames: &[u8], after: &State) -> Result<()>;

    /// Fails if another writer has taken over. An answer that rests on no new entry waits for this.
    fn confirm(&mut self) -> Result<()> {
        Ok(())
    }

    /// Makes it possible to drop the entries so far and keep the later ones, and says where those begin.
    fn cut(&mut self) -> Result<u64>;

    /// Durably notes that a checkpoint in the store's folder holds the entries through a cut.
    fn raise_trim_boundary(&mut self, _checkpoint: u64) -> Result<()> {
        Err(Error::bug("this log has no checkpoints in the store's folder"))
    }

    /// Finishes whatever it has put off.
    fn sync_deferred(&mut self) -> Result<()> {
        Ok(())
    }

    fn release(&mut self) {}
}
