//! This module reads and applies a condition that a user gives apart from any statement.

use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::prelude::{DataFrame, Expr, SessionContext, ident};
use datafusion::sql::sqlparser::ast::ExprWithAlias;
use reprise_model::{Result, Zone};

use crate::engine::engine_context;
use crate::sql::tokens;
use crate::{dialect, from_engine};

const HOLDS: &str = "\0holds";

pub(crate) fn read(context: &SessionContext, text: &str, frame: &DataFrame) -> Result<Expr> {
    let mut expr = tokens::expression(text)?;
    dialect::prepare(&mut expr)?;
    context
        .state()
        .create_logical_expr_from_sql_expr(ExprWithAlias { expr, alias: None }, frame.schema())
        .map_err(from_engine)
}

/// Returns the rows of a table that meet a condition, or with `meeting` false all others. The
/// condition may have window functions. It needs no store, and can reach no other table and no
/// file.
pub fn rows(
    table: Arc<dyn TableProvider>,
    text: &str,
    meeting: bool,
    zone: &Zone,
) -> Result<DataFrame> {
    let context = engine_context(zone)?;
    let frame = context.read_table(table).map_err(from_engine)?;
    let condition = read(&context, text, &frame)?;
    let is_wanted = if meeting { ident(HOLDS).is_true() } else { ident(HOLDS).is_not_true() };
    frame.with_column(HOLDS, condition).and_then(|rows| rows.filter(is_wanted)).map_err(from_engine)
}
