//! A probe reads the layers of a [`Spine`](super::Spine) as if they were one sorted list. It only
//! moves forwards, so many look-ups in key order cost one pass.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use reprise_model::Result;

use super::sorted_run::Cursor;
use super::{Batch, SortedRun, key};
use crate::bytes::Reader;

enum Layer<'a> {
    Memory(&'a Batch, usize),
    /// A run is not opened until its filter says that it may hold a key.
    Disk(&'a SortedRun, Option<Cursor<'a>>),
}

impl Layer<'_> {
    #[inline(always)]
    fn key(&self) -> Option<&[u8]> {
        match self {
            Self::Memory(batch, place) => (*place < batch.len()).then(|| batch.key(*place)),
            Self::Disk(_, cursor) => cursor.as_ref()?.key(),
        }
    }

    #[inline(always)]
    fn weight(&self) -> i64 {
        match self {
            Self::Memory(batch, place) => batch.weights[*place],
            Self::Disk(_, cursor) => {
                Reader(cursor.as_ref().and_then(Cursor::value).unwrap_or_default()).number()
            }
        }
    }

    #[inline(always)]
    fn advance(&mut self) -> Result<()> {
        match self {
            Self::Memory(_, place) => *place += 1,
            Self::Disk(_, Some(cursor)) => cursor.advance()?,
            Self::Disk(_, None) => {}
        }
        Ok(())
    }

    /// Moves to a key, and returns whether it has one from there on that starts with `group`.
    #[inline]
    fn seek(&mut self, from: &[u8], group: &[u8]) -> Result<bool> {
        match self {
            Self::Memory(batch, place) => *place = batch.gallop(*place, from),
            Self::Disk(_, Some(cursor)) if cursor.key().is_none_or(|key| key >= from) => {}
            Self::Disk(run, _) if !group.is_empty() && !run.may_hold(group)? => return Ok(false),
            Self::Disk(_, Some(cursor)) => cursor.skip_to(from)?,
            Self::Disk(run, cursor) => *cursor = Some(run.seek(from)?),
        }
        Ok(self.key().is_some_and(|key| key.starts_with(group)))
    }
}

/// Each read must start after the keys for which an earlier one's visitor has returned true.
pub struct Probe<'a> {
    /// The spine's count of the keys that were passed over because their weights cancel.
    wasted: &'a AtomicUsize,
    layers: Vec<Layer<'a>>,
    /// The layers that the present read has not used up, as a heap with the least key on top.
    heap: Vec<usize>,
    /// The places in the heap that have the least key.
    least: Vec<usize>,
}

impl<'a> Probe<'a> {
    pub(super) fn new(
        batches: &'a [Arc<Batch>],
        runs: &'a [Arc<SortedRun>],
        wasted: &'a AtomicUsize,
    ) -> Self {
        let in_memory = batches.iter().map(|batch| Layer::Memory(batch, 0));
        let on_disk = runs.iter().map(|run| Layer::Disk(run, None));
        let layers = in_memory.chain(on_disk).collect();
        Self { wasted, layers, heap: Vec::new(), least: Vec::new() }
    }

    /// Visits the keys of one group and their weights, from a key in it on, while `visit` returns true.
    pub fn group(
        &mut self,
        from: &[u8],
        visit: impl FnMut(&[u8], i64) -> Result<bool>,
    ) -> Result<()> {
        self.read(from, key::through_group(from), visit)
    }

    /// Visits the keys of all groups and their weights, from a key on, while `visit` returns true.
    pub fn all(
        &mut self,
        from: &[u8],
        visit: impl FnMut(&[u8], i64) -> Result<bool>,
    ) -> Result<()> {
        self.read(from, &[], visit)
    }

    fn read(
        &mut self,
        from: &[u8],
        group: &[u8],
        mut visit: impl FnMut(&[u8], i64) -> Result<bool>,
    ) -> Result<()> {
        self.heap.clear();
        for (number, layer) in self.layers.iter_mut().enumerate() {
            if layer.seek(from, group)? {
                self.heap.push(number);
            }
        }
        (0..self.heap.len() / 2).rev().for_each(|place| self.sift_down(place));
        while !self.heap.is_empty() {
            let weight = self.find_least();
            if weight == 0 {
                self.wasted.fetch_add(1, Ordering::Relaxed);
            } else if !visit(self.key_at(0), weight)? {
                break;
            }
            // The heap is repaired from the bottom up, so that what lies below each place is a
            // heap.
            while let Some(place) = self.least.pop() {
                let layer = &mut self.layers[self.heap[place]];
                layer.advance()?;
                if !layer.key().is_some_and(|key| group.is_empty() || key.starts_with(group)) {
                    self.heap.swap_remove(place);
                }
                self.sift_down(place);
            }
        }
        Ok(())
    }

    #[inline(always)]
    fn key_at(&self, place: usize) -> &[u8] {
        self.layers[self.heap[place]].key().unwrap_or_default()
    }

    /// Returns the sum of the least key's weights.
    #[inline(always)]
    fn find_least(&mut self) -> i64 {
        self.least.clear();
        self.least.push(0);
        let mut next = 0;
        let mut weight = 0;
        while let Some(&place) = self.least.get(next) {
            weight += self.layers[self.heap[place]].weight();
            for child in 2 * place + 1..self.heap.len().min(2 * place + 3) {
                if is_same(self.key_at(child), self.key_at(0)) {
                    self.least.push(child);
                }
            }
            next += 1;
        }
        weight
    }

    #[inline(always)]
    fn sift_down(&mut self, mut place: usize) {
        while 2 * place + 1 < self.heap.len() {
            let left = 2 * place + 1;
            let right = 2 * place + 2;
            let is_right = right < self.heap.len() && self.key_at(right) < self.key_at(left);
            let child = if is_right { right } else { left };
            if self.key_at(place) <= self.key_at(child) {
                break;
            }
            self.heap.swap(place, child);
            place = child;
        }
    }
}

/// Neighbours in order share their starts, so their ends tell them apart sooner.
#[inline(always)]
fn is_same(one: &[u8], other: &[u8]) -> bool {
    one.len() == other.len() && one.last_chunk::<8>() == other.last_chunk::<8>() && one == other
}
