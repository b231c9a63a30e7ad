//! A producer takes events one at a time, and a background task sends them in batches. Only one
//! batch is under way at a time, which keeps the events in order.

use std::collections::HashMap;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::{Context, Poll};

use reprise_model::names::quote;
use reprise_model::proto::EventAnswer;
use reprise_model::{Error, ErrorKind, Event, Result, is_fault_of_events};
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinHandle;

use crate::Client;

const QUEUED_EVENTS: usize = 10_000;
const BATCH_EVENTS: usize = 1000;
const BATCH_BYTES: usize = 4 << 20;

struct Queued {
    event: Event,
    /// This many events were given to the producer before this one.
    number: u64,
    waiter: oneshot::Sender<Result<EventAnswer>>,
}

/// Sends events in the order given. Those that arrive while a batch is under way form the next.
///
/// When an event fails for good, the events of its entity that are queued behind it fail too. So
/// they can all be sent again in their order. Other entities' events go on.
pub struct Producer {
    queue: mpsc::Sender<Queued>,
    given: Arc<AtomicU64>,
    sender: JoinHandle<Result<()>>,
}

/// Resolves when its event is durable, or has failed for good.
pub struct Pending(oneshot::Receiver<Result<EventAnswer>>);

fn stopped() -> Error {
    Error::new(ErrorKind::Cancelled, "the producer has stopped")
}

impl Client {
    /// Starts a producer, which takes events one at a time and sends them in batches.
    pub fn producer(&self) -> Producer {
        Producer::start(self.clone())
    }
}

impl Producer {
    fn start(client: Client) -> Self {
        let (queue, queued) = mpsc::channel(QUEUED_EVENTS);
        let given = Arc::<AtomicU64>::default();
        let batch_sender =
            BatchSender { client, given: given.clone(), failures: HashMap::new(), outcome: Ok(()) };
        Self { queue, given, sender: tokio::spawn(batch_sender.send_all(queued)) }
    }

    /// Queues an event. It waits while 10,000 are queued.
    pub async fn send(&self, mut event: Event) -> Result<Pending> {
        let (waiter, receiver) = oneshot::channel();
        if event.event_id.is_empty() {
            event.event_id = uuid::Uuid::now_v7().to_string();
        }
        let number = self.given.fetch_add(1, Ordering::SeqCst);
        self.queue.send(Queued { event, number, waiter }).await.map_err(|_| stopped())?;
        Ok(Pending(receiver))
    }

    /// Waits for all that is queued. If any event of this producer has failed, it returns the first error.
    pub async fn close(self) -> Result<()> {
        drop(self.queue);
        self.sender.await.map_err(|_| stopped())?
    }
}

impl Future for Pending {
    type Output = Result<EventAnswer>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        Pin::new(&mut self.0).poll(context).map(|answer| answer.map_err(|_| stopped())?)
    }
}

struct BatchSender {
    client: Client,
    given: Arc<AtomicU64>,
    /// The failures are keyed by the type and the id of their entity.
    failures: HashMap<(String, String), Failure>,
    outcome: Result<()>,
}

struct Failure {
    /// The events behind the one that failed get this error.
    error: Error,
    /// The events from this number on were given after the failure, and are sent.
    given: u64,
}

impl BatchSender {
    async fn send_all(mut self, mut queued: mpsc::Receiver<Queued>) -> Result<()> {
        while let Some(first) = queued.recv().await {
            let mut bytes = first.event.size();
            let mut batch = vec![first];
            while batch.len() < BATCH_EVENTS
                && bytes < BATCH_BYTES
                && let Ok(next) = queued.try_recv()
            {
                bytes += next.event.size();
                batch.push(next);
            }
            let last = batch.iter().map(|queued| queued.number).max().unwrap_or_default();
            self.send_batch(batch).await;
            if queued.is_empty() {
                self.failures.retain(|_, failure| failure.given > last + 1);
            }
        }
        self.outcome
    }

    /// A batch that is refused is halved until the event at fault is alone.
    async fn send_batch(&mut self, batch: Vec<Queued>) {
        let mut parts = vec![batch];
        while let Some(part) = parts.pop() {
            let mut part: Vec<Queued> = part.into_iter().filter_map(|it| self.admit(it)).collect();
            if part.is_empty() {
                continue;
            }
            let events: Vec<Event> = part.iter().map(|queued| queued.event.clone()).collect();
            match self.client.append(events).await {
                Ok(response) => {
                    for (queued, answer) in part.into_iter().zip(response.answers) {
                        let _ = queued.waiter.send(Ok(answer));
                    }
                }
                Err(error) if part.len() > 1 && is_fault_of_events(&error) => {
                    let second_half = part.split_off(part.len() / 2);
                    parts.push(second_half);
                    parts.push(part);
                }
                Err(error) => self.give_up(part, &error),
            }
        }
    }

    /// Gives an event back unless it is queued behind one that has failed.
    fn admit(&self, queued: Queued) -> Option<Queued> {
        if !self.failures.is_empty()
            && let Some(failure) = self.failures.get(&entity(&queued.event))
            && queued.number < failure.given
        {
            let _ = queued.waiter.send(Err(failure.error.clone()));
            return None;
        }
        Some(queued)
    }

    fn give_up(&mut self, part: Vec<Queued>, error: &Error) {
        let given = self.given.load(Ordering::SeqCst);
        if self.outcome.is_ok() {
            self.outcome = Err(error.clone());
        }
        for queued in part {
            let Some(Queued { event, waiter, .. }) = self.admit(queued) else { continue };
            let behind =
                format!("it was queued behind the event {}, which failed", quote(&event.event_id));
            self.failures
                .insert(entity(&event), Failure { error: error.clone().at(behind), given });
            let _ = waiter.send(Err(error.clone()));
        }
    }
}

fn entity(event: &Event) -> (String, String) {
    (event.entity_type.clone(), event.entity_id.clone())
}
