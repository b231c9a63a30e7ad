//! This module looks over the casts that DataFusion adds by itself, for its functions and for a
//! recursion.

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan};
use reprise_model::Error;

use super::map_expressions;
use crate::dialect::converted;
use crate::dialect::types::{Kind, sql_name};
use crate::to_engine;

/// Replaces DataFusion's casts to and from an instant, because those must follow the query's zone.
pub fn mend(plan: LogicalPlan) -> Result<LogicalPlan> {
    let rewritten = plan.transform_up_with_subqueries(|step| {
        if let LogicalPlan::RecursiveQuery(query) = &step {
            refuse_narrowing(&query.recursive_term)?;
        } else if step.inputs().is_empty() {
            return Ok(Transformed::no(step));
        }
        let schema = merge_schema(&step.inputs());
        let in_zone = |expr: Expr| {
            let Expr::Cast(cast) = &expr else { return Ok(Transformed::no(expr)) };
            let kinds = [Kind::of(&cast.expr.get_type(&schema)?), Kind::of(cast.field.data_type())];
            if !kinds.contains(&Kind::Instant) || kinds[0] == kinds[1] {
                return Ok(Transformed::no(expr));
            }
            let own = converted((*cast.expr).clone(), &schema, cast.field.data_type());
            own.map(Transformed::yes).map_err(to_engine)
        };
        map_expressions(step, |expr| expr.transform_up(in_zone))
    });
    Ok(rewritten?.data)
}

/// The later rows of a recursion are cast to the types of its first, which would cut fractions off.
fn refuse_narrowing(term: &LogicalPlan) -> Result<()> {
    let LogicalPlan::Projection(projection) = term else { return Ok(()) };
    for expr in &projection.expr {
        let Expr::Cast(cast) = expr.clone().unalias() else { continue };
        let own = cast.expr.get_type(projection.input.schema())?;
        let first = cast.field.data_type();
        if Kind::of(first).is_exact()
            && Kind::of(&own).is_number()
            && Kind::of(&own) > Kind::of(first)
        {
            return Err(to_engine(Error::invalid(format!(
                "a column of WITH RECURSIVE starts as {} and goes on as {}. Cast its first value",
                sql_name(first),
                sql_name(&own)
            ))));
        }
    }
    Ok(())
}
