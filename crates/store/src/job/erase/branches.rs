//! An erasure applies to the branches too. Each gets a commit of its own, inside the main line's
//! entry.

use std::sync::Arc;

use reprise_model::Result;

use super::{Loss, PreparedErasure, Target};
use crate::log::change::Change;
use crate::log::entry::Entry;
use crate::staging::Job;
use crate::{Catalog, Snapshot, Store, Writer};

impl Writer<'_> {
    /// Moves the commits of every branch to files, where an erasure can change them.
    pub(super) fn archive_versions_of_branches(&mut self) -> Result<()> {
        let branches = self.catalog().branches.clone();
        for (id, _) in branches.iter().filter(|(_, branch)| !branch.recent_versions.is_empty()) {
            self.on_branch(*id, |writer| {
                writer.push(Entry::default(), None)?;
                writer.sync_branch(true)
            })?;
        }
        Ok(())
    }
}

/// Returns whether the branches are as they were when an erasure began, with all their commits in
/// files.
pub(super) fn are_unchanged(base: &Catalog, now: &Catalog) -> bool {
    let links = |it: &Catalog| Vec::from_iter(it.branches.iter().map(|(id, it)| (*id, it.link)));
    links(base) == links(now) && base.branches.values().all(|it| it.recent_versions.is_empty())
}

impl Store {
    pub(super) fn prepare_branches(
        &self,
        base: &Snapshot,
        target: &Target,
        of_main: &[Loss],
    ) -> Result<Vec<PreparedErasure>> {
        let prepare = |branch: Snapshot| {
            let job = self.write(|_| self.start_job_from(branch.catalog()))?;
            let losses = branch.losses_with_parent(target, of_main)?;
            Ok(PreparedErasure::new(job, branch, target.clone(), losses))
        };
        base.branches().into_iter().map(prepare).collect()
    }
}

impl PreparedErasure {
    /// Returns the change to the main line that commits a branch's erasure.
    pub(super) fn change_of_branch(&self, store: &Store) -> Result<Change> {
        let mut state = self.base.state.clone();
        let job: &Arc<Job> = &self.job;
        let commit = store.commit_after(&state.catalog, "erasure", &self.target.description(), 0);
        let changes = self.entry(&state.catalog, commit.version)?;
        state.apply_unlogged(Entry { commit: Some(commit), changes, ..Entry::default() })?;
        let change = state.to_main_line_change(job, false)?;
        job.folder.check_writable()?;
        Ok(change)
    }
}
