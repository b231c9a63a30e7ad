//! This module converts between instants and wall clocks, which both count microseconds since 1970.
//!
//! On the day that clocks change, a wall clock may name no instant or two. As in PostgreSQL, a time
//! that is skipped keeps the offset from before the change, and one that is repeated means the second.

use chrono::{DateTime, Datelike, NaiveDate, NaiveDateTime, NaiveTime};
use reprise_model::names::quote;
use reprise_model::{Error, Result, Zone};

pub const SECOND: i64 = 1_000_000;
pub const MINUTE: i64 = 60 * SECOND;
pub const HOUR: i64 = 60 * MINUTE;
pub const DAY: i64 = 24 * HOUR;
/// This is the seconds from 1970 to 2000, from where PostgreSQL counts, and so rounds.
pub const SECONDS_TO_2000: i64 = 946_684_800;

/// These are the days of the years 1 to 9999.
const DAYS: std::ops::Range<i64> = -719_162..2_932_897;
/// The zones' tables end with this year.
const LAST_TABULATED_YEAR: i32 = 2099;
const END_OF_TABLES: i64 = 4_102_444_800 * SECOND;

/// These are abbreviations that are fixed offsets, in minutes, even where a zone has the same name.
const ABBREVIATIONS: [(&str, i64); 25] = [
    ("GMT", 0),
    ("WET", 0),
    ("BST", 60),
    ("CET", 60),
    ("MET", 60),
    ("CEST", 120),
    ("EET", 120),
    ("EEST", 180),
    ("HKT", 480),
    ("JST", 540),
    ("KST", 540),
    ("AEST", 600),
    ("AEDT", 660),
    ("NZST", 720),
    ("NZDT", 780),
    ("EDT", -240),
    ("EST", -300),
    ("CDT", -300),
    ("CST", -360),
    ("MDT", -360),
    ("MST", -420),
    ("PDT", -420),
    ("PST", -480),
    ("AKST", -540),
    ("HST", -600),
];

pub fn out_of_range() -> Error {
    Error::invalid("a time is outside the years 1 to 9999")
}

pub fn checked_day(day: i64) -> Result<i32> {
    if DAYS.contains(&day) { Ok(day as i32) } else { Err(out_of_range()) }
}

pub fn checked(micros: i64) -> Result<i64> {
    checked_day(micros.div_euclid(DAY)).map(|_| micros)
}

pub fn civil(wall_clock: i64) -> Result<NaiveDateTime> {
    let time = DateTime::from_timestamp_micros(checked(wall_clock)?);
    time.map(|time| time.naive_utc()).ok_or_else(out_of_range)
}

pub fn midnight(date: NaiveDate) -> i64 {
    date.and_time(NaiveTime::MIN).and_utc().timestamp_micros()
}

pub fn date(year: i64, month: i64, day: i64) -> Result<NaiveDate> {
    let date = || {
        NaiveDate::from_ymd_opt(year.try_into().ok()?, month.try_into().ok()?, day.try_into().ok()?)
    };
    if !(1..=9999).contains(&year) {
        return Err(out_of_range());
    }
    date().ok_or_else(|| Error::invalid(format!("there is no date {year:04}-{month:02}-{day:02}")))
}

/// Returns an instant at which every zone has the same offset as at this one, and that the tables
/// cover. The last rules go on for ever, so a later year is like a tabulated one with the same
/// calendar.
pub fn tabulated(instant: i64) -> i64 {
    if instant < END_OF_TABLES {
        return instant;
    }
    let same_calendar = || {
        let start = DateTime::from_timestamp_micros(instant)?.date_naive().with_ordinal(1)?;
        let earlier = (0..28)
            .filter_map(|back| NaiveDate::from_yo_opt(LAST_TABULATED_YEAR - back, 1))
            .find(|it| (it.weekday(), it.leap_year()) == (start.weekday(), start.leap_year()))?;
        Some(instant - midnight(start) + midnight(earlier))
    };
    same_calendar().unwrap_or(instant)
}

/// Returns how far a zone's clocks are ahead of UTC at an instant.
pub fn offset(zone: &Zone, instant: i64) -> i64 {
    if *zone == Zone::UTC {
        return 0;
    }
    let instant = tabulated(instant);
    zone.wall_clock(instant) - instant
}

pub fn wall_clock(zone: &Zone, instant: i64) -> i64 {
    instant.saturating_add(offset(zone, instant))
}

pub fn instant(zone: &Zone, wall_clock: i64) -> Result<i64> {
    let after = offset(zone, checked(wall_clock)? + DAY);
    if offset(zone, wall_clock - after) == after {
        return Ok(wall_clock - after);
    }
    Ok(wall_clock - offset(zone, wall_clock - DAY))
}

pub fn fixed_zone(offset: i64) -> Result<Zone> {
    let sign = if offset < 0 { '-' } else { '+' };
    if offset % MINUTE != 0 {
        return Err(Error::invalid("the offset of a time zone is whole minutes"));
    }
    format!("{sign}{:02}:{:02}", offset.abs() / HOUR, offset.abs() % HOUR / MINUTE).parse()
}

/// Returns the zone that a query names. `UTC+8` and `+08:00` lie west of Greenwich, as POSIX has
/// it.
pub fn zone_named(name: &str) -> Result<Zone> {
    let name = name.trim();
    let known = ABBREVIATIONS.iter().find(|(known, _)| known.eq_ignore_ascii_case(name));
    if let Some((_, minutes)) = known {
        return fixed_zone(minutes * MINUTE);
    }
    let westward = name.trim_start_matches(|letter: char| letter.is_ascii_alphabetic());
    let unsigned = westward.trim_start_matches(['+', '-']);
    let (hours, minutes) = unsigned.split_once(':').unwrap_or((unsigned, "0"));
    match (hours.parse::<u8>(), minutes.parse::<u8>()) {
        (Ok(hours @ ..24), Ok(minutes @ ..60)) => {
            let offset = i64::from(hours) * HOUR + i64::from(minutes) * MINUTE;
            fixed_zone(if westward.starts_with('-') { offset } else { -offset })
        }
        _ => name.parse().ok().filter(|_| !name.starts_with(['+', '-'])).ok_or_else(|| {
            Error::invalid(format!(
                "{} is not a time zone. Give a name such as Europe/Berlin",
                quote(name)
            ))
        }),
    }
}
