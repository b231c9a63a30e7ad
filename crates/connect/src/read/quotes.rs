//! This module finds the quoted cells of CSV text.
//!
//! A quote at the start of a cell opens it, as in RFC 4180. Exports also put blanks around the
//! quotes, and write `="00123"` so that a spreadsheet keeps the zeros. Those, and any quote in a
//! file with tabs, may just as well be text: many programs never quote such files. Such a quote is
//! text if it does not close its cell properly while its line has all its cells without it.

/// A layout says how a file's cells are written.
#[derive(Clone, Copy)]
pub struct Layout {
    pub delimiter: u8,
    /// A space follows every separator.
    pub is_padded: bool,
    pub columns: usize,
}

/// A quoted cell is known by the offsets of its two quotes.
#[derive(Clone, Copy)]
pub struct Quoted {
    pub open: u32,
    pub close: u32,
    pub has_doubled: bool,
    /// More of the cell follows its closing quote.
    pub is_stray: bool,
}

#[derive(Default)]
pub struct Quotes {
    pub cells: Vec<Quoted>,
    /// A cell opens at this quote, and does not end in the text so far.
    pub open: Option<usize>,
    /// Some cell has more than its quotes around it.
    pub are_unusual: bool,
}

enum Meaning {
    Text,
    Cell(Quoted),
    Undecided,
}

/// A scanner looks for quotes in the text that has been read so far.
pub struct QuoteScanner<'a> {
    pub bytes: &'a [u8],
    pub at_end: bool,
    pub layout: Layout,
}

impl QuoteScanner<'_> {
    pub fn quotes(&self) -> Quotes {
        let mut quotes = Quotes::default();
        let mut from = 0;
        while let Some(open) = self.next_quote(from) {
            from = open + 1;
            let Some(start) = self.cell_start(open) else { continue };
            match self.meaning(start, open) {
                Meaning::Text => {}
                Meaning::Cell(cell) => {
                    from = cell.close as usize + 1;
                    quotes.are_unusual |= start < open
                        || !self.ends_cell(from)
                        || (cell.has_doubled && self.bytes[open + 1] == b'=');
                    quotes.cells.push(cell);
                }
                Meaning::Undecided => {
                    quotes.open = Some(open);
                    break;
                }
            }
        }
        quotes
    }

    fn next_quote(&self, from: usize) -> Option<usize> {
        memchr::memchr(b'"', &self.bytes[from..]).map(|found| from + found)
    }

    fn is_blank(&self, byte: u8) -> bool {
        matches!(byte, b' ' | b'\t') && byte != self.layout.delimiter
    }

    fn ends_cell(&self, offset: usize) -> bool {
        let is_separator = |byte: &u8| [self.layout.delimiter, b'\n', b'\r'].contains(byte);
        self.bytes.get(offset).is_none_or(is_separator)
    }

    /// Returns where the cell starts, if only blanks and `=` stand before the quote in it.
    fn cell_start(&self, open: usize) -> Option<usize> {
        let before = &self.bytes[..open];
        let before = before.strip_suffix(b"=").unwrap_or(before);
        let blanks = before.iter().rev().take_while(|byte| self.is_blank(**byte)).count();
        let start = before.len() - blanks;
        (start == 0 || self.ends_cell(start - 1)).then_some(start)
    }

    fn closed(&self, open: usize) -> Option<Quoted> {
        let mut has_doubled = false;
        let mut close = self.next_quote(open + 1)?;
        while self.bytes.get(close + 1) == Some(&b'"') {
            has_doubled = true;
            close = self.next_quote(close + 2)?;
        }
        let blanks = self.bytes[close + 1..].iter().take_while(|byte| self.is_blank(**byte));
        let is_stray = !self.ends_cell(close + 1 + blanks.count());
        Some(Quoted { open: open as u32, close: close as u32, has_doubled, is_stray })
    }

    fn meaning(&self, start: usize, open: usize) -> Meaning {
        let closed = self.closed(open);
        let as_quote = closed.map_or(Meaning::Undecided, Meaning::Cell);
        let before = &self.bytes[start..open];
        let is_padding = self.layout.is_padded && before.iter().all(|byte| *byte == b' ');
        if self.layout.delimiter != b'\t' && (before.is_empty() || is_padding) {
            return as_quote;
        }
        let proper = closed.filter(|cell| !cell.is_stray);
        let inside = proper.map(|cell| &self.bytes[open..cell.close as usize]);
        let separates = |text: &[u8]| memchr::memchr3(self.layout.delimiter, b'\n', b'\r', text);
        if inside.is_some_and(|inside| separates(inside).is_none()) {
            return as_quote;
        }
        let line_start = memchr::memrchr2(b'\n', b'\r', &self.bytes[..open]).map_or(0, |at| at + 1);
        let Some(line) = self.line(line_start) else { return Meaning::Undecided };
        let line_end = line_start + line.len();
        let is_broken = proper.is_none() && (closed.is_some() || self.at_end);
        if !self.is_full(line) {
            // A formula such as `="a"&"b"` was never meant as a quoted cell.
            return if is_broken && !before.is_empty() { Meaning::Text } else { as_quote };
        } else if is_broken || proper.is_some_and(|cell| (cell.close as usize) < line_end) {
            return Meaning::Text;
        }
        // The cell may be the last of its row, and go on in the next line.
        let breaks = self.bytes[line_end..].iter().take_while(|byte| matches!(byte, b'\n' | b'\r'));
        match self.line(line_end + breaks.count()) {
            None => Meaning::Undecided,
            Some(next) if self.is_full(next) => Meaning::Text,
            Some(_) => as_quote,
        }
    }

    /// Returns the line that starts at an offset, if all of it has been read.
    fn line(&self, start: usize) -> Option<&[u8]> {
        let rest = &self.bytes[start..];
        let end = memchr::memchr2(b'\n', b'\r', rest).or(self.at_end.then_some(rest.len()))?;
        Some(&rest[..end])
    }

    /// Says whether a line has one cell for each column, if every separator in it counts.
    fn is_full(&self, line: &[u8]) -> bool {
        let Layout { delimiter, columns, .. } = self.layout;
        let cells = memchr::memchr_iter(delimiter, line).count() + 1;
        columns > 1 && (cells == columns || (cells == columns + 1 && line.ends_with(&[delimiter])))
    }
}
