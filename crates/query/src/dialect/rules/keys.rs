//! This module sorts and groups floats and intervals by what they mean, and not by their bits.

use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, Result};
use datafusion::functions_aggregate::expr_fn::min;
use datafusion::logical_expr::{Distinct, Expr, ExprSchemable, LogicalPlan, LogicalPlanBuilder};
use datafusion::prelude::ident;
use reprise_model::Error;

use super::columns_of;
use crate::dialect::types::{INTERVAL, Kind};
use crate::dialect::typing::Typed;
use crate::to_engine;

/// Returns the key with its type, if it needs a stand-in.
fn special(key: &Expr, schema: &DFSchema) -> Result<Option<Typed>> {
    let data_type = key.get_type(schema)?;
    let is_special = data_type.is_floating() || data_type == INTERVAL;
    Ok(is_special.then(|| Typed { expr: key.clone().unalias(), data_type }))
}

pub fn make_comparable(plan: LogicalPlan) -> Result<LogicalPlan> {
    let rewritten = plan.transform_up_with_subqueries(|mut step| {
        let (keys, input): (Vec<&mut Expr>, _) = match &mut step {
            LogicalPlan::Sort(sort) => {
                (sort.expr.iter_mut().map(|key| &mut key.expr).collect(), &sort.input)
            }
            LogicalPlan::Distinct(Distinct::On(on)) => {
                let order = on.sort_expr.iter_mut().flatten().map(|key| &mut key.expr);
                (on.on_expr.iter_mut().chain(order).collect(), &on.input)
            }
            _ => return grouped(step),
        };
        for key in keys {
            if let Some(typed) = special(key, input.schema())? {
                *key = typed.comparable().expr;
            }
        }
        Ok(Transformed::yes(step))
    });
    Ok(rewritten?.data)
}

fn grouped(step: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let (input, keys, calls) = match &step {
        LogicalPlan::Aggregate(it) => (&it.input, it.group_expr.clone(), &it.aggr_expr[..]),
        LogicalPlan::Distinct(Distinct::All(input)) => (input, columns_of(input), &[][..]),
        _ => return Ok(Transformed::no(step)),
    };
    if let [Expr::GroupingSet(sets)] = &keys[..] {
        if sets
            .distinct_expr()
            .into_iter()
            .any(|key| key.get_type(input.schema()).is_ok_and(|it| it == INTERVAL))
        {
            return Err(to_engine(Error::invalid(
                "not supported: an interval in ROLLUP, CUBE or GROUPING SETS",
            )));
        }
        return Ok(Transformed::no(step));
    }
    let specials: Vec<_> =
        keys.iter().map(|key| special(key, input.schema())).collect::<Result<_>>()?;
    if specials.iter().all(Option::is_none) {
        return Ok(Transformed::no(step));
    }
    let mut keys = keys;
    let mut calls = calls.to_vec();
    let mut columns = columns_of(&step);
    for (position, typed) in specials.into_iter().enumerate() {
        let Some(typed) = typed else { continue };
        let key_name = format!("\0key {position}");
        let shown_name = format!("\0shown {position}");
        keys[position] = typed.clone().comparable().expr.alias(&key_name);
        // A group of intervals is shown by one of them.
        let shown = match typed.kind() {
            Kind::Float => ident(key_name),
            _ => {
                let choose = |mut keys: Vec<Expr>| {
                    calls.push(min(keys.remove(0)).alias(&shown_name));
                    ident(&shown_name)
                };
                Typed::extreme(vec![typed], choose).expr
            }
        };
        let (table, field) = step.schema().qualified_field(position);
        columns[position] = shown.alias_qualified(table.cloned(), field.name());
    }
    let plan = LogicalPlanBuilder::from(input.clone()).aggregate(keys, calls)?.project(columns)?;
    Ok(Transformed::yes(plan.build()?))
}
