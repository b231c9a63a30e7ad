//! Decides, row by row, whether an event is new and which numbers it gets.

use reprise_model::batch::{Keys, Row};
use reprise_model::content::Key;
use reprise_model::names::quote;
use reprise_model::{Error, ErrorKind, OnConflict, Position, Result};

use super::moves::Moves;
use super::repeats::Repeats;
use crate::Snapshot;
use crate::archive::system::Attempt;
use crate::index::pending::Pending;
use crate::index::{Details, Revision};
use crate::indexer::{Index, PREFETCHED_ROWS};
use crate::numbered::{Correction, NumberedBatch};

pub enum Decision {
    New(Placement),
    /// The row repeats this event.
    Duplicate(Revision),
    /// The row's id belongs to this event, which has other content.
    Conflict(Revision),
}

/// The numbers that a new event gets.
pub struct Placement {
    pub position: i64,
    pub shard_sequence: i32,
    pub correction: Option<Correction>,
}

/// What the store has under a row's id.
enum Earlier {
    None,
    Same(Revision),
    /// The id has other content. These are all its revisions, from the first on and with their
    /// details.
    Other(Vec<Revision>),
    /// The id has these revisions, but all that they stored has been undone, so the id is free
    /// again.
    Undone(Vec<Revision>),
}

/// What was committed before the rows that are being decided.
pub struct Committed<'a> {
    pub snapshot: &'a Snapshot,
    pub index: &'a mut Index,
}

pub struct Sequencer {
    pub pending: Pending,
    on_conflict: OnConflict,
    committed: i64,
    last: i64,
    moves: Moves,
    /// Whether some decision rests on which revision of an id is the last.
    pub has_read_chains: bool,
    /// Whether some event's `shard_sequence` is not just its entity's next.
    pub has_given_sequences: bool,
}

impl NumberedBatch {
    /// Numbers the next row. One without a placement is not stored.
    #[inline]
    pub(crate) fn push(&mut self, placement: Option<&Placement>) {
        self.positions.push(placement.map_or(0, |it| it.position));
        self.shard_sequences.push(placement.map_or(0, |it| it.shard_sequence));
        if let Some(correction) = placement.and_then(|it| it.correction) {
            self.corrections.push(correction);
        }
    }
}

fn entity_of(revision: &Revision) -> Option<u32> {
    revision.details.map(|details| details.entity)
}

/// Returns the revisions that a row can repeat. What has been undone is none of them, unless it is
/// still current.
fn standing(snapshot: &Snapshot, chain: &[Revision]) -> Vec<Revision> {
    let stands = |(index, revision): &(usize, &Revision)| match revision.content {
        Revision::VOID => false,
        Revision::ERASED => true,
        _ => index + 1 == chain.len() || !snapshot.catalog().is_withdrawn(revision.position),
    };
    chain.iter().enumerate().filter(stands).map(|(_, revision)| *revision).collect()
}

impl Sequencer {
    pub fn new(committed: Position, on_conflict: OnConflict) -> Self {
        Self {
            pending: Pending::after(committed.0),
            on_conflict,
            committed: committed.0,
            last: committed.0,
            moves: Moves::default(),
            has_read_chains: false,
            has_given_sequences: false,
        }
    }

    pub fn last_position(&self) -> i64 {
        self.last
    }

    pub fn events(&self) -> i64 {
        self.last - self.committed
    }

    /// Before every few rows, brings what they will look up into the processor's cache.
    #[inline]
    pub fn prefetch(&self, index: &Index, keys: &[Keys], row: usize) {
        if row.is_multiple_of(PREFETCHED_ROWS) && keys.len() > 1 {
            let next = &keys[row..keys.len().min(row + PREFETCHED_ROWS)];
            self.pending.prefetch(next);
            index.prefetch(next, |entity| self.pending.counts.get(entity).is_some());
        }
    }

    /// Returns the events that have this id, and perhaps some that only share a part of its key.
    #[inline]
    fn candidates(&self, index: &Index, id: Key) -> Result<Vec<Revision>> {
        let mut found = Vec::new();
        index.find(id, &mut found)?;
        self.pending.find(id, &mut found)?;
        Ok(found)
    }

    /// Keeps the candidates that really have the id, in position order and with their details.
    fn verified(
        snapshot: &Snapshot,
        entity_type: &str,
        id: Key,
        candidates: Vec<Revision>,
    ) -> Result<Vec<Revision>> {
        let mut revisions = Vec::new();
        for mut revision in candidates {
            if revision.content == Revision::ERASED {
                revision.details = Some(Details::default());
            } else if revision.details.is_none() {
                revision.details = snapshot.verify_id(entity_type, id, revision.position)?;
            }
            if revision.details.is_some() {
                revisions.push(revision);
            }
        }
        revisions.sort_unstable_by_key(|revision| revision.position);
        Ok(revisions)
    }

    /// Returns the events that have this id, in the store or in this commit.
    pub fn revisions(
        &self,
        committed: &Committed<'_>,
        entity_type: &str,
        id: Key,
    ) -> Result<Vec<Revision>> {
        Self::verified(committed.snapshot, entity_type, id, self.candidates(committed.index, id)?)
    }

    /// Returns the content hash of the first event with this id. If the index has just the hash
    /// `likely`, no event needs to be read.
    pub fn first_content(
        &self,
        committed: &Committed<'_>,
        entity_type: &str,
        id: Key,
        likely: u64,
    ) -> Result<Option<u64>> {
        let candidates = self.candidates(committed.index, id)?;
        if matches!(candidates[..], [only] if only.content == likely) {
            return Ok(Some(likely));
        }
        let revisions = Self::verified(committed.snapshot, entity_type, id, candidates)?;
        Ok(standing(committed.snapshot, &revisions).first().map(|first| first.content))
    }

    /// `events` has the row, and the numbers of those before it.
    #[inline]
    pub fn decide(
        &mut self,
        committed: &mut Committed<'_>,
        events: &NumberedBatch,
        row: usize,
    ) -> Result<Decision> {
        let row = events.batch.row(row);
        let earlier = self.find_earlier(committed, events, row)?;
        if !matches!(earlier, Earlier::Same(_))
            && let Some(former) = row.former()
            && let Earlier::Same(original) = self.find_earlier(committed, events, former)?
        {
            return Ok(Decision::Duplicate(original));
        }
        Ok(match earlier {
            Earlier::None => Decision::New(self.place(committed, row, &[], false)?),
            Earlier::Same(original) => Decision::Duplicate(original),
            Earlier::Undone(chain) => Decision::New(self.supersede(committed, row, &chain, false)?),
            Earlier::Other(chain) if self.on_conflict == OnConflict::Correct => {
                Decision::New(self.supersede(committed, row, &chain, false)?)
            }
            Earlier::Other(chain) => Decision::Conflict(chain[chain.len() - 1]),
        })
    }

    #[inline]
    fn find_earlier(
        &mut self,
        committed: &Committed<'_>,
        events: &NumberedBatch,
        row: Row<'_>,
    ) -> Result<Earlier> {
        let candidates = self.candidates(committed.index, row.id_key())?;
        if candidates.is_empty() {
            return Ok(Earlier::None);
        }
        self.has_read_chains |= self.on_conflict == OnConflict::Correct;
        match candidates[..] {
            [only] if only.content == row.content() => Ok(Earlier::Same(only)),
            _ => self.compare(committed, events, row, candidates),
        }
    }

    #[cold]
    fn compare(
        &self,
        committed: &Committed<'_>,
        events: &NumberedBatch,
        row: Row<'_>,
        candidates: Vec<Revision>,
    ) -> Result<Earlier> {
        let snapshot = committed.snapshot;
        let chain = Self::verified(snapshot, row.entity_type(), row.id_key(), candidates)?;
        if chain.is_empty() {
            return Ok(Earlier::None);
        }
        let repeats = Repeats { snapshot, events };
        let corrects = self.on_conflict == OnConflict::Correct;
        let standing = standing(snapshot, &chain);
        for revision in standing.iter().filter(|_| !corrects) {
            if repeats.is_repeat(row, revision)? {
                return Ok(Earlier::Same(*revision));
            }
        }
        // A correction had moved the event away, and then its first entity was erased.
        let within = self.candidates(committed.index, row.id_key().within(row.entity_key()))?;
        if let Some(erased) = within.into_iter().find(|it| it.content == Revision::ERASED) {
            return Ok(Earlier::Same(erased));
        }
        match standing.last() {
            None => Ok(Earlier::Undone(chain)),
            Some(last) if corrects && repeats.is_repeat(row, last)? => Ok(Earlier::Same(*last)),
            Some(_) => Ok(Earlier::Other(chain)),
        }
    }

    /// Numbers an event whose id has revisions.
    pub fn supersede(
        &mut self,
        committed: &mut Committed<'_>,
        row: Row<'_>,
        chain: &[Revision],
        is_void: bool,
    ) -> Result<Placement> {
        self.has_read_chains = true;
        self.place(committed, row, chain, is_void)
    }

    /// Numbers an event that is to be stored, after the revisions that its id has.
    #[inline]
    pub fn place(
        &mut self,
        committed: &mut Committed<'_>,
        row: Row<'_>,
        chain: &[Revision],
        is_void: bool,
    ) -> Result<Placement> {
        let entity = row.entity_key();
        let highest = match self.pending.count(entity)? {
            None => committed.index.highest(entity)?,
            pending => pending,
        };
        if let Some(expected) = row.expected_sequence().filter(|it| *it != highest.unwrap_or(0)) {
            let entity = describe_entity(row);
            let highest = highest.unwrap_or(0);
            let message =
                format!("{entity} is at shard_sequence {highest}, not at {expected} as expected");
            return Err(Error::new(ErrorKind::Conflict, message));
        }
        // The revisions since the event came to its present entity share one place in it.
        let own_entity = Some(Details::new(0, entity).entity);
        let staying = chain.iter().rev().take_while(|it| entity_of(it) == own_entity);
        let replaced = staying.clone().next().and_then(|revision| revision.details);
        let mut taken = replaced.map(|replaced| replaced.shard_sequence);
        // On a branch even a moved event counts as if it had been so from the start.
        let first = match committed.index.is_of_branch() {
            true => chain.iter().find(|revision| revision.content != Revision::ERASED),
            false => staying.clone().last(),
        };
        if let Some(first) = first
            && staying.last().is_none_or(|arrival| arrival.position != first.position)
        {
            // The events of this commit arrive later too, and the first of them has the next number.
            let next = committed.index.highest(entity)?.unwrap_or(0).checked_add(1);
            let moved =
                self.moves.number(committed.snapshot, committed.index, row, first.position)?;
            taken = moved.or(taken).or(next);
        }
        let shard_sequence = match (row.shard_sequence(), taken) {
            (0, Some(taken)) => taken,
            (0, None) => highest.unwrap_or(0).checked_add(1).ok_or_else(|| {
                Error::invalid(format!("{} has no shard_sequence left", describe_entity(row)))
            })?,
            (given, _) => given,
        };
        self.has_given_sequences |= row.shard_sequence() != 0 || taken.is_some();
        self.last += 1;
        let content = if is_void { Revision::VOID } else { row.content() };
        self.pending.ids.push(row.id_key(), content, Details::new(shard_sequence, entity));
        if highest.is_none_or(|highest| highest < shard_sequence) {
            self.pending.counts.raise(entity, shard_sequence);
        }
        let correction = chain.last().map(|current| Correction {
            row: row.index as u32,
            supersedes: current.position,
            original_position: first.map(|first| first.position),
            is_void,
        });
        Ok(Placement { position: self.last, shard_sequence, correction })
    }

    /// Makes the record of a row that was not stored. Its commit gives it a version and a time.
    pub fn attempt(&self, row: Row<'_>, original: &Revision, is_conflict: bool) -> Attempt {
        let unless_erased = |text| if original.content == Revision::ERASED { "" } else { text };
        Attempt {
            is_conflict,
            entity_type: row.entity_type().to_owned(),
            event_id: unless_erased(row.event_id()).to_owned(),
            position: Some(original.position),
            event_count: 1,
            arrived_after: self.last,
            source_system: row.source_system().to_owned(),
            trace_id: unless_erased(row.trace_id()).to_owned(),
            ..Attempt::default()
        }
    }

    /// Makes the record of a conflict that fails its commit, and so voids the positions given out.
    pub fn failed_attempt(&self, row: Row<'_>, original: &Revision) -> Attempt {
        let position = Some(original.position).filter(|position| *position <= self.committed);
        Attempt { position, ..self.attempt(row, original, true) }
    }

    pub fn conflict(&self, row: Row<'_>, original: &Revision) -> Error {
        let event = format!("the event {} of {}", quote(row.event_id()), quote(row.entity_type()));
        let message = if original.position <= self.committed {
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

#[cold]
fn describe_entity(row: Row<'_>) -> String {
    format!("the entity {} of {}", quote(row.entity_id()), quote(row.entity_type()))
}
