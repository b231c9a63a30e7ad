//! Each incremental operator turns the changes of its inputs into the changes of its output.
//!
//! An operator holds only its plan. All that it remembers lies in [`Step::state`] and
//! [`Step::spines`], so a view's state spills to disk and is saved without any operator knowing.

pub mod aggregate;
pub mod closing;
mod distinct;
pub mod entities;
mod entity_bytes;
pub mod groups;
pub mod inner_join;
pub mod join;
pub mod map;
pub mod partition_functions;
pub mod partitions;
mod pending;
pub mod session;
pub mod sorted_rows;
pub mod source;
pub mod top;
pub mod totals;
pub mod unnest;

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, TimestampMicrosecondArray};
use arrow::datatypes::TimestampMicrosecondType;
use reprise_model::{Result, Version};
use xxhash_rust::xxh3::xxh3_128;

use crate::changes::Changes;
use crate::codec::Codec;
use crate::feed::{self, Events};
use crate::results::Results;
use crate::state::{Key, Layered, SortedMap, Space, Spines, key, write_all};
use crate::watermark::ClockMoves;

/// An operator that can emit more rows than it gets emits about this many at a time.
const PIECE_ROWS: usize = 65_536;

/// A callback that receives an operator's changes in pieces, which may be empty.
pub type Emit<'a> = &'a mut dyn FnMut(&mut Step<'_>, Changes) -> Result<()>;

pub trait Operator: Send + Sync {
    /// Emits the operator's changes for one step. It is called once in every step.
    fn run(&self, step: &mut Step<'_>, emit: Emit<'_>) -> Result<()>;

    /// Whether the operator retracts a row only when an event is corrected.
    fn only_adds(&self) -> bool {
        false
    }

    /// Whether a few events can make the operator emit many rows.
    fn fans_out(&self) -> bool {
        false
    }
}

pub type Node = Box<dyn Operator>;

impl dyn Operator {
    /// Runs the operator, and merges all its pieces of this step.
    fn gather(&self, step: &mut Step<'_>) -> Result<Changes> {
        let mut pieces = Vec::new();
        let mut latest = 0;
        self.run(step, &mut |_, mut piece| {
            // Merging goes by cause, and must not put a removal before the row that it removes.
            for cause in piece.causes.iter_mut().take_while(|cause| **cause < latest) {
                *cause = latest;
            }
            latest = piece.causes.last().copied().unwrap_or(latest);
            pieces.push(piece);
            Ok(())
        })?;
        Changes::merge(pieces)
    }
}

/// What a step is for.
#[derive(Clone, Copy)]
pub enum StepKind<'a> {
    /// The step has the log's next events.
    Events,
    /// The step is a tick at this record time.
    Tick(i64),
    /// The step has no events, and operators do the work that they have deferred.
    Settling,
    /// The step has events of a table at a fixed moment, which has this number among such tables.
    Fixed(usize),
    /// The step has changes to the followed view with this number.
    Followed(usize, &'a Changes),
    /// The step's events are [tried](crate::Trial) out of their order.
    Trial { undoes: bool },
}

/// One pass of all operators over some events.
pub struct Step<'a> {
    pub events: &'a Events,
    pub kind: StepKind<'a>,
    /// How the clocks moved, for the view itself and then for each view that it reads.
    pub moves: &'a [ClockMoves],
    /// Whether this is the first step, which has no events. Rows that need no event appear in it.
    pub is_first: bool,
    /// Whether operators must do the work that they have deferred until a commit's end. Such a step
    /// has no events either.
    pub settles: bool,
    /// Whether an event may be corrected or voided, now or later.
    pub retracts: bool,
    pub state: &'a mut SortedMap,
    pub spines: &'a mut Spines,
    pub results: &'a mut Results,
    /// A plan that follows views only counts the rows that fail, as it cannot name their events.
    pub unnamed_errors: Option<&'a mut i64>,
    pub memory: MemoryBudget<'a>,
    /// What each [`Shared`] operator has given in this step.
    pub shared: Vec<(u16, Changes)>,
}

/// Lists everything that a view stores.
pub fn parts<'a>(
    state: &'a mut SortedMap,
    spines: &'a mut Spines,
    results: &'a mut Results,
) -> Vec<&'a mut dyn Layered> {
    let spines = spines.0.values_mut().map(|spine| spine as &mut dyn Layered);
    spines.chain([state as &mut dyn Layered]).chain(results.parts()).collect()
}

/// What a view may keep in memory, and the way to move a map to the disk.
#[derive(Clone, Copy)]
pub struct MemoryBudget<'a> {
    pub bytes: u64,
    pub spill: &'a (dyn Fn(&mut dyn Layered) -> Result<()> + Sync),
}

impl MemoryBudget<'_> {
    pub fn fit(self, parts: Vec<&mut dyn Layered>) -> Result<()> {
        if parts.iter().map(|part| part.memory()).sum::<u64>() > self.bytes {
            write_all(parts, self.spill)?;
        }
        Ok(())
    }
}

/// A place where a row can fail.
#[derive(Clone, Copy)]
pub struct ErrorSite {
    pub number: u16,
    /// The space that keeps the site's errors, or `None` if nobody can ask for them.
    pub errors: Option<Space>,
}

impl Step<'_> {
    pub fn version(&self) -> Version {
        self.events.last_version
    }

    /// Spills state if it has outgrown its memory. An operator calls this between its pieces.
    fn fit_memory(&mut self) -> Result<()> {
        self.memory.fit(parts(self.state, self.spines, self.results))
    }

    /// Whether an operator can count on this input never retracting a row.
    fn only_adds(&self, input: &Node) -> bool {
        !self.retracts && input.only_adds()
    }

    /// Returns the position that the event at `cause` corrects or voids.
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
        // A join may retract a row and add the same again, and then the window has missed nothing.
        let late = changes.take(late_rows)?;

        let rows = Codec::of(&late.columns)?.encode(&late.columns)?;
        let mut net = BTreeMap::new();
        for row in 0..late.len() {
            *net.entry((late.causes[row], rows.get(row))).or_insert(0) += late.weights[row];
        }
        for ((cause, _), weight) in net {
            if weight != 0 || self.superseded_by(cause).is_some() {
                self.results.record_late(cause)?;
            }
        }
        Ok(())
    }

    /// Records a row that failed. Errors have weights too, so retracting such a row retracts its
    /// error.
    pub fn report_error(
        &mut self,
        site: ErrorSite,
        row: &[u8],
        message: &str,
        mut weight: i64,
        cause: i64,
    ) -> Result<()> {
        let Some(errors) = site.errors else { return Ok(()) };
        if let Some(count) = &mut self.unnamed_errors {
            **count += weight;
            return Ok(());
        }
        let group = errors.key(site.number.into(), &xxh3_128(row).to_le_bytes());
        if weight > 0 {
            return self.results.record(
                group.with_number(cause).with(message.as_bytes()),
                weight,
                self.version(),
            );
        }
        // Equal rows of several events may have failed. The corrected event's error is retracted
        // first.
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

    fn run(&self, step: &mut Step<'_>, emit: Emit<'_>) -> Result<()> {
        let parts: Vec<_> = self.0.iter().map(|input| input.gather(step)).collect::<Result<_>>()?;
        emit(step, Changes::merge(parts)?)
    }
}

/// A part of a query that may stand in it more than once, and is computed once.
#[derive(Clone)]
pub struct Shared {
    pub number: u16,
    pub input: Arc<dyn Operator>,
}

impl Operator for Shared {
    fn run(&self, step: &mut Step<'_>, emit: Emit<'_>) -> Result<()> {
        let known = step.shared.iter().find(|(number, _)| *number == self.number);
        let changes = match known {
            Some((_, changes)) => changes.clone(),
            None => {
                let changes = self.input.gather(step)?;
                step.shared.push((self.number, changes.clone()));
                changes
            }
        };
        emit(step, changes)
    }
}

/// Rows that are there from the start.
pub struct Constant(pub Changes);

impl Operator for Constant {
    fn run(&self, step: &mut Step<'_>, emit: Emit<'_>) -> Result<()> {
        if step.is_first { emit(step, self.0.clone()) } else { Ok(()) }
    }
}
