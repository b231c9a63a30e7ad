//! This module turns a time into an instant, which is Hudi's name for a commit. An instant is
//! spelled by its writer's clock, and most tables do not say in which zone.

use chrono::DateTime;
use reprise_model::{BusinessTime, Error, Result, Zone};

use super::timeline::Timeline;

const HOUR_MICROS: i64 = 3600 * 1_000_000;
/// The clocks of all zones lie between these offsets from UTC.
const OFFSETS: [i64; 2] = [-12 * HOUR_MICROS, 14 * HOUR_MICROS];

pub struct Clock<'a> {
    pub zone: Option<Zone>,
    pub timeline: &'a Timeline,
}

impl Clock<'_> {
    /// Spells a time as an instant. Without a zone it fails, unless the time lies between the same
    /// two commits in every zone.
    pub fn instant_of(&self, time: BusinessTime) -> Result<String> {
        if let Some(zone) = &self.zone {
            return Ok(spelled(zone.wall_clock(time.micros())));
        }
        let [earliest, latest] =
            OFFSETS.map(|offset| spelled(time.micros().saturating_add(offset)));
        let is_between = |instant: &String| earliest < *instant && *instant <= latest;
        if self.timeline.commits.keys().any(is_between) {
            return Err(unknown_zone());
        }
        Ok(earliest)
    }

    /// Spells a time that is compared with rows, whose commits may have left the timeline.
    pub fn instant_among_rows(&self, time: BusinessTime, has_archived: bool) -> Result<String> {
        let instant = self.instant_of(time)?;
        let is_in_doubt = self.zone.is_none() && has_archived && instant < self.timeline.start;
        if is_in_doubt { Err(unknown_zone()) } else { Ok(instant) }
    }
}

fn unknown_zone() -> Error {
    Error::invalid(
        "the answer depends on the time zone of the program that writes it, which the table does not say. \
         Give it with CREATE OR REPLACE EXTERNAL TABLE … WITH (timeline_zone = 'Asia/Shanghai'), or ask for an instant",
    )
}

fn spelled(wall_clock: i64) -> String {
    DateTime::from_timestamp_micros(wall_clock)
        .unwrap_or_default()
        .format("%Y%m%d%H%M%S%3f")
        .to_string()
}
