//! Delta Lake: a log of JSON commits and Parquet checkpoints, which add and remove files.

mod actions;
mod deletions;
mod log;
mod schema;

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringArray};
use arrow::datatypes::{DataType, Field, Fields, Schema};
use futures::{StreamExt, TryFutureExt};
use percent_encoding::percent_decode_str;
use reprise_model::names::quote;
use reprise_model::{Error, Result, Zone};
use reprise_remote::Objects;

use self::actions::{Add, Protocol, State};
use self::log::Log;
use crate::data_file::DataFile;
use crate::table::{Batches, Part, batch};
use crate::{AsOf, Table, name_within, unsupported};

/// A column of the type `variant` is refused by itself.
const READABLE: [&str; 6] = [
    "columnMapping",
    "deletionVectors",
    "timestampNtz",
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
    let is_mapped = match mode.map(|mode| mode.to_ascii_lowercase()).as_deref() {
        None | Some("none") => false,
        // Without the protocol's consent, the setting has no effect.
        Some("name") => protocol.maps_columns(),
        Some(other) => return Err(unsupported(format!("column mapping by {}", quote(other)))),
    };
    let shown = schema::fields(&metadata.schema_string, false)?;
    let stored = schema::fields(&metadata.schema_string, is_mapped)?;
    let partition_columns: Arc<[String]> = (shown.iter().zip(&stored))
        .filter(|(shown, _)| metadata.partition_columns.contains(shown.name()))
        .map(|(_, stored)| stored.name().clone())
        .collect();
    let part = |add: Add| {
        let file =
            DataFile { objects: objects.clone(), name: name(&objects, &add.path)?, size: add.size };
        Ok(Arc::new(File { file, add, partition_columns: partition_columns.clone() })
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

struct File {
    file: DataFile,
    add: Add,
    partition_columns: Arc<[String]>,
}

impl Part for File {
    fn read(self: Arc<Self>, columns: Fields) -> Batches {
        let opening = async move {
            let is_in_file = |name: &str| {
                columns.find(name).is_some() && !self.partition_columns.iter().any(|it| it == name)
            };
            let mut builder = self.file.open_columns(is_in_file).await?;
            if let Some(vector) = &self.add.deletion_vector {
                let rows = builder.metadata().file_metadata().num_rows() as usize;
                builder = builder.with_row_selection(vector.kept(&self.file.objects, rows).await?);
            }
            Ok(self.file.batches(builder)?.map(move |rows| self.with_partition(&rows?, &columns)))
        };
        opening.try_flatten_stream().boxed()
    }
}

impl File {
    /// The log has these values as text, where an empty one is NULL.
    fn with_partition(&self, rows: &RecordBatch, wanted: &Fields) -> Result<RecordBatch> {
        let (mut fields, mut columns) = (rows.schema().fields().to_vec(), rows.columns().to_vec());
        for name in self.partition_columns.iter().filter(|name| wanted.find(name).is_some()) {
            let value = self.add.partition_values.get(name).and_then(Option::as_deref);
            let values = vec![value.filter(|value| !value.is_empty()); rows.num_rows()];
            fields.push(Field::new(name, DataType::Utf8, true).into());
            columns.push(Arc::new(StringArray::from(values)) as ArrayRef);
        }
        batch(Schema::new(fields).into(), columns, rows.num_rows())
    }
}
