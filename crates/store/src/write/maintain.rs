//! Maintenance. It changes no answer at any version, and removes nothing that a reader pins.
//!
//! It holds the writer, so no import can have files in flight.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use reprise_model::{Result, Version};
use serde::{Deserialize, Serialize};

use super::{Writer, compact};
use crate::archive::columns;
use crate::archive::stubs::{STUBS_FOLDER, Stub};
use crate::archive::system::{ATTEMPTS_FOLDER, Attempt, VERSIONS_FOLDER, VersionInfo};
use crate::catalog::Catalog;
use crate::disk::{Access, Lock};
use crate::folder::{Folder, Handle};
use crate::lake::{self, Tidying};
use crate::log;

/// Which parts of maintenance to run. The log is always archived and trimmed.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Maintenance {
    /// Joins small data files.
    pub compact: bool,
    /// Lists each Iceberg table's files in one manifest.
    pub merge_manifests: bool,
    /// Expires the Iceberg snapshots that are older than this. Reprise's own time travel needs none.
    pub retention: Option<Duration>,
    /// Removes the files that nothing refers to.
    pub remove_orphans: bool,
    /// Erases the entities, runs and attempts that are past the retention that they were given.
    #[serde(default)]
    pub apply_retentions: bool,
    /// Only reports what there is to do.
    pub dry_run: bool,
}

impl Maintenance {
    /// How long Iceberg snapshots are kept unless told otherwise.
    pub const DEFAULT_RETENTION: Duration = Duration::from_secs(7 * 24 * 3600);

    /// Every part.
    pub fn all() -> Self {
        Self {
            compact: true,
            merge_manifests: true,
            retention: Some(Self::DEFAULT_RETENTION),
            remove_orphans: true,
            apply_retentions: true,
            dry_run: false,
        }
    }

    /// No part but archiving the log.
    pub fn archive_only() -> Self {
        Self {
            compact: false,
            merge_manifests: false,
            retention: None,
            remove_orphans: false,
            apply_retentions: false,
            dry_run: false,
        }
    }
}

/// What maintenance did, or in a dry run what it found to do.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Maintained {
    /// Events that moved from the log to the archive.
    pub events_archived: u64,
    /// Small files that were joined.
    pub files_compacted: u64,
    /// Manifests that were replaced by one for each table.
    pub manifests_merged: u64,
    /// Iceberg snapshots that were expired.
    pub snapshots_expired: u64,
    /// Files that were removed.
    pub files_removed: u64,
    /// Their size.
    pub bytes_removed: u64,
    /// Entities that were erased, as they had been quiet for longer than their type's `retain`.
    pub entities_erased: u64,
    /// Rows of `system.attempts` that were past their retention.
    pub attempts_removed: u64,
    /// Runs that were past their retention.
    pub runs_removed: u64,
    /// The store's version afterwards.
    pub version: Version,
}

impl Writer {
    pub fn maintain(&mut self, work: &Maintenance) -> Result<Maintained> {
        self.folder.check_writable()?;
        let events_archived =
            self.store.snapshot()?.tail.iter().map(|commit| commit.events.len() as u64).sum();
        if !work.dry_run {
            self.checkpoint()?;
            log::remove_stray_segments(&self.folder)?;
        }
        let now = self.store.clock.now();
        let expire_before = work.retention.map(|retention| now.before(retention).micros() / 1000);
        let tidying = Tidying { merge_manifests: work.merge_manifests, expire_before };
        let mut done = Maintained { events_archived, ..Maintained::default() };
        done.files_compacted = if work.compact { files_to_compact(&self.catalog) } else { 0 };
        done.manifests_merged =
            lake::tidy(&self.folder, &self.catalog, tidying, true)?.manifests_merged;
        if !work.dry_run && done.files_compacted + done.manifests_merged > 0 {
            // An Iceberg snapshot's id is a version, so a new snapshot needs one of its own.
            self.commit_changes("maintenance", "", Vec::new())?;
            let mut catalog = self.archive_log()?;
            if work.compact {
                self.compact(&mut catalog)?;
            }
            self.roll(catalog)?;
            self.update_caches()?;
        }
        let tidied = lake::tidy(&self.folder, &self.catalog, tidying, work.dry_run)?;
        done.snapshots_expired = tidied.snapshots_expired;
        if work.remove_orphans {
            for orphan in self.orphans(tidied.needed_files, work.dry_run)? {
                done.files_removed += 1;
                done.bytes_removed += self.folder.open(&orphan, Access::Read)?.size()?;
                if !work.dry_run {
                    self.folder.remove(&orphan)?;
                }
            }
        }
        Ok(Maintained { version: self.catalog.version, ..done })
    }

    /// Builds the index and the Iceberg metadata anew, from the events.
    pub fn repair(&mut self, index: bool, iceberg: bool) -> Result<()> {
        if index {
            self.index.rebuild()?;
        }
        if iceberg {
            lake::forget(&self.folder, &self.catalog)?;
        }
        self.checkpoint()
    }

    fn compact(&self, catalog: &mut Catalog) -> Result<()> {
        let version = catalog.version;
        for table in catalog
            .tables
            .values_mut()
            .filter(|table| !compact::plan(&table.files).is_empty())
            .map(Arc::make_mut)
        {
            table.files = compact::rewrite(
                &self.folder,
                version,
                &table.files,
                &columns::schema(&table.definition().fields),
            )?;
            table.files_changed = version;
        }
        for (files, empty) in [
            (&mut catalog.version_files, VersionInfo::to_rows(&[])?),
            (&mut catalog.attempt_files, Attempt::to_rows(&[])?),
            (&mut catalog.stub_files, Stub::to_rows(&[])?),
        ] {
            *files = Arc::new(compact::rewrite(&self.folder, version, files, &empty.schema())?);
        }
        Ok(())
    }

    /// The archive's files that neither Iceberg, nor this catalog, nor a pinned one needs.
    fn orphans(&self, mut needed: HashSet<String>, dry_run: bool) -> Result<Vec<String>> {
        let pinned = if dry_run { self.pinned_checkpoints()? } else { self.trim_log()? };
        needed.extend(self.catalog.files().map(|(_, file)| file.path.clone()));
        for (generation, checkpoint) in pinned {
            let mut catalog: Catalog = checkpoint.unseal()?;
            for commit in log::read_all(&self.folder, generation, catalog.version)? {
                catalog.apply(&commit);
            }
            needed.extend(catalog.files().map(|(_, file)| file.path.clone()));
        }
        let mut orphans = Vec::new();
        for folder in self.folder.archive_folders()? {
            let paths = self.folder.list(&folder)?.into_iter().map(|it| format!("{folder}/{it}"));
            orphans.extend(paths.filter(|path| !needed.contains(path)));
        }
        Ok(orphans)
    }

    fn pinned_checkpoints(&self) -> Result<Vec<(u64, Handle)>> {
        let mut old = self.old_checkpoints()?;
        old.retain(|(_, checkpoint)| !checkpoint.try_lock(Lock::Exclusive).unwrap_or(false));
        Ok(old)
    }
}

impl Folder {
    /// Those that hold data or Iceberg's files.
    pub(crate) fn archive_folders(&self) -> Result<Vec<String>> {
        let mut folders = Vec::new();
        for name in self.list("archive")? {
            let path = format!("archive/{name}");
            if name.starts_with("table-") {
                let inner = self.list(&path)?.into_iter();
                let inner = inner.filter(|name| name == "data" || name == "metadata");
                folders.extend(inner.map(|name| format!("{path}/{name}")));
            } else if [VERSIONS_FOLDER, ATTEMPTS_FOLDER, STUBS_FOLDER].contains(&path.as_str()) {
                folders.push(path);
            }
        }
        Ok(folders)
    }
}

fn files_to_compact(catalog: &Catalog) -> u64 {
    let lists = catalog.tables.values().map(|table| &table.files).chain([
        &*catalog.version_files,
        &*catalog.attempt_files,
        &*catalog.stub_files,
    ]);
    lists.flat_map(|files| compact::plan(files)).map(|run| run.len() as u64).sum()
}
