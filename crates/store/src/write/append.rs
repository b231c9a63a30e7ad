//! Appends, which go through the log. Several share one sync, and each is its own commit.

use std::sync::Arc;

use reprise_model::batch::{EventBatch, Header};
use reprise_model::connector::{ConnectorChange, Step};
use reprise_model::content::Key;
use reprise_model::names::quote;
use reprise_model::{Error, Event, OnConflict, Position, RecordTime, Result, Version, limits};
use serde::{Deserialize, Serialize};

use super::Writer;
use super::growth::Growth;
use super::repeats::Repeats;
use super::sequencer::{Decision, LOOKAHEAD, Sequencer};
use crate::archive::rows::Placed;
use crate::archive::system::{Attempt, VersionInfo};
use crate::index::layer::Entry;
use crate::log::commit::{Change, Commit};

/// The `event_type` of the row that a void leaves in `events`.
const VOID_EVENT_TYPE: &str = "reprise.void";
/// Smaller batches take more memory than keeping them is worth.
const KEPT_BATCH_ROWS: usize = 16;

/// Events that are checked and hashed, to be stored together or not at all.
pub struct Append {
    events: Vec<Event>,
    batch: EventBatch,
    on_conflict: OnConflict,
    /// The commit gets a later record time than this.
    pub after: RecordTime,
    /// From an outside sequencer, one for each event. They fill `global_sequence` instead of positions.
    pub sequences: Vec<i64>,
}

impl Append {
    pub fn new(mut events: Vec<Event>, on_conflict: OnConflict) -> Result<Self> {
        let mut batch = EventBatch::default();
        let text_bytes =
            events.iter().map(|event| event.size() - size_of::<Event>()).sum::<usize>();
        batch.reserve(events.len(), (2 * text_bytes).min(limits::APPEND_BYTES));
        for (number, event) in (1..).zip(&mut events) {
            if event.event_id.is_empty() {
                event.event_id = uuid::Uuid::now_v7().to_string();
            }
            batch
                .push_event(&Header::of_event(event, number), &event.payload)
                .map_err(|error| error.at(format!("event {number}")))?;
            if batch.memory() > limits::APPEND_BYTES {
                return Err(Error::invalid(format!(
                    "one append may hold {} MiB. Split it, or import a file",
                    limits::APPEND_BYTES >> 20
                )));
            }
        }
        Ok(Self { events, batch, on_conflict, after: RecordTime::default(), sequences: Vec::new() })
    }

    /// Of a broker's messages.
    pub fn of_batch(batch: EventBatch, on_conflict: OnConflict) -> Result<Self> {
        let events = batch.rows().iter().map(|row| batch.event(row)).collect::<Option<_>>();
        let events = events.ok_or_else(|| Error::bug("a file's rows cannot be appended"))?;
        Ok(Self { events, batch, on_conflict, after: RecordTime::default(), sequences: Vec::new() })
    }

    pub fn events(&self) -> &[Event] {
        &self.events
    }

    pub fn memory(&self) -> usize {
        self.batch.memory()
    }
}

/// What a commit did with its events.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Receipt {
    /// The store has every event that was not rejected from this version on.
    pub version: Version,
    /// One for each event, in the order given.
    pub answers: Vec<Answer>,
    /// Things to know, such as a value that did not fit its field.
    pub warnings: Vec<String>,
}

/// Where an event is stored. For a duplicate or a rejected event, where the one with its id is.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Answer {
    /// Whether this call stored it.
    pub outcome: Outcome,
    /// The id that was given, or the one that the store made.
    pub event_id: String,
    /// Its place in the log.
    pub position: Position,
    /// The commit that stored it.
    pub version: Version,
    /// That commit's time.
    pub record_time: RecordTime,
    /// Its number within its entity.
    pub shard_sequence: i32,
}

/// What happened to one event.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Outcome {
    /// It was stored, as a new event or a correction.
    Appended,
    /// It was stored before, with the same content.
    Duplicate,
    /// Its id is stored with other content, and [`OnConflict::Reject`] left it out.
    Rejected,
}

impl Answer {
    fn new(outcome: Outcome, event_id: &str, position: i64, shard_sequence: i32) -> Self {
        let (version, record_time) = Default::default();
        Self {
            outcome,
            event_id: event_id.to_owned(),
            position: Position(position),
            version,
            record_time,
            shard_sequence,
        }
    }

    fn set_commit(&mut self, info: &VersionInfo) {
        (self.version, self.record_time) = (info.version, info.record_time);
    }
}

/// What becomes of an append's events.
#[derive(Default)]
struct Decided {
    placed: Vec<Placed>,
    attempts: Vec<Attempt>,
    answers: Vec<Answer>,
    sequenced_through: Option<i64>,
}

impl Writer {
    /// Commits each append in turn, and syncs once.
    pub fn append(&mut self, appends: Vec<Append>) -> Vec<Result<Receipt>> {
        let mut commits = Vec::new();
        let staged: Vec<Result<Receipt>> =
            appends.into_iter().map(|append| self.stage(append, &mut commits)).collect();
        let synced = self.sync(commits);
        staged.into_iter().map(|receipt| synced.clone().and(receipt)).collect()
    }

    /// Commits a source's events together with the step that `step` makes of their answers.
    pub fn append_from(
        &mut self,
        source: &str,
        append: Append,
        step: impl FnOnce(&[Answer]) -> Step,
    ) -> Result<Receipt> {
        let mut commits = Vec::new();
        let staged = self.stage(append, &mut commits);
        if let (Ok(receipt), Some(commit)) = (&staged, commits.last_mut()) {
            let (name, change) =
                (source.to_lowercase(), ConnectorChange::Step(step(&receipt.answers)));
            (commit.info.kind, commit.info.source) = (VersionInfo::INGEST.into(), source.into());
            self.catalog.change_connector(name.clone(), change.clone(), receipt.version);
            commit.changes.push(Change::Connector { name, change });
        }
        self.sync(commits).and(staged)
    }

    fn sync(&mut self, commits: Vec<Commit>) -> Result<()> {
        let before = self.log.mark();
        self.folder.check_writable().and_then(|()| self.log.append(&commits))?;
        self.store.remember(before, self.log.mark(), commits);
        Ok(())
    }

    fn stage(&mut self, mut append: Append, commits: &mut Vec<Commit>) -> Result<Receipt> {
        self.folder.check_writable()?;
        let Some(source) = append.events.first().map(|first| first.source_system.clone()) else {
            let version = self.catalog.version;
            return Ok(Receipt { version, answers: Vec::new(), warnings: Vec::new() });
        };
        self.check_lead(append.after)?;
        let mut sequencer = Sequencer::new(self.catalog.position, append.on_conflict);
        let Decided { placed, attempts, mut answers, sequenced_through } =
            self.decide(&append, &mut sequencer, commits)?;
        let rows = placed.iter().map(|placed| placed.row as usize);
        if let Some((row, error)) =
            append.batch.decode_payloads(&self.catalog.schemas, rows).into_iter().next()
        {
            return Err(error.at(format!("event {}", row + 1)));
        }
        let mut growth = Growth::default();
        growth.admit(&self.catalog, &append.batch, placed.clone())?;
        let mut commit = self.begin("append", &source, sequencer.last_position());
        commit.info.record_time =
            commit.info.record_time.max(RecordTime::from_micros(append.after.micros() + 1));
        self.date_answers(&mut answers, commits, &commit.info)?;
        let stored = append
            .events
            .into_iter()
            .zip(&answers)
            .filter(|(_, answer)| answer.outcome == Outcome::Appended);
        commit.events = placed
            .iter()
            .map(|placed| placed.placement)
            .zip(stored.map(|(event, _)| event))
            .collect();
        // Only the log's length bounds what is kept, and duplicates hardly add to that.
        let is_kept = placed.len() >= KEPT_BATCH_ROWS && placed.len() == append.batch.rows().len();
        commit.batch = is_kept.then(|| Arc::new(append.batch));
        commit.attempts =
            attempts.into_iter().map(|attempt| stamped(attempt, &commit.info)).collect();
        commit.changes = growth.changes();
        commit.changes.extend(sequenced_through.map(|through| Change::Sequenced { through }));
        self.index.absorb(sequencer.pending)?;
        self.catalog.apply(&commit);
        commits.push(commit);
        Ok(Receipt { version: self.catalog.version, answers, warnings: growth.warnings })
    }

    /// A time that this store gave out is always good, even if the clock has stepped back since.
    fn check_lead(&self, after: RecordTime) -> Result<()> {
        if after > self.catalog.record_time
            && after.micros() > self.store.clock.now().micros() + limits::CLOCK_LEAD_MICROS
        {
            return Err(Error::invalid(format!(
                "after_record_time is {after}, which is more than {} seconds ahead of the store's clock",
                limits::CLOCK_LEAD_MICROS / 1_000_000
            )));
        }
        Ok(())
    }

    /// A conflict that fails the append adds its own commit to `commits`.
    fn decide(
        &mut self,
        append: &Append,
        sequencer: &mut Sequencer,
        commits: &mut Vec<Commit>,
    ) -> Result<Decided> {
        let (batch, mut decided) = (&append.batch, Decided::default());
        for (index, row) in batch.rows().iter().enumerate() {
            if index.is_multiple_of(LOOKAHEAD) && batch.rows().len() > 1 {
                sequencer.warm(&self.index, &batch.rows()[index..]);
            }
            let pending = |position: i64| {
                let own = decided
                    .placed
                    .iter()
                    .map(|placed| (&placed.placement, &append.events[placed.row as usize]));
                let of_group = commits
                    .iter()
                    .flat_map(|commit| &commit.events)
                    .map(|(placement, event)| (placement, event));
                let (placement, event) =
                    own.chain(of_group).find(|(placement, _)| placement.position == position)?;
                Some((placement.global_sequence, event.payload.clone()))
            };
            let repeats =
                Repeats { store: &self.store, catalog: &self.catalog, batch, pending: &pending };
            let id = batch.text(row.event_id);
            let (outcome, original) = match sequencer.decide(&mut self.index, &repeats, row)? {
                Decision::New(mut placement) => {
                    if let Some(number) =
                        append.sequences.get(index).filter(|_| row.global_sequence == 0)
                    {
                        placement.global_sequence = *number;
                        decided.sequenced_through = decided.sequenced_through.max(Some(*number));
                    }
                    decided.placed.push(Placed {
                        row: index as u32,
                        version: self.next_version(),
                        record_time: RecordTime::default(),
                        placement,
                    });
                    decided.answers.push(Answer::new(
                        Outcome::Appended,
                        id,
                        placement.position,
                        placement.shard_sequence,
                    ));
                    continue;
                }
                Decision::Duplicate(original) => (Outcome::Duplicate, original),
                Decision::Conflict(original) if append.on_conflict == OnConflict::Reject => {
                    (Outcome::Rejected, original)
                }
                Decision::Conflict(original) => {
                    let commit = self.conflict_commit(
                        batch.text(row.source_system),
                        sequencer.failed_attempt(batch, row, &original),
                    );
                    self.catalog.apply(&commit);
                    commits.push(commit);
                    return Err(sequencer.conflict(batch, row, &original));
                }
            };
            decided.attempts.push(sequencer.attempt(
                batch,
                row,
                &original,
                outcome == Outcome::Rejected,
            ));
            decided.answers.push(Answer::new(
                outcome,
                id,
                original.position,
                original.shard_sequence,
            ));
        }
        Ok(decided)
    }

    /// Gives each answer the commit that holds its position: this one, one of its group, or an older one.
    fn date_answers(
        &self,
        answers: &mut [Answer],
        group: &[Commit],
        current: &VersionInfo,
    ) -> Result<()> {
        let holds = |info: &VersionInfo, position: Position| {
            (info.last_position.0 - info.events + 1..=info.last_position.0).contains(&position.0)
        };
        let (mut last, mut snapshot) = (current.clone(), None);
        for answer in answers {
            if !holds(&last, answer.position) {
                last = match group
                    .iter()
                    .map(|commit| &commit.info)
                    .chain([current])
                    .find(|info| holds(info, answer.position))
                {
                    Some(info) => info.clone(),
                    None => snapshot
                        .get_or_insert_with(|| self.store.snapshot())
                        .as_ref()
                        .map_err(Error::clone)?
                        .version_holding(answer.position)?,
                };
            }
            answer.set_commit(&last);
        }
        Ok(())
    }

    /// All that remains of a commit that a conflict failed.
    pub(super) fn conflict_commit(&self, source: &str, attempt: Attempt) -> Commit {
        let commit = self.begin("conflict", source, self.catalog.position);
        Commit { attempts: vec![stamped(attempt, &commit.info)], ..commit }
    }

    /// Cancels an event from the next version on. Voiding it again is a duplicate.
    pub fn void(&mut self, entity_type: &str, event_id: &str) -> Result<Answer> {
        self.folder.check_writable()?;
        let snapshot = self.store.snapshot()?;
        let (entity_type, _) = snapshot.table(entity_type)?;
        let mut sequencer = Sequencer::new(self.catalog.position, OnConflict::Correct);
        let chain =
            sequencer
                .chain(&mut self.index, Key::of_event(entity_type, event_id), |_| Ok(false))?;
        let chain =
            chain.filter(|chain| chain.current.content != Entry::ERASED).ok_or_else(|| {
                Error::not_found(format!(
                    "{} has no event with the id {}",
                    quote(entity_type),
                    quote(event_id)
                ))
            })?;
        let Entry { position, shard_sequence, content, .. } = chain.current;
        if content == Entry::VOID {
            let mut answer = Answer::new(Outcome::Duplicate, event_id, position, shard_sequence);
            answer.set_commit(&snapshot.version_holding(answer.position)?);
            return Ok(answer);
        }
        let current = snapshot
            .events(Position(position - 1), Position(position))?
            .next()
            .ok_or_else(|| Error::bug("an indexed event is not stored"))??;
        let void = Event::new(entity_type, current.event.entity_id, current.event.business_time)
            .with_id(event_id)
            .with_type(VOID_EVENT_TYPE);
        let Append { batch, .. } = Append::new(vec![void.clone()], OnConflict::Correct)?;
        let placement =
            sequencer.place(&mut self.index, &batch, &batch.rows()[0], Some(&chain), true)?;
        let commit = Commit {
            events: vec![(placement, void)],
            ..self.begin("void", "", sequencer.last_position())
        };
        let mut answer =
            Answer::new(Outcome::Appended, event_id, placement.position, placement.shard_sequence);
        answer.set_commit(&commit.info);
        self.index.absorb(sequencer.pending)?;
        self.commit(commit)?;
        Ok(answer)
    }
}

fn stamped(attempt: Attempt, commit: &VersionInfo) -> Attempt {
    Attempt { version: commit.version.0, record_time: commit.record_time.micros(), ..attempt }
}
