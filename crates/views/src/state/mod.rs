//! A view's state may be larger than memory, so its older part lies on disk in [`SortedRun`]s.
//! Values that are replaced, such as totals, lie in a [`SortedMap`]. Rows that are counted lie in a
//! [`Spine`].
//!
//! Runs never change. So a state snapshot is a list of them, each snapshot writes only what is new,
//! and any number of processes can read one.

mod batch;
pub mod key;
mod memtable;
mod probe;
mod sorted_map;
mod sorted_run;
mod spine;

use std::sync::Arc;

use reprise_model::Result;

pub use self::batch::Batch;
pub use self::key::{Key, Space};
pub use self::probe::Probe;
pub use self::sorted_map::SortedMap;
pub use self::sorted_run::{SortedRun, SortedRunInfo, SortedRunWriter};
pub use self::spine::{Spine, Spines};

/// State that lies partly in memory and partly in sorted runs.
pub trait Layered: Send {
    fn runs(&self) -> &[Arc<SortedRun>];

    fn memory(&self) -> u64;

    /// Moves what is in memory to a new run. Runs of about its size are merged into it, so that
    /// there are few, and so are those that `can_stay` rejects.
    fn flush(
        &mut self,
        can_stay: &dyn Fn(&SortedRun) -> bool,
        create: &dyn Fn() -> Result<SortedRunWriter>,
    ) -> Result<()>;

    /// Checks the runs' checksums. Each run is read only the first time.
    fn verify(&self) -> Result<()> {
        self.runs().iter().try_for_each(|run| run.verify())
    }

    /// Returns the size in memory and on disk together.
    fn bytes(&self) -> u64 {
        self.memory() + self.runs().iter().map(|run| run.info.bytes).sum::<u64>()
    }
}

/// Flushes or spills several parts, and large ones side by side.
pub fn write_all(
    parts: Vec<&mut dyn Layered>,
    write: impl Fn(&mut dyn Layered) -> Result<()> + Sync,
) -> Result<()> {
    let is_large = parts.iter().filter(|part| part.memory() > 4 << 20).count() > 1;
    crate::parallel::map(parts, is_large, write).into_iter().collect()
}
