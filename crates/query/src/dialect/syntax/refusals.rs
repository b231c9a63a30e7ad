//! This module refuses, in the user's own words, what DataFusion would ignore or would answer with
//! its syntax tree.

use std::fmt::Display;

use datafusion::sql::sqlparser::ast::{
    AccessExpr, BinaryOperator, Expr, FunctionArg, FunctionArgExpr, FunctionArguments, GroupByExpr,
    JoinConstraint, JoinOperator, Query, SetExpr, TableFactor, TableWithJoins, UnaryOperator,
    Value, VisitMut,
};
use reprise_model::{Error, Result};

use super::calls::function_name;
use super::walk::readings;
use super::{all_expressions, own_expressions};

/// An error quotes so many characters of the SQL.
const QUOTED_LENGTH: usize = 200;

pub fn unsupported(sql: impl Display) -> Error {
    let sql: String = sql.to_string().chars().take(QUOTED_LENGTH).collect();
    Error::invalid(format!("not supported: {}", sql.trim()))
}

pub fn check_expression(expr: &Expr) -> Result<()> {
    let is_supported = match expr {
        // The parser takes the number 0x10 for the bytes X'10', which are one character longer.
        Expr::Value(value) if let Value::HexStringLiteral(digits) = &value.value => {
            value.span.end.column != value.span.start.column + digits.len() as u64 + 2
        }
        Expr::Value(value) => matches!(
            value.value,
            Value::Number(..)
                | Value::SingleQuotedString(_)
                | Value::DoubleQuotedString(_)
                | Value::DollarQuotedString(_)
                | Value::EscapedStringLiteral(_)
                | Value::Boolean(_)
                | Value::Null
                | Value::Placeholder(_)
        ),
        Expr::UnaryOp { op, .. } => matches!(op, UnaryOperator::Not | UnaryOperator::Plus | UnaryOperator::Minus),
        Expr::BinaryOp { op, .. } => is_supported_operator(op),
        Expr::CompoundIdentifier(names) => names.len() < 5,
        Expr::CompoundFieldAccess { access_chain, .. } => access_chain.iter().all(|access| {
            matches!(access, AccessExpr::Subscript(_) | AccessExpr::Dot(Expr::Identifier(_) | Expr::Value(_)))
        }),
        Expr::Function(call) => match &call.args {
            // DataFusion would count all rows for count(t.*), also those that an outer join made up.
            FunctionArguments::List(list) => !list.args.iter().any(|argument| {
                matches!(argument, FunctionArg::Unnamed(FunctionArgExpr::QualifiedWildcard(_)))
            }),
            other => *other == FunctionArguments::None,
        },
        Expr::Collate { .. }
        | Expr::Convert { .. }
        | Expr::InUnnest { .. }
        | Expr::IsNormalized { .. }
        | Expr::JsonAccess { .. }
        | Expr::MatchAgainst { .. }
        | Expr::MemberOf(_)
        | Expr::OuterJoin(_)
        | Expr::Prefixed { .. }
        | Expr::Prior(_)
        | Expr::RLike { .. }
        // DataFusion would read its pattern as a regular expression.
        | Expr::SimilarTo { .. } => false,
        _ => true,
    };
    if is_supported { Ok(()) } else { Err(unsupported(expr)) }
}

fn is_supported_operator(operator: &BinaryOperator) -> bool {
    use BinaryOperator::*;
    matches!(
        operator,
        Plus | Minus
            | Multiply
            | Divide
            | Modulo
            | PGExp
            | StringConcat
            | And
            | Or
            | Eq
            | NotEq
            | Lt
            | LtEq
            | Gt
            | GtEq
            | Spaceship
            | BitwiseAnd
            | BitwiseOr
            | BitwiseXor
            | Xor
            | PGBitwiseShiftLeft
            | PGBitwiseShiftRight
            | PGRegexMatch
            | PGRegexIMatch
            | PGRegexNotMatch
            | PGRegexNotIMatch
            | PGLikeMatch
            | PGILikeMatch
            | PGNotLikeMatch
            | PGNotILikeMatch
            | AtArrow
            | ArrowAt
    )
}

pub fn check_table(table: &mut TableFactor) -> Result<()> {
    let is_supported = match table {
        TableFactor::Table { sample, with_ordinality, with_hints, .. } => {
            sample.is_none() && !*with_ordinality && with_hints.is_empty()
        }
        TableFactor::Derived { sample, .. } => sample.is_none(),
        TableFactor::NestedJoin { table_with_joins, .. } => return check_joins(table_with_joins),
        TableFactor::Function { with_ordinality, .. } => !*with_ordinality,
        TableFactor::UNNEST { .. } => true,
        _ => false,
    };
    if is_supported { Ok(()) } else { Err(unsupported(table)) }
}

fn check_joins(table: &mut TableWithJoins) -> Result<()> {
    for join in &mut table.joins {
        match constraint_of(&mut join.join_operator) {
            Some(constraint) => check_no_window(constraint, "ON")?,
            None => return Err(unsupported(join)),
        }
    }
    Ok(())
}

pub fn check_query(query: &mut Query) -> Result<()> {
    if let Some(clause) = &query.for_clause {
        return Err(unsupported(clause));
    }
    check_shared_tables(query)?;
    let SetExpr::Select(select) = &mut *query.body else { return Ok(()) };
    if matches!(&select.group_by, GroupByExpr::Expressions(_, modifiers) | GroupByExpr::All(modifiers) if !modifiers.is_empty())
    {
        return Err(unsupported(&select.group_by));
    }
    check_no_window(&mut select.selection, "WHERE")?;
    check_no_window(&mut select.group_by, "GROUP BY")?;
    check_no_window(&mut select.having, "HAVING")?;
    select.from.iter_mut().try_for_each(check_joins)
}

/// DataFusion computes a table of `WITH` anew for each reader, so their random values would differ.
fn check_shared_tables(query: &mut Query) -> Result<()> {
    let mut random_tables = Vec::new();
    for table in query.with.iter_mut().flat_map(|with| &mut with.cte_tables) {
        all_expressions(&mut table.query, |expr| {
            if matches!(expr, Expr::Function(call) if ["random", "rand", "uuid"].contains(&function_name(call)))
            {
                random_tables.push((table.alias.name.value.clone(), expr.to_string()));
            }
        });
    }
    match random_tables.into_iter().find(|(table, _)| readings(query, table) > 1) {
        Some((table, call)) => {
            Err(unsupported(format!("reading {table} twice, as it calls {call}")))
        }
        None => Ok(()),
    }
}

/// Windows are computed after these clauses.
fn check_no_window(part: &mut impl VisitMut, clause: &str) -> Result<()> {
    let mut found = None;
    own_expressions(part, |expr| {
        if matches!(expr, Expr::Function(call) if call.over.is_some()) {
            found = Some(format!("{expr} cannot stand in {clause}. Compute it in a subquery"));
        }
    });
    found.map_or(Ok(()), |message| Err(Error::invalid(message)))
}

/// Returns the condition of a join that has one.
pub fn constraint_of(operator: &mut JoinOperator) -> Option<&mut JoinConstraint> {
    use JoinOperator::*;
    match operator {
        Join(on) | Inner(on) | Left(on) | LeftOuter(on) | Right(on) | RightOuter(on)
        | FullOuter(on) | LeftSemi(on) | RightSemi(on) | LeftAnti(on) | RightAnti(on)
        | CrossJoin(on) => Some(on),
        _ => None,
    }
}
