//! This module rewrites what a view has no operator for into joins and ranks.

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{JoinType, Result};
use datafusion::functions_window::expr_fn::row_number;
use datafusion::logical_expr::utils::{conjunction, split_conjunction};
use datafusion::logical_expr::{
    Distinct, DistinctOn, Expr, ExprFunctionExt, Filter, LogicalPlan, LogicalPlanBuilder, Operator,
    lit,
};
use datafusion::prelude::ident;

use super::domain::{Names, named_as, outer_columns};
use super::subqueries::{self, Uncorrelated, rows_of_exists};
use crate::dialect::kernels::risk::{LIKELY, has_subquery, risk};

pub fn rewrite(plan: LogicalPlan) -> Result<LogicalPlan> {
    let names = Names::default();
    let plan = plan.transform_up(|step| match &step {
        LogicalPlan::Filter(filter) => {
            Ok(semi_joins(filter)?.map_or(Transformed::no(step), Transformed::yes))
        }
        _ => Ok(Transformed::no(step)),
    })?;
    let plan = subqueries::as_joins(plan.data, &names, Uncorrelated::Join)?;
    let plan = plan.transform_up(|step| match &step {
        LogicalPlan::Distinct(Distinct::On(on)) => {
            first_of_each_key(on, &step, &names).map(Transformed::yes)
        }
        _ => Ok(Transformed::no(step)),
    });
    Ok(plan?.data)
}

fn first_of_each_key(on: &DistinctOn, step: &LogicalPlan, names: &Names) -> Result<LogicalPlan> {
    let name = names.next("place");
    let order = on.sort_expr.clone().unwrap_or_default();
    let place = row_number().partition_by(on.on_expr.clone()).order_by(order).build()?;
    let columns = on.select_expr.iter().enumerate();
    LogicalPlanBuilder::from(on.input.clone())
        .window([place.alias(&name)])?
        .filter(ident(name).eq(lit(1u64)))?
        .project(columns.map(|(position, column)| named_as(column.clone(), step, position)))?
        .build()
}

/// Makes a semi or an anti join of each `EXISTS` that asks for more than equal keys. A watermark can
/// close such a join, and it does not need a copy of the outer rows.
fn semi_joins(filter: &Filter) -> Result<Option<LogicalPlan>> {
    let mut joins = Vec::new();
    let mut others = Vec::new();
    for condition in split_conjunction(&filter.predicate) {
        match semi_join(condition, &filter.input)? {
            Some(join) => joins.push(join),
            None => others.push(condition.clone()),
        }
    }
    if joins.is_empty() {
        return Ok(None);
    }
    let mut rows = LogicalPlanBuilder::from(filter.input.clone());
    for (inner, kind, condition) in joins {
        rows = rows.join_on(inner, kind, [condition])?;
    }
    rows.filter(conjunction(others).unwrap_or(lit(true)))?.build().map(Some)
}

fn semi_join(
    condition: &Expr,
    outer: &LogicalPlan,
) -> Result<Option<(LogicalPlan, JoinType, Expr)>> {
    let Expr::Exists(exists) = condition else { return Ok(None) };
    let LogicalPlan::Filter(inner) = rows_of_exists(&exists.subquery.subquery) else {
        return Ok(None);
    };
    let is_key = |part: &&Expr| matches!(part, Expr::BinaryExpr(it) if it.op == Operator::Eq);
    let mut correlated =
        split_conjunction(&inner.predicate).into_iter().filter(|it| it.contains_outer());
    // The guards of a condition that may fail would not come before the join.
    let is_plain = !has_subquery(&inner.predicate)
        && risk(&inner.predicate) < LIKELY
        && outer_columns(&inner.input)?.is_empty()
        && outer_columns(&LogicalPlan::Filter(inner.clone()))?
            .iter()
            .all(|it| outer.schema().has_column(it))
        && outer.schema().join(inner.input.schema()).is_ok_and(|it| it.check_names().is_ok());
    if !is_plain || correlated.all(|part| is_key(&part)) {
        return Ok(None);
    }
    let on = inner.predicate.clone().transform_up(|part| match part {
        Expr::OuterReferenceColumn(_, column) => Ok(Transformed::yes(Expr::Column(column))),
        other => Ok(Transformed::no(other)),
    })?;
    let kind = if exists.negated { JoinType::LeftAnti } else { JoinType::LeftSemi };
    Ok(Some(((*inner.input).clone(), kind, on.data)))
}
