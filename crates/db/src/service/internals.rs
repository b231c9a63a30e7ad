//! The small things that the server and the command ask of a store.

use std::path::Path;
use std::sync::Arc;

use reprise_model::{Error, RecordTime, Result, Zone};
use reprise_query::supervise::{Caller, Running, SharedBudget};
use reprise_query::workers::{self, Workers};
use reprise_replay::Runs;
use reprise_store::{Append, IcebergTable, Receipt};
use tokio::sync::watch;
use tonic::service::Routes;

use super::Allowed;
use crate::Database;

pub trait Internals {
    /// Queues an append without waiting. Some thread has to call [`Self::commit_queued`] afterwards.
    fn enqueue(&self, append: Append, answer: impl FnOnce(Result<Receipt>) + Send + 'static);

    /// Commits one group of appends, and returns whether more are queued.
    fn commit_queued(&self) -> Result<bool>;

    /// Recovers from a crash now, rather than at the first append.
    fn prepare_writer(&self) -> Result<()>;

    /// Why the store refuses writes, if it does.
    fn write_failure(&self) -> Option<Error>;

    /// Syncs what the writer has put off.
    fn rest(&self) -> Result<()>;
    /// The same store, with commits that `system.versions` puts down to this token.
    fn with_token(self, name: &str) -> Database;
    /// Changes when a feed may have more to give.
    fn news(&self) -> watch::Receiver<()>;

    /// The same store, for one request that can be cancelled. With a text, `system.queries` lists it.
    fn for_request(&self, caller: Caller, text: Option<&str>) -> (Database, Arc<Running>);

    /// The same store, with queries that do not wait for the threads of its other handles.
    fn with_own_threads(self) -> Database;

    /// The same store, with so many bytes for what queries and subscriptions have read ahead.
    fn with_reader_memory(self, bytes: u64) -> Database;

    fn needs_ticks(&self) -> Result<bool>;

    fn sequenced_through(&self) -> Result<i64>;

    fn data_files(&self) -> Result<Vec<String>>;

    fn iceberg_tables(&self) -> Result<Vec<String>>;

    /// The location of a table's newest metadata, and its JSON.
    fn iceberg_metadata(&self, entity_type: &str, kind: IcebergTable) -> Result<(String, Vec<u8>)>;

    /// The same store, for a server: it connects only to these.
    fn with_allowed(self, allowed: Allowed) -> Database;

    fn now(&self) -> RecordTime;

    fn runs(&self) -> Runs;

    fn folder(&self) -> &Path;

    /// The given zone, or else the store's.
    fn zone_or(&self, given: Option<Zone>) -> Result<Zone>;

    /// The same store, with queries that the workers at these addresses share. `authority` is the
    /// PEM certificate that theirs are signed with, if it is not the system's.
    fn with_workers(
        self,
        addresses: &[String],
        token: &str,
        authority: Option<String>,
    ) -> Result<Database>;

    /// The service of the worker at `url`, with so many bytes for its queries. It checks no token.
    fn worker_routes(&self, url: &str, memory: u64, authority: Option<String>) -> Result<Routes>;
}

impl Internals for Database {
    fn enqueue(&self, append: Append, answer: impl FnOnce(Result<Receipt>) + Send + 'static) {
        self.writer.enqueue(append, Box::new(answer));
    }

    fn commit_queued(&self) -> Result<bool> {
        self.writer.commit_queued(&self.store)
    }

    fn prepare_writer(&self) -> Result<()> {
        self.write(|writer| writer.mend_index())?;
        self.finish_erasure().map(drop)
    }

    fn write_failure(&self) -> Option<Error> {
        self.store.write_failure()
    }

    fn rest(&self) -> Result<()> {
        self.store.rest()
    }

    fn with_token(mut self, name: &str) -> Self {
        self.store.token = name.into();
        self
    }

    fn news(&self) -> watch::Receiver<()> {
        self.news.subscribe()
    }

    fn for_request(&self, caller: Caller, text: Option<&str>) -> (Self, Arc<Running>) {
        let mut database = self.clone();
        database.terms.caller = caller;
        let running = database.terms.clone().start(text);
        database.running = Some(running.clone());
        (database, running)
    }

    fn with_own_threads(self) -> Self {
        Self { tasks: Arc::default(), ..self }
    }

    fn with_reader_memory(mut self, bytes: u64) -> Self {
        self.terms.readers = Some(SharedBudget::new(bytes as usize));
        self
    }

    fn needs_ticks(&self) -> Result<bool> {
        self.on_views(|views, snapshot| Ok(views.needs_ticks(snapshot)))
    }

    fn sequenced_through(&self) -> Result<i64> {
        Ok(self.store.snapshot()?.catalog().sequenced_through)
    }

    fn data_files(&self) -> Result<Vec<String>> {
        Ok(self.store.snapshot()?.catalog().files().map(|(_, file)| file.path.clone()).collect())
    }

    fn iceberg_tables(&self) -> Result<Vec<String>> {
        Ok(self.store.snapshot()?.iceberg_tables())
    }

    fn iceberg_metadata(&self, entity_type: &str, kind: IcebergTable) -> Result<(String, Vec<u8>)> {
        self.store.snapshot()?.iceberg_metadata(entity_type, kind)
    }

    fn with_allowed(self, allowed: Allowed) -> Self {
        Self { allowed: Some(allowed.into()), ..self }
    }

    fn now(&self) -> RecordTime {
        self.store.now()
    }

    fn runs(&self) -> Runs {
        Runs::of_store(self.folder())
    }

    fn folder(&self) -> &Path {
        self.store.path()
    }

    fn zone_or(&self, given: Option<Zone>) -> Result<Zone> {
        given.map_or_else(|| self.timezone(), Ok)
    }

    fn with_workers(
        self,
        addresses: &[String],
        token: &str,
        authority: Option<String>,
    ) -> Result<Self> {
        Ok(Self { workers: Some(Arc::new(Workers::new(addresses, token, authority)?)), ..self })
    }

    fn worker_routes(&self, url: &str, memory: u64, authority: Option<String>) -> Result<Routes> {
        workers::routes(self.store.clone(), url, memory, authority)
    }
}
