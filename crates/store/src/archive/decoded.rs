//! A Protobuf payload that was archived before its type was registered has no fields in its file.
//! This module decodes such payloads when they are read.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::compute::kernels::zip::zip;
use arrow::compute::{is_not_null, nullif};
use arrow::datatypes::{Field, Schema};
use reprise_model::batch::{self, EventBatch};
use reprise_model::fields::Fields;
use reprise_model::schema::Schemas;
use reprise_model::{BusinessTime, Error, Payload, Result};

use super::columns::{Header, rows_that_clear};
use super::field_columns::{FieldColumns, Targets};
use super::redact;

/// The columns that [`with_fields`] reads.
pub const NEEDED: [Header; 3] = [Header::PayloadType, Header::PayloadBytes, Header::Cleared];

/// Returns the wanted Protobuf payloads among some stored rows, and the numbers of their rows.
pub fn payloads(
    rows: &RecordBatch,
    is_wanted: impl Fn(&str) -> bool,
) -> Result<(EventBatch, Vec<usize>)> {
    let column = |header: Header| rows.column_by_name(header.name());
    let mut batch = EventBatch::default();
    let mut numbers = Vec::new();
    let Some((types, bytes)) = column(Header::PayloadType).zip(column(Header::PayloadBytes)) else {
        return Ok((batch, numbers));
    };
    let types = types.as_string::<i32>();
    let bytes = bytes.as_binary::<i32>();
    for row in
        (0..rows.num_rows()).filter(|row| types.is_valid(*row) && is_wanted(types.value(*row)))
    {
        // Only the payload matters here, and the event's id, which a warning may quote.
        let event_id = column(Header::EventId).map_or("-", |ids| ids.as_string::<i32>().value(row));
        let header = batch::Header {
            event_id,
            ..batch::Header::new("-", "-", BusinessTime::from_parts(0, 0))
        };
        batch.push_event(
            &header,
            &Payload::Protobuf {
                type_url: types.value(row).to_owned(),
                bytes: bytes.value(row).to_vec(),
            },
        )?;
        numbers.push(row);
    }
    Ok((batch, numbers))
}

/// Returns the rows, with the fields of each Protobuf payload as these schemas and fields make
/// them.
pub fn with_fields(rows: RecordBatch, schemas: &Schemas, fields: &Fields) -> Result<RecordBatch> {
    let (mut batch, numbers) = payloads(&rows, |_| true)?;
    let Some(bytes) =
        rows.column_by_name(Header::PayloadBytes.name()).filter(|_| !numbers.is_empty())
    else {
        return Ok(rows);
    };
    batch.decode_payloads(schemas, 0..numbers.len());
    let mut parts = FieldColumns::new(fields, rows.num_rows());
    let targets = Targets::new(fields, &batch, i64::MAX);
    numbers
        .iter()
        .zip(batch.rows())
        .try_for_each(|(number, row)| parts.push(*number, row, &targets))?;
    let is_protobuf = is_not_null(bytes).map_err(Error::bug)?;
    let schema = rows.schema();
    let mut columns: Vec<(&str, ArrayRef)> = schema
        .fields()
        .iter()
        .map(|field| field.name().as_str())
        .zip(rows.columns().iter().cloned())
        .collect();
    let decoded: HashMap<&str, ArrayRef> = parts.finish().0.into_iter().collect();
    for part in fields.parts() {
        let name = part.column.as_str();
        let decoded = decoded.get(part.column.as_str());
        let stored = columns.iter_mut().find(|(other, _)| *other == name);
        match (stored.map(|(_, stored)| stored), decoded) {
            (Some(stored), Some(decoded)) => {
                *stored = zip(&is_protobuf, decoded, stored).map_err(Error::bug)?;
            }
            (Some(stored), None) => *stored = nullif(stored, &is_protobuf).map_err(Error::bug)?,
            (None, Some(decoded)) => columns.push((name, decoded.clone())),
            (None, None) => {}
        }
    }
    let (names, columns): (Vec<Field>, Vec<ArrayRef>) = columns
        .into_iter()
        .map(|(name, column)| (Field::new(name, column.data_type().clone(), true), column))
        .unzip();
    let decoded =
        RecordBatch::try_new(Arc::new(Schema::new(names)), columns).map_err(Error::bug)?;
    without_erased(decoded, fields)
}

/// A field that was erased from a message decodes as 0 or as empty text, but it has no value.
fn without_erased(mut rows: RecordBatch, fields: &Fields) -> Result<RecordBatch> {
    let cleared = fields.iter().zip(rows_that_clear(&rows, fields.len()));
    for (field, clearing) in cleared.filter(|(_, clearing)| !clearing.is_empty()) {
        let mut mask = vec![false; rows.num_rows()];
        for row in clearing {
            mask[row] = true;
        }
        rows = redact::clear_parts(rows, field, &mask.into())?;
    }
    Ok(rows)
}
