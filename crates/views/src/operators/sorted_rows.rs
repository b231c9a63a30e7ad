//! Top N and the functions of whole partitions keep their rows in a spine, sorted by partition and
//! then by the sort keys. This module makes the keys for that.

use reprise_model::Result;

use super::Step;
use super::closing::Buckets;
use crate::changes::Changes;
use crate::codec::{Codec, Encoded};
use crate::state::{Batch, Space, key};

/// The layout of such rows. The changes that it is given have the row, the partition and the sort
/// keys.
pub struct SortedRows {
    pub row_codec: Codec,
    pub partitions: Codec,
    pub order: Codec,
    pub buckets: Buckets,
    /// The space of the spine. A key's suffix is the sort keys, the row, and the length of the sort
    /// keys. So rows that tie are in the order of their other columns.
    pub space: Space,
}

/// Some changes as a spine keeps them.
pub struct Sorted {
    pub batch: Batch,
    /// The partitions that change, each with its last cause in the place of a weight.
    pub partitions: Batch,
}

impl SortedRows {
    pub fn sorted(&self, changes: &Changes) -> Result<Sorted> {
        let rows = self.row_codec.encode(&changes.columns)?;
        let (batch, places) = self.keys(changes, Some(&rows))?.consolidated();
        let mut partitions = Batch::default();
        for group in batch.groups() {
            let partition = key::through_group(batch.key(group.start));
            let causes = places[group].iter().map(|row| changes.causes[*row as usize]);
            partitions.push([partition], causes.fold(0, i64::max));
        }
        Ok(Sorted { batch, partitions })
    }

    /// Makes a key for each change. Without `rows`, the keys end after the sort keys.
    pub fn keys(&self, changes: &Changes, rows: Option<&Encoded>) -> Result<Batch> {
        let keys = &changes.columns[self.row_codec.width()..];
        let partitions = self.partitions.encode(keys)?;
        let order = self.order.encode(&keys[self.partitions.width()..])?;
        let bytes = partitions.bytes() + order.bytes() + rows.map_or(0, Encoded::bytes);
        let mut batch = Batch::with_capacity(changes.len(), 20 * changes.len() + bytes);
        for (row, weight) in changes.weights.iter().copied().enumerate() {
            let partition = partitions.get(row);
            let order = order.get(row);
            let header = Space::IN_SPINE.header(self.buckets.of(changes, row), partition.len());
            let length = (order.len() as u32).to_be_bytes();
            match rows {
                Some(rows) => {
                    batch.push([&header, partition, order, rows.get(row), &length], weight)
                }
                None => batch.push([&header, partition, order], weight),
            }
        }
        Ok(batch)
    }

    pub fn order_and_row(key: &[u8]) -> (&[u8], &[u8]) {
        let (both, length) = key::suffix(key).split_last_chunk().unwrap_or((&[], &[0; 4]));
        both.split_at(u32::from_be_bytes(*length) as usize)
    }

    /// Drops the partitions that can no longer change.
    pub fn forget(&self, step: &mut Step<'_>) {
        let passed = self.buckets.passed(step);
        step.spines.of(self.space).forget(passed.end);
    }
}
