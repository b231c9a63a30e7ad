//! An explanation tells why a query's result differs between two moments.
//!
//! The query runs at both, which gives the changed rows. The events between them are then *traced*,
//! which gives the rows that each one touches, and its shares. Where that proves nothing, as for a
//! maximum, events are *tried*: they are left out until only those remain that the later result
//! cannot do without.
//!
//! The operators of views do both for any query that they can keep. Joins and sums are traced more
//! quickly through the query's own plan, and any other query runs again without some of the events.

mod bridge;
mod causes;
mod delta;
mod difference;
mod entities;
mod listing;
mod marks;
mod narrowing;
mod outcome;
mod sources;
mod span;
mod trace;
mod trials;

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use reprise_model::{Error, ErrorKind, Result, Zone, limits};
use reprise_query::{Planned, Query, Session};
use reprise_store::Snapshot;
use serde::{Deserialize, Serialize};

use self::difference::Difference;
use self::narrowing::Narrowing;
pub use self::outcome::{Bridge, Cause, ChangedRow, Explanation, Share};
use self::sources::Inlined;
use self::span::{Span, SpanEvents};
use self::trace::Trace;
use self::trials::Trials;
use crate::table::{self, Row, whole};

const MOST_RUNS: usize = 300;
/// For so few events, running the query again is quicker than building its operators.
const FEW_EVENTS: usize = 3;
const TRIAL_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Question {
    pub sql: String,
    /// A version, a tag or a record time.
    pub from: String,
    /// A version, a tag or a record time. The default is the present.
    #[serde(default)]
    pub to: Option<String>,
    /// The most rows, and the most events of each, that are listed.
    #[serde(default)]
    pub limit: Option<usize>,
    /// What to sum the shares by: `import`, `source`, `kind`, or a column.
    #[serde(default)]
    pub by: Option<String>,
    #[serde(default)]
    pub timezone: Option<Zone>,
}

impl Question {
    /// Returns the text under which the question is listed among the running queries.
    pub fn description(&self) -> String {
        format!("explain: {}", self.sql)
    }
}

type Positions = BTreeSet<i64>;

/// The query at the later moment, which can run on any part of the events in between.
struct Inquiry<'a> {
    session: &'a Session,
    query: &'a Query,
    to: &'a str,
    span: Span,
    changes: SpanEvents,
}

/// The events that an explanation names as causes.
struct NamedEvents {
    events: Positions,
    /// The events among them that the result may do without.
    unproven: Positions,
    trace: Option<Trace>,
}

pub async fn explain(session: &Session, query: &Query, question: &Question) -> Result<Explanation> {
    let snapshot = session.snapshot();
    let to = &question.to.clone().unwrap_or_else(|| snapshot.catalog().version.to_string());
    let at = |known_at: &str| session.like(snapshot.clone(), known_at, session.views());
    let earlier = at(&question.from)?;
    let later = at(to)?;
    let span = Span::new(snapshot, earlier.moment(), later.moment())?;
    let (columns, after) = result(&later, query).await?;
    let before = match result(&earlier, query).await {
        // A column may not have existed yet.
        Err(error) if matches!(error.kind(), ErrorKind::InvalidInput | ErrorKind::NotFound) => None,
        found => Some(found.map(|(own, rows)| difference::aligned(rows, &own, &columns))?),
    };
    let inlined = Inlined::new(session, snapshot, to, query).await?;
    let changes = SpanEvents::read(snapshot, span, inlined.entity_types())?;
    let inquiry = Inquiry { session, query, to, span, changes };

    let redefinitions = causes::redefinitions(snapshot, span, &inlined)?;
    let only_events_count = redefinitions.is_empty() && inlined.is_plain();
    let without_events = match before.clone().filter(|_| only_events_count) {
        Some(before) => before,
        None => inquiry.result_with(&Positions::new()).await?,
    };
    let before = before.unwrap_or_else(|| without_events.clone());
    let mut explanation = Explanation::new(span, columns);
    if !Difference::between(&before, &without_events)?.is_empty() {
        explanation.other_causes = redefinitions;
        if explanation.other_causes.is_empty() {
            explanation.other_causes.push(causes::NO_EVENT.to_owned());
        }
    }
    explanation.other_causes.extend(causes::erasures(snapshot, span, &inlined)?);

    let by_events = Difference::between(&without_events, &after)?;
    let named = inquiry.name_events(&inlined, &by_events, &after).await?;
    if inquiry.changes.is_too_large {
        explanation.notes.push(format!(
            "more than {} events lie between the two, so none is named. Choose closer versions",
            limits::EXPLAINED
        ));
    } else if !named.unproven.is_empty() {
        explanation.notes.push(format!(
            "these events give the later result, but {} of them are only candidates: it took too long to try each",
            named.unproven.len()
        ));
    }
    explanation.is_exact = explanation.notes.is_empty();
    let shown = Difference::between(&before, &after)?;
    explanation.list_rows(shown, &by_events, &named, inlined.is_ordered(), question.limit);
    if let Some(by) = &question.by {
        let results =
            bridge::Results { before: &before, without_events: &without_events, after: &after };
        let bridge = Bridge::new(&later, by, &explanation, &results, &named, &inquiry.changes);
        explanation.bridge = Some(bridge?);
    }
    let listed = explanation.listed(&named, question.limit);
    explanation.events = causes::describe(&later, &inquiry.changes, &listed, &named.unproven)?;
    Ok(explanation)
}

async fn result(session: &Session, query: &Query) -> Result<(Vec<String>, Vec<Row>)> {
    let Planned { plan, columns } = session.plan_query(query.clone()).await?;
    Ok((columns, table::run(session, plan).await?))
}

impl Inquiry<'_> {
    fn snapshot_with(&self, events: &Positions) -> Snapshot {
        self.session.snapshot().without(self.changes.all_but(events))
    }

    async fn result_with(&self, events: &Positions) -> Result<Vec<Row>> {
        let session =
            self.session.like(self.snapshot_with(events), self.to, self.session.views())?;
        Ok(result(&session, self.query).await?.1)
    }

    /// A query that fails without some event, as by a division by zero, needs that event.
    async fn suffices(&self, events: &Positions, after: &[Row]) -> Result<bool> {
        match self.result_with(events).await {
            Err(error) if error.kind() == ErrorKind::InvalidInput => Ok(false),
            rows => Ok(Difference::between(&rows?, after)?.is_empty()),
        }
    }

    async fn trace_of(
        &self,
        events: &Positions,
        observed: &Difference,
        trials: &mut Trials<'_>,
    ) -> Result<Option<Trace>> {
        let snapshot = self.snapshot_with(events);
        let inlined = Inlined::new(self.session, &snapshot, self.to, self.query).await?;
        let changes = SpanEvents::read(&snapshot, self.span, inlined.entity_types())?;
        Trace::new(&inlined, &changes, observed, trials).await
    }

    /// Finds the events that came too late for a view. They reach the view's query, but not the
    /// view.
    async fn late_events(&self, inlined: &Inlined) -> Result<Positions> {
        let mut late = Positions::new();
        for view in inlined.views_with_watermarks() {
            let sql = format!("SELECT position FROM late_events('{}')", view.replace('\'', "''"));
            let session =
                self.session.like(inlined.snapshot().clone(), self.to, self.session.views())?;
            let plan = session.context().state().create_logical_plan(&sql).await;
            let rows = table::run(&session, plan.map_err(Error::bug)?).await?;
            late.extend(rows.iter().map(|row| whole(&row[0])));
        }
        Ok(late)
    }

    async fn name_events(
        &self,
        inlined: &Inlined,
        observed: &Difference,
        after: &[Row],
    ) -> Result<NamedEvents> {
        let all = self.changes.positions();
        let late = self.late_events(inlined).await?;
        let trials = &mut Trials::new(inlined, &self.changes, Instant::now() + TRIAL_TIMEOUT);
        let mut trace = match all.is_disjoint(&late) {
            true => Trace::new(inlined, &self.changes, observed, trials).await?,
            false => self.trace_of(&(&all - &late), observed, trials).await?,
        };
        let [certain, suspects, traced] = trace.as_ref().map(Trace::event_sets).unwrap_or_default();
        let is_proven = inlined.is_plain()
            && self.changes.only_add()
            && trace.as_ref().is_some_and(|trace| trace.proves(&certain, observed));
        if observed.is_empty() || self.changes.is_too_large || is_proven {
            return Ok(NamedEvents { events: certain, unproven: Positions::new(), trace });
        }
        let mut enough = &all;
        let mut tried = None;
        for set in [&certain, &suspects, &traced] {
            let is_new = tried.replace(set.len()) != Some(set.len());
            if is_new && !set.is_empty() && self.suffices(set, after).await? {
                enough = set;
                break;
            }
        }
        if enough.difference(&certain).count() > FEW_EVENTS
            && let Some(events) = trials.needed(enough)?
            && self.suffices(&events, after).await?
        {
            if !traced.is_subset(&events) {
                trace = self.trace_of(&events, observed, trials).await?;
            }
            return Ok(NamedEvents { events, unproven: Positions::new(), trace });
        }
        let mut narrowing = Narrowing::new(enough.clone(), &certain);
        let started = Instant::now();
        let mut runs = (0..MOST_RUNS).take_while(|_| started.elapsed() < TRIAL_TIMEOUT);
        // Outside a plain sum, an event that touches no row may still be why another is needed.
        let is_sum = trace.as_ref().is_none_or(|trace| trace.is_complete);
        let mut traced = if is_sum { traced } else { &all - &late };
        loop {
            while let Some(fewer) = narrowing.next_try().filter(|_| runs.next().is_some()) {
                narrowing.settle(!fewer.is_empty() && self.suffices(&fewer, after).await?);
            }
            if traced.is_subset(narrowing.kept()) {
                break;
            }
            // Without those that have gone, the others may have other shares, or none.
            trace = self.trace_of(narrowing.kept(), observed, trials).await?;
            let [certain, ..] = trace.as_ref().map(Trace::event_sets).unwrap_or_default();
            traced = narrowing.kept().clone();
            narrowing.doubt_all_but(&certain);
        }
        let (events, unproven) = narrowing.finish();
        Ok(NamedEvents { events, unproven, trace })
    }
}
