//! The tags with which an event steers a replay.

use reprise_model::names::quote;
use reprise_model::{Error, Event, Result};

use crate::pace::{Speed};

pub const SKIP: &str = "replay.skip";
pub const SPEED: &str = "replay.speed";
pub const DEPENDENCY: &str = "replay.dependency";
/// The payload is a recorded call.
pub const CALL: &str = reprise_model::calls::CALL_TAG;

pub fn is_sent(event: &Event) -> bool {
    let is_off = |value: &String| {
        ["false", "0", "no"].iter().any(|off| off.eq_ignore_ascii_case(value.trim()))
    };
    event.tags.get(SKIP).is_none_or(is_off) && !event.tags.contains_key(DEPENDENCY)
}

pub fn speed(event: &Event) -> Result<Option<Speed>> {
    let place = |error: Error| error.at(format!("{}, tag {SPEED}", name(event)));
    event.tags.get(SPEED).map(|text| text.parse().map_err(place)).transpose()
}

pub fn name(event: &Event) -> String {
    format!("the event {} of {}", quote(&event.event_id), quote(&event.entity_type))
}
