//! Finds credentials in a table such as CSV, where a value's name stands at the top of its column.
//!
//! The table may begin on any line, since it may have a title or be a part of a multipart body.

use std::ops::Range;

use super::names;
use crate::message::edit::spliced;

const SEPARATORS: &[u8] = b",;\t|";
/// A line with one of these is code or markup, and no header.
const NOT_IN_A_HEADER: &[u8] = b"{}<>=";

/// Gives `edit` each value with the name of its column, for which it may return another value.
pub fn edit(bytes: &[u8], mut edit: impl FnMut(&str, &str) -> Option<String>) -> Option<Vec<u8>> {
    let mut start = 0;
    let mut changes = Vec::new();
    while start < bytes.len() {
        let line = bytes[start..].split_inclusive(|byte| *byte == b'\n').next()?;
        start += line.len();
        let Some((separator, columns)) = header(line, &bytes[start..]) else { continue };
        // Two dashes begin the next part of a multipart body.
        while start < bytes.len() && !bytes[start..].starts_with(b"--") {
            let cells;
            (cells, start) = row(bytes, start, separator);
            for (name, cell) in columns.iter().zip(cells) {
                let value = String::from_utf8_lossy(&bytes[cell.clone()]).replace("\"\"", "\"");
                if let Some(new) = edit(name, &value) {
                    changes.push((cell, new));
                }
            }
        }
    }
    spliced(bytes, changes)
}

/// A line is a header if it names a credential, and the next row has as many cells.
fn header(line: &[u8], rest: &[u8]) -> Option<(u8, Vec<String>)> {
    if line.iter().any(|byte| NOT_IN_A_HEADER.contains(byte)) {
        return None;
    }
    let next = || &rest[rest.iter().take_while(|byte| b"\r\n".contains(byte)).count()..];
    SEPARATORS.iter().filter(|separator| line.contains(separator)).find_map(|&separator| {
        let name = |cell: Range<usize>| String::from_utf8_lossy(&line[cell]).into_owned();
        let columns: Vec<String> = row(line, 0, separator).0.into_iter().map(name).collect();
        let has_credential = columns.iter().any(|name| names::is_credential(name, "", false));
        let is_header = has_credential && row(next(), 0, separator).0.len() == columns.len();
        is_header.then_some((separator, columns))
    })
}

/// Gives the cells of the row at `start` without their quotes, and where the next row starts.
fn row(bytes: &[u8], mut start: usize, separator: u8) -> (Vec<Range<usize>>, usize) {
    let mut cells = Vec::new();
    loop {
        let mut end = start;
        let mut is_quoted = false;
        let has_quotes = bytes.get(start) == Some(&b'"');
        while bytes.get(end).is_some_and(|it| is_quoted || ![separator, b'\n'].contains(it)) {
            is_quoted ^= has_quotes && bytes[end] == b'"';
            end += 1;
        }
        cells.push(match bytes[start..end].strip_suffix(b"\r").unwrap_or(&bytes[start..end]) {
            [b'"', inner @ .., b'"'] => start + 1..start + 1 + inner.len(),
            cell => start..start + cell.len(),
        });
        start = end + 1;
        if bytes.get(end) != Some(&separator) {
            return (cells, start);
        }
    }
}
