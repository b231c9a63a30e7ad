//! An instance is one view as it stands after some prefix of the log. Each step feeds its operators
//! some input, and records what they give in its results.

use reprise_model::{Position, Result, Version};
use reprise_store::Snapshot;
use serde::{Deserialize, Serialize};

use crate::changes::Changes;
use crate::chunks;
use crate::feed::Events;
use crate::operators::{MemoryBudget, Step, StepKind, parts};
use crate::plan::{Plan, Scope};
use crate::results::{ROWS, Results};
use crate::state::{Batch, Layered, SortedMap, Spines};
use crate::watermark::{Arrival, ClockMoves, Clocks};

/// A view that starts anew logs this many of the commits that it had read, for subscribers that are
/// behind.
const LOGGED_AGAIN: i64 = 1000;

#[derive(Clone, Default)]
pub struct Instance {
    pub place: Place,
    pub state: SortedMap,
    pub spines: Spines,
    pub results: Results,
}

/// How far an instance has read, and what it has learnt about how it must run.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Place {
    /// The last commit that the instance has begun to read.
    pub version: Version,
    pub position: Position,
    /// The clocks of each scope. The list is empty before the first step.
    pub clocks: Vec<Clocks>,
    /// Whether operators may have deferred work.
    pub is_unsettled: bool,
    /// Whether the operators keep the state that they need to retract an event.
    #[serde(rename = "takes_back")]
    pub retracts: bool,
    /// The last commit whose changes to the followed views have been read.
    pub followed: Version,
    /// How many of the view's own rows fail while it follows views.
    pub unnamed_errors: i64,
    /// Whether a commit has ended with such a row. From then on the view reads the log instead.
    pub cannot_follow: bool,
}

impl Instance {
    /// Makes an empty instance whose changelog will have the commits after a version.
    pub fn logging_after(version: Version) -> Self {
        let mut instance = Self::default();
        instance.results.counts.logged_after = version;
        instance
    }

    pub fn parts(&mut self) -> Vec<&mut dyn Layered> {
        parts(&mut self.state, &mut self.spines, &mut self.results)
    }

    pub fn memory(&mut self) -> u64 {
        self.parts().iter().map(|part| part.memory()).sum()
    }

    pub fn state_bytes(&self) -> u64 {
        self.state.bytes() + self.spines.0.values().map(Layered::bytes).sum::<u64>()
    }

    /// While no event has been corrected or voided, `max` keeps one value and a top N only N rows.
    /// After the first such event the view must start anew, once. Returns whether it does.
    pub fn prepare_for_corrections(&mut self, plan: &Plan, snapshot: &Snapshot) -> bool {
        let is_read = |entity_type: &str| plan.scopes[0].reads(entity_type);
        let could_change = plan.prunes_state && !self.place.retracts;
        if !could_change || !snapshot.has_corrections(self.place.position, is_read) {
            return false;
        }
        let has_begun = self.has_begun();
        self.start_anew();
        self.place.retracts = true;
        has_begun
    }

    /// Drops all state, except what the instance has learnt about how it must run.
    pub fn start_anew(&mut self) {
        let Place { version, retracts, cannot_follow, .. } = self.place;
        let recent = Version(version.0 - LOGGED_AGAIN);
        *self = Self::logging_after(self.results.counts.logged_after.max(recent));
        self.place = Place { retracts, cannot_follow, ..Place::default() };
    }

    pub fn has_begun(&self) -> bool {
        !self.place.clocks.is_empty()
    }

    /// Ends a commit.
    pub fn settle(&mut self, plan: &Plan, memory: MemoryBudget<'_>) -> Result<()> {
        self.run_deferred_work(plan, memory)?;
        self.place.cannot_follow |= self.place.unnamed_errors != 0;
        Ok(())
    }

    pub fn run_deferred_work(&mut self, plan: &Plan, memory: MemoryBudget<'_>) -> Result<()> {
        if !self.place.is_unsettled {
            return Ok(());
        }
        let no_events = Events::none_at(self.place.position, self.place.version);
        self.step(plan, &no_events, StepKind::Settling, memory)
    }

    pub fn step(
        &mut self,
        plan: &Plan,
        events: &Events,
        kind: StepKind<'_>,
        memory: MemoryBudget<'_>,
    ) -> Result<()> {
        // The changelog gives each commit's own changes.
        if events.last_version > self.place.version.max(self.results.counts.logged_after) {
            self.settle(plan, memory)?;
        }
        let is_first = !self.has_begun();
        let tick = if let StepKind::Tick(time) = kind { Some(time) } else { None };
        let no_events = Events::default();
        let arriving = if matches!(kind, StepKind::Events) { events } else { &no_events };
        self.place.clocks.resize_with(plan.scopes.len(), Clocks::default);
        let scopes = plan.scopes.iter().zip(&mut self.place.clocks);
        let moves: Vec<ClockMoves> = scopes
            .map(|(scope, clocks)| move_clocks(clocks, scope, arriving, tick))
            .collect::<Result<_>>()?;
        let settles = matches!(kind, StepKind::Settling);
        let mut step = Step {
            events,
            kind,
            moves: &moves,
            is_first,
            settles,
            retracts: self.place.retracts,
            state: &mut self.state,
            spines: &mut self.spines,
            results: &mut self.results,
            unnamed_errors: (!plan.followed.is_empty()).then_some(&mut self.place.unnamed_errors),
            memory,
            shared: Vec::new(),
        };
        plan.root.run(&mut step, &mut |step, changes| {
            record(step.results, plan, &changes, events.last_version)
        })?;
        self.place.version = events.last_version;
        self.place.position = events.last_position;
        self.place.is_unsettled = plan.defers_work && !settles;
        Ok(())
    }
}

fn record(results: &mut Results, plan: &Plan, changes: &Changes, version: Version) -> Result<()> {
    if changes.is_empty() {
        return Ok(());
    }
    if changes.len() >= chunks::LEAST_ROWS
        && version <= results.counts.logged_after
        && plan.root.only_adds()
        && changes.weights.iter().all(|weight| *weight == 1)
    {
        return results.add_chunks(changes);
    }
    let encoded = plan.row_codec.encode(&changes.columns)?;
    let rows = (0..changes.len()).map(|row| encoded.get(row));
    let header = ROWS.header(0, 0);
    let mut batch =
        Batch::with_capacity(changes.len(), changes.len() * header.len() + encoded.bytes());
    for (row, weight) in rows.zip(&changes.weights) {
        batch.push([&header, row], *weight);
    }
    results.record_rows(&batch, version)
}

fn move_clocks(
    clocks: &mut Clocks,
    scope: &Scope,
    events: &Events,
    tick: Option<i64>,
) -> Result<ClockMoves> {
    let policy = scope.policy.as_ref();
    let mut of_slices = Vec::new();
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
