//! The connections of one named consumer, and the events that they have not finished.
//!
//! The durable cursor stands just before the oldest unfinished event. So after a restart nothing is
//! missing, and what was finished beyond the cursor comes again.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use reprise_model::backoff::Backoff;
use reprise_model::clock::Clock;
use reprise_model::consumer::{Consumer, ConsumerStep, Topic};
use reprise_model::names::quote;
use reprise_model::{Error, ErrorKind, Position, Result, StoredEvent, Version, limits};
use reprise_store::Snapshot;
use serde::{Deserialize, Serialize};

use super::CURSOR_INTERVAL;
use crate::{Engine, Subscription};

/// The unfinished events of one consumer.
const WINDOW_BYTES: usize = 16 << 20;
const PAGE_BYTES: usize = 1 << 20;
const BACKOFF: Backoff = Backoff::new(Duration::from_millis(100), Duration::from_secs(30));
const ERROR_CHARACTERS: usize = 500;

/// How one connection takes part.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Membership {
    pub name: String,
    pub is_shared: bool,
    pub max_in_flight: usize,
    pub ack_timeout: Duration,
    pub max_failures: u32,
    pub retries_parked: bool,
}

impl Membership {
    pub fn new(name: String) -> Self {
        Self {
            name,
            is_shared: false,
            max_in_flight: 1000,
            ack_timeout: Duration::from_secs(30),
            max_failures: 5,
            retries_parked: false,
        }
    }

    pub(super) fn has_event_options(&self) -> bool {
        *self != Self::new(self.name.clone())
    }
}

#[derive(Default)]
pub struct Groups(Mutex<HashMap<String, Arc<Mutex<Group>>>>);

struct Group {
    name: String,
    subscription: Subscription,
    unfinished: BTreeMap<Position, Unfinished>,
    bytes: usize,
    members: HashMap<u64, Membership>,
    joined: u64,
    parked: BTreeSet<Position>,
    /// Its cursor is the one that was saved last.
    unsaved: ConsumerStep,
    saved_at: Instant,
    clock: Arc<dyn Clock>,
    /// The last erasure that it has followed.
    erasure: Version,
}

struct Unfinished {
    event: StoredEvent,
    /// The member that has it.
    holder: Option<u64>,
    /// When that one's time is up, or when it may be sent again.
    due: Instant,
    failures: u32,
    max_failures: u32,
}

/// One connection. Dropping it frees its events for the others.
pub struct Member {
    engine: Engine,
    group: Arc<Mutex<Group>>,
    id: u64,
}

impl Groups {
    pub(crate) fn clear(&self) {
        let groups = std::mem::take(&mut *self.0.lock());
        groups.values().for_each(|group| group.lock().members.clear());
    }

    pub(super) fn join(
        &self,
        engine: &Engine,
        consumer: Consumer,
        membership: Membership,
        is_new: bool,
    ) -> Result<Member> {
        let mut groups = self.0.lock();
        // Another process may have moved the cursor while nobody was connected here.
        let is_current = |group: &Group| {
            group.unsaved.topic == consumer.topic
                && (!group.members.is_empty()
                    || (!is_new && group.unsaved.cursor == consumer.cursor))
        };
        let shared = match groups.get(&membership.name).filter(|group| is_current(&group.lock())) {
            Some(group) => group.clone(),
            None => Arc::new(Mutex::new(Group::new(engine, &membership.name, consumer)?)),
        };
        if let Some(replaced) = groups
            .insert(membership.name.clone(), shared.clone())
            .filter(|old| !Arc::ptr_eq(old, &shared))
        {
            replaced.lock().members.clear();
        }
        drop(groups);
        let id = shared.lock().admit(engine, membership)?;
        Ok(Member { engine: engine.clone(), group: shared, id })
    }

    /// Returns the cursor, unless the consumer has not connected since this process started.
    pub(super) fn acknowledge(
        &self,
        engine: &Engine,
        name: &str,
        done: &[i64],
        failed: Vec<(i64, String)>,
    ) -> Result<Option<i64>> {
        let Some(group) = self.0.lock().get(name).cloned() else { return Ok(None) };
        let mut group = group.lock();
        done.iter().for_each(|position| group.finish(Position(*position)));
        failed.into_iter().for_each(|(position, error)| group.fail(Position(position), &error));
        engine.news.send_replace(());
        group.save(engine).map(|()| Some(group.unsaved.cursor))
    }
}

impl Group {
    fn new(engine: &Engine, name: &str, consumer: Consumer) -> Result<Self> {
        let Topic::Events(filter) = &consumer.topic else {
            return Err(Error::bug("a group reads a changelog"));
        };
        Ok(Self {
            name: name.to_owned(),
            subscription: engine.subscribe(Position(consumer.cursor))?.with_filter(filter.clone()),
            unfinished: BTreeMap::new(),
            bytes: 0,
            members: HashMap::new(),
            joined: 0,
            parked: consumer.parked.into_keys().collect(),
            unsaved: ConsumerStep::to(consumer.topic, consumer.cursor),
            saved_at: engine.store.clock().instant(),
            clock: engine.store.clock().clone(),
            erasure: engine.store.snapshot()?.catalog().last_erasure(),
        })
    }

    /// A connection that does not share takes over, as the one before it may be dead and not know it.
    fn admit(&mut self, engine: &Engine, membership: Membership) -> Result<u64> {
        if self.members.values().any(|other| other.is_shared != membership.is_shared) {
            let message = format!(
                "the connections of the consumer {} must all be shared, or there must be one",
                quote(&self.name)
            );
            return Err(Error::new(ErrorKind::Conflict, message));
        }
        if membership.retries_parked {
            self.load_parked(engine)?;
        }
        if !membership.is_shared {
            self.members
                .keys()
                .copied()
                .collect::<Vec<_>>()
                .into_iter()
                .for_each(|id| self.dismiss(id));
        }
        self.joined += 1;
        self.members.insert(self.joined, membership);
        Ok(self.joined)
    }

    /// They stay parked in the store until they are acknowledged.
    fn load_parked(&mut self, engine: &Engine) -> Result<()> {
        let snapshot = engine.store.snapshot()?;
        for position in self.parked.clone() {
            if self.bytes < WINDOW_BYTES
                && let Some(event) = snapshot.events(Position(position.0 - 1), position)?.next()
            {
                self.add(event?);
            }
        }
        Ok(())
    }

    fn dismiss(&mut self, member: u64) {
        self.members.remove(&member);
        for held in self.unfinished.values_mut().filter(|it| it.holder == Some(member)) {
            held.holder = None;
            held.due = self.clock.instant();
        }
        if self.members.is_empty() {
            self.subscription.rest();
        }
    }

    fn add(&mut self, event: StoredEvent) {
        self.unfinished.entry(event.position).or_insert_with(|| {
            self.bytes += event.event.size();
            Unfinished {
                event,
                holder: None,
                due: self.clock.instant(),
                failures: 0,
                max_failures: 0,
            }
        });
    }

    fn remove(&mut self, position: Position) {
        self.bytes -= self.unfinished.remove(&position).map_or(0, |it| it.event.event.size());
    }

    fn forget_erased(&mut self, snapshot: &Snapshot) -> Result<()> {
        if self.erasure != snapshot.catalog().last_erasure() {
            let erased = snapshot.erased_positions()?;
            let is_kept = |position: &Position| !erased.contains(position.0 as u64);
            self.unfinished.retain(|position, _| is_kept(position));
            self.parked.retain(is_kept);
            self.unsaved.parked.retain(|(position, _)| is_kept(position));
            self.bytes = self.unfinished.values().map(|it| it.event.event.size()).sum();
            self.erasure = snapshot.catalog().last_erasure();
        }
        Ok(())
    }

    fn was_sent(&self, position: Position) -> bool {
        self.unfinished.get(&position).is_some_and(|it| it.max_failures > 0)
    }

    fn finish(&mut self, position: Position) {
        if self.was_sent(position) {
            self.remove(position);
            self.unsaved.unparked.extend(self.parked.take(&position));
        }
    }

    fn fail(&mut self, position: Position, error: &str) {
        let Some(failed) = self.unfinished.get_mut(&position).filter(|it| it.holder.is_some())
        else {
            return;
        };
        failed.holder = None;
        failed.failures += 1;
        failed.due = self.clock.instant() + BACKOFF.after(failed.failures);
        if failed.failures >= failed.max_failures
            && (self.parked.len() < limits::PARKED_EVENTS || self.parked.contains(&position))
        {
            self.remove(position);
            self.parked.insert(position);
            self.unsaved.parked.push((position, error.chars().take(ERROR_CHARACTERS).collect()));
        }
    }

    /// Only a member's oldest event counts as failed. The later ones may just have waited behind it.
    fn expire(&mut self) {
        let now = self.clock.instant();
        let mut oldest = BTreeMap::new();
        for (position, held) in &mut self.unfinished {
            let Some(holder) = held.holder else { continue };
            let first = *oldest.entry(holder).or_insert((*position, held.due <= now));
            if held.due <= now && first.0 != *position {
                held.holder = None;
                held.due = now + BACKOFF.after(1);
            }
        }
        for (position, _) in oldest.into_values().filter(|(_, is_late)| *is_late) {
            self.fail(position, "it was not acknowledged in time");
        }
    }

    /// Returns whether there was anything to read.
    fn read_ahead(&mut self) -> Result<bool> {
        let Some(events) = (self.bytes < WINDOW_BYTES)
            .then(|| self.subscription.next_page())
            .transpose()?
            .flatten()
        else {
            return Ok(false);
        };
        let fresh: Vec<_> =
            events.into_iter().filter(|event| !self.parked.contains(&event.position)).collect();
        fresh.into_iter().for_each(|event| self.add(event));
        Ok(true)
    }

    /// Also returns whether the member has room for more.
    fn hand_out(&mut self, id: u64, member: &Membership) -> (Vec<StoredEvent>, bool) {
        let mut held = self.unfinished.values().filter(|it| it.holder == Some(id)).count();
        let now = self.clock.instant();
        let mut busy_entities = HashSet::new();
        let mut events = Vec::new();
        let mut bytes = 0;
        for Unfinished { event, holder, due, max_failures, .. } in self.unfinished.values_mut() {
            if held >= member.max_in_flight || bytes >= PAGE_BYTES {
                return (events, false);
            }
            let is_next = !member.is_shared
                || busy_entities.insert((&event.event.entity_type, &event.event.entity_id));
            if is_next && holder.is_none() && *due <= now {
                *holder = Some(id);
                *due = now + member.ack_timeout;
                *max_failures = member.max_failures;
                held += 1;
                bytes += event.event.size();
                events.push(event.clone());
            }
        }
        (events, held < member.max_in_flight)
    }

    fn save(&mut self, engine: &Engine) -> Result<()> {
        let oldest = self.unfinished.keys().find(|position| !self.parked.contains(position));
        let cursor =
            oldest.map_or(self.subscription.cursor().position().0, |position| position.0 - 1);
        let unchanged = ConsumerStep::to(self.unsaved.topic.clone(), cursor);
        if self.unsaved != unchanged {
            engine.step_consumer(&self.name, ConsumerStep { cursor, ..self.unsaved.clone() })?;
            self.unsaved = unchanged;
            self.saved_at = self.clock.instant();
        }
        Ok(())
    }
}

impl Member {
    /// Some events, perhaps none while more are being read. `None` if there is nothing to do now.
    pub(super) fn take(&mut self) -> Result<Option<Vec<StoredEvent>>> {
        let mut group = self.group.lock();
        let snapshot = self.engine.store.snapshot()?;
        snapshot.catalog().consumer(&group.name)?;
        group.forget_erased(&snapshot)?;
        let member = group.members.get(&self.id).cloned().ok_or_else(|| {
            Error::new(
                ErrorKind::Conflict,
                format!("another connection has taken over the consumer {}", quote(&group.name)),
            )
        })?;
        group.expire();
        if group.clock.instant() - group.saved_at >= CURSOR_INTERVAL
            || !group.unsaved.parked.is_empty()
        {
            group.save(&self.engine)?;
        }
        let (events, has_room) = group.hand_out(self.id, &member);
        Ok((!events.is_empty() || (has_room && group.read_ahead()?)).then_some(events))
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        self.group.lock().dismiss(self.id);
        self.engine.news.send_replace(());
    }
}
