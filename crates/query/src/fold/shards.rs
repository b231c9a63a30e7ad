//! This module folds last values on all cores, without moving the events between them.
//!
//! Each entity belongs to one *shard*, by its hash. A thread that has read a batch takes each shard's
//! lock in turn, and offers it the rows that are its own. All shards point into the same arrays.

use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion::common::runtime::JoinSet;
use datafusion::common::{Result, internal_datafusion_err};
use datafusion::execution::TaskContext;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};
use futures::TryStreamExt;
use parking_lot::Mutex;

use super::entities::PickedRows;
use super::spilling::SpillingFold;
use super::{FoldPlan, Keys};

/// There is one shard for each partition of the input, until a partition of the output takes it.
pub struct Shards(Vec<Mutex<Option<SpillingFold>>>);

impl Shards {
    /// Reads the whole input.
    pub async fn fill(
        plan: Arc<FoldPlan>,
        input: Arc<dyn ExecutionPlan>,
        context: Arc<TaskContext>,
    ) -> Result<Arc<Self>> {
        let partitions = input.output_partitioning().partition_count();
        let shard =
            |_| Mutex::new(Some(SpillingFold::new(plan.clone(), input.schema(), context.clone())));
        let shards = Arc::new(Self((0..partitions).map(shard).collect()));
        let mut readers = JoinSet::<Result<()>>::new();
        for partition in 0..partitions {
            let mut events = input.execute(partition, context.clone())?;
            let shards = shards.clone();
            readers.spawn(async move {
                while let Some(events) = events.try_next().await? {
                    shards.add(&events)?;
                }
                Ok(())
            });
        }
        while let Some(read) = readers.join_next().await {
            read.map_err(|error| internal_datafusion_err!("a thread of the fold died: {error}"))??;
        }
        Ok(shards)
    }

    fn add(&self, events: &RecordBatch) -> Result<()> {
        let parts = PickedRows::split(Keys::of(events).entity_ids, self.0.len());
        let mut waiting: Vec<_> = self.0.iter().zip(&parts).collect();
        while !waiting.is_empty() {
            let next = waiting.iter().position(|(shard, _)| !shard.is_locked()).unwrap_or(0);
            let (shard, picked) = waiting.swap_remove(next);
            if let Some(fold) = &mut *shard.lock() {
                fold.add_events(events, picked, self.0.len())?;
            }
        }
        Ok(())
    }

    pub fn take(&self, partition: usize) -> Result<SpillingFold> {
        let shard = self.0[partition].lock().take();
        shard.ok_or_else(|| internal_datafusion_err!("a partition of the fold was read twice"))
    }
}
