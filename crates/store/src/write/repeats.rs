//! Whether a row repeats the event that has its id. The content hash nearly always tells. Where it
//! cannot, the stored event is read.

use reprise_model::batch::{Body, EventBatch, Row};
use reprise_model::{Payload, Position, Result, content};

use crate::Store;
use crate::catalog::Catalog;
use crate::index::layer::Entry;

/// An event's `global_sequence` and payload.
pub type Original = (i64, Payload);

pub struct Repeats<'a> {
    pub store: &'a Store,
    pub catalog: &'a Catalog,
    pub batch: &'a EventBatch,
    /// Finds the event at a position that is not durable yet.
    pub pending: &'a dyn Fn(i64) -> Option<Original>,
}

impl Repeats<'_> {
    pub fn is_repeat(&self, row: &Row, entry: &Entry) -> Result<bool> {
        if entry.content == Entry::ERASED || matches(row, row.content, entry, entry.position) {
            return Ok(true);
        }
        // A file's row comes back as JSON once it has been exported.
        let as_cells = match row.body {
            Body::Json(text) => content::of_cells(self.batch.text(text)).ok(),
            _ => None,
        };
        let contents = [Some(row.content), as_cells.map(|hash| self.batch.content_with(row, hash))];
        let has_content = |stored_global: i64| {
            contents.iter().flatten().any(|content| matches(row, *content, entry, stored_global))
        };
        if has_content(entry.position) {
            return Ok(true);
        }
        let may_be_respelled =
            matches!(row.body, Body::Protobuf { .. }) && !self.catalog.schemas.is_empty();
        // A correction's `global_sequence` is not its position, nor is a sequencer's.
        if !may_be_respelled && !has_content(row.global_sequence) {
            return Ok(false);
        }
        let Some((global_sequence, payload)) = self.original(entry.position)? else {
            return Ok(false);
        };
        Ok(match (row.body, &payload) {
            (
                Body::Protobuf { type_url, bytes },
                Payload::Protobuf { type_url: url, bytes: original },
            ) if self.batch.text(type_url) == url
                && self.catalog.schemas.are_same(url, original, self.batch.bytes(bytes)) =>
            {
                let content = self.batch.content_with(row, content::of_protobuf(url, original));
                matches(row, content, entry, global_sequence)
            }
            _ => has_content(global_sequence),
        })
    }

    fn original(&self, position: i64) -> Result<Option<Original>> {
        if let Some(original) = (self.pending)(position) {
            return Ok(Some(original));
        }
        let stored =
            self.store.snapshot()?.events(Position(position - 1), Position(position))?.next();
        Ok(stored.transpose()?.map(|stored| (stored.event.global_sequence, stored.event.payload)))
    }
}

/// An event that was read from this store and sent back has the sequences that the store filled
/// in. It still repeats the original.
fn matches(row: &Row, content: u64, entry: &Entry, stored_global: i64) -> bool {
    let (global, shard) = (row.global_sequence, row.shard_sequence);
    let as_submitted = |submitted_global: i64, submitted_shard: i32| {
        content
            .wrapping_sub(content::of_sequences(global, shard))
            .wrapping_add(content::of_sequences(submitted_global, submitted_shard))
    };
    let (filled_global, filled_shard) = (
        if global == stored_global { 0 } else { global },
        if shard == entry.shard_sequence { 0 } else { shard },
    );
    content == entry.content
        || [(filled_global, filled_shard), (filled_global, shard), (global, filled_shard)]
            .iter()
            .any(|(global, shard)| as_submitted(*global, *shard) == entry.content)
}
