//! Tracks the last change of each row of one entity type, from the store and from the input so far.
//!
//! A change can only be out of order against events that are not older than it. So only those are
//! read from the store, and a feed that keeps up reads next to nothing.

use std::collections::{BTreeSet, HashMap, HashSet};

use reprise_model::batch::{Body, Row};
use reprise_model::redaction::{ERASED_TAG, Redaction};
use reprise_model::{Event, Result, captured};
use reprise_store::{Filter, Snapshot};

use super::step::{Kind, Step};
use super::time_of;

/// No snapshot is taken to have lasted longer than this many microseconds.
const LONGEST_SNAPSHOT: i64 = 24 * 3600 * 1_000_000;

#[derive(Default)]
pub struct LastChanges {
    /// The key is the entity id.
    last: HashMap<String, Step>,
    /// This holds the last truncation of each table, by [`Step::table`].
    truncations: HashMap<Option<u64>, Step>,
    /// This holds the [`Step::identity_hash`] of each change that has no position.
    seen: HashSet<u64>,
    /// This holds, for each entity, the fields that some of those changes have lost to an erasure.
    redactions: HashMap<String, BTreeSet<Redaction>>,
    /// All stored events from this time on have been read.
    read_from: Option<i64>,
    /// An orphan is an entity whose stored events begin without its insert. This holds the first
    /// change of each, once they have been read.
    orphans: Option<HashMap<String, Step>>,
    last_deleted: Option<String>,
}

/// Hands `take` the current events that pass a filter, if the type exists.
pub fn each_stored(
    snapshot: &Snapshot,
    entity_type: &str,
    filter: Filter,
    mut take: impl FnMut(Event),
) -> Result<()> {
    if !snapshot.catalog().tables.contains_key(entity_type) {
        return Ok(());
    }
    snapshot.each_event(entity_type, Filter { current_only: true, ..filter }, |event| {
        take(event);
        Ok(())
    })
}

impl LastChanges {
    /// Reads the stored events from a time on, of these entities or of all.
    pub fn read(
        &mut self,
        snapshot: &Snapshot,
        entity_type: &str,
        from: i64,
        entity_ids: Option<Vec<String>>,
    ) -> Result<()> {
        if self.read_from.is_some_and(|read_from| read_from <= from) {
            return Ok(());
        }
        let happened_from = (from > i64::MIN).then(|| time_of(from));
        let happened_by = self.read_from.map(|read_from| time_of(read_from - 1));
        if entity_ids.is_none() {
            self.read_from = Some(from);
        }
        let filter = Filter { happened_from, happened_by, entity_ids, ..Filter::default() };
        let mut stored = Self::default();
        each_stored(snapshot, entity_type, filter, |event| {
            stored.add(&event.entity_id, Step::of_stored(&event));
            if let Some(tag) = event.tags.get(ERASED_TAG) {
                self.redactions.entry(event.entity_id).or_default().insert(Redaction::of_tag(tag));
            }
        })?;
        self.seen.extend(stored.seen);
        // What is known already has arrived later, so it wins at an equal time.
        for (entity_id, step) in stored.last {
            if self.last.get(&entity_id).is_none_or(|known| known.time < step.time) {
                self.add(&entity_id, step);
            }
        }
        Ok(())
    }

    /// Finds the entities whose changes were stored before the snapshot that they follow.
    pub fn read_orphans(&mut self, snapshot: &Snapshot, entity_type: &str) -> Result<()> {
        if self.orphans.is_some() {
            return Ok(());
        }
        let mut firsts: HashMap<String, Step> = HashMap::new();
        each_stored(snapshot, entity_type, Filter::default(), |event| {
            let step = Step::of_stored(&event);
            if firsts.get(&event.entity_id).is_none_or(|first| step.time < first.time) {
                firsts.insert(event.entity_id, step);
            }
        })?;
        firsts.retain(|_, first| matches!(first.kind, Kind::Update | Kind::Delete));
        self.orphans = Some(firsts);
        Ok(())
    }

    /// Returns whether the step is now the entity's last.
    pub fn add(&mut self, entity_id: &str, step: Step) -> bool {
        if step.position.is_none() {
            self.seen.insert(step.identity_hash(entity_id));
        }
        if self.last.get(entity_id).is_some_and(|last| last.time > step.time) {
            return false;
        }
        match step.kind {
            Kind::Truncate => {
                self.truncations.insert(step.table, step.clone());
            }
            Kind::Delete => self.last_deleted = Some(entity_id.to_owned()),
            _ => {}
        }
        match self.last.get_mut(entity_id) {
            Some(last) => *last = step,
            None => {
                self.last.insert(entity_id.to_owned(), step);
            }
        }
        true
    }

    /// Whether an equal change has come, and the row's state shows that this one cannot be new.
    ///
    /// Within one stamp a row may go back and forth. A change that fits the row's present state is
    /// then taken as new. If it was a repeat, the rest of the redelivery leads the row back again.
    pub fn is_repeat(&self, entity_id: &str, step: &Step, before: Option<u64>) -> bool {
        if step.position.is_some() || !self.seen.contains(&step.identity_hash(entity_id)) {
            return false;
        }
        self.last.get(entity_id).is_some_and(|last| {
            step.state == last.state
                || step.stamp < last.stamp
                || step.was_delivered_before(last)
                || (before.is_some() && before != last.state)
        })
    }

    /// Whether a change without a position equals a stored one in all that an erasure has left of
    /// that one. The row's states cannot show it, as they count the erased values.
    pub fn repeats_erased(&self, step: &Step, row: Row<'_>) -> Result<bool> {
        let (None, Body::Json(payload)) = (step.position, row.body()) else { return Ok(false) };
        for redaction in self.redactions.get(row.entity_id()).into_iter().flatten() {
            let state = Some(captured::state(&redaction.remove_members(payload)?)?);
            let erased = Step { state, ..step.clone() };
            if state != step.state && self.seen.contains(&erased.identity_hash(row.entity_id())) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Returns the business time that gives a change the place that it has in the database's log.
    pub fn time_for(&self, entity_id: &str, step: &Step, before: Option<u64>) -> i64 {
        let first = self.orphans.as_ref().and_then(|orphans| orphans.get(entity_id));
        if let Some(first) = first.filter(|_| step.kind == Kind::Snapshot)
            && step.position.is_some_and(|position| Some(position) < first.position)
            && step.time - first.time < LONGEST_SNAPSHOT
        {
            return step.time.min(first.time - 1);
        }
        match self.last.get(entity_id).filter(|last| last.time >= step.time) {
            Some(last) if step.follows(last, before) => last.time,
            Some(last) => step.time.min(last.time - 1),
            None => step.time,
        }
    }

    /// Returns the entities that a truncation deletes, each with the time of its last change.
    pub fn alive_before(&self, truncation: &Step) -> Vec<(String, i64)> {
        let is_truncated = |last: &Step| {
            last.leaves_a_row()
                && last.table.is_none_or(|table| Some(table) == truncation.table)
                && (last.time < truncation.time || truncation.follows(last, None))
                && !self.is_redelivered(truncation, last)
        };
        let truncated = self.last.iter().filter(|(_, last)| is_truncated(last));
        let mut truncated: Vec<_> = truncated.map(|(id, last)| (id.clone(), last.time)).collect();
        truncated.sort_unstable();
        truncated
    }

    /// Whether a truncation has come before, and `last` is a change that was made since.
    fn is_redelivered(&self, truncation: &Step, last: &Step) -> bool {
        self.has_truncation(truncation)
            && (last.stamp > truncation.stamp || truncation.was_delivered_before(last))
    }

    pub fn has_truncation(&self, truncation: &Step) -> bool {
        let last = self.truncations.get(&truncation.table);
        truncation.position.is_none() && last.is_some_and(|last| last.stamp >= truncation.stamp)
    }

    /// Finds a truncation that arrived before this change, although the database made it
    /// afterwards.
    pub fn truncation_after(&self, step: &Step) -> Option<&Step> {
        let truncation = self.truncations.get(&step.table).filter(|_| step.leaves_a_row());
        truncation.filter(|it| it.time >= step.time && !step.follows(it, None))
    }

    /// A change of a key arrives as a delete and an insert. Given the insert, this finds the entity
    /// that was deleted.
    pub fn deleted_with(
        &mut self,
        snapshot: &Snapshot,
        entity_type: &str,
        insert: &Step,
    ) -> Result<Option<String>> {
        let is_twin = |step: &Step| {
            step.kind == Kind::Delete
                && (step.table, step.position, step.stamp)
                    == (insert.table, insert.position, insert.stamp)
        };
        let just_deleted = self.last_deleted.as_ref();
        if let Some(entity_id) = just_deleted.filter(|id| self.last.get(*id).is_some_and(is_twin)) {
            return Ok(Some(entity_id.clone()));
        }
        self.read(snapshot, entity_type, insert.stamp, None)?;
        let mut twins = self.last.iter().filter(|(_, step)| is_twin(step));
        let only = twins.next().filter(|_| twins.next().is_none());
        Ok(only.map(|(entity_id, _)| entity_id.clone()))
    }
}
