//! A trial runs any query on the operators of views, and shows what single events do to its result.
//! `explain` uses it to find the events behind a change.

use std::sync::Arc;
use std::time::Instant;

use arrow::array::{RecordBatch, UInt32Array};
use arrow::compute::take_record_batch;
use datafusion::execution::memory_pool::MemoryReservation;
use datafusion::logical_expr::LogicalPlan;
use reprise_model::{Error, Position, Result, Version};
use reprise_query::supervise::{check_stopped, reservation};
use reprise_query::{Session, from_engine};
use reprise_store::{Moment, Scan, Snapshot};

use crate::changes::Changes;
use crate::feed::{self, Events, Slice};
use crate::following::{Upstreams, changed_rows};
use crate::instance::Instance;
use crate::listing::Listing;
use crate::operators::{MemoryBudget, StepKind};
use crate::plan::Plan;
use crate::results::CHANGELOG;

/// A trial writes no files, so it gives up where a view would spill to disk.
const MEMORY: MemoryBudget<'static> =
    MemoryBudget { bytes: 1 << 30, spill: &|_| Err(Error::too_large("the query keeps too much")) };

/// A query's operators at one moment, with any of the events that came after it.
pub struct Trial {
    plan: Plan,
    instance: Instance,
    snapshot: Snapshot,
    /// For each entity type, the events that can be tried, and those that they supersede.
    events: Vec<(Arc<Scan>, RecordBatch)>,
    budget: Budget,
}

/// How some events have changed the result.
pub struct Effect {
    pub rows: RecordBatch,
    /// For each row, 1 if it came and -1 if it went.
    pub signs: Vec<i64>,
    /// Whether no row came or went, and none began or ceased to fail.
    pub is_none: bool,
}

struct Budget {
    memory: MemoryReservation,
    deadline: Instant,
}

impl Budget {
    fn check(&self, instance: &mut Instance) -> Result<()> {
        if Instant::now() > self.deadline {
            return Err(Error::too_large("the query takes too long"));
        }
        self.memory.try_resize(instance.memory() as usize).map_err(from_engine)?;
        check_stopped()
    }
}

impl Trial {
    /// Runs a query on the events through `start`. The `positions` are those of the events that
    /// will be tried, and of all events that these supersede.
    pub fn new(
        session: &Session,
        query: LogicalPlan,
        start: Moment,
        positions: &[i64],
        deadline: Instant,
    ) -> Result<Self> {
        let plan = Plan::of_query(session, query)?;
        let snapshot = session.snapshot().clone();
        let budget = Budget { memory: reservation(), deadline };
        let mut instance = Instance::logging_after(start.version);
        instance.place.retracts = true;
        let upstreams = Upstreams::none(&plan);
        instance.advance(&plan, &snapshot, start, upstreams, MEMORY, |it| budget.check(it))?;
        let mut events = Vec::new();
        for scan in plan.scans(&snapshot, Position(0), session.moment()) {
            let rows = feed::events_at(&snapshot, std::slice::from_ref(&scan), positions.to_vec())?;
            if let Some(rows) = rows {
                events.push((Arc::new(scan), rows));
            }
        }
        Ok(Self { plan, instance, snapshot, events, budget })
    }

    /// Adds some events, or retracts them if it `undoes`. The positions must be in order.
    pub fn change(&mut self, positions: &[i64], undoes: bool) -> Result<Effect> {
        // Each change passes for a commit, so that the changelog gives its net effect.
        let last_version = Version(self.instance.place.version.0 + 1);
        let last_position = self.instance.place.position;
        let events = Events { slices: self.slices(positions)?, last_position, last_version };
        self.instance.step(&self.plan, &events, StepKind::Trial { undoes }, MEMORY)?;
        self.instance.settle(&self.plan, MEMORY)?;
        self.budget.check(&mut self.instance)?;
        let changelog = std::mem::take(&mut self.instance.results.changelog);
        let entries = Listing::all(&changelog, CHANGELOG).collect::<Result<Vec<_>>>()?.concat();
        let changes = changed_rows(&self.plan, &entries)?;
        let signs = changes.weights.clone();
        let rows = Changes::into_batch(changes, &self.plan.schema)?;
        Ok(Effect { rows, signs, is_none: entries.is_empty() })
    }

    fn slices(&self, positions: &[i64]) -> Result<Vec<Slice>> {
        let mut slices = Vec::new();
        for (scan, all) in &self.events {
            let places = positions.iter().flat_map(|it| feed::positions(all).binary_search(it));
            let places = UInt32Array::from_iter_values(places.map(|place| place as u32));
            if !places.is_empty() {
                let rows = take_record_batch(all, &places).map_err(Error::bug)?;
                slices.push(Slice::new(&self.snapshot, scan.clone(), rows, Some(all.clone())));
            }
        }
        Ok(slices)
    }
}
