//! A live view is the instance that all readers of a view share. It is kept within its memory, and
//! saved often enough for a restart to meet the view's `rto`.

use std::sync::Arc;
use std::time::Duration;

use reprise_model::clock::Clock;
use reprise_model::{Result, Version};
use reprise_store::{Moment, Snapshot};

use crate::following::Upstreams;
use crate::instance::Instance;
use crate::operators::MemoryBudget;
use crate::plan::Plan;
use crate::snapshots::{Saved, Snapshots};

/// The changelog keeps about this many commits. Older ones are computed again when they are asked
/// for.
const LOGGED_COMMITS: i64 = 100_000;
pub const LOGGED_ENTRIES: u64 = 1_000_000;
/// A restart redoes the unsaved work with its state on disk, which is up to this many times slower.
const RESTART_SLOWDOWN: u32 = 3;
/// This speed is assumed until a save has been measured.
const SAVED_BYTES_PER_SECOND: f64 = 100e6;

/// A callback that gets a view's name, how many events it has read, and how many it has to read.
pub type Progress = Arc<dyn Fn(&str, u64, u64) + Send + Sync>;

pub struct Live {
    pub instance: Instance,
    pub saving: Saving,
}

pub struct Saving {
    pub last: Option<Saved>,
    unsaved: Duration,
    bytes_per_second: f64,
}

/// What an instance needs in order to be brought forward.
pub struct Context<'a> {
    pub plan: &'a Plan,
    pub snapshot: &'a Snapshot,
    pub snapshots: &'a Snapshots,
    pub clock: &'a dyn Clock,
    pub progress: &'a Progress,
    pub memory: u64,
    /// Whether stored state is checked before it is used, as some has turned out to be damaged.
    pub verifies: bool,
}

impl Context<'_> {
    /// Brings an instance through a moment. `plan` is the view's own plan or its follower.
    pub fn advance(
        &self,
        instance: &mut Instance,
        plan: &Plan,
        through: Moment,
        upstreams: Upstreams<'_>,
        mut after_step: impl FnMut(&mut Instance) -> Result<()>,
    ) -> Result<()> {
        let first = instance.place.position.0;
        let total = (through.position.0 - instance.place.position.0) as u64;
        let progress = |done: u64| (self.progress)(&plan.name, done, total);
        let snapshots = self.snapshots;
        let memory = MemoryBudget { bytes: self.memory, spill: &|part| snapshots.spill(part) };
        instance.advance(
            plan,
            &self.plan.log(self.snapshot),
            through,
            upstreams,
            memory,
            |instance| {
                progress((instance.place.position.0 - first) as u64);
                after_step(instance)?;
                memory.fit(instance.parts())
            },
        )?;
        progress(total);
        Ok(())
    }
}

impl Live {
    pub fn load(context: &Context<'_>, target: Version) -> Self {
        let loaded =
            context.snapshots.load(&context.plan.fingerprint, context.snapshot, context.verifies);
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

    /// An instance that starts anew must remove its old snapshots, which would pass for newer than
    /// the ones that it is about to save.
    pub fn remove_snapshots(&mut self, context: &Context<'_>) {
        if context.snapshot.supposed_after().is_none() {
            let _ = context.snapshots.remove(|fingerprint| fingerprint == context.plan.fingerprint);
        }
        self.saving.last = None;
    }

    pub fn advance(
        &mut self,
        context: &Context<'_>,
        plan: &Plan,
        through: Moment,
        upstreams: Upstreams<'_>,
    ) -> Result<()> {
        let clock = context.clock;
        let saving = &mut self.saving;
        let mut since = clock.instant();
        context.advance(&mut self.instance, plan, through, upstreams, |instance| {
            if instance.place.cannot_follow && !plan.followed.is_empty() {
                return Ok(());
            }
            let newest = instance.place.version;
            let counts = instance.results.counts;
            if counts.logged_entries > LOGGED_ENTRIES
                || newest.0 - counts.logged_after.0 > 2 * LOGGED_COMMITS
            {
                instance.results.trim_changelog(
                    Version(newest.0 - LOGGED_COMMITS),
                    LOGGED_ENTRIES,
                    newest,
                )?;
            }
            saving.unsaved += clock.instant() - since;
            let to_save =
                Duration::from_secs_f64(instance.memory() as f64 / saving.bytes_per_second);
            if instance.memory() > context.memory
                || (saving.unsaved + to_save) * RESTART_SLOWDOWN >= context.plan.options.rto
            {
                let _ = saving.save(instance, context);
            }
            since = clock.instant();
            Ok(())
        })
    }

    pub fn save(&mut self, context: &Context<'_>) -> Result<()> {
        let place = &self.instance.place;
        if self
            .saving
            .last
            .is_some_and(|last| (last.version, last.position) == (place.version, place.position))
        {
            return Ok(());
        }
        self.saving.save(&mut self.instance, context)
    }
}

impl Saving {
    fn save(&mut self, instance: &mut Instance, context: &Context<'_>) -> Result<()> {
        let started = context.clock.instant();
        let bytes = instance.memory();
        self.unsaved = Duration::ZERO;
        if context.snapshot.supposed_after().is_some() {
            return Ok(());
        }
        self.last =
            Some(context.snapshots.save(&context.plan.fingerprint, instance, context.snapshot)?);
        // A small save spends its time on syncs, so it says nothing about the speed.
        if bytes > 1 << 20 {
            self.bytes_per_second =
                bytes as f64 / (context.clock.instant() - started).as_secs_f64();
        }
        Ok(())
    }
}
