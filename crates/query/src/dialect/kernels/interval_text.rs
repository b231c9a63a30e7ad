//! This module reads and writes intervals as text, such as `1 year 2 mons 3 days 04:05:06`,
//! `90 minutes ago`, or ISO 8601's `P1DT12H`.

use std::fmt::{self, Display};

use reprise_model::names::quote;
use reprise_model::{Error, Result};

use super::calendar::{DAY, HOUR, MINUTE, SECOND};
use super::interval::{DAYS_IN_MONTH, out_of_range};
use super::time_text::{clock_text, read_clock};
use super::{Field, Interval};

/// This adds up the parts of an interval while its text is read.
#[derive(Default)]
struct Sum {
    months: i128,
    days: i128,
    micros: i128,
}

impl Sum {
    fn add(&mut self, number: &str, unit: Field) -> Option<()> {
        let (whole, fraction) = split_number(number)?;
        match unit {
            Field::Millennium => self.add_years(whole, fraction, 1000),
            Field::Century => self.add_years(whole, fraction, 100),
            Field::Decade => self.add_years(whole, fraction, 10),
            Field::Year => self.add_years(whole, fraction, 1),
            Field::Quarter => self.add_months(whole * 3, fraction * 3.0),
            Field::Month => self.add_months(whole, fraction),
            Field::Week => self.add_days(whole * 7, fraction * 7.0),
            Field::Day => self.add_days(whole, fraction),
            Field::Hour => self.add_time(whole, fraction, HOUR),
            Field::Minute => self.add_time(whole, fraction, MINUTE),
            Field::Second => self.add_time(whole, fraction, SECOND),
            Field::Millisecond => self.add_time(whole, fraction, 1000),
            Field::Microsecond => self.add_time(whole, fraction, 1),
            Field::Nanosecond => self.add_time(whole / 1000, (whole % 1000) as f64 / 1000.0, 1),
            _ => return None,
        }
        Some(())
    }

    fn add_years(&mut self, whole: i128, fraction: f64, years: i128) {
        let months = years * 12;
        self.months += whole * months + (fraction * months as f64).round_ties_even() as i128;
    }

    fn add_months(&mut self, whole: i128, fraction: f64) {
        self.months += whole + fraction as i128;
        self.add_days(0, fraction.fract() * DAYS_IN_MONTH as f64);
    }

    fn add_days(&mut self, whole: i128, fraction: f64) {
        self.days += whole + fraction as i128;
        self.add_time(0, fraction.fract(), DAY);
    }

    fn add_time(&mut self, whole: i128, fraction: f64, unit: i64) {
        self.micros +=
            whole * i128::from(unit) + (fraction * unit as f64).round_ties_even() as i128;
    }

    /// Reads numbers with their units. A number at the end that has none is of `last_unit`.
    fn add_words(&mut self, text: &str, last_unit: Field) -> Option<()> {
        let mut words = words(text).into_iter().peekable();
        words.peek()?;
        while let Some(word) = words.next() {
            let (sign, unsigned) = split_sign(word);
            if word == "ago" && words.peek().is_none() {
                *self = Self { months: -self.months, days: -self.days, micros: -self.micros };
            } else if word.contains(':') {
                self.micros += sign * i128::from(read_clock(unsigned)?);
            } else if let Some((years, months)) = unsigned.split_once('-') {
                let months = months.parse::<u8>().ok().filter(|months| *months < 12)?;
                self.months +=
                    sign * (i128::from(years.parse::<u32>().ok()?) * 12 + i128::from(months));
            } else {
                let unit = match words.peek() {
                    None | Some(&"ago") => last_unit,
                    Some(clock) if clock.contains(':') => Field::Day,
                    Some(_) => Field::named(words.next()?).ok()?,
                };
                self.add(word, unit)?;
            }
        }
        Some(())
    }

    fn add_iso(&mut self, text: &str) -> Option<()> {
        let (date, time) = text.split_once('t').unwrap_or((text, ""));
        for (part, minute_or_month) in [(date, Field::Month), (time, Field::Minute)] {
            for pair in words(part).chunks(2) {
                let unit = match *pair.get(1)? {
                    "m" => minute_or_month,
                    letter => Field::named(letter).ok()?,
                };
                self.add(pair[0], unit)?;
            }
        }
        (!text.is_empty()).then_some(())
    }
}

/// Cuts at blanks, and between a number and its unit.
fn words(text: &str) -> Vec<&str> {
    let mut words = Vec::new();
    for mut rest in text.split([' ', '\t', '\n', ',', '@']) {
        while let Some(first) = rest.chars().next() {
            let differs = |letter: char| letter.is_alphabetic() != first.is_alphabetic();
            let (word, after) = rest.split_at(rest.find(differs).unwrap_or(rest.len()));
            words.push(word);
            rest = after;
        }
    }
    words
}

fn split_sign(text: &str) -> (i128, &str) {
    match text.strip_prefix('-') {
        Some(unsigned) => (-1, unsigned),
        None => (1, text.strip_prefix('+').unwrap_or(text)),
    }
}

/// Returns the whole part and the fraction, each with the number's sign.
fn split_number(text: &str) -> Option<(i128, f64)> {
    let (sign, unsigned) = split_sign(text);
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
    if whole.is_empty() && fraction.is_empty() {
        return None;
    }
    let whole = format!("0{whole}").parse::<u64>().ok()?;
    let fraction = format!("0.{fraction}").parse::<f64>().ok()?;
    Some((sign * i128::from(whole), sign as f64 * fraction))
}

impl Interval {
    /// Reads an interval. `unit` is the word after a literal, as in `INTERVAL '5' MINUTE`.
    pub fn parse(text: &str, unit: Option<Field>) -> Result<Self> {
        let lower = text.trim().to_lowercase();
        let mut sum = Sum::default();
        let read = match lower.strip_prefix('p') {
            Some(iso) => sum.add_iso(iso),
            None => sum.add_words(&lower, unit.unwrap_or(Field::Second)),
        };
        if read.is_none() {
            return Err(Error::invalid(format!(
                "{} is not an interval such as '3 days 04:05:06'",
                quote(text)
            )));
        }
        let interval = Self::new(sum.months, sum.days, sum.micros)?;
        match unit {
            // The standard's units are also the smallest that the interval keeps.
            Some(
                unit @ (Field::Year | Field::Month | Field::Day | Field::Hour | Field::Minute),
            ) => unit.truncate_interval(interval).ok_or_else(out_of_range),
            _ => Ok(interval),
        }
    }
}

impl Display for Interval {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut words = Vec::new();
        // After a negative part, a positive one shows its sign.
        let mut plus = "";
        let parts = [(self.months / 12, "year"), (self.months % 12, "mon"), (self.days, "day")];
        for (count, unit) in parts.into_iter().filter(|(count, _)| *count != 0) {
            let sign = if count > 0 { plus } else { "" };
            let plural = if count == 1 { "" } else { "s" };
            words.push(format!("{sign}{count} {unit}{plural}"));
            plus = if count < 0 { "+" } else { "" };
        }
        if self.micros != 0 || words.is_empty() {
            let sign = if self.micros < 0 { "-" } else { plus };
            words.push(format!("{sign}{}", clock_text(self.micros.abs())));
        }
        f.write_str(&words.join(" "))
    }
}
