//! A change gives one event as a rule. If it changed the row's key, it gives a delete and an
//! insert.

use reprise_model::batch::{EventBatch, Header};
use reprise_model::captured::{self, Hints, NO_ROW, Naming};
use reprise_model::definition::DELETES_TAG;
use reprise_model::json::{self, Json};
use reprise_model::names::{self, quote};
use reprise_model::time_text::TimeReader;
use reprise_model::value::Value;
use reprise_model::{Error, Event, Result, Zone, content};

use super::{Change, Operation, Row, Table, Tool, table};
use crate::Mapping;
use crate::ids::joined_id;
use crate::read::text_of;
use crate::rows::{self, Form};

/// PostgreSQL's connector sends one of these for a column of a deleted row whose value it does not
/// have.
const BLANKS: [&str; 9] = [
    "null",
    "0",
    "0.0",
    "false",
    "\"\"",
    "\"AA==\"",
    "\"1970-01-01\"",
    "\"1970-01-01 00:00:00\"",
    "\"1970-01-01T00:00:00.000000Z\"",
];

/// The key of Debezium's message tells which columns identify the row.
#[derive(Default)]
pub struct MessageKey {
    /// These name the primary key's columns, and any member that a router has added.
    pub members: Vec<String>,
    /// If the row's key was changed, this is the JSON object of the old one.
    pub old: Option<String>,
}

pub struct Changes {
    tool: Tool,
    entity_type: Option<String>,
    key: Vec<String>,
    message_key: MessageKey,
    tables: Option<String>,
    /// With an entity type and no choice of tables, all changes must be of a table with this name.
    only_table: Option<String>,
    times: TimeReader,
}

impl Changes {
    pub fn new<'a>(
        tool: Tool,
        entity_type: Option<&str>,
        mapping: &Mapping,
        first_records: impl Iterator<Item = &'a str>,
    ) -> Self {
        let mut changes = first_records.flat_map(|text| tool.changes(text, &|_| true)).flatten();
        let first = changes.find(|change| change.operation != Operation::Truncate);
        Self {
            tool,
            entity_type: entity_type.map(str::to_owned),
            key: mapping.entity_id.clone(),
            message_key: MessageKey::default(),
            tables: mapping.table.clone(),
            only_table: first
                .map(|change| change.table.name)
                .filter(|_| entity_type.is_some() && mapping.table.is_none()),
            times: TimeReader::new(Zone::UTC, Some("epoch".to_owned())),
        }
    }

    pub fn with_message_key(self, message_key: MessageKey) -> Self {
        Self { message_key, ..self }
    }

    fn wants(&self, table: &Table) -> bool {
        self.tables.as_deref().is_none_or(|pattern| table.matches(pattern))
    }

    /// Returns the columns of the table's primary key, if they are known.
    fn primary_key<'a>(&'a self, change: &'a Change) -> Vec<&'a str> {
        // A router adds a member for the table, which is no column.
        let is_column = |name: &&String| value_of(&change.row, name).is_some();
        let of_message = self.message_key.members.iter().filter(is_column);
        of_message.chain(&change.key).map(String::as_str).collect()
    }

    fn key<'a>(&'a self, change: &'a Change) -> Vec<&'a str> {
        let given = self.key.iter().map(|name| name.trim()).collect();
        let keys: [Vec<&str>; 2] = [given, self.primary_key(change)];
        keys.into_iter().find(|key| !key.is_empty()).unwrap_or_else(|| vec!["id"])
    }

    fn naming(&self, change: &Change) -> Naming {
        let is_routed = self.key.is_empty()
            && change.operation != Operation::Truncate
            && self.message_key.members.len() > self.primary_key(change).len();
        match self.entity_type {
            None => Naming::Table,
            _ if is_routed || self.tables.as_deref().is_some_and(table::spans_schemas) => {
                Naming::Shared
            }
            _ => Naming::Given,
        }
    }

    /// `rows` are searched in order for each part of the key.
    fn entity_id(&self, change: &Change, rows: &[&Row]) -> Result<String> {
        let part = |name: &str| {
            let raw = rows.iter().find_map(|row| value_of(row, name)).ok_or_else(|| {
                let columns = change.row.iter().map(|(name, _)| name.as_str());
                Error::invalid(format!(
                    "the row of {} has no column {}. Name its key with --entity-id. {}",
                    quote(&change.table.name),
                    quote(name),
                    names::alternatives(name, "columns", columns)
                ))
            })?;
            Json::parse(raw)
        };
        let mut parts = self.key(change).into_iter().map(part).collect::<Result<Vec<_>>>()?;
        if self.naming(change) == Naming::Shared {
            parts.insert(0, Json::String(change.table.to_string().into()));
        }
        Ok(joined_id(parts.iter().map(Json::text)))
    }

    fn push_change(&self, batch: &mut EventBatch, change: &Change, number: u64) -> Result<()> {
        let other_table = self.only_table.as_ref().filter(|only| **only != change.table.name);
        let mut push = |change: &Change, entity_id: &str| {
            let event = self.event(change, entity_id)?;
            // Without an identity, a row that is set back and forth within a second looks repeated.
            let has_derived_id = change.identity.is_none();
            let header = Header { has_derived_id, ..Header::of_event(&event, number) };
            batch.push_event(&header, &event.payload)
        };
        match (change.operation, other_table) {
            (Operation::Truncate, Some(_)) => return Ok(()),
            (Operation::Truncate, None) => {
                return push(change, &captured::whole_table(&change.table.to_string()));
            }
            (_, Some(only)) => {
                return Err(Error::invalid(format!(
                    "the file has changes of both {} and {}. Choose with --table, or leave out --entity-type to keep each table's name",
                    quote(only),
                    quote(&change.table.name)
                )));
            }
            (_, None) => {}
        }
        let entity_id = self.entity_id(change, &[&change.row, &change.old])?;
        let old_id = self.entity_id(change, &[&change.old, &change.row])?;
        if entity_id.is_empty() && change.operation == Operation::Delete && change.may_be_partial {
            return Err(captured::delete_lacks_key());
        }
        if change.operation != Operation::Update || old_id == entity_id || old_id.is_empty() {
            return push(change, &entity_id);
        }
        let delete = Change {
            operation: Operation::Delete,
            row: change.old.clone(),
            old: change.row.clone(),
            unchanged: Vec::new(),
            ..change.clone()
        };
        push(&delete, &old_id)?;
        push(&Change { operation: Operation::Insert, ..change.clone() }, &entity_id)
    }

    fn event(&self, change: &Change, entity_id: &str) -> Result<Event> {
        let Change { operation, table, .. } = change;
        let time = rows::time(&self.times, "the time", &change.time)?;
        let payload = object(&change.row);
        let identity = change.identity.as_deref().unwrap_or_default();
        let identity = [&table.database, &table.name, operation.name(), entity_id, identity];
        let values = content::named(0, &Value::Text(&identity.join("\0")))
            .wrapping_add(content::of_json(0, &Json::Object(&payload))?);
        let hints = serde_json::to_string(&self.hints(change)?).map_err(Error::bug)?;
        let mut event =
            Event::new(self.entity_type.as_ref().unwrap_or(&table.name), entity_id, time)
                .with_id(content::derived_id(values, time))
                .with_type(operation.name())
                .with_json(payload);
        event.source_system.clone_from(&table.database);
        let mut tag = |name: &str, value: String| event.tags.insert(name.to_owned(), value);
        tag(captured::TABLE, table.to_string());
        tag(captured::HINTS, hints);
        if let Some(position) = &change.position {
            tag(
                captured::POSITION,
                position.iter().map(u64::to_string).collect::<Vec<_>>().join(":"),
            );
        }
        if !change.unchanged.is_empty() {
            tag(captured::UNCHANGED, serde_json::json!(change.unchanged).to_string());
        }
        if matches!(operation, Operation::Delete | Operation::Truncate) {
            tag(DELETES_TAG, "true".to_owned());
        }
        Ok(event)
    }

    fn hints(&self, change: &Change) -> Result<Hints> {
        let mut hints = Hints {
            table: change.table.name.clone(),
            naming: self.naming(change),
            may_be_needed: change.may_be_partial,
            must_agree: self.columns_to_compare(change),
            ..Hints::default()
        };
        if let Some(old) = &self.message_key.old {
            hints.old_id = self.entity_id(change, &[&super::row(old)?]).ok();
        }
        if change.position.is_none() {
            (hints.before, hints.after) = states(change)?;
        }
        Ok(hints)
    }

    /// Returns the columns that a delete really has, if those of `--entity-id` may not be among
    /// them.
    fn columns_to_compare(&self, change: &Change) -> Vec<String> {
        if change.operation != Operation::Delete || !change.may_be_partial {
            return Vec::new();
        }
        let primary_key = self.primary_key(change);
        let may_be_missing = |name: &String| {
            names::find(name.trim(), primary_key.iter().copied()).is_none()
                && value_of(&change.row, name.trim()).is_some_and(|raw| BLANKS.contains(&raw))
        };
        if !self.key.iter().any(may_be_missing) {
            return Vec::new();
        }
        let sent = change.row.iter().filter(|(_, raw)| !BLANKS.contains(&raw.as_str()));
        sent.map(|(name, _)| name.clone()).collect()
    }
}

impl Form for Changes {
    fn push(&self, batch: &mut EventBatch, record: &[u8], number: u64) -> Result<()> {
        for change in self.tool.changes(text_of(record)?, &|table| self.wants(table))? {
            let first = batch.len();
            self.push_change(batch, &change, number)?;
            if let Some(former) = &change.former {
                batch.add_formers(first, |batch| self.push_change(batch, former, number));
            }
        }
        Ok(())
    }
}

fn value_of<'a>(row: &'a Row, name: &str) -> Option<&'a str> {
    let index = names::find(name, row.iter().map(|(name, _)| name.as_str()))?;
    Some(&row[index].1)
}

fn object(row: &Row) -> String {
    json::object(row.iter().map(|(name, value)| (name, value)))
}

/// Returns the row's states before and after a change, where the change shows them.
fn states(change: &Change) -> Result<(Option<u64>, Option<u64>)> {
    let state = |row: &Row| captured::state(&object(row)).map(Some);
    let overlaid = |top: &Row, below: &Row| {
        let rest = below.iter().filter(|(name, _)| top.iter().all(|(other, _)| other != name));
        state(&top.iter().chain(rest).cloned().collect())
    };
    Ok(match change.operation {
        Operation::Insert => (Some(NO_ROW), state(&change.row)?),
        Operation::Update if !change.old.is_empty() => {
            (overlaid(&change.old, &change.row)?, state(&change.row)?)
        }
        Operation::Snapshot | Operation::Update => (None, state(&change.row)?),
        Operation::Delete => (overlaid(&change.row, &change.old)?, Some(NO_ROW)),
        Operation::Truncate => (None, None),
    })
}
