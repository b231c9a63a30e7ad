//! This module reads and writes dates and times in ISO 8601's order, as in
//! `2024-03-15 10:00:00.5+01`.

use reprise_model::names::quote;
use reprise_model::{Error, Result, Zone};

use super::calendar::{self, DAY, HOUR, MINUTE, SECOND};

/// This is a time as its text gave it, before any zone is applied.
pub struct ParsedTime {
    pub midnight: i64,
    /// This is the time of day, which may be 24:00.
    pub clock: i64,
    pub zone: Option<Zone>,
}

impl ParsedTime {
    pub fn read(text: &str) -> Result<Self> {
        let trimmed = text.trim();
        if trimmed.eq_ignore_ascii_case("epoch") {
            return Ok(Self { midnight: 0, clock: 0, zone: Some(Zone::UTC) });
        }
        Self::read_iso(trimmed).or_else(|| Self::read_other(trimmed)).ok_or_else(|| {
            Error::invalid(format!("{} is not a time such as '2024-03-15 10:00:00'", quote(text)))
        })
    }

    fn read_iso(text: &str) -> Option<Self> {
        let (date, rest) = text.split_once([' ', 'T', 't']).unwrap_or((text, ""));
        let parts: Vec<&str> = date.split(['-', '/']).collect();
        let [year, month, day] = match parts[..] {
            [year, month, day] if year.len() == 4 => [year, month, day],
            [all] if all.len() == 8 => [all.get(..4)?, all.get(4..6)?, all.get(6..)?],
            _ => return None,
        };
        let date = calendar::date(digits(year)?, digits(month)?, digits(day)?).ok()?;
        let (clock, zone) = read_time_of_day(rest)?;
        Some(Self { midnight: calendar::midnight(date), clock, zone })
    }

    /// Reads the spellings that an import accepts, such as `15 March 2024`.
    fn read_other(text: &str) -> Option<Self> {
        let mut numbers = text.split(['-', '/', '.', ' ']).map(digits);
        // PostgreSQL would take the first for the month, and most of the world for the day.
        let is_ambiguous =
            matches!((numbers.next(), numbers.next()), (Some(Some(..=12)), Some(Some(..=12))));
        if is_ambiguous || text.parse::<f64>().is_ok() {
            return None;
        }
        let in_utc = Zone::UTC.read(text).ok()?.micros();
        let elsewhere = calendar::fixed_zone(HOUR).ok()?.read(text).ok()?.micros();
        let zone = (in_utc == elsewhere).then_some(Zone::UTC);
        let clock = in_utc.rem_euclid(DAY);
        Some(Self { midnight: in_utc - clock, clock, zone })
    }

    pub fn wall_clock(&self) -> Result<i64> {
        calendar::checked(self.midnight + self.clock)
    }

    /// Returns the instant in the zone that the text named, or else in `zone`.
    pub fn instant(&self, zone: &Zone) -> Result<i64> {
        calendar::instant(self.zone.as_ref().unwrap_or(zone), self.wall_clock()?)
    }
}

fn digits(text: &str) -> Option<i64> {
    let is_plain = text.len() <= 9 && text.bytes().all(|byte| byte.is_ascii_digit());
    text.parse().ok().filter(|_| is_plain)
}

/// Reads `10:00`, `10:00:00.5` or `10:00 PM`, and the zone after it.
fn read_time_of_day(text: &str) -> Option<(i64, Option<Zone>)> {
    let text = text.trim();
    let end = text.find(|letter: char| !letter.is_ascii_digit() && !":.".contains(letter));
    let (clock, rest) = text.split_at(end.unwrap_or(text.len()));
    let mut clock = if clock.is_empty() { 0 } else { read_clock(clock)? };
    let mut rest = rest.trim();
    let (half, after) = rest.split_once(' ').unwrap_or((rest, ""));
    if let Some(index) = ["am", "pm"].iter().position(|it| it.eq_ignore_ascii_case(half)) {
        clock = Some(clock).filter(|clock| *clock < 13 * HOUR)? % (12 * HOUR);
        clock += index as i64 * 12 * HOUR;
        rest = after.trim();
    }
    let zone = match rest.as_bytes().first() {
        None => None,
        Some(b'+' | b'-') => Some(calendar::fixed_zone(read_offset(rest)?).ok()?),
        Some(_) => Some(calendar::zone_named(rest).ok()?),
    };
    (clock <= DAY).then_some((clock, zone))
}

/// Reads `+01`, `+0530` or `-05:30`.
pub fn read_offset(text: &str) -> Option<i64> {
    let (sign, unsigned) = text.split_at_checked(1)?;
    let (hours, minutes) = match unsigned.split_once(':') {
        Some(parts) => parts,
        None if unsigned.len() > 2 => unsigned.split_at_checked(unsigned.len() - 2)?,
        None => (unsigned, "0"),
    };
    let offset = digits(hours)? * HOUR + digits(minutes).filter(|it| *it < 60)? * MINUTE;
    Some(if sign == "-" { -offset } else { offset })
}

/// Reads hours and minutes, perhaps with seconds. The hours have no limit.
pub fn read_clock(text: &str) -> Option<i64> {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    let parts: Vec<i64> = whole.split(':').map(digits).collect::<Option<_>>()?;
    let (hours, minutes, seconds) = match parts[..] {
        [hours, minutes] if fraction.is_empty() => (hours, minutes, 0),
        [minutes, seconds] => (0, minutes, seconds),
        [hours, minutes, seconds] => (hours, minutes, seconds),
        _ => return None,
    };
    let fraction = format!("0.{fraction}").parse::<f64>().ok()?;
    let micros = (fraction * SECOND as f64).round_ties_even() as i64;
    (minutes < 60 && seconds <= 60)
        .then(|| hours * HOUR + minutes * MINUTE + seconds * SECOND + micros)
}

pub fn read_time(text: &str) -> Result<i64> {
    match read_time_of_day(text).filter(|_| text.contains(':')) {
        Some((clock, _)) => Ok(clock),
        None => ParsedTime::read(text).map(|written| written.clock),
    }
}

pub fn clock_text(micros: i64) -> String {
    let hours = micros / HOUR;
    let minutes = micros % HOUR / MINUTE;
    let seconds = micros % MINUTE / SECOND;
    let fraction = format!(".{:06}", micros % SECOND);
    let fraction = fraction.trim_end_matches('0').trim_end_matches('.');
    format!("{hours:02}:{minutes:02}:{seconds:02}{fraction}")
}

pub fn timestamp_text(wall_clock: i64) -> Result<String> {
    let date = calendar::civil(wall_clock)?.date();
    Ok(format!("{date} {}", clock_text(wall_clock.rem_euclid(DAY))))
}

/// An offset shows its minutes and seconds only if it has some.
pub fn offset_text(offset: i64) -> String {
    let sign = if offset < 0 { '-' } else { '+' };
    let clock = clock_text(offset.abs());
    format!("{sign}{}", clock.trim_end_matches(":00"))
}
