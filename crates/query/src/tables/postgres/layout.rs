//! This module reads `catalog.txt`, which has the catalog's columns and its rows that never change.

use std::sync::{Arc, LazyLock};

use arrow::array::{ArrayRef, RecordBatch, StringArray, new_null_array};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DataType, Field, Schema};
use reprise_model::{Error, Result};
use reprise_store::timestamp_type;

pub const CATALOG: &str = "pg_catalog";
/// This is the comment after which the tables without rows come, up to the next comment.
const EMPTY_SECTION: &str = "# A store has none";

pub static LAYOUTS: LazyLock<Vec<Layout>> = LazyLock::new(|| parse(include_str!("catalog.txt")));

#[derive(Debug)]
pub struct Layout {
    pub schema: &'static str,
    pub name: &'static str,
    /// PostgreSQL fixes the oids of its tables, and not those of its views.
    pub oid: Option<i64>,
    pub columns: Vec<Column>,
    pub is_empty: bool,
    rows: Vec<Vec<&'static str>>,
}

#[derive(Debug)]
pub struct Column {
    pub name: &'static str,
    type_name: &'static str,
    constant: Option<&'static str>,
}

fn parse(text: &'static str) -> Vec<Layout> {
    let mut layouts = Vec::new();
    let mut is_empty = false;
    for block in text.split("\n\n") {
        let (title, lines) = block.split_once('\n').unwrap_or((block, ""));
        if title.starts_with('#') {
            is_empty = title.starts_with(EMPTY_SECTION);
            continue;
        }
        let (name, oid) = title.split_once(' ').unwrap_or((title, ""));
        let (schema, name) = name.split_once('.').unwrap_or((CATALOG, name));
        let words =
            lines.lines().filter(|line| !line.starts_with('|')).flat_map(|it| it.split(' '));
        let rows = lines.lines().filter_map(|line| line.strip_prefix("| "));
        layouts.push(Layout {
            schema,
            name,
            oid: oid.parse().ok(),
            columns: words.map(Column::parse).collect(),
            is_empty,
            rows: rows.map(|row| row.split(' ').collect()).collect(),
        });
    }
    layouts
}

impl Column {
    fn parse(word: &'static str) -> Self {
        let (typed, constant) = word.split_once('=').map_or((word, None), |it| (it.0, Some(it.1)));
        let (name, type_name) = typed.split_once(':').unwrap_or((typed, "text"));
        Self { name, type_name, constant }
    }

    pub fn field(&self, zone: &str) -> Field {
        Field::new(self.name, data_type(self.type_name, zone), true)
    }
}

fn data_type(name: &str, zone: &str) -> DataType {
    match name {
        "bool" => DataType::Boolean,
        "int2" => DataType::Int16,
        "int4" => DataType::Int32,
        "int8" | "oid" => DataType::Int64,
        "float4" => DataType::Float32,
        "timestamptz" => timestamp_type(zone),
        _ => match name.strip_suffix("[]") {
            Some(item) => DataType::new_list(data_type(item, zone), true),
            None => DataType::Utf8,
        },
    }
}

/// Tells whether a table of `pg_catalog` is one of those that have no rows in any store.
pub fn is_empty_table(name: &str) -> bool {
    Layout::find(CATALOG, name).is_some_and(|layout| layout.is_empty)
}

impl Layout {
    pub fn find(schema: &str, name: &str) -> Option<&'static Self> {
        LAYOUTS.iter().find(|layout| layout.schema == schema && layout.name == name)
    }

    /// Gives a column of the fixed rows.
    pub fn values(&self, column: &str) -> impl Iterator<Item = Option<&'static str>> {
        let mut varying = self.columns.iter().filter(|it| it.constant.is_none());
        let place = varying.position(|it| it.name == column);
        self.rows.iter().map(move |row| row.get(place?).copied())
    }

    /// Makes the table from the columns that depend on the store, if it has such.
    pub fn batch(&self, given: &[(&str, ArrayRef)], zone: &str) -> Result<RecordBatch> {
        let count = given.first().map_or(self.rows.len(), |(_, values)| values.len());
        let strict = CastOptions { safe: false, ..CastOptions::default() };
        let fields: Vec<Field> = self.columns.iter().map(|column| column.field(zone)).collect();
        let mut columns = Vec::new();
        for (column, field) in self.columns.iter().zip(&fields) {
            let own = given.iter().find(|(name, _)| *name == column.name);
            let values: ArrayRef = match (own, column.constant) {
                (Some((_, values)), _) => values.clone(),
                (None, Some(constant)) => Arc::new(StringArray::from(vec![constant; count])),
                (None, None) => Arc::new(StringArray::from_iter(self.values(column.name))),
            };
            columns.push(match values.null_count() == values.len() {
                true => new_null_array(field.data_type(), count),
                false => {
                    cast_with_options(&values, field.data_type(), &strict).map_err(Error::bug)?
                }
            });
        }
        RecordBatch::try_new(Arc::new(Schema::new(fields)), columns).map_err(Error::bug)
    }
}
