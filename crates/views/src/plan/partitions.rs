//! This module compiles window functions, and the aggregates that need their whole group.

use std::sync::Arc;

use arrow::compute::SortOptions;
use arrow::datatypes::{DataType, Field, Schema};
use datafusion::common::DFSchema;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::expr::WindowFunction;
use datafusion::logical_expr::{Aggregate, Expr, LogicalPlan, SortExpr, Window};
use datafusion::physical_expr::aggregate::LoweredAggregateBuilder;
use datafusion::physical_planner::create_window_expr;
use datafusion::prelude::ident;
use reprise_model::{Error, Result};
use reprise_query::{from_engine, pattern};

use super::compiler::{Compiled, Compiler, columns_of, types_of};
use super::origin::{self, Origin, column_index};
use crate::codec::Codec;
use crate::operators::Node;
use crate::operators::partition_functions::PartitionFunctions;
use crate::operators::partitions::Partitions;
use crate::operators::sorted_rows::SortedRows;

/// An operator's input, and the layout in which the operator keeps its rows.
pub struct Sorted {
    pub input: Node,
    pub rows: SortedRows,
    /// The origins of the row's columns. Only the partition's columns keep theirs.
    pub origins: Vec<Origin>,
}

fn window_call(expr: &Expr) -> Result<WindowFunction> {
    match expr.clone().unalias_nested().data {
        Expr::WindowFunction(call) => Ok(*call),
        other => Err(Error::bug(format!("{other} is no window function"))),
    }
}

/// Adds what the calls read to a row, and has them read it there. So a value that cannot be computed
/// fails for its own row, and not for the partition.
fn on_columns(
    calls: &[Expr],
    row: &mut Vec<Expr>,
    input: &DFSchema,
) -> Result<(Vec<Expr>, DFSchema)> {
    let mut as_column = |part: Expr| {
        if matches!(part, Expr::Literal(..)) {
            return Ok(Transformed::no(part));
        }
        let place = row.iter().position(|known| *known == part).unwrap_or(row.len());
        if place == row.len() {
            row.push(part);
        }
        Ok(Transformed::yes(ident(place.to_string())))
    };
    let mut rewritten = Vec::new();
    for call in calls {
        let call = call.clone().unalias_nested().data.map_children(|argument| {
            if !pattern::reads_match(&argument) {
                return as_column(argument);
            }
            argument.transform_up(|part| match part {
                Expr::Column(_) => as_column(part),
                other => Ok(Transformed::no(other)),
            })
        });
        rewritten.push(call.map_err(from_engine)?.data);
    }
    let field =
        |(place, data_type): (usize, DataType)| Field::new(place.to_string(), data_type, true);
    let fields: Vec<Field> = types_of(row, input)?.into_iter().enumerate().map(field).collect();
    Ok((rewritten, Schema::new(fields).try_into().map_err(from_engine)?))
}

/// Pairs each call with the type of its result. The results are a step's last columns.
fn with_types<T>(calls: Vec<T>, step: &DFSchema) -> Vec<(T, DataType)> {
    let results = &step.fields()[step.fields().len() - calls.len()..];
    calls.into_iter().zip(results.iter().map(|field| field.data_type().clone())).collect()
}

impl Compiler {
    pub fn sorted(
        &mut self,
        plan: &LogicalPlan,
        row: &[Expr],
        partition: &[Expr],
        order: &[SortExpr],
    ) -> Result<Sorted> {
        let input = self.compile(plan)?;
        let schema = plan.schema();
        let keys = partition.iter().chain(order.iter().map(|key| &key.expr));
        let expressions: Vec<Expr> = row.iter().chain(keys).cloned().collect();
        let types = types_of(&expressions, schema)?;
        let input = self.project(input, schema, &expressions, types.clone())?;
        let is_key = |value: &Expr| {
            partition.iter().any(|key| column_index(key, schema) == column_index(value, schema))
        };
        let origin = |(value, origin): (&Expr, &Origin)| match is_key(value) {
            true => origin.clone(),
            false => Origin::Other,
        };
        let directions: Vec<SortOptions> =
            order.iter().map(|key| SortOptions::new(!key.asc, key.nulls_first)).collect();
        let partition = row.len()..row.len() + partition.len();
        let rows = SortedRows {
            row_codec: Codec::new(&types[..row.len()])?,
            partitions: Codec::new(&types[partition.clone()])?,
            order: Codec::sorted(&types[partition.end..], &directions)?,
            buckets: origin::buckets(&input.origins[partition], row.len()),
            space: self.space()?,
        };
        let origins = row.iter().zip(&input.origins).map(origin).collect();
        Ok(Sorted { input: input.node, rows, origins })
    }

    pub fn window_functions(&mut self, window: &Window) -> Result<Compiled> {
        let first = window_call(&window.window_expr[0])?;
        let limit = self.rank_limit.take();
        if let Some(top) = self.ranking(window, &first, limit)? {
            return Ok(top);
        }
        let partition = &first.params.partition_by;
        let order = &first.params.order_by;
        let differs = |expr: &Expr| {
            window_call(expr).is_ok_and(|it| {
                (&it.params.partition_by, &it.params.order_by) != (partition, order)
            })
        };
        if let Some(split) = window.window_expr.iter().position(differs) {
            let (alike, others) = window.window_expr.split_at(split);
            let below =
                Window::try_new(alike.to_vec(), window.input.clone()).map_err(from_engine)?;
            let above = Window::try_new(others.to_vec(), Arc::new(LogicalPlan::Window(below)));
            return self.window_functions(&above.map_err(from_engine)?);
        }
        let mut row = columns_of(window.input.schema());
        let width = row.len();
        let (calls, schema) = on_columns(&window.window_expr, &mut row, window.input.schema())?;
        let properties = &self.frame.logical.properties;
        let physical =
            |call: &Expr| create_window_expr(call, &schema, properties, &Default::default());
        let calls = calls.iter().map(physical).collect::<Result<_, _>>().map_err(from_engine)?;
        let calls = with_types(calls, &window.schema);
        let functions =
            PartitionFunctions::Windows { schema: schema.inner().clone(), width, calls };
        let sorted = self.sorted(&window.input, &row, partition, order)?;
        self.partitions(sorted, functions, width, &window.schema)
    }

    pub fn whole_groups(&mut self, aggregate: &Aggregate) -> Result<Compiled> {
        let keys: Vec<Expr> = aggregate.group_expr.iter().cloned().map(Expr::unalias).collect();
        let mut row = keys.clone();
        let (calls, schema) = on_columns(&aggregate.aggr_expr, &mut row, aggregate.input.schema())?;
        let properties = &self.frame.logical.properties;
        let context = Default::default();
        let physical = |call: &Expr| {
            LoweredAggregateBuilder::new(call, &schema, schema.as_arrow(), properties, &context)
                .build()
        };
        let calls = calls.iter().map(physical).collect::<Result<_, _>>().map_err(from_engine)?;
        let calls = with_types(calls, &aggregate.schema);
        let functions = PartitionFunctions::Aggregates {
            schema: schema.inner().clone(),
            keys: keys.len(),
            calls,
        };
        let sorted = self.sorted(&aggregate.input, &row, &keys, &[])?;
        self.partitions(sorted, functions, keys.len(), &aggregate.schema)
    }

    /// The output starts with the first `kept` columns of the row.
    fn partitions(
        &mut self,
        Sorted { input, rows, mut origins }: Sorted,
        functions: PartitionFunctions,
        kept: usize,
        output: &DFSchema,
    ) -> Result<Compiled> {
        let node = Partitions {
            input,
            rows,
            functions,
            site: self.site()?,
            waiting: self.space()?,
            changed: self.space()?,
        };
        self.defers_work |= node.waits();
        origins.truncate(if node.waits() { 0 } else { kept });
        origins.resize(output.fields().len(), Origin::Other);
        Ok(Compiled::net(node, origins))
    }
}
