//! The fold as an operator of a plan. It asks DataFusion to partition and, if need be, sort its input.

use std::fmt;
use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion::common::Result;
use datafusion::common::tree_node::TreeNodeRecursion;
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
use futures::{StreamExt, TryStreamExt};
use reprise_model::definition::EntityOrder;

use super::ordered::Ordered;
use super::spilling::Spilling;
use super::{FoldPlan, KEYS, Operator};

#[derive(Debug)]
pub struct FoldExec {
    pub plan: Arc<FoldPlan>,
    input: Arc<dyn ExecutionPlan>,
    is_parallel: bool,
    properties: Arc<PlanProperties>,
}

impl FoldExec {
    pub fn new(plan: Arc<FoldPlan>, input: Arc<dyn ExecutionPlan>) -> Self {
        let is_parallel = input.output_partitioning().partition_count() > 1;
        Self::over(plan, input, is_parallel)
    }

    fn over(plan: Arc<FoldPlan>, input: Arc<dyn ExecutionPlan>, is_parallel: bool) -> Self {
        let partitioning =
            Partitioning::UnknownPartitioning(input.output_partitioning().partition_count());
        let properties = PlanProperties::new(
            EquivalenceProperties::new(plan.schema.clone()),
            partitioning,
            EmissionType::Final,
            Boundedness::Bounded,
        );
        Self { plan, input, is_parallel, properties: Arc::new(properties) }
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
        vec![if self.is_parallel {
            Distribution::KeyPartitioned(vec![key(0)])
        } else {
            Distribution::SinglePartition
        }]
    }

    fn required_input_ordering(&self) -> Vec<Option<OrderingRequirements>> {
        let keys: &[usize] = match self.plan.definition.rules.order {
            _ if !self.plan.needs_order() => &[],
            EntityOrder::BusinessTime => &[0, 1, 2, 3, 4],
            EntityOrder::ShardSequence => &[0, 3, 4],
        };
        vec![
            LexOrdering::new(keys.iter().map(|index| PhysicalSortExpr::new_default(key(*index))))
                .map(Into::into),
        ]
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
        Ok(Arc::new(Self::over(self.plan.clone(), children.swap_remove(0), self.is_parallel)))
    }

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let operator: Box<dyn Operator> = if self.plan.needs_order() {
            Box::new(Ordered::new(self.plan.clone())?)
        } else {
            Box::new(Spilling::new(self.plan.clone(), self.input.schema(), context.clone()))
        };
        let input = self.input.execute(partition, context)?.fuse();
        let output = futures::stream::try_unfold(
            (input, operator),
            |(mut input, mut operator)| async move {
                let mut rows: Option<RecordBatch> = None;
                while rows.is_none() {
                    let Some(events) = input.try_next().await? else {
                        return Ok(operator.drain()?.map(|rows| (rows, (input, operator))));
                    };
                    rows = operator.push(&events)?;
                }
                Ok(rows.map(|rows| (rows, (input, operator))))
            },
        );
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), output)))
    }
}
