//! The newest entries, in memory.
//!
//! An import spends more time waiting for this table than on anything else, so it is built around
//! the processor's cache. Entries only pile up at the end of a list. The part that is reached at
//! random is eight bytes a slot, and [`Memory::warm`] fetches many slots at once. A slot's place
//! follows the key's order, so growing the table writes from one end to the other.

use reprise_model::content::Key;

use super::layer::Entry;

const CHUNK: usize = 1 << 16;
const FEWEST_SLOTS: usize = 8;

#[derive(Default)]
pub struct Memory {
    /// A key's first 32 bits above its entry's number, from 1. A free slot is 0.
    slots: Vec<u64>,
    /// In chunks, so that growing copies nothing.
    entries: Vec<Vec<Entry>>,
    count: usize,
}

fn tag(key: Key) -> u64 {
    key.0[0] >> 32
}

impl Memory {
    pub fn count(&self) -> usize {
        self.count
    }

    fn home(&self, tag: u64) -> usize {
        ((tag * self.slots.len() as u64) >> 32) as usize
    }

    fn place(slot: u64) -> (usize, usize) {
        let number = slot as u32 as usize - 1;
        (number / CHUNK, number % CHUNK)
    }

    fn entry(&self, slot: u64) -> &Entry {
        let (chunk, index) = Self::place(slot);
        &self.entries[chunk][index]
    }

    /// The slot that has this key, or the free one where it would go.
    fn find(&self, key: Key) -> usize {
        let mut index = self.home(tag(key));
        while self.slots[index] != 0
            && (self.slots[index] >> 32 != tag(key) || self.entry(self.slots[index]).key != key)
        {
            index = (index + 1) & (self.slots.len() - 1);
        }
        index
    }

    /// Reads the slots of keys that are about to be used. The reads overlap, as none waits for another.
    pub fn warm(&self, keys: impl Iterator<Item = Key>) {
        if self.count > 0 {
            std::hint::black_box(keys.fold(0, |all, key| all | self.slots[self.home(tag(key))]));
        }
    }

    pub fn get(&self, key: Key) -> Option<Entry> {
        let slot = if self.count > 0 { self.slots[self.find(key)] } else { 0 };
        (slot != 0).then(|| *self.entry(slot))
    }

    pub fn insert(&mut self, entry: Entry) {
        if (self.count + 1) * 4 > self.slots.len() * 3 {
            self.grow();
        }
        let index = self.find(entry.key);
        if self.slots[index] != 0 {
            let (chunk, index) = Self::place(self.slots[index]);
            self.entries[chunk][index] = entry;
            return;
        }
        if self.count.is_multiple_of(CHUNK) {
            self.entries.push(Vec::with_capacity(self.count.min(CHUNK)));
        }
        self.entries[self.count / CHUNK].push(entry);
        self.count += 1;
        self.slots[index] = tag(entry.key) << 32 | self.count as u64;
    }

    fn grow(&mut self) {
        let size = (self.slots.len() * 2).max(FEWEST_SLOTS);
        for slot in
            std::mem::replace(&mut self.slots, vec![0; size]).into_iter().filter(|slot| *slot != 0)
        {
            let mut index = self.home(slot >> 32);
            while self.slots[index] != 0 {
                index = (index + 1) & (size - 1);
            }
            self.slots[index] = slot;
        }
    }

    pub fn into_entries(self) -> impl Iterator<Item = Entry> {
        self.entries.into_iter().flatten()
    }

    pub fn into_sorted(mut self) -> impl Iterator<Item = Entry> {
        let mut slots = std::mem::take(&mut self.slots);
        slots.retain(|slot| *slot != 0);
        slots.sort_unstable();
        for same_tag in
            slots.chunk_by_mut(|a, b| a >> 32 == b >> 32).filter(|same_tag| same_tag.len() > 1)
        {
            same_tag.sort_by_key(|slot| self.entry(*slot).key);
        }
        // Gathering a block in one loop lets its reads overlap too.
        (0..slots.len()).step_by(1024).flat_map(move |start| {
            slots[start..].iter().take(1024).map(|slot| *self.entry(*slot)).collect::<Vec<_>>()
        })
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[test]
    fn it_behaves_as_a_sorted_map_when_tags_collide_and_probes_wrap() {
        let (mut memory, mut model) = (Memory::default(), BTreeMap::new());
        for number in 0..3000u64 {
            let spread = Key::of_event("t", &(number % 2000).to_string());
            let key = if number % 10 == 0 {
                Key([u64::MAX - number % 70, spread.0[1] % 5])
            } else {
                spread
            };
            assert_eq!(memory.get(key), model.get(&key).copied());
            let entry = Entry { key, position: number as i64, ..Entry::default() };
            memory.insert(entry);
            model.insert(key, entry);
        }
        assert_eq!(
            memory.into_sorted().collect::<Vec<_>>(),
            model.into_values().collect::<Vec<_>>()
        );
    }
}
