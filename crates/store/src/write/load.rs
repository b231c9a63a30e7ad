//! A bulk load writes Parquet directly, and commits one entry that names the files.
//!
//! It has three steps, so that its owner can run them on different threads:
//!
//! ```text
//! Load::admit (in order) --> PendingGroup::encode (any order) --> LoadFiles::push (in order)
//! ```

use std::collections::BTreeMap;
use std::sync::Arc;

use reprise_model::batch::{EventBatch, Row};
use reprise_model::connector::{ConnectorChange, Step};
use reprise_model::content::{self, Fingerprint, Key};
use reprise_model::definition::Definition;
use reprise_model::time_text::TimeProblem;
use reprise_model::{Error, OnConflict, Position, RecordTime, Result, Version};

use super::Writer;
use super::growth::Growth;
use super::repeats::Repeats;
use super::sequencer::{Decision, LOOKAHEAD, Sequencer};
use crate::archive::encode::Group;
use crate::archive::file_set::FileSet;
use crate::archive::rows::{self, GROUP_BYTES, Placed, Slice};
use crate::archive::system::{ATTEMPTS_FOLDER, Attempt, VersionInfo};
use crate::archive::unchanged::Unchanged;
use crate::catalog::Table;
use crate::index::layer::{Entry, Layer};
use crate::log::commit::{Change, Commit};

#[derive(Clone, Debug, Default)]
pub struct LoadOptions {
    /// The file's name, for messages and `system.versions`.
    pub source: String,
    /// What the numbers of its rows count, if not lines.
    pub unit: Option<&'static str>,
    pub on_conflict: OnConflict,
    /// Every row has a record time of its own.
    pub carries_record_times: bool,
    /// An entity type, and how its file was read.
    pub mapping: Option<(String, String)>,
    /// The rows after this line are new events even where a stored event has their derived id.
    pub distinct_after: Option<u64>,
}

pub struct Load<'a> {
    writer: &'a mut Writer,
    options: LoadOptions,
    sequencer: Sequencer,
    growth: Growth,
    /// Rows that wait for their row group to fill, by entity type.
    waiting: BTreeMap<String, Waiting>,
    waiting_bytes: usize,
    unchanged: Arc<Unchanged>,
    /// The folder of each entity type that has rows.
    folders: BTreeMap<String, String>,
    attempts: Vec<Attempt>,
    /// How often each derived id has come, as its `position`. An id that came once and was stored
    /// is only among the sequencer's.
    repeats: Layer,
    record_times: Option<(RecordTime, RecordTime)>,
    fingerprint: Option<Fingerprint>,
}

#[derive(Default)]
struct Waiting {
    slices: Vec<Slice>,
    rows: usize,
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

/// A full row group that is not encoded yet.
pub struct PendingGroup {
    folder: String,
    rows: PendingRows,
    awaits_stamp: bool,
    /// For a group with the most rows.
    unchanged: Option<Arc<Unchanged>>,
}

enum PendingRows {
    Events(Arc<Definition>, Vec<Slice>),
    Attempts(Vec<Attempt>),
}

impl PendingGroup {
    pub fn encode(self) -> Result<Group> {
        let rows = match self.rows {
            PendingRows::Events(definition, slices) => {
                rows::to_columns(&definition.fields, &slices)?
            }
            PendingRows::Attempts(attempts) => Attempt::to_rows(&attempts)?,
        };
        Group::encode_loaded(self.folder, &rows, self.awaits_stamp, self.unchanged.as_deref())
    }
}

/// A load's files. Dropping it before the commit removes them.
pub struct LoadFiles(FileSet);

impl LoadFiles {
    pub fn push(&mut self, group: Group) -> Result<()> {
        self.0.push(group)
    }
}

impl Writer {
    pub fn load(&mut self, options: LoadOptions) -> Result<(Load<'_>, LoadFiles)> {
        self.folder.check_writable()?;
        // A table's files must all lie before the events that it has in the log.
        if self
            .store
            .snapshot()?
            .tail
            .iter()
            .any(|commit| !commit.events.is_empty() || !commit.attempts.is_empty())
        {
            self.checkpoint()?;
        }
        let files = LoadFiles(FileSet::new(&self.folder, self.next_version(), "import"));
        Ok((Load::new(self, options), files))
    }

    /// The content hash of the first stored event with this id.
    pub fn content_of(&mut self, id: Key) -> Result<Option<u64>> {
        Ok(self.index.get(id)?.map(|entry| entry.content))
    }

    /// A load that can admit rows and has nowhere to write them.
    pub fn trial_load(&mut self, options: LoadOptions) -> Load<'_> {
        Load::new(self, options)
    }
}

impl<'a> Load<'a> {
    fn new(writer: &'a mut Writer, options: LoadOptions) -> Self {
        Self {
            sequencer: Sequencer::new(writer.catalog.position, options.on_conflict),
            writer,
            options,
            growth: Growth::default(),
            waiting: BTreeMap::new(),
            waiting_bytes: 0,
            unchanged: Arc::default(),
            folders: BTreeMap::new(),
            attempts: Vec::new(),
            repeats: Layer::default(),
            record_times: None,
            fingerprint: None,
        }
    }

    pub fn warnings(&self) -> &[String] {
        &self.growth.warnings
    }

    /// Like [`Writer::content_of`], with the rows that this load has admitted.
    pub fn content_of(&mut self, id: Key) -> Result<Option<u64>> {
        self.sequencer.content_of(&mut self.writer.index, id)
    }

    /// Has the commit note which file it was made from.
    pub fn set_fingerprint(&mut self, fingerprint: Fingerprint) {
        self.fingerprint = Some(fingerprint);
    }

    /// Numbers a batch's rows. A conflict that fails the load is noted in the store if `notes_failure`.
    pub fn admit(&mut self, mut batch: EventBatch, notes_failure: bool) -> Result<Admitted> {
        let mut admitted = Admitted::default();
        let mut placed = Vec::with_capacity(batch.rows().len());
        let version = self.writer.next_version();
        for index in 0..batch.rows().len() {
            if index.is_multiple_of(LOOKAHEAD) {
                self.sequencer.warm(&self.writer.index, &batch.rows()[index..]);
            }
            let is_first_of_its_kind = self.number_repeat(&mut batch, index)?;
            let row = &batch.rows()[index];
            let unit = self.options.unit.unwrap_or("line");
            let place =
                |error: Error, source: &str| error.at(format!("{source}, {unit} {}", row.line));
            let Writer { store, catalog, index: ids, .. } = &mut *self.writer;
            match self
                .sequencer
                .decide(ids, &Repeats { store, catalog, batch: &batch, pending: &|_| None }, row)
                .map_err(|error| place(error, &self.options.source))?
            {
                Decision::New(_) | Decision::Conflict(_) if row.has_repeated_time => {
                    let problem = TimeProblem::Repeated.describe(&row.business_time.to_string());
                    let error = Error::invalid(format!("the local time of {problem}"));
                    return Err(place(error, &self.options.source));
                }
                Decision::New(placement) => {
                    self.carry_record_time(row)
                        .map_err(|error| place(error, &self.options.source))?;
                    let record_time = row.record_time.unwrap_or_default();
                    placed.push(Placed { row: index as u32, version, record_time, placement });
                }
                Decision::Duplicate(original) => {
                    admitted.duplicates += 1;
                    if row.has_derived_id {
                        admitted.overlaps.push((row.line, Position(original.position)));
                    }
                    self.note_attempt(&batch, row, &original, false);
                }
                Decision::Conflict(original) if self.options.on_conflict == OnConflict::Reject => {
                    admitted
                        .rejected
                        .push((row.line, self.sequencer.conflict(&batch, row, &original)));
                    self.note_attempt(&batch, row, &original, true);
                }
                Decision::Conflict(original) => {
                    if notes_failure {
                        let commit = self.writer.conflict_commit(
                            &self.options.source,
                            self.sequencer.failed_attempt(&batch, row, &original),
                        );
                        self.writer.commit(commit)?;
                    }
                    return Err(place(
                        self.sequencer.conflict(&batch, row, &original),
                        &self.options.source,
                    ));
                }
            }
            if is_first_of_its_kind && self.sequencer.pending.memory.get(row.id_key).is_none() {
                self.repeats.insert(Entry { key: row.id_key, position: 1, ..Entry::default() });
            }
        }
        for layer in [&mut self.sequencer.pending, &mut self.repeats] {
            if layer.is_full() {
                self.writer.index.spill(layer)?;
            }
        }
        admitted.appended = placed.len() as u64;
        admitted.first_new_line = placed.iter().map(|it| batch.rows()[it.row as usize].line).min();
        let unreadable = batch.decode_payloads(
            &self.writer.catalog.schemas,
            placed.iter().map(|placed| placed.row as usize),
        );
        self.growth.note_unreadable(&batch, &unreadable);
        admitted.groups =
            self.group(Arc::new(batch), placed).map_err(|error| error.at(&self.options.source))?;
        Ok(admitted)
    }

    /// Tells identical rows apart by how many came before them. Returns whether the row has a derived
    /// id that none before it had.
    fn number_repeat(&mut self, batch: &mut EventBatch, index: usize) -> Result<bool> {
        let Row { id_key: key, event_id, entity_type, line, has_derived_id: true, .. } =
            batch.rows()[index]
        else {
            return Ok(false);
        };
        let mut earlier = match self.repeats.get(key)? {
            Some(counted) => counted.position,
            None => i64::from(self.sequencer.pending.get(key)?.is_some()),
        };
        if self.options.distinct_after.is_some_and(|known| line > known) {
            batch.forget_former(index);
            let key_of = |earlier: i64| {
                let id = content::repeated_id(batch.text(event_id), earlier as u32);
                Key::of_event(batch.text(entity_type), &id)
            };
            // An erased event's id stays taken, so that its row does not come back.
            let is_stored = |content: u64| content != Entry::ERASED;
            while self.content_of(key_of(earlier))?.is_some_and(is_stored) {
                earlier += 1;
            }
        }
        self.number_former(batch, index, earlier)?;
        if earlier == 0 {
            return Ok(true);
        }
        self.repeats.insert(Entry { key, position: earlier + 1, ..Entry::default() });
        batch.set_event_id(index, &content::repeated_id(batch.text(event_id), earlier as u32));
        Ok(false)
    }

    /// The same for a row's former reading, which is counted apart if it has another id.
    fn number_former(&mut self, batch: &mut EventBatch, index: usize, own: i64) -> Result<()> {
        let row = &batch.rows()[index];
        let Some(&Row { id_key: key, event_id, .. }) = batch.former(row) else { return Ok(()) };
        let mut earlier = own;
        if key != row.id_key {
            earlier = self.repeats.get(key)?.map_or(0, |counted| counted.position);
            self.repeats.insert(Entry { key, position: earlier + 1, ..Entry::default() });
        }
        batch.set_former_id(index, &content::repeated_id(batch.text(event_id), earlier as u32));
        Ok(())
    }

    fn carry_record_time(&mut self, row: &Row) -> Result<()> {
        let Some(time) = row.record_time else { return Ok(()) };
        let catalog = &self.writer.catalog;
        if catalog.has_stamped {
            return Err(Error::invalid(
                "record times can be carried over only until the store has stamped an event itself. Import into a new store, or without --record-time",
            ));
        }
        let latest = self
            .record_times
            .map(|(_, last)| last)
            .or(catalog.carried_times.last().map(|carried| carried.last));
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
        if latest != Some(time) && time > self.writer.store.clock.now() {
            return Err(Error::invalid(format!("the record time {time} lies in the future")));
        }
        self.record_times = Some((self.record_times.map_or(time, |(first, _)| first), time));
        Ok(())
    }

    fn note_attempt(&mut self, batch: &EventBatch, row: &Row, original: &Entry, is_conflict: bool) {
        let record_time = row.record_time.unwrap_or_default().micros();
        let continues = |run: &Attempt| {
            !is_conflict
                && !run.is_conflict
                && run.position.map(|first| first + run.event_count) == Some(original.position)
                && (run.arrived_after, run.record_time)
                    == (self.sequencer.last_position().0, record_time)
                && [&run.entity_type, &run.source_system, &run.trace_id]
                    == [row.entity_type, row.source_system, row.trace_id]
                        .map(|span| batch.text(span))
        };
        match self.attempts.last_mut() {
            Some(run) if continues(run) => run.event_count += 1,
            _ => {
                let attempt = self.sequencer.attempt(batch, row, original, is_conflict);
                self.attempts.push(Attempt {
                    version: self.writer.next_version().0,
                    record_time,
                    ..attempt
                });
            }
        }
    }

    /// Adds rows to those that wait, and returns the groups that are full.
    fn group(&mut self, batch: Arc<EventBatch>, placed: Vec<Placed>) -> Result<Vec<PendingGroup>> {
        let mut full = Vec::new();
        if !placed.is_empty() {
            self.waiting_bytes += batch.memory();
        }
        for (entity_type, rows) in self.growth.admit(&self.writer.catalog, &batch, placed)? {
            let most = rows::group_rows(self.definition(entity_type).fields.len());
            let mut rest = &rows[..];
            while !rest.is_empty() {
                let waiting = self.waiting.entry(entity_type.to_owned()).or_default();
                let room = most.saturating_sub(waiting.rows);
                let (taken, left) = rest.split_at(room.min(rest.len()));
                rest = left;
                waiting.rows += taken.len();
                waiting.slices.push(Slice { batch: batch.clone(), rows: taken.to_vec() });
                if waiting.rows >= most {
                    let unchanged = Some(self.unchanged.clone());
                    let group = self.take_waiting(entity_type);
                    full.extend(group.map(|group| PendingGroup { unchanged, ..group }));
                    if self.waiting.is_empty() {
                        self.waiting_bytes = batch.memory();
                    }
                }
            }
        }
        if self.waiting_bytes > GROUP_BYTES || self.attempts.len() >= rows::group_rows(1) {
            full.extend(self.flush());
        }
        Ok(full)
    }

    /// As the rows so far have made it.
    pub fn definition(&self, entity_type: &str) -> Arc<Definition> {
        self.growth.definition(&self.writer.catalog, entity_type).unwrap_or_default()
    }

    fn take_waiting(&mut self, entity_type: &str) -> Option<PendingGroup> {
        let waiting = self.waiting.remove(entity_type)?;
        let folder =
            Table::data_folder(self.growth.table_number(&self.writer.catalog, entity_type));
        self.folders.insert(entity_type.to_owned(), folder.clone());
        Some(self.pending_group(
            folder,
            PendingRows::Events(self.definition(entity_type), waiting.slices),
        ))
    }

    fn pending_group(&self, folder: String, rows: PendingRows) -> PendingGroup {
        let awaits_stamp = !self.options.carries_record_times;
        PendingGroup { folder, rows, awaits_stamp, unchanged: None }
    }

    /// Returns all rows that still wait. The last groups before the commit come from here.
    pub fn flush(&mut self) -> Vec<PendingGroup> {
        let entity_types: Vec<String> = self.waiting.keys().cloned().collect();
        let mut groups: Vec<PendingGroup> =
            entity_types.iter().filter_map(|entity_type| self.take_waiting(entity_type)).collect();
        self.waiting_bytes = 0;
        let attempts = std::mem::take(&mut self.attempts);
        if !attempts.is_empty() {
            groups.push(
                self.pending_group(ATTEMPTS_FOLDER.to_owned(), PendingRows::Attempts(attempts)),
            );
        }
        groups
    }

    /// Makes the load durable and visible. Every group has been pushed to `files`.
    pub fn commit(self, files: LoadFiles) -> Result<Version> {
        self.commit_as("import", files, Vec::new())
    }

    /// Like [`Self::commit`], with a step of the source that its options name.
    pub fn commit_step(self, files: LoadFiles, step: Step) -> Result<Version> {
        let (name, change) = (self.options.source.to_lowercase(), ConnectorChange::Step(step));
        self.commit_as(VersionInfo::INGEST, files, vec![Change::Connector { name, change }])
    }

    fn commit_as(
        self,
        kind: &str,
        LoadFiles(mut files): LoadFiles,
        mut changes: Vec<Change>,
    ) -> Result<Version> {
        let Self { writer, options, sequencer, growth, folders, record_times, fingerprint, .. } =
            self;
        writer.folder.check_writable()?;
        files.close_all()?;
        let commit = writer.begin(kind, &options.source, sequencer.last_position());
        files.stamp(commit.info.record_time)?;
        let mut files = files.finish()?;
        let attempt_files = files.take(ATTEMPTS_FOLDER);
        if folders.is_empty() && attempt_files.is_empty() && changes.is_empty() {
            return Ok(writer.catalog.version);
        }
        changes.extend(growth.changes());
        if let Some((entity_type, mapping)) = options.mapping.filter(|(name, _)| {
            folders.contains_key(name) || writer.catalog.tables.contains_key(name)
        }) {
            changes.push(Change::Mapping { entity_type, mapping });
        }
        changes.extend(folders.into_iter().map(|(entity_type, folder)| Change::Files {
            entity_type,
            files: files.take(&folder),
        }));
        changes.extend(
            (!attempt_files.is_empty()).then_some(Change::AttemptFiles { files: attempt_files }),
        );
        changes.extend(record_times.map(|(first, last)| Change::CarriedTimes { first, last }));
        changes.extend(fingerprint.map(|fingerprint| Change::Fingerprint { fingerprint }));
        writer.index.absorb(sequencer.pending)?;
        writer.commit(Commit { changes, ..commit })
    }
}
