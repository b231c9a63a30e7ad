//! Decides when a request may start, and runs it on a thread that may block.
//!
//! Requests wait in separate lanes, so that one kind cannot take all turns from another. Lookups also
//! have threads and memory of their own. A request that finds its lane full takes the turn of one
//! whose client has stopped reading.

use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, future, stream};
use reprise_engine::{Engine, Running, Share, SharedBudget};
use reprise_model::{Error, ErrorKind, Result, limits};
use tokio::runtime::Handle;
use tokio::sync::mpsc;
use tokio::time::timeout;
use tokio_stream::wrappers::ReceiverStream;

use crate::Config;
use crate::access::Grant;

const WAIT_FOR_TURN: Duration = Duration::from_secs(30);
/// A result that nobody reads for this long is cancelled, since it holds memory and files.
pub const STALL: Duration = Duration::from_secs(300);
/// These turns are kept for listing the running queries and cancelling them.
const SPARE_TURNS: usize = 4;
/// Readers get half as much memory as queries, but enough for a few row groups.
const LEAST_READER_MEMORY: u64 = 256 << 20;

pub type Items<T> = BoxStream<'static, Result<T>>;
/// Hands on one item, and waits while the reader is behind.
pub type Give<T> = Arc<dyn Fn(T) -> Result<()> + Send + Sync>;

/// The kind of a request.
#[derive(Clone, Copy)]
pub enum Work<'a> {
    /// `system.queries` lists the request with this text.
    Query(&'a str),
    /// The request reads one entity.
    Lookup,
    /// The request is any other work that ends by itself.
    Command,
    /// The client may read at any pace, while the server has streams to spare.
    Subscription,
    /// The work may pause for as long as it likes, as a replay does.
    Paced,
}

pub struct Lanes {
    /// This handle has the limits of clients' queries.
    pub engine: Engine,
    for_lookups: Engine,
    for_supervision: Engine,
    queries: Arc<SharedBudget>,
    spare: Arc<SharedBudget>,
    lookups: Arc<SharedBudget>,
    streams: Arc<SharedBudget>,
}

/// A request that has its turn.
pub struct Job {
    engine: Engine,
    running: Arc<Running>,
    turn: Share,
    /// The job is cancelled if its client takes nothing for this long.
    stall: Duration,
    is_evictable: bool,
}

impl Lanes {
    pub fn new(engine: &Engine, config: &Config) -> Result<Self> {
        let timed = engine.clone().with_query_timeout(config.query_timeout);
        let for_lookups =
            timed.clone().with_own_threads().with_query_memory(config.query_memory)?;
        let engine = timed
            .with_query_memory(config.query_memory)?
            .with_reader_memory(LEAST_READER_MEMORY.max(config.query_memory / 2));
        Ok(Self {
            for_supervision: engine.clone().with_own_threads(),
            engine,
            for_lookups,
            queries: SharedBudget::new(limits::RUNNING_QUERIES),
            spare: SharedBudget::new(SPARE_TURNS),
            lookups: SharedBudget::new(limits::RUNNING_QUERIES),
            streams: SharedBudget::new(limits::OPEN_STREAMS),
        })
    }

    /// Waits for a turn. A stream does not wait, and is refused if there is none.
    pub async fn admit(&self, grant: Grant, work: Work<'_>) -> Result<Job> {
        let (engine, lane) = match work {
            Work::Query(text) if supervises(text) => (&self.for_supervision, &self.spare),
            Work::Query(_) | Work::Command => (&self.engine, &self.queries),
            Work::Lookup => (&self.for_lookups, &self.lookups),
            Work::Subscription | Work::Paced => (&self.engine, &self.streams),
        };
        let text = if let Work::Query(text) = work { Some(text) } else { None };
        let (engine, running) = engine.for_request(grant.caller(), text);
        let engine =
            engine.with_token(grant.name).on_line(grant.branch).with_restriction(grant.restriction);
        let turn = lane.share(Arc::<Running>::downgrade(&running));
        let is_stream = matches!(work, Work::Subscription | Work::Paced);
        if !is_stream {
            timeout(WAIT_FOR_TURN, running.queue_for(&turn, 1)).await.map_err(|_| busy())?;
            running.check()?;
        } else if !turn.try_take(1) {
            return Err(Error::unavailable(format!(
                "the server has its limit of {} open streams",
                limits::OPEN_STREAMS
            )));
        }
        let stall = if is_stream { Duration::MAX } else { STALL };
        Ok(Job { engine, running, turn, stall, is_evictable: !matches!(work, Work::Paced) })
    }
}

/// Whether SQL looks as if it lists or cancels queries. That must work when every turn is taken.
fn supervises(sql: &str) -> bool {
    let sql = sql.to_ascii_lowercase();
    sql.contains("system.queries") || sql.contains("cancel_query")
}

fn busy() -> Error {
    Error::unavailable(format!(
        "the server is busy with {} queries. Try again",
        limits::RUNNING_QUERIES
    ))
}

impl Job {
    pub fn running(&self) -> &Running {
        &self.running
    }

    /// Runs `work` on a thread that may block. Dropping the future cancels it.
    pub async fn run<T: Send + 'static>(
        self,
        work: impl FnOnce(&Engine) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let mut items = self.produce(move |engine, give| give(work(engine)?));
        items.try_next().await?.ok_or_else(|| Error::bug("a request has no result"))
    }

    /// Runs `work` on a thread that may block. Dropping the items cancels it.
    pub fn produce<T: Send + 'static>(
        self,
        work: impl FnOnce(&Engine, Give<T>) -> Result<()> + Send + 'static,
    ) -> Items<T> {
        let Self { engine, running, turn, stall, is_evictable } = self;
        let cancellation = running.cancellation();
        let (sender, receiver) = mpsc::channel(1);
        let outlet = Arc::new(Outlet {
            sender: sender.downgrade(),
            runtime: Handle::current(),
            running: Arc::downgrade(&running),
            stall,
            is_evictable,
            failure: OnceLock::new(),
        });
        let working = tokio::task::spawn_blocking(move || {
            let _held = (turn, sender);
            let giving = outlet.clone();
            work(&engine, Arc::new(move |item| giving.give(item)))?;
            outlet.failure.get().cloned().map_or(Ok(()), Err)
        });
        let failure = stream::once(async move {
            let _held = cancellation;
            working.await.map_err(Error::bug).flatten().err().map(Err)
        });
        ReceiverStream::new(receiver).map(Ok).chain(failure.filter_map(future::ready)).boxed()
    }
}

/// Where a job's items go. Observers may outlive the work, so it keeps neither the stream open nor
/// the query listed.
struct Outlet<T> {
    sender: mpsc::WeakSender<T>,
    runtime: Handle,
    running: Weak<Running>,
    stall: Duration,
    is_evictable: bool,
    /// Once an item is lost, no later one is sent, and the stream ends with this.
    failure: OnceLock<Error>,
}

impl<T: Send + 'static> Outlet<T> {
    fn give(&self, item: T) -> Result<()> {
        if let Some(failure) = self.failure.get() {
            return Err(failure.clone());
        }
        self.send(item).map_err(|error| self.failure.get_or_init(|| error).clone())
    }

    fn send(&self, item: T) -> Result<()> {
        let (sender, running) =
            self.sender.upgrade().zip(self.running.upgrade()).ok_or_else(unread)?;
        let item = match sender.try_send(item) {
            Ok(()) => return Ok(()),
            Err(refused) => refused.into_inner(),
        };
        let stall = self.stall;
        let is_evictable = self.is_evictable;
        // A query's own threads report progress from within their runtime, where nothing may block on a future.
        let (done, sent) = std::sync::mpsc::channel();
        self.runtime.spawn(async move {
            running.set_waiting_for_client(is_evictable);
            let sent = tokio::select! {
                biased;
                sent = sender.send_timeout(item, stall) => sent.map_err(|_| unread()),
                reason = running.stopped() => Err(reason),
            };
            running.set_waiting_for_client(false);
            done.send(sent)
        });
        sent.recv().unwrap_or_else(|_| Err(unread()))
    }
}

fn unread() -> Error {
    Error::new(ErrorKind::Cancelled, "the result was not read in time")
}
