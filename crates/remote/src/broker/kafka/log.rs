//! A cluster's shared log can lie in the first partition of a topic. A place in the log is then an
//! offset.
//!
//! A record that is too large for a message is split. Each message begins with its record's id, its
//! own number and the count of the parts. A record exists only if all its parts are neighbours, so
//! every reader finds the same records, wherever it has begun.

use std::sync::mpsc;
use std::time::{Duration, Instant};

use futures::executor::block_on;
use parking_lot::Mutex;
use rdkafka::admin::{AdminClient, AdminOptions, ResourceSpecifier};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::producer::{BaseRecord, DeliveryResult, Producer, ProducerContext, ThreadedProducer};
use rdkafka::{ClientContext, Message, Offset, TopicPartitionList};
use reprise_model::names::quote;
use reprise_model::shared_log::{Records, SharedLog};
use reprise_model::{Error, Result};

use super::{ErrorCollector, config, misconfigured, open_consumer, partitions};
use crate::Address;

/// A server that waits for the log answers nobody meanwhile.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
const USUAL_MESSAGE_BYTES: usize = 1_000_000;
/// This is room for Kafka's own headers, and for the start of a part.
const OVERHEAD: usize = 1000;
const READ_BYTES: usize = 32 << 20;
const POLL: Duration = Duration::from_millis(50);

struct TopicLog {
    topic: String,
    name: String,
    part_bytes: usize,
    producer: ThreadedProducer<Deliveries>,
    admin: AdminClient<ErrorCollector>,
    consumer: BaseConsumer<ErrorCollector>,
    /// The consumer gives this offset next, while it is assigned.
    assigned: Mutex<Option<i64>>,
}

/// Tells the sender of each message its offset.
struct Deliveries;

impl ClientContext for Deliveries {}

impl ProducerContext for Deliveries {
    type DeliveryOpaque = Box<mpsc::Sender<Result<i64, KafkaError>>>;

    fn delivery(&self, result: &DeliveryResult<'_>, sender: Self::DeliveryOpaque) {
        let offset = result.as_ref().map(Message::offset).map_err(|(error, _)| error.clone());
        // The sender has given up if an earlier part has failed.
        let _ = sender.send(offset);
    }
}

pub fn open_log(address: &Address) -> Result<Box<dyn SharedLog>> {
    let topic = address.topic()?.to_owned();
    let group = address.option("group").unwrap_or("reprise");
    let consumer = open_consumer(address, group, "read_uncommitted")?;
    partitions(consumer.client(), &topic, || while consumer.poll(POLL).is_some() {})?;
    let cluster = consumer.client().fetch_cluster_id(REQUEST_TIMEOUT);
    let cluster = cluster.ok_or_else(|| Error::unavailable("the brokers name no cluster"))?;
    let producer = config(address)?
        .set("enable.idempotence", "true")
        .set("acks", "all")
        .set("linger.ms", "0")
        .set("message.timeout.ms", REQUEST_TIMEOUT.as_millis().to_string())
        .create_with_context(Deliveries)
        .map_err(misconfigured)?;
    let admin =
        config(address)?.create_with_context(ErrorCollector::default()).map_err(misconfigured)?;
    let most = address.option("max_bytes").and_then(|it| it.parse().ok());
    Ok(Box::new(TopicLog {
        name: format!("the topic {topic} of the Kafka cluster {cluster}"),
        topic,
        part_bytes: most.unwrap_or(USUAL_MESSAGE_BYTES).max(2 * OVERHEAD) - OVERHEAD,
        producer,
        admin,
        consumer,
        assigned: Mutex::default(),
    }))
}

/// This collects the parts of a record that have come so far.
#[derive(Default)]
struct Parts {
    id: u64,
    count: u64,
    bytes: Vec<u8>,
}

impl Parts {
    /// Gives a record when its last part comes.
    fn add(&mut self, message: &[u8]) -> Option<Vec<u8>> {
        let mut before = std::mem::take(self);
        let (head, bytes) = message.split_first_chunk::<24>()?;
        let [id, number, count] =
            [0, 1, 2].map(|word| u64::from_le_bytes(head.as_chunks().0[word]));
        if number == 0 {
            before = Self { id, ..Self::default() };
        } else if (id, number) != (before.id, before.count) {
            return None;
        }
        before.bytes.extend_from_slice(bytes);
        before.count += 1;
        if before.count == count {
            return Some(before.bytes);
        }
        *self = before;
        None
    }
}

impl TopicLog {
    fn failure(&self, error: &KafkaError) -> Error {
        self.consumer.context().explain(error)
    }

    fn at(&self, offset: i64) -> Result<TopicPartitionList> {
        let mut list = TopicPartitionList::new();
        list.add_partition_offset(&self.topic, 0, Offset::Offset(offset)).map_err(Error::bug)?;
        Ok(list)
    }

    fn options() -> AdminOptions {
        AdminOptions::new().request_timeout(Some(REQUEST_TIMEOUT))
    }

    /// Reads the messages before the offset `end`.
    fn consume(&self, from: i64, end: i64) -> Result<Option<Records>> {
        let mut assigned = self.assigned.lock();
        if assigned.take() != Some(from) {
            self.consumer.assign(&self.at(from)?).map_err(Error::unavailable)?;
        }
        let mut read = Records { records: Vec::new(), next: from as u64, is_at_end: false };
        let mut parts = Parts::default();
        let mut offset = from;
        let mut bytes = 0;
        let mut deadline = Instant::now() + REQUEST_TIMEOUT;
        while offset < end && (bytes < READ_BYTES || parts.count > 0) {
            match self.consumer.poll(POLL) {
                Some(Ok(message)) => {
                    let payload = message.payload().unwrap_or_default();
                    read.records.extend(parts.add(payload));
                    offset = message.offset() + 1;
                    deadline = Instant::now() + REQUEST_TIMEOUT;
                    bytes += payload.len();
                    if parts.count == 0 {
                        read.next = offset as u64;
                    }
                }
                Some(Err(error)) if error.rdkafka_error_code() == Some(Code::AutoOffsetReset) => {
                    return Ok(None);
                }
                _ if Instant::now() < deadline => {}
                _ => {
                    return Err(
                        self.failure(&KafkaError::MessageConsumption(Code::OperationTimedOut))
                    );
                }
            }
        }
        *assigned = Some(offset);
        Ok(Some(Records { is_at_end: offset >= end, ..read }))
    }

    /// Says what is wrong with the topic's settings, if anything is.
    fn fault(&self) -> Result<Option<&'static str>> {
        let asked = [ResourceSpecifier::Topic(&self.topic)];
        let described = block_on(self.admin.describe_configs(&asked, &Self::options()));
        let described = described.map_err(|error| self.failure(&error))?.pop();
        let described = described.ok_or_else(|| Error::bug("the topic is not described"))?;
        let settings = described.map_err(Error::unavailable)?;
        let setting =
            |name| settings.get(name).and_then(|it| it.value.as_deref()).unwrap_or_default();
        let metadata = self.consumer.fetch_metadata(Some(&self.topic), REQUEST_TIMEOUT);
        let metadata = metadata.map_err(|error| self.failure(&error))?;
        let all = metadata.topics().iter().flat_map(|topic| topic.partitions());
        let replicas = all.filter(|it| it.id() == 0).map(|it| it.replicas().len()).sum::<usize>();
        let in_sync = setting("min.insync.replicas").parse().unwrap_or(0).min(replicas);
        let faults = [
            (settings.entries.is_empty(), "shows no settings. Allow the account DescribeConfigs"),
            (setting("cleanup.policy") != "delete", "is compacted. Set cleanup.policy=delete"),
            (
                setting("retention.ms") != "-1" || setting("retention.bytes") != "-1",
                "deletes old messages. Set retention.ms=-1 and retention.bytes=-1, as Reprise trims it",
            ),
            (
                setting("unclean.leader.election.enable") == "true",
                "can lose acknowledged messages. Set unclean.leader.election.enable=false",
            ),
            (
                in_sync < 2 && !(replicas == 1 && setting("flush.messages") == "1"),
                "can lose acknowledged messages. Give it 3 replicas and min.insync.replicas=2, or on a single broker flush.messages=1",
            ),
        ];
        Ok(faults.into_iter().find(|(is_there, _)| *is_there).map(|(_, why)| why))
    }
}

impl SharedLog for TopicLog {
    fn name(&self) -> String {
        self.name.clone()
    }

    fn check(&self, _: u64) -> Result<()> {
        match self.fault()? {
            Some(why) => Err(Error::invalid(format!("the topic {} {why}", quote(&self.topic)))),
            None => Ok(()),
        }
    }

    fn read(&self, from: u64) -> Result<Option<Records>> {
        // The producer's connection is idle, whereas the consumer's waits in a fetch.
        let client = self.producer.client();
        let ask = || client.fetch_watermarks(&self.topic, 0, REQUEST_TIMEOUT);
        // The client remembers that the partition had no leader, until it is made to look again.
        let bounds = ask().or_else(|error| match error.rdkafka_error_code() {
            Some(
                Code::UnknownPartition | Code::NotLeaderForPartition | Code::LeaderNotAvailable,
            ) => client.fetch_metadata(Some(&self.topic), REQUEST_TIMEOUT).and_then(|_| ask()),
            _ => Err(error),
        });
        let (start, end) = bounds.map_err(|error| self.failure(&error))?;
        let from = from as i64;
        if from < start {
            Ok(None)
        } else if from > end {
            Err(Error::unavailable(format!(
                "the topic {} ends at offset {end}, and has had the offsets up to {from}. It has lost them, or was made anew",
                quote(&self.topic)
            )))
        } else if from == end {
            Ok(Some(Records { records: Vec::new(), next: from as u64, is_at_end: true }))
        } else {
            self.consume(from, end)
        }
    }

    fn append(&self, at: u64, record: &[u8]) -> Result<Option<u64>> {
        // A writer has no use for a copy of its own messages.
        if self.assigned.lock().take().is_some() {
            self.consumer.unassign().map_err(Error::unavailable)?;
        }
        let parts = record.chunks(self.part_bytes);
        let id = uuid::Uuid::new_v4().as_u64_pair().1;
        let count = parts.len() as u64;
        let (sender, offsets) = mpsc::channel();
        for (number, part) in (0..).zip(parts) {
            let message = [[id, number, count].map(u64::to_le_bytes).as_flattened(), part].concat();
            let empty =
                BaseRecord::<(), _, _>::with_opaque_to(&self.topic, Box::new(sender.clone()));
            let sent = self.producer.send(empty.partition(0).payload(&message));
            sent.map_err(|(error, _)| Error::unavailable(error))?;
        }
        let mut is_in_place = true;
        for place in at..at + count {
            let offset = offsets.recv_timeout(2 * REQUEST_TIMEOUT).map_err(Error::unavailable)?;
            is_in_place &= offset.map_err(|error| self.failure(&error))? == place as i64;
        }
        Ok(is_in_place.then_some(at + count))
    }

    fn trim(&self, before: u64) -> Result<()> {
        let deleted =
            block_on(self.admin.delete_records(&self.at(before as i64)?, &Self::options()));
        let deleted = deleted.map_err(|error| self.failure(&error))?;
        deleted.elements().iter().try_for_each(|it| it.error()).map_err(Error::unavailable)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_record_exists_only_if_its_parts_are_neighbours() {
        let mut parts = Parts::default();
        let messages = [
            (1, 0, 2),
            (2, 0, 1),
            (1, 1, 2),
            (3, 1, 2),
            (4, 0, 3),
            (5, 0, 2),
            (5, 1, 2),
            (4, 1, 3),
        ];
        let records = messages.iter().filter_map(|(id, number, count)| {
            let head = [*id, *number, *count].map(u64::to_le_bytes);
            parts.add(&[head.as_flattened(), &[*id as u8]].concat())
        });
        assert_eq!(records.collect::<Vec<_>>(), [vec![2], vec![5, 5]]);
    }
}
