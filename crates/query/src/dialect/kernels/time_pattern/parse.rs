//! This kernel computes `to_date` and `to_timestamp` of text.
//!
//! They are as lenient as PostgreSQL's: blanks around a field do not count, any separator stands
//! for any other, and what the text lacks at its end is the start of the year or the day.

use arrow::array::ArrayRef;
use arrow::datatypes::DataType;
use chrono::{NaiveDate, Weekday};
use reprise_model::names::quote;
use reprise_model::{Error, Result};

use super::{Item, Key, MONTHS, WEEKDAYS, read_pattern, unsupported};
use crate::dialect::kernels::calendar::{self, DAY, HOUR, MINUTE, SECOND};
use crate::dialect::kernels::cast::from_wall_clocks;
use crate::dialect::kernels::columns::{CachedParser, map_to_micros, texts};
use crate::dialect::kernels::fields::JULIAN_1970;
use crate::dialect::kernels::time_text::{ParsedTime, read_offset};
use crate::dialect::types::zone_of;

pub fn parse(arguments: &[ArrayRef], result: &DataType) -> Result<ArrayRef> {
    let inputs = texts(&arguments[0]);
    let zone = zone_of(result)?;
    let mut patterns = CachedParser::new(&arguments[1], read_pattern);
    let mut read = |row: usize| {
        let text = inputs.value(row);
        let pattern = texts(&arguments[1]).value(row);
        let written = Reader::new(text).read(patterns.get(row)?).and_then(Fields::into_time);
        written.map_err(|error| error.at(format!("{} as {}", quote(text), quote(pattern))))
    };
    match result {
        DataType::Date32 => from_wall_clocks(arguments, result, |row| Ok(read(row)?.midnight)),
        _ => map_to_micros(arguments, result, |row| read(row)?.instant(&zone)),
    }
}

/// These are the fields that the text has given. A number that it has not given is 0.
#[derive(Default)]
struct Fields {
    year: i64,
    month: i64,
    day: i64,
    day_of_year: i64,
    iso_week: i64,
    /// Monday is 1.
    weekday: i64,
    julian_day: i64,
    hour: i64,
    has_twelve_hours: bool,
    is_afternoon: bool,
    minute: i64,
    second: i64,
    micros: i64,
    /// These are the sign and the length of time by which the text's zone is ahead of UTC.
    offset: Option<(i64, i64)>,
}

impl Fields {
    fn date(&self) -> Result<i64> {
        if self.julian_day != 0 {
            return Ok((self.julian_day - JULIAN_1970) * DAY);
        } else if self.year == 0 {
            return Err(Error::invalid("the text gives no year"));
        }
        let first = calendar::date(self.year, self.month.max(1), self.day.max(1))?;
        let date = if self.iso_week != 0 {
            let monday = NaiveDate::from_isoywd_opt(self.year as i32, 1, Weekday::Mon);
            let days = (self.iso_week - 1) * 7 + self.weekday.max(1) - 1;
            monday.map(|monday| calendar::midnight(monday) + days * DAY)
        } else if self.day_of_year != 0 && (self.month <= 1 || self.day <= 1) {
            NaiveDate::from_yo_opt(self.year as i32, self.day_of_year as u32)
                .map(calendar::midnight)
        } else {
            Some(calendar::midnight(first))
        };
        date.ok_or_else(|| Error::invalid("the year has no such day"))
    }

    fn into_time(self) -> Result<ParsedTime> {
        let hour = match (self.has_twelve_hours, self.hour) {
            (true, hour @ 1..=12) => hour % 12 + if self.is_afternoon { 12 } else { 0 },
            (false, hour @ 0..24) => hour,
            (true, _) => {
                return Err(Error::invalid("the hour is not 1 to 12. For 0 to 23, use HH24"));
            }
            (false, _) => return Err(Error::invalid("the hour is not 0 to 23")),
        };
        if self.minute >= 60 || self.second >= 60 || self.micros >= SECOND {
            return Err(Error::invalid("the minute or the second is out of range"));
        }
        let clock = hour * HOUR + self.minute * MINUTE + self.second * SECOND + self.micros;
        let zone = self.offset.map(|(sign, time)| calendar::fixed_zone(sign * time)).transpose()?;
        Ok(ParsedTime { midnight: self.date()?, clock, zone })
    }
}

struct Reader<'a> {
    text: &'a str,
    rest: &'a str,
    /// This tells how many more characters have been skipped than the pattern has had since its
    /// last key.
    surplus: isize,
    fields: Fields,
}

fn is_separator(character: char) -> bool {
    character.is_ascii_punctuation() || character.is_whitespace()
}

/// Returns whether an item can follow a number of any length.
fn ends_number(next: Option<&Item>) -> bool {
    match next {
        None => true,
        Some(Item::Character { character, .. }) => !character.is_ascii_digit(),
        Some(Item::Key(key)) => ["A", "B", "DAY", "DY", "MON", "OF", "P", "TZH"]
            .iter()
            .any(|it| key.name.starts_with(it)),
    }
}

impl<'a> Reader<'a> {
    fn new(text: &'a str) -> Self {
        Self { text, rest: text, surplus: 0, fields: Fields::default() }
    }

    fn skip_blanks(&mut self) {
        let trimmed = self.rest.trim_start();
        self.surplus += (self.rest.len() - trimmed.len()) as isize;
        self.rest = trimmed;
    }

    fn read(mut self, pattern: &[Item]) -> Result<Fields> {
        self.skip_blanks();
        for (index, item) in pattern.iter().enumerate() {
            let Some(next) = self.rest.chars().next() else { break };
            match item {
                Item::Key(key) => {
                    self.skip_blanks();
                    let is_greedy = !key.is_padded
                        || key.ordinal.is_some()
                        || ends_number(pattern.get(index + 1));
                    self.read_key(key, is_greedy)?;
                    let ending = if key.ordinal.is_some() { 2 } else { 0 };
                    self.rest = self.rest.get(ending..).unwrap_or_default();
                    self.surplus = 0;
                    self.skip_blanks();
                }
                Item::Character { character, is_quoted: false } if is_separator(*character) => {
                    if is_separator(next) {
                        self.rest = &self.rest[next.len_utf8()..];
                    } else {
                        self.surplus -= 1;
                    }
                }
                Item::Character { .. } if self.surplus > 0 => self.surplus -= 1,
                Item::Character { .. } => self.rest = &self.rest[next.len_utf8()..],
            }
        }
        Ok(self.fields)
    }

    /// Gives the number and how many digits it had.
    fn number(&mut self, key: &Key, digits: usize, is_greedy: bool) -> Result<(i64, u32)> {
        let available = self.rest.bytes().take_while(u8::is_ascii_digit).count();
        let length = if is_greedy { available } else { digits };
        if length > available || !(1..=9).contains(&length) {
            return Err(self.misfit(key));
        }
        let (number, rest) = self.rest.split_at(length);
        self.rest = rest;
        Ok((number.parse().map_err(Error::bug)?, length as u32))
    }

    /// Gives the place, from 1, of the word that comes next. Only so many letters of each count.
    fn word(&mut self, key: &Key, words: &[&str], letters: usize) -> Result<i64> {
        for (word, place) in words.iter().zip(1..) {
            let word = &word[..letters.min(word.len())];
            if self.rest.get(..word.len()).is_some_and(|it| it.eq_ignore_ascii_case(word)) {
                self.rest = &self.rest[word.len()..];
                return Ok(place);
            }
        }
        Err(self.misfit(key))
    }

    fn misfit(&self, key: &Key) -> Error {
        Error::invalid(format!("{} does not start with a value for {}", quote(self.rest), key.name))
    }

    fn read_key(&mut self, key: &Key, is_greedy: bool) -> Result<()> {
        let digits = match key.name {
            "YYYY" | "IYYY" | "YYY" | "IYY" | "YY" | "IY" | "Y" | "I" | "DDD" | "D" | "Q" | "J" => {
                key.name.len()
            }
            "MM" | "DD" | "IW" | "HH" | "HH12" | "HH24" | "MI" | "SS" | "TZM" => 2,
            "ID" => 1,
            "MS" => 3,
            "US" => 6,
            name if let Some(Ok(digits)) = name.strip_prefix("FF").map(str::parse) => digits,
            _ => return self.read_other_key(key),
        };
        let (number, length) = self.number(key, digits, is_greedy)?;
        let fields = &mut self.fields;
        match key.name {
            "YYYY" | "IYYY" => fields.year = number,
            "YYY" | "IYY" | "YY" | "IY" | "Y" | "I" => fields.year = nearest_year(number, length),
            "MM" => fields.month = number,
            "DD" => fields.day = number,
            "DDD" => fields.day_of_year = number,
            "IW" => fields.iso_week = number,
            "ID" => fields.weekday = number,
            "J" => fields.julian_day = number,
            "HH24" => fields.hour = number,
            "HH" | "HH12" => {
                fields.hour = number;
                fields.has_twelve_hours = true;
            }
            "MI" => fields.minute = number,
            "SS" => fields.second = number,
            "TZM" => fields.offset.get_or_insert((1, 0)).1 += number * MINUTE,
            "D" | "Q" => {}
            "MS" if length <= 3 => fields.micros += number * 10i64.pow(6 - length),
            "US" if length <= 6 => fields.micros += number * 10i64.pow(6 - length),
            _ if length as usize <= digits => fields.micros += number * 10i64.pow(6 - length),
            _ => return Err(Error::invalid(format!("the fraction is too long for {}", key.name))),
        }
        Ok(())
    }

    fn read_other_key(&mut self, key: &Key) -> Result<()> {
        let letters = if matches!(key.name, "MON" | "DY") { 3 } else { usize::MAX };
        match key.name {
            "MONTH" | "MON" => self.fields.month = self.word(key, &MONTHS, letters)?,
            "DAY" | "DY" => self.fields.weekday = (self.word(key, &WEEKDAYS, letters)? + 5) % 7 + 1,
            "AM" | "PM" | "A.M." | "P.M." => {
                self.fields.is_afternoon =
                    self.word(key, &["AM", "PM", "A.M.", "P.M."], letters)? % 2 == 0;
                self.fields.has_twelve_hours = true;
            }
            "TZH" | "OF" => self.read_offset(key)?,
            _ => return Err(unsupported(key, "that is read")),
        }
        Ok(())
    }

    fn read_offset(&mut self, key: &Key) -> Result<()> {
        // A separator in the pattern may have taken the minus sign.
        let read = &self.text[..self.text.len() - self.rest.len()];
        let lost_its_sign = self.surplus > 0 && read.ends_with('-');
        let sign = if self.rest.starts_with('-') || lost_its_sign { -1 } else { 1 };
        let unsigned = self.rest.trim_start_matches(['+', '-']);
        let longest = if key.name == "OF" { "00:00".len() } else { "00".len() };
        let is_part = |byte: &u8| byte.is_ascii_digit() || (key.name == "OF" && *byte == b':');
        let (offset, rest) =
            unsigned.split_at(unsigned.bytes().take(longest).take_while(is_part).count());
        let time = read_offset(&format!("+{offset}")).ok_or_else(|| self.misfit(key))?;
        self.fields.offset = Some((sign, time));
        self.rest = rest;
        Ok(())
    }
}

/// A year of fewer than four digits is the one that lies nearest to 2020.
fn nearest_year(year: i64, digits: u32) -> i64 {
    match year {
        _ if digits >= 4 => year,
        ..70 | 100..520 => 2000 + year,
        70..100 => 1900 + year,
        _ => 1000 + year,
    }
}
