//! This module keeps the order of a subquery where the query around it shows that order.
//!
//! In `SELECT string_agg(x, ',') FROM (SELECT x FROM t ORDER BY x)`, DataFusion would drop the sort.
//! It never drops one that has a limit, so such a sort gets a limit that no table reaches.

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::{Expr, LogicalPlan};

/// This limit keeps all rows. DataFusion adds to a limit, so it leaves room for that.
pub const ALL_ROWS: usize = usize::MAX / 8;
const IN_ORDER_OF_ARRIVAL: [&str; 4] = ["array_agg", "string_agg", "first_value", "last_value"];

fn shows_order(expr: &Expr) -> bool {
    match expr {
        Expr::AggregateFunction(call) => {
            call.params.order_by.is_empty() && IN_ORDER_OF_ARRIVAL.contains(&call.func.name())
        }
        Expr::WindowFunction(call) => {
            call.params.order_by.is_empty() && call.params.partition_by.is_empty()
        }
        _ => false,
    }
}

pub fn keep_shown_order(plan: LogicalPlan) -> Result<LogicalPlan> {
    let rewritten = plan.transform_up_with_subqueries(|step| {
        let calls = match &step {
            LogicalPlan::Aggregate(aggregate) => &aggregate.aggr_expr[..],
            LogicalPlan::Window(window) => &window.window_expr,
            _ => &[],
        };
        if !calls.iter().any(|call| call.exists(|part| Ok(shows_order(part))).unwrap_or(false)) {
            return Ok(Transformed::no(step));
        }
        step.map_children(|input| {
            let mut limited = input.transform_down(limit_sort)?;
            limited.tnr = TreeNodeRecursion::Continue;
            Ok(limited)
        })
    });
    Ok(rewritten?.data)
}

fn limit_sort(mut step: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    match &mut step {
        LogicalPlan::Projection(_) | LogicalPlan::SubqueryAlias(_) | LogicalPlan::Filter(_) => {
            return Ok(Transformed::no(step));
        }
        LogicalPlan::Sort(sort) => sort.fetch = sort.fetch.or(Some(ALL_ROWS)),
        _ => {}
    }
    Ok(Transformed::new(step, true, TreeNodeRecursion::Stop))
}
