//! Several servers can share one store. Its log and its files lie on systems that are already
//! replicated.
//!
//! ```text
//! the shared log       records, each with a group of entries
//! the shared archive   cluster          which store and which log it belongs to
//!                      checkpoints/N    the catalog before the log's place N
//!                      archive/, index/ the files, under the names that they have in a folder
//! each server's disk   a cache
//! ```
//!
//! There is no consensus here, as the log has given the records their order. An entry counts only if
//! it chains to the last one that counts. So a server [takes over](Store::take_over) by appending an
//! entry with a higher epoch, and nothing that the former writer appends afterwards can chain.
//!
//! These rules keep that safe whatever a clock says, and however long a process sleeps:
//!
//! - A commit is acknowledged only once its entry is known to count.
//! - An answer that rests on no new entry waits for a look at the log's end.
//! - A file is in the archive before the entry that names it.
//! - A file is removed only if it was listed before such a look showed that nothing needs it.
//! - No job of an earlier term runs on a server when it takes over.

mod blocks;
mod bootstrap;
mod bucket_log;
mod checkpoints;
mod disk;
mod pins;
mod replica;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use reprise_model::bucket::Bucket;
use reprise_model::clock::Clock;
use reprise_model::shared_log::SharedLog;
use reprise_model::{Error, Result};

pub use self::bucket_log::BucketLog;
use self::disk::CachedDisk;
pub(crate) use self::replica::{Replica, Term};
use crate::disk::{Access, Disk, Lock};
use crate::folder::{Folder, Handle};
use crate::layout::{CACHE_MARKER, FLUSH_LOCK, FORMAT_FILE, MAINTENANCE_LOCK};
use crate::{Store, staging};

/// Where a shared store lies.
#[derive(Clone)]
pub struct Sharing {
    pub log: Arc<dyn SharedLog>,
    pub archive: Arc<dyn Bucket>,
    /// Other engines find the archive by this URL.
    pub archive_url: String,
}

/// How one process stands in its cluster.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ReplicaStatus {
    pub is_writer: bool,
    /// The URL of the server that has taken over last.
    pub writer_url: Option<String>,
    pub writer_epoch: u64,
    /// The last entry that it has applied.
    pub sequence: u64,
    /// How long ago it last knew that it had every commit.
    pub lag: Duration,
}

pub(crate) struct Shared {
    pub replica: Replica,
    disk: Arc<CachedDisk>,
    _claim: Handle,
}

impl Store {
    /// Opens a shared store as a follower. The folder at `path` is its cache, whose copies of the
    /// archive take up to `cache_bytes`.
    pub fn open_shared(
        disk: Arc<dyn Disk>,
        clock: Arc<dyn Clock>,
        path: &Path,
        sharing: Sharing,
        cache_bytes: u64,
        may_create: bool,
    ) -> Result<Self> {
        let folder = Folder::new(disk.clone(), path);
        let claim = claim_cache(&folder)?;
        let id = sharing.join(may_create.then(|| folder.unique_number()))?;
        let known = claim.read_all()?;
        let own = format!("{id:016x}\n");
        if known.len() == own.len() && known[0] != 0 && known != own.as_bytes() {
            let message = format!("{} is the cache of another store", path.display());
            return Err(Error::invalid(format!("{message}. Choose a new folder")));
        }
        claim.write_at(0, own.as_bytes())?;
        let disk = Arc::new(CachedDisk::new(disk, path, &sharing, cache_bytes)?);
        let replica = Replica::load(sharing, id, clock.clone())?;
        let mut store = Self::at(Folder::new(disk.clone(), path), clock);
        store.shared = Some(Arc::new(Shared { replica, disk, _claim: claim }));
        Ok(store)
    }

    pub(crate) fn replica(&self) -> Option<&Replica> {
        self.shared.as_deref().map(|shared| &shared.replica)
    }

    /// Returns this process's role and lag, or `None` if the store is not shared.
    pub fn replica_status(&self) -> Option<ReplicaStatus> {
        self.replica().map(Replica::status)
    }

    /// After this, snapshots have every commit that was acknowledged before it began.
    pub fn catch_up(&self) -> Result<()> {
        let Some(replica) = self.replica() else { return Ok(()) };
        let before = replica.link();
        let caught_up = replica.catch_up();
        if replica.link() != before {
            (self.on_commit)();
        }
        caught_up
    }

    /// Notes that the writer has just said that the log ends where this process is.
    pub fn note_current(&self) {
        if let Some(replica) = self.replica() {
            replica.note_current();
        }
    }

    /// Becomes the writer, unless the log has gone beyond the entry `sequence` or work from an
    /// earlier term is still running here. Returns whether it has.
    pub fn take_over(&self, url: &str, sequence: u64) -> Result<bool> {
        let replica = self.replica().ok_or_else(|| Error::bug("the store is not shared"))?;
        let folder = self.cache_folder();
        let mut locks = Vec::new();
        for name in [MAINTENANCE_LOCK, FLUSH_LOCK] {
            let lock = folder.open(name, Access::Create)?;
            if !lock.try_lock(Lock::Exclusive)? {
                return Ok(false);
            }
            locks.push(lock);
        }
        let mut writer = self.writer.lock();
        if !staging::running(&folder)?.is_empty() {
            return Ok(false);
        }
        *writer = None;
        let taken = replica.take_over(url, folder.unique_number(), sequence);
        (self.on_commit)();
        taken
    }

    /// Finishes the commit that is under way, and makes no more.
    pub fn resign(&self) {
        let _writer = self.writer.lock();
        if let Some(replica) = self.replica() {
            replica.resign();
        }
        (self.on_commit)();
    }

    /// Opens the id index, so that the first append after a takeover does not wait for it.
    pub fn warm_index(&self) -> Result<()> {
        self.main_snapshot()?.catalog().runs.iter().try_for_each(|run| run.open(&self.folder))
    }

    /// Removes the copies of the archive's files. Returns false if a reader from before the last
    /// erasure may fetch some again.
    pub fn empty_cache(&self) -> bool {
        let Some(shared) = &self.shared else { return true };
        let has_old_reader = shared.replica.has_reader_before_erasure();
        shared.disk.empty();
        !has_old_reader
    }

    /// Returns the size of the copies of the archive's files.
    pub fn cached_bytes(&self) -> u64 {
        self.shared.as_ref().map_or(0, |shared| shared.disk.cached_bytes())
    }
}

/// Makes and locks the folder. A folder with other files is refused, because a cache gets emptied.
fn claim_cache(folder: &Folder) -> Result<Handle> {
    let names = folder.list("")?;
    let path = folder.root().display();
    let has = |wanted: &str| names.iter().any(|name| name == wanted);
    if has(FORMAT_FILE) {
        return Err(Error::invalid(format!(
            "{path} holds a store, and a server of a shared store needs a new folder as its cache. To move that store to the shared log, use `reprise share`"
        )));
    } else if !has(CACHE_MARKER) && names.iter().any(|name| name != "lost+found") {
        return Err(Error::invalid(format!(
            "{path} is not empty. Choose a new folder as the cache"
        )));
    }
    let access = if has(CACHE_MARKER) { Access::Write } else { Access::Create };
    folder.create_folder("")?;
    if access == Access::Create {
        folder.make_private()?;
    }
    let claim = folder.open(CACHE_MARKER, access)?;
    folder.sync_folder("")?;
    if !claim.try_lock(Lock::Exclusive)? {
        return Err(Error::invalid(format!(
            "{path} is the cache of another process. Give each its own"
        )));
    }
    Ok(claim)
}
