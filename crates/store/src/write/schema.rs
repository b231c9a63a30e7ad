//! Registering a Protobuf schema. Stored events of its types get their fields in the same commit.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::AsArray;
use reprise_model::batch::EventBatch;
use reprise_model::definition::Definition;
use reprise_model::schema::{Schema, Schemas};
use reprise_model::{Result, Version, wire};
use serde::{Deserialize, Serialize};

use super::Writer;
use super::growth::Growth;
use crate::archive::columns::{Header, UTC};
use crate::archive::decoded;
use crate::log::commit::Change;
use crate::{Column, Filter, Scan};

/// What registering a schema did.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Registered {
    /// The store's version afterwards.
    pub version: Version,
    /// False if all of it was registered before.
    pub is_new: bool,
    /// The full names of its messages.
    pub messages: Vec<String>,
    /// Things to know, such as a stored payload that is not what its type says.
    pub warnings: Vec<String>,
}

impl Writer {
    pub fn add_schema(&mut self, schema: Schema) -> Result<Registered> {
        let (messages, is_new) = (schema.message_names(), self.catalog.schemas.admit(&schema)?);
        let mut growth = Growth::default();
        if is_new {
            let (schema, mut schemas) = (Arc::new(schema), self.catalog.schemas.clone());
            schemas.push(self.next_version(), schema.clone());
            let names = messages.iter().map(String::as_str).collect();
            for entity_type in self.catalog.tables.keys() {
                self.grow_for_stored(entity_type, &names, &schemas, &mut growth)?;
            }
            let changes = [vec![Change::Schema { schema }], growth.changes()].concat();
            self.commit_changes("schema", &messages[0], changes)?;
        }
        Ok(Registered {
            version: self.catalog.version,
            is_new,
            messages,
            warnings: growth.warnings,
        })
    }

    /// Grows an entity type's fields to hold its stored payloads of these messages.
    fn grow_for_stored(
        &self,
        entity_type: &str,
        messages: &HashSet<&str>,
        schemas: &Schemas,
        growth: &mut Growth,
    ) -> Result<()> {
        let snapshot = self.store.snapshot()?;
        let pieces = |columns: &[Header]| {
            let scan = Scan {
                entity_type: entity_type.to_owned(),
                moment: snapshot.present(),
                columns: columns.iter().copied().map(Column::Header).collect(),
                filter: Filter::default(),
                zone: UTC.to_owned(),
            };
            snapshot.plan(&scan).map(|plan| plan.pieces)
        };
        let is_wanted = |type_url: &str| messages.contains(wire::message_name(type_url));
        let payloads = pieces(&[Header::PayloadType, Header::PayloadBytes, Header::EventId])?;
        for (types, payloads) in pieces(&[Header::PayloadType])?.iter().zip(&payloads) {
            let types = types.read()?;
            if !types
                .iter()
                .flat_map(|rows| rows.column(0).as_string::<i32>())
                .flatten()
                .any(is_wanted)
            {
                continue;
            }
            for rows in payloads.read()? {
                let (mut batch, _): (EventBatch, _) = decoded::payloads(&rows, is_wanted)?;
                let unreadable = batch.decode_payloads(schemas, 0..batch.rows().len());
                growth.note_unreadable(&batch, &unreadable);
                let known = growth.definition(&self.catalog, entity_type).unwrap_or_default();
                let grown = known.fields.grown(
                    &batch,
                    batch.rows().iter(),
                    self.catalog.position.0 + 1,
                    &mut growth.warnings,
                )?;
                let fields = grown.unwrap_or_else(|| known.fields.clone());
                growth.define(
                    entity_type,
                    Definition { fields, decoded_before: self.next_version(), ..(*known).clone() },
                );
            }
        }
        Ok(())
    }
}
