//! The rows of a Parquet file become JSON objects. A NULL sets nothing, like an empty cell.

use std::sync::Arc;

use arrow::array::{Array, RecordBatch};
use arrow::datatypes::FieldRef;
use arrow::error::ArrowError;
use arrow::json::writer::{Encoder, EncoderFactory, EncoderOptions, NullableEncoder, make_encoder};
use arrow::util::display::{ArrayFormatter, FormatOptions};
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use reprise_model::{Error, Result, json};

use super::unpack::{guarded, spool};
use super::{Input, Record, Records, unreadable};

const BATCH_ROWS: usize = 512;

/// Returns the names of the columns, and the rows.
pub fn records(name: &str, input: Input) -> Result<(Vec<String>, Records)> {
    let file = spool(input)?;
    let builder =
        guarded("Parquet", || ParquetRecordBatchReaderBuilder::try_new(file).map_err(unreadable))?;
    let names: Vec<String> =
        builder.schema().fields().iter().map(|field| field.name().clone()).collect();
    super::csv_header::check_names(&names)?;
    let mut batches = builder.with_batch_size(BATCH_ROWS).build().map_err(unreadable)?;
    let name = name.to_owned();
    let records = (0..).step_by(BATCH_ROWS).map_while(move |done: usize| {
        let next = || batches.next().map(|batch| objects(&batch.map_err(unreadable)?)).transpose();
        guarded("Parquet", next)
            .map_err(|error| error.at(format!("{name}, from row {}", done + 1)))
            .transpose()
    });
    let records = records.flat_map(|batch| match batch {
        Ok(records) => records.into_iter().map(Ok).collect(),
        Err(error) => vec![Err(error)],
    });
    Ok((names, Box::new(records)))
}

fn objects(batch: &RecordBatch) -> Result<Vec<Record>> {
    let options = EncoderOptions::default().with_encoder_factory(Arc::new(Floats));
    let mut members = Vec::new();
    for (field, column) in batch.schema_ref().fields().iter().zip(batch.columns()) {
        let encoder = make_encoder(field, column, &options)
            .map_err(|error| Error::invalid(error).at(format!("column '{}'", field.name())))?;
        members.push((json::string(field.name()) + ":", encoder));
    }
    let mut text = Vec::new();
    let object = |row: usize| {
        text.clear();
        text.push(b'{');
        for (key, encoder) in members.iter_mut().filter(|(_, encoder)| !encoder.is_null(row)) {
            if text.len() > 1 {
                text.push(b',');
            }
            text.extend_from_slice(key.as_bytes());
            encoder.encode(row, &mut text);
        }
        text.push(b'}');
        Record::new(&text[..], None)
    };
    Ok((0..batch.num_rows()).map(object).collect())
}

/// Writes NaN and the infinities as text. The library would write `null`, which clears a field.
#[derive(Debug)]
struct Floats;

struct FloatEncoder<'a>(ArrayFormatter<'a>);

impl EncoderFactory for Floats {
    fn make_default_encoder<'a>(
        &self,
        _: &'a FieldRef,
        array: &'a dyn Array,
        _: &'a EncoderOptions,
    ) -> Result<Option<NullableEncoder<'a>>, ArrowError> {
        const OPTIONS: FormatOptions<'static> = FormatOptions::new();
        if !array.data_type().is_floating() {
            return Ok(None);
        }
        let floats = FloatEncoder(ArrayFormatter::try_new(array, &OPTIONS)?);
        Ok(Some(NullableEncoder::new(Box::new(floats), array.nulls().cloned())))
    }
}

impl Encoder for FloatEncoder<'_> {
    fn encode(&mut self, index: usize, out: &mut Vec<u8>) {
        let text = self.0.value(index).to_string();
        let is_finite = text.ends_with(|last: char| last.is_ascii_digit());
        out.extend(if is_finite { text } else { json::string(&text) }.as_bytes());
    }
}
