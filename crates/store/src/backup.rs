//! This module makes backups and restores them. Both copy one snapshot: its data files, a
//! checkpoint with its memtable, and last the mark, so that a copy that is cut short leaves the one
//! before it whole.
//!
//! A backup is a store without its caches. It answers queries and refuses writes.

use std::collections::{BTreeSet, HashSet};
use std::path::Path;

use reprise_model::{Error, ErrorKind, Result};

use crate::archive::checked::CheckedFile;
use crate::folder::{self, Folder};
use crate::layout::{BACKUP_MARKER, BACKUP_MARKER_TEXT, FORMAT_FILE, format_line, write_format};
use crate::log::change::Change;
use crate::log::local;
use crate::write::WriterState;
use crate::{Copied, Snapshot, Store, checkpoint};

impl Store {
    /// Copies the newest version to `path`, while writers go on. `on_progress` gets bytes done and their total.
    pub fn backup(&self, path: &Path, on_progress: &dyn Fn(u64, u64)) -> Result<Copied> {
        let target = Self::at(self.folder.beside(path), self.clock.clone());
        if target.folder.find(BACKUP_MARKER)?.is_none() && target.exists()? {
            return Err(Error::invalid(format!(
                "{} is a store, not a backup. Choose another folder",
                path.display()
            )));
        }
        let _lock = target.claim_folder()?;
        let snapshot = self.snapshot()?;
        // A first backup that was cut short may have its mark, and no format yet.
        if target.folder.find(FORMAT_FILE)?.is_some() && target.exists()? {
            let earlier = target.snapshot()?.catalog().clone();
            let earlier_epochs = earlier.epochs.iter().map(|epoch| epoch.id);
            let own_epochs = snapshot.catalog().epochs.iter().map(|epoch| epoch.id);
            let own_time = || snapshot.version(earlier.version).map(|info| info.record_time).ok();
            if !earlier_epochs.eq(own_epochs) || own_time() != Some(earlier.record_time) {
                return Err(Error::invalid(format!(
                    "{} is a backup of another store, or of one from before a restore. Choose another folder",
                    path.display()
                )));
            }
        }
        target.folder.replace(BACKUP_MARKER, BACKUP_MARKER_TEXT)?;
        let copied = copy(&snapshot, &target.folder, on_progress)?;
        write_format(&target.folder)?;
        remove_unneeded(&snapshot, &target.folder)?;
        Ok(copied)
    }

    /// Makes a new store at `path` from this backup. The new store has an epoch of its own.
    pub fn restore(&self, path: &Path, on_progress: &dyn Fn(u64, u64)) -> Result<Copied> {
        Self::at(self.folder.beside(path), self.clock.clone())
            .restore_by(|target| copy(&self.snapshot()?, target, on_progress))
    }

    /// Turns this handle's empty folder into a store, from the files that `fill` writes.
    pub(crate) fn restore_by(
        &self,
        fill: impl FnOnce(&Folder) -> Result<Copied>,
    ) -> Result<Copied> {
        let lock = self.claim_folder()?;
        if self.folder.find(FORMAT_FILE)?.is_some() {
            return Err(Error::invalid(format!(
                "{} already holds a store. Restore to a new folder",
                self.path().display()
            )));
        }
        let copied = fill(&self.folder)?;
        *self.writer.lock() = Some(WriterState::new(self, Some(lock)));
        self.exclusively(|store| {
            store.write(|writer| {
                let mut changes = vec![Change::Epoch { id: store.folder.unique_number() }];
                // The original store may still be writing to the remote archive, so the copy
                // forgets it.
                if writer.catalog().archive.is_some() {
                    changes.push(Change::Archive { url: None });
                }
                writer.commit_changes("restore", "", changes)?;
                writer.repair_index()
            })?;
            store.archive()?;
            store.note_swept(store.snapshot()?.catalog().last_erasure())?;
            write_format(&store.folder)
        })?;
        Ok(copied)
    }
}

impl Snapshot {
    /// Gives each file of a store that answers as this snapshot, by name and with its bytes. A data
    /// file for which `is_present` holds, given its name and size, comes without them.
    pub fn export(
        &self,
        is_present: impl Fn(&str, u64) -> bool,
        mut give: impl FnMut(&str, Option<&[u8]>) -> Result<()>,
    ) -> Result<()> {
        for (_, file) in self.catalog().files() {
            if is_present(&file.path, file.bytes) {
                give(&file.path, None)?;
            } else {
                let bytes = CheckedFile::open(&self.folder, file)?.read_all()?;
                give(&file.path, Some(&bytes))?;
            }
        }
        for (name, bytes) in checkpoint::log_files(&self.state)? {
            give(&name, Some(&bytes))?;
        }
        give(FORMAT_FILE, Some(&format_line()))
    }
}

fn copy(snapshot: &Snapshot, target: &Folder, on_progress: &dyn Fn(u64, u64)) -> Result<Copied> {
    let catalog = snapshot.catalog();
    let mut copied =
        Copied { version: catalog.version, events: catalog.event_count(), ..Copied::default() };
    let mut done = 0;
    let total = catalog.files().map(|(_, file)| file.bytes).sum();
    for (_, file) in catalog.files() {
        match CheckedFile::open(target, file).and_then(|present| present.read_all()) {
            Ok(_) => copied.files_kept += 1,
            Err(error) if error.kind() != ErrorKind::Corrupt => return Err(error),
            Err(_) => {
                target.create_folder(folder::parent(&file.path))?;
                target
                    .replace(&file.path, &CheckedFile::open(&snapshot.folder, file)?.read_all()?)?;
                copied.files_copied += 1;
                copied.bytes_copied += file.bytes;
            }
        }
        done += file.bytes;
        on_progress(done, total);
    }
    // A copy that was cut short may have left names unsynced.
    let folders: BTreeSet<&str> =
        catalog.files().map(|(_, file)| folder::parent(&file.path)).collect();
    for name in folders {
        target.sync_folder(name)?;
    }
    target.create_folder(local::FOLDER)?;
    for (name, bytes) in checkpoint::log_files(&snapshot.state)? {
        target.replace(&name, &bytes)?;
    }
    Ok(copied)
}

/// Removes what only earlier backups needed, unless someone is still reading one. A backup that was
/// cut short has left files that no checkpoint lists, and they may hold what has been erased since.
fn remove_unneeded(snapshot: &Snapshot, target: &Folder) -> Result<()> {
    let current = snapshot.catalog().link.sequence;
    if checkpoint::oldest_pinned(target, current)? < current {
        return Ok(());
    }
    local::trim(target, current)?;
    checkpoint::remove_others(target, &[current])?;
    let needed: HashSet<&str> =
        snapshot.catalog().files().map(|(_, file)| file.path.as_str()).collect();
    for folder in target.archive_folders()? {
        let paths = target.list(&folder)?.into_iter().map(|name| format!("{folder}/{name}"));
        paths
            .filter(|path| !needed.contains(path.as_str()))
            .try_for_each(|path| target.remove(&path))?;
    }
    local::remove_temporary_files(target)
}
