//! Turns one chunk into events, and says what is wrong with the rows that are none.

use std::ops::Range;

use reprise_model::batch::EventBatch;
use reprise_model::{Error, Result, limits};

use crate::Chunk;
use crate::csv_rows::CsvRows;
use crate::json_rows::JsonRows;

pub(crate) const NOT_UTF8: &str =
    "the text is not UTF-8. Name the file's encoding with --encoding, such as gbk or windows-1252";

pub(crate) enum Format {
    Csv(CsvRows),
    Json(JsonRows),
}

pub struct Parser {
    name: String,
    format: Format,
    encoding: Option<String>,
}

pub struct Parsed {
    pub batch: EventBatch,
    /// Each with its line.
    pub bad_rows: Vec<(u64, Error)>,
    pub texts: RowTexts,
}

/// The rows of a chunk as they were written.
pub struct RowTexts {
    bytes: Vec<u8>,
    rows: Vec<(u64, Range<usize>)>,
}

impl RowTexts {
    pub fn get(&self, line: u64) -> Option<String> {
        let (_, range) =
            &self.rows[self.rows.binary_search_by_key(&line, |(line, _)| *line).ok()?];
        Some(
            String::from_utf8_lossy(&self.bytes[range.clone()])
                .trim_end_matches(['\r', '\n'])
                .to_owned(),
        )
    }
}

/// Collects what a format makes of each row.
pub(crate) struct Output<'a> {
    parser: &'a Parser,
    chunk: &'a Chunk,
    stops_at_bad_row: bool,
    batch: EventBatch,
    bad_rows: Vec<(u64, Error)>,
    rows: Vec<(u64, Range<usize>)>,
}

impl Output<'_> {
    /// Has `push` add the row at `range` of the chunk. Returns whether to go on.
    pub fn row(
        &mut self,
        line: u64,
        range: Range<usize>,
        push: impl FnOnce(&mut EventBatch) -> Result<()>,
    ) -> bool {
        let pushed = self
            .parser
            .check(&self.chunk.bytes[range.clone()])
            .and_then(|()| push(&mut self.batch));
        self.rows.push((line, range));
        let Err(error) = pushed else { return true };
        let place = format!("{}, line {line}", self.parser.name);
        let error = match error.to_string() {
            message if message.starts_with("column '") => {
                Error::invalid(format!("{place}, {message}"))
            }
            _ => error.at(place),
        };
        self.bad_rows.push((line, error));
        !self.stops_at_bad_row
    }
}

impl Parser {
    pub(crate) fn new(name: &str, format: Format, encoding: Option<String>) -> Self {
        Self { name: name.to_owned(), format, encoding }
    }

    pub fn parse(&self, chunk: Chunk, stops_at_bad_row: bool) -> Parsed {
        let mut batch = match &self.format {
            Format::Csv(rows) => rows.empty_batch(),
            Format::Json(_) => EventBatch::default(),
        };
        // Blank lines must not reserve more than a chunk of real rows would.
        let lines =
            memchr::memchr_iter(chunk.line_break, &chunk.bytes).count().min(chunk.bytes.len() / 16)
                + 1;
        batch.reserve(lines, chunk.bytes.len());
        let mut output = Output {
            parser: self,
            chunk: &chunk,
            stops_at_bad_row,
            batch,
            bad_rows: Vec::new(),
            rows: Vec::with_capacity(lines),
        };
        match &self.format {
            Format::Csv(rows) => rows.parse(&chunk, &mut output),
            Format::Json(rows) => rows.parse(&chunk, &mut output),
        }
        let Output { batch, bad_rows, rows, .. } = output;
        Parsed { batch, bad_rows, texts: RowTexts { bytes: chunk.bytes, rows } }
    }

    fn check(&self, row: &[u8]) -> Result<()> {
        if row.len() > limits::EVENT_BYTES {
            return Err(Error::invalid(format!(
                "the row is longer than the limit of {} MiB",
                limits::EVENT_BYTES >> 20
            )));
        }
        match &self.encoding {
            // The decoder writes this character for bytes that its encoding does not have.
            Some(encoding) if memchr::memmem::find(row, "\u{fffd}".as_bytes()).is_some() => {
                Err(Error::invalid(format!(
                    "the text is not in the encoding {encoding} that --encoding names"
                )))
            }
            _ => Ok(()),
        }
    }
}
