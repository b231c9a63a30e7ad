//! Writes events, or a query's result, as a file.
//!
//! Events in JSON or Protobuf are whole, and in their order of arrival, so that another store can
//! import them. The other formats hold a table.

#![allow(missing_docs)]

mod table;
mod workbook;

use std::collections::{HashMap, HashSet};
use std::io::Write;

use prost::Message;
use reprise_model::definition::Rules;
use reprise_model::names::quote;
use reprise_model::proto::{JsonPayload, ReplayEvent};
use reprise_model::{Error, Event, Payload, Result, Zone, event_json, json};
use reprise_replay::{Order, Plan, PlanProvider, PlanRequest, Selected, Selection};
use serde::{Deserialize, Serialize};

use crate::sql::only_query;
use crate::{Engine, Planner, QueryOptions, Rows, object, unique_names};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum FileFormat {
    Jsonl,
    /// The file is one JSON array.
    Json,
    Csv {
        has_bom: bool,
    },
    Parquet,
    /// The file is an Arrow IPC stream.
    Arrow,
    Xlsx,
    Protobuf,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Subject {
    Events(Box<Selection>),
    Query(String),
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Export {
    pub subject: Subject,
    pub format: FileFormat,
    pub known_at: Option<String>,
    pub timezone: Option<Zone>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Exported {
    pub rows: u64,
    pub notices: Vec<String>,
}

fn cannot_write(error: impl std::fmt::Display) -> Error {
    Error::unavailable(format!("cannot write the export: {error}"))
}

impl Engine {
    pub(crate) fn export(&self, export: &Export, mut out: impl Write + Send) -> Result<Exported> {
        let is_table = matches!(
            export.format,
            FileFormat::Csv { .. } | FileFormat::Parquet | FileFormat::Arrow | FileFormat::Xlsx
        );
        let options = QueryOptions {
            known_at: export.known_at.clone(),
            timezone: export.timezone.clone(),
            ..QueryOptions::default()
        };
        let exported = match &export.subject {
            Subject::Events(selection) if !is_table => {
                self.write_events(selection, export, &mut out)?
            }
            Subject::Events(selection) => {
                let selection = selection.clone();
                let table = self.start(&options, |session| async move {
                    Selected::table(&session, &selection).await
                })?;
                write_table(table.into_rows(), export.format, &mut out)?
            }
            Subject::Query(sql) => {
                let query =
                    only_query(sql)?.ok_or_else(|| Error::invalid("--query takes one SELECT"))?;
                let table =
                    self.start(&options, |session| async move { session.query(query).await })?;
                write_table(table.into_rows(), export.format, &mut out)?
            }
        };
        out.flush().map(|()| exported).map_err(cannot_write)
    }

    fn write_events(
        &self,
        selection: &Selection,
        export: &Export,
        out: &mut impl Write,
    ) -> Result<Exported> {
        let mut selection = selection.clone();
        selection.order = Order::Arrival;
        let Plan { head, events } = Planner(self.clone()).plan(&PlanRequest {
            selection,
            known_at: export.known_at.clone(),
            timezone: export.timezone.clone(),
            ..PlanRequest::default()
        })?;
        let tables = self.visible_snapshot()?.catalog().tables.clone();
        let mut notices = if head.events == 0 { head.notices } else { Vec::new() };
        let mut fields: HashMap<String, HashSet<String>> = HashMap::new();
        let records = events.map(|stored| {
            let mut stored = stored?;
            let entity_type = &stored.event.entity_type;
            if !fields.contains_key(entity_type) {
                let definition = tables
                    .get(entity_type)
                    .map(|table| table.definition_at(head.version))
                    .unwrap_or_default();
                notices.extend(note_on_rules(entity_type, &definition.rules));
                fields.insert(
                    entity_type.clone(),
                    definition.fields.iter().map(|field| field.name.clone()).collect(),
                );
            }
            stored.event.header_members = header_members(&stored.event, &fields[entity_type])?;
            Ok(match export.format {
                FileFormat::Protobuf => {
                    ReplayEvent::from(stored.event).encode_length_delimited_to_vec()
                }
                _ => event_json::write(&stored, &head.zone).into_bytes(),
            })
        });
        let rows = write_records(records, export.format, out)?;
        if !head.schemas.is_empty() {
            let notice = "the file does not hold the registered schemas. Add them to another store with `reprise schema add`";
            notices.push(notice.to_owned());
        }
        Ok(Exported { rows, notices })
    }
}

/// Lists the members that a mapping once took for the header. The payload still has them, but they
/// are no fields.
fn header_members(event: &Event, fields: &HashSet<String>) -> Result<Vec<String>> {
    let members = match &event.payload {
        Payload::Json(text) if text.trim_ascii_start().starts_with('{') => json::raw_members(text)?,
        _ => Vec::new(),
    };
    Ok(members
        .into_iter()
        .filter(|(name, _)| !fields.contains(&**name))
        .map(|(name, _)| name.into_owned())
        .collect())
}

fn note_on_rules(entity_type: &str, rules: &Rules) -> Option<String> {
    // Captured deletes bring their rule along.
    let delete_on = rules.delete_on.iter().filter(|name| *name != "delete").cloned().collect();
    (Rules { delete_on, ..rules.clone() } != Rules::default()).then(|| {
        format!(
            "the file does not hold the rules of {}. Repeat its ALTER ENTITY in another store",
            quote(entity_type)
        )
    })
}

/// Writes a result of which no row has been read.
pub fn write_table(
    table: Rows,
    format: FileFormat,
    out: &mut (impl Write + Send),
) -> Result<Exported> {
    let notices = table.notices().to_vec();
    let names = unique_names(table.columns());
    let rows = match format {
        FileFormat::Csv { has_bom } => table::write_csv(&names, table, has_bom, out)?,
        FileFormat::Parquet => table::write_parquet(&names, table, out)?,
        FileFormat::Arrow => table::write_arrow(&names, table, out)?,
        FileFormat::Xlsx => workbook::write(&names, table, out)?,
        FileFormat::Json | FileFormat::Jsonl | FileFormat::Protobuf => {
            let encode = |text: String| match format {
                FileFormat::Protobuf => {
                    JsonPayload { text, ..JsonPayload::default() }.encode_length_delimited_to_vec()
                }
                _ => text.into_bytes(),
            };
            write_records(table.map(|row| Ok(encode(object(&names, &row?)))), format, out)?
        }
    };
    out.flush().map_err(cannot_write)?;
    Ok(Exported { rows, notices })
}

fn write_records(
    records: impl Iterator<Item = Result<Vec<u8>>>,
    format: FileFormat,
    out: &mut impl Write,
) -> Result<u64> {
    let [start, between, after, end] = match format {
        FileFormat::Json => ["[\n", ",", "\n", "]\n"],
        FileFormat::Jsonl => ["", "", "\n", ""],
        _ => [""; 4],
    }
    .map(str::as_bytes);
    let mut write = |parts: &[&[u8]]| {
        parts.iter().try_for_each(|part| out.write_all(part)).map_err(cannot_write)
    };
    let mut records = records.peekable();
    let mut count = 0;
    write(&[start])?;
    while let Some(record) = records.next() {
        write(&[&record?, if records.peek().is_some() { between } else { &[] }, after])?;
        count += 1;
    }
    write(&[end]).map(|()| count)
}
