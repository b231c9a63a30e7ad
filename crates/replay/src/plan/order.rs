//! Puts a replay's events in order.
//!
//! Timeline order is by business time, global sequence and position, except that no event comes
//! before its predecessor in entity order. So the events are first sorted by entity, where each
//! takes the highest timeline key among itself and its predecessors, and then sorted by that.
//!
//! Unless an entity type has an order of its own, the two differ only among events of the same time.
//! Then the first sort is by time, and each of its *stretches* of equal times is put right by itself.

use std::collections::BTreeSet;

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::Int64Type;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::prelude::DataFrame;
use prost::Message;
use reprise_model::proto::EventEnvelope;
use reprise_model::{Error, Result, StoredEvent};
use reprise_query::from_engine;
use reprise_scratch::sorter::{Key, Record, Records, Sorter};
use reprise_store::{Header, stored_events};

use super::logins::{self, Issuers};
use super::select::at_positions;
use super::{Events, Order, Plan, Selected, tags, widened};

/// The position after which this sending of the event arrived.
pub const ARRIVED_AFTER: &str = "_arrived_after";
/// 0 for the first sending of an event. Retries are numbered as they arrived.
pub const RETRY: &str = "_retry";
/// In the first sort, a key has its stretch, the entity, four numbers of entity order and four of
/// timeline order.
const STRETCH_BYTES: usize = 2 * 8;
const NUMBERS_BYTES: usize = 8 * 8;
const TIMELINE_BYTES: usize = 4 * 8;

/// What the events of a plan have shown so far.
#[derive(Default)]
struct Seen {
    first_type: Option<String>,
    tokens: logins::Selected,
    /// The positions of the logins that were added.
    logins: BTreeSet<i64>,
    /// The place of the present part's first event.
    first: Option<i64>,
}

impl Selected {
    /// `start` runs a query, and `read` gives a stream's batches, waiting for each.
    pub fn into_plan<B: Iterator<Item = Result<RecordBatch>>>(
        mut self,
        start: impl Fn(DataFrame) -> Result<SendableRecordBatchStream>,
        read: impl Fn(SendableRecordBatchStream) -> B,
    ) -> Result<Plan> {
        let (mut events, mut seen): (Events, _) = (Box::new(std::iter::empty()), Seen::default());
        for stream in std::mem::take(&mut self.parts) {
            self.head.warm_up = self.head.events;
            let mut sorter = Sorter::default();
            seen.first = None;
            for rows in read(stream) {
                self.push(&rows?, &mut sorter, &mut seen)?;
            }
            self.add_logins(&|frame| start(frame).map(&read), &mut sorter, &mut seen)?;
            let sorted = if self.order == Order::Timeline {
                stretch_by_stretch(sorter.finish()?)
            } else {
                sorter.finish()?
            };
            let decode = |record: Result<Record>| {
                StoredEvent::try_from(EventEnvelope::decode(record?.value()).map_err(Error::bug)?)
            };
            events = Box::new(events.chain(sorted.map(decode)));
        }
        self.head.logins = seen.logins.into_iter().collect();
        self.head.notices.extend(match self.head.logins.len() {
            0 => None,
            1 => Some("1 login is added, as the selected calls use its token".to_owned()),
            count => {
                Some(format!("{count} logins are added, as the selected calls use their tokens"))
            }
        });
        Ok(Plan { head: self.head, events })
    }

    /// Logins from before the first selected event are not paced, as that may be days later.
    fn add_logins<B: Iterator<Item = Result<RecordBatch>>>(
        &mut self,
        read: &impl Fn(DataFrame) -> Result<B>,
        sorter: &mut Sorter,
        seen: &mut Seen,
    ) -> Result<()> {
        let Some(calls) = self.calls.clone().filter(|_| seen.tokens.lacks_any()) else {
            return Ok(());
        };
        let mut issuers = Issuers::default();
        for rows in read(calls.clone())? {
            stored_events(&rows?).for_each(|stored| issuers.add(&stored));
        }
        let (positions, first) = (seen.tokens.complete(&issuers), seen.first);
        if positions.is_empty() {
            return Ok(());
        }
        for rows in read(calls.filter(at_positions(&positions)).map_err(from_engine)?)? {
            let rows = rows?;
            let earlier = stored_events(&rows).filter(|it| Some(self.place(it)) < first);
            self.head.warm_up += earlier.count() as u64;
            self.push(&rows, sorter, seen)?;
        }
        seen.logins.extend(positions);
        Ok(())
    }

    /// Roughly where an event stands in the order.
    fn place(&self, stored: &StoredEvent) -> i64 {
        match self.order {
            Order::Arrival => stored.position.0,
            Order::Timeline => stored.event.business_time.micros(),
        }
    }

    fn push(&mut self, rows: &RecordBatch, sorter: &mut Sorter, seen: &mut Seen) -> Result<()> {
        let [arrivals, retries, originals] =
            [ARRIVED_AFTER, RETRY, Header::OriginalPosition.name()]
                .map(|name| rows[name].as_primitive::<Int64Type>().values());
        let mut key = Key::default();
        for (row, stored) in stored_events(rows).enumerate() {
            if seen.logins.contains(&stored.position.0) {
                continue;
            } else if self.calls.is_some() {
                seen.tokens.add(&stored);
                seen.first = Some(seen.first.unwrap_or(i64::MAX).min(self.place(&stored)));
            }
            let event = &stored.event;
            let time = [event.business_time.micros(), event.business_time.extra_nanos().into()];
            tags::speed(event)?;
            self.head.events += 1;
            if tags::is_sent(event) {
                self.head.span = Some(widened(self.head.span, time[0]));
                self.head.has_many_types |=
                    *seen.first_type.get_or_insert_with(|| event.entity_type.clone())
                        != event.entity_type;
            }
            if self.order == Order::Arrival {
                key.start().numbers(&[arrivals[row], retries[row]]);
            } else {
                let [micros, nanos] =
                    if self.by_sequence.contains(&event.entity_type) { [0, 0] } else { time };
                let stretch = if self.by_sequence.is_empty() { time } else { [0, 0] };
                key.start().numbers(&stretch).text(&event.entity_id).text(&event.entity_type);
                key.numbers(&[micros, nanos, event.shard_sequence.into(), originals[row]]);
                key.numbers(&time).numbers(&[event.global_sequence, originals[row]]);
            }
            sorter.push(&key, |bytes| EventEnvelope::from(stored).encode_raw(bytes))?;
        }
        Ok(())
    }
}

fn stretch_by_stretch(records: Records) -> Records {
    let mut records = records.peekable();
    let stretches = std::iter::from_fn(move || -> Option<Records> {
        let first = records.next()?;
        let stretch = |record: &Result<Record>| {
            record.as_ref().ok()?.key().first_chunk::<STRETCH_BYTES>().copied()
        };
        let own = stretch(&first);
        let mut rest = std::iter::from_fn(|| records.next_if(|next| stretch(next) == own));
        let Some(second) = rest.next() else { return Some(Box::new(std::iter::once(first))) };
        let sorted = on_timeline([first, second].into_iter().chain(rest));
        Some(sorted.unwrap_or_else(|error| Box::new(std::iter::once(Err(error)))))
    });
    Box::new(stretches.flatten())
}

fn on_timeline(by_entity: impl Iterator<Item = Result<Record>>) -> Result<Records> {
    let (mut sorter, mut entity, mut highest) = (Sorter::default(), Vec::new(), Key::default());
    for record in by_entity {
        let record = record?;
        let key = record.key();
        let (its_entity, own) =
            (&key[..key.len() - NUMBERS_BYTES], &key[key.len() - TIMELINE_BYTES..]);
        if entity != its_entity || *own > *highest.0 {
            its_entity.clone_into(&mut entity);
            own.clone_into(&mut highest.0);
        }
        sorter.push(&highest, |bytes| bytes.extend(record.value()))?;
    }
    sorter.finish()
}
