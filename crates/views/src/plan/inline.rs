//! This module looks through projections and aliases for the step below them, so that the compiler
//! can recognize a pattern such as a filter above a rank.

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::{Expr, LogicalPlan};
use reprise_model::limits;

/// Rewrites expressions on the columns of `plan` into ones on the columns of the step that it
/// returns. It returns `None` if they would grow too large, as they do when each projection uses a
/// column twice.
pub fn below<'a>(mut plan: &'a LogicalPlan, expressions: &mut [Expr]) -> Option<&'a LogicalPlan> {
    loop {
        let (values, input): (Vec<Expr>, _) = match plan {
            LogicalPlan::Projection(projection) => {
                (projection.expr.iter().cloned().map(Expr::unalias).collect(), &projection.input)
            }
            LogicalPlan::SubqueryAlias(alias) => (
                alias.input.schema().columns().into_iter().map(Expr::Column).collect(),
                &alias.input,
            ),
            _ => return Some(plan),
        };
        for expr in expressions.iter_mut() {
            let inlined = std::mem::take(expr).transform_up(|expr| match &expr {
                Expr::Column(column) => {
                    Ok(Transformed::yes(values[plan.schema().index_of_column(column)?].clone()))
                }
                _ => Ok(Transformed::no(expr)),
            });
            *expr = Some(inlined.ok()?.data).filter(|expr| size(expr) <= limits::SQL_OPERATORS)?;
        }
        plan = input;
    }
}

fn size(expr: &Expr) -> usize {
    let mut size = 0;
    let counted = expr.apply(|_| {
        size += 1;
        Ok(TreeNodeRecursion::Continue)
    });
    counted.map_or(usize::MAX, |_| size)
}
