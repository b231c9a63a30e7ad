//! A writer sends messages to a topic. It makes no batches, as a `Key_Shared` consumer needs a key
//! for each entry.

use std::sync::Arc;

use pulsar::producer::{self, SendFuture};
use pulsar::routing_policy::{CustomRoutingPolicy, RoutingPolicy};
use pulsar::{ProducerOptions, TokioExecutor};
use reprise_model::message::Message;
use reprise_model::{Error, Result};

use super::{Connection, explain};
use crate::Address;
use crate::broker::topics::{self, DELIVERY_TIMEOUT};
use crate::broker::traits::Producer;

/// This is just under what a broker takes by default. A broker drops the connection of a client
/// that sends more.
const USUAL_MAX_BYTES: usize = 5_000_000;
const UNCONFIRMED_BYTES: usize = 16 << 20;

struct TopicWriter {
    /// The producer is taken out only while the writer is dropped.
    producer: Option<pulsar::Producer<TokioExecutor>>,
    connection: Connection,
    max_bytes: usize,
    receipts: Vec<SendFuture>,
    unconfirmed_bytes: usize,
}

/// Keys are hashed as in the Java client, so that a key keeps the partition that it has there.
struct JavaStringHash;

impl CustomRoutingPolicy for JavaStringHash {
    fn route(&self, message: &producer::Message, partitions: usize) -> usize {
        let units = message.partition_key.as_deref().unwrap_or_default().encode_utf16();
        let hash = units.fold(0_u32, |hash, unit| hash.wrapping_mul(31).wrapping_add(unit.into()));
        (hash & 0x7fff_ffff) as usize % partitions
    }
}

pub fn open_producer(address: &Address) -> Result<Box<dyn Producer>> {
    let connection = Connection::open(address, DELIVERY_TIMEOUT)?;
    connection.check_topic()?;
    let options = ProducerOptions {
        block_queue_if_full: true,
        routing_policy: Some(RoutingPolicy::Custom(Arc::new(JavaStringHash))),
        ..ProducerOptions::default()
    };
    let builder = connection.client.producer().with_topic(&connection.topic).with_options(options);
    let max_bytes = address.option("max_bytes").and_then(|bytes| bytes.parse().ok());
    Ok(Box::new(TopicWriter {
        producer: Some(connection.tasks.ask(builder.build())?),
        connection,
        max_bytes: max_bytes.unwrap_or(USUAL_MAX_BYTES),
        receipts: Vec::new(),
        unconfirmed_bytes: 0,
    }))
}

impl Producer for TopicWriter {
    fn send(&mut self, message: &Message) -> Result<()> {
        if message.size() > self.max_bytes {
            return Err(topics::too_large());
        }
        let properties = message.headers.iter().map(|(name, value)| {
            (name.clone(), value.text().map_or_else(|| value.base64(), str::to_owned))
        });
        let sent = producer::Message {
            payload: message.value.clone().unwrap_or_default().0,
            properties: properties.collect(),
            partition_key: message.key.as_ref().and_then(|key| key.text()).map(str::to_owned),
            ..producer::Message::default()
        };
        let producer = self.producer.as_mut().ok_or_else(|| Error::bug("no producer"))?;
        let receipt = self.connection.tasks.wait(producer.send_non_blocking(sent));
        self.receipts.push(receipt.map_err(explain)?);
        self.unconfirmed_bytes += message.size();
        if self.unconfirmed_bytes > UNCONFIRMED_BYTES { self.flush() } else { Ok(()) }
    }

    fn flush(&mut self) -> Result<()> {
        self.unconfirmed_bytes = 0;
        let tasks = &self.connection.tasks;
        self.receipts.drain(..).try_for_each(|it| tasks.wait(it).map(drop).map_err(explain))
    }
}

impl Drop for TopicWriter {
    /// The library's producer starts a task as it goes, so it must go inside the runtime.
    fn drop(&mut self) {
        let producer = self.producer.take();
        self.connection.tasks.wait(async { drop(producer) });
    }
}
