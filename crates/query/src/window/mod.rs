//! The window functions of `FROM` are `TUMBLE`, `HOP`, `CUMULATE` and `SESSION`. Each gives its
//! table's rows once for each window that holds them, with `window_start` and `window_end`.

mod batch;
mod grid;
pub(crate) mod spelling;

use std::sync::Arc;

use arrow::datatypes::{DataType, IntervalUnit, TimeUnit};
use datafusion::common::{Column, DFSchema, ScalarValue};
use datafusion::error::Result as EngineResult;
use datafusion::logical_expr::planner::{
    PlannedRelation, RelationPlanner, RelationPlannerContext, RelationPlanning,
};
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, LogicalPlanBuilder};
use datafusion::sql::sqlparser::ast::{self, FunctionArg, FunctionArgExpr, TableFactor};
use reprise_model::{Error, Result, Zone};

pub(crate) use self::batch::{EXPANSION, expanded_rows, inner_functions};
pub use self::grid::{Length, Windows};
use crate::dialect::written;
use crate::tables::Tables;
use crate::{from_engine, to_engine};

pub const START: &str = "window_start";
pub const END: &str = "window_end";

/// Each function comes with an example of its call, for errors.
pub(crate) const FUNCTIONS: [(&str, &str); 4] = [
    ("tumble", "TUMBLE(history.orders, business_time, INTERVAL '5' MINUTE)"),
    ("hop", "HOP(history.orders, business_time, INTERVAL '1' MINUTE, INTERVAL '1' HOUR)"),
    ("cumulate", "CUMULATE(history.orders, business_time, INTERVAL '1' HOUR, INTERVAL '1' DAY)"),
    (
        "session",
        "SESSION(history.orders PARTITION BY entity_id, business_time, INTERVAL '30' MINUTE)",
    ),
];

#[derive(Clone, Debug)]
pub enum Shape {
    Grid(Windows),
    /// Rows that are less than `gap` microseconds apart share a window.
    Session {
        gap: i64,
    },
}

#[derive(Clone, Debug)]
pub struct WindowCall {
    pub input: LogicalPlan,
    pub time: Column,
    pub partition_by: Vec<Column>,
    pub shape: Shape,
    /// This is the type of the two new columns.
    pub bound_type: DataType,
}

pub(crate) struct WindowPlanner(pub Arc<Tables>);

impl std::fmt::Debug for WindowPlanner {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("WindowPlanner")
    }
}

impl RelationPlanner for WindowPlanner {
    fn plan_relation(
        &self,
        relation: TableFactor,
        context: &mut dyn RelationPlannerContext,
    ) -> EngineResult<RelationPlanning> {
        if let TableFactor::Table { name, alias, args: Some(arguments), .. } = &relation
            && let Some((function, example)) =
                FUNCTIONS.iter().find(|(function, _)| name.to_string() == *function)
        {
            let call =
                Call { function, example, zone: &self.0.zone }.read(&arguments.args, context);
            let call = call.map_err(|error| to_engine(error.at(function.to_uppercase())))?;
            let plan = self.0.views.window(call)?;
            return Ok(RelationPlanning::Planned(Box::new(PlannedRelation::new(
                plan,
                alias.clone(),
            ))));
        }
        Ok(RelationPlanning::Original(Box::new(relation)))
    }
}

struct Call<'a> {
    function: &'a str,
    example: &'a str,
    zone: &'a Zone,
}

impl Call<'_> {
    fn misuse(&self, what: &str) -> Error {
        Error::invalid(format!("{what}, as in {}", self.example))
    }

    fn read(
        &self,
        arguments: &[FunctionArg],
        context: &mut dyn RelationPlannerContext,
    ) -> Result<WindowCall> {
        let mut arguments = arguments.iter().flat_map(|argument| match argument {
            FunctionArg::Unnamed(FunctionArgExpr::Expr(ast::Expr::Tuple(items))) => {
                items.iter().map(Some).collect()
            }
            FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)) => vec![Some(expr)],
            _ => vec![None],
        });
        let Some(Some(ast::Expr::Subquery(table))) = arguments.next() else {
            return Err(self.misuse("the first argument is a table"));
        };
        let table = TableFactor::Derived {
            lateral: false,
            subquery: table.clone(),
            alias: None,
            sample: None,
        };
        let input = context.plan(table).map_err(from_engine)?;
        let mut columns = Vec::new();
        let mut lengths = Vec::new();
        for argument in arguments {
            let argument = argument.ok_or_else(|| self.misuse("the arguments have no names"))?;
            match context.sql_to_expr(argument.clone(), input.schema()).map_err(from_engine)? {
                Expr::Column(column) if lengths.is_empty() => columns.push(column),
                other => {
                    lengths.push(self.length(&other).map_err(|error| error.at(written(argument)))?)
                }
            }
        }
        let (input, mut columns) = keep_inner_windows(input, columns).map_err(from_engine)?;
        let time = columns.pop().ok_or_else(|| self.misuse("a time column follows the table"))?;
        if !columns.is_empty() && self.function != "session" {
            return Err(self.misuse("it takes one column and no PARTITION BY"));
        }
        check_time(&time, input.schema())?;
        Ok(WindowCall {
            input,
            time,
            partition_by: columns,
            shape: self.shape(&lengths)?,
            bound_type: DataType::Timestamp(
                TimeUnit::Microsecond,
                Some(self.zone.to_string().into()),
            ),
        })
    }

    fn length(&self, argument: &Expr) -> Result<Length> {
        let constant = argument.as_literal().filter(|value| !value.data_type().is_numeric());
        match constant.map(|value| value.cast_to(&DataType::Interval(IntervalUnit::MonthDayNano))) {
            Some(Ok(ScalarValue::IntervalMonthDayNano(Some(interval)))) => Length::of(interval),
            _ => Err(self.misuse("expected a column or a constant interval")),
        }
    }

    fn shape(&self, lengths: &[Length]) -> Result<Shape> {
        let count = if matches!(self.function, "hop" | "cumulate") { 2 } else { 1 };
        let wrong = || self.misuse(&format!("it takes {count} interval(s) after the time column"));
        let (lengths, offset) = match lengths.split_at_checked(count).ok_or_else(wrong)? {
            (lengths, []) => (lengths, 0),
            (lengths, [Length::Micros(offset)]) if self.function != "session" => (lengths, *offset),
            _ => return Err(wrong()),
        };
        if !lengths.iter().all(|length| length.is_positive()) {
            return Err(Error::invalid("a length must be more than zero"));
        }
        let first = lengths[0];
        let last = lengths[count - 1];
        match (self.function, first) {
            ("session", Length::Micros(gap)) => Ok(Shape::Session { gap }),
            ("session", _) => Err(Error::invalid("a gap cannot be months, whose lengths differ")),
            ("cumulate", _) => Windows::cumulating(first, last, offset, self.zone).map(Shape::Grid),
            _ => Windows::hopping(first, last, offset, self.zone).map(Shape::Grid),
        }
    }
}

fn check_time(column: &Column, schema: &DFSchema) -> Result<()> {
    match Expr::Column(column.clone()).get_type(schema).map_err(from_engine)? {
        DataType::Timestamp(..) | DataType::Date32 => Ok(()),
        _ => Err(Error::invalid(format!(
            "{} is not a time. Use business_time, record_time, or a subquery that casts it",
            column.name
        ))),
    }
}

/// A table's own `window_start` and `window_end` stay, with `input_` before their names.
fn keep_inner_windows(
    input: LogicalPlan,
    columns: Vec<Column>,
) -> EngineResult<(LogicalPlan, Vec<Column>)> {
    let new_name = |column: &Column| {
        [START, END].contains(&column.name()).then(|| format!("input_{}", column.name))
    };
    let renamed = input.schema().columns().into_iter().map(|column| match new_name(&column) {
        Some(name) => Expr::Column(column).alias(name),
        None => Expr::Column(column),
    });
    let renamed: Vec<Expr> = renamed.collect();
    let columns =
        columns.into_iter().map(|column| new_name(&column).map_or(column, Column::from_name));
    Ok((LogicalPlanBuilder::from(input).project(renamed)?.build()?, columns.collect()))
}
