//! This module visits the parts of a syntax tree.
//!
//! The parser compiles its whole walk anew for each type of visitor, so all simple walks share one.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    Expr, ObjectName, OrderBy, OrderByKind, Query, VisitMut, VisitorMut,
};

enum Part<'a> {
    Expression { expr: &'a mut Expr, is_in_subquery: bool },
    Table(&'a ObjectName),
}

struct Walk<'a> {
    subqueries: usize,
    visit: &'a mut dyn FnMut(Part<'_>),
}

impl VisitorMut for Walk<'_> {
    type Break = ();

    fn pre_visit_query(&mut self, _: &mut Query) -> ControlFlow<()> {
        self.subqueries += 1;
        ControlFlow::Continue(())
    }

    fn post_visit_query(&mut self, _: &mut Query) -> ControlFlow<()> {
        self.subqueries -= 1;
        ControlFlow::Continue(())
    }

    fn post_visit_relation(&mut self, name: &mut ObjectName) -> ControlFlow<()> {
        (self.visit)(Part::Table(name));
        ControlFlow::Continue(())
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<()> {
        (self.visit)(Part::Expression { expr, is_in_subquery: self.subqueries > 0 });
        ControlFlow::Continue(())
    }
}

fn walk(tree: &mut impl VisitMut, visit: &mut dyn FnMut(Part<'_>)) {
    let _ = tree.visit(&mut Walk { subqueries: 0, visit });
}

/// Visits all expressions of a tree, each one after its operands.
pub fn all_expressions(tree: &mut impl VisitMut, mut visit: impl FnMut(&mut Expr)) {
    walk(tree, &mut |part| {
        if let Part::Expression { expr, .. } = part {
            visit(expr);
        }
    });
}

/// Works like [`all_expressions`], but leaves out the expressions of subqueries.
pub fn own_expressions(tree: &mut impl VisitMut, mut visit: impl FnMut(&mut Expr)) {
    walk(tree, &mut |part| {
        if let Part::Expression { expr, is_in_subquery: false } = part {
            visit(expr);
        }
    });
}

/// Returns how often a table is named.
pub fn readings(tree: &mut impl VisitMut, table: &str) -> usize {
    let mut count = 0;
    walk(tree, &mut |part| {
        if let Part::Table(ObjectName(parts)) = part
            && let [only] = &parts[..]
        {
            count += usize::from(only.as_ident().is_some_and(|name| name.value == table));
        }
    });
    count
}

/// Returns the keys of a query's `ORDER BY`.
pub fn order_keys(order: &mut Option<OrderBy>) -> Vec<&mut Expr> {
    match order.as_mut().map(|order| &mut order.kind) {
        Some(OrderByKind::Expressions(keys)) => keys.iter_mut().map(|key| &mut key.expr).collect(),
        _ => Vec::new(),
    }
}
