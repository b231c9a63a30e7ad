//! A [`FileSet`] writes the Parquet files of one job. Nothing refers to them until the job commits.
//!
//! A bulk import writes its rows long before it knows its commit's time. Stamping them with the
//! time it began would make them seem known earlier than they were. So each row group holds its
//! record time as eight bytes at a known offset, and [`FileSet::stamp`] overwrites those.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use parquet::errors::ParquetError;
use parquet::file::writer::SerializedFileWriter;
use reprise_model::{Error, RecordTime, Result};

use super::checked::{BLOCK, encode_checksums};
use super::columns::Header;
use super::encode::{self, Group};
use super::file::{DataFile, Extent};
use crate::disk::Access;
use crate::folder;
use crate::staging::Job;

pub const FILE_BYTES: u64 = 64 << 20;
/// Files grow in memory, so that a thousand tables do not need a thousand open files.
const OPEN_BYTES: usize = 128 << 20;

pub struct FileSet {
    job: Arc<Job>,
    open: BTreeMap<String, OpenFile>,
    open_bytes: usize,
    /// The buffer of the file that was closed last, which the next file reuses.
    spare: Vec<u8>,
    written: Vec<WrittenFile>,
    unsynced_folders: BTreeSet<String>,
}

struct OpenFile {
    writer: SerializedFileWriter<Vec<u8>>,
    schema: SchemaRef,
    extent: Extent,
    stamp_offsets: Vec<u64>,
}

struct WrittenFile {
    table_folder: String,
    path: String,
    bytes: u64,
    extent: Extent,
    checksums: Vec<u32>,
    stamp_offsets: Vec<u64>,
}

/// Finished files by their folder, in the order of their rows.
#[derive(Default)]
pub struct Finished(BTreeMap<String, Vec<Arc<DataFile>>>);

impl Finished {
    pub fn take(&mut self, folder: &str) -> Vec<Arc<DataFile>> {
        self.0.remove(folder).unwrap_or_default()
    }
}

impl FileSet {
    pub fn new(job: &Arc<Job>) -> Self {
        Self {
            job: job.clone(),
            open: BTreeMap::new(),
            open_bytes: 0,
            spare: Vec::new(),
            written: Vec::new(),
            unsynced_folders: BTreeSet::new(),
        }
    }

    /// The columns of `schema` that the rows lack are null.
    pub fn push_rows(
        &mut self,
        table_folder: &str,
        schema: &SchemaRef,
        rows: &RecordBatch,
    ) -> Result<()> {
        if rows.num_rows() == 0 {
            Ok(())
        } else {
            self.push(Group::encode(table_folder.to_owned(), schema.clone(), rows, false)?)
        }
    }

    pub fn push(&mut self, group: Group) -> Result<()> {
        let table_folder = group.folder.clone();
        if self.open.get(&table_folder).is_some_and(|file| {
            file.schema != group.schema || file.writer.bytes_written() as u64 >= FILE_BYTES
        }) {
            self.close(&table_folder)?;
        }
        let mut file = match self.open.remove(&table_folder) {
            Some(file) => file,
            None => OpenFile::new(&group, std::mem::take(&mut self.spare)).map_err(Error::bug)?,
        };
        self.open_bytes += file.push(group).map_err(Error::bug)?;
        self.open.insert(table_folder, file);
        while self.open_bytes > OPEN_BYTES
            && let Some((largest, _)) =
                self.open.iter().max_by_key(|(_, file)| file.writer.bytes_written())
        {
            self.close(&largest.clone())?;
        }
        Ok(())
    }

    /// Ends a table's current file, so that its next rows start another.
    pub fn close(&mut self, table_folder: &str) -> Result<()> {
        let Some(file) = self.open.remove(table_folder) else { return Ok(()) };
        self.open_bytes = self.open_bytes.saturating_sub(file.writer.bytes_written());
        let bytes = file.writer.into_inner().map_err(Error::bug)?;
        let path = self.job.new_file(table_folder, "parquet")?;
        self.unsynced_folders.insert(folder::parent(&path).to_owned());
        let checksums = bytes.chunks(BLOCK as usize).map(crc32fast::hash).collect();
        let written = WrittenFile {
            table_folder: table_folder.to_owned(),
            path: path.clone(),
            bytes: bytes.len() as u64,
            extent: file.extent,
            checksums,
            stamp_offsets: file.stamp_offsets,
        };
        self.written.push(written);
        self.spare = bytes;
        self.job.folder.write(&path, &self.spare)
    }

    /// Makes every file and its name durable.
    pub fn close_all(&mut self) -> Result<()> {
        while let Some(table_folder) = self.open.keys().next().cloned() {
            self.close(&table_folder)?;
        }
        std::mem::take(&mut self.unsynced_folders)
            .iter()
            .try_for_each(|name| self.job.folder.sync_folder(name))
    }

    /// Writes the record time into the rows that await it. The files must have been closed.
    pub fn stamp(&mut self, time: RecordTime) -> Result<()> {
        for written in self.written.iter_mut().filter(|written| !written.stamp_offsets.is_empty()) {
            let file = self.job.folder.open(&written.path, Access::Write)?;
            let mut blocks = BTreeSet::new();
            for offset in &written.stamp_offsets {
                file.write_at(*offset, &time.micros().to_le_bytes())?;
                blocks.extend([offset / BLOCK, (offset + 7) / BLOCK]);
            }
            for block in blocks {
                let bytes =
                    file.read_at(block * BLOCK, BLOCK.min(written.bytes - block * BLOCK))?;
                written.checksums[block as usize] = crc32fast::hash(&bytes);
            }
            file.sync()?;
            written.extent.record_times = (time.micros(), time.micros());
        }
        Ok(())
    }

    pub fn finish(mut self) -> Result<Finished> {
        self.close_all()?;
        let mut finished = Finished::default();
        for WrittenFile { table_folder, path, bytes, extent, checksums, .. } in
            std::mem::take(&mut self.written)
        {
            let files = finished.0.entry(table_folder).or_default();
            files.push(Arc::new(DataFile {
                path,
                bytes,
                extent,
                checksums: encode_checksums(&checksums),
                patch: None,
            }));
        }
        Ok(finished)
    }
}

/// Writes a small file that is not Parquet, with checksums like any other. Its name is durable too.
pub fn write_plain(
    job: &Job,
    table_folder: &str,
    ending: &str,
    bytes: &[u8],
) -> Result<Arc<DataFile>> {
    let path = job.new_file(table_folder, ending)?;
    job.folder.write(&path, bytes)?;
    job.folder.sync_folder(folder::parent(&path))?;
    let checksums: Vec<u32> = bytes.chunks(BLOCK as usize).map(crc32fast::hash).collect();
    let bytes = bytes.len() as u64;
    let checksums = encode_checksums(&checksums);
    Ok(Arc::new(DataFile { path, bytes, extent: Extent::default(), checksums, patch: None }))
}

impl OpenFile {
    fn new(first: &Group, mut buffer: Vec<u8>) -> Result<Self, ParquetError> {
        // A large first group is seldom the last, and growing the buffer would copy it.
        buffer.clear();
        buffer.reserve(if first.extent.rows > 100_000 { FILE_BYTES as usize * 5 / 4 } else { 0 });
        let schema = first.schema.clone();
        let writer = encode::file_writer(buffer, &schema)?;
        Ok(Self { writer, schema, extent: Extent::default(), stamp_offsets: Vec::new() })
    }

    /// Returns how many bytes it added.
    fn push(&mut self, group: Group) -> Result<usize, ParquetError> {
        let before = self.writer.bytes_written();
        let mut row_group = self.writer.next_row_group()?;
        for (bytes, close) in group.chunks {
            row_group.append_column(&bytes, close)?;
        }
        let metadata = row_group.close()?;
        let stamps = metadata.columns().iter().filter(|column| {
            group.awaits_stamp && column.column_descr().name() == Header::RecordTime.name()
        });
        self.stamp_offsets.extend(stamps.map(|column| column.data_page_offset() as u64 - 8));
        self.extent = self.extent.join(group.extent);
        Ok(self.writer.bytes_written() - before)
    }
}
