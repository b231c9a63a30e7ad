//! This operator gives the first N rows of each partition. All rows are kept in order, so that the
//! next one can move up. Where no row is ever retracted, only the first N are kept.

use std::ops::{Range, RangeInclusive};
use std::sync::Arc;

use arrow::array::UInt64Array;
use reprise_model::Result;

use super::sorted_rows::{Sorted, SortedRows};
use super::{Emit, Node, Operator, PIECE_ROWS, Step};
use crate::changes::Changes;
use crate::parallel;
use crate::state::{Batch, Spine, key};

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

/// Gives ranks to the rows of one partition, which come in order.
struct Ranker {
    ranking: Ranking,
    before: i64,
    rank: i64,
}

impl Ranker {
    fn new(ranking: Ranking) -> Self {
        Self { ranking, before: 0, rank: 0 }
    }

    /// Returns the ranks of a row's copies, and how many have each.
    fn next(&mut self, count: i64, ties: bool) -> (Range<i64>, i64) {
        self.rank = match self.ranking {
            Ranking::Rank | Ranking::DenseRank if ties => self.rank,
            Ranking::DenseRank => self.rank + 1,
            _ => self.before + 1,
        };
        self.before += count;
        match self.ranking {
            Ranking::RowNumber => (self.rank..self.before + 1, 1),
            _ => (self.rank..self.rank + 1, count),
        }
    }
}

/// The first rows of some partitions.
#[derive(Default)]
struct TopRows {
    /// The rows as the spine keeps them.
    kept: Batch,
    /// The rows that show. Each key is followed by its rank, or by 0 if ranks do not show.
    ranked: Batch,
}

impl Operator for Top {
    fn fans_out(&self) -> bool {
        self.input.fans_out()
    }

    fn run(&self, step: &mut Step<'_>, emit: Emit<'_>) -> Result<()> {
        self.input.run(step, &mut |step, changes| match changes.is_empty() {
            true => Ok(()),
            false => self.take_in(step, changes, emit),
        })?;
        self.rows.forget(step);
        Ok(())
    }
}

impl Top {
    fn take_in(&self, step: &mut Step<'_>, changes: Changes, emit: Emit<'_>) -> Result<()> {
        let only_adds = step.only_adds(&self.input);
        let changes = if only_adds { self.contenders(changes)? } else { changes };
        let Sorted { batch, partitions } = self.rows.sorted(&changes)?;
        let partitions: Vec<(&[u8], i64)> = partitions.iter().collect();
        let spine = step.spines.of(self.rows.space);
        let before = spine.clone();
        let after = if only_adds {
            Spine::of_batches([Arc::new(batch)])
        } else {
            spine.add(batch)?;
            spine.clone()
        };
        // This many partitions have at most 16 pieces' worth of first rows, unless rows tie.
        let at_once = (16 * PIECE_ROWS / (*self.ranks.end()).max(1) as usize).max(1);
        for partitions in partitions.chunks(at_once) {
            let old = self.top_rows(&before, partitions)?;
            let mut after = after.clone();
            if only_adds {
                after.add(old.kept.clone())?;
            }
            let new = self.top_rows(&after, partitions)?;
            let spine = step.spines.of(self.rows.space);
            let is_large = new.kept.len() >= parallel::LEAST_ROWS;
            let keep =
                || if only_adds { spine.add(difference(new.kept, old.kept)?) } else { Ok(()) };
            let show = || self.output(&difference(new.ranked, old.ranked)?, partitions);
            let (kept, shown) = parallel::both(is_large, keep, show);
            kept?;
            emit(step, shown?)?;
        }
        Ok(())
    }

    /// Leaves out the rows that enough of the others beat, before any row is encoded.
    fn contenders(&self, changes: Changes) -> Result<Changes> {
        let keys = self.rows.keys(&changes, None)?;
        let mut rows = Vec::new();
        let key = |row: &u32| keys.key(*row as usize);
        let is_alike = |one: &u32, next: &u32| key(next).starts_with(key::through_group(key(one)));
        for partition in keys.order().chunk_by(is_alike) {
            let mut ranker = Ranker::new(self.ranking);
            for tied in partition.chunk_by(|one, next| key(one) == key(next)) {
                let count = tied.iter().map(|row| changes.weights[*row as usize]).sum();
                if ranker.next(count, false).0.start > *self.ranks.end() {
                    break;
                }
                rows.extend(tied);
            }
        }
        rows.sort_unstable();
        changes.take(rows)
    }

    fn top_rows(&self, rows: &Spine, partitions: &[(&[u8], i64)]) -> Result<TopRows> {
        let mut top_rows = TopRows::default();
        let mut probe = rows.probe();
        for (partition, _) in partitions {
            let mut ranker = Ranker::new(self.ranking);
            let start = top_rows.kept.len();
            probe.group(partition, |key, count| {
                let TopRows { kept, ranked } = &mut top_rows;
                let order = |key| SortedRows::order_and_row(key).0;
                let ties = kept.len() > start && order(kept.key(kept.len() - 1)) == order(key);
                let (ranks, weight) = ranker.next(count, ties);
                if ranks.start > *self.ranks.end() {
                    return Ok(false);
                }
                kept.push([key], count);
                let shown =
                    ranks.start.max(*self.ranks.start())..ranks.end.min(self.ranks.end() + 1);
                if self.shows_rank {
                    shown.for_each(|rank| ranked.push([key, &key::number(rank)], weight));
                } else if !shown.is_empty() {
                    ranked.push([key, &key::number(0)], weight * (shown.end - shown.start));
                }
                Ok(true)
            })?;
        }
        Ok(top_rows)
    }

    fn output(&self, ranked: &Batch, mut partitions: &[(&[u8], i64)]) -> Result<Changes> {
        let mut order = Vec::with_capacity(ranked.len());
        for (place, (key, weight)) in ranked.iter().enumerate() {
            while !key.starts_with(partitions[0].0) {
                partitions = &partitions[1..];
            }
            order.push((partitions[0].1, weight, place));
        }
        order.sort_unstable();
        let parts = || {
            let keys = order.iter().map(|(.., place)| ranked.key(*place));
            keys.map(|key| key.split_at(key.len() - 8))
        };
        let rows = parts().map(|(key, _)| SortedRows::order_and_row(key).1);
        let mut columns = self.rows.row_codec.decode(rows)?;
        if self.shows_rank {
            let ranks = parts().map(|(_, rank)| key::split_number(rank).0 as u64);
            columns.push(Arc::new(UInt64Array::from_iter_values(ranks)));
        }
        let (causes, weights) = order.iter().map(|(cause, weight, _)| (*cause, *weight)).unzip();
        Ok(Changes { columns, weights, causes })
    }
}

fn difference(new: Batch, old: Batch) -> Result<Batch> {
    Spine::default().merged(vec![Arc::new(new), Arc::new(old.negated())])
}
