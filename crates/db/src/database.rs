use std::path::Path;
use std::sync::Arc;

use reprise_model::clock::SystemClock;
use reprise_model::{Event, OnConflict, Result, Version, Zone};
use reprise_store::disk::SystemDisk;
use reprise_store::{Answer, Append, Receipt, Store, Writer};

use crate::tasks::Tasks;
use crate::writer::SharedWriter;

/// Hears how long work is going. It is called on the thread that asked for the work.
pub trait Observer: Send + Sync {
    /// Another process is writing, and this one will wait its turn.
    fn waiting_for_writer(&self) {}

    /// A check, a backup or a restore has done this much of its total.
    fn progress(&self, _done: u64, _total: u64) {}
}

struct Silent;

impl Observer for Silent {}

/// An open store. Clones share it.
#[derive(Clone)]
pub struct Database {
    pub(crate) store: Store,
    pub(crate) tasks: Arc<Tasks>,
    pub(crate) observer: Arc<dyn Observer>,
    writer: Arc<SharedWriter>,
}

impl Database {
    /// Opens the store in a folder, and creates it if it is missing.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        Store::open_or_create(Arc::new(SystemDisk), Arc::new(SystemClock), path.as_ref())
            .map(Self::of)
    }

    /// Opens a store that exists. Opening and reading it write nothing.
    pub fn open_existing(path: impl AsRef<Path>) -> Result<Self> {
        Store::open(Arc::new(SystemDisk), Arc::new(SystemClock), path.as_ref()).map(Self::of)
    }

    fn of(store: Store) -> Self {
        Self {
            writer: Arc::new(SharedWriter::new(store.clone())),
            store,
            tasks: Arc::default(),
            observer: Arc::new(Silent),
        }
    }

    /// The same store, with calls that report to `observer`.
    pub fn with_observer(self, observer: Arc<dyn Observer>) -> Self {
        Self { observer, ..self }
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
        self.writer.append(Append::new(events.into_iter().collect(), on_conflict)?, &|| {
            self.observer.waiting_for_writer()
        })
    }

    /// Cancels an event from the next version on. Earlier versions still show it.
    pub fn void(&self, entity_type: &str, event_id: &str) -> Result<Answer> {
        self.write(|writer| writer.void(entity_type, event_id))
    }

    pub(crate) fn write<T>(&self, work: impl FnOnce(&mut Writer) -> Result<T>) -> Result<T> {
        self.writer.run(work, &|| self.observer.waiting_for_writer())
    }
}

impl std::fmt::Debug for Database {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Database").field(&self.store.path()).finish()
    }
}
