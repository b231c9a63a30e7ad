//! The incremental operators. Each turns the changes of its inputs into the changes of its output.
//!
//! An operator holds only its plan. All that it remembers lies in [`Step::state`], so a view's state
//! spills to disk and is saved without any operator knowing.

pub mod aggregate;
pub mod closing;
pub mod entities;
pub mod groups;
pub mod join;
pub mod map;
mod pending;
pub mod session;
pub mod source;
pub mod top;
pub mod totals;

use std::collections::BTreeMap;

use arrow::array::{ArrayRef, AsArray, TimestampMicrosecondArray};
use arrow::datatypes::TimestampMicrosecondType;
use reprise_model::{Result, Version};
use xxhash_rust::xxh3::xxh3_128;

use crate::changes::Changes;
use crate::codec::Codec;
use crate::feed::{self, Events};
use crate::results::Results;
use crate::state::{Key, SortedMap, Space, key};
use crate::watermark::Moves;

pub trait Operator: Send + Sync {
    fn step(&self, step: &mut Step<'_>) -> Result<Changes>;

    /// Whether it takes a row away only when an event is corrected.
    fn only_adds(&self) -> bool {
        false
    }
}

pub type Node = Box<dyn Operator>;

/// One run of all operators over some events.
pub struct Step<'a> {
    pub events: &'a Events,
    /// For the view itself, then for each view that it reads.
    pub moves: &'a [Moves],
    /// The first has no events. Rows that need none appear in it.
    pub is_first: bool,
    pub state: &'a mut SortedMap,
    pub results: &'a mut Results,
}

/// A place where a row can fail.
#[derive(Clone, Copy)]
pub struct Site {
    pub number: u16,
    /// Where its errors are kept, unless nobody can ask for them.
    pub errors: Option<Space>,
}

impl Step<'_> {
    pub fn version(&self) -> Version {
        self.events.last_version
    }

    /// The position that the event at `cause` corrects or voids.
    fn superseded_by(&self, cause: i64) -> Option<i64> {
        let mut slices = self.events.slices.iter();
        slices.find_map(|slice| {
            slice.supersedes(feed::positions(&slice.rows).binary_search(&cause).ok()?)
        })
    }

    /// Notes the events behind the changes that came too late for a window.
    pub fn report_late(
        &mut self,
        scope: usize,
        changes: &Changes,
        late_rows: Vec<u32>,
    ) -> Result<()> {
        if scope > 0 || late_rows.is_empty() {
            return Ok(());
        }
        // A join may take a row away and put the same back, and then the window has missed nothing.
        let late = changes.take(late_rows)?;
        let types: Vec<_> = late.columns.iter().map(|column| column.data_type().clone()).collect();
        let (rows, mut net) = (Codec::new(&types)?.encode(&late.columns)?, BTreeMap::new());
        (0..late.len()).for_each(|row| {
            *net.entry((late.causes[row], rows.get(row))).or_insert(0) += late.weights[row]
        });
        for ((cause, _), weight) in net {
            if weight != 0 || self.superseded_by(cause).is_some() {
                self.results.record_late(cause)?;
            }
        }
        Ok(())
    }

    /// Errors have weights too: taking away a row that had failed takes away its error.
    pub fn report_error(
        &mut self,
        site: Site,
        row: &[u8],
        message: &str,
        mut weight: i64,
        cause: i64,
    ) -> Result<()> {
        let Some(errors) = site.errors else { return Ok(()) };
        let group = errors.key(site.number.into(), &xxh3_128(row).to_le_bytes());
        if weight > 0 {
            return self.results.record(
                group.with_number(cause).with(message.as_bytes()),
                weight,
                self.version(),
            );
        }
        // Equal rows of several events may have failed. That of the corrected event goes first.
        let own = self.superseded_by(cause).map(|position| group.clone().with_number(position));
        for from in own.into_iter().chain([group]) {
            while weight < 0 {
                let mut found = None;
                self.results.current.scan_group(&from, |key, count| {
                    found = Some((Key(key.to_vec()), crate::bytes::Reader(count).number()));
                    false
                })?;
                let Some((key, count)) = found
                    .filter(|(key, _)| key::suffix(&from).is_empty() || key.starts_with(&from))
                else {
                    break;
                };
                self.results.record(key, weight.max(-count), self.version())?;
                weight -= weight.max(-count);
            }
        }
        Ok(())
    }
}

fn times(column: &ArrayRef) -> &TimestampMicrosecondArray {
    column.as_primitive::<TimestampMicrosecondType>()
}

fn time_at(column: &ArrayRef, row: usize) -> Option<i64> {
    column.is_valid(row).then(|| times(column).value(row))
}

pub struct Union(pub Vec<Node>);

impl Operator for Union {
    fn only_adds(&self) -> bool {
        self.0.iter().all(|input| input.only_adds())
    }

    fn step(&self, step: &mut Step<'_>) -> Result<Changes> {
        Changes::merge(self.0.iter().map(|input| input.step(step)).collect::<Result<Vec<_>>>()?)
    }
}

/// Rows that are there from the start.
pub struct Constant(pub Changes);

impl Operator for Constant {
    fn step(&self, step: &mut Step<'_>) -> Result<Changes> {
        Ok(if step.is_first { self.0.clone() } else { Changes::default() })
    }
}
