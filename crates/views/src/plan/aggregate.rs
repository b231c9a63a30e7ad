//! `GROUP BY` and its aggregate functions.

use arrow::compute::SortOptions;
use arrow::datatypes::DataType;
use datafusion::common::DFSchema;
use datafusion::logical_expr::{self, Expr, when};
use reprise_model::{Error, Result};
use reprise_query::from_engine;

use super::compiler::{Compiled, Compiler, refusal, types_of};
use super::origin::{self, Origin};
use crate::codec::Codec;
use crate::operators::aggregate::Aggregate;
use crate::operators::groups::Groups;
use crate::operators::totals::{Call, Function};

const SUPPORTED: &str = "A view has count, sum, avg, min, max, bool_and, bool_or and approx_distinct, each of one value";

/// An aggregate's calls, and the one argument of each.
#[derive(Default)]
pub struct Calls {
    pub each: Vec<Call>,
    pub arguments: Vec<Expr>,
}

impl Calls {
    fn add(&mut self, expr: &Expr, schema: &DFSchema, result: &DataType) -> Result<()> {
        let call = match expr {
            Expr::Alias(alias) => return self.add(&alias.expr, schema, result),
            Expr::AggregateFunction(call) => call,
            other => return Err(Error::bug(format!("{other} is no aggregate"))),
        };
        let (name, given) = (call.func.name(), &call.params);
        let (function, descending) = match (name, given.args.len()) {
            ("count", 1) => (Function::Count, false),
            ("sum", 1) => (Function::Sum, false),
            ("min" | "bool_and", 1) => (Function::Extreme, false),
            ("max" | "bool_or", 1) => (Function::Extreme, true),
            _ => return Err(refusal(format!("the aggregate {name}"), SUPPORTED)),
        };
        let argument = only_if(given.filter.as_deref(), given.args[0].clone())?;
        let types = if function == Function::Extreme {
            vec![result.clone()]
        } else {
            types_of(std::slice::from_ref(&argument), schema)?
        };
        let codec = Codec::sorted(&types, &[SortOptions { descending, nulls_first: false }])?;
        self.each.push(Call {
            function,
            is_distinct: given.distinct && function != Function::Extreme,
            codec,
            result: result.clone(),
        });
        self.arguments.push(argument);
        Ok(())
    }
}

/// NULL where the condition does not hold.
pub fn only_if(condition: Option<&Expr>, value: Expr) -> Result<Expr> {
    match condition {
        Some(condition) => when(condition.clone(), value).end().map_err(from_engine),
        None => Ok(value),
    }
}

impl Compiler {
    pub fn aggregate(&mut self, aggregate: &logical_expr::Aggregate) -> Result<Compiled> {
        let (keys, schema, mut calls) =
            (&aggregate.group_expr, aggregate.input.schema(), Calls::default());
        if keys.iter().any(|key| matches!(key, Expr::GroupingSet(_))) {
            return Err(refusal(
                "ROLLUP, CUBE or GROUPING SETS",
                "Write each grouping by itself, with UNION ALL between them",
            ));
        }
        for (expr, result) in
            aggregate.aggr_expr.iter().zip(&aggregate.schema.fields()[keys.len()..])
        {
            calls.add(expr, schema, result.data_type())?;
        }
        if let Some(windowed) = super::window::Windowed::find(aggregate, &calls.arguments) {
            return self.windowed_aggregate(windowed, calls.each, &aggregate.schema);
        }
        let (input, expressions) =
            (self.compile(&aggregate.input)?, [&keys[..], &calls.arguments].concat());
        let types = types_of(&expressions, schema)?;
        let Compiled { node: input, mut origins, .. } =
            self.project(input, schema, &expressions, types.clone())?;
        origins[keys.len()..].fill(Origin::Other);
        let (groups, buckets) =
            (self.groups(&types[..keys.len()], calls.each)?, origin::buckets(&origins, 0));
        Ok(Compiled::net(Aggregate { input, groups, buckets }, origins))
    }

    pub fn groups(&mut self, keys: &[DataType], calls: Vec<Call>) -> Result<Groups> {
        Ok(Groups {
            keys: Codec::new(keys)?,
            calls,
            windows: None,
            bound_type: None,
            repeats_rows: false,
            totals: self.space()?,
            extremes: self.space()?,
            distinct: self.space()?,
        })
    }
}
