//! This module makes a row as it would be stored after an erasure of some of its fields.
//!
//! The store keeps no hash of an erased value, as a birthday could be guessed from one. It tells a
//! redelivery by erasing the same fields from the new row, and comparing what is left.

use std::collections::BTreeMap;

use super::{Body, EventBatch, Header, Row};
use crate::Result;
use crate::redaction::{ERASED_TAG, Redaction};
use crate::schema::Schemas;

impl Row<'_> {
    /// Each row of the result is one form that the erased event may have.
    pub fn erased_forms(self, redaction: &Redaction, schemas: &Schemas) -> Result<EventBatch> {
        let tags = self.tags().map(|(name, value)| (name.to_owned(), value.to_owned()));
        let mut tags: BTreeMap<String, String> = tags.collect();
        tags.insert(ERASED_TAG.to_owned(), redaction.to_tag());
        let header = Header { tags: &tags, ..self.header() };
        let mut forms = EventBatch::default();
        match self.body() {
            Body::Empty => {}
            Body::Cells => {
                let name = |column: u32| &self.batch.names()[column as usize];
                let kept = self.cells().iter().filter(|cell| !redaction.covers(name(cell.name)));
                let names = kept.clone().map(|cell| name(cell.name).clone());
                forms = EventBatch::with_columns(names.collect(), 0);
                forms.push_cells(&header, kept.map(|cell| self.batch.text(cell.text)))?;
            }
            Body::Json(text) => {
                forms.push(&header, Body::Json(&redaction.clear_members(text)?))?;
                // It may be the export of a file's row, whose erased cells are simply absent.
                forms.push(&header, Body::Json(&redaction.remove_members(text)?))?;
            }
            Body::Protobuf { type_url, bytes } => {
                // A payload that cannot be decoded has never had a field erased.
                if let Ok(bytes) = redaction.clear_message(schemas, type_url, bytes) {
                    forms.push(&header, Body::Protobuf { type_url, bytes: &bytes })?;
                }
            }
        }
        Ok(forms)
    }
}
