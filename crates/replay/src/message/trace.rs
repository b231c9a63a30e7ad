//! A trace id ties a call to the calls that it caused. By default it is carried in the
//! `traceparent` header of W3C Trace Context.

use xxhash_rust::xxh3::xxh3_128;

use super::{Call, Place};

pub const HEADER: &str = "traceparent";

/// Turns a trace id into a number. An id that is not 32 hex digits, or is all zeros, is hashed.
pub fn number(id: &str) -> u128 {
    let given = u128::from_str_radix(id, 16).ok().filter(|number| id.len() == 32 && *number != 0);
    given.unwrap_or_else(|| xxh3_128(id.as_bytes()))
}

pub fn parent(trace: u128, span: u64) -> String {
    format!("00-{trace:032x}-{:016x}-01", span.max(1))
}

pub fn of(call: &Call, place: Option<&Place>) -> Option<String> {
    let found = place
        .map_or_else(|| call.request.header(HEADER).map(str::to_owned), |place| place.find(call))?;
    match found.split('-').collect::<Vec<_>>()[..] {
        [version, id, _, _, ..] if version.len() == 2 && id.len() == 32 => Some(id.to_owned()),
        _ => place.map(|_| found),
    }
}
