//! This module rewrites PostgreSQL's ways to write an array, and its functions that give a row for
//! each item.

use std::iter::Peekable;
use std::str::Chars;

use datafusion::sql::sqlparser::ast::{
    AccessExpr, Array, ArrayElemTypeDef, CastKind, DataType, Expr, FunctionArguments, Query,
    SetExpr, TableFactor, Value,
};
use reprise_model::names::quote;
use reprise_model::{Error, Result};

use super::calls::{function_name, plain_arguments};
use super::template::{expression, text, without_parentheses};

const SUBSCRIPTS: &str = "unnest(generate_series(1, array_length($1, $2)))";
const EXPANDED: &str =
    "named_struct('x', unnest($1), 'n', unnest(generate_series(1, array_length($1, 1))))";

/// Reads the items of a text such as `{1,"two words",NULL}`.
pub fn array_items(written: &str) -> Result<Vec<Option<String>>> {
    let inner = written.trim().strip_prefix('{').and_then(|it| it.strip_suffix('}'));
    inner.and_then(items_between_braces).ok_or_else(|| {
        Error::invalid(format!("{} is not a flat array such as '{{1,2}}'", quote(written)))
    })
}

fn items_between_braces(inner: &str) -> Option<Vec<Option<String>>> {
    let mut items = Vec::new();
    if inner.trim().is_empty() {
        return Some(items);
    }
    let mut letters = inner.chars().peekable();
    loop {
        skip_spaces(&mut letters);
        if letters.next_if_eq(&'"').is_some() {
            items.push(Some(quoted_item(&mut letters)?));
        } else {
            let item = bare_item(&mut letters)?;
            items.push(Some(item).filter(|item| !item.eq_ignore_ascii_case("NULL")));
        }
        skip_spaces(&mut letters);
        match letters.next() {
            None => return Some(items),
            Some(',') => {}
            Some(_) => return None,
        }
    }
}

fn skip_spaces(letters: &mut Peekable<Chars>) {
    while letters.next_if(char::is_ascii_whitespace).is_some() {}
}

fn quoted_item(letters: &mut Peekable<Chars>) -> Option<String> {
    let mut item = String::new();
    loop {
        match letters.next()? {
            '"' => return Some(item),
            '\\' => item.push(letters.next()?),
            letter => item.push(letter),
        }
    }
}

fn bare_item(letters: &mut Peekable<Chars>) -> Option<String> {
    let mut item = String::new();
    while let Some(letter) = letters.next_if(|it| !matches!(it, ',' | '"' | '{' | '}')) {
        item.push(if letter == '\\' { letters.next()? } else { letter });
    }
    Some(item.trim_ascii_end().to_owned()).filter(|item| !item.is_empty())
}

/// Gives the items of an array that is written out, in any of its spellings.
pub fn items_of(list: &Expr) -> Result<Option<Vec<Expr>>> {
    Ok(match without_parentheses(list) {
        Expr::Array(array) => Some(array.elem.clone()),
        Expr::Function(call) if function_name(call) == "make_array" => plain_arguments(call),
        Expr::Value(value) if let Value::SingleQuotedString(written) = &value.value => {
            let item = |item: Option<String>| item.map_or(Expr::value(Value::Null), text);
            Some(array_items(written)?.into_iter().map(item).collect())
        }
        cast @ Expr::Cast {
            kind: CastKind::Cast | CastKind::DoubleColon,
            expr: operand,
            data_type: DataType::Array(ArrayElemTypeDef::SquareBracket(item_type, _)),
            ..
        } if !matches!(**item_type, DataType::Array(_)) => {
            let Some(items) = items_of(operand)? else { return Ok(None) };
            if items.iter().any(|item| matches!(item, Expr::Array(_))) {
                return Ok(None);
            }
            let pattern = with_operand(cast, Expr::value(Value::Null), item_type);
            Some(items.into_iter().map(|item| with_operand(&pattern, item, item_type)).collect())
        }
        _ => None,
    })
}

/// Copies a cast, with another operand and another type.
fn with_operand(cast: &Expr, operand: Expr, to: &DataType) -> Expr {
    let mut cast = cast.clone();
    if let Expr::Cast { expr, data_type, .. } = &mut cast {
        **expr = operand;
        data_type.clone_from(to);
    }
    cast
}

/// Returns `None` if the expression is no shorthand for something about an array.
pub fn expand(expr: &mut Expr) -> Result<Option<Expr>> {
    Ok(Some(match expr {
        Expr::Cast { expr: operand, data_type: DataType::Array(_), .. }
            if let Expr::Value(value) = without_parentheses(operand)
                && matches!(&value.value, Value::SingleQuotedString(it) if it.starts_with('{')) =>
        {
            let elem = items_of(operand)?.unwrap_or_default();
            **operand = Expr::Array(Array { elem, named: true });
            return Ok(None);
        }
        Expr::Function(call)
            if function_name(call) == "generate_subscripts"
                && let Some([array, dimension]) = plain_arguments(call).as_deref() =>
        {
            expression(SUBSCRIPTS, &[array, dimension])?
        }
        Expr::Function(call)
            if function_name(call) == "_pg_expandarray"
                && let Some([array]) = plain_arguments(call).as_deref() =>
        {
            expression(EXPANDED, &[array])?
        }
        // An aggregate does not keep the order of its rows, so a query with ORDER BY is refused.
        Expr::Function(call)
            if function_name(call) == "array"
                && let FunctionArguments::Subquery(query) = &call.args
                && query.order_by.is_none() =>
        {
            array_of_query(query)?
        }
        // DataFusion reads `(value).member` only with the member in quotes.
        Expr::CompoundFieldAccess { root, access_chain } if matches!(**root, Expr::Nested(_)) => {
            for access in access_chain {
                if let AccessExpr::Dot(member) = access
                    && let Expr::Identifier(name) = member
                {
                    *member = text(name.value.clone());
                }
            }
            return Ok(None);
        }
        _ => return Ok(None),
    }))
}

/// Gives `ARRAY(query)`, which is empty and not NULL if the query has no rows.
fn array_of_query(query: &Query) -> Result<Expr> {
    let mut items = expression("(SELECT array_agg(item) FROM (SELECT 1) AS items (item))", &[])?;
    if let Expr::Subquery(outer) = &mut items
        && let SetExpr::Select(select) = &mut *outer.body
        && let TableFactor::Derived { subquery, .. } = &mut select.from[0].relation
    {
        **subquery = query.clone();
    }
    expression("coalesce($1, make_array())", &[&items])
}
