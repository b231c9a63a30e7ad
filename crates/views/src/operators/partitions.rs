//! What needs all the rows of a partition at once: a median, a list in order, a window function.
//!
//! A partition that has changed is computed twice, as it was and as it is, and the difference is
//! given. That takes time for all its rows, so changes wait until their commit has been read.

use std::ops::Range;

use arrow::array::ArrayRef;
use reprise_model::{Error, Result, limits};
use reprise_query::from_engine;

use super::sorted_rows::SortedRows;
use super::whole::Whole;
use super::{Node, Operator, PIECE_ROWS, Site, Step, Take};
use crate::bytes::{self, Reader};
use crate::changes::Changes;
use crate::state::{Key, SortedMap, Space, key};

pub struct Partitions {
    pub input: Node,
    pub rows: SortedRows,
    pub whole: Whole,
    pub site: Site,
    /// The changes that wait, under the keys that they have among the rows.
    pub waiting: Space,
    /// The partitions that have such changes, each with the last cause.
    pub changed: Space,
    /// How many rows each partition has.
    pub sizes: Space,
}

/// Some partitions, as they were or are.
#[derive(Default)]
struct Loaded {
    /// The keys of their rows, one for each copy.
    keys: Vec<Key>,
    versions: Vec<Version>,
}

struct Version {
    partition: Key,
    /// There are none if they are too many.
    rows: Option<Range<usize>>,
    sign: i64,
    cause: i64,
}

impl Operator for Partitions {
    fn fans_out(&self) -> bool {
        true
    }

    fn give(&self, step: &mut Step<'_>, take: Take<'_>) -> Result<()> {
        if step.is_first && self.has_row_when_empty() {
            let mut empty = Loaded::default();
            empty.load(step.state, self.rows.space.key(0, &[]), 0, 1, 0)?;
            self.compute(step, empty, take)?;
        }
        self.input.give(step, &mut |step, changes| {
            for (row, key) in self.rows.keys(&changes)?.enumerate() {
                let partition = self.changed.like(key::through_group(&key));
                step.state.put(partition, bytes::of_numbers(&[changes.causes[row]]));
                step.state.add(self.waiting.like(&key), changes.weights[row])?;
            }
            Ok(())
        })?;
        if step.is_first || step.settles || !self.waits() {
            self.settle(step, take)?;
        }
        let passed = self.rows.buckets.passed(step);
        step.state.delete_buckets(self.sizes, passed)?;
        self.rows.forget(step)
    }
}

impl Partitions {
    /// The rows of a window must be given before it closes, as later operators then forget it.
    pub fn waits(&self) -> bool {
        self.rows.buckets.0.is_none()
    }

    fn has_row_when_empty(&self) -> bool {
        matches!(self.whole, Whole::Aggregates { keys: 0, .. })
    }

    fn settle(&self, step: &mut Step<'_>, take: Take<'_>) -> Result<()> {
        let (mut loaded, mut from) = (Loaded::default(), self.changed.key(i64::MIN, &[]));
        loop {
            let mut changed = Vec::new();
            step.state.scan(self.changed, &from, i64::MAX, |key, cause| {
                changed.push((Key(key.to_vec()), Reader(cause).number()));
                changed.len() < PIECE_ROWS
            })?;
            let is_last = changed.len() < PIECE_ROWS;
            for (mark, cause) in changed {
                let partition = self.rows.space.like(&mark);
                let old = step.state.number(&self.sizes.like(&mark))?.unwrap_or(0);
                if old > 0 || self.has_row_when_empty() {
                    loaded.load(step.state, partition.clone(), old, -1, cause)?;
                }
                let new = self.apply_waiting(step, &partition)?;
                if new > 0 || self.has_row_when_empty() {
                    loaded.load(step.state, partition, new, 1, cause)?;
                }
                step.state.delete(mark.clone())?;
                from = mark;
                if loaded.keys.len() >= PIECE_ROWS {
                    self.compute(step, std::mem::take(&mut loaded), take)?;
                    step.fit_memory()?;
                }
            }
            if is_last {
                return self.compute(step, loaded, take);
            }
        }
    }

    /// Returns how many rows the partition has afterwards.
    fn apply_waiting(&self, step: &mut Step<'_>, partition: &Key) -> Result<i64> {
        let (mut next, mut growth) = (Some(self.waiting.like(partition)), 0);
        while let Some(from) = next.take() {
            let mut changes = Vec::new();
            step.state.scan_group(&from, |key, weight| {
                match changes.len() {
                    PIECE_ROWS => next = Some(Key(key.to_vec())),
                    _ => changes.push((Key(key.to_vec()), Reader(weight).number())),
                }
                next.is_none()
            })?;
            for (key, weight) in changes {
                step.state.add(self.rows.space.like(&key), weight)?;
                step.state.delete(key)?;
                growth += weight;
            }
            if next.is_some() {
                step.fit_memory()?;
            }
        }
        step.state.add(self.sizes.like(partition), growth)
    }

    fn compute(&self, step: &mut Step<'_>, loaded: Loaded, take: Take<'_>) -> Result<()> {
        if loaded.versions.is_empty() {
            return Ok(());
        }
        let rows = loaded.keys.iter().map(|key| SortedRows::order_and_row(key).1);
        let (columns, mut parts) = (self.rows.row_codec.decode(rows)?, Vec::new());
        for Version { partition, rows, sign, cause } in loaded.versions {
            let results = rows.ok_or_else(too_large).and_then(|rows| {
                let slice = |column: &ArrayRef| column.slice(rows.start, rows.len());
                let columns = columns.iter().map(slice).collect();
                self.whole.results(columns, rows.len()).map_err(from_engine)
            });
            match results {
                Ok(columns) => {
                    let count = columns.first().map_or(0, |column| column.len());
                    let (weights, causes) = (vec![sign; count], vec![cause; count]);
                    parts.push(Changes { columns, weights, causes });
                }
                Err(error) => {
                    step.report_error(self.site, &partition, &error.to_string(), sign, cause)?
                }
            }
        }
        take(step, Changes::merge(parts)?.net(|_, _| 0)?)
    }
}

impl Loaded {
    fn load(
        &mut self,
        state: &SortedMap,
        partition: Key,
        size: i64,
        sign: i64,
        cause: i64,
    ) -> Result<()> {
        let (start, fits) = (self.keys.len(), size <= limits::PARTITION_ROWS);
        if fits && size > 0 {
            state.scan_group(&partition, |key, count| {
                let copies = Reader(count).number() as usize;
                self.keys.extend(std::iter::repeat_n(Key(key.to_vec()), copies));
                true
            })?;
        }
        let rows = fits.then_some(start..self.keys.len());
        self.versions.push(Version { partition, rows, sign, cause });
        Ok(())
    }
}

fn too_large() -> Error {
    Error::invalid(format!(
        "a window function, or an aggregate such as median, has more than {} rows in one partition or group. Use it when you read the view",
        limits::PARTITION_ROWS
    ))
}
