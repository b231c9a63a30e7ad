//! This module casts values to text, and writes them as PostgreSQL does.

use std::fmt::LowerExp;

use arrow::array::ArrayRef;
use arrow::datatypes::{DataType, Float32Type, Float64Type, Time64MicrosecondType};
use reprise_model::{Error, Result};

use super::calendar;
use super::columns::{arrow_cast, map_to_text, micros, to_standard, values};
use super::decimal::Decimals;
use super::interval::Intervals;
use super::time_text::{clock_text, offset_text, timestamp_text};
use crate::dialect::types::{Kind, sql_name, zone_of};

pub fn texts_of(column: &ArrayRef) -> Result<ArrayRef> {
    let column = &to_standard(column)?;
    let arguments = std::slice::from_ref(column);
    match (Kind::of(column.data_type()), column.data_type()) {
        (Kind::Decimal, _) => {
            let numbers = Decimals::new(column);
            map_to_text(arguments, |row| Ok(numbers.shown(row).to_string()))
        }
        (_, DataType::Float32) => {
            let numbers = values::<Float32Type>(column);
            map_to_text(arguments, |row| Ok(float_text(numbers[row], f32::DIGITS)))
        }
        (_, DataType::Float64) => {
            let numbers = values::<Float64Type>(column);
            map_to_text(arguments, |row| Ok(float_text(numbers[row], f64::DIGITS)))
        }
        (Kind::Timestamp, _) => map_to_text(arguments, |row| timestamp_text(micros(column)[row])),
        (Kind::Instant, data_type) => {
            let zone = zone_of(data_type)?;
            let instants = micros(column);
            map_to_text(arguments, |row| {
                let offset = calendar::offset(&zone, instants[row]);
                Ok(timestamp_text(instants[row] + offset)? + &offset_text(offset))
            })
        }
        (Kind::Time, _) => {
            let times = values::<Time64MicrosecondType>(column);
            map_to_text(arguments, |row| Ok(clock_text(times[row])))
        }
        (Kind::Interval, _) => {
            let intervals = Intervals::new(column);
            map_to_text(arguments, |row| Ok(intervals.get(row).to_string()))
        }
        (_, nested) if nested.is_nested() => Err(Error::invalid(format!(
            "not supported: a cast of {} to text. For a list, use array_to_string",
            sql_name(nested)
        ))),
        _ => arrow_cast(column, &DataType::Utf8),
    }
}

/// Writes the shortest digits that give the number back. A number beyond the type's own digits gets
/// an exponent.
fn float_text<T: LowerExp + ToString>(number: T, digits: u32) -> String {
    let scientific = format!("{number:e}");
    let Some((mantissa, exponent)) = scientific.split_once('e') else {
        return scientific.replace("inf", "Infinity");
    };
    match exponent.parse::<i32>() {
        Ok(exponent) if exponent < -4 || exponent >= digits as i32 => {
            format!("{mantissa}e{exponent:+03}")
        }
        _ => number.to_string(),
    }
}
