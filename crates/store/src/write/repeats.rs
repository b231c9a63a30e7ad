//! Decides whether a row repeats the event that has its id. The content hash nearly always tells.
//! Where it cannot, the stored event is read.

use reprise_model::batch::{Body, Row};
use reprise_model::{Event, Payload, Position, Result, content};

use crate::Snapshot;
use crate::index::Revision;
use crate::numbered::NumberedBatch;

pub struct Repeats<'a> {
    pub snapshot: &'a Snapshot,
    /// The batch that is being decided.
    pub events: &'a NumberedBatch,
}

impl Repeats<'_> {
    /// The revision must have its details.
    pub fn is_repeat(&self, row: Row<'_>, revision: &Revision) -> Result<bool> {
        if self.has_same_content(row, revision)? {
            return Ok(true);
        }
        // The stored event may have lost fields to an erasure, on this line or on the main one.
        let state = &self.snapshot.state;
        for line in std::iter::once(state).chain(state.parent.as_deref()) {
            let Some(table) = line.catalog.tables.get(row.entity_type()) else { continue };
            for redaction in &table.redactions {
                for form in row.erased_forms(redaction, &line.catalog.schemas)?.rows() {
                    if self.has_same_content(form, revision)? {
                        return Ok(true);
                    }
                }
            }
        }
        Ok(false)
    }

    fn has_same_content(&self, row: Row<'_>, revision: &Revision) -> Result<bool> {
        let position = revision.position;
        if revision.content == Revision::ERASED || matches(row, row.content(), revision, position) {
            return Ok(true);
        }
        // A file's row comes back as JSON once it has been exported.
        let as_cells = match row.body() {
            Body::Json(text) => content::of_cells(text).ok(),
            _ => None,
        };
        let contents = [Some(row.content()), as_cells.map(|hash| row.content_with(hash))];
        let has_content = |stored_global: i64| {
            contents.iter().flatten().any(|content| matches(row, *content, revision, stored_global))
        };
        if has_content(position) {
            return Ok(true);
        }
        let schemas = &self.snapshot.catalog().schemas;
        let may_be_respelled = matches!(row.body(), Body::Protobuf { .. }) && !schemas.is_empty();
        // A correction's `global_sequence` is not its position, nor is a sequencer's.
        if !may_be_respelled && !has_content(row.global_sequence()) {
            return Ok(false);
        }
        let Some(original) = self.original(position)? else { return Ok(false) };
        Ok(match (row.body(), &original.payload) {
            (
                Body::Protobuf { type_url, bytes },
                Payload::Protobuf { type_url: url, bytes: stored },
            ) if type_url == url && schemas.are_same(url, stored, bytes) => {
                let content = row.content_with(content::of_protobuf(url, stored));
                matches(row, content, revision, original.global_sequence)
            }
            _ => has_content(original.global_sequence),
        })
    }

    fn original(&self, position: i64) -> Result<Option<Event>> {
        if position > self.snapshot.catalog().position.0 {
            let row = self.events.positions.iter().rposition(|own| *own == position);
            return Ok(row.map(|row| self.events.stored_event(row).event));
        }
        let stored = self.snapshot.events(Position(position - 1), Position(position))?.next();
        Ok(stored.transpose()?.map(|stored| stored.event))
    }
}

/// An event that was read from this store and sent back has the sequences that the store filled
/// in. It still repeats the original.
fn matches(row: Row<'_>, content: u64, revision: &Revision, stored_global: i64) -> bool {
    let global = row.global_sequence();
    let shard = row.shard_sequence();
    let as_submitted = |submitted_global: i64, submitted_shard: i32| {
        content
            .wrapping_sub(content::of_sequences(global, shard))
            .wrapping_add(content::of_sequences(submitted_global, submitted_shard))
    };
    let stored_shard = revision.details.map(|details| details.shard_sequence);
    let filled_global = if global == stored_global { 0 } else { global };
    let filled_shard = if Some(shard) == stored_shard { 0 } else { shard };
    content == revision.content
        || [(filled_global, filled_shard), (filled_global, shard), (global, filled_shard)]
            .iter()
            .any(|(global, shard)| as_submitted(*global, *shard) == revision.content)
}
