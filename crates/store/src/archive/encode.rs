//! Encodes rows as a Parquet row group, with each column in the encoding that suits it.

use std::collections::HashSet;
use std::io;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::datatypes::{DataType, SchemaRef};
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_writer::{
    ArrowRowGroupWriterFactory, ArrowWriterOptions, compute_leaves,
};
use parquet::basic::{Compression, Encoding, ZstdLevel};
use parquet::errors::ParquetError;
use parquet::file::properties::{
    BloomFilterPosition, EnabledStatistics, WriterProperties, WriterPropertiesBuilder,
};
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::types::ColumnPath;
use reprise_model::{Error, Result};

use super::columns::Header;
use super::file::Extent;
use super::unchanged::{Encoded, Unchanged};

/// A filter's size is a power of two, and this gives a full row group one byte for each row.
const BLOOM_FALSE_POSITIVES: f64 = 0.03;
/// Reading one row decodes one page of each column.
const PAGE_BYTES: usize = 32 << 10;
const PAGE_ROWS: usize = 32 * 1024;
const SAMPLE: usize = 512;

/// An encoded row group. Encoding is most of a write's work, and any thread can do it.
pub struct Group {
    /// The folder of the table that it belongs to.
    pub(super) folder: String,
    pub(super) schema: SchemaRef,
    pub(super) columns: Vec<Encoded>,
    pub(super) extent: Extent,
    pub(super) awaits_stamp: bool,
}

impl Group {
    /// If it `awaits_stamp`, all rows share one record time, which is not known yet.
    pub(crate) fn encode(
        folder: String,
        rows: &RecordBatch,
        awaits_stamp: bool,
        unchanged: Option<&Unchanged>,
    ) -> Result<Self> {
        let columns = encode_columns(rows, awaits_stamp, unchanged).map_err(Error::bug)?;
        Ok(Self { folder, schema: rows.schema(), columns, extent: Extent::of(rows), awaits_stamp })
    }
}

fn encode_columns(
    rows: &RecordBatch,
    awaits_stamp: bool,
    unchanged: Option<&Unchanged>,
) -> Result<Vec<Encoded>, ParquetError> {
    let (file, factory) =
        parquet_writer(io::sink(), rows.schema(), properties(rows, awaits_stamp)?)?;
    let mut writers = factory.create_column_writers(0)?.into_iter().enumerate().peekable();
    let mut columns = Vec::new();
    for (place, (field, values)) in rows.schema().fields().iter().zip(rows.columns()).enumerate() {
        let is_own =
            |(leaf, _): &(usize, _)| file.schema_descr().get_column_root_idx(*leaf) == place;
        let own: Vec<_> = std::iter::from_fn(|| writers.next_if(is_own)).collect();
        if let Some(known) = unchanged.and_then(|known| known.find(place, field, values)) {
            columns.push(known);
            continue;
        }
        let mut chunks = Vec::new();
        for (leaf, (_, mut writer)) in compute_leaves(field, values)?.iter().zip(own) {
            writer.write(leaf)?;
            chunks.push(writer.close()?);
        }
        columns.push(match unchanged {
            Some(unchanged) => unchanged.offer(place, field, values, chunks)?,
            None => Encoded::Fresh(chunks),
        });
    }
    Ok(columns)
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

pub(super) fn file_properties() -> WriterPropertiesBuilder {
    WriterProperties::builder().set_bloom_filter_position(BloomFilterPosition::End)
}

fn properties(rows: &RecordBatch, awaits_stamp: bool) -> Result<WriterProperties, ParquetError> {
    let path = |header: Header| ColumnPath::from(header.name());
    let mut properties = file_properties()
        .set_compression(Compression::ZSTD(ZstdLevel::try_new(1)?))
        .set_write_batch_size(1024)
        .set_data_page_size_limit(PAGE_BYTES)
        .set_data_page_row_count_limit(PAGE_ROWS)
        .set_dictionary_page_size_limit(256 << 10);
    for (field, column) in rows.schema().fields().iter().zip(rows.columns()) {
        let header = Header::ALL.into_iter().find(|header| header.name() == field.name());
        let has_dictionary = match header {
            Some(Header::RecordTime) => awaits_stamp,
            Some(Header::Position | Header::GlobalSequence | Header::Version) => false,
            Some(Header::BusinessTime | Header::EventVersion | Header::Flags) => false,
            Some(Header::EventId | Header::Payload | Header::PayloadBytes) => false,
            _ => !rarely_repeats(column),
        };
        if !has_dictionary {
            let path = ColumnPath::from(field.name().as_str());
            properties = properties
                .set_column_dictionary_enabled(path.clone(), false)
                .set_column_encoding(path, without_dictionary(field.data_type()));
        }
    }
    if awaits_stamp {
        // The one value is then eight plain bytes in the dictionary page, and nowhere else.
        properties = properties
            .set_column_compression(path(Header::RecordTime), Compression::UNCOMPRESSED)
            .set_column_statistics_enabled(path(Header::RecordTime), EnabledStatistics::None);
    }
    for header in [Header::EventId, Header::EntityType] {
        properties =
            properties.set_column_statistics_enabled(path(header), EnabledStatistics::None);
    }
    if rows.column_by_name(Header::EntityId.name()).is_some() {
        properties = properties
            .set_column_bloom_filter_max_ndv(path(Header::EntityId), rows.num_rows().max(1) as u64)
            .set_column_bloom_filter_fpp(path(Header::EntityId), BLOOM_FALSE_POSITIVES);
    }
    Ok(properties.build())
}

fn without_dictionary(data_type: &DataType) -> Encoding {
    match data_type {
        DataType::Int32 | DataType::Int64 | DataType::Timestamp(..) => {
            Encoding::DELTA_BINARY_PACKED
        }
        DataType::Utf8 | DataType::Binary => Encoding::DELTA_LENGTH_BYTE_ARRAY,
        _ => Encoding::PLAIN,
    }
}

/// Whether a sample shows so many different values that a dictionary would not pay.
fn rarely_repeats(column: &ArrayRef) -> bool {
    if column.len() - column.null_count() < SAMPLE {
        return false;
    }
    let data = column.to_data();
    let bytes = |row: usize| match column.as_string_opt::<i32>() {
        Some(texts) => Some(texts.value(row).as_bytes()),
        None => {
            let width = column.data_type().primitive_width()?;
            Some(&data.buffers()[0][(data.offset() + row) * width..][..width])
        }
    };
    let step = (column.len() - column.null_count()) / SAMPLE;
    let rows = (0..column.len()).step_by(step).filter(|row| column.is_valid(*row));
    let sample: Vec<&[u8]> = rows.filter_map(bytes).take(SAMPLE).collect();
    sample.iter().collect::<HashSet<_>>().len() > sample.len() * 98 / 100
}
