//! These kernels compute `extract` and `date_trunc`, which work on the fields of a time or an
//! interval.

use arrow::array::ArrayRef;
use arrow::datatypes::{DataType, Float64Type};
use chrono::{Datelike, NaiveDate};
use reprise_model::names::quote;
use reprise_model::{Error, Result, Zone};
use serde::{Deserialize, Serialize};

use super::Interval;
use super::calendar::{self, DAY, HOUR, MINUTE, SECOND};
use super::columns::{self, CachedParser, map_to_micros, micros};
use super::decimal::{self, Decimal};
use super::interval::{self, DAYS_IN_MONTH, Intervals};
use crate::dialect::types::{Kind, sql_name, zone_of};

/// This is the Julian day of 1 January 1970.
pub const JULIAN_1970: i64 = 2_440_588;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Field {
    Millennium,
    Century,
    Decade,
    Year,
    IsoYear,
    Quarter,
    Month,
    Week,
    Day,
    DayOfWeek,
    IsoDayOfWeek,
    DayOfYear,
    Julian,
    Hour,
    Minute,
    Second,
    Millisecond,
    Microsecond,
    Nanosecond,
    Epoch,
    Offset,
    OffsetHour,
    OffsetMinute,
}

impl Field {
    pub fn named(name: &str) -> Result<Self> {
        Ok(match name.trim().to_lowercase().as_str() {
            "millennium" | "millennia" | "millenniums" | "mil" | "mils" => Self::Millennium,
            "century" | "centuries" | "cent" | "c" => Self::Century,
            "decade" | "decades" | "dec" | "decs" => Self::Decade,
            "year" | "years" | "yr" | "yrs" | "y" => Self::Year,
            "isoyear" => Self::IsoYear,
            "quarter" | "quarters" | "qtr" => Self::Quarter,
            "month" | "months" | "mon" | "mons" => Self::Month,
            "week" | "weeks" | "w" => Self::Week,
            "day" | "days" | "d" => Self::Day,
            "dow" => Self::DayOfWeek,
            "isodow" => Self::IsoDayOfWeek,
            "doy" => Self::DayOfYear,
            "julian" => Self::Julian,
            "hour" | "hours" | "hr" | "hrs" | "h" => Self::Hour,
            "minute" | "minutes" | "min" | "mins" | "m" => Self::Minute,
            "second" | "seconds" | "sec" | "secs" | "s" => Self::Second,
            "millisecond" | "milliseconds" | "msec" | "msecs" | "ms" => Self::Millisecond,
            "microsecond" | "microseconds" | "usec" | "usecs" | "us" => Self::Microsecond,
            "nanosecond" | "nanoseconds" => Self::Nanosecond,
            "epoch" => Self::Epoch,
            "timezone" => Self::Offset,
            "timezone_hour" => Self::OffsetHour,
            "timezone_minute" => Self::OffsetMinute,
            _ => {
                return Err(Error::invalid(format!(
                    "{} is not a unit of time, such as year, week, day, hour or epoch",
                    quote(name)
                )));
            }
        })
    }

    /// Returns how many decimal places the field's values have.
    pub fn places(self) -> i32 {
        match self {
            Self::Second | Self::Epoch => 6,
            Self::Millisecond => 3,
            _ => 0,
        }
    }

    fn misfit(self, data_type: &DataType) -> Error {
        let name = format!("{self:?}").to_lowercase();
        Error::invalid(format!("not supported: the unit {name} for {}", sql_name(data_type)))
    }

    /// Returns the length of a unit that is less than a day.
    fn length(self) -> Option<i64> {
        match self {
            Self::Hour => Some(HOUR),
            Self::Minute => Some(MINUTE),
            Self::Second => Some(SECOND),
            Self::Millisecond => Some(1000),
            Self::Microsecond => Some(1),
            _ => None,
        }
    }

    /// Returns the length of a unit that is whole months.
    fn months(self) -> Option<i32> {
        match self {
            Self::Millennium => Some(12_000),
            Self::Century => Some(1200),
            Self::Decade => Some(120),
            Self::Year => Some(12),
            Self::Quarter => Some(3),
            Self::Month => Some(1),
            _ => None,
        }
    }

    pub(super) fn extract(self, arguments: &[ArrayRef], result: &DataType) -> Result<ArrayRef> {
        let data_type = arguments[0].data_type();
        let intervals =
            (Kind::of(data_type) == Kind::Interval).then(|| Intervals::new(&arguments[0]));
        let zone = zone_of(data_type)?;
        let units = |row: usize| {
            let units = match &intervals {
                Some(intervals) => self.of_interval(intervals.get(row)),
                None => self.of_time(&zone, micros(&arguments[0])[row])?.map(i128::from),
            };
            units.ok_or_else(|| self.misfit(data_type))
        };
        if *result != DataType::Float64 {
            return decimal::map(arguments, result, |row| {
                Ok(Decimal::new(units(row)?, self.places()))
            });
        }
        columns::map::<Float64Type>(arguments, result, |row| match &intervals {
            Some(intervals) if self == Self::Epoch => Ok(float_seconds(intervals.get(row))),
            _ => Ok(self.as_float(units(row)?)),
        })
    }

    /// Converts a field's value to a float. It rounds at the steps at which PostgreSQL's
    /// `date_part` does, so that even the last bit agrees.
    fn as_float(self, units: i128) -> f64 {
        let seconds = (units / 1_000_000) as f64;
        let fraction = (units % 1_000_000) as f64;
        match self {
            Self::Second => seconds + fraction / 1e6,
            Self::Millisecond => seconds * 1e3 + fraction / 1e3,
            Self::Epoch => units as f64 / 1e6,
            _ => units as f64,
        }
    }

    fn of_clock(self, micros: i64) -> Option<i64> {
        match self {
            Self::Hour => Some(micros / HOUR),
            Self::Minute => Some(micros % HOUR / MINUTE),
            Self::Second | Self::Millisecond | Self::Microsecond => Some(micros % MINUTE),
            Self::Nanosecond => Some(micros % MINUTE * 1000),
            _ => None,
        }
    }

    fn of_time(self, zone: &Zone, time: i64) -> Result<Option<i64>> {
        let offset = calendar::offset(zone, time);
        let wall_clock = time.saturating_add(offset);
        let date = calendar::civil(wall_clock)?.date();
        let year = i64::from(date.year());
        Ok(Some(match self {
            Self::Millennium => (year + 999) / 1000,
            Self::Century => (year + 99) / 100,
            Self::Decade => year / 10,
            Self::Year => year,
            Self::IsoYear => date.iso_week().year().into(),
            Self::Quarter => date.quarter().into(),
            Self::Month => date.month().into(),
            Self::Week => date.iso_week().week().into(),
            Self::Day => date.day().into(),
            Self::DayOfWeek => date.weekday().num_days_from_sunday().into(),
            Self::IsoDayOfWeek => date.weekday().number_from_monday().into(),
            Self::DayOfYear => date.ordinal().into(),
            Self::Julian if wall_clock % DAY == 0 => JULIAN_1970 + wall_clock / DAY,
            Self::Epoch => time,
            Self::Offset => offset / SECOND,
            Self::OffsetHour => offset / HOUR,
            Self::OffsetMinute => offset % HOUR / MINUTE,
            _ => return Ok(self.of_clock(wall_clock.rem_euclid(DAY))),
        }))
    }

    fn of_interval(self, interval: Interval) -> Option<i128> {
        let [months, days, micros] = interval.parts();
        Some(match self {
            Self::Month => months % 12,
            Self::Quarter if months >= 0 => months % 12 / 3 + 1,
            Self::Quarter => months % 12 / 3 - 1,
            Self::Week => days / 7,
            Self::Day => days,
            // A year counts as 365.25 days.
            Self::Epoch => {
                let quarter_days =
                    months / 12 * 1461 + (months % 12 * i128::from(DAYS_IN_MONTH) + days) * 4;
                quarter_days * i128::from(DAY / 4) + micros
            }
            _ if let Some(length) = self.months() => months / i128::from(length),
            _ => self.of_clock(interval.micros)?.into(),
        })
    }

    pub(super) fn truncate(self, arguments: &[ArrayRef], result: &DataType) -> Result<ArrayRef> {
        if Kind::of(result) == Kind::Interval {
            let intervals = Intervals::new(&arguments[0]);
            return interval::map(arguments, |row| {
                self.truncate_interval(intervals.get(row)).ok_or_else(|| self.misfit(result))
            });
        }
        let times = micros(&arguments[0]);
        let own_zone = zone_of(result)?;
        let mut zones =
            arguments.get(1).map(|names| CachedParser::new(names, calendar::zone_named));
        map_to_micros(arguments, result, |row| {
            let zone = zones.as_mut().map_or(Ok(&own_zone), |zones| zones.get(row))?;
            let wall_clock = calendar::wall_clock(zone, times[row]);
            // Within a day the offset stays, so each of two hours with one name keeps its own start.
            if let Some(length) = self.length() {
                return Ok(times[row] - wall_clock.rem_euclid(length));
            }
            let start = self.first_day(calendar::civil(wall_clock)?.date());
            calendar::instant(zone, calendar::midnight(start.ok_or_else(|| self.misfit(result))?))
        })
    }

    fn first_day(self, date: NaiveDate) -> Option<NaiveDate> {
        let length = match self {
            Self::Day => return Some(date),
            Self::Week => return date.week(chrono::Weekday::Mon).checked_first_day(),
            _ => self.months()?,
        };
        // Centuries and millennia start with a year that ends in 1.
        let first = if matches!(self, Self::Century | Self::Millennium) { 12 } else { 0 };
        let month = date.year() * 12 + date.month0() as i32;
        let month = month - (month - first) % length;
        NaiveDate::from_ymd_opt(month / 12, (month % 12) as u32 + 1, 1)
    }

    pub(super) fn truncate_interval(self, interval: Interval) -> Option<Interval> {
        let Interval { months, micros, .. } = interval;
        match (self, self.months()) {
            (_, Some(length)) => {
                Some(Interval { months: months - months % length, days: 0, micros: 0 })
            }
            (Self::Day, _) => Some(Interval { micros: 0, ..interval }),
            _ => Some(Interval { micros: micros - micros % self.length()?, ..interval }),
        }
    }
}

/// Returns the seconds of an interval. Like [`Field::as_float`], it adds in PostgreSQL's order.
fn float_seconds(interval: Interval) -> f64 {
    let [months, days, micros] = interval.parts();
    let days = [(months / 12) as f64 * 365.25, (months % 12) as f64 * 30.0, days as f64];
    days.iter().fold(micros as f64 / 1e6, |seconds, days| seconds + days * 86_400.0)
}
