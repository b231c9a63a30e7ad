//! This module adds single events to a query and retracts them, on the operators that keep views
//! current.
//!
//! That serves every query that a view can keep. But the operators must first read all earlier
//! history, so it is done only for what the query's own plan cannot tell.

use std::time::Instant;

use datafusion::logical_expr::{Expr, LogicalPlan};
use reprise_model::{ErrorKind, Result, Zone};
use reprise_query::rows_of;
use reprise_views::{Effect, Trial};

use super::Positions;
use super::delta::Role;
use super::sources::{Inlined, Leaf, scans};
use super::span::SpanEvents;
use crate::table::Row;

/// Each event is tried several times, so more events than this would not end in time.
const MOST_EVENTS: usize = 100_000;

/// By event, the rows that it adds and removes, with their signs.
pub type Effects = Vec<(i64, Vec<(Row, i64)>)>;

pub struct Trials<'a> {
    inlined: &'a Inlined,
    changes: &'a SpanEvents,
    deadline: Instant,
    /// The trial is built on first use, and is gone for good after an error.
    trial: Option<Trial>,
    is_possible: bool,
    /// The events that the operators have now.
    added: Positions,
}

impl<'a> Trials<'a> {
    pub fn new(inlined: &'a Inlined, changes: &'a SpanEvents, deadline: Instant) -> Self {
        // A correction is tried together with those before it, and `events` shows each by itself.
        let shows_all = |scan| matches!(Leaf::of(scan), Leaf::Events(table) if !table.current_only);
        let has_chains = changes.latest().len() < changes.positions().len();
        let is_possible = (1..=MOST_EVENTS).contains(&changes.latest().len())
            && inlined.views_with_watermarks().is_empty()
            && !(has_chains && scans(&inlined.plan).iter().any(shows_all));
        Self { inlined, changes, deadline, trial: None, is_possible, added: Positions::new() }
    }

    /// Finds what each of some events does on top of those before it, and then on top of all the
    /// others.
    pub fn effects(&mut self, events: &Positions) -> Result<Option<[Effects; 2]>> {
        let events = events & &self.changes.latest();
        let zone = self.inlined.session.zone();
        self.attempt(|trials| {
            trials.keep_only(&Positions::new())?;
            let [mut in_turn, mut last] = [Effects::new(), Effects::new()];
            for event in &events {
                in_turn.push((*event, signed(trials.toggle(*event)?, zone)?));
            }
            for event in &events {
                trials.toggle(*event)?;
                last.push((*event, signed(trials.toggle(*event)?, zone)?));
            }
            Ok([in_turn, last])
        })
    }

    /// Leaves out of some events all that their result can do without. Of two that would each do,
    /// the later stays.
    pub fn needed(&mut self, enough: &Positions) -> Result<Option<Positions>> {
        let enough = enough & &self.changes.latest();
        self.attempt(|trials| {
            trials.keep_only(&enough)?;
            // An event may have been needed only to undo one that has gone since.
            loop {
                let before = trials.added.clone();
                for event in &before {
                    if !trials.toggle(*event)?.is_none {
                        trials.toggle(*event)?;
                    }
                }
                if trials.added == before {
                    return Ok(before);
                }
            }
        })
    }

    /// Gives `None` if no view could keep the query, or if that takes too much time or memory.
    fn attempt<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<Option<T>> {
        if !self.is_possible {
            return Ok(None);
        }
        match tokio::task::block_in_place(|| work(self)) {
            Err(error) if matches!(error.kind(), ErrorKind::InvalidInput | ErrorKind::TooLarge) => {
                self.trial = None;
                self.is_possible = false;
                Ok(None)
            }
            done => done.map(Some),
        }
    }

    fn trial(&mut self) -> Result<&mut Trial> {
        let Inlined { session, plan, .. } = self.inlined;
        Ok(match &mut self.trial {
            Some(trial) => trial,
            unbuilt => {
                let start = self.changes.span.start();
                let positions = self.changes.with_superseded();
                unbuilt.insert(Trial::new(session, plan.clone(), start, &positions, self.deadline)?)
            }
        })
    }

    /// Adds an event, or retracts it if the operators have it.
    fn toggle(&mut self, event: i64) -> Result<Effect> {
        let undoes = self.added.remove(&event);
        if !undoes {
            self.added.insert(event);
        }
        let chain = self.changes.chains(&[event].into());
        self.trial()?.change(&chain, undoes)
    }

    fn keep_only(&mut self, events: &Positions) -> Result<()> {
        for (differing, undoes) in [(&self.added - events, true), (events - &self.added, false)] {
            let chains = self.changes.chains(&differing);
            self.trial()?.change(&chains, undoes)?;
        }
        self.added = events.clone();
        Ok(())
    }
}

fn signed(effect: Effect, zone: &Zone) -> Result<Vec<(Row, i64)>> {
    Ok(rows_of(&effect.rows, zone)?.into_iter().zip(effect.signs).collect())
}

/// Finds which of a step's columns tell its rows apart, and which are sums or counts.
pub fn roles(step: &LogicalPlan) -> Vec<Role> {
    let inputs = step.inputs();
    let below: Vec<Vec<Role>> = inputs.iter().map(|input| roles(input)).collect();
    let of_column = |column: &datafusion::common::Column| {
        let mut sides = inputs.iter().zip(&below);
        let found =
            sides.find_map(|(it, roles)| Some(roles[it.schema().maybe_index_of_column(column)?]));
        found.unwrap_or(Role::Exact)
    };
    let width = step.schema().fields().len();
    match step {
        LogicalPlan::Projection(projection) => {
            projection.expr.iter().map(|expr| role(expr, &of_column)).collect()
        }
        LogicalPlan::Aggregate(aggregate) => {
            let keys = std::iter::repeat_n(Role::Exact, width - aggregate.aggr_expr.len());
            keys.chain(aggregate.aggr_expr.iter().map(|expr| role(expr, &of_column))).collect()
        }
        LogicalPlan::Window(_) => {
            below[0].iter().copied().chain(std::iter::repeat(Role::Unknown)).take(width).collect()
        }
        LogicalPlan::SubqueryAlias(_) | LogicalPlan::Union(_) => below[0].clone(),
        _ => step.schema().columns().iter().map(of_column).collect(),
    }
}

fn role(expr: &Expr, of_column: &dyn Fn(&datafusion::common::Column) -> Role) -> Role {
    match expr {
        Expr::Column(column) => of_column(column),
        Expr::Alias(alias) => role(&alias.expr, of_column),
        Expr::Cast(cast) => role(&cast.expr, of_column),
        Expr::AggregateFunction(call) => match (call.func.name(), call.params.distinct) {
            ("sum" | "count", false) => Role::Part(None),
            _ => Role::Unknown,
        },
        _ if super::sources::has_subquery(expr) => Role::Unknown,
        _ if expr.column_refs().into_iter().all(|it| of_column(it) == Role::Exact) => Role::Exact,
        _ => Role::Unknown,
    }
}
