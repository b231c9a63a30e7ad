//! A dialect has the parts of a mirror's SQL in which PostgreSQL and MySQL differ.

use reprise_model::names::quote;
use reprise_model::{Error, Result};

use super::{Cell, Kind};
use crate::connection::identifier;

/// This column holds a hash of a row's key. The key itself may hold NULLs, or be too long for an index.
pub const KEY: &str = "_key";
/// PostgreSQL would cut a longer name short.
const NAME_BYTES: usize = 63;
/// PostgreSQL gives every table these columns.
const SYSTEM_COLUMNS: [&str; 6] = ["tableoid", "xmin", "cmin", "xmax", "cmax", "ctid"];
const MYSQL_SCALE: i8 = 30;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Dialect {
    Postgres,
    MySql,
}

pub fn quoted(name: &str) -> Result<String> {
    if name.is_empty() || name.len() > NAME_BYTES || name.contains('\0') {
        return Err(Error::invalid(format!(
            "{} cannot be a name there, as a name has 1 to {NAME_BYTES} bytes. Choose another with AS in a view",
            quote(name)
        )));
    }
    Ok(identifier(name))
}

impl Dialect {
    pub fn is_reserved(self, column: &str) -> bool {
        match self {
            Self::Postgres => column == KEY || SYSTEM_COLUMNS.contains(&column),
            Self::MySql => column.eq_ignore_ascii_case(KEY),
        }
    }

    /// Spells a type as the database does when it is asked for a table's columns.
    pub fn type_name(self, kind: Kind) -> String {
        let names = match kind {
            Kind::Bool => ["boolean", "tinyint(1)"],
            Kind::Integer => ["bigint", "bigint"],
            Kind::Decimal { scale } if self == Self::MySql => {
                return format!("decimal(65,{})", scale.clamp(0, MYSQL_SCALE));
            }
            Kind::Decimal { .. } => ["numeric"; 2],
            Kind::Float => ["double precision", "double"],
            Kind::Text => ["text", "longtext"],
            Kind::Time => ["timestamp with time zone", "datetime(6)"],
            Kind::Date => ["date", "date"],
            Kind::Json => ["json", "longtext"],
        };
        names[self as usize].to_owned()
    }

    /// `number` counts from 1.
    pub fn placeholder(self, number: usize, kind: Kind) -> String {
        match self {
            Self::Postgres => format!("${number}::{}", self.type_name(kind)),
            Self::MySql => "?".to_owned(),
        }
    }

    pub fn cell(self, text: String, kind: Kind) -> Cell {
        Some(match (self, kind) {
            (Self::Postgres, Kind::Text) if text.contains('\0') => text.replace('\0', "\u{fffd}"),
            (Self::MySql, Kind::Bool) => u8::from(text == "true").to_string(),
            (Self::MySql, Kind::Time) => text.replace('T', " ").replace('Z', ""),
            (Self::MySql, Kind::Float)
                if text.parse().is_ok_and(|float: f64| !float.is_finite()) =>
            {
                return None;
            }
            _ => text,
        })
    }

    /// This query gives the columns' names and types. It takes the table's name, quoted for
    /// PostgreSQL and plain for MySQL.
    pub fn columns_query(self) -> &'static str {
        match self {
            Self::Postgres => {
                "SELECT attname::text, format_type(atttypid, atttypmod) FROM pg_attribute
                 WHERE attrelid = to_regclass($1) AND attnum > 0 AND NOT attisdropped"
            }
            Self::MySql => {
                "SELECT column_name, replace(column_type, 'bigint(20)', 'bigint') FROM information_schema.columns
                 WHERE table_schema = database() AND table_name = ?"
            }
        }
    }

    pub fn table_options(self) -> &'static str {
        match self {
            Self::Postgres => "",
            Self::MySql => " ENGINE = InnoDB DEFAULT CHARSET = utf8mb4 COLLATE = utf8mb4_bin",
        }
    }

    pub fn retype(self, column: &str, type_name: &str) -> String {
        match self {
            Self::Postgres => {
                format!("ALTER COLUMN {column} TYPE {type_name} USING {column}::text::{type_name}")
            }
            Self::MySql => format!("MODIFY {column} {type_name}"),
        }
    }

    /// Writes the clause that makes an insert an upsert.
    pub fn or_update(self, columns: &[String]) -> String {
        let set = |column: &String| match self {
            Self::Postgres => format!("{column} = excluded.{column}"),
            Self::MySql => format!("{column} = VALUES({column})"),
        };
        let list = columns.iter().map(set).collect::<Vec<_>>().join(", ");
        match self {
            Self::Postgres => format!(" ON CONFLICT ({KEY}) DO UPDATE SET {list}"),
            Self::MySql => format!(" ON DUPLICATE KEY UPDATE {list}"),
        }
    }
}
