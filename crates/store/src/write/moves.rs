//! Numbers an event that a branch moves to another entity.
//!
//! Had it been that entity's from the start, it would have got the `shard_sequence` of the next event
//! that arrived there. It takes that number, and its earlier place in the log puts it first of the two.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use arrow::array::AsArray;
use arrow::datatypes::{Int32Type, Int64Type};
use reprise_model::Result;
use reprise_model::batch::Row;
use reprise_model::content::Key;

use crate::indexer::Index;
use crate::{Filter, Header, Scan, Snapshot};

/// For each entity that has got a moved event, the places of its events with their numbers.
#[derive(Default)]
pub struct Moves(HashMap<Key, Vec<(i64, i32)>>);

impl Moves {
    /// Returns `None` if the row's entity has had no event since the place `first`.
    pub fn number(
        &mut self,
        snapshot: &Snapshot,
        index: &mut Index,
        row: Row<'_>,
        first: i64,
    ) -> Result<Option<i32>> {
        if index.highest(row.entity_key())?.is_none() {
            return Ok(None);
        }
        let places = match self.0.entry(row.entity_key()) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => new.insert(places(snapshot, row)?),
        };
        let next = places.partition_point(|(place, _)| *place < first);
        Ok(places.get(next).map(|(_, number)| *number))
    }
}

fn places(snapshot: &Snapshot, row: Row<'_>) -> Result<Vec<(i64, i32)>> {
    let mut places = Vec::new();
    let filter = Filter { entity_ids: Some(vec![row.entity_id().to_owned()]), ..Filter::default() };
    let headers = [Header::OriginalPosition, Header::ShardSequence];
    let scan = Scan::of_headers(row.entity_type(), snapshot.present(), &headers, filter);
    snapshot.scan(&scan, |rows| {
        let numbers = rows.column(1).as_primitive::<Int32Type>().values().iter().copied();
        let own = rows.column(0).as_primitive::<Int64Type>().values().iter().copied();
        places.extend(own.zip(numbers));
        Ok(())
    })?;
    places.sort_unstable();
    Ok(places)
}
