//! This module writes out comparisons of rows, such as `(a, b) NOT IN (SELECT x, y FROM t)`, value
//! by value.
//!
//! DataFusion would compare them as structs, in which one NULL equals another.

use datafusion::sql::sqlparser::ast::{
    BinaryOperator, Expr, Ident, Query, SetExpr, TableAlias, TableAliasColumnDef,
};
use reprise_model::{Error, Result};

use super::calls::{function_name, plain_arguments};
use super::template::{all_of, derived, expression, query_of, without_parentheses};

pub fn binary(left: Expr, op: BinaryOperator, right: Expr) -> Expr {
    Expr::BinaryOp { left: Box::new(left), op, right: Box::new(right) }
}

/// Joins one or more conditions as a balanced tree, so that a long list is not a deep one.
pub fn joined(mut conditions: Vec<Expr>, op: BinaryOperator) -> Expr {
    if conditions.len() == 1 {
        return conditions.remove(0);
    }
    let later = conditions.split_off(conditions.len() / 2);
    binary(joined(conditions, op.clone()), op.clone(), joined(later, op))
}

fn values_of(expr: &Expr) -> Option<Vec<Expr>> {
    let values = match without_parentheses(expr) {
        Expr::Tuple(values) => Some(values.clone()),
        Expr::Function(call) if function_name(call) == "row" => plain_arguments(call),
        _ => None,
    };
    values.filter(|values| !values.is_empty())
}

pub fn is_row(expr: &Expr) -> bool {
    values_of(expr).is_some()
}

fn pairs(left: &Expr, right: &Expr) -> Result<Option<Vec<(Expr, Expr)>>> {
    match values_of(left).and_then(|values| Some((values, values_of(right)?))) {
        Some((one, other)) if one.len() != other.len() => {
            Err(Error::invalid(format!("{left} and {right} have different numbers of values")))
        }
        both => Ok(both.map(|(one, other)| one.into_iter().zip(other).collect())),
    }
}

fn not(condition: Expr, is_negated: bool) -> Result<Expr> {
    if is_negated { expression("NOT $1", &[&condition]) } else { Ok(condition) }
}

pub fn expand(expr: &Expr) -> Result<Option<Expr>> {
    use BinaryOperator::{And, Eq, Gt, GtEq, Lt, LtEq, NotEq, Or};
    let each = |row: &Expr, test: fn(Box<Expr>) -> Expr| {
        values_of(row)
            .map(|values| joined(values.into_iter().map(Box::new).map(test).collect(), And))
    };
    match expr {
        Expr::BinaryOp { left, op: op @ (Eq | NotEq | Lt | LtEq | Gt | GtEq), right } => {
            Ok(pairs(left, right)?.map(|pairs| compare(&pairs, op)))
        }
        Expr::IsDistinctFrom(left, right) | Expr::IsNotDistinctFrom(left, right) => {
            let Some(pairs) = pairs(left, right)? else { return Ok(None) };
            let differs = |(left, right)| Expr::IsDistinctFrom(Box::new(left), Box::new(right));
            let any_differs = joined(pairs.into_iter().map(differs).collect(), Or);
            not(any_differs, matches!(expr, Expr::IsNotDistinctFrom(..))).map(Some)
        }
        Expr::IsNull(row) => Ok(each(row, Expr::IsNull)),
        Expr::IsNotNull(row) => Ok(each(row, Expr::IsNotNull)),
        Expr::InList { expr: row, list, negated } if is_row(row) && !list.is_empty() => {
            let equalities = list.iter().map(|item| binary((**row).clone(), Eq, item.clone()));
            not(joined(equalities.collect(), Or), *negated).map(Some)
        }
        Expr::InSubquery { expr: row, subquery, negated } if let Some(values) = values_of(row) => {
            not(in_subquery(values, subquery)?, *negated).map(Some)
        }
        _ => Ok(None),
    }
}

fn compare(pairs: &[(Expr, Expr)], op: &BinaryOperator) -> Expr {
    use BinaryOperator::{And, Eq, Gt, Lt, LtEq, NotEq, Or};
    let pair = |(left, right): &(Expr, Expr), op: &BinaryOperator| {
        binary(left.clone(), op.clone(), right.clone())
    };
    match (op, pairs) {
        (Eq, _) => joined(pairs.iter().map(|it| pair(it, op)).collect(), And),
        // The first pair that differs decides an order.
        (_, [first, later @ ..]) if *op != NotEq && !later.is_empty() => {
            let strict = if matches!(op, Lt | LtEq) { Lt } else { Gt };
            binary(pair(first, &strict), Or, binary(pair(first, &Eq), And, compare(later, op)))
        }
        _ => joined(pairs.iter().map(|it| pair(it, op)).collect(), Or),
    }
}

/// The result is true if a row is equal. Otherwise it is NULL if a row would be equal but for
/// NULLs. Each of the three subqueries has a condition that a hash join or a plain filter can check
/// first.
fn in_subquery(values: Vec<Expr>, subquery: &Query) -> Result<Expr> {
    use BinaryOperator::{And, Eq, Or};
    let names: Vec<Ident> =
        (0..values.len()).map(|index| Ident::with_quote('"', format!("\0value {index}"))).collect();
    let columns: Vec<Expr> = names.iter().cloned().map(Expr::Identifier).collect();
    let alias = TableAlias {
        explicit: true,
        name: Ident::with_quote('"', "\0rows"),
        columns: names
            .into_iter()
            .map(|name| TableAliasColumnDef { name, data_type: None })
            .collect(),
        at: None,
    };
    let exists = |condition: Expr| -> Result<Expr> {
        let mut body = all_of(derived(subquery.clone(), Some(alias.clone())))?;
        if let SetExpr::Select(select) = &mut body {
            select.selection = Some(condition);
        }
        Ok(Expr::Exists { subquery: Box::new(query_of(body)), negated: false })
    };
    let is_equal = compare(&values.iter().cloned().zip(columns.clone()).collect::<Vec<_>>(), &Eq);
    let may_be_equal = |with_nulls: Vec<Expr>| {
        let has_null = joined(with_nulls.into_iter().map(Box::new).map(Expr::IsNull).collect(), Or);
        exists(binary(has_null, And, Expr::IsNotFalse(Box::new(is_equal.clone()))))
    };
    let tests = [exists(is_equal.clone())?, may_be_equal(columns)?, may_be_equal(values)?];
    expression("CASE WHEN $1 THEN true WHEN $2 OR $3 THEN NULL ELSE false END", &tests.each_ref())
}
