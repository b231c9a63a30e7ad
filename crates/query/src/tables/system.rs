//! The store describes itself in the `system` tables.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch, StringArray, new_null_array};
use arrow::compute::filter_record_batch;
use arrow::compute::kernels::cmp::lt_eq;
use arrow::datatypes::{Int64Type, SchemaRef, TimestampMicrosecondType};
use arrow::error::ArrowError;
use datafusion::catalog::streaming::StreamingTable;
use datafusion::catalog::{MemTable, TableProvider};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::PartitionStream;
use reprise_model::consumer::{Consumer, Topic};
use reprise_model::{Error, Result, Version};
use reprise_store::SystemRows;
use reprise_store::column_of::{longs, texts, times};

use super::{ScanContext, branches, connectors};
use crate::supervise::Running;
use crate::{from_engine, to_engine};

pub const NAMES: [&str; 20] = [
    "attempts",
    "branches",
    "connectors",
    "consumers",
    "dead_letters",
    "erased",
    "external_tables",
    "files",
    "former_tags",
    "offsets",
    "parked",
    "period_changes",
    "periods",
    "queries",
    "runs",
    "schemas",
    "snapshots",
    "tags",
    "versions",
    "views",
];

/// These are the tables that a restricted token may read. The others can name or quote any event.
pub const FOR_ANY_READER: [&str; 9] = [
    "branches",
    "files",
    "former_tags",
    "periods",
    "queries",
    "schemas",
    "tags",
    "versions",
    "views",
];

pub fn table(name: &str, source: &ScanContext) -> Result<Arc<dyn TableProvider>> {
    let known = |rows: RecordBatch, version_column| {
        as_known(&rows, version_column, source).map_err(Error::bug)
    };
    let rows = match name {
        "attempts" => return StreamedTable::table(source.snapshot.attempts()?, source),
        "erased" => return StreamedTable::table(source.snapshot.stubs()?, source),
        "versions" => return StreamedTable::table(source.snapshot.versions()?, source),
        "files" => known(files(source)?, "first_version")?,
        "periods" => {
            known(branches::periods(&source.snapshot, source.point.moment.version)?, "version")?
        }
        "schemas" => known(schemas(source)?, "version")?,
        "snapshots" => known(snapshots(source)?, "version")?,
        "former_tags" => known(former_tags(source)?, "until_version")?,
        "tags" => known(tags(source)?, "version")?,
        _ if source.point.moment != source.snapshot.present() => {
            return Err(Error::invalid(format!("system.{name} tells only of the present")));
        }
        "branches" => {
            for_users(&branches::branches(&source.snapshot)?, source).map_err(Error::bug)?
        }
        "connectors" => connectors::connectors(source.snapshot.catalog())?,
        "consumers" => consumers(source)?,
        "dead_letters" => connectors::dead_letters(source.snapshot.catalog(), &source.zone)?,
        "external_tables" => external_tables(source)?,
        "offsets" => connectors::offsets(source.snapshot.catalog())?,
        "queries" => Running::listing(&source.zone)?,
        _ => parked(source)?,
    };
    in_memory(rows)
}

pub fn in_memory(rows: RecordBatch) -> Result<Arc<dyn TableProvider>> {
    Ok(Arc::new(MemTable::try_new(rows.schema(), vec![vec![rows]]).map_err(from_engine)?))
}

struct StreamedTable {
    rows: SystemRows,
    source: ScanContext,
    schema: SchemaRef,
}

impl StreamedTable {
    fn table(rows: SystemRows, source: &ScanContext) -> Result<Arc<dyn TableProvider>> {
        let schema = as_known(&rows.unfiled, "_version", source).map_err(Error::bug)?.schema();
        let stream = Arc::new(Self { rows, source: source.clone(), schema: schema.clone() });
        Ok(Arc::new(StreamingTable::try_new(schema, vec![stream]).map_err(from_engine)?))
    }
}

impl std::fmt::Debug for StreamedTable {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.source.fmt(f)
    }
}

impl PartitionStream for StreamedTable {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let source = self.source.clone();
        let known = move |rows: Result<RecordBatch>| {
            Ok(as_known(&rows.map_err(to_engine)?, "_version", &source)?)
        };
        let batches = futures::stream::iter(self.rows.clone().read().map(known));
        Box::pin(RecordBatchStreamAdapter::new(self.schema.clone(), batches))
    }
}

/// Returns the rows up to the source's version, with the names and the zone that users see.
fn as_known(
    rows: &RecordBatch,
    version_column: &str,
    source: &ScanContext,
) -> Result<RecordBatch, ArrowError> {
    let versions = rows.column(rows.schema().index_of(version_column)?);
    let rows = filter_record_batch(
        rows,
        &lt_eq(versions, &Int64Array::new_scalar(source.point.moment.version.0))?,
    )?;
    for_users(&rows, source)
}

fn for_users(rows: &RecordBatch, source: &ScanContext) -> Result<RecordBatch, ArrowError> {
    let schema = rows.schema();
    let is_versions = schema.index_of("kind").is_ok();
    let columns = schema.fields().iter().zip(rows.columns()).map(|(field, column)| {
        let name = match field.name().as_str() {
            "_version" => "version",
            "position" if is_versions => "last_position",
            name => name,
        };
        let in_zone = column
            .as_primitive_opt::<TimestampMicrosecondType>()
            .map(|times| Arc::new(times.clone().with_timezone(source.zone.as_str())) as ArrayRef);
        // A commit's source may be a file's name, or come from an event of any type.
        let is_withheld =
            is_versions && name == "source" && source.snapshot.restriction().is_some();
        let withheld = is_withheld.then(|| new_null_array(column.data_type(), column.len()));
        (name, withheld.or(in_zone).unwrap_or_else(|| column.clone()), true)
    });
    let reasons = is_versions.then(|| {
        let versions = rows.column(0).as_primitive::<Int64Type>().values().iter();
        let reasons = versions.map(|it| source.snapshot.catalog().reasons.get(&Version(*it)));
        ("reason", Arc::new(reasons.collect::<StringArray>()) as ArrayRef, true)
    });
    RecordBatch::try_from_iter_with_nullable(columns.chain(reasons))
}

fn files(source: &ScanContext) -> Result<RecordBatch> {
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

fn snapshots(source: &ScanContext) -> Result<RecordBatch> {
    if source.snapshot.catalog().fork.is_some() {
        return Err(Error::invalid("a branch has no Iceberg tables, and so no system.snapshots"));
    }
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
        ("version", longs(&snapshots, |snapshot| Some(snapshot.version.0))),
    ];
    RecordBatch::try_from_iter(columns).map_err(Error::bug)
}

fn external_tables(source: &ScanContext) -> Result<RecordBatch> {
    let tables: Vec<_> = source.snapshot.catalog().external_tables.values().collect();
    RecordBatch::try_from_iter([
        ("name", texts(&tables, |table| &table.name)),
        ("format", texts(&tables, |table| table.format.name())),
        ("location", texts(&tables, |table| &table.location)),
    ])
    .map_err(Error::bug)
}

fn tags(source: &ScanContext) -> Result<RecordBatch> {
    let tags: Vec<_> = source.snapshot.catalog().tags.iter().collect();
    RecordBatch::try_from_iter([
        ("name", texts(&tags, |(name, _)| name)),
        ("version", longs(&tags, |(_, version)| Some(version.0))),
    ])
    .map_err(Error::bug)
}

fn former_tags(source: &ScanContext) -> Result<RecordBatch> {
    let tags = &source.snapshot.catalog().former_tags;
    RecordBatch::try_from_iter([
        ("name", texts(tags, |tag| &tag.name)),
        ("version", longs(tags, |tag| Some(tag.version.0))),
        ("until_version", longs(tags, |tag| Some(tag.until.0))),
    ])
    .map_err(Error::bug)
}

fn schemas(source: &ScanContext) -> Result<RecordBatch> {
    let schemas = source.snapshot.catalog().schemas.iter();
    let messages: Vec<(String, i64)> = schemas
        .flat_map(|(version, schema)| {
            schema.message_names().into_iter().map(|name| (name, version.0))
        })
        .collect();
    RecordBatch::try_from_iter([
        ("message", texts(&messages, |(name, _)| name)),
        ("version", longs(&messages, |(_, version)| Some(*version))),
    ])
    .map_err(Error::bug)
}

fn consumers(source: &ScanContext) -> Result<RecordBatch> {
    let catalog = source.snapshot.catalog();
    let consumers: Vec<_> =
        catalog.consumers.iter().map(|(name, it)| (name, it, it.topic.to_string())).collect();
    let lag = |consumer: &Consumer| {
        matches!(consumer.topic, Topic::Events(_)).then(|| catalog.position.0 - consumer.cursor)
    };
    RecordBatch::try_from_iter([
        ("name", texts(&consumers, |(name, ..)| name)),
        ("reads", texts(&consumers, |(.., topic)| topic)),
        ("cursor", longs(&consumers, |(_, consumer, _)| Some(consumer.cursor))),
        ("token", texts(&consumers, |(_, it, _)| it.owner.as_deref().unwrap_or_default())),
        ("lag_events", longs(&consumers, |(_, consumer, _)| lag(consumer))),
        ("parked_events", longs(&consumers, |(_, consumer, _)| Some(consumer.parked.len() as i64))),
    ])
    .map_err(Error::bug)
}

fn parked(source: &ScanContext) -> Result<RecordBatch> {
    let consumers = source.snapshot.catalog().consumers.iter();
    let parked: Vec<_> =
        consumers.flat_map(|(name, it)| it.parked.iter().map(move |event| (name, event))).collect();
    RecordBatch::try_from_iter([
        ("consumer", texts(&parked, |(name, _)| name)),
        ("position", longs(&parked, |(_, (position, _))| Some(position.0))),
        ("error", texts(&parked, |(_, (_, error))| error)),
    ])
    .map_err(Error::bug)
}
