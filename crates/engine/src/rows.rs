//! A query's result, in plain Rust values.

use std::fmt;

use arrow::datatypes::Schema;
use reprise_model::{Result, Zone};
use reprise_query::{ColumnType, Value, column_type, exact_column_type, rows_of};

use crate::tasks::Batches;

/// The rows of a result, each with one value for each column. They are computed as they are read.
pub struct Rows {
    columns: Vec<String>,
    types: Vec<ColumnType>,
    exact_types: Vec<ColumnType>,
    notices: Vec<String>,
    rows: Box<dyn Iterator<Item = Result<Vec<Value>>> + Send>,
}

impl Rows {
    pub(crate) fn of_batches(
        columns: Vec<String>,
        schema: &Schema,
        notices: Vec<String>,
        batches: Batches,
        zone: Zone,
    ) -> Self {
        let rows = batches.pages().flat_map(move |page| {
            page.and_then(|page| rows_of(&page, &zone))
                .map_or_else(|error| vec![Err(error)], |rows| rows.into_iter().map(Ok).collect())
        });
        let data_types = || schema.fields().iter().map(|field| field.data_type());
        let types = data_types().map(column_type).collect();
        let exact_types = data_types().map(exact_column_type).collect();
        Self { columns, types, exact_types, notices, rows: Box::new(rows) }
    }

    /// A result of one row, or of none if it has no columns.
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
            rows: Box::new(Some(row).filter(|row| !row.is_empty()).map(Ok).into_iter()),
        }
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
        self.rows.next()
    }
}

impl fmt::Debug for Rows {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Rows").field("columns", &self.columns).finish_non_exhaustive()
    }
}
