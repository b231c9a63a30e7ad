//! [`Groups`] keeps totals by group and window, for every kind of `GROUP BY`.
//!
//! A row lies in one slice and counts for a range of windows. A step first adds rows up by group
//! and range, and then sweeps over the windows once. The values behind `DISTINCT`, `min` and `max`
//! are kept by slice, never by window. Without [`Windows`] each slice is a window of its own: a
//! session, or the one bucket of a plain aggregate.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::{Range, RangeInclusive};
use std::sync::Arc;

use arrow::array::{ArrayRef, TimestampMicrosecondArray};
use arrow::datatypes::DataType;
use hashbrown::HashMap;
use reprise_model::Result;
use reprise_query::window::Windows;

use super::Step;
use super::distinct::{self, Counted};
use super::pending::{Cell, Pending};
use super::totals::{Argument, Call, Totals, keep_better};
use crate::bytes::{Put, Reader};
use crate::changes::Changes;
use crate::codec::{Codec, Encoded};
use crate::parallel;
use crate::state::{SortedMap, Space, key};

/// The plan of a `GROUP BY`. Its input has the keys and then the calls' arguments. Its output has
/// the keys, the results, and the window's start and end if there are windows.
pub struct Groups {
    pub keys: Codec,
    pub calls: Vec<Call>,
    pub windows: Option<Windows>,
    pub bound_type: Option<DataType>,
    /// Whether a group shows once for each of its rows. The keys are then whole rows, which only
    /// gain their windows.
    pub repeats_rows: bool,
    /// Whether each row counts in one window for good. Distinct values then lie in a spine.
    pub has_fixed_slices: bool,
    pub totals: Space,
    pub extremes: Space,
    /// The space of each call's distinct values. It names a spine if the slices are fixed.
    pub distinct: Vec<Space>,
}

pub struct Input<'a> {
    keys: Encoded,
    arguments: Vec<Argument<'a>>,
    /// Whether any call needs the values themselves.
    keeps_values: bool,
    /// Whether no row will be retracted, so that an extreme need not know the next best value.
    only_adds: bool,
    /// With fixed slices the changes wait here, so that the calls can take their values one call
    /// after the other, which is quicker.
    counted: Vec<Counted>,
}

/// One change of one row.
pub struct Entry {
    pub row: usize,
    pub weight: i64,
    pub cause: i64,
    pub slice: i64,
    /// Those of the slice's windows that are open.
    pub windows: RangeInclusive<i64>,
}

/// A row of the output.
pub struct GroupRow {
    pub group: Vec<u8>,
    pub bounds: Range<i64>,
    pub totals: Totals,
    pub sign: i64,
    pub cause: i64,
}

/// What a flush did to one group in one window.
pub struct Updated<'a> {
    pub window: i64,
    pub group: &'a [u8],
    pub old: Totals,
    pub new: Totals,
    pub cause: i64,
}

impl Groups {
    pub fn has_extremes(&self) -> bool {
        self.calls.iter().any(|call| call.function.is_extreme())
    }

    pub fn input<'a>(&self, columns: &'a [ArrayRef], only_adds: bool) -> Result<Input<'a>> {
        let arguments = self
            .calls
            .iter()
            .zip(&columns[self.keys.width()..])
            .map(|(call, column)| call.argument(column));
        Ok(Input {
            keys: self.keys.encode(columns)?,
            arguments: arguments.collect::<Result<_>>()?,
            keeps_values: self.keeps_values(),
            only_adds,
            counted: Vec::new(),
        })
    }

    /// Adds the values that wait in an input. It must be called after the input's last row, and
    /// before the next flush.
    pub fn end_input(
        &self,
        step: &mut Step<'_>,
        pending: &mut Pending,
        input: Input<'_>,
    ) -> Result<()> {
        let mut distinct = Vec::new();
        let only_adds = input.only_adds;
        let calls = self.calls.iter().zip(&input.arguments).enumerate();
        for (index, (call, argument)) in calls.filter(|_| !input.counted.is_empty()) {
            if call.is_distinct {
                distinct.push((index, std::mem::take(step.spines.of(self.distinct[index]))));
                continue;
            }
            for change in input.counted.iter().filter(|it| !argument.is_null(it.row as usize)) {
                let cell = &mut pending.cells[change.cell as usize];
                let slice = cell.windows.start;
                self.add_value(step.state, &input, index, (cell, slice), *change)?;
            }
        }
        let changes = (&input.counted[..], &pending.cells[..]);
        let is_large = input.counted.len() >= parallel::LEAST_ROWS;
        let found = parallel::map(distinct, is_large, |(index, mut spine)| {
            let found =
                distinct::transitions(&mut spine, changes, &input.arguments[index], only_adds);
            (index, spine, found)
        });
        for (index, spine, transitions) in found {
            *step.spines.of(self.distinct[index]) = spine;
            for Counted { row, cell, weight } in transitions? {
                let total = &mut pending.cells[cell as usize].change.calls[index];
                total.add(&input.arguments[index], row as usize, weight);
            }
        }
        Ok(())
    }

    pub fn keeps_values(&self) -> bool {
        self.calls.iter().any(Call::keeps_values)
    }

    pub fn has_distinct(&self) -> bool {
        self.calls.iter().any(|call| call.is_distinct)
    }

    #[inline(always)]
    pub fn add(
        &self,
        state: &mut SortedMap,
        pending: &mut Pending,
        input: &mut Input<'_>,
        entry: &Entry,
    ) -> Result<()> {
        let row = entry.row;
        let weight = entry.weight;
        let group = input.keys.get(entry.row);
        let cell = pending.number(group, up_to(&entry.windows), entry.cause, self.calls.len());
        let change = &mut pending.cells[cell].change;
        change.rows += weight;
        if !input.keeps_values {
            for (total, argument) in change.calls.iter_mut().zip(&input.arguments) {
                total.add(argument, row, weight);
            }
            return Ok(());
        }
        let counted = Counted { row: row as u32, cell: cell as u32, weight };
        if !self.has_fixed_slices {
            return self.add_with_values(state, pending, input, entry, counted);
        }
        input.counted.push(counted);
        Ok(())
    }

    #[inline(never)]
    fn add_with_values(
        &self,
        state: &mut SortedMap,
        pending: &mut Pending,
        input: &Input<'_>,
        entry: &Entry,
        counted: Counted,
    ) -> Result<()> {
        let row = entry.row;
        let group = input.keys.get(entry.row);
        for (index, argument) in input.arguments.iter().enumerate() {
            if argument.is_null(row) {
                continue;
            } else if !self.calls[index].is_distinct {
                let cell = &mut pending.cells[counted.cell as usize];
                self.add_value(state, input, index, (cell, entry.slice), counted)?;
                continue;
            }
            let value = [group, argument.value(row)].concat();
            if let Some(windows) =
                self.count_distinct(state, self.distinct[index], &value, entry)?
            {
                let change = pending.cell(group, up_to(&windows), entry.cause, self.calls.len());
                change.calls[index].add(argument, row, entry.weight.signum());
            }
        }
        Ok(())
    }

    /// Adds a value that is not null to a call that is not distinct.
    #[inline(always)]
    fn add_value(
        &self,
        state: &mut SortedMap,
        input: &Input<'_>,
        call: usize,
        (cell, slice): (&mut Cell, i64),
        Counted { row, weight, .. }: Counted,
    ) -> Result<()> {
        let total = &mut cell.change.calls[call];
        let argument = &input.arguments[call];
        if !self.calls[call].function.is_extreme() {
            total.add(argument, row as usize, weight);
            return Ok(());
        }
        let value = argument.value(row as usize);
        keep_better(
            if weight > 0 { &mut total.best } else { &mut total.best_removed },
            Some(value),
        );
        if !input.only_adds {
            state.add(self.extremes.key(slice, &of_call(&cell.group, call)).with(value), weight)?;
        }
        Ok(())
    }

    /// Counts a value in its slice, and returns the windows in which it thereby appears or
    /// vanishes. The value is stored once for each block, with the list of the slices that have it.
    fn count_distinct(
        &self,
        state: &mut SortedMap,
        space: Space,
        value: &[u8],
        entry: &Entry,
    ) -> Result<Option<RangeInclusive<i64>>> {
        let block =
            self.windows.as_ref().map_or(entry.slice, |windows| windows.block_of(entry.slice));
        let slices_in = |state: &SortedMap, block: i64| {
            Ok::<_, reprise_model::Error>(
                state.read(&space.key(block, value), read_slices)?.unwrap_or_default(),
            )
        };
        let mut slices = slices_in(state, block)?;
        let old = slices.remove(&entry.slice).unwrap_or(0);
        let new = old + entry.weight;
        if new != 0 {
            slices.insert(entry.slice, new);
        }
        if slices.is_empty() {
            state.delete(space.key(block, value))?;
        } else {
            state.put(space.key(block, value), write_slices(&slices));
        }
        if old != 0 && new != 0 {
            return Ok(None);
        }
        let Some(windows) = &self.windows else {
            return Ok(Some(entry.windows.clone()));
        };
        let (mut first, mut last) = entry.windows.clone().into_inner();
        let earlier = slices.range(..entry.slice).next_back();
        let later = slices.range(entry.slice + 1..).next();
        let earlier = match earlier {
            Some((slice, _)) => Some(*slice),
            None => slices_in(state, block - 1)?.pop_last().map(|(slice, _)| slice),
        };
        let later = match later {
            Some((slice, _)) => Some(*slice),
            None => slices_in(state, block + 1)?.pop_first().map(|(slice, _)| slice),
        };
        first = earlier.map_or(first, |slice| first.max(windows.last_window(slice) + 1));
        last = later.map_or(last, |slice| last.min(slice - 1));
        Ok((first <= last).then_some(first..=last))
    }

    pub fn flush(
        &self,
        state: &mut SortedMap,
        pending: &mut Pending,
        mut report: impl FnMut(Updated<'_>),
    ) -> Result<()> {
        for cells in pending.take().chunk_by(|one, other| one.group == other.group) {
            let group = &cells[0].group[..];
            let mut best_by_slice = HashMap::new();
            let mut apply = |windows: Range<i64>, change: &Totals, cause: i64| {
                for window in windows {
                    let (old, new) =
                        self.apply(state, window, group, change, &mut best_by_slice)?;
                    report(Updated { window, group, old, new, cause });
                }
                Ok(())
            };
            match cells {
                [cell] => apply(cell.windows.clone(), &cell.change, cell.cause)?,
                _ => self.sweep(cells, apply)?,
            }
        }
        Ok(())
    }

    /// Calls `apply` for each range of windows that the same cells cover, with the sum of those
    /// cells.
    fn sweep(
        &self,
        cells: &[Cell],
        mut apply: impl FnMut(Range<i64>, &Totals, i64) -> Result<()>,
    ) -> Result<()> {
        let edges = cells.iter().enumerate().flat_map(|(index, Cell { windows, .. })| {
            [(windows.start, 1, index), (windows.end, -1, index)]
        });
        let mut edges: Vec<(i64, i64, usize)> = edges.collect();
        edges.sort_unstable();
        let mut sum = Totals::new(self.calls.len());
        let mut covering = BTreeSet::new();
        for (&(from, sign, index), &(until, ..)) in edges.iter().zip(&edges[1..]) {
            let cell = &cells[index];
            sum.add(&cell.change, sign);
            if sign > 0 {
                covering.insert((cell.cause, index));
            } else {
                covering.remove(&(cell.cause, index));
            }
            let Some((cause, _)) = covering.last().filter(|_| from < until) else { continue };
            for call in (0..self.calls.len()).filter(|call| self.calls[*call].function.is_extreme())
            {
                let totals = || covering.iter().map(|(_, index)| &cells[*index].change.calls[call]);
                sum.calls[call].best =
                    totals().filter_map(|total| total.best.as_ref()).min().cloned();
                sum.calls[call].best_removed =
                    totals().filter_map(|total| total.best_removed.as_ref()).min().cloned();
            }
            apply(from..until, &sum, *cause)?;
        }
        Ok(())
    }

    fn apply(
        &self,
        state: &mut SortedMap,
        window: i64,
        group: &[u8],
        change: &Totals,
        best_by_slice: &mut HashMap<(i64, usize), Option<Vec<u8>>>,
    ) -> Result<(Totals, Totals)> {
        let key = self.totals.key(window, group);
        let old = state
            .read(&key, |bytes| Totals::decode(bytes, &self.calls))?
            .unwrap_or_else(|| Totals::new(self.calls.len()));
        let mut new = old.clone();
        new.add(change, 1);
        for (index, (total, change)) in new.calls.iter_mut().zip(&change.calls).enumerate() {
            keep_better(&mut total.best, change.best.as_deref());
            if change.best_removed.is_none() || change.best_removed > total.best {
                continue;
            }
            total.best = None;
            for slice in
                self.windows.as_ref().map_or(window, |windows| windows.first_slice(window))..=window
            {
                if !best_by_slice.contains_key(&(slice, index)) {
                    let mut best = None;
                    state.scan_group(
                        &self.extremes.key(slice, &of_call(group, index)),
                        |key, _| {
                            best = Some(key::suffix(key).to_vec());
                            false
                        },
                    )?;
                    best_by_slice.insert((slice, index), best);
                }
                keep_better(&mut total.best, best_by_slice[&(slice, index)].as_deref());
            }
        }
        if new.rows == 0 {
            state.delete(key)?;
        } else {
            state.put(key, new.encode(&self.calls));
        }
        Ok((old, new))
    }

    /// Visits every group of some windows.
    pub fn read(
        &self,
        state: &SortedMap,
        windows: Range<i64>,
        mut visit: impl FnMut(i64, &[u8], Totals),
    ) -> Result<()> {
        state.scan_buckets(self.totals, windows, |key, value| {
            visit(key::bucket(key), key::group(key), Totals::decode(value, &self.calls))
        })
    }

    /// Adds the totals of one window to those of another, and drops the first. It may be used only
    /// where no values are kept.
    pub fn join(&self, step: &mut Step<'_>, from: i64, to: i64) -> Result<()> {
        let mut moved = Vec::new();
        self.read(step.state, from..from + 1, |_, group, totals| {
            moved.push((group.to_vec(), totals))
        })?;
        for (group, totals) in moved {
            self.apply(step.state, to, &group, &totals, &mut HashMap::new())?;
        }
        self.forget(step, from..from + 1)
    }

    /// Drops these windows, and what only they and earlier ones need.
    pub fn forget(&self, step: &mut Step<'_>, closed: Range<i64>) -> Result<()> {
        let state = &mut *step.state;
        let (slices, blocks) =
            self.windows.as_ref().map_or((closed.clone(), closed.clone()), |windows| {
                let slices = windows.first_slice(closed.start)..windows.first_slice(closed.end);
                (slices.clone(), windows.block_of(slices.start)..windows.block_of(slices.end))
            });
        state.delete_buckets(self.totals, closed.clone())?;
        if self.has_extremes() {
            state.delete_buckets(self.extremes, slices)?;
        }
        for (_, space) in self.calls.iter().zip(&self.distinct).filter(|(call, _)| call.is_distinct)
        {
            if self.has_fixed_slices {
                step.spines.of(*space).forget(closed.end);
            } else {
                state.delete_buckets(*space, blocks.clone())?;
            }
        }
        Ok(())
    }

    pub fn output(&self, mut rows: Vec<GroupRow>) -> Result<Changes> {
        if rows.is_empty() {
            return Ok(Changes::default());
        }
        rows.sort_by_key(|row| row.cause);
        let mut columns = self.keys.decode(rows.iter().map(|row| &row.group[..]))?;
        for (index, call) in self.calls.iter().enumerate() {
            columns.push(call.results(rows.iter().map(|row| &row.totals.calls[index]))?);
        }
        if let Some(bound_type) = &self.bound_type {
            let bounds = |bound: fn(&GroupRow) -> i64| {
                Arc::new(
                    TimestampMicrosecondArray::from_iter_values(rows.iter().map(bound))
                        .with_data_type(bound_type.clone()),
                ) as ArrayRef
            };
            columns.extend([bounds(|row| row.bounds.start), bounds(|row| row.bounds.end)]);
        }
        Ok(Changes {
            columns,
            weights: rows
                .iter()
                .map(|row| row.sign * if self.repeats_rows { row.totals.rows } else { 1 })
                .collect(),
            causes: rows.iter().map(|row| row.cause).collect(),
        })
    }
}

fn up_to(windows: &RangeInclusive<i64>) -> Range<i64> {
    *windows.start()..windows.end().wrapping_add(1)
}

fn of_call(group: &[u8], call: usize) -> Vec<u8> {
    [group, &(call as u16).to_be_bytes()].concat()
}

/// Each slice is written as its distance from the one before, with its count.
fn write_slices(slices: &BTreeMap<i64, i64>) -> Vec<u8> {
    let mut previous = 0;
    let mut bytes = Vec::new();
    for (slice, count) in slices {
        bytes.put_number(slice.wrapping_sub(previous));
        bytes.put_number(*count);
        previous = *slice;
    }
    bytes
}

fn read_slices(bytes: &[u8]) -> BTreeMap<i64, i64> {
    let mut reader = Reader(bytes);
    let mut slice = 0i64;
    let mut slices = BTreeMap::new();
    while !reader.0.is_empty() {
        slice = slice.wrapping_add(reader.number());
        slices.insert(slice, reader.number());
    }
    slices
}
