//! The files that a job has written and that no entry names yet.
//!
//! Each job has an id, which is in the names of its files, and holds a lock file of that name.
//! Maintenance spares the files of any job whose lock is held, and removes those of a job that has
//! died.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use parking_lot::Mutex;
use reprise_model::{Result, Version};

use crate::disk::{Access, Lock};
use crate::folder::{Folder, Handle};

pub const FOLDER: &str = "jobs";

/// The files of branches lie apart from the tables that other engines read.
pub const BRANCHES_FOLDER: &str = "archive/branches";

/// The files of one piece of work. They carry its id, and are safe from maintenance while it holds
/// its lock. Dropping it removes those that no entry has taken.
pub struct Job {
    /// The job has its own handle, so a failed write stops no writer.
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

/// Returns the ids of the jobs that are running in any process. None can start while the writer is
/// held.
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

impl Job {
    /// Starts a job that works from `version` of the main line or of a branch.
    pub fn start(folder: Folder, version: Version, is_of_branch: bool) -> Result<Arc<Self>> {
        let id = format!("{:016x}", folder.unique_number());
        if folder.list(FOLDER)?.is_empty() {
            folder.create_unsynced_folder(FOLDER)?;
        }
        let lock = folder.lock(&format!("{FOLDER}/{id}"), &|| ())?;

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

    /// Shares and keeps the files that an entry is about to name. They are kept even if that
    /// entry's fate stays unknown.
    pub fn hand_over<'a>(&self, paths: impl Iterator<Item = &'a str>) -> Result<()> {
        let named: BTreeSet<&str> = paths.collect();
        named.iter().try_for_each(|path| self.folder.share(path))?;
        self.files.lock().uncommitted.retain(|path| !named.contains(path.as_str()));
        Ok(())
    }

    /// Shares and keeps all its files so far, which a ledger is about to name.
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
