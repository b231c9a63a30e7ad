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

#[derive(Clone, Copy)]
pub struct PostgresType {
    pub oid: u32,
    pub name: &'static str,
    pub sql_name: &'static str,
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
        ["bool", "integer", "decimal", "float", "text", "time", "date", "list", "map"]
            [self as usize]
    }

    #[doc(hidden)]
    pub fn of(data_type: &DataType) -> Self {
        match data_type {
            DataType::Boolean => Self::Bool,
            number if number.is_integer() => Self::Integer,
            number if number.is_floating() => Self::Float,
            number if number.is_numeric() => Self::Decimal,
            DataType::Timestamp(..) => Self::Time,
            DataType::Date32 => Self::Date,
            DataType::List(_) => Self::List,
            DataType::Map(..) | DataType::Struct(_) => Self::Map,
            DataType::Dictionary(_, plain) => Self::of(plain),
            _ => Self::Text,
        }
    }

    #[doc(hidden)]
    pub fn in_postgres(self) -> PostgresType {
        let (oid, name, sql_name) = match self {
            Self::Bool => (16, "bool", "boolean"),
            Self::Integer => (20, "int8", "bigint"),
            Self::Decimal => (1700, "numeric", "numeric"),
            Self::Float => (701, "float8", "double precision"),
            Self::Text => (25, "text", "text"),
            Self::Time => (1184, "timestamptz", "timestamp with time zone"),
            Self::Date => (1082, "date", "date"),
            Self::List | Self::Map => (114, "json", "json"),
        };
        PostgresType { oid, name, sql_name }
    }
}
