//! A reader reads all partitions of a topic. It joins no group, as the store holds the offsets.
//!
//! A topic that was deleted and made anew has the same name and the same offsets. So a reader goes
//! on from the last message that it had, and checks that it is still the same one.

use std::collections::{BTreeMap, BTreeSet};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::{Duration, Instant};

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::message::{BorrowedMessage, Headers, Message as _};
use rdkafka::{Offset, TopicPartitionList};
use reprise_model::message::{self, Blob, Marks, Message};
use reprise_model::{Error, ErrorKind, Result};

use super::headers::by_name;
use super::{ErrorCollector, TIMEOUT, open_consumer, partitions, partitions_now};
use crate::Address;
use crate::broker::topics::{self, IDLE_WAIT, LINGER, LONGEST_BATCH};
use crate::broker::traits::{Fetched, Reader, Start};

const PARTITION_CHECK: Duration = Duration::from_secs(5);

type Offsets = BTreeMap<i32, i64>;

struct TopicReader {
    consumer: BaseConsumer<ErrorCollector>,
    topic: String,
    origin: String,
    offsets: Offsets,
    /// [`Reader::read`] has given these offsets.
    reported: Offsets,
    /// Each partition has the mark of its last message.
    marks: Marks,
    /// These partitions are read again from their marks, and have not yet shown to be the same.
    unproven: BTreeSet<i32>,
    /// These partitions have more to give.
    behind: BTreeSet<i32>,
    /// These partitions have never been at their ends.
    unfinished: BTreeSet<i32>,
    checked: Instant,
    trouble: Option<String>,
}

pub fn open_reader(address: &Address, name: &str) -> Result<Box<dyn Reader>> {
    let topic = address.topic()?.to_owned();
    let consumer = open_consumer(address, &topics::group(address, name), "read_committed")?;
    partitions(consumer.client(), &topic, || while consumer.poll(LINGER).is_some() {})?;
    let cluster = consumer.client().fetch_cluster_id(TIMEOUT).unwrap_or_default();
    Ok(Box::new(TopicReader {
        origin: format!("topic {topic} of cluster {cluster}"),
        consumer,
        topic,
        offsets: Offsets::new(),
        reported: Offsets::new(),
        marks: Marks::new(),
        unproven: BTreeSet::new(),
        behind: BTreeSet::new(),
        unfinished: BTreeSet::new(),
        checked: Instant::now(),
        trouble: None,
    }))
}

impl TopicReader {
    fn bounds(&self, partition: i32) -> Result<(i64, i64)> {
        let bounds = self.consumer.fetch_watermarks(&self.topic, partition, TIMEOUT);
        bounds.map_err(|error| self.consumer.context().explain(&error))
    }

    fn list(&self, offsets: &Offsets) -> Result<TopicPartitionList> {
        let mut list = TopicPartitionList::new();
        for (partition, offset) in offsets {
            list.add_partition_offset(&self.topic, *partition, Offset::Offset(*offset))
                .map_err(Error::invalid)?;
        }
        Ok(list)
    }

    fn offset_at(&self, partition: i32, millis: i64) -> Result<Option<i64>> {
        let asked = self.list(&Offsets::from([(partition, millis.max(0))]))?;
        let found = self.consumer.offsets_for_times(asked, TIMEOUT).map_err(Error::unavailable)?;
        let elements = found.elements();
        elements.iter().try_for_each(|element| element.error()).map_err(Error::unavailable)?;
        Ok(elements.first().and_then(|element| number(element.offset())))
    }

    fn assign(&mut self, offsets: Offsets) -> Result<()> {
        let mut starts = offsets.clone();
        for (partition, start) in &mut starts {
            let marked = self.marks.get(partition).and_then(|mark| mark.offset.number());
            // Retention may have deleted the message, and then there is nothing to compare.
            if let Some(marked) = marked
                && marked >= self.bounds(*partition)?.0
            {
                *start = marked;
                self.unproven.insert(*partition);
            }
        }
        self.consumer.incremental_assign(&self.list(&starts)?).map_err(Error::unavailable)?;
        self.behind.extend(offsets.keys());
        self.unfinished.extend(offsets.keys());
        self.offsets.extend(offsets);
        Ok(())
    }

    /// Assigns any new partitions. Asking for them also shows whether the brokers answer.
    fn look_for_partitions(&mut self) -> Result<()> {
        self.checked = Instant::now();
        match partitions_now(self.consumer.client(), &self.topic) {
            Ok(all) => {
                self.trouble = None;
                let new = all.into_iter().filter(|partition| !self.offsets.contains_key(partition));
                let new: Offsets = new.map(|partition| (partition, 0)).collect();
                if new.is_empty() { Ok(()) } else { self.assign(new) }
            }
            Err(error) if error.kind() == ErrorKind::NotFound => Err(error),
            Err(error) => {
                self.trouble.get_or_insert_with(|| error.to_string());
                Ok(())
            }
        }
    }

    /// Says whether a message is one that was read before. It fails if another one had its offset.
    fn was_read(&mut self, offset: i64, message: &Message) -> Result<bool> {
        let partition = message.partition;
        let is_behind = self.offsets.get(&partition).is_some_and(|next| offset < *next);
        if !self.unproven.remove(&partition) || !is_behind {
            return Ok(false);
        }
        if self.marks.get(&partition) != Some(&message.mark()) {
            let fault = format!("has another message at offset {offset} than before");
            return Err(made_anew(partition, &fault));
        }
        Ok(true)
    }

    /// The library goes on by itself after most errors.
    fn note(&mut self, error: &KafkaError) -> Result<()> {
        match error.rdkafka_error_code() {
            Some(Code::AutoOffsetReset | Code::OffsetOutOfRange | Code::LogTruncation) => {
                for (partition, offset) in &self.offsets {
                    check_bounds(*partition, *offset, self.bounds(*partition)?)?;
                }
                Err(self.consumer.context().explain(error))
            }
            Some(
                Code::BrokerTransportFailure
                | Code::AllBrokersDown
                | Code::Resolve
                | Code::OperationTimedOut
                | Code::GroupAuthorizationFailed,
            ) => {
                self.trouble
                    .get_or_insert_with(|| self.consumer.context().explain(error).to_string());
                Ok(())
            }
            _ => Err(self.consumer.context().explain(error)),
        }
    }
}

impl Reader for TopicReader {
    fn origin(&self) -> &str {
        &self.origin
    }

    fn seek(&mut self, stored: &message::Offsets, marks: &Marks, start: Start) -> Result<u64> {
        let stored: Offsets =
            stored.iter().filter_map(|(partition, it)| Some((*partition, it.number()?))).collect();
        let mut offsets = Offsets::new();
        let mut waiting = 0;
        for partition in partitions(self.consumer.client(), &self.topic, || ())? {
            let (first, end) = self.bounds(partition)?;
            let offset = match (stored.get(&partition), start) {
                (Some(offset), _) => *offset,
                (None, _) if !stored.is_empty() => 0,
                (None, Start::Earliest) => first,
                (None, Start::Latest) => end,
                (None, Start::Offset(offset)) => offset.min(end),
                (None, Start::Time { millis }) => {
                    self.offset_at(partition, millis)?.unwrap_or(end).min(end)
                }
            };
            check_bounds(partition, offset, (first, end))?;
            offsets.insert(partition, offset);
            waiting += (end - offset) as u64;
        }
        if let Some(gone) = stored.keys().find(|partition| !offsets.contains_key(partition)) {
            return Err(made_anew(*gone, "is gone"));
        }
        self.reported = stored;
        self.marks = marks.clone();
        self.assign(offsets)?;
        Ok(waiting)
    }

    fn read(&mut self, most_bytes: usize) -> Result<Fetched> {
        if self.checked.elapsed() > PARTITION_CHECK {
            self.look_for_partitions()?;
        }
        let started = Instant::now();
        let mut messages = Vec::new();
        let mut bytes = 0;
        // The start is stored before anything can fail, or `latest` would move on with each try.
        while !self.reported.is_empty() && bytes < most_bytes {
            let wait =
                if self.behind.is_empty() && !messages.is_empty() { LINGER } else { IDLE_WAIT };
            let polled = self.consumer.poll(wait);
            match polled.map(|polled| polled.map(|message| (message.offset(), owned(&message)))) {
                Some(Ok((offset, message))) if self.was_read(offset, &message)? => {}
                Some(Ok((offset, message))) => {
                    self.offsets.insert(message.partition, offset + 1);
                    self.behind.insert(message.partition);
                    self.trouble = None;
                    bytes += message.size();
                    messages.push(message);
                }
                Some(Err(KafkaError::PartitionEOF(partition))) => {
                    self.behind.remove(&partition);
                    self.unfinished.remove(&partition);
                }
                Some(Err(error)) => self.note(&error)?,
                None => break,
            }
            if (messages.len() < 1000 || messages.len() % 100 == 0)
                && started.elapsed() > LONGEST_BATCH
            {
                break;
            }
        }
        for element in self.consumer.position().map_err(Error::unavailable)?.elements() {
            let offset = self.offsets.entry(element.partition()).or_default();
            *offset = number(element.offset()).unwrap_or_default().max(*offset);
        }
        let mut offsets = message::Offsets::new();
        for (partition, offset) in &self.offsets {
            let before = self.reported.insert(*partition, *offset);
            if before != Some(*offset) {
                offsets.insert(*partition, message::Offset::Number(*offset));
            }
        }
        let is_caught_up = self.unfinished.is_empty();
        let trouble = self.trouble.clone();
        Ok(Fetched { messages, offsets, is_caught_up, trouble })
    }
}

fn number(offset: Offset) -> Option<i64> {
    if let Offset::Offset(number) = offset { Some(number) } else { None }
}

fn made_anew(partition: i32, fault: &str) -> Error {
    topics::gap(partition, &format!("{fault}, so the topic was deleted and made anew"))
}

fn check_bounds(partition: i32, offset: i64, (first, end): (i64, i64)) -> Result<()> {
    let fault = if offset < first {
        format!("has deleted offsets {offset} to {}, which were not read", first - 1)
    } else if offset > end {
        format!(
            "ends at offset {end}, and {offset} was reached before. It was cut short or made anew"
        )
    } else {
        return Ok(());
    };
    Err(topics::gap(partition, &fault))
}

fn owned(message: &BorrowedMessage<'_>) -> Message {
    let blob = |bytes: &[u8]| Blob(bytes.to_vec());
    let headers = message.headers().into_iter().flat_map(|headers| {
        // The library panics at a name that is not UTF-8, which the protocol forbids.
        let get = move |index| catch_unwind(AssertUnwindSafe(|| headers.try_get(index))).ok()?;
        (0..headers.count()).filter_map(get)
    });
    Message {
        partition: message.partition(),
        offset: message::Offset::Number(message.offset()),
        time_millis: message.timestamp().to_millis(),
        key: message.key().map(blob),
        headers: by_name(headers.map(|it| (it.key, blob(it.value.unwrap_or_default())))),
        value: message.payload().map(blob),
    }
}
