//! Reprise has two clocks. Business time says when something happened, and is the producer's.
//! Record time says when the store learned of it.

use std::fmt::{self, Display};

use chrono::{
    DateTime, FixedOffset, LocalResult, NaiveDateTime, Offset, SecondsFormat, TimeDelta, TimeZone,
};
use serde::{Deserialize, Serialize};

use crate::{Error, Result};

const MICROS_PER_SECOND: i64 = 1_000_000;
const FIRST_SECOND: i64 = -62_135_596_800;
const LAST_SECOND: i64 = 253_402_300_799;

/// A business time says when an event happened, to the nanosecond, in the years 1 to 9999.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct BusinessTime {
    micros: i64,
    extra_nanos: u16,
}

impl BusinessTime {
    /// Makes a time from seconds since 1970 and nanoseconds within that second.
    #[inline(always)]
    pub fn from_unix(seconds: i64, nanos: u32) -> Result<Self> {
        if !(FIRST_SECOND..=LAST_SECOND).contains(&seconds) || nanos >= 1_000_000_000 {
            return Err(Error::invalid("the time is outside the years 1 to 9999"));
        }
        Ok(Self::from_parts(
            seconds * MICROS_PER_SECOND + i64::from(nanos / 1000),
            (nanos % 1000) as u16,
        ))
    }

    /// Returns seconds since 1970, and nanoseconds within that second.
    pub fn to_unix(self) -> (i64, u32) {
        let micros = self.micros.rem_euclid(MICROS_PER_SECOND) as u32;
        (self.micros.div_euclid(MICROS_PER_SECOND), micros * 1000 + u32::from(self.extra_nanos))
    }

    /// Joins the two columns in which the archive keeps a time.
    #[doc(hidden)]
    pub fn from_parts(micros: i64, extra_nanos: u16) -> Self {
        Self { micros, extra_nanos }
    }

    /// Returns whole microseconds since 1970, rounded down.
    pub fn micros(self) -> i64 {
        self.micros
    }

    /// Returns the nanoseconds that [`Self::micros`] leaves out.
    #[doc(hidden)]
    pub fn extra_nanos(self) -> u16 {
        self.extra_nanos
    }
}

/// The bound of a scan may lie outside the years that have a text. So `#[serde(with)]` writes it as
/// two numbers through this module.
pub mod time_in_parts {
    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    use super::BusinessTime;

    pub fn serialize<S: Serializer>(time: &Option<BusinessTime>, to: S) -> Result<S::Ok, S::Error> {
        time.map(|time| (time.micros, time.extra_nanos)).serialize(to)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(
        from: D,
    ) -> Result<Option<BusinessTime>, D::Error> {
        Ok(Option::deserialize(from)?
            .map(|(micros, nanos)| BusinessTime::from_parts(micros, nanos)))
    }
}

/// Writes RFC 3339, in UTC.
impl Display for BusinessTime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&Zone::UTC.format(*self))
    }
}

/// A record time says when the store recorded an event, to the microsecond.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct RecordTime(i64);

impl RecordTime {
    /// Makes a time from microseconds since 1970.
    pub fn from_micros(micros: i64) -> Self {
        Self(micros)
    }

    /// Returns microseconds since 1970.
    pub fn micros(self) -> i64 {
        self.0
    }

    #[doc(hidden)]
    pub fn before(self, length: std::time::Duration) -> Self {
        Self(self.0.saturating_sub(length.as_micros().try_into().unwrap_or(i64::MAX)))
    }
}

impl From<RecordTime> for BusinessTime {
    fn from(time: RecordTime) -> Self {
        Self::from_parts(time.0, 0)
    }
}

/// Writes RFC 3339, in UTC.
impl Display for RecordTime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        BusinessTime::from(*self).fmt(f)
    }
}

/// A time zone is a name such as `Asia/Shanghai`, or an offset such as `+08:00`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Zone(Rule);

#[derive(Clone, Debug, PartialEq, Eq)]
enum Rule {
    Utc,
    Fixed(FixedOffset),
    Named(chrono_tz::Tz),
}

impl Zone {
    /// This is Coordinated Universal Time.
    pub const UTC: Self = Self(Rule::Utc);

    /// Finds a zone of the IANA database, in any letter case.
    pub(crate) fn named(name: &str) -> Option<Self> {
        let mut zones = chrono_tz::TZ_VARIANTS.iter();
        zones
            .find(|zone| zone.name().eq_ignore_ascii_case(name))
            .map(|zone| Self(Rule::Named(*zone)))
    }

    /// Makes a zone that is always this many seconds ahead of UTC.
    pub(crate) fn fixed(seconds: i32) -> Option<Self> {
        FixedOffset::east_opt(seconds).map(|offset| Self(Rule::Fixed(offset)))
    }

    /// Writes a time as RFC 3339.
    pub fn format(&self, time: impl Into<BusinessTime>) -> String {
        let (seconds, nanos) = time.into().to_unix();
        let Some(utc) = DateTime::from_timestamp(seconds, nanos) else {
            return format!("{seconds} seconds after 1970");
        };
        let offset = self.offset_at(&utc.naive_utc());
        let local_second = seconds + i64::from(offset.local_minus_utc());
        // RFC 3339 has no way to write a local mean time such as +08:05:43, or the year 10000.
        if offset.local_minus_utc() % 60 != 0
            || !(FIRST_SECOND..=LAST_SECOND).contains(&local_second)
        {
            return utc.to_rfc3339_opts(SecondsFormat::AutoSi, true);
        }
        utc.with_timezone(&offset).to_rfc3339_opts(SecondsFormat::AutoSi, true)
    }

    #[inline(always)]
    fn offset_at(&self, utc: &NaiveDateTime) -> FixedOffset {
        match &self.0 {
            Rule::Utc => chrono::Utc.fix(),
            Rule::Fixed(offset) => *offset,
            Rule::Named(zone) => zone.offset_from_utc_datetime(utc).fix(),
        }
    }

    /// Returns what this zone's clocks show at a time. Both are in microseconds since 1970.
    #[doc(hidden)]
    pub fn wall_clock(&self, micros: i64) -> i64 {
        let utc = DateTime::from_timestamp_micros(micros).unwrap_or_default().naive_utc();
        micros + i64::from(self.offset_at(&utc).local_minus_utc()) * MICROS_PER_SECOND
    }

    /// Returns the first time at which this zone's clocks show `wall_clock` or have skipped it.
    #[doc(hidden)]
    pub fn reaches(&self, wall_clock: i64) -> i64 {
        let local = DateTime::from_timestamp_micros(wall_clock).unwrap_or_default().naive_utc();
        if let Rule::Named(zone) = &self.0
            && let Some(end) = chrono_tz::GapInfo::new(&local, zone).and_then(|gap| gap.end)
        {
            return end.timestamp_micros();
        }
        wall_clock - i64::from(self.offsets_of_local(&local).0) * MICROS_PER_SECOND
    }

    /// Returns how many seconds a local time is ahead of UTC, with a second answer if the clocks
    /// showed it twice. A time that they skipped keeps the offset from before the change.
    #[inline(always)]
    pub(crate) fn offsets_of_local(&self, local: &NaiveDateTime) -> (i32, Option<i32>) {
        let Rule::Named(zone) = &self.0 else {
            return (self.offset_at(local).local_minus_utc(), None);
        };
        let seconds = |offset: chrono_tz::TzOffset| offset.fix().local_minus_utc();
        match zone.offset_from_local_datetime(local) {
            LocalResult::Single(only) => (seconds(only), None),
            LocalResult::Ambiguous(first, second) => (seconds(first), Some(seconds(second))),
            LocalResult::None => {
                (self.offset_at(&(*local - TimeDelta::days(1))).local_minus_utc(), None)
            }
        }
    }
}

impl Display for Zone {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Rule::Utc => f.write_str("UTC"),
            Rule::Fixed(offset) => offset.fmt(f),
            Rule::Named(zone) => f.write_str(zone.name()),
        }
    }
}

impl Serialize for Zone {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}
