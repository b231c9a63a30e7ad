//! A snapshot's two Avro files. The `iceberg` crate encodes them in memory, and they reach the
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

use super::ledger::{Entries, Ledger, ListedFile, Manifest, Snapshot};
use crate::archive::columns::Header;
use crate::folder::Folder;

const SCRATCH: &str = "memory:/scratch.avro";

/// Writes the manifest and the manifest list of the ledger's newest snapshot, and notes their checksums.
pub fn write(
    folder: &Folder,
    ledger: &mut Ledger,
    entries: &Entries,
    schema: &Schema,
) -> Result<()> {
    let snapshot =
        ledger.snapshots.last().cloned().ok_or_else(|| Error::bug("no snapshot to write"))?;
    let manifest = futures::executor::block_on(encode_manifest(ledger, &snapshot, entries, schema))
        .map_err(Error::bug)?;
    folder.write(&ledger.manifest_name(snapshot.number), &manifest)?;
    if let Some(newest) = ledger.manifests.last_mut() {
        (newest.bytes, newest.checksum) = (manifest.len() as u64, crc32fast::hash(&manifest));
    }
    let list = futures::executor::block_on(encode_list(ledger, &snapshot)).map_err(Error::bug)?;
    if let Some(newest) = ledger.snapshots.last_mut() {
        newest.list_checksum = crc32fast::hash(&list);
    }
    folder.write(&ledger.list_name(snapshot.number), &list)
}

async fn encode_manifest(
    ledger: &Ledger,
    snapshot: &Snapshot,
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
    let mut writer = builder.build_v2_data();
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

async fn encode_list(ledger: &Ledger, snapshot: &Snapshot) -> iceberg::Result<Bytes> {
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

fn data_file(ledger: &Ledger, file: &ListedFile) -> Result<DataFile, Box<dyn std::error::Error>> {
    let bounds = |end: fn((i64, i64)) -> i64| {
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
        .content(DataContentType::Data)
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
        manifest_path: ledger.uri(&ledger.manifest_name(manifest.number)),
        manifest_length: manifest.bytes as i64,
        partition_spec_id: 0,
        content: ManifestContentType::Data,
        sequence_number: manifest.number as i64,
        min_sequence_number: manifest.oldest_number as i64,
        added_snapshot_id: manifest.snapshot,
        added_files_count: Some(manifest.added.files as u32),
        existing_files_count: Some(manifest.existing.files as u32),
        deleted_files_count: Some(manifest.removed.files as u32),
        added_rows_count: Some(manifest.added.rows),
        existing_rows_count: Some(manifest.existing.rows),
        deleted_rows_count: Some(manifest.removed.rows),
        partitions: Some(Vec::new()),
        key_metadata: None,
        first_row_id: None,
    }
}
