//! These modules turn a file's bytes into chunks of whole rows. A row is a line of CSV, a JSON
//! object or a message. What the rows mean is left to `rows`.

pub mod csv_header;
pub mod documents;
pub mod lines;
pub mod messages;
pub mod parquet;
pub mod quotes;
pub mod split;
pub mod unnest;
pub mod unpack;
pub mod workbook;

use std::collections::HashMap;
use std::io::Read;
use std::ops::Range;

use reprise_model::{Error, Result};

use self::quotes::Quotes;

/// New fields get their types from the first chunk, so it is large.
pub const FIRST_BYTES: usize = 8 << 20;
const LATER_BYTES: usize = 1 << 20;

pub type Input = Box<dyn Read + Send>;
pub type Chunks = Box<dyn Iterator<Item = Result<Chunk>> + Send>;
pub type Records = Box<dyn Iterator<Item = Result<Record>> + Send>;

pub const NOT_UTF8: &str =
    "the text is not UTF-8. Name the file's encoding with --encoding, such as gbk or windows-1252";

/// Returns a row as text, without the white space around it.
pub fn text_of(row: &[u8]) -> Result<&str> {
    std::str::from_utf8(row.trim_ascii()).map_err(|_| Error::invalid(NOT_UTF8))
}

pub fn unreadable(error: impl std::fmt::Display) -> Error {
    Error::invalid(format!("the file is cut short or damaged: {error}"))
}

/// A record is one row of a file that is not made of lines.
#[derive(Default)]
pub struct Record {
    pub bytes: Vec<u8>,
    /// The record starts on this line, if that helps to find it.
    pub line: Option<u64>,
    /// The first release made these bytes of the record, if they differ.
    pub former: Option<Vec<u8>>,
    pub warnings: Vec<String>,
}

impl Record {
    pub fn new(bytes: impl Into<Vec<u8>>, line: Option<u64>) -> Self {
        Self { bytes: bytes.into(), line, ..Self::default() }
    }
}

/// A place says where a row stands in its file.
#[derive(Clone, Copy)]
pub struct Place {
    /// Rows are counted from 1, in the file's unit.
    pub number: u64,
    pub line: Option<u64>,
}

#[derive(Default)]
pub struct Chunk {
    pub(crate) bytes: Vec<u8>,
    pub(crate) first_line: u64,
    pub(crate) line_break: u8,
    pub(crate) quotes: Quotes,
    /// This is only set for a chunk of lines.
    pub(crate) is_last: bool,
    pub(crate) warnings: Vec<String>,
    /// See [`Record::former`]. They are found by the numbers of their records.
    pub(crate) formers: HashMap<u64, Vec<u8>>,
    /// This is empty if the rows are lines.
    records: Vec<(Place, Range<usize>)>,
}

impl Chunk {
    /// Returns the chunk's records, or else those of its lines that are not blank.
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
    let mut number = 0;
    let mut limit = FIRST_BYTES;
    Box::new(std::iter::from_fn(move || {
        let mut chunk = Chunk::default();
        let mut former_bytes = 0;
        while chunk.bytes.len() + chunk.records.len() + former_bytes < limit {
            let Record { bytes, line, former, warnings } = match records.next() {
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
            if let Some(former) = former {
                former_bytes += former.len();
                chunk.formers.insert(number, former);
            }
            chunk.warnings.extend(warnings);
            let start = chunk.bytes.len();
            chunk.bytes.extend(bytes);
            chunk.records.push((Place { number, line }, start..chunk.bytes.len()));
        }
        limit = LATER_BYTES;
        (!chunk.records.is_empty()).then_some(Ok(chunk))
    }))
}
