//! Maintenance flushes the log, joins small files and removes what nothing needs. It changes no
//! answer at any version, and removes nothing that a reader pins.

use std::time::Duration;

use reprise_model::{Error, Result, Version};
use serde::{Deserialize, Serialize};

use super::compact;
use crate::lake::{self, Tidying};
use crate::layout::{FLUSH_LOCK, MAINTENANCE_LOCK};
use crate::log::local;
use crate::log::mark::AnyMark;
use crate::{Snapshot, Store, checkpoint};

/// Each commit on a branch leaves files of its own. Once there are this many, they are joined
/// without waiting for maintenance.
const MANY_SMALL_FILES: u64 = 32;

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

    /// Runs every part.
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

    /// Only archives the log.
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
    /// Values that were erased, as they were older than their field's `retain.<field>`.
    pub values_erased: u64,
    /// Rows of `system.attempts` that were past their retention.
    pub attempts_removed: u64,
    /// Runs that were past their retention.
    pub runs_removed: u64,
    /// The store's version afterwards.
    pub version: Version,
}

impl Snapshot {
    pub fn has_many_small_files(&self) -> bool {
        compact::files_to_compact(self.catalog()) >= MANY_SMALL_FILES
    }
}

impl Store {
    /// Flushes the memtable, and brings the index and the Iceberg tables up to date.
    pub fn archive(&self) -> Result<()> {
        if self.branch.is_none() {
            self.flush()?;
        }
        self.tidy()
    }

    /// Does the part of [`Self::archive`] that may lag behind the flushes.
    pub fn tidy(&self) -> Result<()> {
        let _lock = self.lock(MAINTENANCE_LOCK)?;
        self.tidy_locked()
    }

    /// Writes the Iceberg tables if there are none, as in a store that had format 1.
    pub fn publish_if_missing(&self) -> Result<()> {
        if lake::is_missing(&self.folder, self.snapshot()?.catalog())? {
            self.tidy()
        } else {
            Ok(())
        }
    }

    pub(super) fn tidy_locked(&self) -> Result<()> {
        self.merge_runs()?;
        self.remove_unneeded_caches()?;
        if self.branch.is_some() {
            if self.snapshot()?.has_many_small_files() {
                self.compact()?;
            } else {
                self.rewrite_patched_files()?;
            }
            return Ok(());
        }
        loop {
            self.rewrite_patched_files()?;
            // Another flush may have come after the files were settled.
            let snapshot = self.snapshot()?;
            if lake::is_settled(snapshot.catalog()) {
                return lake::publish(&|| self.start_job(), &snapshot);
            }
        }
    }

    pub fn maintain(&self, work: &Maintenance) -> Result<Maintained> {
        let _lock = self.lock(MAINTENANCE_LOCK)?;
        Ok(self.maintain_locked(work)?.0)
    }

    /// Returns what it did, and whether it could look for orphans.
    pub(super) fn maintain_locked(&self, work: &Maintenance) -> Result<(Maintained, bool)> {
        let mut done = Maintained::default();
        if work.dry_run {
            let state = self.snapshot()?.state;
            done.events_archived = state.memtable.event_count();
            if work.compact {
                done.files_compacted = compact::files_to_compact(&state.catalog);
            }
        } else {
            done.events_archived = self.flush()?;
            self.write(|writer| writer.repair_index())?;
            // A snapshot of the files as they were flushed has their version as its id.
            self.tidy_locked()?;
            if work.compact {
                done.files_compacted = self.compact()?;
            }
            self.on_each_branch(|branch| {
                branch.tidy_locked()?;
                if work.compact {
                    done.files_compacted += branch.compact()?;
                }
                Ok(())
            })?;
            // A replaced file is needed for as long as the current checkpoint lists it.
            if work.remove_orphans && !self.snapshot()?.catalog().retired.is_empty() {
                self.flush()?;
            }
            self.tidy_locked()?;
        }
        let now = self.clock.now();
        let expire_before = work.retention.map(|retention| now.before(retention).micros() / 1000);
        let tidying = Tidying { merge_manifests: work.merge_manifests, expire_before };
        let tidied = lake::tidy(&|| self.start_job(), &self.snapshot()?, tidying, work.dry_run)?;
        done.manifests_merged = tidied.manifests_merged;
        done.snapshots_expired = tidied.snapshots_expired;
        // Looking for orphans takes the writer, and a dry run must not move a store to another format.
        let orphans = match work.remove_orphans && !self.has_format_1()? {
            true => self.orphans(&tidied.needed_files)?,
            false => None,
        };
        let folder = self.cache_folder();
        for orphan in orphans.iter().flatten() {
            done.files_removed += 1;
            done.bytes_removed += folder.find(orphan)?.map_or(Ok(0), |file| file.size())?;
            if !work.dry_run {
                folder.discard(orphan)?;
            }
        }
        if !work.dry_run && self.shared.is_none() {
            self.trim_log()?;
        }
        done.version = self.snapshot()?.catalog().version;
        Ok((done, orphans.is_some()))
    }

    fn on_each_branch(&self, mut work: impl FnMut(&Self) -> Result<()>) -> Result<()> {
        let exists =
            |id: &u64| Ok::<_, Error>(self.snapshot()?.catalog().branches.contains_key(id));
        for id in self.snapshot()?.catalog().branches.keys() {
            match work(&self.on_line(Some(*id))) {
                Err(error) if exists(id)? => return Err(error),
                _ => {}
            }
        }
        Ok(())
    }

    /// Removes what a flush has left, because it was cut short or a reader was in its way.
    fn trim_log(&self) -> Result<()> {
        let _lock = self.lock(FLUSH_LOCK)?;
        let folder = self.cache_folder();
        let current = self.write(|_| AnyMark::read(&folder))?.checkpoint();
        let chain = checkpoint::chain(&folder, current)?;
        local::trim(&folder, current)?;
        checkpoint::remove_others(&folder, &chain.iter().map(|it| it.0).collect::<Vec<_>>())?;
        local::remove_temporary_files(&folder)
    }

    /// Builds the index and the Iceberg metadata anew, from the events.
    pub fn repair(&self, index: bool, iceberg: bool) -> Result<()> {
        let _lock = self.lock(MAINTENANCE_LOCK)?;
        if index {
            self.write(|writer| writer.rebuild_index())?;
            self.on_each_branch(|branch| branch.write(|writer| writer.rebuild_index()))?;
        }
        if iceberg {
            lake::forget(&self.cache_folder(), self.snapshot()?.catalog())?;
        }
        self.flush()?;
        self.tidy_locked()
    }
}
