//! A row can be packed into bytes that stand alone, so that it can wait on disk to be sorted. These
//! bytes are temporary, and their format may change.

use serde::{Deserialize, Serialize};

use super::{Body, EventBatch, Header, Row, Span};
use crate::value::Class;
use crate::{BusinessTime, Error, RecordTime, Result};

#[derive(Serialize, Deserialize)]
struct PackedRow<'a> {
    content: u64,
    event_id: &'a str,
    entity_type: &'a str,
    entity_id: &'a str,
    event_type: &'a str,
    source_system: &'a str,
    trace_id: &'a str,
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
    body: Body<'a>,
    cells: Vec<PackedCell<'a>>,
    tags: Vec<(&'a str, &'a str)>,
    header_members: Vec<u16>,
}

/// A packed cell has its name, its class with its parsed number, and its text.
type PackedCell<'a> = (Name<'a>, (Class, Option<i64>), &'a str);

#[derive(Serialize, Deserialize)]
enum Name<'a> {
    Column(u32),
    Member(&'a str),
}

impl Row<'_> {
    pub fn pack(self, bytes: Vec<u8>) -> Result<Vec<u8>> {
        let batch = self.batch;
        let header = self.header();
        let name = |name: u32| match batch.has_columns() {
            true => Name::Column(name),
            false => Name::Member(&batch.names[name as usize]),
        };
        let cells = self.cells().iter();
        let cells = cells.map(|it| (name(it.name), (it.class, it.unscaled()), batch.text(it.text)));
        let packed = PackedRow {
            content: self.content(),
            event_id: header.event_id,
            entity_type: header.entity_type,
            entity_id: header.entity_id,
            event_type: header.event_type,
            source_system: header.source_system,
            trace_id: header.trace_id,
            has_derived_id: header.has_derived_id,
            has_repeated_time: header.has_repeated_time,
            has_former: self.former().is_some(),
            business_time: (header.business_time.micros(), header.business_time.extra_nanos()),
            global_sequence: header.global_sequence,
            shard_sequence: header.shard_sequence,
            event_version: header.event_version,
            expected_sequence: header.expected_sequence,
            record_time: header.record_time,
            line: header.line,
            body: self.body(),
            cells: cells.collect(),
            tags: self.tags().collect(),
            header_members: self.header_members().to_vec(),
        };
        let bytes = postcard::to_extend(&packed, bytes).map_err(Error::bug)?;
        match self.former() {
            Some(former) => former.pack(bytes),
            None => Ok(bytes),
        }
    }
}

impl EventBatch {
    /// Adds a row of a batch that this one is [`Self::like`], and returns the bytes that follow it.
    pub fn push_packed<'a>(&mut self, bytes: &'a [u8]) -> Result<&'a [u8]> {
        let (packed, mut rest): (PackedRow<'_>, _) =
            postcard::take_from_bytes(bytes).map_err(Error::bug)?;
        let row = self.len();
        let first_cell = self.cells.len();
        for (name, typed, text) in packed.cells {
            match name {
                Name::Column(column) => self.push_cell(column, typed, text),
                Name::Member(name) => self.push_member(name, typed, text),
            }
        }
        let tags = self.keep_tags(packed.tags.into_iter());
        self.columns.tags.push(row, tags);
        let first_other = self.header_members.len();
        self.header_members.extend(packed.header_members);
        self.columns.header_members.push(row, Span::new(first_other, self.header_members.len()));
        let time = BusinessTime::from_parts(packed.business_time.0, packed.business_time.1);
        let header = Header {
            event_id: packed.event_id,
            has_derived_id: packed.has_derived_id,
            has_repeated_time: packed.has_repeated_time,
            event_type: packed.event_type,
            source_system: packed.source_system,
            trace_id: packed.trace_id,
            global_sequence: packed.global_sequence,
            shard_sequence: packed.shard_sequence,
            event_version: packed.event_version,
            expected_sequence: packed.expected_sequence,
            record_time: packed.record_time,
            line: packed.line,
            ..Header::new(packed.entity_type, packed.entity_id, time)
        };
        let body = self.keep_body(packed.body);
        self.push_row(&header, body, packed.content, first_cell);
        if packed.has_former {
            self.add_formers(row, |batch| {
                rest = batch.push_packed(rest)?;
                Ok(())
            });
        }
        Ok(rest)
    }
}
