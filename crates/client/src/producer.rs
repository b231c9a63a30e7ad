use std::pin::Pin;
use std::task::{Context, Poll};

use reprise_model::proto::EventAnswer;
use reprise_model::{Error, ErrorKind, Event, Result, is_fault_of_events};
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinHandle;

use crate::Client;

const QUEUED_EVENTS: usize = 10_000;
const BATCH_EVENTS: usize = 1000;
const BATCH_BYTES: usize = 4 << 20;

type Queued = (Event, oneshot::Sender<Result<EventAnswer>>);

/// Sends events in the order given. Those that arrive while a batch is under way form the next.
/// An event that the server refuses fails alone.
pub struct Producer {
    queue: mpsc::Sender<Queued>,
    sender: JoinHandle<Result<()>>,
}

/// Resolves when its event is durable, or has failed for good.
pub struct Pending(oneshot::Receiver<Result<EventAnswer>>);

fn stopped() -> Error {
    Error::new(ErrorKind::Cancelled, "the producer has stopped")
}

impl Producer {
    pub(crate) fn start(client: Client) -> Self {
        let (queue, queued) = mpsc::channel(QUEUED_EVENTS);
        Self { queue, sender: tokio::spawn(send_all(client, queued)) }
    }

    /// Queues an event. It waits while 10,000 are queued.
    pub async fn send(&self, event: Event) -> Result<Pending> {
        let (sender, receiver) = oneshot::channel();
        self.queue.send((event, sender)).await.map_err(|_| stopped())?;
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

async fn send_all(client: Client, mut queued: mpsc::Receiver<Queued>) -> Result<()> {
    let mut outcome = Ok(());
    while let Some(first) = queued.recv().await {
        let (mut bytes, mut batch) = (first.0.size(), vec![first]);
        while batch.len() < BATCH_EVENTS
            && bytes < BATCH_BYTES
            && let Ok(next) = queued.try_recv()
        {
            bytes += next.0.size();
            batch.push(next);
        }
        outcome = outcome.and(send_batch(&client, batch).await);
    }
    outcome
}

/// A batch that is refused is halved until the event at fault is alone.
async fn send_batch(client: &Client, batch: Vec<Queued>) -> Result<()> {
    let (mut parts, mut outcome) = (vec![batch], Ok(()));
    while let Some(mut part) = parts.pop() {
        let events: Vec<Event> = part.iter().map(|(event, _)| event.clone()).collect();
        match client.append(events).await {
            Ok(response) => part
                .into_iter()
                .zip(response.answers)
                .for_each(|((_, waiter), answer)| drop(waiter.send(Ok(answer)))),
            Err(error) if part.len() > 1 && is_fault_of_events(&error) => {
                parts.extend([part.split_off(part.len() / 2), part]);
            }
            Err(error) => {
                part.into_iter().for_each(|(_, waiter)| drop(waiter.send(Err(error.clone()))));
                outcome = outcome.and(Err(error));
            }
        }
    }
    outcome
}
