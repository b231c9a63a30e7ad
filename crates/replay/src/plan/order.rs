//! Puts a replay's events in order.
//!
//! Timeline order is by business time, global sequence and position, except that no event comes
//! before its predecessor in entity order. So the events are first sorted by entity, where each
//! takes the highest timeline key among itself and its predecessors, and then sorted by that.
//!
//! Unless an entity type has an order of its own, the two differ only among events of the same time.
//! Then the first sort is by time, and each of its *stretches* of equal times is put right by itself.

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::Int64Type;
use datafusion::execution::SendableRecordBatchStream;
use prost::Message;
use reprise_model::proto::EventEnvelope;
use reprise_model::{Error, Result, StoredEvent};
use reprise_scratch::sorter::{Key, Record, Records, Sorter};
use reprise_store::{Header, stored_events};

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

impl Selected {
    /// `read` gives a stream's batches, waiting for each.
    pub fn into_plan<B: Iterator<Item = Result<RecordBatch>>>(
        mut self,
        read: impl Fn(SendableRecordBatchStream) -> B,
    ) -> Result<Plan> {
        let (mut events, mut first_type): (Events, _) = (Box::new(std::iter::empty()), None);
        for stream in std::mem::take(&mut self.parts) {
            self.head.warm_up = self.head.events;
            let mut sorter = Sorter::default();
            for rows in read(stream) {
                self.push(&rows?, &mut sorter, &mut first_type)?;
            }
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
        Ok(Plan { head: self.head, events })
    }

    fn push(
        &mut self,
        rows: &RecordBatch,
        sorter: &mut Sorter,
        first_type: &mut Option<String>,
    ) -> Result<()> {
        let [arrivals, retries, originals] =
            [ARRIVED_AFTER, RETRY, Header::OriginalPosition.name()]
                .map(|name| rows[name].as_primitive::<Int64Type>().values());
        let mut key = Key::default();
        for (row, stored) in stored_events(rows).enumerate() {
            let event = &stored.event;
            let time = [event.business_time.micros(), event.business_time.extra_nanos().into()];
            tags::speed(event)?;
            self.head.events += 1;
            if tags::is_sent(event) {
                self.head.span = Some(widened(self.head.span, time[0]));
                self.head.has_many_types |= *first_type
                    .get_or_insert_with(|| event.entity_type.clone())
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
