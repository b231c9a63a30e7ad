//! Marks make DataFusion's planner hand a node over to us.
//!
//! It lets us plan only binary operators and tables. So `CAST(x AS date)` becomes the left operand of
//! an operator that no query can write, and a `UNION` becomes a subquery with such an alias.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    BinaryOperator, CeilFloorKind, DateTimeField, Expr, GroupByExpr, Ident, Interval, Query,
    SetExpr, SetOperator, TableAlias, TableFactor, UnaryOperator, Value, VisitMut, VisitorMut,
    WindowFrame, WindowType,
};
use reprise_model::{Error, Result};

use super::resolving::needs_resolving;
use super::template::{self, all_of, derived, query_of, take, take_body, text};
use super::walk::readings;
use super::{all_expressions, flow, order_keys, refusals};
use crate::dialect::rewrite_limits;

const RELATION: &str = "\0relation";
/// An error quotes so many characters of a call.
const QUOTED_LENGTH: usize = 80;
/// The tables of a query that needs resolving are planned twice, so each level doubles the work.
const MOST_RESOLVED_DEPTH: usize = 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mark {
    /// This marks any node that DataFusion can plan by itself. A call carries its SQL, for errors.
    Node,
    /// This mark and the next two carry the literal as text. An interval also carries its unit.
    Number,
    BigInteger,
    Interval,
    /// This mark carries only the operand.
    Negation,
}

impl Mark {
    const ALL: [(Self, &str); 5] = [
        (Self::Node, "\0node"),
        (Self::Number, "\0number"),
        (Self::BigInteger, "\0bigint"),
        (Self::Interval, "\0interval"),
        (Self::Negation, "\0negation"),
    ];

    pub fn of(operator: &BinaryOperator) -> Option<Self> {
        let BinaryOperator::Custom(name) = operator else { return None };
        Self::ALL.into_iter().find(|(_, known)| known == name).map(|(mark, _)| mark)
    }

    pub fn on(self, expr: Expr, detail: Option<String>) -> Expr {
        Expr::BinaryOp {
            left: Box::new(expr),
            op: BinaryOperator::Custom(Self::ALL[self as usize].1.to_owned()),
            right: Box::new(detail.map_or(Expr::value(Value::Null), text)),
        }
    }
}

/// Returns the mark on an expression, and the two operands that it carries.
fn mark_of(expr: &Expr) -> Option<(Mark, &Expr, &Expr)> {
    let Expr::BinaryOp { left, op, right } = expr else { return None };
    Some((Mark::of(op)?, left, right))
}

fn text_of(expr: &Expr) -> Option<String> {
    let Expr::Value(value) = expr else { return None };
    value.value.clone().into_string()
}

/// Takes the mark off an expression.
fn unmark(expr: &mut Expr) {
    let Some((mark, left, right)) = mark_of(expr) else { return };
    *expr = match mark {
        Mark::Node => left.clone(),
        Mark::Number | Mark::BigInteger => {
            Expr::value(Value::Number(text_of(left).unwrap_or_default(), false))
        }
        Mark::Interval => Expr::Interval(Interval {
            value: Box::new(left.clone()),
            leading_field: text_of(right).map(|unit| DateTimeField::Custom(Ident::new(unit))),
            leading_precision: None,
            last_field: None,
            fractional_seconds_precision: None,
        }),
        Mark::Negation => Expr::UnaryOp { op: UnaryOperator::Minus, expr: Box::new(left.clone()) },
    };
}

/// Returns the SQL of an expression that has been prepared.
pub fn written(expr: &Expr) -> String {
    let mut expr = expr.clone();
    all_expressions(&mut expr, |part| {
        unmark(part);
    });
    expr.to_string()
}

/// Returns the query that a marked table stands for.
pub fn marked_relation(table: &mut TableFactor) -> Option<&mut Query> {
    match table {
        TableFactor::Derived { subquery, alias: Some(alias), .. }
            if alias.name.value == RELATION =>
        {
            Some(subquery)
        }
        _ => None,
    }
}

pub fn put(tree: &mut impl VisitMut) -> Result<()> {
    tree.visit(&mut Marker::default()).break_value().map_or(Ok(()), Err)
}

#[derive(Default)]
struct Marker {
    /// For each call around this point, this has its SQL and its frame. The frame is set aside
    /// because DataFusion reads it as it is written.
    calls: Vec<(String, Option<WindowFrame>)>,
    /// For each query around this point, this tells how deeply the queries in it nest that need
    /// resolving.
    resolved_depths: Vec<usize>,
}

impl VisitorMut for Marker {
    type Break = Error;

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Error> {
        match expr {
            Expr::Value(value) if let Value::Number(digits, is_long) = &value.value => {
                let mark = if *is_long { Mark::BigInteger } else { Mark::Number };
                *expr = mark.on(text(digits), None);
            }
            Expr::Interval(interval) => {
                let Some(marked) = mark_interval(interval) else {
                    return ControlFlow::Break(refusals::unsupported(&expr));
                };
                *expr = marked;
            }
            Expr::Function(call) => {
                let sql = call.to_string().chars().take(QUOTED_LENGTH).collect();
                let frame = match &mut call.over {
                    Some(WindowType::WindowSpec(window)) => window.window_frame.take(),
                    _ => None,
                };
                self.calls.push((sql, frame));
            }
            _ => {}
        }
        ControlFlow::Continue(())
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Error> {
        let is_subquery = |right: &Expr| matches!(right, Expr::Subquery(_));
        let is_plain = |field: &CeilFloorKind| {
            *field == CeilFloorKind::DateTimeField(DateTimeField::NoDateTime)
        };
        match expr {
            Expr::Function(call) => {
                let (sql, frame) = self.calls.pop().unwrap_or_default();
                if let Some(WindowType::WindowSpec(window)) = &mut call.over {
                    window.window_frame = frame;
                }
                *expr = Mark::Node.on(take(expr), Some(sql));
            }
            Expr::UnaryOp { op: UnaryOperator::Minus, expr: operand } => {
                *expr = Mark::Negation.on(take(operand), None);
            }
            Expr::AnyOp { right, .. } | Expr::AllOp { right, .. } if !is_subquery(right) => {}
            Expr::Floor { field, .. } | Expr::Ceil { field, .. } if !is_plain(field) => {}
            Expr::AnyOp { .. }
            | Expr::AllOp { .. }
            | Expr::Array(_)
            | Expr::Between { .. }
            | Expr::Case { .. }
            | Expr::Cast { .. }
            | Expr::Ceil { .. }
            | Expr::Floor { .. }
            | Expr::InList { .. }
            | Expr::InSubquery { .. }
            | Expr::IsDistinctFrom(..)
            | Expr::IsNotDistinctFrom(..)
            | Expr::Substring { .. }
            | Expr::TypedString(_) => *expr = Mark::Node.on(take(expr), None),
            _ => {}
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_query(&mut self, _: &mut Query) -> ControlFlow<Error> {
        self.resolved_depths.push(0);
        ControlFlow::Continue(())
    }

    fn post_visit_query(&mut self, query: &mut Query) -> ControlFlow<Error> {
        unmark_positions(query);
        let is_resolved_here = needs_resolving(query);
        let depth = self.resolved_depths.pop().unwrap_or(0) + usize::from(is_resolved_here);
        if depth > MOST_RESOLVED_DEPTH {
            return ControlFlow::Break(rewrite_limits::too_deep());
        }
        if let Some(outer) = self.resolved_depths.last_mut() {
            *outer = depth.max(*outer);
        }
        flow(mark_recursion(query).and_then(|()| mark_query(query, is_resolved_here)))
    }
}

fn mark_interval(interval: &Interval) -> Option<Expr> {
    let literal = match template::without_parentheses(&interval.value) {
        Expr::Value(value) if let Value::Number(digits, _) = &value.value => digits.clone(),
        other => text_of(other)?,
    };
    let unit = match (&interval.leading_field, &interval.last_field) {
        // Here '1:30' would be minutes and seconds.
        (Some(DateTimeField::Minute), Some(_)) => return None,
        (first, last) => last.as_ref().or(first.as_ref()),
    };
    let has_precision =
        interval.leading_precision.or(interval.fractional_seconds_precision).is_some();
    (!has_precision).then(|| Mark::Interval.on(text(literal), unit.map(ToString::to_string)))
}

/// A number by itself in `ORDER BY` or `GROUP BY` is the position of a column.
fn unmark_positions(query: &mut Query) {
    let mut keys = order_keys(&mut query.order_by);
    if let SetExpr::Select(select) = &mut *query.body
        && let GroupByExpr::Expressions(groups, _) = &mut select.group_by
    {
        keys.extend(groups);
    }
    for key in keys {
        let bare = template::without_parentheses(key);
        if matches!(mark_of(bare), Some((Mark::Number | Mark::BigInteger, ..))) {
            *key = bare.clone();
            unmark(key);
        }
    }
}

/// DataFusion finds the two terms of a recursive query by the `UNION` between them, so only
/// the first term is marked.
fn mark_recursion(query: &mut Query) -> Result<()> {
    for table in
        query.with.iter_mut().filter(|with| with.recursive).flat_map(|with| &mut with.cte_tables)
    {
        let reads_itself = readings(&mut table.query, &table.alias.name.value) > 0;
        if let SetExpr::Select(select) = &mut *table.query.body
            && reads_itself
            && let Some(marked) =
                select.from.first_mut().and_then(|it| marked_relation(&mut it.relation))
            && matches!(*marked.body, SetExpr::SetOperation { op: SetOperator::Union, .. })
        {
            *table.query.body = take_body(&mut marked.body);
            if let SetExpr::SetOperation { left, .. } = &mut *table.query.body {
                let first_term = SetExpr::Query(Box::new(query_of(take_body(left))));
                **left = reading_marked(query_of(first_term))?;
            }
        }
    }
    Ok(())
}

fn mark_query(query: &mut Query, is_resolved_here: bool) -> Result<()> {
    let marked = match &*query.body {
        SetExpr::SetOperation { .. } | SetExpr::Values(_) => query_of(take_body(&mut query.body)),
        SetExpr::Select(_) if is_resolved_here => Query {
            order_by: query.order_by.take(),
            limit_clause: query.limit_clause.take(),
            ..query_of(take_body(&mut query.body))
        },
        _ => return Ok(()),
    };
    *query.body = reading_marked(marked)?;
    Ok(())
}

fn reading_marked(query: Query) -> Result<SetExpr> {
    let alias = TableAlias {
        explicit: true,
        name: Ident::with_quote('"', RELATION),
        columns: Vec::new(),
        at: None,
    };
    all_of(derived(query, Some(alias)))
}
