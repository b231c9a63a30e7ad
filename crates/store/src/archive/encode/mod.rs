//! Encodes rows as a Parquet row group.
//!
//! The Parquet library writes the file around the pages, and reads everything back. The pages' own
//! bytes are made here, because the library's writer goes through every value of every column, and
//! more than half of an event's columns are empty or the same in all rows.
//!
//! ```text
//! Arrow column --> leaves: levels and values --> chunk: a dictionary and pages, each compressed
//! ```

mod chunk;
mod dictionary;
mod leaf;
mod packing;

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::{Schema, SchemaRef};
use bytes::Bytes;
use parquet::arrow::ArrowSchemaConverter;
use parquet::column::writer::ColumnCloseResult;
use parquet::errors::ParquetError;
use parquet::file::properties::{BloomFilterPosition, WriterProperties};
use parquet::file::writer::SerializedFileWriter;
use reprise_model::{Error, Result};

use self::chunk::{ChunkWriter, Role};
use super::columns::Header;
use super::file::Extent;

/// An encoded row group. Encoding is most of a write's work, and any thread can do it.
pub struct Group {
    /// The folder of the table that it belongs to.
    pub(super) folder: String,
    pub(super) schema: SchemaRef,
    pub(super) chunks: Vec<(Bytes, ColumnCloseResult)>,
    pub(super) extent: Extent,
    pub(super) awaits_stamp: bool,
}

impl Group {
    /// The columns of `schema` that the rows lack are null. With `awaits_stamp`, all rows share one
    /// record time, which is not known yet.
    pub(crate) fn encode(
        folder: String,
        schema: SchemaRef,
        rows: &RecordBatch,
        awaits_stamp: bool,
    ) -> Result<Self> {
        let chunks = encode_columns(&schema, rows, awaits_stamp).map_err(Error::bug)?;
        Ok(Self { folder, schema, chunks, extent: Extent::of(rows), awaits_stamp })
    }
}

fn encode_columns(
    schema: &Schema,
    rows: &RecordBatch,
    awaits_stamp: bool,
) -> Result<Vec<(Bytes, ColumnCloseResult)>, ParquetError> {
    let names = rows.schema_ref().fields().iter().map(|field| field.name());
    let present: HashMap<&String, &ArrayRef> = names.zip(rows.columns()).collect();
    let layout = ArrowSchemaConverter::new().convert(schema)?;
    let mut writer = ChunkWriter::default();
    let mut chunks = Vec::new();
    for (number, column) in layout.columns().iter().enumerate() {
        let field = schema.field(layout.get_column_root_idx(number));
        let role = match field.name().as_str() {
            name if name == Header::EntityId.name() => Role::Searched,
            name if name == Header::RecordTime.name() && awaits_stamp => Role::Stamp,
            _ => Role::Plain,
        };
        let leaf = leaf::of(column, field, present.get(field.name()).copied(), rows.num_rows())?;
        chunks.push(writer.write(column, &leaf, role)?);
    }
    Ok(chunks)
}

pub(super) fn file_writer(
    buffer: Vec<u8>,
    schema: &Schema,
) -> Result<SerializedFileWriter<Vec<u8>>, ParquetError> {
    let layout = ArrowSchemaConverter::new().convert(schema)?;
    let properties =
        WriterProperties::builder().set_bloom_filter_position(BloomFilterPosition::End);
    SerializedFileWriter::new(buffer, layout.root_schema_ptr(), Arc::new(properties.build()))
}

#[cfg(test)]
mod tests {
    use arrow::array::*;
    use arrow::compute::{cast, concat_batches, filter_record_batch};
    use arrow::datatypes::DataType;
    use parquet::arrow::arrow_reader::{
        ArrowReaderOptions, ParquetRecordBatchReaderBuilder, RowSelection,
    };
    use parquet::file::metadata::PageIndexPolicy;
    use xxhash_rust::xxh3::xxh3_64;

    use super::*;
    use crate::archive::columns::{as_tags, timestamp_type};

    /// Makes columns of every type, with at most so many different values.
    fn columns(rows: usize, different: u64, null_percent: u64) -> RecordBatch {
        let draw = |row: usize| {
            let hash = xxh3_64(&row.to_le_bytes());
            (hash % 100 >= null_percent).then(|| xxh3_64(&(hash % different).to_le_bytes()) as i64)
        };
        let each = || (0..rows).map(draw);
        let text = |value: i64| format!("é{value}").repeat(value as usize % 3);
        let longs: ArrayRef = Arc::new(each().collect::<Int64Array>());
        let ints: ArrayRef = Arc::new(each().map(|it| Some(it? as i32)).collect::<Int32Array>());
        let texts: ArrayRef = Arc::new(each().map(|it| it.map(text)).collect::<StringArray>());
        let decimals = |precision: u8| {
            let digits = each().map(|it| {
                Some(
                    i128::from(it?).pow(2) % 10i128.pow(precision.into())
                        * i128::from(it?.signum()),
                )
            });
            Arc::new(
                digits.collect::<Decimal128Array>().with_precision_and_scale(precision, 2).unwrap(),
            )
        };
        let mut tags = MapBuilder::new(None, StringBuilder::new(), StringBuilder::new());
        for value in each() {
            for tag in 0..value.unwrap_or(0).rem_euclid(4) {
                tags.keys().append_value(format!("tag {tag}"));
                tags.values().append_option(value.filter(|_| tag != 1).map(text));
            }
            tags.append(value.is_some()).unwrap();
        }
        let columns: Vec<(&str, ArrayRef)> = vec![
            ("long", longs.clone()),
            ("narrow", Arc::new(each().map(|it| Some(it? % 9)).collect::<Int64Array>())),
            ("time", cast(&longs, &timestamp_type("UTC")).unwrap()),
            ("int", ints.clone()),
            ("date", cast(&ints, &DataType::Date32).unwrap()),
            ("real", cast(&ints, &DataType::Float32).unwrap()),
            ("double", cast(&longs, &DataType::Float64).unwrap()),
            ("bool", Arc::new(each().map(|it| Some(it? > 0)).collect::<BooleanArray>())),
            ("entity_id", texts.clone()),
            ("bytes", cast(&texts, &DataType::Binary).unwrap()),
            ("decimal_9", decimals(9)),
            ("decimal_18", decimals(18)),
            ("decimal_20", decimals(20)),
            ("decimal_38", decimals(38)),
            ("tags", as_tags(&(Arc::new(tags.finish()) as ArrayRef))),
        ];
        let columns = columns.into_iter().map(|(name, column)| (name, column, true));
        RecordBatch::try_from_iter_with_nullable(columns).unwrap()
    }

    fn read_back(rows: &RecordBatch, wanted: &BooleanArray) -> RecordBatch {
        let mut file = file_writer(Vec::new(), &rows.schema()).unwrap();
        let mut group = file.next_row_group().unwrap();
        for (bytes, close) in encode_columns(&rows.schema(), rows, false).unwrap() {
            group.append_column(&bytes, close).unwrap();
        }
        group.close().unwrap();
        let options = ArrowReaderOptions::new().with_offset_index_policy(PageIndexPolicy::Required);
        let bytes = Bytes::from(file.into_inner().unwrap());
        let reader = ParquetRecordBatchReaderBuilder::try_new_with_options(bytes, options).unwrap();
        let reader =
            reader.with_row_selection(RowSelection::from_filters(std::slice::from_ref(wanted)));
        let read: Vec<RecordBatch> = reader.build().unwrap().map(Result::unwrap).collect();
        concat_batches(&read[0].schema(), &read).unwrap()
    }

    #[test]
    fn the_library_reads_back_every_type_in_every_encoding() {
        for rows in [2, 34, 130, 700, 20_000] {
            for (different, null_percent) in
                [(1, 0), (7, 0), (7, 60), (u64::MAX, 0), (u64::MAX, 3), (7, 100)]
            {
                let written = columns(rows, different, null_percent).slice(1, rows - 1);
                for step in [1, 6007] {
                    let wanted = (1..rows).map(|row| Some((rows - 1 - row) % step == 0)).collect();
                    let expected = filter_record_batch(&written, &wanted).unwrap();
                    let read = read_back(&written, &wanted);
                    for (place, field) in written.schema().fields().iter().enumerate() {
                        let case = (field.name(), rows, different, null_percent, step);
                        assert!(read.column(place) == expected.column(place), "{case:?}");
                    }
                }
            }
        }
    }
}
