//! Exports often have lines below their table that sum it up, such as `Total,,19.75` or `共 2 笔记录`.
//! Those lines are left out with a warning.
//!
//! A last row that is merely damaged must stay an error. So a line counts as a summary only if it
//! has no time, and shows in some other way that it is no row.

use std::ops::Range;

use reprise_model::names::quote;

use crate::read::lines::TAIL_BYTES;
use crate::read::quotes::Layout;
use crate::read::{Chunk, split};

const LABELS: [&str; 27] = [
    "total",
    "totals",
    "grand total",
    "subtotal",
    "sum",
    "count",
    "balance",
    "closing balance",
    "ending balance",
    "summary",
    "end of",
    "exported",
    "generated",
    "printed",
    "gesamt",
    "summe",
    "saldo",
    "totale",
    "合计",
    "合計",
    "总计",
    "總計",
    "小计",
    "汇总",
    "共",
    "导出",
    "합계",
];

pub struct Footer {
    pub layout: Layout,
    /// The time is made from these columns of the file. There are none if it is given for all rows.
    pub time: Vec<usize>,
    pub entity_id: Vec<usize>,
    pub fewest_cells: usize,
}

impl Footer {
    /// Takes the summary lines from the end of a file's last chunk, and notes them there.
    pub fn trim(&self, chunk: &mut Chunk) {
        let mut summary: Vec<(u64, Range<usize>)> = Vec::new();
        let tail = chunk.bytes.len().saturating_sub(TAIL_BYTES);
        let mut last_line = chunk.first_line;
        split::each_row(chunk, self.layout, |line, range, cells: Result<&[&str], _>| {
            let is_apart = !summary.is_empty() || line > last_line + 1;
            last_line = line;
            if range.start >= tail && cells.is_ok_and(|cells| self.is_summary(cells, is_apart)) {
                summary.push((line, range));
            } else {
                summary.clear();
            }
            true
        });
        let Some((_, first)) = summary.first() else { return };
        let lines = summary.iter().map(|(line, range)| (*line, &chunk.bytes[range.clone()]));
        chunk.warnings.extend(left_out("below", self.layout.delimiter, lines));
        chunk.bytes.truncate(first.start);
        chunk.quotes.cells.retain(|cell| (cell.open as usize) < first.start);
    }

    /// `is_apart` says that an empty line or another summary comes just before it.
    fn is_summary(&self, cells: &[&str], is_apart: bool) -> bool {
        let cell = |column: &usize| cells.get(*column).map_or("", |cell| cell.trim());
        let mut filled = cells.iter().map(|cell| cell.trim()).filter(|cell| !cell.is_empty());
        let first = filled.next().unwrap_or_default().to_lowercase();
        let is_alone = filled.next().is_none();
        let is_short = cells.len() < self.fewest_cells;
        let is_label = LABELS.contains(&first.trim_end_matches([':', '：']).trim_end());
        let goes_on = |rest: &str| rest.starts_with(|next: char| next.is_ascii_alphabetic());
        let is_labelled = first.ends_with([':', '：'])
            || LABELS.iter().any(|label| first.strip_prefix(label).is_some_and(|it| !goes_on(it)));
        let is_remark = is_alone
            && !is_time(&first)
            && (first.contains([' ', ':', '：']) || !first.starts_with(char::is_alphanumeric));
        let is_anonymous = self.entity_id.iter().chain(&self.time).all(|it| cell(it).is_empty());
        if is_short && (is_labelled || is_remark) {
            true
        } else if self.time.is_empty() {
            is_label || (is_short && is_apart)
        } else if self.time.iter().map(cell).any(|text| is_time(text) && !is_alone) {
            false
        } else {
            is_labelled || is_remark || is_anonymous || (is_short && is_apart)
        }
    }
}

/// Says whether a cell may be meant as a time, even a wrong one.
fn is_time(text: &str) -> bool {
    let digits = text.bytes().filter(u8::is_ascii_digit).count();
    let parts = text.split(|it: char| !it.is_ascii_alphanumeric()).filter(|it| !it.is_empty());
    text.starts_with(|it: char| it.is_ascii_digit()) && digits >= 8
        || (digits >= 3 && parts.count() >= 3 && text.len() <= 40 && !text.contains('：'))
}

/// Writes a warning that names the lines `above` or `below` the table, if any has text.
pub fn left_out<'a>(
    side: &str,
    delimiter: u8,
    lines: impl Iterator<Item = (u64, &'a [u8])>,
) -> Option<String> {
    const SHOWN: usize = 5;
    let is_filler = |it: char| it.is_whitespace() || it == '"' || it == char::from(delimiter);
    let texts = lines.map(|(line, bytes)| (line, String::from_utf8_lossy(bytes)));
    let mut shown: Vec<String> = texts
        .filter(|(_, text)| !text.chars().all(is_filler) && !text.starts_with("sep="))
        .map(|(line, text)| format!("line {line}, {}", quote(text.trim())))
        .collect();
    if shown.len() > SHOWN {
        shown[SHOWN - 1] = format!("and {} more", shown.len() - SHOWN + 1);
        shown.truncate(SHOWN);
    }
    (!shown.is_empty()).then(|| format!("left out {side} the table: {}", shown.join("; ")))
}
