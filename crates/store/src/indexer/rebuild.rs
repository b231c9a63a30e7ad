//! Works out what the index should hold from the archived events alone, to rebuild it or to check
//! it.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use reprise_model::batch::{self, EventBatch, Header, Keys};
use reprise_model::content::{self, Key};
use reprise_model::{Payload, Result, StoredEvent};

use crate::Snapshot;
use crate::archive::columns::flag;
use crate::archive::stubs;
use crate::index::memory::sort_key;
use crate::index::pending::Pending;
use crate::index::run::{SortedRun, id_record};
use crate::index::sorted::Record;
use crate::index::{self, Details, Revision};
use crate::staging::Job;

fn keys(stored: &StoredEvent, flags: i32) -> Result<Keys> {
    let event = &stored.event;
    Ok(Keys {
        id: Key::of_event(&event.entity_type, &event.event_id),
        entity: Key::of_entity(&event.entity_type, &event.entity_id),
        content: if stored.is_void { Revision::VOID } else { submitted_content(stored, flags)? },
    })
}

fn submitted_content(stored: &StoredEvent, flags: i32) -> Result<u64> {
    let mut header = Header::of_event(&stored.event, 0);
    if flags & flag::FILLED_GLOBAL_SEQUENCE != 0 {
        header.global_sequence = 0;
    }
    if flags & flag::FILLED_SHARD_SEQUENCE != 0 {
        header.shard_sequence = 0;
    }
    match &stored.event.payload {
        Payload::Json(text) if flags & flag::PAYLOAD_IN_FIELDS != 0 => {
            Ok(batch::content_hash(&header, content::of_cells(text)?, &mut Vec::new()))
        }
        payload => {
            let mut batch = EventBatch::default();
            batch.push_event(&header, payload)?;
            Ok(batch.row(0).content())
        }
    }
}

/// Returns the positions of the erased events whose ids stay taken, in order and with those ids.
fn blocked(snapshot: &Snapshot) -> Result<Vec<(i64, Key)>> {
    let mut blocked = Vec::new();
    for rows in snapshot.stubs_in(snapshot.catalog().stub_files.to_vec())?.read() {
        for stub in stubs::blocked_ids(&rows?) {
            blocked.push(stub?);
        }
    }
    blocked.sort_unstable();
    Ok(blocked)
}

/// Writes the runs of all of a line's own events that are not in the memtable.
pub fn runs(job: &Job, snapshot: &Snapshot) -> Result<Vec<Arc<SortedRun>>> {
    let after = snapshot.catalog().inherited_through();
    let last = snapshot.catalog().position;
    let mut events = snapshot.without_memtable().events(after, last)?;
    let mut blocked = blocked(snapshot)?.into_iter().peekable();
    let mut next = events.next_flagged()?;
    let mut pending = Pending::after(after.0);
    for position in after.0 + 1..=last.0 {
        if let Some((event, flags)) = next.take_if(|(event, _)| event.position.0 == position) {
            let keys = keys(&event, flags)?;
            let shard_sequence = event.event.shard_sequence;
            pending.ids.push(keys.id, keys.content, Details::default());
            pending.counts.raise(keys.entity, shard_sequence);
            next = events.next_flagged()?;
        } else if let Some((_, id)) = blocked.next_if(|(erased, _)| *erased == position) {
            pending.ids.push(id, Revision::ERASED, Details::default());
        } else {
            pending.ids.skip();
        }
        if pending.is_full() {
            pending.spill(job)?;
        }
    }
    let mut covered = (last.0 - after.0) as u64 - snapshot.state.memtable.event_count();
    pending.write_all(job)?;
    Ok(pending.runs().map(|run| run.shifted(0, std::mem::take(&mut covered))).collect())
}

/// A sum over the records that the runs and the memtable should have, which needs no lookups.
#[derive(Default)]
pub struct Expected {
    sum: u128,
    highest: HashMap<u128, i32>,
    /// The entities that have a correction.
    corrected: HashSet<u128>,
}

fn hash(record: Record) -> u128 {
    xxhash_rust::xxh3::xxh3_128([record.key, record.value].map(u128::to_le_bytes).as_flattened())
}

impl Expected {
    pub fn add_event(&mut self, event: &StoredEvent, flags: i32) -> Result<()> {
        let keys = keys(event, flags)?;
        if event.supersedes.is_some() {
            self.corrected.insert(sort_key(keys.entity));
        }
        self.add(keys, event.position.0, event.event.shard_sequence);
        Ok(())
    }

    fn add(&mut self, keys: Keys, position: i64, shard_sequence: i32) {
        self.sum = self.sum.wrapping_add(hash(id_record(keys.id, position, keys.content)));
        self.raise(sort_key(keys.entity), shard_sequence);
    }

    fn raise(&mut self, entity: u128, count: i32) {
        let highest = self.highest.entry(entity).or_insert(count);
        *highest = count.max(*highest);
    }

    /// Compares the sum with the snapshot's index. All of the snapshot's events must have been
    /// added.
    pub fn compare(mut self, snapshot: &Snapshot) -> Result<()> {
        for (position, id) in blocked(snapshot)? {
            self.sum = self.sum.wrapping_add(hash(id_record(id, position, Revision::ERASED)));
        }
        let mut found = Self::default();
        for run in snapshot.catalog().runs.iter() {
            let content = run.content(&snapshot.folder)?;
            for block in content.ids {
                found.sum = block?.into_iter().map(hash).fold(found.sum, u128::wrapping_add);
            }
            for block in content.counts {
                block?.into_iter().for_each(|count| found.raise(count.key, count.value as i32));
            }
        }
        for events in snapshot.state.memtable.events() {
            for (row, keys) in events.batch.keys().iter().enumerate() {
                let content = if events.is_void(row) { Revision::VOID } else { keys.content };
                found.add(
                    Keys { content, ..*keys },
                    events.positions[row],
                    events.shard_sequences[row],
                );
            }
        }
        if snapshot.catalog().fork.is_some() {
            // A correction keeps its original's number, which the main line's index may hold alone.
            self.corrected.iter().for_each(|entity| found.raise(*entity, self.highest[entity]));
        }
        if (found.sum, found.highest) != (self.sum, self.highest) {
            return Err(snapshot
                .folder
                .damaged(index::FOLDER, "its entries are not those of the events"));
        }
        Ok(())
    }
}
