//! Holds the part of the archive that a subscription has read, and not yet delivered.
//!
//! The archive is decoded one row group at a time, and a subscriber takes it in small pages. On a
//! server, all subscriptions keep their row groups within the budget of its readers. One that is
//! evicted loses nothing but time, because it reads the row group again from its cursor.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use reprise_model::{Position, Result, Version};
use reprise_query::supervise::{Holder, ROW_GROUP_BYTES, Share, SharedBudget};
use reprise_store::EventStream;

use crate::tasks::Tasks;

/// A subscriber that has not asked for its next page for so long makes room for others.
const IDLE_AFTER: Duration = Duration::from_millis(250);
/// After so long a subscriber that keeps up makes room too, so that others get their turn.
const TURN: Duration = Duration::from_secs(10);
/// A subscriber that is behind by at most this many events never waits for memory.
const FEW_EVENTS: i64 = 1024;

pub struct Scan {
    pub events: EventStream,
    /// The scan ends with this position.
    pub end: Position,
    /// This was the last erasure when the scan began. A later one makes the scan invalid.
    pub erasure: Version,
    pub reservation: Option<Reservation>,
}

/// A scan's part of the budget.
pub struct Reservation {
    _share: Share,
    since: Instant,
}

pub struct ReadAhead {
    budget: Option<Arc<SharedBudget>>,
    tasks: Arc<Tasks>,
    /// The scan lies here between two pages, with the time when it was put here.
    kept: Mutex<Option<(Scan, Instant)>>,
}

impl ReadAhead {
    pub fn new(budget: Option<Arc<SharedBudget>>, tasks: Arc<Tasks>) -> Arc<Self> {
        Arc::new(Self { budget, tasks, kept: Mutex::new(None) })
    }

    /// Blocks until a scan of so many events may start.
    pub fn reserve(self: &Arc<Self>, events: i64) -> Option<Reservation> {
        let budget = self.budget.as_ref().filter(|_| events > FEW_EVENTS)?;
        let share = budget.share(Arc::<Self>::downgrade(self));
        share.take_blocking(ROW_GROUP_BYTES);
        Some(Reservation { _share: share, since: Instant::now() })
    }

    /// Runs `read` on the scan. The allocator keeps freed memory for the thread that took it, so a
    /// server decodes row groups on a few threads, and not on one for each subscriber.
    pub fn read<T: Send + 'static>(
        &self,
        mut scan: Scan,
        read: impl FnOnce(&mut EventStream) -> T + Send + 'static,
    ) -> Result<(T, Scan)> {
        let work = move || Ok((read(&mut scan.events), scan));
        if self.budget.is_some() { self.tasks.run(async move { work() }) } else { work() }
    }

    pub fn take(&self) -> Option<Scan> {
        self.kept.lock().take().map(|(scan, _)| scan)
    }

    pub fn keep(&self, scan: Scan) {
        let has_had_turn =
            scan.reservation.as_ref().is_some_and(|reservation| reservation.since.elapsed() > TURN);
        let is_awaited = self.budget.as_ref().is_some_and(|budget| budget.is_awaited());
        if !(has_had_turn && is_awaited) {
            *self.kept.lock() = Some((scan, Instant::now()));
        }
    }

    pub fn clear(&self) {
        self.take();
    }
}

impl Holder for ReadAhead {
    fn evictable_from(&self) -> Option<Instant> {
        self.kept.lock().as_ref().map(|(_, since)| *since + IDLE_AFTER)
    }

    fn evict(&self) {
        self.clear();
    }
}
