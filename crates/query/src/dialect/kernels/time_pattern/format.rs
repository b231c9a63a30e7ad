//! This kernel computes `to_char` of a time or an interval.

use std::ops::Range;

use arrow::array::{ArrayRef, AsArray, StringArray};
use arrow::compute::kernels::cmp;
use arrow::compute::nullif;
use chrono::{DateTime, Datelike, NaiveDate, TimeZone};
use chrono_tz::{OffsetName, Tz};
use reprise_model::{Error, Result, Zone};

use super::{Item, Key, MONTHS, WEEKDAYS, read_pattern, unsupported};
use crate::dialect::kernels::Interval;
use crate::dialect::kernels::calendar::{self, DAY, HOUR, MINUTE, SECOND};
use crate::dialect::kernels::columns::{CachedParser, map_to_text, micros};
use crate::dialect::kernels::fields::JULIAN_1970;
use crate::dialect::kernels::interval::Intervals;
use crate::dialect::kernels::time_text::offset_text;
use crate::dialect::types::{Kind, zone_of};

const ROMAN_MONTHS: [&str; 12] =
    ["I", "II", "III", "IV", "V", "VI", "VII", "VIII", "IX", "X", "XI", "XII"];

/// This keeps the text of the previous row's time. Events come close together, so the next one
/// often has the same text.
struct CachedText<'a> {
    pattern: &'a str,
    offset: i64,
    /// These are the times on the wall clock that have this text.
    span: Range<i64>,
    text: String,
}

/// Returns the microseconds for which a part of a pattern gives one text.
fn finest_unit(item: &Item) -> i64 {
    let Item::Key(key) = item else { return DAY };
    match key.name {
        "YYYY" | "YY" | "Q" | "MM" | "MON" | "MONTH" | "DD" | "DY" | "DAY" | "IYYY" | "IW" => DAY,
        "HH" | "HH12" | "HH24" | "AM" | "PM" => HOUR,
        "MI" => MINUTE,
        "SS" => SECOND,
        _ => 1,
    }
}

pub fn format(arguments: &[ArrayRef]) -> Result<ArrayRef> {
    let data_type = arguments[0].data_type();
    let mut patterns = CachedParser::new(&arguments[1], read_pattern);
    let texts = if Kind::of(data_type) == Kind::Interval {
        let intervals = Intervals::new(&arguments[0]);
        map_to_text(arguments, |row| {
            write(patterns.get(row)?, |key| of_interval(key, intervals.get(row)))
        })
    } else {
        let times = micros(&arguments[0]);
        let zone = zone_of(data_type)?;
        let has_zone = Kind::of(data_type) == Kind::Instant;
        let patterns_text = arguments[1].as_string::<i32>();
        let mut last: Option<CachedText<'_>> = None;
        map_to_text(arguments, |row| {
            let offset = calendar::offset(&zone, times[row]);
            let wall_clock = times[row].saturating_add(offset);
            let pattern = patterns_text.value(row);
            if let Some(last) = &last
                && (last.pattern, last.offset) == (pattern, offset)
                && last.span.contains(&wall_clock)
            {
                return Ok(last.text.clone());
            }
            let date = calendar::civil(wall_clock)?.date();
            let items = patterns.get(row)?;
            let text = write(items, |key| match key.name {
                "TZ" if has_zone => Ok(key.case.apply(&abbreviation(&zone, times[row]))),
                _ => Ok(of_offset(key, offset)
                    .or_else(|| of_clock(key, wall_clock.rem_euclid(DAY)))
                    .unwrap_or_else(|| of_date(key, date))),
            })?;
            let unit = items.iter().map(finest_unit).fold(DAY, i64::min);
            let start = wall_clock - wall_clock.rem_euclid(unit);
            last =
                Some(CachedText { pattern, offset, span: start..start + unit, text: text.clone() });
            Ok(text)
        })
    };
    // An empty pattern gives NULL.
    let is_empty = cmp::eq(&arguments[1], &StringArray::new_scalar("")).map_err(Error::bug)?;
    nullif(&texts?, &is_empty).map_err(Error::bug)
}

fn write(pattern: &[Item], text_of: impl Fn(&Key) -> Result<String>) -> Result<String> {
    let mut text = String::new();
    for item in pattern {
        match item {
            Item::Key(key) => text.push_str(&text_of(key)?),
            Item::Character { character, .. } => text.push(*character),
        }
    }
    Ok(text)
}

impl Key {
    fn number(&self, number: impl Into<i64>, digits: usize) -> String {
        let number: i64 = number.into();
        let width = if self.is_padded { digits + usize::from(number < 0) } else { 0 };
        self.with_ending(format!("{number:0width$}"), number)
    }

    /// A fraction keeps its zeros in any mode.
    fn fraction(&self, micros: i64, digits: usize) -> String {
        let number = micros % SECOND / 10i64.pow(6 - digits as u32);
        self.with_ending(format!("{number:0digits$}"), number)
    }

    fn with_ending(&self, text: String, number: i64) -> String {
        let Some(case) = self.ordinal else { return text };
        let ending = match (number.abs() / 10 % 10, number.abs() % 10) {
            (1, _) | (_, 0 | 4..) => "th",
            (_, 1) => "st",
            (_, 2) => "nd",
            _ => "rd",
        };
        text + &case.apply(ending)
    }

    fn word(&self, word: &str, longest: usize) -> String {
        let width = if self.is_padded { longest } else { 0 };
        format!("{:width$}", self.case.apply(word))
    }
}

fn abbreviation(zone: &Zone, instant: i64) -> String {
    let named = || {
        let time = DateTime::from_timestamp_micros(calendar::tabulated(instant))?;
        let offset =
            zone.to_string().parse::<Tz>().ok()?.offset_from_utc_datetime(&time.naive_utc());
        offset.abbreviation().map(str::to_owned)
    };
    named().unwrap_or_else(|| offset_text(calendar::offset(zone, instant)).replace(':', ""))
}

fn of_offset(key: &Key, offset: i64) -> Option<String> {
    let sign = if offset < 0 { '-' } else { '+' };
    let hours = offset.abs() / HOUR;
    let minutes = offset.abs() % HOUR / MINUTE;
    let width = if key.is_padded { 2 } else { 0 };
    match key.name {
        "TZH" => Some(format!("{sign}{hours:02}")),
        "TZM" => Some(format!("{minutes:02}")),
        "OF" if offset % HOUR == 0 => Some(format!("{sign}{hours:0width$}")),
        "OF" => Some(format!("{sign}{hours:0width$}:{minutes:02}")),
        _ => None,
    }
}

fn of_clock(key: &Key, micros: i64) -> Option<String> {
    let hours = micros / HOUR;
    let half = |morning: &str, afternoon: &str| {
        key.case.apply(if hours % 24 >= 12 { afternoon } else { morning })
    };
    Some(match key.name {
        "HH" | "HH12" if hours % 12 == 0 => key.number(12, 2 + usize::from(hours < 0)),
        "HH" | "HH12" => key.number(hours % 12, 2),
        "HH24" => key.number(hours, 2),
        "MI" => key.number(micros % HOUR / MINUTE, 2),
        "SS" => key.number(micros % MINUTE / SECOND, 2),
        "SSSS" | "SSSSS" => key.number(micros / SECOND, 0),
        "MS" => key.fraction(micros, 3),
        "US" => key.fraction(micros, 6),
        "AM" | "PM" => half("AM", "PM"),
        "A.M." | "P.M." => half("A.M.", "P.M."),
        "FX" => String::new(),
        name => key.fraction(micros, name.strip_prefix("FF")?.parse().ok()?),
    })
}

fn of_year(key: &Key, year: i32) -> String {
    let digits = key.name.len();
    if digits == 4 {
        key.number(year, digits)
    } else {
        key.number(year % 10i32.pow(digits as u32), digits)
    }
}

fn of_date(key: &Key, date: NaiveDate) -> String {
    let month = MONTHS[date.month0() as usize];
    let weekday = WEEKDAYS[date.weekday().num_days_from_sunday() as usize];
    let iso_week = date.iso_week();
    let iso_day = date.weekday().number_from_monday();
    match key.name {
        "YYYY" | "YYY" | "YY" | "Y" => of_year(key, date.year()),
        "IYYY" | "IYY" | "IY" | "I" => of_year(key, iso_week.year()),
        "Y,YYY" => {
            let text = format!("{},{:03}", date.year() / 1000, date.year() % 1000);
            key.with_ending(text, date.year().into())
        }
        "CC" => key.number((date.year() + 99) / 100, 2),
        "AD" | "BC" => key.case.apply("AD"),
        "A.D." | "B.C." => key.case.apply("A.D."),
        "Q" => key.number(date.quarter(), 1),
        "MONTH" => key.word(month, 9),
        "MON" => key.word(&month[..3], 3),
        "MM" => key.number(date.month(), 2),
        "RM" => key.word(ROMAN_MONTHS[date.month0() as usize], 4),
        "WW" => key.number(date.ordinal0() / 7 + 1, 2),
        "IW" => key.number(iso_week.week(), 2),
        "W" => key.number(date.day0() / 7 + 1, 1),
        "DAY" => key.word(weekday, 9),
        "DY" => key.word(&weekday[..3], 3),
        "DDD" => key.number(date.ordinal(), 3),
        "IDDD" => key.number(iso_week.week0() * 7 + iso_day, 3),
        "DD" => key.number(date.day(), 2),
        "D" => key.number(date.weekday().number_from_sunday(), 1),
        "ID" => key.number(iso_day, 1),
        "J" => key.number(JULIAN_1970 + calendar::midnight(date) / DAY, 1),
        // Only the zone of a time that has none is left.
        _ => String::new(),
    }
}

fn of_interval(key: &Key, interval: Interval) -> Result<String> {
    match key.name {
        "YYYY" | "YYY" | "YY" | "Y" => Ok(of_year(key, interval.months / 12)),
        "MM" => Ok(key.number(interval.months % 12, 2)),
        // The sign of the days counts as one of their two digits.
        "DD" => Ok(key.number(interval.days, 2 - usize::from(interval.days < 0))),
        _ => of_clock(key, interval.micros).ok_or_else(|| unsupported(key, "for an interval")),
    }
}
