//! Turns a plan's events into numbered items, on a thread of its own and a little ahead of the sender.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use reprise_model::{Result, StoredEvent};
use tokio::sync::mpsc::{self, Receiver};
use xxhash_rust::xxh3::Xxh3;

use super::item::{Item, Load};
use super::request::Requests;
use super::shuffler::Shuffler;
use crate::plan::{Head, Plan};
use crate::rewrite::{ByTypedId, Ids, Masks, ParsedEvent};
use crate::runs::{Journal, Row, Subject};
use crate::tags;

const BATCH_BYTES: usize = 128 << 10;
const BATCHES_AHEAD: usize = 8;

/// Holds what a run had done before it was resumed.
#[derive(Default)]
pub struct PriorProgress {
    /// This bit set has the sequences that were finished.
    finished: Vec<u64>,
    pub failures: Failures,
}

/// Holds the failures that keep later events from being sent.
#[derive(Default)]
pub struct Failures {
    pub entities: HashSet<u128>,
    /// These ids and tokens will never be given, since their events were not delivered.
    pub typed_ids: ByTypedId<()>,
}

impl PriorProgress {
    pub fn add(&mut self, row: &Row) {
        let word = row.sequence as usize / 64;
        self.finished.resize(self.finished.len().max(word + 1), 0);
        self.finished[word] |= 1 << (row.sequence % 64);
        if row.stops_its_entity() {
            self.failures.entities.insert(row.entity());
        }
    }

    fn has(&self, sequence: u64) -> bool {
        self.finished
            .get(sequence as usize / 64)
            .is_some_and(|word| word >> (sequence % 64) & 1 == 1)
    }
}

/// This hash is the same for two runs that send the same events in the same order.
pub struct PlanHash(Xxh3);

impl PlanHash {
    pub fn new(head: &Head) -> Self {
        Self(Xxh3::with_seed(head.version.0 as u64))
    }

    pub fn add(&mut self, position: i64) {
        self.0.update(&position.to_le_bytes());
    }

    pub fn finish(self) -> String {
        format!("{:016x}", self.0.digest())
    }
}

pub struct Feed {
    pub plan: Plan,
    pub masks: Masks,
    pub shift_micros: i64,
    pub shuffler: Option<Shuffler>,
    pub past: PriorProgress,
    pub journal: Arc<Journal>,
    /// This is set if the target is a URL. A request that depends on no answer is then made in the
    /// feed.
    pub requests: Option<(Arc<Requests>, Arc<Ids>)>,
}

impl Feed {
    /// Starts the thread. It marks the end with an empty batch, so that its death is not taken for
    /// the end.
    pub fn start(self) -> Receiver<Result<Vec<Item>>> {
        let (sender, receiver) = mpsc::channel(BATCHES_AHEAD);
        std::thread::spawn(move || {
            let done =
                self.run(|items| items.is_empty() || sender.blocking_send(Ok(items)).is_ok());
            let _ = sender.blocking_send(done.map(|()| Vec::new()));
        });
        receiver
    }

    fn run(mut self, send: impl Fn(Vec<Item>) -> bool) -> Result<()> {
        let mut hash = PlanHash::new(&self.plan.head);
        let mut taken = 0;
        let mut sequence = 0;
        let mut speed = None;
        let mut is_last = false;
        while !is_last {
            let mut items = Vec::new();
            let mut bytes = 0;
            while bytes < BATCH_BYTES {
                let Some(stored) = self.plan.events.next().transpose()? else {
                    is_last = true;
                    if let Some(shuffler) = &mut self.shuffler {
                        shuffler.finish(&mut items);
                    }
                    break;
                };
                let item = self.item(stored, taken >= self.plan.head.warm_up)?;
                taken += 1;
                bytes += item.bytes;
                match &mut self.shuffler {
                    Some(shuffler) => shuffler.push(item, &mut items),
                    None => items.push(item),
                }
            }
            items.retain_mut(|item| {
                sequence += 1;
                item.subject.sequence = sequence;
                hash.add(item.subject.position);
                // A change of speed holds also if its event was sent before the run was resumed.
                speed = item.speed.or(speed);
                let is_due = !self.past.has(sequence);
                item.speed = speed.take_if(|_| is_due);
                is_due
            });
            items.iter_mut().for_each(|item| self.prepare(item));
            self.journal.status().selected = self.plan.head.events.saturating_sub(taken) + sequence;
            if !send(items) {
                return Ok(());
            }
        }
        self.journal.status().plan_hash = Some(hash.finish());
        Ok(())
    }

    fn prepare(&self, item: &mut Item) {
        item.load = match (std::mem::replace(&mut item.load, Load::Skipped), &self.requests) {
            (Load::Event(parsed), Some((requests, ids)))
                if !ids.has_captures() && item.tokens.used.is_empty() =>
            {
                Load::Request(
                    parsed.and_then(|parsed| requests.prepare(*parsed, ids, item.subject.sequence)),
                )
            }
            (load, _) => load,
        };
    }

    fn item(&mut self, stored: StoredEvent, is_paced: bool) -> Result<Item> {
        let event = &stored.event;
        let subject = Subject::of(&stored);
        let bytes = event.size();
        let time = event.business_time;
        let speed = tags::speed(event)?;
        let parsed = tags::is_sent(event).then(|| {
            let mut parsed = ParsedEvent::new(stored)?;
            self.masks.apply(&mut parsed)?;
            parsed.shift(self.shift_micros).map(|()| Box::new(parsed))
        });
        let call = parsed.iter().flatten().find_map(|parsed| parsed.call.as_deref());
        let tokens =
            call.zip(self.requests.as_ref()).map(|(call, (_, ids))| ids.secrets.tokens(call));
        Ok(Item {
            subject,
            tokens: tokens.unwrap_or_default(),
            load: parsed.map_or(Load::Skipped, Load::Event),
            bytes,
            time,
            is_paced,
            speed,
            delay: Duration::ZERO,
            planned_time: None,
        })
    }
}
