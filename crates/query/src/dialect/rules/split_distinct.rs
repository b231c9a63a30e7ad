//! This rule keeps a `sum` from being computed in two steps. DataFusion computes a `DISTINCT`
//! aggregate in two groupings, and a `sum` beside it as a sum of sums. That would round a sum of
//! floats twice, and would give an exact sum another type.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::Transformed;
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::optimizer::single_distinct_to_groupby::SingleDistinctToGroupBy;
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};

use super::Rule;

pub fn without_split_sums(rule: Rule) -> Rule {
    if rule.name() == SingleDistinctToGroupBy::new().name() {
        Arc::new(UnlessSummed(rule))
    } else {
        rule
    }
}

#[derive(Debug)]
struct UnlessSummed(Rule);

impl OptimizerRule for UnlessSummed {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        self.0.apply_order()
    }

    fn rewrite(
        &self,
        step: LogicalPlan,
        config: &dyn OptimizerConfig,
    ) -> Result<Transformed<LogicalPlan>> {
        let is_plain_sum = |call: &Expr| matches!(call, Expr::AggregateFunction(it) if it.func.name() == "sum" && !it.params.distinct);
        if matches!(&step, LogicalPlan::Aggregate(it) if it.aggr_expr.iter().any(is_plain_sum)) {
            return Ok(Transformed::no(step));
        }
        self.0.rewrite(step, config)
    }
}
