//! This module builds parts of a syntax tree from SQL, which is easier to read than the parser's
//! structs.

use datafusion::sql::sqlparser::ast::{
    Expr, Query, SetExpr, Table, TableAlias, TableFactor, Value,
};
use datafusion::sql::sqlparser::parser::Parser;
use reprise_model::{Error, Result};

use super::{GRAMMAR, all_expressions};

/// Reads an expression of our own, with `values` in the places of `$1`, `$2`…
pub fn expression(template: &str, values: &[&Expr]) -> Result<Expr> {
    let parsed = Parser::new(GRAMMAR).try_with_sql(template).and_then(|mut it| it.parse_expr());
    let mut expr = parsed.map_err(Error::bug)?;
    all_expressions(&mut expr, |part| {
        if let Expr::Value(value) = part
            && let Value::Placeholder(name) = &value.value
            && let Ok(number) = name[1..].parse::<usize>()
        {
            *part = values[number - 1].clone();
        }
    });
    Ok(expr)
}

pub fn query_of(body: SetExpr) -> Query {
    Query {
        with: None,
        body: Box::new(body),
        order_by: None,
        limit_clause: None,
        fetch: None,
        locks: Vec::new(),
        for_clause: None,
        settings: None,
        format_clause: None,
        pipe_operators: Vec::new(),
    }
}

pub fn derived(query: Query, alias: Option<TableAlias>) -> TableFactor {
    TableFactor::Derived { lateral: false, subquery: Box::new(query), alias, sample: None }
}

/// Builds `SELECT * FROM table`.
pub fn all_of(table: TableFactor) -> Result<SetExpr> {
    let parsed =
        Parser::new(GRAMMAR).try_with_sql("SELECT * FROM t").and_then(|mut it| it.parse_select());
    let mut select = parsed.map_err(Error::bug)?;
    select.from[0].relation = table;
    Ok(SetExpr::Select(Box::new(select)))
}

/// Moves an expression out of its place.
pub fn take(expr: &mut Expr) -> Expr {
    std::mem::replace(expr, Expr::value(Value::Null))
}

pub fn take_body(body: &mut SetExpr) -> SetExpr {
    let nothing = Table { table_name: None, schema_name: None };
    std::mem::replace(body, SetExpr::Table(Box::new(nothing)))
}

pub fn text(text: impl Into<String>) -> Expr {
    Expr::value(Value::SingleQuotedString(text.into()))
}

pub fn without_parentheses(mut expr: &Expr) -> &Expr {
    while let Expr::Nested(inner) = expr {
        expr = inner;
    }
    expr
}
