//! A window closes when a clock passes its end. This module says which windows close in a step, and
//! which state operators may then forget.

use std::ops::Range;

use reprise_query::window::Windows;

use super::{Step, time_at};
use crate::changes::Changes;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ClosedBy {
    Nothing,
    Watermark,
    /// Nothing is late for such a window, so its state stays.
    RecordTime,
}

#[derive(Clone, Copy)]
pub struct Closing {
    /// The view whose clocks count.
    pub scope: usize,
    pub by: ClosedBy,
    pub hides_open_windows: bool,
}

impl Closing {
    pub fn is_final(self) -> bool {
        self.by == ClosedBy::Watermark
    }

    /// Returns how far the clock moved in this step. A window closes if it ends after the start of
    /// that range and by its end.
    pub fn moved(self, step: &Step<'_>) -> Range<i64> {
        match self.by {
            ClosedBy::Nothing => i64::MIN..i64::MIN,
            ClosedBy::Watermark => step.moves[self.scope].bound.clone(),
            ClosedBy::RecordTime => step.moves[self.scope].record_time.clone(),
        }
    }

    /// Returns the bound that each change met. A change is late for the windows that end by its
    /// bound.
    pub fn bounds_met(self, step: &Step<'_>, changes: &Changes) -> Vec<i64> {
        if self.is_final() {
            step.moves[self.scope].bounds_met(&changes.causes)
        } else {
            vec![i64::MIN; changes.len()]
        }
    }
}

/// The frontier of a window's start or end column is the time below which its rows never change
/// again. Where several windows meet in a column, the earliest frontier counts.
#[derive(Clone)]
pub struct Frontier(pub Vec<Edge>);

#[derive(Clone)]
pub struct Edge {
    pub scope: usize,
    pub windows: Windows,
    /// The bound that the column holds, which is [`Windows::start`] or [`Windows::end`].
    pub of_window: fn(&Windows, i64) -> i64,
}

impl Frontier {
    pub fn moved(&self, step: &Step<'_>) -> Range<i64> {
        let at = |bound: fn(&Range<i64>) -> i64| {
            let of_edge = |edge: &Edge| {
                let first_open = edge.windows.slice_of(bound(&step.moves[edge.scope].bound));
                (edge.of_window)(&edge.windows, first_open)
            };
            self.0.iter().map(of_edge).min().unwrap_or(i64::MIN)
        };
        at(|moved| moved.start)..at(|moved| moved.end)
    }
}

/// No frontier reaches this bucket, and a scan of all buckets still includes it.
const NO_WINDOW: i64 = i64::MAX - 1;

/// Files an operator's state under a column of its key, to drop it as that column's frontier passes.
#[derive(Default)]
pub struct Buckets(pub Option<(usize, Frontier)>);

impl Buckets {
    pub fn of(&self, changes: &Changes, row: usize) -> i64 {
        self.0
            .as_ref()
            .map_or(0, |(column, _)| time_at(&changes.columns[*column], row).unwrap_or(NO_WINDOW))
    }

    pub fn passed(&self, step: &Step<'_>) -> Range<i64> {
        self.0.as_ref().map_or(0..0, |(_, frontier)| frontier.moved(step))
    }
}
