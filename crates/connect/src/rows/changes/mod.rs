//! A database's captured changes become events that make an entity table mirror the source table.
//!
//! Each tool's module reads its envelope into [`Change`]s, and each of those gives an event whose
//! payload is the whole row. What depends on the rows that are already stored is left to a later
//! step, for which the event carries [`Hints`].

mod canal;
mod debezium;
mod events;
mod logical_types;
mod maxwell;

use reprise_model::batch;
#[cfg(doc)]
use reprise_model::captured::Hints;
use reprise_model::json::{self, Member};
use reprise_model::names::quote;
use reprise_model::table_name::{self as table, TableName as Table};
use reprise_model::{Error, Result, captured};

pub use self::events::{Changes, MessageKey};
use super::member;

/// A row has the name of each column, with its value as JSON.
type Row = Vec<(String, String)>;
/// Says whether a table's changes are to be read.
type Wants<'a> = &'a dyn Fn(&Table) -> bool;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Tool {
    Debezium,
    Canal,
    Maxwell,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Operation {
    Snapshot,
    #[default]
    Insert,
    Update,
    Delete,
    /// The table was truncated or dropped.
    Truncate,
}

#[derive(Clone, Default)]
struct Change {
    operation: Operation,
    table: Table,
    /// This is the row after the change, or before a delete.
    row: Row,
    /// An update has the earlier values here, of all columns or of those that changed.
    old: Row,
    /// These are the columns of the primary key, if the tool says.
    key: Vec<String>,
    /// The time is a count since 1970.
    time: String,
    /// The identity tells the change from an equal one, so that a redelivery is known.
    identity: Option<String>,
    /// This is the change's place in the database's log, if places can be compared.
    position: Option<Vec<u64>>,
    /// These columns kept their values, and were not sent.
    unchanged: Vec<String>,
    /// The database may leave values out: long ones of an update, and all but the key of a delete.
    may_be_partial: bool,
    /// The first release read the change so, if that differs.
    former: Option<Box<Change>>,
}

impl Operation {
    fn name(self) -> &'static str {
        match self {
            Self::Snapshot => captured::SNAPSHOT,
            Self::Insert => captured::INSERT,
            Self::Update => captured::UPDATE,
            Self::Delete => captured::DELETE,
            Self::Truncate => captured::TRUNCATE,
        }
    }
}

impl Tool {
    pub fn of(members: &[Member<'_>]) -> Option<Self> {
        let has = |names: &[&str]| {
            names.iter().all(|name| members.iter().any(|member| member.name == *name))
        };
        if debezium::is_one(members) {
            Some(Self::Debezium)
        } else if has(&["database", "table", "type", "isDdl"]) {
            Some(Self::Canal)
        } else {
            let is_maxwell = has(&["database", "table", "type", "ts"])
                && (has(&["data"])
                    || (has(&["sql"]) && super::text(members, "type").contains('-')));
            is_maxwell.then_some(Self::Maxwell)
        }
    }

    pub fn name(self) -> &'static str {
        ["changes from Debezium", "changes from Canal", "changes from Maxwell"][self as usize]
    }

    fn changes(self, text: &str, wants: Wants<'_>) -> Result<Vec<Change>> {
        // A tombstone follows a delete, which has given the event already.
        if text == "null" {
            return Ok(Vec::new());
        }
        batch::check_json(text)?;
        let members = json::members(text)?;
        match self {
            Self::Debezium => debezium::changes(&members, wants),
            Self::Canal => canal::changes(&members, wants),
            Self::Maxwell => maxwell::changes(&members, wants),
        }
    }
}

/// Reads a member as a row, which has no columns if the member is missing.
fn row_of(members: &[Member<'_>], name: &str) -> Result<Row> {
    member(members, name)
        .map_or(Ok(Row::new()), |member| row(member.raw).map_err(|error| error.at(name)))
}

fn row(object: &str) -> Result<Row> {
    Ok(json::fields(object)?
        .iter()
        .map(|column| (column.name.to_string(), column.raw.to_owned()))
        .collect())
}

fn names_in(members: &[Member<'_>], name: &str) -> Vec<String> {
    member(members, name).and_then(|names| serde_json::from_str(names.raw).ok()).unwrap_or_default()
}

/// Makes a position from an offset in a file of MySQL's log, such as `bin.000012`.
fn binlog_position(file: &str, offset: &str) -> Option<Vec<u64>> {
    Some(vec![file.rsplit('.').next()?.parse().ok()?, offset.parse().ok()?])
}

fn unknown(operation: &str) -> Error {
    Error::invalid(format!("{} is no known kind of change", quote(operation)))
}
