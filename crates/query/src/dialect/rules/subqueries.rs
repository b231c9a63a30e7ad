//! This module turns the subqueries in expressions into joins.
//!
//! Each subquery becomes a table with at most one row for an outer row, which is joined to the
//! step's input, and the expression reads that table's columns. DataFusion is left only with
//! subqueries that give one value for the whole query.
//!
//! `x IN (SELECT y …)` is true if some `y` equals `x`. Otherwise it is false if there is no row, NULL if
//! `x` or some `y` is NULL, and else false. `ANY` and `ALL` follow from that.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{DataFusionError, JoinType, Result, ScalarValue, Spans};
use datafusion::functions_aggregate::expr_fn::{count, first_value, max, min};
use datafusion::logical_expr::expr::SetQuantifier;
use datafusion::logical_expr::utils::{conjunction, split_conjunction};
use datafusion::logical_expr::{
    Distinct, Expr, Join, LogicalPlan, LogicalPlanBuilder, Operator, Subquery, binary_expr, lit,
    when,
};
use datafusion::prelude::ident;
use reprise_model::Error;

use super::domain::{Domain, Names, or_empty, outer_columns, same};
use super::ties::break_ties;
use super::{columns_of, map_expressions};
use crate::dialect::kernels::Kernel;
use crate::dialect::kernels::risk::{can_fail, has_subquery};
use crate::dialect::rewrite_limits;
use crate::dialect::typing::{Typed, call};
use crate::to_engine;

const ANY_VALUE: &str = "\0first";

/// This tells what becomes of a subquery that reads no outer column.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Uncorrelated {
    Stay,
    Join,
}

#[derive(Clone, Copy)]
struct Pass<'a> {
    names: &'a Names,
    uncorrelated: Uncorrelated,
}

/// Returns whether an aggregate stands for a subquery's only row, so that the value of any row will
/// do.
pub fn is_any_value(call: &Expr) -> bool {
    matches!(call, Expr::Alias(alias) if alias.name == ANY_VALUE)
}

/// Turns all subqueries of a plan into joins. The innermost subqueries come first, so a subquery
/// has none of its own when its turn comes.
pub fn as_joins(
    plan: LogicalPlan,
    names: &Names,
    uncorrelated: Uncorrelated,
) -> Result<LogicalPlan> {
    let pass = Pass { names, uncorrelated };
    let rewritten = plan.transform_up_with_subqueries(|step| {
        let mut found = false;
        step.apply_expressions(|expr| {
            found |= has_subquery(expr);
            Ok(TreeNodeRecursion::Continue)
        })?;
        let joined = match step {
            LogicalPlan::Join(join) if is_lateral(&join.right) => lateral(join, names)?,
            _ if found => without_subqueries(step, pass)?,
            _ => return Ok(Transformed::no(step)),
        };
        rewrite_limits::check_plan(&joined).map_err(to_engine)?;
        Ok(Transformed::yes(joined))
    });
    let mut plan = rewritten?.data;
    // DataFusion does not mark a LATERAL whose outer columns are all read by its own subqueries.
    if !outer_columns(&plan)?.is_empty() {
        let joined = plan.transform_up(|step| match step {
            LogicalPlan::Join(join) if reads_left_side(&join)? => {
                lateral(join, names).map(Transformed::yes)
            }
            other => Ok(Transformed::no(other)),
        });
        plan = joined?.data;
    }
    match outer_columns(&plan)?.first() {
        Some(column) => Err(to_engine(Error::invalid(format!(
            "not supported: a subquery that reads {column}, which is neither selected nor grouped by"
        )))),
        None => Ok(plan),
    }
}

fn without_subqueries(step: LogicalPlan, pass: Pass<'_>) -> Result<LogicalPlan> {
    let columns = columns_of(&step);
    let rewritten = match step {
        LogicalPlan::Filter(filter) => filtered((*filter.input).clone(), &filter.predicate, pass)?,
        LogicalPlan::Join(join) => in_join_condition(join, pass)?,
        _ if step.inputs().len() != 1 => return Ok(step),
        _ => {
            let mut collector = JoinCollector::new(step.inputs()[0].clone(), pass);
            let step = map_expressions(step, |expr| {
                collector.rewrite(expr, &[], Need::Value).map(Transformed::yes)
            })?
            .data;
            let mut input = Some(collector.finish()?);
            step.map_children(|old| Ok(Transformed::yes(input.take().unwrap_or(old))))?
                .data
                .recompute_schema()?
        }
    };
    if columns_of(&rewritten) == columns {
        return Ok(rewritten);
    }
    LogicalPlanBuilder::from(rewritten).project(columns)?.build()
}

/// The plain conditions come first, so that a subquery runs only for the rows that they keep.
fn filtered(input: LogicalPlan, condition: &Expr, pass: Pass<'_>) -> Result<LogicalPlan> {
    let (late, early): (Vec<Expr>, Vec<Expr>) = split_conjunction(condition)
        .into_iter()
        .cloned()
        .partition(|it| has_subquery(it) || it.is_volatile());
    let input = match conjunction(early) {
        Some(early) => LogicalPlanBuilder::from(input).filter(early)?.build()?,
        None => input,
    };
    let mut collector = JoinCollector::new(input, pass);
    let late = collector.rewrite(conjunction(late).unwrap_or(lit(true)), &[], Need::Truth)?;
    LogicalPlanBuilder::from(collector.finish()?).filter(late)?.build()
}

fn in_join_condition(join: Join, pass: Pass<'_>) -> Result<LogicalPlan> {
    let condition = join.filter.unwrap_or(lit(true));
    let mut sides = [join.left, join.right].map(Arc::unwrap_or_clone);
    if join.join_type == JoinType::Inner {
        let [left, right] = sides;
        return filtered(
            LogicalPlanBuilder::from(left).cross_join(right)?.build()?,
            &condition,
            pass,
        );
    }
    // In an outer join, each subquery is computed on the side whose columns it reads.
    let rewritten = condition.transform_up(|expr| {
        let (subquery, operand) = match &expr {
            Expr::ScalarSubquery(subquery) => (subquery, None),
            Expr::Exists(it) => (&it.subquery, None),
            Expr::InSubquery(it) => (&it.subquery, Some(&it.expr)),
            Expr::SetComparison(it) => (&it.subquery, Some(&it.expr)),
            _ => return Ok(Transformed::no(expr)),
        };
        let mut read = outer_columns(&subquery.subquery)?;
        read.extend(operand.into_iter().flat_map(|it| it.column_refs()).cloned());
        let reads =
            sides.each_ref().map(|side| read.iter().any(|column| side.schema().has_column(column)));
        if reads == [true, true] {
            let refusal =
                "not supported: a subquery in the ON of an outer join that reads both sides";
            return Err(to_engine(Error::invalid(refusal)));
        }
        let side = &mut sides[usize::from(reads[1])];
        let mut collector = JoinCollector::new(side.clone(), pass);
        let value = collector.rewrite(expr, &[], Need::Value)?;
        let name = pass.names.next("value");
        let columns = columns_of(side).into_iter().chain([value.alias(&name)]);
        *side = LogicalPlanBuilder::from(collector.finish()?).project(columns)?.build()?;
        Ok(Transformed::yes(ident(name)))
    })?;
    let [left, right] = sides;
    LogicalPlanBuilder::from(left).join_on(right, join.join_type, [rewritten.data])?.build()
}

fn is_lateral(side: &LogicalPlan) -> bool {
    match side {
        LogicalPlan::SubqueryAlias(alias) => is_lateral(&alias.input),
        other => matches!(other, LogicalPlan::Subquery(_)),
    }
}

fn reads_left_side(join: &Join) -> Result<bool> {
    Ok(outer_columns(&join.right)?.iter().any(|column| join.left.schema().has_column(column)))
}

fn lateral(join: Join, names: &Names) -> Result<LogicalPlan> {
    let columns: Vec<Expr> = join.schema.columns().into_iter().map(Expr::Column).collect();
    let domain = Domain::new((*join.left).clone(), &join.right, names)?;
    let right = domain.bind(&join.right)?.build()?;
    let left = Arc::unwrap_or_clone(join.left);
    let left = if domain.is_read.get() { break_ties(left)? } else { left };
    let conditions = domain.matches().into_iter().chain(join.filter);
    LogicalPlanBuilder::from(left)
        .join_on(right, join.join_type, conditions)?
        .project(columns)?
        .build()
}

/// This tells what matters of a condition's value.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Need {
    /// NULL counts as false.
    Truth,
    Value,
}

/// This collects the tables that must be joined to one input.
struct JoinCollector<'a> {
    input: LogicalPlan,
    pass: Pass<'a>,
    /// Each table comes with the conditions that join it.
    tables: Vec<(LogicalPlan, Vec<Expr>)>,
    is_input_read_again: bool,
}

/// What the subquery of an `EXISTS` selects does not matter, so it cannot fail either.
pub fn rows_of_exists(mut plan: &LogicalPlan) -> &LogicalPlan {
    while let LogicalPlan::Projection(_)
    | LogicalPlan::Sort(_)
    | LogicalPlan::Distinct(Distinct::All(_)) = plan
    {
        plan = plan.inputs()[0];
    }
    plan
}

fn only_column(plan: &LogicalPlan) -> Expr {
    Expr::Column(plan.schema().qualified_field(0).into())
}

fn aggregate(plan: &LogicalPlan, call: Expr) -> Result<LogicalPlan> {
    LogicalPlanBuilder::from(plan.clone()).aggregate(Vec::<Expr>::new(), [call])?.build()
}

/// Returns the calls that give a subquery's first value and the number of its rows, and the names
/// of their results.
fn first_and_count(plan: &LogicalPlan) -> ([Expr; 2], Vec<Expr>) {
    let calls = [
        first_value(only_column(plan), Vec::new()).alias(ANY_VALUE),
        count(lit(1)).alias("\0count"),
    ];
    (calls, vec![ident(ANY_VALUE), ident("\0count")])
}

/// Takes the results of [`first_and_count`], and fails if there was more than one row.
fn only_row(plan: &LogicalPlan, results: Vec<Expr>) -> Expr {
    let data_type = plan.schema().field(0).data_type().clone();
    let results = results.into_iter().zip([data_type.clone(), DataType::Int64]);
    let results = results.map(|(expr, data_type)| Typed { expr, data_type });
    call(Kernel::OnlyRow, results.collect(), data_type).expr
}

/// DataFusion believes that a subquery is never NULL if its column is not, though it may have no row.
fn nullable(plan: &LogicalPlan) -> Result<LogicalPlan> {
    if plan.schema().field(0).is_nullable() {
        return Ok(plan.clone());
    }
    let (calls, results) = first_and_count(plan);
    let totals = LogicalPlanBuilder::from(plan.clone()).aggregate(Vec::<Expr>::new(), calls)?;
    totals.project([only_row(plan, results)])?.build()
}

impl<'a> JoinCollector<'a> {
    fn new(input: LogicalPlan, pass: Pass<'a>) -> Self {
        Self { input, pass, tables: Vec::new(), is_input_read_again: false }
    }

    /// The tables stand on the left, which is the side that a join keeps in memory.
    fn finish(self) -> Result<LogicalPlan> {
        let mut rows = if self.is_input_read_again { break_ties(self.input)? } else { self.input };
        for (table, conditions) in self.tables {
            let condition = conjunction(conditions).unwrap_or(lit(true));
            rows = LogicalPlanBuilder::from(table)
                .join_on(rows, JoinType::Right, [condition])?
                .build()?;
        }
        Ok(rows)
    }

    /// Replaces an expression's subqueries by columns of joined tables. The expression is only
    /// needed for the rows in which all `guards` hold.
    fn rewrite(&mut self, expr: Expr, guards: &[Expr], need: Need) -> Result<Expr> {
        if !has_subquery(&expr) {
            return Ok(expr);
        }
        match expr {
            Expr::ScalarSubquery(it) => self.value(&it.subquery, guards),
            Expr::Exists(it) => {
                let exists = self.exists(&it.subquery.subquery, guards)?;
                Ok(if it.negated { !exists } else { exists })
            }
            Expr::InSubquery(it) if it.negated => {
                self.all(*it.expr, Operator::NotEq, &it.subquery, guards)
            }
            Expr::InSubquery(it) => self.any(*it.expr, Operator::Eq, &it.subquery, guards, need),
            Expr::SetComparison(it) => match it.quantifier {
                SetQuantifier::Any => self.any(*it.expr, it.op, &it.subquery, guards, need),
                SetQuantifier::All => self.all(*it.expr, it.op, &it.subquery, guards),
            },
            Expr::BinaryExpr(it) if matches!(it.op, Operator::And | Operator::Or) => {
                let goes_on =
                    if it.op == Operator::And { Expr::is_not_false } else { Expr::is_not_true };
                let further = with_guard(guards, goes_on((*it.left).clone()));
                Ok(binary_expr(
                    self.rewrite(*it.left, guards, need)?,
                    it.op,
                    self.rewrite(*it.right, &further, need)?,
                ))
            }
            Expr::Case(mut case) if case.expr.is_none() => {
                let mut guards = guards.to_vec();
                for (test, result) in &mut case.when_then_expr {
                    let written = std::mem::take(&mut **test);
                    **test = self.rewrite(written.clone(), &guards, Need::Truth)?;
                    **result = self.rewrite(
                        std::mem::take(result),
                        &with_guard(&guards, written.clone()),
                        need,
                    )?;
                    guards = with_guard(&guards, written.is_not_true());
                }
                if let Some(otherwise) = &mut case.else_expr {
                    **otherwise = self.rewrite(std::mem::take(otherwise), &guards, need)?;
                }
                Ok(Expr::Case(case))
            }
            other => Ok(other
                .map_children(|part| self.rewrite(part, guards, Need::Value).map(Transformed::yes))?
                .data),
        }
    }

    fn stays(&self, subquery: &LogicalPlan) -> Result<bool> {
        Ok(self.pass.uncorrelated == Uncorrelated::Stay && outer_columns(subquery)?.is_empty())
    }

    fn domain(&self, subquery: &LogicalPlan, guards: &[Expr]) -> Result<Domain<'a>> {
        let mut rows = self.input.clone();
        if let Some(guard) = conjunction(guards.iter().cloned()) {
            rows = LogicalPlanBuilder::from(rows).filter(guard)?.build()?;
        }
        Domain::new(rows, subquery, self.pass.names)
    }

    /// Joins some values of `rows`, and gives the columns that hold them.
    fn attach(
        &mut self,
        domain: &Domain,
        rows: LogicalPlanBuilder,
        values: Vec<Expr>,
    ) -> Result<Vec<Expr>> {
        let names: Vec<String> = values.iter().map(|_| self.pass.names.next("value")).collect();
        let named = values.into_iter().zip(&names).map(|(value, name)| value.alias(name));
        self.tables.push((rows.project(named.chain(domain.keys()))?.build()?, domain.matches()));
        self.is_input_read_again |= domain.is_read.get();
        Ok(names.iter().map(ident).collect())
    }

    /// Returns the value of a subquery that has one column and at most one row.
    fn value(&mut self, plan: &LogicalPlan, guards: &[Expr]) -> Result<Expr> {
        if self.stays(plan)? {
            let subquery = Arc::new(nullable(plan)?);
            return Ok(Expr::ScalarSubquery(Subquery {
                subquery,
                outer_ref_columns: Vec::new(),
                spans: Spans::new(),
            }));
        }
        let domain = self.domain(plan, guards)?;
        let (selected, below) = match plan {
            LogicalPlan::Projection(it) => (it.expr[0].clone().unalias(), &*it.input),
            _ => (only_column(plan), plan),
        };
        // The outer join itself can stand in for the groups that have no rows.
        if let LogicalPlan::Aggregate(totals) = below
            && totals.group_expr.is_empty()
            && !selected.contains_outer()
        {
            let results = self.attach(&domain, domain.groups(totals, below)?, columns_of(below))?;
            let moved = selected.transform_up(|part| {
                let Expr::Column(column) = &part else { return Ok(Transformed::no(part)) };
                let position = below.schema().index_of_column(column)?;
                Ok(Transformed::yes(or_empty(
                    &totals.aggr_expr[position],
                    results[position].clone(),
                )))
            });
            return Ok(moved?.data);
        }
        let rows = domain.bind(plan)?;
        let column = only_column(plan);
        if plan.max_rows().is_some_and(|rows| rows <= 1) {
            return Ok(self.attach(&domain, rows, vec![column])?.remove(0));
        }
        let (calls, results) = first_and_count(plan);
        let results = self.attach(&domain, rows.aggregate(domain.keys(), calls)?, results)?;
        Ok(only_row(plan, results))
    }

    fn exists(&mut self, plan: &LogicalPlan, guards: &[Expr]) -> Result<Expr> {
        let plan = rows_of_exists(plan);
        if self.stays(plan)? {
            let first = LogicalPlanBuilder::from(plan.clone()).limit(0, Some(1))?.build()?;
            return Ok(self.value(&aggregate(&first, count(lit(1)))?, guards)?.gt(lit(0i64)));
        }
        let domain = self.domain(plan, guards)?;
        let rows = domain.bind(plan)?.aggregate(domain.keys(), [count(lit(1)).alias("\0count")])?;
        // In a view, the outer rows then hear only of a subquery's first row and of its last.
        let has_rows = ident("\0count").gt(lit(0i64));
        Ok(self.attach(&domain, rows, vec![has_rows])?.remove(0).is_true())
    }

    fn all(
        &mut self,
        operand: Expr,
        operator: Operator,
        subquery: &Subquery,
        guards: &[Expr],
    ) -> Result<Expr> {
        let opposite = operator.negate().ok_or_else(|| unsupported(operator))?;
        Ok(!self.any(operand, opposite, subquery, guards, Need::Value)?)
    }

    fn any(
        &mut self,
        operand: Expr,
        operator: Operator,
        subquery: &Subquery,
        guards: &[Expr],
        need: Need,
    ) -> Result<Expr> {
        let operand = self.rewrite(operand, guards, Need::Value)?;
        rewrite_limits::check(0, rewrite_limits::parts(&operand)).map_err(to_engine)?;
        let plan = &*subquery.subquery;
        let column = only_column(&subquery.subquery);
        let mut against = |extreme: fn(Expr) -> Expr| -> Result<Expr> {
            let bound = self.value(&aggregate(plan, extreme(column.clone()))?, guards)?;
            Ok(binary_expr(operand.clone(), operator, bound))
        };
        let has_match = match operator {
            Operator::Eq => self.contains(plan, operand.clone(), guards)?,
            Operator::Lt | Operator::LtEq => against(max)?,
            Operator::Gt | Operator::GtEq => against(min)?,
            Operator::NotEq => against(min)?.or(against(max)?),
            _ => return Err(unsupported(operator)),
        };
        if need == Need::Truth {
            return Ok(has_match);
        }
        // This is NULL if there are no rows, and otherwise tells whether one of them is NULL.
        let has_null = self.value(&aggregate(plan, max(column.is_null()))?, guards)?;
        let is_unknown = has_null.clone().is_not_null().and(has_null.or(operand.is_null()));
        when(has_match, lit(true))
            .when(is_unknown, lit(ScalarValue::Boolean(None)))
            .otherwise(lit(false))
    }

    /// Returns whether some row equals the operand. It is never NULL.
    fn contains(&mut self, plan: &LogicalPlan, mut operand: Expr, guards: &[Expr]) -> Result<Expr> {
        let domain = self.domain(plan, guards)?;
        let column = only_column(plan);
        let keys = domain.keys().into_iter().chain([column.clone()]);
        let rows = domain
            .bind(plan)?
            .filter(column.clone().is_not_null())?
            .aggregate(keys, Vec::<Expr>::new())?;
        let found = self.attach(&domain, rows, vec![column])?.remove(0);
        if let Some(guard) = conjunction(guards.iter().cloned()).filter(|_| can_fail(&operand)) {
            operand = when(guard, operand).end()?;
        }
        if let Some((_, conditions)) = self.tables.last_mut() {
            conditions.push(same(operand, found.clone()));
        }
        Ok(found.is_not_null())
    }
}

/// Adds a guard if it is usable. A guard is evaluated on the input alone, and a second time, so it
/// must have no subquery and must not be volatile.
fn with_guard(guards: &[Expr], guard: Expr) -> Vec<Expr> {
    let is_usable = !has_subquery(&guard) && !guard.is_volatile();
    let mut guards = guards.to_vec();
    if is_usable {
        guards.push(guard);
    }
    guards
}

fn unsupported(operator: Operator) -> DataFusionError {
    to_engine(Error::invalid(format!("not supported: {operator} with ANY or ALL")))
}
