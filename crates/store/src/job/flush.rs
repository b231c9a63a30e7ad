//! A flush writes the memtable to files, so that the log can drop its entries.
//!
//! It takes the writer three times, each for a moment: to cut the log, to commit the entry that
//! names its files, and to make its checkpoint the current one.

use std::sync::Arc;

use reprise_model::Result;

use crate::layout::FLUSH_LOCK;
use crate::log::change::Change;
use crate::log::entry::Entry;
use crate::log::local;
use crate::write::flush_files;
use crate::{Store, checkpoint};

impl Store {
    /// Flushes the memtable, and returns how many events have moved to the archive. Those of a
    /// branch are there already.
    pub fn flush(&self) -> Result<u64> {
        let _lock = self.lock(FLUSH_LOCK)?;
        self.on_line(None).flush_locked(false)
    }

    /// With `archives_versions`, all commits so far go to files, and none stays in the catalog.
    pub(super) fn flush_locked(&self, archives_versions: bool) -> Result<u64> {
        let started = self.write(|writer| {
            let current = self.current_checkpoint()?;
            let state = writer.snapshot().state;
            let is_done = state.memtable.unflushed().next().is_none()
                && current == state.catalog.flushed.sequence
                && (!archives_versions || state.catalog.recent_versions.is_empty());
            if is_done {
                return Ok(None);
            }
            if current == state.catalog.link.sequence {
                // A copied store starts with its memtable in a checkpoint, and the next needs another name.
                writer.commit(Entry::default())?;
            }
            let cut = writer.log().cut()?;
            Ok(Some((writer.start_job()?, writer.snapshot().state, current, cut)))
        })?;
        let Some((job, state, current, cut)) = started else { return Ok(0) };
        let mut flush = flush_files::prepare(&job, &state, archives_versions)?;
        flush.unpinned_through = self.oldest_pinned(current)?;
        let flush = Arc::new(flush);
        job.share_all()?;
        self.write(|writer| writer.finish_job(&job, None, vec![Change::Flush(flush.clone())]))?;
        if let Some(replica) = self.replica() {
            replica.checkpoint(&state, &flush, cut)?;
            return Ok(state.memtable.event_count());
        }
        let chain = checkpoint::write(&job.folder, &state, &flush, current)?;
        self.write(|writer| writer.log().raise_trim_boundary(flush.through.sequence))?;
        local::trim(&job.folder, flush.through.sequence)?;
        checkpoint::remove_others(&job.folder, &chain)?;
        Ok(state.memtable.event_count())
    }
}
