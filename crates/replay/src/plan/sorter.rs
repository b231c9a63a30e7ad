//! This external merge sort orders any number of rows in fixed memory, and keeps them in columns
//! all the way. Rows gather in memory, are spilled to a file as sorted runs, and are merged at the
//! end. DataFusion's sort does not fit, because it counts rows, and one event may be a hundred
//! thousand times as large as another.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};
use std::fs::File;
use std::io::{Seek, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::thread::JoinHandle;

use arrow::array::{AsArray, RecordBatch};
use arrow::buffer::Buffer;
use arrow::compute::interleave_record_batch;
use arrow::ipc::reader::StreamDecoder;
use arrow::ipc::writer::StreamWriter;
use reprise_model::{Error, Result};
use reprise_scratch::{in_temporary_folder, scratch_file};

/// Rows are spilled once they take this much memory. As much again may be held by the spill that is
/// under way.
const HELD_BYTES: usize = 48 << 20;
/// A merge holds one chunk of each run that it has begun.
const CHUNK_BYTES: usize = 1 << 20;
/// A row is taken to need this much for its numbers and offsets.
const ROW_BYTES: usize = 160;
/// Spilled events shrink to a quarter even at this quick level.
const ZSTD_LEVEL: i32 = -3;

pub type Key = [i64; 6];
pub type Keys = fn(&RecordBatch) -> Vec<Key>;
pub type Batches = Box<dyn Iterator<Item = Result<RecordBatch>> + Send>;

pub struct Sorter {
    keys: Keys,
    most_bytes: usize,
    held: Vec<RecordBatch>,
    held_bytes: usize,
    /// The thread that spills gives the file back with one more sorted run.
    spilling: Option<JoinHandle<Result<Spilled>>>,
}

struct Spilled {
    file: File,
    runs: Vec<SortedRun>,
}

/// A sorted run lies in the file as compressed chunks.
struct SortedRun {
    first_key: Key,
    /// Each chunk has its place in the file, and its length without compression.
    chunks: VecDeque<(Range<u64>, usize)>,
}

fn row_bytes(rows: &RecordBatch) -> Vec<usize> {
    let mut bytes = vec![ROW_BYTES; rows.num_rows()];
    for column in rows.columns() {
        let of_text = column.as_string_opt::<i32>().map(|texts| texts.offsets());
        let offsets = of_text.or(column.as_binary_opt::<i32>().map(|values| values.offsets()));
        if let Some(offsets) = offsets {
            bytes.iter_mut().zip(offsets.lengths()).for_each(|(bytes, length)| *bytes += length);
        }
    }
    bytes
}

fn picked(batches: &[RecordBatch], places: &[(usize, usize)]) -> Result<RecordBatch> {
    interleave_record_batch(&Vec::from_iter(batches), places).map_err(Error::bug)
}

/// Sorts the rows of some batches, and yields them in chunks.
fn sorted(
    batches: Vec<RecordBatch>,
    keys: Keys,
) -> impl Iterator<Item = Result<RecordBatch>> + Send {
    let mut rows = Vec::with_capacity(batches.iter().map(RecordBatch::num_rows).sum());
    for (number, batch) in batches.iter().enumerate() {
        let each = keys(batch).into_iter().zip(row_bytes(batch)).enumerate();
        rows.extend(each.map(|(row, (key, bytes))| (key, (number as u32, row as u32), bytes)));
    }
    // Most keys differ in their first number, and small items sort several times faster.
    let mut order: Vec<(i64, u32)> =
        rows.iter().zip(0..).map(|((key, ..), row)| (key[0], row)).collect();
    order.sort_unstable();
    for equal in order.chunk_by_mut(|one, other| one.0 == other.0) {
        equal.sort_by_key(|(_, row)| &rows[*row as usize].0);
    }
    let mut order = order.into_iter();
    std::iter::from_fn(move || {
        let mut places = Vec::new();
        let mut bytes = 0;
        while bytes < CHUNK_BYTES
            && let Some((_, next)) = order.next()
        {
            let (_, (batch, row), size) = rows[next as usize];
            places.push((batch as usize, row as usize));
            bytes += size;
        }
        (!places.is_empty()).then(|| picked(&batches, &places))
    })
}

impl Spilled {
    fn add(&mut self, batches: Vec<RecordBatch>, keys: Keys) -> Result<()> {
        let mut compressor = zstd::bulk::Compressor::new(ZSTD_LEVEL).map_err(Error::bug)?;
        let mut first_key = None;
        let mut chunks = VecDeque::new();
        let mut bytes = Vec::new();
        for chunk in sorted(batches, keys) {
            let chunk = chunk?;
            first_key = first_key.or_else(|| keys(&chunk.slice(0, 1)).pop());
            bytes.clear();
            let mut writer =
                StreamWriter::try_new(&mut bytes, &chunk.schema()).map_err(Error::bug)?;
            writer.write(&chunk).map_err(Error::bug)?;
            let packed = compressor.compress(&bytes).map_err(Error::bug)?;
            let start = self.file.stream_position().map_err(in_temporary_folder)?;
            self.file.write_all(&packed).map_err(in_temporary_folder)?;
            chunks.push_back((start..start + packed.len() as u64, bytes.len()));
        }
        if let Some(first_key) = first_key {
            self.runs.push(SortedRun { first_key, chunks });
        }
        Ok(())
    }

    fn next_chunk(&mut self, run: usize) -> Result<Option<RecordBatch>> {
        let Some((place, length)) = self.runs[run].chunks.pop_front() else { return Ok(None) };
        let mut packed = vec![0; (place.end - place.start) as usize];
        self.file.read_exact_at(&mut packed, place.start).map_err(in_temporary_folder)?;
        let bytes = zstd::bulk::decompress(&packed, length).map_err(in_temporary_folder)?;
        StreamDecoder::new().decode(&mut Buffer::from_vec(bytes)).map_err(in_temporary_folder)
    }
}

impl Sorter {
    pub fn new(keys: Keys) -> Self {
        Self { keys, most_bytes: HELD_BYTES, held: Vec::new(), held_bytes: 0, spilling: None }
    }

    pub fn push(&mut self, rows: RecordBatch) -> Result<()> {
        self.held_bytes += row_bytes(&rows).into_iter().sum::<usize>();
        self.held.push(rows);
        if self.held_bytes >= self.most_bytes {
            let mut spilled = self.spilled()?;
            let batches = std::mem::take(&mut self.held);
            let keys = self.keys;
            let spill = move || spilled.add(batches, keys).map(|()| spilled);
            self.spilling =
                Some(std::thread::Builder::new().spawn(spill).map_err(Error::unavailable)?);
            self.held_bytes = 0;
        }
        Ok(())
    }

    fn spilled(&mut self) -> Result<Spilled> {
        match self.spilling.take() {
            Some(thread) => thread.join().map_err(|_| Error::bug("the thread that sorted died"))?,
            None => Ok(Spilled { file: scratch_file()?, runs: Vec::new() }),
        }
    }

    /// Rows with equal keys come as they were pushed. No batch is empty.
    pub fn finish(mut self) -> Result<Batches> {
        if self.spilling.is_none() {
            return Ok(Box::new(sorted(self.held, self.keys)));
        }
        let mut spilled = self.spilled()?;
        spilled.add(self.held, self.keys)?;
        let heads =
            spilled.runs.iter().enumerate().map(|(run, it)| Reverse((it.first_key, run))).collect();
        let cursors = spilled.runs.iter().map(|_| None).collect();
        let mut merge = Merge { spilled, keys: self.keys, heads, cursors };
        Ok(Box::new(std::iter::from_fn(move || merge.next_chunk().transpose())))
    }
}

struct Merge {
    spilled: Spilled,
    keys: Keys,
    /// The heap has the next key of each unfinished run. A run is not read before its first key is
    /// due.
    heads: BinaryHeap<Reverse<(Key, usize)>>,
    cursors: Vec<Option<Cursor>>,
}

struct Cursor {
    chunk: RecordBatch,
    keys: Vec<Key>,
    bytes: Vec<usize>,
    row: usize,
    /// This is the chunk's index among those from which the current output is picked.
    source: Option<usize>,
}

impl Merge {
    fn open(&mut self, run: usize) -> Result<Option<Cursor>> {
        let cursor = |chunk| Cursor {
            keys: (self.keys)(&chunk),
            bytes: row_bytes(&chunk),
            chunk,
            row: 0,
            source: None,
        };
        Ok(self.spilled.next_chunk(run)?.map(cursor))
    }

    fn next_chunk(&mut self) -> Result<Option<RecordBatch>> {
        self.cursors.iter_mut().flatten().for_each(|cursor| cursor.source = None);
        let mut sources = Vec::new();
        let mut places = Vec::new();
        let mut bytes = 0;
        while bytes < CHUNK_BYTES
            && let Some(Reverse((_, run))) = self.heads.pop()
        {
            let cursor = match self.cursors[run].take() {
                Some(cursor) => Some(cursor),
                None => self.open(run)?,
            };
            let mut cursor = cursor.ok_or_else(|| Error::bug("a sorted run has ended early"))?;
            let source = *cursor.source.get_or_insert_with(|| {
                sources.push(cursor.chunk.clone());
                sources.len() - 1
            });
            let is_due =
                |key: &Key| self.heads.peek().is_none_or(|next| (key, run) < (&next.0.0, next.0.1));
            while bytes < CHUNK_BYTES && cursor.keys.get(cursor.row).is_some_and(is_due) {
                places.push((source, cursor.row));
                bytes += cursor.bytes[cursor.row];
                cursor.row += 1;
            }
            let next = if cursor.row < cursor.keys.len() { Some(cursor) } else { self.open(run)? };
            if let Some(next) = &next {
                self.heads.push(Reverse((next.keys[next.row], run)));
            }
            self.cursors[run] = next;
        }
        if places.is_empty() {
            return Ok(None);
        }
        picked(&sources, &places).map(Some)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::{ArrayRef, Int64Array, StringArray};
    use arrow::datatypes::Int64Type;

    use super::*;

    #[test]
    fn it_is_a_stable_sort_however_often_it_spills() {
        let rows: Vec<(i64, String)> = (0..6000)
            .map(|n: i64| (n * 7919 % 101 - 50, n.to_string().repeat(n as usize % 400)))
            .collect();
        let mut expected = rows.clone();
        expected.sort_by_key(|(number, _)| *number);
        let keys: Keys = |rows| {
            let numbers = rows.column(0).as_primitive::<Int64Type>().values().iter();
            numbers.map(|number| [number.div_euclid(10), 0, 0, 0, 0, *number]).collect()
        };
        for most_bytes in [1, 2 * CHUNK_BYTES, HELD_BYTES] {
            let mut sorter = Sorter { most_bytes, ..Sorter::new(keys) };
            for rows in rows.chunks(170) {
                let numbers: ArrayRef =
                    Arc::new(Int64Array::from_iter_values(rows.iter().map(|it| it.0)));
                let texts = Arc::new(StringArray::from_iter_values(rows.iter().map(|it| &it.1)));
                sorter
                    .push(RecordBatch::try_from_iter([("n", numbers), ("text", texts)]).unwrap())
                    .unwrap();
            }
            let texts = |rows: RecordBatch| {
                rows.column(1)
                    .as_string::<i32>()
                    .iter()
                    .flatten()
                    .map(str::to_owned)
                    .collect::<Vec<_>>()
            };
            let found = sorter.finish().unwrap().flat_map(|rows| texts(rows.unwrap()));
            assert!(found.eq(expected.iter().map(|(_, text)| text.clone())));
        }
    }
}
