//! More than half of an import's columns are empty or have one value, and so are the same in every
//! full row group. They are encoded once.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef};
use arrow::datatypes::{FieldRef, Schema};
use bytes::Bytes;
use parking_lot::Mutex;
use parquet::arrow::arrow_writer::ArrowColumnChunk;
use parquet::column::writer::ColumnCloseResult;
use parquet::errors::ParquetError;
use parquet::file::writer::SerializedRowGroupWriter;

use super::encode::{file_properties, parquet_writer};

/// A column that is encoded in more than this has too many values to come again.
const MOST_BYTES: i64 = 4 << 10;

/// One column of a row group, as a chunk for each of its leaves.
pub(super) enum Encoded {
    Fresh(Vec<ArrowColumnChunk>),
    Kept(Arc<Kept>),
}

pub(super) struct Kept {
    field: FieldRef,
    values: ArrayRef,
    leaves: Vec<(Bytes, ColumnCloseResult)>,
}

/// The small columns of the latest row group, by their place in it.
#[derive(Default)]
pub struct Unchanged(Mutex<Vec<Option<Arc<Kept>>>>);

impl Unchanged {
    pub(super) fn find(
        &self,
        place: usize,
        field: &FieldRef,
        values: &ArrayRef,
    ) -> Option<Encoded> {
        let kept = self.0.lock().get(place)?.clone()?;
        let is_empty = |values: &ArrayRef| values.null_count() == values.len();
        let is_same = kept.field == *field
            && kept.values.len() == values.len()
            && (is_empty(&kept.values) && is_empty(values) || kept.values == values.clone());
        is_same.then_some(Encoded::Kept(kept))
    }

    /// Remembers a column if it is small.
    pub(super) fn offer(
        &self,
        place: usize,
        field: &FieldRef,
        values: &ArrayRef,
        chunks: Vec<ArrowColumnChunk>,
    ) -> Result<Encoded, ParquetError> {
        let size = |chunk: &ArrowColumnChunk| chunk.close().metadata.compressed_size();
        if chunks.iter().map(size).sum::<i64>() > MOST_BYTES {
            return Ok(Encoded::Fresh(chunks));
        }
        let leaves = leaves_of(field, chunks)?;
        let kept = Arc::new(Kept { field: field.clone(), values: values.clone(), leaves });
        let mut all = self.0.lock();
        let places = all.len().max(place + 1);
        all.resize(places, None);
        all[place] = Some(kept.clone());
        Ok(Encoded::Kept(kept))
    }
}

/// The library hands a chunk's bytes only to a file, so they go through one.
fn leaves_of(
    field: &FieldRef,
    chunks: Vec<ArrowColumnChunk>,
) -> Result<Vec<(Bytes, ColumnCloseResult)>, ParquetError> {
    let closes: Vec<_> = chunks.iter().map(|chunk| chunk.close().clone()).collect();
    let schema = Arc::new(Schema::new([field.clone()]));
    let (mut file, _) = parquet_writer(Vec::new(), schema, file_properties().build())?;
    let mut group = file.next_row_group()?;
    Encoded::Fresh(chunks).append_to(&mut group)?;
    let written = group.close()?;
    let file = Bytes::from(file.into_inner()?);
    let leaves = written.columns().iter().zip(closes).map(|(leaf, close)| {
        let start = leaf.byte_range().0;
        // A chunk's own offsets have the dictionary last, as it was made, and a file has it first.
        let dictionary_bytes = leaf.data_page_offset() as u64 - start;
        let close = close.update_dictionary_location(dictionary_bytes as usize)?;
        Ok((file.slice(start as usize..), close))
    });
    leaves.collect()
}

impl Encoded {
    pub(super) fn append_to(
        self,
        group: &mut SerializedRowGroupWriter<'_, Vec<u8>>,
    ) -> Result<(), ParquetError> {
        match self {
            Self::Fresh(chunks) => {
                chunks.into_iter().try_for_each(|chunk| chunk.append_to_row_group(group))
            }
            Self::Kept(kept) => kept
                .leaves
                .iter()
                .try_for_each(|(bytes, close)| group.append_column(bytes, close.clone())),
        }
    }
}
