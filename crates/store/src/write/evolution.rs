//! A type's definition evolves with its events: a payload may bring a new field, or a value that
//! needs a wider type. This module collects the definitions that one commit's events need.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;

use reprise_model::batch::{EventBatch, Row};
use reprise_model::definition::{DELETES_TAG, Definition, EntityOrder, TOMBSTONE};
use reprise_model::names::quote;
use reprise_model::redefinition::Redefinition;
use reprise_model::{Error, Result, captured};

use crate::archive::rows;
use crate::catalog::Catalog;
use crate::log::change::Change;
use crate::numbered::NumberedBatch;

#[derive(Default)]
pub struct Evolution {
    /// The types are in the order in which they were met, which is the order in which the catalog
    /// numbers new types.
    changed: Vec<EvolvedType>,
    places: BTreeMap<String, usize>,
    new_types: usize,
    pub warnings: Vec<String>,
    has_unreadable: bool,
}

pub struct EvolvedType {
    pub entity_type: String,
    pub definition: Arc<Definition>,
    /// The number that the type has, or will have.
    number: usize,
}

impl Evolution {
    /// Sorts the stored rows by entity type, and grows each type's fields to hold them.
    pub fn admit<'a>(
        &mut self,
        catalog: &Catalog,
        events: &'a NumberedBatch,
    ) -> Result<Vec<(&'a str, Vec<u32>)>> {
        let batch = &events.batch;
        let by_type = rows::by_type(events);
        for (entity_type, rows) in &by_type {
            let position = events.positions[rows[0] as usize];
            let rows = rows.iter().map(|row| batch.row(*row as usize));
            let known = self.definition(catalog, entity_type);
            let is_new = known.is_none();
            let known = known.unwrap_or_default();
            let grown = known.fields.grown(batch, rows.clone(), position, &mut self.warnings);
            let mut definition = match grown.map_err(|error| error.at(quote(entity_type)))? {
                Some(fields) => Cow::Owned(Definition { fields, ..known.settings() }),
                None => Cow::Borrowed(&*known),
            };
            if batch.filled().tags {
                rows.for_each(|row| follow_tags(&mut definition, row));
            }
            if is_new || matches!(definition, Cow::Owned(_)) {
                self.define(catalog, entity_type, definition.into_owned());
            }
        }
        Ok(by_type)
    }

    /// Warns of the first payload that is stored without fields.
    pub fn note_unreadable(&mut self, batch: &EventBatch, unreadable: &[(usize, Error)]) {
        if let Some((row, error)) = unreadable.first()
            && !std::mem::replace(&mut self.has_unreadable, true)
        {
            let event_id = quote(batch.row(*row).event_id());
            self.warnings.push(format!("payloads that cannot be decoded have no fields. The first is of event {event_id}: {error}"));
        }
    }

    pub fn define(&mut self, catalog: &Catalog, entity_type: &str, definition: Definition) {
        let definition = Arc::new(definition);
        if let Some(place) = self.places.get(entity_type) {
            self.changed[*place].definition = definition;
            return;
        }
        let known = catalog.tables.get(entity_type).map(|table| table.number);
        self.new_types += usize::from(known.is_none());
        let number = known.unwrap_or(catalog.tables.len() + self.new_types);
        self.places.insert(entity_type.to_owned(), self.changed.len());
        self.changed.push(EvolvedType { entity_type: entity_type.to_owned(), definition, number });
    }

    fn evolved(&self, entity_type: &str) -> Option<&EvolvedType> {
        self.places.get(entity_type).map(|place| &self.changed[*place])
    }

    pub fn changed(&self) -> &[EvolvedType] {
        &self.changed
    }

    pub fn definition(&self, catalog: &Catalog, entity_type: &str) -> Option<Arc<Definition>> {
        let changed = self.evolved(entity_type).map(|grown| grown.definition.clone());
        changed.or_else(|| catalog.tables.get(entity_type).map(|table| table.definition()))
    }

    /// Returns the number that an admitted type has, or will have if no other new type comes first.
    pub fn table_number(&self, catalog: &Catalog, entity_type: &str) -> usize {
        self.evolved(entity_type).map_or_else(|| catalog.tables[entity_type].number, |it| it.number)
    }

    pub fn changes(&self, catalog: &Catalog) -> Vec<Change> {
        self.changed.iter().map(|it| redefine(catalog, &it.entity_type, &it.definition)).collect()
    }
}

/// Returns the change that gives an entity type this definition, from the one that `catalog` has.
pub fn redefine(catalog: &Catalog, entity_type: &str, definition: &Definition) -> Change {
    let before =
        catalog.tables.get(entity_type).map(|table| table.definition()).unwrap_or_default();
    let redefinition = Arc::new(Redefinition::between(&before, definition));
    Change::Redefine { entity_type: entity_type.to_owned(), redefinition }
}

/// Some tags change the definition of their event's type, in whichever store they reach.
fn follow_tags(definition: &mut Cow<'_, Definition>, row: Row<'_>) {
    let event_type = row.event_type();
    for (name, value) in row.tags() {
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
