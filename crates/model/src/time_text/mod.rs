//! This module reads times as people write them.
//!
//! Only a text with one meaning is read. `03/04/2024` needs a [`DateOrder`], and `20240304`, which
//! is also a count since 1970, needs a format.

mod from_str;
mod spelled;

use chrono::format::{Parsed, StrftimeItems};
use chrono::{NaiveDate, NaiveDateTime, NaiveTime};

pub use self::spelled::DateOrder;
use self::spelled::Spelled;
use crate::{BusinessTime, Error, Result, Zone, names};

const NANOS_PER_SECOND: i128 = 1_000_000_000;

/// A problem says why a text is not a time.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum TimeProblem {
    Unknown,
    NoSuchTime,
    OutOfRange,
    DateOrCount(&'static str),
    DayOrMonth,
    NotInOrder(DateOrder),
    NotInFormat(String),
    Repeated,
}

/// This says which instant a local time means, if the clocks went back and showed it twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Repeated {
    First,
    Second,
    Refused,
}

impl TimeProblem {
    pub fn describe(&self, text: &str) -> String {
        let text = names::quote(text);
        match self {
            Self::Unknown => format!("{text} is not a time such as '2024-03-15 10:00:00'"),
            Self::NoSuchTime => format!("{text} is not a date and time that exists"),
            Self::OutOfRange => format!("{text} is outside the years 1 to 9999"),
            Self::DateOrCount(_) => format!("{text} could be a date or a count since 1970"),
            Self::DayOrMonth => format!("{text} does not show which number is the day"),
            Self::NotInOrder(order) => format!("{text} is no date in the order {}", order.name()),
            Self::NotInFormat(format) => format!("{text} does not fit the time format '{format}'"),
            Self::Repeated => format!(
                "{text} came twice, as the clocks went back. Say which one is meant with --repeated-time first or --repeated-time second"
            ),
        }
    }

    /// Says how to import a file that has such a time.
    pub fn advice(&self) -> String {
        match self {
            Self::Unknown => {
                ". Give its spelling with --time-format, such as '%d.%m.%Y %H.%M', or 'excel' for a spreadsheet's count of days".to_owned()
            }
            Self::DateOrCount(format) => {
                format!(". Say which with --time-format '{format}' or --time-format epoch")
            }
            Self::DayOrMonth => {
                ". Say so with --date-order dmy, mdy or ymd, or with --time-format".to_owned()
            }
            _ => String::new(),
        }
    }
}

/// A written time is a date and a clock, before a zone is applied to them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct WrittenTime {
    clock: NaiveDateTime,
    offset: Option<i32>,
}

impl WrittenTime {
    /// Counts the date and the time of day from 1970, whatever offset follows them.
    pub fn clock_micros(self) -> i64 {
        self.clock.and_utc().timestamp_micros()
    }

    /// Takes a missing zone for UTC, so that no option of an import changes the result.
    pub fn in_utc(self) -> Result<BusinessTime, TimeProblem> {
        self.at_offset(self.offset.unwrap_or(0))
    }

    #[inline(always)]
    pub fn in_zone(self, zone: &Zone, repeated: Repeated) -> Result<BusinessTime, TimeProblem> {
        if let Some(offset) = self.offset {
            return self.at_offset(offset);
        }
        let (first, second) = zone.offsets_of_local(&self.clock);
        // A date stands for the start of its day, also where midnight comes twice.
        match (second.filter(|_| self.clock.time() != NaiveTime::MIN), repeated) {
            (None, _) | (_, Repeated::First) => self.at_offset(first),
            (Some(second), Repeated::Second) => self.at_offset(second),
            (Some(_), Repeated::Refused) => Err(TimeProblem::Repeated),
        }
    }

    #[inline(always)]
    fn at_offset(self, offset: i32) -> Result<BusinessTime, TimeProblem> {
        let clock = self.clock.and_utc();
        BusinessTime::from_unix(
            clock.timestamp() - i64::from(offset),
            clock.timestamp_subsec_nanos(),
        )
        .map_err(|_| TimeProblem::OutOfRange)
    }
}

#[derive(Clone, Debug)]
pub struct TimeReader {
    pub zone: Zone,
    pub order: Option<DateOrder>,
    pub repeated: Repeated,
    format: Option<String>,
}

impl TimeReader {
    /// `format` is a `strftime` pattern, `epoch` or `excel`.
    pub fn new(zone: Zone, format: Option<String>) -> Self {
        Self { zone, order: None, repeated: Repeated::First, format }
    }

    pub fn check_format(format: &str) -> Result<()> {
        if !matches!(format, "epoch" | "excel")
            && (!format.contains('%') || StrftimeItems::new(format).parse().is_err())
        {
            return Err(Error::invalid(format!(
                "{} is not a time format. Give a strftime pattern such as '%d.%m.%Y %H:%M', 'epoch' or 'excel'",
                names::quote(format)
            )));
        }
        Ok(())
    }

    pub fn read(&self, text: &str) -> Result<BusinessTime, TimeProblem> {
        self.read_as_written(text)?.in_zone(&self.zone, self.repeated)
    }

    #[inline(always)]
    pub fn read_as_written(&self, text: &str) -> Result<WrittenTime, TimeProblem> {
        match fixed_width(text).filter(|_| self.format.is_none()) {
            Some(time) => Ok(time),
            None => self.read_any(text.trim()),
        }
    }

    fn read_any(&self, text: &str) -> Result<WrittenTime, TimeProblem> {
        match self.format.as_deref() {
            Some("epoch") => count_since_1970(text).ok_or(TimeProblem::Unknown)?,
            Some(format) => {
                let formatted =
                    if format == "excel" { count_of_days(text) } else { in_format(text, format) };
                // A workbook may hold date cells, which come year first, among texts.
                let plain = || year_first(text).filter(|_| !format.starts_with("%Y"))?.ok();
                formatted.or_else(plain).ok_or_else(|| TimeProblem::NotInFormat(format.to_owned()))
            }
            None => year_first(text)
                .or_else(|| date_or_count(text).map(Err))
                .or_else(|| count_since_1970(text))
                .or_else(|| Some(Spelled::parse(text)?.read(self.order)))
                .ok_or(TimeProblem::Unknown)?,
        }
    }
}

/// Returns what a text means in each of [`DateOrder::ALL`], if its date is three bare numbers that
/// leave the order open.
pub fn readings(text: &str) -> Option<[Option<WrittenTime>; 3]> {
    Spelled::parse(text)?.readings()
}

/// Reads a spreadsheet's time, which counts days since the end of 1899, to the millisecond.
fn count_of_days(text: &str) -> Option<WrittenTime> {
    // Before March 1900, spreadsheets disagree about a day that did not exist.
    let days =
        text.replace(',', ".").parse().ok().filter(|days: &f64| (61.0..3e6).contains(days))?;
    let millis = chrono::TimeDelta::try_milliseconds((days * 86_400_000.0).round() as i64)?;
    let start = NaiveDate::from_ymd_opt(1899, 12, 30)?.and_time(NaiveTime::MIN);
    Some(WrittenTime { clock: start.checked_add_signed(millis)?, offset: None })
}

fn in_format(text: &str, format: &str) -> Option<WrittenTime> {
    let mut parsed = Parsed::new();
    chrono::format::parse(&mut parsed, text, StrftimeItems::new(format)).ok()?;
    if parsed.timestamp().is_some() {
        return Some(WrittenTime {
            clock: parsed.to_naive_datetime_with_offset(0).ok()?,
            offset: Some(0),
        });
    }
    let has_hour = parsed.hour_mod_12().is_some();
    if has_hour && parsed.minute().is_none() {
        parsed.set_minute(0).ok()?;
    }
    let time = if has_hour { parsed.to_naive_time().ok()? } else { NaiveTime::MIN };
    Some(WrittenTime {
        clock: parsed.to_naive_date().ok()?.and_time(time),
        offset: parsed.offset(),
    })
}

/// Refuses digits that also spell a date of our era, such as `20240315`.
fn date_or_count(text: &str) -> Option<TimeProblem> {
    let format = match text.len() {
        8 => "%Y%m%d",
        12 => "%Y%m%d%H%M",
        14 => "%Y%m%d%H%M%S",
        17 => "%Y%m%d%H%M%S%3f",
        _ => return None,
    };
    let is_date =
        (text.starts_with("19") || text.starts_with("20")) && in_format(text, format).is_some();
    is_date.then_some(TimeProblem::DateOrCount(format))
}

fn count_since_1970(text: &str) -> Option<Result<WrittenTime, TimeProblem>> {
    let mut input = Input(text.as_bytes());
    let sign = if input.skip(b"-") { -1 } else { 1 };
    let whole = i128::from(input.number(1, 19)?);
    let fraction = if input.skip(b".") { input.nanos()? } else { 0 };
    // A small number with a fraction is more likely a spreadsheet's count of days.
    if !input.0.is_empty() || (fraction != 0 && whole < 100_000) {
        return None;
    }
    let nanos_per_unit = match whole {
        ..100_000_000_000 => NANOS_PER_SECOND,
        100_000_000_000..100_000_000_000_000 => 1_000_000,
        100_000_000_000_000..100_000_000_000_000_000 => 1000,
        _ => 1,
    };
    let nanos =
        sign * (whole * nanos_per_unit + i128::from(fraction) * nanos_per_unit / NANOS_PER_SECOND);
    let seconds = nanos.div_euclid(NANOS_PER_SECOND);
    let nanos = nanos.rem_euclid(NANOS_PER_SECOND);
    let time = chrono::DateTime::from_timestamp(seconds as i64, nanos as u32);
    Some(
        time.map(|time| WrittenTime { clock: time.naive_utc(), offset: Some(0) })
            .ok_or(TimeProblem::OutOfRange),
    )
}

/// Reads `2024-03-15 10:00:00`, with any fraction and a `Z`. Most files spell their times so, and
/// then each digit has a known place.
#[inline(always)]
fn fixed_width(text: &str) -> Option<WrittenTime> {
    let (start, rest) = text.as_bytes().split_first_chunk::<19>()?;
    let marks = [start[4], start[7], start[10], start[13], start[16]];
    let [b'-', b'-', b' ' | b'T', b':', b':'] = marks else { return None };
    let pair = |place: usize| {
        let digit = |place: usize| u32::from(start[place].wrapping_sub(b'0'));
        (digit(place).max(digit(place + 1)) < 10).then(|| digit(place) * 10 + digit(place + 1))
    };
    let mut input = Input(rest);
    let nanos = if input.skip(b".") { input.nanos()? } else { 0 };
    let offset = input.skip(b"Z").then_some(0);
    let date = NaiveDate::from_ymd_opt((pair(0)? * 100 + pair(2)?) as i32, pair(5)?, pair(8)?)?;
    let clock = date.and_hms_nano_opt(pair(11)?, pair(14)?, pair(17)?, nanos)?;
    input.0.is_empty().then_some(WrittenTime { clock, offset })
}

fn year_first(text: &str) -> Option<Result<WrittenTime, TimeProblem>> {
    let mut input = Input(text.as_bytes());
    let year = input.number(4, 4)?;
    input.require(b"-/.")?;
    let month = input.number(1, 2)?;
    input.require(b"-/.")?;
    let day = input.number(1, 2)?;
    let mut hour = 0;
    let mut minute = 0;
    let mut second = 0;
    let mut nanos = 0;
    let mut offset = None;
    if !input.0.is_empty() {
        input.require(b"Tt ")?;
        input.skip_spaces();
        hour = input.number(1, 2)?;
        input.require(b":")?;
        minute = input.number(2, 2)?;
        if input.skip(b":") {
            second = input.number(2, 2)?;
            if input.skip(b".,") {
                nanos = input.nanos()?;
            }
        }
        input.skip_spaces();
        if let Some(added) = input.half_of_day() {
            hour = (1..=12).contains(&hour).then_some(hour % 12 + added)?;
            input.skip_spaces();
        }
        if !input.0.is_empty() {
            offset = Some(offset_seconds(&text[text.len() - input.0.len()..])?);
        }
    }
    // A leap second counts as the last instant of its minute, as Unix time has no place for it.
    let (second, nanos) = if second == 60 { (59, 999_999_999) } else { (second, nanos) };
    let clock = NaiveDate::from_ymd_opt(year as i32, month as u32, day as u32)
        .and_then(|date| date.and_hms_nano_opt(hour as u32, minute as u32, second as u32, nanos));
    Some(clock.map(|clock| WrittenTime { clock, offset }).ok_or(TimeProblem::NoSuchTime))
}

/// Reads `Z`, `UTC`, `+08`, `+0800` or `+08:00`.
fn offset_seconds(text: &str) -> Option<i32> {
    if ["Z", "UTC", "GMT"].iter().any(|name| text.eq_ignore_ascii_case(name)) {
        return Some(0);
    }
    let mut input = Input(text.as_bytes());
    let sign = input.sign()?;
    let hours = input.number(2, 2)?;
    let minutes = if input.skip(b":") || !input.0.is_empty() { input.number(2, 2)? } else { 0 };
    (input.0.is_empty() && hours < 24 && minutes < 60)
        .then_some(sign * (hours * 3600 + minutes * 60) as i32)
}

struct Input<'a>(&'a [u8]);

impl Input<'_> {
    #[inline(always)]
    fn skip(&mut self, any_of: &[u8]) -> bool {
        let found = self.0.first().is_some_and(|byte| any_of.contains(byte));
        self.0 = &self.0[usize::from(found)..];
        found
    }

    /// Skips one of these bytes, and gives none if another comes next.
    #[inline(always)]
    fn require(&mut self, any_of: &[u8]) -> Option<()> {
        self.skip(any_of).then_some(())
    }

    /// Reads the `+` or `-` of an offset, as 1 or -1.
    fn sign(&mut self) -> Option<i32> {
        if self.skip(b"-") { Some(-1) } else { self.skip(b"+").then_some(1) }
    }

    fn skip_spaces(&mut self) {
        self.0 = self.0.trim_ascii_start();
    }

    #[inline(always)]
    fn number(&mut self, fewest: usize, most: usize) -> Option<u64> {
        let mut number = 0;
        let mut count = 0;
        while count < most
            && let Some(digit @ b'0'..=b'9') = self.0.get(count)
        {
            number = number * 10 + u64::from(digit - b'0');
            count += 1;
        }
        self.0 = &self.0[count..];
        (count >= fewest).then_some(number)
    }

    #[inline(always)]
    fn nanos(&mut self) -> Option<u32> {
        let before = self.0.len();
        let digits = self.number(1, 9)?;
        let nanos = digits * 10u64.pow(9 - (before - self.0.len()) as u32);
        while self.skip(b"0") {}
        Some(nanos as u32)
    }

    /// Reads `AM` or `PM`, and returns the hours that it adds.
    fn half_of_day(&mut self) -> Option<u64> {
        let (word, rest) = self.0.split_at_checked(2)?;
        let added =
            [(b"AM", 0), (b"PM", 12)].iter().find(|(name, _)| word.eq_ignore_ascii_case(*name))?.1;
        self.0 = rest;
        Some(added)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str, zone: &str, format: Option<&str>) -> Result<String, TimeProblem> {
        TimeReader::new(zone.parse().unwrap(), format.map(String::from))
            .read(text)
            .map(|time| time.to_string())
    }

    #[test]
    fn spellings_with_one_meaning_are_read() {
        for (text, expected) in [
            ("2024-03-15T10:00:00Z", "2024-03-15T10:00:00Z"),
            ("2014/10/22 11:15:41.000", "2014-10-22T11:15:41Z"),
            ("2020/2/29 7:00", "2020-02-29T07:00:00Z"),
            ("2020/2/29 12:05 am", "2020-02-29T00:05:00Z"),
            ("2020.02.29 7:00:01 PM", "2020-02-29T19:00:01Z"),
            (" 2024-03-15 ", "2024-03-15T00:00:00Z"),
            ("2011-10-11 13:45:40.276000+02:00", "2011-10-11T11:45:40.276Z"),
            ("2014-11-10T13:53:41,690+0100", "2014-11-10T12:53:41.690Z"),
            ("2024-03-15 10:00:00 -05", "2024-03-15T15:00:00Z"),
            ("0001-01-01T00:00:00.000000001Z", "0001-01-01T00:00:00.000000001Z"),
            ("9999-12-31T23:59:59.999999999Z", "9999-12-31T23:59:59.999999999Z"),
            ("1710496800", "2024-03-15T10:00:00Z"),
            ("1710496800.25", "2024-03-15T10:00:00.250Z"),
            ("1710496800001", "2024-03-15T10:00:00.001Z"),
            ("1710496800000001", "2024-03-15T10:00:00.000001Z"),
            ("1710496800000000001", "2024-03-15T10:00:00.000000001Z"),
            ("-1", "1969-12-31T23:59:59Z"),
            ("2020年2月29日", "2020-02-29T00:00:00Z"),
            ("2020年02月29日 星期六 下午7:05", "2020-02-29T19:05:00Z"),
            ("2020年2月29日19时5分7秒", "2020-02-29T19:05:07Z"),
            ("2020/2/29 上午 12：30：00", "2020-02-29T00:30:00Z"),
            ("2020-02-29 中午12点", "2020-02-29T12:00:00Z"),
            ("29.02.2020", "2020-02-29T00:00:00Z"),
            ("2/29/20 7:00", "2020-02-29T07:00:00Z"),
            ("05/05/2020, 07:00", "2020-05-05T07:00:00Z"),
            ("Feb 29, 2020 7:00 PM", "2020-02-29T19:00:00Z"),
            ("February 3rd, 2020 at 7\u{202f}p.m.", "2020-02-03T19:00:00Z"),
            ("03-FEB-20", "2020-02-03T00:00:00Z"),
            ("2020-Feb-03", "2020-02-03T00:00:00Z"),
            ("Sat, 29 Feb 2020 19:00:00 -0500", "2020-03-01T00:00:00Z"),
            ("Sat Feb 29 19:00:00 UTC 2020", "2020-02-29T19:00:00Z"),
            ("Sat Feb 29 2020 19:00:00 GMT+0800 (中国标准时间)", "2020-02-29T11:00:00Z"),
            ("29/Feb/2020:19:00:00 +0100", "2020-02-29T18:00:00Z"),
            ("20200229T190000Z", "2020-02-29T19:00:00Z"),
            ("2020-02-29 19:00:00 UTC+8", "2020-02-29T11:00:00Z"),
        ] {
            assert_eq!(read(text, "UTC", None).as_deref(), Ok(expected), "{text}");
        }
    }

    #[test]
    fn the_short_way_to_a_time_agrees_with_the_long_one() {
        let mut read = 0;
        for place in 0..24 {
            for other in "019:-. TZ/a".chars() {
                let mut text = "2024-02-29 10:59:50.250Z".to_owned();
                text.replace_range(place..=place, &other.to_string());
                if let Some(time) = fixed_width(&text) {
                    assert_eq!(year_first(&text), Some(Ok(time)), "{text}");
                    read += 1;
                }
            }
        }
        assert!(read > 40, "{read}");
    }

    #[test]
    fn doubtful_spellings_are_refused() {
        for text in [
            "Feb 2020",
            "10:00",
            "2月29日",
            "Feb 29, 2020 13:00 AM",
            "2020-02-29 10:00 11:00",
            "45366.41",
            "1.7E+12",
            "2024-03-15 10:00 CST",
            "2024-03-15 10:0é",
            "",
        ] {
            assert_eq!(read(text, "UTC", None), Err(TimeProblem::Unknown), "{text}");
        }
        for text in ["03/04/2024", "24-03-15"] {
            assert_eq!(read(text, "UTC", None), Err(TimeProblem::DayOrMonth), "{text}");
        }
        assert_eq!(read("20240315", "UTC", None), Err(TimeProblem::DateOrCount("%Y%m%d")));
        assert_eq!(read("2023-02-29", "UTC", None), Err(TimeProblem::NoSuchTime));
        assert_eq!(read("0000-01-01", "UTC", None), Err(TimeProblem::OutOfRange));
    }

    #[test]
    fn a_format_settles_the_doubt() {
        assert_eq!(read("03/04/2024", "UTC", Some("%d/%m/%Y")).unwrap(), "2024-04-03T00:00:00Z");
        assert_eq!(read("45366.5", "UTC", Some("excel")).unwrap(), "2024-03-15T12:00:00Z");
        assert_eq!(read("20240315", "+08:00", Some("%Y%m%d")).unwrap(), "2024-03-14T16:00:00Z");
        assert_eq!(read("20240315", "+08:00", Some("epoch")).unwrap(), "1970-08-23T06:18:35Z");
    }

    #[test]
    fn local_times_at_a_clock_change_keep_the_earlier_offset() {
        assert_eq!(
            read("2024-03-31 02:30", "Europe/Berlin", None).unwrap(),
            "2024-03-31T01:30:00Z"
        );
        assert_eq!(
            read("2024-10-27 02:30", "Europe/Berlin", None).unwrap(),
            "2024-10-27T00:30:00Z"
        );
    }
}
