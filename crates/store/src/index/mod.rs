//! The id index says which events and entities the store has, by their hashes. This module has its
//! tables, and [`crate::indexer`] searches them together.
//!
//! The events in files are indexed by [runs](run), which the entry that adds the files names too.
//! Those in the memtable are indexed [in memory](memory). An id is looked up in all of them, and so
//! is an entity, whose highest number counts. Their order therefore does not matter, and an import
//! can bring a run of its own.
//!
//! The index holds none of a user's text, and it is a cache. If a run is missing or damaged, the
//! writer [rebuilds](crate::indexer::rebuild) all of them from the events.

pub mod memory;
pub mod pending;
pub mod run;
pub mod sorted;

use std::sync::Arc;

use reprise_model::content::Key;

use self::run::SortedRun;

pub const FOLDER: &str = "index";

/// An event that has an id, or may have it.
#[derive(Clone, Copy, Debug)]
pub struct Revision {
    pub position: i64,
    pub content: u64,
    /// An index in memory has the details, and knows the id for sure. A sorted run has no details,
    /// and may be wrong about the id.
    pub details: Option<Details>,
}

impl Revision {
    /// The content of a void.
    pub const VOID: u64 = 0;
    /// Any content repeats an event that was erased, so that no redelivery brings it back.
    pub const ERASED: u64 = 1;
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Details {
    pub shard_sequence: i32,
    /// Enough of the entity's key to see a correction move the event to another.
    pub entity: u32,
}

impl Details {
    #[inline]
    pub fn new(shard_sequence: i32, entity: Key) -> Self {
        Self { shard_sequence, entity: entity.0[1] as u32 }
    }
}

/// Returns the newest runs, if it is time to merge them. Their number stays logarithmic in the
/// number of events.
pub fn due_for_merging(runs: &[Arc<SortedRun>]) -> Option<&[Arc<SortedRun>]> {
    // Each run costs every lookup a little, and a merge costs as much as the runs are large.
    let waits_for = |records: u64| match records {
        ..100_000 => records / 4,
        100_000..4_000_000 => records * 3,
        _ => records * 7,
    };
    let newer = |run: usize| runs[run + 1..].iter().map(|run| run.records()).sum::<u64>();
    let first = (0..runs.len()).find(|run| newer(*run) > waits_for(runs[*run].records()))?;
    Some(&runs[first..])
}
