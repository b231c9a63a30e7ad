//! Numbers the entities as they appear.
//!
//! Like the store's index, it tells ids apart by a long hash. A look at the id itself would be one
//! more wait for memory at each event.

use arrow::array::{Array, StringArray};
use hashbrown::HashTable;
use xxhash_rust::xxh3::xxh3_128;

const NUMBER_BITS: u32 = 32;

#[derive(Default)]
pub struct Entities {
    /// 96 bits of the id's hash, above the entity's number.
    table: HashTable<u128>,
    ids: String,
    ends: Vec<usize>,
}

impl Entities {
    pub fn count(&self) -> usize {
        self.ends.len()
    }

    pub fn memory(&self) -> usize {
        self.ids.len() + size_of_val(&self.ends[..]) + self.table.allocation_size()
    }

    pub fn id(&self, entity: usize) -> &str {
        &self.ids
            [entity.checked_sub(1).map_or(0, |previous| self.ends[previous])..self.ends[entity]]
    }

    pub fn number(&mut self, ids: &StringArray) -> Vec<u32> {
        let hash = |row: usize| xxh3_128(ids.value(row).as_bytes()) << NUMBER_BITS;
        let (hashes, place): (Vec<u128>, _) =
            ((0..ids.len()).map(hash).collect(), |entry: &u128| (entry >> 64) as u64);
        let find = |table: &HashTable<u128>, hash: &u128| {
            table.find(place(hash), |entry| (entry ^ hash) >> NUMBER_BITS == 0).map(|it| *it as u32)
        };
        // In a loop that does nothing else, the waits for memory overlap.
        let known: Vec<Option<u32>> = hashes.iter().map(|hash| find(&self.table, hash)).collect();
        let number = |(row, (known, hash)): (usize, (Option<u32>, &u128))| {
            known.or_else(|| find(&self.table, hash)).unwrap_or_else(|| {
                let entity = self.ends.len() as u32;
                self.ids.push_str(ids.value(row));
                self.ends.push(self.ids.len());
                self.table.insert_unique(place(hash), hash | u128::from(entity), place);
                entity
            })
        };
        known.into_iter().zip(&hashes).enumerate().map(number).collect()
    }
}
