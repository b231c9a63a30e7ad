//! `ALTER ENTITY t SET (type.amount = 'DECIMAL(18,2)')` declares a type for a field.
//!
//! A declared type changes no stored value. Each value is converted when it is read, and one that
//! the type cannot hold exactly is shown in the field's text column, like any other misfit.

use std::fmt::{self, Display};

use serde::{Deserialize, Serialize};

use crate::names::quote;
use crate::{Error, Result, Zone};

const MOST_DIGITS: u8 = 38;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum DeclaredType {
    Boolean,
    Smallint,
    Integer,
    Bigint,
    Decimal {
        precision: u8,
        scale: u8,
    },
    Real,
    Double,
    Varchar,
    Date,
    Timestamp,
    /// Text without an offset is read in `zone`, so that no query's zone changes the instant.
    Timestamptz {
        zone: Zone,
    },
}

impl DeclaredType {
    /// Reads the name of a type in SQL. `zone` is the store's.
    pub fn parse(text: &str, zone: &Zone) -> Result<Self> {
        let name = text.split_whitespace().collect::<Vec<_>>().join(" ").to_lowercase();
        Ok(match name.as_str() {
            "boolean" | "bool" => Self::Boolean,
            "smallint" | "int2" => Self::Smallint,
            "integer" | "int" | "int4" => Self::Integer,
            "bigint" | "int8" => Self::Bigint,
            "real" | "float4" => Self::Real,
            "double" | "double precision" | "float" | "float8" => Self::Double,
            "varchar" | "text" | "character varying" => Self::Varchar,
            "date" => Self::Date,
            "timestamp" | "timestamp without time zone" => Self::Timestamp,
            "timestamptz" | "timestamp with time zone" => Self::Timestamptz { zone: zone.clone() },
            other => decimal(other).ok_or_else(|| {
                Error::invalid(format!(
                    "{} is no type for a field. The types are: BOOLEAN, SMALLINT, INTEGER, BIGINT, DECIMAL(digits, places) with up to {MOST_DIGITS} digits, REAL, DOUBLE, VARCHAR, DATE, TIMESTAMP, TIMESTAMPTZ",
                    quote(text)
                ))
            })?,
        })
    }

    pub fn is_number(&self) -> bool {
        let is_whole = matches!(self, Self::Smallint | Self::Integer | Self::Bigint);
        is_whole || matches!(self, Self::Decimal { .. } | Self::Real | Self::Double)
    }
}

fn decimal(name: &str) -> Option<DeclaredType> {
    let (name, digits) = name.strip_suffix(')')?.split_once('(')?;
    let (precision, scale) = digits.split_once(',').unwrap_or((digits, "0"));
    let precision = precision.trim().parse().ok().filter(|it| (1..=MOST_DIGITS).contains(it))?;
    let scale = scale.trim().parse().ok().filter(|scale| *scale <= precision)?;
    let is_decimal = ["decimal", "numeric"].contains(&name.trim());
    is_decimal.then_some(DeclaredType::Decimal { precision, scale })
}

impl Display for DeclaredType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Boolean => "BOOLEAN",
            Self::Smallint => "SMALLINT",
            Self::Integer => "INTEGER",
            Self::Bigint => "BIGINT",
            Self::Decimal { precision, scale } => return write!(f, "DECIMAL({precision},{scale})"),
            Self::Real => "REAL",
            Self::Double => "DOUBLE",
            Self::Varchar => "VARCHAR",
            Self::Date => "DATE",
            Self::Timestamp => "TIMESTAMP",
            Self::Timestamptz { .. } => "TIMESTAMPTZ",
        })
    }
}
