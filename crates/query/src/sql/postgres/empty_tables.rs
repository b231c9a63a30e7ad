//! This module leaves out the subqueries that would be computed for each row of a table that never
//! has one.
//!
//! psql asks `pg_policy` for a table's policies, and looks up the roles of each with
//! `ARRAY(SELECT …)`, which we cannot plan. As there is no policy, PostgreSQL would not run that
//! subquery either. The rest of the query is planned and run as it is written.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    Expr, FunctionArguments, GroupByExpr, Ident, JoinOperator, Query, Select, SelectItem,
    Statement, TableFactor, TableWithJoins, Visit, VisitMut, Visitor, VisitorMut,
    visit_expressions,
};
use reprise_model::{Error, Result};

use crate::dialect::expression;
use crate::tables::postgres::is_empty_table;

pub fn leave_out_subqueries(statement: &mut Statement) -> Result<()> {
    VisitMut::visit(statement, &mut Rewriter).break_value().map_or(Ok(()), Err)
}

struct Rewriter;

impl VisitorMut for Rewriter {
    type Break = Error;

    fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<Error> {
        rewrite(select).map_or_else(ControlFlow::Break, ControlFlow::Continue)
    }
}

fn rewrite(select: &mut Select) -> Result<()> {
    if !select.from.iter().any(has_no_rows) {
        return Ok(());
    }
    if let Some(condition) = select.selection.as_mut().filter(|it| has_subquery(it)) {
        *condition = expression("false", &[])?;
    }
    // An aggregate would make a row out of none. Without `GROUP BY`, none can stand beside a column.
    let is_column = |item: &SelectItem| {
        matches!(
            item,
            SelectItem::UnnamedExpr(Expr::CompoundIdentifier(names))
                if select.from.iter().any(|table| is_alias(&table.relation, &names[0]))
        )
    };
    let has_groups = select.group_by != GroupByExpr::Expressions(Vec::new(), Vec::new());
    if has_groups || !select.projection.iter().any(is_column) {
        return Ok(());
    }
    for item in &mut select.projection {
        if let SelectItem::UnnamedExpr(expr) | SelectItem::ExprWithAlias { expr, .. } = item
            && builds_array(expr)
        {
            *expr = expression("CAST(NULL AS text)", &[])?;
        }
    }
    Ok(())
}

fn is_alias(table: &TableFactor, name: &Ident) -> bool {
    matches!(table, TableFactor::Table { alias: Some(alias), .. } if alias.name == *name)
}

/// Without its schema, the name might be that of an entity type or of a `WITH` query.
fn has_no_rows(from: &TableWithJoins) -> bool {
    let TableFactor::Table { name, args: None, .. } = &from.relation else { return false };
    let names: Vec<_> = name.0.iter().filter_map(|part| part.as_ident()).collect();
    let adds_no_rows = |join: &JoinOperator| {
        use JoinOperator::{CrossJoin, Inner, Join, Left, LeftOuter};
        matches!(join, Join(_) | Inner(_) | CrossJoin(_) | Left(_) | LeftOuter(_))
    };
    matches!(names[..], [schema, table] if schema.value == "pg_catalog" && is_empty_table(&table.value))
        && from.joins.iter().all(|join| adds_no_rows(&join.join_operator))
}

/// Finds `ARRAY(SELECT …)`.
fn builds_array(expr: &Expr) -> bool {
    let found = visit_expressions(expr, |part| match part {
        Expr::Function(call) if matches!(call.args, FunctionArguments::Subquery(_)) => {
            ControlFlow::Break(())
        }
        _ => ControlFlow::Continue(()),
    });
    found.is_break()
}

fn has_subquery(expr: &Expr) -> bool {
    struct Search;

    impl Visitor for Search {
        type Break = ();

        fn pre_visit_query(&mut self, _: &Query) -> ControlFlow<()> {
            ControlFlow::Break(())
        }
    }

    Visit::visit(expr, &mut Search).is_break()
}
