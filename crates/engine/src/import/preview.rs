//! A dry run shows the first events of a file, and the types that their fields would get.

use reprise_model::batch::{Cell, EventBatch};
use reprise_model::fields::Kind;
use reprise_model::restriction::Restriction;
use reprise_store::Load;
use serde::{Deserialize, Serialize};

const SHOWN_EVENTS: usize = 5;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Preview {
    pub events: Vec<PreviewedEvent>,
    /// Each entry has an entity type of those events, one of its columns, and the column's SQL
    /// type.
    pub types: Vec<[String; 3]>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PreviewedEvent {
    pub entity_type: String,
    pub entity_id: String,
    pub event_id: String,
    pub event_type: String,
    pub business_time: String,
    pub fields: Vec<(String, String)>,
}

impl Preview {
    pub(super) fn add_events(&mut self, batch: &EventBatch) {
        for row in batch.rows().take(SHOWN_EVENTS - self.events.len()) {
            let field = |cell: &Cell| {
                (batch.names()[cell.name as usize].clone(), batch.text(cell.text).to_owned())
            };
            self.events.push(PreviewedEvent {
                entity_type: row.entity_type().to_owned(),
                entity_id: row.entity_id().to_owned(),
                event_id: row.event_id().to_owned(),
                event_type: row.event_type().to_owned(),
                business_time: row.business_time().to_string(),
                fields: row.cells().iter().map(field).collect(),
            });
        }
    }

    pub(super) fn add_types(&mut self, load: &Load, restriction: Option<&Restriction>) {
        let mut entity_types: Vec<&String> =
            self.events.iter().map(|event| &event.entity_type).collect();
        entity_types.sort();
        entity_types.dedup();
        for entity_type in entity_types {
            let fields = &load.definition(entity_type).fields;
            let hidden =
                restriction.map(|it| it.redaction(entity_type, fields)).unwrap_or_default();
            for field in fields.without(&hidden).iter() {
                let sql_type = match field.kind {
                    _ if field.shape.is_some() => "as its schema says".to_owned(),
                    Kind::Unknown => "no values yet".to_owned(),
                    Kind::Bool => "BOOLEAN".to_owned(),
                    Kind::Whole => "BIGINT".to_owned(),
                    Kind::Decimal { scale } => format!("DECIMAL(38, {scale})"),
                    Kind::Float => "DOUBLE".to_owned(),
                    Kind::Text => "VARCHAR".to_owned(),
                };
                self.types.push([entity_type.clone(), field.column.clone(), sql_type]);
            }
        }
    }
}
