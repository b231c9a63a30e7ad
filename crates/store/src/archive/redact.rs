//! Edits the columns of stored rows in which a field's value can lie: its parts and the payload.
//!
//! Each function leaves rows that lack its column as they are, since a scan reads only some.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BinaryArray, BooleanArray, RecordBatch, StringArray};
use arrow::compute::nullif;
use reprise_model::fields::Field;
use reprise_model::{Error, Result};

use super::columns::Header;

/// Replaces a column by what `edit` makes of it.
pub fn edit_column(
    rows: RecordBatch,
    name: &str,
    edit: impl FnOnce(&ArrayRef) -> Result<ArrayRef>,
) -> Result<RecordBatch> {
    let Ok(index) = rows.schema().index_of(name) else { return Ok(rows) };
    let mut columns = rows.columns().to_vec();
    columns[index] = edit(&columns[index])?;
    RecordBatch::try_new(rows.schema(), columns).map_err(Error::bug)
}

/// `edit` gets the number and the JSON payload of each row that has one.
pub fn edit_json(
    rows: RecordBatch,
    edit: impl Fn(usize, &str) -> Result<String>,
) -> Result<RecordBatch> {
    edit_column(rows, Header::Payload.name(), |payloads| {
        let payloads = payloads.as_string::<i32>().iter().enumerate();
        let edited = payloads.map(|(row, text)| text.map(|text| edit(row, text)).transpose());
        Ok(Arc::new(edited.collect::<Result<StringArray>>()?))
    })
}

/// `edit` gets the number, the type and the bytes of each row that has a Protobuf payload.
pub fn edit_messages(
    rows: RecordBatch,
    edit: impl Fn(usize, &str, &[u8]) -> Result<Option<Vec<u8>>>,
) -> Result<RecordBatch> {
    let types = rows.column_by_name(Header::PayloadType.name()).cloned();
    edit_column(rows, Header::PayloadBytes.name(), |payloads| {
        let types = types.ok_or_else(|| Error::bug("the payloads' types were not read"))?;
        let messages = types.as_string::<i32>().iter().zip(payloads.as_binary::<i32>());
        let edited = messages.enumerate().map(|(row, (type_url, bytes))| {
            type_url.zip(bytes).map_or(Ok(None), |(type_url, bytes)| edit(row, type_url, bytes))
        });
        Ok(Arc::new(edited.collect::<Result<BinaryArray>>()?))
    })
}

/// Makes a field NULL in the rows that `mask` marks.
pub fn clear_parts(rows: RecordBatch, field: &Field, mask: &BooleanArray) -> Result<RecordBatch> {
    field.all_parts().try_fold(rows, |rows, part| {
        edit_column(rows, &part.column, |values| nullif(values, mask).map_err(Error::bug))
    })
}
