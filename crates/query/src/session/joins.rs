//! A join by hashing is the quicker, and only a join by sorting can spill. Which one fits shows
//! only while it runs, but before its first row.

use std::sync::Arc;

use datafusion::common::tree_node::TreeNode;
use datafusion::error::DataFusionError;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::joins::HashJoinExec;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{ExecutionPlan, execute_stream};
use datafusion::prelude::DataFrame;
use futures::{StreamExt, TryStreamExt, stream};

pub fn hashes(plan: &Arc<dyn ExecutionPlan>) -> bool {
    plan.exists(|step| Ok(step.is::<HashJoinExec>())).unwrap_or(false)
}

/// The rows of `frame`, which starts again with sorting joins if memory runs out before the first.
pub fn sorting_if_too_large(
    mut rows: SendableRecordBatchStream,
    frame: DataFrame,
    task: Arc<TaskContext>,
) -> SendableRecordBatchStream {
    let schema = rows.schema();
    let chosen = async move {
        match rows.next().await {
            Some(Err(error))
                if matches!(error.find_root(), DataFusionError::ResourcesExhausted(_)) =>
            {
                drop(rows);
                let (mut state, logical) = frame.into_parts();
                state.config_mut().options_mut().optimizer.prefer_hash_join = false;
                let plan = state.create_physical_plan(&logical).await?;
                execute_stream(plan, task).map(StreamExt::boxed)
            }
            first => Ok(stream::iter(first).chain(rows).boxed()),
        }
    };
    Box::pin(RecordBatchStreamAdapter::new(schema, stream::once(chosen).try_flatten()))
}
