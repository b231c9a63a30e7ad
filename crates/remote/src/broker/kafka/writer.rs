//! A writer sends messages to a topic. A replay sends them plainly, and a sink in transactions that
//! also hold its cursor.

use std::time::Duration;

use rdkafka::TopicPartitionList;
use rdkafka::config::ClientConfig;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer as _};
use reprise_model::message::Message;
use reprise_model::{Error, Result};

use super::headers::as_sent;
use super::{ErrorCollector, TIMEOUT, config, misconfigured, partitions};
use crate::Address;
use crate::broker::topics::{self, DELIVERY_TIMEOUT};
use crate::broker::traits::{Changelog, Producer};

const POLL: Duration = Duration::from_millis(1);

struct TopicWriter {
    producer: BaseProducer<ErrorCollector>,
    topic: String,
}

pub fn open_producer(address: &Address) -> Result<Box<dyn Producer>> {
    // Otherwise an entity's later message could arrive although an earlier one has failed.
    let writer =
        TopicWriter::open(address, config(address)?.set("enable.gapless.guarantee", "true"))?;
    Ok(Box::new(writer))
}

impl TopicWriter {
    fn open(address: &Address, config: &mut ClientConfig) -> Result<Self> {
        let topic = address.topic()?.to_owned();
        let producer: BaseProducer<ErrorCollector> = config
            .set("enable.idempotence", "true")
            // Keys are hashed as in the Java client, so that a key keeps the partition that it has
            // there.
            .set("partitioner", "murmur2_random")
            .set("linger.ms", "2")
            .set("queue.buffering.max.kbytes", "65536")
            .set("message.timeout.ms", DELIVERY_TIMEOUT.as_millis().to_string())
            .create_with_context(ErrorCollector::default())
            .map_err(misconfigured)?;
        partitions(producer.client(), &topic, || producer.poll(POLL))?;
        Ok(Self { producer, topic })
    }

    fn check_deliveries(&self) -> Result<()> {
        let errors = self.producer.context();
        let undelivered = errors.undelivered.lock().clone();
        undelivered.map_or(Ok(()), |error| match error.rdkafka_error_code() {
            Some(Code::MessageTimedOut) => Err(errors.explain(&error)),
            _ => Err(Error::unavailable(error)),
        })
    }

    /// Without a partition, the key chooses one.
    fn send_to(&mut self, message: &Message, partition: Option<i32>) -> Result<()> {
        let headers = as_sent(&message.headers)
            .into_iter()
            .fold(OwnedHeaders::new(), |headers, (key, value)| {
                headers.insert(Header { key, value: Some(&value.0) })
            });
        let mut record = BaseRecord::<[u8], [u8]>::to(&self.topic).headers(headers);
        record.partition = partition;
        record.key = message.key.as_ref().map(|key| &key.0[..]);
        record.payload = message.value.as_ref().map(|value| &value.0[..]);
        loop {
            match self.producer.send(record) {
                Ok(()) => return Ok(()),
                Err((KafkaError::MessageProduction(Code::QueueFull), again)) => record = again,
                Err((KafkaError::MessageProduction(Code::MessageSizeTooLarge), _)) => {
                    return Err(topics::too_large());
                }
                Err((error, _)) => {
                    self.producer.poll(POLL);
                    return self
                        .check_deliveries()
                        .and(Err(self.producer.context().explain(&error)));
                }
            }
            self.producer.poll(POLL);
            self.check_deliveries()?;
        }
    }
}

impl Producer for TopicWriter {
    fn send(&mut self, message: &Message) -> Result<()> {
        self.send_to(message, None)
    }

    fn flush(&mut self) -> Result<()> {
        while self.producer.in_flight_count() > 0 {
            self.producer.poll(POLL);
        }
        self.check_deliveries()
    }
}

/// The cursor is a group's offset in the topic's first partition, since a transaction can hold
/// that.
struct Transactions {
    writer: TopicWriter,
    group: BaseConsumer<ErrorCollector>,
    is_open: bool,
}

pub fn open_changelog(address: &Address, identity: &str) -> Result<Box<dyn Changelog>> {
    let identity = format!("{}-{identity}", address.option("group").unwrap_or("reprise"));
    let mut settings = config(address)?;
    settings.set("transactional.id", &identity).set("transaction.timeout.ms", "900000");
    let writer = TopicWriter::open(address, &mut settings)?;
    // This ends what an earlier writer left open, and locks that writer out.
    writer.producer.init_transactions(DELIVERY_TIMEOUT).map_err(Error::unavailable)?;
    let group = config(address)?
        .set("group.id", identity)
        .set("enable.auto.commit", "false")
        .create_with_context(ErrorCollector::default())
        .map_err(misconfigured)?;
    Ok(Box::new(Transactions { writer, group, is_open: false }))
}

impl Transactions {
    fn begin(&mut self) -> Result<()> {
        if !std::mem::replace(&mut self.is_open, true) {
            self.writer.producer.begin_transaction().map_err(Error::unavailable)?;
        }
        Ok(())
    }
}

impl Producer for Transactions {
    fn send(&mut self, message: &Message) -> Result<()> {
        self.begin()?;
        self.writer.send(message)
    }

    fn flush(&mut self) -> Result<()> {
        self.writer.flush()
    }
}

impl Changelog for Transactions {
    fn cursor(&self) -> Result<Option<(i64, String)>> {
        let mut asked = TopicPartitionList::new();
        asked.add_partition(&self.writer.topic, 0);
        let found = self.group.committed_offsets(asked, 2 * TIMEOUT).map_err(Error::unavailable)?;
        let elements = found.elements();
        elements.iter().try_for_each(|element| element.error()).map_err(Error::unavailable)?;
        Ok(elements.first().and_then(|element| {
            let version = element.offset().to_raw().filter(|version| *version >= 0)?;
            Some((version, element.metadata().to_owned()))
        }))
    }

    fn send_to_all(&mut self, message: &Message) -> Result<()> {
        self.begin()?;
        let all = partitions(self.writer.producer.client(), &self.writer.topic, || ())?;
        all.into_iter().try_for_each(|partition| self.writer.send_to(message, Some(partition)))
    }

    fn commit(&mut self, version: i64, cursor: &str) -> Result<()> {
        self.flush()?;
        let mut offsets = TopicPartitionList::new();
        let mut element = offsets.add_partition(&self.writer.topic, 0);
        element.set_offset(rdkafka::Offset::Offset(version)).map_err(Error::bug)?;
        element.set_metadata(cursor);
        let group = self.group.group_metadata().ok_or_else(|| Error::bug("a group has no name"))?;
        let producer = &self.writer.producer;
        producer
            .send_offsets_to_transaction(&offsets, &group, DELIVERY_TIMEOUT)
            .and_then(|()| producer.commit_transaction(DELIVERY_TIMEOUT))
            .map_err(Error::unavailable)?;
        self.is_open = false;
        // Nothing else takes the consumer's reports of errors, which would pile up.
        while self.group.poll(Duration::ZERO).is_some() {}
        Ok(())
    }
}
