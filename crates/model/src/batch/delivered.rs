//! What a batch needs when its rows come from a broker's messages.

use super::{Body, EventBatch, Row};
use crate::message::BROKER_TAGS;
use crate::{Event, Payload, json};

impl EventBatch {
    /// Replaces those of a row's tags that a broker gave.
    pub fn set_broker_tags(&mut self, row: usize, tags: &[(String, String)]) {
        let first = self.tags.len();
        for index in self.rows[row].tags.clone() {
            let tag = self.tags[index as usize];
            if !self.text(tag.0).starts_with(BROKER_TAGS) {
                self.tags.push(tag);
            }
        }
        self.keep_tags(tags.iter().map(|(name, value)| (name.as_str(), value.as_str())));
        let text = self.text.as_bytes();
        self.tags[first..].sort_by_key(|(name, _)| &text[name.start as usize..name.end as usize]);
        self.rows[row].tags = first as u32..self.tags.len() as u32;
    }

    pub fn tag(&self, row: &Row, name: &str) -> Option<&str> {
        self.tags(row).find(|(other, _)| *other == name).map(|(_, value)| value)
    }

    /// Takes off a tag that is no part of the row's content.
    pub fn remove_tag(&mut self, row: usize, name: &str) {
        let Some(found) = self.tags(&self.rows[row]).position(|(other, _)| other == name) else {
            return;
        };
        let range = &mut self.rows[row].tags;
        self.tags[range.start as usize + found..range.end as usize].rotate_left(1);
        range.end -= 1;
    }

    /// Keeps only these rows, in this order.
    pub fn select(&mut self, rows: &[usize]) {
        self.rows = rows.iter().map(|row| self.rows[*row].clone()).collect();
    }

    /// Gives a JSON payload back the white space that stood around it in `written`.
    pub fn restore_padding(&mut self, row: usize, written: &str) {
        if matches!(self.rows[row].body, Body::Json(kept) if self.text(kept) == written.trim_ascii())
        {
            self.rows[row].body = Body::Json(self.keep(written));
        }
    }

    /// Makes a derived id final by adding the place of its message.
    pub fn pin_event_id(&mut self, row: usize, place: &str) {
        self.set_event_id(row, &[self.text(self.rows[row].event_id), place].concat());
        self.rows[row].has_derived_id = false;
        if let Some(former) = self.former(&self.rows[row]) {
            self.set_former_id(row, &[self.text(former.event_id), place].concat());
        }
    }

    /// The event that would give this row. A file's cells have none.
    pub fn event(&self, row: &Row) -> Option<Event> {
        let text = |span| self.text(span).to_owned();
        let (payload, header_members) = match row.body {
            Body::Cells => return None,
            Body::Empty => (Payload::Empty, Vec::new()),
            Body::Protobuf { type_url, bytes } => (
                Payload::Protobuf { type_url: text(type_url), bytes: self.bytes(bytes).to_vec() },
                Vec::new(),
            ),
            Body::Json(payload) => {
                // Cells are in the order of their members.
                let mut cells = self.cells(row).iter().peekable();
                let members = json::raw_members(self.text(payload)).unwrap_or_default();
                let others = members.into_iter().filter(|(name, _)| {
                    cells.next_if(|cell| self.names[cell.name as usize] == *name).is_none()
                });
                (Payload::Json(text(payload)), others.map(|(name, _)| name.into_owned()).collect())
            }
        };
        Some(Event {
            event_id: text(row.event_id),
            entity_type: text(row.entity_type),
            entity_id: text(row.entity_id),
            event_type: text(row.event_type),
            business_time: row.business_time,
            global_sequence: row.global_sequence,
            shard_sequence: row.shard_sequence,
            source_system: text(row.source_system),
            event_version: row.event_version,
            trace_id: text(row.trace_id),
            tags: self.tags(row).map(|(name, value)| (name.to_owned(), value.to_owned())).collect(),
            payload,
            expected_sequence: row.expected_sequence,
            header_members,
        })
    }
}
