//! A Protobuf payload names its type with a URL, such as
//! `type.googleapis.com/replay.v1.OrderStatusChanged`. This module takes such URLs apart.

use crate::{Error, Result};

/// In the Protobuf form of an event, a JSON payload travels inside a message of this type.
pub(crate) const JSON_PAYLOAD: &str = "replay.v1.JsonPayload";

/// Returns the message's full name, such as `replay.v1.OrderStatusChanged`.
pub fn message_name(type_url: &str) -> &str {
    type_url.rsplit('/').next().unwrap_or(type_url)
}

/// Returns the event type of an event that has a Protobuf payload and names none, such as
/// `OrderStatusChanged`.
pub fn default_event_type(type_url: &str) -> &str {
    type_url.rsplit(['/', '.']).next().unwrap_or(type_url)
}

/// Refuses a payload that would read back from the log as another one.
pub(crate) fn check_type_url(type_url: &str) -> Result<()> {
    if message_name(type_url) == JSON_PAYLOAD {
        return Err(Error::invalid("give a JsonPayload as a JSON payload, not as a Protobuf one"));
    }
    Ok(())
}
