//! Sorts any number of records in fixed memory. DataFusion's sort will not do, because it counts
//! rows, and one event may be a hundred thousand times as large as another.
//!
//! Records gather in memory. Whenever that is full, they are sorted and spilled as one compressed
//! part of a temporary file. The parts are merged at the end.

use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Seek, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use itertools::Itertools;
use reprise_model::Result;

use crate::in_temporary_folder;

const HELD_BYTES: usize = 48 << 20;
const BUFFER_BYTES: usize = 32 << 10;
/// Spilled events shrink to a quarter even at this quick level. A small window keeps merging small.
const ZSTD_LEVEL: i32 = -3;
const ZSTD_WINDOW_LOG: u32 = 15;
/// A record starts with the lengths of its key and of its value.
const LENGTHS: usize = 8;

pub type Records = Box<dyn Iterator<Item = Result<Record>> + Send>;

pub struct Record(Vec<u8>);

/// A sort key. Its bytes sort as its numbers do, and keep equal texts together.
#[derive(Default)]
pub struct Key(pub Vec<u8>);

impl Key {
    pub fn start(&mut self) -> &mut Self {
        self.0.clear();
        self
    }

    pub fn text(&mut self, text: &str) -> &mut Self {
        self.0.extend((text.len() as u32).to_be_bytes());
        self.0.extend(text.as_bytes());
        self
    }

    pub fn numbers(&mut self, numbers: &[i64]) -> &mut Self {
        self.0.extend(numbers.iter().flat_map(|number| (number ^ i64::MIN).to_be_bytes()));
        self
    }
}

/// Returns the offsets at which a record's key and its value end.
fn ends(record: &[u8]) -> (usize, usize) {
    let length = |index: usize| u32::from_le_bytes(record.as_chunks().0[index]) as usize;
    (LENGTHS + length(0), LENGTHS + length(0) + length(1))
}

fn key(record: &[u8]) -> &[u8] {
    &record[LENGTHS..ends(record).0]
}

fn whole(record: &[u8]) -> &[u8] {
    &record[..ends(record).1]
}

impl Record {
    pub fn key(&self) -> &[u8] {
        key(&self.0)
    }

    pub fn value(&self) -> &[u8] {
        &self.0[ends(&self.0).0..]
    }
}

pub struct Sorter {
    held_bytes: usize,
    bytes: Vec<u8>,
    starts: Vec<usize>,
    file: Option<File>,
    spilled: Vec<Range<u64>>,
}

impl Default for Sorter {
    fn default() -> Self {
        Self {
            held_bytes: HELD_BYTES,
            bytes: Vec::new(),
            starts: Vec::new(),
            file: None,
            spilled: Vec::new(),
        }
    }
}

impl Sorter {
    pub fn push(&mut self, key: &Key, write_value: impl FnOnce(&mut Vec<u8>)) -> Result<()> {
        let start = self.bytes.len();
        self.starts.push(start);
        self.bytes.extend([(key.0.len() as u32).to_le_bytes(), [0; 4]].as_flattened());
        self.bytes.extend(&key.0);
        write_value(&mut self.bytes);
        let length = (self.bytes.len() - start - LENGTHS - key.0.len()) as u32;
        self.bytes[start + 4..start + LENGTHS].copy_from_slice(&length.to_le_bytes());
        if self.bytes.len() >= self.held_bytes {
            self.spill().map_err(in_temporary_folder)?;
        }
        Ok(())
    }

    fn sort(&mut self) {
        self.starts.sort_by_key(|start| key(&self.bytes[*start..]));
    }

    fn spill(&mut self) -> io::Result<()> {
        self.sort();
        let mut file = self.file.take().map_or_else(tempfile::tempfile, Ok)?;
        let first = file.stream_position()?;
        let mut packed = zstd::Encoder::new(file, ZSTD_LEVEL)?;
        packed.window_log(ZSTD_WINDOW_LOG)?;
        let mut output = BufWriter::with_capacity(BUFFER_BYTES, packed);
        self.starts
            .drain(..)
            .try_for_each(|start| output.write_all(whole(&self.bytes[start..])))?;
        let mut file = output.into_inner().map_err(io::Error::from)?.finish()?;
        self.spilled.push(first..file.stream_position()?);
        self.bytes.clear();
        self.file = Some(file);
        Ok(())
    }

    /// Returns the records in key order. Records with equal keys come in the order in which they
    /// were pushed.
    pub fn finish(mut self) -> Result<Records> {
        if self.file.is_some() {
            self.spill().map_err(in_temporary_folder)?;
        }
        self.sort();
        let Self { bytes, starts, file, spilled, .. } = self;
        let Some(file) = file.map(Arc::new) else {
            return Ok(Box::new(
                starts.into_iter().map(move |start| Ok(Record(whole(&bytes[start..]).to_vec()))),
            ));
        };
        let part = |range| {
            let packed = BufReader::with_capacity(BUFFER_BYTES, Part { file: file.clone(), range });
            zstd::Decoder::with_buffer(packed).map(BufReader::new)
        };
        let parts: io::Result<Vec<_>> = spilled.into_iter().map(part).collect();
        let parts = parts.map_err(in_temporary_folder)?.into_iter().enumerate();
        let records = parts.map(|(number, mut input)| {
            std::iter::from_fn(move || Some((next_record(&mut input).transpose()?, number)))
        });
        let merged = records.kmerge_by(comes_first);
        Ok(Box::new(merged.map(|(record, _)| record.map_err(in_temporary_folder))))
    }
}

struct Part {
    file: Arc<File>,
    range: Range<u64>,
}

impl Read for Part {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = buffer.len().min((self.range.end - self.range.start) as usize);
        self.file.read_exact_at(&mut buffer[..length], self.range.start)?;
        self.range.start += length as u64;
        Ok(length)
    }
}

fn next_record(input: &mut impl BufRead) -> io::Result<Option<Record>> {
    if input.fill_buf()?.is_empty() {
        return Ok(None);
    }
    let mut lengths = [0; LENGTHS];
    input.read_exact(&mut lengths)?;
    let mut record = vec![0; ends(&lengths).1];
    record[..LENGTHS].copy_from_slice(&lengths);
    input.read_exact(&mut record[LENGTHS..])?;
    Ok(Some(Record(record)))
}

/// A record that has been read, with the number of its part.
type Head = (io::Result<Record>, usize);

/// An earlier part wins a tie, which keeps the sort stable. A failure comes before any record.
fn comes_first(one: &Head, other: &Head) -> bool {
    fn rank((record, part): &Head) -> (Option<&[u8]>, usize) {
        (record.as_ref().ok().map(Record::key), *part)
    }
    rank(one) < rank(other)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_is_a_stable_sort_however_often_it_spills() {
        let records: Vec<(i64, Vec<u8>)> = (0..3000)
            .map(|n: i64| (n * 7919 % 101 - 50, n.to_string().repeat(n as usize % 9).into_bytes()))
            .collect();
        let mut expected = records.clone();
        expected.sort_by_key(|(number, _)| *number);
        for held_bytes in [1, 5000, HELD_BYTES] {
            let mut sorter = Sorter { held_bytes, ..Sorter::default() };
            for (number, value) in &records {
                sorter
                    .push(Key::default().numbers(&[*number]), |bytes| bytes.extend(value))
                    .unwrap();
            }
            let values = sorter.finish().unwrap().map(|record| record.unwrap().value().to_vec());
            assert!(values.eq(expected.iter().map(|(_, value)| value.clone())));
        }
    }
}
