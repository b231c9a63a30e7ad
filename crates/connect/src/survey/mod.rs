//! A survey settles from a file's own values how its dates and numbers are spelled.
//!
//! The first chunk usually settles it. While there is doubt, more are read and held.

mod dates;
pub mod numbers;

use reprise_model::Result;
use reprise_model::time_text::DateOrder;

pub use self::dates::Dates;
use self::numbers::{Numbers, Spellings};
use crate::read::Chunks;
use crate::rows::MappedRows;

const HELD_BYTES: usize = 256 << 20;

pub struct Settled {
    pub order: Option<DateOrder>,
    pub spellings: Spellings,
    /// These are all the file's chunks, including those that the survey has read.
    pub chunks: Chunks,
}

/// `place` names a row and a column for a message.
pub fn settle(
    rows: &dyn MappedRows,
    mut chunks: Chunks,
    mut dates: Dates,
    mut numbers: Numbers,
    place: &dyn Fn(u64, usize) -> String,
) -> Result<Settled> {
    let columns = rows.columns();
    let mut held = Vec::new();
    let mut held_bytes = 0;
    loop {
        let chunk = chunks.next().transpose()?;
        if let Some(chunk) = &chunk {
            held_bytes += chunk.bytes.len();
            rows.visit(chunk, &mut |number, cells| {
                if dates.is_open() {
                    let derived = columns.derive(|column| cells[column]).unwrap_or_default();
                    for column in columns.time_columns() {
                        let text = cells
                            .get(column)
                            .copied()
                            .or_else(|| Some(derived.get(column - cells.len())?));
                        dates.see(number, column, text.unwrap_or_default().trim());
                    }
                }
                numbers.see(number, cells);
                dates.is_open() || numbers.is_open()
            });
        }
        let is_last = chunk.is_none() || held_bytes > HELD_BYTES;
        held.extend(chunk);
        match dates.order(place).and_then(|order| Ok((order, numbers.spellings(place)?))) {
            Err(_) if !is_last => {}
            settled => {
                let (order, spellings) = settled?;
                return Ok(Settled {
                    order,
                    spellings,
                    chunks: Box::new(held.into_iter().map(Ok).chain(chunks)),
                });
            }
        }
    }
}
