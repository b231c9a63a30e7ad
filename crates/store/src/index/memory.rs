//! These hash tables hold the newest ids and counts in memory.
//!
//! An import waits for these tables more than for anything else, so they are built around the
//! processor's cache. The part that is reached at random is small, and `prefetch` fetches many slots at
//! once. A slot's place follows the key's order, so growing a table and writing it to a run go from
//! one end to the other. Probes run on past the last home slot, and never wrap.

use std::hint::black_box;

use reprise_model::content::Key;

use super::sorted::Record;
use super::{Details, Revision};

const CHUNK: usize = 1 << 16;
const FEWEST_SLOTS: usize = 16;

/// Returns the first 32 of the 96 bits that the index knows a key by. The other 64 are the key's
/// second word.
#[inline]
fn tag(key: Key) -> u32 {
    (key.0[0] >> 32) as u32
}

/// Returns the 96 bits that the index knows a key by, at the top of the number.
#[inline]
pub fn sort_key(key: Key) -> u128 {
    joined(tag(key), key.0[1])
}

#[inline]
fn joined(tag: u32, rest: u64) -> u128 {
    u128::from(tag) << 96 | u128::from(rest) << 32
}

#[inline]
fn home(tag: u32, homes: usize) -> usize {
    ((u64::from(tag) * homes as u64) >> 32) as usize
}

/// Returns the used slots in key order, in blocks. A block ends at a free slot, which no probe has
/// passed.
fn in_order<T: Copy, K: Ord>(
    mut slots: &[T],
    is_free: impl Fn(&T) -> bool,
    key: impl Fn(&T) -> K,
) -> impl Iterator<Item = Vec<T>> {
    const BLOCK: usize = 4096;
    std::iter::from_fn(move || {
        let start = Some(BLOCK.min(slots.len())).filter(|start| *start > 0)?;
        let end = slots[start..].iter().position(&is_free).map_or(slots.len(), |free| start + free);
        let mut block = slots.split_off(..end)?.to_vec();
        // Whether a slot is free cannot be predicted, so this copies each and counts only the others.
        let mut used = 0;
        for index in 0..block.len() {
            block[used] = block[index];
            used += usize::from(!is_free(&block[index]));
        }
        block.truncate(used);
        // An insertion sort is quick here, as each slot lies within a few places of where it
        // belongs.
        for sorted in 1..used {
            let item = block[sorted];
            let mut index = sorted;
            while index > 0 && key(&block[index - 1]) > key(&item) {
                block[index] = block[index - 1];
                index -= 1;
            }
            block[index] = item;
        }
        Some(block)
    })
}

#[derive(Clone, Copy, Default)]
pub struct IdRow {
    pub rest: u64,
    pub content: u64,
    pub details: Details,
}

/// The ids of the events at consecutive positions. An id that was corrected is here several times.
#[derive(Default)]
pub struct Ids {
    after: i64,
    /// Each slot is a tag above a row's number, from 1. A free slot is 0.
    slots: Vec<u64>,
    homes: usize,
    /// There is a row for each position. The rows lie in chunks, so that growing copies nothing.
    rows: Vec<Vec<IdRow>>,
    len: usize,
}

impl Ids {
    pub fn after(position: i64) -> Self {
        Self { after: position, ..Self::default() }
    }

    /// Returns the position before its first, and its last.
    pub fn positions(&self) -> (i64, i64) {
        (self.after, self.after + self.len as i64)
    }

    pub fn len(&self) -> usize {
        self.len
    }

    #[inline]
    fn row(&self, slot: u64) -> &IdRow {
        let number = slot as u32 as usize - 1;
        &self.rows[number / CHUNK][number % CHUNK]
    }

    pub fn rows(&self) -> impl Iterator<Item = &IdRow> {
        self.rows.iter().flatten()
    }

    /// Reads what lookups of these keys are about to need. The reads overlap, as none waits for another.
    #[inline]
    pub fn prefetch(&self, keys: impl Iterator<Item = Key>) {
        let slot = |key: Key| self.slots.get(home(tag(key), self.homes)).copied().unwrap_or(0);
        black_box(keys.fold(0, |all, key| all | slot(key)));
    }

    #[inline]
    pub fn find(&self, key: Key, found: &mut Vec<Revision>) {
        let probed = self.slots.get(home(tag(key), self.homes)..).unwrap_or_default();
        for slot in probed.iter().take_while(|slot| **slot != 0) {
            if (slot >> 32) as u32 == tag(key) && self.row(*slot).rest == key.0[1] {
                let row = self.row(*slot);
                let position = self.after + i64::from(*slot as u32);
                found.push(Revision { position, content: row.content, details: Some(row.details) });
            }
        }
    }

    /// Adds the event at the next position.
    #[inline]
    pub fn push(&mut self, key: Key, content: u64, details: Details) {
        if self.len * 4 >= self.homes * 3 {
            self.reserve(self.len);
        }
        self.push_row(IdRow { rest: key.0[1], content, details });
        self.place(u64::from(tag(key)) << 32 | self.len as u64);
    }

    /// Leaves out the next position.
    pub fn skip(&mut self) {
        self.push_row(IdRow::default());
    }

    #[inline]
    fn push_row(&mut self, row: IdRow) {
        if self.len.is_multiple_of(CHUNK) {
            self.rows.push(Vec::with_capacity(self.len.min(CHUNK)));
        }
        self.rows[self.len / CHUNK].push(row);
        self.len += 1;
    }

    #[inline]
    fn place(&mut self, slot: u64) {
        let probed = &mut self.slots[home((slot >> 32) as u32, self.homes)..];
        match probed.iter_mut().find(|other| **other == 0) {
            Some(free) => *free = slot,
            None => self.slots.push(slot),
        }
    }

    /// Makes room for more than `ids` ids in all.
    #[cold]
    pub fn reserve(&mut self, ids: usize) {
        // Fourfold steps move fewer slots in all, and end at the size that a full table has.
        while ids * 4 >= self.homes * 3 {
            self.homes = (self.homes * 4).max(FEWEST_SLOTS);
        }
        let old = std::mem::replace(&mut self.slots, vec![0; self.homes + FEWEST_SLOTS]);
        old.into_iter().filter(|slot| *slot != 0).for_each(|slot| self.place(slot));
    }

    /// Returns the records in key order. A record's value is its position above its
    /// [check](super::run::check).
    pub fn records(&self) -> impl Iterator<Item = Vec<Record>> {
        let record = |slot: u64| {
            let row = self.row(slot);
            let position = self.after + i64::from(slot as u32);
            let value = (position as u128) << 64 | u128::from(row.content ^ row.rest);
            Record { key: joined((slot >> 32) as u32, row.rest), value }
        };
        in_order(&self.slots, |slot| *slot == 0, |slot| *slot).map(move |block| {
            // Gathering a block in one loop lets its reads overlap too.
            let mut records: Vec<Record> = block.into_iter().map(record).collect();
            for same_tag in records.chunk_by_mut(|a, b| a.key >> 96 == b.key >> 96) {
                if same_tag.len() > 1 {
                    same_tag.sort_by_key(|record| record.key);
                }
            }
            records
        })
    }
}

#[derive(Clone, Copy, Default)]
struct Count {
    rest: u64,
    tag: u32,
    count: i32,
}

impl Count {
    #[inline]
    fn is_free(&self) -> bool {
        self.rest == 0 && self.tag == 0
    }
}

/// The highest number of each key, such as an entity's `shard_sequence`.
#[derive(Default)]
pub struct Counts {
    slots: Vec<Count>,
    homes: usize,
    len: usize,
}

impl Counts {
    pub fn len(&self) -> usize {
        self.len
    }

    /// See [`Ids::prefetch`].
    #[inline]
    pub fn prefetch(&self, keys: impl Iterator<Item = Key>) {
        let slot = |key: Key| self.slots.get(home(tag(key), self.homes)).map_or(0, |it| it.rest);
        black_box(keys.fold(0, |all, key| all | slot(key)));
    }

    /// Returns the slot that has this key, or the free one where it would go.
    #[inline]
    fn probe(&self, tag: u32, rest: u64) -> usize {
        let mut index = home(tag, self.homes);
        while let Some(slot) = self.slots.get(index)
            && !slot.is_free()
            && (slot.rest != rest || slot.tag != tag)
        {
            index += 1;
        }
        index
    }

    #[inline]
    pub fn get(&self, key: Key) -> Option<i32> {
        let slot = self.slots.get(self.probe(tag(key), key.0[1]))?;
        (!slot.is_free()).then_some(slot.count)
    }

    #[inline]
    pub fn raise(&mut self, key: Key, count: i32) {
        if self.len * 4 >= self.homes * 3 {
            self.reserve(self.len);
        }
        self.place(Count { rest: key.0[1], tag: tag(key), count });
    }

    #[inline]
    fn place(&mut self, new: Count) {
        let index = self.probe(new.tag, new.rest);
        match self.slots.get_mut(index) {
            Some(slot) if !slot.is_free() => {
                slot.count = slot.count.max(new.count);
                return;
            }
            Some(slot) => *slot = new,
            None => self.slots.push(new),
        }
        self.len += 1;
    }

    /// Makes room for more than `keys` keys in all.
    #[cold]
    pub fn reserve(&mut self, keys: usize) {
        const LARGE: usize = 1 << 22;
        while keys * 4 >= self.homes * 3 {
            self.homes = (self.homes * if self.homes < LARGE { 4 } else { 2 }).max(FEWEST_SLOTS);
        }
        self.len = 0;
        let new = vec![Count::default(); self.homes + FEWEST_SLOTS];
        let old = std::mem::replace(&mut self.slots, new);
        old.into_iter().filter(|slot| !slot.is_free()).for_each(|slot| self.place(slot));
    }

    /// Returns the largest of the values that [`Self::records`] gives.
    pub fn largest_value(&self) -> u128 {
        self.slots.iter().map(|slot| slot.count as u32).max().unwrap_or(0).into()
    }

    /// Returns the records in key order.
    pub fn records(&self) -> impl Iterator<Item = Vec<Record>> {
        let record =
            |it: Count| Record { key: joined(it.tag, it.rest), value: (it.count as u32).into() };
        let blocks = in_order(&self.slots, Count::is_free, |slot| joined(slot.tag, slot.rest));
        blocks.map(move |block| block.into_iter().map(record).collect())
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    /// A tenth of the keys share a few tags at the very end of the table.
    fn key(number: u64) -> Key {
        let spread = Key::of_event("t", &(number % 2000).to_string());
        if number.is_multiple_of(10) {
            Key([u64::MAX - ((number % 70) << 30), spread.0[1] % 5])
        } else {
            spread
        }
    }

    #[test]
    fn ids_behave_as_a_sorted_list_when_tags_collide_and_probes_pass_the_end() {
        let mut ids = Ids::after(7);
        let mut model = Vec::new();
        for number in 0..3000 {
            let mut found = Vec::new();
            ids.find(key(number), &mut found);
            let mut positions: Vec<i64> = found.iter().map(|it| it.position).collect();
            positions.sort_unstable();
            let same = model.iter().filter(|(other, _)| *other == sort_key(key(number)));
            assert_eq!(positions, same.map(|(_, position)| *position).collect::<Vec<_>>());
            ids.push(key(number), 0, Details::default());
            model.push((sort_key(key(number)), 8 + number as i64));
        }
        model.sort_unstable();
        let records = ids.records().flatten();
        assert_eq!(records.map(|it| (it.key, (it.value >> 64) as i64)).collect::<Vec<_>>(), model);
    }

    #[test]
    fn counts_behave_as_a_sorted_map_of_maxima() {
        let mut counts = Counts::default();
        let mut model = BTreeMap::new();
        for number in 0..3000 {
            assert_eq!(counts.get(key(number)), model.get(&sort_key(key(number))).copied());
            let count = (number % 17) as i32 - 3;
            counts.raise(key(number), count);
            let highest = model.entry(sort_key(key(number))).or_insert(count);
            *highest = count.max(*highest);
        }
        let records = counts.records().flatten().map(|it| (it.key, it.value as u32 as i32));
        assert_eq!(records.collect::<Vec<_>>(), Vec::from_iter(model));
    }
}
