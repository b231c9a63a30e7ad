//! The calls that a server needs and the library does not.
//!
//! A server opens one engine, and derives a handle from it for each request. The handle carries the
//! request's token, its limits and the targets that it may connect to. A server also queues
//! appends, so that one sync serves many clients.

use std::fmt::Display;
use std::path::Path;
use std::sync::Arc;

use reprise_model::names::quote;
use reprise_model::{Error, ErrorKind, RecordTime, Result, Zone};
use reprise_query::supervise::{Caller, Running, SharedBudget};
use reprise_query::workers::{self, Workers};
use reprise_remote::mirror::rocksdb_folder;
use reprise_remote::{Address, Location, Webhook};
use reprise_replay::{Runs, Url};
use reprise_store::{Append, IcebergTable, Receipt};
use tokio::sync::watch;
use tonic::service::Routes;

use crate::{Allowed, Engine};

impl Engine {
    /// Queues an append without waiting. Some thread has to call [`Self::commit_queued`] afterwards.
    pub fn enqueue(&self, append: Append, answer: impl FnOnce(Result<Receipt>) + Send + 'static) {
        assert!(self.branch_id().is_none(), "only the main line has a queue");
        self.writer.enqueue(append, Box::new(answer));
    }

    /// Commits an append, and waits for that.
    pub fn commit(&self, append: Append) -> Result<Receipt> {
        self.writer.append(&self.store, append)
    }

    /// Commits one group of appends, and returns whether more are queued.
    pub fn commit_queued(&self) -> Result<bool> {
        self.writer.commit_queued(&self.store)
    }

    /// Recovers from a crash now, rather than at the first append.
    pub fn prepare_writer(&self) -> Result<()> {
        self.write(|writer| writer.repair_index())?;
        // Readers of the Iceberg tables can wait for the next maintenance, which reports what is
        // wrong.
        let _ = self.store.publish_if_missing();
        self.finish_erasure().map(drop)
    }

    /// Returns the reason why the store refuses writes, if it does.
    pub fn write_failure(&self) -> Option<Error> {
        self.store.write_failure()
    }

    /// Syncs what the writer has put off.
    pub fn rest(&self) -> Result<()> {
        self.store.rest()
    }

    /// Returns a handle whose commits `system.versions` attributes to this token.
    pub fn with_token(mut self, name: &str) -> Self {
        self.store.token = name.into();
        self
    }

    /// Returns a channel that changes whenever a feed may have more to give.
    pub fn news(&self) -> watch::Receiver<()> {
        self.news.subscribe()
    }

    /// Returns a handle for one request, which can be cancelled. If the request has a text,
    /// `system.queries` lists it.
    pub fn for_request(&self, caller: Caller, text: Option<&str>) -> (Self, Arc<Running>) {
        let mut engine = self.clone();
        engine.limits.caller = caller;
        let running = engine.limits.clone().start(text);
        engine.running = Some(running.clone());
        (engine, running)
    }

    /// Returns a handle whose queries do not wait for the threads of other handles.
    pub fn with_own_threads(self) -> Self {
        Self { tasks: Arc::default(), ..self }
    }

    /// Returns a handle whose queries and subscriptions together read ahead at most `bytes`.
    pub fn with_reader_memory(mut self, bytes: u64) -> Self {
        self.limits.readers = Some(SharedBudget::new(bytes as usize));
        self
    }

    pub fn needs_ticks(&self) -> Result<bool> {
        self.on_views(|views, snapshot| Ok(views.needs_ticks(snapshot)))
    }

    pub fn sequenced_through(&self) -> Result<i64> {
        Ok(self.store.snapshot()?.catalog().sequenced_through)
    }

    pub fn data_files(&self) -> Result<Vec<String>> {
        Ok(self.store.snapshot()?.catalog().files().map(|(_, file)| file.path.clone()).collect())
    }

    pub fn iceberg_tables(&self) -> Result<Vec<String>> {
        let snapshot = self.visible_snapshot()?;
        let mut tables = snapshot.iceberg_tables();
        tables.retain(|name| snapshot.catalog().tables[name].hidden.is_empty());
        Ok(tables)
    }

    /// Returns the location of an Iceberg table's newest metadata, and its JSON.
    pub fn iceberg_metadata(
        &self,
        entity_type: &str,
        kind: IcebergTable,
    ) -> Result<(String, Vec<u8>)> {
        if let Some(restriction) = &self.restriction {
            restriction.require(entity_type)?;
        }
        let snapshot = self.visible_snapshot()?;
        if !snapshot.table(entity_type)?.1.hidden.is_empty() {
            // Other engines read the files themselves, and those have every field.
            let message = format!(
                "fields of {} are hidden from this token, and its files hold them. Query it through the server",
                quote(entity_type)
            );
            return Err(Error::new(ErrorKind::Forbidden, message));
        }
        snapshot.iceberg_metadata(entity_type, kind)
    }

    /// Returns a server's handle, which connects only to the allowed targets.
    pub fn with_allowed(self, allowed: Allowed) -> Self {
        Self { allowed: Some(allowed.into()), ..self }
    }

    pub fn now(&self) -> RecordTime {
        self.store.clock().now()
    }

    pub fn runs(&self) -> Runs {
        Runs::of_store(self.folder())
    }

    pub fn folder(&self) -> &Path {
        self.store.path()
    }

    /// Returns the given zone, or else the store's.
    pub fn zone_or(&self, given: Option<Zone>) -> Result<Zone> {
        given.map_or_else(|| self.timezone(), Ok)
    }

    /// Returns a handle that shares its queries among the workers at these addresses. `authority`
    /// is the PEM certificate that signs the workers' certificates, if the system does not know it.
    pub fn with_workers(
        self,
        addresses: &[String],
        token: &str,
        authority: Option<String>,
    ) -> Result<Self> {
        Ok(Self { workers: Some(Arc::new(Workers::new(addresses, token, authority)?)), ..self })
    }

    /// Returns the routes of the worker at `url`, whose queries get `memory` bytes. The routes
    /// check no token.
    pub fn worker_routes(
        &self,
        url: &str,
        memory: u64,
        authority: Option<String>,
    ) -> Result<Routes> {
        workers::routes(self.store.clone(), url, memory, authority)
    }
}

impl Engine {
    /// Fails unless this handle may connect to the URL of a source or a sink.
    pub(crate) fn check_allowed(&self, url: &str) -> Result<()> {
        if let Some(webhook) = Webhook::of(url)? {
            let target: Url = webhook.target().parse()?;
            let is_allowed = |allowed: &Allowed| allowed.urls.iter().any(|it| target.is_within(it));
            return self.require(&webhook.origin(), is_allowed);
        } else if let Some(folder) = rocksdb_folder(url)? {
            self.allowed_location(&folder.to_string())?;
            return Ok(());
        }
        let address: Address = url.parse()?;
        self.require(&address, |allowed| allowed.addresses.iter().any(|it| address.is_within(it)))
    }

    pub(crate) fn allowed_location(&self, given: &str) -> Result<Location> {
        let location = Location::given(given)?;
        let holds_it = |folder: &Location| location.within(folder).is_some();
        self.require(&location, |allowed| allowed.locations.iter().any(holds_it))?;
        Ok(location)
    }

    fn require(&self, url: &dyn Display, is_among: impl Fn(&Allowed) -> bool) -> Result<()> {
        if self.allowed.as_deref().is_none_or(is_among) {
            return Ok(());
        }
        let message =
            format!("the server may not connect to {url}. Start it with --allow-target {url}");
        Err(Error::new(ErrorKind::Forbidden, message))
    }
}
