//! Whole rows, kept by partition and in an order within each.

use reprise_model::Result;

use super::Step;
use super::closing::Buckets;
use crate::changes::Changes;
use crate::codec::Codec;
use crate::state::{Key, Space, key};

/// The changes that it is given have the row, the partition and the sort keys.
pub struct SortedRows {
    pub row_codec: Codec,
    pub partitions: Codec,
    pub order: Codec,
    pub buckets: Buckets,
    /// The suffix is the sort keys, the row, and the length of the sort keys. So rows that tie are
    /// in the order of their other columns.
    pub space: Space,
}

impl SortedRows {
    /// The key under which each change's row is counted.
    pub fn keys(&self, changes: &Changes) -> Result<impl Iterator<Item = Key>> {
        let from = |column: usize| changes.columns.get(column..).unwrap_or_default();
        let width = self.row_codec.width();
        let rows = self.row_codec.encode(from(0))?;
        let partitions = self.partitions.encode(from(width))?;
        let order = self.order.encode(from(width + self.partitions.width()))?;
        Ok((0..changes.len()).map(move |row| {
            let partition = self.space.key(self.buckets.of(changes, row), partitions.get(row));
            let order = order.get(row);
            partition.with(order).with(rows.get(row)).with_number(order.len() as i64)
        }))
    }

    pub fn order_and_row(key: &[u8]) -> (&[u8], &[u8]) {
        let suffix = key::suffix(key);
        let (both, length) = suffix.split_at(suffix.len() - 8);
        both.split_at(key::split_number(length).0 as usize)
    }

    /// Drops the partitions that can no longer change.
    pub fn forget(&self, step: &mut Step<'_>) -> Result<()> {
        let passed = self.buckets.passed(step);
        step.state.delete_buckets(self.space, passed).map(drop)
    }
}
