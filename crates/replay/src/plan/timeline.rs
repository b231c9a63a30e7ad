//! Puts events in timeline order.
//!
//! That is by business time, global sequence and position, except that no event comes before its
//! predecessor in entity order. In general the events are first sorted by entity, where each takes the
//! highest timeline key among itself and its predecessors, and then sorted by that.
//!
//! Unless an entity type has an order of its own, the two differ only among events of the same time,
//! and seldom there. Then one sort by time does, and a *stretch* of equal times is put right by itself.

use std::collections::HashSet;
use std::iter::Peekable;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch};
use arrow::datatypes::Int64Type;
use reprise_model::{Error, Result};
use reprise_store::{EVENT_COLUMNS, Header};

use super::columns::Columns;
use super::sorter::{Batches, Key, Sorter};

/// Returns each event's key in timeline order.
pub fn keys(rows: &RecordBatch) -> Vec<Key> {
    let rows = Columns(rows);
    let times = rows.micros(Header::BusinessTime).iter().zip(rows.nanos());
    let [sequences, originals] =
        [Header::GlobalSequence, Header::OriginalPosition].map(|it| rows.longs(it).values());
    let each = times.zip(sequences.iter().zip(originals));
    each.map(|((micros, nanos), (sequence, original))| {
        [*micros, nanos.into(), *sequence, *original, 0, 0]
    })
    .collect()
}

/// Returns each event's key in entity order. The entity types in `by_sequence` are ordered by
/// `shard_sequence` alone.
fn entity_keys(rows: &RecordBatch, by_sequence: &HashSet<String>) -> Vec<Key> {
    let [types, ids] = [Header::EntityType, Header::EntityId].map(|it| Columns(rows).texts(it));
    let sequences = Columns(rows).ints(Header::ShardSequence);
    let key = |(row, [micros, nanos, _, original, ..]): (usize, Key)| {
        let hash = entity_hash(types.value(row), ids.value(row));
        let [micros, nanos] =
            if by_sequence.contains(types.value(row)) { [0, 0] } else { [micros, nanos] };
        [(hash >> 64) as i64, hash as i64, micros, nanos, sequences.value(row).into(), original]
    };
    keys(rows).into_iter().enumerate().map(key).collect()
}

/// Appends the keys to the events' own columns, so that a sort can carry them along.
fn with_keys(rows: &RecordBatch, keys: &[Key]) -> Result<RecordBatch> {
    let own = EVENT_COLUMNS
        .iter()
        .zip(rows.columns())
        .map(|(header, it)| (header.name(), it.clone(), true));
    let key = |part: usize| {
        Arc::new(Int64Array::from_iter_values(keys.iter().map(|key| key[part]))) as ArrayRef
    };
    let keys = (0..Key::default().len()).map(|part| ("", key(part), true));
    RecordBatch::try_from_iter_with_nullable(own.chain(keys)).map_err(Error::bug)
}

fn carried_keys(rows: &RecordBatch) -> Vec<Key> {
    let part =
        |part: usize| rows.column(EVENT_COLUMNS.len() + part).as_primitive::<Int64Type>().values();
    let parts: [_; 6] = std::array::from_fn(part);
    (0..rows.num_rows()).map(|row| parts.map(|part| part[row])).collect()
}

/// Puts events in timeline order by the general method, with two sorts.
pub struct ByEntity<'a> {
    sorter: Sorter,
    by_sequence: &'a HashSet<String>,
}

impl<'a> ByEntity<'a> {
    pub fn new(by_sequence: &'a HashSet<String>) -> Self {
        Self { sorter: Sorter::new(carried_keys), by_sequence }
    }

    pub fn push(&mut self, rows: &RecordBatch) -> Result<()> {
        self.sorter.push(with_keys(rows, &entity_keys(rows, self.by_sequence))?)
    }

    pub fn finish(self) -> Result<Batches> {
        let mut sorter = Sorter::new(carried_keys);
        let mut last = None::<([i64; 2], Key)>;
        for rows in self.sorter.finish()? {
            let rows = rows?;
            let highest =
                carried_keys(&rows).into_iter().zip(keys(&rows)).map(|([high, low, ..], own)| {
                    let before =
                        last.filter(|(entity, _)| *entity == [high, low]).map(|(_, key)| key);
                    let highest = own.max(before.unwrap_or(own));
                    last = Some(([high, low], highest));
                    highest
                });
            sorter.push(with_keys(&rows, &highest.collect::<Vec<_>>())?)?;
        }
        sorter.finish()
    }
}

/// Puts events in timeline order that are already sorted by their [`keys`].
pub fn stretch_by_stretch(batches: Batches) -> Batches {
    let mut stretches = Stretches { batches: batches.peekable(), rest: None };
    let pieces = std::iter::from_fn(move || stretches.next_piece().transpose());
    Box::new(
        pieces
            .flat_map(|piece| piece.unwrap_or_else(|error| Box::new(std::iter::once(Err(error))))),
    )
}

struct Stretches {
    batches: Peekable<Batches>,
    /// This is the unread rest of a batch. It starts a stretch.
    rest: Option<RecordBatch>,
}

fn time(rows: &RecordBatch, row: usize) -> Option<(i64, i32)> {
    let one = rows.slice(row, 1);
    Columns(&one).micros(Header::BusinessTime).iter().copied().zip(Columns(&one).nanos()).next()
}

/// Counts the leading rows whose time meets a condition.
fn count_while(rows: &RecordBatch, holds: impl Fn((i64, i32)) -> bool) -> usize {
    let times =
        Columns(rows).micros(Header::BusinessTime).iter().copied().zip(Columns(rows).nanos());
    times.take_while(|time| holds(*time)).count()
}

impl Stretches {
    /// Returns the next whole stretches in their final order.
    fn next_piece(&mut self) -> Result<Option<Batches>> {
        let Some(rows) = self.rest.take().map(Ok).or_else(|| self.batches.next()).transpose()?
        else {
            return Ok(None);
        };
        let last = time(&rows, rows.num_rows() - 1);
        let is_of_last =
            |next: &Result<RecordBatch>| next.as_ref().is_ok_and(|it| time(it, 0) == last);
        let whole = match self.batches.peek().is_some_and(is_of_last) {
            true => count_while(&rows, |time| Some(time) != last),
            false => rows.num_rows(),
        };
        let usual = HashSet::new();
        let mut by_entity = ByEntity::new(&usual);
        if whole > 0 {
            self.keep_from(&rows, whole);
            let rows = rows.slice(0, whole);
            if is_in_entity_order(&rows) {
                return Ok(Some(Box::new(std::iter::once(Ok(rows)))));
            }
            by_entity.push(&rows)?;
        } else {
            by_entity.push(&rows)?;
            while self.rest.is_none()
                && let Some(next) = self.batches.next_if(is_of_last).transpose()?
            {
                let count = count_while(&next, |time| Some(time) == last);
                by_entity.push(&next.slice(0, count))?;
                self.keep_from(&next, count);
            }
        }
        by_entity.finish().map(Some)
    }

    fn keep_from(&mut self, rows: &RecordBatch, start: usize) {
        self.rest = Some(rows.slice(start, rows.num_rows() - start)).filter(|it| it.num_rows() > 0);
    }
}

fn is_in_entity_order(rows: &RecordBatch) -> bool {
    let [types, ids] = [Header::EntityType, Header::EntityId].map(|it| Columns(rows).texts(it));
    let keys = keys(rows);
    let sequences = Columns(rows).ints(Header::ShardSequence).values();
    let mut start = 0;
    let mut places = hashbrown::HashMap::new();
    keys.chunk_by(|one, other| one[..2] == other[..2]).all(|stretch| {
        let mut own = start..start + stretch.len();
        start = own.end;
        places.clear();
        stretch.len() == 1
            || own.all(|row| {
                let place = (sequences[row], keys[row][3]);
                places
                    .insert((types.value(row), ids.value(row)), place)
                    .is_none_or(|it| it <= place)
            })
    })
}

/// Hashes an entity's type and id. The hash is wide enough to stand for the entity in keys and maps.
pub fn entity_hash(entity_type: &str, id: &str) -> u128 {
    xxhash_rust::xxh3::xxh3_128_with_seed(
        id.as_bytes(),
        xxhash_rust::xxh3::xxh3_64(entity_type.as_bytes()),
    )
}
