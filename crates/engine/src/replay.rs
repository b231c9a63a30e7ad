//! Plans replays, and offers one as an iterator that waits until each event is due.
//!
//! A plan is read from one version, so later commits do not change a replay that is under way.

use std::sync::Arc;
use std::time::Instant;

use reprise_model::{Result, StoredEvent, Version, Zone, event_json};
use reprise_query::Session;
use reprise_replay::{
    Head, Pace, Paced, Plan, PlanProvider, PlanRequest, Selected, Selection, Summary,
};
use serde::{Deserialize, Serialize};

use crate::Engine;
use crate::tasks::Batches;

/// What to replay, and how fast.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ReplayOptions {
    /// The selection says which events are replayed, and in which order.
    pub selection: Selection,
    /// The pace says when each event is due.
    pub pace: Pace,
    /// The replay reads the store at this record time, version or tag. The default is the newest
    /// version at its start.
    pub known_at: Option<String>,
    /// Times are written in this zone, and read in it if they name none. The default is the
    /// store's.
    pub timezone: Option<Zone>,
}

/// A replay under way. Each call of `next` returns when its event is due.
pub struct Replay {
    events: Paced,
    started: Option<Instant>,
    head: Head,
}

impl Engine {
    pub fn replay(&self, options: &ReplayOptions) -> Result<Replay> {
        let plan = self.plan_replay(options)?;
        Ok(Replay { head: plan.head.clone(), events: plan.paced(options.pace)?, started: None })
    }

    pub fn summarise_replay(&self, options: &ReplayOptions) -> Result<Summary> {
        self.plan_replay(options)?.summarise(options.pace)
    }

    fn plan_replay(&self, options: &ReplayOptions) -> Result<Plan> {
        let ReplayOptions { selection, known_at, timezone, .. } = options.clone();
        Planner(self.clone()).plan(&PlanRequest {
            selection,
            known_at,
            timezone,
            ..PlanRequest::default()
        })
    }
}

/// A store in this process as the source of replays.
pub struct Planner(pub Engine);

impl PlanProvider for Planner {
    fn plan(&self, request: &PlanRequest) -> Result<Plan> {
        let Engine { views, tasks, .. } = &self.0;
        let mut budget = self.0.without_query_timeout().budget();
        let session = |known_at: Option<&str>| {
            let zone = request.timezone.clone();
            let views = Arc::new(views.clone());
            Session::new(self.0.visible_snapshot()?, zone, None, known_at, views)
        };
        // A time may bound single events of a version, so it is kept while it means the same version.
        let session = Arc::new(match (session(request.known_at.as_deref()), request.pinned) {
            (found, Some(pinned))
                if !found.as_ref().is_ok_and(|found| found.moment().version == pinned) =>
            {
                session(Some(&pinned.to_string()))?
            }
            (found, _) => found?,
        });
        let own = session.clone();
        let asked = request.clone();
        let selected =
            tasks.run_within(&mut budget, async move { Selected::new(&own, &asked).await })?;
        let start = |frame| {
            let session = session.clone();
            tasks.run_within(&mut budget.clone(), async move { session.execute(frame).await })
        };
        let mut plan =
            selected.into_plan(start, |stream| Batches::new(tasks, budget.clone(), stream))?;
        if plan.head.events == 0 && !request.of_dependencies {
            let selection = request.selection.clone();
            let why = async move { Selected::why_empty(&session, &selection).await };
            plan.head.notices.push(tasks.run_within(&mut budget, why)?);
        } else if plan.head.span.is_none() && !request.of_dependencies {
            plan.head.notices.push(
                "every selected event has the tag replay.skip or replay.dependency".to_owned(),
            );
        }
        Ok(plan)
    }
}

impl Replay {
    /// The version that it reads.
    pub fn version(&self) -> Version {
        self.head.version
    }

    /// Hints for the user, such as why it is empty.
    pub fn notices(&self) -> &[String] {
        &self.head.notices
    }

    /// Writes an event as JSON on one line. An import reads that with no mapping.
    pub fn to_json(&self, event: &StoredEvent) -> String {
        event_json::write(event, &self.head.zone)
    }
}

impl Iterator for Replay {
    type Item = Result<StoredEvent>;

    fn next(&mut self) -> Option<Self::Item> {
        let (event, due) = match self.events.next()? {
            Ok(next) => next,
            Err(error) => {
                self.events = Box::new(std::iter::empty());
                return Some(Err(error));
            }
        };
        if let Some(due) = due {
            let started = self.started.get_or_insert_with(Instant::now);
            std::thread::sleep(due.saturating_sub(started.elapsed()));
        }
        Some(Ok(event))
    }
}
