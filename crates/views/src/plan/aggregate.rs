//! This module compiles a `GROUP BY`. Counts, sums and extremes become running totals, and any
//! other aggregate function makes a changed group be computed again as a whole.

use arrow::compute::SortOptions;
use arrow::datatypes::DataType;
use datafusion::common::DFSchema;
use datafusion::functions::core::expr_fn::r#struct;
use datafusion::logical_expr::expr::NullTreatment;
use datafusion::logical_expr::{self, Expr, SortExpr};
use reprise_model::{Error, Result};
use reprise_query::dialect;

use super::compiler::{Compiled, Compiler, only_if, types_of};
use super::origin::{self, Origin};
use super::refusal::refusal;
use super::window::Windowed;
use crate::codec::Codec;
use crate::operators::aggregate::Aggregate;
use crate::operators::groups::Groups;
use crate::operators::totals::{Call, Function};

/// The results of these functions depend on the order of their rows.
const ORDERED: [&str; 5] = ["array_agg", "string_agg", "first_value", "last_value", "nth_value"];

/// An aggregate's calls, and the one argument of each.
#[derive(Default)]
pub struct Calls {
    pub each: Vec<Call>,
    pub arguments: Vec<Expr>,
}

impl Calls {
    /// Adds a call if it can be kept as a running total, and returns whether it can.
    fn add(&mut self, expr: &Expr, schema: &DFSchema, result: &DataType) -> Result<bool> {
        let Expr::AggregateFunction(call) = expr.clone().unalias_nested().data else {
            return Err(Error::bug(format!("{expr} is no aggregate")));
        };
        let name = call.func.name();
        let given = &call.params;
        let ascending = SortOptions { descending: false, nulls_first: false };
        let (function, order) = match (name, given.args.len()) {
            ("count", 1) => (Function::Count, ascending),
            ("sum", 1) => (Function::Sum, ascending),
            ("min" | "bool_and", 1) => (Function::Extreme, ascending),
            ("max" | "bool_or", 1) => (Function::Extreme, ascending.desc()),
            _ if dialect::is_any_value(expr) => (Function::Extreme, ascending),
            _ if ORDERED.contains(&name) && given.order_by.is_empty() => {
                let advice = format!("Its order is open. Write {name}(… ORDER BY …)");
                return Err(refusal(format!("{name} without ORDER BY"), &advice));
            }
            ("first_value" | "last_value", 1) => (Function::First, ascending),
            _ => return Ok(false),
        };
        let mut argument = given.args[0].clone();
        let mut orders = vec![order];
        let mut types = match function {
            Function::Extreme | Function::First => vec![result.clone()],
            _ => types_of(std::slice::from_ref(&argument), schema)?,
        };
        if function == Function::First {
            let order = |key: &SortExpr| match SortOptions::new(!key.asc, key.nulls_first) {
                order if name == "last_value" => !order,
                order => order,
            };
            let keys: Vec<Expr> = given.order_by.iter().map(|key| key.expr.clone()).collect();
            orders.splice(..0, given.order_by.iter().map(order));
            types.splice(..0, types_of(&keys, schema)?);
            let skips_nulls = given.null_treatment == Some(NullTreatment::IgnoreNulls);
            let has_value = skips_nulls.then(|| argument.clone().is_not_null());
            argument = only_if(has_value.as_ref(), r#struct([keys, vec![argument]].concat()))?;
        }
        self.each.push(Call {
            function,
            is_distinct: given.distinct && !function.is_extreme(),
            codec: Codec::sorted(&types, &orders)?,
            result: result.clone(),
        });
        self.arguments.push(only_if(given.filter.as_deref(), argument)?);
        Ok(true)
    }
}

impl Compiler {
    pub fn aggregate(&mut self, aggregate: &logical_expr::Aggregate) -> Result<Compiled> {
        let keys = &aggregate.group_expr;
        let schema = aggregate.input.schema();
        let mut calls = Calls::default();
        if let [Expr::GroupingSet(sets)] = &keys[..] {
            return self.grouping_sets(aggregate, sets);
        }
        let results = &aggregate.schema.fields()[keys.len()..];
        let mut are_running = true;
        for (expr, result) in aggregate.aggr_expr.iter().zip(results) {
            are_running &= calls.add(expr, schema, result.data_type())?;
        }
        if !are_running {
            return self.whole_groups(aggregate);
        }
        if let Some(windowed) = Windowed::find(aggregate, &calls.arguments) {
            return self.windowed_aggregate(windowed, calls.each, &aggregate.schema);
        }
        let input = self.compile(&aggregate.input)?;
        let expressions = [&keys[..], &calls.arguments].concat();
        let types = types_of(&expressions, schema)?;
        let Compiled { node: input, mut origins, .. } =
            self.project(input, schema, &expressions, types.clone())?;
        origins[keys.len()..].fill(Origin::Other);
        let groups = self.groups(&types[..keys.len()], calls.each)?;
        let buckets = origin::buckets(&origins, 0);
        self.prunes_state |= input.only_adds() && groups.keeps_values();
        Ok(Compiled::net(Aggregate { input, groups, buckets }, origins))
    }

    pub fn groups(&mut self, keys: &[DataType], calls: Vec<Call>) -> Result<Groups> {
        Ok(Groups {
            keys: Codec::new(keys)?,
            distinct: calls.iter().map(|_| self.space()).collect::<Result<_>>()?,
            calls,
            windows: None,
            bound_type: None,
            repeats_rows: false,
            has_fixed_slices: true,
            totals: self.space()?,
            extremes: self.space()?,
        })
    }
}
