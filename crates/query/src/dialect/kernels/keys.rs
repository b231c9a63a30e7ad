//! These kernels make keys that stand in for values whose bits do not compare as SQL compares them.
//!
//! `-0.0` equals `0`, all NaNs are equal and above every number, and `1 day` equals `24 hours`.

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::{DataType, Decimal128Type, Decimal256Type, Float64Type, Int64Type, i256};
use reprise_model::{Error, Result};

use super::Interval;
use super::columns::{self, arrow_cast, values};
use super::interval::{self, Intervals};

fn canonical(number: f64) -> f64 {
    if number.is_nan() { f64::NAN } else { number + 0.0 }
}

/// Turns a float's bits into a whole number of the same order, and back again.
fn flip_negative(bits: i64) -> i64 {
    if bits < 0 { bits ^ i64::MAX } else { bits }
}

pub fn comparable(arguments: &[ArrayRef], result: &DataType) -> Result<ArrayRef> {
    if result.is_floating() {
        let wide = arrow_cast(&arguments[0], &DataType::Float64)?;
        let numbers = values::<Float64Type>(&wide);
        let value = |row: usize| Ok(canonical(numbers[row]));
        return arrow_cast(
            &columns::map::<Float64Type>(arguments, &DataType::Float64, value)?,
            result,
        );
    }
    let intervals = Intervals::new(&arguments[0]);
    columns::map::<Decimal128Type>(arguments, result, |row| Ok(intervals.get(row).span()))
}

/// Returns keys that sort as their values do, and from which the values can be restored. An
/// interval's key is its span, with its months and days in the lowest bits.
pub fn sortable(arguments: &[ArrayRef], result: &DataType) -> Result<ArrayRef> {
    if result.is_integer() {
        let wide = arrow_cast(&arguments[0], &DataType::Float64)?;
        let numbers = values::<Float64Type>(&wide);
        return columns::map::<Int64Type>(arguments, result, |row| {
            let number = if numbers[row].is_nan() { f64::NAN } else { numbers[row] };
            Ok(flip_negative(number.to_bits() as i64))
        });
    }
    let intervals = Intervals::new(&arguments[0]);
    columns::map::<Decimal256Type>(arguments, result, |row| {
        let interval = intervals.get(row);
        let calendar = u128::from(interval.months as u32) << 32 | u128::from(interval.days as u32);
        Ok(i256::from_parts(calendar, interval.span()))
    })
}

pub fn from_sortable(arguments: &[ArrayRef], result: &DataType) -> Result<ArrayRef> {
    if result.is_floating() {
        let keys = values::<Int64Type>(&arguments[0]);
        let value = |row: usize| Ok(f64::from_bits(flip_negative(keys[row]) as u64));
        return arrow_cast(
            &columns::map::<Float64Type>(arguments, &DataType::Float64, value)?,
            result,
        );
    }
    let keys = values::<Decimal256Type>(&arguments[0]);
    interval::map(arguments, |row| {
        let (calendar, span) = keys[row].to_parts();
        let whole_days =
            Interval { months: (calendar >> 32) as i32, days: calendar as i32, micros: 0 };
        Ok(Interval { micros: (span - whole_days.span()) as i64, ..whole_days })
    })
}

pub fn only_row(arguments: &[ArrayRef]) -> Result<ArrayRef> {
    if arguments[1].as_primitive::<Int64Type>().iter().flatten().any(|rows| rows > 1) {
        return Err(Error::invalid("a subquery that stands for one value gave more than one row"));
    }
    Ok(arguments[0].clone())
}
