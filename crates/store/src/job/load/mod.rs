//! A bulk load writes Parquet beside the writer, and commits one entry that names the files.
//!
//! It has three steps, so that its owner can run them on different threads:
//!
//! ```text
//! Load::admit (in order) --> PendingGroup::encode (any order) --> LoadFiles::push (in order)
//! ```
//!
//! It numbers its rows as if it came right after the snapshot that it began with. Its
//! [commit](commit) makes up for what has come since, or says that the load must start again.

mod commit;
mod derived;
mod groups;

use std::collections::BTreeSet;
use std::sync::Arc;

use reprise_model::batch::{EventBatch, Row};
use reprise_model::connector::Step;
use reprise_model::content::Fingerprint;
use reprise_model::definition::Definition;
use reprise_model::time_text::TimeProblem;
use reprise_model::{Error, OnConflict, Position, RecordTime, Result, Version};

pub use self::commit::Loaded;
use self::groups::Groups;
pub use self::groups::{LoadFiles, PendingGroup};
use crate::archive::file_set::FileSet;
use crate::archive::system::Attempt;
use crate::index::Revision;
use crate::index::pending::Pending;
use crate::indexer::{Index, rebuild};
use crate::log::change::Change;
use crate::numbered::NumberedBatch;
use crate::staging::Job;
use crate::write::append::conflict_entry;
use crate::write::evolution::Evolution;
use crate::write::sequencer::{Committed, Decision, Sequencer};
use crate::{Snapshot, Store};

#[derive(Clone, Debug, Default)]
pub struct LoadOptions {
    /// The file's name, for messages and `system.versions`.
    pub source: String,
    /// What the numbers of its rows count, if not lines.
    pub unit: Option<&'static str>,
    pub on_conflict: OnConflict,
    /// Every row has a record time of its own.
    pub carries_record_times: bool,
    /// The entity type that the user named, who means it in any letter case.
    pub named_type: Option<String>,
    /// An entity type, and how its file was read.
    pub mapping: Option<(String, String)>,
    /// The rows after this line are new events even where a stored event has their derived id.
    pub distinct_after: Option<u64>,
    /// The rows were made with a look at the stored events of their types, so none may come meanwhile.
    pub depends_on_events: bool,
}

pub struct Load {
    store: Store,
    job: Arc<Job>,
    pub options: LoadOptions,
    base: Snapshot,
    index: Index,
    sequencer: Sequencer,
    pub(crate) evolution: Evolution,
    /// The entity types of all its rows, stored or not.
    entity_types: BTreeSet<String>,
    groups: Groups,
    attempts: Vec<Attempt>,
    /// How often each derived id has come. An id that came once and was stored is only among the
    /// sequencer's.
    repeats: Pending,
    record_times: Option<(RecordTime, RecordTime)>,
    fingerprint: Option<Fingerprint>,
    /// Only the load of an [editor](crate::Editor) commits an edit.
    pub(crate) edit: Option<EditCommit>,
    /// Only the load of a source has a step. The version is the one that has last moved the source.
    step: Option<(Version, Step)>,
}

/// What an edit commits besides its events.
pub(crate) struct EditCommit {
    pub kind: &'static str,
    pub reason: Option<Change>,
    pub changes: Vec<Change>,
}

/// The revisions that a row is to supersede, whatever its content is.
pub(crate) struct Forced {
    pub chain: Vec<Revision>,
    pub is_void: bool,
}

#[derive(Default)]
pub struct Admitted {
    pub appended: u64,
    pub duplicates: u64,
    /// The lines that [`OnConflict::Reject`] left out, and why.
    pub rejected: Vec<(u64, Error)>,
    /// The line of each duplicate whose id is derived, and the position of its original.
    pub overlaps: Vec<(u64, Position)>,
    /// The lowest line of a new event.
    pub first_new_line: Option<u64>,
    pub groups: Vec<PendingGroup>,
}

impl Store {
    pub fn load(&self, options: LoadOptions) -> Result<Load> {
        let (job, base) = self.write(|writer| {
            // This also opens the runs, so that they stay readable whatever merges them.
            writer.repair_index()?;
            let mut base = self.snapshot()?;
            base.state = writer.snapshot().state;
            Ok((writer.start_job()?, base))
        })?;
        Ok(Load::new(self.clone(), job, base, options))
    }

    /// Starts a load that will not be committed. It leaves a store of format 1 in that format.
    pub fn trial_load(&self, options: LoadOptions) -> Result<Load> {
        if !self.has_format_1()? {
            return self.load(options);
        }
        let mut base = self.snapshot()?;
        let job = self.start_job_from(base.catalog())?;
        let runs = rebuild::runs(&job, &base)?;
        Arc::make_mut(&mut base.state.catalog.contents).runs = Arc::new(runs);
        Ok(Load::new(self.clone(), job, base, options))
    }
}

impl Load {
    fn new(store: Store, job: Arc<Job>, base: Snapshot, options: LoadOptions) -> Self {
        Self {
            index: Index::new(&base, false),
            edit: None,
            step: None,
            sequencer: Sequencer::new(base.catalog().position, options.on_conflict),
            groups: Groups::new(!options.carries_record_times),
            evolution: Evolution::default(),
            entity_types: BTreeSet::new(),
            attempts: Vec::new(),
            repeats: Pending::default(),
            record_times: None,
            fingerprint: None,
            store,
            job,
            base,
            options,
        }
    }

    /// Starts another load from the same snapshot, to try the rows out with.
    pub fn trial(&self, options: LoadOptions) -> Self {
        Self::new(self.store.clone(), self.job.clone(), self.base.clone(), options)
    }

    /// Returns the store as it was when the load began.
    pub fn base(&self) -> &Snapshot {
        &self.base
    }

    pub fn files(&self) -> LoadFiles {
        LoadFiles(FileSet::new(&self.job))
    }

    /// Returns the entity types of all its rows so far, stored or not.
    pub fn entity_types(&self) -> impl Iterator<Item = &str> {
        self.entity_types.iter().map(String::as_str)
    }

    pub fn warnings(&self) -> &[String] {
        &self.evolution.warnings
    }

    /// Makes the commit record which file it was made from.
    pub fn set_fingerprint(&mut self, fingerprint: Fingerprint) {
        self.fingerprint = Some(fingerprint);
    }

    /// Commits this step of the source that the options name, unless it has moved since `moved`.
    pub fn set_step(&mut self, moved: Version, step: Step) {
        self.step = Some((moved, step));
    }

    /// Sets a type's definition, which must have at least the fields of [`Self::definition`].
    pub fn define(&mut self, entity_type: &str, definition: Definition) {
        self.evolution.define(self.base.catalog(), entity_type, definition);
    }

    /// Returns a type's definition as the rows so far have made it.
    pub fn definition(&self, entity_type: &str) -> Arc<Definition> {
        self.evolution.definition(self.base.catalog(), entity_type).unwrap_or_default()
    }

    /// Returns the content hash of the first event with a row's id, in the store or in this load.
    pub fn content_of(&mut self, row: Row<'_>) -> Result<Option<u64>> {
        self.with_committed(|sequencer, committed| {
            sequencer.first_content(committed, row.entity_type(), row.id_key(), row.content())
        })
    }

    /// If `work` finds the index damaged, the load builds one of its own for a second try.
    #[inline]
    fn with_committed<T>(
        &mut self,
        work: impl Fn(&mut Sequencer, &mut Committed<'_>) -> Result<T>,
    ) -> Result<T> {
        let mut is_rebuilt = false;
        loop {
            let mut committed = Committed { snapshot: &self.base, index: &mut self.index };
            match work(&mut self.sequencer, &mut committed) {
                Err(_) if !is_rebuilt && self.index.is_damaged() => is_rebuilt = true,
                done => return done,
            }
            self.index.runs = Arc::new(rebuild::runs(&self.job, &self.base)?);
        }
    }

    fn at_row(&self, error: Error, row: Row<'_>) -> Error {
        let LoadOptions { source, unit, .. } = &self.options;
        if self.edit.is_some() {
            return error;
        }
        error.at(format!("{source}, {} {}", unit.unwrap_or("line"), row.line()))
    }

    /// Numbers a batch's rows. A conflict that fails the load is noted in the store if `notes_failure`.
    pub fn admit(&mut self, batch: EventBatch, notes_failure: bool) -> Result<Admitted> {
        self.admit_with(batch, &[], notes_failure)
    }

    /// `forced` is empty, or has an entry for each row.
    pub(crate) fn admit_with(
        &mut self,
        batch: EventBatch,
        forced: &[Option<Forced>],
        notes_failure: bool,
    ) -> Result<Admitted> {
        let mut admitted = Admitted::default();
        let rows = batch.len();
        self.entity_types.extend(batch.entity_types().iter().cloned());
        let mut events = NumberedBatch {
            batch,
            version: self.version(),
            positions: Vec::with_capacity(rows),
            shard_sequences: Vec::with_capacity(rows),
            ..NumberedBatch::default()
        };
        let before = self.sequencer.events();
        for index in 0..rows {
            self.sequencer.prefetch(&self.index, events.batch.keys(), index);
            let is_first_of_its_kind = events.batch.row(index).has_derived_id()
                && self.number_repeat(&mut events.batch, index)?;
            let row = events.batch.row(index);
            let decision = self.with_committed(|sequencer, committed| match forced.get(index) {
                Some(Some(Forced { chain, is_void })) => {
                    sequencer.supersede(committed, row, chain, *is_void).map(Decision::New)
                }
                _ => sequencer.decide(committed, &events, index),
            });
            match decision.map_err(|error| self.at_row(error, row))? {
                Decision::New(placement) if !row.has_repeated_time() => {
                    if let Some(time) = row.record_time() {
                        self.carry_record_time(time).map_err(|error| self.at_row(error, row))?;
                    }
                    events.push(Some(&placement));
                }
                decision => {
                    self.leave_out(row, decision, notes_failure, &mut admitted)?;
                    if is_first_of_its_kind {
                        self.repeats.counts.raise(row.id_key(), 1);
                    }
                    events.push(None);
                }
            }
        }
        let unlocked = self.base.check_unlocked(&events);
        unlocked.map_err(|(row, error)| self.at_row(error, events.batch.row(row)))?;
        for pending in [&mut self.sequencer.pending, &mut self.repeats] {
            if pending.is_full() {
                pending.spill(&self.job)?;
            }
        }
        admitted.appended = (self.sequencer.events() - before) as u64;
        admitted.first_new_line =
            events.stored_rows().map(|row| events.batch.row(row).line()).min();
        let stored = (0..rows).filter(|row| events.positions[*row] != 0);
        let unreadable = events.batch.decode_payloads(&self.base.catalog().schemas, stored);
        self.evolution.note_unreadable(&events.batch, &unreadable);
        admitted.groups =
            self.group(Arc::new(events)).map_err(|error| error.at(&self.options.source))?;
        Ok(admitted)
    }

    /// Returns the version that the load gets unless it is overtaken.
    fn version(&self) -> Version {
        Version(self.base.catalog().version.0 + 1)
    }

    #[cold]
    fn leave_out(
        &mut self,
        row: Row<'_>,
        decision: Decision,
        notes_failure: bool,
        admitted: &mut Admitted,
    ) -> Result<()> {
        match decision {
            Decision::Duplicate(original) => {
                admitted.duplicates += 1;
                if row.has_derived_id() {
                    admitted.overlaps.push((row.line(), Position(original.position)));
                }
                self.note_attempt(row, &original, false);
                Ok(())
            }
            Decision::Conflict(original) if !row.has_repeated_time() => {
                let conflict = self.sequencer.conflict(row, &original);
                if self.options.on_conflict == OnConflict::Reject {
                    admitted.rejected.push((row.line(), conflict));
                    self.note_attempt(row, &original, true);
                    return Ok(());
                }
                if notes_failure {
                    self.note_failure(self.sequencer.failed_attempt(row, &original))?;
                }
                Err(self.at_row(conflict, row))
            }
            _ => {
                let problem = TimeProblem::Repeated.describe(&row.business_time().to_string());
                Err(self.at_row(Error::invalid(format!("the local time of {problem}")), row))
            }
        }
    }

    fn note_failure(&self, attempt: Attempt) -> Result<()> {
        self.store.write(|writer| {
            // The attempt names an event, and that may have been erased since.
            if writer.catalog().last_erasure() == self.base.catalog().last_erasure() {
                writer
                    .commit(conflict_entry(writer.begin("", &self.options.source, 0), attempt))?;
            }
            Ok(())
        })
    }

    fn carry_record_time(&mut self, time: RecordTime) -> Result<()> {
        let catalog = self.base.catalog();
        if catalog.has_stamped {
            return Err(Error::invalid(
                "record times can be carried over only until the store has stamped an event itself. Import into a new store, or without --record-time",
            ));
        }
        let stored = catalog.carried_times.last().map(|carried| carried.last);
        let latest = self.record_times.map(|(_, last)| last).or(stored);
        if let Some(latest) = latest.filter(|latest| time < *latest) {
            let advice = if self.record_times.is_some() {
                ". Put the rows in that order with --sort"
            } else {
                ", which the store already has"
            };
            return Err(Error::invalid(format!(
                "the record time {time} goes back from {latest}{advice}"
            )));
        }
        if latest != Some(time) && time > self.store.clock.now() {
            return Err(Error::invalid(format!("the record time {time} lies in the future")));
        }
        self.record_times = Some((self.record_times.map_or(time, |(first, _)| first), time));
        Ok(())
    }

    fn note_attempt(&mut self, row: Row<'_>, original: &Revision, is_conflict: bool) {
        let record_time = row.record_time().unwrap_or_default().micros();
        // A series of originals must not reach from the store into this load, which may have to
        // move.
        let starts_load = original.position == self.base.catalog().position.0 + 1;
        let continues = |run: &Attempt| {
            !is_conflict
                && !run.is_conflict
                && !starts_load
                && run.position.map(|first| first + run.event_count) == Some(original.position)
                && (run.arrived_after, run.record_time)
                    == (self.sequencer.last_position(), record_time)
                && [&run.entity_type, &run.source_system, &run.trace_id]
                    == [row.entity_type(), row.source_system(), row.trace_id()]
        };
        match self.attempts.last_mut() {
            Some(run) if continues(run) => run.event_count += 1,
            _ => {
                let attempt = self.sequencer.attempt(row, original, is_conflict);
                self.attempts.push(Attempt { version: self.version().0, record_time, ..attempt });
            }
        }
    }
}
