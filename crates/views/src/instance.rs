//! One view as it stands after some prefix of the log, and the steps that bring it forward.

use reprise_model::{Position, Result, Version};
use reprise_store::{Moment, Snapshot, VersionInfo};
use serde::{Deserialize, Serialize};

use crate::changes::Changes;
use crate::feed::{Events, Feed};
use crate::operators::{Memory, Step};
use crate::piles;
use crate::plan::{Plan, Scope};
use crate::results::{ROWS, Results};
use crate::state::SortedMap;
use crate::watermark::{Arrival, Clocks, Moves};

#[derive(Clone, Default)]
pub struct Instance {
    pub place: Place,
    pub state: SortedMap,
    pub results: Results,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Place {
    /// The last commit that it has begun to read.
    pub version: Version,
    pub position: Position,
    /// One for each scope. There are none before the first step.
    pub clocks: Vec<Clocks>,
    /// Whether operators may have put off work.
    pub is_unsettled: bool,
}

/// What a step has besides its events.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Occasion {
    Events,
    /// It has the tick's record time.
    Tick(i64),
    Settling,
}

impl Instance {
    /// Its changelog will have the commits after a version.
    pub fn logging_after(version: Version) -> Self {
        let mut instance = Self::default();
        instance.results.counts.logged_after = version;
        instance
    }

    pub fn maps(&mut self) -> [&mut SortedMap; 3] {
        [&mut self.state, &mut self.results.current, &mut self.results.changelog]
    }

    pub fn memory(&self) -> u64 {
        self.state.memory() + self.results.current.memory() + self.results.changelog.memory()
    }

    /// Reads the log through a moment. It can be saved whenever `after_step` is called.
    pub fn advance(
        &mut self,
        plan: &Plan,
        snapshot: &Snapshot,
        through: Moment,
        memory: Memory<'_>,
        mut after_step: impl FnMut(&mut Self) -> Result<()>,
    ) -> Result<()> {
        if self.place.clocks.is_empty() {
            self.step(plan, &Events::default(), Occasion::Settling, memory)?;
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
                self.step(plan, &events, Occasion::Events, memory)?;
                after_step(self)?;
            }
            if let Some(tick) = tick {
                let no_events =
                    Events { slices: Vec::new(), last_position, last_version: tick.version };
                self.step(plan, &no_events, Occasion::Tick(tick.record_time.micros()), memory)?;
                after_step(self)?;
            }
        }
        self.settle(plan, memory)?;
        (self.place.version, self.place.position) = (through.version, through.position);
        Ok(())
    }

    fn settle(&mut self, plan: &Plan, memory: Memory<'_>) -> Result<()> {
        if !self.place.is_unsettled {
            return Ok(());
        }
        let (last_version, last_position) = (self.place.version, self.place.position);
        let no_events = Events { slices: Vec::new(), last_position, last_version };
        self.step(plan, &no_events, Occasion::Settling, memory)
    }

    fn step(
        &mut self,
        plan: &Plan,
        events: &Events,
        occasion: Occasion,
        memory: Memory<'_>,
    ) -> Result<()> {
        // The changelog gives each commit's own changes.
        if events.last_version > self.place.version.max(self.results.counts.logged_after) {
            self.settle(plan, memory)?;
        }
        let is_first = self.place.clocks.is_empty();
        let tick = if let Occasion::Tick(time) = occasion { Some(time) } else { None };
        self.place.clocks.resize_with(plan.scopes.len(), Clocks::default);
        let scopes = plan.scopes.iter().zip(&mut self.place.clocks);
        let moves: Vec<Moves> = scopes
            .map(|(scope, clocks)| move_clocks(clocks, scope, events, tick))
            .collect::<Result<_>>()?;
        let settles = occasion == Occasion::Settling;
        let (state, results) = (&mut self.state, &mut self.results);
        let mut step = Step { events, moves: &moves, is_first, settles, state, results, memory };
        plan.root.give(&mut step, &mut |step, changes| {
            record(step.results, plan, &changes, events.last_version)
        })?;
        (self.place.version, self.place.position) = (events.last_version, events.last_position);
        self.place.is_unsettled = plan.puts_off_work && !settles;
        Ok(())
    }
}

fn record(results: &mut Results, plan: &Plan, changes: &Changes, version: Version) -> Result<()> {
    if changes.is_empty() {
        return Ok(());
    }
    let encoded = plan.row_codec.encode(&changes.columns)?;
    let rows = (0..changes.len()).map(|row| encoded.get(row));
    if changes.len() >= piles::LEAST_ROWS
        && version <= results.counts.logged_after
        && plan.root.only_adds()
        && changes.weights.iter().all(|weight| *weight == 1)
    {
        results.pile(rows);
        return Ok(());
    }
    // In order, the changes to one row meet and neighbours in the map follow each other.
    let mut sorted: Vec<(&[u8], i64)> = rows.zip(changes.weights.iter().copied()).collect();
    sorted.sort_unstable();
    for equal in sorted.chunk_by(|(one, _), (other, _)| one == other) {
        let weight: i64 = equal.iter().map(|(_, weight)| weight).sum();
        if weight != 0 {
            results.record(ROWS.key(0, &[]).with(equal[0].0), weight, version)?;
        }
    }
    Ok(())
}

fn move_clocks(
    clocks: &mut Clocks,
    scope: &Scope,
    events: &Events,
    tick: Option<i64>,
) -> Result<Moves> {
    let (policy, mut of_slices) = (scope.policy.as_ref(), Vec::new());
    for slice in events.slices.iter().filter(|slice| scope.reads(&slice.scan.entity_type)) {
        of_slices.push(slice.arrivals(policy.and_then(|policy| policy.by))?);
    }
    let entity_at = |position: i64| events.entity_at(position);
    if of_slices.len() == 1 {
        return clocks.advance(policy, of_slices.remove(0), tick, &entity_at);
    }
    let mut arrivals: Vec<Arrival<'_>> = of_slices.into_iter().flatten().collect();
    arrivals.sort_by_key(|arrival| arrival.position);
    clocks.advance(policy, arrivals.into_iter(), tick, &entity_at)
}
