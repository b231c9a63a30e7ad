//! The index entries that a stored event stands for, worked out from the event alone.

use reprise_model::batch::{self, EventBatch, Header};
use reprise_model::content::{self, Key};
use reprise_model::{Payload, Result, StoredEvent};

use super::layer::Entry;
use crate::archive::columns::flag;

/// The entry of the event's id, under its first key, and that of its entity.
pub fn entries(stored: &StoredEvent, flags: i32) -> Result<(Entry, Entry)> {
    let event = &stored.event;
    let entity = Key::of_entity(&event.entity_type, &event.entity_id);
    let entry = Entry {
        key: Key::of_event(&event.entity_type, &event.event_id),
        position: stored.position.0,
        content: if stored.is_void { Entry::VOID } else { submitted_content(stored, flags)? },
        shard_sequence: event.shard_sequence,
        entity: Entry::entity_tag(entity),
    };
    Ok((entry, Entry::of_entity(entity, event.shard_sequence)))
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
            Ok(batch.rows()[0].content)
        }
    }
}
