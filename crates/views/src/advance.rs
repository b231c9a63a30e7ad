//! An instance advances by taking its input in the order of the log. The events, the ticks and the
//! changes of followed views are interleaved by commit, and each becomes a step.

use reprise_model::{Position, Result, Version};
use reprise_store::{Moment, Snapshot, VersionInfo};

use crate::feed::{Events, Feed};
use crate::following::Upstreams;
use crate::instance::Instance;
use crate::operators::{MemoryBudget, StepKind};
use crate::plan::Plan;

impl Instance {
    /// Reads the log through a moment. The instance can be saved whenever `after_step` is called.
    pub fn advance(
        &mut self,
        plan: &Plan,
        snapshot: &Snapshot,
        through: Moment,
        mut upstreams: Upstreams<'_>,
        memory: MemoryBudget<'_>,
        mut after_step: impl FnMut(&mut Self) -> Result<()>,
    ) -> Result<()> {
        if !self.has_begun() {
            self.begin(plan, snapshot, &mut upstreams, memory)?;
        }
        if (self.place.version, self.place.position) == (through.version, through.position) {
            return self.settle(plan, memory);
        }
        let mut feed = Feed::new(snapshot, plan.scans(snapshot, self.place.position, through))?;
        let is_reached = |tick: &VersionInfo| {
            tick.version <= through.version
                && through.recorded_by.is_none_or(|time| tick.record_time <= time)
        };
        for tick in snapshot.ticks(self.place.version)?.into_iter().take_while(is_reached) {
            let end = (tick.last_position, tick.version);
            self.read_through(plan, &mut feed, &mut upstreams, end, memory, &mut after_step)?;
            let no_events = Events::none_at(tick.last_position, tick.version);
            self.step(plan, &no_events, StepKind::Tick(tick.record_time.micros()), memory)?;
            after_step(self)?;
        }
        let end = (through.position, through.version);
        self.read_through(plan, &mut feed, &mut upstreams, end, memory, &mut after_step)?;
        self.settle(plan, memory)?;
        self.place.version = through.version;
        self.place.position = through.position;
        Ok(())
    }

    /// Takes in the events through a position, and the followed views' changes through a version.
    fn read_through(
        &mut self,
        plan: &Plan,
        feed: &mut Feed<'_>,
        upstreams: &mut Upstreams<'_>,
        (position, version): (Position, Version),
        memory: MemoryBudget<'_>,
        after_step: &mut impl FnMut(&mut Self) -> Result<()>,
    ) -> Result<()> {
        while let Some(events) = feed.next(position, self.results.counts.logged_after)? {
            upstreams.give_through(events.last_version, self, memory, after_step)?;
            self.step(plan, &events, StepKind::Events, memory)?;
            after_step(self)?;
        }
        upstreams.give_through(version, self, memory, after_step)
    }

    /// Gives the rows that are there before any commit.
    fn begin(
        &mut self,
        plan: &Plan,
        snapshot: &Snapshot,
        upstreams: &mut Upstreams<'_>,
        memory: MemoryBudget<'_>,
    ) -> Result<()> {
        self.step(plan, &Events::default(), StepKind::Settling, memory)?;
        for (number, scan) in plan.fixed.iter().enumerate() {
            let mut feed = Feed::new(snapshot, vec![scan.clone()])?;
            while let Some(Events { slices, .. }) =
                feed.next(scan.moment.position, scan.moment.version)?
            {
                let events = Events { slices, ..Events::default() };
                self.step(plan, &events, StepKind::Fixed(number), memory)?;
                memory.fit(self.parts())?;
            }
        }
        upstreams.give_rows(self, memory)?;
        self.run_deferred_work(plan, memory)
    }
}
