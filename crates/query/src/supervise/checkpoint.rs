//! A checkpoint wraps every operator, and the operator's batches pass through it.
//!
//! It takes the operator's place and shows its name, its children and its metrics. So a plan keeps
//! its shape, for `EXPLAIN ANALYZE` and for the library that runs stages on workers.

use std::any::Any;
use std::fmt;
use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow::array::RecordBatch;
use datafusion::common::Result;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::metrics::MetricsSet;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};
use futures::{TryStreamExt, future, stream};
use tokio::task::block_in_place;

use super::demand::{Demand, Meter, is_window};
use super::exchange::Exchange;
use super::functions::forget_results;
use super::sizes::batch_bytes;
use super::window_memory::WindowMemory;
use super::{Attempt, joins};
use crate::tables::ScanExec;

/// After so long an operator lets other queries have its thread.
const TIME_SLICE: Duration = Duration::from_millis(20);

/// This ends an attempt when it is dropped.
#[derive(Debug)]
struct EndOnDrop(Arc<Attempt>);

impl Drop for EndOnDrop {
    fn drop(&mut self) {
        self.0.end();
    }
}

/// Wraps every operator. The attempt ends when the plan that this returns is dropped.
pub fn with_checkpoints(
    plan: Arc<dyn ExecutionPlan>,
    attempt: &Arc<Attempt>,
) -> Result<Arc<dyn ExecutionPlan>> {
    let mut root = Checkpoint::around(plan, Arc::new(Demand::of_client()), attempt)?;
    root._end_on_drop = Some(Arc::new(EndOnDrop(attempt.clone())));
    Ok(Arc::new(root))
}

#[derive(Clone, Debug)]
struct Checkpoint {
    inner: Arc<dyn ExecutionPlan>,
    /// This is the demand of the operator that takes its batches.
    demand: Arc<Demand>,
    /// These are the operator's queues, if it is a repartition.
    exchange: Option<Arc<Exchange>>,
    attempt: Arc<Attempt>,
    /// This tells whether the operator may work for long without giving a batch.
    blocks: bool,
    _end_on_drop: Option<Arc<EndOnDrop>>,
}

impl Checkpoint {
    fn around(
        plan: Arc<dyn ExecutionPlan>,
        demand: Arc<Demand>,
        attempt: &Arc<Attempt>,
    ) -> Result<Self> {
        let own =
            Arc::new(if attempt.is_limited() { Demand::of(&plan)? } else { Demand::default() });
        let stoppable = joins::stoppable(&plan, attempt)?;
        let blocks = stoppable.is_some() || is_window(&plan);
        let plan = stoppable.unwrap_or(plan);
        let mut children: Vec<Arc<dyn ExecutionPlan>> = Vec::new();
        for child in plan.children() {
            children.push(Arc::new(Self::around(child.clone(), own.clone(), attempt)?));
        }
        let inner = replace_children_if_necessary(plan, children)?;
        let exchange = own.exchange().cloned();
        Ok(Self { inner, demand, exchange, attempt: attempt.clone(), blocks, _end_on_drop: None })
    }

    fn with(&self, inner: Arc<dyn ExecutionPlan>) -> Arc<dyn ExecutionPlan> {
        Arc::new(Self { inner, ..self.clone() })
    }
}

impl DisplayAs for Checkpoint {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.inner.fmt_as(format, f)
    }
}

impl ExecutionPlan for Checkpoint {
    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let scan = self.inner.downcast_ref::<ScanExec>();
        if let Some(exchange) = &self.exchange {
            let partitions = self.properties().partitioning.partition_count();
            exchange.open(partitions, self.attempt.batch_rows);
        }
        let checked = CheckedStream {
            exchange: self.exchange.clone(),
            input: self.inner.execute(partition, context)?,
            attempt: self.attempt.clone(),
            meter: self.attempt.is_limited().then(|| Meter::new(&self.demand, &self.attempt)),
            window_memory: is_window(&self.inner).then(|| WindowMemory::new(&self.attempt)),
            blocks: self.blocks,
            is_large_scan: scan.is_some_and(ScanExec::is_large),
            scanned: 0,
            current: None,
            used_up: None,
            yielded_at: Instant::now(),
        };
        let batches = stream::try_unfold(checked, |mut checked| async move {
            Ok(checked.next().await?.map(|batch| (batch, checked)))
        });
        // Some operators poll their input again after its end.
        let batches = futures::StreamExt::fuse(batches);
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches)))
    }

    fn name(&self) -> &str {
        self.inner.name()
    }

    fn downcast_delegate(&self) -> Option<&dyn ExecutionPlan> {
        Some(&*self.inner)
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.inner.properties()
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        self.inner.children()
    }

    fn apply_expressions(
        &self,
        visit: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        self.inner.apply_expressions(visit)
    }

    fn with_new_children(
        self: Arc<Self>,
        children: Vec<Arc<dyn ExecutionPlan>>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(self.with(replace_children_if_necessary(self.inner.clone(), children)?))
    }

    fn reset_state(self: Arc<Self>) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(self.with(self.inner.clone().reset_state()?))
    }

    fn with_new_state(&self, state: Arc<dyn Any + Send + Sync>) -> Option<Arc<dyn ExecutionPlan>> {
        Some(self.with(self.inner.with_new_state(state)?))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        self.inner.metrics()
    }
}

/// This is one stream of batches on its way through a checkpoint.
struct CheckedStream {
    input: SendableRecordBatchStream,
    attempt: Arc<Attempt>,
    meter: Option<Meter>,
    exchange: Option<Arc<Exchange>>,
    window_memory: Option<Arc<WindowMemory>>,
    blocks: bool,
    is_large_scan: bool,
    /// This counts the bytes of the last batch of a large scan.
    scanned: usize,
    /// This has a batch that is passed on in parts, and how many of its rows have gone.
    current: Option<(RecordBatch, usize)>,
    /// This counts the rows of a batch that has gone whole. Its memory counts until the next is
    /// asked for.
    used_up: Option<usize>,
    yielded_at: Instant,
}

impl CheckedStream {
    async fn next(&mut self) -> Result<Option<RecordBatch>> {
        if let Some(rows) = self.used_up.take() {
            if let Some(window_memory) = &self.window_memory {
                window_memory.release(rows)?;
            }
            self.note_scanned(0);
        }
        self.wait_for_turn().await;
        self.attempt.check()?;
        let (batch, passed) = match self.current.take() {
            Some(current) => current,
            None => match self.read().await? {
                Some(batch) => {
                    if let Some(exchange) = &self.exchange {
                        exchange.take(batch.num_rows());
                    }
                    if self.is_large_scan {
                        self.note_scanned(batch_bytes(&batch));
                    }
                    (batch, 0)
                }
                None => return Ok(None),
            },
        };
        forget_results();
        let most_rows = self.meter.as_mut().map_or(usize::MAX, Meter::most_rows);
        let rows = most_rows.min(batch.num_rows() - passed);
        let is_last = passed + rows == batch.num_rows();
        self.used_up = is_last.then_some(batch.num_rows());
        self.current = (!is_last).then(|| (batch.clone(), passed + rows));
        let part = if rows == batch.num_rows() { batch } else { batch.slice(passed, rows) };
        if let Some(meter) = &mut self.meter {
            meter.reserve_for(&part)?;
        }
        Ok(Some(part))
    }

    async fn wait_for_turn(&mut self) {
        if self.yielded_at.elapsed() > TIME_SLICE {
            tokio::task::yield_now().await;
            self.yielded_at = Instant::now();
        }
        if let Some(meter) = &self.meter {
            meter.wait_for_room().await;
        }
        if self.is_large_scan {
            self.attempt.running.admit().await;
        }
    }

    async fn read(&mut self) -> Result<Option<RecordBatch>> {
        let mut reading = pin!(async {
            match self.window_memory.clone() {
                Some(window_memory) => window_memory.scope(self.input.try_next()).await,
                None => self.input.try_next().await,
            }
        });
        let batch = future::poll_fn(|context| match self.blocks {
            // Another thread takes over the tasks that would wait behind this one.
            true => block_in_place(|| reading.as_mut().poll(context)),
            false => reading.as_mut().poll(context),
        });
        batch.await
    }

    fn note_scanned(&mut self, bytes: usize) {
        if self.is_large_scan {
            self.attempt.running.note_scanned(self.scanned, bytes);
            self.scanned = bytes;
        }
    }
}

impl Drop for CheckedStream {
    fn drop(&mut self) {
        self.note_scanned(0);
        if let Some(exchange) = &self.exchange {
            exchange.close();
        }
    }
}
