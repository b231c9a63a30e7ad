//! These kernels cast as PostgreSQL does. Numbers round, where Arrow would cut them off, and times
//! follow the query's zone, where Arrow would take UTC.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, ListArray, new_null_array};
use arrow::compute::concat;
use arrow::datatypes::{DataType, Date32Type, Float32Type, Float64Type, Time64MicrosecondType};
use bigdecimal::{BigDecimal, RoundingMode};
use reprise_model::names::quote;
use reprise_model::{Error, Result};

use super::calendar::{self, DAY};
use super::columns::{self, arrow_cast, map_to_micros, micros, texts, to_standard, values};
use super::decimal::{self, Decimal, Decimals, out_of_range};
use super::interval::{self, Intervals};
use super::time_text::{ParsedTime, read_time};
use super::{Interval, texts_of};
use crate::dialect::types::{Digits, Kind, NUMERIC, sql_name, standard, zone_of};

pub fn cast(column: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    if column.data_type() == to {
        return Ok(column.clone());
    } else if standard(to) != *to {
        return arrow_cast(&cast(column, &standard(to))?, to);
    }
    let column = &to_standard(column)?;
    let arguments = std::slice::from_ref(column);
    match (Kind::of(column.data_type()), Kind::of(to)) {
        (Kind::Null, _) => Ok(new_null_array(to, column.len())),
        (_, Kind::Text) => texts_of(column),
        (Kind::Text, _) => from_text(arguments, to),
        (Kind::Integer | Kind::Decimal, Kind::Integer | Kind::Decimal) => {
            let numbers = Decimals::new(column);
            decimal::map(arguments, to, |row| Ok(numbers.get(row)))
        }
        (Kind::Decimal, Kind::Float) => {
            let numbers = Decimals::new(column);
            let nearest = |row: usize| Ok(numbers.get(row).to_f64());
            cast(&columns::map::<Float64Type>(arguments, &DataType::Float64, nearest)?, to)
        }
        (Kind::Float, number) if number.is_number() => from_float(column, to),
        (Kind::Date, Kind::Timestamp | Kind::Instant) => {
            let days = values::<Date32Type>(column);
            let zone = zone_of(to)?;
            let midnight = |row: usize| i64::from(days[row]).saturating_mul(DAY);
            map_to_micros(arguments, to, |row| calendar::instant(&zone, midnight(row)))
        }
        (Kind::Timestamp, Kind::Instant) => {
            let times = micros(column);
            let zone = zone_of(to)?;
            map_to_micros(arguments, to, |row| calendar::instant(&zone, times[row]))
        }
        (Kind::Timestamp | Kind::Instant, Kind::Date | Kind::Timestamp | Kind::Time) => {
            let times = micros(column);
            let zone = zone_of(column.data_type())?;
            from_wall_clocks(arguments, to, |row| Ok(calendar::wall_clock(&zone, times[row])))
        }
        (Kind::Time, Kind::Interval) => {
            let times = values::<Time64MicrosecondType>(column);
            interval::map(arguments, |row| Interval::new(0, 0, times[row].into()))
        }
        (Kind::Interval, Kind::Time) => {
            let intervals = Intervals::new(column);
            from_wall_clocks(arguments, to, |row| Ok(intervals.get(row).micros))
        }
        _ if let (Some(lists), DataType::List(item)) = (column.as_list_opt::<i32>(), to) => {
            let items = cast(lists.values(), item.data_type())?;
            let offsets = lists.offsets().clone();
            let nulls = lists.nulls().cloned();
            Ok(Arc::new(
                ListArray::try_new(item.clone(), offsets, items, nulls).map_err(Error::invalid)?,
            ))
        }
        _ => arrow_cast(column, to),
    }
}

/// Casts a column, and gives NULL for each value that cannot be cast. It halves a column that fails
/// until the rows that fail stand alone.
pub fn try_cast(column: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    match cast(column, to) {
        Err(_) if column.len() <= 1 => Ok(new_null_array(to, column.len())),
        Err(_) => {
            let half = column.len() / 2;
            let first = try_cast(&column.slice(0, half), to)?;
            let second = try_cast(&column.slice(half, column.len() - half), to)?;
            concat(&[&first, &second]).map_err(Error::bug)
        }
        converted => converted,
    }
}

/// Builds a column of dates, of timestamps or of times of day.
pub fn from_wall_clocks(
    arguments: &[ArrayRef],
    to: &DataType,
    mut wall_clock: impl FnMut(usize) -> Result<i64>,
) -> Result<ArrayRef> {
    match Kind::of(to) {
        Kind::Date => columns::map::<Date32Type>(arguments, to, |row| {
            calendar::checked_day(wall_clock(row)?.div_euclid(DAY))
        }),
        Kind::Time => columns::map::<Time64MicrosecondType>(arguments, to, |row| {
            Ok(wall_clock(row)?.rem_euclid(DAY))
        }),
        _ => map_to_micros(arguments, to, |row| calendar::checked(wall_clock(row)?)),
    }
}

fn from_float(column: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    let digits = if *column.data_type() == DataType::Float32 { f32::DIGITS } else { f64::DIGITS };
    let arguments = &[arrow_cast(column, &DataType::Float64)?];
    let numbers = values::<Float64Type>(&arguments[0]);
    match (Kind::of(to), to) {
        (_, DataType::Float64) => Ok(arguments[0].clone()),
        (_, DataType::Float32) => columns::map::<Float32Type>(arguments, to, |row| {
            let narrow = numbers[row] as f32;
            let overflows = narrow.is_infinite() && numbers[row].is_finite();
            if overflows {
                Err(out_of_range(format!("{:e}", numbers[row]), to))
            } else {
                Ok(narrow)
            }
        }),
        (kind, _) => decimal::map(arguments, to, |row| match numbers[row] {
            number if !number.is_finite() => Err(out_of_range(number, to)),
            number if kind == Kind::Integer => {
                Ok(Decimal::new(number.round_ties_even() as i128, 0))
            }
            number => for_type(&float_digits(number, digits)?, to),
        }),
    }
}

/// Rounds a floating-point number to the significant digits that its type is sure of.
pub fn float_digits(number: f64, digits: u32) -> Result<BigDecimal> {
    let places = digits as usize - 1;
    Ok(Decimal::parse_big(&format!("{number:.places$e}"))?.normalized())
}

fn for_type(number: &BigDecimal, to: &DataType) -> Result<Decimal> {
    if *to == NUMERIC {
        return Decimal::from_big_if_significant(number);
    }
    Decimal::from_big(&number.with_scale_round(Digits::of(to).places.into(), RoundingMode::HalfUp))
}

fn from_text(arguments: &[ArrayRef], to: &DataType) -> Result<ArrayRef> {
    let texts = texts(&arguments[0]);
    let misfit =
        |text: &str| Error::invalid(format!("{} cannot be cast to {}", quote(text), sql_name(to)));
    match (Kind::of(to), to) {
        (Kind::Bool, _) => {
            let read = |text: &str| read_bool(text).ok_or_else(|| misfit(text));
            let values = texts.iter().map(|text| text.map(read).transpose());
            Ok(Arc::new(values.collect::<Result<BooleanArray>>()?))
        }
        (Kind::Integer, _) => decimal::map_to_whole(arguments, to, &mut |row| {
            texts.value(row).trim().parse().map_err(|_| misfit(texts.value(row)))
        }),
        (Kind::Decimal, _) => {
            decimal::map(arguments, to, |row| match Decimal::parse_short(texts.value(row)) {
                Some(number) => Ok(number),
                None => for_type(&Decimal::parse_big(texts.value(row))?, to),
            })
        }
        (_, DataType::Float32) => columns::map::<Float32Type>(arguments, to, |row| {
            texts.value(row).trim().parse().map_err(|_| misfit(texts.value(row)))
        }),
        (_, DataType::Float64) => columns::map::<Float64Type>(arguments, to, |row| {
            texts.value(row).trim().parse().map_err(|_| misfit(texts.value(row)))
        }),
        (Kind::Date, _) => {
            from_wall_clocks(arguments, to, |row| Ok(ParsedTime::read(texts.value(row))?.midnight))
        }
        (Kind::Timestamp, _) => {
            from_wall_clocks(arguments, to, |row| ParsedTime::read(texts.value(row))?.wall_clock())
        }
        (Kind::Instant, _) => {
            let zone = zone_of(to)?;
            map_to_micros(arguments, to, |row| ParsedTime::read(texts.value(row))?.instant(&zone))
        }
        (Kind::Time, _) => {
            columns::map::<Time64MicrosecondType>(arguments, to, |row| read_time(texts.value(row)))
        }
        (Kind::Interval, _) => {
            interval::map(arguments, |row| Interval::parse(texts.value(row), None))
        }
        (_, DataType::Binary) if texts.iter().flatten().any(|text| text.contains('\\')) => {
            Err(Error::invalid("not supported: a backslash in BYTEA. Use decode(text, 'hex')"))
        }
        _ => arrow_cast(&arguments[0], to),
    }
}

fn read_bool(text: &str) -> Option<bool> {
    let text = text.trim().to_lowercase();
    let begins = |words: [&str; 4]| words.iter().any(|word| word.starts_with(&text));
    match (begins(["true", "yes", "on", "1"]), begins(["false", "no", "off", "0"])) {
        (is_true, is_false) if is_true != is_false => Some(is_true),
        _ => None,
    }
}
