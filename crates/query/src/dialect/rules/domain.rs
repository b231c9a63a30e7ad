//! This module runs a correlated subquery once, for all the values of the outer columns that it
//! reads.
//!
//! Those values are its *domain*. Each step of the subquery gets the domain's columns as further
//! columns, and keeps the rows of different values apart: an aggregate also groups by them, and a
//! limit counts within each. The result can then be joined to the outer rows. This is the method of
//! Neumann and Kemper, "Unnesting Arbitrary Queries" (2015).

use std::cell::Cell;

use arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, DataFusionError, JoinType, Result};
use datafusion::functions::core::expr_fn::coalesce;
use datafusion::functions_window::expr_fn::row_number;
use datafusion::logical_expr::utils::{conjunction, split_conjunction};
use datafusion::logical_expr::{
    Aggregate, Distinct, Expr, ExprFunctionExt, ExprSchemable, FetchType, Filter, Join, Limit,
    LogicalPlan, LogicalPlanBuilder, Operator, SkipType, SortExpr, binary_expr, lit,
};
use datafusion::prelude::ident;
use reprise_model::Error;

use super::columns_of;
use super::ties::break_ties;
use crate::dialect::kernels::risk::{LIKELY, risk};
use crate::to_engine;

/// This gives out names that no other column of the plan has.
#[derive(Default)]
pub struct Names(Cell<usize>);

impl Names {
    pub fn next(&self, what: &str) -> String {
        format!("\0{what} {}", self.0.replace(self.0.get() + 1))
    }
}

/// Returns the columns of outer queries that a plan reads.
pub fn outer_columns(plan: &LogicalPlan) -> Result<Vec<Column>> {
    let mut columns = Vec::new();
    plan.apply(|step| {
        step.apply_expressions(|expr| {
            expr.apply(|part| {
                if let Expr::OuterReferenceColumn(_, column) = part
                    && !columns.contains(column)
                {
                    columns.push(column.clone());
                }
                Ok(TreeNodeRecursion::Continue)
            })
        })
    })?;
    Ok(columns)
}

pub fn same(left: Expr, right: Expr) -> Expr {
    binary_expr(left, Operator::IsNotDistinctFrom, right)
}

/// Returns `result`, with 0 in place of NULL if the call is a count. Any other aggregate is NULL
/// over no rows.
pub fn or_empty(call: &Expr, result: Expr) -> Expr {
    match call {
        Expr::Alias(alias) => or_empty(&alias.expr, result),
        Expr::AggregateFunction(it) if it.func.name().ends_with("count") => {
            coalesce(vec![result, lit(0i64)])
        }
        _ => result,
    }
}

fn refusal(what: &str) -> DataFusionError {
    to_engine(Error::invalid(format!("not supported: {what} in a correlated subquery")))
}

pub struct Domain<'a> {
    /// These rows include all outer rows, and may have more.
    rows: LogicalPlan,
    /// These are each outer column, and its name in the domain.
    columns: Vec<(Column, String)>,
    names: &'a Names,
    /// This tells whether the subquery may also run for values that no outer row has.
    may_exceed: bool,
    /// This tells whether the outer rows had to be read for it.
    pub is_read: Cell<bool>,
}

impl<'a> Domain<'a> {
    pub fn new(rows: LogicalPlan, subquery: &LogicalPlan, names: &'a Names) -> Result<Self> {
        let own =
            outer_columns(subquery)?.into_iter().filter(|column| rows.schema().has_column(column));
        let columns = own.map(|column| (column, names.next("outer"))).collect();
        let may_fail =
            subquery.exists(|step| Ok(step.expressions().iter().any(|it| risk(it) >= LIKELY)))?;
        Ok(Self { rows, columns, names, may_exceed: !may_fail, is_read: Cell::new(false) })
    }

    pub fn keys(&self) -> Vec<Expr> {
        self.columns.iter().map(|(_, name)| ident(name)).collect()
    }

    /// Returns the conditions that join the subquery's rows to their outer rows.
    pub fn matches(&self) -> Vec<Expr> {
        self.columns
            .iter()
            .map(|(column, name)| same(Expr::Column(column.clone()), ident(name)))
            .collect()
    }

    fn values(&self) -> Result<LogicalPlanBuilder> {
        self.is_read.set(true);
        let values =
            self.columns.iter().map(|(column, name)| Expr::Column(column.clone()).alias(name));
        LogicalPlanBuilder::from(break_ties(self.rows.clone())?).project(values)?.distinct()
    }

    fn name_of(&self, expr: &Expr) -> Option<&String> {
        let Expr::OuterReferenceColumn(_, outer) = expr else { return None };
        self.columns.iter().find(|(column, _)| column == outer).map(|(_, name)| name)
    }

    fn is_read_by(&self, plan: &LogicalPlan) -> Result<bool> {
        Ok(outer_columns(plan)?
            .iter()
            .any(|outer| self.columns.iter().any(|(column, _)| column == outer)))
    }

    fn rewrite(&self, expr: &Expr) -> Result<Expr> {
        let rewritten = expr.clone().transform_up(|part| {
            Ok(self.name_of(&part).map(ident).map_or(Transformed::no(part), Transformed::yes))
        });
        Ok(rewritten?.data)
    }

    /// Rewrites the expressions that give some columns of `step`, under those columns' names.
    fn rewrite_all(&self, exprs: &[Expr], step: &LogicalPlan, first: usize) -> Result<Vec<Expr>> {
        let named =
            |(expr, position): (&Expr, usize)| Ok(named_as(self.rewrite(expr)?, step, position));
        exprs.iter().zip(first..).map(named).collect()
    }

    fn rewrite_order(&self, order: &[SortExpr]) -> Result<Vec<SortExpr>> {
        order.iter().map(|key| Ok(key.with_expr(self.rewrite(&key.expr)?))).collect()
    }

    fn with_keys(&self, exprs: Vec<Expr>) -> Vec<Expr> {
        [exprs, self.keys()].concat()
    }

    /// Returns the rows of `step` for each value, with the domain's columns beside their own.
    pub fn bind(&self, step: &LogicalPlan) -> Result<LogicalPlanBuilder> {
        if self.columns.is_empty() {
            return Ok(step.clone().into());
        } else if !self.is_read_by(step)? {
            return self.values()?.cross_join(step.clone());
        }
        match step {
            LogicalPlan::Subquery(it) => self.bind(&it.subquery),
            LogicalPlan::Sort(it) => self.bind(&it.input),
            LogicalPlan::Filter(it) => self.filter(it),
            LogicalPlan::Projection(it) => {
                self.bind(&it.input)?.project(self.with_keys(self.rewrite_all(&it.expr, step, 0)?))
            }
            LogicalPlan::SubqueryAlias(it) => self.renamed(&it.input, step),
            LogicalPlan::Aggregate(it) => self.aggregate(it, step),
            LogicalPlan::Join(it) => self.join(it, step),
            LogicalPlan::Limit(it) => self.limit(it, &it.input),
            LogicalPlan::Distinct(Distinct::All(input)) => self.bind(input)?.distinct(),
            LogicalPlan::Distinct(Distinct::On(on)) => {
                let keys = on.on_expr.iter().map(|key| self.rewrite(key)).collect::<Result<_>>()?;
                let order = self.rewrite_order(on.sort_expr.as_deref().unwrap_or_default())?;
                let (rows, place) = self.numbered(&on.input, keys, order)?;
                let firsts = rows.filter(place.eq(lit(1u64)))?;
                firsts.project(self.with_keys(self.rewrite_all(&on.select_expr, step, 0)?))
            }
            LogicalPlan::Window(it) => {
                let calls =
                    self.rewrite_all(&it.window_expr, step, it.input.schema().fields().len())?;
                let apart = calls
                    .into_iter()
                    .map(|call| Ok(call.transform_up(|it| Ok(self.partitioned(it)))?.data));
                self.bind(&it.input)?.window(apart.collect::<Result<Vec<_>>>()?)
            }
            LogicalPlan::Union(it) => {
                let mut all = self.renamed(&it.inputs[0], step)?;
                for input in &it.inputs[1..] {
                    all = all.union(self.renamed(input, step)?.build()?)?;
                }
                Ok(all)
            }
            LogicalPlan::Unnest(it) => self
                .bind(&it.input)?
                .unnest_columns_with_options(it.exec_columns.clone(), it.options.clone()),
            LogicalPlan::Values(_) => Err(refusal("VALUES with outer columns")),
            _ => Err(refusal("recursion")),
        }
    }

    /// Returns the rows of `input`, under the names of the columns of `step`.
    fn renamed(&self, input: &LogicalPlan, step: &LogicalPlan) -> Result<LogicalPlanBuilder> {
        self.bind(input)?.project(self.with_keys(self.rewrite_all(&columns_of(input), step, 0)?))
    }

    /// Where each outer column must equal an inner value, that value can stand for it, and the outer rows are not needed.
    fn filter(&self, filter: &Filter) -> Result<LogicalPlanBuilder> {
        let conditions = split_conjunction(&filter.predicate);
        let stand_in = |name: &String| {
            conditions.iter().find_map(|condition| {
                let Expr::BinaryExpr(it) = condition else { return None };
                let (_, inner) = [(&it.left, &it.right), (&it.right, &it.left)].into_iter().find(
                    |(outer, inner)| {
                        let schema = filter.input.schema();
                        self.name_of(outer) == Some(name)
                            && !inner.contains_outer()
                            && risk(inner) == 0
                            && outer.get_type(schema).ok() == inner.get_type(schema).ok()
                    },
                )?;
                (it.op == Operator::Eq).then(|| (**inner).clone().alias(name))
            })
        };
        let stand_ins: Option<Vec<Expr>> =
            self.columns.iter().map(|(_, name)| stand_in(name)).collect();
        let rows = match stand_ins.filter(|_| self.may_exceed) {
            Some(stand_ins) if !self.is_read_by(&filter.input)? => {
                LogicalPlanBuilder::from(filter.input.clone())
                    .project([columns_of(&filter.input), stand_ins].concat())?
            }
            _ => self.bind(&filter.input)?,
        };
        rows.filter(self.rewrite(&filter.predicate)?)
    }

    /// Returns the groups that have rows.
    pub fn groups(&self, aggregate: &Aggregate, step: &LogicalPlan) -> Result<LogicalPlanBuilder> {
        if aggregate.group_expr.iter().any(|key| matches!(key, Expr::GroupingSet(_))) {
            return Err(refusal("ROLLUP, CUBE or GROUPING SETS"));
        }
        let keys = self.rewrite_all(&aggregate.group_expr, step, 0)?;
        let calls = self.rewrite_all(&aggregate.aggr_expr, step, keys.len())?;
        self.bind(&aggregate.input)?.aggregate(self.with_keys(keys), calls)
    }

    /// Without `GROUP BY`, an aggregate has a row also for a value that has none.
    fn aggregate(&self, aggregate: &Aggregate, step: &LogicalPlan) -> Result<LogicalPlanBuilder> {
        let groups = self.groups(aggregate, step)?;
        if !aggregate.group_expr.is_empty() {
            return Ok(groups);
        }
        let (groups, others) = self.with_other_keys(groups, step)?;
        let matches = self.keys().into_iter().zip(others).map(|(key, other)| same(key, other));
        let results = aggregate.aggr_expr.iter().zip(columns_of(step)).enumerate();
        let results = results
            .map(|(position, (call, result))| named_as(or_empty(call, result), step, position));
        self.values()?
            .join_on(groups, JoinType::Left, matches)?
            .project(self.with_keys(results.collect()))
    }

    /// Gives the domain's columns other names, so that the rows can be joined with rows that have them too.
    fn with_other_keys(
        &self,
        rows: LogicalPlanBuilder,
        step: &LogicalPlan,
    ) -> Result<(LogicalPlan, Vec<Expr>)> {
        let names: Vec<String> = self.columns.iter().map(|_| self.names.next("outer")).collect();
        let renamed = self.keys().into_iter().zip(&names).map(|(key, name)| key.alias(name));
        let rows = rows.project(columns_of(step).into_iter().chain(renamed))?.build()?;
        Ok((rows, names.iter().map(ident).collect()))
    }

    fn join(&self, join: &Join, step: &LogicalPlan) -> Result<LogicalPlanBuilder> {
        let equalities = join.on.iter().map(|(left, right)| left.clone().eq(right.clone()));
        let condition =
            self.rewrite(&conjunction(equalities.chain(join.filter.clone())).unwrap_or(lit(true)))?;
        let left = (*join.left).clone();
        let right = (*join.right).clone();
        match join.join_type {
            JoinType::Inner | JoinType::Left if !self.is_read_by(&right)? => {
                self.bind(&left)?.join_on(right, join.join_type, [condition])
            }
            JoinType::Inner | JoinType::Right if !self.is_read_by(&left)? => {
                LogicalPlanBuilder::from(left).join_on(
                    self.bind(&right)?.build()?,
                    join.join_type,
                    [condition],
                )
            }
            JoinType::Inner | JoinType::Left | JoinType::Right | JoinType::Full => {
                let (right, others) = self.with_other_keys(self.bind(&right)?, &right)?;
                let pairs = || self.keys().into_iter().zip(others.clone());
                let conditions = pairs().map(|(key, other)| same(key, other)).chain([condition]);
                let keys = pairs()
                    .zip(&self.columns)
                    .map(|((key, other), (_, name))| coalesce(vec![key, other]).alias(name));
                self.bind(&left)?
                    .join_on(right, join.join_type, conditions)?
                    .project(columns_of(step).into_iter().chain(keys))
            }
            _ => Err(refusal("a semi or anti join")),
        }
    }

    fn limit(&self, limit: &Limit, input: &LogicalPlan) -> Result<LogicalPlanBuilder> {
        let order = match input {
            // A query that sorts by a column that it does not select drops that column afterwards.
            LogicalPlan::Projection(it) if matches!(*it.input, LogicalPlan::Sort(_)) => {
                let columns = self.with_keys(self.rewrite_all(&it.expr, input, 0)?);
                return self.limit(limit, &it.input)?.project(columns);
            }
            LogicalPlan::Distinct(Distinct::On(_)) => {
                return Err(refusal("DISTINCT ON with LIMIT"));
            }
            LogicalPlan::Sort(sort) => self.rewrite_order(&sort.expr)?,
            _ => Vec::new(),
        };
        let as_bigint = |count: &Option<Box<Expr>>| -> Result<_> {
            let constant = count.as_ref().and_then(|count| count.as_literal());
            let constant = constant.map(|count| count.cast_to(&DataType::Int64)).transpose()?;
            Ok(constant.map(|count| Box::new(lit(count))).or(count.clone()))
        };
        let limit = Limit {
            skip: as_bigint(&limit.skip)?,
            fetch: as_bigint(&limit.fetch)?,
            ..limit.clone()
        };
        let (SkipType::Literal(skip), FetchType::Literal(fetch)) =
            (limit.get_skip_type()?, limit.get_fetch_type()?)
        else {
            return Err(refusal("a LIMIT that is not a constant"));
        };
        let (rows, place) = self.numbered(input, Vec::new(), order)?;
        let last = fetch.map_or(u64::MAX, |fetch| (skip + fetch) as u64);
        let is_kept = place.clone().gt(lit(skip as u64)).and(place.lt_eq(lit(last)));
        rows.filter(is_kept)?.project(self.with_keys(columns_of(input)))
    }

    /// Numbers the rows of each value from 1, and gives the column with the numbers.
    fn numbered(
        &self,
        input: &LogicalPlan,
        partition: Vec<Expr>,
        order: Vec<SortExpr>,
    ) -> Result<(LogicalPlanBuilder, Expr)> {
        let name = self.names.next("place");
        let place = row_number().partition_by(self.with_keys(partition)).order_by(order).build()?;
        Ok((self.bind(input)?.window([place.alias(&name)])?, ident(name)))
    }

    fn partitioned(&self, mut expr: Expr) -> Transformed<Expr> {
        let Expr::WindowFunction(call) = &mut expr else { return Transformed::no(expr) };
        call.params.partition_by.extend(self.keys());
        Transformed::yes(expr)
    }
}

/// Gives an expression the name of a column of `step`.
pub fn named_as(expr: Expr, step: &LogicalPlan, position: usize) -> Expr {
    let column = Column::from(step.schema().qualified_field(position));
    match expr.unalias() {
        Expr::Column(own) if own == column => Expr::Column(own),
        other => other.alias_qualified(column.relation, column.name),
    }
}
