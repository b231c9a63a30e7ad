//! Runs queries on a runtime of their own, so that the caller needs none and may have any.

use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use arrow::array::RecordBatch;
use crossbeam_channel::{after, never, select};
use datafusion::execution::SendableRecordBatchStream;
use futures::StreamExt;
use reprise_model::{Error, Result, StoredEvent};
use reprise_query::from_engine;
use reprise_query::supervise::{RequestLimits, Running, batch_bytes};
use tokio::runtime::{Builder, Runtime};

/// Threads need a large stack, since the planner recurses as deep as a statement has operators.
pub const STACK_BYTES: usize = 256 << 20;
const PAGE_ROWS: usize = 1024;
const PAGE_BYTES: usize = 1 << 20;

/// A runtime for queries, which starts its threads on first use.
#[derive(Default)]
pub struct Tasks(OnceLock<Result<Runtime>>);

/// The limits of one statement: its time-out, and the request that may cancel it.
#[derive(Clone)]
pub struct Budget {
    /// The statement may work for this long. Waiting for its reader does not count.
    limit: Option<Duration>,
    spent: Duration,
    running: Arc<Running>,
}

impl Budget {
    pub fn new(running: Arc<Running>, limit: Option<Duration>) -> Self {
        Self { limit, spent: Duration::ZERO, running }
    }
}

impl Tasks {
    /// Runs work that has no limits, and that nobody can stop.
    pub fn run<T: Send + 'static>(
        &self,
        task: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Result<T> {
        self.run_within(&mut Budget::new(RequestLimits::default().start(None), None), task)
    }

    pub fn run_within<T: Send + 'static>(
        &self,
        budget: &mut Budget,
        task: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Result<T> {
        let start = || {
            Builder::new_multi_thread()
                .enable_all()
                .thread_stack_size(STACK_BYTES)
                .build()
                .map_err(Error::unavailable)
        };
        let runtime = self.0.get_or_init(start).as_ref().map_err(Error::clone)?;
        let running = &budget.running;
        running.check()?;
        let (sender, receiver) = crossbeam_channel::bounded(1);
        let started = Instant::now();
        let task = running.clone().scope(task);
        let spawned = runtime.spawn(async move { drop(sender.send(task.await)) });
        let limit = budget.limit.unwrap_or_default();
        let expired =
            budget.limit.map_or_else(never, |limit| after(limit.saturating_sub(budget.spent)));
        let done = select! {
            recv(receiver) -> done => done.ok(),
            recv(running.stop_channel()) -> _ => None,
            recv(expired) -> _ => {
                running.stop(Error::too_large(format!("the query took longer than its limit of {limit:?}")));
                None
            }
        };
        spawned.abort();
        budget.spent += started.elapsed();
        // A stop may also have made the work fail, and is the better reason.
        running.check()?;
        done.unwrap_or_else(|| Err(Error::bug("the query engine stopped")))
    }
}

impl Drop for Tasks {
    fn drop(&mut self) {
        if let Some(Ok(runtime)) = self.0.take() {
            runtime.shutdown_background();
        }
    }
}

/// A stream of batches as a blocking iterator. It ends after its first error.
pub struct Batches {
    tasks: Arc<Tasks>,
    /// These are dropped at the stream's end, so that `system.queries` no longer lists the query.
    unread: Option<(SendableRecordBatchStream, Budget)>,
}

impl Batches {
    pub fn new(tasks: &Arc<Tasks>, budget: Budget, stream: SendableRecordBatchStream) -> Self {
        Self { tasks: tasks.clone(), unread: Some((stream, budget)) }
    }

    /// Cuts the batches into pages that are small enough to be turned into values.
    pub fn pages(mut self) -> impl Iterator<Item = Result<RecordBatch>> + Send {
        let mut rest: Option<RecordBatch> = None;
        std::iter::from_fn(move || {
            // After a stop the rest is dropped, and asking for the next batch gives the reason.
            let is_wanted = self.unread.as_ref().is_some_and(|(_, it)| it.running.check().is_ok());
            let batch = rest.take().filter(|_| is_wanted).map(Ok).or_else(|| self.next())?;
            Some(batch.map(|batch| {
                let rows = page_rows(&batch);
                if rows < batch.num_rows() {
                    rest = Some(batch.slice(rows, batch.num_rows() - rows));
                }
                batch.slice(0, rows)
            }))
        })
    }

    /// Reads the rows as events. They must start with the columns of one.
    pub fn events(self) -> impl Iterator<Item = Result<StoredEvent>> + Send {
        self.pages().flat_map(|page| match page {
            Ok(page) => reprise_store::stored_events(&page).map(Ok).collect(),
            Err(error) => vec![Err(error)],
        })
    }
}

/// Returns how many of a batch's first rows make a page.
fn page_rows(batch: &RecordBatch) -> usize {
    let mut rows = PAGE_ROWS.min(batch.num_rows());
    while rows > 1 && batch_bytes(&batch.slice(0, rows)) > PAGE_BYTES {
        rows /= 2;
    }
    rows
}

impl Iterator for Batches {
    type Item = Result<RecordBatch>;

    fn next(&mut self) -> Option<Self::Item> {
        let (mut stream, mut budget) = self.unread.take()?;
        let next = self.tasks.run_within(&mut budget, async move {
            Ok(stream.next().await.transpose().map_err(from_engine)?.map(|batch| (batch, stream)))
        });
        Some(next.transpose()?.map(|(batch, stream)| {
            self.unread = Some((stream, budget));
            batch
        }))
    }
}
