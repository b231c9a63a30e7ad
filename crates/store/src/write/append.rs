//! An append's events go through the log. Several appends share one sync, and each is its own
//! commit.

use std::sync::Arc;

use reprise_model::batch::Row;
use reprise_model::connector::{ConnectorChange, Step};
use reprise_model::content::Key;
use reprise_model::names::quote;
use reprise_model::{Error, Event, OnConflict, Position, RecordTime, Result, Version, limits};
use serde::{Deserialize, Serialize};

use super::Writer;
use super::define::reason_change;
use super::evolution::Evolution;
use super::prepare::Append;
use super::sequencer::{Committed, Decision, Sequencer};
use crate::Snapshot;
use crate::archive::system::{Attempt, VersionInfo};
use crate::index::Revision;
use crate::log::change::Change;
use crate::log::entry::Entry;
use crate::numbered::NumberedBatch;

/// The `event_type` of the row that a void leaves in `events`.
pub(crate) const VOID_EVENT_TYPE: &str = "reprise.void";

/// What a commit did with its events.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Receipt {
    /// The store has every event that was not rejected from this version on.
    pub version: Version,
    /// There is one answer for each event, in the order given.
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
    fn new(outcome: Outcome, event_id: String, position: i64, shard_sequence: i32) -> Self {
        Self {
            outcome,
            event_id,
            position: Position(position),
            version: Version::default(),
            record_time: RecordTime::default(),
            shard_sequence,
        }
    }

    fn set_commit(&mut self, info: &VersionInfo) {
        self.version = info.version;
        self.record_time = info.record_time;
    }
}

/// What becomes of an append's rows.
enum Verdict {
    /// These are the rows that are not stored, each with its original and its record.
    Passed(Vec<(usize, Revision, Attempt)>),
    /// A conflict fails it, and leaves only this record.
    Failed(Attempt, Error),
}

/// An entry that is ready for the log, and what to answer once it is durable.
struct Decided {
    entry: Entry,
    columns: Option<Vec<u8>>,
    receipt: Result<Receipt>,
}

impl Writer<'_> {
    /// Commits each append in turn, and syncs once.
    pub fn append(&mut self, appends: Vec<Append>) -> Vec<Result<Receipt>> {
        let staged: Vec<Result<Receipt>> = appends.into_iter().map(|it| self.stage(it)).collect();
        let synced = self.sync();
        staged.into_iter().map(|receipt| synced.clone().and(receipt)).collect()
    }

    fn stage(&mut self, append: Append) -> Result<Receipt> {
        if append.batch.is_empty() {
            let version = self.catalog().version;
            return Ok(Receipt { version, answers: Vec::new(), warnings: Vec::new() });
        }
        let Decided { entry, columns, receipt } = self.decide(append, true)?;
        self.push(entry, columns.as_deref())?;
        receipt
    }

    /// Commits a source's events together with the step that `step` makes of their answers. Of an
    /// answer it gets the outcome and the position, and the id if the event was rejected.
    pub fn append_from(
        &mut self,
        source: &str,
        append: Append,
        step: impl FnOnce(&[Answer]) -> Result<Step>,
    ) -> Result<Receipt> {
        let Decided { mut entry, columns, receipt } = self.decide(append, false)?;
        if let (Ok(receipt), Some(commit)) = (&receipt, &mut entry.commit) {
            commit.kind = VersionInfo::INGEST.into();
            commit.source = source.into();
            commit.token = self.store.token.to_string();
            let change = ConnectorChange::Step(step(&receipt.answers)?);
            entry.changes.push(Change::Connector { name: source.to_lowercase(), change });
        }
        self.push(entry, columns.as_deref())?;
        self.sync().and(receipt)
    }

    /// Runs `work` on what is committed. If it finds the index damaged, that is rebuilt for a second try.
    fn with_committed<T>(
        &mut self,
        mut work: impl FnMut(&mut Committed<'_>) -> Result<T>,
    ) -> Result<T> {
        let snapshot = self.snapshot();
        let index = self.index()?;
        let done = work(&mut Committed { snapshot: &snapshot, index });
        if done.is_err() && index.is_damaged() {
            return work(&mut Committed { snapshot: &snapshot, index: self.index()? });
        }
        done
    }

    /// Returns the content hash of the first stored event with a row's id.
    pub fn content_of(&mut self, row: Row<'_>) -> Result<Option<u64>> {
        let sequencer = Sequencer::new(self.catalog().position, OnConflict::Fail);
        self.with_committed(|committed| {
            sequencer.first_content(committed, row.entity_type(), row.id_key(), row.content())
        })
    }

    /// With `describes_originals`, a duplicate's answer also has its original's commit and number.
    fn decide(&mut self, append: Append, describes_originals: bool) -> Result<Decided> {
        let Append { batch, columns, ids, on_conflict, after, sequences, token } = append;
        self.check_lead(after)?;
        let mut events = NumberedBatch { batch, sequenced: sequences, ..NumberedBatch::default() };
        let verdict =
            self.with_committed(|committed| number(committed, &mut events, on_conflict))?;
        let source = events.batch.row(0).source_system();
        let mut commit = self.begin("append", source, 0);
        commit.token = token;
        let unstored = match verdict {
            Verdict::Passed(unstored) => unstored,
            Verdict::Failed(attempt, error) => {
                commit.source.clone_from(&attempt.source_system);
                let entry = conflict_entry(commit, attempt);
                return Ok(Decided { entry, columns: None, receipt: Err(error) });
            }
        };
        commit.events = (events.batch.len() - unstored.len()) as i64;
        commit.last_position = Position(commit.last_position.0 + commit.events);
        commit.record_time = commit.record_time.max(RecordTime::from_micros(after.micros() + 1));
        events.version = commit.version;
        events.record_time = commit.record_time;

        self.snapshot().check_unlocked(&events).map_err(|(_, error)| error)?;
        let stored = (0..events.positions.len()).filter(|row| events.positions[*row] != 0);
        let unreadable = events.batch.decode_payloads(&self.catalog().schemas, stored);
        if let Some((row, error)) = unreadable.into_iter().next() {
            return Err(error.at(format!("event {}", row + 1)));
        }
        let mut evolution = Evolution::default();
        evolution.admit(self.catalog(), &events)?;
        let mut changes = evolution.changes(self.catalog());
        let is_sequenced = |row: &usize| events.batch.row(*row).global_sequence() == 0;
        let sequenced = events
            .stored_rows()
            .take_while(|row| *row < events.sequenced.len())
            .filter(is_sequenced);
        if let Some(through) = sequenced.map(|row| events.sequenced[row]).max() {
            changes.push(Change::Sequenced { through });
        }

        let mut answers = new_answers(&events, ids, &commit);
        let snapshot = self.snapshot();
        let mut last_commit = commit.clone();
        let mut attempts = Vec::new();
        for (row, original, attempt) in unstored {
            let answer = &mut answers[row];
            let row = events.batch.row(row);
            answer.outcome =
                if attempt.is_conflict { Outcome::Rejected } else { Outcome::Duplicate };
            answer.position = Position(original.position);
            if attempt.is_conflict {
                row.event_id().clone_into(&mut answer.event_id);
            }
            if describes_originals {
                answer.shard_sequence = shard_sequence_of(&snapshot, row, &original)?;
                if !last_commit.holds(answer.position) {
                    last_commit = match commit.holds(answer.position) {
                        true => commit.clone(),
                        false => snapshot.version_holding(answer.position)?,
                    };
                }
                answer.set_commit(&last_commit);
            }
            attempts.push(stamped(attempt, &commit));
        }
        let columns = attempts.is_empty().then_some(columns);
        let events = match (commit.events, &columns) {
            (0, _) => None,
            (_, Some(_)) => Some(Arc::new(events)),
            (_, None) => Some(Arc::new(events.without_unstored(&self.catalog().schemas)?)),
        };
        let receipt =
            Ok(Receipt { version: commit.version, answers, warnings: evolution.warnings });
        Ok(Decided {
            entry: Entry { commit: Some(commit), events, attempts, changes },
            columns,
            receipt,
        })
    }

    /// A time that this store gave out is always good, even if the clock has stepped back since.
    fn check_lead(&self, after: RecordTime) -> Result<()> {
        if after > self.catalog().record_time
            && after.micros() > self.store.clock.now().micros() + limits::CLOCK_LEAD_MICROS
        {
            return Err(Error::invalid(format!(
                "after_record_time is {after}, which is more than {} seconds ahead of the store's clock",
                limits::CLOCK_LEAD_MICROS / 1_000_000
            )));
        }
        Ok(())
    }

    /// Cancels an event from the next version on. Voiding it again is a duplicate.
    pub fn void(
        &mut self,
        entity_type: &str,
        event_id: &str,
        reason: Option<&str>,
    ) -> Result<Answer> {
        let changes = reason_change(reason)?.into_iter().collect();
        let snapshot = self.snapshot();
        let (entity_type, _) = snapshot.table(entity_type)?;
        let id = Key::of_event(entity_type, event_id);
        let position = self.catalog().position;
        let sequencer = || Sequencer::new(position, OnConflict::Correct);
        let chain =
            self.with_committed(|committed| sequencer().revisions(committed, entity_type, id))?;
        let current =
            chain.last().filter(|it| it.content != Revision::ERASED).ok_or_else(|| {
                Error::not_found(format!(
                    "{} has no event with the id {}",
                    quote(entity_type),
                    quote(event_id)
                ))
            })?;
        if current.content == Revision::VOID {
            let shard_sequence = current.details.unwrap_or_default().shard_sequence;
            let mut answer =
                Answer::new(Outcome::Duplicate, event_id.into(), current.position, shard_sequence);
            answer.set_commit(&snapshot.version_holding(answer.position)?);
            return Ok(answer);
        }
        let stored =
            snapshot.events(Position(current.position - 1), Position(current.position))?.next();
        let stored = stored.ok_or_else(|| Error::bug("an indexed event is not stored"))??.event;
        let void = Event::new(entity_type, stored.entity_id, stored.business_time)
            .with_id(event_id)
            .with_type(VOID_EVENT_TYPE);
        let Append { batch, ids, .. } = Append::new(vec![void], OnConflict::Correct)?;
        let placement = self
            .with_committed(|committed| sequencer().place(committed, batch.row(0), &chain, true))?;
        let commit = self.begin("void", "", 1);
        let version = commit.version;
        let record_time = commit.record_time;
        let mut events = NumberedBatch { batch, version, record_time, ..NumberedBatch::default() };
        events.push(Some(&placement));
        snapshot.check_unlocked(&events).map_err(|(_, error)| error)?;
        let answer = new_answers(&events, ids, &commit).remove(0);
        self.commit(Entry {
            commit: Some(commit),
            events: Some(Arc::new(events)),
            changes,
            ..Entry::default()
        })?;
        Ok(answer)
    }
}

/// Gives each row its numbers, or finds its original.
fn number(
    committed: &mut Committed<'_>,
    events: &mut NumberedBatch,
    on_conflict: OnConflict,
) -> Result<Verdict> {
    let rows = events.batch.len();
    events.positions = Vec::with_capacity(rows);
    events.shard_sequences = Vec::with_capacity(rows);
    events.corrections.clear();
    let mut sequencer = Sequencer::new(committed.snapshot.catalog().position, on_conflict);
    sequencer.pending.reserve(rows);
    let mut unstored = Vec::new();
    for index in 0..rows {
        sequencer.prefetch(committed.index, events.batch.keys(), index);
        let decision = sequencer.decide(committed, events, index)?;
        let row = events.batch.row(index);
        let (original, is_conflict) = match decision {
            Decision::New(placement) => {
                events.push(Some(&placement));
                continue;
            }
            Decision::Duplicate(original) => (original, false),
            Decision::Conflict(original) if on_conflict == OnConflict::Reject => (original, true),
            Decision::Conflict(original) => {
                let attempt = sequencer.failed_attempt(row, &original);
                return Ok(Verdict::Failed(attempt, sequencer.conflict(row, &original)));
            }
        };
        unstored.push((index, original, sequencer.attempt(row, &original, is_conflict)));
        events.push(None);
    }
    Ok(Verdict::Passed(unstored))
}

/// Makes an answer for each row, as if it were new.
fn new_answers(events: &NumberedBatch, ids: Vec<String>, commit: &VersionInfo) -> Vec<Answer> {
    let ids = ids.into_iter().chain(std::iter::repeat(String::new()));
    let answer = |(row, id): (usize, String)| {
        let mut answer =
            Answer::new(Outcome::Appended, id, events.positions[row], events.shard_sequences[row]);
        answer.set_commit(commit);
        answer
    };
    (0..events.batch.len()).zip(ids).map(answer).collect()
}

fn shard_sequence_of(snapshot: &Snapshot, row: Row<'_>, original: &Revision) -> Result<i32> {
    let details = match original.details {
        None => snapshot.verify_id(row.entity_type(), row.id_key(), original.position)?,
        known => known,
    };
    Ok(details.unwrap_or_default().shard_sequence)
}

/// Builds the entry for a commit that a conflict has failed, which records only that attempt.
/// `commit` holds no events.
pub(crate) fn conflict_entry(mut commit: VersionInfo, mut attempt: Attempt) -> Entry {
    "conflict".clone_into(&mut commit.kind);
    attempt.arrived_after = commit.last_position.0;
    Entry { attempts: vec![stamped(attempt, &commit)], commit: Some(commit), ..Entry::default() }
}

fn stamped(attempt: Attempt, commit: &VersionInfo) -> Attempt {
    Attempt { version: commit.version.0, record_time: commit.record_time.micros(), ..attempt }
}
