//! This module runs a plan, and runs it again in a thriftier way if memory runs out before its
//! first row.
//!
//! A join by hashing is the quicker, and only a join by sorting can spill. Large batches are the
//! quicker, and only small ones fit when rows are very wide. What fits shows only while a query runs.

use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow::array::RecordBatch;
use datafusion::common::Result;
use datafusion::common::tree_node::TreeNode;
use datafusion::error::DataFusionError;
use datafusion::execution::{SendableRecordBatchStream, SessionState, TaskContext};
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::joins::HashJoinExec;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties, execute_stream};
use datafusion::prelude::DataFrame;
use futures::{StreamExt, TryStreamExt, stream};

use crate::supervise::{Attempt, Retry, Running, metered_plan, with_checkpoints};

/// An attempt waits at most so long for the one before it to give back its memory.
const END_TIMEOUT: Duration = Duration::from_secs(1);
const POLL_INTERVAL: Duration = Duration::from_millis(2);

/// Returns the rows of a frame, within the limits of the query that this task works for.
pub async fn execute(frame: DataFrame) -> Result<SendableRecordBatchStream> {
    let running = Running::current_or_unlimited();
    let (state, mut plan) = frame.into_parts();
    if !matches!(plan, LogicalPlan::Explain(_)) {
        plan = state.analyzer().execute_and_check(plan, state.config_options(), |_, _| {})?;
    }
    let query = Execution { state, plan, running, is_reduced: false };
    let started = query.start().await?;
    let schema = started.rows.schema();
    let rows = stream::once(query.first_batch(started)).map_ok(|(first, started)| {
        let rest = stream::try_unfold(started, |mut started| async move {
            Ok(started.next().await?.map(|batch| (batch, started)))
        });
        stream::iter(first.map(Ok)).chain(rest)
    });
    Ok(Box::pin(RecordBatchStreamAdapter::new(schema, rows.try_flatten())))
}

struct Execution {
    state: SessionState,
    /// The plan's types are settled, and it is not yet optimised.
    plan: LogicalPlan,
    running: Arc<Running>,
    is_reduced: bool,
}

struct StartedAttempt {
    rows: SendableRecordBatchStream,
    /// Dropping the plan ends the attempt.
    plan: Arc<dyn ExecutionPlan>,
    attempt: Arc<Attempt>,
}

impl Execution {
    async fn start(&self) -> Result<StartedAttempt> {
        let state = &self.state;
        let attempt =
            Attempt::new(self.running.clone(), state.config().batch_size(), self.is_reduced);
        let optimized = match &self.plan {
            explain @ LogicalPlan::Explain(_) => state.optimize(explain)?,
            plan => state.optimizer().optimize(
                metered_plan(plan.clone(), &attempt)?,
                state,
                |_, _| {},
            )?,
        };
        let plan = state.query_planner().create_physical_plan(&optimized, state).await?;
        let plan = with_checkpoints(plan, &attempt)?;
        let mut task = TaskContext::from(state);
        if let Some(runtime) = attempt.runtime() {
            task = task.with_runtime(runtime);
        }
        attempt.start();
        Ok(StartedAttempt { rows: execute_stream(plan.clone(), Arc::new(task))?, plan, attempt })
    }

    /// Returns the first rows, and the attempt that has given them. It starts further attempts as
    /// needed.
    async fn first_batch(
        mut self,
        mut started: StartedAttempt,
    ) -> Result<(Option<RecordBatch>, StartedAttempt)> {
        loop {
            let first = started.next().await;
            if let Some(Retry { batch_rows }) = started.attempt.commit() {
                let config = self.state.config_mut();
                *config = std::mem::take(config).with_batch_size(batch_rows);
                self.is_reduced = true;
            } else if first.as_ref().is_err_and(is_out_of_memory) && self.could_sort(&started.plan)
            {
                self.state.config_mut().options_mut().optimizer.prefer_hash_join = false;
            } else {
                return Ok((first?, started));
            }
            drop(first);
            started.end().await;
            started = self.start().await?;
        }
    }

    fn could_sort(&self, plan: &Arc<dyn ExecutionPlan>) -> bool {
        self.state.config_options().optimizer.prefer_hash_join
            && plan.exists(|step| Ok(step.is::<HashJoinExec>())).unwrap_or(false)
    }
}

fn is_out_of_memory(error: &DataFusionError) -> bool {
    matches!(error.find_root(), DataFusionError::ResourcesExhausted(_))
}

impl StartedAttempt {
    /// Returns the next batch that has rows.
    async fn next(&mut self) -> Result<Option<RecordBatch>> {
        let mut next = self.rows.try_next().await?;
        while next.as_ref().is_some_and(|batch| batch.num_rows() == 0) {
            next = self.rows.try_next().await?;
        }
        let partitions = self.plan.output_partitioning().partition_count();
        self.attempt.note_delivered(next.as_ref(), partitions);
        Ok(next)
    }

    async fn end(self) {
        let attempt = Arc::downgrade(&self.attempt);
        drop(self);
        let since = Instant::now();
        while attempt.strong_count() > 0 && since.elapsed() < END_TIMEOUT {
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }
}
