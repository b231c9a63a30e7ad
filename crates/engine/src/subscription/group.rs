//! A group holds the connections of one named consumer, and the events that they have not finished.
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
use reprise_store::{Snapshot, Store};
use serde::{Deserialize, Serialize};

use super::Subscription;

/// A cursor that has moved is saved, or sent to a subscriber that gets no events, at this interval.
pub const CURSOR_INTERVAL: Duration = Duration::from_millis(500);

/// A group stops reading while its unfinished events take this much memory.
const WINDOW_BYTES: usize = 16 << 20;
const PAGE_BYTES: usize = 1 << 20;
const BACKOFF: Backoff = Backoff::new(Duration::from_millis(100), Duration::from_secs(30));
const ERROR_CHARACTERS: usize = 500;

/// The options with which one connection joins a named consumer.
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

    pub(crate) fn has_event_options(&self) -> bool {
        *self != Self::new(self.name.clone())
    }
}

#[derive(Default)]
pub struct Groups(Mutex<HashMap<String, Arc<Mutex<Group>>>>);

pub struct Group {
    name: String,
    subscription: Subscription,
    unfinished: BTreeMap<Position, Unfinished>,
    bytes: usize,
    members: HashMap<u64, Membership>,
    joined: u64,
    parked: BTreeSet<Position>,
    /// This collects what was parked and unparked since the last save, and has that save's cursor.
    unsaved: ConsumerStep,
    saved_at: Instant,
    clock: Arc<dyn Clock>,
    /// The group has dropped the events of all erasures through this version.
    erasure: Version,
}

struct Unfinished {
    event: StoredEvent,
    /// This member has the event now.
    holder: Option<u64>,
    /// If a member has the event, it times out then. Otherwise it may be sent again then.
    due: Instant,
    was_sent: bool,
    failures: u32,
    /// This is the limit of the member that got the event last.
    max_failures: u32,
}

impl Groups {
    pub(crate) fn clear(&self) {
        let groups = std::mem::take(&mut *self.0.lock());
        for group in groups.values() {
            group.lock().members.clear();
        }
    }

    /// Adds a connection to its consumer's group, and returns the group and the member's id.
    /// `subscribe` is called if the group has to be made.
    pub fn join(
        &self,
        store: &Store,
        consumer: Consumer,
        membership: Membership,
        is_new: bool,
        subscribe: impl FnOnce(Position) -> Result<Subscription>,
    ) -> Result<(Arc<Mutex<Group>>, u64)> {
        let mut groups = self.0.lock();
        // Another process may have moved the cursor while nobody was connected here.
        let is_current = |group: &Group| {
            group.unsaved.topic == consumer.topic
                && (!group.members.is_empty()
                    || (!is_new && group.unsaved.cursor == consumer.cursor))
        };
        let shared = match groups.get(&membership.name).filter(|group| is_current(&group.lock())) {
            Some(group) => group.clone(),
            None => Arc::new(Mutex::new(Group::new(store, &membership.name, consumer, subscribe)?)),
        };
        if let Some(replaced) = groups
            .insert(membership.name.clone(), shared.clone())
            .filter(|old| !Arc::ptr_eq(old, &shared))
        {
            replaced.lock().members.clear();
        }
        drop(groups);
        let id = shared.lock().admit(store, membership)?;
        Ok((shared, id))
    }

    /// Returns `None` if the consumer has not connected since this process started.
    pub fn get(&self, name: &str) -> Option<Arc<Mutex<Group>>> {
        self.0.lock().get(name).cloned()
    }
}

impl Group {
    fn new(
        store: &Store,
        name: &str,
        consumer: Consumer,
        subscribe: impl FnOnce(Position) -> Result<Subscription>,
    ) -> Result<Self> {
        let Topic::Events(filter) = &consumer.topic else {
            return Err(Error::bug("a group reads a changelog"));
        };
        Ok(Self {
            name: name.to_owned(),
            subscription: subscribe(Position(consumer.cursor))?.with_filter(filter.clone()),
            unfinished: BTreeMap::new(),
            bytes: 0,
            members: HashMap::new(),
            joined: 0,
            parked: consumer.parked.into_keys().collect(),
            unsaved: ConsumerStep::to(consumer.topic, consumer.cursor),
            saved_at: store.clock().instant(),
            clock: store.clock().clone(),
            erasure: store.snapshot()?.catalog().last_erasure(),
        })
    }

    /// A connection that does not share takes over, as the one before it may be dead and not know it.
    fn admit(&mut self, store: &Store, membership: Membership) -> Result<u64> {
        if self.members.values().any(|other| other.is_shared != membership.is_shared) {
            let message = format!(
                "the connections of the consumer {} must all be shared, or there must be one",
                quote(&self.name)
            );
            return Err(Error::new(ErrorKind::Conflict, message));
        }
        if membership.retries_parked {
            self.load_parked(store)?;
        }
        if !membership.is_shared {
            let others: Vec<u64> = self.members.keys().copied().collect();
            for id in others {
                self.dismiss(id);
            }
        }
        self.joined += 1;
        self.members.insert(self.joined, membership);
        Ok(self.joined)
    }

    /// Queues the parked events for another delivery. They stay parked in the store until they are
    /// acknowledged.
    fn load_parked(&mut self, store: &Store) -> Result<()> {
        let snapshot = store.snapshot()?;
        for position in self.parked.clone() {
            if self.bytes < WINDOW_BYTES
                && let Some(event) = snapshot.events(Position(position.0 - 1), position)?.next()
            {
                self.add(event?);
            }
        }
        Ok(())
    }

    pub fn dismiss(&mut self, member: u64) {
        self.members.remove(&member);
        for held in self.unfinished.values_mut().filter(|it| it.holder == Some(member)) {
            held.holder = None;
            held.due = self.clock.instant();
        }
        if self.members.is_empty() {
            self.subscription.release_scan();
        }
    }

    fn add(&mut self, event: StoredEvent) {
        self.unfinished.entry(event.position).or_insert_with(|| {
            self.bytes += event.event.size();
            Unfinished {
                event,
                holder: None,
                due: self.clock.instant(),
                was_sent: false,
                failures: 0,
                max_failures: 0,
            }
        });
    }

    fn remove(&mut self, position: Position) {
        if let Some(removed) = self.unfinished.remove(&position) {
            self.bytes -= removed.event.event.size();
        }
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
        self.unfinished.get(&position).is_some_and(|it| it.was_sent)
    }

    pub fn finish(&mut self, position: Position) {
        if self.was_sent(position) {
            self.remove(position);
            if self.parked.remove(&position) {
                self.unsaved.unparked.push(position);
            }
        }
    }

    pub fn fail(&mut self, position: Position, error: &str) {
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

    /// Takes back the events that were not acknowledged in time. Only a member's oldest counts as
    /// failed, since the later ones may just have waited behind it.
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
        if self.bytes >= WINDOW_BYTES {
            return Ok(false);
        }
        let Some(events) = self.subscription.next_page()? else { return Ok(false) };
        for event in events {
            if !self.parked.contains(&event.position) {
                self.add(event);
            }
        }
        Ok(true)
    }

    /// Gives a member the events that are due, and returns whether it has room for more. Members
    /// that share a consumer get only the oldest unfinished event of each entity.
    fn hand_out(&mut self, id: u64, member: &Membership) -> (Vec<StoredEvent>, bool) {
        let mut held = self.unfinished.values().filter(|it| it.holder == Some(id)).count();
        let now = self.clock.instant();
        let mut busy_entities = HashSet::new();
        let mut events = Vec::new();
        let mut bytes = 0;
        for Unfinished { event, holder, due, was_sent, max_failures, .. } in
            self.unfinished.values_mut()
        {
            if held >= member.max_in_flight || bytes >= PAGE_BYTES {
                return (events, false);
            }
            let is_next = !member.is_shared
                || busy_entities.insert((&event.event.entity_type, &event.event.entity_id));
            if is_next && holder.is_none() && *due <= now {
                *holder = Some(id);
                *was_sent = true;
                *due = now + member.ack_timeout;
                *max_failures = member.max_failures;
                held += 1;
                bytes += event.event.size();
                events.push(event.clone());
            }
        }
        (events, held < member.max_in_flight)
    }

    /// Hands `commit` the consumer's name and its progress, if there is any. Returns the cursor,
    /// which is durable then.
    pub fn save(&mut self, commit: impl FnOnce(&str, ConsumerStep) -> Result<()>) -> Result<i64> {
        let oldest = self.unfinished.keys().find(|position| !self.parked.contains(position));
        let cursor =
            oldest.map_or(self.subscription.cursor().position().0, |position| position.0 - 1);
        let unchanged = ConsumerStep::to(self.unsaved.topic.clone(), cursor);
        if self.unsaved != unchanged {
            commit(&self.name, ConsumerStep { cursor, ..self.unsaved.clone() })?;
            self.unsaved = unchanged;
            self.saved_at = self.clock.instant();
        }
        Ok(cursor)
    }

    /// Returns the next events of the member `id`, which may be none while more are being read.
    /// Returns `None` if there is nothing to do now. `commit` is as for [`Self::save`].
    pub fn take(
        &mut self,
        store: &Store,
        id: u64,
        commit: impl FnOnce(&str, ConsumerStep) -> Result<()>,
    ) -> Result<Option<Vec<StoredEvent>>> {
        let snapshot = store.snapshot()?;
        snapshot.catalog().consumer(&self.name)?;
        self.forget_erased(&snapshot)?;
        let member = self.members.get(&id).cloned().ok_or_else(|| {
            Error::new(
                ErrorKind::Conflict,
                format!("another connection has taken over the consumer {}", quote(&self.name)),
            )
        })?;
        self.expire();
        if self.clock.instant() - self.saved_at >= CURSOR_INTERVAL
            || !self.unsaved.parked.is_empty()
        {
            self.save(commit)?;
        }
        let (events, has_room) = self.hand_out(id, &member);
        let has_progress = !events.is_empty() || (has_room && self.read_ahead()?);
        Ok(has_progress.then_some(events))
    }
}
