//! Maintains, checks and backs up a store.
//!
//! The store does most of this itself. The engine adds what lies beside it: retentions, the state
//! of views, and the remote archive. All of it covers every branch, and so runs on the main line.

use std::path::Path;

use reprise_model::{Error, Result, Version};
use reprise_store::{Copied, Findings, Maintained, Maintenance};
use reprise_views::{Damage, Views};
use serde::{Deserialize, Serialize};

use crate::Engine;
use crate::remote_archive::ship;

pub(crate) const WHOLE_COPY: &str = "a backup holds every branch";

/// What a check does besides verifying.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct CheckOptions {
    /// Compares each view with one that is rebuilt from the log.
    pub views: bool,
    /// Rebuilds the caches that are damaged. It never touches events, and rebuilds nothing from
    /// events that are damaged.
    pub repair: bool,
}

/// What a check found.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Checked {
    /// The version that was checked.
    pub version: Version,
    /// The events that were verified.
    pub events: u64,
    /// The Parquet files that were verified.
    pub files: u64,
    /// The list is empty if the store is whole.
    pub problems: Vec<Problem>,
    /// What was wrong before a repair.
    pub repaired: Vec<Problem>,
}

/// One piece of damage.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Problem {
    /// The message names the file.
    pub message: String,
    /// Whether it is in a cache, which [`CheckOptions::repair`] rebuilds. Otherwise a backup is needed.
    pub is_repairable: bool,
}

impl Checked {
    fn of(findings: &Findings, views: &[Damage]) -> Self {
        let problem = |is_repairable: bool| {
            move |error: &Error| Problem { message: error.to_string(), is_repairable }
        };
        let of_views = views.iter().map(|damage| &damage.error);
        let of_caches = findings.index.iter().chain(&findings.iceberg).chain(of_views);
        let mut problems: Vec<Problem> = findings.data.iter().map(problem(false)).collect();
        problems.extend(of_caches.map(problem(true)));
        if let Some(version) = findings.unfinished_erasure {
            let message = format!(
                "the erasure of version {version} is not finished: old files may hold its events until the queries and runs from before it have ended"
            );
            problems.push(Problem { message, is_repairable: true });
        }
        Self {
            version: findings.version,
            events: findings.events,
            files: findings.files,
            problems,
            repaired: Vec::new(),
        }
    }
}

impl Engine {
    pub fn maintain(&self, work: &Maintenance) -> Result<Maintained> {
        self.require_main_line("maintenance covers every branch")?;
        let expired = if work.apply_retentions {
            self.apply_retentions(work.dry_run)?
        } else {
            Maintained::default()
        };
        if !work.dry_run {
            self.finish_erasure()?;
        }
        let mut done = self.store.maintain(work)?;
        done.entities_erased = expired.entities_erased;
        done.values_erased = expired.values_erased;
        done.attempts_removed = expired.attempts_removed;
        done.runs_removed = expired.runs_removed;
        if work.remove_orphans && !work.dry_run {
            self.on_views(Views::remove_unused)?;
        }
        if !work.dry_run {
            ship(self, work.remove_orphans)?;
        }
        Ok(done)
    }

    /// Brings the Iceberg tables up to date after a commit, which stands even if this fails.
    pub(crate) fn archive_or_warn(&self) -> Option<String> {
        let error = self.store.archive().err()?;
        Some(format!(
            "the commit is stored, but the Iceberg tables are behind until `reprise maintain` has run: {error}"
        ))
    }

    /// Archives a large commit and brings the views up to date. The commit stands even if that
    /// fails, so failures come back as warnings.
    pub(crate) fn archive_and_refresh(&self) -> Vec<String> {
        let mut warnings = Vec::from_iter(self.archive_or_warn());
        match self.refresh_views() {
            Ok(failures) => warnings.extend(failures),
            Err(error) => warnings.push(error.to_string()),
        }
        warnings
    }

    pub fn check(&self) -> Result<Checked> {
        self.check_with(&CheckOptions::default())
    }

    pub fn check_with(&self, options: &CheckOptions) -> Result<Checked> {
        self.require_main_line("a check covers every branch")?;
        let findings = self.store.check(&|done, total| self.observer.progress(done, total))?;
        let mut views =
            if findings.data.is_empty() { self.on_views(Views::verify)? } else { Vec::new() };
        if options.views && findings.data.is_empty() {
            views.extend(self.on_views(Views::compare)?);
        }
        let before = Checked::of(&findings, &views);
        if !options.repair || before.problems.is_empty() || !findings.data.is_empty() {
            return Ok(before);
        }
        self.store.repair(!findings.index.is_empty(), !findings.iceberg.is_empty())?;
        self.views.discard_damaged(&views)?;
        self.finish_erasure()?;
        self.refresh_views()?;
        let after = self.check_with(&CheckOptions { repair: false, ..*options })?;
        let repaired = before.problems.into_iter().filter(|it| !after.problems.contains(it));
        Ok(Checked { repaired: repaired.collect(), ..after })
    }

    pub fn backup(&self, to: impl AsRef<Path>) -> Result<Copied> {
        self.require_main_line(WHOLE_COPY)?;
        self.store.backup(to.as_ref(), &|done, total| self.observer.progress(done, total))
    }

    pub fn restore(&self, to: impl AsRef<Path>) -> Result<Copied> {
        self.require_main_line(WHOLE_COPY)?;
        self.store.restore(to.as_ref(), &|done, total| self.observer.progress(done, total))
    }
}
