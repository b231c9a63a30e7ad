//! Runs queries on a runtime of their own, so that the caller needs none and may have any.

use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use arrow::array::RecordBatch;
use crossbeam_channel::{Receiver, after, never, select};
use datafusion::execution::SendableRecordBatchStream;
use futures::StreamExt;
use reprise_model::{Error, ErrorKind, Result, StoredEvent};
use reprise_query::from_engine;
use tokio::runtime::{Builder, Runtime};

/// The planner recurses as deep as a statement has operators.
pub const STACK_BYTES: usize = 256 << 20;
const PAGE_ROWS: usize = 1024;

/// It starts its threads on first use.
#[derive(Default)]
pub struct Tasks(OnceLock<Result<Runtime>>);

/// What may end a query before its result does.
#[derive(Clone, Default)]
pub struct Budget {
    /// The time that it may take. Waiting for its reader does not count.
    pub limit: Option<Duration>,
    /// It ends when the other end of this is dropped.
    pub cancelled: Option<Receiver<()>>,
    spent: Duration,
}

impl Budget {
    pub fn without_limit(&self) -> Self {
        Self { limit: None, ..self.clone() }
    }
}

impl Tasks {
    pub fn run<T: Send + 'static>(
        &self,
        task: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Result<T> {
        self.run_within(&mut Budget::default(), task)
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
        let ((sender, receiver), started) = (crossbeam_channel::bounded(1), Instant::now());
        let running = runtime.spawn(async move { drop(sender.send(task.await)) });
        let limit = budget.limit.unwrap_or_default();
        let expired =
            budget.limit.map_or_else(never, |limit| after(limit.saturating_sub(budget.spent)));
        let done = select! {
            recv(receiver) -> done => done.unwrap_or_else(|_| Err(Error::bug("the query engine stopped"))),
            recv(expired) -> _ => Err(Error::too_large(format!("the query took longer than its limit of {limit:?}"))),
            recv(budget.cancelled.as_ref().unwrap_or(&never())) -> _ => Err(Error::new(ErrorKind::Cancelled, "the query was cancelled")),
        };
        running.abort();
        budget.spent += started.elapsed();
        done
    }
}

impl Drop for Tasks {
    fn drop(&mut self) {
        self.0.take().into_iter().flatten().for_each(Runtime::shutdown_background);
    }
}

/// A stream of batches as a blocking iterator. It ends after its first error.
pub struct Batches {
    tasks: Arc<Tasks>,
    budget: Budget,
    stream: Option<SendableRecordBatchStream>,
}

impl Batches {
    pub fn new(tasks: &Arc<Tasks>, budget: Budget, stream: SendableRecordBatchStream) -> Self {
        Self { tasks: tasks.clone(), budget, stream: Some(stream) }
    }

    /// The same rows, few enough at a time to be turned into values.
    pub fn pages(self) -> impl Iterator<Item = Result<RecordBatch>> + Send {
        self.flat_map(|batch| match batch {
            Ok(batch) => (0..batch.num_rows())
                .step_by(PAGE_ROWS)
                .map(|start| Ok(batch.slice(start, PAGE_ROWS.min(batch.num_rows() - start))))
                .collect(),
            Err(error) => vec![Err(error)],
        })
    }

    /// The rows as events, if they start with the columns of one.
    pub fn events(self) -> impl Iterator<Item = Result<StoredEvent>> + Send {
        self.pages().flat_map(|page| match page {
            Ok(page) => reprise_store::stored_events(&page).map(Ok).collect(),
            Err(error) => vec![Err(error)],
        })
    }
}

impl Iterator for Batches {
    type Item = Result<RecordBatch>;

    fn next(&mut self) -> Option<Self::Item> {
        let mut stream = self.stream.take()?;
        let next = self.tasks.run_within(&mut self.budget, async move {
            Ok(stream.next().await.transpose().map_err(from_engine)?.map(|batch| (batch, stream)))
        });
        Some(next.transpose()?.map(|(batch, stream)| {
            self.stream = Some(stream);
            batch
        }))
    }
}
