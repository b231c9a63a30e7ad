//! A mapping turns the rows of a CSV file or a sheet into events. Their cells become fields, and
//! the events have no other payload.

use reprise_model::batch::EventBatch;
use reprise_model::names::quote;
use reprise_model::value::Value;
use reprise_model::{Error, Result, content};

use super::columns::Columns;
use super::footer::Footer;
use super::{Cells, MappedRows};
use crate::read::quotes::Layout;
use crate::read::split::{self, Fault};
use crate::read::{Chunk, NOT_UTF8, csv_header};
use crate::spelling::Spelling;

pub struct CellRows {
    pub columns: Columns,
    /// The columns of numbers are spelled so.
    pub spellings: Vec<Spelling>,
    /// The first release read those columns so, if it has imported files of this entity type.
    pub former_spellings: Option<Vec<Spelling>>,
    pub layout: Layout,
    nulls: Vec<String>,
    /// These columns become fields. Those with a name come first.
    fields: Vec<usize>,
    named_fields: usize,
    /// A row may leave out columns at the end that have no name.
    fewest_cells: usize,
    /// The file's rows end with this many more separators than the header.
    trailing_separators: usize,
    name_seeds: Vec<u64>,
}

impl CellRows {
    pub fn new(mut columns: Columns, layout: Layout, nulls: &[String], is_sheet: bool) -> Self {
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
            spellings: Vec::new(),
            former_spellings: None,
            layout,
            nulls: nulls.iter().map(|null| null.trim().to_owned()).collect(),
            named_fields: named.len(),
            fields: [named, unnamed].concat(),
            // A sheet's rows end with their last value.
            fewest_cells: if is_sheet { 0 } else { fewest_cells },
            trailing_separators: 0,
            name_seeds: columns.names.iter().map(|name| content::cell_name(name)).collect(),
            columns,
        }
    }

    pub fn footer(&self) -> Footer {
        Footer {
            layout: self.layout,
            time: self.columns.time_inputs(),
            entity_id: self.columns.entity_id_inputs(),
            fewest_cells: self.fewest_cells,
        }
    }

    /// Most rows must end alike. A single row with a cell too many has an unquoted separator in it.
    pub fn learn_row_ends(&mut self, chunk: &Chunk) {
        const SAMPLED_ROWS: usize = 100;
        let mut counts = Vec::new();
        split::each_row(chunk, self.layout, |_, _, cells: Result<&[&str], _>| {
            let beyond = cells.ok().and_then(|cells| cells.get(self.columns.names.len()..));
            counts.push(beyond.filter(|cells| are_blank(cells)).map_or(0, <[_]>::len));
            counts.len() < SAMPLED_ROWS
        });
        counts.sort_unstable();
        self.trailing_separators =
            counts.get(counts.len().saturating_sub(1) / 2).copied().unwrap_or(0);
    }

    pub fn empty_batch(&self) -> EventBatch {
        EventBatch::with_columns(
            self.fields.iter().map(|column| self.columns.names[*column].clone()).collect(),
            self.named_fields,
        )
    }

    /// Adds the events of one row of `chunk`, with their former readings. `written` is its text.
    #[inline]
    pub fn push_row(
        &self,
        batch: &mut EventBatch,
        chunk: &Chunk,
        written: &[u8],
        cells: Result<&[&str], Fault>,
        line: u64,
    ) -> Result<()> {
        let cells = cells.map_err(|fault| self.describe(fault))?;
        let first = batch.len();
        let is_respelled = self.push(batch, cells, &self.spellings, line)?;
        let Some(spellings) = &self.former_spellings else { return Ok(()) };
        if chunk.quotes.are_unusual && !self.layout.is_padded {
            batch.add_formers(first, |batch| self.push_strictly(batch, written, spellings));
        } else if is_respelled {
            batch.add_formers(first, |batch| self.push(batch, cells, spellings, line).map(drop));
        }
        Ok(())
    }

    /// Reads a row as the first release did, for which a quote opened a cell only at its very
    /// start.
    fn push_strictly(
        &self,
        batch: &mut EventBatch,
        row: &[u8],
        spellings: &[Spelling],
    ) -> Result<()> {
        let mut record = csv::StringRecord::new();
        let mut reader = csv_header::reader(row, self.layout.delimiter);
        reader.read_record(&mut record).map_err(Error::invalid)?;
        self.push(batch, &record.iter().collect::<Vec<_>>(), spellings, 0).map(drop)
    }

    fn describe(&self, fault: Fault) -> Error {
        match fault {
            Fault::StrayQuote => Error::invalid(
                "a quoted cell goes on after its closing quote. A quote inside quotes is written twice, as in \"5\"\" disk\"",
            ),
            Fault::NotUtf8(column) => match self.columns.names.get(column) {
                Some(name) => Error::invalid(NOT_UTF8).at(format!("column {}", quote(name))),
                None => Error::invalid(NOT_UTF8),
            },
        }
    }

    /// Returns whether a number had to be respelled.
    fn push(
        &self,
        batch: &mut EventBatch,
        cells: &[&str],
        spellings: &[Spelling],
        line: u64,
    ) -> Result<bool> {
        let columns = self.columns.names.len();
        let (own, beyond) = cells.split_at(cells.len().min(columns));
        if own.len() < self.fewest_cells
            || beyond.len() > self.trailing_separators
            || !are_blank(beyond)
        {
            return Err(Error::invalid(format!(
                "the row has {} cells, and the header has {columns}",
                cells.len()
            )));
        }
        let is_plain = |spelling: &Spelling| spelling.is_plain(own[spelling.column]);
        if self.nulls.is_empty() && own.len() == columns && spellings.iter().all(is_plain) {
            return self.push_plain(batch, own, line).map(|()| false);
        }
        let mut cells = self.filled(own);
        let respell = |it: &Spelling| Some((it.column, it.plain(cells[it.column])?));
        let respelled: Vec<(usize, String)> = spellings.iter().filter_map(respell).collect();
        for (column, plain) in &respelled {
            cells[*column] = plain;
        }
        self.push_plain(batch, &cells, line).map(|()| !respelled.is_empty())
    }

    /// There is a cell for each column, with its number spelled plainly.
    fn push_plain(&self, batch: &mut EventBatch, cells: &[&str], line: u64) -> Result<()> {
        let values = || {
            let columns = (0..cells.len())
                .filter(|column| !self.columns.is_time(*column) && !cells[*column].is_empty());
            Ok(columns
                .map(|column| {
                    content::named(self.name_seeds[column], &Value::of_cell(cells[column]))
                })
                .fold(0, u128::wrapping_add))
        };
        let is_whole = !self.columns.has_several_events();
        self.columns.with_headers(
            line,
            |column| cells[column],
            values,
            #[inline(always)]
            |header, belongs| {
                let text = |column: &usize| {
                    if is_whole || belongs(Some(*column)) { cells[*column] } else { "" }
                };
                batch.push_cells(header, self.fields.iter().map(text))
            },
        )
    }

    /// Returns one cell for each column. It is empty if the row has none, or a word for nothing.
    fn filled<'a>(&self, cells: &[&'a str]) -> Vec<&'a str> {
        let is_value = |cell: &&str| !self.nulls.iter().any(|null| null == cell.trim_ascii());
        let cell = |column: usize| cells.get(column).copied().filter(is_value).unwrap_or("");
        (0..self.columns.names.len()).map(cell).collect()
    }
}

fn are_blank(cells: &[&str]) -> bool {
    cells.iter().all(|cell| cell.trim_ascii().is_empty())
}

impl MappedRows for CellRows {
    fn columns(&self) -> &Columns {
        &self.columns
    }

    fn visit(&self, chunk: &Chunk, visit: &mut dyn FnMut(u64, Cells<'_>) -> bool) {
        split::each_row(chunk, self.layout, |number, _, cells: Result<&[&str], _>| {
            cells.map_or(true, |cells| visit(number, &self.filled(cells)))
        });
    }
}
