//! A replay adds these headers to a request and to a broker's message alike. They let the target
//! tell a replay from live traffic, and drop an event that it gets twice.

use reprise_model::Event;

pub const KEY: &str = "idempotency-key";
pub const RUN: &str = "x-replay-run";
pub const TIME: &str = "x-replay-time";

/// Returns an event's idempotency key. An id is unique only within its type, so a plan with several
/// types adds the type.
pub fn key(event: &Event, has_many_types: bool) -> String {
    match has_many_types {
        true => format!("{}:{}", event.entity_type, event.event_id),
        false => event.event_id.clone(),
    }
}
