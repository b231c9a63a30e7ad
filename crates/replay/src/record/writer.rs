//! One thread takes recorded calls from the queue to the store, and retries for as long as the
//! store is down. Calls that are lost are noted in the store as an event of `recording_gaps`.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use parking_lot::{Mutex, RwLock};
use reprise_model::clock::{Clock, SystemClock};
use reprise_model::{ErrorKind, Event, Result, is_fault_of_events, limits};

use super::Proxy;
use super::queue::Gap;
use super::spool::Spool;
use crate::message::Call;
use crate::secrets::Concealer;
use crate::tags;

/// Calls gather for this long, so that they share a commit.
const GATHER: Duration = Duration::from_millis(50);
const RETRY_PAUSE: Duration = Duration::from_millis(500);
/// The start waits this long for the store's key, since without it the first calls cannot go to the
/// disk.
const KEY_TIMEOUT: Duration = Duration::from_secs(1);
const BATCH_EVENTS: usize = 1000;

/// A recorder writes to its store through this trait.
pub trait Storage: Send {
    fn append(&self, events: Vec<Event>) -> Result<()>;
    /// Returns the key from which the store's placeholders are made.
    fn secret_key(&self) -> Result<String>;
}

#[derive(Clone, Debug, Default)]
pub struct Recorded {
    pub stored: u64,
    pub lost: u64,
    /// This many calls wait on disk, for this recorder or the next one to store.
    pub waiting: u64,
    /// If the last try to store failed, this says why.
    pub failure: Option<String>,
}

#[derive(Default)]
struct Tally {
    recorded: Recorded,
    /// This many calls were taken from memory, and are not yet stored.
    pending: u64,
    /// These calls are lost, and the store has not been told yet.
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

pub struct StoreWriter {
    shared: Arc<Shared>,
    ended: mpsc::Receiver<()>,
}

impl StoreWriter {
    pub fn start(proxy: Arc<Proxy>, storage: impl Storage + 'static) -> Self {
        let shared = Arc::new(Shared { proxy, tally: Mutex::default(), is_ending: false.into() });
        let (running, ended) = mpsc::channel();
        let own = shared.clone();
        let (has_key, key) = mpsc::channel::<()>();
        std::thread::spawn(move || {
            let key = loop {
                match own.attempt(storage.secret_key()) {
                    Ok(key) => break key,
                    Err(_) => std::thread::sleep(RETRY_PAUSE),
                }
            };
            let queue = &own.proxy.queue;
            let concealer =
                queue.concealer.get_or_init(|| Concealer::new(&key, &queue.spec.kept()).into());
            drop(has_key);
            while !own.is_ending.load(Ordering::Acquire) {
                own.store_queued(concealer, &storage);
                std::thread::sleep(GATHER);
            }
            own.store_queued(concealer, &storage);
            drop(running);
        });
        let _ = key.recv_timeout(KEY_TIMEOUT);
        Self { shared, ended }
    }

    pub fn report(&self) -> Recorded {
        let mut tally = self.shared.tally.lock();
        tally.lose(self.shared.proxy.queue.take_gap());
        let waiting = self.shared.proxy.queue.spool.lock().as_ref().map_or(0, Spool::calls);
        Recorded { waiting, ..tally.recorded.clone() }
    }

    /// What the store does not take within `timeout` stays on the disk, or else is lost.
    pub fn finish(self, timeout: Duration) -> Recorded {
        self.shared.is_ending.store(true, Ordering::Release);
        let _ = self.ended.recv_timeout(timeout);
        let queued = self.shared.proxy.queue.take().len() as u64;
        let mut recorded = self.report();
        recorded.lost += queued + self.shared.tally.lock().pending;
        if let Some(spool) = self.shared.proxy.queue.spool.lock().as_mut() {
            spool.tidy();
        }
        recorded
    }
}

impl Shared {
    /// Notes how a request to the store went.
    fn attempt<T>(&self, answer: Result<T>) -> Result<T> {
        self.tally.lock().recorded.failure = answer.as_ref().err().map(ToString::to_string);
        answer
    }

    fn store_queued(&self, concealer: &RwLock<Concealer>, storage: &dyn Storage) {
        let queue = &self.proxy.queue;
        let calls = queue.take();
        let mut events = Vec::new();
        self.tally.lock().pending = calls.len() as u64;
        for (mut call, started) in calls {
            match queue.event(concealer, &mut call, started) {
                Ok(event) => events.extend(event),
                Err(_) => self.tally.lock().lose(Some(Gap::at(started))),
            }
        }
        self.store_all(events, concealer, storage);
        self.tally.lock().pending = 0;
        let segments = queue.spool.lock().as_mut().map(Spool::waiting);
        for segment in segments.unwrap_or_default() {
            match segment.read() {
                Ok(events) => self.store_all(events, concealer, storage),
                Err(_) => {
                    let now = Gap::at(SystemClock.now().into());
                    self.tally.lock().lose(Some(Gap { calls: segment.calls().max(1), ..now }));
                }
            }
            if let Some(spool) = queue.spool.lock().as_mut() {
                spool.pop();
            }
        }
        let gap = {
            let mut tally = self.tally.lock();
            tally.lose(self.proxy.queue.take_gap());
            tally.gap.take()
        };
        if let Some(gap) = gap {
            let _ = self.append_with_retries(&[self.gap_event(gap)], storage);
        }
    }

    fn store_all(
        &self,
        mut events: Vec<Event>,
        concealer: &RwLock<Concealer>,
        storage: &dyn Storage,
    ) {
        // A token may show for what it is only in a later call than the one that was given it.
        for event in &mut events {
            let _ = conceal_again(event, &concealer.read());
        }
        let mut rest = &events[..];
        while !rest.is_empty() {
            let sizes = rest
                .iter()
                .take(BATCH_EVENTS)
                .scan(0, |before, event| Some(std::mem::replace(before, *before + event.size())));
            let batch;
            (batch, rest) =
                rest.split_at(sizes.take_while(|it| *it < limits::REQUEST_BYTES / 4).count());
            self.store(batch, storage);
        }
    }

    /// A batch that is refused is halved until the event at fault is alone.
    fn store(&self, events: &[Event], storage: &dyn Storage) {
        match (self.append_with_retries(events, storage), events) {
            (Err(_), [_, _, ..]) => {
                events.chunks(events.len().div_ceil(2)).for_each(|half| self.store(half, storage))
            }
            (stored, _) => {
                // A recorder that was killed may have stored it already, with other placeholders.
                let stored = stored
                    .or_else(|it| if it.kind() == ErrorKind::Conflict { Ok(()) } else { Err(it) });
                let mut tally = self.tally.lock();
                tally.pending = tally.pending.saturating_sub(events.len() as u64);
                tally.recorded.stored += stored.as_ref().map_or(0, |()| events.len() as u64);
                tally.lose(stored.err().map(|_| Gap::at(events[0].business_time)));
            }
        }
    }

    /// Appends until the store takes the events or finds them at fault. They have ids, so a retry
    /// is safe.
    fn append_with_retries(&self, events: &[Event], storage: &dyn Storage) -> Result<()> {
        loop {
            match self.attempt(storage.append(events.to_vec())) {
                Err(error) if !is_fault_of_events(&error) => std::thread::sleep(RETRY_PAUSE),
                stored => return stored,
            }
        }
    }

    fn gap_event(&self, gap: Gap) -> Event {
        let payload = serde_json::json!({"lost_calls": gap.calls, "until": gap.until.to_string()});
        let mut event = Event::new("recording_gaps", self.proxy.queue.spec.source(), gap.from)
            .with_id(uuid::Uuid::now_v7().to_string())
            .with_json(payload.to_string());
        event.tags.insert(tags::SKIP.to_owned(), "true".to_owned());
        event
    }
}

fn conceal_again(event: &mut Event, concealer: &Concealer) -> Result<()> {
    let Some(mut call) = Call::of(event)? else { return Ok(()) };
    if !concealer.replace_elsewhere(&mut call, Default::default()).0.is_empty() {
        event.payload = call.payload()?;
        if let Some(id) = concealer.replace_in(&event.entity_id) {
            event.entity_id = id;
        }
    }
    Ok(())
}
