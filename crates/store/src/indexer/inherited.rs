//! A branch searches the main line's index too, but must not see the events after its fork.

use std::sync::Arc;

use arrow::array::AsArray;
use arrow::datatypes::Int32Type;
use reprise_model::content::Key;
use reprise_model::{Position, Result};

use super::MemtableIndex;
use crate::index::Revision;
use crate::index::memory::Counts;
use crate::index::run::SortedRun;
use crate::{Filter, Header, Scan, Snapshot};

/// One entity's number takes about this much memory.
const COUNT_BYTES: usize = 24;

pub struct Inherited {
    parent: Snapshot,
    through: i64,
    recent: MemtableIndex,
    /// The entities' numbers in the runs that go on beyond the fork, once one has been asked for.
    cut_counts: Option<Arc<Counts>>,
}

impl Inherited {
    pub fn of(branch: &Snapshot) -> Option<Self> {
        let (parent, fork) = branch.inherited()?;
        let mut recent = MemtableIndex::default();
        let events = parent.state.memtable.events();
        events.take_while(|it| it.version <= fork.version).for_each(|events| recent.add(events));
        Some(Self { parent, through: fork.position.0, recent, cut_counts: None })
    }

    pub fn runs(&self) -> &[Arc<SortedRun>] {
        &self.parent.catalog().runs
    }

    pub fn find(&self, id: Key, found: &mut Vec<Revision>) -> Result<()> {
        let mut of_parent = Vec::new();
        self.runs().iter().try_for_each(|run| run.find(&self.parent.folder, id, &mut of_parent))?;
        // No line takes an erased event in again, whenever the main line had it.
        of_parent.retain(|it| it.position <= self.through || it.content == Revision::ERASED);
        found.extend(
            of_parent
                .into_iter()
                .map(|it| Revision { position: it.position.min(self.through), ..it }),
        );
        self.recent.stretches.iter().for_each(|stretch| stretch.find(id, found));
        Ok(())
    }

    /// Returns an entity's highest `shard_sequence` at the fork.
    pub fn highest(&mut self, entity: Key) -> Result<Option<i32>> {
        let mut highest = self.recent.counts.get(entity);
        let mut is_unsure = false;
        for run in self.runs() {
            if run.positions.1 <= self.through {
                highest = highest.max(run.count(&self.parent.folder, entity)?);
            } else if self.is_cut(run) {
                is_unsure |= run.count(&self.parent.folder, entity)?.is_some();
            }
        }
        if is_unsure && self.cut_counts.is_none() {
            self.cut_counts = Some(self.count_events()?);
        }
        Ok(highest.max(self.cut_counts.as_ref().and_then(|counts| counts.get(entity))))
    }

    fn is_cut(&self, run: &SortedRun) -> bool {
        run.positions.0 < self.through && self.through < run.positions.1
    }

    /// A run keeps only each entity's last number, so the number at the fork is read from the
    /// events.
    fn count_events(&self) -> Result<Arc<Counts>> {
        let Self { parent, through, .. } = self;
        let cut = self.runs().iter().filter(|run| self.is_cut(run));
        let after = cut.map(|run| run.positions.0).min().unwrap_or(0);
        let key = (after, *through, parent.catalog().last_erasure());
        if let Some(known) = parent.cache.counts.get(&key) {
            return Ok(known);
        }
        let mut counts = Counts::default();
        let headers = [Header::EntityId, Header::ShardSequence];
        let after = Position(after);
        let through = Some(Position(*through));
        for entity_type in parent.catalog().tables.keys() {
            let filter = Filter { after, through, ..Filter::default() };
            parent.scan(
                &Scan::of_headers(entity_type, parent.present(), &headers, filter),
                |rows| {
                    let ids = rows.column(0).as_string::<i32>().iter().flatten();
                    for (id, number) in ids.zip(rows.column(1).as_primitive::<Int32Type>().values())
                    {
                        counts.raise(Key::of_entity(entity_type, id), *number);
                    }
                    Ok(())
                },
            )?;
        }
        let counts = Arc::new(counts);
        parent.cache.counts.put(key, counts.clone(), counts.len() * COUNT_BYTES);
        Ok(counts)
    }
}
