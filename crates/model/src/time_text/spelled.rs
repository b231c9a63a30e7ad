//! This module reads dates with the names of months, with units as in `2020年2月29日`, or with the
//! year last.
//!
//! A text is taken apart into numbers, words and a clock, wherever they stand. A word that is not
//! known, such as the zone `CST` of both China and Chicago, makes it no time.

use std::str::FromStr;

use chrono::{Month, NaiveDate, NaiveTime, Weekday};

use super::{Input, TimeProblem, WrittenTime};
use crate::{Error, Result, names};

const LONGEST_TEXT: usize = 100;
/// Years of two digits from here on are of the 1900s, as in POSIX.
const CENTURY_PIVOT: u32 = 69;

/// A date of three numbers has its day, month and year in one of these orders.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DateOrder {
    DayFirst,
    MonthFirst,
    YearFirst,
}

impl DateOrder {
    pub const ALL: [Self; 3] = [Self::DayFirst, Self::MonthFirst, Self::YearFirst];

    pub fn name(self) -> &'static str {
        ["dmy", "mdy", "ymd"][self as usize]
    }
}

impl FromStr for DateOrder {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Self::ALL.into_iter().find(|order| order.name().eq_ignore_ascii_case(text)).ok_or_else(
            || {
                Error::invalid(format!(
                    "{} is no date order. Give dmy, mdy or ymd",
                    names::quote(text)
                ))
            },
        )
    }
}

#[derive(Clone, Copy)]
struct Digits {
    value: u32,
    count: usize,
}

#[derive(Default)]
pub(super) struct Spelled {
    /// These are the date's numbers that no word explains.
    numbers: Vec<Digits>,
    year: Option<Digits>,
    month: Option<Digits>,
    day: Option<Digits>,
    hour: Option<u32>,
    minute: Option<u32>,
    second: Option<u32>,
    nanos: u32,
    is_afternoon: Option<bool>,
    offset: Option<i32>,
}

/// Each part may be given once.
fn set<T>(part: &mut Option<T>, value: T) -> Option<()> {
    part.replace(value).is_none().then_some(())
}

impl Input<'_> {
    fn word(&mut self, words: &[&str]) -> bool {
        let rest = words.iter().find_map(|word| self.0.strip_prefix(word.as_bytes()));
        self.0 = rest.unwrap_or(self.0);
        rest.is_some()
    }

    fn digits(&mut self) -> Option<Digits> {
        let before = self.0.len();
        let value = self.number(1, 9)? as u32;
        Some(Digits { value, count: before - self.0.len() })
    }

    fn starts_with_digit_after(&self, any_of: &[u8]) -> bool {
        matches!(self.0, [sign, b'0'..=b'9', ..] if any_of.contains(sign))
    }
}

impl Spelled {
    pub fn parse(text: &str) -> Option<Self> {
        let plain = |character: char| match character {
            '：' => ':',
            _ if character.is_whitespace() => ' ',
            _ => character.to_ascii_lowercase(),
        };
        if text.len() > LONGEST_TEXT {
            return None;
        }
        let text: String = text.chars().map(plain).collect();
        let mut input = Input(text.as_bytes());
        let mut spelled = Self::default();
        while let Some(byte) = input.0.first() {
            match byte {
                b'0'..=b'9' => spelled.number(&mut input)?,
                _ if spelled.hour.is_some() && input.starts_with_digit_after(b"+-") => {
                    spelled.zone(&mut input)?
                }
                b' ' | b',' | b'.' | b'/' | b'-' => input.0 = &input.0[1..],
                // JavaScript adds the name of the zone.
                b'(' if spelled.offset.is_some() && input.0.ends_with(b")") => break,
                _ => spelled.word(&mut input)?,
            }
        }
        let named = [spelled.year, spelled.month, spelled.day].iter().flatten().count();
        let has_clock = spelled.hour.is_some();
        let is_whole = named + spelled.numbers.len() == 3
            && (has_clock
                || (spelled.minute, spelled.second, spelled.is_afternoon) == (None, None, None));
        is_whole.then_some(spelled)
    }

    fn number(&mut self, input: &mut Input<'_>) -> Option<()> {
        let digits = input.digits()?;
        let Digits { value, count } = digits;
        let pair = |value| Digits { value, count: 2 };
        if count == 8 {
            set(&mut self.year, Digits { value: value / 10_000, count: 4 })?;
            set(&mut self.month, pair(value / 100 % 100))?;
            return set(&mut self.day, pair(value % 100));
        } else if count == 6 && self.day.is_some() {
            set(&mut self.hour, value / 10_000)?;
            self.minute = Some(value / 100 % 100);
            self.second = Some(value % 100);
            return self.fraction(input);
        } else if input.skip(b":") && count != 4 {
            set(&mut self.hour, value)?;
            set(&mut self.minute, input.number(2, 2)? as u32)?;
            if input.skip(b":") {
                set(&mut self.second, input.number(2, 2)? as u32)?;
                self.fraction(input)?;
            }
            return input.0.first().is_none_or(|next| !next.is_ascii_digit()).then_some(());
        }
        if input.word(&["st", "nd", "rd", "th"]) {
            return set(&mut self.day, digits);
        }
        input.skip_spaces();
        if input.word(&["年", "년"]) {
            set(&mut self.year, digits)
        } else if input.word(&["月", "월"]) {
            set(&mut self.month, digits)
        } else if input.word(&["日", "号", "號", "일"]) {
            set(&mut self.day, digits)
        } else if input.word(&["时", "時", "点", "點"])
            || Input(input.0).word(&["am", "pm", "a.m", "p.m"])
        {
            set(&mut self.hour, value)
        } else if input.word(&["分"]) {
            set(&mut self.minute, value)
        } else if input.word(&["秒"]) {
            set(&mut self.second, value)
        } else {
            self.numbers.push(digits);
            Some(())
        }
    }

    fn fraction(&mut self, input: &mut Input<'_>) -> Option<()> {
        if input.starts_with_digit_after(b".,") {
            input.skip(b".,");
            self.nanos = input.nanos()?;
        }
        Some(())
    }

    fn zone(&mut self, input: &mut Input<'_>) -> Option<()> {
        let sign = input.sign()?;
        let (hours, minutes) = match input.digits()? {
            Digits { value, count: 4 } => (value / 100, value % 100),
            Digits { value, count: ..=2 } if input.skip(b":") => {
                (value, input.number(2, 2)? as u32)
            }
            Digits { value, count: ..=2 } => (value, 0),
            _ => return None,
        };
        if hours >= 24 || minutes >= 60 {
            return None;
        }
        set(&mut self.offset, sign * (hours * 3600 + minutes * 60) as i32)
    }

    fn word(&mut self, input: &mut Input<'_>) -> Option<()> {
        if input.word(&["上午", "凌晨", "早上", "午前", "오전", "a.m"]) {
            return set(&mut self.is_afternoon, false);
        } else if input.word(&["下午", "午後", "오후", "p.m"]) {
            return set(&mut self.is_afternoon, true);
        } else if input.word(&["中午"]) {
            // Noon lasts from 11 to 1, and the evening's 12 is the next day's start.
            let hour = Input(input.0.trim_ascii_start()).digits()?.value;
            return set(&mut self.is_afternoon, hour != 11);
        } else if input.word(&["晚上"]) {
            let hour = Input(input.0.trim_ascii_start()).digits()?.value;
            return set(&mut self.is_afternoon, true).filter(|()| hour >= 5 && hour != 12);
        } else if input.word(&["星期", "周", "週"]) {
            return input.word(&["一", "二", "三", "四", "五", "六", "日", "天"]).then_some(());
        }
        let letters = input.0.iter().take_while(|byte| byte.is_ascii_alphabetic()).count();
        let (word, rest) = input.0.split_at(letters);
        input.0 = rest;
        match std::str::from_utf8(word).ok()? {
            "t" | "at" | "of" => Some(()),
            "am" | "pm" => set(&mut self.is_afternoon, word == b"pm"),
            "utc" | "gmt" if input.starts_with_digit_after(b"+-") => self.zone(input),
            "utc" | "gmt" | "z" => (*self.offset.get_or_insert(0) == 0).then_some(()),
            word if word.parse::<Weekday>().is_ok() => Some(()),
            word => {
                let month: Month = if word == "sept" { "sep" } else { word }.parse().ok()?;
                set(&mut self.month, Digits { value: month.number_from_month(), count: 2 })
            }
        }
    }

    pub fn readings(&self) -> Option<[Option<WrittenTime>; 3]> {
        let [a, b, c] = self.numbers[..] else { return None };
        (a.count <= 2).then(|| [[c, b, a], [c, a, b], [a, b, c]].map(|date| self.on(date).ok()))
    }

    pub fn read(&self, order: Option<DateOrder>) -> Result<WrittenTime, TimeProblem> {
        let Some(readings) = self.readings() else {
            return self.on(self.only_date(order).ok_or(TimeProblem::Unknown)?);
        };
        if let Some(order) = order {
            return readings[order as usize].ok_or(TimeProblem::NotInOrder(order));
        }
        let mut possible = readings.into_iter().flatten();
        let first = possible.next().ok_or(TimeProblem::NoSuchTime)?;
        possible.all(|other| other == first).then_some(first).ok_or(TimeProblem::DayOrMonth)
    }

    /// Returns year, month and day, where words or a year in front leave no doubt.
    fn only_date(&self, order: Option<DateOrder>) -> Option<[Digits; 3]> {
        Some(match (self.year, self.month, self.day, &self.numbers[..]) {
            (Some(year), Some(month), Some(day), []) => [year, month, day],
            (None, Some(month), Some(day), &[year]) => [year, month, day],
            (Some(year), Some(month), None, &[day]) => [year, month, day],
            (None, Some(month), None, &[a, b])
                if a.count == 4 || (b.count != 4 && order == Some(DateOrder::YearFirst)) =>
            {
                [a, month, b]
            }
            (None, Some(month), None, &[day, year]) => [year, month, day],
            (None, None, None, &[year, month, day]) => [year, month, day],
            _ => return None,
        })
    }

    fn on(&self, [year, month, day]: [Digits; 3]) -> Result<WrittenTime, TimeProblem> {
        let year = match year {
            Digits { value, count: 4 } => value,
            Digits { value, count: 2 } => value + if value < CENTURY_PIVOT { 2000 } else { 1900 },
            _ => return Err(TimeProblem::Unknown),
        };
        let hour = match (self.hour.unwrap_or(0), self.is_afternoon) {
            (hour, None) | (hour @ 13.., Some(true)) => hour,
            (hour @ ..=12, Some(is_afternoon)) => hour % 12 + if is_afternoon { 12 } else { 0 },
            _ => return Err(TimeProblem::Unknown),
        };
        let minute = self.minute.unwrap_or(0);
        let second = self.second.unwrap_or(0);
        let date = NaiveDate::from_ymd_opt(year as i32, month.value, day.value)
            .filter(|_| month.count <= 2 && day.count <= 2);
        let (date, time) = date
            .zip(NaiveTime::from_hms_nano_opt(hour, minute, second, self.nanos))
            .ok_or(TimeProblem::NoSuchTime)?;
        Ok(WrittenTime { clock: date.and_time(time), offset: self.offset })
    }
}
