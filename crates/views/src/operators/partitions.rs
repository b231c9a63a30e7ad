//! This operator computes what needs all the rows of a partition at once, such as a median, an
//! ordered list or a window function.
//!
//! A partition that has changed is computed twice, as it was and as it is, and the difference is
//! given. That takes time for all its rows, so changes wait until their commit has been read.

use std::ops::Range;

use arrow::array::ArrayRef;
use reprise_model::{Error, Result, limits};
use reprise_query::from_engine;

use super::partition_functions::PartitionFunctions;
use super::sorted_rows::SortedRows;
use super::{Emit, ErrorSite, Node, Operator, PIECE_ROWS, Step};
use crate::bytes::{self, Reader};
use crate::changes::Changes;
use crate::state::{Batch, Key, Probe, Space};

pub struct Partitions {
    pub input: Node,
    pub rows: SortedRows,
    pub functions: PartitionFunctions,
    pub site: ErrorSite,
    /// The spine of the changes that wait.
    pub waiting: Space,
    /// The partitions that have such changes, each with the last cause.
    pub changed: Space,
}

/// Some partitions, as they were or are.
#[derive(Default)]
struct Loaded {
    /// The rows of all those partitions, with each copy of a row by itself.
    rows: Batch,
    states: Vec<PartitionState>,
}

/// One partition before or after its changes, as the sign says.
struct PartitionState {
    partition: Key,
    /// Where the partition's rows lie, or `None` if they are too many.
    rows: Option<Range<usize>>,
    sign: i64,
    cause: i64,
}

impl Operator for Partitions {
    fn fans_out(&self) -> bool {
        true
    }

    fn run(&self, step: &mut Step<'_>, emit: Emit<'_>) -> Result<()> {
        if step.is_first && self.has_row_when_empty() {
            let partition = Space::IN_SPINE.key(0, &[]);
            let states = vec![PartitionState { partition, rows: Some(0..0), sign: 1, cause: 0 }];
            self.compute(step, Loaded { states, ..Loaded::default() }, emit)?;
        }
        self.input.run(step, &mut |step, changes| {
            if changes.is_empty() {
                return Ok(());
            }
            let sorted = self.rows.sorted(&changes)?;
            for (partition, cause) in sorted.partitions.iter() {
                step.state.put(self.changed.like(partition), bytes::of_numbers(&[cause]));
            }
            step.spines.of(self.waiting).add(sorted.batch)
        })?;
        if step.is_first || step.settles || !self.waits() {
            self.settle(step, emit)?;
        }
        self.rows.forget(step);
        Ok(())
    }
}

impl Partitions {
    /// Whether changes wait for their commit's end. Those of a window cannot: its rows must be
    /// emitted before it closes, as later operators then forget it.
    pub fn waits(&self) -> bool {
        self.rows.buckets.0.is_none()
    }

    fn has_row_when_empty(&self) -> bool {
        matches!(self.functions, PartitionFunctions::Aggregates { keys: 0, .. })
    }

    fn settle(&self, step: &mut Step<'_>, emit: Emit<'_>) -> Result<()> {
        let before = step.spines.of(self.rows.space).clone();
        let waiting = std::mem::take(step.spines.of(self.waiting));
        step.spines.of(self.rows.space).absorb(waiting)?;
        let after = step.spines.of(self.rows.space).clone();
        let mut probes = [(before.probe(), -1), (after.probe(), 1)];
        let mut loaded = Loaded::default();
        let mut from = self.changed.key(i64::MIN, &[]);
        loop {
            let mut changed = Vec::new();
            step.state.scan(self.changed, &from, i64::MAX, |key, cause| {
                changed.push((Key(key.to_vec()), Reader(cause).number()));
                changed.len() < PIECE_ROWS
            })?;
            let is_last = changed.len() < PIECE_ROWS;
            for (mark, cause) in changed {
                for (probe, sign) in &mut probes {
                    let partition = Space::IN_SPINE.like(&mark);
                    let rows = loaded.load(probe, &partition)?;
                    if rows.as_ref().is_none_or(|rows| !rows.is_empty())
                        || self.has_row_when_empty()
                    {
                        loaded.states.push(PartitionState { partition, rows, sign: *sign, cause });
                    }
                }
                step.state.delete(mark.clone())?;
                from = mark;
                if loaded.rows.len() >= PIECE_ROWS {
                    self.compute(step, std::mem::take(&mut loaded), emit)?;
                    step.fit_memory()?;
                }
            }
            if is_last {
                return self.compute(step, loaded, emit);
            }
        }
    }

    fn compute(&self, step: &mut Step<'_>, loaded: Loaded, emit: Emit<'_>) -> Result<()> {
        if loaded.states.is_empty() {
            return Ok(());
        }
        let rows = loaded.rows.iter().map(|(row, _)| row);
        let columns = self.rows.row_codec.decode(rows)?;
        let mut parts = Vec::new();
        for PartitionState { partition, rows, sign, cause } in loaded.states {
            let results = rows.ok_or_else(too_large).and_then(|rows| {
                let slice = |column: &ArrayRef| column.slice(rows.start, rows.len());
                let columns = columns.iter().map(slice).collect();
                self.functions.results(columns, rows.len()).map_err(from_engine)
            });
            match results {
                Ok(columns) => {
                    let count = columns.first().map_or(0, |column| column.len());
                    let weights = vec![sign; count];
                    let causes = vec![cause; count];
                    parts.push(Changes { columns, weights, causes });
                }
                Err(error) => {
                    step.report_error(self.site, &partition, &error.to_string(), sign, cause)?
                }
            }
        }
        emit(step, Changes::merge(parts)?.net(|_, _| 0)?)
    }
}

impl Loaded {
    /// Returns where the partition's rows lie, unless they are too many.
    fn load(&mut self, probe: &mut Probe<'_>, partition: &Key) -> Result<Option<Range<usize>>> {
        let start = self.rows.len();
        let mut size = 0;
        probe.group(partition, |key, count| {
            size += count;
            let fits = size <= limits::PARTITION_ROWS;
            if fits {
                (0..count).for_each(|_| self.rows.push([SortedRows::order_and_row(key).1], 1));
            }
            Ok(fits)
        })?;
        Ok((size <= limits::PARTITION_ROWS).then_some(start..self.rows.len()))
    }
}

fn too_large() -> Error {
    Error::invalid(format!(
        "a window function, or an aggregate such as median, has more than {} rows in one partition or group. Use it when you read the view",
        limits::PARTITION_ROWS
    ))
}
