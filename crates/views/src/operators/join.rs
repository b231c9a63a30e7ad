//! Inner and outer joins. Both sides are kept by key and time, and each change meets the other side
//! as it was at that change's cause.
//!
//! A step has three passes: collect the candidate pairs, test them all at once, then give the output.

use std::ops::RangeInclusive;

use arrow::array::Array;
use reprise_model::Result;

use super::closing::{Buckets, Closing};
use super::map::Expressions;
use super::{Node, Operator, Step, time_at};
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
}

/// Its input has the row and then the keys.
pub struct Side {
    pub input: Node,
    pub row_codec: Codec,
    /// Whether its rows also show without a partner.
    pub is_outer: bool,
    /// The column by which the rows of a key are sorted.
    pub time: Option<usize>,
    pub buckets: Buckets,
    pub rows: Space,
    /// How many partners each row of an outer side has.
    pub partners: Space,
}

/// Which rows of a key can be partners. It only narrows the search: the condition decides.
pub enum Reach {
    All,
    /// The right time is so far after the left. With a watermark, rows are dropped when out of reach.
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

/// A change to one side.
struct Arrival {
    side: usize,
    /// Its row is at the end of this.
    key: Key,
    weight: i64,
    cause: i64,
    /// Its count afterwards. `None` if it can have no partner, and is not kept.
    count: Option<i64>,
    candidates: usize,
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
        let row_of = |key: &'a [u8]| key::split_number(key::suffix(key)).1;
        let mut pair = [Some(row_of(own)), other.map(row_of)];
        pair.swap(LEFT, side);
        self.rows.push(pair);
        self.weights.push(weight);
        self.causes.push(cause);
    }

    fn into_changes(self, sides: &[Side; 2]) -> Result<Changes> {
        let mut columns = Vec::new();
        for (index, side) in sides.iter().enumerate().filter(|_| !self.rows.is_empty()) {
            let nulls = side.row_codec.nulls()?;
            columns.extend(
                side.row_codec
                    .decode(self.rows.iter().map(|pair| pair[index].unwrap_or(&nulls)))?,
            );
        }
        Ok(Changes { columns, weights: self.weights, causes: self.causes })
    }
}

impl Operator for Join {
    fn only_adds(&self) -> bool {
        self.sides.iter().all(|side| !side.is_outer && side.input.only_adds())
    }

    fn step(&self, step: &mut Step<'_>) -> Result<Changes> {
        let inputs = [self.sides[LEFT].input.step(step)?, self.sides[RIGHT].input.step(step)?];
        let (arrivals, candidates) = self.collect(step, &inputs)?;
        let is_partner = self.test(step, &arrivals, &candidates)?;
        let (mut tested, mut output) = (candidates.iter().zip(is_partner), Pairs::default());
        for Arrival { side, key, weight, cause, count, candidates } in &arrivals {
            let (own, other, mut partners) = (&self.sides[*side], &self.sides[1 - side], 0);
            for ((partner, times), _) in
                tested.by_ref().take(*candidates).filter(|(_, is_partner)| *is_partner)
            {
                partners += times;
                output.push(*side, key, Some(partner), weight * times, *cause);
                if other.is_outer {
                    let now = step.state.add(other.partners.like(partner), *weight)?;
                    let alone = i64::from(now == 0) - i64::from(now == *weight);
                    if alone != 0 {
                        output.push(1 - side, partner, None, alone * times, *cause);
                    }
                }
            }
            if own.is_outer && partners == 0 {
                output.push(*side, key, None, *weight, *cause);
            } else if own.is_outer && *count == Some(0) {
                step.state.delete(own.partners.like(key))?;
            } else if own.is_outer {
                step.state.put(own.partners.like(key), bytes::of_numbers(&[partners]));
            }
        }
        self.forget(step)?;
        output.into_changes(&self.sides)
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

    fn collect(
        &self,
        step: &mut Step<'_>,
        inputs: &[Changes; 2],
    ) -> Result<(Vec<Arrival>, Vec<Candidate>)> {
        let (mut order, mut encoded) = (Vec::new(), Vec::new());
        for (index, (side, input)) in self.sides.iter().zip(inputs).enumerate() {
            let keys = input.columns.get(side.row_codec.width()..).unwrap_or_default();
            let nulls: Vec<_> = keys
                .iter()
                .filter_map(|key| key.logical_nulls().filter(|_| !self.nulls_match))
                .collect();
            encoded.push((side.row_codec.encode(&input.columns)?, self.keys.encode(keys)?, nulls));
            let (bounds, mut late) =
                (self.closing().map(|closing| closing.bounds_met(step, input)), Vec::new());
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
        let (mut arrivals, mut candidates) = (Vec::new(), Vec::new());
        for (cause, index, row, time) in order {
            let (side, input, (rows, keys, nulls)) =
                (&self.sides[index], &inputs[index], &encoded[index]);
            let bucket =
                self.bucket_of(time.unwrap_or(0)).unwrap_or_else(|| side.buckets.of(input, row));
            let key = side
                .rows
                .key(bucket, keys.get(row))
                .with_number(time.unwrap_or(0))
                .with(rows.get(row));
            let (weight, found_before) = (input.weights[row], candidates.len());
            let mut count = None;
            if let Some(time) = time.filter(|_| !nulls.iter().any(|nulls| nulls.is_null(row))) {
                self.search(
                    step,
                    index,
                    &key,
                    self.times_in_reach(index, input, row, time),
                    &mut candidates,
                )?;
                count = Some(step.state.add(key.clone(), weight)?);
            }
            arrivals.push(Arrival {
                side: index,
                key,
                weight,
                cause,
                count,
                candidates: candidates.len() - found_before,
            });
        }
        Ok((arrivals, candidates))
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

    fn search(
        &self,
        step: &Step<'_>,
        side: usize,
        key: &Key,
        times: RangeInclusive<i64>,
        found: &mut Vec<Candidate>,
    ) -> Result<()> {
        let takes_all =
            !(side == LEFT && matches!(self.reach, Reach::States { is_one_entity: true, .. }));
        let bucket = |time: &i64| self.bucket_of(*time).unwrap_or(key::bucket(key));
        for bucket in bucket(times.start())..=bucket(times.end()) {
            let from =
                self.sides[1 - side].rows.key(bucket, key::group(key)).with_number(*times.start());
            step.state.scan_group(&from, |key, count| {
                let is_in_reach = times.contains(&key::split_number(key::suffix(key)).0);
                found.extend(is_in_reach.then(|| (Key(key.to_vec()), Reader(count).number())));
                is_in_reach && takes_all
            })?;
        }
        Ok(())
    }

    fn test(
        &self,
        step: &mut Step<'_>,
        arrivals: &[Arrival],
        candidates: &[Candidate],
    ) -> Result<Vec<bool>> {
        let mut is_partner = vec![self.condition.is_none(); candidates.len()];
        if let Some(condition) = &self.condition {
            let (mut pairs, mut candidates) = (Pairs::default(), candidates.iter());
            for arrival in arrivals {
                for (candidate, count) in candidates.by_ref().take(arrival.candidates) {
                    pairs.push(
                        arrival.side,
                        &arrival.key,
                        Some(candidate),
                        arrival.weight * count,
                        arrival.cause,
                    );
                }
            }
            for row in condition.passing(step, &pairs.into_changes(&self.sides)?)? {
                is_partner[row as usize] = true;
            }
        }
        Ok(is_partner)
    }

    fn forget(&self, step: &mut Step<'_>) -> Result<()> {
        for (index, side) in self.sides.iter().enumerate() {
            let passed = match &self.reach {
                Reach::Interval { after, closing: Some(closing) } => {
                    let (moved, ahead) = (
                        closing.moved(step),
                        if index == LEFT { *after.end() } else { -after.start() },
                    );
                    let bucket = |bound: i64| {
                        self.bucket_of(bound.saturating_sub(ahead.max(0))).unwrap_or(0)
                    };
                    bucket(moved.start)..bucket(moved.end)
                }
                _ => side.buckets.passed(step),
            };
            step.state.delete_buckets(side.rows, passed.clone())?;
            step.state.delete_buckets(side.partners, passed)?;
        }
        Ok(())
    }
}
