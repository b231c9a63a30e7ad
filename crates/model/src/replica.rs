//! For a source that follows a database's log, the store remembers the tables that it follows and
//! how far it has come.

use serde::{Deserialize, Serialize};

use crate::declared_type::DeclaredType;
use crate::table_name::TableName;

/// The database's catalog describes a table so.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SourceTable {
    pub name: TableName,
    pub columns: Vec<SourceColumn>,
    /// The key is empty if only all its values identify a row.
    pub key: Vec<String>,
    /// The fingerprint changes whenever the rows may have changed without entries in the log.
    pub fingerprint: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SourceColumn {
    pub name: String,
    /// A number of no fixed size has no declared type, and is typed by its values.
    pub declared: Option<DeclaredType>,
}

impl SourceTable {
    pub fn column_names(&self) -> Vec<String> {
        self.columns.iter().map(|column| column.name.clone()).collect()
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FollowedTable {
    pub table: SourceTable,
    pub entity_type: String,
}

/// The store has the database's log up to this point.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct LogProgress {
    /// This is PostgreSQL's LSN, or MySQL's set of GTIDs.
    pub position: String,
    /// This is the latest business time that an event has got, in microseconds.
    pub time: i64,
    /// The database kept this much log for the source at that moment.
    pub held_bytes: Option<u64>,
}
