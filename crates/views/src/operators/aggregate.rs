//! These operators compute a `GROUP BY`, either by itself or over tumbling, hopping or cumulating
//! windows.

use std::ops::Range;

use reprise_model::Result;
use reprise_query::window::Windows;

use super::closing::{Buckets, Closing};
use super::groups::{Entry, GroupRow, Groups, Input, Updated};
use super::pending::Pending;
use super::totals::Totals;
use super::{Emit, Node, Operator, PIECE_ROWS, Step, times};
use crate::changes::Changes;
use crate::parallel;
use crate::state::SortedMap;

pub struct Aggregate {
    pub input: Node,
    pub groups: Groups,
    pub buckets: Buckets,
}

impl Updated<'_> {
    fn show(self, bounds: Range<i64>, shows_empty: bool, shown: &mut Vec<GroupRow>) {
        for (totals, sign) in [(self.old, -1), (self.new, 1)] {
            if totals.rows != 0 || shows_empty {
                shown.push(GroupRow {
                    group: self.group.to_vec(),
                    bounds: bounds.clone(),
                    totals,
                    sign,
                    cause: self.cause,
                });
            }
        }
    }
}

impl Operator for Aggregate {
    fn run(&self, step: &mut Step<'_>, emit: Emit<'_>) -> Result<()> {
        let groups = &self.groups;
        let mut pending = Pending::default();
        if step.is_first && self.is_global() {
            let totals = Totals::new(groups.calls.len());
            let empty = GroupRow { group: Vec::new(), bounds: 0..0, totals, sign: 1, cause: 0 };
            emit(step, groups.output(vec![empty])?)?;
        }
        self.input.run(step, &mut |step, changes| {
            if pending.len() >= PIECE_ROWS {
                self.flush(step, &mut pending, emit)?;
            }
            self.add(step, &changes, &mut pending)
        })?;
        self.flush(step, &mut pending, emit)?;
        let passed = self.buckets.passed(step);
        groups.forget(step, passed)
    }

    fn fans_out(&self) -> bool {
        !self.is_global() && self.input.fans_out()
    }
}

impl Aggregate {
    fn is_global(&self) -> bool {
        self.groups.keys.width() == 0
    }

    fn add(&self, step: &mut Step<'_>, changes: &Changes, pending: &mut Pending) -> Result<()> {
        if changes.is_empty() {
            return Ok(());
        }
        let mut input = self.groups.input(&changes.columns, step.only_adds(&self.input))?;
        for row in 0..changes.len() {
            let slice = self.buckets.of(changes, row);
            let weight = changes.weights[row];
            let cause = changes.causes[row];
            let entry = Entry { row, weight, cause, slice, windows: slice..=slice };
            self.groups.add(step.state, pending, &mut input, &entry)?;
        }
        self.groups.end_input(step, pending, input)
    }

    fn flush(&self, step: &mut Step<'_>, pending: &mut Pending, emit: Emit<'_>) -> Result<()> {
        let mut shown = Vec::new();
        self.groups.flush(step.state, pending, |updated| {
            updated.show(0..0, self.is_global(), &mut shown)
        })?;
        emit(step, self.groups.output(shown)?)
    }
}

/// A `GROUP BY` over windows. Its input has the time after the columns that [`Groups`] reads.
pub struct WindowAggregate {
    pub input: Node,
    pub groups: Groups,
    pub windows: Windows,
    pub closing: Closing,
}

/// Remembers the slice of the last time that was asked for, since the next time is usually in it
/// too.
#[derive(Default)]
struct SliceCache {
    span: Range<i64>,
    slice: i64,
    last_window: i64,
}

impl SliceCache {
    fn of(&mut self, windows: &Windows, time: i64) -> (i64, i64) {
        if !self.span.contains(&time) {
            let slice = windows.slice_of(time);
            let span = windows.span_of_slice(slice);
            *self = Self {
                span: span.start.min(time)..span.end,
                slice,
                last_window: windows.last_window(slice),
            };
        }
        (self.slice, self.last_window)
    }
}

impl Operator for WindowAggregate {
    fn run(&self, step: &mut Step<'_>, emit: Emit<'_>) -> Result<()> {
        let changes = self.input.gather(step)?;
        let mut shown = Vec::new();
        let moved = self.closing.moved(step);
        let closing = self.windows.slice_of(moved.start)..self.windows.slice_of(moved.end);
        if !changes.is_empty() {
            let first_hidden =
                if self.closing.hides_open_windows { closing.start } else { i64::MAX };
            self.count(step, &changes, |updated| {
                if updated.window < first_hidden {
                    let bounds = self.bounds(updated.window);
                    updated.show(bounds, false, &mut shown);
                }
            })?;
        }
        if self.closing.hides_open_windows {
            self.groups.read(step.state, closing.clone(), |window, group, totals| {
                let cause = step.events.last_position.0;
                shown.push(GroupRow {
                    group: group.to_vec(),
                    bounds: self.bounds(window),
                    totals,
                    sign: 1,
                    cause,
                });
            })?;
        }
        if self.closing.is_final() && !closing.is_empty() {
            self.groups.forget(step, closing)?;
        }
        emit(step, self.groups.output(shown)?)
    }
}

impl WindowAggregate {
    fn bounds(&self, window: i64) -> Range<i64> {
        self.windows.start(window)..self.windows.end(window)
    }

    fn count(
        &self,
        step: &mut Step<'_>,
        changes: &Changes,
        mut report: impl FnMut(Updated<'_>),
    ) -> Result<()> {
        let groups = &self.groups;
        let only_adds = step.only_adds(&self.input);
        let bounds = self.closing.bounds_met(step, changes);
        let mut pending = Pending::default();
        let mut late = Vec::new();
        if groups.keeps_values() {
            let mut input = groups.input(&changes.columns, only_adds)?;
            late =
                self.add(step.state, &mut pending, (changes, &mut input, &bounds), &mut report)?;
            groups.end_input(step, &mut pending, input)?;
        } else {
            // Counts and sums need no state before the flush, so each core adds up some of the rows.
            let of_part = |rows: Range<usize>| {
                let part = changes.slice(rows.start, rows.end);
                let mut pending = Pending::default();
                let part =
                    (&part, &mut groups.input(&part.columns, only_adds)?, &bounds[rows.clone()]);
                let late = self.add(&mut SortedMap::default(), &mut pending, part, |_| {})?;
                Ok((pending.cells, late.into_iter().map(move |row| row + rows.start as u32)))
            };
            for part in parallel::map(parallel::parts(changes.len()), true, of_part) {
                let (cells, late_rows) = (part as Result<_>)?;
                pending.cells.extend(cells);
                late.extend(late_rows);
            }
        }
        groups.flush(step.state, &mut pending, report)?;
        step.report_late(self.closing.scope, changes, late)
    }

    /// Adds changes to `pending`, and returns the rows that were late. `bounds` holds the bound
    /// that each change met.
    fn add(
        &self,
        state: &mut SortedMap,
        pending: &mut Pending,
        (changes, input, bounds): (&Changes, &mut Input<'_>, &[i64]),
        mut report: impl FnMut(Updated<'_>),
    ) -> Result<Vec<u32>> {
        let groups = &self.groups;
        let times = times(&changes.columns[groups.keys.width() + groups.calls.len()]);
        let mut late = Vec::new();
        let has_extremes = groups.has_extremes();
        let mut time_cache = SliceCache::default();
        let mut bound_cache = SliceCache::default();
        let mut lowest_pending = i64::MAX;
        for (row, (time, bound)) in times.iter().zip(bounds.iter().copied()).enumerate() {
            let Some(time) = time else { continue };
            let (slice, last) = time_cache.of(&self.windows, time);
            let (first_open, _) = bound_cache.of(&self.windows, bound);
            if slice < first_open {
                late.push(row as u32);
                if last < first_open {
                    continue;
                } else if has_extremes && lowest_pending < first_open {
                    // A closed window must find its extreme before its slice gets this row.
                    groups.flush(state, pending, &mut report)?;
                    lowest_pending = i64::MAX;
                }
            }
            let first = slice.max(first_open);
            let weight = changes.weights[row];
            let cause = changes.causes[row];
            lowest_pending = lowest_pending.min(first);
            let entry = Entry { row, weight, cause, slice, windows: first..=last };
            groups.add(state, pending, input, &entry)?;
        }
        Ok(late)
    }
}
