//! This module opens CSV files and sheets. It finds the table among the lines around it, and how
//! its cells are spelled.

use reprise_model::fields::Kind;
use reprise_model::{Error, Result};

use super::{InputFile, Opener};
use crate::outline::Outline;
use crate::parser::Rows;
use crate::read::csv_header;
use crate::read::lines::Lines;
use crate::read::unpack::FileFormat;
use crate::rows::cells::CellRows;
use crate::rows::footer;
use crate::rows::wanted::Wanted;
use crate::survey::Settled;
use crate::survey::numbers::{Column, Numbers, TableKind};

impl Opener<'_> {
    pub(super) fn cells(mut self, lines: Lines) -> Result<InputFile> {
        let is_sheet = self.format == FileFormat::Workbook;
        let own =
            [if is_sheet { "--sheet" } else { "--delimiter" }, "--null", "--decimal", "--columns"];
        self.allow(self.format.name(), &own, true)?;
        let delimiter = if is_sheet { Some(',') } else { self.mapping.delimiter };
        let header = csv_header::find(
            &lines.buffer,
            delimiter,
            &Wanted::header_tests(&self.wanted),
            &self.mapping.columns,
        )?;
        let outline = || Outline::of_csv(&header, &lines.buffer);
        if header.is_made_up {
            let Self { request, mapping, .. } = &self;
            return Err(outline().into_error(request.name, request.entity_type, mapping));
        }
        let columns = self.columns(header.names.clone(), outline)?;
        let table_kind = match header.delimiter {
            _ if is_sheet => TableKind::Sheet,
            b',' => TableKind::Commas,
            _ => TableKind::OtherSeparator,
        };
        let fields = (0..columns.names.len())
            .filter(|column| columns.mapped().all(|mapped| mapped != *column));
        let fields = fields.map(|column| self.surveyed(column, &columns.names[column]));
        let decimal = self.mapping.decimal.as_deref().map(str::parse).transpose()?;
        let numbers = Numbers::new(fields.collect(), decimal, table_kind);
        let above = footer::left_out("above", header.delimiter, lines.before(header.start));
        let mut rows = CellRows::new(columns, header.layout(), &self.mapping.null, is_sheet);
        let footer = rows.footer();
        let mut chunks = lines.into_csv(&header).map(move |chunk| {
            let mut chunk = chunk?;
            if chunk.is_last {
                footer.trim(&mut chunk);
            }
            Ok::<_, Error>(chunk)
        });
        let first = chunks.next().transpose()?;
        if let Some(first) = &first {
            rows.learn_row_ends(first);
        }
        let chunks = Box::new(first.map(Ok).into_iter().chain(chunks));
        let Settled { order, spellings, chunks } = self.settle(&rows, chunks, numbers)?;
        for spelling in &spellings.current {
            if let Some(currency) = &spelling.currency {
                let name = rows.columns.names[spelling.column].to_lowercase();
                self.mapping.learned.currencies.insert(name, currency.clone());
            }
        }
        rows.columns.times.order = order;
        rows.spellings = spellings.current;
        rows.former_spellings = Some(spellings.former).filter(|_| self.has_formers());
        let warnings = above.into_iter().chain(rows.columns.warnings()).collect();
        let may_overlap = rows.columns.may_overlap();
        let source = self.source(chunks, Rows::Cells(Box::new(rows)));
        Ok(InputFile { is_mapped: true, may_overlap, warnings, ..source })
    }

    /// Starts a column's survey with what earlier files have settled about its amounts.
    fn surveyed(&self, column: usize, name: &str) -> Column {
        let name = name.to_lowercase();
        let field = self.request.fields.iter().find(|(field, _)| field.to_lowercase() == name);
        let is_text = field.is_some_and(|(_, kind)| *kind == Kind::Text);
        // The erasure of a mistaken import takes its fields back, and so their currencies.
        let currency = field.and(self.mapping.learned.currencies.get(&name));
        Column::new(column, is_text, currency.cloned())
    }
}
