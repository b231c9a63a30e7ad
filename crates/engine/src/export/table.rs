//! A result as CSV or Parquet.

use std::io::Write;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::{DataType, Schema};
use parquet::arrow::ArrowWriter;
use parquet::basic::{Compression, ZstdLevel};
use parquet::file::properties::WriterProperties;
use reprise_model::Result;
use reprise_query::column_type;
use reprise_query::dialect::texts_of;

use super::cannot_write;
use crate::sql::Started;
use crate::{ColumnType, Rows, Value};

const GROUP_BYTES: usize = 128 << 20;

pub fn write_csv(names: &[String], rows: Rows, has_bom: bool, out: &mut impl Write) -> Result<u64> {
    out.write_all(if has_bom { "\u{feff}".as_bytes() } else { &[] }).map_err(cannot_write)?;
    let (mut csv, mut count) = (csv::Writer::from_writer(out), 0);
    csv.write_record(names.iter().cloned().map(guarded)).map_err(cannot_write)?;
    for row in rows {
        let cells = row?.into_iter().map(|value| match value {
            Value::Text(text) => guarded(text),
            other => other.to_string(),
        });
        csv.write_record(cells).map_err(cannot_write)?;
        count += 1;
    }
    csv.flush().map(|()| count).map_err(cannot_write)
}

/// A spreadsheet would run text that starts like a formula, and takes `'` in front as "this is text".
fn guarded(text: String) -> String {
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

pub fn write_parquet(
    names: &[String],
    table: Started,
    out: &mut (impl Write + Send),
) -> Result<u64> {
    let fields = table.schema.fields().iter().zip(names);
    let fields = fields.map(|(field, name)| {
        let field = (**field).clone().with_name(name).with_nullable(true);
        if is_interval(field.data_type()) { field.with_data_type(DataType::Utf8) } else { field }
    });
    let schema = Arc::new(Schema::new(fields.collect::<Vec<_>>()));
    let properties = WriterProperties::builder()
        .set_compression(Compression::ZSTD(ZstdLevel::default()))
        .build();
    let mut writer =
        ArrowWriter::try_new(out, schema.clone(), Some(properties)).map_err(cannot_write)?;
    for batch in table.batches {
        let columns = batch?.columns().iter().map(storable).collect::<Result<_>>()?;
        let batch = RecordBatch::try_new(schema.clone(), columns).map_err(cannot_write)?;
        writer.write(&batch).map_err(cannot_write)?;
        if writer.in_progress_size() > GROUP_BYTES {
            writer.flush().map_err(cannot_write)?;
        }
    }
    Ok(writer.close().map_err(cannot_write)?.file_metadata().num_rows() as u64)
}
