//! A row that cannot be computed is recorded as a failure of the event that caused it. This module
//! turns those records into the rows of `view_errors(…)`, and into the error that a reader gets.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, UInt32Array};
use arrow::compute::take_arrays;
use reprise_model::names::quote;
use reprise_model::{Error, Result, Zone};
use reprise_store::column_of::texts;
use reprise_store::{Header, Snapshot};

use crate::feed;
use crate::plan::Plan;
use crate::results::{FAILURES, Results};
use crate::state::{Key, key};

/// The columns of `view_errors(…)` before the message.
pub const HEADERS: [Header; 4] =
    [Header::Position, Header::EventId, Header::EntityType, Header::EntityId];

fn position_and_message(key: &[u8]) -> (i64, &str) {
    let (position, message) = key::split_number(key::suffix(key));
    (position, std::str::from_utf8(message).unwrap_or_default())
}

/// Decodes failures into the columns of `view_errors(…)`. The headers are NULL for a row that no
/// event caused.
pub fn columns(snapshot: &Snapshot, plan: &Plan, keys: &[Key]) -> Result<Vec<ArrayRef>> {
    let positions: Vec<i64> = keys.iter().map(|key| position_and_message(key).0).collect();
    let events = plan.headers_at(snapshot, &HEADERS, &Zone::UTC, positions.clone())?;
    let found = |position: &i64| {
        feed::positions(&events).binary_search(position).ok().map(|row| row as u32)
    };
    let mut columns =
        take_arrays(events.columns(), &positions.iter().map(found).collect::<UInt32Array>(), None)
            .map_err(Error::bug)?;
    columns.push(texts(keys, |key| position_and_message(key).1));
    Ok(columns)
}

/// Returns the earliest failure, which is why the view cannot be read.
pub fn first(snapshot: &Snapshot, plan: &Plan, results: &Results) -> Result<Option<Error>> {
    let mut first: Option<Key> = None;
    results.current.scan_buckets(FAILURES, i64::MIN..i64::MAX, |key, _| {
        if first.as_ref().is_none_or(|first| key::suffix(key) < key::suffix(first)) {
            first = Some(Key(key.to_vec()));
        }
    })?;
    let Some(first) = first else { return Ok(None) };
    let (position, message) = position_and_message(&first);
    let name = quote(&plan.name);
    let columns = columns(snapshot, plan, std::slice::from_ref(&first))?;
    let text = |column: &Arc<_>| quote(AsArray::as_string::<i32>(column).value(0)).to_string();
    let (place, remedy) = match position {
        0 => ("before any event".to_owned(), "Replace the view"),
        _ => (
            format!(
                "at event {} of {} (position {position})",
                text(&columns[1]),
                text(&columns[2])
            ),
            "Correct or void the event, or replace the view",
        ),
    };
    Ok(Some(Error::invalid(format!(
        "the view {name} has failed {place}: {message}. {remedy}, perhaps WITH (on_error = 'skip')"
    ))))
}
