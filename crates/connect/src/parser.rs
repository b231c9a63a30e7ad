//! A parser turns one chunk into a batch of events, and says what is wrong with each row that gives
//! none. It changes no state, so many threads can parse the chunks of one file.

use std::ops::Range;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use reprise_model::batch::EventBatch;
use reprise_model::{Error, Result, limits};

use crate::read::{Chunk, Place, split};
use crate::rows::Form;
use crate::rows::cells::CellRows;

pub struct Parser {
    pub(crate) name: String,
    /// Messages count the rows in this unit, such as `line`.
    pub unit: &'static str,
    pub(crate) rows: Rows,
    pub(crate) encoding: Option<String>,
    pub(crate) is_binary: bool,
}

pub struct Parsed {
    pub batch: EventBatch,
    pub bad_rows: Vec<BadRow>,
    pub texts: RowTexts,
    pub warnings: Vec<String>,
}

pub struct BadRow {
    pub number: u64,
    pub error: Error,
}

/// These are the rows of a chunk as they were written. A Protobuf message comes as base64.
#[derive(Default)]
pub struct RowTexts {
    pub(crate) bytes: Vec<u8>,
    /// The rows are in the order of their numbers.
    pub(crate) rows: Vec<(u64, Range<usize>)>,
    is_binary: bool,
}

impl RowTexts {
    pub fn get(&self, number: u64) -> Option<String> {
        let index = self.rows.binary_search_by_key(&number, |(number, _)| *number).ok()?;
        let row = &self.bytes[self.rows[index].1.clone()];
        Some(match self.is_binary {
            true => BASE64.encode(row),
            false => String::from_utf8_lossy(row).trim_end_matches(['\r', '\n']).to_owned(),
        })
    }
}

pub(crate) enum Rows {
    Cells(Box<CellRows>),
    Records(Box<dyn Form>),
}

impl Rows {
    fn empty_batch(&self) -> EventBatch {
        match self {
            Self::Cells(rows) => rows.empty_batch(),
            Self::Records(_) => EventBatch::default(),
        }
    }

    fn parse(&self, chunk: &Chunk, output: &mut Output<'_>) {
        match self {
            Self::Cells(rows) => parse_cells(rows, chunk, output),
            Self::Records(form) => parse_records(&**form, chunk, output),
        }
    }
}

fn parse_cells(rows: &CellRows, chunk: &Chunk, output: &mut Output<'_>) {
    split::each_row(chunk, rows.layout, |number, range, cells: Result<&[&str], _>| {
        let written = &chunk.bytes[range.clone()];
        output.row(Place { number, line: None }, range, |batch| {
            rows.push_row(batch, chunk, written, cells, number)
        })
    });
}

fn parse_records(form: &dyn Form, chunk: &Chunk, output: &mut Output<'_>) {
    for (place, range) in chunk.rows() {
        let record = &chunk.bytes[range.clone()];
        let goes_on = output.row(place, range, |batch| {
            let first = batch.len();
            form.push(batch, record, place.number)?;
            if let Some(former) = chunk.formers.get(&place.number) {
                batch.add_formers(first, |batch| form.push(batch, former, place.number));
            }
            Ok(())
        });
        if !goes_on {
            break;
        }
    }
}

/// Collects what a format makes of each row.
struct Output<'a> {
    parser: &'a Parser,
    chunk: &'a Chunk,
    stops_at_bad_row: bool,
    batch: &'a mut EventBatch,
    bad_rows: &'a mut Vec<BadRow>,
    rows: &'a mut Vec<(u64, Range<usize>)>,
}

impl Output<'_> {
    /// Has `push` add the events of the row at `range` of the chunk. Returns whether to go on.
    #[inline(always)]
    fn row(
        &mut self,
        place: Place,
        range: Range<usize>,
        push: impl FnOnce(&mut EventBatch) -> Result<()>,
    ) -> bool {
        let before = self.batch.len();
        let pushed =
            self.parser.check(&self.chunk.bytes[range.clone()]).and_then(|()| push(self.batch));
        self.rows.push((place.number, range));
        let Err(error) = pushed else { return true };
        self.batch.truncate(before);
        self.note_bad_row(place, error)
    }

    #[cold]
    fn note_bad_row(&mut self, Place { number, line }: Place, error: Error) -> bool {
        let line = line.map(|line| format!(" (line {line})")).unwrap_or_default();
        let place = format!("{}, {} {number}{line}", self.parser.name, self.parser.unit);
        let error = match error.to_string() {
            message if message.starts_with("column '") => {
                Error::invalid(format!("{place}, {message}"))
            }
            _ => error.at(place),
        };
        self.bad_rows.push(BadRow { number, error });
        !self.stops_at_bad_row
    }
}

impl Parser {
    pub fn parse(&self, chunk: Chunk, stops_at_bad_row: bool) -> Parsed {
        let mut batch = self.rows.empty_batch();
        let expected = chunk.expected_rows();
        batch.reserve(expected, chunk.bytes.len());
        let mut bad_rows = Vec::new();
        let mut rows = Vec::with_capacity(expected);
        let mut parse = |batch: &mut EventBatch| {
            let bad_rows = &mut bad_rows;
            let rows = &mut rows;
            let mut output =
                Output { parser: self, chunk: &chunk, stops_at_bad_row, batch, bad_rows, rows };
            self.rows.parse(&chunk, &mut output);
        };
        // A file's cells are many short pieces of the chunk, so it is quicker to copy that whole.
        let is_cells = matches!(self.rows, Rows::Cells(_));
        let text = if is_cells { std::str::from_utf8(&chunk.bytes).ok() } else { None };
        match text {
            Some(text) => batch.filled_from(text, parse),
            None => parse(&mut batch),
        }
        let texts = RowTexts { bytes: chunk.bytes, rows, is_binary: self.is_binary };
        Parsed { batch, bad_rows, texts, warnings: chunk.warnings }
    }

    #[inline]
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
