//! This module rewrites expressions that are a short way to write something else.

use datafusion::sql::sqlparser::ast::{
    BinaryOperator, CharacterLength, DataType, Expr, Function, FunctionArg, FunctionArgExpr,
    FunctionArguments, Ident, ObjectName, UnaryOperator, Value,
};
use reprise_model::{Error, Result};

use super::calls::function_name;
use super::template::{expression, take, text, without_parentheses};
use super::{all_expressions, arrays, rows};
use crate::json_items;

/// DataFusion has these functions under another name. A struct goes to a client as JSON.
const OTHER_NAMES: [(&str, &str); 3] =
    [("every", "bool_and"), ("json_build_object", "named_struct"), ("variance", "var_samp")];
const INTERVAL_PARTS: [&str; 7] = ["years", "months", "weeks", "days", "hours", "mins", "secs"];

/// The replacement is in parentheses, so that the visitor comes to its root too.
pub fn expand(expr: &mut Expr) -> Result<()> {
    if let Some(expanded) = rows::expand(expr)?.map_or_else(|| expanded(expr), |it| Ok(Some(it)))? {
        *expr = if matches!(expanded, Expr::Value(_)) {
            expanded
        } else {
            Expr::Nested(Box::new(expanded))
        };
    }
    Ok(())
}

/// Returns the argument, if this is a call of `unnest`.
pub fn unnested(expr: &mut Expr) -> Option<&mut Expr> {
    let Expr::Function(call) = expr else { return None };
    let is_unnest = function_name(call) == "unnest";
    let FunctionArguments::List(list) = &mut call.args else { return None };
    match &mut list.args[..] {
        [FunctionArg::Unnamed(FunctionArgExpr::Expr(argument))] if is_unnest => Some(argument),
        _ => None,
    }
}

/// Marks an argument of `UNNEST` that may hold JSON. See [`json_items`].
pub fn as_items(argument: &mut Expr) -> Result<()> {
    let may_be_json = match without_parentheses(argument) {
        Expr::Function(call) => function_name(call) == "json_value",
        other => matches!(other, Expr::Identifier(_) | Expr::CompoundIdentifier(_)),
    };
    if may_be_json {
        *argument = expression(&format!("{}($1)", json_items::NAME), &[argument])?;
    }
    Ok(())
}

/// Returns how many parts it would take to compare an operand with each item of a list.
pub fn copied_parts(expr: &mut Expr) -> usize {
    let (operand, copies) = match expr {
        Expr::InList { expr: row, list, .. } if rows::is_row(row) => (row, list.len()),
        Expr::AnyOp { left, right, .. } | Expr::AllOp { left, right, .. } => {
            (left, arrays::items_of(right).ok().flatten().map_or(0, |items| items.len()))
        }
        _ => return 0,
    };
    let mut parts = 0;
    all_expressions(operand, |_| parts += copies);
    parts
}

fn expanded(expr: &mut Expr) -> Result<Option<Expr>> {
    if let Some(expanded) = arrays::expand(expr)? {
        return Ok(Some(expanded));
    }
    Ok(Some(match expr {
        // DataFusion knows no other escape character than the backslash.
        Expr::Like { pattern, escape_char, .. } | Expr::ILike { pattern, escape_char, .. } => {
            if let Some(escape) = escape_char.take() {
                **pattern = expression("like_escape($1, $2)", &[pattern, &Expr::Value(escape)])?;
            }
            return Ok(None);
        }
        // The sign belongs to the literal, so that -2147483648 is an INTEGER.
        Expr::UnaryOp { op: UnaryOperator::Minus, expr: operand } => {
            match without_parentheses(operand) {
                Expr::Value(value) if let Value::Number(digits, is_long) = &value.value => {
                    let negated =
                        digits.strip_prefix('-').map_or(format!("-{digits}"), str::to_owned);
                    Expr::value(Value::Number(negated, *is_long))
                }
                _ => return Ok(None),
            }
        }
        Expr::AtTimeZone { timestamp, time_zone } => {
            expression("timezone($1, $2)", &[time_zone, timestamp])?
        }
        Expr::Extract { field, expr: source, .. } => {
            let unit = text(field.to_string().trim_matches('\''));
            expression(r#""extract"($1, $2)"#, &[&unit, source])?
        }
        Expr::Cast {
            data_type: DataType::Varchar(length) | DataType::CharacterVarying(length),
            ..
        } => {
            let Some(CharacterLength::IntegerLength { length, .. }) = length.take() else {
                return Ok(None);
            };
            expression(&format!("left($1, {length})"), &[expr])?
        }
        Expr::InList { expr: operand, list, negated }
            if let [only] = &list[..]
                && let Expr::Subquery(subquery) = without_parentheses(only) =>
        {
            let subquery = subquery.clone();
            Expr::InSubquery { expr: Box::new(take(operand)), subquery, negated: *negated }
        }
        Expr::AnyOp { left, compare_op, right, .. } => {
            return quantified(left, compare_op, right, true);
        }
        Expr::AllOp { left, compare_op, right } => {
            return quantified(left, compare_op, right, false);
        }
        Expr::Function(call) => return rename(call).map(|()| None),
        _ => return Ok(None),
    }))
}

/// Rewrites `ANY` or `ALL` of a list.
fn quantified(
    left: &mut Expr,
    op: &BinaryOperator,
    right: &mut Expr,
    is_any: bool,
) -> Result<Option<Expr>> {
    if matches!(without_parentheses(right), Expr::Subquery(_)) {
        return Ok(None);
    }
    let items = arrays::items_of(right)?;
    let opposite = match op {
        BinaryOperator::Eq => BinaryOperator::NotEq,
        BinaryOperator::NotEq => BinaryOperator::Eq,
        BinaryOperator::Lt => BinaryOperator::GtEq,
        BinaryOperator::LtEq => BinaryOperator::Gt,
        BinaryOperator::Gt => BinaryOperator::LtEq,
        BinaryOperator::GtEq => BinaryOperator::Lt,
        _ => return Ok(None),
    };
    Ok(Some(match (items, op, is_any) {
        (Some(items), ..) if items.is_empty() => Expr::value(Value::Boolean(!is_any)),
        (Some(list), BinaryOperator::Eq, true) | (Some(list), BinaryOperator::NotEq, false) => {
            Expr::InList { expr: Box::new(take(left)), list, negated: !is_any }
        }
        (Some(items), ..) => {
            let comparisons =
                items.into_iter().map(|item| rows::binary(left.clone(), op.clone(), item));
            rows::joined(
                comparisons.collect(),
                if is_any { BinaryOperator::Or } else { BinaryOperator::And },
            )
        }
        // DataFusion's ALL heeds the NULLs in a list, and its ANY does not.
        (None, _, true) => expression(&format!("NOT ($1 {opposite} ALL ($2))"), &[left, right])?,
        (None, _, false) => return Ok(None),
    }))
}

fn rename(call: &mut Function) -> Result<()> {
    if let Some((_, own)) = OTHER_NAMES.iter().find(|(other, _)| *other == function_name(call)) {
        call.name = ObjectName::from(vec![Ident::new(*own)]);
    }
    if function_name(call) == "make_interval"
        && let FunctionArguments::List(list) = &mut call.args
    {
        list.args = interval_parts(std::mem::take(&mut list.args))?;
    }
    Ok(())
}

/// Puts the named arguments of `make_interval` in their places.
fn interval_parts(given: Vec<FunctionArg>) -> Result<Vec<FunctionArg>> {
    let zero = FunctionArg::Unnamed(FunctionArgExpr::Expr(expression("0", &[])?));
    let mut parts = vec![zero; INTERVAL_PARTS.len().max(given.len())];
    for (position, argument) in given.into_iter().enumerate() {
        let FunctionArg::Named { name, arg, .. } = argument else {
            parts[position] = argument;
            continue;
        };
        let place =
            INTERVAL_PARTS.iter().position(|part| *part == name.value).ok_or_else(|| {
                Error::invalid(format!(
                    "make_interval takes {}, and not {name}",
                    INTERVAL_PARTS.join(", ")
                ))
            })?;
        parts[place] = FunctionArg::Unnamed(arg);
    }
    Ok(parts)
}
