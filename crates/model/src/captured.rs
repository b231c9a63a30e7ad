//! An event that was made from a database's captured change says so in these tags.

use serde::{Deserialize, Serialize};

use crate::json::{self, Json};
use crate::{Error, Result, content};

/// Tags that start so are no part of an event's content. They depend on what was stored before it.
pub const TAGS: &str = "captured.";
/// This tag names the source table with its database and schema, such as `shop.public.orders`.
pub const TABLE: &str = "captured.table";
/// This tag has numbers joined by colons, which grow along the database's log.
pub const POSITION: &str = "captured.position";
/// This tag has the database's own time in microseconds, if the event's time was moved to follow
/// the log.
pub const STAMP: &str = "captured.stamp";
/// This tag has a JSON array of the columns that the change left as they were, and did not send.
pub const UNCHANGED: &str = "captured.unchanged";
/// This tag has [`Hints`] as JSON. It is taken off before the event is stored.
pub const HINTS: &str = "captured.hints";

pub const SNAPSHOT: &str = "snapshot";
pub const INSERT: &str = "insert";
pub const UPDATE: &str = "update";
pub const DELETE: &str = "delete";
pub const TRUNCATE: &str = "truncate";

/// This is the [`state`] of a row that does not exist.
pub const NO_ROW: u64 = 0;

/// Hints are what a change says beyond its event. They are for the step that compares the change
/// with the stored rows.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Hints {
    /// This is the table's name without its database and schema.
    pub table: String,
    pub naming: Naming,
    /// This is the row's [`state`] before the change. Only a change without a position has the two
    /// states.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub before: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub after: Option<u64>,
    /// The database may leave values out of a later change, so this one's may be needed again.
    pub may_be_needed: bool,
    /// An inserted row had this id before its key was changed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub old_id: Option<String>,
    /// A delete's id may be a blank that stands for a missing value. It is the true id only if the
    /// entity agrees with the delete in these columns.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub must_agree: Vec<String>,
}

/// The name of a change's entity type is either its table's, or one that the user gave.
#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Naming {
    #[default]
    Table,
    Given,
    /// The name is given, and each entity id starts with its table, so any tables can share the
    /// type.
    Shared,
}

/// Hashes a row's values. Some tools leave a NULL out, so it counts as absent.
pub fn state(row: &str) -> Result<u64> {
    let members = json::members(row)?;
    let hash = content::of_members(members.iter().filter(|it| it.value != Json::Null))?;
    Ok(hash as u64 | 1)
}

/// Names the entity that has a table's truncations as its events. That entity never has a row.
pub fn whole_table(table: &str) -> String {
    format!("(all rows of {table})")
}

/// Makes the error for a delete that does not show which entity it is about.
pub fn delete_lacks_key() -> Error {
    Error::invalid(
        "the delete has no value for --entity-id, as PostgreSQL sends only the primary key of a deleted row. \
         Name the primary key with --entity-id, or give the table REPLICA IDENTITY FULL",
    )
}
