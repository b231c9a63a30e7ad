//! Slow work, which runs beside the writer.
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
pub mod schema;

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use parking_lot::Mutex;
use reprise_model::{Result, Version};

use crate::disk::{Access, Lock};
use crate::folder::{Folder, Handle};
use crate::log::change::Change;
use crate::{Catalog, Store, Writer};

pub const FOLDER: &str = "jobs";
/// The files of branches lie apart from the tables that other engines read.
pub const BRANCHES_FOLDER: &str = "archive/branches";
pub const FLUSH_LOCK: &str = "flush.lock";
pub const MAINTENANCE_LOCK: &str = "maintenance.lock";
/// A job that is overtaken starts again. After so many tries it keeps the writer, so that it ends.
pub const TRIES_BESIDE_WRITER: usize = 2;

/// The files of one piece of work. They carry its id, and are safe from maintenance while it holds
/// its lock. Dropping it removes those that no entry has taken.
pub struct Job {
    /// It is the job's own, so that a failed write stops no writer.
    pub folder: Folder,
    version: Version,
    is_of_branch: bool,
    id: String,
    files: Mutex<Files>,
    _lock: Handle,
}

#[derive(Default)]
struct Files {
    count: usize,
    folders: HashSet<String>,
    uncommitted: Vec<String>,
}

impl Writer<'_> {
    pub(crate) fn start_job(&self) -> Result<Arc<Job>> {
        Job::start(self.store.cache_folder(), self.catalog())
    }
}

/// The ids of the jobs that are running in any process. None can start while the writer is held.
pub fn running(folder: &Folder) -> Result<Vec<String>> {
    let mut running = Vec::new();
    for id in folder.list(FOLDER)?.into_iter().filter(|name| !name.contains('.')) {
        if let Some(lock) = folder.find(&format!("{FOLDER}/{id}"))?
            && !lock.try_lock(Lock::Exclusive)?
        {
            running.push(id);
        }
    }
    Ok(running)
}

impl Store {
    pub(crate) fn start_job(&self) -> Result<Arc<Job>> {
        self.write(|writer| writer.start_job())
    }

    pub(crate) fn lock(&self, name: &str) -> Result<Handle> {
        self.check_takes_writes()?;
        self.cache_folder().lock(name, &*self.on_wait)
    }
}

impl Job {
    fn start(folder: Folder, catalog: &Catalog) -> Result<Arc<Self>> {
        let id = format!("{:016x}", folder.unique_number());
        if folder.list(FOLDER)?.is_empty() {
            folder.create_unsynced_folder(FOLDER)?;
        }
        let lock = folder.lock(&format!("{FOLDER}/{id}"), &|| ())?;
        let version = catalog.version;
        let is_of_branch = catalog.fork.is_some();
        Ok(Arc::new(Self {
            folder,
            version,
            is_of_branch,
            id,
            files: Mutex::default(),
            _lock: lock,
        }))
    }

    /// Names a new file in a folder, which it makes if need be.
    pub fn new_file(&self, folder: &str, ending: &str) -> Result<String> {
        let is_apart = self.is_of_branch && folder.starts_with("archive/");
        let folder = if is_apart { BRANCHES_FOLDER } else { folder };
        let mut files = self.files.lock();
        if files.folders.insert(folder.to_owned()) {
            self.folder.create_folder(folder)?;
        }
        files.count += 1;
        let path =
            format!("{folder}/{:010}-{}-{:04}.{ending}", self.version.0, self.id, files.count);
        files.uncommitted.push(path.clone());
        Ok(path)
    }

    pub fn temporary_file(&self) -> Result<Handle> {
        self.folder.open(&self.new_file(FOLDER, "tmp")?, Access::Create)
    }

    /// Sends its files so far to a shared archive, so that the writer need not wait for that.
    pub fn share_all(&self) -> Result<()> {
        let paths = self.files.lock().uncommitted.clone();
        paths.iter().try_for_each(|path| self.folder.share(path))
    }

    /// From here on the files that these changes name are kept, even if their entry's fate stays unknown.
    pub fn hand_over(&self, changes: &[Change]) -> Result<()> {
        let named: BTreeSet<&str> = changes.iter().flat_map(Change::new_files).collect();
        named.iter().try_for_each(|path| self.folder.share(path))?;
        self.files.lock().uncommitted.retain(|path| !named.contains(path.as_str()));
        Ok(())
    }

    /// The same for all its files so far, which a ledger is about to name.
    pub fn keep_all(&self) -> Result<()> {
        self.share_all()?;
        self.files.lock().uncommitted.clear();
        Ok(())
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        let lock = format!("{FOLDER}/{}", self.id);
        for path in self.files.get_mut().uncommitted.iter().chain([&lock]) {
            // What cannot be removed now is an orphan for maintenance.
            let _ = self.folder.discard(path);
        }
    }
}
