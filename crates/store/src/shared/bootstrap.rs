//! Makes a shared store, either empty or from one in a folder, and keeps two stores from sharing a place.

use std::sync::Arc;

use reprise_model::{Error, Result};
use serde::{Deserialize, Serialize};

use super::Sharing;
use super::bucket_log::{self, require_conditional_writes};
use crate::archive::checked::CheckedFile;
use crate::catalog::Epoch;
use crate::layout::{BACKUP_MARKER, BACKUP_MARKER_TEXT, FLUSH_LOCK, FORMAT, MAINTENANCE_LOCK};
use crate::state::State;
use crate::{Copied, Snapshot, Store, folder};

const CLUSTER: &str = "cluster";

#[derive(Serialize, Deserialize)]
struct Cluster {
    format: u32,
    /// Each record of the log begins with it.
    id: u64,
    log: String,
    /// The last epoch of the store that was moved here, if it did not start empty.
    moved_from: Option<u64>,
}

impl Sharing {
    /// Returns the cluster's id. With `new_id`, it makes an empty store if there is none.
    pub(super) fn join(&self, new_id: Option<u64>) -> Result<u64> {
        let cluster = match (self.cluster()?, new_id) {
            (Some(cluster), _) => cluster,
            (None, Some(id)) => self.create_cluster(id, None)?,
            (None, None) => {
                return Err(Error::not_found(format!("there is no store at {}", self.archive_url)));
            }
        };
        if cluster.moved_from.is_none() && new_id.is_some() && !self.has_checkpoint()? {
            self.add_checkpoint(0, &State::first(cluster.id))?;
        }
        Ok(cluster.id)
    }

    fn cluster(&self) -> Result<Option<Cluster>> {
        let Some(bytes) = self.archive.fetch(CLUSTER)? else { return Ok(None) };
        let cluster: Cluster = folder::unseal(&bytes).map_err(|why| self.damaged(CLUSTER, why))?;
        let url = &self.archive_url;
        let log = self.log.name();
        if cluster.format > FORMAT {
            return Err(Error::invalid(format!(
                "{url} has format {}, and this Reprise reads up to format {FORMAT}. Use a newer Reprise",
                cluster.format
            )));
        } else if cluster.log != log {
            let message =
                format!("the store at {url} has its log in {}, and not in {log}", cluster.log);
            return Err(Error::invalid(message));
        }
        Ok(Some(cluster))
    }

    /// Creates the cluster. Another server may do the same at this moment, and then its cluster is
    /// returned.
    fn create_cluster(&self, id: u64, moved_from: Option<u64>) -> Result<Cluster> {
        let cluster = Cluster { format: FORMAT, id, log: self.log.name(), moved_from };
        let made = self
            .require_unused()
            .and_then(|()| self.archive.create(CLUSTER, &folder::seal(&cluster)?));
        match self.cluster()? {
            Some(cluster) => Ok(cluster),
            None => made.and(Err(self.damaged(CLUSTER, "it has been removed"))),
        }
    }

    fn require_unused(&self) -> Result<()> {
        let url = &self.archive_url;
        if self.archive.names_in("")?.iter().any(|name| name != bucket_log::FOLDER) {
            let message =
                format!("{url} holds no shared store and is not empty. Choose a new place");
            return Err(Error::invalid(message));
        } else if self.log.read(0)?.is_none_or(|read| read.next > 0) {
            return Err(Error::invalid(format!(
                "{} is the log of another store than one at {url}, or has other messages. Give that store's --archive, or choose a new log",
                self.log.name()
            )));
        }
        require_conditional_writes(&*self.archive, url)?;
        self.log.check(0)
    }

    /// Sends the data files that the archive lacks.
    fn send(&self, snapshot: &Snapshot, on_progress: &dyn Fn(u64, u64)) -> Result<Copied> {
        let catalog = snapshot.catalog();
        let present = self.archive.sizes()?;
        let mut copied =
            Copied { version: catalog.version, events: catalog.event_count(), ..Copied::default() };
        let mut done = 0;
        let total = catalog.files().map(|(_, file)| file.bytes).sum();
        for (_, file) in catalog.files() {
            if present.get(&file.path) == Some(&file.bytes) {
                copied.files_kept += 1;
            } else {
                let bytes = CheckedFile::open(&snapshot.folder, file)?.read_all()?;
                self.archive.replace(&file.path, &mut &bytes[..])?;
                copied.files_copied += 1;
                copied.bytes_copied += file.bytes;
            }
            done += file.bytes;
            on_progress(done, total);
        }
        Ok(copied)
    }

    /// Sends the id index, and the checkpoint from which servers start.
    fn finish_move(&self, snapshot: &Snapshot, new_epoch: Option<u64>) -> Result<()> {
        let mut state = snapshot.state.clone();
        let catalog = snapshot.catalog();
        for run in catalog.branches.values().chain([catalog]).flat_map(|line| line.runs.iter()) {
            // The first writer builds the index anew if a run is missing.
            if let Some(file) = snapshot.folder.find(&run.path)? {
                self.archive.replace(&run.path, &mut file.reader()?)?;
            }
        }
        let contents = Arc::make_mut(&mut state.catalog.contents);
        contents.archive = None;
        contents.writer_url = None;
        contents.retired = Arc::default();
        if let Some(id) = new_epoch {
            contents.epochs.push(Epoch { id, after: catalog.position });
        }
        self.add_checkpoint(0, &state)
    }
}

impl Store {
    /// Moves this store to a shared log. Its folder becomes a backup, so that only one of the two
    /// takes writes. A backup is moved as it would be restored. `on_progress` gets bytes done and their total.
    pub fn share(&self, sharing: &Sharing, on_progress: &dyn Fn(u64, u64)) -> Result<Copied> {
        let is_backup = self.folder.find(BACKUP_MARKER)?.is_some();
        if !is_backup {
            self.write(|writer| writer.repair_index())?;
            self.flush()?;
        }
        let snapshot = self.main_snapshot()?;
        let origin = snapshot.catalog().epochs.last().map(|epoch| epoch.id);
        let cluster = match sharing.cluster()? {
            Some(cluster) => cluster,
            None => sharing.create_cluster(self.folder.unique_number(), origin)?,
        };
        if cluster.moved_from != origin || sharing.has_checkpoint()? {
            let message =
                format!("{} already holds a store. Choose a new place", sharing.archive_url);
            return Err(Error::invalid(message));
        }
        let first = sharing.send(&snapshot, on_progress)?;
        let finish = || {
            let last = self.main_snapshot()?;
            let rest = sharing.send(&last, &|_, _| ())?;
            if !is_backup {
                self.cache_folder().replace(BACKUP_MARKER, BACKUP_MARKER_TEXT)?;
            }
            sharing.finish_move(&last, is_backup.then(|| self.folder.unique_number()))?;
            let files_copied = first.files_copied + rest.files_copied;
            let bytes_copied = first.bytes_copied + rest.bytes_copied;
            Ok(Copied { files_copied, bytes_copied, files_kept: first.files_kept, ..rest })
        };
        if is_backup {
            return finish();
        }
        let _locks = (self.lock(MAINTENANCE_LOCK)?, self.lock(FLUSH_LOCK)?);
        let moved = self.exclusively(|_| finish());
        *self.writer.lock() = None;
        moved
    }
}
