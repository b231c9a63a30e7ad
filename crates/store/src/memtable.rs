//! The memtable holds the entries since the last flush, and gives their events as Arrow columns.
//!
//! Entries lie in chunks that snapshots share, so a commit copies only the newest chunk's list. A
//! chunk's events become Arrow arrays when a scan first wants them, and stay so for later scans. A
//! commit of one event therefore pays for no arrays.
//!
//! An import's events are in files. Its entry starts a chunk, so no chunk's positions enclose a file's.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use arrow::array::RecordBatch;
use reprise_model::fields::Fields;
use reprise_model::{Position, Result};

use crate::archive::file::Extent;
use crate::archive::rows;
use crate::archive::slice::Slice;
use crate::archive::system::VersionInfo;
use crate::log::change::Change;
use crate::log::entry::{Entry, Logged};
use crate::numbered::NumberedBatch;

const CHUNK_ENTRIES: usize = 128;
const CHUNK_EVENTS: usize = 4096;
/// An entry takes about this much memory besides its frame and its events.
const ENTRY_BYTES: usize = 1500;
/// The arrays of a type with very many fields are mostly nulls, and are not worth keeping.
const KEPT_BYTES_PER_EVENT: usize = 4096;

#[derive(Clone, Default)]
pub struct Memtable {
    full: Arc<Vec<Arc<Chunk>>>,
    newest: Arc<Chunk>,
    memory: usize,
    /// The last position of the last import among the entries.
    pub last_import: Position,
}

#[derive(Default)]
pub struct Chunk {
    entries: Vec<Arc<Logged>>,
    events: usize,
    tables: OnceLock<BTreeMap<String, Arc<ChunkTable>>>,
}

/// A chunk's events of one entity type.
pub struct ChunkTable {
    pub slices: Vec<Slice>,
    pub extent: Extent,
    columns: OnceLock<Vec<RecordBatch>>,
}

impl Memtable {
    pub fn push(&mut self, logged: Logged) {
        self.push_shared(Arc::new(logged));
    }

    fn push_shared(&mut self, logged: Arc<Logged>) {
        let entry = &logged.entry;
        let is_full =
            self.newest.entries.len() >= CHUNK_ENTRIES || self.newest.events >= CHUNK_EVENTS;
        if (is_full || entry.is_import()) && !self.newest.entries.is_empty() {
            Arc::make_mut(&mut self.full).push(std::mem::take(&mut self.newest));
        }
        if let Some(commit) = entry.commit.as_ref().filter(|_| entry.is_import()) {
            self.last_import = commit.last_position;
        }
        let of_events = entry.events.as_ref().map(|events| events.batch.memory());
        self.memory += ENTRY_BYTES + of_events.unwrap_or(0).max(logged.bytes);
        let events = self.newest.events + entry.event_count();
        let entries = self.newest.entries.iter().cloned().chain([logged]).collect();
        self.newest = Arc::new(Chunk { entries, events, tables: OnceLock::new() });
    }

    pub fn drop_through(&mut self, sequence: u64) {
        let old = std::mem::take(self);
        for chunk in old.chunks() {
            let later = chunk.entries.iter().filter(|logged| logged.link.sequence > sequence);
            later.for_each(|logged| self.push_shared(logged.clone()));
        }
    }

    /// Returns about how many bytes of memory the entries take.
    pub fn memory(&self) -> usize {
        self.memory
    }

    pub fn chunks(&self) -> impl DoubleEndedIterator<Item = &Arc<Chunk>> {
        self.full.iter().chain([&self.newest])
    }

    pub fn logged(&self) -> impl Iterator<Item = &Logged> {
        self.chunks().flat_map(|chunk| &chunk.entries).map(|logged| &**logged)
    }

    pub fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.logged().map(|logged| &logged.entry)
    }

    /// Returns the entries that a flush has work to do for. The entry that records a flush is not
    /// among them.
    pub fn unflushed(&self) -> impl Iterator<Item = &Logged> {
        self.logged().filter(|logged| !matches!(logged.entry.changes[..], [Change::Flush(_)]))
    }

    pub fn events(&self) -> impl Iterator<Item = &Arc<NumberedBatch>> {
        self.entries().filter_map(|entry| entry.events.as_ref())
    }

    pub fn event_count(&self) -> u64 {
        self.chunks().map(|chunk| chunk.events as u64).sum()
    }

    /// Returns the commits from the first for which `is_reached` holds. It must hold for all later
    /// ones too.
    pub fn commits_from(
        &self,
        is_reached: impl Fn(&VersionInfo) -> bool,
    ) -> impl Iterator<Item = (&VersionInfo, &Entry)> {
        let starts_before = |chunk: &Arc<Chunk>| {
            chunk.commits().next().is_some_and(|(commit, _)| !is_reached(commit))
        };
        let later = self.chunks().rev().position(starts_before);
        let skipped = later.map_or(0, |later| self.full.len() - later);
        let commits = self.chunks().skip(skipped).flat_map(|chunk| chunk.commits());
        commits.skip_while(move |(commit, _)| !is_reached(commit))
    }
}

impl Chunk {
    fn commits(&self) -> impl Iterator<Item = (&VersionInfo, &Entry)> {
        self.entries.iter().filter_map(|it| Some((it.entry.commit.as_ref()?, &it.entry)))
    }

    pub fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.entries.iter().map(|logged| &logged.entry)
    }

    pub fn last_position(&self) -> Option<i64> {
        let mut events = self.entries.iter().rev().filter_map(|it| it.entry.events.as_ref());
        events.next()?.positions.last().copied()
    }

    pub fn tables(&self) -> &BTreeMap<String, Arc<ChunkTable>> {
        self.tables.get_or_init(|| {
            let mut by_type: BTreeMap<&str, Vec<Slice>> = BTreeMap::new();
            for events in self.entries().filter_map(|entry| entry.events.as_ref()) {
                for (entity_type, rows) in rows::by_type(events) {
                    let slice = Slice { events: events.clone(), rows };
                    by_type.entry(entity_type).or_default().push(slice);
                }
            }
            let table = |(entity_type, slices): (&str, Vec<Slice>)| {
                let extent = rows::extent(&slices);
                let table = ChunkTable { slices, extent, columns: OnceLock::new() };
                (entity_type.to_owned(), Arc::new(table))
            };
            by_type.into_iter().map(table).collect()
        })
    }
}

impl ChunkTable {
    /// Returns the events as stored columns. A value lies in the same column under every later
    /// definition, so any of them may be given.
    pub fn columns(&self, fields: &Fields) -> Result<Vec<RecordBatch>> {
        if let Some(columns) = self.columns.get() {
            return Ok(columns.clone());
        }
        let columns: Vec<RecordBatch> =
            rows::groups(fields, &self.slices).collect::<Result<_>>()?;
        let widest = columns.iter().map(RecordBatch::num_columns).max().unwrap_or(0);
        if widest * size_of::<i128>() <= KEPT_BYTES_PER_EVENT {
            // Another scan may have been quicker, and has then stored the same arrays.
            let _ = self.columns.set(columns.clone());
        }
        Ok(columns)
    }
}
