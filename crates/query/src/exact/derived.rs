//! Aggregates that are a function of sums and counts. Written so, they are exact in any order, and a
//! view can take a row out of them again.
//!
//! `approx_distinct` hashes each value to a cell: one of [`BUCKETS`], and a level that is half as
//! likely as the one before. The number of cells in use grows with the logarithm of the number of
//! values, and gives that number back to within about 1%.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int32Array, Int64Array};
use arrow::compute::kernels::arity::{binary, try_binary};
use arrow::compute::kernels::numeric::div;
use arrow::compute::{CastOptions, cast, cast_with_options};
use arrow::datatypes::{DataType, Decimal256Type, Float64Type, Int64Type, i256};
use arrow::error::ArrowError;
use datafusion::common::Result;
use datafusion::functions_aggregate::count::count_udaf;
use datafusion::logical_expr::expr::AggregateFunction;
use datafusion::logical_expr::planner::{ExprPlanner, PlannerResult, RawAggregateExpr};
use datafusion::logical_expr::{
    ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};

use super::exact_sum;

const BUCKETS: u64 = 8192;
const LEVELS: u64 = 52;
/// The decimal places that an average has beyond its values'.
const MEAN_PLACES: u8 = 4;

#[derive(Debug)]
pub struct DerivedAggregates;

impl ExprPlanner for DerivedAggregates {
    fn plan_aggregate(&self, call: RawAggregateExpr) -> Result<PlannerResult<RawAggregateExpr>> {
        let aggregate = |function, argument: Expr, distinct: bool| {
            let filter = call.filter.clone();
            Expr::AggregateFunction(AggregateFunction::new_udf(
                function,
                vec![argument],
                distinct,
                filter,
                Vec::new(),
                None,
            ))
        };
        Ok(PlannerResult::Planned(match (call.func.name(), &call.args[..]) {
            ("avg", [value]) => {
                let parts = [exact_sum(), count_udaf()];
                Part::Mean
                    .of(parts.map(|part| aggregate(part, value.clone(), call.distinct)).into())
            }
            ("approx_distinct", [value]) => {
                let cell = Part::Cell.of(vec![value.clone()]);
                Part::Estimate.of(vec![aggregate(count_udaf(), cell, true)])
            }
            _ => return Ok(PlannerResult::Original(call)),
        }))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Part {
    Mean,
    Cell,
    Estimate,
}

impl Part {
    fn function(self) -> ScalarUDF {
        let arguments = if self == Self::Mean { 2 } else { 1 };
        Function { part: self, signature: Signature::any(arguments, Volatility::Immutable) }.into()
    }

    fn of(self, arguments: Vec<Expr>) -> Expr {
        self.function().call(arguments)
    }
}

pub fn functions() -> [ScalarUDF; 3] {
    [Part::Mean, Part::Cell, Part::Estimate].map(Part::function)
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Function {
    part: Part,
    signature: Signature,
}

impl ScalarUDFImpl for Function {
    fn name(&self) -> &str {
        match self.part {
            Part::Mean => "mean_of",
            Part::Cell => "cell_of",
            Part::Estimate => "values_in_cells",
        }
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        Ok(match (self.part, &types[0]) {
            (Part::Cell, _) => DataType::Int32,
            (Part::Estimate, _) => DataType::Int64,
            (
                _,
                DataType::Decimal128(digits, scale @ 1..)
                | DataType::Decimal256(digits, scale @ 1..),
            ) => {
                // A sum has ten digits more than its values.
                let digits = (digits.saturating_sub(10).max(*scale as u8) + MEAN_PLACES).min(76);
                let scale = (scale + MEAN_PLACES as i8).min(digits as i8);
                if digits <= 38 {
                    DataType::Decimal128(digits, scale)
                } else {
                    DataType::Decimal256(digits, scale)
                }
            }
            (_, duration @ DataType::Duration(_)) => duration.clone(),
            _ => DataType::Float64,
        })
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let arguments = ColumnarValue::values_to_arrays(&call.args)?;
        Ok(ColumnarValue::Array(match self.part {
            Part::Mean => mean(&arguments[0], &arguments[1], call.return_type())?,
            Part::Cell => {
                let texts = cast(&arguments[0], &DataType::Utf8)?;
                Arc::new(
                    texts
                        .as_string::<i32>()
                        .iter()
                        .map(|text| text.map(cell))
                        .collect::<Int32Array>(),
                )
            }
            Part::Estimate => {
                let estimates: Int64Array =
                    arguments[0].as_primitive::<Int64Type>().unary(estimate);
                Arc::new(estimates)
            }
        }))
    }
}

/// A sum is NULL where its count is 0.
fn mean(sums: &ArrayRef, counts: &ArrayRef, result: &DataType) -> Result<ArrayRef, ArrowError> {
    let strict = CastOptions { safe: false, ..CastOptions::default() };
    match result {
        DataType::Decimal128(_, scale) | DataType::Decimal256(_, scale) => {
            let wide = DataType::Decimal256(76, *scale);
            let rounded = |sum: i256, count: i64| {
                let half = i256::from(count / 2) * sum.signum();
                (sum + half).checked_div(count.into()).ok_or(ArrowError::DivideByZero)
            };
            let sums = cast_with_options(sums, &wide, &strict)?;
            let means = try_binary::<_, _, _, Decimal256Type>(
                sums.as_primitive::<Decimal256Type>(),
                counts.as_primitive::<Int64Type>(),
                rounded,
            )?;
            cast_with_options(&means.with_data_type(wide), result, &strict)
        }
        DataType::Duration(_) => cast(&div(&cast(sums, &DataType::Int64)?, counts)?, result),
        _ => {
            let sums = cast(sums, &DataType::Float64)?;
            let divide = |sum: f64, count: i64| sum / count as f64;
            let means = binary::<_, _, _, Float64Type>(
                sums.as_primitive::<Float64Type>(),
                counts.as_primitive::<Int64Type>(),
                divide,
            )?;
            Ok(Arc::new(means))
        }
    }
}

fn cell(value: &str) -> i32 {
    let hash = xxhash_rust::xxh3::xxh3_64(value.as_bytes());
    let level = u64::from((hash / BUCKETS).trailing_zeros()).min(LEVELS - 1);
    (level * BUCKETS + hash % BUCKETS) as i32
}

/// The number of values that are expected to fill so many cells, by Newton's method.
fn estimate(cells: i64) -> i64 {
    let (buckets, mut values) = (BUCKETS as f64, cells as f64);
    for _ in 0..200 {
        let (mut filled, mut slope) = (0.0, 0.0);
        for level in 0..LEVELS {
            let chance = 1.0 / (buckets * (2u64 << level) as f64);
            let hit = -(-values * chance).exp_m1();
            filled += buckets * hit;
            slope += buckets * chance * (1.0 - hit);
        }
        let step = (cells as f64 - filled) / slope;
        values += step;
        if step < 0.01 {
            break;
        }
    }
    values.round() as i64
}
