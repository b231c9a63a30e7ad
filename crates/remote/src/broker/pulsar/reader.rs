//! A reader reads all partitions of a topic, from the message ids that the store holds.
//!
//! Pulsar deletes what no subscription waits for. So besides its readers, which the broker forgets,
//! a source has a subscription that only follows the stored ids.

use std::time::{Duration, Instant};

use futures::{StreamExt, future};
use pulsar::consumer::{self, InitialPosition};
use pulsar::proto::MessageIdData;
use pulsar::{ConsumerOptions, SubType, TokioExecutor};
use reprise_model::message::{Blob, Marks, Message, Offset, Offsets};
use reprise_model::{Error, ErrorKind, Result};

use super::{Connection, TIMEOUT, explain, names};
use crate::Address;
use crate::broker::topics::{self, IDLE_WAIT, LINGER, LONGEST_BATCH};
use crate::broker::traits::{Fetched, Reader, Start};

const MAINTENANCE_INTERVAL: Duration = Duration::from_secs(5);
const EARLIEST: Offset = Offset::Id(-1, -1, 0);

type Consumer = pulsar::Consumer<Vec<u8>, TokioExecutor>;
type Delivery = consumer::Message<Vec<u8>>;

struct TopicReader {
    address: Address,
    origin: String,
    subscription: String,
    /// There is no session while the broker is away.
    session: Option<Session>,
    offsets: Offsets,
    /// [`Reader::read`] has given these offsets.
    reported: Offsets,
    /// The store has these offsets, and the subscription is yet to follow them.
    stored: Offsets,
    /// Each partition ended at this offset when the reader first opened it.
    ends: Offsets,
    maintained: Instant,
}

struct Session {
    partitions: Vec<Partition>,
    connection: Connection,
}

struct Partition {
    topic: String,
    consumer: Consumer,
    /// This consumer last gave the message at this offset.
    last: Option<Offset>,
}

pub fn open_reader(address: &Address, name: &str) -> Result<Box<dyn Reader>> {
    Ok(Box::new(TopicReader {
        address: address.clone(),
        origin: format!("topic {}", names(address)?.1),
        subscription: topics::group(address, name),
        session: None,
        offsets: Offsets::new(),
        reported: Offsets::new(),
        stored: Offsets::new(),
        ends: Offsets::new(),
        maintained: Instant::now(),
    }))
}

fn offset_of(id: &MessageIdData) -> Offset {
    Offset::Id(id.ledger_id as i64, id.entry_id as i64, id.batch_index.unwrap_or(0).max(0))
}

/// Returns an offset's ledger, and its entry in that ledger.
fn entry_of(offset: Offset) -> (i64, i64) {
    if let Offset::Id(ledger, entry, _) = offset { (ledger, entry) } else { (-1, -1) }
}

fn id_of((ledger, entry): (i64, i64)) -> MessageIdData {
    MessageIdData { ledger_id: ledger as u64, entry_id: entry as u64, ..MessageIdData::default() }
}

impl Connection {
    /// Opens a consumer that starts with the first message of the offset's entry.
    fn read_from(&self, topic: &str, offset: Offset) -> Result<Consumer> {
        let start = MessageIdData { batch_index: Some(0), ..id_of(entry_of(offset)) };
        let options = ConsumerOptions::default().durable(false).starting_on_message(start);
        let builder = self.client.consumer().with_topic(topic).with_options(options);
        self.tasks.ask(builder.with_subscription_type(SubType::Exclusive).build())
    }

    /// Makes the subscription, and has it keep the offset's entry and all later ones.
    fn hold(&self, topic: &str, subscription: &str, offset: Offset) -> Result<()> {
        // The library takes no acknowledgement while its queue is full.
        let options = ConsumerOptions::default().with_receiver_queue_size(1 << 24);
        let builder = (self.client.consumer().with_topic(topic).with_batch_size(1))
            .with_subscription(subscription)
            .with_subscription_type(SubType::Failover)
            .with_options(options.with_initial_position(InitialPosition::Earliest));
        self.tasks.ask(async {
            let mut holder: Consumer = builder.build().await?;
            let (ledger, entry) = entry_of(offset);
            if offset != EARLIEST {
                holder.cumulative_ack_with_id(topic, id_of((ledger, entry - 1))).await?;
            }
            holder.close().await
        })
    }

    fn end_of(&self, consumer: &mut Consumer) -> Result<Offset> {
        let last = self.tasks.ask(consumer.get_last_message_id())?.first().map(offset_of);
        Ok(last.filter(|last| entry_of(*last).1 >= 0).map_or(EARLIEST, Offset::next))
    }

    fn offset_at(&self, topic: &str, start: Start) -> Result<Offset> {
        let millis = match start {
            Start::Earliest => return Ok(EARLIEST),
            Start::Offset(_) => {
                return Err(Error::invalid(
                    "Pulsar has no offsets. Start at earliest, latest or a time",
                ));
            }
            Start::Latest => None,
            Start::Time { millis } => Some(millis),
        };
        let mut consumer = self.read_from(topic, EARLIEST)?;
        let end = self.end_of(&mut consumer)?;
        let mut reached = EARLIEST;
        while let Some(millis) = millis.filter(|_| reached < end) {
            let delivery = self.tasks.ask(async { consumer.next().await.transpose() })?;
            let delivery = delivery.ok_or_else(ended)?;
            if delivery.metadata().publish_time as i64 >= millis {
                return Ok(offset_of(delivery.message_id()));
            }
            reached = offset_of(delivery.message_id()).next();
        }
        Ok(end)
    }
}

fn ended() -> Error {
    Error::unavailable("the connection to the broker has ended")
}

impl TopicReader {
    /// Connects, opens new partitions and moves the subscription. It also shows that the broker answers.
    fn maintain(&mut self, start: Start) -> Result<()> {
        self.maintained = Instant::now();
        let Session { mut partitions, connection } = match self.session.take() {
            Some(session) => session,
            None => {
                let connection = Connection::open(&self.address, TIMEOUT)?;
                connection.check_topic()?;
                Session { partitions: Vec::new(), connection }
            }
        };
        for (number, topic) in (0..).zip(connection.partitions()?).skip(partitions.len()) {
            connection.hold(&topic, &self.subscription, EARLIEST)?;
            let known = self.offsets.get(&number).copied();
            let offset = known.map_or_else(|| connection.offset_at(&topic, start), Ok)?;
            let mut consumer = connection.read_from(&topic, offset)?;
            let end = connection.end_of(&mut consumer)?;
            if end != EARLIEST && entry_of(end) < entry_of(offset) {
                let fault = format!(
                    "ends before message {offset}, which was reached before. It was made anew"
                );
                return Err(topics::gap(number, &fault));
            }
            self.offsets.insert(number, offset);
            self.ends.entry(number).or_insert(end);
            partitions.push(Partition { topic, consumer, last: None });
        }
        for (number, partition) in (0..).zip(&partitions) {
            if let Some(offset) = self.stored.remove(&number) {
                connection.hold(&partition.topic, &self.subscription, offset)?;
            }
        }
        self.session = Some(Session { partitions, connection });
        Ok(())
    }

    fn is_caught_up(&self) -> bool {
        self.ends.iter().all(|(number, end)| self.offsets.get(number) >= Some(end))
    }

    /// Adds the messages that have arrived. Those that it has added stay valid if it fails.
    fn fill(&mut self, messages: &mut Vec<Message>, most_bytes: usize) -> Result<()> {
        if self.session.is_none() || self.maintained.elapsed() > MAINTENANCE_INTERVAL {
            self.maintain(Start::Earliest)?;
        }
        let started = Instant::now();
        let mut bytes = 0;
        let mut turn = 0;
        while bytes < most_bytes && started.elapsed() < LONGEST_BATCH {
            let wait = if self.is_caught_up() && !messages.is_empty() { LINGER } else { IDLE_WAIT };
            let session = self.session.as_mut().ok_or_else(ended)?;
            let Some((index, delivery)) = session.next(turn, wait)? else { break };
            turn = index + 1;
            let number = index as i32;
            let offset = offset_of(delivery.message_id());
            let next = self.offsets.entry(number).or_insert(EARLIEST);
            match session.partitions[index].last.replace(offset) {
                // The library has connected again by itself, and starts over.
                Some(last) if offset <= last => return Err(ended()),
                None if *next != EARLIEST && entry_of(offset) > entry_of(*next) => {
                    let fault = format!(
                        "has deleted all before message {offset}, and was read only up to {next}"
                    );
                    return Err(topics::gap(number, &fault));
                }
                _ if offset < *next => continue,
                _ => {}
            }
            let message = owned(number, delivery)?;
            *next = offset.next();
            bytes += message.size();
            messages.push(message);
        }
        Ok(())
    }
}

impl Session {
    /// The partitions are asked in turn from `first`, so that a busy one starves no other.
    fn next(&mut self, first: usize, wait: Duration) -> Result<Option<(usize, Delivery)>> {
        let count = self.partitions.len();
        let any = future::poll_fn(|context| {
            let mut polled = (first..first + count).map(|turn| turn % count).map(|index| {
                self.partitions[index].consumer.poll_next_unpin(context).map(|it| (index, it))
            });
            polled.find(std::task::Poll::is_ready).unwrap_or(std::task::Poll::Pending)
        });
        match self.connection.tasks.wait(async { tokio::time::timeout(wait, any).await }) {
            Ok((index, delivery)) => {
                Ok(Some((index, delivery.ok_or_else(ended)?.map_err(explain)?)))
            }
            Err(_) => Ok(None),
        }
    }
}

impl Reader for TopicReader {
    fn origin(&self) -> &str {
        &self.origin
    }

    /// A topic that is made anew gets higher ids than the old one had, so the marks are not needed.
    fn seek(&mut self, stored: &Offsets, _: &Marks, start: Start) -> Result<u64> {
        self.offsets = stored.clone();
        self.reported = stored.clone();
        self.stored = stored.clone();
        self.maintain(if stored.is_empty() { start } else { Start::Earliest })?;
        Ok(0)
    }

    fn read(&mut self, most_bytes: usize) -> Result<Fetched> {
        let mut messages = Vec::new();
        let mut trouble = None;
        // The start is stored before anything can fail, or `latest` would move on with each try.
        if !self.reported.is_empty()
            && let Err(error) = self.fill(&mut messages, most_bytes)
        {
            self.session = None;
            if error.kind() == ErrorKind::Unavailable {
                trouble = Some(error.to_string());
                std::thread::sleep(LONGEST_BATCH);
            } else if messages.is_empty() {
                // If there are messages, they are given first, and the error comes again in the
                // next call.
                return Err(error);
            }
        }
        let mut offsets = Offsets::new();
        for (partition, offset) in &self.offsets {
            let before = self.reported.insert(*partition, *offset);
            if before != Some(*offset) {
                offsets.insert(*partition, *offset);
            }
        }
        Ok(Fetched { messages, offsets, is_caught_up: self.is_caught_up(), trouble })
    }

    fn release(&mut self, stored: Offsets) {
        self.stored.extend(stored);
    }
}

fn owned(partition: i32, delivery: Delivery) -> Result<Message> {
    let offset = offset_of(delivery.message_id());
    let key = delivery.key_bytes();
    let metadata = delivery.payload.metadata;
    let value = delivery.payload.data;
    if metadata.num_chunks_from_msg() > 1 || !metadata.encryption_keys.is_empty() {
        return Err(Error::invalid(format!(
            "message {offset} of partition {partition} is chunked or encrypted, and cannot be read"
        )));
    }
    let millis = metadata.event_time.filter(|time| *time > 0).unwrap_or(metadata.publish_time);
    Ok(Message {
        partition,
        offset,
        time_millis: millis.try_into().ok(),
        key: key.unwrap_or_else(|_| metadata.partition_key.map(String::into_bytes)).map(Blob),
        headers: metadata
            .properties
            .into_iter()
            .map(|it| (it.key, Blob(it.value.into())))
            .collect(),
        value: (!value.is_empty()).then_some(Blob(value)),
    })
}
