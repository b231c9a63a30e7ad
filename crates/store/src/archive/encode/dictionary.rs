//! Numbers a column's different values, if there are few enough of them.

use std::collections::HashSet;

use hashbrown::HashTable;
use hashbrown::hash_table::Entry;
use xxhash_rust::xxh3::xxh3_64;

use super::leaf::Values;

/// A dictionary is limited, because reading one row reads its column's whole dictionary.
const MOST_BYTES: usize = 256 << 10;
const SAMPLE: usize = 512;

pub struct Dictionary<'a> {
    pub entries: Vec<&'a [u8]>,
    /// Each value's entry. The vector is empty if there is only one entry.
    pub numbers: Vec<u32>,
}

impl<'a> Dictionary<'a> {
    pub fn of_first(values: &'a Values) -> Self {
        Self { entries: vec![values.get(0)], numbers: Vec::new() }
    }

    /// Returns `None` if a dictionary would not pay.
    pub fn of(values: &'a Values) -> Option<Self> {
        if values.count < SAMPLE || rarely_repeat(values) {
            return None;
        }
        let mut entries: Vec<&[u8]> = Vec::new();
        let mut numbers = Vec::with_capacity(values.count);
        let mut table: HashTable<u32> = HashTable::with_capacity(SAMPLE);
        let mut bytes = 0;
        for value in values.iter() {
            let entry = |number: &u32| entries[*number as usize];
            match table.entry(xxh3_64(value), |it| entry(it) == value, |it| xxh3_64(entry(it))) {
                Entry::Occupied(known) => numbers.push(*known.get()),
                Entry::Vacant(_) if bytes + value.len() > MOST_BYTES => return None,
                Entry::Vacant(free) => {
                    numbers.push(*free.insert(entries.len() as u32).get());
                    entries.push(value);
                    bytes += value.len();
                }
            }
        }
        Some(Self { entries, numbers })
    }
}

fn rarely_repeat(values: &Values) -> bool {
    let sample = (0..SAMPLE).map(|number| values.get(number * values.count / SAMPLE));
    sample.collect::<HashSet<_>>().len() > SAMPLE * 98 / 100
}
