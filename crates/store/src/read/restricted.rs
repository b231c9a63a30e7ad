//! Shows the store as a token with a [`Restriction`] sees it.
//!
//! Everything that reads events goes through a snapshot's catalog and its scans, so the restriction
//! is applied in those two places alone. The catalog lacks the other entity types and the hidden
//! fields, and a scan takes the hidden fields out of each payload.

use std::sync::Arc;

use arrow::array::RecordBatch;
use reprise_model::definition::Definition;
use reprise_model::names::quote;
use reprise_model::redaction::Redaction;
use reprise_model::restriction::Restriction;
use reprise_model::schema::Schemas;
use reprise_model::{Error, ErrorKind, Result};

use super::logical::Column;
use super::snapshot::{Restricted, Snapshot};
use crate::archive::columns::Header;
use crate::archive::redact;
use crate::catalog::Table;
use crate::state::State;

impl Snapshot {
    /// Returns the same snapshot for a restricted reader. It is only for reading: a job that took
    /// its catalog for the whole one would remove the files of the other types.
    pub fn restricted(&self, restriction: &Restriction) -> Self {
        let whole = Arc::new(self.whole_state().clone());
        let mut snapshot = self.clone();
        snapshot.state = visible_part(&whole, restriction);
        snapshot.restricted = Some(Restricted { restriction: restriction.clone(), whole });
        snapshot
    }

    /// Returns the same snapshot with nothing left out, for work whose result is shared among
    /// readers.
    pub fn unrestricted(&self) -> Self {
        let mut snapshot = self.clone();
        if let Some(restricted) = snapshot.restricted.take() {
            snapshot.state = Arc::unwrap_or_clone(restricted.whole);
        }
        snapshot
    }

    pub fn restriction(&self) -> Option<&Restriction> {
        self.restricted.as_ref().map(|restricted| &restricted.restriction)
    }

    /// Fails for a restricted reader. `subject` is what may show any entity type or field.
    pub fn require_unrestricted(&self, subject: &str) -> Result<()> {
        self.restriction().map_or(Ok(()), |_| Err(Restriction::refusal(subject)))
    }

    pub(super) fn whole_state(&self) -> &State {
        self.restricted.as_ref().map_or(&self.state, |restricted| &restricted.whole)
    }

    /// Returns whether this snapshot's reader may see what an unrestricted scan of these columns
    /// gives.
    pub fn shows(&self, entity_type: &str, columns: &[Column]) -> bool {
        let Some(table) = self.catalog().tables.get(entity_type) else { return false };
        let fields = &table.stored_definition().fields;
        let is_shown = |column: &Column| match (column, column.field_number()) {
            (Column::Header(Header::Payload | Header::PayloadBytes), _) => table.hidden.is_empty(),
            (_, Some(number)) => {
                fields.get(number).is_some_and(|it| !table.hidden.covers(&it.name))
            }
            (_, None) => true,
        };
        columns.iter().all(is_shown)
    }
}

fn visible_part(whole: &State, restriction: &Restriction) -> State {
    let mut state = whole.clone();
    let contents = Arc::make_mut(&mut state.catalog.contents);
    let tables = Arc::make_mut(&mut contents.tables);
    tables.retain(|entity_type, _| restriction.allows(entity_type));
    for (entity_type, table) in tables {
        let hidden = restriction.redaction(entity_type, &table.stored_definition().fields);
        if !hidden.is_empty() {
            Arc::make_mut(table).hidden = hidden;
        }
    }
    // Each of these may hold, or lead to, the values of any type.
    contents.connectors.clear();
    contents.consumers.clear();
    contents.external_tables.clear();
    contents.reasons = Arc::default();
    contents.secret_key = None;
    state
}

/// Gives a scan's columns the numbers that their fields have in the stored definition.
pub(super) fn stored_columns(
    entity_type: &str,
    table: &Table,
    stored: &Definition,
    columns: &[Column],
) -> Result<Vec<Column>> {
    if table.hidden.is_empty() {
        return Ok(columns.to_vec());
    }
    let state_field = stored.rules.state_field.as_ref().and_then(|it| stored.fields.by_column(it));
    let is_hidden = |number: usize| table.hidden.covers(&stored.fields[number].name);
    if let Some(number) = state_field.filter(|number| is_hidden(*number)) {
        // Without that field no reader could tell which events were rejected.
        let message = format!(
            "this token cannot read {}, as its state machine goes by the hidden field {}",
            quote(entity_type),
            quote(&stored.fields[number].column)
        );
        return Err(Error::new(ErrorKind::Forbidden, message));
    }
    let shown: Vec<usize> = (0..stored.fields.len()).filter(|it| !is_hidden(*it)).collect();
    let renumbered = |column: &Column| match *column {
        Column::Header(header) => Column::Header(header),
        Column::Value(number) => Column::Value(shown[number]),
        Column::Overflow(number) => Column::Overflow(shown[number]),
        Column::Touches(number) => Column::Touches(shown[number]),
    };
    Ok(columns.iter().map(renumbered).collect())
}

/// Gives stored rows without the hidden fields, in their own columns and in the payloads.
pub(super) fn hide(
    mut rows: RecordBatch,
    hidden: &Redaction,
    stored: &Definition,
    schemas: &Schemas,
) -> Result<RecordBatch> {
    rows = redact::edit_json(rows, |_, payload| hidden.remove_members(payload))?;
    // A payload that cannot be decoded may hold any field, so it is withheld whole.
    rows = redact::edit_messages(rows, |_, type_url, bytes| {
        Ok(hidden.hide_in_message(schemas, type_url, bytes))
    })?;
    for field in stored.fields.iter().filter(|field| hidden.covers(&field.name)) {
        for part in field.all_parts() {
            if let Ok(index) = rows.schema().index_of(&part.column) {
                rows.remove_column(index);
            }
        }
    }
    Ok(rows)
}
