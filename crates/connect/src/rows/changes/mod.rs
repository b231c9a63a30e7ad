//! Captured changes of a database, as events that make an entity table mirror the source table.
//!
//! Each tool's module reads its envelope into [`Change`]s. The payload is the whole row.

mod canal;
mod debezium;
mod maxwell;

use std::collections::HashMap;

use reprise_model::batch::{self, EventBatch, Header};
use reprise_model::content::{self, Key};
use reprise_model::definition::DELETES_TAG;
use reprise_model::json::{self, Json, Member};
use reprise_model::names::{self, quote};
use reprise_model::time_text::TimeReader;
use reprise_model::value::Value;
use reprise_model::{BusinessTime, Error, Event, Result, Zone};

use super::{Form, joined_id, member};
use crate::Mapping;
use crate::parser::text_of;

/// Columns, each with its value as JSON.
type Row = Vec<(String, String)>;

#[derive(Clone, Copy)]
pub enum Tool {
    Debezium,
    Canal,
    Maxwell,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Operation {
    Snapshot,
    Insert,
    Update,
    Delete,
}

struct Change {
    operation: Operation,
    database: String,
    table: String,
    /// After the change, or before a delete.
    row: Row,
    /// Before an update: all columns, or those that changed.
    old: Row,
    /// The columns of the primary key, if the tool says.
    key: Vec<String>,
    /// A count since 1970.
    time: String,
    /// Its place in the database's log, by which a redelivery is known.
    position: Option<String>,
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
            has(&["database", "table", "type", "ts", "data"]).then_some(Self::Maxwell)
        }
    }

    pub fn name(self) -> &'static str {
        ["changes from Debezium", "changes from Canal", "changes from Maxwell"][self as usize]
    }

    /// `wants` says whether a table's changes are to be read.
    fn changes(self, text: &str, wants: &dyn Fn(&str) -> bool) -> Result<Vec<Change>> {
        // A tombstone follows a delete that has said it all.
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

/// No columns if the member is missing.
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

fn truncated(table: &str) -> Error {
    Error::invalid(format!(
        "the table {} was truncated, which does not say what rows went. Import the changes after this into a new entity type",
        quote(table)
    ))
}

fn unknown(operation: &str) -> Error {
    Error::invalid(format!("{} is no known kind of change", quote(operation)))
}

pub struct Changes {
    tool: Tool,
    entity_type: Option<String>,
    key: Vec<String>,
    tables: Option<String>,
    /// With an entity type and no choice of tables, all changes must be of this one.
    only_table: Option<String>,
    times: TimeReader,
}

impl Changes {
    pub fn new<'a>(
        tool: Tool,
        entity_type: Option<&str>,
        mapping: &Mapping,
        mut first_records: impl Iterator<Item = &'a str>,
    ) -> Self {
        let first_table = first_records.find_map(|text| tool.changes(text, &|_| true).ok()?.pop());
        Self {
            tool,
            entity_type: entity_type.map(str::to_owned),
            key: mapping.entity_id.clone(),
            tables: mapping.table.clone(),
            only_table: first_table
                .map(|change| change.table)
                .filter(|_| entity_type.is_some() && mapping.table.is_none()),
            times: TimeReader::new(Zone::UTC, Some("epoch".to_owned())),
        }
    }

    /// `key` counts unless the mapping names one.
    pub fn with_usual_key(self, key: Vec<String>) -> Self {
        if self.key.is_empty() { Self { key, ..self } } else { self }
    }

    fn wants(&self, table: &str) -> bool {
        self.tables.as_deref().is_none_or(|wanted| match wanted.strip_suffix('*') {
            Some(start) => table.to_lowercase().starts_with(&start.to_lowercase()),
            None => table.to_lowercase() == wanted.to_lowercase(),
        })
    }

    /// `rows` are searched in order for each part of the key.
    fn entity_id(&self, change: &Change, rows: &[&Row]) -> Result<String> {
        let default = ["id".to_owned()];
        let key = [&self.key[..], &change.key]
            .into_iter()
            .find(|key| !key.is_empty())
            .unwrap_or(&default);
        let part = |name: &String| {
            let columns =
                |row: &'_ Row| names::find(name.trim(), row.iter().map(|(name, _)| name.as_str()));
            let raw = rows.iter().find_map(|row| Some(&row[columns(row)?].1)).ok_or_else(|| {
                Error::invalid(format!(
                    "the row of {} has no column {}. Name its key with --entity-id. {}",
                    quote(&change.table),
                    quote(name),
                    names::alternatives(
                        name,
                        "columns",
                        change.row.iter().map(|(name, _)| name.as_str())
                    )
                ))
            })?;
            Json::parse(raw)
        };
        let parts = key.iter().map(part).collect::<Result<Vec<_>>>()?;
        Ok(joined_id(parts.iter().map(Json::text)))
    }

    fn push_change(&self, batch: &mut EventBatch, change: &Change, number: u64) -> Result<()> {
        if let Some(only) = self.only_table.as_ref().filter(|only| **only != change.table) {
            return Err(Error::invalid(format!(
                "the file has changes of both {} and {}. Choose with --table, or leave out --entity-type to keep each table's name",
                quote(only),
                quote(&change.table)
            )));
        }
        let time = super::time(&self.times, "the time", &change.time)?;
        let mut push = |operation: Operation, entity_id: &str, row: &Row| {
            let name = ["snapshot", "insert", "update", "delete"][operation as usize];
            let payload = json::object(row.iter().map(|(name, value)| (name, value)));
            let identity = [
                &change.database,
                &change.table,
                name,
                entity_id,
                change.position.as_deref().unwrap_or_default(),
            ];
            let values = content::named(0, &Value::Text(&identity.join("\0")))
                .wrapping_add(content::of_json(0, &Json::Object(&payload))?);
            let mut event =
                Event::new(self.entity_type.as_ref().unwrap_or(&change.table), entity_id, time)
                    .with_id(content::derived_id(values, time))
                    .with_type(name)
                    .with_json(payload);
            event.source_system.clone_from(&change.database);
            event.tags.extend(
                (operation == Operation::Delete)
                    .then(|| (DELETES_TAG.to_owned(), "true".to_owned())),
            );
            // Without a position, a row that is set back and forth within a second looks repeated.
            let header = Header {
                has_derived_id: change.position.is_none(),
                ..Header::of_event(&event, number)
            };
            batch.push_event(&header, &event.payload)
        };
        let entity_id = self.entity_id(change, &[&change.row, &change.old])?;
        let old_id = self.entity_id(change, &[&change.old, &change.row])?;
        if change.operation == Operation::Update && old_id != entity_id && !old_id.is_empty() {
            push(Operation::Delete, &old_id, &change.old)?;
            return push(Operation::Insert, &entity_id, &change.row);
        }
        push(change.operation, &entity_id, &change.row)
    }
}

impl Form for Changes {
    fn push(&self, batch: &mut EventBatch, record: &[u8], number: u64) -> Result<()> {
        let changes = self.tool.changes(text_of(record)?, &|table| self.wants(table))?;
        changes.iter().try_for_each(|change| self.push_change(batch, change, number))
    }
}

/// Finds a change that the database logged after another of its row, but with an earlier time.
#[derive(Default)]
pub struct ChangeOrder {
    latest: HashMap<Key, BusinessTime>,
    seen: std::collections::HashSet<Key>,
    pub warning: Option<String>,
}

impl ChangeOrder {
    pub fn check(&mut self, batch: &EventBatch) {
        for row in batch.rows().iter().filter(|row| self.seen.insert(row.id_key)) {
            let before = self.latest.insert(row.entity_key, row.business_time);
            if before > Some(row.business_time) && self.warning.is_none() {
                self.warning = Some(format!(
                    "a change of {} has an earlier time than the one before it. To mirror the log's order, run: ALTER ENTITY \"{}\" SET (order_by = 'shard_sequence')",
                    quote(batch.text(row.entity_id)),
                    names::printable(batch.text(row.entity_type)).replace('"', "\"\"")
                ));
            }
        }
    }
}
