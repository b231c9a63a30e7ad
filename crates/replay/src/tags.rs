//! An event steers a replay through its tags. For example, `replay.skip` leaves it out, and
//! `replay.speed` changes the speed for the events after it.

use reprise_model::names::quote;
use reprise_model::{Error, Event, Result};

use crate::pace::Speed;

pub const SKIP: &str = "replay.skip";
pub const SPEED: &str = "replay.speed";
pub const DEPENDENCY: &str = "replay.dependency";
/// This tag says that the payload is a recorded call.
pub const CALL: &str = reprise_model::calls::CALL_TAG;

/// Says whether a replay sends the event. It does not if the event is to be skipped, or is a call
/// to a dependency, which a mock answers instead.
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

/// Names an event in an error message.
pub fn name(event: &Event) -> String {
    format!("the event {} of {}", quote(&event.event_id), quote(&event.entity_type))
}
