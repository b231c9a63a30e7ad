//! Replays, as iterators that wait until each event is due.

use std::time::{Duration, Instant};

use reprise_model::{Result, StoredEvent, Version, Zone, event_json};
use reprise_query::Session;
use reprise_replay::{Pace, Pacer, Plan, Selection, Summary};
use serde::{Deserialize, Serialize};

use crate::Database;
use crate::tasks::Batches;

/// What to replay, and how fast.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ReplayOptions {
    /// Which events, in which order.
    pub selection: Selection,
    /// How fast.
    pub pace: Pace,
    /// A record time, a version or a tag. By default the version at the start.
    pub known_at: Option<String>,
    /// The zone of written times, and of given times that name none. By default the store's.
    pub timezone: Option<Zone>,
}

/// A replay under way. Each call of `next` returns when its event is due.
pub struct Replay {
    /// Each with whether it is paced.
    events: Box<dyn Iterator<Item = Result<(StoredEvent, bool)>> + Send>,
    pacer: Pacer,
    started: Option<Instant>,
    version: Version,
    zone: Zone,
    notices: Vec<String>,
}

impl Database {
    /// Starts a replay. Later commits do not change it.
    pub fn replay(&self, options: &ReplayOptions) -> Result<Replay> {
        let pacer = Pacer::new(options.pace)?;
        let (session, plan) = self.plan_replay(options)?;
        let parts = plan.warm_up.map(|part| (part, false)).into_iter().chain([(plan.paced, true)]);
        let parts: Vec<_> = parts
            .map(|(part, is_paced)| {
                let events = Batches::new(&self.tasks, self.budget.without_limit(), part).events();
                events.map(move |event| event.map(|event| (event, is_paced)))
            })
            .collect();
        let events = parts.into_iter().flatten();
        let (version, zone, notices) =
            (session.moment().version, session.zone().clone(), session.notices());
        Ok(Replay { events: Box::new(events), pacer, started: None, version, zone, notices })
    }

    /// Says what a replay would send, and how long it would take.
    pub fn summarise_replay(&self, options: &ReplayOptions) -> Result<Summary> {
        let (session, plan) = self.plan_replay(options)?;
        self.tasks.run(plan.summarise(session.moment().version, options.pace))
    }

    fn plan_replay(&self, options: &ReplayOptions) -> Result<(Session, Plan)> {
        let session = Session::new(
            self.store.snapshot()?,
            options.timezone.clone(),
            None,
            options.known_at.as_deref(),
            std::sync::Arc::new(self.views.clone()),
        )?;
        let selection = options.selection.clone();
        self.tasks
            .run(async move { Plan::new(&session, &selection).await.map(|plan| (session, plan)) })
    }
}

impl Replay {
    /// The version that it reads.
    pub fn version(&self) -> Version {
        self.version
    }

    /// Hints for the user, such as why it is empty.
    pub fn notices(&self) -> &[String] {
        &self.notices
    }

    /// An event's JSON form, on one line. [`Database::import`] reads it with no mapping.
    pub fn to_json(&self, event: &StoredEvent) -> String {
        event_json::write(event, &self.zone)
    }

    /// The next event and when it is due, counted from the first that is paced. It does not wait.
    pub(crate) fn next_due(&mut self) -> Option<Result<(StoredEvent, Option<Duration>)>> {
        let next = self.events.next()?.inspect_err(|_| self.events = Box::new(std::iter::empty()));
        Some(next.map(|(event, is_paced)| {
            let due = is_paced.then(|| self.pacer.next(event.event.business_time));
            (event, due)
        }))
    }
}

impl Iterator for Replay {
    type Item = Result<StoredEvent>;

    fn next(&mut self) -> Option<Self::Item> {
        Some(self.next_due()?.map(|(event, due)| {
            if let Some(due) = due {
                std::thread::sleep(
                    due.saturating_sub(self.started.get_or_insert_with(Instant::now).elapsed()),
                );
            }
            event
        }))
    }
}
