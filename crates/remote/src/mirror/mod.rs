//! A mirror is a table in another system that Reprise keeps equal to one of its own.
//!
//! A mirror stores its own cursor, in the same commit as its rows. So it can always say where to go
//! on.

mod dialect;
#[cfg(feature = "rocksdb")]
mod rocks;
mod sql;

use reprise_model::{Error, Result};

use crate::Location;
pub use crate::connection::Cell;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Bool,
    Integer,
    Decimal {
        scale: i8,
    },
    Float,
    Text,
    /// A time is written in RFC 3339, in UTC.
    Time,
    Date,
    Json,
}

pub struct Row {
    /// The key is a JSON array of the values of the key's columns.
    pub key: String,
    pub cells: Vec<Cell>,
}

/// Changes show only at the commit, and together with its cursor.
pub trait Mirror {
    /// Makes the table, or gives it these columns.
    fn shape(&mut self, columns: &[(String, Kind)]) -> Result<()>;
    /// Locks other writers out until the commit, and returns what the last commit was given.
    fn begin(&mut self) -> Result<Option<String>>;
    fn clear(&mut self) -> Result<()>;
    fn delete(&mut self, keys: &[String]) -> Result<()>;
    /// Unless it `replaces`, a key that is taken gives an error of the kind `Conflict`.
    fn write(&mut self, rows: &mut dyn Iterator<Item = Result<Row>>, replaces: bool)
    -> Result<u64>;
    fn commit(&mut self, version: i64, resume_from: String) -> Result<()>;
}

/// Fails if the table is there and is not `owner`'s.
pub fn open(url: &str, usual_name: &str, owner: &str) -> Result<Box<dyn Mirror>> {
    match rocksdb_folder(url)? {
        #[cfg(feature = "rocksdb")]
        Some(folder) => Ok(Box::new(rocks::Database::open(&folder, owner)?)),
        #[cfg(not(feature = "rocksdb"))]
        Some(_) => Err(Error::invalid(
            "this build has no RocksDB. Install the release package, or build with --features rocksdb",
        )),
        None => Ok(Box::new(sql::Table::open(&url.parse()?, usual_name, owner)?)),
    }
}

/// Gives none for the URL of anything else.
pub fn rocksdb_folder(url: &str) -> Result<Option<Location>> {
    match url.split_once("://").filter(|(scheme, _)| scheme.eq_ignore_ascii_case("rocksdb")) {
        Some((_, path)) if path.starts_with('/') => format!("file://{path}").parse().map(Some),
        Some(_) => Err(Error::invalid("the URL needs a whole path, as in rocksdb:///srv/orders")),
        None => Ok(None),
    }
}
