//! A row as bytes that stand alone, so that it can wait on disk to be sorted. They are never stored.

use serde::{Deserialize, Serialize};

use super::{Body, EventBatch, Row};
use crate::content::Key;
use crate::value::Class;
use crate::{BusinessTime, Error, RecordTime, Result};

#[derive(Serialize, Deserialize)]
struct PackedRow<'a> {
    content: u64,
    /// In the order of a [`Row`]'s.
    #[serde(borrow)]
    texts: [&'a str; 6],
    has_derived_id: bool,
    has_repeated_time: bool,
    /// The row that the first release made follows this one.
    has_former: bool,
    business_time: (i64, u16),
    global_sequence: i64,
    shard_sequence: i32,
    event_version: i32,
    expected_sequence: Option<i32>,
    record_time: Option<RecordTime>,
    line: u64,
    body: PackedBody<'a>,
    cells: Vec<(Name<'a>, Class, &'a str)>,
    tags: Vec<(&'a str, &'a str)>,
}

#[derive(Serialize, Deserialize)]
enum PackedBody<'a> {
    Empty,
    Cells,
    Json(&'a str),
    Protobuf(&'a str, &'a [u8]),
}

#[derive(Serialize, Deserialize)]
enum Name<'a> {
    Column(u32),
    Member(&'a str),
}

impl EventBatch {
    pub fn pack(&self, row: &Row, bytes: Vec<u8>) -> Result<Vec<u8>> {
        let name = |name: u32| match self.has_columns() {
            true => Name::Column(name),
            false => Name::Member(&self.names[name as usize]),
        };
        let cells = self.cells(row).iter();
        let packed = PackedRow {
            content: row.content,
            texts: [
                row.event_id,
                row.entity_type,
                row.entity_id,
                row.event_type,
                row.source_system,
                row.trace_id,
            ]
            .map(|span| self.text(span)),
            has_derived_id: row.has_derived_id,
            has_repeated_time: row.has_repeated_time,
            has_former: row.former.is_some(),
            business_time: (row.business_time.micros(), row.business_time.extra_nanos()),
            global_sequence: row.global_sequence,
            shard_sequence: row.shard_sequence,
            event_version: row.event_version,
            expected_sequence: row.expected_sequence,
            record_time: row.record_time,
            line: row.line,
            body: match row.body {
                Body::Empty => PackedBody::Empty,
                Body::Cells => PackedBody::Cells,
                Body::Json(text) => PackedBody::Json(self.text(text)),
                Body::Protobuf { type_url, bytes } => {
                    PackedBody::Protobuf(self.text(type_url), self.bytes(bytes))
                }
            },
            cells: cells.map(|cell| (name(cell.name), cell.class, self.text(cell.text))).collect(),
            tags: self.tags(row).collect(),
        };
        let bytes = postcard::to_extend(&packed, bytes).map_err(Error::bug)?;
        match self.former(row) {
            Some(former) => self.pack(former, bytes),
            None => Ok(bytes),
        }
    }

    /// Adds a row of a batch that this one is [`Self::like`], and returns the bytes that follow it.
    pub fn push_packed<'a>(&mut self, bytes: &'a [u8]) -> Result<&'a [u8]> {
        let (packed, mut rest): (PackedRow<'_>, _) =
            postcard::take_from_bytes(bytes).map_err(Error::bug)?;
        let first_cell = self.cells.len() as u32;
        for (name, class, text) in packed.cells {
            match name {
                Name::Column(column) => self.push_cell(column, class, text),
                Name::Member(name) => self.push_member(name, class, text),
            }
        }
        let [event_id, entity_type, entity_id, event_type, source_system, trace_id] = packed.texts;
        let (id_key, entity_key) = Key::of_both(entity_type, event_id, entity_id);
        let row = Row {
            id_key,
            entity_key,
            content: packed.content,
            event_id: self.keep(event_id),
            has_derived_id: packed.has_derived_id,
            has_repeated_time: packed.has_repeated_time,
            former: None,
            entity_type: self.keep_entity_type(entity_type),
            entity_id: self.keep(entity_id),
            event_type: self.keep(event_type),
            source_system: self.keep(source_system),
            trace_id: self.keep(trace_id),
            business_time: BusinessTime::from_parts(packed.business_time.0, packed.business_time.1),
            global_sequence: packed.global_sequence,
            shard_sequence: packed.shard_sequence,
            event_version: packed.event_version,
            expected_sequence: packed.expected_sequence,
            record_time: packed.record_time,
            line: packed.line,
            body: match packed.body {
                PackedBody::Empty => Body::Empty,
                PackedBody::Cells => Body::Cells,
                PackedBody::Json(text) => Body::Json(self.keep(text)),
                PackedBody::Protobuf(type_url, bytes) => {
                    Body::Protobuf { type_url: self.keep(type_url), bytes: self.keep_bytes(bytes) }
                }
            },
            cells: first_cell..self.cells.len() as u32,
            tags: self.keep_tags(packed.tags.into_iter()),
        };
        self.rows.push(row);
        if packed.has_former {
            self.add_formers(self.rows.len() - 1, |batch| {
                rest = batch.push_packed(rest)?;
                Ok(())
            });
        }
        Ok(rest)
    }
}
