//! Replays, as iterators that wait until each event is due.

use std::time::{Duration, Instant};

use reprise_model::{Result, StoredEvent, Version, Zone, event_json};
use reprise_query::Session;
use reprise_replay::{Pace, Pacer, Plan, Selection, Summary};

use crate::Database;
use crate::tasks::Batches;

const PAGE_ROWS: usize = 1024;

/// What to replay, and how fast.
#[derive(Clone, Debug, Default)]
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
                Batches::new(&self.tasks, part).map(move |batch| (batch, is_paced))
            })
            .collect();
        let events = parts.into_iter().flatten().flat_map(
            |(batch, is_paced)| -> Box<dyn Iterator<Item = _> + Send> {
                let batch = match batch {
                    Ok(batch) => batch,
                    Err(error) => return Box::new(std::iter::once(Err(error))),
                };
                let pages = (0..batch.num_rows())
                    .step_by(PAGE_ROWS)
                    .map(move |start| batch.slice(start, PAGE_ROWS.min(batch.num_rows() - start)));
                Box::new(pages.flat_map(move |page| {
                    reprise_store::stored_events(&page)
                        .map(|event| Ok((event, is_paced)))
                        .collect::<Vec<_>>()
                }))
            },
        );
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
}

impl Iterator for Replay {
    type Item = Result<StoredEvent>;

    fn next(&mut self) -> Option<Self::Item> {
        let (event, is_paced) = match self.events.next()? {
            Ok(next) => next,
            Err(error) => {
                self.events = Box::new(std::iter::empty());
                return Some(Err(error));
            }
        };
        if is_paced {
            let (started, due) = (
                *self.started.get_or_insert_with(Instant::now),
                self.pacer.next(event.event.business_time),
            );
            if due > Duration::ZERO {
                std::thread::sleep(due.saturating_sub(started.elapsed()));
            }
        }
        Some(Ok(event))
    }
}
