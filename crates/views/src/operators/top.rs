//! The first N rows of each partition. All rows are kept in order, so that the next one can move up.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::Arc;

use arrow::array::UInt64Array;
use reprise_model::Result;

use super::closing::Buckets;
use super::{Node, Operator, Step};
use crate::bytes::Reader;
use crate::changes::Changes;
use crate::codec::Codec;
use crate::state::{Key, SortedMap, Space, key};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Ranking {
    /// Rows that tie are ranked by their other columns.
    RowNumber,
    Rank,
    DenseRank,
}

/// Its input has the row, the partition and the sort keys.
pub struct Top {
    pub input: Node,
    pub row_codec: Codec,
    pub partitions: Codec,
    pub order: Codec,
    pub ranking: Ranking,
    pub ranks: RangeInclusive<i64>,
    pub shows_rank: bool,
    pub buckets: Buckets,
    /// The suffix is the sort keys, the row, and the length of the sort keys.
    pub rows: Space,
}

/// Weights by row and rank.
type Ranked = BTreeMap<(Vec<u8>, i64), i64>;

impl Operator for Top {
    fn step(&self, step: &mut Step<'_>) -> Result<Changes> {
        let (input, mut touched) = (self.input.step(step)?, BTreeMap::<Key, (Ranked, i64)>::new());
        if !input.is_empty() {
            let (rows, rest) =
                (self.row_codec.encode(&input.columns)?, &input.columns[self.row_codec.width()..]);
            let (partitions, order) = (
                self.partitions.encode(rest)?,
                self.order.encode(&rest[self.partitions.width()..])?,
            );
            for row in 0..input.len() {
                let partition = self.rows.key(self.buckets.of(&input, row), partitions.get(row));
                let (mut ranked, is_new) = touched
                    .remove(&partition)
                    .map_or((Ranked::new(), true), |(ranked, _)| (ranked, false));
                if is_new {
                    self.rank(step.state, &partition, -1, &mut ranked)?;
                }
                touched.insert(partition.clone(), (ranked, input.causes[row]));
                let key = partition
                    .with(order.get(row))
                    .with(rows.get(row))
                    .with_number(order.get(row).len() as i64);
                step.state.add(key, input.weights[row])?;
            }
        }
        let mut output = Vec::new();
        for (partition, (mut ranked, cause)) in touched {
            self.rank(step.state, &partition, 1, &mut ranked)?;
            output.extend(
                ranked
                    .into_iter()
                    .filter(|(_, weight)| *weight != 0)
                    .map(|((row, rank), weight)| (cause, weight, rank, row)),
            );
        }
        let passed = self.buckets.passed(step);
        step.state.delete_buckets(self.rows, passed)?;
        output.sort_unstable();
        let mut columns = self.row_codec.decode(output.iter().map(|(.., row)| &row[..]))?;
        if self.shows_rank {
            columns.push(Arc::new(UInt64Array::from_iter_values(
                output.iter().map(|(_, _, rank, _)| *rank as u64),
            )));
        }
        let (causes, weights) = output.iter().map(|(cause, weight, ..)| (*cause, *weight)).unzip();
        Ok(Changes { columns, weights, causes })
    }
}

impl Top {
    /// Adds a partition's first rows to `ranked`, with this sign.
    fn rank(
        &self,
        state: &SortedMap,
        partition: &Key,
        sign: i64,
        ranked: &mut Ranked,
    ) -> Result<()> {
        let (mut before, mut rank, mut tie) = (0, 0, None);
        state.scan_group(partition, |key, count| {
            let (suffix, count) = (key::suffix(key), Reader(count).number());
            let (both, length) = suffix.split_at(suffix.len() - 8);
            let (order, row) = both.split_at(key::split_number(length).0 as usize);
            if self.ranking == Ranking::RowNumber || tie.as_deref() != Some(order) {
                rank = if self.ranking == Ranking::DenseRank { rank + 1 } else { before + 1 };
                tie = Some(order.to_vec());
            }
            before += count;
            let (last, weight) =
                if self.ranking == Ranking::RowNumber { (before, 1) } else { (rank, count) };
            for rank in rank.max(*self.ranks.start())..=last.min(*self.ranks.end()) {
                *ranked
                    .entry((row.to_vec(), if self.shows_rank { rank } else { 0 }))
                    .or_default() += sign * weight;
            }
            rank <= *self.ranks.end()
        })
    }
}
