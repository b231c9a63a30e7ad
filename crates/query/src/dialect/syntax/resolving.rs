//! A query *needs resolving* if DataFusion would take one of its names for another column than
//! PostgreSQL does. This module finds such queries, so that they can be marked for our own planner.

use datafusion::sql::sqlparser::ast::{
    Expr, Ident, JoinConstraint, Query, SelectItem, SetExpr, TableFactor, TableWithJoins,
};

use super::{constraint_of, order_keys, own_expressions};

/// Returns whether a join merges columns, by `USING` or `NATURAL`.
pub fn merges_columns(table: &mut TableWithJoins) -> bool {
    let is_nested_merge = |table: &mut TableFactor| match table {
        TableFactor::NestedJoin { table_with_joins, .. } => merges_columns(table_with_joins),
        _ => false,
    };
    is_nested_merge(&mut table.relation)
        || table.joins.iter_mut().any(|join| {
            is_nested_merge(&mut join.relation)
                || matches!(
                    constraint_of(&mut join.join_operator),
                    Some(JoinConstraint::Using(_) | JoinConstraint::Natural)
                )
        })
}

pub fn needs_resolving(query: &mut Query) -> bool {
    let SetExpr::Select(select) = &mut *query.body else { return false };
    let is_alias = |name: &Ident| {
        select.projection.iter().any(|item| matches!(item, SelectItem::ExprWithAlias { alias, .. } if alias.value == name.value))
    };
    let mut uses_alias = false;
    for key in order_keys(&mut query.order_by)
        .into_iter()
        .filter(|key| !matches!(key, Expr::Identifier(_)))
    {
        own_expressions(key, |part| {
            uses_alias |= matches!(part, Expr::Identifier(name) if is_alias(name))
        });
    }
    uses_alias || select.from.iter_mut().any(merges_columns)
}
