//! Cuts a file into pieces that end where a row ends.
//!
//! In CSV a line break inside quotes ends nothing, so the cutter follows the quotes. It looks at
//! no other byte, which keeps it far ahead of the threads that parse.

use std::io::{Cursor, Read};

use reprise_model::{Error, Result, limits};

use super::csv_header::CsvHeader;
use super::unpadded::Unpadded;
use super::{Chunk, FIRST_BYTES, Input, LATER_BYTES};

pub struct Lines {
    name: String,
    input: Input,
    pub buffer: Vec<u8>,
    pub at_end: bool,
    line: u64,
    /// Set for CSV, whose cells may be quoted.
    delimiter: Option<u8>,
    line_break: u8,
}

#[derive(Default)]
struct Cut {
    end: usize,
    stray_quotes: Vec<usize>,
    open_quote: Option<usize>,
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
            delimiter: None,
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

    /// The whole text again, for another reader.
    pub fn into_input(self) -> Input {
        Box::new(Cursor::new(self.buffer).chain(self.input))
    }

    /// Drops a CSV file's header, and cuts what follows as CSV.
    pub fn into_csv(mut self, header: &CsvHeader) -> Result<Self> {
        self.line = self.line_at(header.end);
        self.buffer.drain(..header.end);
        self.delimiter = Some(header.delimiter);
        if header.is_padded {
            let text = Cursor::new(std::mem::take(&mut self.buffer)).chain(self.input);
            self.input = Box::new(Unpadded::new(text, header.delimiter));
            self.fill(FIRST_BYTES)?;
        }
        Ok(self)
    }

    fn line_at(&self, offset: usize) -> u64 {
        self.line + memchr::memchr_iter(self.line_break, &self.buffer[..offset]).count() as u64
    }

    fn fill(&mut self, bytes: usize) -> Result<()> {
        self.buffer.reserve(bytes);
        let read = self.input.by_ref().take(bytes as u64).read_to_end(&mut self.buffer);
        let read = read.map_err(|error| {
            Error::invalid(format!(
                "{}, line {}: the file is cut short or damaged: {error}",
                self.name,
                self.line_at(self.buffer.len())
            ))
        })?;
        self.at_end = read < bytes;
        Ok(())
    }

    fn cut(&self) -> Cut {
        let bytes = &self.buffer[..];
        let mut cut = Cut::default();
        let mut unquoted_from = 0;
        let ends_cell = |byte: &u8| Some(*byte) == self.delimiter || matches!(byte, b'\n' | b'\r');
        let last_break = |from: usize, to: usize| {
            memchr::memrchr(self.line_break, &bytes[from..to]).map(|found| from + found + 1)
        };
        let mut quotes =
            memchr::memchr_iter(b'"', if self.delimiter.is_some() { bytes } else { &[] });
        while let Some(quote) = quotes.next() {
            if cut.open_quote.is_none() {
                if quote == 0 || ends_cell(&bytes[quote - 1]) {
                    cut.end = last_break(unquoted_from, quote).unwrap_or(cut.end);
                    cut.open_quote = Some(quote);
                }
            } else if bytes.get(quote + 1) == Some(&b'"') {
                quotes.next();
            } else {
                (cut.open_quote, unquoted_from) = (None, quote + 1);
                cut.stray_quotes.extend(
                    bytes[quote + 1..]
                        .iter()
                        .find(|byte| **byte != b' ')
                        .is_some_and(|byte| !ends_cell(byte))
                        .then_some(quote),
                );
            }
        }
        if cut.open_quote.is_none() {
            cut.end = if self.at_end {
                bytes.len()
            } else {
                last_break(unquoted_from, bytes.len()).unwrap_or(cut.end)
            };
        }
        cut
    }

    fn next_chunk(&mut self) -> Result<Option<Chunk>> {
        loop {
            if !self.at_end && self.buffer.len() < LATER_BYTES {
                self.fill(LATER_BYTES)?;
            }
            let Cut { end, stray_quotes, open_quote } = self.cut();
            if end > 0 {
                let (first_line, next_line) = (self.line, self.line_at(end));
                let rest = self.buffer.split_off(end);
                self.line = next_line;
                return Ok(Some(Chunk {
                    bytes: std::mem::replace(&mut self.buffer, rest),
                    first_line,
                    line_break: self.line_break,
                    stray_quotes,
                    ..Chunk::default()
                }));
            }
            let is_too_long = self.buffer.len() > limits::EVENT_BYTES;
            match open_quote {
                Some(quote) if self.at_end || is_too_long => {
                    return Err(self.error_at(quote, "a quote opens here and is not closed"));
                }
                None if is_too_long => {
                    return Err(self.error_at(
                        0,
                        &format!(
                            "the row is longer than the limit of {} MiB",
                            limits::EVENT_BYTES >> 20
                        ),
                    ));
                }
                _ if self.at_end => return Ok(None),
                _ => self.fill(LATER_BYTES)?,
            }
        }
    }

    fn error_at(&self, offset: usize, cause: &str) -> Error {
        Error::invalid(format!("{}, line {}: {cause}", self.name, self.line_at(offset)))
    }
}

impl Iterator for Lines {
    type Item = Result<Chunk>;

    fn next(&mut self) -> Option<Result<Chunk>> {
        self.next_chunk()
            .inspect_err(|_| (self.buffer, self.at_end) = (Vec::new(), true))
            .transpose()
    }
}
