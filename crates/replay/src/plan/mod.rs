//! A plan is the events that a replay sends, in their order. A query selects them, the logins that
//! they need are added, and an external sort orders them. A plan depends only on its request and on
//! one version of the store, so a run that is resumed gets the same plan again.

pub mod columns;
mod conditions;
mod events;
mod logins;
mod order;
mod select;
mod selection;
pub mod shard;
mod sorter;
mod timeline;

use std::time::Duration;

use reprise_model::schema::Schemas;
use reprise_model::{BusinessTime, Result, StoredEvent, Version, Zone};
use serde::{Deserialize, Serialize};

pub use self::events::Events;
pub use self::select::Selected;
pub use self::selection::{Order, Selection};
pub use self::sorter::Batches;
pub use self::timeline::entity_hash;
use crate::pace::{Pace, Pacer};
use crate::tags;

/// A provider makes plans. It is a local store, a server or a case.
pub trait PlanProvider: Send + Sync {
    fn plan(&self, request: &PlanRequest) -> Result<Plan>;
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct PlanRequest {
    pub selection: Selection,
    pub known_at: Option<String>,
    /// This fixes the version that `known_at` meant when the run started.
    pub pinned: Option<Version>,
    pub timezone: Option<Zone>,
    /// Asks for the recorded calls to dependencies that go with the selected events.
    pub of_dependencies: bool,
    /// With `of_dependencies`, these are the positions of the logins that were added to the
    /// selection.
    #[serde(default)]
    pub logins: Vec<i64>,
}

pub struct Plan {
    pub head: Head,
    pub events: Events,
}

/// The head is what is known of a plan before its first event.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Head {
    /// The version and the positions belong to this branch.
    pub branch: Option<u64>,
    pub version: Version,
    pub last_erasure: Version,
    pub zone: Zone,
    /// This count includes the warm-up, and the events that a tag leaves out.
    pub events: u64,
    /// This many of the first events are not paced.
    pub warm_up: u64,
    /// These are the lowest and the highest business time that is sent, in microseconds.
    pub span: Option<(i64, i64)>,
    pub has_many_types: bool,
    pub schemas: Schemas,
    pub notices: Vec<String>,
    /// The logins at these positions were added to the selection.
    #[serde(default)]
    pub logins: Vec<i64>,
}

/// Describes what a replay would send.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Summary {
    /// The replay reads this version.
    pub version: Version,
    /// It sends this many events, the warm-up included.
    pub events: u64,
    /// These are the lowest and the highest business time, if there are events.
    pub span: Option<(BusinessTime, BusinessTime)>,
    /// The pace makes it take this long.
    pub duration: Duration,
}

/// Yields each event that is sent. A paced event comes with the time at which it is due, counted
/// from the first paced one.
pub type Paced = Box<dyn Iterator<Item = Result<(StoredEvent, Option<Duration>)>> + Send>;

impl Plan {
    pub fn paced(self, pace: Pace) -> Result<Paced> {
        let mut pacer = Pacer::new(pace)?;
        let warm_up = self.head.warm_up;
        let mut time = move |stored: Result<StoredEvent>, number: u64| {
            let stored = stored?;
            let speed = tags::speed(&stored.event)?;
            let is_sent = tags::is_sent(&stored.event);
            let is_paced = is_sent && number >= warm_up;
            let due = if is_paced { Some(pacer.next(stored.event.business_time)) } else { None };
            if let Some(speed) = speed {
                pacer.speed = speed;
            }
            Ok(is_sent.then_some((stored, due)))
        };
        Ok(Box::new(
            self.events
                .zip(0..)
                .filter_map(move |(stored, number)| time(stored, number).transpose()),
        ))
    }

    /// Goes through the plan without waiting.
    pub fn summarise(self, pace: Pace) -> Result<Summary> {
        let mut summary = Summary { version: self.head.version, ..Summary::default() };
        for next in self.paced(pace)? {
            let (stored, due) = next?;
            summary.events += 1;
            summary.span = Some(widened(summary.span, stored.event.business_time));
            summary.duration = due.unwrap_or(summary.duration);
        }
        Ok(summary)
    }
}

fn widened<T: Ord + Copy>(span: Option<(T, T)>, time: T) -> (T, T) {
    span.map_or((time, time), |(first, last)| (first.min(time), last.max(time)))
}
