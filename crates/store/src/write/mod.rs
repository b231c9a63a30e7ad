//! The store has one writer at a time, and every commit goes through the same four steps.
//!
//! ```text
//! prepare   any thread     bytes become a batch, or a job writes its files
//! decide    the writer     an entry follows from the state, which it does not change
//! append    the log        one sync makes a group of entries durable
//! apply     State::apply   readers get the state after them
//! ```
//!
//! The writer applies each entry to a state of its own at once, so that the next of the group is
//! decided on top of it. Nobody else sees that state, and nobody gets an answer from it, until the
//! group is durable. If the append fails, the writer refuses all further work.

pub mod append;
mod branch;
pub mod define;
pub mod evolution;
pub mod flush_files;
mod local_log;
pub mod log;
mod moves;
mod periods;
pub mod prepare;
mod repeats;
pub mod sequencer;

use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};
use reprise_model::{Error, Position, Result, Version};

use self::local_log::LocalLog;
use self::log::{Log, Resumed};
use crate::archive::system::VersionInfo;
use crate::catalog::Catalog;
use crate::folder::{Folder, Handle};
use crate::index::run::SortedRun;
use crate::indexer::{Index, rebuild};
use crate::layout::BACKUP_MARKER;
use crate::log::change::Change;
use crate::log::entry::Entry;
use crate::shared::Term;
use crate::staging::Job;
use crate::state::State;
use crate::{Snapshot, Store};

/// A buffer of frames that has grown beyond this is not kept for the next group.
const KEPT_FRAME_BYTES: usize = 4 << 20;

/// What a process keeps of its writer between commits.
pub(crate) struct WriterState {
    /// The writer has its own handle, so a failed write does not affect readers.
    folder: Folder,
    log: Box<dyn Log>,
    /// There is no state until the log has been read.
    state: Option<State>,
    /// The index is built when events are first decided.
    index: Option<Index>,
    writer_epoch: u64,
    /// The entries that are decided and not durable yet.
    frames: Vec<u8>,
}

/// The store's writer. It holds the store's lock for the length of one step.
pub struct Writer<'a> {
    pub(crate) store: &'a Store,
    state: State,
    held: &'a mut WriterState,
    /// Whether this step has appended, or has made sure in another way that no other writer has.
    is_confirmed: bool,
}

impl WriterState {
    /// `lock` is the store's, if the caller has it already.
    pub fn new(store: &Store, lock: Option<Handle>) -> Self {
        let folder = store.cache_folder();
        let log: Box<dyn Log> = match &store.shared {
            Some(shared) => Box::new(Term(shared.clone())),
            None => Box::new(LocalLog::new(folder.clone(), store.clock.clone(), lock)),
        };
        Self { folder, log, state: None, index: None, writer_epoch: 0, frames: Vec::new() }
    }

    /// Takes the log over, recovers from any crash, and catches up with other writers.
    fn acquire(&mut self, store: &Store) -> Result<()> {
        let last = self.state.as_ref().map(|state| state.catalog.link);
        if let Some(Resumed { state, writer_epoch }) = self.log.acquire(store, last)? {
            self.state = Some(state);
            self.index = None;
            self.writer_epoch = writer_epoch;
        }
        Ok(())
    }
}

impl Store {
    /// Runs one step as the store's writer. It waits for the step of any other thread or process.
    pub fn write<T>(&self, work: impl FnOnce(&mut Writer<'_>) -> Result<T>) -> Result<T> {
        self.with_writer_state(|slot| {
            // If the work panics, the writer goes with it, and the next one recovers.
            let mut held = slot.take().ok_or_else(|| Error::bug("there is no writer"))?;
            let state = held.state.take().ok_or_else(|| Error::bug("the writer has no state"))?;
            let mut writer = Writer { store: self, state, held: &mut held, is_confirmed: false };
            let done = match self.branch {
                Some(id) => writer.on_branch(id, work),
                None => work(&mut writer),
            };
            let synced = writer.sync();
            held.state = Some(writer.state);
            *slot = Some(held);
            synced.and(done)
        })
    }

    /// Runs work during which nobody else commits. It writes through the store that it is given.
    pub fn exclusively<T>(&self, work: impl FnOnce(&Self) -> Result<T>) -> Result<T> {
        self.with_writer_state(|slot| {
            let writer = Arc::new(Mutex::new(slot.take()));
            let done = work(&Self { writer: writer.clone(), is_exclusive: true, ..self.clone() });
            *slot = writer.lock().take();
            done
        })
    }

    fn with_writer_state<T>(
        &self,
        work: impl FnOnce(&mut Option<WriterState>) -> Result<T>,
    ) -> Result<T> {
        let mut slot = self.writer.lock();
        if self.shared.is_some() && !self.is_exclusive {
            // A shared log has ended the term at that failure, and the next term starts anew.
            slot.take_if(|held| held.folder.check_writable().is_err());
        }
        if let Some(held) = slot.as_ref() {
            held.folder.check_writable()?;
        }
        if !self.is_exclusive {
            let acquired = self.acquired(slot.take());
            *self.failure.lock() = acquired.as_ref().err().cloned();
            *slot = Some(acquired?);
        }
        let done = work(&mut slot);
        if let Some(held) = slot.as_mut() {
            *self.failure.lock() = held.folder.check_writable().err();
            if !self.is_exclusive {
                held.log.release();
            }
        }
        // A job that waits for its short turn must get it between two groups of appends.
        MutexGuard::unlock_fair(slot);
        done
    }

    fn acquired(&self, held: Option<WriterState>) -> Result<WriterState> {
        let mut held = match held {
            Some(held) => held,
            None => {
                self.check_takes_writes()?;
                WriterState::new(self, None)
            }
        };
        held.acquire(self)?;
        Ok(held)
    }

    pub(crate) fn check_takes_writes(&self) -> Result<()> {
        if self.folder.find(BACKUP_MARKER)?.is_some() {
            return Err(Error::invalid(format!(
                "{} is a backup. Restore it to get a store that takes writes",
                self.path().display()
            )));
        }
        Ok(())
    }

    /// Starts a job that works from the line and the version of `catalog`.
    pub(crate) fn start_job_from(&self, catalog: &Catalog) -> Result<Arc<Job>> {
        Job::start(self.cache_folder(), catalog.version, catalog.fork.is_some())
    }

    /// Stamps the commit that follows a line's last one.
    pub(crate) fn commit_after(
        &self,
        catalog: &Catalog,
        kind: &str,
        source: &str,
        events: i64,
    ) -> VersionInfo {
        VersionInfo {
            version: Version(catalog.version.0 + 1),
            record_time: self.clock.after(catalog.record_time),
            last_position: Position(catalog.position.0 + events),
            events,
            kind: kind.to_owned(),
            source: source.to_owned(),
            token: self.token.to_string(),
        }
    }

    /// Returns why the store refuses writes, if it does.
    pub fn write_failure(&self) -> Option<Error> {
        self.replica().map_or_else(|| self.failure.lock().clone(), |replica| replica.failure())
    }

    /// Syncs what the writer has put off. A process that keeps the store open calls it every second.
    pub fn rest(&self) -> Result<()> {
        let mut slot = self.writer.try_lock();
        let held = slot.as_mut().and_then(|slot| slot.as_mut());
        held.filter(|held| held.folder.check_writable().is_ok())
            .map_or(Ok(()), |held| held.log.sync_deferred())
    }
}

impl Writer<'_> {
    pub fn catalog(&self) -> &Catalog {
        &self.state.catalog
    }

    /// Returns the store with all that has been decided. It is good only while this step lasts.
    pub fn snapshot(&self) -> Snapshot {
        self.store.snapshot_of(self.state.clone(), None)
    }

    /// Returns about how many bytes the entries that are not archived yet take.
    pub fn memtable_bytes(&self) -> usize {
        self.state.parent.as_deref().unwrap_or(&self.state).memtable.memory()
    }

    pub(crate) fn start_job(&self) -> Result<Arc<Job>> {
        self.store.start_job_from(self.catalog())
    }

    pub(crate) fn log(&mut self) -> &mut dyn Log {
        &mut *self.held.log
    }

    /// Rebuilds the id index if a run of it is missing or has been found damaged.
    pub fn repair_index(&mut self) -> Result<()> {
        let is_whole = |run: &Arc<SortedRun>| match run.open(&self.store.folder) {
            Err(error) if !run.is_damaged() => Err(error),
            _ => Ok(!run.is_damaged()),
        };
        let runs = self.catalog().runs.iter().map(is_whole).collect::<Result<Vec<bool>>>()?;
        if runs.contains(&false) || !self.state.is_indexed() {
            self.rebuild_index()?;
        }
        Ok(())
    }

    pub(crate) fn rebuild_index(&mut self) -> Result<()> {
        let job = self.start_job()?;
        let added = rebuild::runs(&job, &self.snapshot())?;
        let removed = self.catalog().runs.iter().map(|run| run.path.clone()).collect();
        self.held.index = None;
        self.finish_job(&job, None, vec![Change::Runs { removed, added }])
    }

    pub(crate) fn index(&mut self) -> Result<&mut Index> {
        if self.held.index.as_ref().is_none_or(Index::is_damaged) {
            self.repair_index()?;
        }
        let new = || Index::new(&self.store.snapshot_of(self.state.clone(), None), true);
        Ok(self.held.index.get_or_insert_with(new))
    }

    /// Stamps the next commit.
    pub(crate) fn begin(&self, kind: &str, source: &str, events: i64) -> VersionInfo {
        self.store.commit_after(self.catalog(), kind, source, events)
    }

    /// Adds a decided entry to the group. `columns` are its events' bytes, if they are encoded already.
    pub(crate) fn push(&mut self, entry: Entry, columns: Option<&[u8]>) -> Result<()> {
        self.held.folder.check_writable()?;
        let last = self.catalog().link;
        let flushed = self.catalog().flushed.sequence;
        let events = entry.events.clone();
        let changes_ids =
            entry.is_import() || entry.changes.iter().any(|it| matches!(it, Change::Erase(_)));
        if self.catalog().fork.is_none() {
            let frames = &mut self.held.frames;
            self.state.apply(entry.encode(last, self.held.writer_epoch, columns, frames)?);
        } else if let Some(things) = entry.changes.iter().find_map(Change::only_for_main_line) {
            return self.catalog().require_main_line(&format!("{things} belong to the main line"));
        } else {
            self.state.apply_unlogged(entry)?;
        }
        if changes_ids {
            self.held.index = None;
        }
        if let Some(index) = &mut self.held.index {
            if let Some(events) = events {
                index.add(&events);
            }
            index.rearrange(&self.state, self.state.catalog.flushed.sequence > flushed);
        }
        Ok(())
    }

    /// Makes the group durable, and shows the state after it to readers.
    pub(crate) fn sync(&mut self) -> Result<()> {
        if self.catalog().fork.is_some() {
            return self.sync_branch(false);
        } else if self.held.frames.is_empty() {
            return self.confirm();
        }
        let mut frames = std::mem::take(&mut self.held.frames);
        let appended = self.held.log.append(self.store, &frames, &self.state);
        if frames.capacity() <= KEPT_FRAME_BYTES {
            frames.clear();
            self.held.frames = frames;
        }
        if let Err(error) = &appended {
            self.held.folder.refuse_writes(&Error::unavailable(error));
            // Whoever hears of the failure may ask at once whether the store is ready.
            *self.store.failure.lock() = self.held.folder.check_writable().err();
        }
        self.is_confirmed = true;
        (self.store.on_commit)();
        appended
    }

    /// Without a new entry, nothing has shown that the state is still the newest.
    fn confirm(&mut self) -> Result<()> {
        if !self.is_confirmed {
            self.held.log.confirm()?;
            self.is_confirmed = true;
        }
        Ok(())
    }

    pub(crate) fn commit(&mut self, entry: Entry) -> Result<Version> {
        self.push(entry, None)?;
        self.sync()?;
        Ok(self.catalog().version)
    }

    /// Commits a version that holds no events.
    pub(crate) fn commit_changes(
        &mut self,
        kind: &str,
        source: &str,
        changes: Vec<Change>,
    ) -> Result<Version> {
        let commit = Some(self.begin(kind, source, 0));
        self.commit(Entry { commit, changes, ..Entry::default() })
    }

    /// Commits the changes that name a job's files. Without a `commit` they take no version.
    pub(crate) fn finish_job(
        &mut self,
        job: &Job,
        commit: Option<VersionInfo>,
        changes: Vec<Change>,
    ) -> Result<()> {
        job.folder.check_writable()?;
        job.hand_over(changes.iter().flat_map(Change::new_files))?;
        self.commit(Entry { commit, changes, ..Entry::default() }).map(drop)
    }
}
