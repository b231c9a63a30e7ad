//! These kernels do arithmetic on dates and times, and move them between zones and into bins.

use std::sync::Arc;

use arrow::array::{ArrayRef, ListArray, TimestampMicrosecondArray};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::{DataType, Date32Type, Field, Int32Type, Int64Type, Time64MicrosecondType};
use chrono::{Datelike, Months};
use reprise_model::{Error, Result, Zone};

use super::calendar::{self, DAY, SECOND, SECONDS_TO_2000};
use super::cast::from_wall_clocks;
use super::columns::{self, CachedParser, map_to_micros, micros, values};
use super::interval::{self, Intervals};
use super::{Arithmetic, Interval};
use crate::dialect::types::{Kind, zone_of};
use crate::window::{Length, Windows};

/// This is the most times in the series of one batch of rows, which keeps them within 80 MB.
const MOST_SERIES_TIMES: usize = 10_000_000;

pub fn arithmetic(operator: Arithmetic, sides: &[ArrayRef], result: &DataType) -> Result<ArrayRef> {
    let left = &sides[0];
    let right = &sides[1];
    let sign = if operator == Arithmetic::Add { 1 } else { -1 };
    match (Kind::of(left.data_type()), Kind::of(right.data_type())) {
        (Kind::Date, Kind::Integer) => {
            let dates = values::<Date32Type>(left);
            let days = values::<Int64Type>(right);
            columns::map::<Date32Type>(sides, result, |row| {
                let days = days[row].saturating_mul(sign);
                calendar::checked_day(days.saturating_add(dates[row].into()))
            })
        }
        (Kind::Date, _) => {
            let ends = values::<Date32Type>(left);
            let starts = values::<Date32Type>(right);
            columns::map::<Int32Type>(sides, result, |row| {
                ends[row].checked_sub(starts[row]).ok_or_else(calendar::out_of_range)
            })
        }
        (Kind::Time, _) => {
            let times = values::<Time64MicrosecondType>(left);
            let lengths = Intervals::new(right);
            from_wall_clocks(sides, result, |row| Ok(times[row] + sign * lengths.get(row).micros))
        }
        (_, Kind::Interval) => {
            let times = micros(left);
            let lengths = Intervals::new(right);
            let zone = zone_of(result)?;
            map_to_micros(sides, result, |row| {
                let length =
                    if sign > 0 { lengths.get(row) } else { lengths.get(row).negated()? };
                shift(&zone, times[row], length)
            })
        }
        _ => {
            let ends = micros(left);
            let starts = micros(right);
            let elapsed = |row: usize| i128::from(ends[row]) - i128::from(starts[row]);
            interval::map(sides, |row| Interval::of_elapsed(elapsed(row)))
        }
    }
}

/// Turns instants into a zone's wall clocks, or its wall clocks into instants.
pub fn at_zone(arguments: &[ArrayRef], result: &DataType) -> Result<ArrayRef> {
    let times = micros(&arguments[0]);
    let convert = |zone: &Zone, row: usize| match Kind::of(result) {
        Kind::Instant => calendar::instant(zone, times[row]),
        _ => calendar::checked(calendar::wall_clock(zone, times[row])),
    };
    if Kind::of(arguments[1].data_type()) == Kind::Interval {
        let offsets = Intervals::new(&arguments[1]);
        return map_to_micros(arguments, result, |row| match offsets.get(row) {
            Interval { months: 0, days: 0, micros } => convert(&calendar::fixed_zone(micros)?, row),
            _ => Err(Error::invalid("the offset of a time zone has no months or days")),
        });
    }
    let mut zones = CachedParser::new(&arguments[1], calendar::zone_named);
    map_to_micros(arguments, result, |row| convert(zones.get(row)?, row))
}

/// Rounds times to a multiple of `length`. A half goes away from the year 2000.
pub fn round(arguments: &[ArrayRef], length: i64) -> Result<ArrayRef> {
    let times = micros(&arguments[0]);
    map_to_micros(arguments, arguments[0].data_type(), |row| {
        let is_earlier = times[row] < SECONDS_TO_2000 * SECOND;
        let later = calendar::checked(times[row])? + length / 2 - i64::from(is_earlier);
        Ok(later - later.rem_euclid(length))
    })
}

pub fn bin(arguments: &[ArrayRef], result: &DataType) -> Result<ArrayRef> {
    let strides = Intervals::new(&arguments[0]);
    let times = micros(&arguments[1]);
    let origins = arguments.get(2).map(micros);
    let zone = zone_of(result)?;
    map_to_micros(arguments, result, |row| {
        let stride = strides.get(row);
        let time = calendar::checked(times[row])?;
        let length = Length::of(stride.into())?;
        if !length.is_positive() {
            return Err(Error::invalid("the stride of date_bin must be more than zero"));
        }
        let Some(origin) = origins.map(|origins| origins[row]) else {
            let windows = Windows::hopping(length, length, 0, &zone)?;
            return Ok(windows.start(windows.slice_of(time)));
        };
        match length {
            Length::Micros(length) => {
                Ok(time - (time - calendar::checked(origin)?).rem_euclid(length))
            }
            Length::Months(length) => month_bin(&zone, time, origin, length),
        }
    })
}

fn month_bin(zone: &Zone, time: i64, origin: i64, length: i64) -> Result<i64> {
    let month_of = |time: i64| -> Result<i64> {
        let date = calendar::civil(calendar::wall_clock(zone, time))?;
        Ok(i64::from(date.year()) * 12 + i64::from(date.month0()))
    };
    let start = |bins: i64| shift(zone, origin, Interval::new((bins * length).into(), 0, 0)?);
    let bins = (month_of(time)? - month_of(origin)?).div_euclid(length);
    if start(bins)? <= time { start(bins) } else { start(bins - 1) }
}

/// Returns the difference of two wall clocks, in years, months and days.
pub fn age(arguments: &[ArrayRef]) -> Result<ArrayRef> {
    let ends = micros(&arguments[0]);
    let starts = micros(&arguments[1]);
    let zone = zone_of(arguments[0].data_type())?;
    interval::map(arguments, |row| {
        let later = calendar::wall_clock(&zone, ends[row].max(starts[row]));
        let earlier = calendar::wall_clock(&zone, ends[row].min(starts[row]));
        let from = calendar::civil(earlier)?;
        let to = calendar::civil(later)?;
        let mut months = (to.year() - from.year()) * 12 + to.month() as i32 - from.month() as i32;
        let mut days = to.day() as i32 - from.day() as i32;
        let mut micros = later.rem_euclid(DAY) - earlier.rem_euclid(DAY);
        if micros < 0 {
            micros += DAY;
            days -= 1;
        }
        while days < 0 {
            days += i32::from(from.num_days_in_month());
            months -= 1;
        }
        let age = Interval { months, days, micros };
        if ends[row] < starts[row] { age.negated() } else { Ok(age) }
    })
}

pub fn make_date(arguments: &[ArrayRef]) -> Result<ArrayRef> {
    let [years, months, days] = [0, 1, 2].map(|index| values::<Int64Type>(&arguments[index]));
    from_wall_clocks(arguments, &DataType::Date32, |row| {
        calendar::date(years[row], months[row], days[row]).map(calendar::midnight)
    })
}

/// Computes `generate_series` of times. Each time is the one before it plus the step, so a series
/// of months from 31 January stays on the 29th.
pub fn series(arguments: &[ArrayRef]) -> Result<ArrayRef> {
    let starts = micros(&arguments[0]);
    let ends = micros(&arguments[1]);
    let steps = Intervals::new(&arguments[2]);
    let data_type = arguments[0].data_type();
    let zone = zone_of(data_type)?;
    let nulls = columns::nulls_of(arguments);
    let mut times = Vec::new();
    let mut lengths = vec![0; starts.len()];
    for row in (0..starts.len()).filter(|row| nulls.as_ref().is_none_or(|it| it.is_valid(*row))) {
        let step = steps.get(row);
        let mut time = starts[row];
        if step.span() == 0 {
            return Err(Error::invalid("the step of generate_series cannot be zero"));
        }
        while if step.span() > 0 { time <= ends[row] } else { time >= ends[row] } {
            if times.len() == MOST_SERIES_TIMES {
                return Err(Error::too_large(format!(
                    "generate_series gives at most {MOST_SERIES_TIMES} times. Choose a longer step"
                )));
            }
            times.push(time);
            lengths[row] += 1;
            time = shift(&zone, time, step)?;
        }
    }
    let times = TimestampMicrosecondArray::from(times).with_data_type(data_type.clone());
    let item = Arc::new(Field::new_list_field(data_type.clone(), true));
    Ok(Arc::new(ListArray::new(item, OffsetBuffer::from_lengths(lengths), Arc::new(times), nulls)))
}

/// Adds an interval to a time. Months and days move the wall clock, and the rest is time that
/// passes.
fn shift(zone: &Zone, mut time: i64, by: Interval) -> Result<i64> {
    if by.months != 0 {
        let start = calendar::civil(calendar::wall_clock(zone, time))?;
        let months = Months::new(by.months.unsigned_abs());
        let end = match by.months {
            0.. => start.checked_add_months(months),
            _ => start.checked_sub_months(months),
        };
        time = calendar::instant(
            zone,
            end.ok_or_else(calendar::out_of_range)?.and_utc().timestamp_micros(),
        )?;
    }
    if by.days != 0 {
        let days = i64::from(by.days).saturating_mul(DAY);
        time = calendar::instant(zone, calendar::wall_clock(zone, time).saturating_add(days))?;
    }
    calendar::checked(time.saturating_add(by.micros))
}
