//! This module lists the queries that a process is running, and decides who may see and stop them.
//!
//! A query's task runs in [`Running::scope`], so whatever it plans or executes finds its limits
//! without their being passed along.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock, Weak};
use std::time::{Duration, Instant};

use arrow::array::{ArrayRef, Float64Array, RecordBatch, TimestampMicrosecondArray};
use crossbeam_channel::{Receiver, Sender};
use datafusion::execution::runtime_env::RuntimeEnv;
use parking_lot::Mutex;
use reprise_model::clock::{Clock, SystemClock};
use reprise_model::{Error, ErrorKind, RecordTime, Result};
use reprise_store::column_of::{longs, texts};
use tokio::sync::{Notify, OnceCell};

use super::budget::{Holder, ROW_GROUP_BYTES, Share, SharedBudget};

/// A client that has taken nothing for so long counts as stalled.
const STALLED_AFTER: Duration = Duration::from_secs(3);
const LISTED_CHARACTERS: usize = 10_000;

tokio::task_local! {
    static CURRENT: Arc<Running>;
}

/// Fails if this code runs for a query that has been stopped. Long loops call it.
pub fn check_stopped() -> Result<()> {
    CURRENT.try_with(|running| running.check()).unwrap_or(Ok(()))
}

/// This tells who has asked for a query.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Caller {
    /// An administrator sees and stops every query.
    #[default]
    Admin,
    /// The holder of a server's token with this number sees and stops only that token's queries.
    Token(usize),
}

/// A query runs under these limits.
#[derive(Clone, Default)]
pub struct RequestLimits {
    pub queries: Arc<Queries>,
    pub caller: Caller,
    /// This is its memory pool, if there is a limit.
    pub memory: Option<Arc<RuntimeEnv>>,
    /// This is the memory that a server's readers share.
    pub readers: Option<Arc<SharedBudget>>,
}

#[derive(Default)]
pub struct Queries(Mutex<Listed>);

#[derive(Default)]
struct Listed {
    last_id: i64,
    by_id: BTreeMap<i64, Weak<Running>>,
}

/// This stands for one request. It is listed until the last of its work has ended.
pub struct Running {
    /// Work that is no query has no id, and is not listed.
    id: Option<i64>,
    text: String,
    terms: RequestLimits,
    started_at: RecordTime,
    reason: OnceLock<Error>,
    /// Threads hear of a stop when this is dropped, and tasks through `on_stop`.
    alive: Mutex<Option<Sender<()>>>,
    stopped: Receiver<()>,
    on_stop: Notify,
    is_queued: AtomicBool,
    stalled_since: Mutex<Option<Instant>>,
    /// This counts the bytes that the query has of the memory pool.
    pub(super) reserved: AtomicUsize,
    /// This counts the bytes of the batches that the query's scans have read, and that it still
    /// holds.
    scanned: AtomicUsize,
    /// This estimates the bytes of the result that are on their way to the client.
    delivered: AtomicUsize,
    share: Option<Share>,
    admitted: OnceCell<()>,
}

/// Dropping this cancels a query. It does not keep the query listed.
pub struct Cancellation(Weak<Running>);

impl Drop for Cancellation {
    fn drop(&mut self) {
        if let Some(running) = self.0.upgrade() {
            running.cancel();
        }
    }
}

impl RequestLimits {
    /// Starts a query. With a text, the query is listed in `system.queries`.
    pub fn start(self, text: Option<&str>) -> Arc<Running> {
        let queries = self.queries.clone();
        let mut listed = queries.0.lock();
        listed.last_id += i64::from(text.is_some());
        let (alive, stopped) = crossbeam_channel::bounded(0);
        let running = Arc::new_cyclic(|own: &Weak<Running>| Running {
            id: text.map(|_| listed.last_id),
            text: text.unwrap_or_default().trim().chars().take(LISTED_CHARACTERS).collect(),
            share: self.readers.as_ref().map(|readers| readers.share(own.clone())),
            terms: self,
            started_at: SystemClock.now(),
            reason: OnceLock::new(),
            alive: Mutex::new(Some(alive)),
            stopped,
            on_stop: Notify::new(),
            is_queued: AtomicBool::new(false),
            stalled_since: Mutex::new(None),
            reserved: AtomicUsize::new(0),
            scanned: AtomicUsize::new(0),
            delivered: AtomicUsize::new(0),
            admitted: OnceCell::new(),
        });
        if let Some(id) = running.id {
            listed.by_id.insert(id, Arc::downgrade(&running));
        }
        running
    }

    /// Returns the queries that the caller may see and stop.
    fn visible(&self) -> Vec<Arc<Running>> {
        // The last handle of a query takes the lock when it is dropped.
        let all: Vec<_> = self.queries.0.lock().by_id.values().cloned().collect();
        let is_visible = |other: &Arc<Running>| {
            self.caller == Caller::Admin || self.caller == other.terms.caller
        };
        all.iter().filter_map(Weak::upgrade).filter(is_visible).collect()
    }

    /// Cancels a query by its id. Another token's query is reported like one that does not exist.
    pub fn cancel(&self, id: i64) -> Result<()> {
        let found = self.visible().into_iter().find(|running| running.id == Some(id));
        let missing = || {
            Error::not_found(format!(
                "no query with the id {id} is running. system.queries lists those that you may cancel"
            ))
        };
        found.ok_or_else(missing)?.cancel();
        Ok(())
    }
}

impl Running {
    /// Returns the query that this task works for.
    pub(crate) fn current() -> Option<Arc<Self>> {
        CURRENT.try_with(Arc::clone).ok()
    }

    pub(crate) fn current_or_unlimited() -> Arc<Self> {
        Self::current().unwrap_or_else(|| RequestLimits::default().start(None))
    }

    pub(crate) fn current_memory() -> Option<Arc<RuntimeEnv>> {
        Self::current()?.terms.memory.clone()
    }

    pub async fn scope<T>(self: Arc<Self>, task: impl Future<Output = T>) -> T {
        CURRENT.scope(self, task).await
    }

    pub fn terms(&self) -> &RequestLimits {
        &self.terms
    }

    /// Stops the query. If it is stopped more than once, the first reason counts.
    pub fn stop(&self, reason: Error) {
        self.reason.get_or_init(|| reason);
        self.alive.lock().take();
        self.on_stop.notify_waiters();
    }

    pub fn cancel(&self) {
        self.stop(Error::new(ErrorKind::Cancelled, "the query was cancelled"));
    }

    pub fn cancellation(self: &Arc<Self>) -> Cancellation {
        Cancellation(Arc::downgrade(self))
    }

    pub fn check(&self) -> Result<()> {
        self.reason.get().map_or(Ok(()), |reason| Err(reason.clone()))
    }

    /// This channel closes when the query is stopped.
    pub fn stop_channel(&self) -> &Receiver<()> {
        &self.stopped
    }

    /// Waits until the query is stopped, and gives the reason.
    pub async fn stopped(&self) -> Error {
        loop {
            let notified = self.on_stop.notified();
            if let Err(reason) = self.check() {
                return reason;
            }
            notified.await;
        }
    }

    /// Records whether the query has something for its client, and is waiting until the client
    /// takes it.
    pub fn set_waiting_for_client(&self, is_waiting: bool) {
        *self.stalled_since.lock() = is_waiting.then(Instant::now);
        self.update_share();
    }

    /// Waits until readers have room for a large scan. A query waits only once, so that no two
    /// queries can wait for each other.
    pub(super) async fn admit(&self) {
        if let Some(share) = &self.share {
            self.admitted.get_or_init(|| self.queue_for(share, ROW_GROUP_BYTES)).await;
        }
    }

    /// Waits until it can take `amount`, or until it is stopped.
    pub async fn queue_for(&self, share: &Share, amount: usize) {
        self.is_queued.store(true, Ordering::Relaxed);
        tokio::select! {
            biased;
            () = share.take(amount) => {}
            _ = self.stopped() => {}
        }
        self.is_queued.store(false, Ordering::Relaxed);
    }

    /// Records that a scan has replaced a batch of `before` bytes by one of `now` bytes.
    pub(super) fn note_scanned(&self, before: usize, now: usize) {
        self.scanned.fetch_add(now.wrapping_sub(before), Ordering::Relaxed);
        self.update_share();
    }

    pub(super) fn note_delivered(&self, bytes: usize) {
        self.delivered.store(bytes, Ordering::Relaxed);
    }

    /// The rows that are delivered are often those that were scanned, so only the larger counts.
    fn batch_bytes(&self) -> usize {
        self.scanned.load(Ordering::Relaxed).max(self.delivered.load(Ordering::Relaxed))
    }

    /// The pool bounds what a query reserves, so that counts for readers only while it lies idle.
    fn update_share(&self) {
        if let Some(share) = &self.share {
            let is_idle = self.stalled_since.lock().is_some();
            let idle = if is_idle { self.reserved.load(Ordering::Relaxed) } else { 0 };
            share.set(self.batch_bytes() + idle);
        }
    }

    fn state(&self) -> &'static str {
        if self.reason.get().is_some() {
            "stopping"
        } else if self.stalled_since.lock().is_some() {
            "waiting for the client"
        } else if self.is_queued.load(Ordering::Relaxed) {
            "queued"
        } else {
            "running"
        }
    }

    /// Returns the rows of `system.queries`, as the current query's caller may see them.
    pub(crate) fn listing(zone: &str) -> Result<RecordBatch> {
        let all = Self::current().map_or_else(Vec::new, |own| own.terms.visible());
        let now = SystemClock.now();
        let started = all.iter().map(|running| running.started_at.micros());
        let started = TimestampMicrosecondArray::from_iter_values(started).with_timezone(zone);
        let seconds =
            all.iter().map(|running| (now.micros() - running.started_at.micros()) as f64 / 1e6);
        let bytes = |running: &Arc<Self>| {
            let reserved = running.reserved.load(Ordering::Relaxed);
            Some((reserved + running.batch_bytes()) as i64)
        };
        RecordBatch::try_from_iter([
            ("id", longs(&all, |running| running.id)),
            ("state", texts(&all, |running| running.state())),
            ("started_at", Arc::new(started) as ArrayRef),
            ("seconds", Arc::new(Float64Array::from_iter_values(seconds))),
            ("memory_bytes", longs(&all, bytes)),
            ("query", texts(&all, |running| &running.text)),
        ])
        .map_err(Error::bug)
    }
}

impl Holder for Running {
    fn evictable_from(&self) -> Option<Instant> {
        self.stalled_since.lock().map(|since| since + STALLED_AFTER)
    }

    fn evict(&self) {
        self.stop(Error::unavailable(
            "the client had stopped reading, and the server needed the room for others",
        ));
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if let Some(id) = self.id {
            self.terms.queries.0.lock().by_id.remove(&id);
        }
    }
}
