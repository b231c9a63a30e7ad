//! This operator turns events into the changes of an entity table.
//!
//! Each event is kept with the state that it led to, the latest first. An event that arrives in
//! order takes one step of the fold. Late events and corrections repeat the steps after them, once
//! for all that arrive together.

use std::collections::BTreeMap;

use arrow::array::RecordBatch;
use reprise_model::{Error, Result};
use reprise_query::fold::{Event, FOREVER, RowFold, State, StateRows};
use reprise_query::from_engine;

use super::entity_bytes::{read_event, read_state, write_event, write_state};
use super::{Emit, Node, Operator, Step};
use crate::bytes::{Put, Reader};
use crate::changes::Changes;
use crate::state::{Key, SortedMap, Space, key};

pub struct Entities {
    pub input: Node,
    pub input_schema: arrow::datatypes::SchemaRef,
    pub fold: RowFold,
    pub events: Space,
    /// Whether it gives each event's own changes, which a watermark needs, and not their sum.
    pub is_per_event: bool,
}

/// The events that one entity gets or loses, by their places in entity order, the latest first.
type Edits = BTreeMap<Key, Option<Event>>;

/// The states of an entity that some edits replace, and those that replace them.
struct Chains {
    old: Vec<State>,
    new: Vec<State>,
}

impl Operator for Entities {
    fn run(&self, step: &mut Step<'_>, emit: Emit<'_>) -> Result<()> {
        let input = self.input.gather(step)?;
        if input.is_empty() {
            return Ok(());
        }
        let batch =
            RecordBatch::try_new(self.input_schema.clone(), input.columns).map_err(Error::bug)?;
        let events = self.fold.events(&batch).map_err(from_engine)?;
        let keys = &events.keys;
        let mut rows = self.fold.no_rows();
        let mut changes = Changes::default();
        let entity_id = |row: &usize| keys.entity_ids.value(*row);
        let edit = |row: &usize| {
            let all_keys = keys.of_order(*row);
            let order = self.fold.order().keys(&all_keys);
            let entity = self.events.key(0, entity_id(row).as_bytes());
            let place = order.iter().fold(entity, |key, part| key.with_number(!part));
            let added = (input.weights[*row] > 0).then(|| events.get(*row)).transpose();
            Ok::<_, Error>((place, added.map_err(from_engine)?))
        };
        let mut order: Vec<usize> = (0..input.weights.len()).collect();
        if !self.is_per_event {
            order.sort_by_key(entity_id);
        }
        for run in order.chunk_by(|a, b| !self.is_per_event && entity_id(a) == entity_id(b)) {
            let mut edits = Edits::new();
            for row in run {
                let (place, event) = edit(row)?;
                edits.insert(place, event);
            }
            let Chains { old, new } = self.change(step.state, edits)?;
            for (chain, weight) in [(old, -1), (new, 1)] {
                self.show(entity_id(&run[0]), &chain, &mut rows)?;
                changes.weights.resize(rows.count, weight);
            }
            changes.causes.resize(rows.count, input.causes[run[run.len() - 1]]);
        }
        changes.columns = self.fold.batch(rows).map_err(from_engine)?.columns().to_vec();
        // A correction that changes nothing is still listed if it comes late.
        let changes = changes.net(|changes, row| match changes.causes[row] {
            cause if self.is_per_event && step.superseded_by(cause).is_some() => !(row as i64),
            cause => cause,
        })?;
        emit(step, Changes::merge([changes])?)
    }
}

impl Entities {
    fn change(&self, stored: &mut SortedMap, mut edits: Edits) -> Result<Chains> {
        let earliest = edits.keys().next_back().ok_or_else(|| Error::bug("nothing is edited"))?;
        let mut later = Vec::new();
        let mut before = self.fold.start();
        let mut newest = None;
        let state_of = |bytes: &[u8]| read_state(&mut Reader(bytes), self.fold.start());
        stored.scan_group(key::through_group(earliest), |key, value| {
            let mut reader = Reader(value);
            match reader.optional() {
                Some(state) if key > &earliest[..] => {
                    before = state_of(state);
                    return false;
                }
                Some(state) if later.is_empty() => newest = Some(state_of(state)),
                _ => {}
            }
            later.push((Key(key.to_vec()), read_event(&mut reader)));
            true
        })?;
        let mut old = vec![before.clone()];
        if self.fold.is_timeline() {
            for (_, event) in later.iter().rev() {
                self.extend(&mut old, event.clone())?;
            }
        } else if let Some(newest) = newest {
            old[0] = newest;
        }
        for (place, event) in later {
            edits.entry(place).or_insert(Some(event));
        }
        Ok(Chains { old, new: self.refold(stored, before, edits)? })
    }

    /// Stores the events that come after a state.
    fn refold(&self, stored: &mut SortedMap, before: State, edits: Edits) -> Result<Vec<State>> {
        let mut chain = vec![before];
        let mut without_state = 0;
        let mut left = edits.values().flatten().count();
        for (place, event) in edits.into_iter().rev() {
            let Some(event) = event else {
                stored.delete(place)?;
                continue;
            };
            let event_bytes = write_event(&event);
            let state = self.extend(&mut chain, event)?;
            left -= 1;
            without_state += 1;
            // Keeping a list of n values with every event would take quadratic room.
            let values = state.fields.iter().map(|field| field.values.len()).max().unwrap_or(0);
            let kept = (left == 0 || without_state >= values).then(|| write_state(state));
            if kept.is_some() {
                without_state = 0;
            }
            let mut value = Vec::new();
            value.put_optional(kept.as_deref());
            value.extend(event_bytes);
            stored.put(place, value);
        }
        Ok(chain)
    }

    /// Only a timeline keeps the states before the last.
    fn extend<'a>(&self, chain: &'a mut Vec<State>, event: Event) -> Result<&'a State> {
        if self.fold.is_timeline() {
            chain.extend_from_within(chain.len() - 1..);
        }
        let state = chain.last_mut().ok_or_else(|| Error::bug("a chain has no state"))?;
        self.fold.step(state, event).map_err(from_engine)?;
        Ok(state)
    }

    fn show(&self, entity_id: &str, chain: &[State], rows: &mut StateRows) -> Result<()> {
        for (index, state) in chain.iter().enumerate() {
            let until = chain.get(index + 1).map_or(FOREVER, |next| next.since_micros);
            self.fold.show(entity_id, state, until, rows).map_err(from_engine)?;
        }
        Ok(())
    }
}
