//! The instance of a view that all its readers share: it is brought forward, kept within its memory,
//! and saved often enough for a restart to meet the view's `rto`.

use std::time::Duration;

use reprise_model::clock::Clock;
use reprise_model::{Result, Version};
use reprise_store::{Moment, Snapshot};

use crate::instance::Instance;
use crate::operators::Memory;
use crate::plan::Plan;
use crate::snapshots::{Saved, Snapshots};

/// Older parts of the changelog are computed again when they are asked for.
const LOGGED_COMMITS: i64 = 100_000;
const LOGGED_ENTRIES: u64 = 1_000_000;
/// A restart redoes the unsaved work with its state on disk, which is up to so many times slower.
const RESTART_SLOWDOWN: u32 = 3;
/// Until a save has been measured.
const SAVED_BYTES_PER_SECOND: f64 = 100e6;
/// Work that took so long is saved for the next process, which may come at once.
const WORTH_SAVING: Duration = Duration::from_millis(100);

pub struct Live {
    pub instance: Instance,
    pub saving: Saving,
}

pub struct Saving {
    pub last: Option<Saved>,
    unsaved: Duration,
    bytes_per_second: f64,
}

/// What bringing any instance forward needs.
pub struct Work<'a> {
    pub plan: &'a Plan,
    pub snapshot: &'a Snapshot,
    pub snapshots: &'a Snapshots,
    pub clock: &'a dyn Clock,
    pub memory: u64,
    pub progress: &'a dyn Fn(u64, u64),
}

impl Work<'_> {
    pub fn advance(
        &self,
        instance: &mut Instance,
        through: Moment,
        mut after_step: impl FnMut(&mut Instance) -> Result<()>,
    ) -> Result<()> {
        let (first, total) =
            (instance.place.position.0, (through.position.0 - instance.place.position.0) as u64);
        let snapshots = self.snapshots;
        let memory = Memory { bytes: self.memory, spill: &|part| snapshots.spill(part) };
        instance.advance(self.plan, self.snapshot, through, memory, |instance| {
            (self.progress)((instance.place.position.0 - first) as u64, total);
            after_step(instance)?;
            memory.fit(instance.parts())
        })?;
        (self.progress)(total, total);
        Ok(())
    }
}

impl Live {
    pub fn load(work: &Work<'_>, verifies: bool, target: Version) -> Self {
        let loaded = work.snapshots.load(&work.plan.fingerprint, verifies);
        let saving = Saving {
            last: loaded.as_ref().map(|(_, saved)| *saved),
            unsaved: Duration::ZERO,
            bytes_per_second: SAVED_BYTES_PER_SECOND,
        };
        Self {
            instance: loaded
                .map_or_else(|| Instance::logging_after(target), |(instance, _)| instance),
            saving,
        }
    }

    /// A save that fails costs only time after a restart, so it is no error here.
    pub fn catch_up(&mut self, work: &Work<'_>, through: Moment) -> Result<()> {
        let (started, saving) = (work.clock.instant(), &mut self.saving);
        if self.instance.prepare_for_corrections(work.plan, work.snapshot) {
            // They would pass for newer than those that are saved on the way.
            let _ = work.snapshots.remove(|fingerprint| fingerprint == work.plan.fingerprint);
            saving.last = None;
        }
        let counts = &mut self.instance.results.counts;
        counts.logged_after = counts.logged_after.min(through.version);
        let mut since = started;
        work.advance(&mut self.instance, through, |instance| {
            let (newest, counts) = (instance.place.version, instance.results.counts);
            if counts.logged_entries > LOGGED_ENTRIES
                || newest.0 - counts.logged_after.0 > 2 * LOGGED_COMMITS
            {
                instance.results.trim_changelog(
                    Version(newest.0 - LOGGED_COMMITS),
                    LOGGED_ENTRIES,
                    newest,
                )?;
            }
            saving.unsaved += work.clock.instant() - since;
            let to_save =
                Duration::from_secs_f64(instance.memory() as f64 / saving.bytes_per_second);
            if instance.memory() > work.memory
                || (saving.unsaved + to_save) * RESTART_SLOWDOWN >= work.plan.options.rto
            {
                let _ = saving.save(instance, work);
            }
            since = work.clock.instant();
            Ok(())
        })?;
        if work.clock.instant() - started > WORTH_SAVING {
            let _ = self.save(work);
        }
        Ok(())
    }

    pub fn save(&mut self, work: &Work<'_>) -> Result<()> {
        let place = &self.instance.place;
        if self
            .saving
            .last
            .is_some_and(|last| (last.version, last.position) == (place.version, place.position))
        {
            return Ok(());
        }
        self.saving.save(&mut self.instance, work)
    }
}

impl Saving {
    fn save(&mut self, instance: &mut Instance, work: &Work<'_>) -> Result<()> {
        let (started, bytes) = (work.clock.instant(), instance.memory());
        self.unsaved = Duration::ZERO;
        self.last = Some(work.snapshots.save(&work.plan.fingerprint, instance, work.snapshot)?);
        // The time of a small save is that of its syncs.
        if bytes > 1 << 20 {
            self.bytes_per_second = bytes as f64 / (work.clock.instant() - started).as_secs_f64();
        }
        Ok(())
    }
}
