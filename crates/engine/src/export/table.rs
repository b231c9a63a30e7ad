//! Writes a result as CSV, Parquet or Arrow, without holding all of it in memory.

use std::io::Write;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::{DataType, Field, Schema};
use arrow::ipc::writer::StreamWriter;
use parquet::arrow::ArrowWriter;
use parquet::basic::{Compression, ZstdLevel};
use parquet::file::properties::WriterProperties;
use reprise_model::Result;
use reprise_query::column_type;
use reprise_query::dialect::texts_of;

use super::cannot_write;
use crate::{ColumnType, Rows, Value};

const GROUP_BYTES: usize = 128 << 20;

pub fn write_csv(names: &[String], rows: Rows, has_bom: bool, out: &mut impl Write) -> Result<u64> {
    out.write_all(if has_bom { "\u{feff}".as_bytes() } else { &[] }).map_err(cannot_write)?;
    let mut csv = csv::Writer::from_writer(out);
    let mut count = 0;
    csv.write_record(names.iter().cloned().map(escape_formula)).map_err(cannot_write)?;
    for row in rows {
        let cells = row?.into_iter().map(|value| match value {
            Value::Text(text) => escape_formula(text),
            other => other.to_string(),
        });
        csv.write_record(cells).map_err(cannot_write)?;
        count += 1;
    }
    csv.flush().map(|()| count).map_err(cannot_write)
}

/// A spreadsheet would run text that starts like a formula, and takes `'` in front as "this is text".
fn escape_formula(text: String) -> String {
    let starts_formula = text.starts_with(['\t', '\r'])
        || text.trim_start().starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠']);
    if starts_formula { format!("'{text}") } else { text }
}

/// Parquet's own intervals have no sign and no microseconds, so ours go as text.
fn is_interval(data_type: &DataType) -> bool {
    column_type(data_type) == ColumnType::Interval
}

fn storable(column: &ArrayRef) -> Result<ArrayRef> {
    if is_interval(column.data_type()) { texts_of(column) } else { Ok(column.clone()) }
}

fn renamed<'a>(schema: &'a Schema, names: &'a [String]) -> impl Iterator<Item = Field> + 'a {
    let fields = schema.fields().iter().zip(names);
    fields.map(|(field, name)| (**field).clone().with_name(name).with_nullable(true))
}

pub fn write_arrow(names: &[String], table: Rows, out: &mut impl Write) -> Result<u64> {
    let (schema, batches) = table.into_batches()?;
    let schema = Arc::new(Schema::new(renamed(&schema, names).collect::<Vec<_>>()));
    let mut writer = StreamWriter::try_new(out, &schema).map_err(cannot_write)?;
    let mut count = 0;
    for batch in batches {
        let batch = batch?;
        writer.write(&batch).map_err(cannot_write)?;
        count += batch.num_rows() as u64;
    }
    writer.finish().map(|()| count).map_err(cannot_write)
}

pub fn write_parquet(names: &[String], table: Rows, out: &mut (impl Write + Send)) -> Result<u64> {
    let (schema, batches) = table.into_batches()?;
    let fields = renamed(&schema, names).map(|field| {
        if is_interval(field.data_type()) { field.with_data_type(DataType::Utf8) } else { field }
    });
    let schema = Arc::new(Schema::new(fields.collect::<Vec<_>>()));
    let properties = WriterProperties::builder()
        .set_compression(Compression::ZSTD(ZstdLevel::default()))
        .build();
    let mut writer =
        ArrowWriter::try_new(out, schema.clone(), Some(properties)).map_err(cannot_write)?;
    for batch in batches {
        let columns = batch?.columns().iter().map(storable).collect::<Result<_>>()?;
        let batch = RecordBatch::try_new(schema.clone(), columns).map_err(cannot_write)?;
        writer.write(&batch).map_err(cannot_write)?;
        if writer.in_progress_size() > GROUP_BYTES {
            writer.flush().map_err(cannot_write)?;
        }
    }
    Ok(writer.close().map_err(cannot_write)?.file_metadata().num_rows() as u64)
}
