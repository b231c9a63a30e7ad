//! Totals by group and window, for every kind of `GROUP BY`.
//!
//! A row lies in one slice and counts for a run of windows. A step first adds rows up by group and
//! run, and then sweeps over the windows once. The values behind `DISTINCT`, `min` and `max` are kept
//! by slice, never by window. Without [`Windows`] each slice is a window of its own: a session, or
//! the one bucket of a plain aggregate.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::{Range, RangeInclusive};
use std::sync::Arc;

use arrow::array::{ArrayRef, TimestampMicrosecondArray};
use arrow::datatypes::DataType;
use hashbrown::HashMap;
use reprise_model::Result;
use reprise_query::window::Windows;

use super::pending::{Cell, Pending};
use super::totals::{Argument, Call, Totals, keep_better};
use crate::bytes::{self, Reader};
use crate::changes::Changes;
use crate::codec::{Codec, Encoded};
use crate::state::{SortedMap, Space, key};

/// Its input has the keys and then the calls' arguments. Its output has the keys, the results, and
/// the window's start and end if there are windows.
pub struct Groups {
    pub keys: Codec,
    pub calls: Vec<Call>,
    pub windows: Option<Windows>,
    pub bound_type: Option<DataType>,
    /// Shows a group once for each of its rows. The keys are then whole rows that only get windows.
    pub repeats_rows: bool,
    pub totals: Space,
    pub extremes: Space,
    pub distinct: Space,
}

pub struct Input<'a> {
    keys: Encoded,
    arguments: Vec<Argument<'a>>,
    /// Whether any call needs the values themselves.
    keeps_values: bool,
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
pub struct Shown {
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

    pub fn input<'a>(&self, columns: &'a [ArrayRef]) -> Result<Input<'a>> {
        let arguments = self
            .calls
            .iter()
            .zip(&columns[self.keys.width()..])
            .map(|(call, column)| call.argument(column));
        Ok(Input {
            keys: self.keys.encode(columns)?,
            arguments: arguments.collect::<Result<_>>()?,
            keeps_values: self.calls.iter().any(Call::keeps_values),
        })
    }

    #[inline(always)]
    pub fn add(
        &self,
        state: &mut SortedMap,
        pending: &mut Pending,
        input: &Input<'_>,
        entry: &Entry,
    ) -> Result<()> {
        if input.keeps_values {
            return self.add_with_values(state, pending, input, entry);
        }
        let group = input.keys.get(entry.row);
        let change = pending.cell(group, up_to(&entry.windows), entry.cause, self.calls.len());
        change.rows += entry.weight;
        for (total, argument) in change.calls.iter_mut().zip(&input.arguments) {
            total.add(argument, entry.row, entry.weight);
        }
        Ok(())
    }

    #[inline(never)]
    fn add_with_values(
        &self,
        state: &mut SortedMap,
        pending: &mut Pending,
        input: &Input<'_>,
        entry: &Entry,
    ) -> Result<()> {
        let (row, weight, group) = (entry.row, entry.weight, input.keys.get(entry.row));
        let calls = || {
            self.calls
                .iter()
                .zip(&input.arguments)
                .enumerate()
                .filter(|(_, (_, argument))| !argument.is_null(row))
        };
        let change = pending.cell(group, up_to(&entry.windows), entry.cause, self.calls.len());
        change.rows += weight;
        for (index, (call, argument)) in calls().filter(|(_, (call, _))| !call.is_distinct) {
            let total = &mut change.calls[index];
            if call.function.is_extreme() {
                keep_better(
                    if weight > 0 { &mut total.best } else { &mut total.best_removed },
                    Some(argument.value(row)),
                );
                state.add(
                    self.extremes
                        .key(entry.slice, &of_call(group, index))
                        .with(argument.value(row)),
                    weight,
                )?;
            } else {
                total.add(argument, row, weight);
            }
        }
        for (index, (_, argument)) in calls().filter(|(_, (call, _))| call.is_distinct) {
            let value = [&of_call(group, index), argument.value(row)].concat();
            if let Some(windows) = self.count_distinct(state, &value, entry)? {
                pending.cell(group, up_to(&windows), entry.cause, self.calls.len()).calls[index]
                    .add(argument, row, weight.signum());
            }
        }
        Ok(())
    }

    /// Counts a value in its slice, and returns the windows in which it thereby appears or vanishes.
    /// It is stored once for each block, with the list of the slices that have it.
    fn count_distinct(
        &self,
        state: &mut SortedMap,
        value: &[u8],
        entry: &Entry,
    ) -> Result<Option<RangeInclusive<i64>>> {
        let block =
            self.windows.as_ref().map_or(entry.slice, |windows| windows.block_of(entry.slice));
        let slices_in = |state: &SortedMap, block: i64| {
            Ok::<_, reprise_model::Error>(
                state.read(&self.distinct.key(block, value), read_slices)?.unwrap_or_default(),
            )
        };
        let mut slices = slices_in(state, block)?;
        let old = slices.remove(&entry.slice).unwrap_or(0);
        let new = old + entry.weight;
        slices.extend((new != 0).then_some((entry.slice, new)));
        if slices.is_empty() {
            state.delete(self.distinct.key(block, value))?;
        } else {
            state.put(self.distinct.key(block, value), write_slices(&slices));
        }
        if old != 0 && new != 0 {
            return Ok(None);
        }
        let Some(windows) = self.windows.as_ref().filter(|windows| !windows.is_tumbling()) else {
            return Ok(Some(entry.windows.clone()));
        };
        let (mut first, mut last) = entry.windows.clone().into_inner();
        let (earlier, later) =
            (slices.range(..entry.slice).next_back(), slices.range(entry.slice + 1..).next());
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
            let (group, mut best_by_slice) = (&cells[0].group[..], HashMap::new());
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

    /// Calls `apply` for each run of windows that the same cells cover, with their sum.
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
        let (mut sum, mut covering) = (Totals::new(self.calls.len()), BTreeSet::new());
        for (&(from, sign, index), &(until, ..)) in edges.iter().zip(&edges[1..]) {
            let cell = &cells[index];
            sum.add(&cell.change, sign);
            let _ = if sign > 0 {
                covering.insert((cell.cause, index))
            } else {
                covering.remove(&(cell.cause, index))
            };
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

    /// Drops these windows, and what only they and earlier ones need.
    pub fn forget(&self, state: &mut SortedMap, closed: Range<i64>) -> Result<()> {
        let (slices, blocks) =
            self.windows.as_ref().map_or((closed.clone(), closed.clone()), |windows| {
                let slices = windows.first_slice(closed.start)..windows.first_slice(closed.end);
                (slices.clone(), windows.block_of(slices.start)..windows.block_of(slices.end))
            });
        state.delete_buckets(self.totals, closed)?;
        if self.has_extremes() {
            state.delete_buckets(self.extremes, slices)?;
        }
        if self.calls.iter().any(|call| call.is_distinct) {
            state.delete_buckets(self.distinct, blocks)?;
        }
        Ok(())
    }

    pub fn output(&self, mut rows: Vec<Shown>) -> Result<Changes> {
        if rows.is_empty() {
            return Ok(Changes::default());
        }
        rows.sort_by_key(|row| row.cause);
        let mut columns = self.keys.decode(rows.iter().map(|row| &row.group[..]))?;
        for (index, call) in self.calls.iter().enumerate() {
            columns.push(call.results(rows.iter().map(|row| &row.totals.calls[index]))?);
        }
        if let Some(bound_type) = &self.bound_type {
            let bounds = |bound: fn(&Shown) -> i64| {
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
    let numbers = slices.iter().flat_map(|(slice, count)| {
        [slice.wrapping_sub(std::mem::replace(&mut previous, *slice)), *count]
    });
    bytes::of_numbers(&numbers.collect::<Vec<_>>())
}

fn read_slices(bytes: &[u8]) -> BTreeMap<i64, i64> {
    let (mut reader, mut slice) = (Reader(bytes), 0i64);
    std::iter::from_fn(|| {
        (!reader.0.is_empty()).then(|| {
            slice = slice.wrapping_add(reader.number());
            (slice, reader.number())
        })
    })
    .collect()
}
