//! Commits a source's messages: their events, their dead letters and their offsets, all or nothing.

use std::collections::BTreeMap;
use std::sync::Arc;

use reprise_connect::{MessageReader, Read};
use reprise_model::batch::EventBatch;
use reprise_model::connector::{ConnectorChange, ConnectorState, DeadLetter, Step};
use reprise_model::message::{Message, Offsets};
use reprise_model::names::quote;
use reprise_model::{Error, OnConflict, Result, Version, is_fault_of_events, limits};
use reprise_store::{Append, Outcome, Writer};

use super::{Moved, Settings, SourceSettings, overtaken};
use crate::Engine;
use crate::captured::{Input, Reconciled, Reconciler};

pub struct Intake<'a> {
    engine: &'a Engine,
    state: &'a ConnectorState,
    topic: &'a str,
    /// This identifies where the messages come from. A retry of dead letters has no origin.
    origin: Option<String>,
    on_conflict: OnConflict,
    parser: MessageReader,
    /// [`ConnectorState::moved`] has this value unless another process has moved the source.
    expected: Version,
    pub moved: Moved,
    pub warnings: Vec<String>,
}

/// What became of some messages.
#[derive(Default)]
struct Stored {
    appended: u64,
    duplicates: u64,
    /// The key is the index of the message.
    errors: BTreeMap<usize, String>,
    warnings: Vec<String>,
}

/// How one try to commit some messages has ended.
enum Attempt {
    Committed,
    /// The messages themselves are at fault, and nothing has changed.
    Refused(Error),
}

impl<'a> Intake<'a> {
    pub fn new(
        engine: &'a Engine,
        state: &'a ConnectorState,
        settings: &SourceSettings,
        topic: &'a str,
        origin: Option<String>,
    ) -> Result<Self> {
        let snapshot = engine.store.snapshot()?;
        Ok(Self {
            engine,
            state,
            topic,
            origin,
            on_conflict: if settings.corrects { OnConflict::Correct } else { OnConflict::Reject },
            parser: settings.reader(topic, snapshot.catalog())?,
            expected: state.moved,
            moved: Moved { version: snapshot.catalog().version, ..Moved::default() },
            warnings: Vec::new(),
        })
    }

    /// Reads a source's dead letters again, as it is defined now. Also returns warnings.
    pub fn retry(engine: &'a Engine, state: &'a ConnectorState) -> Result<(Moved, Vec<String>)> {
        let Settings::Source(settings) = Settings::of(&state.connector)? else {
            return Err(Error::bug("a sink has dead letters"));
        };
        let mut moved = Moved { version: engine.version()?, ..Moved::default() };
        let mut warnings = Vec::new();
        for letters in state.dead_letters.chunk_by(|one, other| one.topic == other.topic) {
            let messages: Vec<Message> =
                letters.iter().map(|letter| letter.message.clone()).collect();
            let mut intake = Self {
                moved,
                warnings,
                ..Self::new(engine, state, &settings, &letters[0].topic, None)?
            };
            let read = intake.parser.read(&messages);
            intake.store(&messages, read, Offsets::new())?;
            moved = intake.moved;
            warnings = intake.warnings;
        }
        Ok((moved, warnings))
    }

    /// Commits messages and their offsets. If the store refuses their events, as it does for too
    /// many fields, they are halved until the message at fault is found and becomes a dead letter.
    pub fn store(&mut self, messages: &[Message], read: Read, offsets: Offsets) -> Result<()> {
        let has_events = !read.batch.is_empty();
        let engine = self.engine;
        let refusal = match engine.write(|writer| self.commit(writer, messages, read, &offsets))? {
            Attempt::Committed => return Ok(()),
            Attempt::Refused(refusal) => refusal,
        };
        if messages.len() > 1 {
            let (early, late) = messages.split_at(messages.len() / 2);
            let reached = early.iter().map(|message| (message.partition, message.offset.next()));
            let reached = reached.filter(|_| !self.is_retry()).collect();
            for (half, offsets) in [(early, reached), (late, offsets)] {
                let read = self.parser.read(half);
                self.store(half, read, offsets)?;
            }
            Ok(())
        } else if has_events {
            let read = Read { batch: EventBatch::default(), unreadable: vec![(0, refusal)] };
            self.store(messages, read, offsets)
        } else {
            Err(refusal)
        }
    }

    fn commit(
        &mut self,
        writer: &mut Writer<'_>,
        messages: &[Message],
        Read { mut batch, unreadable }: Read,
        offsets: &Offsets,
    ) -> Result<Attempt> {
        let name = &self.state.connector.name;
        let current = writer.catalog().connector(name).ok().cloned();
        let is_ours =
            |current: &Arc<ConnectorState>| self.is_retry() || current.moved == self.expected;
        let current = current.filter(is_ours).ok_or_else(|| overtaken(self.state))?;
        let mut reconciler = Reconciler::new(writer.snapshot(), Input::Messages);
        let Reconciled { duplicates, bad_rows, warnings } =
            match reconciler.apply(&mut batch, &mut |row| writer.content_of(row)) {
                Err(error) if is_fault_of_events(&error) => return Ok(Attempt::Refused(error)),
                reconciled => reconciled?,
            };
        let bad_rows = bad_rows.into_iter().map(|(index, error)| (index as usize, error));
        let errors = unreadable.into_iter().chain(bad_rows);
        let errors = errors.map(|(index, error)| (index, error.to_string())).collect();
        let mut stored = Stored { appended: 0, duplicates, errors, warnings };
        let committed =
            self.check_room(&current, messages, &stored).and_then(|()| match batch.len() {
                0 => writer.change_connector(
                    name,
                    ConnectorChange::Step(self.step(messages, offsets, &stored)),
                ),
                _ => self.append(writer, &current, batch, &mut stored, messages, offsets),
            });
        let version = match committed {
            Err(error) if is_fault_of_events(&error) => return Ok(Attempt::Refused(error)),
            committed => committed?,
        };
        self.count(messages, stored, version);
        Ok(Attempt::Committed)
    }

    fn count(&mut self, messages: &[Message], stored: Stored, version: Version) {
        if self.moved.dead_letters == 0
            && let Some((index, error)) = stored.errors.first_key_value()
        {
            let Message { partition, offset, .. } = messages[*index];
            self.warnings.push(format!(
                "partition {partition}, offset {offset}: {error}. It is in system.dead_letters, as any others will be"
            ));
        }
        self.warnings.extend(stored.warnings);
        self.moved.messages += messages.len() as u64;
        self.moved.appended += stored.appended;
        self.moved.duplicates += stored.duplicates;
        self.moved.dead_letters += stored.errors.len() as u64;
        self.moved.version = version;
        self.expected = version;
    }

    /// Whether the messages are dead letters that are read again, and not new ones from a broker.
    fn is_retry(&self) -> bool {
        self.origin.is_none()
    }

    /// Fails if these messages would give the source more dead letters than it may have.
    fn check_room(
        &self,
        current: &ConnectorState,
        messages: &[Message],
        stored: &Stored,
    ) -> Result<()> {
        if self.is_retry() || messages.is_empty() {
            return Ok(());
        }
        let old = current.dead_letters.iter().map(|letter| &letter.message);
        let all = old.chain(stored.errors.keys().map(|index| &messages[*index]));
        let (count, bytes) =
            all.fold((0, 0), |(count, bytes), message| (count + 1, bytes + message.size()));
        if count > limits::DEAD_LETTERS || (count > 1 && bytes > limits::DEAD_LETTER_BYTES) {
            return Err(Error::too_large(format!(
                "a source may have {} dead letters, of {} MiB together. See system.dead_letters, and CALL retry_dead_letters({2}) or discard_dead_letters({2})",
                limits::DEAD_LETTERS,
                limits::DEAD_LETTER_BYTES >> 20,
                quote(&self.state.connector.name)
            )));
        }
        Ok(())
    }

    fn step(&self, messages: &[Message], offsets: &Offsets, stored: &Stored) -> Step {
        let letter = |(index, error): (&usize, &String)| {
            let topic = self.topic.to_owned();
            let message = messages[*index].clone();
            Arc::new(DeadLetter { topic, message, error: error.clone() })
        };
        let retried = if self.is_retry() { messages } else { &[] };
        let fresh = if self.is_retry() { &[] } else { messages };
        let last: BTreeMap<i32, &Message> = fresh.iter().map(|it| (it.partition, it)).collect();
        Step {
            marks: last.into_iter().map(|(partition, it)| (partition, it.mark())).collect(),
            origin: self.origin.clone().filter(|_| self.expected == self.state.moved),
            offsets: offsets.clone(),
            has_events: stored.appended + stored.duplicates > 0,
            settled: retried
                .iter()
                .map(|it| (self.topic.to_owned(), it.partition, it.offset))
                .collect(),
            dead_letters: stored.errors.iter().map(letter).collect(),
            ..Step::default()
        }
    }

    fn append(
        &self,
        writer: &mut Writer<'_>,
        current: &ConnectorState,
        batch: EventBatch,
        stored: &mut Stored,
        messages: &[Message],
        offsets: &Offsets,
    ) -> Result<Version> {
        let indexes: Vec<usize> = batch.rows().map(|row| row.line() as usize).collect();
        let append = Append::of_batch(batch, self.on_conflict)?;
        let receipt = writer.append_from(&self.state.connector.name, append, |answers| {
            for (index, answer) in indexes.into_iter().zip(answers) {
                match answer.outcome {
                    Outcome::Appended => stored.appended += 1,
                    Outcome::Duplicate => stored.duplicates += 1,
                    _ => {
                        let error = format!(
                            "the event {} is already stored with other content, at position {}",
                            quote(&answer.event_id),
                            answer.position
                        );
                        stored.errors.insert(index, error);
                    }
                }
            }
            self.check_room(current, messages, stored)?;
            Ok(self.step(messages, offsets, stored))
        })?;
        stored.warnings.extend(receipt.warnings);
        Ok(receipt.version)
    }
}
