//! Makes, drops and writes [branches](crate::Fork).
//!
//! The writer decides a branch's entries as it does any others. It then writes their events to
//! files at once, and commits one entry of the main log that holds the rest. A branch therefore has
//! no memtable, and its appends cost a few more syncs than those of the main line.

use std::sync::Arc;

use reprise_model::names::{self, quote};
use reprise_model::{Error, KnownAt, Result, Version, limits};

use super::{Writer, flush_files};
use crate::catalog::MAIN_LINE;
use crate::log::change::{Change, Fork};
use crate::log::entry::{Entry, Logged};
use crate::staging::Job;
use crate::state::State;

impl Writer<'_> {
    /// Makes a branch that starts at a version, by default the newest, and returns that version.
    pub fn create_branch(&mut self, name: &str, at: Option<&KnownAt>) -> Result<Version> {
        self.catalog().require_main_line("a branch is made from the main line")?;
        let moment = self.named_moment("branch", name, at)?;
        let snapshot = self.snapshot();
        let catalog = self.catalog();
        if catalog.fork_named(name).is_ok() || names::are_alike(name, MAIN_LINE) {
            return Err(Error::invalid(format!("the branch {} exists", quote(name))));
        } else if snapshot.tag(name).is_ok() {
            return Err(Error::invalid(format!("{} is the name of a tag", quote(name))));
        } else if catalog.branches.len() >= limits::BRANCHES {
            return Err(Error::too_large(format!(
                "a store may have {} branches. Remove one with DROP BRANCH",
                limits::BRANCHES
            )));
        }
        let fork = Fork {
            id: self.store.folder.unique_number(),
            name: name.to_owned(),
            version: moment.version,
            position: moment.position,
            record_time: snapshot.version(moment.version)?.record_time,
            created_at: self.store.clock.now(),
        };
        self.commit(Entry { changes: vec![Change::CreateBranch { fork }], ..Entry::default() })?;
        Ok(moment.version)
    }

    pub fn drop_branch(&mut self, name: &str) -> Result<()> {
        let changes = vec![Change::DropBranch { id: self.catalog().fork_named(name)?.id }];
        self.commit(Entry { changes, ..Entry::default() }).map(drop)
    }

    /// Runs a step of the main line's writer as a branch's.
    pub(crate) fn on_branch<T>(
        &mut self,
        id: u64,
        work: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        // The branch looks its ids up in the main line's index too.
        self.repair_index()?;
        let branch = self.state.branch(id)?;
        let main = std::mem::replace(&mut self.state, branch);
        let index = self.held.index.take();
        let done = work(self);
        let synced = self.sync();
        self.state = self.state.parent.take().map_or(main, Arc::unwrap_or_clone);
        self.held.index = index;
        synced.and(done)
    }

    /// Makes a branch's entries durable. With `archives_versions`, no commit stays in its catalog.
    pub(crate) fn sync_branch(&mut self, archives_versions: bool) -> Result<()> {
        let (Some(id), Some(main)) = (self.catalog().branch_id(), self.state.parent.clone()) else {
            return Err(Error::bug("the writer is not on a branch"));
        };
        if self.state.memtable.logged().next().is_none() {
            return Ok(());
        }
        let job = self.start_job();
        let branch = std::mem::replace(&mut self.state, Arc::unwrap_or_clone(main));
        self.held.index = None;
        let committed = job.and_then(|job| {
            let change = branch.to_main_line_change(&job, archives_versions)?;
            self.finish_job(&job, None, vec![change])
        });
        self.state = self.state.branch(id)?;
        committed
    }
}

impl State {
    /// Writes the events of a branch's new entries to files, and gives the change that commits them.
    pub(crate) fn to_main_line_change(
        &self,
        job: &Arc<Job>,
        archives_versions: bool,
    ) -> Result<Change> {
        let id = self.catalog.branch_id().ok_or_else(|| Error::bug("this is no branch"))?;
        let flush = Change::Flush(Arc::new(flush_files::prepare(job, self, archives_versions)?));
        let delta = |it: &Logged| (it.link, it.entry.commit.clone(), it.entry.changes.clone());
        let deltas = self.memtable.logged().map(delta);
        let deltas = deltas.chain([(self.catalog.link, None, vec![flush])]);
        Ok(Change::OnBranch { id, deltas: Arc::new(deltas.collect()) })
    }
}
