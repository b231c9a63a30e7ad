//! Starts deliveries, so that an entity's next event waits for the one before it.

use std::collections::{BTreeMap, HashSet, VecDeque};
use std::time::{Duration, Instant};

use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use hashbrown::HashMap;
use hashbrown::hash_map::Entry;
use reprise_model::{Result, Zone};
use tokio::sync::mpsc::UnboundedReceiver;

use super::feed::{Item, Load};
use super::journal::Journal;
use super::lines::Lines;
use super::network::Network;
use super::schedule::Schedule;
use crate::runs::{Outcome, Row};
use crate::{Command, State};

/// Items that are due and wait for their entity. Beyond this the whole replay waits.
const WAITING_BYTES: usize = 32 << 20;
const BATCH_ITEMS: usize = 1000;
const TICK: Duration = Duration::from_millis(100);

pub enum Target<'a> {
    /// Takes many items at a time, in order.
    Lines(Box<Lines<'a>>),
    Network(Box<Network>),
}

impl Target<'_> {
    /// The rows of the first items, and the others, which are to be given again.
    async fn deliver(&self, mut items: VecDeque<Item>) -> Result<(Vec<Row>, VecDeque<Item>)> {
        let rows = match self {
            Self::Lines(lines) => lines.deliver(&mut items).await?,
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
    failed_entities: HashSet<u128>,
    /// For each entity that has an item under way, its later ones.
    lanes: HashMap<u128, VecDeque<Item>>,
    waiting_bytes: usize,
    /// Items whose turn has come, by sequence.
    ready: BTreeMap<u64, Item>,
    /// Recorded ids that an answer is about to replace, with the entity and sequence of its event.
    awaited_ids: HashMap<String, (u128, u64)>,
    /// Recorded ids that will never be replaced, as their events were not delivered.
    lost_ids: HashSet<String>,
    /// Only an answer or a command can let the next item go.
    is_blocked: bool,
    steps: u32,
    is_stopping: bool,
}

impl<'a, 'b> Sender<'a, 'b> {
    pub fn new(
        target: &'a Target<'b>,
        journal: &'a Journal,
        schedule: Schedule,
        failed_entities: HashSet<u128>,
    ) -> Self {
        let (lanes, ready, awaited_ids, lost_ids) = Default::default();
        Self {
            target,
            journal,
            schedule,
            failed_entities,
            lanes,
            waiting_bytes: 0,
            ready,
            awaited_ids,
            lost_ids,
            is_blocked: false,
            steps: 0,
            is_stopping: false,
        }
    }

    /// Returns whether the plan has been gone through. `last_micros` is its highest business time.
    pub async fn run(
        mut self,
        concurrency: usize,
        mut commands: UnboundedReceiver<Command>,
        zone: &Zone,
        last_micros: i64,
    ) -> Result<bool> {
        let (mut under_way, mut ticks) = (FuturesUnordered::new(), tokio::time::interval(TICK));
        let (target, start) = (self.target, (Instant::now(), self.journal.status().done()));
        let batch = if matches!(target, Target::Lines(_)) { BATCH_ITEMS } else { 1 };
        loop {
            let now = Instant::now();
            self.is_blocked = false;
            while under_way.len() < concurrency {
                let items: VecDeque<Item> =
                    std::iter::from_fn(|| self.next_item(now)).take(batch).collect();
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
                        rows.iter().for_each(|row| self.finish(row));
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
        let (left, done) =
            (status.selected.saturating_sub(status.done()), status.done() - done_before);
        let measured =
            (done > 0).then(|| started.elapsed().as_secs_f64() / done as f64 * left as f64);
        status.seconds_left = self
            .schedule
            .pacer
            .seconds_left(left, last_micros)
            .into_iter()
            .chain(measured)
            .reduce(f64::max);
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
            let follows_failure = !self.failed_entities.is_empty()
                && self.failed_entities.contains(&item.subject.entity());
            if !follows_failure
                && (self.lost_ids.is_empty()
                    || !self.mentions(&item, |id| self.lost_ids.contains(id)))
            {
                self.steps = self.steps.saturating_sub(1);
                return Some(item);
            }
            self.finish(&item.subject.into_row(Outcome::HeldBack));
        }
    }

    /// The next item that is due and whose entity is free.
    fn admit(&mut self, now: Instant) -> Option<Item> {
        loop {
            let is_stepping = self.schedule.is_paused() && !self.lanes.is_empty();
            self.is_blocked = is_stepping
                || self.waiting_bytes > WAITING_BYTES
                || self.awaits_an_id(self.schedule.peek()?);
            let item = (!self.is_blocked).then(|| self.schedule.take_due(now, self.journal))??;
            if !item.is_sent() {
                self.journal.add(&item.subject.into_row(Outcome::Skipped));
                continue;
            }
            let Target::Network(network) = self.target else { return Some(item) };
            let entity = item.subject.entity();
            if let Load::Event(Ok(cargo)) = &item.load {
                for (_, id) in network.ids_to_capture(cargo) {
                    self.awaited_ids.entry(id).or_insert((entity, item.subject.sequence));
                }
            }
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

    /// Whether it names an id of another entity that the target has yet to make.
    fn awaits_an_id(&self, item: &Item) -> bool {
        let is_awaited = |id: &str| {
            self.awaited_ids.get(id).is_some_and(|(entity, _)| *entity != item.subject.entity())
        };
        !self.awaited_ids.is_empty() && self.mentions(item, is_awaited)
    }

    fn mentions(&self, item: &Item, is_one: impl Fn(&str) -> bool) -> bool {
        matches!((&item.load, self.target), (Load::Event(Ok(cargo)), Target::Network(network)) if network.ids.mentions(cargo, is_one))
    }

    fn finish(&mut self, row: &Row) {
        self.journal.add(row);
        self.failed_entities.extend(row.stops_its_entity().then(|| row.entity()));
        let settled = self.awaited_ids.extract_if(|_, (_, sequence)| *sequence == row.sequence);
        self.lost_ids.extend(settled.filter(|_| row.stops_its_entity()).map(|(id, _)| id));
        if !self.lanes.is_empty()
            && let Entry::Occupied(mut lane) = self.lanes.entry(row.entity())
        {
            match lane.get_mut().pop_front() {
                Some(next) => {
                    self.waiting_bytes -= next.bytes;
                    self.ready.insert(next.subject.sequence, next);
                }
                None => drop(lane.remove()),
            }
        }
    }
}
