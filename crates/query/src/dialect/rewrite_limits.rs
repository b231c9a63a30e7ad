//! This module limits what the rewriting of a query may make of it.
//!
//! Some rewrites repeat an operand: `x BETWEEN a AND b` has `x` twice. If `x` is such an expression
//! itself, a query of a few lines doubles with each level, and would fill the memory while it is planned.

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::{Expr, LogicalPlan};
use reprise_model::{Error, Result};

/// This is the parts of an expression, or the steps of a plan, that one rewrite may add by
/// repeating.
const MOST_REPEATED: usize = 20_000;

pub fn parts(expr: &Expr) -> usize {
    let mut count = 0;
    let _ = expr.apply(|_| {
        count += 1;
        Ok(TreeNodeRecursion::Continue)
    });
    count
}

/// Fails if a rewrite has added too much. It takes the sizes before and after the rewrite.
pub fn check(before: usize, after: usize) -> Result<()> {
    if after > before + MOST_REPEATED.max(before / 2) {
        return Err(too_deep());
    }
    Ok(())
}

pub fn too_deep() -> Error {
    Error::too_large(
        "the query nests too deeply to be planned. Compute its inner parts first, as columns or as views",
    )
}

/// Fails if a plan has too many steps. A step that several others read counts for each of them, as
/// it will be optimised for each.
pub fn check_plan(plan: &LogicalPlan) -> Result<()> {
    let mut steps = 0;
    let _ = plan.apply_with_subqueries(|_| {
        steps += 1;
        Ok(if steps > MOST_REPEATED {
            TreeNodeRecursion::Stop
        } else {
            TreeNodeRecursion::Continue
        })
    });
    check(0, steps)
}
