//! What all three protocols share: the store, and the bounds on the work that they give it.

use std::sync::Arc;
use std::time::Duration;

use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, future, stream};
use reprise_db::service::{Internals, Scope, Script, acknowledge, next_page};
use reprise_db::{ColumnType, Database, QueryOptions, Rows, StoredEvent, Value};
use reprise_model::{Error, ErrorKind, Result, limits, proto};
use tokio::runtime::Handle;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use tokio::time::timeout;
use tokio_stream::wrappers::ReceiverStream;
use tokio_util::sync::CancellationToken;

use crate::access::{Access, Grant};
use crate::append::Appender;
use crate::metrics::Metrics;

const WAIT_FOR_TURN: Duration = Duration::from_secs(30);
/// A result that nobody reads holds memory and files.
pub const STALL: Duration = Duration::from_secs(300);

pub type Items<T> = BoxStream<'static, Result<T>>;
/// Hands on one item, and waits while the reader is behind.
pub type Give<T> = Arc<dyn Fn(T) -> Result<()> + Send + Sync>;

pub struct Service {
    pub database: Database,
    pub access: Access,
    pub appender: Appender,
    pub metrics: Arc<Metrics>,
    pub stopping: CancellationToken,
    pub body_budget: Semaphore,
    queries: Arc<Semaphore>,
    streams: Arc<Semaphore>,
}

/// A result whose first rows are known to have no error.
pub struct Table {
    pub columns: Vec<String>,
    pub types: Vec<ColumnType>,
    pub notices: Vec<String>,
    pub pages: Items<Vec<Vec<Value>>>,
}

enum Part {
    Head(Vec<String>, Vec<ColumnType>, Vec<String>),
    Rows(Vec<Vec<Value>>),
}

pub fn shutting_down() -> Error {
    Error::unavailable("the server is shutting down")
}

pub async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(Error::bug)?
}

pub fn query_options(moment: proto::Moment) -> Result<QueryOptions> {
    let (given, mut options) =
        (|text: String| Some(text).filter(|text| !text.is_empty()), QueryOptions::default());
    options.timezone = given(moment.timezone).map(|zone| zone.parse()).transpose()?;
    (options.at, options.known_at) = (given(moment.at), given(moment.known_at));
    Ok(options)
}

impl Service {
    pub fn new(
        database: Database,
        access: Access,
        appender: Appender,
        metrics: Arc<Metrics>,
    ) -> Self {
        Self {
            database,
            access,
            appender,
            metrics,
            stopping: CancellationToken::new(),
            body_budget: Semaphore::new(crate::body::BYTES_IN_FLIGHT),
            queries: Arc::new(Semaphore::new(limits::RUNNING_QUERIES)),
            streams: Arc::new(Semaphore::new(limits::OPEN_STREAMS)),
        }
    }

    pub fn check_ready(&self) -> Result<()> {
        if self.stopping.is_cancelled() {
            return Err(shutting_down());
        }
        self.database.write_failure().map_or(Ok(()), |error| Err(Error::unavailable(error)))
    }

    pub async fn query_turn(&self) -> Result<OwnedSemaphorePermit> {
        let turn = timeout(WAIT_FOR_TURN, self.queries.clone().acquire_owned())
            .await
            .ok()
            .and_then(Result::ok);
        turn.ok_or_else(|| {
            Error::unavailable(format!(
                "the server is busy with {} queries. Try again",
                limits::RUNNING_QUERIES
            ))
        })
    }

    pub fn stream_turn(&self) -> Result<OwnedSemaphorePermit> {
        let turn = self.streams.clone().try_acquire_owned();
        turn.map_err(|_| {
            Error::unavailable(format!(
                "the server has its limit of {} open streams",
                limits::OPEN_STREAMS
            ))
        })
    }

    /// Short work, on a thread that may block.
    pub async fn call<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Database) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let database = self.database.clone();
        blocking(move || work(&database)).await
    }

    /// Runs `work` on a thread that may block. Dropping the items cancels it.
    pub fn produce<T: Send + 'static>(
        &self,
        turn: OwnedSemaphorePermit,
        stall: Duration,
        work: impl FnOnce(&Database, Give<T>) -> Result<()> + Send + 'static,
    ) -> Items<T> {
        let ((database, cancellation), (sender, receiver)) =
            (self.database.cancellable(), mpsc::channel(1));
        // Observers may outlive the work, and must not keep the stream open.
        let (weak, runtime) = (sender.downgrade(), Handle::current());
        let give = move |item| {
            let cancelled = || Error::new(ErrorKind::Cancelled, "the result was not read in time");
            let sender = weak.upgrade().ok_or_else(cancelled)?;
            // A query's own threads report progress from within their runtime, where nothing may block on a future.
            let (done, sent) = std::sync::mpsc::channel();
            runtime.spawn(async move { done.send(sender.send_timeout(item, stall).await.is_ok()) });
            sent.recv().unwrap_or(false).then_some(()).ok_or_else(cancelled)
        };
        let running = tokio::task::spawn_blocking(move || {
            let _held = (turn, sender);
            work(&database, Arc::new(give))
        });
        let failure = stream::once(async move {
            let _held = cancellation;
            running.await.map_err(Error::bug).flatten().err().map(Err)
        });
        ReceiverStream::new(receiver).map(Ok).chain(failure.filter_map(future::ready)).boxed()
    }

    pub async fn table(
        &self,
        start: impl FnOnce(&Database) -> Result<Rows> + Send + 'static,
    ) -> Result<Table> {
        let mut parts = self.produce(self.query_turn().await?, STALL, move |database, give| {
            let mut rows = start(database)?;
            let mut page = next_page(&mut rows)?;
            give(Part::Head(
                rows.columns().to_vec(),
                rows.types().to_vec(),
                rows.notices().to_vec(),
            ))?;
            while !page.is_empty() {
                give(Part::Rows(page))?;
                page = next_page(&mut rows)?;
            }
            Ok(())
        });
        let Some(Part::Head(columns, types, notices)) = parts.try_next().await? else {
            return Err(Error::bug("a result has no head"));
        };
        let pages = parts.try_filter_map(|part| {
            future::ok(if let Part::Rows(rows) = part { Some(rows) } else { None })
        });
        Ok(Table { columns, types, notices, pages: pages.boxed() })
    }

    pub async fn query(&self, grant: Grant, sql: String, options: QueryOptions) -> Result<Table> {
        self.table(move |database| {
            grant.require(Scope::of_script(&Script::parse(&sql)?))?;
            database.query_with(&sql, &options)
        })
        .await
    }

    pub async fn state(&self, grant: Grant, entity: proto::EntityRequest) -> Result<Table> {
        grant.require(Scope::Read)?;
        let options = query_options(entity.moment.unwrap_or_default())?;
        self.table(move |database| database.state(&entity.entity_type, &entity.entity_id, &options))
            .await
    }

    pub async fn events_of(
        &self,
        grant: Grant,
        entity: proto::EntityRequest,
    ) -> Result<Items<StoredEvent>> {
        grant.require(Scope::Read)?;
        let options = query_options(entity.moment.unwrap_or_default())?;
        Ok(self.produce(self.query_turn().await?, STALL, move |database, give| {
            database
                .events_of(&entity.entity_type, &entity.entity_id, &options)?
                .try_for_each(|event| give(event?))
        }))
    }

    pub async fn acknowledge(
        &self,
        grant: Grant,
        request: proto::AcknowledgeRequest,
    ) -> Result<i64> {
        grant.require(Scope::Read)?;
        let failed =
            request.failed.into_iter().map(|failed| (failed.position, failed.error)).collect();
        self.call(move |database| acknowledge(database, &request.consumer, &request.done, failed))
            .await
    }

    pub async fn add_schema(
        &self,
        grant: Grant,
        descriptor_set: Vec<u8>,
    ) -> Result<reprise_db::Registered> {
        grant.require(Scope::Admin)?;
        self.call(move |database| database.add_schema(&descriptor_set)).await
    }
}
