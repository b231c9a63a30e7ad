//! A filter such as `WHERE rank <= 10` above a ranking function makes that function a top N. This
//! module finds the N.

use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{BinaryExpr, Expr, Filter, LogicalPlan, Operator};

use super::inline;
use super::origin::column_index;

/// Returns the highest rank that a filter lets through, if a window function lies below it.
pub fn rank_limit(filter: &Filter) -> Option<i64> {
    let mut conditions: Vec<Expr> =
        split_conjunction(&filter.predicate).into_iter().cloned().collect();
    let LogicalPlan::Window(window) = inline::below(&filter.input, &mut conditions)? else {
        return None;
    };
    let is_rank = |expr: &Expr| {
        let rank = if let Expr::Cast(cast) = expr { &cast.expr } else { expr };
        column_index(rank, &window.schema) == Some(window.input.schema().fields().len())
    };
    let limit = |condition: &Expr| {
        let Expr::BinaryExpr(BinaryExpr { left, op, right }) = condition else { return None };
        let (op, bound) = if is_rank(left) {
            (*op, right)
        } else {
            (op.swap().filter(|_| is_rank(right))?, left)
        };
        let ScalarValue::Int64(bound) = bound.as_literal()?.cast_to(&DataType::Int64).ok()? else {
            return None;
        };
        bound.filter(|_| matches!(op, Operator::Eq | Operator::Lt | Operator::LtEq))
    };
    conditions.iter().filter_map(limit).min()
}
