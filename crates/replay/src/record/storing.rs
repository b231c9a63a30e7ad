//! The thread that takes recorded calls to the store.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use parking_lot::Mutex;
use reprise_model::{Event, Result, is_fault_of_events, limits};

use super::Proxy;
use super::queue::Gap;
use crate::plan::tags;
use crate::secrets::Concealer;

/// Calls gather for so long, so that they share a commit.
const GATHER: Duration = Duration::from_millis(50);
const RETRY_PAUSE: Duration = Duration::from_millis(500);
const BATCH_EVENTS: usize = 1000;

/// The store that a recorder writes to.
pub trait Storage: Send {
    fn append(&self, events: Vec<Event>) -> Result<()>;
    /// The key of its placeholders.
    fn secret_key(&self) -> Result<String>;
}

#[derive(Clone, Debug, Default)]
pub struct Recorded {
    pub stored: u64,
    pub lost: u64,
    /// Why the last try to store failed, if it did.
    pub failure: Option<String>,
}

#[derive(Default)]
struct Tally {
    recorded: Recorded,
    /// Taken from the queue, and not yet stored.
    pending: u64,
    /// Lost, and not yet noted in the store.
    gap: Option<Gap>,
}

impl Tally {
    fn lose(&mut self, gap: Option<Gap>) {
        self.recorded.lost += gap.map_or(0, |gap| gap.calls);
        self.gap = gap.map(|gap| gap.join(self.gap)).or(self.gap);
    }
}

struct Shared {
    proxy: Arc<Proxy>,
    tally: Mutex<Tally>,
    is_ending: AtomicBool,
}

pub struct Storing {
    shared: Arc<Shared>,
    ended: mpsc::Receiver<()>,
}

impl Storing {
    pub fn start(proxy: Arc<Proxy>, storage: impl Storage + 'static) -> Self {
        let (shared, (running, ended)) = (
            Arc::new(Shared { proxy, tally: Mutex::default(), is_ending: false.into() }),
            mpsc::channel(),
        );
        let own = shared.clone();
        std::thread::spawn(move || {
            // Calls wait in the queue for as long as the store cannot be reached.
            let key = loop {
                match own.attempt(storage.secret_key()) {
                    Ok(key) => break key,
                    Err(_) => std::thread::sleep(RETRY_PAUSE),
                }
            };
            let mut concealer = Concealer::new(&key, &own.proxy.spec.kept());
            while !own.is_ending.load(Ordering::Acquire) {
                own.store_queued(&mut concealer, &storage);
                std::thread::sleep(GATHER);
            }
            own.store_queued(&mut concealer, &storage);
            drop(running);
        });
        Self { shared, ended }
    }

    pub fn report(&self) -> Recorded {
        let mut tally = self.shared.tally.lock();
        tally.lose(self.shared.proxy.queue.take_gap());
        tally.recorded.clone()
    }

    /// What the store does not take within `patience` counts as lost.
    pub fn finish(self, patience: Duration) -> Recorded {
        self.shared.is_ending.store(true, Ordering::Release);
        let _ = self.ended.recv_timeout(patience);
        let (queued, mut recorded) = (self.shared.proxy.queue.take().len() as u64, self.report());
        recorded.lost += queued + self.shared.tally.lock().pending;
        recorded
    }
}

impl Shared {
    /// Notes how a request to the store went.
    fn attempt<T>(&self, answer: Result<T>) -> Result<T> {
        self.tally.lock().recorded.failure = answer.as_ref().err().map(ToString::to_string);
        answer
    }

    fn store_queued(&self, concealer: &mut Concealer, storage: &dyn Storage) {
        let (calls, mut events) = (self.proxy.queue.take(), VecDeque::new());
        self.tally.lock().pending = calls.len() as u64;
        // A token may show for what it is only in a later call than the one that was given it.
        let mut named = Vec::with_capacity(calls.len());
        for (mut call, started) in calls {
            let trace = self.proxy.spec.trace(&call);
            self.proxy.spec.leave_out(&mut call);
            let found = concealer.replace_named(&mut call);
            concealer.remember(&found);
            named.push((call, started, trace, found));
        }
        for (mut call, started, trace, found) in named {
            concealer.replace_elsewhere(&mut call, found);
            match self.proxy.spec.event(call, trace, started) {
                Ok(event) => events.extend(event),
                Err(_) => self.tally.lock().lose(Some(Gap::at(started))),
            }
        }
        self.tally.lock().pending = events.len() as u64;
        while !events.is_empty() {
            let sizes = events
                .iter()
                .take(BATCH_EVENTS)
                .scan(0, |before, event| Some(std::mem::replace(before, *before + event.size())));
            let count = sizes.take_while(|before| *before < limits::REQUEST_BYTES / 4).count();
            self.store(&events.drain(..count).collect::<Vec<_>>(), storage);
        }
        let gap = {
            let mut tally = self.tally.lock();
            tally.lose(self.proxy.queue.take_gap());
            tally.gap.take()
        };
        if let Some(gap) = gap {
            let _ = self.insist(&[self.gap_event(gap)], storage);
        }
    }

    /// A batch that is refused is halved until the event at fault is alone.
    fn store(&self, events: &[Event], storage: &dyn Storage) {
        match (self.insist(events, storage), events) {
            (Err(_), [_, _, ..]) => {
                events.chunks(events.len().div_ceil(2)).for_each(|half| self.store(half, storage))
            }
            (stored, _) => {
                let mut tally = self.tally.lock();
                tally.pending -= events.len() as u64;
                tally.recorded.stored += stored.as_ref().map_or(0, |()| events.len() as u64);
                tally.lose(stored.err().map(|_| Gap::at(events[0].business_time)));
            }
        }
    }

    /// It fails only if the events themselves are at fault. They have ids, so a retry is safe.
    fn insist(&self, events: &[Event], storage: &dyn Storage) -> Result<()> {
        loop {
            match self.attempt(storage.append(events.to_vec())) {
                Err(error) if !is_fault_of_events(&error) => std::thread::sleep(RETRY_PAUSE),
                stored => return stored,
            }
        }
    }

    fn gap_event(&self, gap: Gap) -> Event {
        let payload = serde_json::json!({"lost_calls": gap.calls, "until": gap.until.to_string()});
        let mut event = Event::new("recording_gaps", self.proxy.spec.source(), gap.from)
            .with_id(uuid::Uuid::now_v7().to_string())
            .with_json(payload.to_string());
        event.tags.insert(tags::SKIP.to_owned(), "true".to_owned());
        event
    }
}
