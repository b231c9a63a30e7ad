//! Archiving: the log's events go to Parquet, and a new checkpoint lets the log start again.

use std::sync::Arc;

use reprise_model::Result;

use super::Writer;
use crate::archive::file_set::FileSet;
use crate::archive::rows;
use crate::archive::system::{ATTEMPTS_FOLDER, Attempt, VERSIONS_FOLDER, VersionInfo};
use crate::catalog::{Catalog, Table};
use crate::disk::{Access, Lock};
use crate::folder::{self, Handle};
use crate::{lake, log};

/// Fewer commits than this stay in the checkpoint, which every reader parses.
const RECENT_VERSIONS: usize = 128;
/// The next writer works these out from the events, which takes about a second.
const UNSAVED_IDS: usize = 400_000;

impl Writer {
    /// Archives the log, saves the index and brings the Iceberg tables up to date.
    pub fn checkpoint(&mut self) -> Result<()> {
        self.empty_log()?;
        self.update_caches()
    }

    /// A checkpoint between appends. Ids are found faster in memory, so they stay there for a while.
    pub fn quick_checkpoint(&mut self) -> Result<()> {
        if self.index.unsaved() > UNSAVED_IDS {
            return self.checkpoint();
        }
        self.empty_log()?;
        self.publish()
    }

    fn empty_log(&mut self) -> Result<()> {
        self.folder.check_writable()?;
        if self.log_bytes() > 0 {
            let catalog = self.archive_log()?;
            self.roll(catalog)?;
        }
        Ok(())
    }

    pub(super) fn update_caches(&mut self) -> Result<()> {
        self.index.save(&self.store.snapshot()?)?;
        self.publish()
    }

    fn publish(&self) -> Result<()> {
        lake::publish(&self.folder, &self.catalog)?;
        self.trim_log().map(drop)
    }

    /// Writes the log's commits to files, and returns the catalog that lists those.
    pub(super) fn archive_log(&self) -> Result<Catalog> {
        let snapshot = self.store.snapshot()?;
        let mut catalog = self.catalog.clone();
        let mut files = FileSet::new(&self.folder, catalog.version, "log");
        let mut folders = Vec::new();
        for (entity_type, slice) in
            rows::slices_of_log(&snapshot.tail, &catalog.schemas, |_, _| true)?
        {
            let (_, table) = snapshot.table(entity_type)?;
            let folder = Table::data_folder(table.number);
            slice
                .groups(&table.definition().fields)
                .try_for_each(|rows| files.push_rows(&folder, &rows?))?;
            folders.push((entity_type, folder));
        }
        for attempts in snapshot.logged_attempts().chunks(rows::group_rows(1)) {
            files.push_rows(ATTEMPTS_FOLDER, &Attempt::to_rows(attempts)?)?;
        }
        let versions = Arc::make_mut(&mut catalog.recent_versions);
        versions.extend(snapshot.tail.iter().map(|commit| commit.info.clone()));
        if versions.len() >= RECENT_VERSIONS {
            for versions in std::mem::take(versions).chunks(rows::group_rows(1)) {
                files.push_rows(VERSIONS_FOLDER, &VersionInfo::to_rows(versions)?)?;
            }
        }
        let mut files = files.finish()?;
        for (entity_type, folder) in folders {
            catalog.add_files(entity_type.to_owned(), files.take(&folder), catalog.version);
        }
        Arc::make_mut(&mut catalog.attempt_files).extend(files.take(ATTEMPTS_FOLDER));
        Arc::make_mut(&mut catalog.version_files).extend(files.take(VERSIONS_FOLDER));
        Ok(catalog)
    }

    /// Makes `catalog`, which holds the whole log, the current checkpoint.
    pub(super) fn roll(&mut self, catalog: Catalog) -> Result<()> {
        self.log.roll(&self.folder, &folder::seal(&catalog)?, catalog.version)?;
        self.catalog = catalog;
        Ok(())
    }

    /// Removes old checkpoints with their segments, and returns those that a reader still pins.
    pub(super) fn trim_log(&self) -> Result<Vec<(u64, Handle)>> {
        let mut pinned = Vec::new();
        for (generation, checkpoint) in self.old_checkpoints()? {
            if checkpoint.try_lock(Lock::Exclusive)? {
                log::remove_generation(&self.folder, generation)?;
            } else {
                pinned.push((generation, checkpoint));
            }
        }
        Ok(pinned)
    }

    pub(super) fn old_checkpoints(&self) -> Result<Vec<(u64, Handle)>> {
        let generations = log::generations(&self.folder)?.into_iter();
        let open = |generation: u64| {
            Ok((generation, self.folder.open(&log::checkpoint_name(generation), Access::Read)?))
        };
        generations
            .filter(|generation| *generation != self.log.mark().generation)
            .map(open)
            .collect()
    }
}
