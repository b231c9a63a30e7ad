//! Entries in memory over entries in runs. Where a key repeats, the newest entry counts.

use reprise_model::Result;
use reprise_model::content::Key;

use super::memory::Memory;
use super::run::{Run, RunInfo};
use crate::folder::Folder;

/// About 630 MB, and just under the count at which the table would grow.
const MEMORY_ENTRIES: usize = 12_300_000;

/// What is known of an event id, or of an entity. An entity has only a `shard_sequence`: its highest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Entry {
    pub key: Key,
    pub position: i64,
    pub content: u64,
    pub shard_sequence: i32,
    /// Enough of the entity's key to see a correction move the event to another.
    pub entity: u32,
}

impl Entry {
    pub const BYTES: usize = 40;
    /// The content of a void.
    pub const VOID: u64 = 0;
    /// Any content repeats an event that was erased, so that no redelivery brings it back.
    pub const ERASED: u64 = 1;

    pub fn of_entity(key: Key, shard_sequence: i32) -> Self {
        Self { key, shard_sequence, ..Self::default() }
    }

    pub fn entity_tag(entity: Key) -> u32 {
        entity.0[1] as u32
    }

    pub fn to_bytes(self) -> [[u8; 8]; 5] {
        let last = u64::from(self.shard_sequence as u32) | u64::from(self.entity) << 32;
        [self.key.0[0], self.key.0[1], self.position as u64, self.content, last]
            .map(u64::to_le_bytes)
    }

    pub fn from_bytes(bytes: &[u8; Self::BYTES]) -> Self {
        let word = |index: usize| u64::from_le_bytes(bytes.as_chunks().0[index]);
        Self {
            key: Key([word(0), word(1)]),
            position: word(2) as i64,
            content: word(3),
            shard_sequence: word(4) as i32,
            entity: (word(4) >> 32) as u32,
        }
    }
}

pub type Entries<'a> = Box<dyn Iterator<Item = Result<Entry>> + 'a>;

#[derive(Default)]
pub struct Layer {
    pub memory: Memory,
    /// Oldest first.
    runs: Vec<Run>,
}

impl Layer {
    pub fn of_runs(runs: Vec<Run>) -> Self {
        Self { runs, ..Self::default() }
    }

    pub fn without_runs(self) -> Self {
        Self { runs: Vec::new(), ..self }
    }

    pub fn has_runs(&self) -> bool {
        !self.runs.is_empty()
    }

    pub fn runs(&self) -> impl Iterator<Item = RunInfo> {
        self.runs.iter().map(Run::info)
    }

    pub fn is_full(&self) -> bool {
        self.memory.count() >= MEMORY_ENTRIES
    }

    pub fn get(&self, key: Key) -> Result<Option<Entry>> {
        match self.memory.get(key) {
            None if self.has_runs() => {
                self.runs.iter().rev().find_map(|run| run.get(key).transpose()).transpose()
            }
            found => Ok(found),
        }
    }

    /// See [`Memory::warm`].
    pub fn warm(&self, keys: impl Iterator<Item = Key> + Clone) {
        self.memory.warm(keys.clone());
        if self.has_runs() {
            let missing: Vec<Key> = keys.filter(|key| self.memory.get(*key).is_none()).collect();
            self.runs.iter().for_each(|run| run.warm(&missing));
        }
    }

    pub fn insert(&mut self, entry: Entry) {
        self.memory.insert(entry);
    }

    /// If `newer` has runs, this layer has nothing in memory.
    pub fn absorb(&mut self, newer: Self) {
        self.runs.extend(newer.runs);
        if self.memory.count() == 0 {
            self.memory = newer.memory;
        } else {
            newer.memory.into_entries().for_each(|entry| self.insert(entry));
        }
    }

    pub fn spill(&mut self, folder: &Folder, number: u64) -> Result<()> {
        let memory = std::mem::take(&mut self.memory);
        if memory.count() > 0 {
            self.runs.push(Run::write(
                folder,
                number,
                memory.count() as u64,
                memory.into_sorted().map(Ok),
            )?);
        }
        Ok(())
    }

    /// Keeps the number of runs logarithmic in the number of entries.
    pub fn merge_newest(&mut self, folder: &Folder, number: u64) -> Result<()> {
        let sizes: Vec<u64> = self.runs().map(|run| run.entries).collect();
        let from = |first: usize| sizes[first..].iter().sum::<u64>();
        if let Some(first) = (0..sizes.len()).find(|run| from(run + 1) > waits_for(sizes[*run])) {
            let merged = Run::write(folder, number, from(first), merged(&self.runs[first..]))?;
            self.runs.truncate(first);
            self.runs.push(merged);
        }
        Ok(())
    }

    /// Writes all runs as one, of the entries that are kept.
    pub fn retain(
        &mut self,
        folder: &Folder,
        number: u64,
        keeps: impl Fn(&Entry) -> bool,
    ) -> Result<()> {
        let most = self.runs().map(|run| run.entries).sum();
        let kept = merged(&self.runs).filter(|entry| entry.as_ref().map_or(true, &keeps));
        self.runs = vec![Run::write(folder, number, most, kept)?];
        Ok(())
    }

    /// The entries in runs, in key order.
    pub fn saved_entries(&self) -> Entries<'_> {
        merged(&self.runs)
    }
}

/// How many newer entries a run waits for before it is merged with them. Each run costs every
/// lookup a little, and a merge holds up the writer for as long as the runs are large.
fn waits_for(entries: u64) -> u64 {
    match entries {
        ..100_000 => entries / 4,
        100_000..4_000_000 => entries * 4,
        _ => entries * 15,
    }
}

fn merged(runs: &[Run]) -> Entries<'_> {
    let (older, newer) = match runs {
        [] => return Box::new(std::iter::empty()),
        [run] => return Box::new(run.entries()),
        _ => runs.split_at(runs.len() / 2),
    };
    let (mut older, mut newer) = (merged(older).peekable(), merged(newer).peekable());
    Box::new(std::iter::from_fn(move || match (older.peek(), newer.peek()) {
        (Some(Ok(old)), Some(Ok(new))) if old.key < new.key => older.next(),
        (Some(Ok(old)), Some(Ok(new))) if old.key == new.key => older.next().and(newer.next()),
        (Some(Err(_)), _) | (_, None) => older.next(),
        _ => newer.next(),
    }))
}
