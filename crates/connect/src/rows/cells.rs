//! The rows of a CSV file or a sheet, as events.

use reprise_model::batch::EventBatch;
use reprise_model::names::quote;
use reprise_model::value::Value;
use reprise_model::{Error, Result, content};

use super::columns::Columns;
use crate::parser::{NOT_UTF8, Output};
use crate::read::split::{self, Fault};
use crate::read::{Chunk, Place};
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
        split::each_row(chunk, self.delimiter, |number, range, cells: Result<&[&str], _>| {
            output.row(Place { number, line: None }, range, |batch| {
                self.push(batch, cells.map_err(|fault| self.describe(fault))?, number)
            })
        });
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

    fn push(&self, batch: &mut EventBatch, cells: &[&str], line: u64) -> Result<()> {
        let names = &self.columns.names;
        if !(self.fewest_cells..=names.len()).contains(&cells.len()) {
            return Err(Error::invalid(format!(
                "the row has {} cells, and the header has {}",
                cells.len(),
                names.len()
            )));
        }
        if self.nulls.is_empty() && self.notations.is_empty() && cells.len() == names.len() {
            return self.push_plain(batch, cells, line);
        }
        let mut cells = self.filled(cells);
        let respell = |(column, notation): &(usize, numbers::Notation)| {
            Some((*column, notation.plain(cells[*column])?))
        };
        let respelled: Vec<(usize, String)> = self.notations.iter().filter_map(respell).collect();
        respelled.iter().for_each(|(column, plain)| cells[*column] = plain);
        self.push_plain(batch, &cells, line)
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
            |header, share| {
                let text = |column: &usize| {
                    if is_whole || share(Some(*column)) { cells[*column] } else { "" }
                };
                batch.push_cells(header, self.fields.iter().map(text))
            },
        )
    }

    /// One cell for each column, which is empty if the row has none or a word for nothing.
    fn filled<'a>(&self, cells: &[&'a str]) -> Vec<&'a str> {
        let is_value = |cell: &&str| !self.nulls.iter().any(|null| null == cell.trim_ascii());
        let cell = |column: usize| cells.get(column).copied().filter(is_value).unwrap_or("");
        (0..self.columns.names.len()).map(cell).collect()
    }
}

impl Surveyed for CellRows {
    fn columns(&self) -> &Columns {
        &self.columns
    }

    fn visit(&self, chunk: &Chunk, visit: &mut dyn FnMut(u64, Cells<'_>) -> bool) {
        split::each_row(chunk, self.delimiter, |number, _, cells: Result<&[&str], _>| {
            cells.map_or(true, |cells| visit(number, &self.filled(cells)))
        });
    }
}
