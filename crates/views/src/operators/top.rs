//! The first N rows of each partition. All rows are kept in order, so that the next one can move up.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::Arc;

use arrow::array::UInt64Array;
use reprise_model::Result;

use super::sorted_rows::SortedRows;
use super::{Node, Operator, Step, Take};
use crate::bytes::Reader;
use crate::changes::Changes;
use crate::state::{Key, SortedMap, key};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Ranking {
    /// Rows that tie are ranked by their other columns.
    RowNumber,
    Rank,
    DenseRank,
}

pub struct Top {
    pub input: Node,
    pub rows: SortedRows,
    pub ranking: Ranking,
    pub ranks: RangeInclusive<i64>,
    pub shows_rank: bool,
}

/// Weights by row and rank.
type Ranked = BTreeMap<(Vec<u8>, i64), i64>;

impl Operator for Top {
    fn give(&self, step: &mut Step<'_>, take: Take<'_>) -> Result<()> {
        let (input, mut touched) =
            (self.input.gather(step)?, BTreeMap::<Key, (Ranked, i64)>::new());
        for (row, key) in self.rows.keys(&input)?.enumerate() {
            let partition = Key(key::through_group(&key).to_vec());
            let ranked = match touched.remove(&partition) {
                Some((ranked, _)) => ranked,
                None => self.ranked(step.state, &partition, -1, Ranked::new())?,
            };
            touched.insert(partition, (ranked, input.causes[row]));
            step.state.add(key, input.weights[row])?;
        }
        let mut output = Vec::new();
        for (partition, (ranked, cause)) in touched {
            let ranked = self.ranked(step.state, &partition, 1, ranked)?;
            output.extend(
                ranked
                    .into_iter()
                    .filter(|(_, weight)| *weight != 0)
                    .map(|((row, rank), weight)| (cause, weight, rank, row)),
            );
        }
        self.rows.forget(step)?;
        output.sort_unstable();
        let mut columns = self.rows.row_codec.decode(output.iter().map(|(.., row)| &row[..]))?;
        if self.shows_rank {
            columns.push(Arc::new(UInt64Array::from_iter_values(
                output.iter().map(|(_, _, rank, _)| *rank as u64),
            )));
        }
        let (causes, weights) = output.iter().map(|(cause, weight, ..)| (*cause, *weight)).unzip();
        take(step, Changes { columns, weights, causes })
    }
}

impl Top {
    /// Adds a partition's first rows to `ranked`, with this sign.
    fn ranked(
        &self,
        state: &SortedMap,
        partition: &Key,
        sign: i64,
        mut ranked: Ranked,
    ) -> Result<Ranked> {
        let (mut before, mut rank, mut tie) = (0, 0, None);
        state.scan_group(partition, |key, count| {
            let ((order, row), count) = (SortedRows::order_and_row(key), Reader(count).number());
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
        })?;
        Ok(ranked)
    }
}
