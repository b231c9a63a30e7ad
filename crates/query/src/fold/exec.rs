//! This operator runs the fold in a physical plan. It brings each entity's events together, and has
//! them sorted if the fold needs their order.

use std::fmt;
use std::sync::{Arc, OnceLock};

use arrow::array::RecordBatch;
use datafusion::common::Result;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::error::DataFusionError;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::{
    EquivalenceProperties, LexOrdering, OrderingRequirements, PhysicalExpr, PhysicalSortExpr,
};
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, Distribution, ExecutionPlan, ExecutionPlanProperties,
    Partitioning, PlanProperties,
};
use futures::future::{BoxFuture, Shared};
use futures::{FutureExt, StreamExt, TryFutureExt, TryStreamExt, stream};

use super::ordered::OrderedFold;
use super::shards::Shards;
use super::spilling::SpillingFold;
use super::{FoldPlan, KEYS, Operator};

/// This tells how all events of one entity come together.
#[derive(Clone, Copy, Debug)]
enum Split {
    /// There is one partition.
    None,
    /// DataFusion partitions the input by entity, and sorts it if need be.
    Repartition,
    Shards,
}

type SharedShards = Shared<BoxFuture<'static, Result<Arc<Shards>, Arc<DataFusionError>>>>;

#[derive(Debug)]
pub struct FoldExec {
    pub plan: Arc<FoldPlan>,
    input: Arc<dyn ExecutionPlan>,
    split: Split,
    shards: OnceLock<SharedShards>,
    properties: Arc<PlanProperties>,
}

impl FoldExec {
    /// Partitions can share shards only if they run `in_one_process`.
    pub fn new(plan: Arc<FoldPlan>, input: Arc<dyn ExecutionPlan>, in_one_process: bool) -> Self {
        let split = match input.output_partitioning().partition_count() {
            1 => Split::None,
            _ if in_one_process && !plan.needs_order() => Split::Shards,
            _ => Split::Repartition,
        };
        Self::over(plan, input, split)
    }

    fn execute_shard(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> SendableRecordBatchStream {
        let fill = || Shards::fill(self.plan.clone(), self.input.clone(), context);
        let filling = self.shards.get_or_init(|| fill().map_err(Arc::new).boxed().shared()).clone();
        let states = async move {
            let mut shard = filling.await.map_err(DataFusionError::Shared)?.take(partition)?;
            Ok::<_, DataFusionError>(stream::iter(std::iter::from_fn(move || {
                shard.drain().transpose()
            })))
        };
        Box::pin(RecordBatchStreamAdapter::new(self.schema(), states.try_flatten_stream()))
    }

    fn over(plan: Arc<FoldPlan>, input: Arc<dyn ExecutionPlan>, split: Split) -> Self {
        let partitioning =
            Partitioning::UnknownPartitioning(input.output_partitioning().partition_count());
        let properties = PlanProperties::new(
            EquivalenceProperties::new(plan.schema.clone()),
            partitioning,
            EmissionType::Final,
            Boundedness::Bounded,
        );
        Self { plan, input, split, shards: OnceLock::new(), properties: Arc::new(properties) }
    }
}

fn key(index: usize) -> Arc<dyn PhysicalExpr> {
    Arc::new(Column::new(KEYS[index].name(), index))
}

impl DisplayAs for FoldExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "FoldExec: {}",
            if self.plan.needs_order() { "in entity order" } else { "last values" }
        )
    }
}

impl ExecutionPlan for FoldExec {
    fn name(&self) -> &str {
        "FoldExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn required_input_distribution(&self) -> Vec<Distribution> {
        vec![match self.split {
            Split::None => Distribution::SinglePartition,
            Split::Repartition => Distribution::KeyPartitioned(vec![key(0)]),
            Split::Shards => Distribution::UnspecifiedDistribution,
        }]
    }

    fn required_input_ordering(&self) -> Vec<Option<OrderingRequirements>> {
        if !self.plan.needs_order() {
            return vec![None];
        }
        // The entity is the first column, and the keys of its order follow.
        let columns = [0].iter().chain(self.plan.definition.rules.order.keys(&[1, 2, 3, 4]));
        let ordering = columns.map(|column| PhysicalSortExpr::new_default(key(*column)));
        vec![LexOrdering::new(ordering).map(Into::into)]
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.input]
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(
        self: Arc<Self>,
        mut children: Vec<Arc<dyn ExecutionPlan>>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(Arc::new(Self::over(self.plan.clone(), children.swap_remove(0), self.split)))
    }

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        if let Split::Shards = self.split {
            return Ok(self.execute_shard(partition, context));
        }
        let operator: Box<dyn Operator> = if self.plan.needs_order() {
            Box::new(OrderedFold::new(self.plan.clone())?)
        } else {
            Box::new(SpillingFold::new(self.plan.clone(), self.input.schema(), context.clone()))
        };
        let input = self.input.execute(partition, context)?.fuse();
        let output =
            stream::try_unfold((input, operator), |(mut input, mut operator)| async move {
                let mut rows: Option<RecordBatch> = None;
                while rows.is_none() {
                    let Some(events) = input.try_next().await? else {
                        return Ok(operator.drain()?.map(|rows| (rows, (input, operator))));
                    };
                    rows = operator.push(&events)?;
                }
                Ok(rows.map(|rows| (rows, (input, operator))))
            });
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), output)))
    }
}
