//! Archiving: the log's events go to Parquet, and a new checkpoint lets the log start again.
//!
//! Most of the work is encoding, which needs no writer. So appends can go on meanwhile, and the new
//! segment then starts with a copy of them.

use std::sync::Arc;

use arrow::array::RecordBatch;
use reprise_model::Result;

use super::Writer;
use crate::archive::encode::Group;
use crate::archive::file_set::FileSet;
use crate::archive::rows;
use crate::archive::system::{ATTEMPTS_FOLDER, Attempt, VERSIONS_FOLDER, VersionInfo};
use crate::catalog::{Catalog, Table};
use crate::disk::{Access, Lock};
use crate::folder::{self, Handle};
use crate::log::mark::Mark;
use crate::{Snapshot, lake, log};

/// Fewer commits than this stay in the checkpoint, which every reader parses.
const RECENT_VERSIONS: usize = 128;
/// The next writer works these out from the events, which takes about a second.
const UNSAVED_IDS: usize = 400_000;

/// The log up to a mark, ready to be written to the archive.
pub struct EncodedLog {
    mark: Mark,
    /// At the mark.
    catalog: Catalog,
    groups: Vec<Group>,
}

impl Snapshot {
    pub fn encode_log(&self) -> Result<EncodedLog> {
        let (mut catalog, mut groups) = (self.catalog().clone(), Vec::new());
        let mut add = |folder: &str, rows: Result<RecordBatch>| {
            Group::encode(folder.to_owned(), &rows?).map(|group| groups.push(group))
        };
        for (entity_type, slices) in rows::slices_of_log(&self.tail, &catalog.schemas, |_, _| true)?
        {
            let (_, table) = self.table(entity_type)?;
            let folder = Table::data_folder(table.number);
            rows::groups(&table.definition().fields, &slices)
                .try_for_each(|it| add(&folder, it))?;
        }
        for attempts in self.logged_attempts().chunks(rows::group_rows(1)) {
            add(ATTEMPTS_FOLDER, Attempt::to_rows(attempts))?;
        }
        let versions = Arc::make_mut(&mut catalog.recent_versions);
        versions.extend(self.tail.iter().map(|commit| commit.info.clone()));
        if versions.len() >= RECENT_VERSIONS {
            for versions in std::mem::take(versions).chunks(rows::group_rows(1)) {
                add(VERSIONS_FOLDER, VersionInfo::to_rows(versions))?;
            }
        }
        Ok(EncodedLog { mark: self.mark, catalog, groups })
    }
}

impl Writer {
    /// Archives the log, saves the index and brings the Iceberg tables up to date.
    pub fn checkpoint(&mut self) -> Result<()> {
        self.empty_log()?;
        self.update_caches()
    }

    /// A checkpoint between appends. Ids are found faster in memory, so they stay there for a while.
    pub fn quick_checkpoint(&mut self) -> Result<()> {
        let encoded = self.store.snapshot()?.encode_log()?;
        self.archive(encoded)
    }

    /// The second half of a [`Self::quick_checkpoint`]. It does nothing if another has come between.
    pub fn archive(&mut self, encoded: EncodedLog) -> Result<()> {
        self.folder.check_writable()?;
        let (before, archived) = (self.log.mark(), encoded.mark);
        if archived.generation != before.generation || archived.length == 0 {
            return Ok(());
        }
        let tail = self.store.snapshot()?.tail;
        let later = &tail[tail.partition_point(|commit| commit.info.version <= archived.version)..];
        let catalog = self.write_files(encoded)?;
        self.log.roll(&self.folder, &folder::seal(&catalog)?, archived.length, before.version)?;
        self.catalog = catalog.clone();
        later.iter().for_each(|commit| self.catalog.apply(commit));
        self.store.remember_roll(before, self.log.mark(), &self.catalog, later);
        if self.index.unsaved() > UNSAVED_IDS {
            self.index.save(&self.store.snapshot()?)?;
        }
        self.publish(&catalog)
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
        self.publish(&self.catalog)
    }

    fn publish(&self, archived: &Catalog) -> Result<()> {
        lake::publish(&self.folder, archived)?;
        self.trim_log().map(drop)
    }

    /// Writes the log's commits to files, and returns the catalog that lists those.
    pub(super) fn archive_log(&self) -> Result<Catalog> {
        self.write_files(self.store.snapshot()?.encode_log()?)
    }

    fn write_files(&self, EncodedLog { mut catalog, groups, .. }: EncodedLog) -> Result<Catalog> {
        let mut files = FileSet::new(&self.folder, catalog.version, "log");
        groups.into_iter().try_for_each(|group| files.push(group))?;
        let mut files = files.finish()?;
        for (entity_type, table) in catalog.tables.clone() {
            let added = files.take(&Table::data_folder(table.number));
            if !added.is_empty() {
                catalog.add_files(entity_type, added, catalog.version);
            }
        }
        Arc::make_mut(&mut catalog.attempt_files).extend(files.take(ATTEMPTS_FOLDER));
        Arc::make_mut(&mut catalog.version_files).extend(files.take(VERSIONS_FOLDER));
        Ok(catalog)
    }

    /// Makes `catalog`, which holds the whole log, the current checkpoint.
    pub(super) fn roll(&mut self, catalog: Catalog) -> Result<()> {
        self.log.roll(&self.folder, &folder::seal(&catalog)?, self.log_bytes(), catalog.version)?;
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
