//! This module makes a plan give the same rows each time that it runs, as a [`super::domain`] runs
//! it twice.
//!
//! Which rows a `LIMIT` keeps among equals is open, so any fixed choice is a right one.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::{
    Distinct, Expr, LogicalPlan, LogicalPlanBuilder, Sort, SortExpr, WindowFrameUnits,
};
use reprise_model::Error;

use super::map_expressions;
use crate::to_engine;

/// These are the window functions that tell equal rows apart.
const BY_POSITION: [&str; 4] = ["row_number", "lag", "lead", "ntile"];

fn all_columns(plan: &LogicalPlan) -> Vec<SortExpr> {
    let plain = plan.schema().iter().filter(|(_, field)| !field.data_type().is_nested());
    plain.map(|column| Expr::Column(column.into()).sort(true, false)).collect()
}

pub fn break_ties(plan: LogicalPlan) -> Result<LogicalPlan> {
    let rewritten = plan.transform_up(|mut step| {
        if step.expressions().iter().any(Expr::is_volatile) {
            return Err(to_engine(Error::invalid(
                "not supported: this correlated subquery on rows that depend on random() or uuid()",
            )));
        }
        match &mut step {
            LogicalPlan::Limit(limit) => limit.input = Arc::new(fully_sorted(&limit.input)?),
            LogicalPlan::Distinct(Distinct::On(on)) => {
                let keys = || on.on_expr.iter().map(|key| key.clone().sort(true, false)).collect();
                on.sort_expr.get_or_insert_with(keys).extend(all_columns(&on.input));
            }
            LogicalPlan::Window(window) => {
                let columns = all_columns(&window.input);
                return map_expressions(step, |call| {
                    call.transform_up(|it| Ok(in_full_order(it, &columns)))
                });
            }
            _ => return Ok(Transformed::no(step)),
        }
        Ok(Transformed::yes(step))
    });
    Ok(rewritten?.data)
}

fn fully_sorted(plan: &LogicalPlan) -> Result<LogicalPlan> {
    match plan {
        LogicalPlan::Sort(sort) => Ok(LogicalPlan::Sort(Sort {
            expr: [sort.expr.clone(), all_columns(plan)].concat(),
            ..sort.clone()
        })),
        LogicalPlan::Projection(projection)
            if matches!(*projection.input, LogicalPlan::Sort(_)) =>
        {
            LogicalPlanBuilder::from(fully_sorted(&projection.input)?)
                .project(projection.expr.clone())?
                .build()
        }
        LogicalPlan::Distinct(Distinct::On(on)) if on.sort_expr.is_some() => Ok(plan.clone()),
        _ => LogicalPlanBuilder::from(plan.clone()).sort(all_columns(plan))?.build(),
    }
}

fn in_full_order(mut expr: Expr, columns: &[SortExpr]) -> Transformed<Expr> {
    let Expr::WindowFunction(call) = &mut expr else { return Transformed::no(expr) };
    let counts_rows = call.params.window_frame.units == WindowFrameUnits::Rows;
    let ranks_equals = call.fun.name().ends_with("rank") || call.fun.name() == "cume_dist";
    let is_by_position = BY_POSITION.contains(&call.fun.name());
    if !ranks_equals && (is_by_position || counts_rows) {
        call.params.order_by.extend_from_slice(columns);
    }
    Transformed::yes(expr)
}
