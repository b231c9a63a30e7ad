//! The definitions that one commit's events need.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;

use reprise_model::batch::{EventBatch, Row};
use reprise_model::definition::{DELETES_TAG, Definition, EntityOrder, TOMBSTONE};
use reprise_model::names::quote;
use reprise_model::{Error, Result, captured};

use crate::archive::rows::Placed;
use crate::catalog::Catalog;
use crate::log::commit::Change;

#[derive(Default)]
pub struct Growth {
    /// In the order they were met, which is the order in which the catalog numbers new types.
    changed: Vec<(String, Arc<Definition>)>,
    pub warnings: Vec<String>,
    has_unreadable: bool,
}

impl Growth {
    /// Sorts rows by entity type, and grows each type's fields to hold them.
    pub fn admit<'a>(
        &mut self,
        catalog: &Catalog,
        batch: &'a EventBatch,
        placed: Vec<Placed>,
    ) -> Result<BTreeMap<&'a str, Vec<Placed>>> {
        let row = |placed: &Placed| &batch.rows()[placed.row as usize];
        let mut by_type: BTreeMap<&str, Vec<Placed>> = BTreeMap::new();
        // Neighbours of one type share its text.
        for same in placed.chunk_by(|a, b| row(a).entity_type == row(b).entity_type) {
            by_type
                .entry(batch.text(row(&same[0]).entity_type))
                .or_default()
                .extend_from_slice(same);
        }
        for (entity_type, rows) in &by_type {
            let known = self.definition(catalog, entity_type);
            let is_new = known.is_none();
            let known = known.unwrap_or_default();
            let grown = known
                .fields
                .grown(batch, rows.iter().map(row), rows[0].placement.position, &mut self.warnings)
                .map_err(|error| error.at(quote(entity_type)))?;
            let mut definition = Cow::Borrowed(&*known);
            if let Some(fields) = grown {
                definition.to_mut().fields = fields;
            }
            for row in rows.iter().map(row).take_while(|_| batch.has_tags()) {
                follow_tags(&mut definition, batch, row);
            }
            if is_new || matches!(definition, Cow::Owned(_)) {
                self.define(entity_type, definition.into_owned());
            }
        }
        Ok(by_type)
    }

    /// Warns of the first payload that is stored without fields.
    pub fn note_unreadable(&mut self, batch: &EventBatch, unreadable: &[(usize, Error)]) {
        if let Some((row, error)) = unreadable.first()
            && !std::mem::replace(&mut self.has_unreadable, true)
        {
            let event_id = quote(batch.text(batch.rows()[*row].event_id));
            self.warnings.push(format!("payloads that cannot be decoded have no fields. The first is of event {event_id}: {error}"));
        }
    }

    pub fn define(&mut self, entity_type: &str, definition: Definition) {
        match self.changed.iter_mut().find(|(name, _)| name == entity_type) {
            Some((_, changed)) => *changed = Arc::new(definition),
            None => self.changed.push((entity_type.to_owned(), Arc::new(definition))),
        }
    }

    pub fn definition(&self, catalog: &Catalog, entity_type: &str) -> Option<Arc<Definition>> {
        let changed = self
            .changed
            .iter()
            .find(|(name, _)| name == entity_type)
            .map(|(_, definition)| definition.clone());
        changed.or_else(|| catalog.tables.get(entity_type).map(|table| table.definition()))
    }

    /// The number that an admitted type has, or will have once [`Self::changes`] are applied.
    pub fn table_number(&self, catalog: &Catalog, entity_type: &str) -> usize {
        let new_types = self
            .changed
            .iter()
            .map(|(name, _)| name)
            .filter(|name| !catalog.tables.contains_key(*name));
        let upcoming =
            || catalog.tables.len() + 1 + new_types.take_while(|name| *name != entity_type).count();
        catalog.tables.get(entity_type).map_or_else(upcoming, |table| table.number)
    }

    pub fn changes(&self) -> Vec<Change> {
        self.changed
            .iter()
            .cloned()
            .map(|(entity_type, definition)| Change::Define { entity_type, definition })
            .collect()
    }
}

/// Some tags change the definition of their event's type, in whichever store they reach.
fn follow_tags(definition: &mut Cow<'_, Definition>, batch: &EventBatch, row: &Row) {
    let event_type = batch.text(row.event_type);
    for (name, value) in batch.tags(row) {
        if name == captured::TABLE && !definition.captured_from.contains(value) {
            definition.to_mut().captured_from.insert(value.to_owned());
        }
        if name != DELETES_TAG {
            continue;
        }
        if definition.rules.delete_on.iter().all(|known| known != event_type) {
            definition.to_mut().rules.delete_on.push(event_type.to_owned());
        }
        // A tombstone has the broker's time, which says nothing about the times in the values.
        if event_type == TOMBSTONE && !definition.has_tombstones {
            definition.to_mut().has_tombstones = true;
            definition.to_mut().rules.order = EntityOrder::ShardSequence;
        }
    }
}
