//! This module keeps DataFusion from changing the meaning of a join's condition.

use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::logical_expr::utils::{
    conjunction, find_valid_equijoin_key_pair, split_conjunction_owned,
};
use datafusion::logical_expr::{Expr, ExprSchemable, Join, LogicalPlan, Operator, lit, when};
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};

/// This rule writes a key of `IS NOT DISTINCT FROM` as two plain equalities.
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
    let lefts = join.left.schema();
    let rights = join.right.schema();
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
