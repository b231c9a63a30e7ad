//! Keeps DataFusion from changing the meaning of a join's condition.

use std::sync::Arc;

use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::logical_expr::utils::{
    conjunction, find_valid_equijoin_key_pair, split_conjunction_owned,
};
use datafusion::logical_expr::{Expr, ExprSchemable, Join, LogicalPlan, Operator, lit, when};
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::CaseExpr;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_optimizer::optimizer::PhysicalOptimizer;
use datafusion::physical_optimizer::projection_pushdown::ProjectionPushdown;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::joins::NestedLoopJoinExec;
use datafusion::physical_plan::projection::remove_unnecessary_projections;

/// Writes a key of `IS NOT DISTINCT FROM` as two plain equalities.
///
/// In DataFusion, NULLs match in all of a join's keys or in none. It loses track of that when it
/// reorders joins, or adds a key to one.
#[derive(Debug)]
pub struct PlainKeys;

impl OptimizerRule for PlainKeys {
    fn name(&self) -> &str {
        "plain_join_keys"
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        Some(ApplyOrder::BottomUp)
    }

    fn rewrite(
        &self,
        step: LogicalPlan,
        _: &dyn OptimizerConfig,
    ) -> Result<Transformed<LogicalPlan>> {
        let LogicalPlan::Join(mut join) = step else { return Ok(Transformed::no(step)) };
        let conditions = join.filter.iter().cloned().flat_map(split_conjunction_owned);
        let conditions: Vec<_> =
            conditions.map(|it| as_equalities(it, &join)).collect::<Result<_>>()?;
        if !conditions.iter().any(|condition| condition.transformed) {
            return Ok(Transformed::no(LogicalPlan::Join(join)));
        }
        join.filter = conjunction(conditions.into_iter().map(|condition| condition.data));
        Ok(Transformed::yes(LogicalPlan::Join(join)))
    }
}

fn as_equalities(condition: Expr, join: &Join) -> Result<Transformed<Expr>> {
    let (lefts, rights) = (join.left.schema(), join.right.schema());
    let keys = match &condition {
        Expr::BinaryExpr(it) if it.op == Operator::IsNotDistinctFrom => {
            find_valid_equijoin_key_pair(&it.left, &it.right, lefts, rights)?
        }
        _ => None,
    };
    let Some((left, right)) = keys else { return Ok(Transformed::no(condition)) };
    let never_null = |key: &Expr, schema: &DFSchema| {
        let default = ScalarValue::new_default(&key.get_type(schema)?)?;
        when(key.clone().is_null(), lit(default)).otherwise(key.clone())
    };
    let are_equal = never_null(&left, lefts)?.eq(never_null(&right, rights)?);
    Ok(Transformed::yes(are_equal.and(left.is_null().eq(right.is_null()))))
}

/// DataFusion's rules for physical plans, with one of them held back where it is wrong.
pub fn physical_rules() -> Vec<Arc<dyn PhysicalOptimizerRule + Send + Sync>> {
    let mut rules = PhysicalOptimizer::new().rules;
    for rule in rules.iter_mut().filter(|rule| rule.name() == ProjectionPushdown::new().name()) {
        *rule = Arc::new(GuardedPushdown);
    }
    rules
}

/// DataFusion computes the parts of a join's condition that read one side for all of that side's
/// rows, even if they stand inside a `CASE`.
#[derive(Debug)]
struct GuardedPushdown;

impl PhysicalOptimizerRule for GuardedPushdown {
    fn name(&self) -> &str {
        "GuardedProjectionPushdown"
    }

    fn schema_check(&self) -> bool {
        true
    }

    fn optimize(
        &self,
        plan: Arc<dyn ExecutionPlan>,
        options: &ConfigOptions,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let is_guard = |part: &Arc<dyn PhysicalExpr>| Ok(part.is::<CaseExpr>());
        let has_guard = plan.exists(|step| {
            let condition =
                step.downcast_ref::<NestedLoopJoinExec>().and_then(|join| join.filter());
            condition.map_or(Ok(false), |condition| condition.expression().exists(is_guard))
        })?;
        if has_guard {
            return Ok(plan.transform_down(remove_unnecessary_projections)?.data);
        }
        ProjectionPushdown::new().optimize(plan, options)
    }
}
