//! This module turns a query's conditions into a scan's filter.
//!
//! The filter may let more rows through than the conditions do, as DataFusion applies those again.

use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::expr::InList;
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{BinaryExpr, Expr, Operator};
use reprise_model::{BusinessTime, Position, Version};
use reprise_store::Filter;

use super::ScanContext;
use crate::error::to_engine;

#[derive(Default)]
pub struct Pushdown {
    pub filter: Filter,
    pub entity_types: Option<Vec<String>>,
}

impl Pushdown {
    pub fn of(conditions: &[Expr], source: &ScanContext) -> Result<Self> {
        let mut pushdown = Self::default();
        for condition in conditions.iter().flat_map(split_conjunction) {
            match (one_of(condition), range(condition)) {
                (Some(("entity_id", ids)), _) => pushdown.filter.entity_ids = Some(ids),
                (Some(("event_id", ids)), _) => pushdown.filter.event_ids = Some(ids),
                (Some(("entity_type", names)), _) => pushdown.entity_types = Some(names),
                (_, Some(("position", low, high))) => {
                    pushdown.narrow(Position(low.saturating_sub(1).max(0)), Position(high))
                }
                (_, Some(("_version", low, high))) => {
                    let end_of = |version: i64| {
                        source
                            .snapshot
                            .version(Version(version.clamp(0, source.point.moment.version.0)))
                            .map_err(to_engine)
                    };
                    pushdown.narrow(
                        end_of(low.saturating_sub(1))?.last_position,
                        end_of(high)?.last_position,
                    );
                }
                (_, Some(("business_time", low, high))) => {
                    let filter = &mut pushdown.filter;
                    let by = BusinessTime::from_parts(high, 999);
                    filter.happened_from =
                        filter.happened_from.max(Some(BusinessTime::from_parts(low, 0)));
                    filter.happened_by = Some(filter.happened_by.map_or(by, |known| known.min(by)));
                }
                _ => {}
            }
        }
        Ok(pushdown)
    }

    fn narrow(&mut self, after: Position, through: Position) {
        self.filter.after = self.filter.after.max(after);
        self.filter.through = Some(self.filter.through.map_or(through, |known| known.min(through)));
    }
}

/// Returns a column compared with a constant, with the column on the left.
fn comparison(condition: &Expr) -> Option<(&str, Operator, &ScalarValue)> {
    let Expr::BinaryExpr(BinaryExpr { left, op, right }) = condition else { return None };
    match (&**left, &**right) {
        (Expr::Column(column), Expr::Literal(value, _)) => Some((column.name(), *op, value)),
        (Expr::Literal(value, _), Expr::Column(column)) => Some((column.name(), op.swap()?, value)),
        _ => None,
    }
}

/// Returns a column, and the texts of which it must be one.
pub(super) fn one_of(condition: &Expr) -> Option<(&str, Vec<String>)> {
    let text = |value: &ScalarValue| value.try_as_str().flatten().map(str::to_owned);
    match condition {
        Expr::InList(InList { expr, list, negated: false }) => Some((
            expr.try_as_col()?.name(),
            list.iter().map(|item| text(item.as_literal()?)).collect::<Option<_>>()?,
        )),
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::Or, right }) => {
            let (column, left) = one_of(left)?;
            let (other, right) = one_of(right)?;
            (column == other).then(|| (column, [left, right].concat()))
        }
        _ => comparison(condition)
            .filter(|(_, operator, _)| *operator == Operator::Eq)
            .and_then(|(column, _, value)| Some((column, vec![text(value)?]))),
    }
}

/// Returns a column, and the lowest and highest value that it may have.
fn range(condition: &Expr) -> Option<(&str, i64, i64)> {
    let (
        column,
        operator,
        ScalarValue::Int64(Some(value)) | ScalarValue::TimestampMicrosecond(Some(value), _),
    ) = comparison(condition)?
    else {
        return None;
    };
    let (low, high) = match operator {
        Operator::Eq => (*value, *value),
        Operator::Lt => (i64::MIN, value.saturating_sub(1)),
        Operator::LtEq => (i64::MIN, *value),
        Operator::Gt => (value.saturating_add(1), i64::MAX),
        Operator::GtEq => (*value, i64::MAX),
        _ => return None,
    };
    Some((column, low, high))
}
