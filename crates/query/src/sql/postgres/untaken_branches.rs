//! This module leaves out a recursion that would be computed only for a kind of type that no store
//! has.
//!
//! asyncpg follows a domain to its base type with `CASE WHEN t.typtype = 'd' THEN (WITH RECURSIVE …)`,
//! and we cannot plan a recursion that reads the outer row. The rows of `pg_type` never change, and
//! none of them meets the condition, so PostgreSQL would not run that subquery either.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    BinaryOperator, Expr, Ident, Select, SelectItem, Statement, TableFactor, Value, VisitMut,
    VisitorMut,
};

use crate::tables::postgres::has_type_of_kind;

pub fn leave_out_recursions(statement: &mut Statement) {
    let _ = statement.visit(&mut Rewriter);
}

struct Rewriter;

impl VisitorMut for Rewriter {
    type Break = ();

    fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<()> {
        for types in select.from.iter().filter_map(|from| alias_of_types(&from.relation)) {
            for item in &mut select.projection {
                if let SelectItem::UnnamedExpr(expr) | SelectItem::ExprWithAlias { expr, .. } = item
                {
                    rewrite(expr, types);
                }
            }
        }
        ControlFlow::Continue(())
    }
}

/// Without its schema, the name might be that of an entity type or of a `WITH` query.
fn alias_of_types(table: &TableFactor) -> Option<&Ident> {
    let TableFactor::Table { name, alias: Some(alias), .. } = table else { return None };
    (name.to_string() == "pg_catalog.pg_type" && alias.columns.is_empty()).then_some(&alias.name)
}

fn rewrite(expr: &mut Expr, types: &Ident) {
    match expr {
        Expr::Nested(inner) => rewrite(inner, types),
        Expr::Case { operand: None, conditions, .. } => {
            for branch in conditions {
                if is_recursion(&branch.result) && is_never_true(&branch.condition, types) {
                    branch.result = Expr::value(Value::Null);
                }
            }
        }
        _ => {}
    }
}

fn is_recursion(expr: &Expr) -> bool {
    matches!(expr, Expr::Subquery(query) if query.with.as_ref().is_some_and(|with| with.recursive))
}

fn is_never_true(condition: &Expr, types: &Ident) -> bool {
    if let Expr::BinaryOp { left, op: BinaryOperator::Eq, right } = condition
        && let Expr::CompoundIdentifier(names) = &**left
        && let [table, column] = &names[..]
        && let Expr::Value(value) = &**right
        && let Value::SingleQuotedString(kind) = &value.value
    {
        return table == types && column.value == "typtype" && !has_type_of_kind(kind);
    }
    false
}
