//! Defines the rows of `system.versions` and `system.attempts`. These tables can grow too large for
//! a checkpoint, so they are archived in files as events are.

use std::collections::HashMap;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, new_null_array};
use arrow::datatypes::{Int64Type, SchemaRef, TimestampMicrosecondType};
use reprise_model::{Error, Position, RecordTime, Result, Version};
use serde::{Deserialize, Serialize};

use super::column_of::{longs, texts, times};
use super::columns::{self, Header};

pub const VERSIONS_FOLDER: &str = "archive/versions";
pub const ATTEMPTS_FOLDER: &str = "archive/attempts";

/// One commit.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct VersionInfo {
    pub version: Version,
    pub record_time: RecordTime,
    /// The store's highest position after this commit.
    pub last_position: Position,
    pub events: i64,
    pub kind: String,
    /// The file, the producer or the statement.
    pub source: String,
    /// The name of the server's token that made it, if one did.
    #[serde(default)]
    pub token: String,
}

impl VersionInfo {
    /// The kind of a commit that only marks the passing of record time.
    pub(crate) const TICK: &str = "tick";
    pub(crate) const INGEST: &str = "ingest";
    pub(crate) fn holds(&self, position: Position) -> bool {
        (self.last_position.0 - self.events + 1..=self.last_position.0).contains(&position.0)
    }

    pub fn to_rows(versions: &[Self]) -> Result<RecordBatch> {
        table([
            ("_version", longs(versions, |info| Some(info.version.0))),
            ("record_time", times(versions, |info| info.record_time.micros())),
            ("kind", texts(versions, |info| &info.kind)),
            ("event_count", longs(versions, |info| Some(info.events))),
            ("source", texts(versions, |info| &info.source)),
            ("position", longs(versions, |info| Some(info.last_position.0))),
            ("token", texts(versions, |info| &info.token)),
        ])
    }

    /// Reads row `row` of what [`Self::to_rows`] made.
    pub(crate) fn of_row(rows: &RecordBatch, row: usize) -> Self {
        let long = |column: usize| rows.column(column).as_primitive::<Int64Type>().value(row);
        let text = |column: usize| {
            Some(rows.column(column).as_string::<i32>())
                .filter(|texts| texts.is_valid(row))
                .map_or("", |texts| texts.value(row))
        };
        Self {
            version: Version(long(0)),
            record_time: RecordTime::from_micros(
                rows.column(1).as_primitive::<TimestampMicrosecondType>().value(row),
            ),
            kind: text(2).to_owned(),
            events: long(3),
            source: text(4).to_owned(),
            last_position: Position(long(5)),
            token: text(6).to_owned(),
        }
    }
}

/// An event that was sent and not stored, or a series of duplicates whose originals are neighbours.
/// The log encodes the fields by their order, and format 1 encoded them by their Protobuf tags.
#[derive(Clone, PartialEq, prost::Message, Serialize, Deserialize)]
pub struct Attempt {
    #[prost(int64, tag = "1")]
    pub version: i64,
    #[prost(int64, tag = "2")]
    pub record_time: i64,
    #[prost(bool, tag = "3")]
    pub is_conflict: bool,
    #[prost(string, tag = "4")]
    pub entity_type: String,
    /// In a series of duplicates, this is the id of the first.
    #[prost(string, tag = "5")]
    pub event_id: String,
    /// The position of the original. A conflict with an event of the same failed commit has none.
    #[prost(int64, optional, tag = "6")]
    pub position: Option<i64>,
    #[prost(int64, tag = "7")]
    pub event_count: i64,
    #[prost(int64, tag = "8")]
    pub arrived_after: i64,
    #[prost(string, tag = "9")]
    pub source_system: String,
    #[prost(string, tag = "10")]
    pub trace_id: String,
}

impl Attempt {
    pub fn to_rows(attempts: &[Self]) -> Result<RecordBatch> {
        table([
            ("_version", longs(attempts, |attempt| Some(attempt.version))),
            ("record_time", times(attempts, |attempt| attempt.record_time)),
            (
                "outcome",
                texts(
                    attempts,
                    |attempt| if attempt.is_conflict { "conflict" } else { "duplicate" },
                ),
            ),
            ("entity_type", texts(attempts, |attempt| &attempt.entity_type)),
            ("event_id", texts(attempts, |attempt| &attempt.event_id)),
            ("position", longs(attempts, |attempt| attempt.position)),
            ("event_count", longs(attempts, |attempt| Some(attempt.event_count))),
            ("arrived_after", longs(attempts, |attempt| Some(attempt.arrived_after))),
            ("source_system", texts(attempts, |attempt| &attempt.source_system)),
            ("trace_id", texts(attempts, |attempt| &attempt.trace_id)),
        ])
    }
}

/// Puts rows that were read from a file in the shape of `schema`, with nulls for what they lack.
pub fn conform(rows: &RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
    let names = rows.schema_ref().fields().iter().map(|field| field.name());
    let present: HashMap<&String, &ArrayRef> = names.zip(rows.columns()).collect();
    let columns = schema.fields().iter().map(|field| match present.get(field.name()).copied() {
        Some(column) if field.name() == Header::Tags.name() => columns::as_tags(column),
        Some(column) => column.clone(),
        None => new_null_array(field.data_type(), rows.num_rows()),
    });
    RecordBatch::try_new(schema.clone(), columns.collect()).map_err(Error::bug)
}

pub(super) fn table<const N: usize>(columns: [(&str, ArrayRef); N]) -> Result<RecordBatch> {
    RecordBatch::try_from_iter_with_nullable(columns.map(|(name, column)| (name, column, true)))
        .map_err(Error::bug)
}
