//! This module plans `UNION`, `INTERSECT`, `EXCEPT` and `VALUES`, whose rows must all have the same
//! types.
//!
//! `INTERSECT` and `EXCEPT` count how often each row is on each side. A row that is twice on the left
//! and once on the right is once in `EXCEPT ALL` and in `INTERSECT ALL`, and not in `EXCEPT`.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::common::{Column, DFSchema, Result, ScalarValue};
use datafusion::functions::core::expr_fn::least;
use datafusion::functions_aggregate::expr_fn::count;
use datafusion::functions_nested::range::range_udf;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, Union, lit};
use datafusion::prelude::ident;
use datafusion::sql::sqlparser::ast::{Query, SetExpr, SetOperator, SetQuantifier, Values};
use reprise_model::Error;

use super::Context;
use crate::dialect::syntax::distinct_name;
use crate::dialect::types::{Kind, NUMERIC};
use crate::dialect::typing::{OpenParameter, Purpose, Typed, Typer};
use crate::to_engine;

const IN_LEFT: &str = "\0left";
const IN_RIGHT: &str = "\0right";
const COPIES: &str = "\0copies";

impl Context<'_> {
    pub(super) fn values(&mut self, values: Values) -> Result<LogicalPlan> {
        let typer = Typer { schema: &DFSchema::empty(), zone: self.zone };
        let mut columns = vec![Vec::new(); values.rows.first().map_or(0, |row| row.content.len())];
        let mut rows = vec![Vec::new(); values.rows.len()];
        for row in values.rows {
            if row.content.len() != columns.len() {
                return Err(to_engine(Error::invalid("the rows of VALUES differ in length")));
            }
            for (value, column) in row.content.into_iter().zip(&mut columns) {
                let value = self.planner.sql_to_expr(value, typer.schema)?;
                column.push(typer.typed(value).map_err(to_engine)?);
            }
        }
        for column in columns {
            let column = typer.unify(column, Purpose::Choices).map_err(to_engine)?;
            for (row, value) in rows.iter_mut().zip(column) {
                row.push(value.expr);
            }
        }
        LogicalPlanBuilder::values(rows)?.build()
    }

    /// The first term of a recursion sets its types, and the places of its numbers may grow with each step.
    pub(super) fn first_term(&mut self, query: Query) -> Result<LogicalPlan> {
        let plan = self.plan(query)?;
        let mut columns = Vec::new();
        for (column, field) in self.columns(&plan)?.into_iter().zip(plan.schema().fields()) {
            let column = if column.kind() == Kind::Decimal {
                column.to(&NUMERIC).map_err(to_engine)?
            } else {
                column
            };
            columns.push(column.expr.alias(field.name()));
        }
        LogicalPlanBuilder::from(plan).project(columns)?.build()
    }

    /// A chain of operations leans to the left, and may be long, so it is planned in a loop.
    pub(super) fn set_operation(&mut self, mut body: SetExpr) -> Result<LogicalPlan> {
        let mut steps = Vec::new();
        while let SetExpr::SetOperation { left, op, set_quantifier, right } = body {
            steps.push((op, set_quantifier, right));
            body = *left;
        }
        let mut plan = self.plan_operand(body)?;
        for (operator, quantifier, right) in steps.into_iter().rev() {
            let right = self.set_operation(*right)?;
            plan = self.combine(plan, operator, quantifier, right)?.build()?;
        }
        Ok(plan)
    }

    fn combine(
        &self,
        left: LogicalPlan,
        operator: SetOperator,
        quantifier: SetQuantifier,
        right: LogicalPlan,
    ) -> Result<LogicalPlanBuilder> {
        use SetQuantifier::{All, AllByName, ByName, Distinct, DistinctByName, None};
        match (operator, quantifier) {
            (SetOperator::Union, AllByName) => LogicalPlanBuilder::from(left).union_by_name(right),
            (SetOperator::Union, ByName | DistinctByName) => {
                LogicalPlanBuilder::from(left).union_by_name_distinct(right)
            }
            (SetOperator::Union, All) => union(self.aligned(left, operator, right)?),
            (SetOperator::Union, None | Distinct) => {
                union(self.aligned(left, operator, right)?)?.distinct()
            }
            (_, All | None | Distinct) => {
                let sides = self.aligned(left, operator, right)?;
                by_counts(sides, operator == SetOperator::Intersect, quantifier == All)
            }
            _ => Err(to_engine(Error::invalid(format!("not supported: {operator} {quantifier}")))),
        }
    }

    /// Gives both sides the left one's names, and each column one type.
    fn aligned(
        &self,
        left: LogicalPlan,
        operator: SetOperator,
        right: LogicalPlan,
    ) -> Result<[LogicalPlan; 2]> {
        let lefts = self.columns(&left)?;
        let rights = self.columns(&right)?;
        if lefts.len() != rights.len() {
            return Err(to_engine(Error::invalid(format!(
                "the sides of {operator} have {} and {} columns",
                lefts.len(),
                rights.len()
            ))));
        }
        let typer = Typer { schema: left.schema(), zone: self.zone };
        let mut taken = HashSet::new();
        let mut projections = [Vec::new(), Vec::new()];
        for (position, (one, other)) in lefts.into_iter().zip(rights).enumerate() {
            let name = left.schema().field(position).name();
            let name =
                if taken.insert(name) { name.clone() } else { distinct_name(name, position) };
            let both = typer.unify(vec![one, other], Purpose::Choices).map_err(to_engine)?;
            for (projection, value) in projections.iter_mut().zip(both) {
                projection.push(if value.expr == ident(&name) {
                    value.expr
                } else {
                    value.expr.alias(&name)
                });
            }
        }
        let project = |plan: LogicalPlan, values: Vec<Expr>| {
            let is_unchanged =
                plan.schema().columns().into_iter().map(Expr::Column).eq(values.iter().cloned());
            if is_unchanged {
                Ok(plan)
            } else {
                LogicalPlanBuilder::from(plan).project(values)?.build()
            }
        };
        let [lefts, rights] = projections;
        Ok([project(left, lefts)?, project(right, rights)?])
    }

    /// A text in quotes or an open parameter is given as that, so that it takes the other side's type.
    fn columns(&self, plan: &LogicalPlan) -> Result<Vec<Typed>> {
        let typer = Typer { schema: plan.schema(), zone: self.zone };
        let column = |(position, column)| {
            let selected = match plan {
                LogicalPlan::Projection(projection) => projection.expr.get(position).cloned(),
                _ => None,
            };
            let constant = selected.map(Expr::unalias).filter(|expr| {
                matches!(expr.as_literal(), Some(ScalarValue::Utf8(_)))
                    || OpenParameter::of(expr).is_some()
            });
            typer.typed(constant.unwrap_or(Expr::Column(column))).map_err(to_engine)
        };
        plan.schema().columns().into_iter().enumerate().map(column).collect()
    }
}

fn union([left, right]: [LogicalPlan; 2]) -> Result<LogicalPlanBuilder> {
    let mut inputs = match left {
        LogicalPlan::Union(earlier) => earlier.inputs,
        other => vec![Arc::new(other)],
    };
    inputs.push(Arc::new(right));
    Ok(LogicalPlan::Union(Union::try_new_with_loose_types(inputs)?).into())
}

fn by_counts(
    [left, right]: [LogicalPlan; 2],
    is_intersection: bool,
    keeps_copies: bool,
) -> Result<LogicalPlanBuilder> {
    let columns: Vec<Expr> = left.schema().columns().into_iter().map(Expr::Column).collect();
    let with = |more: Vec<Expr>| columns.iter().cloned().chain(more).collect::<Vec<_>>();
    let tagged = |side: LogicalPlan, is_left: bool| {
        let tag = |is_here: bool| lit(ScalarValue::Boolean(is_here.then_some(true)));
        let tags = vec![tag(is_left).alias(IN_LEFT), tag(!is_left).alias(IN_RIGHT)];
        LogicalPlanBuilder::from(side).project(with(tags))?.build()
    };
    let counts = [IN_LEFT, IN_RIGHT].map(|side| count(ident(side)).alias(format!("{side} count")));
    let [in_left, in_right] = [IN_LEFT, IN_RIGHT].map(|side| ident(format!("{side} count")));
    let counted =
        union([tagged(left, true)?, tagged(right, false)?])?.aggregate(columns.clone(), counts)?;
    let (is_kept, copies) = match (is_intersection, keeps_copies) {
        (true, _) => (
            in_left.clone().gt(lit(0i64)).and(in_right.clone().gt(lit(0i64))),
            least(vec![in_left, in_right]),
        ),
        (false, true) => (in_left.clone().gt(in_right.clone()), in_left - in_right),
        (false, false) => (in_right.eq(lit(0i64)), in_left),
    };
    let mut rows = counted.filter(is_kept)?;
    if keeps_copies {
        rows = rows
            .project(with(vec![range_udf().call(vec![copies]).alias(COPIES)]))?
            .unnest_column(Column::from_name(COPIES))?;
    }
    rows.project(columns)
}
