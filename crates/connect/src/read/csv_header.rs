//! Finds a CSV file's header and separator.
//!
//! The mapping names columns, so there is nothing to guess: the header is the first row that has
//! the most of them, under whichever separator gives it them. What lies above it is a title.
//! Where no row has any, the first of the widest rows is the one to show in a message.

use std::cmp::Ordering;
use std::collections::HashSet;

use reprise_model::names::quote;
use reprise_model::{Error, Result, limits};

use super::FIRST_BYTES;
use crate::parser::NOT_UTF8;
use crate::rows::wanted::Wanted;

const DELIMITERS: [u8; 4] = *b",;\t|";
const ROWS_SEARCHED: usize = 50;

pub struct CsvHeader {
    pub delimiter: u8,
    /// Trimmed. A column may have none.
    pub names: Vec<String>,
    /// The offset after it.
    pub end: usize,
    /// A space follows every separator.
    pub is_padded: bool,
}

pub fn reader(bytes: &[u8], delimiter: u8) -> csv::Reader<&[u8]> {
    csv::ReaderBuilder::new()
        .delimiter(delimiter)
        .has_headers(false)
        .flexible(true)
        .from_reader(bytes)
}

pub fn find(start: &[u8], delimiter: Option<char>, wanted: &[Wanted]) -> Result<CsvHeader> {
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
    let wanted: Vec<&Wanted> = wanted.iter().filter(|wanted| !wanted.is_constant()).collect();
    let mut best: Option<((usize, usize), CsvHeader)> = None;
    for delimiter in delimiters {
        let mut reader = reader(start, delimiter);
        let mut record = csv::ByteRecord::new();
        for _ in 0..ROWS_SEARCHED {
            if !reader.read_byte_record(&mut record).map_err(Error::invalid)? {
                break;
            }
            let is_padded =
                record.len() > 1 && record.iter().skip(1).all(|name| name.starts_with(b" "));
            let names: Vec<String> = record.iter().take(limits::FIELDS * 2).map(name).collect();
            let found = wanted.iter().filter(|wanted| wanted.is_among(&names)).count();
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
                best = Some(((found, named), CsvHeader { delimiter, names, end, is_padded }));
            }
            if is_complete {
                break;
            }
        }
    }
    let (_, header) = best.ok_or_else(|| Error::invalid("the file is empty"))?;
    check(&header, start)?;
    Ok(header)
}

fn name(cell: &[u8]) -> String {
    let text = String::from_utf8_lossy(cell);
    // After a space, the reader has not taken the quotes for quotes.
    let unquoted = text.strip_prefix(" \"").and_then(|text| text.trim_end().strip_suffix('"'));
    unquoted.unwrap_or(&text).trim().to_owned()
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
