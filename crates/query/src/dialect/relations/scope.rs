//! This module decides which column a name stands for, where DataFusion would decide otherwise.
//!
//! `a FULL JOIN b USING (k)` has one column `k`, which is `coalesce(a.k, b.k)` and comes first in `*`.
//! And inside an expression of `ORDER BY`, a table's column comes before a result's column of that name.
//! Such a query is rewritten with `ON` and with the full name of each column.

use std::collections::HashMap;

use arrow::datatypes::{DataType, FieldRef};
use datafusion::common::{Column, Result};
use datafusion::logical_expr::{Expr as PlannedExpr, LogicalPlan, LogicalPlanBuilder};
use datafusion::sql::sqlparser::ast::{
    BinaryOperator, ExcludeSelectItem, Expr, Ident, JoinConstraint, JoinOperator, LimitClause,
    OrderBy, Query, Select, SelectItem, SetExpr, TableAlias, TableFactor, TableWithJoins, Value,
    VisitMut, WildcardAdditionalOptions,
};
use reprise_model::Error;

use super::Context;
use crate::dialect::syntax::{
    Mark, binary, constraint_of, distinct_name, expression, joined, merges_columns, name_items,
    name_of, order_keys, own_expressions, query_of,
};
use crate::to_engine;

/// This is a column that a name without a table can stand for.
#[derive(Clone)]
struct Visible {
    name: String,
    expr: Expr,
    data_type: DataType,
}

fn only<'a>(columns: &'a [Visible], name: &str) -> Option<&'a Visible> {
    let mut found = columns.iter().filter(|column| column.name == name);
    found.next().filter(|_| found.next().is_none())
}

fn resolve(part: &mut impl VisitMut, columns: &[Visible]) {
    own_expressions(part, |expr| {
        if let Expr::Identifier(name) = expr
            && let Some(column) = only(columns, &name.value)
        {
            *expr = column.expr.clone();
        }
    });
}

fn quoted(name: &str) -> Ident {
    Ident::with_quote('"', name)
}

fn full_name(column: &Column) -> Expr {
    match &column.relation {
        Some(table) => Expr::CompoundIdentifier(
            table.to_vec().iter().chain([&column.name]).map(|part| quoted(part)).collect(),
        ),
        None => Expr::Identifier(quoted(&column.name)),
    }
}

impl Context<'_> {
    pub(super) fn select(
        &mut self,
        mut select: Select,
        order_by: Option<OrderBy>,
        limit_clause: Option<LimitClause>,
    ) -> Result<LogicalPlan> {
        let mut columns = Vec::new();
        for table in &mut select.from {
            columns.extend(self.joined_columns(table)?);
        }
        select.projection = select_list(std::mem::take(&mut select.projection), &columns)?;
        resolve(&mut select.selection, &columns);
        resolve(&mut select.group_by, &columns);
        resolve(&mut select.having, &columns);
        resolve(&mut select.qualify, &columns);
        resolve(&mut select.distinct, &columns);
        let query = Query { order_by, limit_clause, ..query_of(SetExpr::Select(Box::new(select))) };
        let mut resolved = query.clone();
        let Some(names) = resolve_order(&mut resolved, &columns) else {
            return self.plan(query);
        };
        match self.plan(resolved) {
            Ok(plan) => {
                let restored = plan.schema().columns().into_iter().map(|column| {
                    match names.get(&column.name) {
                        Some(name) => PlannedExpr::Column(column).alias(name),
                        None => PlannedExpr::Column(column),
                    }
                });
                let restored: Vec<_> = restored.collect();
                LogicalPlanBuilder::from(plan).project(restored)?.build()
            }
            // Where PostgreSQL would fail, a result's column may stand inside an expression too.
            Err(error) => self.plan(query).map_err(|_| error),
        }
    }

    fn table_columns(&mut self, table: &mut TableFactor) -> Result<Vec<Visible>> {
        match table {
            TableFactor::NestedJoin { table_with_joins, alias: None } => {
                return self.joined_columns(table_with_joins);
            }
            TableFactor::NestedJoin { table_with_joins, alias: Some(alias) }
                if merges_columns(&mut table_with_joins.clone()) =>
            {
                let refusal = format!(
                    "not supported: the alias {alias} of a join with USING. Make it a subquery"
                );
                return Err(to_engine(Error::invalid(refusal)));
            }
            _ => {}
        }
        let plan = self.planner.plan(table.clone())?;
        let visible = |(column, field): (Column, &FieldRef)| Visible {
            expr: full_name(&column),
            name: column.name,
            data_type: field.data_type().clone(),
        };
        Ok(plan.schema().columns().into_iter().zip(plan.schema().fields()).map(visible).collect())
    }

    fn joined_columns(&mut self, table: &mut TableWithJoins) -> Result<Vec<Visible>> {
        let mut columns = self.table_columns(&mut table.relation)?;
        for join in &mut table.joins {
            // The columns of a subquery without a name could not be told from those of the other side.
            if let TableFactor::Derived { alias: alias @ None, .. } = &mut join.relation {
                let name = quoted(&distinct_name("subquery", columns.len()));
                *alias = Some(TableAlias { explicit: true, name, columns: Vec::new(), at: None });
            }
            let right = self.table_columns(&mut join.relation)?;
            columns = join_columns(columns, &mut join.join_operator, right).map_err(to_engine)?;
        }
        Ok(columns)
    }
}

/// Resolves the names in `ORDER BY`, and gives `None` if it has none that are a table's.
///
/// DataFusion cannot sort by a table's column while a result's column has its name. So such a column
/// gets another name, and the map leads from there back to its own.
fn resolve_order(query: &mut Query, columns: &[Visible]) -> Option<HashMap<String, String>> {
    let SetExpr::Select(select) = &mut *query.body else { return None };
    let written = query.order_by.clone();
    for key in order_keys(&mut query.order_by) {
        let is_result =
            |name: &Ident| select.projection.iter().any(|item| name_of(item) == Some(&name.value));
        if !matches!(key, Expr::Identifier(name) if is_result(name)) {
            resolve(key, columns);
        }
    }
    if query.order_by == written {
        return None;
    }
    let mut names = HashMap::new();
    for (position, item) in select.projection.iter_mut().enumerate() {
        let SelectItem::ExprWithAlias { alias, .. } = item else { continue };
        if !columns.iter().any(|column| column.name == alias.value) {
            continue;
        }
        let other = quoted(&distinct_name(&alias.value, position));
        for key in order_keys(&mut query.order_by) {
            if matches!(key, Expr::Identifier(name) if name.value == alias.value) {
                *key = Expr::Identifier(other.clone());
            }
        }
        names.insert(other.value.clone(), std::mem::replace(alias, other).value);
    }
    Some(names)
}

/// Returns the columns of a join. Its `USING` or `NATURAL` becomes an `ON`.
fn join_columns(
    left: Vec<Visible>,
    operator: &mut JoinOperator,
    right: Vec<Visible>,
) -> reprise_model::Result<Vec<Visible>> {
    let kind = operator.clone();
    let all = [&left[..], &right].concat();
    let Some(constraint) = constraint_of(operator) else { return Ok(all) };
    let names: Vec<String> = match constraint {
        JoinConstraint::Using(names) => {
            names.iter().filter_map(|name| Some(name.0.last()?.as_ident()?.value.clone())).collect()
        }
        JoinConstraint::Natural => left
            .iter()
            .filter(|one| right.iter().any(|other| other.name == one.name))
            .map(|one| one.name.clone())
            .collect(),
        _ => Vec::new(),
    };
    let mut merged = Vec::new();
    let mut conditions = vec![Expr::value(Value::Boolean(true))];
    for name in &names {
        let (one, other) = only(&left, name).zip(only(&right, name)).ok_or_else(|| {
            Error::invalid(format!(
                "the column {name} of USING must be on each side of the join once"
            ))
        })?;
        conditions.push(binary(one.expr.clone(), BinaryOperator::Eq, other.expr.clone()));
        let (first, second) = match kind {
            JoinOperator::Right(_) | JoinOperator::RightOuter(_) => (other, one),
            _ => (one, other),
        };
        merged.push(
            match matches!(kind, JoinOperator::FullOuter(_)) || one.data_type != other.data_type {
                true => Visible {
                    expr: Mark::Node
                        .on(expression("coalesce($1, $2)", &[&first.expr, &second.expr])?, None),
                    // Its type is not known here, so it counts as differing from any other.
                    data_type: DataType::Null,
                    name: name.clone(),
                },
                false => first.clone(),
            },
        );
    }
    match constraint {
        JoinConstraint::On(condition) => resolve(condition, &all),
        JoinConstraint::None => {}
        _ => *constraint = JoinConstraint::On(joined(conditions, BinaryOperator::And)),
    }
    Ok(match kind {
        JoinOperator::LeftSemi(_) | JoinOperator::LeftAnti(_) => left,
        JoinOperator::RightSemi(_) | JoinOperator::RightAnti(_) => right,
        _ => merged
            .into_iter()
            .chain(all.into_iter().filter(|column| !names.contains(&column.name)))
            .collect(),
    })
}

fn select_list(items: Vec<SelectItem>, columns: &[Visible]) -> Result<Vec<SelectItem>> {
    let named = |column: &Visible| SelectItem::ExprWithAlias {
        expr: column.expr.clone(),
        alias: quoted(&column.name),
    };
    let mut list = Vec::new();
    for mut item in items {
        match &item {
            SelectItem::Wildcard(options) => {
                let left_out = left_out(options)?;
                list.extend(
                    columns.iter().filter(|column| !left_out.contains(&column.name)).map(named),
                );
            }
            SelectItem::UnnamedExpr(Expr::Identifier(name))
                if let Some(column) = only(columns, &name.value) =>
            {
                list.push(named(column))
            }
            _ => {
                resolve(&mut item, columns);
                list.push(item);
            }
        }
    }
    name_items(&mut list);
    Ok(list)
}

/// Returns the columns that `* EXCEPT (…)` or `* EXCLUDE (…)` leaves out.
fn left_out(options: &WildcardAdditionalOptions) -> Result<Vec<String>> {
    if options.opt_replace.is_some() || options.opt_ilike.is_some() {
        return Err(to_engine(Error::invalid(
            "not supported: REPLACE or ILIKE after * in this query. List the columns",
        )));
    }
    let excluded = match &options.opt_exclude {
        Some(ExcludeSelectItem::Single(name)) => std::slice::from_ref(name),
        Some(ExcludeSelectItem::Multiple(names)) => names,
        None => &[],
    };
    let excluded = excluded.iter().filter_map(|name| name.0.last()?.as_ident());
    let excepted = options
        .opt_except
        .iter()
        .flat_map(|it| [&it.first_element].into_iter().chain(&it.additional_elements));
    Ok(excluded.chain(excepted).map(|name| name.value.clone()).collect())
}
