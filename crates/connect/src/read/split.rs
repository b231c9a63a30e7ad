//! Splits a chunk of CSV into rows and cells.

use std::ops::Range;

use csv::ByteRecord;

use super::{Chunk, csv_header};

/// Why a row has no cells.
pub enum Fault {
    StrayQuote,
    /// With the column.
    NotUtf8(usize),
}

/// Gets a row's line, its place in the chunk and its cells, and says whether to go on.
pub trait Visit: FnMut(u64, Range<usize>, Result<&[&str], Fault>) -> bool {}

impl<F: FnMut(u64, Range<usize>, Result<&[&str], Fault>) -> bool> Visit for F {}

/// Visits the rows that are not blank.
pub fn each_row(chunk: &Chunk, delimiter: u8, mut visit: impl Visit) {
    let visit = |line: u64, range: Range<usize>, cells: Result<&[&str], Fault>| {
        let is_blank = |cells: &&[&str]| cells.iter().all(|cell| cell.trim_ascii().is_empty());
        cells.as_ref().is_ok_and(is_blank) || visit(line, range, cells)
    };
    match std::str::from_utf8(&chunk.bytes) {
        // Without quotes every separator separates, which is three times as quick to find.
        Ok(text) if memchr::memchr(b'"', &chunk.bytes).is_none() => {
            without_quotes(chunk, text, delimiter, visit)
        }
        _ => with_quotes(chunk, delimiter, visit),
    }
}

fn without_quotes(chunk: &Chunk, text: &str, delimiter: u8, mut visit: impl Visit) {
    let (mut cells, mut line, mut row_start, mut start) = (Vec::new(), chunk.first_line, 0, 0);
    for end in memchr::memchr3_iter(delimiter, b'\n', b'\r', text.as_bytes()).chain([text.len()]) {
        cells.push(&text[start..end]);
        start = end + 1;
        let separator = text.as_bytes().get(end).copied();
        if separator != Some(delimiter) {
            if !visit(line, row_start..end, Ok(&cells)) {
                return;
            }
            cells.clear();
            (row_start, line) = (start, line + u64::from(separator == Some(chunk.line_break)));
        }
    }
}

fn with_quotes(chunk: &Chunk, delimiter: u8, mut visit: impl Visit) {
    let (mut reader, mut record) = (csv_header::reader(&chunk.bytes, delimiter), ByteRecord::new());
    let (mut line, mut start, mut end) = (chunk.first_line, 0, 0);
    let mut stray_quotes = chunk.stray_quotes.iter().peekable();
    // A flexible reader of bytes in memory has no way to fail.
    while reader.read_byte_record(&mut record).unwrap_or(false) {
        let breaks = chunk.bytes[end..].iter().take_while(|byte| matches!(byte, b'\r' | b'\n'));
        let passed = std::mem::replace(&mut start, end + breaks.count())..start;
        line += memchr::memchr_iter(chunk.line_break, &chunk.bytes[passed]).count() as u64;
        end = reader.position().byte() as usize;
        let cells = match std::iter::from_fn(|| stray_quotes.next_if(|at| **at < end)).count() {
            0 => texts(&record),
            _ => Err(Fault::StrayQuote),
        };
        let goes_on = match cells {
            Ok(cells) => visit(line, start..end, Ok(&cells)),
            Err(fault) => visit(line, start..end, Err(fault)),
        };
        if !goes_on {
            return;
        }
    }
}

fn texts(record: &ByteRecord) -> Result<Vec<&str>, Fault> {
    let whole = std::str::from_utf8(record.as_slice()).ok();
    let mut cells = Vec::with_capacity(record.len());
    for (column, bytes) in record.iter().enumerate() {
        let cell = whole.and_then(|whole| whole.get(record.range(column)?));
        cells.push(cell.or_else(|| std::str::from_utf8(bytes).ok()).ok_or(Fault::NotUtf8(column))?);
    }
    Ok(cells)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_ways_agree_on_every_short_text_without_quotes() {
        const PIECES: [&str; 5] = ["é", ",", "\n", "\r", " "];
        for (number, line_break) in (0..5usize.pow(6)).zip(b"\n\r".iter().cycle()) {
            let text: String = (0..6).map(|place| PIECES[number / 5usize.pow(place) % 5]).collect();
            let chunk =
                Chunk { bytes: text.clone().into(), line_break: *line_break, ..Chunk::default() };
            let (mut quick, mut careful) = (Vec::new(), Vec::new());
            let note =
                |rows: &mut Vec<_>, line: u64, start: usize, cells: Result<&[&str], Fault>| {
                    let cells = cells.ok().unwrap().join("|");
                    rows.extend((!cells.is_empty()).then_some((line, start, cells)));
                    true
                };
            without_quotes(
                &chunk,
                &text,
                b',',
                |line, range: Range<usize>, cells: Result<&[&str], _>| {
                    note(&mut quick, line, range.start, cells)
                },
            );
            with_quotes(&chunk, b',', |line, range: Range<usize>, cells: Result<&[&str], _>| {
                note(&mut careful, line, range.start, cells)
            });
            assert_eq!(quick, careful, "{text:?}");
        }
    }
}
