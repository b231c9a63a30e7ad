//! Runs a sink that keeps a database's table equal to a view or an entity table.
//!
//! Each transaction brings the table to one version of the store, and records that version beside
//! the rows. The next one writes only the net changes since then. The table is written anew if its
//! shape has changed, or if the record does not fit the store.

use std::collections::HashMap;
use std::time::Instant;

use arrow::datatypes::DataType;
use reprise_model::connector::ConnectorState;
use reprise_model::names::{self, quote};
use reprise_model::{Error, ErrorKind, Result, Version, Zone};
use reprise_query::column_type;
use reprise_remote::mirror::{self, Kind, Mirror, Row};
use reprise_store::Catalog;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_128;

use super::{Monitor, Moved, Report, SinkSettings};
use crate::sql::{Started, only_query};
use crate::{ColumnType, Cursor, Engine, QueryOptions, Value, value_size};

/// If more changes than this wait, the table is written anew, which needs no memory.
const HELD_BYTES: usize = 128 << 20;
const REPORTED_ROWS: u64 = 10_000;

/// A view or an entity table, as it is at one version.
pub struct Mirrored<'a> {
    engine: &'a Engine,
    name: String,
    pub is_view: bool,
    catalog: Catalog,
    columns: Vec<(String, Kind)>,
    key: Vec<usize>,
}

/// The record that the database keeps beside the rows.
#[derive(Serialize, Deserialize)]
struct MirrorProgress {
    version: Version,
    cursor: String,
    /// This is a hash of the rows' view or entity type, their columns, their key and the last
    /// erasure.
    shape: String,
}

/// What some changes do to one key.
#[derive(Default)]
struct NetChange {
    was_there: bool,
    rows: i64,
    last: Option<Row>,
}

pub fn run(
    engine: &Engine,
    state: &ConnectorState,
    settings: &SinkSettings,
    monitor: &mut Monitor<'_>,
) -> Result<Moved> {
    let owner =
        format!("sink {} of store {}", state.connector.name.to_lowercase(), engine.identity()?);
    let mut table = mirror::open(&state.connector.url, &settings.of.to_lowercase(), &owner)?;
    let mut moved = Moved::default();
    let mut columns = Vec::new();
    loop {
        let started = Instant::now();
        if engine.version()? != moved.version {
            let subject = Mirrored::find(engine, settings)?;
            if subject.columns != columns {
                table.shape(&subject.columns)?;
                columns.clone_from(&subject.columns);
            }
            match subject.write(&mut *table, &mut moved, monitor) {
                Err(error) if error.kind() == ErrorKind::Cancelled => return Ok(moved),
                Err(error) if error.kind() == ErrorKind::Conflict => {
                    return Err(subject.not_unique());
                }
                written => written?,
            }
        }
        // The sink rests as long as it has worked, so that it takes at most half of a core.
        if !monitor.idle(started.elapsed()) {
            return Ok(moved);
        }
    }
}

impl<'a> Mirrored<'a> {
    pub fn find(engine: &'a Engine, settings: &SinkSettings) -> Result<Self> {
        let snapshot = engine.store.snapshot()?;
        let catalog = snapshot.catalog().clone();
        let view = catalog.view(&settings.of).map(|view| view.name.clone());
        let is_view = view.is_some();
        let name = view
            .or_else(|| Some(snapshot.table(&settings.of).ok()?.0.to_owned()))
            .ok_or_else(|| {
                let views: Vec<_> = catalog.views().collect();
                let known = catalog.tables.keys().chain(views.iter().map(|view| &view.name));
                let alternatives = names::alternatives(
                    &settings.of,
                    "views and entity types",
                    known.map(String::as_str),
                );
                Error::not_found(format!(
                    "there is no view or entity type {}. {alternatives}",
                    quote(&settings.of)
                ))
            })?;
        let mut subject =
            Self { engine, name, is_view, catalog, columns: Vec::new(), key: Vec::new() };
        let Started { columns, schema, .. } = subject.all_rows(" LIMIT 0")?;
        subject.key = match settings.key_among(&columns)? {
            key if !key.is_empty() => key,
            _ if is_view => (0..columns.len()).collect(),
            _ => columns.iter().position(|name| name == "entity_id").into_iter().collect(),
        };
        let kinds = schema.fields().iter().map(|field| kind(field.data_type()));
        subject.columns = columns.into_iter().zip(kinds).collect();
        Ok(subject)
    }

    fn query(&self, sql: &str, parameters: Vec<Value>) -> Result<Started> {
        let known_at = Some(self.catalog.version.to_string());
        let options =
            QueryOptions { known_at, timezone: Some(Zone::UTC), parameters, ..Default::default() };
        let query = only_query(sql)?.ok_or_else(|| Error::bug("a sink's query is none"))?;
        let query = query.bind(&options.parameters)?;
        self.engine.start(&options, |session| async move { session.query(query).await })
    }

    fn all_rows(&self, limit: &str) -> Result<Started> {
        let schema = if self.is_view { "" } else { "entities." };
        self.query(
            &format!("SELECT * FROM {schema}\"{}\"{limit}", self.name.replace('"', "\"\"")),
            Vec::new(),
        )
    }

    fn row(&self, values: &[Value]) -> Row {
        let key = Value::List(self.key.iter().map(|column| values[*column].clone()).collect());
        let cell = |value: &Value| (*value != Value::Null).then(|| value.to_string());
        Row {
            key: key.to_json(),
            cells: values.iter().take(self.columns.len()).map(cell).collect(),
        }
    }

    fn not_unique(&self) -> Error {
        let key: Vec<&str> =
            self.key.iter().map(|column| self.columns[*column].0.as_str()).collect();
        Error::invalid(format!(
            "two rows of {} have the same key ({}). Give a key that tells all rows apart",
            quote(&self.name),
            names::printable(&key.join(", "))
        ))
    }

    /// Brings the table to this version, in one transaction.
    fn write(
        &self,
        table: &mut dyn Mirror,
        moved: &mut Moved,
        monitor: &mut Monitor<'_>,
    ) -> Result<()> {
        let version = self.catalog.version;
        let shape =
            (&self.name, self.is_view, &self.columns, &self.key, self.catalog.last_erasure());
        let shape = format!("{:x}", xxh3_128(format!("{shape:?}").as_bytes()));
        let reached =
            table.begin()?.and_then(|text| serde_json::from_str::<MirrorProgress>(&text).ok());
        if reached.as_ref().is_some_and(|reached| reached.version > version) {
            // A writer that has been replaced must not set its successor's table back.
            self.engine.write(|_| Ok(()))?;
        }
        // After a restore, the table may hold what this store no longer has.
        let after =
            reached.filter(|it| it.shape == shape && it.version <= version).and_then(|it| {
                Some((it.version, it.cursor.parse::<Cursor>().ok()?.checked(&self.catalog).ok()?))
            });
        let mut written = 0;
        let mut deleted = Vec::new();
        let changes = match after {
            Some((after, cursor)) => self.changes(after, cursor)?,
            None => None,
        };
        if let Some(changes) = changes {
            let mut new = Vec::new();
            let mut changed = Vec::new();
            for (key, net) in changes {
                match (net.rows, net.last) {
                    (1, Some(row)) if net.was_there => changed.push(Ok(row)),
                    (1, Some(row)) => new.push(Ok(row)),
                    _ if net.was_there => deleted.push(key),
                    _ => {}
                }
            }
            table.delete(&deleted)?;
            written += table.write(&mut changed.into_iter(), true)?;
            written += table.write(&mut new.into_iter(), false)?;
        } else {
            table.clear()?;
            let mut rows =
                (moved.rows_written..).zip(self.all_rows("")?.into_rows()).map(|(done, values)| {
                    if done % REPORTED_ROWS == 0
                        && !(monitor.listen)(Report::Progress { done, total: done })
                    {
                        return Err(Error::new(ErrorKind::Cancelled, "the sink was stopped"));
                    }
                    Ok(self.row(&values?))
                });
            written = table.write(&mut rows, false)?;
        }
        let cursor = Cursor::at(self.catalog.position, &self.catalog).to_string();
        table.commit(
            version.0,
            serde_json::to_string(&MirrorProgress { version, cursor, shape })
                .map_err(Error::bug)?,
        )?;
        moved.rows_written += written;
        moved.rows_deleted += deleted.len() as u64;
        moved.version = version;
        Ok(())
    }

    /// Returns the net change of each key since a version. Returns `None` if the changes are too
    /// many to hold, or if two rows had one key on the way.
    fn changes(
        &self,
        after: Version,
        cursor: Cursor,
    ) -> Result<Option<HashMap<String, NetChange>>> {
        let mut changes = HashMap::<String, NetChange>::new();
        let mut bytes = 0;
        let is_redefined =
            self.catalog.definition_versions().last().is_some_and(|last| *last > after);
        if !self.is_view && !is_redefined && cursor.position() == self.catalog.position {
            return Ok(Some(changes));
        }
        let function = if self.is_view { "changelog" } else { "changes" };
        let parameters = vec![Value::Text(self.name.clone()), Value::Integer(after.0)];
        for values in
            self.query(&format!("SELECT * FROM {function}($1, $2)"), parameters)?.into_rows()
        {
            let values = values?;
            let row = self.row(&values);
            let change_type = values[self.columns.len()].to_string();
            let is_gone = ["delete", "update_preimage"].contains(&change_type.as_str());
            let net = changes.entry(row.key.clone()).or_insert_with(|| {
                bytes += size_of::<NetChange>()
                    + 2 * row.key.len()
                    + values.iter().map(|value| 24 + value_size(value)).sum::<usize>();
                NetChange::default()
            });
            net.add(row, is_gone);
            if bytes > HELD_BYTES || net.rows > 1 {
                return Ok(None);
            }
        }
        Ok(Some(changes))
    }
}

impl NetChange {
    fn add(&mut self, row: Row, is_gone: bool) {
        match (is_gone, self.rows) {
            (true, 0) => self.was_there = true,
            (true, _) if self.last.as_ref().is_some_and(|last| last.cells == row.cells) => {
                self.rows -= 1
            }
            // The old row goes after the new one has come.
            (true, _) => self.was_there = true,
            (false, _) => {
                self.rows += 1;
                self.last = Some(row);
            }
        }
    }
}

fn kind(data_type: &DataType) -> Kind {
    match (column_type(data_type), data_type) {
        (_, DataType::Decimal128(_, scale) | DataType::Decimal256(_, scale)) => {
            Kind::Decimal { scale: *scale }
        }
        (ColumnType::Decimal, _) | (_, DataType::UInt64) => Kind::Decimal { scale: 0 },
        (ColumnType::Bool, _) => Kind::Bool,
        (ColumnType::Integer, _) => Kind::Integer,
        (ColumnType::Float, _) => Kind::Float,
        (ColumnType::Time, _) => Kind::Time,
        (ColumnType::Date, _) => Kind::Date,
        (ColumnType::List | ColumnType::Map, _) => Kind::Json,
        _ => Kind::Text,
    }
}
