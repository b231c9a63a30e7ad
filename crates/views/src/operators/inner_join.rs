//! This operator computes an inner join whose changes no watermark judges one by one.
//!
//! Each side is a spine, sorted by key and time. A piece of changes to one side is sorted the same
//! way, reads its partners from the other side in one pass, and then joins its own spine as it is.

use std::ops::{Range, RangeInclusive};

use arrow::array::{Array, ArrayRef, UInt32Array};
use arrow::compute::take_arrays;
use reprise_model::{Error, Result};

use super::join::Side;
use super::map::Expressions;
use super::{Emit, Operator, PIECE_ROWS, Step, time_at};
use crate::changes::Changes;
use crate::codec::Codec;
use crate::state::{Batch, Space, key};

pub struct InnerJoin {
    pub sides: [Side; 2],
    pub keys: Codec,
    pub nulls_match: bool,
    /// What the condition asks beyond equal keys.
    pub condition: Option<Expressions>,
    /// How far the right time lies after the left. This only narrows the search, and the condition
    /// decides.
    pub after: RangeInclusive<i64>,
}

impl Operator for InnerJoin {
    fn only_adds(&self) -> bool {
        self.sides.iter().all(|side| side.input.only_adds())
    }

    fn fans_out(&self) -> bool {
        true
    }

    fn run(&self, step: &mut Step<'_>, emit: Emit<'_>) -> Result<()> {
        for (index, side) in self.sides.iter().enumerate().rev() {
            side.input.run(step, &mut |step, changes| match changes.is_empty() {
                true => Ok(()),
                false => self.meet(step, index, &changes, emit),
            })?;
        }
        for side in &self.sides {
            let passed = side.buckets.passed(step);
            step.spines.of(side.rows).forget(passed.end);
        }
        Ok(())
    }
}

impl InnerJoin {
    /// Encodes the changes that can have a partner as their side keeps them, and returns the input
    /// row of each.
    fn sorted(&self, side: &Side, changes: &Changes) -> Result<(Batch, Vec<u32>)> {
        let keys = &changes.columns[side.row_codec.width()..];
        let nulls = keys.iter().filter_map(|key| key.logical_nulls());
        let nulls: Vec<_> = nulls.filter(|_| !self.nulls_match).collect();
        let keys = self.keys.encode(keys)?;
        let rows = side.row_codec.encode(&changes.columns)?;
        let bytes = 32 * changes.len() + keys.bytes() + rows.bytes();
        let mut batch = Batch::with_capacity(changes.len(), bytes);
        for (row, weight) in changes.weights.iter().enumerate() {
            let time = side.time.map_or(Some(0), |column| time_at(&changes.columns[column], row));
            let can_match = time.is_some() && !nulls.iter().any(|nulls| nulls.is_null(row));
            let header = Space::IN_SPINE.header(side.buckets.of(changes, row), keys.get(row).len());
            let time = key::number(time.unwrap_or(0));
            let time = &time[..side.time_bytes()];
            batch
                .push([&header, keys.get(row), time, rows.get(row)], weight * i64::from(can_match));
        }
        Ok(batch.consolidated())
    }

    fn meet(
        &self,
        step: &mut Step<'_>,
        side: usize,
        input: &Changes,
        emit: Emit<'_>,
    ) -> Result<()> {
        let (own, rows) = self.sorted(&self.sides[side], input)?;
        let others = step.spines.of(self.sides[1 - side].rows).clone();
        if !others.is_empty() {
            let mut piece = PieceJoin {
                join: self,
                side,
                input,
                own: &own,
                rows: &rows,
                candidates: Batch::default(),
                times: Vec::new(),
                searches: Vec::new(),
            };
            let mut probe = others.probe();
            let mut from = Vec::new();
            for group in own.groups() {
                let mut start = group.start;
                while start < group.end {
                    let (changes, times) = piece.neighbours(start..group.end);
                    start = changes.end;
                    key::through_group(own.key(changes.start)).clone_into(&mut from);
                    from.extend(&key::number(*times.start())[..self.sides[side].time_bytes()]);
                    probe.group(&from, |key, weight| {
                        let (time, row) = self.sides[1 - side].time_and_row(key);
                        if time > *times.end() {
                            return Ok(false);
                        }
                        piece.add(&changes, (time, row, weight));
                        if piece.candidates.len() >= PIECE_ROWS {
                            piece.pair(step, emit)?;
                        }
                        Ok(true)
                    })?;
                }
            }
            piece.pair(step, emit)?;
        }
        step.spines.of(self.sides[side].rows).add(own)?;
        if self.sides[side].input.fans_out() { step.fit_memory() } else { Ok(()) }
    }
}

impl Side {
    fn time_bytes(&self) -> usize {
        if self.time.is_some() { 8 } else { 0 }
    }

    #[inline]
    fn time_and_row<'a>(&self, key: &'a [u8]) -> (i64, &'a [u8]) {
        if self.time.is_some() {
            key::split_number(key::suffix(key))
        } else {
            (0, key::suffix(key))
        }
    }
}

/// One piece of changes, and those rows of the other side that have been read for it.
struct PieceJoin<'a> {
    join: &'a InnerJoin,
    side: usize,
    input: &'a Changes,
    own: &'a Batch,
    /// The row of the input that each of `own` stands for.
    rows: &'a [u32],
    /// The other side's rows, without their keys. `times` holds the time of each.
    candidates: Batch,
    times: Vec<i64>,
    /// Each search has a range of `own`, and the end of the candidates that were read for that
    /// range.
    searches: Vec<(Range<usize>, usize)>,
}

impl PieceJoin<'_> {
    /// Returns the times that a change's partners can have.
    #[inline]
    fn reach(&self, place: usize) -> RangeInclusive<i64> {
        let (time, _) = self.join.sides[self.side].time_and_row(self.own.key(place));
        let after = &self.join.after;
        match self.side {
            0 => time.saturating_add(*after.start())..=time.saturating_add(*after.end()),
            _ => time.saturating_sub(*after.end())..=time.saturating_sub(*after.start()),
        }
    }

    /// Returns the first of one key's changes whose reaches overlap, and the times that they reach
    /// together.
    fn neighbours(&self, places: Range<usize>) -> (Range<usize>, RangeInclusive<i64>) {
        let mut times = self.reach(places.start);
        if self.join.sides[self.side].time.is_none() {
            return (places, times);
        }
        for place in places.start + 1..places.end {
            let next = self.reach(place);
            if next.start() > times.end() {
                return (places.start..place, times);
            }
            times = *times.start()..=*next.end();
        }
        (places, times)
    }

    fn add(&mut self, changes: &Range<usize>, (time, row, weight): (i64, &[u8], i64)) {
        self.candidates.push([row], weight);
        self.times.push(time);
        match self.searches.last_mut().filter(|(known, _)| known == changes) {
            Some((_, end)) => *end = self.times.len(),
            None => self.searches.push((changes.clone(), self.times.len())),
        }
    }

    /// Emits all pairs with the candidates, in the order of their causes, and then clears the
    /// candidates.
    fn pair(&mut self, step: &mut Step<'_>, emit: Emit<'_>) -> Result<()> {
        if self.searches.is_empty() {
            return Ok(());
        }
        let mut by_row = vec![(0, 0..0); self.input.len()];
        let mut start = 0;
        for (changes, end) in std::mem::take(&mut self.searches) {
            let times = &self.times[start..end];
            for place in changes {
                let reach = self.reach(place);
                let first = start + times.partition_point(|time| time < reach.start());
                let last = start + times.partition_point(|time| time <= reach.end());
                by_row[self.rows[place] as usize] = (self.own.weights[place], first..last);
            }
            start = end;
        }
        let rows = self.candidates.iter().map(|(row, _)| row);
        let others = self.join.sides[1 - self.side].row_codec.decode(rows)?;
        let mut pairs = Changes::default();
        let mut places = [Vec::new(), Vec::new()];
        for (row, (weight, candidates)) in by_row.into_iter().enumerate() {
            for candidate in candidates {
                if pairs.len() == PIECE_ROWS {
                    self.emit_pairs(step, &others, std::mem::take(&mut pairs), &mut places, emit)?;
                    step.fit_memory()?;
                }
                places[self.side].push(row as u32);
                places[1 - self.side].push(candidate as u32);
                pairs.weights.push(weight * self.candidates.weights[candidate]);
                pairs.causes.push(self.input.causes[row]);
            }
        }
        self.candidates.clear();
        self.times.clear();
        self.emit_pairs(step, &others, pairs, &mut places, emit)
    }

    fn emit_pairs(
        &self,
        step: &mut Step<'_>,
        others: &[ArrayRef],
        mut pairs: Changes,
        places: &mut [Vec<u32>; 2],
        emit: Emit<'_>,
    ) -> Result<()> {
        let own = &self.input.columns[..self.join.sides[self.side].row_codec.width()];
        for (side, places) in places.iter_mut().enumerate() {
            let columns = if side == self.side { own } else { others };
            let places = UInt32Array::from(std::mem::take(places));
            pairs.columns.extend(take_arrays(columns, &places, None).map_err(Error::bug)?);
        }
        match &self.join.condition {
            Some(condition) => {
                let passing = condition.filter(step, pairs)?;
                emit(step, passing)
            }
            None => emit(step, pairs),
        }
    }
}
