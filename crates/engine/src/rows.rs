//! [`Rows`] gives a query's result as plain Rust values, so that callers need not know Arrow. An
//! export takes the Arrow batches instead, before any row is read.

use std::fmt;
use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray};
use arrow::datatypes::{Schema, SchemaRef};
use reprise_model::{Error, Result, Zone};
use reprise_query::{ColumnType, Value, column_type, exact_column_type, rows_of};

use crate::tasks::Batches;

type Values = Box<dyn Iterator<Item = Result<Vec<Value>>> + Send>;
pub(crate) type RecordBatches = Box<dyn Iterator<Item = Result<RecordBatch>> + Send>;

/// The rows of a result, each with one value for each column. They are computed as they are read.
pub struct Rows {
    columns: Vec<String>,
    types: Vec<ColumnType>,
    exact_types: Vec<ColumnType>,
    notices: Vec<String>,
    /// A query's batches stay here until its first row is read.
    unread: Option<(SchemaRef, Batches, Zone)>,
    rows: Values,
}

impl Rows {
    pub(crate) fn of_batches(
        columns: Vec<String>,
        schema: &SchemaRef,
        notices: Vec<String>,
        batches: Batches,
        zone: Zone,
    ) -> Self {
        let data_types = || schema.fields().iter().map(|field| field.data_type());
        let types = data_types().map(column_type).collect();
        let exact_types = data_types().map(exact_column_type).collect();
        let unread = Some((schema.clone(), batches, zone));
        Self { columns, types, exact_types, notices, unread, rows: Box::new(std::iter::empty()) }
    }

    /// Makes a result of one row, or of none if there are no cells.
    pub(crate) fn of_row(cells: Vec<(&str, Value)>, notices: Vec<String>) -> Self {
        let (columns, row): (Vec<String>, Vec<Value>) =
            cells.into_iter().map(|(name, value)| (name.to_owned(), value)).unzip();
        let column_type = |value: &Value| {
            if matches!(value, Value::Integer(_)) { ColumnType::Integer } else { ColumnType::Text }
        };
        Self {
            columns,
            types: row.iter().map(column_type).collect(),
            exact_types: row.iter().map(column_type).collect(),
            notices,
            unread: None,
            rows: Box::new(Some(row).filter(|row| !row.is_empty()).map(Ok).into_iter()),
        }
    }

    /// Returns the result as Arrow. No row of it may have been read.
    pub(crate) fn into_batches(mut self) -> Result<(SchemaRef, RecordBatches)> {
        if let Some((schema, batches, _)) = self.unread {
            return Ok((schema, Box::new(batches)));
        }
        let Some(row) = self.rows.next().transpose()? else {
            return Ok((Arc::new(Schema::empty()), Box::new(std::iter::empty())));
        };
        let column = |value: Value| -> ArrayRef {
            match value {
                Value::Integer(whole) => Arc::new(Int64Array::from(vec![whole])),
                Value::Null => Arc::new(StringArray::new_null(1)),
                other => Arc::new(StringArray::from(vec![other.to_string()])),
            }
        };
        let batch =
            RecordBatch::try_from_iter(self.columns.iter().zip(row.into_iter().map(column)));
        let batch = batch.map_err(Error::bug)?;
        Ok((batch.schema(), Box::new(std::iter::once(Ok(batch)))))
    }

    /// The names of the columns. A statement that has no result has none.
    pub fn columns(&self) -> &[String] {
        &self.columns
    }

    /// What each column holds.
    pub fn types(&self) -> &[ColumnType] {
        &self.types
    }

    /// Like [`Self::types`], but it tells the kinds of numbers apart.
    #[doc(hidden)]
    pub fn exact_types(&self) -> &[ColumnType] {
        &self.exact_types
    }

    /// Hints for the user, such as why a table is empty.
    pub fn notices(&self) -> &[String] {
        &self.notices
    }
}

impl Iterator for Rows {
    type Item = Result<Vec<Value>>;

    fn next(&mut self) -> Option<Self::Item> {
        if let Some((_, batches, zone)) = self.unread.take() {
            self.rows = Box::new(batches.pages().flat_map(move |page| {
                page.and_then(|page| rows_of(&page, &zone)).map_or_else(
                    |error| vec![Err(error)],
                    |rows| rows.into_iter().map(Ok).collect(),
                )
            }));
        }
        self.rows.next()
    }
}

impl fmt::Debug for Rows {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Rows").field("columns", &self.columns).finish_non_exhaustive()
    }
}
