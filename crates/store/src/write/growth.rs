//! The definitions that one commit's events need.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use reprise_model::batch::EventBatch;
use reprise_model::definition::{DELETES_TAG, Definition};
use reprise_model::names::quote;
use reprise_model::{Error, Result};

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
            let deleting: BTreeSet<&str> = (rows.iter().map(row))
                .take_while(|_| batch.has_tags())
                .filter(|row| batch.tags(row).any(|(name, _)| name == DELETES_TAG))
                .map(|row| batch.text(row.event_type))
                .filter(|name| !known.rules.delete_on.iter().any(|known| known == name))
                .collect();
            if grown.is_some() || is_new || !deleting.is_empty() {
                let mut definition = (*known).clone();
                definition.fields = grown.unwrap_or(definition.fields);
                definition.rules.delete_on.extend(deleting.into_iter().map(str::to_owned));
                self.define(entity_type, definition);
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
