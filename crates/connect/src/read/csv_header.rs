//! This module finds a CSV file's header and separator.
//!
//! The mapping names columns, so there is nothing to guess: the header is the first row that has
//! the most of them, under whichever separator gives it them. What lies above it is a title.
//! Where no row has any, the first of the widest rows is the one to show in a message. If that
//! row has a date above another date, it is data, and the file has no header.

use std::cmp::Ordering;
use std::collections::HashSet;

use reprise_model::names::quote;
use reprise_model::time_text::{TimeProblem, TimeReader};
use reprise_model::{Error, Result, Zone, limits};

use super::quotes::Layout;
use super::{FIRST_BYTES, NOT_UTF8};

const DELIMITERS: [u8; 4] = *b",;\t|";
pub const ROWS_SEARCHED: usize = 50;

/// Says whether a row of names has one of the columns that the mapping asks for.
pub type HeaderTest<'a> = Box<dyn Fn(&[String]) -> bool + 'a>;

pub struct CsvHeader {
    pub delimiter: u8,
    /// The names are trimmed. A column's name may be empty.
    pub names: Vec<String>,
    /// The header starts and ends at these offsets. They are equal if the file has none.
    pub start: usize,
    pub end: usize,
    /// A space follows every separator.
    pub is_padded: bool,
    /// The file has no header, and no flag has named its columns.
    pub is_made_up: bool,
}

impl CsvHeader {
    pub fn layout(&self) -> Layout {
        Layout { delimiter: self.delimiter, is_padded: self.is_padded, columns: self.names.len() }
    }
}

pub fn reader(bytes: &[u8], delimiter: u8) -> csv::Reader<&[u8]> {
    csv::ReaderBuilder::new()
        .delimiter(delimiter)
        .has_headers(false)
        .flexible(true)
        .from_reader(bytes)
}

/// `columns` are the names for a file that turns out to have no header.
pub fn find(
    start: &[u8],
    delimiter: Option<char>,
    wanted: &[HeaderTest<'_>],
    columns: &[String],
) -> Result<CsvHeader> {
    let delimiters = match delimiter {
        None => DELIMITERS.to_vec(),
        Some(given) if given.is_ascii() && !matches!(given, '"' | '\n' | '\r') => vec![given as u8],
        Some(given) => {
            return Err(Error::invalid(format!(
                "{} cannot separate cells. Give an ASCII character",
                quote(&given.to_string())
            )));
        }
    };
    let mut best: Option<((usize, usize), CsvHeader)> = None;
    for delimiter in delimiters {
        let mut reader = reader(start, delimiter);
        let mut record = csv::ByteRecord::new();
        for _ in 0..ROWS_SEARCHED {
            let row_start = reader.position().byte() as usize;
            if !reader.read_byte_record(&mut record).map_err(Error::invalid)? {
                break;
            }
            let is_padded =
                record.len() > 1 && record.iter().skip(1).all(|name| name.starts_with(b" "));
            let names: Vec<String> = record.iter().take(limits::FIELDS * 2).map(name).collect();
            let found = wanted.iter().filter(|is_among| is_among(&names)).count();
            let named = names.iter().filter(|name| !name.is_empty()).count();
            let is_complete = found > 0 && found == wanted.len();
            let end = reader.position().byte() as usize;
            let is_better = |((best, widest), other): &((usize, usize), CsvHeader)| {
                // A header may leave a column unnamed, and decimal commas look like separators,
                // so a row further down must be far wider.
                let is_wider = match end.cmp(&other.end) {
                    Ordering::Less if !is_complete => named + named / 2 >= *widest,
                    Ordering::Greater if !is_complete => named > widest + widest / 2,
                    _ => named > *widest,
                };
                found > *best || (found == *best && is_wider)
            };
            if best.as_ref().is_none_or(is_better) {
                let start = row_start;
                let is_made_up = false;
                let header = CsvHeader { delimiter, names, start, end, is_padded, is_made_up };
                best = Some(((found, named), header));
            }
            if is_complete {
                break;
            }
        }
    }
    let ((found, _), mut header) = best.ok_or_else(|| Error::invalid("the file is empty"))?;
    let first_row = first_dated_row(&header, start);
    if first_row.is_some() || (!columns.is_empty() && found < wanted.len().max(1)) {
        header.is_made_up = columns.is_empty();
        header.names = match columns {
            [] => (1..=header.names.len()).map(|number| format!("column_{number}")).collect(),
            _ => columns.iter().map(|name| name.trim().to_owned()).collect(),
        };
        header.start = first_row.unwrap_or(0);
        header.end = header.start;
    }
    check(&header, start)?;
    Ok(header)
}

/// Returns where the rows start, if the supposed header is one of them.
fn first_dated_row(header: &CsvHeader, start: &[u8]) -> Option<usize> {
    let has_date = |row: &csv::ByteRecord, column: usize| {
        row.get(column).is_some_and(|cell| is_date(&name(cell)))
    };
    let rows = |from: usize| {
        let rows = reader(&start[from..], header.delimiter).into_byte_records().flatten();
        rows.filter(|row| row.iter().any(|cell| !cell.trim_ascii().is_empty()))
    };
    let next = rows(header.end).next();
    let column = (0..header.names.len()).find(|column| {
        is_date(&header.names[*column]) && next.as_ref().is_none_or(|row| has_date(row, *column))
    })?;
    Some(rows(0).find(|row| has_date(row, column))?.position()?.byte() as usize)
}

/// A short number is also a count since 1970, but more likely a year or an amount.
fn is_date(text: &str) -> bool {
    match TimeReader::new(Zone::UTC, None).read(text) {
        Ok(_) => text.parse::<f64>().is_err() || text.len() >= 10,
        Err(problem) => matches!(problem, TimeProblem::DayOrMonth | TimeProblem::DateOrCount(_)),
    }
}

fn name(cell: &[u8]) -> String {
    let text = String::from_utf8_lossy(cell);
    let text = text.trim();
    // After a blank or `=`, the reader has not taken the quotes for quotes.
    let quoted = text.strip_prefix('=').unwrap_or(text).strip_prefix('"');
    let is_wrapped = !cell.starts_with(b"\"");
    let unquoted = quoted.and_then(|text| text.strip_suffix('"')).filter(|_| is_wrapped);
    unquoted.unwrap_or(text).trim().to_owned()
}

fn check(header: &CsvHeader, start: &[u8]) -> Result<()> {
    if header.names.iter().any(|name| name.contains(['\u{fffd}', '\0'])) {
        return Err(Error::invalid(NOT_UTF8).at("in the header"));
    }
    if header.names.len() > limits::FIELDS || header.end >= FIRST_BYTES.max(start.len()) {
        return Err(Error::invalid(format!(
            "the header is too large. A file may have {} columns",
            limits::FIELDS
        )));
    }
    check_names(&header.names)
}

pub fn check_names(names: &[String]) -> Result<()> {
    let mut seen = HashSet::new();
    for name in names.iter().filter(|name| !name.is_empty()) {
        if name.len() > limits::NAME_BYTES {
            return Err(Error::invalid(format!(
                "the column name {} is longer than {} bytes. Is a quote not closed?",
                quote(name),
                limits::NAME_BYTES
            )));
        } else if !seen.insert(name.to_lowercase()) {
            return Err(Error::invalid(format!(
                "the header has the column {} twice. Rename one",
                quote(name)
            )));
        }
    }
    Ok(())
}
