//! Appends, which go through the log. Several share one sync, and each is its own commit.

use reprise_model::batch::{EventBatch, Header};
use reprise_model::content::Key;
use reprise_model::names::quote;
use reprise_model::{Error, Event, OnConflict, Position, RecordTime, Result, Version, limits};

use super::Writer;
use super::growth::Growth;
use super::sequencer::{Decision, Sequencer};
use crate::archive::rows::Placed;
use crate::archive::system::{Attempt, VersionInfo};
use crate::index::layer::Entry;
use crate::log::commit::Commit;

/// The `event_type` of the row that a void leaves in `events`.
const VOID_EVENT_TYPE: &str = "reprise.void";

/// Events that are checked and hashed, to be stored together or not at all.
pub struct Append {
    events: Vec<Event>,
    batch: EventBatch,
    on_conflict: OnConflict,
}

impl Append {
    pub fn new(mut events: Vec<Event>, on_conflict: OnConflict) -> Result<Self> {
        let mut batch = EventBatch::default();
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
        Ok(Self { events, batch, on_conflict })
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
#[derive(Clone, Debug, PartialEq, Eq)]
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
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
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

impl Writer {
    /// Commits each append in turn, and syncs once.
    pub fn append(&mut self, appends: Vec<Append>) -> Vec<Result<Receipt>> {
        let mut commits = Vec::new();
        let staged: Vec<Result<Receipt>> =
            appends.into_iter().map(|append| self.stage(append, &mut commits)).collect();
        let synced = self.folder.check_writable().and_then(|()| self.log.append(&commits));
        staged.into_iter().map(|receipt| synced.clone().and(receipt)).collect()
    }

    fn stage(&mut self, append: Append, commits: &mut Vec<Commit>) -> Result<Receipt> {
        self.folder.check_writable()?;
        let Append { events, batch, on_conflict } = append;
        let mut sequencer = Sequencer::new(self.catalog.position, on_conflict);
        let (mut placed, mut attempts, mut answers) = (Vec::new(), Vec::new(), Vec::new());
        for (index, row) in batch.rows().iter().enumerate() {
            let id = batch.text(row.event_id);
            let (outcome, original) = match sequencer.decide(&mut self.index, &batch, row)? {
                Decision::New(placement) => {
                    placed.push(Placed {
                        row: index as u32,
                        version: self.next_version(),
                        placement,
                    });
                    answers.push(Answer::new(
                        Outcome::Appended,
                        id,
                        placement.position,
                        placement.shard_sequence,
                    ));
                    continue;
                }
                Decision::Duplicate(original) => (Outcome::Duplicate, original),
                Decision::Conflict(original) if on_conflict == OnConflict::Reject => {
                    (Outcome::Rejected, original)
                }
                Decision::Conflict(original) => {
                    let commit = self.conflict_commit(
                        batch.text(row.source_system),
                        sequencer.failed_attempt(&batch, row, &original),
                    );
                    self.catalog.apply(&commit);
                    commits.push(commit);
                    return Err(sequencer.conflict(&batch, row, &original));
                }
            };
            attempts.push(sequencer.attempt(&batch, row, &original, outcome == Outcome::Rejected));
            answers.push(Answer::new(outcome, id, original.position, original.shard_sequence));
        }
        let Some(first) = events.first() else {
            return Ok(Receipt { version: self.catalog.version, answers, warnings: Vec::new() });
        };
        let mut growth = Growth::default();
        growth.admit(&self.catalog, &batch, placed.clone())?;
        let mut commit = self.begin("append", &first.source_system, sequencer.last_position());
        self.date_answers(&mut answers, commits, &commit.info)?;
        let stored = events
            .into_iter()
            .zip(&answers)
            .filter(|(_, answer)| answer.outcome == Outcome::Appended);
        commit.events = placed
            .iter()
            .map(|placed| placed.placement)
            .zip(stored.map(|(event, _)| event))
            .collect();
        commit.attempts =
            attempts.into_iter().map(|attempt| stamped(attempt, &commit.info)).collect();
        commit.changes = growth.changes();
        self.index.absorb(sequencer.pending)?;
        self.catalog.apply(&commit);
        commits.push(commit);
        Ok(Receipt { version: self.catalog.version, answers, warnings: growth.warnings })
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
        let mut last = current.clone();
        for answer in answers {
            if !holds(&last, answer.position) {
                last = match group
                    .iter()
                    .map(|commit| &commit.info)
                    .chain([current])
                    .find(|info| holds(info, answer.position))
                {
                    Some(info) => info.clone(),
                    None => self.store.snapshot()?.version_holding(answer.position)?,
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
            sequencer.chain(&mut self.index, Key::of_event(entity_type, event_id), |_| false)?;
        let chain = chain.ok_or_else(|| {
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
