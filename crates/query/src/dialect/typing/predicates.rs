//! This module types comparisons in all their forms, and `CASE`.

use std::sync::Arc;

use datafusion::logical_expr::{
    Between, Case, Expr, LogicalPlanBuilder, Operator, Subquery, binary_expr,
};
use reprise_model::Result;

use super::{Purpose, Typed, Typer};
use crate::from_engine;

impl Typer<'_> {
    /// Converts values that will be compared with each other.
    pub(super) fn comparands(&self, values: Vec<Typed>) -> Result<Vec<Expr>> {
        let values = self.unify(values, Purpose::Operands)?;
        Ok(values.into_iter().map(|value| value.comparable().expr).collect())
    }

    pub(super) fn compare(&self, left: Expr, operator: Operator, right: Expr) -> Result<Expr> {
        let (left, right) = self.unify_two(self.typed(left)?, self.typed(right)?)?;
        Ok(binary_expr(left.comparable().expr, operator, right.comparable().expr))
    }

    pub(super) fn between(&self, Between { expr, negated, low, high }: Between) -> Result<Expr> {
        let reaches_low = self.compare((*expr).clone(), Operator::GtEq, *low)?;
        let is_within = reaches_low.and(self.compare(*expr, Operator::LtEq, *high)?);
        Ok(if negated { !is_within } else { is_within })
    }

    /// Types `IN`, `ANY` or `ALL` with a subquery.
    pub(super) fn quantified(&self, mut expr: Expr) -> Result<Expr> {
        match &mut expr {
            Expr::InSubquery(it) => self.unify_with_subquery(&mut it.expr, &mut it.subquery)?,
            Expr::SetComparison(it) => self.unify_with_subquery(&mut it.expr, &mut it.subquery)?,
            _ => {}
        }
        Ok(expr)
    }

    fn unify_with_subquery(&self, value: &mut Expr, subquery: &mut Subquery) -> Result<()> {
        let schema = subquery.subquery.schema();
        let column = Expr::Column(schema.qualified_field(0).into());
        let column = Typer { schema, zone: self.zone }.typed(column)?;
        let (outer, inner) = self.unify_two(self.typed(value.clone())?, column)?;
        let rows = LogicalPlanBuilder::from(subquery.subquery.clone())
            .project([inner.comparable().expr])
            .and_then(LogicalPlanBuilder::build);
        subquery.subquery = Arc::new(rows.map_err(from_engine)?);
        *value = outer.comparable().expr;
        Ok(())
    }

    pub(super) fn case(&self, case: Case) -> Result<Expr> {
        let (mut tests, results): (Vec<Expr>, Vec<Expr>) =
            case.when_then_expr.into_iter().map(|(test, result)| (*test, *result)).unzip();
        let mut operand = None;
        if let Some(written) = case.expr {
            tests = self.comparands(self.all_typed([*written].into_iter().chain(tests))?)?;
            operand = Some(Box::new(tests.remove(0)));
        }
        let results = self.all_typed(results.into_iter().chain(case.else_expr.map(|it| *it)))?;
        let mut results =
            self.unify(results, Purpose::Choices)?.into_iter().map(|it| Box::new(it.expr));
        let branches = tests.into_iter().map(Box::new).zip(results.by_ref()).collect();
        Ok(Expr::Case(Case::new(operand, branches, results.next())))
    }
}
