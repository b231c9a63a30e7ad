use arrow::datatypes::DataType;
use serde::{Deserialize, Serialize};

/// What a result's column holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ColumnType {
    /// True or false.
    Bool,
    /// Whole numbers.
    Integer,
    /// Exact numbers. Those that are whole and fit in 64 bits come as integers.
    Decimal,
    /// Floating-point numbers.
    Float,
    /// Text, and whatever has no other type here.
    Text,
    /// Times.
    Time,
    /// Dates, which come as text.
    Date,
    /// Lists.
    List,
    /// Maps and structs.
    Map,
}

impl ColumnType {
    pub(crate) const ALL: [Self; 9] = [
        Self::Bool,
        Self::Integer,
        Self::Decimal,
        Self::Float,
        Self::Text,
        Self::Time,
        Self::Date,
        Self::List,
        Self::Map,
    ];

    /// The name in lower case, such as `decimal`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Bool => "bool",
            Self::Integer => "integer",
            Self::Decimal => "decimal",
            Self::Float => "float",
            Self::Text => "text",
            Self::Time => "time",
            Self::Date => "date",
            Self::List => "list",
            Self::Map => "map",
        }
    }
}

pub fn column_type(data_type: &DataType) -> ColumnType {
    match data_type {
        DataType::Boolean => ColumnType::Bool,
        number if number.is_integer() => ColumnType::Integer,
        number if number.is_floating() => ColumnType::Float,
        number if number.is_numeric() => ColumnType::Decimal,
        DataType::Timestamp(..) => ColumnType::Time,
        DataType::Date32 => ColumnType::Date,
        DataType::List(_) => ColumnType::List,
        DataType::Map(..) | DataType::Struct(_) => ColumnType::Map,
        DataType::Dictionary(_, plain) => column_type(plain),
        _ => ColumnType::Text,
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
            ColumnType::Decimal => (1700, "numeric", "numeric"),
            ColumnType::Float => (701, "float8", "double precision"),
            ColumnType::Text => (25, "text", "text"),
            ColumnType::Time => (1184, "timestamptz", "timestamp with time zone"),
            ColumnType::Date => (1082, "date", "date"),
            ColumnType::List | ColumnType::Map => (114, "json", "json"),
        };
        Self { oid, name, sql_name }
    }
}
