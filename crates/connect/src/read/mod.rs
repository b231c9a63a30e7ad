//! From a file's bytes to chunks of whole rows. A row is a line of CSV, a JSON object or a message.

pub mod csv_header;
pub mod documents;
pub mod lines;
pub mod messages;
pub mod parquet;
pub mod split;
pub mod unnest;
pub mod unpack;
mod unpadded;
pub mod workbook;

use std::io::Read;
use std::ops::Range;

use reprise_model::Result;

/// New fields get their types from the first chunk, so it is large.
pub const FIRST_BYTES: usize = 8 << 20;
const LATER_BYTES: usize = 1 << 20;

pub type Input = Box<dyn Read + Send>;
pub type Chunks = Box<dyn Iterator<Item = Result<Chunk>> + Send>;
pub type Records = Box<dyn Iterator<Item = Result<Record>> + Send>;

/// One row of a file that is not made of lines.
pub struct Record {
    pub bytes: Vec<u8>,
    /// Where it starts, if that helps to find it.
    pub line: Option<u64>,
}

/// Where a row stands in its file.
#[derive(Clone, Copy)]
pub struct Place {
    /// From 1, in the file's unit.
    pub number: u64,
    pub line: Option<u64>,
}

#[derive(Default)]
pub struct Chunk {
    pub(crate) bytes: Vec<u8>,
    pub(crate) first_line: u64,
    pub(crate) line_break: u8,
    /// The offsets of quotes that close a cell and are followed by more of it.
    pub(crate) stray_quotes: Vec<usize>,
    /// Empty if the rows are lines.
    records: Vec<(Place, Range<usize>)>,
}

impl Chunk {
    /// Its records, or else those of its lines that are not blank.
    pub(crate) fn rows(&self) -> impl Iterator<Item = (Place, Range<usize>)> {
        let text = if self.records.is_empty() { &self.bytes[..] } else { &[] };
        let ends = memchr::memchr_iter(self.line_break, text).chain([text.len()]);
        let lines = (self.first_line..).zip(ends).scan(0, |start, (number, end)| {
            Some((Place { number, line: None }, std::mem::replace(start, end + 1)..end))
        });
        let lines = lines.filter(|(_, range)| !text[range.clone()].trim_ascii().is_empty());
        lines.chain(self.records.iter().cloned())
    }

    pub(crate) fn expected_rows(&self) -> usize {
        if !self.records.is_empty() {
            return self.records.len();
        }
        // Blank lines must not reserve more than a chunk of real rows would.
        memchr::memchr_iter(self.line_break, &self.bytes).count().min(self.bytes.len() / 16) + 1
    }
}

/// Numbers records, and gathers them into chunks.
pub fn gather(mut records: Records) -> Chunks {
    let (mut number, mut limit) = (0, FIRST_BYTES);
    Box::new(std::iter::from_fn(move || {
        let mut chunk = Chunk::default();
        while chunk.bytes.len() + chunk.records.len() < limit {
            let Record { bytes, line } = match records.next() {
                Some(Ok(record)) => record,
                end => {
                    records = Box::new(std::iter::empty());
                    match end {
                        Some(Err(error)) => return Some(Err(error)),
                        _ => break,
                    }
                }
            };
            number += 1;
            let start = chunk.bytes.len();
            chunk.bytes.extend(bytes);
            chunk.records.push((Place { number, line }, start..chunk.bytes.len()));
        }
        limit = LATER_BYTES;
        (!chunk.records.is_empty()).then_some(Ok(chunk))
    }))
}
