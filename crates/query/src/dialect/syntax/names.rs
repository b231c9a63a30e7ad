//! This module names the columns that a query leaves unnamed, or names twice.
//!
//! A result's computed column is named as it was written, such as `sum(amount)`. Inside a query it has
//! PostgreSQL's name, such as `sum`, by which `ORDER BY` and an outer query can refer to it.

use std::collections::{HashMap, HashSet};

use datafusion::sql::sqlparser::ast::{
    Expr, Ident, Query, SelectItem, SetExpr, TableAlias, TableAliasColumnDef, TableFactor, Value,
};

use super::calls::function_name;
use super::{all_expressions, order_keys};

/// DataFusion needs distinct names, so a repeated one gets an ending that starts with this.
const REPEAT: char = '\0';

pub fn distinct_name(name: &str, position: usize) -> String {
    format!("{name}{REPEAT}{position}")
}

/// Returns a column's name as the user sees it.
pub fn shown_name(name: &str) -> &str {
    name.split(REPEAT).next().unwrap_or(name)
}

/// Returns the name that PostgreSQL gives an expression, if it gives one.
fn implicit_name(expr: &Expr) -> Option<&str> {
    match expr {
        Expr::Identifier(name) => Some(&name.value),
        Expr::CompoundIdentifier(names) => names.last().map(|name| name.value.as_str()),
        Expr::Function(call) => Some(function_name(call)),
        Expr::Nested(inner) | Expr::Cast { expr: inner, .. } => implicit_name(inner),
        _ => None,
    }
}

pub fn name_of(item: &SelectItem) -> Option<&str> {
    match item {
        SelectItem::UnnamedExpr(expr) => implicit_name(expr),
        SelectItem::ExprWithAlias { alias, .. } => Some(&alias.value),
        _ => None,
    }
}

fn is_column(expr: &Expr) -> bool {
    matches!(expr, Expr::Identifier(_) | Expr::CompoundIdentifier(_))
}

fn rename(item: &mut SelectItem, name: String) {
    if let SelectItem::UnnamedExpr(expr) | SelectItem::ExprWithAlias { expr, .. } = item {
        *item =
            SelectItem::ExprWithAlias { expr: expr.clone(), alias: Ident::with_quote('"', name) };
    }
}

/// Names the computed columns of a statement's result as they were written.
pub fn name_results(query: &mut Query) {
    let mut body = &mut *query.body;
    let items = loop {
        match body {
            SetExpr::Select(select) => break &mut select.projection,
            SetExpr::Query(query) => return name_results(query),
            SetExpr::SetOperation { left, .. } => body = left,
            _ => return,
        }
    };
    let names: Vec<Option<String>> =
        items.iter().map(|item| name_of(item).map(str::to_owned)).collect();
    let mut positions = HashMap::new();
    let mut uses = HashMap::new();
    let mut follows_wildcard = false;
    for (index, item) in items.iter_mut().enumerate() {
        follows_wildcard |=
            matches!(item, SelectItem::Wildcard(_) | SelectItem::QualifiedWildcard(..));
        let SelectItem::UnnamedExpr(expr) = item else { continue };
        if is_column(expr) {
            continue;
        }
        let is_only_one = names.iter().filter(|name| **name == names[index]).count() == 1;
        if let Some(name) = &names[index]
            && is_only_one
            && !follows_wildcard
        {
            positions.insert(name.clone(), index + 1);
        }
        let written = as_written(expr);
        match *uses.entry(written.clone()).and_modify(|uses| *uses += 1).or_insert(1) {
            1 => rename(item, written),
            uses => rename(item, format!("{written}_{uses}")),
        }
    }
    for key in order_keys(&mut query.order_by) {
        if let Expr::Identifier(name) = key
            && let Some(position) = positions.get(&name.value)
        {
            *key = Expr::value(Value::Number(position.to_string(), false));
        }
    }
}

/// Returns an expression's SQL. A parameter's number is marked as long, which its column's name
/// should not show.
fn as_written(expr: &Expr) -> String {
    let mut expr = expr.clone();
    all_expressions(&mut expr, |part| {
        if let Expr::Value(value) = part
            && let Value::Number(_, is_long) = &mut value.value
        {
            *is_long = false;
        }
    });
    expr.to_string()
}

/// Names the computed columns of a select list, and makes all of its names distinct.
pub fn name_items(items: &mut [SelectItem]) {
    let has_wildcard = items
        .iter()
        .any(|item| matches!(item, SelectItem::Wildcard(_) | SelectItem::QualifiedWildcard(..)));
    let own_names: HashSet<String> = (items.iter())
        .filter(|item| !matches!(item, SelectItem::UnnamedExpr(expr) if !is_column(expr)))
        .filter_map(|item| name_of(item).map(str::to_owned))
        .collect();
    let mut taken = HashSet::new();
    for (position, item) in items.iter_mut().enumerate() {
        if let SelectItem::UnnamedExpr(expr) = item
            && !is_column(expr)
            && !is_unnest(expr)
        {
            let implicit =
                implicit_name(expr).filter(|name| !has_wildcard && !own_names.contains(*name));
            let name = implicit.map_or_else(|| as_written(expr), str::to_owned);
            rename(item, name);
        }
        if let Some(name) = name_of(item).map(str::to_owned)
            && !taken.insert(name.clone())
        {
            rename(item, distinct_name(&name, position));
        }
    }
}

/// `unnest` of a struct gives several columns, which cannot share a name.
fn is_unnest(expr: &Expr) -> bool {
    matches!(expr, Expr::Function(call) if function_name(call) == "unnest")
}

/// In `generate_series(1, 3) AS n`, the table's name also names its only column, if the query uses it so.
pub fn name_function_column(table: &mut TableFactor, used: &HashSet<String>) {
    let name_column = |alias: &mut TableAlias| {
        if alias.columns.is_empty() && used.contains(&alias.name.value) {
            alias.columns.push(TableAliasColumnDef { name: alias.name.clone(), data_type: None });
        }
    };
    match table {
        TableFactor::Table { name, args: Some(_), alias: Some(alias), .. }
            if name.to_string() == "generate_series" =>
        {
            name_column(alias)
        }
        TableFactor::UNNEST { array_exprs, alias: Some(alias), .. } if array_exprs.len() == 1 => {
            name_column(alias)
        }
        _ => {}
    }
}
