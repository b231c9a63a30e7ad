//! A view that seldom retracts a row stores its rows unsorted, as they came.
//!
//! Sorting is most of what a result costs, and serves only to find a row again. So while such a
//! view catches up, its rows go into *chunks*, which hold each column by itself in Arrow's stream
//! format. If a row of a chunk is retracted after all, it gets a negative count among the sorted
//! rows, and is left out when the chunks are read.

use arrow::array::{Array, ArrayRef, RecordBatch};
use arrow::compute::cast;
use arrow::datatypes::DataType;
use arrow::error::ArrowError;
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;
use reprise_model::{Error, Result};

use crate::bytes::Put;
use crate::changes::Changes;
use crate::parallel;
use crate::results::{CHUNKS, Results};
use crate::state::Key;

/// A batch of fewer rows than this joins the sorted rows instead.
pub const LEAST_ROWS: usize = 1024;
const CHUNK_BYTES: usize = 4 << 20;

fn key_of(chunk: i64, column: usize) -> Key {
    CHUNKS.key(chunk, &(column as u32).to_be_bytes())
}

fn encode(column: &ArrayRef) -> Result<Vec<u8>, ArrowError> {
    // A slice of string views would bring along the text of all the other rows.
    let column = match column.data_type() {
        DataType::Utf8View => cast(column, &DataType::Utf8)?,
        _ => column.clone(),
    };
    let buffer =
        Vec::with_capacity(column.to_data().get_slice_memory_size()? + column.len() + 1024);
    let batch = RecordBatch::try_from_iter([("", column)])?;
    let mut writer = StreamWriter::try_new(buffer, &batch.schema())?;
    writer.write(&batch)?;
    writer.into_inner()
}

fn decode(bytes: &[u8], data_type: &DataType) -> Result<Option<ArrayRef>, ArrowError> {
    let batch = StreamReader::try_new(bytes, None)?.next().transpose()?;
    batch.map(|batch| cast(batch.column(0), data_type)).transpose()
}

impl Results {
    /// Stores rows in new chunks. Each row must have the weight 1.
    pub fn add_chunks(&mut self, rows: &Changes) -> Result<()> {
        let sizes = rows.columns.iter().map(|column| column.to_data().get_slice_memory_size());
        let bytes = sizes.sum::<Result<usize, _>>().map_err(Error::bug)?;
        let most_rows = rows.len().div_ceil(bytes / CHUNK_BYTES + 1);
        for start in (0..rows.len()).step_by(most_rows) {
            let length = most_rows.min(rows.len() - start);
            for (number, column) in rows.columns.iter().enumerate() {
                let encoded = encode(&column.slice(start, length)).map_err(Error::bug)?;
                self.current.put(key_of(self.counts.chunks, number), encoded);
            }
            let mut count = Vec::new();
            count.put_number(length as i64);
            self.current.put(CHUNKS.key(self.counts.chunks, &[]), count);
            self.counts.chunks += 1;
            self.counts.rows += length as i64;
        }
        Ok(())
    }

    /// Reads some columns of one chunk, each given by its number and its type.
    pub fn read_chunk(&self, chunk: i64, columns: Vec<(usize, &DataType)>) -> Result<Changes> {
        let missing = || Error::bug(format!("a part of chunk {chunk} is missing"));
        let length = self.current.number(&CHUNKS.key(chunk, &[]))?.ok_or_else(missing)? as usize;
        let read = |(number, data_type): (usize, &DataType)| {
            let found =
                self.current.read(&key_of(chunk, number), |bytes| decode(bytes, data_type))?;
            found.transpose().map_err(Error::bug)?.flatten().ok_or_else(missing)
        };
        let columns = parallel::map(columns, length >= parallel::LEAST_ROWS, read);
        Ok(Changes::added(columns.into_iter().collect::<Result<_>>()?, length))
    }
}
