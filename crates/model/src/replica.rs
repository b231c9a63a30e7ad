//! What the store remembers of a source that follows a database's log.

use serde::{Deserialize, Serialize};

use crate::declared_type::DeclaredType;
use crate::table_name::TableName;

/// A table as the database's catalog describes it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SourceTable {
    pub name: TableName,
    pub columns: Vec<SourceColumn>,
    /// It is empty if only all its values identify a row.
    pub key: Vec<String>,
    /// It changes whenever the rows may have changed without entries in the log.
    pub fingerprint: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SourceColumn {
    pub name: String,
    /// A number of no fixed size has none, and is typed by its values.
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

/// How far the store has the database's log.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct LogProgress {
    /// This is PostgreSQL's LSN, or MySQL's set of GTIDs.
    pub position: String,
    /// The latest business time that an event has got, in microseconds.
    pub time: i64,
    /// How much log the database kept for this source at that moment.
    pub held_bytes: Option<u64>,
}
