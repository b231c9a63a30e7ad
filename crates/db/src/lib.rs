//! Reprise as a library: record business events in an immutable log, read any entity at any
//! moment on either clock, and replay them.
//!
//! Everything starts from a [`Database`]. Its calls block, it can be shared between threads, and
//! other processes may use the same folder at the same time. `examples/orders.rs` opens a store,
//! appends, subscribes and queries.
//!
//! Options may gain fields: start from their `default()`, and set those that you need.

#![warn(missing_docs)]

use std::io::{Read, Write};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

pub use reprise_engine::{
    Answer, BusinessTime, CheckOptions, Checked, ColumnType, Copied, Cursor, Edit, EditOptions,
    Edited, Erased, Erasure, Error, ErrorKind, Event, EventFilter, ImportOptions, Imported,
    Maintained, Maintenance, Mapping, Observer, OnConflict, Order, Outcome, Pace, Payload,
    Position, Problem, QueryOptions, Receipt, RecordTime, Registered, Replay, ReplayOptions,
    Result, Rows, Sample, Selection, StoredEvent, Subscription, Summary, Value, Version, Zone,
};
use reprise_engine::{Engine, Host};

/// An open store. Clones share it.
#[derive(Clone)]
pub struct Database(Engine);

impl Database {
    /// Opens the store in a folder, and creates it if it is missing.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        Engine::open(Host::default(), path.as_ref()).map(Self)
    }

    /// Opens a store as [`Self::open`] does, with the caller's clock. That lets a test pass time
    /// for a view's time-outs.
    pub fn open_with_clock(
        path: impl AsRef<Path>,
        now: impl Fn() -> RecordTime + Send + Sync + 'static,
    ) -> Result<Self> {
        Engine::open(Host::with_clock(now), path.as_ref()).map(Self)
    }

    /// Opens a store that exists. Reading it needs no write access, and writes only the state of views.
    pub fn open_existing(path: impl AsRef<Path>) -> Result<Self> {
        Engine::open_existing(Host::default(), path.as_ref()).map(Self)
    }

    /// Returns a handle whose calls report to `observer`.
    pub fn with_observer(self, observer: Arc<dyn Observer>) -> Self {
        Self(self.0.with_observer(observer))
    }

    /// Returns a handle whose queries fail once they have worked for `limit`.
    pub fn with_query_timeout(self, limit: Duration) -> Self {
        Self(self.0.with_query_timeout(limit))
    }

    /// Returns a handle whose queries together use at most `bytes`. Beyond that, sorts, joins,
    /// groups and entities spill to temporary files, and what cannot spill, such as a median,
    /// fails. By default there is no limit.
    pub fn with_query_memory(self, bytes: u64) -> Result<Self> {
        self.0.with_query_memory(bytes).map(Self)
    }

    /// Returns a handle that keeps at most `bytes` of the views' state in memory. The rest lies on
    /// disk. The default is 512 MiB.
    pub fn with_view_memory(self, bytes: u64) -> Self {
        Self(self.0.with_view_memory(bytes))
    }

    /// Returns a handle that reads and writes a branch, or the line named `main`. `CREATE BRANCH`
    /// makes a branch.
    pub fn on_branch(&self, name: &str) -> Result<Self> {
        self.0.on_branch(name).map(Self)
    }

    /// Stores events in one commit, and returns once they are durable.
    ///
    /// An event that is already stored gets its first answer again, so a retry is always safe. One
    /// whose id is stored with other content fails the whole append.
    pub fn append(&self, events: impl IntoIterator<Item = Event>) -> Result<Receipt> {
        self.0.append(events)
    }

    /// Appends as [`Self::append`] does, with a choice of what a conflict does. This is how an
    /// event is corrected.
    pub fn append_with(
        &self,
        events: impl IntoIterator<Item = Event>,
        on_conflict: OnConflict,
    ) -> Result<Receipt> {
        self.0.append_with(events, on_conflict)
    }

    /// Cancels an event from the next version on. Earlier versions still show it.
    pub fn void(&self, entity_type: &str, event_id: &str) -> Result<Answer> {
        self.0.void(entity_type, event_id)
    }

    /// Voids or corrects many events, undoes a commit, or applies a branch. Each is one commit, and
    /// an event that cannot be changed fails it all.
    pub fn edit(&self, edit: &Edit, options: &EditOptions) -> Result<Edited> {
        self.0.edit(edit, options)
    }

    /// Tags the newest version, returns it, and closes the business time before a bound. With a
    /// lock, later commits that reach into that time are refused.
    pub fn close_period(
        &self,
        name: &str,
        before: BusinessTime,
        is_locked: bool,
    ) -> Result<Version> {
        self.0.close_period(name, before, is_locked, None)
    }

    /// Opens a closed period again. Its tag stays.
    pub fn reopen_period(&self, name: &str, reason: &str) -> Result<Version> {
        self.0.reopen_period(name, reason)
    }

    /// Imports a file of any format that `reprise import` reads, in one commit. A bad row fails it all.
    /// `name` stands for the file in messages and in `system.versions`.
    pub fn import(
        &self,
        name: &str,
        input: impl Read + Send + 'static,
        options: &ImportOptions,
    ) -> Result<Imported> {
        self.0.import(name, input, options)
    }

    /// Imports as [`Self::import`] does, but leaves bad rows out and writes them to `rejects` as
    /// JSON Lines, with the keys `file`, `line`, `error` and `row`.
    pub fn import_with_rejects(
        &self,
        name: &str,
        input: impl Read + Send + 'static,
        options: &ImportOptions,
        rejects: &mut dyn Write,
    ) -> Result<Imported> {
        self.0.import_with_rejects(name, input, options, rejects)
    }

    /// Registers the Protobuf types of a `FileDescriptorSet`. From then on their payloads have
    /// fields, those that are stored too. A schema may only add to the ones before.
    pub fn add_schema(&self, descriptor_set: &[u8]) -> Result<Registered> {
        self.0.add_schema(descriptor_set)
    }

    /// Runs SQL, and returns the result of its last statement.
    pub fn query(&self, sql: &str) -> Result<Rows> {
        self.0.query(sql)
    }

    /// Runs SQL as [`Self::query`] does, at a moment, in a zone or with parameters.
    pub fn query_with(&self, sql: &str, options: &QueryOptions) -> Result<Rows> {
        self.0.query_with(sql, options)
    }

    /// Returns one entity's row of its entity table, or no row if it did not exist at that moment.
    /// An entity that never had an event is an error.
    pub fn state(
        &self,
        entity_type: &str,
        entity_id: &str,
        options: &QueryOptions,
    ) -> Result<Rows> {
        self.0.state(entity_type, entity_id, options)
    }

    /// Returns one entity's rows of `history.<type>`, in entity order. An entity that never had an
    /// event is an error.
    pub fn history(
        &self,
        entity_type: &str,
        entity_id: &str,
        options: &QueryOptions,
    ) -> Result<Rows> {
        self.0.history(entity_type, entity_id, options)
    }

    /// Returns one entity's whole events, in entity order. An entity that never had an event is an
    /// error.
    pub fn events_of(
        &self,
        entity_type: &str,
        entity_id: &str,
        options: &QueryOptions,
    ) -> Result<impl Iterator<Item = Result<StoredEvent>> + Send + use<>> {
        self.0.events_of(entity_type, entity_id, options)
    }

    /// Returns the newest version.
    pub fn version(&self) -> Result<Version> {
        self.0.version()
    }

    /// Returns the zone that `ALTER STORE` has set, or UTC.
    pub fn timezone(&self) -> Result<Zone> {
        self.0.timezone()
    }

    /// Subscribes to the events after a position. `Position(0)` gives them all.
    pub fn subscribe(&self, after: Position) -> Result<Subscription> {
        self.0.subscribe(after)
    }

    /// Subscribes to the events after an earlier subscription's cursor.
    pub fn resume(&self, cursor: Cursor) -> Result<Subscription> {
        self.0.resume(cursor)
    }

    /// Starts a replay. Later commits do not change it. It leaves out events with the tags
    /// `replay.skip` and `replay.dependency`, and follows `replay.speed`.
    pub fn replay(&self, options: &ReplayOptions) -> Result<Replay> {
        self.0.replay(options)
    }

    /// Says what a replay would send, and how long it would take.
    pub fn summarise_replay(&self, options: &ReplayOptions) -> Result<Summary> {
        self.0.summarise_replay(options)
    }

    /// Brings every view up to date and saves its state. Reading a view gives its newest rows without
    /// this, but then has the work to do. Returns a message for each view that has failed.
    pub fn refresh_views(&self) -> Result<Vec<String>> {
        self.0.refresh_views()
    }

    /// Logs the present record time. While no event comes, only this moves the views' idle time-outs
    /// and closes their windows of record time.
    pub fn tick(&self) -> Result<Version> {
        self.0.tick()
    }

    /// Says what [`Self::erase`] would remove.
    pub fn preview_erasure(&self, erasure: &Erasure) -> Result<Erased> {
        self.0.preview_erasure(erasure)
    }

    /// Removes events from every version, for good, and their bytes from the store's files and its
    /// remote archive. A stub of each stays in `system.erased`. Backups are not changed.
    pub fn erase(&self, erasure: &Erasure) -> Result<Erased> {
        self.0.erase(erasure)
    }

    /// Archives the log and does the given work. No answer at any version changes, unless a
    /// retention has been set. It also brings the remote archive up to date, if the store has one.
    pub fn maintain(&self, work: &Maintenance) -> Result<Maintained> {
        self.0.maintain(work)
    }

    /// Verifies every checksum, the positions, the id index and the Iceberg metadata. It changes nothing.
    pub fn check(&self) -> Result<Checked> {
        self.0.check()
    }

    /// Checks as [`Self::check`] does. The options can also have it compare the views with rebuilt
    /// ones, and repair damaged caches.
    pub fn check_with(&self, options: &CheckOptions) -> Result<Checked> {
        self.0.check_with(options)
    }

    /// Copies the newest version to a folder while writers go on. If the folder holds an earlier
    /// backup of this store, only what is new is copied.
    pub fn backup(&self, to: impl AsRef<Path>) -> Result<Copied> {
        self.0.backup(to)
    }

    /// Makes a new store in an empty folder from this backup.
    pub fn restore(&self, to: impl AsRef<Path>) -> Result<Copied> {
        self.0.restore(to)
    }
}

impl std::fmt::Debug for Database {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Database").field(&self.0.folder()).finish()
    }
}
