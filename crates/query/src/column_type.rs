//! Clients see fewer types than Arrow has. This module maps each Arrow type to a [`ColumnType`], and
//! that to the type by which PostgreSQL's clients know it.

use arrow::datatypes::DataType;
use serde::{Deserialize, Serialize};

use crate::dialect::types::{Kind, NUMERIC};

/// A column type tells what a result's column holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ColumnType {
    /// The column holds true or false.
    Bool,
    /// The column holds whole numbers.
    Integer,
    /// The column holds exact numbers. Those that are whole and fit in 64 bits come as integers.
    Decimal,
    /// The column holds floating-point numbers.
    Float,
    /// The column holds text, or values that have no other type here.
    Text,
    /// The column holds instants, which are shown in the query's zone.
    Time,
    /// The column holds dates, which come as text.
    Date,
    /// The column holds lists.
    List,
    /// The column holds maps or structs.
    Map,
    /// The column holds dates with a time of day and no zone, which come as text such as
    /// `2024-03-15T10:00:00`.
    Timestamp,
    /// The column holds times of day, which come as text.
    TimeOfDay,
    /// The column holds intervals, which come as text such as `3 days 04:05:06`.
    Interval,
    /// This and the variants after it are kinds of [`Self::Integer`], [`Self::Float`] and
    /// [`Self::Decimal`]. They are told apart only for PostgreSQL's clients and for a spreadsheet.
    #[doc(hidden)]
    Integer16,
    #[doc(hidden)]
    Integer32,
    #[doc(hidden)]
    Float32,
    #[doc(hidden)]
    Quotient,
}

impl ColumnType {
    /// Returns the name in lower case, such as `decimal`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Bool => "bool",
            Self::Integer | Self::Integer16 | Self::Integer32 => "integer",
            Self::Decimal | Self::Quotient => "decimal",
            Self::Float | Self::Float32 => "float",
            Self::Text => "text",
            Self::Time => "time",
            Self::Date => "date",
            Self::List => "list",
            Self::Map => "map",
            Self::Timestamp => "timestamp",
            Self::TimeOfDay => "time_of_day",
            Self::Interval => "interval",
        }
    }
}

pub fn column_type(data_type: &DataType) -> ColumnType {
    match (Kind::of(data_type), data_type) {
        (Kind::Bool, _) => ColumnType::Bool,
        (Kind::Integer, _) => ColumnType::Integer,
        (Kind::Decimal, _) => ColumnType::Decimal,
        (Kind::Float, _) => ColumnType::Float,
        (Kind::Date, _) => ColumnType::Date,
        (Kind::Timestamp, _) => ColumnType::Timestamp,
        (Kind::Instant, _) => ColumnType::Time,
        (Kind::Time, _) => ColumnType::TimeOfDay,
        (Kind::Interval, _) => ColumnType::Interval,
        (_, DataType::List(_)) => ColumnType::List,
        (_, DataType::Map(..) | DataType::Struct(_)) => ColumnType::Map,
        _ => ColumnType::Text,
    }
}

/// Works like [`column_type`], but tells the kinds of numbers apart.
pub fn exact_column_type(data_type: &DataType) -> ColumnType {
    match data_type {
        DataType::Int16 => ColumnType::Integer16,
        DataType::Int32 => ColumnType::Integer32,
        DataType::Float32 => ColumnType::Float32,
        numeric if *numeric == NUMERIC => ColumnType::Quotient,
        other => column_type(other),
    }
}

#[derive(Clone, Copy)]
pub struct PostgresType {
    pub oid: u32,
    pub name: &'static str,
    pub sql_name: &'static str,
}

impl PostgresType {
    pub fn of(kind: ColumnType) -> Self {
        let (oid, name, sql_name) = match kind {
            ColumnType::Bool => (16, "bool", "boolean"),
            ColumnType::Integer => (20, "int8", "bigint"),
            ColumnType::Decimal | ColumnType::Quotient => (1700, "numeric", "numeric"),
            ColumnType::Float => (701, "float8", "double precision"),
            ColumnType::Text => (25, "text", "text"),
            ColumnType::Time => (1184, "timestamptz", "timestamp with time zone"),
            ColumnType::Date => (1082, "date", "date"),
            ColumnType::List | ColumnType::Map => (114, "json", "json"),
            ColumnType::Timestamp => (1114, "timestamp", "timestamp without time zone"),
            ColumnType::TimeOfDay => (1083, "time", "time without time zone"),
            ColumnType::Interval => (1186, "interval", "interval"),
            ColumnType::Integer16 => (21, "int2", "smallint"),
            ColumnType::Integer32 => (23, "int4", "integer"),
            ColumnType::Float32 => (700, "float4", "real"),
        };
        Self { oid, name, sql_name }
    }
}
