//! The [`Engine`] itself: how it opens a store, and what its handles share.
//!
//! A handle is cheap to clone. Clones share the store, the writer and the threads, and each has its
//! own line, limits and restriction. The other modules add their calls to this one type.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use reprise_model::clock::{Clock, SystemClock};
use reprise_model::restriction::Restriction;
use reprise_model::schema::Schema;
use reprise_model::{Event, OnConflict, RecordTime, Result, Version, Zone};
use reprise_query::supervise::{RequestLimits, Running};
use reprise_query::workers::Workers;
use reprise_store::disk::{Disk, SystemDisk};
use reprise_store::{Answer, Append, Receipt, Registered, Store, Writer};
use reprise_views::Views;
use tokio::sync::watch;

use crate::Allowed;
use crate::subscription::Groups;
use crate::tasks::{Budget, Tasks};
use crate::writer::SharedWriter;

/// Hears how long work is going. It may be called on any thread.
pub trait Observer: Send + Sync {
    /// Another process is writing, and this one will wait its turn.
    fn waiting_for_writer(&self) {}

    /// A check, a backup or a restore has done this much of its total.
    fn progress(&self, _done: u64, _total: u64) {}

    /// A view has read this many of the events that it is behind.
    fn view_progress(&self, _view: &str, _done: u64, _total: u64) {}
}

struct Silent;

impl Observer for Silent {}

struct GivenClock<F>(F);

impl<F: Fn() -> RecordTime + Send + Sync> Clock for GivenClock<F> {
    fn now(&self) -> RecordTime {
        self.0()
    }
}

/// The disk and the clock that an engine works with. By default they are the system's.
pub struct Host {
    pub disk: Arc<dyn Disk>,
    pub clock: Arc<dyn Clock>,
}

impl Default for Host {
    fn default() -> Self {
        Self { disk: Arc::new(SystemDisk), clock: Arc::new(SystemClock) }
    }
}

impl Host {
    pub fn with_clock(now: impl Fn() -> RecordTime + Send + Sync + 'static) -> Self {
        Self { clock: Arc::new(GivenClock(now)), ..Self::default() }
    }
}

/// An open store, with the limits of this handle. Clones share the store.
#[derive(Clone)]
pub struct Engine {
    pub(crate) store: Store,
    pub(crate) tasks: Arc<Tasks>,
    /// These threads decode the archive for the subscribers of a server.
    pub(crate) read_ahead_tasks: Arc<Tasks>,
    pub(crate) observer: Arc<dyn Observer>,
    pub(crate) views: Views,
    pub(crate) writer: Arc<SharedWriter>,
    /// This wakes subscribers after a commit of this process. They poll for the commits of other
    /// processes.
    pub(crate) news: watch::Sender<()>,
    pub(crate) groups: Arc<Groups>,
    pub(crate) query_timeout: Option<Duration>,
    pub(crate) limits: RequestLimits,
    /// This is the request that the handle works for. Without one, each query is a request of its
    /// own.
    pub(crate) running: Option<Arc<Running>>,
    pub(crate) workers: Option<Arc<Workers>>,
    /// Only a server limits the targets that it connects to.
    pub(crate) allowed: Option<Arc<Allowed>>,
    /// This limits what the handle's token may see.
    pub(crate) restriction: Option<Restriction>,
}

impl Engine {
    /// Creates the store if it is missing.
    pub fn open(host: Host, path: &Path) -> Result<Self> {
        Store::open_or_create(host.disk, host.clock, path).map(Self::of)
    }

    pub fn open_existing(host: Host, path: &Path) -> Result<Self> {
        Store::open(host.disk, host.clock, path).map(Self::of)
    }

    pub fn store(&self) -> &Store {
        &self.store
    }

    pub(crate) fn of(mut store: Store) -> Self {
        let news = watch::Sender::new(());
        let notifier = news.clone();
        store.on_commit = Arc::new(move || notifier.send_replace(()));
        Self {
            writer: Arc::default(),
            news,
            views: Views::new(&store),
            store,
            tasks: Arc::default(),
            read_ahead_tasks: Arc::default(),
            groups: Arc::default(),
            query_timeout: None,
            limits: RequestLimits::default(),
            running: None,
            workers: None,
            allowed: None,
            restriction: None,
            observer: Arc::new(Silent),
        }
    }

    pub fn with_observer(mut self, observer: Arc<dyn Observer>) -> Self {
        let waiter = observer.clone();
        self.store.on_wait = Arc::new(move || waiter.waiting_for_writer());
        let listener = observer.clone();
        self.views.progress =
            Arc::new(move |view, done, total| listener.view_progress(view, done, total));
        Self { observer, ..self }
    }

    pub fn with_query_timeout(mut self, limit: Duration) -> Self {
        self.query_timeout = Some(limit);
        self
    }

    pub fn with_query_memory(mut self, bytes: u64) -> Result<Self> {
        self.limits.memory = Some(reprise_query::runtime_within(bytes)?);
        Ok(self)
    }

    pub fn add_schema(&self, descriptor_set: &[u8]) -> Result<Registered> {
        let schema = Schema::new(descriptor_set)?;
        self.store.add_schema(schema)
    }

    pub fn version(&self) -> Result<Version> {
        Ok(self.store.snapshot()?.catalog().version)
    }

    pub fn timezone(&self) -> Result<Zone> {
        self.store.snapshot()?.catalog().zone()
    }

    pub fn append(&self, events: impl IntoIterator<Item = Event>) -> Result<Receipt> {
        self.append_with(events, OnConflict::Fail)
    }

    pub fn append_with(
        &self,
        events: impl IntoIterator<Item = Event>,
        on_conflict: OnConflict,
    ) -> Result<Receipt> {
        self.commit(Append::new(events.into_iter().collect(), on_conflict)?)
    }

    pub fn void(&self, entity_type: &str, event_id: &str) -> Result<Answer> {
        self.write(|writer| writer.void(entity_type, event_id, None))
    }

    pub(crate) fn without_query_timeout(&self) -> Self {
        Self { query_timeout: None, ..self.clone() }
    }

    /// Returns the limits for one statement.
    pub(crate) fn budget(&self) -> Budget {
        let running = self.running.clone().unwrap_or_else(|| self.limits.clone().start(None));
        Budget::new(running, self.query_timeout)
    }

    /// Whether this process is the store's server.
    pub(crate) fn is_served(&self) -> bool {
        self.allowed.is_some()
    }

    pub(crate) fn write<T>(&self, work: impl FnOnce(&mut Writer<'_>) -> Result<T>) -> Result<T> {
        // If archiving has failed, the next append or maintenance says so.
        self.writer.run(&self.store, work).0
    }
}
