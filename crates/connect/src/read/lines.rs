//! This module cuts a file into chunks that end where a row ends.
//!
//! In CSV a line break inside quotes ends nothing, so the cutter follows the quotes. It looks at
//! no other byte, which keeps it far ahead of the threads that parse.

use std::io::{Cursor, Read};

use reprise_model::{Error, Result, limits};

use super::csv_header::CsvHeader;
use super::quotes::{Layout, QuoteScanner, Quotes};
use super::{Chunk, FIRST_BYTES, Input, LATER_BYTES, unreadable};

/// The last chunk of a CSV file has at least so much, so that it has all the lines below the table.
pub const TAIL_BYTES: usize = 16 << 10;

pub struct Lines {
    name: String,
    input: Input,
    pub buffer: Vec<u8>,
    pub at_end: bool,
    line: u64,
    /// The layout is set for CSV, whose cells may be quoted.
    layout: Option<Layout>,
    line_break: u8,
}

impl Lines {
    /// Reads the first piece into `buffer`, for the caller to look at.
    pub fn new(name: &str, input: Input) -> Result<Self> {
        let mut lines = Self {
            name: name.to_owned(),
            input,
            buffer: Vec::new(),
            at_end: false,
            line: 1,
            layout: None,
            line_break: b'\n',
        };
        lines.fill(FIRST_BYTES)?;
        let count = |byte: u8| memchr::memchr_iter(byte, &lines.buffer).count();
        if count(b'\r') > 2 * count(b'\n') {
            lines.line_break = b'\r';
        }
        Ok(lines)
    }

    /// Counts lines by this byte alone.
    pub fn broken_by(self, line_break: u8) -> Self {
        Self { line_break, ..self }
    }

    /// Gives the whole text back, for another reader.
    pub fn into_input(self) -> Input {
        Box::new(Cursor::new(self.buffer).chain(self.input))
    }

    /// Returns the lines of `buffer` before an offset, with their numbers.
    pub fn before(&self, offset: usize) -> impl Iterator<Item = (u64, &[u8])> {
        (self.line..).zip(self.buffer[..offset].split(|byte| *byte == self.line_break))
    }

    /// Drops a CSV file's header, and cuts what follows as CSV.
    pub fn into_csv(mut self, header: &CsvHeader) -> Self {
        self.line = self.line_at(header.end);
        self.buffer.drain(..header.end);
        self.layout = Some(header.layout());
        self
    }

    fn line_at(&self, offset: usize) -> u64 {
        self.line + memchr::memchr_iter(self.line_break, &self.buffer[..offset]).count() as u64
    }

    fn fill(&mut self, bytes: usize) -> Result<()> {
        self.buffer.reserve(bytes);
        let read = self.input.by_ref().take(bytes as u64).read_to_end(&mut self.buffer);
        let read = read.map_err(|error| self.error_at(self.buffer.len(), unreadable(error)))?;
        self.at_end = read < bytes;
        Ok(())
    }

    /// Returns the end of the last whole row that may go into a chunk now.
    fn cut(&self, quotes: &Quotes) -> usize {
        if self.at_end && quotes.open.is_none() {
            return self.buffer.len();
        }
        let tail = if self.layout.is_some() && !self.at_end { TAIL_BYTES } else { 0 };
        let mut limit =
            self.buffer.len().saturating_sub(tail).min(quotes.open.unwrap_or(usize::MAX));
        while let Some(found) = memchr::memrchr(self.line_break, &self.buffer[..limit]) {
            let before = quotes.cells.partition_point(|cell| (cell.open as usize) < found);
            match quotes.cells[..before].last().filter(|cell| cell.close as usize > found) {
                Some(cell) => limit = cell.open as usize,
                None => return found + 1,
            }
        }
        0
    }

    fn next_chunk(&mut self) -> Result<Option<Chunk>> {
        loop {
            if !self.at_end && self.buffer.len() < LATER_BYTES {
                self.fill(LATER_BYTES)?;
            }
            let bytes = &self.buffer[..];
            let at_end = self.at_end;
            let scanner = self.layout.map(|layout| QuoteScanner { bytes, at_end, layout });
            let mut quotes = scanner.map(|scanner| scanner.quotes()).unwrap_or_default();
            let end = self.cut(&quotes);
            if end > 0 {
                let first_line = self.line;
                let next_line = self.line_at(end);
                let rest = self.buffer.split_off(end);
                self.line = next_line;
                quotes.cells.truncate(quotes.cells.partition_point(|it| (it.open as usize) < end));
                return Ok(Some(Chunk {
                    is_last: self.at_end && rest.is_empty(),
                    bytes: std::mem::replace(&mut self.buffer, rest),
                    first_line,
                    line_break: self.line_break,
                    quotes,
                    ..Chunk::default()
                }));
            }
            let is_too_long = self.buffer.len() > limits::EVENT_BYTES + TAIL_BYTES;
            match quotes.open {
                Some(quote) if self.at_end || is_too_long => {
                    return Err(self.error_at(quote, "a quote opens here and is not closed"));
                }
                None if is_too_long => {
                    let limit = limits::EVENT_BYTES >> 20;
                    let cause = format!("the row is longer than the limit of {limit} MiB");
                    return Err(self.error_at(0, cause));
                }
                _ if self.at_end => return Ok(None),
                _ => self.fill(LATER_BYTES)?,
            }
        }
    }

    fn error_at(&self, offset: usize, cause: impl std::fmt::Display) -> Error {
        Error::invalid(format!("{}, line {}: {cause}", self.name, self.line_at(offset)))
    }
}

impl Iterator for Lines {
    type Item = Result<Chunk>;

    fn next(&mut self) -> Option<Result<Chunk>> {
        let chunk = self.next_chunk();
        if chunk.is_err() {
            // Nothing shows where the next row starts, so the error is the last item.
            self.buffer = Vec::new();
            self.at_end = true;
        }
        chunk.transpose()
    }
}
