//! An instance advances by taking its input in the order of the log. The events, the ticks and the
//! changes of followed views are interleaved by commit, and each becomes a step.

use reprise_model::Result;
use reprise_store::{Moment, Snapshot, VersionInfo};

use crate::feed::{Events, Feed};
use crate::following::Upstreams;
use crate::instance::Instance;
use crate::operators::{Memory, Occasion};
use crate::plan::Plan;

impl Instance {
    /// Reads the log through a moment. The instance can be saved whenever `after_step` is called.
    pub fn advance(
        &mut self,
        plan: &Plan,
        snapshot: &Snapshot,
        through: Moment,
        mut upstreams: Upstreams<'_>,
        memory: Memory<'_>,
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
        for tick in snapshot
            .ticks(self.place.version)?
            .into_iter()
            .take_while(is_reached)
            .map(Some)
            .chain([None])
        {
            let last_position = tick.as_ref().map_or(through.position, |tick| tick.last_position);
            while let Some(events) = feed.next(last_position, self.results.counts.logged_after)? {
                upstreams.give_through(events.last_version, self, memory, &mut after_step)?;
                self.step(plan, &events, Occasion::Events, memory)?;
                after_step(self)?;
            }
            let version = tick.as_ref().map_or(through.version, |tick| tick.version);
            upstreams.give_through(version, self, memory, &mut after_step)?;
            if let Some(tick) = tick {
                let no_events =
                    Events { slices: Vec::new(), last_position, last_version: tick.version };
                self.step(plan, &no_events, Occasion::Tick(tick.record_time.micros()), memory)?;
                after_step(self)?;
            }
        }
        self.settle(plan, memory)?;
        self.place.version = through.version;
        self.place.position = through.position;
        Ok(())
    }

    /// Gives the rows that are there before any commit.
    fn begin(
        &mut self,
        plan: &Plan,
        snapshot: &Snapshot,
        upstreams: &mut Upstreams<'_>,
        memory: Memory<'_>,
    ) -> Result<()> {
        self.step(plan, &Events::default(), Occasion::Settling, memory)?;
        for (number, scan) in plan.fixed.iter().enumerate() {
            let mut feed = Feed::new(snapshot, vec![scan.clone()])?;
            while let Some(Events { slices, .. }) =
                feed.next(scan.moment.position, scan.moment.version)?
            {
                let events = Events { slices, ..Events::default() };
                self.step(plan, &events, Occasion::Fixed(number), memory)?;
                memory.fit(self.parts())?;
            }
        }
        upstreams.give_rows(self, memory)?;
        self.catch_up_on_work(plan, memory)
    }

}
