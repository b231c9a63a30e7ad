//! Searches the [id index](crate::index) of one line, for a writer or a load.
//!
//! An [`Index`] joins three layers: the sorted runs that the catalog lists, the ids of the
//! memtable, and on a branch the [main line's ids](inherited) up to the fork.

mod inherited;
pub mod rebuild;

use std::sync::Arc;

use reprise_model::Result;
use reprise_model::batch::Keys;
use reprise_model::content::Key;

use self::inherited::Inherited;
use crate::Snapshot;
use crate::folder::Folder;
use crate::index::memory::{Counts, Ids};
use crate::index::run::SortedRun;
use crate::index::{Details, Revision};
use crate::memtable::Memtable;
use crate::numbered::NumberedBatch;
use crate::state::State;

/// The writer remembers the highest numbers of this many entities, which takes 16 MB.
const REMEMBERED_ENTITIES: usize = 750_000;

/// The index of a memtable. An import's positions lie between two stretches of ids.
#[derive(Default)]
pub struct MemtableIndex {
    pub stretches: Vec<Ids>,
    pub counts: Counts,
}

impl MemtableIndex {
    pub fn of(memtable: &Memtable) -> Self {
        let mut recent = Self::default();
        memtable.events().for_each(|events| recent.add(events));
        recent
    }

    /// Builds one index for each stretch of positions, so that each has the counts of its own
    /// events.
    pub fn by_stretch(memtable: &Memtable) -> Vec<Self> {
        let mut all: Vec<Self> = Vec::new();
        for events in memtable.events() {
            let Some(first) = events.positions.first() else { continue };
            let goes_on = |last: &mut Self| last.stretches[0].positions().1 == first - 1;
            let mut recent = all.pop_if(goes_on).unwrap_or_default();
            recent.add(events);
            all.push(recent);
        }
        all
    }

    fn add(&mut self, events: &NumberedBatch) {
        let Some(after) = events.positions.first().map(|first| first - 1) else { return };
        let mut ids =
            self.stretches.pop_if(|ids| ids.positions().1 == after).unwrap_or(Ids::after(after));
        for (first, keys) in
            (0..).step_by(PREFETCHED_ROWS).zip(events.batch.keys().chunks(PREFETCHED_ROWS))
        {
            ids.prefetch(keys.iter().map(|keys| keys.id));
            self.counts.prefetch(keys.iter().map(|keys| keys.entity));
            for (row, keys) in (first..).zip(keys) {
                let content = if events.is_void(row) { Revision::VOID } else { keys.content };
                let shard_sequence = events.shard_sequences[row];
                ids.push(keys.id, content, Details::new(shard_sequence, keys.entity));
                self.counts.raise(keys.entity, shard_sequence);
            }
        }
        self.stretches.push(ids);
    }
}

/// This many rows' slots are fetched together.
pub const PREFETCHED_ROWS: usize = 64;

/// The index of one state.
pub struct Index {
    folder: Folder,
    pub runs: Arc<Vec<Arc<SortedRun>>>,
    recent: MemtableIndex,
    /// What all runs and the memtable come to, for the entities that were looked up last.
    remembered: Option<Counts>,
    /// A branch's own ids are a layer on top of these.
    inherited: Option<Box<Inherited>>,
}

impl Index {
    /// With `remembers`, the index caches the entities that it looks up. A load keeps its own
    /// entities, so its index need not.
    pub fn new(snapshot: &Snapshot, remembers: bool) -> Self {
        let state = &snapshot.state;
        Self {
            inherited: Inherited::of(snapshot).map(Box::new),
            folder: snapshot.folder.clone(),
            runs: state.catalog.runs.clone(),
            recent: MemtableIndex::of(&state.memtable),
            remembered: remembers.then(Counts::default),
        }
    }

    /// Follows an entry that has brought events to the memtable.
    pub fn add(&mut self, events: &NumberedBatch) {
        self.recent.add(events);
        let Some(remembered) = &mut self.remembered else { return };
        for (keys, shard_sequence) in events.batch.keys().iter().zip(&events.shard_sequences) {
            if remembered.get(keys.entity).is_some() {
                remembered.raise(keys.entity, *shard_sequence);
            }
        }
    }

    /// Follows an entry that has moved ids between the memtable and runs, and changed none.
    pub fn rearrange(&mut self, state: &State, has_flushed: bool) {
        self.runs = state.catalog.runs.clone();
        if has_flushed {
            self.recent = MemtableIndex::of(&state.memtable);
        }
    }

    /// Brings what these rows will look up into the processor's cache. Entities for which
    /// `is_pending` holds will not be looked up here.
    #[inline]
    pub fn prefetch(&self, rows: &[Keys], is_pending: impl Fn(Key) -> bool) {
        let ids = || rows.iter().map(|keys| keys.id);
        let entities = || rows.iter().map(|keys| keys.entity);
        self.recent.stretches.iter().for_each(|stretch| stretch.prefetch(ids()));
        if let Some(remembered) = &self.remembered {
            remembered.prefetch(entities());
        }
        if self.runs.is_empty() {
            return;
        }
        self.runs.iter().for_each(|run| run.prefetch_ids(ids()));
        let is_remembered =
            |key: Key| self.remembered.as_ref().is_some_and(|it| it.get(key).is_some());
        let unknown: Vec<Key> =
            entities().filter(|key| !is_pending(*key) && !is_remembered(*key)).collect();
        self.runs.iter().for_each(|run| run.prefetch_counts(unknown.iter().copied()));
    }

    #[inline]
    pub fn find(&self, id: Key, found: &mut Vec<Revision>) -> Result<()> {
        self.runs.iter().try_for_each(|run| run.find(&self.folder, id, found))?;
        self.recent.stretches.iter().for_each(|stretch| stretch.find(id, found));
        self.inherited.as_ref().map_or(Ok(()), |inherited| inherited.find(id, found))
    }

    pub fn is_of_branch(&self) -> bool {
        self.inherited.is_some()
    }

    /// Returns an entity's highest `shard_sequence`.
    #[inline]
    pub fn highest(&mut self, entity: Key) -> Result<Option<i32>> {
        if let Some(highest) = self.remembered.as_ref().and_then(|it| it.get(entity)) {
            return Ok(Some(highest));
        }
        let mut highest = self.recent.counts.get(entity);
        for run in self.runs.iter() {
            highest = highest.max(run.count(&self.folder, entity)?);
        }
        if let Some(inherited) = &mut self.inherited {
            highest = highest.max(inherited.highest(entity)?);
        }
        if let Some((remembered, highest)) = self.remembered.as_mut().zip(highest) {
            if remembered.len() >= REMEMBERED_ENTITIES {
                *remembered = Counts::default();
            }
            remembered.raise(entity, highest);
        }
        Ok(highest)
    }

    pub fn is_damaged(&self) -> bool {
        self.runs.iter().any(|run| run.is_damaged())
    }
}
