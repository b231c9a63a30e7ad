//! Creates, changes and drops the catalogs of branches.
//!
//! A branch has a catalog of its own inside the main line's. It starts with the definitions that
//! the main line had at the *fork*, and with no files: the events up to the fork are read from the
//! main line, which keeps every version anyway. So a branch pins nothing, and loses whatever an
//! erasure takes from its parent.
//!
//! ```text
//! main     1 -- 2 -- 3 -- 4 -- 5        versions and positions count on from the fork,
//!                    |                  so version 4 means another commit on each line
//! branch             +--- 4
//! ```
//!
//! A branch's entries travel inside entries of the main log, which take no version there. Recovery,
//! checkpoints and backups therefore cover every branch, and one entry can erase from all of them.

use std::sync::Arc;

use reprise_model::names::{self, quote};
use reprise_model::{Error, Position, Result, Version};

use super::{Catalog, Contents, Epoch, view_in};
use crate::log::change::{Delta, Flushed, Fork};

/// The name that stands for the main line wherever a branch could be named.
pub const MAIN_LINE: &str = "main";

impl Contents {
    /// Returns the id of the branch that this catalog belongs to. The main line has none.
    pub fn branch_id(&self) -> Option<u64> {
        self.fork.as_ref().map(|fork| fork.id)
    }

    /// Returns the position after which this line's own events begin.
    pub fn inherited_through(&self) -> Position {
        self.fork.as_ref().map_or(Position(0), |fork| fork.position)
    }

    /// Returns whether a commit of the main line is one of this line too.
    pub fn has_of_main_line(&self, version: Version) -> bool {
        self.fork.as_ref().is_none_or(|fork| version <= fork.version)
    }

    /// Fails on a branch. `rule` is the start of the message, and says why a branch will not do.
    pub fn require_main_line(&self, rule: &str) -> Result<()> {
        let Some(fork) = &self.fork else { return Ok(()) };
        Err(Error::invalid(format!("{rule}, and this is the branch {}", quote(&fork.name))))
    }

    pub fn forks(&self) -> impl Iterator<Item = &Fork> + Clone {
        self.branches.values().filter_map(|branch| branch.fork.as_ref())
    }

    /// Finds a branch by its name, in any letter case.
    pub fn fork_named(&self, name: &str) -> Result<&Fork> {
        self.forks().find(|fork| names::are_alike(&fork.name, name)).ok_or_else(|| {
            let known = self.forks().map(|fork| fork.name.as_str());
            let alternatives = names::alternatives(name, "branches", known);
            Error::not_found(format!("there is no branch {}. {alternatives}", quote(name)))
        })
    }

    pub(super) fn create_branch(&mut self, fork: Fork) {
        let Fork { id, version, position, record_time, .. } = fork;
        let mut epochs = self.epochs.clone();
        epochs.retain(|epoch| epoch.after <= position);
        epochs.push(Epoch { id, after: position });
        let tables = self.tables.iter().map(|(name, it)| (name.clone(), Arc::new(it.cut(version))));
        let mut contents = Self {
            epochs,
            tables: Arc::new(tables.collect()),
            tags: self.tags.clone(),
            zone: self.zone.clone(),
            views: self.views.clone(),
            schemas: self.schemas.at(version),
            external_tables: self.external_tables.clone(),
            secret_key: self.secret_key.clone(),
            imported_files: self.imported_files.clone(),
            carried_times: self.carried_times.clone(),
            reasons: self.reasons.clone(),
            undos: self.undos.clone(),
            periods: self.periods.clone(),
            flushed: Flushed { sequence: 0, version, position, record_time },
            fork: Some(fork),
            ..Self::default()
        };
        contents.forget_after(version, position);
        let contents = Arc::new(contents);
        let link = Default::default();
        let catalog = Catalog { version, position, record_time, link, has_stamped: true, contents };
        self.branches.insert(id, catalog);
    }

    fn forget_after(&mut self, version: Version, position: Position) {
        self.tags.retain(|_, tagged| *tagged <= version);
        self.carried_times.retain(|carried| carried.version <= version);
        Arc::make_mut(&mut self.reasons).retain(|commit, _| *commit <= version);
        Arc::make_mut(&mut self.imported_files)
            .retain(|file| file.last <= position && file.version <= version);
        self.periods.retain(|period| period.version <= version);
        for period in &mut self.periods {
            period.reopened_by.take_if(|reopened| *reopened > version);
        }
        self.undos.retain(|undo| undo.by <= version);
        self.settle_undos();
        for history in self.views.values_mut() {
            // The main line reads a later view with its first definition, and so does the branch.
            let exists_now = history.last().is_some_and(|(_, view)| view.is_some());
            let later = view_in(history, version).filter(|(since, _)| *since > version);
            let history = Arc::make_mut(history);
            history.retain(|(since, _)| *since <= version);
            if exists_now && let Some((_, view)) = later {
                history.push((version, Some(view)));
            }
        }
    }

    /// `sequence` is that of the main log's entry, by which readers pin files.
    pub(super) fn change_branch(&mut self, id: u64, deltas: &[Delta], sequence: u64) {
        let Some(branch) = self.branches.get_mut(&id) else { return };
        for (link, commit, changes) in deltas {
            branch.apply(*link, commit.as_ref(), changes);
        }
        let retired = std::mem::take(&mut Arc::make_mut(&mut branch.contents).retired);
        let retired = retired.iter().map(|(_, path)| (sequence, path.clone()));
        Arc::make_mut(&mut self.retired).extend(retired);
    }

    pub(super) fn drop_branch(&mut self, id: u64, sequence: u64) {
        let Some(branch) = self.branches.remove(&id) else { return };
        let files = branch.files().map(|(_, file)| (sequence, file.path.clone()));
        Arc::make_mut(&mut self.retired).extend(files);
    }
}
