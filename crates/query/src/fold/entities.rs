//! This module numbers the entities as they appear.
//!
//! Like the store's index, it tells ids apart by a long hash. A look at the id itself would be one
//! more wait for memory at each event.

use std::hint::black_box;

use arrow::array::{Array, StringArray};
use xxhash_rust::xxh3::xxh3_128;

/// So many slots are fetched together, so that their waits for memory overlap.
pub const PREFETCHED: usize = 32;

/// These are some rows of a batch, with the hashes of their entities' ids.
pub struct PickedRows {
    pub rows: Vec<u32>,
    hashes: Vec<u128>,
}

impl PickedRows {
    /// Splits the rows into so many parts. All rows of one entity go to the same part.
    pub fn split(ids: &StringArray, parts: usize) -> Vec<Self> {
        let room = ids.len() / parts * 9 / 8;
        let part = |_| Self { rows: Vec::with_capacity(room), hashes: Vec::with_capacity(room) };
        let mut split: Vec<Self> = (0..parts).map(part).collect();
        for row in 0..ids.len() {
            let hash = xxh3_128(ids.value(row).as_bytes());
            // The part follows from bits that the table does not use.
            let part = &mut split[(((hash >> 96) as u64 * parts as u64) >> 32) as usize];
            part.rows.push(row as u32);
            part.hashes.push(hash);
        }
        split
    }
}

#[derive(Default)]
pub struct Entities {
    /// Each slot has 32 bits of an id's hash, its *tag*, above the entity's number, which counts
    /// from 1. A free slot is 0.
    slots: Vec<u64>,
    /// For each entity, this has 64 other bits of that hash.
    checks: Vec<u64>,
    ids: String,
    ends: Vec<usize>,
}

impl Entities {
    pub fn count(&self) -> usize {
        self.ends.len()
    }

    pub fn memory(&self) -> usize {
        self.ids.len()
            + size_of_val(&self.ends[..])
            + size_of_val(&self.checks[..])
            + size_of_val(&self.slots[..])
    }

    pub fn id(&self, entity: usize) -> &str {
        &self.ids
            [entity.checked_sub(1).map_or(0, |previous| self.ends[previous])..self.ends[entity]]
    }

    /// Gives the number of each picked row's entity.
    pub fn number(&mut self, ids: &StringArray, picked: &PickedRows) -> Vec<u32> {
        let mut numbers = Vec::with_capacity(picked.rows.len());
        for (rows, hashes) in picked.rows.chunks(PREFETCHED).zip(picked.hashes.chunks(PREFETCHED)) {
            if (self.count() + PREFETCHED) * 2 > self.slots.len() {
                self.grow();
            }
            black_box(hashes.iter().fold(0, |all, hash| all | self.slots[self.home(tag(*hash))]));
            for (row, hash) in rows.iter().zip(hashes) {
                let tag = tag(*hash);
                let check = *hash as u64;
                let is_own =
                    |slot: u64| slot >> 32 == tag && self.checks[slot as u32 as usize - 1] == check;
                let place = self.probe(tag, is_own);
                if self.slots[place] == 0 {
                    self.ids.push_str(ids.value(*row as usize));
                    self.ends.push(self.ids.len());
                    self.checks.push(check);
                    self.slots[place] = tag << 32 | self.count() as u64;
                }
                numbers.push(self.slots[place] as u32 - 1);
            }
        }
        numbers
    }

    /// Returns the slot at which the search for a tag starts. Homes follow the order of the tags,
    /// so growing goes from one end of the table to the other.
    fn home(&self, tag: u64) -> usize {
        ((tag * self.slots.len() as u64) >> 32) as usize
    }

    /// Returns the slot that is wanted, or the free one where it would go.
    #[inline]
    fn probe(&self, tag: u64, is_wanted: impl Fn(u64) -> bool) -> usize {
        let mut place = self.home(tag);
        while self.slots[place] != 0 && !is_wanted(self.slots[place]) {
            place = (place + 1) & (self.slots.len() - 1);
        }
        place
    }

    fn grow(&mut self) {
        let larger = vec![0; (2 * self.slots.len()).max(4 * PREFETCHED)];
        for slot in std::mem::replace(&mut self.slots, larger).into_iter().filter(|it| *it != 0) {
            let place = self.probe(slot >> 32, |_| false);
            self.slots[place] = slot;
        }
    }
}

fn tag(hash: u128) -> u64 {
    u64::from((hash >> 64) as u32)
}
