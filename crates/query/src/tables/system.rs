//! The `system` tables, in which the store describes itself.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch};
use arrow::compute::filter_record_batch;
use arrow::compute::kernels::cmp::lt_eq;
use arrow::datatypes::TimestampMicrosecondType;
use arrow::error::ArrowError;
use datafusion::catalog::{MemTable, TableProvider};
use reprise_model::{Error, Result};
use reprise_store::column_of::{longs, texts, times};

use super::Source;
use crate::from_engine;

pub const NAMES: [&str; 6] = ["attempts", "files", "snapshots", "tags", "versions", "views"];

pub fn table(name: &str, source: &Source) -> Result<Arc<dyn TableProvider>> {
    let snapshot = &source.snapshot;
    let (batches, version_column) = match name {
        "attempts" => (snapshot.attempts()?, "_version"),
        "files" => (vec![files(source)?], "first_version"),
        "snapshots" => (vec![snapshots(source)?], "snapshot_id"),
        "tags" => (vec![tags(source)?], "version"),
        _ => (snapshot.versions()?, "_version"),
    };
    let batches = batches
        .iter()
        .map(|rows| as_known(rows, version_column, source))
        .collect::<Result<Vec<_>, _>>()
        .map_err(Error::bug)?;
    Ok(Arc::new(MemTable::try_new(batches[0].schema(), vec![batches]).map_err(from_engine)?))
}

/// The rows up to the source's version, with the names and the zone that users see.
fn as_known(
    rows: &RecordBatch,
    version_column: &str,
    source: &Source,
) -> Result<RecordBatch, ArrowError> {
    let versions = rows.column(rows.schema().index_of(version_column)?);
    let rows = filter_record_batch(
        rows,
        &lt_eq(versions, &Int64Array::new_scalar(source.point.moment.version.0))?,
    )?;
    let schema = rows.schema();
    let is_versions = schema.index_of("kind").is_ok();
    RecordBatch::try_from_iter_with_nullable(schema.fields().iter().zip(rows.columns()).map(
        |(field, column)| {
            let name = match field.name().as_str() {
                "_version" => "version",
                "position" if is_versions => "last_position",
                name => name,
            };
            let in_zone = column.as_primitive_opt::<TimestampMicrosecondType>().map(|times| {
                Arc::new(times.clone().with_timezone(source.zone.as_str())) as ArrayRef
            });
            (name, in_zone.unwrap_or_else(|| column.clone()), true)
        },
    ))
}

fn files(source: &Source) -> Result<RecordBatch> {
    let files: Vec<_> = source
        .snapshot
        .catalog()
        .files()
        .filter_map(|(entity_type, file)| Some((entity_type?, file)))
        .collect();
    let columns = [
        ("entity_type", texts(&files, |(entity_type, _)| entity_type)),
        ("path", texts(&files, |(_, file)| &file.path)),
        ("bytes", longs(&files, |(_, file)| Some(file.bytes as i64))),
        ("event_count", longs(&files, |(_, file)| Some(file.extent.rows as i64))),
        ("first_position", longs(&files, |(_, file)| Some(file.extent.positions.0))),
        ("last_position", longs(&files, |(_, file)| Some(file.extent.positions.1))),
        ("first_version", longs(&files, |(_, file)| Some(file.extent.versions.0))),
        ("last_version", longs(&files, |(_, file)| Some(file.extent.versions.1))),
        ("min_business_time", times(&files, |(_, file)| file.extent.business_times.0)),
        ("max_business_time", times(&files, |(_, file)| file.extent.business_times.1)),
    ];
    RecordBatch::try_from_iter(columns).map_err(Error::bug)
}

fn snapshots(source: &Source) -> Result<RecordBatch> {
    let snapshots = source.snapshot.iceberg_snapshots()?;
    let columns = [
        ("entity_type", texts(&snapshots, |snapshot| &snapshot.entity_type)),
        ("snapshot_id", longs(&snapshots, |snapshot| Some(snapshot.snapshot_id))),
        ("parent_id", longs(&snapshots, |snapshot| snapshot.parent_id)),
        ("committed_at", times(&snapshots, |snapshot| snapshot.committed_at.micros())),
        ("operation", texts(&snapshots, |snapshot| snapshot.operation)),
        ("file_count", longs(&snapshots, |snapshot| Some(snapshot.files as i64))),
        ("event_count", longs(&snapshots, |snapshot| Some(snapshot.events as i64))),
        ("metadata_location", texts(&snapshots, |snapshot| &snapshot.metadata_location)),
    ];
    RecordBatch::try_from_iter(columns).map_err(Error::bug)
}

fn tags(source: &Source) -> Result<RecordBatch> {
    let tags: Vec<_> = source.snapshot.catalog().tags.iter().collect();
    RecordBatch::try_from_iter([
        ("name", texts(&tags, |(name, _)| name)),
        ("version", longs(&tags, |(_, version)| Some(version.0))),
    ])
    .map_err(Error::bug)
}
