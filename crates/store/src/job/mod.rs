//! A job is slow work that runs beside the writer.
//!
//! An import, a flush, a compaction and an erasure each prepare their files from a snapshot, while
//! appends go on. Then they take the writer, check that what came meanwhile does not matter to them,
//! and commit one short entry that names the files.
//!
//! ```text
//! imports                                  any number at once
//! flush.lock         a flush               one at a time
//! maintenance.lock   all that replaces files, publishes or removes them
//! reprise.lock       the writer            only for the length of one commit
//! ```
//!
//! The locks are taken from `maintenance.lock` over `flush.lock` to the writer, never the other way.

pub mod compact;
pub mod erase;
pub mod flush;
pub mod load;
pub mod maintain;
pub mod orphans;
mod rewrite;
pub mod schema;

use std::sync::Arc;

use reprise_model::Result;

use crate::Store;
use crate::folder::Handle;
use crate::staging::Job;

/// A job that is overtaken starts again. After this many tries it keeps the writer, so that it
/// ends.
pub const TRIES_BESIDE_WRITER: usize = 2;

impl Store {
    pub(crate) fn start_job(&self) -> Result<Arc<Job>> {
        self.write(|writer| writer.start_job())
    }

    pub(crate) fn lock(&self, name: &str) -> Result<Handle> {
        self.check_takes_writes()?;
        self.cache_folder().lock(name, &*self.on_wait)
    }
}
