//! Rows that come from a broker's messages are amended after they are parsed. They get the broker's
//! tags, and a derived id gets the place of its message.

use super::{Body, EventBatch, Row, Span, StoredBody};
use crate::message::BROKER_TAGS;
use crate::{Event, Payload, json};

impl EventBatch {
    /// Replaces those of a row's tags that a broker gave.
    pub fn set_broker_tags<'a>(
        &mut self,
        row: usize,
        tags: impl Iterator<Item = (&'a str, &'a str)>,
    ) {
        let first = self.tags.len();
        for index in self.columns.tags.get(row).range() {
            let tag = self.tags[index];
            if !self.text(tag.0).starts_with(BROKER_TAGS) {
                self.tags.push(tag);
            }
        }
        self.keep_tags(tags);
        let text = self.text.as_bytes();
        self.tags[first..].sort_by_key(|(name, _)| &text[name.range()]);
        self.columns.tags.set(row, Span::new(first, self.tags.len()));
    }

    /// Takes off a tag that is no part of the row's content.
    pub fn remove_tag(&mut self, row: usize, name: &str) {
        let Some(found) = self.row(row).tags().position(|(other, _)| other == name) else {
            return;
        };
        let range = self.columns.tags.get(row).range();
        self.tags[range.start + found..range.end].rotate_left(1);
        self.columns.tags.set(row, Span::new(range.start, range.end - 1));
    }

    /// Gives a JSON payload back the white space that stood around it in `written`.
    pub fn restore_padding(&mut self, row: usize, written: &str) {
        if matches!(self.row(row).body(), Body::Json(kept) if kept == written.trim_ascii()) {
            let body = StoredBody::Json(self.keep(written));
            self.columns.bodies.set(row, body);
        }
    }

    /// Makes a derived id final by adding the place of its message, so equal messages stay apart.
    pub fn pin_event_id(&mut self, row: usize, place: &str) {
        self.set_event_id(row, &[self.row(row).event_id(), place].concat());
        self.columns.derived_ids.set(row, false);
        if let Some(former) = self.row(row).former() {
            self.set_former_id(row, &[former.event_id(), place].concat());
        }
    }
}

impl Row<'_> {
    /// Returns the event as it was submitted. A row of a file has cells, and so it gets no payload.
    pub fn event(self) -> Event {
        let mut header_members = Vec::new();
        let payload = match self.body() {
            Body::Cells | Body::Empty => Payload::Empty,
            Body::Protobuf { type_url, bytes } => {
                Payload::Protobuf { type_url: type_url.to_owned(), bytes: bytes.to_vec() }
            }
            Body::Json(payload) => {
                if !self.header_members().is_empty() {
                    let members = json::raw_members(payload).unwrap_or_default();
                    let name = |place: &u16| Some(members.get(*place as usize)?.0.to_string());
                    header_members = self.header_members().iter().filter_map(name).collect();
                }
                Payload::Json(payload.to_owned())
            }
        };
        Event {
            event_id: self.event_id().to_owned(),
            entity_type: self.entity_type().to_owned(),
            entity_id: self.entity_id().to_owned(),
            event_type: self.event_type().to_owned(),
            business_time: self.business_time(),
            global_sequence: self.global_sequence(),
            shard_sequence: self.shard_sequence(),
            source_system: self.source_system().to_owned(),
            event_version: self.event_version(),
            trace_id: self.trace_id().to_owned(),
            tags: self.tags().map(|(name, value)| (name.to_owned(), value.to_owned())).collect(),
            payload,
            expected_sequence: self.expected_sequence(),
            header_members,
        }
    }
}
