//! The definitions that one commit's events need.

use std::collections::BTreeMap;
use std::sync::Arc;

use reprise_model::Result;
use reprise_model::batch::EventBatch;
use reprise_model::definition::Definition;
use reprise_model::names::quote;

use crate::archive::rows::Placed;
use crate::catalog::Catalog;
use crate::log::commit::Change;

#[derive(Default)]
pub struct Growth {
    /// In the order they were met, which is the order in which the catalog numbers new types.
    changed: Vec<(String, Arc<Definition>)>,
    pub warnings: Vec<String>,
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
        for same in
            placed.chunk_by(|a, b| batch.text(row(a).entity_type) == batch.text(row(b).entity_type))
        {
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
                .grown(batch, rows.iter().map(row), &mut self.warnings)
                .map_err(|error| error.at(quote(entity_type)))?;
            if grown.is_some() || is_new {
                let definition = Arc::new(Definition {
                    fields: grown.unwrap_or_default(),
                    rules: known.rules.clone(),
                });
                match self.changed.iter_mut().find(|(name, _)| name == entity_type) {
                    Some((_, changed)) => *changed = definition,
                    None => self.changed.push(((*entity_type).to_owned(), definition)),
                }
            }
        }
        Ok(by_type)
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
