//! A delta is a plan that gives what each event does to a result. Each of its rows names a cause,
//! and is either added or removed.
//!
//! There is one plan for each table that the query reads. An aggregate is also grouped by cause and
//! sign, so its sums and counts become each event's part of them.

use std::cell::Cell;

use arrow::array::RecordBatch;
use datafusion::common::{DFSchema, JoinType, ScalarValue};
use datafusion::error::Result;
use datafusion::logical_expr::utils::{conjunction, split_conjunction};
use datafusion::logical_expr::{
    Aggregate, Cast, Distinct, Expr, ExprSchemable, Join, LogicalPlan, LogicalPlanBuilder,
    TableScan, lit,
};
use datafusion::prelude::ident;
use reprise_query::dialect::{Arithmetic, Call, Kernel, Rounding, converted};
use reprise_query::tables::EventsTable;
use reprise_store::column_of::longs;

use super::entities::EntityDeltas;
use super::marks::{CAUSE, Mode, SIGN, in_memory, marks, named};
use super::sources::{Leaf, has_subquery, moved};
use super::span::SpanEvents;

/// What a delta has in one of the result's columns.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// The column has the value that the result's row has.
    Exact,
    /// The column has the event's part of a sum, which the query may round to this many places.
    Part(Option<i64>),
    Unknown,
}

pub struct Delta {
    /// The plan has the columns of the step that it stands for, and then [`CAUSE`] and [`SIGN`].
    pub plan: LogicalPlan,
    pub roles: Vec<Role>,
    /// Whether its rows are parts of the step's rows.
    pub is_grouped: bool,
    /// Whether the plan has followed all that the steps do.
    pub is_faithful: bool,
}

pub struct Tracer<'a> {
    pub changes: &'a SpanEvents,
    pub entities: &'a EntityDeltas,
    pub mode: Mode,
    /// Whether some change has met a step that it cannot be followed through.
    pub is_lost: Cell<bool>,
}

fn columns(schema: &DFSchema) -> Vec<Expr> {
    schema.columns().into_iter().map(Expr::Column).collect()
}

impl Tracer<'_> {
    /// Returns the deltas of a step. A step that cannot be followed has none.
    pub fn deltas(&self, step: &LogicalPlan) -> Result<Vec<Delta>> {
        let mut deltas = Vec::new();
        if let LogicalPlan::TableScan(scan) = step {
            deltas.extend(self.of_table(step, scan)?.into_iter().map(|plan| Delta {
                plan,
                roles: vec![Role::Exact; step.schema().fields().len()],
                is_grouped: false,
                is_faithful: true,
            }));
        }
        for (side, input) in step.inputs().into_iter().enumerate() {
            for delta in self.deltas(input)? {
                // A window function also changes the rows around the one that is followed.
                let spreads = matches!(step, LogicalPlan::Window(_)) && !delta.is_grouped;
                let followed = match step {
                    LogicalPlan::Join(join) => self.join(delta, join, side == 0)?,
                    _ => delta.through(step)?.into_iter().collect(),
                };
                self.is_lost.update(|is_lost| is_lost || spreads || followed.is_empty());
                deltas.extend(followed);
            }
        }
        self.is_lost.update(|is_lost| is_lost || step.expressions().iter().any(has_subquery));
        Ok(deltas)
    }

    fn of_table(&self, step: &LogicalPlan, scan: &TableScan) -> Result<Vec<LogicalPlan>> {
        let mut leaf = Leaf::of(scan);
        match (leaf.is_at(self.changes.span.to), leaf) {
            (true, Leaf::Events(table)) => self.of_events(step, &table),
            (true, Leaf::Entities(_)) => {
                Ok(self.entities.plan(scan, self.mode)?.into_iter().collect())
            }
            _ => Ok(Vec::new()),
        }
    }

    fn of_events(&self, scan: &LogicalPlan, table: &EventsTable) -> Result<Vec<LogicalPlan>> {
        let span = self.changes.span;
        let schema = scan.schema();
        let position = || ident("position");
        let all = || columns(schema).into_iter().map(Some);
        let added =
            LogicalPlanBuilder::from(scan.clone()).filter(position().gt(lit(span.after.0)))?;
        let mut plans = vec![named(added, schema, all(), [position(), lit(1i64)])?.build()?];
        let replaced = table.entity_types.first().filter(|_| table.current_only);
        let replaced = replaced.map(|name| self.changes.replaced(name)).unwrap_or_default();
        if let Some((first, _)) = replaced.first_key_value() {
            let pairs = Vec::from_iter(&replaced);
            let links = RecordBatch::try_from_iter([
                ("\0old", longs(&pairs, |(old, _)| Some(**old))),
                ("\0new", longs(&pairs, |(_, new)| Some(**new))),
            ])?;
            let removed = LogicalPlanBuilder::from(moved(scan, span.to, span.start())?)
                .filter(position().gt_eq(lit(*first)))?
                .join_on(
                    in_memory(links)?.build()?,
                    JoinType::Inner,
                    [position().eq(ident("\0old"))],
                )?;
            plans.push(named(removed, schema, all(), [ident("\0new"), lit(-1i64)])?.build()?);
        }
        Ok(plans)
    }

    /// Follows a delta through a join. In [`Mode::InTurn`] the left side changes first, so its
    /// delta meets the right side as it was at the start.
    fn join(&self, delta: Delta, join: &Join, is_left: bool) -> Result<Vec<Delta>> {
        let (own, other) =
            if is_left { (&join.left, &join.right) } else { (&join.right, &join.left) };
        let (keeps_left, keeps_right) = match join.join_type {
            JoinType::Inner => (false, false),
            JoinType::Left => (true, false),
            JoinType::Right => (false, true),
            JoinType::Full => (true, true),
            _ => return Ok(Vec::new()),
        };
        let (keeps_own, keeps_other) =
            if is_left { (keeps_left, keeps_right) } else { (keeps_right, keeps_left) };
        let equalities = join.on.iter().map(|(left, right)| left.clone().eq(right.clone()));
        let conditions: Vec<Expr> = equalities.chain(join.filter.clone()).collect();
        if !conditions.iter().all(|condition| delta.is_exact(condition, own.schema())) {
            return Ok(Vec::new());
        }
        let span = self.changes.span;
        let moment = if is_left && self.mode == Mode::InTurn { span.start() } else { span.to };
        let other_roles = vec![Role::Exact; other.schema().fields().len()];
        let sides =
            if is_left { [&delta.roles, &other_roles] } else { [&other_roles, &delta.roles] };
        let variant = |join_type: JoinType, is_padding: bool| -> Result<Delta> {
            let joined = LogicalPlanBuilder::from(delta.plan.clone()).join_on(
                moved(other, span.to, moment)?,
                join_type,
                conditions.iter().cloned().chain([lit(true)]),
            )?;
            let values = join.schema.columns().into_iter().map(|column| {
                (!is_padding || !own.schema().has_column(&column)).then_some(Expr::Column(column))
            });
            let sign = if is_padding { -ident(SIGN) } else { ident(SIGN) };
            Ok(Delta {
                plan: named(joined, &join.schema, values, [ident(CAUSE), sign])?.build()?,
                roles: sides.into_iter().flatten().copied().collect(),
                is_grouped: delta.is_grouped,
                is_faithful: delta.is_faithful,
            })
        };
        let mut deltas =
            vec![variant(if keeps_own { JoinType::Left } else { JoinType::Inner }, false)?];
        // A first match takes the place of the other side's row with NULLs. For a second one this is
        // wrong, and then the parts do not add up.
        if keeps_other {
            deltas.push(variant(JoinType::Inner, true)?);
        }
        Ok(deltas)
    }
}

impl Delta {
    fn role_of(&self, column: &datafusion::common::Column, input: &DFSchema) -> Role {
        input.maybe_index_of_column(column).map_or(Role::Exact, |index| self.roles[index])
    }

    fn is_exact(&self, expr: &Expr, input: &DFSchema) -> bool {
        expr.column_refs().into_iter().all(|column| self.role_of(column, input) == Role::Exact)
    }

    /// Returns what stands for an expression in this delta, and its role.
    fn value(&self, expr: &Expr, input: &DFSchema) -> Option<(Expr, Role)> {
        if self.is_exact(expr, input) {
            return Some((expr.clone(), Role::Exact));
        }
        let part =
            |expr: &Expr| self.value(expr, input).filter(|(_, role)| *role == Role::Part(None));
        match expr {
            Expr::Column(column) => Some((expr.clone(), self.role_of(column, input)))
                .filter(|(_, it)| *it != Role::Unknown),
            Expr::Alias(alias) => self.value(&alias.expr, input),
            Expr::Cast(Cast { expr, .. }) => self.value(expr, input),
            Expr::ScalarFunction(call)
                if let ("coalesce", [value, _]) = (call.name(), &call.args[..]) =>
            {
                self.value(value, input)
            }
            _ => match Call::of(expr).map(|(call, arguments)| (&call.kernel, arguments))? {
                (Kernel::Cast, [value]) => self.value(value, input),
                (Kernel::Round(Rounding::Nearest), [value]) => {
                    Some((part(value)?.0, Role::Part(Some(0))))
                }
                (
                    Kernel::Round(Rounding::Nearest),
                    [value, Expr::Literal(ScalarValue::Int64(places), _)],
                ) => Some((part(value)?.0, Role::Part(*places))),
                (Kernel::Negate, [value])
                | (
                    Kernel::Arithmetic(Arithmetic::Multiply | Arithmetic::Divide),
                    [value, Expr::Literal(..)],
                ) => {
                    let mut scaled = expr.clone();
                    if let Expr::ScalarFunction(call) = &mut scaled {
                        let part = part(value)?.0;
                        let wanted = value.get_type(input).ok()?;
                        call.args[0] = converted(part, self.plan.schema(), &wanted).ok()?;
                    }
                    Some((scaled, Role::Part(None)))
                }
                _ => None,
            },
        }
    }

    fn through(mut self, step: &LogicalPlan) -> Result<Option<Self>> {
        let input = step.inputs()[0].schema();
        let rows = LogicalPlanBuilder::from(self.plan.clone());
        let own = columns(self.plan.schema()).into_iter().zip(self.roles.clone()).map(Some);
        let (rows, values): (_, Vec<Option<(Expr, Role)>>) = match step {
            LogicalPlan::SubqueryAlias(_) | LogicalPlan::Union(_) => (rows, own.collect()),
            LogicalPlan::Sort(_) | LogicalPlan::Limit(_) | LogicalPlan::Window(_) => {
                self.is_faithful &= matches!(step, LogicalPlan::Sort(sort) if sort.fetch.is_none());
                (
                    rows,
                    own.chain(std::iter::repeat(None)).take(step.schema().fields().len()).collect(),
                )
            }
            LogicalPlan::Distinct(Distinct::All(_)) => {
                self.is_grouped = true;
                self.is_faithful = false;
                (rows, own.collect())
            }
            LogicalPlan::Projection(projection) => {
                (rows, projection.expr.iter().map(|expr| self.value(expr, input)).collect())
            }
            LogicalPlan::Filter(filter) => {
                let (exact, others): (Vec<_>, Vec<_>) = split_conjunction(&filter.predicate)
                    .into_iter()
                    .partition(|condition| self.is_exact(condition, input));
                self.is_faithful &= others.is_empty();
                let condition = conjunction(exact.into_iter().cloned()).unwrap_or(lit(true));
                (rows.filter(condition)?, own.collect())
            }
            LogicalPlan::Unnest(unnest)
                if unnest.struct_type_columns.is_empty() && !self.is_grouped =>
            {
                let rows = rows.unnest_columns_with_options(
                    unnest.exec_columns.clone(),
                    unnest.options.clone(),
                )?;
                let roles = unnest.dependency_indices.iter().map(|index| self.roles[*index]);
                (rows, columns(step.schema()).into_iter().zip(roles).map(Some).collect())
            }
            LogicalPlan::Aggregate(aggregate) => return self.aggregated(aggregate),
            _ => return Ok(None),
        };
        self.with(rows, step.schema(), values).map(Some)
    }

    fn with(
        mut self,
        rows: LogicalPlanBuilder,
        schema: &DFSchema,
        values: Vec<Option<(Expr, Role)>>,
    ) -> Result<Self> {
        self.roles = values.iter().map(|it| it.as_ref().map_or(Role::Unknown, |it| it.1)).collect();
        let values = values.into_iter().map(|value| value.map(|(value, _)| value));
        Ok(Self { plan: named(rows, schema, values, marks())?.build()?, ..self })
    }

    fn aggregated(mut self, aggregate: &Aggregate) -> Result<Option<Self>> {
        if aggregate.group_expr.iter().any(|key| matches!(key, Expr::GroupingSet(_))) {
            return Ok(None);
        }
        let input = aggregate.input.schema();
        let mut keys = marks().to_vec();
        let mut parts = Vec::new();
        let mut values = Vec::new();
        for (number, expr) in aggregate.group_expr.iter().chain(&aggregate.aggr_expr).enumerate() {
            let name = format!("\0{number}");
            let is_key = number < aggregate.group_expr.len();
            let role = match is_key {
                true => self.is_exact(expr, input).then_some(Role::Exact),
                false => self.is_additive(expr, input).then_some(Role::Part(None)),
            };
            if role.is_some() {
                let list = if is_key { &mut keys } else { &mut parts };
                list.push(expr.clone().unalias().alias(&name));
            }
            values.push(role.map(|role| (ident(name), role)));
        }
        self.is_faithful &= !self.is_grouped;
        self.is_grouped = true;
        let rows = LogicalPlanBuilder::from(self.plan.clone()).aggregate(keys, parts)?;
        self.with(rows, &aggregate.schema, values).map(Some)
    }

    fn is_additive(&self, expr: &Expr, input: &DFSchema) -> bool {
        let Expr::AggregateFunction(call) = expr.clone().unalias_nested().data else {
            return false;
        };
        let is_exact = |expr: &Expr| self.is_exact(expr, input);
        let is_part = |expr: &Expr| {
            expr.try_as_col().is_some_and(|column| self.role_of(column, input) == Role::Part(None))
        };
        !call.params.distinct
            && call.params.filter.as_deref().is_none_or(is_exact)
            && match (call.func.name(), self.is_grouped) {
                ("sum" | "count", false) => call.params.args.iter().all(is_exact),
                ("sum", true) => call.params.args.iter().all(is_part),
                _ => false,
            }
    }
}
