//! A sorted run is a file with the ids of some events, and the highest `shard_sequence` of their
//! entities.
//!
//! An event takes 15 bytes: 48 bits of its id's key, its position, and a 64-bit *check*. The check
//! is its content hash mixed with 64 other bits of the key. So a row whose check matches has the
//! same id and the same content, and is a duplicate. If it does not match, the row is a conflict or
//! only shares those 48 bits, and [the stored event](crate::read::verify) decides.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use reprise_model::content::Key;
use reprise_model::{ErrorKind, Result};
use serde::{Deserialize, Serialize};

use super::Revision;
use super::memory::{Counts, Ids, sort_key};
use super::sorted::{Blocks, Layout, Record, SortedTable, merged};
use crate::disk::{Access, Lock};
use crate::folder::{Folder, Handle};
use crate::staging::Job;

const ID_KEY_BITS: u32 = 48;
const COUNT_KEY_BITS: u32 = 96;

#[derive(Default, Serialize, Deserialize)]
pub struct SortedRun {
    pub path: String,
    /// The position before the run's first, and its last. The file counts its positions from there.
    pub positions: (i64, i64),
    /// How many positions the run covers. Those of all runs and of the memtable add up to the log.
    pub covered: u64,
    ids: Layout,
    counts: Layout,
    #[serde(skip)]
    opened: OnceLock<Arc<Opened>>,
    #[serde(skip)]
    is_damaged: AtomicBool,
}

struct Opened {
    file: Handle,
    ids: SortedTable,
    counts: SortedTable,
}

/// What a new run is made of. The values of its ids hold their positions in the log.
pub struct RunContent<'a> {
    pub positions: (i64, i64),
    pub covered: u64,
    pub ids: Blocks<'a>,
    pub most_ids: u64,
    pub counts: Blocks<'a>,
    pub most_counts: u64,
    pub largest_count: u128,
}

pub fn check(key: Key, content: u64) -> u64 {
    content ^ key.0[1]
}

/// Returns the record that a run has for an event, as [`RunContent`] gives it.
pub fn id_record(key: Key, position: i64, content: u64) -> Record {
    let value = (position as u128) << 64 | u128::from(check(key, content));
    Record { key: sort_key(key) >> (128 - ID_KEY_BITS) << (128 - ID_KEY_BITS), value }
}

impl<'a> RunContent<'a> {
    pub fn of_memory(ids: &'a Ids, counts: &'a Counts) -> Self {
        Self {
            positions: ids.positions(),
            covered: ids.len() as u64,
            most_ids: ids.len() as u64,
            ids: Box::new(ids.records().map(Ok)),
            most_counts: counts.len() as u64,
            largest_count: counts.largest_value(),
            counts: Box::new(counts.records().map(Ok)),
        }
    }

    /// Makes the content for the erased events whose ids stay taken, each with its position within
    /// `positions`.
    pub fn of_erased(positions: (i64, i64), blocked: Vec<(i64, Key)>) -> Self {
        let record = |(position, id): (i64, Key)| id_record(id, position, Revision::ERASED);
        let mut ids: Vec<Record> = blocked.into_iter().map(record).collect();
        ids.sort_unstable_by_key(|id| id.key);
        Self {
            positions,
            covered: 0,
            // They take the place of their events, so the run has no more ids than before.
            most_ids: 0,
            ids: Box::new(std::iter::once(Ok(ids))),
            counts: Box::new(std::iter::empty()),
            most_counts: 0,
            largest_count: 0,
        }
    }

    pub fn merged(parts: Vec<Self>) -> Self {
        let sum = |value: fn(&Self) -> u64| parts.iter().map(value).sum::<u64>();
        let most_ids = sum(|it| it.most_ids);
        let most_counts = sum(|it| it.most_counts);
        let covered = sum(|it| it.covered);
        let after = parts.iter().map(|part| part.positions.0).min().unwrap_or(0);
        let last = parts.iter().map(|part| part.positions.1).max().unwrap_or(0);
        let largest_count = parts.iter().map(|part| part.largest_count).max().unwrap_or(0);
        let (ids, counts) = parts.into_iter().map(|part| (part.ids, part.counts)).unzip();
        let highest = |mut block: Vec<Record>| {
            block.dedup_by(|later, kept| {
                if later.key == kept.key && later.value as i32 > kept.value as i32 {
                    kept.value = later.value;
                }
                later.key == kept.key
            });
            block
        };
        Self {
            positions: (after, last),
            covered,
            ids: Box::new(merged(ids, most_ids)),
            most_ids,
            counts: Box::new(merged(counts, most_counts).map(move |block| block.map(highest))),
            most_counts,
            largest_count,
        }
    }

    pub fn retain(
        self,
        keeps_position: impl Fn(i64) -> bool + 'a,
        keeps_entity: impl Fn(u128) -> bool + 'a,
    ) -> Self {
        let keeps_id = move |id: &Record| keeps_position((id.value >> 64) as i64);
        let ids = retained(self.ids, keeps_id);
        let counts = retained(self.counts, move |count| keeps_entity(count.key));
        Self { ids, counts, ..self }
    }

    pub fn write(self, job: &Job) -> Result<Arc<SortedRun>> {
        let (after, last) = self.positions;
        let path = job.new_file(super::FOLDER, "run")?;
        let file = job.folder.open(&path, Access::Create)?;
        let largest_id = ((last - after - 1).max(0) as u128) << 64 | u128::from(u64::MAX);
        let from_start = |mut block: Vec<Record>| {
            block.iter_mut().for_each(|id| id.value -= ((after + 1) as u128) << 64);
            block
        };
        let ids = Layout::new(0, self.most_ids, ID_KEY_BITS, largest_id);
        let ids = ids.write(&file, self.ids.map(|block| block.map(from_start)))?;
        let counts = Layout::new(ids.end(), self.most_counts, COUNT_KEY_BITS, self.largest_count);
        let counts = counts.write(&file, self.counts)?;
        job.folder.sync_folder(super::FOLDER)?;
        let positions = self.positions;
        let covered = self.covered;
        Ok(Arc::new(SortedRun { path, positions, covered, ids, counts, ..SortedRun::default() }))
    }
}

fn retained<'a>(blocks: Blocks<'a>, keeps: impl Fn(&Record) -> bool + 'a) -> Blocks<'a> {
    Box::new(blocks.map(move |block| Ok(block?.into_iter().filter(&keeps).collect())))
}

impl SortedRun {
    pub fn records(&self) -> u64 {
        self.ids.records + self.counts.records
    }

    pub fn is_damaged(&self) -> bool {
        self.is_damaged.load(Ordering::Relaxed)
    }

    /// Returns the same run for events that lie `shift` positions later.
    pub fn shifted(&self, shift: i64, covered: u64) -> Arc<Self> {
        Arc::new(Self {
            path: self.path.clone(),
            positions: (self.positions.0 + shift, self.positions.1 + shift),
            covered,
            ids: self.ids,
            counts: self.counts,
            opened: self.opened.clone(),
            is_damaged: AtomicBool::new(false),
        })
    }

    /// Remembers damage, so that the writer rebuilds the index.
    #[inline]
    fn note_damage<T>(&self, read: Result<T>) -> Result<T> {
        if read.as_ref().is_err_and(|error| error.kind() == ErrorKind::Corrupt) {
            self.is_damaged.store(true, Ordering::Relaxed);
        }
        read
    }

    /// Once a run is open, it stays readable even if a merge removes its file.
    pub fn open(&self, folder: &Folder) -> Result<()> {
        self.opened(folder).map(drop)
    }

    #[inline]
    fn opened(&self, folder: &Folder) -> Result<&Opened> {
        match self.opened.get() {
            Some(opened) => Ok(opened),
            None => self.note_damage(self.read_directories(folder)),
        }
    }

    #[cold]
    fn read_directories(&self, folder: &Folder) -> Result<&Opened> {
        let file = folder.open(&self.path, Access::Read)?;
        // Without the lock, whoever discards the file would shrink it.
        if !file.try_lock(Lock::Shared)? || file.size()? != self.counts.end() {
            return Err(file.damaged("it has the wrong size"));
        }
        let ids = SortedTable::open(&file, self.ids)?;
        let counts = SortedTable::open(&file, self.counts)?;
        Ok(self.opened.get_or_init(|| Arc::new(Opened { file, ids, counts })))
    }

    #[inline]
    pub fn prefetch_ids(&self, keys: impl Iterator<Item = Key>) {
        if let Some(opened) = self.opened.get() {
            opened.ids.prefetch(keys.map(sort_key));
        }
    }

    #[inline]
    pub fn prefetch_counts(&self, keys: impl Iterator<Item = Key>) {
        if let Some(opened) = self.opened.get() {
            opened.counts.prefetch(keys.map(sort_key));
        }
    }

    /// Adds the events that may have this id. The content of one that has another is meaningless.
    #[inline]
    pub fn find(&self, folder: &Folder, key: Key, found: &mut Vec<Revision>) -> Result<()> {
        let Opened { file, ids, .. } = self.opened(folder)?;
        self.note_damage(ids.find(file, sort_key(key), |value| {
            let position = self.positions.0 + 1 + (value >> 64) as i64;
            found.push(Revision { position, content: check(key, value as u64), details: None });
        }))
    }

    #[inline]
    pub fn count(&self, folder: &Folder, key: Key) -> Result<Option<i32>> {
        let Opened { file, counts, .. } = self.opened(folder)?;
        let mut count = None;
        self.note_damage(counts.find(file, sort_key(key), |value| count = Some(value as i32)))?;
        Ok(count)
    }

    pub fn content(&self, folder: &Folder) -> Result<RunContent<'_>> {
        let Opened { file, ids, counts } = self.opened(folder)?;
        let in_log = |mut block: Vec<Record>| {
            block.iter_mut().for_each(|id| id.value += ((self.positions.0 + 1) as u128) << 64);
            block
        };
        Ok(RunContent {
            positions: self.positions,
            covered: self.covered,
            ids: Box::new(ids.records(file).map(move |block| self.note_damage(block).map(in_log))),
            most_ids: self.ids.records,
            counts: Box::new(counts.records(file).map(|block| self.note_damage(block))),
            most_counts: self.counts.records,
            largest_count: self.counts.largest_value(),
        })
    }
}
