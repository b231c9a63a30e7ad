//! This module types `IN` with a list.
//!
//! DataFusion simplifies `x IN (…) AND x NOT IN (…)` and their like by comparing the lists as sets. That
//! is only right if every item is a constant other than NULL, and if `x` is not NULL.

use datafusion::common::ScalarValue;
use datafusion::logical_expr::expr::InList;
use datafusion::logical_expr::{Expr, ExprSchemable, Operator, binary_expr, lit, when};
use reprise_model::Result;

use super::Typer;
use crate::from_engine;

impl Typer<'_> {
    pub(super) fn in_list(&self, InList { expr, list, negated }: InList) -> Result<Expr> {
        let mut items = self.comparands(self.all_typed([*expr].into_iter().chain(list))?)?;
        let operand = items.remove(0);
        let is_constant = |item: &Expr| item.as_literal().is_some_and(|value| !value.is_null());
        if operand.is_volatile() {
            return Ok(operand.in_list(items, negated));
        } else if items.iter().all(is_constant) {
            let is_listed = operand.clone().in_list(items, negated);
            let may_be_null = operand.nullable(self.schema).map_err(from_engine)?;
            return if negated && may_be_null {
                unless_null(&operand, is_listed)
            } else {
                Ok(is_listed)
            };
        }
        let (constants, others): (Vec<Expr>, Vec<Expr>) = items.into_iter().partition(is_constant);
        let (nulls, others): (Vec<Expr>, Vec<Expr>) =
            others.into_iter().partition(|item| item.as_literal().is_some());
        let mut tests = Vec::new();
        if !constants.is_empty() {
            tests.push(operand.clone().in_list(constants, false));
        }
        tests.extend(others.into_iter().map(|item| operand.clone().eq(item)));
        if !nulls.is_empty() {
            tests.push(lit(ScalarValue::Boolean(None)));
        }
        let is_listed = any_of(tests);
        Ok(if negated { !is_listed } else { is_listed })
    }
}

/// A balanced tree keeps a long list from being a deep one.
fn any_of(mut tests: Vec<Expr>) -> Expr {
    if tests.len() <= 1 {
        return tests.pop().unwrap_or(lit(false));
    }
    let later = tests.split_off(tests.len() / 2);
    any_of(tests).or(any_of(later))
}

/// Returns what a condition looks up in a list, as DataFusion will come to see it, and whether it
/// is negated.
fn looked_up(condition: &Expr) -> Option<(&Expr, bool)> {
    match condition {
        Expr::InList(list) => Some((&list.expr, list.negated)),
        Expr::Not(inner) => looked_up(inner).map(|(operand, is_negated)| (operand, !is_negated)),
        Expr::BinaryExpr(both) if matches!(both.op, Operator::And | Operator::Or) => {
            let is_negated = both.op == Operator::And;
            let found = looked_up_or_compared(&both.right)?;
            (found.1 == is_negated && looked_up_or_compared(&both.left)? == found).then_some(found)
        }
        _ => None,
    }
}

fn looked_up_or_compared(condition: &Expr) -> Option<(&Expr, bool)> {
    match condition {
        Expr::BinaryExpr(it) if matches!(it.op, Operator::Eq | Operator::NotEq) => {
            let operand = it.right.as_literal().map(|_| &*it.left);
            Some((operand.or(it.left.as_literal().map(|_| &*it.right))?, it.op == Operator::NotEq))
        }
        other => looked_up(other),
    }
}

/// Joins two conditions whose lists may cancel each other out, and gives `None` for any others.
pub fn joined_lists(left: &Expr, operator: Operator, right: &Expr) -> Result<Option<Expr>> {
    let Some((other, is_other_negated)) = looked_up(right) else { return Ok(None) };
    let Some((operand, is_negated)) = looked_up(left) else { return Ok(None) };
    let is_union = [is_negated, is_other_negated] == [operator == Operator::And; 2];
    if operand != other || is_union || operand.is_volatile() {
        return Ok(None);
    }
    unless_null(operand, binary_expr(left.clone(), operator, right.clone())).map(Some)
}

fn unless_null(operand: &Expr, condition: Expr) -> Result<Expr> {
    when(operand.clone().is_not_null(), condition).end().map_err(from_engine)
}
