//! This operator computes session windows together with their aggregate.
//!
//! A session keeps its number while it grows, and its totals are filed under that number. So a row
//! costs the same however long its session is. When two sessions meet, the rows of the smaller
//! move. Where no row is ever retracted, no row is kept, and the smaller one's totals move instead.

use std::collections::BTreeMap;
use std::ops::Range;

use arrow::array::AsArray;
use reprise_model::Result;

use super::closing::{ClosedBy, Closing};
use super::groups::{Entry, GroupRow, Groups};
use super::pending::Pending;
use super::{Emit, Node, Operator, Step, time_at};
use crate::bytes::{self, Reader};
use crate::changes::Changes;
use crate::codec::Codec;
use crate::state::{Batch, Key, Space, key};

/// After the columns that [`Groups`] reads, its input has the time, whether the row counts or only
/// keeps its session going, and the partition.
pub struct Sessions {
    pub input: Node,
    pub groups: Groups,
    pub gap: i64,
    pub closing: Closing,
    pub partitions: Codec,
    /// The codec of the columns before the partition.
    pub row_codec: Codec,
    /// The sessions, by partition and last time.
    pub sessions: Space,
    /// The rows, by partition and time.
    pub rows: Space,
    /// Sessions that will close, by their end.
    pub timers: Space,
    /// Each partition's last closed end. It outlives the state, so it lies among the results.
    pub closed_ends: Space,
    pub counter: Space,
}

#[derive(Clone, Copy)]
struct Session {
    number: i64,
    first: i64,
    last: i64,
    rows: i64,
}

impl Session {
    fn encode(self) -> Vec<u8> {
        bytes::of_numbers(&[self.number, self.first, self.last, self.rows])
    }

    fn decode(reader: &mut Reader<'_>) -> Self {
        Self {
            number: reader.number(),
            first: reader.number(),
            last: reader.number(),
            rows: reader.number(),
        }
    }
}

/// The session of the last row. It is written to the state only once a row comes that it cannot
/// take.
struct GrowingSession {
    old: Session,
    new: Session,
    /// When the session after it starts.
    next_first: i64,
}

impl GrowingSession {
    /// Whether a row joins this session and no other, and is not late.
    fn takes(&self, time: i64, bound: i64, gap: i64) -> bool {
        (self.new.first.max(bound)..self.new.last.saturating_add(gap)).contains(&time)
            && time.saturating_add(gap) <= self.next_first
    }
}

/// A session as it was before this step, and as it is.
struct Touched {
    partition: Vec<u8>,
    old: Option<Session>,
    new: Option<Session>,
    cause: i64,
}

/// The work of one step on sessions.
struct SessionStep<'a, 'b> {
    plan: &'a Sessions,
    step: &'a mut Step<'b>,
    pending: Pending,
    touched: BTreeMap<i64, Touched>,
    shown: Vec<GroupRow>,
    partition: Vec<u8>,
    cause: i64,
    keeps_rows: bool,
    /// The numbers of the sessions whose totals are still to move, each with the one that gets them.
    joined: Vec<(i64, i64)>,
}

impl Operator for Sessions {
    fn run(&self, step: &mut Step<'_>, emit: Emit<'_>) -> Result<()> {
        let changes = self.input.gather(step)?;
        let keeps_rows = !step.only_adds(&self.input) || self.groups.has_distinct();
        let mut work = SessionStep {
            keeps_rows,
            joined: Vec::new(),
            plan: self,
            step,
            pending: Pending::default(),
            touched: BTreeMap::new(),
            shown: Vec::new(),
            partition: Vec::new(),
            cause: 0,
        };
        if !changes.is_empty() {
            work.take_in(&changes)?;
        }
        work.settle()?;
        let changes = self.groups.output(work.shown)?;
        emit(step, changes)
    }
}

impl SessionStep<'_, '_> {
    fn take_in(&mut self, changes: &Changes) -> Result<()> {
        let plan = self.plan;
        let width = self.plan.row_codec.width();
        let rows = plan.row_codec.encode(if self.keeps_rows { &changes.columns } else { &[] })?;
        let partitions = plan.partitions.encode(&changes.columns[width..])?;
        let mut input = plan.groups.input(&changes.columns, !self.keeps_rows)?;
        let counts = changes.columns[width - 1].as_boolean();
        let mut late = Vec::new();
        let bounds = plan.closing.bounds_met(self.step, changes);
        let mut by_partition = Batch::with_capacity(changes.len(), partitions.bytes());
        (0..changes.len()).for_each(|row| by_partition.push([partitions.get(row)], 1));
        let mut growing: Option<GrowingSession> = None;
        for row in by_partition.order().into_iter().map(|row| row as usize) {
            let Some(time) = time_at(&changes.columns[width - 2], row) else { continue };
            let weight = changes.weights[row];
            let bound = bounds[row];
            let goes_on = partitions.get(row) == self.partition
                && weight > 0
                && growing.as_ref().is_some_and(|it| it.takes(time, bound, plan.gap));
            if !goes_on {
                self.put_back(growing.take())?;
                partitions.get(row).clone_into(&mut self.partition);
            }
            self.cause = changes.causes[row];
            let stored =
                || plan.rows.key(0, partitions.get(row)).with_number(time).with(rows.get(row));
            let session = match &mut growing {
                Some(GrowingSession { new, .. }) => {
                    new.last = new.last.max(time);
                    new.rows += weight;
                    *new
                }
                None => {
                    let (near, next_first) = self.sessions_near(time)?;
                    // A row that came late was never stored, so its correction has nothing to retract.
                    if self.is_late(time, &near, bound)?
                        || (weight < 0 && self.step.state.number(&stored())?.is_none())
                    {
                        late.push(row as u32);
                        continue;
                    }
                    let old = self.join(&near, time, weight)?;
                    growing = (weight > 0).then_some(GrowingSession { old, new: old, next_first });
                    old
                }
            };
            if self.keeps_rows {
                self.step.state.add(stored(), weight)?;
            }
            if counts.value(row) {
                let cause = self.cause;
                let slice = session.number;
                let entry = Entry { row, weight, cause, slice, windows: slice..=slice };
                plan.groups.add(self.step.state, &mut self.pending, &mut input, &entry)?;
            }
            if weight < 0 {
                self.cut(session)?;
            }
        }
        self.put_back(growing)?;
        self.step.report_late(plan.closing.scope, changes, late)
    }

    fn put_back(&mut self, growing: Option<GrowingSession>) -> Result<()> {
        if let Some(GrowingSession { old, new, .. }) =
            growing.filter(|it| it.new.rows != it.old.rows)
        {
            self.remove(old)?;
            self.store(new);
        }
        Ok(())
    }

    /// Returns the one or two sessions that a row at this time would be in, and when the next one
    /// starts.
    fn sessions_near(&self, time: i64) -> Result<(Vec<Session>, i64)> {
        let gap = self.plan.gap;
        let mut near = Vec::new();
        let mut next_first = i64::MAX;
        let from =
            self.plan.sessions.key(0, &self.partition).with_number(time.saturating_sub(gap - 1));
        self.step.state.scan_group(&from, |_, value| {
            let session = Session::decode(&mut Reader(value));
            let is_near = session.first < time.saturating_add(gap);
            if is_near {
                near.push(session)
            } else {
                next_first = session.first
            }
            is_near
        })?;
        Ok((near, next_first))
    }

    fn bounds(&self, session: Session) -> Range<i64> {
        session.first..session.last.saturating_add(self.plan.gap)
    }

    fn is_late(&self, time: i64, near: &[Session], bound: i64) -> Result<bool> {
        if time >= bound {
            return Ok(false);
        }
        let closed_end =
            self.step.results.current.number(&self.plan.closed_ends.key(0, &self.partition))?;
        Ok(closed_end.is_some_and(|end| time < end)
            || near.iter().any(|session| self.bounds(*session).end <= bound)
            || (near.is_empty() && time.saturating_add(self.plan.gap) <= bound))
    }

    fn new_number(&mut self) -> Result<i64> {
        self.step.state.add(self.plan.counter.key(0, &[]), 1)
    }

    /// Makes one session of those that are near and a row at this time.
    fn join(&mut self, near: &[Session], time: i64, weight: i64) -> Result<Session> {
        let number = near
            .iter()
            .max_by_key(|session| session.rows)
            .map_or_else(|| self.new_number(), |largest| Ok(largest.number))?;
        let mut joined = Session { number, first: time, last: time, rows: weight };
        for session in near {
            joined = Session {
                first: joined.first.min(session.first),
                last: joined.last.max(session.last),
                rows: joined.rows + session.rows,
                number,
            };
            self.remove(*session)?;
            if session.number != number && self.keeps_rows {
                self.move_rows(&self.rows_of(*session)?, session.number, number)?;
            } else if session.number != number {
                self.joined.push((session.number, number));
            }
        }
        self.store(joined);
        Ok(joined)
    }

    /// After a row has gone, makes sessions of those that are left.
    fn cut(&mut self, session: Session) -> Result<()> {
        self.remove(session)?;
        let rows = self.rows_of(session)?;
        let gap = self.plan.gap;
        let time = |(key, _): &(Key, i64)| key::split_number(key::suffix(key)).0;
        for (index, rows) in
            rows.chunk_by(|one, next| time(next).saturating_sub(time(one)) < gap).enumerate()
        {
            let number = if index == 0 { session.number } else { self.new_number()? };
            if index > 0 {
                self.move_rows(rows, session.number, number)?;
            }
            self.store(Session {
                number,
                first: time(&rows[0]),
                last: time(&rows[rows.len() - 1]),
                rows: rows.iter().map(|(_, count)| count).sum(),
            });
        }
        Ok(())
    }

    fn key_of(&self, session: Session) -> Key {
        self.plan.sessions.key(0, &self.partition).with_number(session.last)
    }

    fn touch(&mut self, number: i64, old: Option<Session>, new: Option<Session>) {
        let touched = self.touched.entry(number).or_insert_with(|| Touched {
            partition: self.partition.clone(),
            old,
            new,
            cause: 0,
        });
        touched.new = new;
        touched.cause = self.cause;
    }

    fn remove(&mut self, session: Session) -> Result<()> {
        self.touch(session.number, Some(session), None);
        self.step.state.delete(self.key_of(session))
    }

    fn store(&mut self, session: Session) {
        self.touch(session.number, None, Some(session));
        self.step.state.put(self.key_of(session), session.encode());
    }

    fn rows_of(&self, session: Session) -> Result<Vec<(Key, i64)>> {
        let mut rows = Vec::new();
        self.step.state.scan_group(
            &self.plan.rows.key(0, &self.partition).with_number(session.first),
            |key, count| {
                let is_inside = key::split_number(key::suffix(key)).0 <= session.last;
                if is_inside {
                    rows.push((Key(key.to_vec()), Reader(count).number()));
                }
                is_inside
            },
        )?;
        Ok(rows)
    }

    fn move_rows(&mut self, rows: &[(Key, i64)], from: i64, to: i64) -> Result<()> {
        let columns = self
            .plan
            .row_codec
            .decode(rows.iter().map(|(key, _)| key::split_number(key::suffix(key)).1))?;
        let mut input = self.plan.groups.input(&columns, false)?;
        let counts = columns[columns.len() - 1].as_boolean();
        for (row, (_, count)) in rows.iter().enumerate().filter(|(row, _)| counts.value(*row)) {
            for (slice, weight) in [(from, -count), (to, *count)] {
                let entry = Entry { row, weight, cause: self.cause, slice, windows: slice..=slice };
                self.plan.groups.add(self.step.state, &mut self.pending, &mut input, &entry)?;
            }
        }
        Ok(())
    }

    /// Applies the step's changes, shows them, and closes the sessions whose time has come.
    fn settle(&mut self) -> Result<()> {
        let plan = self.plan;
        let touched = std::mem::take(&mut self.touched);
        let moved = plan.closing.moved(self.step);
        let timer = |session: Session| {
            plan.timers.key(session.last.saturating_add(plan.gap), &[]).with_number(session.number)
        };
        let was_closed = |session: Session| session.last.saturating_add(plan.gap) <= moved.start;
        let is_shown = |session: Session| !plan.closing.hides_open_windows || was_closed(session);
        for (old, cause) in
            touched.values().filter_map(|touched| Some((touched.old?, touched.cause)))
        {
            self.step.state.delete(timer(old))?;
            if is_shown(old) {
                self.show(old, -1, cause)?;
            }
        }
        plan.groups.flush(self.step.state, &mut self.pending, |_| {})?;
        for (from, to) in std::mem::take(&mut self.joined) {
            plan.groups.join(self.step, from, to)?;
        }
        let mut closed = Vec::new();
        for Touched { partition, new, cause, .. } in touched.into_values() {
            let Some(new) = new else { continue };
            if is_shown(new) {
                self.show(new, 1, cause)?;
            }
            if was_closed(new) {
                closed.push((new, partition));
            } else if plan.closing.by != ClosedBy::Nothing {
                self.step.state.put(timer(new), [new.encode(), partition].concat());
            }
        }
        let due = moved.start + 1..moved.end + 1;
        let closed_before = closed.len();
        self.step.state.scan_buckets(plan.timers, due.clone(), |_, value| {
            let mut reader = Reader(value);
            closed.push((Session::decode(&mut reader), reader.0.to_vec()));
        })?;
        self.step.state.delete_buckets(plan.timers, due)?;
        for (index, (session, partition)) in closed.into_iter().enumerate() {
            if plan.closing.hides_open_windows && index >= closed_before {
                self.show(session, 1, self.step.events.last_position.0)?;
            }
            if plan.closing.is_final() {
                self.partition = partition;
                self.forget(session)?;
            }
        }
        Ok(())
    }

    fn show(&mut self, session: Session, sign: i64, cause: i64) -> Result<()> {
        let bounds = self.bounds(session);
        self.plan.groups.read(
            self.step.state,
            session.number..session.number + 1,
            |_, group, totals| {
                self.shown.push(GroupRow {
                    group: group.to_vec(),
                    bounds: bounds.clone(),
                    totals,
                    sign,
                    cause,
                });
            },
        )
    }

    fn forget(&mut self, session: Session) -> Result<()> {
        for (key, _) in self.rows_of(session)? {
            self.step.state.delete(key)?;
        }
        self.step.state.delete(self.key_of(session))?;
        let key = self.plan.closed_ends.key(0, &self.partition);
        let end = self.bounds(session).end;
        if self.step.results.current.number(&key)? < Some(end) {
            self.step.results.current.put(key, bytes::of_numbers(&[end]));
        }
        self.plan.groups.forget(self.step, session.number..session.number + 1)
    }
}
