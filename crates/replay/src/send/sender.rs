//! The sender starts deliveries, up to `--concurrency` at a time. An event waits for the one before
//! it of its entity, and for any answer that is to bring an id or a token that it uses. After a
//! failure, the events that depend on the failed one are held back.

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use hashbrown::HashMap;
use hashbrown::hash_map::Entry;
use reprise_model::{Result, Zone};
use tokio::sync::mpsc::UnboundedReceiver;

use super::batch::BatchTarget;
use super::feed::Failures;
use super::item::{Item, Load};
use super::network::Network;
use super::schedule::Schedule;
use crate::rewrite::{ByTypedId, TypedId};
use crate::runs::{Command, Journal, Outcome, Row, State};

/// Items that are due may wait for their entity up to this many bytes. Beyond that, the whole
/// replay waits.
const WAITING_BYTES: usize = 32 << 20;
const BATCH_ITEMS: usize = 1000;
const TICK: Duration = Duration::from_millis(100);

pub enum Target<'a> {
    /// This target takes many items at a time, in order.
    Batch(Box<BatchTarget<'a>>),
    Network(Box<Network>),
}

impl Target<'_> {
    fn lasting_deliveries(&self) -> usize {
        if let Self::Network(network) = self { network.lasting_sockets() } else { 0 }
    }

    /// Delivers the first of some items. Returns their rows, and the other items, which must be
    /// given again.
    async fn deliver(&self, mut items: VecDeque<Item>) -> Result<(Vec<Row>, VecDeque<Item>)> {
        let rows = match self {
            Self::Batch(batch) => batch.deliver(&mut items).await?,
            Self::Network(network) => match items.pop_front() {
                Some(item) => vec![network.deliver(item).await?],
                None => Vec::new(),
            },
        };
        Ok((rows, items))
    }
}

pub struct Sender<'a, 'b> {
    target: &'a Target<'b>,
    journal: &'a Journal,
    schedule: Schedule,
    failures: Failures,
    /// If this is set, a failure holds back the later events of its entity.
    stops_entities: bool,
    /// Each entity that has an item under way has a lane, in which its later items wait.
    lanes: HashMap<u128, VecDeque<Item>>,
    waiting_bytes: usize,
    /// These items may be sent now. They are keyed by sequence.
    ready: BTreeMap<u64, Item>,
    /// An answer is about to give each of these ids and tokens. The value is the entity and the
    /// sequence of its event.
    awaited: ByTypedId<(u128, u64)>,
    /// Lists the same ids and tokens by the sequence of the event that is to bring them.
    awaited_by_sequence: HashMap<u64, Vec<TypedId>>,
    /// This is set while only an answer or a command can let the next item go.
    is_blocked: bool,
    steps: u32,
    is_stopping: bool,
}

impl<'a, 'b> Sender<'a, 'b> {
    pub fn new(
        target: &'a Target<'b>,
        journal: &'a Journal,
        schedule: Schedule,
        failures: Failures,
        stops_entities: bool,
    ) -> Self {
        Self {
            target,
            journal,
            schedule,
            failures,
            stops_entities,
            lanes: HashMap::new(),
            waiting_bytes: 0,
            ready: BTreeMap::new(),
            awaited: ByTypedId::default(),
            awaited_by_sequence: HashMap::new(),
            is_blocked: false,
            steps: 0,
            is_stopping: false,
        }
    }

    /// Returns `true` if it reached the end of the plan, and `false` if it was stopped.
    /// `last_micros` is the plan's highest business time.
    pub async fn run(
        mut self,
        concurrency: usize,
        mut commands: UnboundedReceiver<Command>,
        zone: &Zone,
        last_micros: i64,
    ) -> Result<bool> {
        let mut under_way = FuturesUnordered::new();
        let mut ticks = tokio::time::interval(TICK);
        let target = self.target;
        let start = (Instant::now(), self.journal.status().done());
        let batch_items = if matches!(target, Target::Batch(_)) { BATCH_ITEMS } else { 1 };
        loop {
            let now = Instant::now();
            self.is_blocked = false;
            let concurrency = concurrency + target.lasting_deliveries();
            while under_way.len() < concurrency {
                let items: VecDeque<Item> =
                    std::iter::from_fn(|| self.next_item(now)).take(batch_items).collect();
                if items.is_empty() {
                    break;
                }
                under_way.push(target.deliver(items));
            }
            // Nothing new is sent until the loop waits, so a kill repeats only what is under way.
            self.journal.flush()?;
            let is_through = self.schedule.is_finished() && self.ready.is_empty();
            if under_way.is_empty() && (is_through || self.is_stopping) {
                self.report(zone, last_micros, start);
                return Ok(is_through);
            }
            let wants_more = self.schedule.peek().is_none()
                || (under_way.len() < concurrency && !self.is_blocked);
            tokio::select! {
                biased;
                Some(command) = commands.recv() => self.obey(command),
                _ = ticks.tick() => self.report(zone, last_micros, start),
                Some(first) = under_way.next() => {
                    for done in [first].into_iter().chain(std::iter::from_fn(|| under_way.next().now_or_never()?)) {
                        let (rows, undelivered) = done?;
                        rows.into_iter().for_each(|row| self.finish(row));
                        self.ready.extend(undelivered.into_iter().map(|item| (item.subject.sequence, item)));
                    }
                }
                waited = self.schedule.wait(), if wants_more => waited?,
            }
        }
    }

    fn obey(&mut self, command: Command) {
        match command {
            Command::Pause | Command::Resume => {
                self.steps = 0;
                self.schedule.steer(matches!(command, Command::Pause), None);
            }
            Command::Step(count) => {
                self.steps = self.steps.saturating_add(count);
                self.schedule.steer(true, None);
            }
            Command::Speed(speed) => self.schedule.steer(self.schedule.is_paused(), Some(speed)),
            Command::Stop => self.is_stopping = true,
        }
    }

    fn report(&self, zone: &Zone, last_micros: i64, (started, done_before): (Instant, u64)) {
        let mut status = self.journal.status();
        let left = status.selected.saturating_sub(status.done());
        let done = status.done() - done_before;
        let measured =
            (done > 0).then(|| started.elapsed().as_secs_f64() / done as f64 * left as f64);
        let by_pace = self.schedule.pacer.seconds_left(left, last_micros);
        status.seconds_left = by_pace.into_iter().chain(measured).reduce(f64::max);
        status.clock = self.schedule.clock.map(|time| zone.format(time));
        let is_at_rest =
            self.schedule.is_paused() && self.steps == 0 && self.lanes.len() <= self.ready.len();
        status.state = if is_at_rest { State::Paused } else { State::Running };
    }

    fn next_item(&mut self, now: Instant) -> Option<Item> {
        loop {
            self.is_blocked = self.is_stopping || (self.schedule.is_paused() && self.steps == 0);
            if self.is_blocked {
                return None;
            }
            let item = match self.ready.pop_first() {
                Some((_, item)) => item,
                None => self.admit(now)?,
            };
            let Failures { entities, typed_ids } = &self.failures;
            let follows_failure = !entities.is_empty() && entities.contains(&item.subject.entity());
            if !follows_failure && self.mentioned(&item, typed_ids).is_empty() {
                self.steps = self.steps.saturating_sub(1);
                return Some(item);
            }
            self.finish(item.subject.into_row(Outcome::HeldBack));
        }
    }

    /// Takes the next item that is due and whose entity is free.
    fn admit(&mut self, now: Instant) -> Option<Item> {
        loop {
            let is_stepping = self.schedule.is_paused() && !self.lanes.is_empty();
            self.is_blocked = is_stepping
                || self.waiting_bytes > WAITING_BYTES
                || self.awaits_an_id(self.schedule.peek()?);
            if self.is_blocked {
                return None;
            }
            let item = self.schedule.take_due(now, self.journal)?;
            if !item.is_sent() {
                self.journal.add(&item.subject.into_row(Outcome::Skipped));
                continue;
            }
            let Target::Network(network) = self.target else { return Some(item) };
            let entity = item.subject.entity();
            self.await_answer(network, &item);
            match self.lanes.entry(entity) {
                Entry::Occupied(lane) => {
                    self.waiting_bytes += item.bytes;
                    lane.into_mut().push_back(item);
                }
                Entry::Vacant(lane) => {
                    lane.insert(VecDeque::new());
                    return Some(item);
                }
            }
        }
    }

    /// Notes what an item's answer is to give. The first to give an id counts, and the last to give
    /// a token.
    fn await_answer(&mut self, network: &Network, item: &Item) {
        let mut typed_ids: Vec<TypedId> =
            item.tokens.issued.iter().map(|it| TypedId::token(it)).collect();
        if let Load::Event(Ok(parsed)) = &item.load {
            let ids = network.ids.to_capture(parsed).into_iter().map(|(_, typed_id)| typed_id);
            typed_ids.extend(ids.filter(|typed_id| self.awaited.get(typed_id).is_none()));
        }
        if !typed_ids.is_empty() {
            let own = (item.subject.entity(), item.subject.sequence);
            typed_ids.iter().for_each(|typed_id| self.awaited.insert(typed_id, own));
            self.awaited_by_sequence.insert(item.subject.sequence, typed_ids);
        }
    }

    /// Says whether an item uses an id or a token that the target has yet to give to another
    /// entity's event.
    fn awaits_an_id(&self, item: &Item) -> bool {
        let givers = self.mentioned(item, &self.awaited);
        givers.iter().any(|(entity, _)| *entity != item.subject.entity())
    }

    fn mentioned<T: Copy>(&self, item: &Item, typed_ids: &ByTypedId<T>) -> Vec<T> {
        let (Load::Event(Ok(parsed)), Target::Network(network)) = (&item.load, self.target) else {
            return Vec::new();
        };
        let tokens =
            item.tokens.used.iter().filter_map(|it| typed_ids.get(&TypedId::token(it)).copied());
        let may_have_ids = network.ids.has_captures() && !typed_ids.is_empty();
        let ids = may_have_ids.then(|| network.ids.mentioned(parsed, typed_ids));
        tokens.chain(ids.into_iter().flatten()).collect()
    }

    fn settle(&mut self, network: &Network, row: &mut Row) {
        for typed_id in self.awaited_by_sequence.remove(&row.sequence).unwrap_or_default() {
            if self.awaited.get(&typed_id).is_some_and(|(_, sequence)| *sequence == row.sequence) {
                self.awaited.remove(&typed_id);
            }
            if network.ids.is_known(&typed_id) {
                self.failures.typed_ids.remove(&typed_id);
            } else if row.stops_its_entity() {
                self.failures.typed_ids.insert(&typed_id, ());
                row.lost.push(typed_id);
            }
        }
    }

    fn finish(&mut self, mut row: Row) {
        if let Target::Network(network) = self.target {
            self.settle(network, &mut row);
        }
        self.journal.add(&row);
        if self.stops_entities && row.stops_its_entity() {
            self.failures.entities.insert(row.entity());
        }
        if !self.lanes.is_empty()
            && let Entry::Occupied(mut lane) = self.lanes.entry(row.entity())
        {
            match lane.get_mut().pop_front() {
                Some(next) => {
                    self.waiting_bytes -= next.bytes;
                    self.ready.insert(next.subject.sequence, next);
                }
                None => {
                    lane.remove();
                }
            }
        }
    }
}
