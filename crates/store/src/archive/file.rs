//! What the catalog knows of a Parquet file, and how rows are encoded for one.

use std::io;
use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch};
use arrow::compute::{cast, max, min};
use arrow::datatypes::{DataType, Int64Type, SchemaRef};
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_writer::{
    ArrowColumnChunk, ArrowRowGroupWriterFactory, ArrowWriterOptions, compute_leaves,
};
use parquet::basic::{Compression, Encoding, ZstdLevel};
use parquet::errors::ParquetError;
use parquet::file::properties::{BloomFilterPosition, EnabledStatistics, WriterProperties};
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::types::ColumnPath;
use reprise_model::{Error, Result};
use roaring::RoaringTreemap;
use serde::{Deserialize, Serialize};

use super::columns::Header;

const BLOOM_FALSE_POSITIVES: f64 = 0.01;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DataFile {
    /// Relative to the store, so that the store can move.
    pub path: String,
    pub bytes: u64,
    #[serde(flatten)]
    pub extent: Extent,
    /// A CRC-32 for each block, in base64.
    pub(crate) checksums: String,
}

/// What some rows span: the lowest and highest value of each clock, with times in microseconds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Extent {
    pub rows: u64,
    pub positions: (i64, i64),
    pub versions: (i64, i64),
    pub record_times: (i64, i64),
    pub business_times: (i64, i64),
    /// How many of the rows supersede another.
    pub corrections: u64,
}

impl Extent {
    pub(crate) fn of(rows: &RecordBatch) -> Self {
        let range = |header: Header| {
            let values = cast(rows.column_by_name(header.name())?, &DataType::Int64).ok()?;
            min(values.as_primitive::<Int64Type>()).zip(max(values.as_primitive::<Int64Type>()))
        };
        Self {
            rows: rows.num_rows() as u64,
            positions: range(Header::Position).unwrap_or_default(),
            versions: range(Header::Version).unwrap_or_default(),
            record_times: range(Header::RecordTime).unwrap_or_default(),
            business_times: range(Header::BusinessTime).unwrap_or_default(),
            corrections: rows
                .column_by_name(Header::Supersedes.name())
                .map_or(0, |column| (column.len() - column.null_count()) as u64),
        }
    }

    pub(crate) fn spans_any(&self, positions: &RoaringTreemap) -> bool {
        let (first, last) = self.positions;
        positions.rank(last as u64) > positions.rank((first as u64).saturating_sub(1))
    }

    pub(crate) fn join(self, other: Self) -> Self {
        let span = |a: (i64, i64), b: (i64, i64)| {
            if self.rows == 0 { b } else { (a.0.min(b.0), a.1.max(b.1)) }
        };
        Self {
            rows: self.rows + other.rows,
            positions: span(self.positions, other.positions),
            versions: span(self.versions, other.versions),
            record_times: span(self.record_times, other.record_times),
            business_times: span(self.business_times, other.business_times),
            corrections: self.corrections + other.corrections,
        }
    }
}

/// An encoded row group. Encoding is most of a write's work, and any thread can do it.
pub struct Group {
    /// The folder of the table that it belongs to.
    pub(super) folder: String,
    pub(super) schema: SchemaRef,
    pub(super) chunks: Vec<ArrowColumnChunk>,
    pub(super) extent: Extent,
    pub(super) awaits_stamp: bool,
}

impl Group {
    /// If it `awaits_stamp`, all rows share one record time, which is not known yet.
    pub(crate) fn encode(folder: String, rows: &RecordBatch, awaits_stamp: bool) -> Result<Self> {
        let chunks = encode_columns(rows, awaits_stamp).map_err(Error::bug)?;
        Ok(Self { folder, schema: rows.schema(), chunks, extent: Extent::of(rows), awaits_stamp })
    }
}

fn encode_columns(
    rows: &RecordBatch,
    awaits_stamp: bool,
) -> Result<Vec<ArrowColumnChunk>, ParquetError> {
    let (_, factory) =
        parquet_writer(io::sink(), rows.schema(), properties(rows.num_rows(), awaits_stamp)?)?;
    let mut writers = factory.create_column_writers(0)?.into_iter();
    let mut chunks = Vec::new();
    for (field, column) in rows.schema().fields().iter().zip(rows.columns()) {
        for (leaf, mut writer) in compute_leaves(field, column)?.iter().zip(&mut writers) {
            writer.write(leaf)?;
            chunks.push(writer.close()?);
        }
    }
    Ok(chunks)
}

pub(super) fn parquet_writer<W: io::Write + Send>(
    output: W,
    schema: SchemaRef,
    properties: WriterProperties,
) -> Result<(SerializedFileWriter<W>, ArrowRowGroupWriterFactory), ParquetError> {
    let options =
        ArrowWriterOptions::new().with_properties(properties).with_skip_arrow_metadata(true);
    ArrowWriter::try_new_with_options(output, Arc::clone(&schema), options)?
        .into_serialized_writer()
}

pub(super) fn properties(
    rows: usize,
    awaits_stamp: bool,
) -> Result<WriterProperties, ParquetError> {
    let path = |header: Header| ColumnPath::from(header.name());
    let mut properties = WriterProperties::builder()
        .set_compression(Compression::ZSTD(ZstdLevel::try_new(1)?))
        .set_write_batch_size(8192)
        .set_dictionary_page_size_limit(256 << 10)
        .set_bloom_filter_position(BloomFilterPosition::End);
    let mut rising =
        vec![Header::Position, Header::GlobalSequence, Header::BusinessTime, Header::Version];
    if awaits_stamp {
        // The one value is then eight plain bytes in the dictionary page, and nowhere else.
        properties = properties
            .set_column_compression(path(Header::RecordTime), Compression::UNCOMPRESSED)
            .set_column_statistics_enabled(path(Header::RecordTime), EnabledStatistics::None);
    } else {
        rising.push(Header::RecordTime);
    }
    for header in rising {
        properties = properties
            .set_column_dictionary_enabled(path(header), false)
            .set_column_encoding(path(header), Encoding::DELTA_BINARY_PACKED);
    }
    for header in [Header::EventId, Header::EntityId, Header::Payload, Header::PayloadBytes] {
        properties = properties.set_column_dictionary_enabled(path(header), false);
    }
    for header in [Header::EventId, Header::EntityType] {
        properties =
            properties.set_column_statistics_enabled(path(header), EnabledStatistics::None);
    }
    for header in [Header::EventId, Header::EntityId] {
        properties = properties
            .set_column_bloom_filter_ndv(path(header), rows.max(1) as u64)
            .set_column_bloom_filter_fpp(path(header), BLOOM_FALSE_POSITIVES);
    }
    Ok(properties.build())
}
