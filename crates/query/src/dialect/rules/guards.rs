//! This module keeps an expression from failing on rows that a condition rules out.
//!
//! DataFusion computes both sides of `b <> 0 AND 10 / b > 1` for all rows, and its optimiser joins
//! and reorders conditions freely. So the conditions of a filter are put in the order of their risk,
//! and at the very end each risky one goes into a `CASE`, which sees only the rows that are left.

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::utils::{conjunction, split_binary_owned, split_conjunction};
use datafusion::logical_expr::{Case, Expr, LogicalPlan, Operator, binary_expr, lit};
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};

use super::map_expressions;
use crate::dialect::kernels::risk::risk;
use crate::dialect::rewrite_limits;

const MOST_GUARDED_PARTS: usize = 5_000;

/// Returns the condition by which a step keeps or drops rows.
fn condition_of(step: &mut LogicalPlan) -> Option<&mut Expr> {
    match step {
        LogicalPlan::Filter(filter) => Some(&mut filter.predicate),
        LogicalPlan::Join(join) => join.filter.as_mut(),
        _ => None,
    }
}

/// This rule sorts conditions by their risk. It runs before DataFusion hoists what the first
/// condition of a filter computes twice.
#[derive(Debug)]
pub struct SafestFirst;

impl OptimizerRule for SafestFirst {
    fn name(&self) -> &str {
        "safest_first"
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        Some(ApplyOrder::BottomUp)
    }

    fn rewrite(
        &self,
        mut step: LogicalPlan,
        _: &dyn OptimizerConfig,
    ) -> Result<Transformed<LogicalPlan>> {
        let Some(condition) = condition_of(&mut step) else { return Ok(Transformed::no(step)) };
        let mut parts = split_conjunction(condition);
        if parts.is_sorted_by_key(|part| risk(part)) {
            return Ok(Transformed::no(step));
        }
        parts.sort_by_cached_key(|part| risk(part));
        *condition = conjunction(parts.into_iter().cloned()).unwrap_or(lit(true));
        Ok(Transformed::yes(step))
    }
}

pub fn evaluate_lazily(plan: LogicalPlan) -> Result<LogicalPlan> {
    let rewritten = plan.transform_up_with_subqueries(|mut step| {
        if matches!(step, LogicalPlan::TableScan(_)) {
            return Ok(Transformed::no(step));
        } else if let Some(condition) = condition_of(&mut step) {
            *condition = lazy_condition(std::mem::take(condition))?;
            return Ok(Transformed::yes(step));
        }
        map_expressions(step, lazy_value)
    });
    Ok(rewritten?.data)
}

/// Returns the operands of a chain of `AND`s or of `OR`s in which a later one may fail.
fn risky_chain(expr: &Expr) -> Option<(Operator, Vec<Expr>)> {
    let Expr::BinaryExpr(binary) = expr else { return None };
    if !matches!(binary.op, Operator::And | Operator::Or) || risk(expr) == 0 {
        return None;
    }
    let operands = split_binary_owned(expr.clone(), binary.op);
    Some((binary.op, operands))
}

fn first_match(tests: impl IntoIterator<Item = Expr>, result: bool, otherwise: Expr) -> Expr {
    let branches = tests.into_iter().map(|test| (Box::new(test), Box::new(lit(result))));
    Expr::Case(Case::new(None, branches.collect(), Some(Box::new(otherwise))))
}

/// Rewrites an expression of which it only matters whether it is true.
fn lazy_condition(expr: Expr) -> Result<Expr> {
    let Some((operator, operands)) = risky_chain(&expr) else { return Ok(lazy_value(expr)?.data) };
    let (safe, risky): (Vec<Expr>, Vec<Expr>) = operands.into_iter().partition(|it| risk(it) == 0);
    let risky: Vec<Expr> = risky.into_iter().map(lazy_condition).collect::<Result<_>>()?;
    let safe = safe.into_iter().reduce(|all, next| binary_expr(all, operator, next));
    let mut tests: Vec<Expr> = safe.iter().cloned().chain(risky).collect();
    let last = tests.pop().unwrap_or(lit(true));
    if operator == Operator::Or {
        return Ok(first_match(tests, true, last));
    }
    // The safe conditions also stay outside, where a view reads its bounds from them.
    let lazy = first_match(tests.into_iter().map(Expr::is_not_true), false, last);
    Ok(match safe {
        Some(safe) => safe.and(lazy),
        None => lazy,
    })
}

/// Rewrites an expression whose NULL differs from its false. Its operands keep their order.
pub fn lazy_value(expr: Expr) -> Result<Transformed<Expr>> {
    expr.transform_down(|expr| {
        let Some((operator, operands)) = risky_chain(&expr) else {
            return Ok(Transformed::no(expr));
        };
        let operands: Vec<Expr> =
            operands.into_iter().map(|it| Ok(lazy_value(it)?.data)).collect::<Result<_>>()?;
        // An operand that has grown this large is not repeated again.
        if operands.iter().map(rewrite_limits::parts).sum::<usize>() > MOST_GUARDED_PARTS {
            let whole = operands.into_iter().reduce(|all, next| binary_expr(all, operator, next));
            return Ok(Transformed::new(whole.unwrap_or(expr), true, TreeNodeRecursion::Jump));
        }
        let decides = if operator == Operator::Or { Expr::is_true } else { Expr::is_false };
        let guards =
            operands[..operands.len() - 1].iter().cloned().map(decides).collect::<Vec<_>>();
        let whole = operands.into_iter().reduce(|all, next| binary_expr(all, operator, next));
        let lazy = first_match(guards, operator == Operator::Or, whole.unwrap_or(expr));
        Ok(Transformed::new(lazy, true, TreeNodeRecursion::Jump))
    })
}
