//! A Delta Lake table is a log of JSON commits and Parquet checkpoints, which add and remove data
//! files.

mod actions;
mod deletions;
mod file;
mod log;
mod schema;

use std::sync::Arc;

use percent_encoding::percent_decode_str;
use reprise_model::names::{are_alike, quote};
use reprise_model::{Error, Result, Zone};
use reprise_remote::Objects;

use self::actions::{Add, Protocol, State};
use self::file::{File, Mapping};
use self::log::Log;
use crate::data_file::DataFile;
use crate::table::Part;
use crate::{AsOf, Table, name_within, unsupported};

/// The reader features that are supported. A column of the type `variant` is refused by itself.
const READABLE: [&str; 8] = [
    "columnMapping",
    "deletionVectors",
    "timestampNtz",
    "typeWidening",
    "typeWidening-preview",
    "v2Checkpoint",
    "vacuumProtocolCheck",
    "variantType",
];
const NEWEST_READER: u32 = 3;

pub async fn open(objects: Objects, as_of: Option<&AsOf>, zone: &Zone) -> Result<Table> {
    let log = Log::list(&objects).await?;
    let version = log.version(as_of, zone).await?;
    let State { protocol, metadata, files } = log.replay(version).await?;
    let (protocol, metadata) = protocol
        .zip(metadata)
        .ok_or_else(|| Error::invalid("its log has no protocol or no metadata"))?;
    check(&protocol)?;
    let mode = metadata.configuration.get("delta.columnMapping.mode").cloned().flatten();
    let mapping = match mode.map(|mode| mode.to_ascii_lowercase()).as_deref() {
        None | Some("none") => Mapping::None,
        // Without the protocol's consent, the setting has no effect.
        Some("name" | "id") if !protocol.maps_columns() => Mapping::None,
        Some("name") => Mapping::Name,
        Some("id") => Mapping::Id,
        Some(other) => return Err(unsupported(format!("column mapping by {}", quote(other)))),
    };
    let schema =
        metadata.schema_string.ok_or_else(|| Error::not_found("it has no columns by then"))?;
    let shown = schema::fields(&schema, false)?;
    let stored = schema::fields(&schema, mapping != Mapping::None)?;
    let is_partition = |name: &str| metadata.partition_columns.iter().any(|it| are_alike(it, name));
    let partition_columns: Arc<[String]> = (shown.iter().zip(&stored))
        .filter(|(shown, _)| is_partition(shown.name()))
        .map(|(_, stored)| stored.name().clone())
        .collect();
    let part = |add: Add| {
        let file =
            DataFile { objects: objects.clone(), name: name(&objects, &add.path)?, size: add.size };
        Ok(Arc::new(File { file, add, mapping, partition_columns: partition_columns.clone() })
            as Arc<dyn Part>)
    };
    Ok(Table::new(shown, stored, files.into_values().map(part).collect::<Result<_>>()?))
}

fn check(protocol: &Protocol) -> Result<()> {
    if protocol.min_reader_version > NEWEST_READER {
        return Err(unsupported(format!("reader version {}", protocol.min_reader_version)));
    }
    let mut features = protocol.reader_features.iter().flatten();
    let unknown = features.find(|feature| !READABLE.contains(&feature.as_str()));
    unknown.map_or(Ok(()), |feature| Err(unsupported(format!("the feature {}", quote(feature)))))
}

/// A path in the log is a URI, relative or whole.
fn name(objects: &Objects, uri: &str) -> Result<String> {
    let path = percent_decode_str(uri).decode_utf8_lossy();
    let is_whole = uri.starts_with('/') || uri.contains(":/");
    if is_whole { name_within(&path, objects.location()) } else { Ok(path.into_owned()) }
}
