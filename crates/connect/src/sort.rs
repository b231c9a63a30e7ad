//! `--sort`: a file's rows in time order. It holds the whole file in memory.

use reprise_model::BusinessTime;
use reprise_model::batch::EventBatch;

/// The first batch is the sample that new fields get their types from, so it is large.
const FIRST_BYTES: usize = 32 << 20;
const LATER_BYTES: usize = 4 << 20;

/// By record time if the rows have one, or else by business time. Ties keep the file's order.
pub fn sorted(batches: &[EventBatch]) -> impl Iterator<Item = EventBatch> {
    let mut order: Vec<(BusinessTime, u32, u32)> = Vec::new();
    for (number, batch) in (0..).zip(batches) {
        order.extend((0..).zip(batch.rows()).map(|(index, row)| {
            (row.record_time.map_or(row.business_time, Into::into), number, index)
        }));
    }
    order.sort_unstable();
    let mut rows = order
        .into_iter()
        .map(|(_, number, index)| (&batches[number as usize], index as usize))
        .peekable();
    let mut limit = FIRST_BYTES;
    std::iter::from_fn(move || {
        let mut sorted = rows.peek()?.0.like();
        while let Some((batch, index)) = rows.next_if(|_| sorted.memory() < limit) {
            sorted.push_copy(batch, &batch.rows()[index]);
        }
        limit = LATER_BYTES;
        Some(sorted)
    })
}
