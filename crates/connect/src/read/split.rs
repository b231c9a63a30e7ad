//! This module splits a chunk of CSV into rows and cells. The quotes have been found already, so it
//! looks only for separators.

use std::ops::Range;

use super::Chunk;
use super::quotes::{Layout, Quoted};

/// A fault says why a row cannot be split into cells.
pub enum Fault {
    StrayQuote,
    /// The cell in this column is not UTF-8.
    NotUtf8(usize),
}

/// Gets a row's line, its place in the chunk and its cells, and says whether to go on.
pub trait Visit: FnMut(u64, Range<usize>, Result<&[&str], Fault>) -> bool {}

impl<F: FnMut(u64, Range<usize>, Result<&[&str], Fault>) -> bool> Visit for F {}

/// Visits the rows that are not blank.
pub fn each_row(chunk: &Chunk, layout: Layout, mut visit: impl Visit) {
    let bytes = &chunk.bytes[..];
    let whole = std::str::from_utf8(bytes).ok();
    let text = |range: Range<usize>| match whole {
        Some(whole) => Some(&whole[range]),
        None => std::str::from_utf8(&bytes[range]).ok(),
    };
    let inside = |cell: &Quoted| text(cell.open as usize + 1..cell.close as usize);
    let doubled = chunk.quotes.cells.iter().filter(|cell| cell.has_doubled);
    let unescaped: Vec<Option<String>> = doubled.map(|cell| inside(cell).map(unescape)).collect();
    let mut unescaped = unescaped.iter();
    let mut quoted = &chunk.quotes.cells[..];
    let mut cells = Vec::new();
    let mut fault = None;
    let mut row_line = chunk.first_line;
    let mut line = chunk.first_line;
    let mut row_start = 0;
    let mut start = 0;
    for end in Separators::new(bytes, layout.delimiter) {
        let separator = bytes.get(end).copied();
        line += u64::from(separator == Some(chunk.line_break));
        let cell = match quoted {
            [cell, rest @ ..] if (cell.open as usize) < end => {
                if end < cell.close as usize {
                    continue;
                } else if cell.is_stray {
                    fault = Some(Fault::StrayQuote);
                }
                quoted = rest;
                match cell.has_doubled {
                    true => unescaped.next().and_then(Option::as_deref),
                    false => inside(cell),
                }
            }
            _ if layout.is_padded => text(start..end).map(|cell| cell.trim_start_matches(' ')),
            _ => text(start..end),
        };
        if cell.is_none() {
            fault.get_or_insert(Fault::NotUtf8(cells.len()));
        }
        cells.push(cell.unwrap_or_default());
        start = end + 1;
        if separator == Some(layout.delimiter) {
            continue;
        }
        let is_blank = fault.is_none() && cells.iter().all(|cell| cell.trim_ascii().is_empty());
        if !is_blank && !visit(row_line, row_start..end, fault.take().map_or(Ok(&cells), Err)) {
            return;
        }
        cells.clear();
        row_start = start;
        row_line = line;
    }
}

/// Separators are looked for in this many bytes at once, one for each bit of a word.
const BLOCK: usize = 64;

/// Gives the offsets of all delimiters and line breaks, and then the end of the text.
///
/// Cells are too short for a search each. So 64 bytes are compared at once, into the bits of a number.
struct Separators<'a> {
    bytes: &'a [u8],
    delimiter: u8,
    /// The bits of `found` are for the block that ends here.
    end: usize,
    found: u64,
}

impl<'a> Separators<'a> {
    fn new(bytes: &'a [u8], delimiter: u8) -> Self {
        Self { bytes, delimiter, end: 0, found: 0 }
    }

    #[inline(never)]
    fn in_block(&self, block: &[u8; BLOCK]) -> u64 {
        let mut flags = [0u8; BLOCK];
        for (flag, byte) in flags.iter_mut().zip(block) {
            *flag = u8::from(*byte == self.delimiter)
                | u8::from(*byte == b'\n')
                | u8::from(*byte == b'\r');
        }
        // The product gathers the lowest bits of eight bytes in its top byte.
        let gather =
            |word: &[u8; 8]| u64::from_le_bytes(*word).wrapping_mul(0x0102_0408_1020_4080) >> 56;
        flags.as_chunks().0.iter().rev().fold(0, |found, word| found << 8 | gather(word))
    }
}

impl Iterator for Separators<'_> {
    type Item = usize;

    #[inline(always)]
    fn next(&mut self) -> Option<usize> {
        while self.found == 0 {
            let rest = self.bytes.get(self.end..)?;
            self.found = match rest.first_chunk() {
                Some(block) => self.in_block(block),
                None => {
                    let mut last = [b'\n'; BLOCK];
                    last[..rest.len()].copy_from_slice(rest);
                    self.in_block(&last) & (u64::MAX >> (BLOCK - 1 - rest.len()))
                }
            };
            self.end += BLOCK;
        }
        let offset = self.end - BLOCK + self.found.trailing_zeros() as usize;
        self.found &= self.found - 1;
        Some(offset)
    }
}

/// Undoubles the quotes in a cell. It also unwraps the formula `="00123"`, which a careful writer
/// has put in quotes.
fn unescape(inside: &str) -> String {
    let text = inside.replace("\"\"", "\"");
    let constant = text.strip_prefix("=\"").and_then(|rest| rest.strip_suffix('"'));
    constant.filter(|constant| !constant.contains('"')).map_or_else(|| text.clone(), str::to_owned)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::read::csv_header;
    use crate::read::quotes::QuoteScanner;

    #[test]
    fn separators_are_found_across_blocks_and_at_the_end() {
        let text = "a,bc\r\n,def;".repeat(20);
        for length in 0..text.len() {
            let bytes = &text.as_bytes()[..length];
            let expected = memchr::memchr3_iter(b',', b'\n', b'\r', bytes).chain([length]);
            assert!(Separators::new(bytes, b',').eq(expected), "{length}");
        }
    }

    #[test]
    fn every_short_text_that_is_proper_csv_splits_as_the_csv_crate_splits_it() {
        const PIECES: [&str; 5] = ["é", ",", "\n", "\r", "\""];
        let layout = Layout { delimiter: b',', is_padded: false, columns: 2 };
        let mut compared = 0;
        for number in 0..5usize.pow(6) {
            let text: String = (0..6).map(|place| PIECES[number / 5usize.pow(place) % 5]).collect();
            let quotes = QuoteScanner { bytes: text.as_bytes(), at_end: true, layout }.quotes();
            if quotes.open.is_some() || quotes.cells.iter().any(|cell| cell.is_stray) {
                continue;
            }
            let chunk = Chunk { bytes: text.clone().into(), quotes, ..Chunk::default() };
            let mut rows = Vec::new();
            each_row(&chunk, layout, |_, _, cells: Result<&[&str], Fault>| {
                rows.push(cells.ok().unwrap().join("|"));
                true
            });
            let records = csv_header::reader(text.as_bytes(), b',').into_records().flatten();
            let filled = records.filter(|row| row.iter().any(|cell| !cell.trim().is_empty()));
            let expected: Vec<String> =
                filled.map(|row| row.iter().collect::<Vec<_>>().join("|")).collect();
            assert_eq!(rows, expected, "{text:?}");
            compared += 1;
        }
        assert!(compared > 5000);
    }
}
