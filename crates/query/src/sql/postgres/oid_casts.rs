//! Casts to `regclass`, `regtype` and `regnamespace`.
//!
//! Such a value is an oid that is printed as a name. We have no type like that, so the place of the
//! cast decides: `attrelid = 'orders'::regclass` compares oids, and `SELECT attrelid::regclass`
//! gives names. Where the place does not tell which is meant, the cast is refused.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    BinaryOperator, DataType, Expr, Function, FunctionArg, FunctionArgExpr, FunctionArguments,
    Ident, OrderByKind, Query, SelectItem, SetExpr, Statement, VisitMut, VisitorMut,
};
use reprise_model::{Error, Result};

use crate::dialect::expression;

const ALIASES: [&str; 3] = ["regclass", "regtype", "regnamespace"];
/// The first argument of these functions is an oid.
const TAKE_OIDS: [&str; 5] = [
    "col_description",
    "format_type",
    "obj_description",
    "pg_relation_is_publishable",
    "pg_table_is_visible",
];

pub fn rewrite(statement: &mut Statement) -> Result<()> {
    if let Statement::Query(query) = statement {
        show_names(&mut query.body)?;
    }
    statement.visit(&mut Rewriter).break_value().map_or(Ok(()), Err)
}

/// Splits a cast to one of the aliases into that and its operand.
fn alias_cast(expr: &Expr) -> Option<(&'static str, &Expr)> {
    match expr {
        Expr::Nested(inner) => alias_cast(inner),
        Expr::Cast {
            expr,
            data_type: data_type @ (DataType::Regclass | DataType::Custom(..)),
            ..
        } => {
            let name = data_type.to_string().to_lowercase();
            Some((ALIASES.into_iter().find(|alias| *alias == name)?, expr))
        }
        // It is a cast that gives NULL for a name that nothing has.
        Expr::Function(Function { name, args: FunctionArguments::List(list), .. })
            if name.to_string().eq_ignore_ascii_case("to_regtype")
                && let [FunctionArg::Unnamed(FunctionArgExpr::Expr(operand))] = &list.args[..] =>
        {
            Some(("to_regtype", operand))
        }
        _ => None,
    }
}

fn to_oid(expr: &mut Expr) -> Result<()> {
    if let Some((alias, operand)) = alias_cast(expr) {
        *expr = expression(&format!("{alias}in($1)"), &[operand])?;
    }
    Ok(())
}

fn to_name(expr: &mut Expr) -> Result<()> {
    if let Some((alias, operand)) = alias_cast(expr) {
        *expr = expression(&format!("{alias}out({alias}in($1))"), &[operand])?;
    }
    Ok(())
}

/// The columns of the result are printed.
fn show_names(body: &mut SetExpr) -> Result<()> {
    let select = match body {
        SetExpr::Select(select) => select,
        SetExpr::Query(query) => return show_names(&mut query.body),
        _ => return Ok(()),
    };
    for item in &mut select.projection {
        if let SelectItem::UnnamedExpr(expr) = item
            && let Some((alias, operand)) = alias_cast(expr)
        {
            let name = match operand {
                Expr::Identifier(name) => name.clone(),
                Expr::CompoundIdentifier(names) if let Some(name) = names.last() => name.clone(),
                _ => Ident::new(alias),
            };
            *item = SelectItem::ExprWithAlias { expr: expr.clone(), alias: name };
        }
        if let SelectItem::ExprWithAlias { expr, .. } = item {
            to_name(expr)?;
        }
    }
    Ok(())
}

struct Rewriter;

impl VisitorMut for Rewriter {
    type Break = Error;

    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<Error> {
        let Some(OrderByKind::Expressions(keys)) = query.order_by.as_mut().map(|it| &mut it.kind)
        else {
            return ControlFlow::Continue(());
        };
        let rewritten = keys.iter_mut().try_for_each(|key| to_oid(&mut key.expr));
        rewritten.map_or_else(ControlFlow::Break, ControlFlow::Continue)
    }

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Error> {
        rewrite_operands(expr).map_or_else(ControlFlow::Break, ControlFlow::Continue)
    }
}

/// An expression is visited before its operands, so a cast that is still there has no known place.
fn rewrite_operands(expr: &mut Expr) -> Result<()> {
    use BinaryOperator::{Eq, NotEq, StringConcat};
    if alias_cast(expr).is_some() {
        return Err(Error::invalid(format!(
            "not supported in this place: {expr}. Cast it on to text for its name, or to oid for its number"
        )));
    }
    match expr {
        Expr::Cast { expr: operand, data_type, .. } => {
            if let DataType::Custom(name, _) = data_type {
                match name.to_string().as_str() {
                    "oid" => *data_type = DataType::BigInt(None),
                    "name" => *data_type = DataType::Text,
                    _ => {}
                }
            }
            match data_type {
                DataType::Text | DataType::Varchar(_) => to_name(operand),
                DataType::BigInt(_) | DataType::Int8(_) => to_oid(operand),
                DataType::Int(_) | DataType::Integer(_) | DataType::Int4(_) => to_oid(operand),
                _ => Ok(()),
            }
        }
        Expr::BinaryOp { left, op: Eq | NotEq, right } => to_oid(left).and(to_oid(right)),
        Expr::BinaryOp { left, op: StringConcat, right } => to_name(left).and(to_name(right)),
        Expr::InList { expr, list, .. } => {
            list.iter_mut().chain([&mut **expr]).try_for_each(to_oid)
        }
        Expr::Function(Function { name, args: FunctionArguments::List(list), .. }) => {
            match list.args.first_mut() {
                Some(FunctionArg::Unnamed(FunctionArgExpr::Expr(first)))
                    if TAKE_OIDS.contains(&name.to_string().as_str()) =>
                {
                    to_oid(first)
                }
                _ => Ok(()),
            }
        }
        _ => Ok(()),
    }
}
