//! Iceberg, through its own library, which also applies deletes.

mod files;

use std::io::Read;
use std::sync::Arc;

use arrow::datatypes::Fields;
use futures::{StreamExt, TryFutureExt, TryStreamExt};
use iceberg::TableIdent;
use iceberg::arrow::schema_to_arrow_schema;
use iceberg::io::FileIOBuilder;
use iceberg::spec::TableMetadata;
use iceberg::table::StaticTable;
use reprise_model::names::quote;
use reprise_model::{Error, Result, Zone};
use reprise_remote::{Location, Objects};
use serde_json::Value;

use self::files::{Files, explain};
use crate::table::{Batches, Part};
use crate::{AsOf, Table, damaged, nothing_by};

const ENDING: &str = ".metadata.json";

/// `location` is the table's folder, or one of the files in its `metadata`.
pub async fn open(location: Location, as_of: Option<&AsOf>, zone: &Zone) -> Result<Table> {
    let of_file = location.split().filter(|(_, name)| name.ends_with(ENDING));
    let (objects, name) = match of_file.and_then(|(folder, _)| Some(folder.split()?.0)) {
        Some(folder) => (folder.clone().try_into()?, location.within(&folder).unwrap_or_default()),
        None => {
            let objects = Objects::try_from(location.clone())?;
            let name = newest_metadata(&objects).await?;
            (objects, name)
        }
    };
    let metadata = metadata(&objects, &name, as_of.is_none()).await?;
    let snapshot = as_of.map(|as_of| snapshot(&metadata, as_of, zone)).transpose()?;
    let of_snapshot =
        snapshot.and_then(|id| metadata.snapshot_by_id(id)).map(|it| it.schema(&metadata));
    let schema = of_snapshot.transpose().map_err(explain)?;
    let schema = schema_to_arrow_schema(schema.as_ref().unwrap_or(metadata.current_schema()));
    let fields = schema.map_err(explain)?.fields().clone();
    let files = Files { objects, written_at: metadata.location().trim_end_matches('/').to_owned() };
    let name = TableIdent::from_strs(["external", "table"]).map_err(Error::bug)?;
    let table =
        StaticTable::from_metadata(metadata, name, FileIOBuilder::new(Arc::new(files)).build());
    let any_column = fields.iter().find(|it| !it.data_type().is_nested()).or(fields.first());
    let any_column = any_column.map(|field| field.name().clone());
    let scan = Scan { table: table.await.map_err(explain)?, snapshot, any_column };
    Ok(Table::new(fields.clone(), fields, vec![Arc::new(scan)]))
}

/// Only the table's catalog knows for sure. Files are `v3.metadata.json` or `00003-UUID.metadata.json`.
async fn newest_metadata(objects: &Objects) -> Result<String> {
    let number = |name: &str| {
        let name = name.strip_prefix("metadata/")?.strip_suffix(ENDING)?.trim_start_matches('v');
        let digits = name.split(['-', '.']).next()?;
        (digits.len() < 8 || !name.contains('-')).then(|| digits.parse::<u64>().ok())?
    };
    let listed = objects.list("metadata").await?.into_iter();
    let mut files: Vec<_> = listed.filter_map(|it| Some((number(&it.name)?, it.name))).collect();
    files.sort();
    // As after a table was dropped and made again in the same folder.
    let began_twice = files.get(1).is_some_and(|(number, _)| *number == 0);
    match &files[..] {
        [] => Err(Error::not_found(format!(
            "there is no Iceberg metadata in {}/metadata",
            objects.location()
        ))),
        [.., (before, _), (last, _)] if before == last || began_twice => Err(Error::invalid(
            "its metadata files have numbers twice, and only its catalog knows which is current. Give that file as its LOCATION",
        )),
        [.., (_, name)] => Ok(name.clone()),
    }
}

async fn metadata(objects: &Objects, name: &str, is_for_present: bool) -> Result<TableMetadata> {
    let mut bytes = objects.read(name).await?.to_vec();
    if name.contains(".gz.") {
        let packed = std::mem::take(&mut bytes);
        let unpacked = flate2::read::GzDecoder::new(&packed[..]).read_to_end(&mut bytes);
        unpacked.map_err(|why| damaged(objects, name, why))?;
    }
    let mut json: Value =
        serde_json::from_slice(&bytes).map_err(|why| damaged(objects, name, why))?;
    // The library reads a snapshot with the columns that it had, and the present has the newest.
    let schema = json.get("current-schema-id").filter(|_| is_for_present).cloned();
    if let Some((schema, Value::Array(snapshots))) = schema.zip(json.get_mut("snapshots")) {
        for snapshot in snapshots.iter_mut().filter_map(Value::as_object_mut) {
            snapshot.insert("schema-id".to_owned(), schema.clone());
        }
    }
    serde_json::from_value(json).map_err(|why| damaged(objects, name, why))
}

fn snapshot(metadata: &TableMetadata, as_of: &AsOf, zone: &Zone) -> Result<i64> {
    match as_of {
        AsOf::Version(text) => {
            let by_id = text.parse().ok().and_then(|id| metadata.snapshot_by_id(id));
            let found = by_id.or_else(|| metadata.snapshot_for_ref(text));
            found.map(|snapshot| snapshot.snapshot_id()).ok_or_else(|| {
                Error::not_found(format!("it has no snapshot, tag or branch {}", quote(text)))
            })
        }
        AsOf::Time(time) => {
            let millis = time.micros().div_euclid(1000);
            let entry = metadata.history().iter().rfind(|entry| entry.timestamp_ms <= millis);
            let kept = entry.and_then(|entry| metadata.snapshot_by_id(entry.snapshot_id));
            kept.map(|snapshot| snapshot.snapshot_id()).ok_or_else(|| nothing_by(*time, zone))
        }
    }
}

struct Scan {
    table: StaticTable,
    snapshot: Option<i64>,
    /// For counting rows.
    any_column: Option<String>,
}

impl Part for Scan {
    fn read(self: Arc<Self>, columns: Fields) -> Batches {
        let mut names: Vec<String> = columns.iter().map(|field| field.name().clone()).collect();
        names.extend(self.any_column.clone().filter(|_| columns.is_empty()));
        let scan = self.table.scan().select(names);
        let scan = self.snapshot.into_iter().fold(scan, |scan, id| scan.snapshot_id(id)).build();
        async move { scan?.to_arrow().await }.try_flatten_stream().map_err(explain).boxed()
    }
}
