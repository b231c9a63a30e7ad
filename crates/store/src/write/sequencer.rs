//! Decides, event by event, whether it is new and which numbers it gets.
//!
//! Its decisions lie in a layer of their own until the commit, so a commit that fails leaves no
//! trace that would make its retry look like duplicates.

use reprise_model::batch::{EventBatch, Row};
use reprise_model::content::Key;
use reprise_model::names::quote;
use reprise_model::{Error, ErrorKind, OnConflict, Position, Result};

use super::repeats::Repeats;
use crate::archive::system::Attempt;
use crate::index::Index;
use crate::index::layer::{Entry, Layer};
use crate::index::memory::Memory;
use crate::log::commit::Placement;

/// Rows whose entries are fetched together.
pub const LOOKAHEAD: usize = Memory::WARMED / 2;

pub enum Decision {
    New(Placement),
    /// With the entry of the event that it repeats.
    Duplicate(Entry),
    /// With the entry of the event that its id belongs to.
    Conflict(Entry),
}

/// What the store has under a row's id.
enum Earlier {
    None,
    Same(Entry),
    Other(Chain),
}

/// Where an id's chain of corrections ends.
pub struct Chain {
    pub current: Entry,
    /// The newest entry that is not a void.
    last_content: Entry,
    /// The oldest entry since the event came to its present entity.
    original_position: i64,
    next_key: Key,
}

pub struct Sequencer {
    pub pending: Layer,
    on_conflict: OnConflict,
    committed: Position,
    last: Position,
}

impl Sequencer {
    pub fn new(committed: Position, on_conflict: OnConflict) -> Self {
        Self { pending: Layer::default(), on_conflict, committed, last: committed }
    }

    pub fn last_position(&self) -> Position {
        self.last
    }

    /// Brings what the first of these rows will look up into the processor's cache.
    pub fn warm(&self, index: &Index, rows: &[Row]) {
        let keys = rows.iter().take(LOOKAHEAD).flat_map(|row| [row.id_key, row.entity_key]);
        self.pending.warm(keys.clone());
        index.warm(keys);
    }

    fn get(&self, index: &mut Index, key: Key) -> Result<Option<Entry>> {
        self.pending.get(key)?.map_or_else(|| index.get(key), |entry| Ok(Some(entry)))
    }

    pub fn decide(
        &mut self,
        index: &mut Index,
        repeats: &Repeats<'_>,
        row: &Row,
    ) -> Result<Decision> {
        let batch = repeats.batch;
        let earlier = self.find_earlier(index, repeats, row)?;
        if !matches!(earlier, Earlier::Same(_))
            && let Some(former) = batch.former(row)
            && let Earlier::Same(entry) = self.find_earlier(index, repeats, former)?
        {
            return Ok(Decision::Duplicate(entry));
        }
        Ok(match earlier {
            Earlier::None => Decision::New(self.place(index, batch, row, None, false)?),
            Earlier::Same(entry) => Decision::Duplicate(entry),
            Earlier::Other(chain) if self.on_conflict == OnConflict::Correct => {
                Decision::New(self.place(index, batch, row, Some(&chain), false)?)
            }
            Earlier::Other(chain) => Decision::Conflict(chain.current),
        })
    }

    #[inline]
    fn find_earlier(&self, index: &mut Index, repeats: &Repeats<'_>, row: &Row) -> Result<Earlier> {
        let corrects = self.on_conflict == OnConflict::Correct;
        let mut repeated = None;
        let is_final = |entry: &Entry| {
            repeated = (!corrects && repeats.is_repeat(row, entry)?).then_some(*entry);
            Ok(repeated.is_some())
        };
        Ok(match (self.chain(index, row.id_key, is_final)?, repeated) {
            (None, _) => Earlier::None,
            (_, Some(entry)) => Earlier::Same(entry),
            // A correction had moved the event away, and then its first entity was erased.
            _ if let Some(erased) = self.get(index, row.id_key.within(row.entity_key))? => {
                Earlier::Same(erased)
            }
            (Some(chain), _) if corrects && repeats.is_repeat(row, &chain.last_content)? => {
                Earlier::Same(chain.last_content)
            }
            (Some(chain), _) => Earlier::Other(chain),
        })
    }

    /// The content hash of the first event with this id, in the store or in this commit.
    pub fn content_of(&self, index: &mut Index, id: Key) -> Result<Option<u64>> {
        Ok(self.get(index, id)?.map(|entry| entry.content))
    }

    /// Follows an id through its corrections, to the end or until `is_final`.
    pub fn chain(
        &self,
        index: &mut Index,
        id: Key,
        mut is_final: impl FnMut(&Entry) -> Result<bool>,
    ) -> Result<Option<Chain>> {
        let Some(first) = self.get(index, id)? else { return Ok(None) };
        let mut chain = Chain {
            current: first,
            last_content: first,
            original_position: first.position,
            next_key: id.next_revision(),
        };
        while !is_final(&chain.current)?
            && let Some(next) = self.get(index, chain.next_key)?
        {
            chain = Chain {
                current: next,
                last_content: if next.content == Entry::VOID { chain.last_content } else { next },
                original_position: if next.entity == chain.current.entity {
                    chain.original_position
                } else {
                    next.position
                },
                next_key: chain.next_key.next_revision(),
            };
        }
        Ok(Some(chain))
    }

    /// Numbers an event that is to be stored, at the end of `chain` if its id has one.
    pub fn place(
        &mut self,
        index: &mut Index,
        batch: &EventBatch,
        row: &Row,
        chain: Option<&Chain>,
        is_void: bool,
    ) -> Result<Placement> {
        let highest = self.get(index, row.entity_key)?.map(|entity| entity.shard_sequence);
        let entity = || {
            format!(
                "the entity {} of {}",
                quote(batch.text(row.entity_id)),
                quote(batch.text(row.entity_type))
            )
        };
        if let Some(expected) =
            row.expected_sequence.filter(|expected| *expected != highest.unwrap_or(0))
        {
            let message = format!(
                "{} is at shard_sequence {}, not at {expected} as expected",
                entity(),
                highest.unwrap_or(0)
            );
            return Err(Error::new(ErrorKind::Conflict, message));
        }
        let position = self.last.0 + 1;
        let replaced =
            chain.filter(|chain| chain.current.entity == Entry::entity_tag(row.entity_key));
        let shard_sequence = match (row.shard_sequence, replaced) {
            (0, Some(chain)) => chain.current.shard_sequence,
            (0, None) => highest.unwrap_or(0).checked_add(1).ok_or_else(|| {
                Error::invalid(format!("{} has no shard_sequence left", entity()))
            })?,
            (given, _) => given,
        };
        self.last = Position(position);
        self.pending.insert(Entry {
            key: chain.map_or(row.id_key, |chain| chain.next_key),
            position,
            content: if is_void { Entry::VOID } else { row.content },
            shard_sequence,
            entity: Entry::entity_tag(row.entity_key),
        });
        if highest.is_none_or(|highest| highest < shard_sequence) {
            self.pending.insert(Entry::of_entity(row.entity_key, shard_sequence));
        }
        let original_position = replaced.map(|chain| chain.original_position);
        Ok(Placement {
            position,
            global_sequence: if row.global_sequence == 0 {
                original_position.unwrap_or(position)
            } else {
                row.global_sequence
            },
            shard_sequence,
            supersedes: chain.map_or(0, |chain| chain.current.position),
            original_position: original_position.unwrap_or(0),
            is_void,
        })
    }

    /// The record of a row that was not stored. Its commit gives it a version and a time.
    pub fn attempt(
        &self,
        batch: &EventBatch,
        row: &Row,
        original: &Entry,
        is_conflict: bool,
    ) -> Attempt {
        let unless_erased =
            |text| if original.content == Entry::ERASED { "" } else { batch.text(text) };
        Attempt {
            is_conflict,
            entity_type: batch.text(row.entity_type).to_owned(),
            event_id: unless_erased(row.event_id).to_owned(),
            position: Some(original.position),
            event_count: 1,
            arrived_after: self.last.0,
            source_system: batch.text(row.source_system).to_owned(),
            trace_id: unless_erased(row.trace_id).to_owned(),
            ..Attempt::default()
        }
    }

    /// The record of a conflict that fails its commit, and so voids the positions given out.
    pub fn failed_attempt(&self, batch: &EventBatch, row: &Row, original: &Entry) -> Attempt {
        let position = Some(original.position).filter(|position| *position <= self.committed.0);
        Attempt {
            position,
            arrived_after: self.committed.0,
            ..self.attempt(batch, row, original, true)
        }
    }

    pub fn conflict(&self, batch: &EventBatch, row: &Row, original: &Entry) -> Error {
        let event = format!(
            "the event {} of {}",
            quote(batch.text(row.event_id)),
            quote(batch.text(row.entity_type))
        );
        let message = if original.position <= self.committed.0 {
            format!(
                "{event} is already stored with other content, at position {}",
                original.position
            )
        } else {
            format!("{event} came earlier in this commit with other content")
        };
        Error::new(ErrorKind::Conflict, message)
    }
}
