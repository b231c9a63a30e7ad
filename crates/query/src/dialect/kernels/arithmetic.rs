//! These kernels compute `+`, `-`, `*`, `/`, `%` and rounding. Nothing wraps: a result that does
//! not fit is an error.

use arrow::array::ArrayRef;
use arrow::compute::kernels::numeric;
use arrow::datatypes::{DataType, Float64Type, Int64Type, i256};
use arrow::error::ArrowError;
use reprise_model::{Error, Result};

use super::columns::{self, values};
use super::decimal::{self, Decimal, Decimals, Rounding, division_by_zero};
use super::{Arithmetic, cast, interval, times};
use crate::dialect::types::{Kind, MOST_DIGITS, MOST_PLACES, NUMERIC, sql_name};

impl Arithmetic {
    pub(super) fn evaluate(self, sides: &[ArrayRef], result: &DataType) -> Result<ArrayRef> {
        match (Kind::of(sides[0].data_type()), Kind::of(result)) {
            (Kind::Integer, Kind::Integer) => self.of_integers(sides),
            (_, Kind::Decimal) => self.of_decimals(sides, result),
            (_, Kind::Float) => self.of_floats(sides, result),
            (Kind::Interval, _) => interval::arithmetic(self, sides),
            _ => times::arithmetic(self, sides, result),
        }
    }

    fn of_integers(self, sides: &[ArrayRef]) -> Result<ArrayRef> {
        let kernel = match self {
            Self::Add => numeric::add,
            Self::Subtract => numeric::sub,
            Self::Multiply => numeric::mul,
            Self::Divide | Self::WholeQuotient => numeric::div,
            Self::Modulo => numeric::rem,
        };
        kernel(&sides[0], &sides[1]).map_err(|error| overflow(error, sides[0].data_type()))
    }

    fn of_decimals(self, sides: &[ArrayRef], result: &DataType) -> Result<ArrayRef> {
        let left = Decimals::new(&sides[0]);
        let right = Decimals::new(&sides[1]);
        let has_quotient = sides.iter().any(|side| *side.data_type() == NUMERIC);
        decimal::map(sides, result, |row| match self {
            Self::Add => left.get(row).aligned(right.get(row), i256::checked_add),
            Self::Subtract => left.get(row).aligned(right.get(row), i256::checked_sub),
            // A product may lose the last places of a quotient, but no digit of an exact number.
            Self::Multiply if *result == NUMERIC && !has_quotient => {
                let product = left.get(row).to_big() * right.get(row).to_big();
                Decimal::from_big_if_significant(&product)
            }
            Self::Multiply => left.shown(row).multiply(right.shown(row)),
            Self::Divide => left.shown(row).divide(right.shown(row)),
            _ if right.get(row).units == i256::ZERO => Err(division_by_zero()),
            Self::Modulo => left.shown(row).aligned(right.shown(row), i256::checked_rem),
            Self::WholeQuotient => {
                let quotient = left.shown(row).aligned(right.shown(row), i256::checked_div)?;
                Ok(Decimal { scale: 0, ..quotient })
            }
        })
    }

    fn of_floats(self, sides: &[ArrayRef], result: &DataType) -> Result<ArrayRef> {
        let left = values::<Float64Type>(&sides[0]);
        let right = values::<Float64Type>(&sides[1]);
        let results = columns::map::<Float64Type>(sides, &DataType::Float64, |row| {
            let left = left[row];
            let right = right[row];
            let value = match self {
                Self::Add => left + right,
                Self::Subtract => left - right,
                Self::Multiply => left * right,
                _ if right == 0.0 && !left.is_nan() => return Err(division_by_zero()),
                Self::Divide => left / right,
                Self::WholeQuotient => (left / right).trunc(),
                Self::Modulo => left % right,
            };
            finite_if(left.is_finite() && right.is_finite(), value)
        })?;
        cast::cast(&results, result)
    }
}

/// Refuses an infinite result that came from finite numbers.
pub fn finite_if(should_be_finite: bool, value: f64) -> Result<f64> {
    if should_be_finite && value.is_infinite() {
        return Err(Error::invalid("the result is out of range for DOUBLE"));
    }
    Ok(value)
}

fn overflow(error: ArrowError, data_type: &DataType) -> Error {
    match error {
        ArrowError::DivideByZero => division_by_zero(),
        ArrowError::ArithmeticOverflow(what) => {
            let wider = if *data_type == DataType::Int64 { "DECIMAL(38, 0)" } else { "BIGINT" };
            Error::invalid(format!(
                "{} would overflow {}. Cast one side to {wider}",
                what.rsplit(": ").next().unwrap_or_default(),
                sql_name(data_type)
            ))
        }
        other => Error::bug(other),
    }
}

pub fn negate(column: &ArrayRef) -> Result<ArrayRef> {
    numeric::neg(column).map_err(|error| overflow(error, column.data_type()))
}

pub fn round(arguments: &[ArrayRef], rounding: Rounding, result: &DataType) -> Result<ArrayRef> {
    if result.is_floating() {
        let numbers = values::<Float64Type>(&arguments[0]);
        let round = match rounding {
            Rounding::Nearest => f64::round_ties_even,
            Rounding::TowardZero => f64::trunc,
            Rounding::Floor => f64::floor,
            Rounding::Ceiling => f64::ceil,
        };
        return columns::map::<Float64Type>(arguments, result, |row| Ok(round(numbers[row])));
    }
    let numbers = Decimals::new(&arguments[0]);
    let places = values::<Int64Type>(&arguments[1]);
    decimal::map(arguments, result, |row| {
        let number = numbers.get(row);
        let places = places[row].clamp((-MOST_DIGITS).into(), MOST_PLACES.into()) as i32;
        let rounded = number.rescale(places.min(number.scale), rounding)?;
        rounded.rescale(rounded.scale.max(0), rounding)
    })
}
