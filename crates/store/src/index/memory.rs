//! The newest entries, in memory.
//!
//! An import spends more time waiting for this table than on anything else, so it is built around
//! the processor's cache. Entries only pile up at the end of a list. The part that is reached at
//! random is eight bytes a slot, and [`Memory::warm`] fetches many slots at once. A slot's place
//! follows the key's order, so growing the table writes from one end to the other.

use reprise_model::content::Key;

use super::layer::Entry;

const CHUNK: usize = 1 << 16;
const SLOTS_PER_LINE: usize = 8;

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
    /// How many keys [`Self::warm`] takes at a time.
    pub const WARMED: usize = 128;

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

    /// Reads what lookups of these keys are about to need. The reads overlap, as none waits for another.
    pub fn warm(&self, keys: impl Iterator<Item = Key> + Clone) {
        if self.count == 0 {
            return;
        }
        let nearby = |key: Key, step: usize| {
            self.slots[(self.home(tag(key)) + step) & (self.slots.len() - 1)]
        };
        std::hint::black_box(
            keys.clone().fold(0, |all, key| all | nearby(key, 0) | nearby(key, SLOTS_PER_LINE)),
        );
        let mut found = [0; Self::WARMED];
        for (found, key) in found.iter_mut().zip(keys) {
            let near = (0..SLOTS_PER_LINE).map(|step| nearby(key, step));
            *found = near.fold(0, |found, slot| if slot >> 32 == tag(key) { slot } else { found });
        }
        // A key that was not found reads the first entry, which spares a branch that cannot be predicted.
        let entries = found.iter().map(|slot| self.entry(u64::from((*slot as u32).max(1))));
        std::hint::black_box(
            entries.fold(0, |all, entry| {
                all | entry.key.0[0] | u64::from(entry.entity) | entry.content
            }),
        );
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
        // Fourfold steps move fewer slots in all, and end at the size that a full layer has.
        let size = (self.slots.len() * 4).max(2 * SLOTS_PER_LINE);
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
        // Each slot is within a few places of where it belongs.
        for sorted in 1..slots.len() {
            let mut index = sorted;
            while index > 0 && slots[index - 1] > slots[index] {
                slots.swap(index - 1, index);
                index -= 1;
            }
        }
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
