//! An interval is months, days and microseconds, kept apart because months and days vary in length.
//!
//! Intervals are compared by their [`Interval::span`], in which a month has 30 days of 24 hours.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, IntervalMonthDayNanoArray};
use arrow::datatypes::{
    DataType, Float64Type, Int64Type, IntervalMonthDayNano, IntervalMonthDayNanoType,
};
use reprise_model::{Error, Result};
use serde::{Deserialize, Serialize};

use super::Arithmetic;
use super::calendar::{DAY, SECOND};
use super::columns::{self, values};
use super::decimal::{Decimals, division_by_zero};
use crate::dialect::types::INTERVAL;

pub const DAYS_IN_MONTH: i64 = 30;
/// Arrow counts an interval's time in nanoseconds, which reach 292 years.
const MOST_MICROS: i128 = (i64::MAX / 1000) as i128;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Interval {
    pub months: i32,
    pub days: i32,
    pub micros: i64,
}

pub fn out_of_range() -> Error {
    Error::invalid(
        "an interval is out of range. Its hours reach 292 years, so give a longer one in days",
    )
}

impl From<IntervalMonthDayNano> for Interval {
    fn from(interval: IntervalMonthDayNano) -> Self {
        Self { months: interval.months, days: interval.days, micros: interval.nanoseconds / 1000 }
    }
}

impl From<Interval> for IntervalMonthDayNano {
    fn from(interval: Interval) -> Self {
        Self::new(interval.months, interval.days, interval.micros * 1000)
    }
}

impl Interval {
    pub fn new(months: i128, days: i128, micros: i128) -> Result<Self> {
        match (months.try_into(), days.try_into()) {
            (Ok(months), Ok(days)) if micros.unsigned_abs() <= MOST_MICROS as u128 => {
                Ok(Self { months, days, micros: micros as i64 })
            }
            _ => Err(out_of_range()),
        }
    }

    /// Returns the time between two points, in days of 24 hours and a rest.
    pub fn of_elapsed(micros: i128) -> Result<Self> {
        Self::new(0, micros / i128::from(DAY), micros % i128::from(DAY))
    }

    pub fn parts(self) -> [i128; 3] {
        [self.months.into(), self.days.into(), self.micros.into()]
    }

    pub fn span(self) -> i128 {
        let [months, days, micros] = self.parts();
        (months * i128::from(DAYS_IN_MONTH) + days) * i128::from(DAY) + micros
    }

    pub fn negated(self) -> Result<Self> {
        Self::default().plus(self, -1)
    }

    fn plus(self, other: Self, sign: i128) -> Result<Self> {
        let own = self.parts();
        let other = other.parts();
        Self::new(own[0] + sign * other[0], own[1] + sign * other[1], own[2] + sign * other[2])
    }

    /// Scales each part. A fraction of a month becomes days, and a fraction of a day becomes time.
    fn scaled(parts: [i128; 3], scale: impl Fn(f64) -> f64) -> Result<Self> {
        let [months, days, micros] = parts.map(|part| scale(part as f64));
        if !(months + days + micros).is_finite() {
            return Err(out_of_range());
        }
        let to_six_places = |number: f64| (number * 1e6).round_ties_even() / 1e6;
        let seconds_in_day = (DAY / SECOND) as f64;
        let days_of_months = to_six_places(months.fract() * DAYS_IN_MONTH as f64);
        let day_fractions = days.fract() + days_of_months - days_of_months.trunc();
        let seconds = to_six_places(day_fractions * seconds_in_day);
        let days_of_seconds = (seconds / seconds_in_day).trunc();
        let seconds = seconds - days_of_seconds * seconds_in_day;
        Self::new(
            months as i128,
            (days.trunc() + days_of_months.trunc() + days_of_seconds) as i128,
            (micros + seconds * SECOND as f64).round_ties_even() as i128,
        )
    }
}

/// This reads a column of intervals.
pub struct Intervals<'a>(&'a [IntervalMonthDayNano]);

impl<'a> Intervals<'a> {
    pub fn new(column: &'a ArrayRef) -> Self {
        Self(values::<IntervalMonthDayNanoType>(column))
    }

    pub fn get(&self, row: usize) -> Interval {
        self.0[row].into()
    }
}

pub fn map(
    arguments: &[ArrayRef],
    mut value: impl FnMut(usize) -> Result<Interval>,
) -> Result<ArrayRef> {
    columns::map::<IntervalMonthDayNanoType>(arguments, &INTERVAL, |row| Ok(value(row)?.into()))
}

pub fn arithmetic(operator: Arithmetic, sides: &[ArrayRef]) -> Result<ArrayRef> {
    let left = Intervals::new(&sides[0]);
    if *sides[1].data_type() == INTERVAL {
        let right = Intervals::new(&sides[1]);
        let sign = if operator == Arithmetic::Add { 1 } else { -1 };
        return map(sides, |row| left.get(row).plus(right.get(row), sign));
    }
    let factors = values::<Float64Type>(&sides[1]);
    map(sides, |row| match (operator, factors[row]) {
        (Arithmetic::Multiply, factor) => {
            Interval::scaled(left.get(row).parts(), |part| part * factor)
        }
        (_, 0.0) => Err(division_by_zero()),
        (_, divisor) => Interval::scaled(left.get(row).parts(), |part| part / divisor),
    })
}

/// Computes `greatest` or `least`. Of equal intervals, such as `1 day` and `24 hours`, the first
/// wins. The choice matters, because they differ where clocks change.
pub fn extreme(arguments: &[ArrayRef], is_greatest: bool) -> ArrayRef {
    let sign = if is_greatest { -1 } else { 1 };
    let winner = |row: usize| {
        let given = arguments.iter().filter(|argument| argument.is_valid(row));
        let intervals = given.map(|argument| Intervals::new(argument).get(row));
        intervals.min_by_key(|interval| sign * interval.span()).map(IntervalMonthDayNano::from)
    };
    Arc::new((0..arguments[0].len()).map(winner).collect::<IntervalMonthDayNanoArray>())
}

pub fn part(arguments: &[ArrayRef], part: usize) -> Result<ArrayRef> {
    let intervals = Intervals::new(&arguments[0]);
    let value = |row: usize| Ok(intervals.get(row).parts()[part] as i64);
    columns::map::<Int64Type>(arguments, &DataType::Int64, value)
}

pub fn of_sums(arguments: &[ArrayRef]) -> Result<ArrayRef> {
    let columns = [0, 1, 2, 3].map(|index| Decimals::new(&arguments[index]));
    map(arguments, |row| {
        let [months, days, micros, count] =
            columns.each_ref().map(|it| it.get(row).units.as_i128());
        if count != 1 {
            return Interval::scaled([months, days, micros], |part| part / count as f64);
        }
        // The hours of a great many rows can pass their limit, and then they count as days.
        Interval::new(months, days, micros)
            .or_else(|_| Interval::new(months, days, 0)?.plus(Interval::of_elapsed(micros)?, 1))
    })
}

/// This tells which parts of an interval are carried into the next larger one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Justify {
    Hours,
    Days,
    Both,
}

impl Justify {
    pub(super) fn evaluate(self, arguments: &[ArrayRef]) -> Result<ArrayRef> {
        let intervals = Intervals::new(&arguments[0]);
        let day = i128::from(DAY);
        let month = i128::from(DAYS_IN_MONTH);
        map(arguments, |row| {
            let interval = intervals.get(row);
            let [months, days, micros] = interval.parts();
            match self {
                Self::Hours => {
                    let total = days * day + micros;
                    Interval::new(months, total / day, total % day)
                }
                Self::Days => {
                    let total = months * month + days;
                    Interval::new(total / month, total % month, micros)
                }
                Self::Both => {
                    let days = interval.span() / day;
                    Interval::new(days / month, days % month, interval.span() % day)
                }
            }
        })
    }
}
