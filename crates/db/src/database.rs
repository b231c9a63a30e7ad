use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use reprise_model::clock::{Clock, SystemClock};
use reprise_model::schema::Schema;
use reprise_model::{Event, OnConflict, RecordTime, Result, Version, Zone};
use reprise_query::supervise::{Running, Terms};
use reprise_query::workers::Workers;
use reprise_store::disk::SystemDisk;
use reprise_store::{Answer, Append, Receipt, Registered, Store, Writer};
use reprise_views::Views;
use tokio::sync::watch;

use crate::service::{Allowed, Groups};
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

/// An open store. Clones share it.
#[derive(Clone)]
pub struct Database {
    pub(crate) store: Store,
    pub(crate) tasks: Arc<Tasks>,
    /// They decode the archive for the subscribers of a server.
    pub(crate) read_ahead_tasks: Arc<Tasks>,
    pub(crate) observer: Arc<dyn Observer>,
    pub(crate) views: Views,
    pub(crate) writer: Arc<SharedWriter>,
    /// Wakes subscribers. They have to look for the commits of other processes.
    pub(crate) news: watch::Sender<()>,
    pub(crate) groups: Arc<Groups>,
    pub(crate) query_timeout: Option<Duration>,
    pub(crate) terms: Terms,
    /// The request that this handle works for. Without one, each query is a request of its own.
    pub(crate) running: Option<Arc<Running>>,
    pub(crate) workers: Option<Arc<Workers>>,
    /// Only a server has it.
    pub(crate) allowed: Option<Arc<Allowed>>,
}

impl Database {
    /// Opens the store in a folder, and creates it if it is missing.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        Store::open_or_create(Arc::new(SystemDisk), Arc::new(SystemClock), path.as_ref())
            .map(Self::of)
    }

    /// Like [`Self::open`], with a clock of one's own. It lets a test pass time for a view's time-outs.
    pub fn open_with_clock(
        path: impl AsRef<Path>,
        now: impl Fn() -> RecordTime + Send + Sync + 'static,
    ) -> Result<Self> {
        Store::open_or_create(Arc::new(SystemDisk), Arc::new(GivenClock(now)), path.as_ref())
            .map(Self::of)
    }

    /// Opens a store that exists. Reading it needs no write access, and writes only the state of views.
    pub fn open_existing(path: impl AsRef<Path>) -> Result<Self> {
        Store::open(Arc::new(SystemDisk), Arc::new(SystemClock), path.as_ref()).map(Self::of)
    }

    fn of(mut store: Store) -> Self {
        let news = watch::Sender::new(());
        let herald = news.clone();
        store.on_commit = Arc::new(move || herald.send_replace(()));
        Self {
            writer: Arc::default(),
            news,
            views: Views::new(&store),
            store,
            tasks: Arc::default(),
            read_ahead_tasks: Arc::default(),
            groups: Arc::default(),
            query_timeout: None,
            terms: Terms::default(),
            running: None,
            workers: None,
            allowed: None,
            observer: Arc::new(Silent),
        }
    }

    /// The same store, with calls that report to `observer`.
    pub fn with_observer(mut self, observer: Arc<dyn Observer>) -> Self {
        let waiter = observer.clone();
        self.store.on_wait = Arc::new(move || waiter.waiting_for_writer());
        let listener = observer.clone();
        self.views.progress =
            Arc::new(move |view, done, total| listener.view_progress(view, done, total));
        Self { observer, ..self }
    }

    /// The same store, with queries that fail after working for so long.
    pub fn with_query_timeout(mut self, limit: Duration) -> Self {
        self.query_timeout = Some(limit);
        self
    }

    /// The same store, with so many bytes for all its queries together. Beyond that, sorts, joins,
    /// groups and entities spill to temporary files, and what cannot, such as a median, fails. By
    /// default there is no limit.
    pub fn with_query_memory(mut self, bytes: u64) -> Result<Self> {
        self.terms.memory = Some(reprise_query::runtime_within(bytes)?);
        Ok(self)
    }

    /// Registers the Protobuf types of a `FileDescriptorSet`. From then on their payloads have
    /// fields, those that are stored too. A schema may only add to the ones before.
    pub fn add_schema(&self, descriptor_set: &[u8]) -> Result<Registered> {
        let schema = Schema::new(descriptor_set)?;
        self.store.add_schema(schema)
    }

    /// The newest version.
    pub fn version(&self) -> Result<Version> {
        Ok(self.store.snapshot()?.catalog().version)
    }

    /// The zone that `ALTER STORE` has set, or UTC.
    pub fn timezone(&self) -> Result<Zone> {
        self.store.snapshot()?.catalog().zone()
    }

    /// Stores events in one commit, and returns once they are durable.
    ///
    /// An event that is already stored gets its first answer again, so a retry is always safe. One
    /// whose id is stored with other content fails the whole append.
    pub fn append(&self, events: impl IntoIterator<Item = Event>) -> Result<Receipt> {
        self.append_with(events, OnConflict::Fail)
    }

    /// Like [`Self::append`], with a choice of what a conflict does. This is how an event is corrected.
    pub fn append_with(
        &self,
        events: impl IntoIterator<Item = Event>,
        on_conflict: OnConflict,
    ) -> Result<Receipt> {
        self.writer.append(&self.store, Append::new(events.into_iter().collect(), on_conflict)?)
    }

    /// Cancels an event from the next version on. Earlier versions still show it.
    pub fn void(&self, entity_type: &str, event_id: &str) -> Result<Answer> {
        self.write(|writer| writer.void(entity_type, event_id))
    }

    pub(crate) fn without_query_timeout(&self) -> Self {
        Self { query_timeout: None, ..self.clone() }
    }

    /// The limits of one statement.
    pub(crate) fn budget(&self) -> Budget {
        let running = self.running.clone().unwrap_or_else(|| self.terms.clone().start(None));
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

impl std::fmt::Debug for Database {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Database").field(&self.store.path()).finish()
    }
}
