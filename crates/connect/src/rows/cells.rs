//! The rows of a CSV file or a sheet, as events.

use csv::ByteRecord;
use reprise_model::batch::EventBatch;
use reprise_model::names::quote;
use reprise_model::value::Value;
use reprise_model::{Error, Result, content};

use super::columns::Columns;
use crate::parser::{NOT_UTF8, Output};
use crate::read::{Chunk, Place, csv_header};
use crate::survey::{Cells, Surveyed, numbers};

pub struct CellRows {
    pub columns: Columns,
    /// The columns whose numbers are not spelled plainly, and how they are.
    pub notations: Vec<(usize, numbers::Notation)>,
    delimiter: u8,
    nulls: Vec<String>,
    /// The columns that become fields: those with a name first.
    fields: Vec<usize>,
    named_fields: usize,
    /// A row may leave out columns at the end that have no name.
    fewest_cells: usize,
    name_seeds: Vec<u64>,
}

impl CellRows {
    pub fn new(mut columns: Columns, delimiter: u8, nulls: &[String]) -> Self {
        let (named, unnamed): (Vec<usize>, Vec<usize>) = (0..columns.names.len())
            .filter(|column| columns.is_field(*column))
            .partition(|column| !columns.names[*column].is_empty());
        let fewest_cells =
            columns.names.iter().rposition(|name| !name.is_empty()).map_or(0, |last| last + 1);
        for column in &unnamed {
            let mut name = format!("column_{}", column + 1);
            while columns.names.iter().any(|taken| taken.eq_ignore_ascii_case(&name)) {
                name.push('_');
            }
            columns.names[*column] = name;
        }
        Self {
            notations: Vec::new(),
            delimiter,
            nulls: nulls.iter().map(|null| null.trim().to_owned()).collect(),
            named_fields: named.len(),
            fields: [named, unnamed].concat(),
            fewest_cells,
            name_seeds: columns.names.iter().map(|name| content::cell_name(name)).collect(),
            columns,
        }
    }

    /// A sheet's rows end with their last value.
    pub fn with_short_rows(self) -> Self {
        Self { fewest_cells: 0, ..self }
    }

    pub fn empty_batch(&self) -> EventBatch {
        EventBatch::with_columns(
            self.fields.iter().map(|column| self.columns.names[*column].clone()).collect(),
            self.named_fields,
        )
    }

    pub fn parse(&self, chunk: &Chunk, output: &mut Output<'_>) {
        self.each_row(chunk, |number, range, record| {
            output
                .row(Place { number, line: None }, range, |batch| self.push(batch, record?, number))
        });
    }

    /// Goes on while `visit` returns true.
    fn each_row(
        &self,
        chunk: &Chunk,
        mut visit: impl FnMut(u64, std::ops::Range<usize>, Result<&ByteRecord>) -> bool,
    ) {
        let mut reader = csv_header::reader(&chunk.bytes, self.delimiter);
        let mut record = ByteRecord::new();
        let (mut line, mut previous_start, mut end) = (chunk.first_line, 0, 0);
        let mut stray_quotes = chunk.stray_quotes.iter().peekable();
        // A flexible reader of bytes in memory has no way to fail.
        while reader.read_byte_record(&mut record).unwrap_or(false) {
            let start = end
                + chunk.bytes[end..]
                    .iter()
                    .take_while(|byte| matches!(byte, b'\r' | b'\n'))
                    .count();
            let breaks = |from: usize| {
                chunk.bytes[from..start].iter().filter(|byte| **byte == chunk.line_break).count()
                    as u64
            };
            line = match record.position() {
                // The reader has counted line feeds already, up to the end of the row before.
                Some(counted) if chunk.line_break == b'\n' => {
                    chunk.first_line + counted.line() - 1 + breaks(end)
                }
                _ => line + breaks(previous_start),
            };
            (previous_start, end) = (start, reader.position().byte() as usize);
            let has_stray_quote =
                std::iter::from_fn(|| stray_quotes.next_if(|quote| **quote < end)).count() > 0;
            if record.as_slice().trim_ascii().is_empty() {
                continue;
            }
            let record = match has_stray_quote {
                true => Err(Error::invalid(
                    "a quoted cell goes on after its closing quote. A quote inside quotes is written twice, as in \"5\"\" disk\"",
                )),
                false => Ok(&record),
            };
            if !visit(line, start..end, record) {
                return;
            }
        }
    }

    fn push(&self, batch: &mut EventBatch, record: &ByteRecord, line: u64) -> Result<()> {
        let names = &self.columns.names;
        if !(self.fewest_cells..=names.len()).contains(&record.len()) {
            return Err(Error::invalid(format!(
                "the row has {} cells, and the header has {}",
                record.len(),
                names.len()
            )));
        }
        let text = std::str::from_utf8(record.as_slice()).ok();
        let written =
            |column: usize| record.range(column).map_or(Some(""), |range| text?.get(range));
        if text.is_none_or(|text| !text.is_ascii())
            && let Some(column) = record.iter().position(|cell| std::str::from_utf8(cell).is_err())
        {
            return Err(Error::invalid(NOT_UTF8).at(format!("column {}", quote(&names[column]))));
        }
        let cell = |column: usize| self.unless_null(written(column));
        let respell = |(column, notation): &(usize, numbers::Notation)| {
            Some((*column, notation.plain(cell(*column))?))
        };
        let respelled: Vec<(usize, String)> = self.notations.iter().filter_map(respell).collect();
        let field = |column: usize| match respelled.binary_search_by_key(&column, |(at, _)| *at) {
            Ok(index) => respelled[index].1.as_str(),
            Err(_) => cell(column),
        };
        let values = || {
            let columns = (0..names.len())
                .filter(|column| !self.columns.is_time(*column) && !cell(*column).is_empty());
            Ok(columns
                .map(|column| {
                    content::named(self.name_seeds[column], &Value::of_cell(field(column)))
                })
                .fold(0, u128::wrapping_add))
        };
        let is_whole = !self.columns.has_several_events();
        self.columns.with_headers(line, field, values, |header, share| {
            let text =
                |column: &usize| if is_whole || share(Some(*column)) { field(*column) } else { "" };
            batch.push_cells(header, self.fields.iter().map(text))
        })
    }

    #[inline]
    fn unless_null<'a>(&self, cell: Option<&'a str>) -> &'a str {
        cell.filter(|cell| !self.nulls.iter().any(|null| null == cell.trim_ascii())).unwrap_or("")
    }
}

impl Surveyed for CellRows {
    fn columns(&self) -> &Columns {
        &self.columns
    }

    fn visit(&self, chunk: &Chunk, visit: &mut dyn FnMut(u64, Cells<'_>) -> bool) {
        self.each_row(chunk, |number, _, record| {
            let Ok(record) = record else { return true };
            let cell = |column: usize| {
                self.unless_null(record.get(column).and_then(|cell| std::str::from_utf8(cell).ok()))
            };
            visit(number, &(0..self.columns.names.len()).map(cell).collect::<Vec<_>>())
        });
    }
}
