//! `--sort` stores a file's rows in time order. What does not fit in memory waits in the temporary
//! folder.

use reprise_model::Result;
use reprise_model::batch::EventBatch;
use reprise_scratch::sorter::{Key, Records, Sorter};

use crate::RowTexts;

/// The first batch is the sample that new fields get their types from, so it is large.
const FIRST_BYTES: usize = 32 << 20;
const LATER_BYTES: usize = 4 << 20;

/// Sorts by record time if the rows have one, or else by business time. Ties keep the file's order.
#[derive(Default)]
pub struct TimeOrder {
    sorter: Sorter,
    /// The sorted batches are made like this empty one, so that they have the file's columns.
    pattern: Option<EventBatch>,
    keeps_order: bool,
}

impl TimeOrder {
    /// Holds the rows in the order in which they come, for a second pass over them.
    pub fn as_given() -> Self {
        Self { keeps_order: true, ..Self::default() }
    }

    /// With `texts`, rows keep the text that they were written as.
    pub fn add(&mut self, batch: &EventBatch, texts: Option<&RowTexts>) -> Result<()> {
        self.pattern.get_or_insert_with(|| batch.like());
        let mut key = Key::default();
        let mut packed = Vec::new();
        for row in batch.rows() {
            let time = row.record_time().map_or(row.business_time(), Into::into);
            let time = [time.micros(), time.extra_nanos().into()];
            key.start().numbers(if self.keeps_order { &[0] } else { &time });
            packed.clear();
            packed = row.pack(packed)?;
            if let Some(text) = texts.and_then(|texts| texts.get(row.line())) {
                packed.extend(text.bytes());
            }
            self.sorter.push(&key, |bytes| bytes.extend(&packed))?;
        }
        Ok(())
    }

    pub fn finish(self) -> Result<impl Iterator<Item = Result<(EventBatch, RowTexts)>>> {
        let mut records = self.sorter.finish()?;
        let pattern = self.pattern.unwrap_or_default();
        let limits = [FIRST_BYTES].into_iter().chain(std::iter::repeat(LATER_BYTES));
        Ok(limits.map_while(move |limit| fill(pattern.like(), &mut records, limit).transpose()))
    }
}

fn fill(
    mut batch: EventBatch,
    records: &mut Records,
    limit: usize,
) -> Result<Option<(EventBatch, RowTexts)>> {
    let mut texts = RowTexts::default();
    while batch.memory() + texts.bytes.len() < limit
        && let Some(record) = records.next().transpose()?
    {
        let start = texts.bytes.len();
        texts.bytes.extend(batch.push_packed(record.value())?);
        texts.rows.push((batch.row(batch.len() - 1).line(), start..texts.bytes.len()));
    }
    texts.rows.sort_unstable_by_key(|(number, _)| *number);
    Ok((!batch.is_empty()).then_some((batch, texts)))
}
