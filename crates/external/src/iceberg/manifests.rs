//! This module reads a snapshot's manifests, which list its data files and its delete files.

use std::ops::Range;

use futures::{StreamExt, TryStreamExt};
use iceberg::metadata_columns::RESERVED_FIELD_ID_DELETE_FILE_PATH;
use iceberg::spec::{
    self, DataContentType, DataFileFormat, FormatVersion, Literal, Manifest, ManifestEntry,
    ManifestFile, ManifestList, ManifestStatus, PartitionSpec, PrimitiveLiteral, Snapshot,
    Transform,
};
use reprise_model::{Error, Result};

use super::folder::Folder;
use crate::data_file::DataFile;
use crate::{damaged, unsupported};

const MANIFESTS_AT_ONCE: usize = 8;

/// What a manifest says of one file.
pub struct Entry {
    pub file: DataFile,
    /// Delete files name a data file by this text.
    pub url: String,
    pub content: Content,
    /// The data sequence number orders a file against the deletes.
    pub sequence: i64,
    /// A file of an unpartitioned table has no partition.
    pub partition: Option<Partition>,
}

pub enum Content {
    /// The `constants` are the values of the columns that partition the file by identity, by field
    /// id.
    Data {
        constants: Vec<(i32, Option<Literal>)>,
    },
    /// A `target` is the one data file that all of the positions belong to.
    Positions {
        target: Option<String>,
    },
    Vector {
        target: String,
        bytes: Range<u64>,
        cardinality: u64,
    },
    Keys {
        ids: Vec<i32>,
    },
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Partition {
    spec_id: i32,
    values: Vec<Option<Literal>>,
}

impl Entry {
    pub fn is_data(&self) -> bool {
        matches!(self.content, Content::Data { .. })
    }
}

pub async fn entries(
    folder: &Folder,
    snapshot: &Snapshot,
    version: FormatVersion,
) -> Result<Vec<Entry>> {
    let parse = |bytes: &[u8]| ManifestList::parse_with_version(bytes, version);
    let list = folder.parse(snapshot.manifest_list(), parse).await?;
    let manifests: Vec<_> = list.entries().iter().map(|it| entries_of(folder, it)).collect();
    futures::stream::iter(manifests).buffered(MANIFESTS_AT_ONCE).try_concat().await
}

async fn entries_of(folder: &Folder, listed: &ManifestFile) -> Result<Vec<Entry>> {
    if listed.key_metadata.is_some() {
        return Err(unsupported("encryption"));
    }
    let manifest = folder.parse(&listed.manifest_path, Manifest::parse_avro).await?;
    let spec = manifest.metadata().partition_spec();
    let alive = manifest.entries().iter().filter(|entry| entry.is_alive());
    alive.map(|it| entry(folder, listed, spec, it)).collect()
}

fn entry(
    folder: &Folder,
    listed: &ManifestFile,
    spec: &PartitionSpec,
    entry: &ManifestEntry,
) -> Result<Entry> {
    let described = entry.data_file();
    if described.key_metadata().is_some() {
        return Err(unsupported("encryption"));
    }
    let url = described.file_path().to_owned();
    let file = DataFile {
        objects: folder.objects.clone(),
        name: folder.name(&url)?,
        size: described.file_size_in_bytes(),
    };
    // A new file takes its manifest's number, which was not yet known when the entry was written.
    let inherits = entry.status() == ManifestStatus::Added || listed.sequence_number == 0;
    let sequence = entry.sequence_number().or(inherits.then_some(listed.sequence_number));
    let sequence = sequence.ok_or_else(|| lacks(&file, "sequence number"))?;
    let partition = (!spec.is_unpartitioned()).then(|| Partition {
        spec_id: listed.partition_spec_id,
        values: described.partition().iter().map(|value| value.map(promoted)).collect(),
    });
    Ok(Entry { content: content(described, spec, &file)?, file, url, sequence, partition })
}

fn content(described: &spec::DataFile, spec: &PartitionSpec, file: &DataFile) -> Result<Content> {
    Ok(match (described.content_type(), described.file_format()) {
        (DataContentType::Data, DataFileFormat::Parquet) => {
            let values = spec.fields().iter().zip(described.partition().fields());
            let identities = values.filter(|(field, _)| field.transform == Transform::Identity);
            let constants = identities.map(|(field, value)| (field.source_id, value.clone()));
            Content::Data { constants: constants.collect() }
        }
        (DataContentType::PositionDeletes, DataFileFormat::Parquet) => {
            Content::Positions { target: target(described) }
        }
        (DataContentType::PositionDeletes, DataFileFormat::Puffin) => Content::Vector {
            target: target(described).ok_or_else(|| lacks(file, "referenced data file"))?,
            bytes: blob(described).ok_or_else(|| lacks(file, "offset or size"))?,
            cardinality: described.record_count(),
        },
        (DataContentType::EqualityDeletes, DataFileFormat::Parquet) => {
            let ids = described.equality_ids().filter(|ids| !ids.is_empty());
            Content::Keys { ids: ids.ok_or_else(|| lacks(file, "equality ids"))? }
        }
        (_, format) => return Err(unsupported(format!("a file in the format {format}"))),
    })
}

fn lacks(file: &DataFile, what: &str) -> Error {
    damaged(&file.objects, &file.name, format!("its manifest gives no {what}"))
}

/// Older writers do not name the data file, but their statistics tell when there is only one.
fn target(described: &spec::DataFile) -> Option<String> {
    described.referenced_data_file().or_else(|| {
        let lower = described.lower_bounds().get(&RESERVED_FIELD_ID_DELETE_FILE_PATH)?;
        let upper = described.upper_bounds().get(&RESERVED_FIELD_ID_DELETE_FILE_PATH)?;
        match lower.literal() {
            PrimitiveLiteral::String(url) if lower == upper => Some(url.clone()),
            _ => None,
        }
    })
}

fn blob(described: &spec::DataFile) -> Option<Range<u64>> {
    let start = u64::try_from(described.content_offset()?).ok()?;
    let size = u64::try_from(described.content_size_in_bytes()?).ok()?;
    Some(start..start + size)
}

/// A partition stays the same when its column is promoted, though older manifests keep the old type.
fn promoted(value: &Literal) -> Literal {
    match value {
        Literal::Primitive(PrimitiveLiteral::Int(number)) => Literal::long(*number),
        Literal::Primitive(PrimitiveLiteral::Float(number)) => Literal::double(number.0),
        other => other.clone(),
    }
}
