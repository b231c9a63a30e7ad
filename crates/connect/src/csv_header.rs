//! Finds a CSV file's header and separator.
//!
//! The mapping names columns, so there is nothing to guess: the header is the first row that has
//! the most of them, under whichever separator gives it them. What lies above it is a title.

use std::collections::HashSet;

use reprise_model::names::quote;
use reprise_model::{Error, Result, limits};

use crate::Mapping;
use crate::parser::NOT_UTF8;

const DELIMITERS: [u8; 4] = *b",;\t|";
const ROWS_SEARCHED: usize = 50;

pub struct CsvHeader {
    pub delimiter: u8,
    /// Trimmed. A column may have none.
    pub names: Vec<String>,
    /// The offset after it.
    pub end: usize,
}

pub fn reader(bytes: &[u8], delimiter: u8) -> csv::Reader<&[u8]> {
    csv::ReaderBuilder::new()
        .delimiter(delimiter)
        .has_headers(false)
        .flexible(true)
        .from_reader(bytes)
}

pub fn find(start: &[u8], mapping: &Mapping) -> Result<CsvHeader> {
    let delimiters = match mapping.delimiter {
        None => DELIMITERS.to_vec(),
        Some(given) if given.is_ascii() && !matches!(given, '"' | '\n' | '\r') => vec![given as u8],
        Some(given) => {
            return Err(Error::invalid(format!(
                "{} cannot separate cells. Give an ASCII character",
                quote(&given.to_string())
            )));
        }
    };
    let wanted: HashSet<String> =
        mapping.columns().map(|(_, column)| column.to_lowercase()).collect();
    let mut best: Option<((usize, usize), CsvHeader)> = None;
    for delimiter in delimiters {
        let mut reader = reader(start, delimiter);
        let mut record = csv::ByteRecord::new();
        for _ in 0..ROWS_SEARCHED {
            if !reader.read_byte_record(&mut record).map_err(Error::invalid)? {
                break;
            }
            let names: Vec<String> = record
                .iter()
                .take(limits::FIELDS * 2)
                .map(|name| String::from_utf8_lossy(name).trim().to_owned())
                .collect();
            let found = names
                .iter()
                .map(|name| name.to_lowercase())
                .filter(|name| wanted.contains(name))
                .collect::<HashSet<_>>()
                .len();
            let named = names.iter().filter(|name| !name.is_empty()).count();
            let is_complete = found > 0 && found == wanted.len();
            // Without a match, the first row with several cells is the one to show in a message.
            let score = (found, if is_complete { named } else { named.min(2) });
            if best.as_ref().is_none_or(|(best, _)| score > *best) {
                best = Some((
                    score,
                    CsvHeader { delimiter, names, end: reader.position().byte() as usize },
                ));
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

fn check(header: &CsvHeader, start: &[u8]) -> Result<()> {
    if header.names.iter().any(|name| name.contains(['\u{fffd}', '\0'])) {
        return Err(Error::invalid(NOT_UTF8).at("in the header"));
    }
    if header.names.len() > limits::FIELDS
        || header.end >= crate::chunks::FIRST_BYTES.max(start.len())
    {
        return Err(Error::invalid(format!(
            "the header is too large. A file may have {} columns",
            limits::FIELDS
        )));
    }
    let mut seen = HashSet::new();
    for name in header.names.iter().filter(|name| !name.is_empty()) {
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
