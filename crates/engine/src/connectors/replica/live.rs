//! Tracks which rows a table has, for the changes that do not name their rows: a truncation, a
//! comparison with a snapshot, and a change of a row without a key.
//!
//! Reading that from the store is slow, so it is put off until one of them comes. Until then this holds
//! only what the next commit changes.

use std::collections::HashMap;

use reprise_model::{Payload, Result, captured};
use reprise_store::{Filter, Snapshot};

use crate::captured::each_stored;

/// This stands for values that are not known, and it equals no [`captured::state`].
pub const UNKNOWN: u64 = 2;

#[derive(Default)]
pub struct LiveRows {
    /// This holds the [`captured::state`] of each row by its id. A deleted row has
    /// [`captured::NO_ROW`].
    states: HashMap<String, u64>,
    is_complete: bool,
    /// This lists the ids that have had each state. It is built when a row is first looked for by
    /// its values.
    ids: Option<HashMap<u64, Vec<String>>>,
}

impl LiveRows {
    pub fn set(&mut self, id: &str, state: u64) {
        if state == captured::NO_ROW && self.is_complete {
            self.states.remove(id);
            return;
        }
        if let Some(ids) = &mut self.ids {
            ids.entry(state).or_default().push(id.to_owned());
        }
        self.states.insert(id.to_owned(), state);
    }

    /// Forgets the rows after a commit, unless the table has no key and so goes on needing them
    /// all.
    pub fn forget_committed(&mut self) {
        if self.ids.is_none() {
            *self = Self::default();
        }
    }

    /// Adds the stored rows. Gives the latest time among their events, if it has read any.
    pub fn complete(
        &mut self,
        snapshot: &Snapshot,
        entity_type: &str,
        are_known: bool,
    ) -> Result<Option<i64>> {
        if self.is_complete {
            return Ok(None);
        }
        self.is_complete = true;
        let mut stored: HashMap<String, (i64, u64)> = HashMap::new();
        each_stored(snapshot, entity_type, Filter::default(), |event| {
            let is_whole = are_known && !event.tags.contains_key(captured::UNCHANGED);
            let state = match (event.event_type.as_str(), &event.payload) {
                (captured::DELETE | captured::TRUNCATE, _) => captured::NO_ROW,
                (_, Payload::Json(row)) if is_whole => captured::state(row).unwrap_or(UNKNOWN),
                _ => UNKNOWN,
            };
            let time = event.business_time.micros();
            let last = stored.entry(event.entity_id).or_insert((time, state));
            if last.0 <= time {
                *last = (time, state);
            }
        })?;
        let latest = stored.values().map(|(time, _)| *time).max();
        for (id, (_, state)) in stored {
            self.states.entry(id).or_insert(state);
        }
        self.states.retain(|_, state| *state != captured::NO_ROW);
        Ok(latest)
    }

    /// Takes a row out, and gives its state.
    pub fn take(&mut self, id: &str) -> Option<u64> {
        self.states.remove(id)
    }

    /// Takes out one of the rows that have these values, and gives its id.
    pub fn take_equal(&mut self, state: u64) -> Option<String> {
        let ids = self.ids.get_or_insert_with(|| {
            let mut ids: HashMap<u64, Vec<String>> = HashMap::new();
            for (id, state) in &self.states {
                ids.entry(*state).or_default().push(id.clone());
            }
            ids
        });
        let equal = ids.get_mut(&state)?;
        let id = std::iter::from_fn(|| equal.pop()).find(|id| self.states.get(id) == Some(&state));
        if equal.is_empty() {
            ids.remove(&state);
        }
        let id = id?;
        self.states.remove(&id);
        Some(id)
    }

    pub fn is_empty(&self) -> bool {
        self.states.is_empty()
    }

    /// Takes all rows out, and gives their ids in order.
    pub fn take_all(&mut self) -> Vec<String> {
        if let Some(ids) = &mut self.ids {
            ids.clear();
        }
        let mut ids: Vec<String> = std::mem::take(&mut self.states).into_keys().collect();
        ids.sort_unstable();
        ids
    }
}
