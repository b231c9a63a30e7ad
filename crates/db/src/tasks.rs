//! Runs queries on a runtime of their own, so that the caller needs none and may have any.

use std::sync::{Arc, OnceLock};

use arrow::array::RecordBatch;
use datafusion::execution::SendableRecordBatchStream;
use futures::StreamExt;
use reprise_model::{Error, ErrorKind, Result};
use reprise_query::from_engine;
use tokio::runtime::{Builder, Runtime};

/// The planner recurses as deep as a statement has operators.
const STACK_BYTES: usize = 256 << 20;

/// It starts its threads on first use.
#[derive(Default)]
pub struct Tasks(OnceLock<Result<Runtime>>);

impl Tasks {
    pub fn run<T: Send + 'static>(
        &self,
        task: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Result<T> {
        let start = || {
            Builder::new_multi_thread()
                .thread_stack_size(STACK_BYTES)
                .build()
                .map_err(|error| Error::new(ErrorKind::Unavailable, error))
        };
        let (sender, receiver) = crossbeam_channel::bounded(1);
        self.0
            .get_or_init(start)
            .as_ref()
            .map_err(Error::clone)?
            .spawn(async move { drop(sender.send(task.await)) });
        receiver.recv().map_err(|_| Error::bug("the query engine stopped"))?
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
    stream: Option<SendableRecordBatchStream>,
}

impl Batches {
    pub fn new(tasks: &Arc<Tasks>, stream: SendableRecordBatchStream) -> Self {
        Self { tasks: tasks.clone(), stream: Some(stream) }
    }
}

impl Iterator for Batches {
    type Item = Result<RecordBatch>;

    fn next(&mut self) -> Option<Self::Item> {
        let mut stream = self.stream.take()?;
        let next = self.tasks.run(async move {
            Ok(stream.next().await.transpose().map_err(from_engine)?.map(|batch| (batch, stream)))
        });
        Some(next.transpose()?.map(|(batch, stream)| {
            self.stream = Some(stream);
            batch
        }))
    }
}
