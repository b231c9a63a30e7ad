//! A sorted map is a small log-structured merge tree. Recent writes lie in a memtable and older ones
//! in [`SortedRun`]s, and a key's newest entry hides the others.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::ops::Range;
use std::sync::Arc;

use reprise_model::Result;

use super::memtable::{PackedKey, Value};
use super::sorted_run::Cursor;
use super::{Key, Layered, SortedRun, SortedRunWriter, Space, key};
use crate::bytes::{Put, Reader};

/// The bytes that the memtable and the allocator add to an entry.
const ENTRY_OVERHEAD: u64 = 140;

/// A clone is cheap, and stays as it was.
#[derive(Clone, Default)]
pub struct SortedMap {
    memtable: Arc<BTreeMap<PackedKey, Value>>,
    memtable_bytes: u64,
    /// The runs, with the oldest first.
    runs: Vec<Arc<SortedRun>>,
}

impl SortedMap {
    pub fn of(runs: Vec<Arc<SortedRun>>) -> Self {
        Self { runs, ..Self::default() }
    }

    pub fn read<T>(&self, key: &[u8], decode: impl FnOnce(&[u8]) -> T) -> Result<Option<T>> {
        match self.memtable.get(&PackedKey::new(key)) {
            Some(value) => Ok(value.as_deref().map(decode)),
            None => read_runs(&self.runs, key, decode),
        }
    }

    pub fn number(&self, key: &[u8]) -> Result<Option<i64>> {
        self.read(key, |value| Reader(value).number())
    }

    pub fn put(&mut self, key: Key, value: Vec<u8>) {
        self.set(key, Some(value.into()));
    }

    fn set(&mut self, key: Key, value: Value) {
        self.memtable_bytes += length(&key, &value);
        let old = Arc::make_mut(&mut self.memtable).insert(PackedKey::new(&key), value);
        self.memtable_bytes -= old.map_or(0, |old| length(&key, &old));
    }

    pub fn delete(&mut self, key: Key) -> Result<()> {
        for run in &self.runs {
            if run.may_hold(&key)? {
                self.set(key, None);
                return Ok(());
            }
        }
        let old = Arc::make_mut(&mut self.memtable).remove(&PackedKey::new(&key));
        self.memtable_bytes -= old.map_or(0, |old| length(&key, &old));
        Ok(())
    }

    /// Adds to a count, which is absent while it is 0, and returns the new count.
    pub fn add(&mut self, key: Key, change: i64) -> Result<i64> {
        let number = |value: &[u8]| Reader(value).number();
        let entry = Arc::make_mut(&mut self.memtable).entry(PackedKey::new(&key));
        let (old, old_length) = match &entry {
            Entry::Occupied(old) => (old.get().as_deref().map(number), length(&key, old.get())),
            Entry::Vacant(_) => (read_runs(&self.runs, &key, number)?, 0),
        };
        let count = old.unwrap_or(0) + change;
        if count == 0 {
            self.delete(key)?;
            return Ok(0);
        }
        let mut value: Value = None;
        value.get_or_insert_default().put_number(count);
        self.memtable_bytes = self.memtable_bytes + length(&key, &value) - old_length;
        entry.insert_entry(value);
        Ok(count)
    }

    /// Visits the entries of one group, from a key in it on, while `visit` returns true.
    pub fn scan_group(
        &self,
        from: &[u8],
        mut visit: impl FnMut(&[u8], &[u8]) -> bool,
    ) -> Result<()> {
        let group = key::through_group(from);
        let mut cursors = Vec::new();
        for run in self.runs.iter().rev() {
            if run.may_hold(group)? {
                cursors.push(run.seek(from)?);
            }
        }
        self.merge(from, cursors, |key, value| {
            Ok(key.starts_with(group) && value.is_none_or(|value| visit(key, value)))
        })
    }

    /// Visits the entries of a space from a key on, in the buckets before `end`.
    pub fn scan(
        &self,
        space: Space,
        from: &[u8],
        end: i64,
        mut visit: impl FnMut(&[u8], &[u8]) -> bool,
    ) -> Result<()> {
        let cursors = self.runs.iter().rev().map(|run| run.seek(from)).collect::<Result<_>>()?;
        self.merge(from, cursors, |key, value| {
            Ok(space.holds(key)
                && key::bucket(key) < end
                && value.is_none_or(|value| visit(key, value)))
        })
    }

    pub fn scan_buckets(
        &self,
        space: Space,
        buckets: Range<i64>,
        mut visit: impl FnMut(&[u8], &[u8]),
    ) -> Result<()> {
        if buckets.is_empty() {
            return Ok(());
        }
        self.scan(space, &space.key(buckets.start, &[]), buckets.end, |key, value| {
            visit(key, value);
            true
        })
    }

    /// Returns how many entries it deleted.
    pub fn delete_buckets(&mut self, space: Space, buckets: Range<i64>) -> Result<usize> {
        if self.runs.is_empty() && !buckets.is_empty() {
            let [start, end] =
                [buckets.start, buckets.end].map(|it| PackedKey::new(&space.key(it, &[])));
            let mut count = 0;
            for (key, value) in
                Arc::make_mut(&mut self.memtable).extract_if(start..end, |_, _| true)
            {
                self.memtable_bytes -= key.len() as u64 + length(&[], &value);
                count += 1;
            }
            return Ok(count);
        }
        let mut keys = Vec::new();
        self.scan_buckets(space, buckets, |key, _| keys.push(Key(key.to_vec())))?;
        let count = keys.len();
        for key in keys {
            self.delete(key)?;
        }
        Ok(count)
    }

    /// Visits each key's newest entry. The `cursors` must have the newest run first.
    fn merge(
        &self,
        from: &[u8],
        mut cursors: Vec<Cursor<'_>>,
        mut visit: impl FnMut(&[u8], Option<&[u8]>) -> Result<bool>,
    ) -> Result<()> {
        let mut memtable = self.memtable.range(PackedKey::new(from)..);
        let mut recent_key = Vec::new();
        let mut next_recent = |key: &mut Vec<u8>| {
            let (packed, value) = memtable.next()?;
            packed.unpack_into(key);
            Some(value.as_deref())
        };
        let mut recent_value = next_recent(&mut recent_key);
        let mut visited = Vec::new();
        loop {
            let in_memory = recent_value.map(|value| (&recent_key[..], value));
            let on_disk = cursors.iter().filter_map(|cursor| Some((cursor.key()?, cursor.value())));
            let Some((key, value)) =
                in_memory.into_iter().chain(on_disk).min_by_key(|(key, _)| *key)
            else {
                return Ok(());
            };
            if !visit(key, value)? {
                return Ok(());
            }
            if !cursors.is_empty() {
                key.clone_into(&mut visited);
            }
            if cursors.is_empty() || (recent_value.is_some() && recent_key == visited) {
                recent_value = next_recent(&mut recent_key);
            }
            for cursor in &mut cursors {
                if cursor.key() == Some(&visited) {
                    cursor.advance()?;
                }
            }
        }
    }
}

impl Layered for SortedMap {
    fn runs(&self) -> &[Arc<SortedRun>] {
        &self.runs
    }

    fn memory(&self) -> u64 {
        self.memtable_bytes + self.memtable.len() as u64 * ENTRY_OVERHEAD
    }

    fn bytes(&self) -> u64 {
        self.memtable_bytes + self.runs.iter().map(|run| run.info.bytes).sum::<u64>()
    }

    fn flush(
        &mut self,
        can_stay: &dyn Fn(&SortedRun) -> bool,
        create: &dyn Fn() -> Result<SortedRunWriter>,
    ) -> Result<()> {
        let mut kept = self.runs.iter().take_while(|run| can_stay(run)).count();
        let joining = |kept: usize| {
            self.memtable.len() as u64
                + self.runs[kept..].iter().map(|run| run.info.entries).sum::<u64>()
        };
        if joining(kept) == 0 {
            return Ok(());
        }
        while kept > 0 && self.runs[kept - 1].info.entries <= 2 * joining(kept) {
            kept -= 1;
        }
        let cursors =
            self.runs[kept..].iter().rev().map(|run| run.seek(&[])).collect::<Result<_>>()?;
        let mut writer = create()?;
        self.merge(&[], cursors, |key, value| {
            if value.is_some() || kept > 0 {
                writer.push(key, value)?;
            }
            Ok(true)
        })?;
        let run = writer.finish()?.map(Arc::new);
        *self = Self::of(self.runs[..kept].iter().cloned().chain(run).collect());
        Ok(())
    }
}

fn length(key: &[u8], value: &Value) -> u64 {
    (key.len() + value.as_ref().map_or(0, |value| value.len())) as u64
}

fn read_runs<T>(
    runs: &[Arc<SortedRun>],
    key: &[u8],
    decode: impl FnOnce(&[u8]) -> T,
) -> Result<Option<T>> {
    for run in runs.iter().rev() {
        if run.may_hold(key)? {
            let cursor = run.seek(key)?;
            if cursor.key() == Some(key) {
                return Ok(cursor.value().map(decode));
            }
        }
    }
    Ok(None)
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::{Rng, SeedableRng};
    use reprise_store::Folder;
    use reprise_store::disk::{Access, SystemDisk};

    use super::*;

    #[test]
    fn it_answers_as_a_tree_does_through_any_flushes() {
        let home = tempfile::tempdir().unwrap();
        let folder = Folder::new(Arc::new(SystemDisk), home.path());
        let random = &mut StdRng::seed_from_u64(1);
        let mut map = SortedMap::default();
        let mut model = BTreeMap::<Vec<u8>, Vec<u8>>::new();
        for round in 0..20_000 {
            let space = Space(random.random_range(0..2));
            let bucket = random.random_range(-9..9);
            let group = space.key(bucket, &[random.random_range(0..9)]);
            let key = group.clone().with(
                &random.random_range(0..30u8).to_be_bytes()[random.random_range(0..20) / 19..],
            );
            assert_eq!(map.read(&key, <[u8]>::to_vec).unwrap().as_ref(), model.get(&key.0));
            match random.random_range(0..1000) {
                0..5 => {
                    let create = || {
                        Ok(SortedRunWriter::new(
                            folder.open(&round.to_string(), Access::Create)?,
                            String::new(),
                        ))
                    };
                    map.flush(&|_| true, &create).unwrap();
                }
                5..6 => {
                    map.delete_buckets(space, bucket..bucket + 2).unwrap();
                    model.retain(|key, _| {
                        !space.holds(key) || !(bucket..bucket + 2).contains(&key::bucket(key))
                    });
                }
                6..200 => {
                    let mut found = Vec::new();
                    map.scan_group(&key, |key, _| {
                        found.push(key.to_vec());
                        true
                    })
                    .unwrap();
                    let later = model.range(key.0..).map(|(key, _)| key);
                    assert!(found.iter().eq(later.take_while(|key| key.starts_with(&group))));
                }
                200..350 => {
                    model.remove(&key.0);
                    map.delete(key).unwrap();
                }
                _ => {
                    let mut value = vec![0; random.random_range(0..1800)];
                    random.fill(&mut value[..]);
                    model.insert(key.0.clone(), value.clone());
                    map.put(key, value);
                }
            }
        }
        assert!(map.runs()[0].info.bytes > 2 << 20, "no run has had several sections");
    }
}
