//! Each row of a delta carries two *marks* after its own columns: the position of the event that
//! caused it, and a sign that says whether the event adds or removes it.

use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion::catalog::MemTable;
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::datasource::provider_as_source;
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, LogicalPlanBuilder, lit};
use datafusion::prelude::ident;

pub const CAUSE: &str = "\0cause";
pub const SIGN: &str = "\0sign";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    /// Each event is applied on top of those before it, so the parts add up to the whole change.
    InTurn,
    /// Each event is applied on top of all others, which shows what the later result would lack
    /// without it.
    Last,
}

pub fn marks() -> [Expr; 2] {
    [ident(CAUSE), ident(SIGN)]
}

/// Gives `values` the names in `schema`, and adds the cause and the sign. A missing value becomes
/// NULL.
pub fn named(
    plan: LogicalPlanBuilder,
    schema: &DFSchema,
    values: impl IntoIterator<Item = Option<Expr>>,
    [cause, sign]: [Expr; 2],
) -> Result<LogicalPlanBuilder> {
    let mut named = Vec::new();
    for ((qualifier, field), value) in schema.iter().zip(values) {
        let value = match value {
            Some(value) => value,
            None => lit(ScalarValue::try_new_null(field.data_type())?),
        };
        named.push(value.unalias().alias_qualified(qualifier.cloned(), field.name()));
    }
    plan.project(named.into_iter().chain([cause.alias(CAUSE), sign.alias(SIGN)]))
}

pub fn in_memory(rows: RecordBatch) -> Result<LogicalPlanBuilder> {
    let table = MemTable::try_new(rows.schema(), vec![vec![rows]])?;
    LogicalPlanBuilder::scan("\0delta", provider_as_source(Arc::new(table)), None)
}
