//! Registers a Protobuf schema. Stored events of its types get their fields in the same commit.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::AsArray;
use reprise_model::batch::EventBatch;
use reprise_model::definition::Definition;
use reprise_model::schema::{Schema, Schemas};
use reprise_model::{Position, Result, Version, wire};
use serde::{Deserialize, Serialize};

use crate::archive::columns::Header;
use crate::archive::decoded;
use crate::catalog::Catalog;
use crate::log::change::Change;
use crate::write::evolution::Evolution;
use crate::{Filter, Scan, Snapshot, Store};

/// What registering a schema did.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Registered {
    /// The store's version afterwards.
    pub version: Version,
    /// This is false if the whole schema was registered before.
    pub is_new: bool,
    /// The full names of its messages.
    pub messages: Vec<String>,
    /// Things to know, such as a stored payload that is not what its type says.
    pub warnings: Vec<String>,
}

impl Store {
    /// Finding the stored payloads of its types runs beside the writer. If there are any, the
    /// writer is held while they are decoded.
    pub fn add_schema(&self, schema: Schema) -> Result<Registered> {
        let messages = schema.message_names();
        let names: HashSet<&str> = messages.iter().map(String::as_str).collect();
        let before = self.snapshot()?;
        let mut holders = HashSet::new();
        if before.catalog().schemas.admit(&schema)? {
            holders = before.types_holding(&names, Position(0))?;
        }
        self.write(|writer| {
            let snapshot = writer.snapshot();
            let mut evolution = Evolution::default();
            let catalog = snapshot.catalog();
            let is_new = catalog.schemas.admit(&schema)?;
            if is_new {
                let schema = Arc::new(schema);
                let mut schemas = catalog.schemas.clone();
                schemas.push(next_version(catalog), schema.clone());
                holders.extend(snapshot.types_holding(&names, before.catalog().position)?);
                for entity_type in catalog.tables.keys().filter(|name| holders.contains(*name)) {
                    snapshot.grow_for_stored(entity_type, &names, &schemas, &mut evolution)?;
                }
                let changes =
                    [vec![Change::Schema { schema }], evolution.changes(catalog)].concat();
                writer.commit_changes("schema", &messages[0], changes)?;
            }
            let version = writer.catalog().version;
            let messages = messages.clone();
            Ok(Registered { version, is_new, messages, warnings: evolution.warnings })
        })
    }
}

fn next_version(catalog: &Catalog) -> Version {
    Version(catalog.version.0 + 1)
}

impl Snapshot {
    /// Returns the entity types that have a payload of one of these messages after a position.
    fn types_holding(&self, messages: &HashSet<&str>, after: Position) -> Result<HashSet<String>> {
        let mut holders = HashSet::new();
        for entity_type in self.catalog().tables.keys().filter(|_| after < self.catalog().position)
        {
            let filter = Filter { after, ..Filter::default() };
            let scan =
                Scan::of_headers(entity_type, self.present(), &[Header::PayloadType], filter);
            self.scan(&scan, |rows| {
                let mut types = rows.column(0).as_string::<i32>().iter().flatten();
                if types.any(|type_url| messages.contains(wire::message_name(type_url))) {
                    holders.insert(entity_type.clone());
                }
                Ok(())
            })?;
        }
        Ok(holders)
    }

    /// Grows an entity type's fields to hold its stored payloads of these messages.
    fn grow_for_stored(
        &self,
        entity_type: &str,
        messages: &HashSet<&str>,
        schemas: &Schemas,
        evolution: &mut Evolution,
    ) -> Result<()> {
        let catalog = self.catalog();
        let headers = [Header::PayloadType, Header::PayloadBytes, Header::EventId];
        self.scan(
            &Scan::of_headers(entity_type, self.present(), &headers, Filter::default()),
            |rows| {
                let is_wanted = |type_url: &str| messages.contains(wire::message_name(type_url));
                let (mut batch, _): (EventBatch, _) = decoded::payloads(&rows, is_wanted)?;
                if batch.is_empty() {
                    return Ok(());
                }
                let unreadable = batch.decode_payloads(schemas, 0..batch.len());
                evolution.note_unreadable(&batch, &unreadable);
                let known = evolution.definition(catalog, entity_type).unwrap_or_default();
                let grown = known.fields.grown(
                    &batch,
                    batch.rows(),
                    catalog.position.0 + 1,
                    &mut evolution.warnings,
                )?;
                let fields = grown.unwrap_or_else(|| known.fields.clone());
                let definition = Definition {
                    fields,
                    decoded_before: next_version(catalog),
                    ..known.settings()
                };
                evolution.define(catalog, entity_type, definition);
                Ok(())
            },
        )
    }
}
