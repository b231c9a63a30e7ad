//! This module rewrites casts to `regclass`, `regtype`, `regproc` and `regnamespace`.
//!
//! Such a value is an oid that is printed as a name. We have no type like that, so the place of the
//! cast decides: `attrelid = 'orders'::regclass` compares oids, and `SELECT attrelid::regclass`
//! gives names. Where the place does not tell which is meant, the cast is refused.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    ArrayElemTypeDef, BinaryOperator, DataType, Expr, Function, FunctionArg, FunctionArgExpr,
    FunctionArguments, Ident, OrderByKind, Query, SelectItem, SetExpr, Statement, VisitMut,
    VisitorMut, visit_relations,
};
use reprise_model::{Error, Result};

use crate::dialect::{all_expressions, expression};

const ALIASES: [&str; 4] = ["regclass", "regtype", "regproc", "regnamespace"];
/// Each is a cast that gives NULL for a name that nothing has.
const LENIENT_CASTS: [&str; 2] = ["to_regclass", "to_regtype"];
/// These columns of `pg_type` are of the type `regproc`, and are held as names.
const FUNCTION_COLUMNS: [&str; 3] = ["typinput", "typreceive", "typsend"];
/// These functions take oids.
const TAKE_OIDS: [&str; 11] = [
    "col_description",
    "format_type",
    "has_any_column_privilege",
    "has_schema_privilege",
    "has_table_privilege",
    "obj_description",
    "pg_function_is_visible",
    "pg_get_viewdef",
    "pg_relation_is_publishable",
    "pg_table_is_visible",
    "pg_type_is_visible",
];

pub fn rewrite(statement: &mut Statement) -> Result<()> {
    if reads_types(statement) {
        all_expressions(statement, cast_function_columns);
    }
    if let Statement::Query(query) = statement {
        show_names(&mut query.body)?;
    }
    statement.visit(&mut Rewriter).break_value().map_or(Ok(()), Err)
}

fn reads_types(statement: &Statement) -> bool {
    let found =
        visit_relations(statement, |name| match name.0.last().and_then(|part| part.as_ident()) {
            Some(table) if table.value == "pg_type" => ControlFlow::Break(()),
            _ => ControlFlow::Continue(()),
        });
    found.is_break()
}

/// Spells out the type of a function's name where it is compared, or cast on.
fn cast_function_columns(expr: &mut Expr) {
    let operands = match expr {
        Expr::BinaryOp { left, op: BinaryOperator::Eq | BinaryOperator::NotEq, right } => {
            vec![left, right]
        }
        Expr::Cast { expr, .. } | Expr::InList { expr, .. } => vec![expr],
        _ => return,
    };
    for operand in operands {
        if column_name(operand).is_some_and(|name| FUNCTION_COLUMNS.contains(&&*name.value))
            && let Ok(cast) = expression("CAST($1 AS regproc)", &[operand])
        {
            **operand = cast;
        }
    }
}

fn column_name(expr: &Expr) -> Option<&Ident> {
    match expr {
        Expr::Identifier(name) => Some(name),
        Expr::CompoundIdentifier(names) => names.last(),
        _ => None,
    }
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
        Expr::Function(Function { name, args: FunctionArguments::List(list), .. })
            if let Some(alias) = LENIENT_CASTS.into_iter().find(|it| name.to_string() == *it)
                && let [FunctionArg::Unnamed(FunctionArgExpr::Expr(operand))] = &list.args[..] =>
        {
            Some((alias, operand))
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
            let name = column_name(operand).cloned().unwrap_or_else(|| Ident::new(alias));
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

/// Replaces the types of the catalog by those that hold their values here.
fn use_own_type(data_type: &mut DataType) {
    match data_type {
        DataType::Array(ArrayElemTypeDef::SquareBracket(item, _)) => use_own_type(item),
        DataType::Custom(name, _) => match name.to_string().as_str() {
            "oid" => *data_type = DataType::BigInt(None),
            "name" | "\"char\"" => *data_type = DataType::Text,
            _ => {}
        },
        _ => {}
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
            use_own_type(data_type);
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
        Expr::Function(Function { name, args: FunctionArguments::List(list), .. })
            if TAKE_OIDS.contains(&name.to_string().as_str()) =>
        {
            list.args.iter_mut().try_for_each(|argument| match argument {
                FunctionArg::Unnamed(FunctionArgExpr::Expr(argument)) => to_oid(argument),
                _ => Ok(()),
            })
        }
        _ => Ok(()),
    }
}
