//! The headers that a replay adds, to a request and to a broker's message alike.

use reprise_model::Event;

pub const KEY: &str = "idempotency-key";
pub const RUN: &str = "x-replay-run";
pub const TIME: &str = "x-replay-time";

/// An event's id is unique only within its type.
pub fn key(event: &Event, has_many_types: bool) -> String {
    match has_many_types {
        true => format!("{}:{}", event.entity_type, event.event_id),
        false => event.event_id.clone(),
    }
}
