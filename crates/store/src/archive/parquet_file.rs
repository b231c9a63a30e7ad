//! Reads the columns of a Parquet file's row groups. If only a few rows are wanted, it reads only
//! the pages that hold them.

use std::io;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::compute::concat_batches;
use arrow::datatypes::Schema;
use bytes::{Buf, Bytes};
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder, RowSelection,
    RowSelectionPolicy,
};
use parquet::bloom_filter::Sbbf;
use parquet::errors::ParquetError;
use parquet::file::metadata::{
    ColumnChunkMetaData, PageIndexPolicy, ParquetMetaDataReader, RowGroupMetaData,
};
use parquet::file::reader::{ChunkReader, Length};
use parquet::file::statistics::Statistics;
use reprise_model::{Error, Result};

use super::checked::{BLOCK, CheckedFile};
use super::columns::Header;
use super::file::{DataFile, Extent};
use super::patch::Rises;
use crate::folder::Folder;

/// A file's footer. It keeps no file open, as a query may hold thousands.
pub struct ParquetFile {
    folder: Folder,
    pub file: Arc<DataFile>,
    metadata: ArrowReaderMetadata,
    rises: Rises,
}

impl ParquetFile {
    pub fn open(folder: &Folder, file: &Arc<DataFile>) -> Result<Self> {
        let checked = CheckedFile::open(folder, file)?;
        let end = file.bytes - 8;
        let footer =
            checked.read(end - u64::from(checked.read(end..file.bytes)?.get_u32_le())..end)?;
        let metadata =
            ParquetMetaDataReader::decode_metadata(&footer).map_err(|it| checked.damaged(it))?;
        let chunks = metadata.row_groups().iter().flat_map(RowGroupMetaData::columns);
        let pages_from = chunks.filter_map(ColumnChunkMetaData::offset_index_offset).min();
        let tail = checked.read(pages_from.map_or(end, |start| start as u64)..file.bytes)?;
        let mut reader = ParquetMetaDataReader::new_with_metadata(metadata)
            .with_offset_index_policy(PageIndexPolicy::Optional);
        let metadata = (reader.read_page_indexes_sized(&tail, file.bytes))
            .and_then(|()| reader.finish())
            .and_then(|read| ArrowReaderMetadata::try_new(read.into(), ArrowReaderOptions::new()))
            .map_err(|error| checked.damaged(error))?;
        let rises = file.patch.as_ref().map(|patch| patch.read_rises(folder)).transpose()?;
        Ok(Self {
            folder: folder.clone(),
            file: file.clone(),
            metadata,
            rises: rises.unwrap_or_default(),
        })
    }

    pub fn memory(&self) -> usize {
        self.metadata.metadata().memory_size() + self.rises.capacity() * 24
    }

    pub fn groups(&self) -> &[RowGroupMetaData] {
        self.metadata.metadata().row_groups()
    }

    /// Returns the first chunk of a column in a row group.
    pub fn chunk(&self, group: usize, column: &str) -> Option<&ColumnChunkMetaData> {
        self.groups()[group].columns().iter().find(|chunk| chunk.column_path().parts()[0] == column)
    }

    /// Narrows a file's extent to one row group, where that has statistics.
    pub fn group_extent(&self, group: usize) -> Extent {
        let whole = self.file.extent;
        let statistics = |header: Header| self.chunk(group, header.name())?.statistics();
        let range = |header: Header| match statistics(header)? {
            Statistics::Int64(range) => range.min_opt().copied().zip(range.max_opt().copied()),
            _ => None,
        };
        let rows = self.groups()[group].num_rows() as u64;
        let extent = Extent {
            rows,
            positions: range(Header::Position).unwrap_or(whole.positions),
            versions: range(Header::Version).unwrap_or(whole.versions),
            record_times: range(Header::RecordTime).unwrap_or(whole.record_times),
            business_times: range(Header::BusinessTime).unwrap_or(whole.business_times),
            corrections: statistics(Header::Supersedes)
                .and_then(Statistics::null_count_opt)
                .map_or(whole.corrections, |nulls| rows - nulls),
        };
        self.file.patch.as_ref().map_or(extent, |patch| patch.extent(extent))
    }

    /// Returns whether a column has a value in any row.
    pub fn fills(&self, column: &str) -> bool {
        let mut chunks = (0..self.groups().len()).filter_map(|group| self.chunk(group, column));
        chunks.any(|chunk| !is_empty(chunk))
    }

    /// Returns whether a column's bloom filter allows for any of these values.
    pub fn may_hold(&self, group: usize, column: &str, values: &[String]) -> Result<bool> {
        let place = self
            .chunk(group, column)
            .and_then(|chunk| chunk.bloom_filter_offset().zip(chunk.bloom_filter_length()));
        let Some((offset, length)) = place else { return Ok(true) };
        let checked = CheckedFile::open(&self.folder, &self.file)?;
        let bytes = checked.read(offset as u64..offset as u64 + length as u64)?;
        let filter = Sbbf::from_bytes(&bytes).map_err(|error| checked.damaged(error))?;
        Ok(values.iter().any(|value| filter.check(value.as_str())))
    }

    /// Reads the `wanted` columns of a row group, leaving out those that hold only nulls.
    pub fn read(
        &self,
        group: usize,
        wanted: impl Fn(&str) -> bool,
        selection: Option<RowSelection>,
    ) -> Result<RecordBatch> {
        let patch = self.file.patch.as_ref();
        let wanted = |name: &str| wanted(name) || patch.is_some_and(|it| it.needs(name, &wanted));
        let metadata = &self.groups()[group];
        let rows = selection.as_ref().map_or(metadata.num_rows() as usize, RowSelection::row_count);
        let chunks =
            || {
                metadata.columns().iter().enumerate().filter(|(_, chunk)| {
                    wanted(&chunk.column_path().parts()[0]) && !is_empty(chunk)
                })
            };
        if chunks().next().is_none() {
            let options = RecordBatchOptions::new().with_row_count(Some(rows));
            return RecordBatch::try_new_with_options(
                Arc::new(Schema::empty()),
                Vec::new(),
                &options,
            )
            .map_err(Error::bug);
        }
        let checked = CheckedFile::open(&self.folder, &self.file)?;
        let ranges = chunks().flat_map(|(leaf, _)| self.ranges(group, leaf, selection.as_ref()));
        let fetched = Fetched::read(&checked, ranges)?;
        let projection =
            ProjectionMask::leaves(self.metadata.parquet_schema(), chunks().map(|(leaf, _)| leaf));
        let mut reader =
            ParquetRecordBatchReaderBuilder::new_with_metadata(fetched, self.metadata.clone())
                .with_row_groups(vec![group])
                .with_projection(projection)
                .with_batch_size(rows);
        if let Some(selection) = selection {
            // A mask would decode the pages in between, which were not fetched.
            reader = reader
                .with_row_selection(selection)
                .with_row_selection_policy(RowSelectionPolicy::Selectors);
        }
        let decode = || -> Result<RecordBatch, Box<dyn std::error::Error>> {
            let batches = reader.build()?.collect::<Result<Vec<_>, _>>()?;
            Ok(concat_batches(
                &batches.first().ok_or("a row group has no rows")?.schema(),
                &batches,
            )?)
        };
        let rows = decode().map_err(|error| checked.damaged(error))?;
        match patch {
            Some(patch) => patch.apply(rows, &self.rises),
            None => Ok(rows),
        }
    }

    /// Returns the byte ranges of a column chunk that hold some rows: its dictionary, and their
    /// pages.
    fn ranges(&self, group: usize, leaf: usize, rows: Option<&RowSelection>) -> Vec<Range<u64>> {
        let (start, length) = self.groups()[group].column(leaf).byte_range();
        let pages = self.metadata.metadata().offset_index().map(|index| &index[group][leaf]);
        let narrowed = rows.zip(pages).and_then(|(rows, pages)| {
            let dictionary = start..pages.page_locations.first()?.offset as u64;
            let data = rows.scan_ranges(&pages.page_locations);
            Some([dictionary].into_iter().chain(data).filter(|it| !it.is_empty()).collect())
        });
        narrowed.unwrap_or_else(|| std::iter::once(start..start + length).collect())
    }

    /// Reads every row group, with all its columns that hold a value.
    pub fn read_groups(&self) -> impl Iterator<Item = Result<RecordBatch>> {
        (0..self.groups().len()).map(|group| self.read(group, |_| true, None))
    }
}

fn is_empty(chunk: &ColumnChunkMetaData) -> bool {
    chunk.statistics().and_then(|statistics| statistics.null_count_opt())
        == Some(chunk.num_values() as u64)
}

/// The verified parts of a file, by offset.
struct Fetched(Vec<(u64, Bytes)>);

impl Fetched {
    fn read(file: &CheckedFile, wanted: impl Iterator<Item = Range<u64>>) -> Result<Self> {
        let mut ranges: Vec<Range<u64>> = Vec::new();
        for range in wanted {
            match ranges.last_mut() {
                Some(last) if range.start <= last.end + BLOCK => last.end = range.end,
                _ => ranges.push(range),
            }
        }
        Ok(Self(
            ranges
                .into_iter()
                .map(|range| Ok((range.start, file.read(range)?)))
                .collect::<Result<_>>()?,
        ))
    }

    fn from(&self, offset: u64, at_least: usize) -> Result<Bytes, ParquetError> {
        let part = self
            .0
            .iter()
            .rfind(|(start, _)| *start <= offset)
            .map(|(start, bytes)| ((offset - start) as usize, bytes));
        let part = part.filter(|(skipped, bytes)| skipped + at_least <= bytes.len());
        part.map(|(skipped, bytes)| bytes.slice(skipped..))
            .ok_or_else(|| ParquetError::EOF(format!("no column chunk is at offset {offset}")))
    }
}

impl Length for Fetched {
    fn len(&self) -> u64 {
        self.0.last().map_or(0, |(start, bytes)| start + bytes.len() as u64)
    }
}

impl ChunkReader for Fetched {
    type T = io::Cursor<Bytes>;

    fn get_read(&self, start: u64) -> Result<Self::T, ParquetError> {
        self.from(start, 0).map(io::Cursor::new)
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes, ParquetError> {
        Ok(self.from(start, length)?.slice(..length))
    }
}
