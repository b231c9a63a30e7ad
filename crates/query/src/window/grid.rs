//! This module computes where windows begin and end.
//!
//! A [`Grid`] cuts time into numbered slices. Every tumbling, hopping or cumulating window is a run
//! of slices, and has the number of its last one. So slice `s` is in the windows `s..=last_window(s)`.

use std::ops::Range;

use arrow::datatypes::IntervalMonthDayNano;
use chrono::{DateTime, Datelike, NaiveDate, NaiveTime};
use reprise_model::{Error, Result, Zone, limits};
use serde::{Deserialize, Serialize};

const HOUR: i64 = 3_600_000_000;
const DAY: i64 = 24 * HOUR;
const WEEK: i64 = 7 * DAY;
/// This is the time from Thursday, 1 January 1970, to the Monday after it.
const FIRST_MONDAY: i64 = 4 * DAY;
const LONGEST: i64 = 1000 * 366 * DAY;
/// Times beyond this count as this, which keeps all arithmetic within range.
const FARTHEST: i64 = 100 * LONGEST;
/// Short slices keep to the offset that the zone had at the start of 2020.
const REFERENCE: i64 = 1_577_836_800_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Length {
    Micros(i64),
    Months(i64),
}

impl Length {
    pub fn of(interval: IntervalMonthDayNano) -> Result<Self> {
        let IntervalMonthDayNano { months, days, nanoseconds } = interval;
        let micros = i64::from(days).saturating_mul(DAY).saturating_add(nanoseconds / 1000);
        match months {
            0 if nanoseconds % 1000 == 0 && (-LONGEST..=LONGEST).contains(&micros) => {
                Ok(Self::Micros(micros))
            }
            -12_000..=12_000 if (days, nanoseconds) == (0, 0) => Ok(Self::Months(months.into())),
            _ => Err(Error::invalid(
                "a length is whole months or else whole microseconds, up to 1,000 years",
            )),
        }
    }

    pub fn is_positive(self) -> bool {
        matches!(self, Self::Micros(1..) | Self::Months(1..))
    }

    /// Returns where the first period of this length starts. Whole weeks start on a Monday.
    fn first_start(self) -> i64 {
        if matches!(self, Self::Micros(micros) if micros % WEEK == 0) { FIRST_MONDAY } else { 0 }
    }

    /// Returns how many of `part` make this length, if they fit without a rest. For months, it is
    /// the most that can be needed.
    fn times(self, part: Self) -> Option<i64> {
        match (self, part) {
            (Self::Micros(whole), Self::Micros(part))
            | (Self::Months(whole), Self::Months(part)) => {
                (whole % part == 0).then_some(whole / part)
            }
            (Self::Months(months), Self::Micros(part)) => {
                (DAY % part == 0).then(|| (DAY / part).saturating_mul(31 * months))
            }
            (Self::Micros(_), Self::Months(_)) => None,
        }
    }
}

/// Slices of up to an hour are all equally long. Longer ones follow the zone's wall clock.
#[derive(Clone, Debug, Serialize, Deserialize)]
struct Grid {
    length: Length,
    offset: i64,
    zone: Zone,
    /// This tells where slice 0 starts, if all are equally long.
    origin: Option<i64>,
}

impl Grid {
    fn new(length: Length, offset: i64, zone: &Zone) -> Self {
        let is_even =
            matches!(length, Length::Micros(micros) if micros <= HOUR || *zone == Zone::UTC);
        let origin = is_even.then(|| offset + REFERENCE - zone.wall_clock(REFERENCE));
        Self { length, offset, zone: zone.clone(), origin }
    }

    fn start(&self, slice: i64) -> i64 {
        let wall_clock = match (self.length, self.origin) {
            (Length::Micros(length), Some(origin)) => return origin + slice * length,
            (Length::Micros(length), None) => slice * length,
            (Length::Months(length), _) => {
                let year = (slice * length).div_euclid(12);
                let month = (slice * length).rem_euclid(12);
                let first = NaiveDate::from_ymd_opt(year as i32, month as u32 + 1, 1);
                first.unwrap_or_default().and_time(NaiveTime::MIN).and_utc().timestamp_micros()
            }
        };
        self.zone.reaches(wall_clock + self.offset)
    }

    fn slice_of(&self, time: i64) -> i64 {
        let time = time.clamp(-FARTHEST, FARTHEST);
        let wall_clock = || self.zone.wall_clock(time) - self.offset;
        let mut slice = match (self.length, self.origin) {
            (Length::Micros(length), Some(origin)) => return (time - origin).div_euclid(length),
            (Length::Micros(length), None) => wall_clock().div_euclid(length),
            (Length::Months(length), _) => {
                let date = DateTime::from_timestamp_micros(wall_clock()).unwrap_or_default();
                (i64::from(date.year()) * 12 + i64::from(date.month0())).div_euclid(length)
            }
        };
        // Clocks that were put back show a time of an earlier slice.
        while self.start(slice + 1) <= time {
            slice += 1;
        }
        slice
    }

    /// Returns the first slice that starts at a time or later.
    fn slice_from(&self, time: i64) -> i64 {
        self.slice_of(time - 1) + 1
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Windows {
    slices: Grid,
    extent: Extent,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
enum Extent {
    Slices(i64),
    /// A window reaches back to the start of a period of this grid.
    SoFar(Grid),
}

impl Windows {
    /// Tumbling windows are those that slide by their size.
    pub fn hopping(slide: Length, size: Length, offset: i64, zone: &Zone) -> Result<Self> {
        if matches!((slide, size), (Length::Micros(_), Length::Months(_))) {
            return Err(Error::invalid("a window of months must slide by months"));
        }
        let extent = Extent::Slices(slices_in(size, slide, "slide")?);
        Ok(Self { slices: Grid::new(slide, offset + slide.first_start(), zone), extent })
    }

    pub fn cumulating(step: Length, size: Length, offset: i64, zone: &Zone) -> Result<Self> {
        slices_in(size, step, "step")?;
        let offset = offset + size.first_start();
        let extent = Extent::SoFar(Grid::new(size, offset, zone));
        Ok(Self { slices: Grid::new(step, offset, zone), extent })
    }

    pub fn is_tumbling(&self) -> bool {
        matches!(self.extent, Extent::Slices(1))
    }

    pub fn is_cumulating(&self) -> bool {
        matches!(self.extent, Extent::SoFar(_))
    }

    /// Returns the slice that holds a time. Its number is also that of the first window that ends
    /// after the time.
    pub fn slice_of(&self, time: i64) -> i64 {
        self.slices.slice_of(time)
    }

    pub fn span_of_slice(&self, slice: i64) -> Range<i64> {
        self.slices.start(slice)..self.slices.start(slice + 1)
    }

    pub fn last_window(&self, slice: i64) -> i64 {
        match &self.extent {
            Extent::Slices(count) => slice + count - 1,
            Extent::SoFar(periods) => {
                self.slices.slice_from(periods.start(self.block_of(slice) + 1)) - 1
            }
        }
    }

    pub fn first_slice(&self, window: i64) -> i64 {
        match &self.extent {
            Extent::Slices(count) => window - count + 1,
            Extent::SoFar(periods) => self.slices.slice_from(periods.start(self.block_of(window))),
        }
    }

    /// Blocks are runs of slices so long that no window reaches into three of them.
    pub fn block_of(&self, slice: i64) -> i64 {
        match &self.extent {
            Extent::Slices(count) => slice.div_euclid(*count),
            Extent::SoFar(periods) => periods.slice_of(self.slices.start(slice)),
        }
    }

    pub fn start(&self, window: i64) -> i64 {
        self.slices.start(self.first_slice(window))
    }

    pub fn end(&self, window: i64) -> i64 {
        self.slices.start(window + 1)
    }
}

fn slices_in(size: Length, slice: Length, name: &str) -> Result<i64> {
    match size.times(slice) {
        Some(count) if count <= limits::WINDOWS_PER_EVENT => Ok(count),
        Some(count) => Err(Error::invalid(format!(
            "each event would be in {count} windows, and the limit is {}. Choose a longer {name}",
            limits::WINDOWS_PER_EVENT
        ))),
        None => Err(Error::invalid(format!(
            "the size must be a whole multiple of the {name}, which comes before it"
        ))),
    }
}
