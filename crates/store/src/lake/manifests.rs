//! Writes a snapshot's Avro files. The `iceberg` crate encodes them in memory, and they reach the
//! disk the way every other byte does.

use std::collections::HashMap;
use std::sync::Arc;

use bytes::Bytes;
use iceberg::io::FileIO;
use iceberg::spec::{
    DataContentType, DataFile, DataFileBuilder, DataFileFormat, Datum, ManifestContentType,
    ManifestFile, ManifestListWriter, ManifestWriterBuilder, PartitionSpec, Schema,
};
use reprise_model::{Error, Result};

use super::ledger::{Entries, IcebergSnapshot, Ledger, Listed, Manifest, Origin};
use super::metadata::DELETED_FILE_ID;
use crate::archive::columns::Header;
use crate::folder::Folder;

const SCRATCH: &str = "memory:/scratch.avro";

/// Writes the new manifests and the manifest list of the ledger's newest snapshot, and notes their checksums.
pub fn write(
    folder: &Folder,
    ledger: &mut Ledger,
    manifests: &[Entries],
    schema: &Schema,
) -> Result<()> {
    let snapshot =
        ledger.snapshots.last().cloned().ok_or_else(|| Error::bug("no snapshot to write"))?;
    for (place, entries) in (ledger.manifests.len() - manifests.len()..).zip(manifests) {
        let encoded = encode_manifest(ledger, &snapshot, entries, schema);
        let bytes = futures::executor::block_on(encoded).map_err(Error::bug)?;
        folder.write(&ledger.manifest_name(&ledger.manifests[place]), &bytes)?;
        ledger.manifests[place].bytes = bytes.len() as u64;
        ledger.manifests[place].checksum = crc32fast::hash(&bytes);
    }
    let list = futures::executor::block_on(encode_list(ledger, &snapshot)).map_err(Error::bug)?;
    if let Some(newest) = ledger.snapshots.last_mut() {
        newest.list_checksum = crc32fast::hash(&list);
    }
    folder.write(&ledger.list_name(snapshot.number), &list)
}

async fn encode_manifest(
    ledger: &Ledger,
    snapshot: &IcebergSnapshot,
    entries: &Entries,
    schema: &Schema,
) -> Result<Bytes, Box<dyn std::error::Error>> {
    let memory = FileIO::new_with_memory();
    let builder = ManifestWriterBuilder::new(
        memory.new_output(SCRATCH)?,
        Some(snapshot.id),
        Arc::new(schema.clone()),
        PartitionSpec::unpartition_spec(),
    );
    let mut writer =
        if entries.is_of_deletes { builder.build_v2_deletes() } else { builder.build_v2_data() };
    for file in &entries.existing {
        writer.add_existing_file(
            data_file(ledger, file)?,
            file.snapshot,
            file.number as i64,
            Some(file.number as i64),
        )?;
    }
    for file in &entries.removed {
        writer.add_delete_file(
            data_file(ledger, file)?,
            file.number as i64,
            Some(file.number as i64),
        )?;
    }
    for file in &entries.added {
        writer.add_file(data_file(ledger, file)?, file.number as i64)?;
    }
    writer.write_manifest_file().await?;
    Ok(memory.new_input(SCRATCH)?.read().await?)
}

async fn encode_list(ledger: &Ledger, snapshot: &IcebergSnapshot) -> iceberg::Result<Bytes> {
    let memory = FileIO::new_with_memory();
    let mut writer = ManifestListWriter::v2(
        memory.new_output(SCRATCH)?.writer().await?,
        snapshot.id,
        snapshot.parent,
        snapshot.number as i64,
    );
    writer.add_manifests(
        ledger.current_manifests().map(|manifest| manifest_file(ledger, manifest)),
    )?;
    writer.close().await?;
    memory.new_input(SCRATCH)?.read().await
}

fn data_file(ledger: &Ledger, listed: &Listed) -> Result<DataFile, Box<dyn std::error::Error>> {
    let file = &listed.file;
    let content = match file.origin {
        Origin::DeletesOf(..) => DataContentType::PositionDeletes,
        _ => DataContentType::Data,
    };
    let bounds = |end: fn((i64, i64)) -> i64| {
        if let Origin::DeletesOf(path, _) = &file.origin {
            return HashMap::from([(DELETED_FILE_ID, Datum::string(ledger.uri(path)))]);
        }

        HashMap::from([
            (Header::Position as i32, Datum::long(end(file.extent.positions))),
            (Header::Version as i32, Datum::long(end(file.extent.versions))),
            (Header::RecordTime as i32, Datum::timestamptz_micros(end(file.extent.record_times))),
            (
                Header::BusinessTime as i32,
                Datum::timestamptz_micros(end(file.extent.business_times)),
            ),
        ])
    };
    Ok(DataFileBuilder::default()
        .content(content)
        .file_path(ledger.uri(&file.path))
        .file_format(DataFileFormat::Parquet)
        .record_count(file.extent.rows)
        .file_size_in_bytes(file.bytes)
        .lower_bounds(bounds(|range| range.0))
        .upper_bounds(bounds(|range| range.1))
        .build()?)
}

fn manifest_file(ledger: &Ledger, manifest: &Manifest) -> ManifestFile {
    ManifestFile {
        manifest_path: ledger.uri(&ledger.manifest_name(manifest)),
        manifest_length: manifest.bytes as i64,
        partition_spec_id: 0,
        content: if manifest.is_of_deletes {
            ManifestContentType::Deletes
        } else {
            ManifestContentType::Data
        },
        sequence_number: manifest.number as i64,
        min_sequence_number: manifest.oldest_number as i64,
        added_snapshot_id: manifest.snapshot,
        added_files_count: Some(manifest.amounts.added.files as u32),
        existing_files_count: Some(manifest.amounts.existing.files as u32),
        deleted_files_count: Some(manifest.amounts.removed.files as u32),
        added_rows_count: Some(manifest.amounts.added.rows),
        existing_rows_count: Some(manifest.amounts.existing.rows),
        deleted_rows_count: Some(manifest.amounts.removed.rows),
        partitions: Some(Vec::new()),
        key_metadata: None,
        first_row_id: None,
    }
}
