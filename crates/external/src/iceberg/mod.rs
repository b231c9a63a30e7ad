//! In an Iceberg table, a metadata file names a snapshot, whose manifests list data files and
//! delete files.
//!
//! The `iceberg` crate parses the metadata and the manifests. It has another version of Arrow, so
//! it never touches rows: `manifests` finds the files, `deletes` says which rows are gone, and
//! `projection` finds each column in a file by its field id.

mod deletes;
mod folder;
mod manifests;
mod projection;
mod scan;
mod schema;

use std::io::Read;
use std::sync::Arc;

use arrow::datatypes::Fields;
use iceberg::spec::{SnapshotRef, TableMetadata};
use reprise_model::names::quote;
use reprise_model::{Error, Result, Zone};
use reprise_remote::{Location, Objects};
use serde_json::Value;

use self::deletes::DeleteIndex;
use self::folder::Folder;
use self::scan::FileScan;
use self::schema::Schemas;
use crate::table::Part;
use crate::{AsOf, Table, damaged, nothing_by, unsupported};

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
    let metadata = metadata(&objects, &name).await?;
    let chosen = as_of.map(|as_of| snapshot(&metadata, as_of, zone)).transpose()?;
    let schemas = Arc::new(Schemas::new(&metadata, chosen)?);
    let fields = schemas.columns().iter().map(|column| schema::arrow_field(column));
    let fields: Fields = fields.collect::<Result<_>>()?;
    let folder = Folder::new(objects, metadata.location());
    let entries = match chosen.or(metadata.current_snapshot()) {
        Some(snapshot) => manifests::entries(&folder, snapshot, metadata.format_version()).await?,
        None => Vec::new(),
    };
    let (data_files, delete_files): (Vec<_>, _) = entries.into_iter().partition(|it| it.is_data());
    let index = DeleteIndex::new(delete_files, &schemas)?;
    let parts = data_files.into_iter().map(|entry| {
        let deletes = index.of(&entry);
        Arc::new(FileScan { entry, deletes, schemas: schemas.clone() }) as Arc<dyn Part>
    });
    Ok(Table::new(fields.clone(), fields, parts.collect()))
}

/// Picks the metadata file with the highest number, though only the table's catalog knows for sure
/// which is current. Files are named `v3.metadata.json` or `00003-UUID.metadata.json`.
async fn newest_metadata(objects: &Objects) -> Result<String> {
    let number = |name: &str| {
        let name = name.strip_prefix("metadata/")?.strip_suffix(ENDING)?.trim_start_matches('v');
        let digits = name.split(['-', '.']).next()?;
        if digits.len() < 8 || !name.contains('-') { digits.parse::<u64>().ok() } else { None }
    };
    let listed = objects.list("metadata").await?.into_iter();
    let mut files: Vec<_> = listed.filter_map(|it| Some((number(&it.name)?, it.name))).collect();
    files.sort();
    // The numbers begin twice when a table was dropped and made again in the same folder.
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

async fn metadata(objects: &Objects, name: &str) -> Result<TableMetadata> {
    let mut bytes = objects.read(name).await?.to_vec();
    if name.contains(".gz.") {
        let packed = std::mem::take(&mut bytes);
        let unpacked = flate2::read::GzDecoder::new(&packed[..]).read_to_end(&mut bytes);
        unpacked.map_err(|why| damaged(objects, name, why))?;
    }
    let mut json: Value =
        serde_json::from_slice(&bytes).map_err(|why| damaged(objects, name, why))?;
    if let Some(schemas) = json.get_mut("schemas") {
        schema::replace_unparsed_types(schemas);
    }
    if json["properties"]["encryption.key-id"].is_string() {
        return Err(unsupported("encryption"));
    }
    serde_json::from_value(json).map_err(|why| damaged(objects, name, why))
}

fn snapshot<'a>(metadata: &'a TableMetadata, as_of: &AsOf, zone: &Zone) -> Result<&'a SnapshotRef> {
    match as_of {
        AsOf::Version(text) => {
            let by_id = text.parse().ok().and_then(|id| metadata.snapshot_by_id(id));
            by_id.or_else(|| metadata.snapshot_for_ref(text)).ok_or_else(|| {
                Error::not_found(format!("it has no snapshot, tag or branch {}", quote(text)))
            })
        }
        AsOf::Time(time) => {
            let millis = time.micros().div_euclid(1000);
            let entry = metadata.history().iter().rfind(|entry| entry.timestamp_ms <= millis);
            let kept = entry.and_then(|entry| metadata.snapshot_by_id(entry.snapshot_id));
            kept.ok_or_else(|| nothing_by(*time, zone))
        }
    }
}
