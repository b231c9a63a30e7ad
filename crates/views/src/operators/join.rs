//! This operator computes outer, semi and anti joins, and the inner joins that a watermark judges.
//! Both sides are kept by key and time, and each change meets the other side as it was at that
//! change's cause.
//!
//! The changes are taken in rounds of three passes: collect a piece's worth of candidate pairs,
//! test them all at once, then give the output.

use std::ops::{Range, RangeInclusive};

use arrow::array::Array;
use reprise_model::Result;

use super::closing::{Buckets, Closing};
use super::map::Expressions;
use super::{Emit, Node, Operator, PIECE_ROWS, Step, time_at};
use crate::bytes::{self, Reader};
use crate::changes::Changes;
use crate::codec::Codec;
use crate::state::{Key, Space, key};

const LEFT: usize = 0;
const RIGHT: usize = 1;

pub struct Join {
    pub sides: [Side; 2],
    pub keys: Codec,
    pub nulls_match: bool,
    /// What the condition asks beyond equal keys.
    pub condition: Option<Expressions>,
    pub reach: Reach,
    /// A semi or an anti join gives only the rows of one side.
    pub only_side: Option<usize>,
    /// Whether it gives each event's own changes, which a watermark needs, and not their sum.
    pub is_per_event: bool,
}

/// When a side's row shows by itself.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Alone {
    Never,
    Matched,
    Unmatched,
    /// The row has no partner, and the watermark says that none can come. Until then it lies in
    /// this space, whose bucket is the row's time.
    TimedOut(Space),
}

/// One side of a join. Its input has the row and then the keys.
pub struct Side {
    pub input: Node,
    pub row_codec: Codec,
    pub alone: Alone,
    /// The column by which the rows of a key are sorted.
    pub time: Option<usize>,
    pub buckets: Buckets,
    pub rows: Space,
    /// The space that counts each row's partners, if a row can show by itself.
    pub partners: Space,
}

/// Which rows of a key can be partners. This only narrows the search, and the condition decides.
pub enum Reach {
    All,
    /// The right time lies this far after the left. With a watermark, rows are dropped once they
    /// are out of reach.
    Interval {
        after: RangeInclusive<i64>,
        closing: Option<Closing>,
    },
    /// Right rows are an entity's states, from the time in column `since` until their own time.
    States {
        since: usize,
        is_one_entity: bool,
    },
}

/// A change to one side. A change with very many candidates is split into parts.
#[derive(Clone)]
struct SideChange {
    side: usize,
    /// The key under which the row is kept. It ends with the row itself.
    key: Key,
    has_time: bool,
    weight: i64,
    cause: i64,
    /// The row's count after the change. It is `None` if the row can have no partner, and so is not
    /// kept.
    count: Option<i64>,
    /// Where the change's candidates end among those of the round.
    end: usize,
    is_last_part: bool,
}

#[derive(Default)]
struct Round {
    side_changes: Vec<SideChange>,
    candidates: Vec<Candidate>,
    /// The partners that the earlier parts of the first change have found.
    partners: i64,
}

/// A row of the other side, and its count.
type Candidate = (Key, i64);

/// Joined rows. A side that is `None` is all null.
#[derive(Default)]
struct Pairs<'a> {
    rows: Vec<[Option<&'a [u8]>; 2]>,
    weights: Vec<i64>,
    causes: Vec<i64>,
}

impl<'a> Pairs<'a> {
    fn push(
        &mut self,
        side: usize,
        own: &'a [u8],
        other: Option<&'a [u8]>,
        weight: i64,
        cause: i64,
    ) {
        let mut pair = [Some(row_of(own)), other.map(row_of)];
        pair.swap(LEFT, side);
        self.rows.push(pair);
        self.weights.push(weight);
        self.causes.push(cause);
    }

    fn into_changes(self, sides: &[Side; 2], only_side: Option<usize>) -> Result<Changes> {
        let mut columns = Vec::new();
        let is_shown =
            |index: usize| !self.rows.is_empty() && only_side.is_none_or(|it| it == index);
        for (index, side) in sides.iter().enumerate().filter(|(index, _)| is_shown(*index)) {
            let nulls = side.row_codec.nulls()?;
            columns.extend(
                side.row_codec
                    .decode(self.rows.iter().map(|pair| pair[index].unwrap_or(&nulls)))?,
            );
        }
        Ok(Changes { columns, weights: self.weights, causes: self.causes })
    }
}

fn row_of(key: &[u8]) -> &[u8] {
    key::split_number(key::suffix(key)).1
}

impl Side {
    /// Returns how often a row with this many partners shows by itself.
    fn shows(&self, partners: i64) -> i64 {
        i64::from(self.alone != Alone::Never && (partners != 0) == (self.alone == Alone::Matched))
    }

    /// Takes a change to a row that shows by itself, and returns how much of it shows now.
    fn hold_back(&self, step: &mut Step<'_>, key: &Key, change: i64) -> Result<i64> {
        match self.alone {
            Alone::TimedOut(waiting) if change != 0 => {
                let (time, _) = key::split_number(key::suffix(key));
                step.state.add(waiting.key(time, &[]).with(key::suffix(key)), change)?;
                Ok(0)
            }
            _ => Ok(change),
        }
    }
}

impl Operator for Join {
    fn only_adds(&self) -> bool {
        self.sides.iter().all(|side| side.alone == Alone::Never && side.input.only_adds())
    }

    fn fans_out(&self) -> bool {
        true
    }

    fn run(&self, step: &mut Step<'_>, emit: Emit<'_>) -> Result<()> {
        // One side is taken whole, and is dealt out to the pieces of the other by its causes.
        let fans_out = |side: usize| self.sides[side].input.fans_out();
        let pieced = if fans_out(RIGHT) && !fans_out(LEFT) { RIGHT } else { LEFT };
        let whole = self.net(self.sides[1 - pieced].input.gather(step)?)?;
        let mut done = 0;
        let mut meet = |step: &mut Step<'_>, piece: Changes, end: usize| {
            let end = end.max(done);
            let mut inputs = [piece, whole.slice(done, end)];
            done = end;
            inputs.swap(LEFT, pieced);
            self.meet(step, &inputs, emit)
        };
        if self.closing().is_some() || !fans_out(pieced) {
            let all = self.net(self.sides[pieced].input.gather(step)?)?;
            meet(step, all, whole.len())?;
        } else {
            self.sides[pieced].input.run(step, &mut |step, piece| {
                let Some(last) = piece.causes.last().map(|cause| (*cause, pieced)) else {
                    return Ok(());
                };
                let end = whole.causes.partition_point(|cause| (*cause, 1 - pieced) < last);
                meet(step, self.net(piece)?, end)
            })?;
            meet(step, Changes::default(), whole.len())?;
        }
        self.time_out(step, emit)?;
        self.forget(step)
    }
}

impl Join {
    fn closing(&self) -> Option<Closing> {
        if let Reach::Interval { closing, .. } = self.reach { closing } else { None }
    }

    /// With a watermark, rows are filed in buckets of time about as long as the interval.
    fn bucket_of(&self, time: i64) -> Option<i64> {
        let Reach::Interval { after, closing: Some(_) } = &self.reach else { return None };
        Some(time.div_euclid((after.end() - after.start()).max(1_000_000)))
    }

    /// Cancels opposite changes, so that a change to a column which the join does not read looks
    /// for no partner.
    fn net(&self, changes: Changes) -> Result<Changes> {
        if self.is_per_event { Ok(changes) } else { changes.net(|_, _| 0) }
    }

    fn meet(&self, step: &mut Step<'_>, inputs: &[Changes; 2], emit: Emit<'_>) -> Result<()> {
        let mut order = Vec::new();
        let mut encoded = Vec::new();
        for (index, (side, input)) in self.sides.iter().zip(inputs).enumerate() {
            let keys = input.columns.get(side.row_codec.width()..).unwrap_or_default();
            let nulls: Vec<_> = keys
                .iter()
                .filter_map(|key| key.logical_nulls().filter(|_| !self.nulls_match))
                .collect();
            encoded.push((side.row_codec.encode(&input.columns)?, self.keys.encode(keys)?, nulls));
            let bounds = self.closing().map(|closing| closing.bounds_met(step, input));
            let mut late = Vec::new();
            for row in 0..input.len() {
                let time = side.time.map_or(Some(0), |column| time_at(&input.columns[column], row));
                if bounds.as_ref().zip(time).is_some_and(|(bounds, time)| time < bounds[row]) {
                    late.push(row as u32);
                } else {
                    order.push((input.causes[row], index, row, time));
                }
            }
            step.report_late(self.closing().map_or(0, |closing| closing.scope), input, late)?;
        }
        order.sort_unstable();
        let mut round = Round::default();
        for (cause, index, row, time) in order {
            let side = &self.sides[index];
            let input = &inputs[index];
            let (rows, keys, nulls) = &encoded[index];
            let bucket =
                self.bucket_of(time.unwrap_or(0)).unwrap_or_else(|| side.buckets.of(input, row));
            let key = side
                .rows
                .key(bucket, keys.get(row))
                .with_number(time.unwrap_or(0))
                .with(rows.get(row));
            let mut side_change = SideChange {
                side: index,
                key,
                has_time: time.is_some(),
                weight: input.weights[row],
                cause,
                count: None,
                end: 0,
                is_last_part: false,
            };
            if let Some(time) = time.filter(|_| !nulls.iter().any(|nulls| nulls.is_null(row))) {
                let times = self.times_in_reach(index, input, row, time);
                self.search(step, &side_change, times, &mut round, emit)?;
                side_change.count =
                    Some(step.state.add(side_change.key.clone(), side_change.weight)?);
            }
            side_change.end = round.candidates.len();
            side_change.is_last_part = true;
            round.side_changes.push(side_change);
        }
        self.finish(step, &mut round, emit)
    }

    /// Tests a round's candidates, and gives what follows from them.
    fn finish(&self, step: &mut Step<'_>, round: &mut Round, emit: Emit<'_>) -> Result<()> {
        let is_partner = self.test(step, round)?;
        let mut output = Pairs::default();
        let mut start = 0;
        for side_change in &round.side_changes {
            let SideChange { side, key, weight, cause, .. } = side_change;
            let own = &self.sides[*side];
            let other = &self.sides[1 - side];
            let tested = start..side_change.end;
            start = side_change.end;
            for index in tested.filter(|index| is_partner[*index]) {
                let (partner, times) = &round.candidates[index];
                round.partners += times;
                if self.only_side.is_none() {
                    output.push(*side, key, Some(partner), weight * times, *cause);
                }
                if other.alone != Alone::Never {
                    let now = step.state.add(other.partners.like(partner), *weight)?;
                    let change = other.shows(now) - other.shows(now - weight);
                    let change = other.hold_back(step, partner, change * times)?;
                    if change != 0 {
                        output.push(1 - side, partner, None, change, *cause);
                    }
                }
            }
            if !side_change.is_last_part {
                continue;
            }
            let partners = std::mem::take(&mut round.partners);
            let change = own.shows(partners) * weight;
            let change =
                if side_change.has_time { own.hold_back(step, key, change)? } else { change };
            if change != 0 {
                output.push(*side, key, None, change, *cause);
            }
            match side_change.count {
                _ if own.alone == Alone::Never || partners == 0 => {}
                Some(0) => step.state.delete(own.partners.like(key))?,
                _ => step.state.put(own.partners.like(key), bytes::of_numbers(&[partners])),
            }
        }
        let changes = output.into_changes(&self.sides, self.only_side)?;
        round.side_changes.clear();
        round.candidates.clear();
        emit(step, changes)
    }

    fn times_in_reach(
        &self,
        side: usize,
        input: &Changes,
        row: usize,
        time: i64,
    ) -> RangeInclusive<i64> {
        match (&self.reach, side) {
            (Reach::All, _) => 0..=0,
            (Reach::Interval { after, .. }, LEFT) => {
                time.saturating_add(*after.start())..=time.saturating_add(*after.end())
            }
            (Reach::Interval { after, .. }, _) => {
                time.saturating_sub(*after.end())..=time.saturating_sub(*after.start())
            }
            (Reach::States { .. }, LEFT) => time.saturating_add(1)..=i64::MAX,
            (Reach::States { since, .. }, _) => {
                time_at(&input.columns[*since], row).unwrap_or(i64::MIN)..=time - 1
            }
        }
    }

    /// Adds a change's candidates to the round, and finishes the round whenever it is full.
    fn search(
        &self,
        step: &mut Step<'_>,
        side_change: &SideChange,
        times: RangeInclusive<i64>,
        round: &mut Round,
        emit: Emit<'_>,
    ) -> Result<()> {
        let SideChange { side, key, .. } = side_change;
        let takes_all =
            !(*side == LEFT && matches!(self.reach, Reach::States { is_one_entity: true, .. }));
        let bucket = |time: &i64| self.bucket_of(*time).unwrap_or(key::bucket(key));
        for bucket in bucket(times.start())..=bucket(times.end()) {
            let group = self.sides[1 - side].rows.key(bucket, key::group(key));
            let mut next = Some(group.with_number(*times.start()));
            while let Some(from) = next.take() {
                let found = &mut round.candidates;
                step.state.scan_group(&from, |key, count| {
                    if !times.contains(&key::split_number(key::suffix(key)).0) {
                        return false;
                    } else if found.len() >= PIECE_ROWS {
                        next = Some(Key(key.to_vec()));
                        return false;
                    }
                    found.push((Key(key.to_vec()), Reader(count).number()));
                    takes_all
                })?;
                if next.is_some() {
                    round.side_changes.push(SideChange { end: found.len(), ..side_change.clone() });
                    self.finish(step, round, emit)?;
                    step.fit_memory()?;
                }
            }
        }
        Ok(())
    }

    fn test(&self, step: &mut Step<'_>, round: &Round) -> Result<Vec<bool>> {
        let mut is_partner = vec![self.condition.is_none(); round.candidates.len()];
        if let Some(condition) = &self.condition {
            let mut pairs = Pairs::default();
            for SideChange { side, key, weight, cause, end, .. } in &round.side_changes {
                for (candidate, count) in &round.candidates[pairs.rows.len()..*end] {
                    pairs.push(*side, key, Some(candidate), weight * count, *cause);
                }
            }
            for row in condition.passing(step, &pairs.into_changes(&self.sides, None)?)? {
                is_partner[row as usize] = true;
            }
        }
        Ok(is_partner)
    }

    /// Returns the times of a side's rows that can neither change nor get a partner after this
    /// step.
    fn settled_times(&self, step: &Step<'_>, side: usize) -> Option<Range<i64>> {
        let Reach::Interval { after, closing: Some(closing) } = &self.reach else { return None };
        let ahead = if side == LEFT { *after.end() } else { -after.start() }.max(0);
        let moved = closing.moved(step);
        Some(moved.start.saturating_sub(ahead)..moved.end.saturating_sub(ahead))
    }

    fn time_out(&self, step: &mut Step<'_>, emit: Emit<'_>) -> Result<()> {
        for (index, side) in self.sides.iter().enumerate() {
            let (Alone::TimedOut(waiting), Some(times)) =
                (side.alone, self.settled_times(step, index))
            else {
                continue;
            };
            let mut due = Vec::new();
            let mut output = Pairs::default();
            step.state.scan_buckets(waiting, times.clone(), |key, count| {
                due.push((Key(key.to_vec()), Reader(count).number()))
            })?;
            step.state.delete_buckets(waiting, times)?;
            for (key, count) in &due {
                output.push(index, key, None, *count, step.events.last_position.0);
            }
            emit(step, output.into_changes(&self.sides, self.only_side)?)?;
        }
        Ok(())
    }

    fn forget(&self, step: &mut Step<'_>) -> Result<()> {
        for (index, side) in self.sides.iter().enumerate() {
            let bucket = |time: i64| self.bucket_of(time).unwrap_or(0);
            let passed = match self.settled_times(step, index) {
                Some(times) => bucket(times.start)..bucket(times.end),
                None => side.buckets.passed(step),
            };
            step.state.delete_buckets(side.rows, passed.clone())?;
            step.state.delete_buckets(side.partners, passed)?;
        }
        Ok(())
    }
}
