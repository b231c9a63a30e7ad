//! This module rewrites the clauses of a query that DataFusion lacks or reads in another way.

use datafusion::sql::sqlparser::ast::{
    Distinct, Expr, Function, LimitClause, NamedWindowDefinition, NamedWindowExpr, Query, Select,
    SelectFlavor, SelectItem, SetExpr, Value, WindowSpec, WindowType,
};
use reprise_model::{Error, Result};

use super::calls::function_name;
use super::template::{expression, query_of, take_body, without_parentheses};
use super::{all_expressions, names, refusals};

/// Makes the changes that must come before the query's expressions are rewritten.
pub fn before_parts(query: &mut Query) -> Result<()> {
    fetch_as_limit(query)?;
    match &mut *query.body {
        SetExpr::Select(select) => {
            // DataFusion would give rows without columns for `FROM orders` alone.
            if select.flavor == SelectFlavor::FromFirstNoSelect {
                select.flavor = SelectFlavor::Standard;
                select.projection = vec![SelectItem::Wildcard(Default::default())];
            }
            names::name_items(&mut select.projection);
            select.projection.iter_mut().filter_map(item_mut).try_for_each(series_as_rows)?;
            distinct_on_positions(select)
        }
        body @ SetExpr::SetOperation { .. } => {
            operands_as_queries(body);
            Ok(())
        }
        _ => Ok(()),
    }
}

/// Puts named windows in their places. That must wait until the subqueries have used their own
/// `WINDOW` clauses.
pub fn after_parts(query: &mut Query) -> Result<()> {
    let SetExpr::Select(select) = &mut *query.body else { return Ok(()) };
    let definitions = std::mem::take(&mut select.named_window);
    if definitions.is_empty() {
        return Ok(());
    }
    let mut errors = Vec::new();
    all_expressions(query, |expr| {
        if let Expr::Function(Function { over: Some(window), .. }) = expr {
            errors.extend(inline(window, &definitions).err());
        }
    });
    errors.pop().map_or(Ok(()), Err)
}

fn item_mut(item: &mut SelectItem) -> Option<&mut Expr> {
    match item {
        SelectItem::UnnamedExpr(expr) | SelectItem::ExprWithAlias { expr, .. } => Some(expr),
        _ => None,
    }
}

fn fetch_as_limit(query: &mut Query) -> Result<()> {
    let Some(fetch) = query.fetch.take() else { return Ok(()) };
    let offset = match query.limit_clause.take() {
        _ if fetch.with_ties || fetch.percent => return Err(refusals::unsupported(fetch)),
        None => None,
        Some(LimitClause::LimitOffset { limit: None, offset, .. }) => offset,
        Some(_) => return Err(Error::invalid("a query has LIMIT or FETCH, and not both")),
    };
    let limit = Some(fetch.quantity.map_or_else(|| expression("1", &[]), Ok)?);
    query.limit_clause = Some(LimitClause::LimitOffset { limit, offset, limit_by: Vec::new() });
    Ok(())
}

/// Makes each operand of a set operation a query, so that all that holds for queries holds for it.
fn operands_as_queries(body: &mut SetExpr) {
    let mut pending = vec![body];
    while let Some(operand) = pending.pop() {
        match operand {
            SetExpr::SetOperation { left, right, .. } => {
                pending.extend([&mut **left, &mut **right])
            }
            SetExpr::Query(_) => {}
            _ => *operand = SetExpr::Query(Box::new(query_of(take_body(operand)))),
        }
    }
}

/// In a select list, `generate_series` gives rows. As an argument it stays DataFusion's list.
fn series_as_rows(expr: &mut Expr) -> Result<()> {
    match expr {
        Expr::Function(call) if function_name(call) == "generate_series" => {
            *expr = expression("unnest($1)", &[expr])?;
            Ok(())
        }
        Expr::BinaryOp { left, right, .. } => {
            series_as_rows(left)?;
            series_as_rows(right)
        }
        Expr::Nested(inner) | Expr::Cast { expr: inner, .. } => series_as_rows(inner),
        _ => Ok(()),
    }
}

fn distinct_on_positions(select: &mut Select) -> Result<()> {
    let Some(Distinct::On(keys)) = &mut select.distinct else { return Ok(()) };
    for key in keys {
        if let Expr::Value(value) = without_parentheses(key)
            && let Value::Number(digits, _) = &value.value
        {
            let position = digits.parse::<usize>().ok();
            let items = position.and_then(|position| select.projection.get_mut(..position));
            let items =
                items.and_then(|items| items.iter_mut().map(item_mut).collect::<Option<Vec<_>>>());
            let item = items.and_then(|mut items| items.pop());
            *key =
                item.ok_or_else(|| refusals::unsupported(format!("DISTINCT ON ({key})")))?.clone();
        }
    }
    Ok(())
}

/// Replaces the name of a window by its definition, which may itself start with a name.
fn inline(window: &mut WindowType, mut definitions: &[NamedWindowDefinition]) -> Result<()> {
    let by_name = |name| WindowSpec {
        window_name: Some(name),
        partition_by: Vec::new(),
        order_by: Vec::new(),
        window_frame: None,
    };
    let mut whole = match window.clone() {
        WindowType::WindowSpec(own) => own,
        WindowType::NamedWindow(name) => by_name(name),
    };
    while let Some(name) = whole.window_name.take() {
        let place = definitions.iter().position(|it| it.0.value == name.value);
        let place =
            place.ok_or_else(|| Error::invalid(format!("the window {name} is not defined")))?;
        let base = match definitions[place].1.clone() {
            NamedWindowExpr::WindowSpec(base) => base,
            NamedWindowExpr::NamedWindow(name) => by_name(name),
        };
        definitions = &definitions[..place];
        whole.window_name = base.window_name;
        whole.partition_by.splice(..0, base.partition_by);
        whole.order_by.splice(..0, base.order_by);
        whole.window_frame = whole.window_frame.or(base.window_frame);
    }
    *window = WindowType::WindowSpec(whole);
    Ok(())
}
