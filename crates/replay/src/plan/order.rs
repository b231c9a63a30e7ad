//! A selection becomes a plan in one pass over its events, which counts them, notes the tokens that
//! they use, and feeds them to a sort. The logins that issued those tokens are added before the
//! sort ends.

use std::collections::{BTreeSet, HashSet};

use arrow::array::{AsArray, BooleanArray, RecordBatch};
use arrow::compute::filter_record_batch;
use arrow::datatypes::Int64Type;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::prelude::DataFrame;
use reprise_model::{Error, Result, StoredEvent};
use reprise_query::from_engine;
use reprise_store::{Header, stored_events};

use super::columns::{ARRIVED_AFTER, Columns, RETRY};
use super::logins::{self, Issuers};
use super::select::at_positions;
use super::sorter::{Batches, Key, Sorter};
use super::timeline::{self, ByEntity};
use super::{Events, Order, Plan, Selected, widened};
use crate::tags;

enum PlanSorter<'a> {
    Arrival(Sorter),
    Time(Sorter),
    /// Some entity type has an order of its own.
    Entities(ByEntity<'a>),
}

fn arrival_keys(rows: &RecordBatch) -> Vec<Key> {
    let [arrivals, retries] =
        [ARRIVED_AFTER, RETRY].map(|name| rows[name].as_primitive::<Int64Type>().values());
    arrivals.iter().zip(retries).map(|(arrival, retry)| [*arrival, *retry, 0, 0, 0, 0]).collect()
}

impl<'a> PlanSorter<'a> {
    fn new(order: Order, by_sequence: &'a HashSet<String>) -> Self {
        match order {
            Order::Arrival => Self::Arrival(Sorter::new(arrival_keys)),
            Order::Timeline if by_sequence.is_empty() => Self::Time(Sorter::new(timeline::keys)),
            Order::Timeline => Self::Entities(ByEntity::new(by_sequence)),
        }
    }

    fn push(&mut self, rows: RecordBatch) -> Result<()> {
        match self {
            Self::Arrival(sorter) | Self::Time(sorter) => sorter.push(rows),
            Self::Entities(by_entity) => by_entity.push(&rows),
        }
    }

    fn finish(self) -> Result<Batches> {
        match self {
            Self::Arrival(sorter) => sorter.finish(),
            Self::Time(sorter) => sorter.finish().map(timeline::stretch_by_stretch),
            Self::Entities(by_entity) => by_entity.finish(),
        }
    }
}

/// Collects what is learned while a plan's events are read.
#[derive(Default)]
struct Seen {
    first_type: Option<String>,
    tokens: logins::SelectedTokens,
    /// The logins at these positions were added.
    logins: BTreeSet<i64>,
    /// This is the place in the order of the current part's first event.
    first: Option<i64>,
    has_replay_tags: bool,
}

impl Selected {
    /// `start` runs a query, and `read` gives a stream's batches, waiting for each.
    pub fn into_plan<B: Iterator<Item = Result<RecordBatch>>>(
        mut self,
        start: impl Fn(DataFrame) -> Result<SendableRecordBatchStream>,
        read: impl Fn(SendableRecordBatchStream) -> B,
    ) -> Result<Plan> {
        let mut batches: Batches = Box::new(std::iter::empty());
        let mut seen = Seen::default();
        let by_sequence = std::mem::take(&mut self.by_sequence);
        for stream in std::mem::take(&mut self.parts) {
            self.head.warm_up = self.head.events;
            let mut sorter = PlanSorter::new(self.order, &by_sequence);
            seen.first = None;
            for rows in read(stream) {
                self.push(rows?, &mut sorter, &mut seen)?;
            }
            self.add_logins(&|frame| start(frame).map(&read), &mut sorter, &mut seen)?;
            batches = Box::new(batches.chain(sorter.finish()?));
        }
        self.head.logins = seen.logins.into_iter().collect();
        match self.head.logins.len() {
            0 => {}
            1 => self
                .head
                .notices
                .push("1 login is added, as the selected calls use its token".to_owned()),
            count => self
                .head
                .notices
                .push(format!("{count} logins are added, as the selected calls use their tokens")),
        }
        Ok(Plan { head: self.head, events: Events::of_batches(batches, seen.has_replay_tags) })
    }

    /// Adds the logins whose tokens the selected calls use. Those from before the first selected
    /// event are not paced, since that event may be days later.
    fn add_logins<B: Iterator<Item = Result<RecordBatch>>>(
        &mut self,
        read: &impl Fn(DataFrame) -> Result<B>,
        sorter: &mut PlanSorter<'_>,
        seen: &mut Seen,
    ) -> Result<()> {
        let Some(calls) = self.calls.clone().filter(|_| seen.tokens.lacks_any()) else {
            return Ok(());
        };
        let mut issuers = Issuers::default();
        for rows in read(calls.clone())? {
            stored_events(&rows?).for_each(|stored| issuers.add(&stored));
        }
        let positions = seen.tokens.complete(&issuers);
        let first = seen.first;
        if positions.is_empty() {
            return Ok(());
        }
        for rows in read(calls.filter(at_positions(&positions)).map_err(from_engine)?)? {
            let rows = rows?;
            let earlier = stored_events(&rows).filter(|it| Some(self.place(it)) < first);
            self.head.warm_up += earlier.count() as u64;
            self.push(rows, sorter, seen)?;
        }
        seen.logins.extend(positions);
        Ok(())
    }

    /// Says roughly where an event stands in the order.
    fn place(&self, stored: &StoredEvent) -> i64 {
        match self.order {
            Order::Arrival => stored.position.0,
            Order::Timeline => stored.event.business_time.micros(),
        }
    }

    fn push(
        &mut self,
        mut rows: RecordBatch,
        sorter: &mut PlanSorter<'_>,
        seen: &mut Seen,
    ) -> Result<()> {
        if !seen.logins.is_empty() {
            let positions = Columns(&rows).longs(Header::Position);
            let is_new = BooleanArray::from_unary(positions, |it| !seen.logins.contains(&it));
            rows = filter_record_batch(&rows, &is_new).map_err(Error::bug)?;
        }
        let columns = Columns(&rows);
        let times = columns.micros(Header::BusinessTime);
        let types = columns.texts(Header::EntityType);
        let places = match self.order {
            Order::Arrival => columns.longs(Header::Position).values(),
            Order::Timeline => times,
        };
        seen.first = places.iter().copied().chain(seen.first).min();
        self.head.events += rows.num_rows() as u64;
        let mut is_sent = vec![true; rows.num_rows()];
        if columns.has_replay_tags() {
            seen.has_replay_tags = true;
            for (stored, is_sent) in stored_events(&rows).zip(&mut is_sent) {
                tags::speed(&stored.event)?;
                *is_sent = tags::is_sent(&stored.event);
                if self.calls.is_some() {
                    seen.tokens.add(&stored);
                }
            }
        }
        for row in (0..rows.num_rows()).filter(|row| is_sent[*row]) {
            self.head.span = Some(widened(self.head.span, times[row]));
            let first_type = seen.first_type.get_or_insert_with(|| types.value(row).to_owned());
            self.head.has_many_types |= first_type != types.value(row);
        }
        sorter.push(rows)
    }
}
