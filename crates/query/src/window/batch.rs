//! This module turns a window call into an ordinary plan, for queries that run once.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array, ListArray};
use arrow::datatypes::{DataType, Int64Type};
use datafusion::common::{Column, Result, ScalarValue, internal_datafusion_err};
use datafusion::functions_aggregate::min_max::max_udaf;
use datafusion::functions_window::expr_fn::lag;
use datafusion::logical_expr::expr::WindowFunction;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ExprFunctionExt, LogicalPlan, LogicalPlanBuilder, ScalarFunctionArgs,
    ScalarUDF, ScalarUDFImpl, Signature, Volatility, WindowFrame, cast, lit, when,
};
use datafusion::prelude::ident;

use super::{END, START, Shape, WindowCall, Windows};

/// This is the function that lists the windows of each row.
pub const EXPANSION: &str = "windows_of";

impl WindowCall {
    pub fn into_plan(self) -> Result<LogicalPlan> {
        let kept: Vec<Expr> = self.input.schema().columns().into_iter().map(Expr::Column).collect();
        let micros =
            cast(cast(Expr::Column(self.time.clone()), self.bound_type.clone()), DataType::Int64);
        let timed =
            LogicalPlanBuilder::from(self.input).filter(Expr::Column(self.time).is_not_null())?;
        let (plan, start, end) = match self.shape {
            Shape::Grid(windows) => on_grid(timed, &kept, micros, &windows)?,
            Shape::Session { gap } => in_sessions(timed, micros, &self.partition_by, gap)?,
        };
        let bounds = [(start, START), (end, END)]
            .map(|(micros, name)| cast(micros, self.bound_type.clone()).alias(name));
        plan.project(kept.into_iter().chain(bounds))?.build()
    }
}

type Bounded = (LogicalPlanBuilder, Expr, Expr);

fn on_grid(
    rows: LogicalPlanBuilder,
    kept: &[Expr],
    micros: Expr,
    windows: &Windows,
) -> Result<Bounded> {
    const WINDOW: &str = "\0window";
    // The windows are an argument, as a worker is sent only the name of a function.
    let grid =
        serde_json::to_string(windows).map_err(|error| internal_datafusion_err!("{error}"))?;
    let call = |part: Part, argument: Expr| function(part).call(vec![argument, lit(&grid)]);
    let with = |window: Expr| kept.iter().cloned().chain([window.alias(WINDOW)]);
    let plan = if windows.is_tumbling() {
        rows.project(with(call(Part::Slice, micros)))?
    } else {
        rows.project(with(call(Part::All, micros)))?.unnest_column(Column::from_name(WINDOW))?
    };
    Ok((plan, call(Part::Start, ident(WINDOW)), call(Part::End, ident(WINDOW))))
}

fn in_sessions(
    rows: LogicalPlanBuilder,
    micros: Expr,
    keys: &[Column],
    gap: i64,
) -> Result<Bounded> {
    let previous = "\0previous";
    let first = "\0first";
    let last = "\0last";
    let keys = || keys.iter().cloned().map(Expr::Column);
    let in_order = |function: Expr| {
        let so_far = WindowFrame::new(Some(true));
        function
            .partition_by(keys().collect())
            .order_by(vec![micros.clone().sort(true, true)])
            .window_frame(so_far)
            .build()
    };
    let highest = |value: Expr| Expr::from(WindowFunction::new(max_udaf(), vec![value]));
    // A first event needs a predecessor long ago: the planner may take `lag` for never NULL.
    let long_ago = Some((i64::MIN / 2).into());
    let starts = (micros.clone() - ident(previous)).gt_eq(lit(gap));
    let whole_session =
        highest(micros.clone()).partition_by(keys().chain([ident(first)]).collect()).build()?;
    let plan = rows
        .window([in_order(lag(micros.clone(), Some(1), long_ago))?.alias(previous)])?
        .window([in_order(highest(when(starts, micros.clone()).end()?))?.alias(first)])?
        .window([whole_session.alias(last)])?;
    Ok((plan, ident(first), ident(last) + lit(gap)))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Part {
    /// This gives the slice that holds a time.
    Slice,
    /// This gives the windows that hold a time.
    All,
    Start,
    End,
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct GridFunction {
    part: Part,
    signature: Signature,
}

fn function(part: Part) -> ScalarUDF {
    GridFunction { part, signature: Signature::any(2, Volatility::Immutable) }.into()
}

/// Returns the functions that a window call puts into a plan. No query can call them.
pub fn inner_functions() -> [ScalarUDF; 4] {
    [Part::Slice, Part::All, Part::Start, Part::End].map(function)
}

fn windows_in(argument: &ColumnarValue) -> Result<Windows> {
    let grid = ScalarValue::try_from_array(&argument.to_array(1)?, 0)?;
    serde_json::from_str(grid.try_as_str().flatten().unwrap_or_default())
        .map_err(|error| internal_datafusion_err!("{error}"))
}

/// Returns how many windows a call of [`EXPANSION`] lists for all its rows together.
pub fn expanded_rows(arguments: &[ColumnarValue], rows: usize) -> Result<i64> {
    let windows = windows_in(&arguments[1])?;
    let times = arguments[0].to_array(rows)?;
    let slices = times.as_primitive::<Int64Type>().iter().flatten().map(|it| windows.slice_of(it));
    Ok(slices.map(|slice| windows.last_window(slice) - slice + 1).sum())
}

impl ScalarUDFImpl for GridFunction {
    fn name(&self) -> &str {
        match self.part {
            Part::Slice => "window_of",
            Part::All => EXPANSION,
            Part::Start => "start_of",
            Part::End => "end_of",
        }
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(if self.part == Part::All {
            DataType::new_list(DataType::Int64, true)
        } else {
            DataType::Int64
        })
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let values = call.args[0].to_array(call.number_rows)?;
        let values = values.as_primitive::<Int64Type>();
        let windows = &windows_in(&call.args[1])?;
        let each = |function: fn(&Windows, i64) -> i64| {
            let results = values.iter().map(|value| value.map(|value| function(windows, value)));
            Arc::new(results.collect::<Int64Array>()) as ArrayRef
        };
        let all = |time: i64| {
            let slice = windows.slice_of(time);
            (slice..=windows.last_window(slice)).map(Some)
        };
        Ok(ColumnarValue::Array(match self.part {
            Part::Slice => each(Windows::slice_of),
            Part::Start => each(Windows::start),
            Part::End => each(Windows::end),
            Part::All => Arc::new(ListArray::from_iter_primitive::<Int64Type, _, _>(
                values.iter().map(|time| time.map(all)),
            )),
        }))
    }
}
