//! Holds the ids and counts of a commit that is being decided.
//!
//! They lie apart until it commits, so a commit that fails leaves no trace that would make its
//! retry look like duplicates. An import that outgrows memory spills them to runs. Its events cannot
//! be read yet, so a temporary file beside each such run says which id is at each position.

use std::sync::{Arc, mpsc};

use reprise_model::Result;
use reprise_model::batch::Keys;
use reprise_model::content::Key;

use super::memory::{Counts, Ids};
use super::run::{RunContent, SortedRun};
use super::{Details, Revision};
use crate::disk::SYNCED_BYTES;
use crate::folder::{Folder, Handle};
use crate::staging::Job;

/// This many ids take about 430 MB, and are just under the count at which their table would grow.
const MOST_IDS: usize = 12_300_000;
/// This many counts take about 130 MB, and are likewise just under a size at which their table
/// grows.
const MOST_COUNTS: usize = 6_000_000;
const DETAIL_BYTES: usize = 16;

#[derive(Default)]
pub struct Pending {
    pub ids: Ids,
    pub counts: Counts,
    spilled: Vec<Spilled>,
    last_run: Option<Arc<SortedRun>>,
}

struct Spilled {
    folder: Folder,
    run: Arc<SortedRun>,
    details: Handle,
}

impl Pending {
    pub fn after(position: i64) -> Self {
        Self { ids: Ids::after(position), ..Self::default() }
    }

    /// Makes room for the rows of one append.
    pub fn reserve(&mut self, rows: usize) {
        self.ids.reserve(rows);
        self.counts.reserve(rows);
    }

    #[inline]
    pub fn prefetch(&self, rows: &[Keys]) {
        self.ids.prefetch(rows.iter().map(|keys| keys.id));
        self.counts.prefetch(rows.iter().map(|keys| keys.entity));
        for Spilled { run, .. } in &self.spilled {
            run.prefetch_ids(rows.iter().map(|keys| keys.id));
            run.prefetch_counts(rows.iter().map(|keys| keys.entity));
        }
    }

    /// Adds the events that have this id, all with their details.
    #[inline]
    pub fn find(&self, id: Key, found: &mut Vec<Revision>) -> Result<()> {
        for spilled in &self.spilled {
            let first = found.len();
            spilled.run.find(&spilled.folder, id, found)?;
            if found.len() > first {
                for revision in found.split_off(first) {
                    let details = spilled.details(revision.position, id)?;
                    if details.is_some() {
                        found.push(Revision { details, ..revision });
                    }
                }
            }
        }
        self.ids.find(id, found);
        Ok(())
    }

    #[inline]
    pub fn count(&self, key: Key) -> Result<Option<i32>> {
        let mut count = self.counts.get(key);
        // A count is only ever raised, so the newest is the highest.
        for spilled in self.spilled.iter().rev() {
            if count.is_none() {
                count = spilled.run.count(&spilled.folder, key)?;
            }
        }
        Ok(count)
    }

    pub fn is_full(&self) -> bool {
        self.ids.len() >= MOST_IDS || self.counts.len() >= MOST_COUNTS
    }

    pub fn spill(&mut self, job: &Job) -> Result<()> {
        let details = job.temporary_file()?;
        let mut bytes = Vec::new();
        let mut offset = 0;
        for (number, row) in (1..).zip(self.ids.rows()) {
            bytes.extend(row.rest.to_le_bytes());
            bytes.extend(row.details.shard_sequence.to_le_bytes());
            bytes.extend(row.details.entity.to_le_bytes());
            if bytes.len() >= SYNCED_BYTES || number == self.ids.len() {
                details.write_at(offset, &bytes)?;
                details.sync()?;
                offset += bytes.len() as u64;
                bytes.clear();
            }
        }
        let run = self.write_run(job)?;
        self.ids = Ids::after(self.ids.positions().1);
        self.counts = Counts::default();
        self.spilled.push(Spilled { folder: job.folder.clone(), run, details });
        Ok(())
    }

    /// Writes what is in memory as a last run. The index can still be searched afterwards, but
    /// takes no more ids.
    pub fn write_all(&mut self, job: &Job) -> Result<()> {
        if self.last_run.is_none() && self.ids.len() + self.counts.len() > 0 {
            self.last_run = Some(self.write_run(job)?);
        }
        Ok(())
    }

    /// Putting the ids in order waits for memory and writing them waits for the disk, so two threads do it.
    fn write_run(&self, job: &Job) -> Result<Arc<SortedRun>> {
        const BLOCKS_AHEAD: usize = 128;
        let ids = &self.ids;
        let counts = &self.counts;
        std::thread::scope(|scope| {
            let (sender, blocks) = mpsc::sync_channel(BLOCKS_AHEAD);
            scope.spawn(move || ids.records().try_for_each(|block| sender.send(block)));
            let gathered = Box::new(blocks.into_iter().map(Ok));
            RunContent { ids: gathered, ..RunContent::of_memory(ids, counts) }.write(job)
        })
    }

    pub fn runs(&self) -> impl Iterator<Item = &Arc<SortedRun>> {
        self.spilled.iter().map(|spilled| &spilled.run).chain(&self.last_run)
    }
}

impl Spilled {
    /// Returns `None` if the event at that position has another id.
    fn details(&self, position: i64, id: Key) -> Result<Option<Details>> {
        let row = (position - self.run.positions.0 - 1) as u64;
        let bytes = self.details.read_at(row * DETAIL_BYTES as u64, DETAIL_BYTES as u64)?;
        let [rest, details] = [0, 1].map(|word| u64::from_le_bytes(bytes.as_chunks().0[word]));
        let details = Details { shard_sequence: details as i32, entity: (details >> 32) as u32 };
        Ok((rest == id.0[1]).then_some(details))
    }
}
