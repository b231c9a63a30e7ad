//! This module supervises the stage of a query that a worker runs for another process.

use datafusion::common::Result;
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion_distributed::{
    DistributedExt, WorkerPlanRewriteEvent, WorkerPlanRewriteEventResponse,
};

use super::functions::bind_functions;
use super::{Attempt, Running, with_checkpoints};

/// The stage ends with the request that has brought its plan.
pub fn supervise_stage(mut state: SessionState) -> Result<SessionState> {
    let memory = Some(state.runtime_env().clone());
    let batch_rows = state.config().batch_size();
    let attempt = Attempt::within(Running::current_or_unlimited(), memory, batch_rows, false);
    // Only the caller could plan it again.
    attempt.commit();
    bind_functions(&mut state, &attempt)?;
    let runtime = attempt.runtime().unwrap_or_else(|| state.runtime_env().clone());
    let rewrite = move |event: WorkerPlanRewriteEvent<'_>| {
        with_checkpoints(event.plan, &attempt).map(WorkerPlanRewriteEventResponse::new)
    };
    Ok(SessionStateBuilder::new_from_existing(state)
        .with_runtime_env(runtime)
        .with_distributed_worker_plan_rewrite_handler(rewrite)
        .build())
}
