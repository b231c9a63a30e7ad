//! Events on their way into the store.
//!
//! A batch is checked and hashed as it is filled, which any thread can do. It leaves two things to
//! the writer, which sees batches in order: numbering the events, and choosing their fields' types.
//! So a field's value stays text here, beside its [`Class`]. All text lies in one buffer.

mod delivered;
mod former;
mod header;
mod packed;

use std::collections::HashMap;
use std::num::NonZeroU32;
use std::ops::Range;

use self::header::check_size;
pub use self::header::{Header, content_hash};
use crate::content::{self, Key};
use crate::json::{self, Json, Member};
use crate::schema::{Declaration, Decoder, Schemas, Shape};
use crate::value::{Class, Classes, Value};
use crate::{BusinessTime, Error, Payload, RecordTime, Result, limits, wire};

/// A piece of a batch's text.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Span {
    start: u32,
    end: u32,
}

#[derive(Clone, Copy, Debug)]
pub enum Body {
    Empty,
    /// A row of a file: its cells are all there is.
    Cells,
    Json(Span),
    Protobuf {
        type_url: Span,
        bytes: Span,
    },
}

#[derive(Clone, Debug)]
pub struct Row {
    pub id_key: Key,
    pub entity_key: Key,
    /// A hash of everything that was submitted but the ids of event and entity type.
    pub content: u64,
    pub event_id: Span,
    pub has_derived_id: bool,
    /// See [`Header::has_repeated_time`].
    pub has_repeated_time: bool,
    pub entity_type: Span,
    pub entity_id: Span,
    pub event_type: Span,
    pub source_system: Span,
    pub trace_id: Span,
    pub business_time: BusinessTime,
    pub global_sequence: i64,
    pub shard_sequence: i32,
    pub event_version: i32,
    pub expected_sequence: Option<i32>,
    pub record_time: Option<RecordTime>,
    pub line: u64,
    pub body: Body,
    cells: Range<u32>,
    tags: Range<u32>,
    /// Counts [`EventBatch::formers`] from 1.
    former: Option<NonZeroU32>,
}

/// One field's value in one event.
#[derive(Clone, Copy, Debug)]
pub struct Cell {
    /// An index into [`EventBatch::names`].
    pub name: u32,
    pub class: Class,
    pub text: Span,
}

#[derive(Default)]
pub struct EventBatch {
    text: String,
    bytes: Vec<u8>,
    rows: Vec<Row>,
    /// What the first release made of the rows that are read otherwise now.
    formers: Vec<Row>,
    cells: Vec<Cell>,
    tags: Vec<(Span, Span)>,
    names: Vec<String>,
    name_indexes: HashMap<String, u32>,
    /// For each of [`Self::names`], those of its cells.
    classes: Vec<Classes>,
    /// The seeds of [`Self::names`] if they are a file's columns.
    column_seeds: Vec<u64>,
    declared: usize,
    /// For the last of [`Self::names`], which are the fields of Protobuf messages.
    declarations: Vec<Declaration>,
    scratch: Vec<u8>,
}

impl EventBatch {
    /// A batch for the rows of a file with these columns. The first `declared` become fields even if empty.
    pub fn with_columns(names: Vec<String>, declared: usize) -> Self {
        Self {
            column_seeds: names.iter().map(|name| content::cell_name(name)).collect(),
            classes: vec![Classes::default(); names.len()],
            names,
            declared,
            ..Self::default()
        }
    }

    /// An empty batch that can take rows of this one.
    pub fn like(&self) -> Self {
        if self.has_columns() {
            Self::with_columns(self.names.clone(), self.declared)
        } else {
            Self::default()
        }
    }

    pub fn reserve(&mut self, rows: usize, text_bytes: usize) {
        self.rows.reserve(rows);
        self.cells.reserve(rows * self.column_seeds.len());
        self.text.reserve(text_bytes);
    }

    /// Whether the names are a file's columns, whose letter case does not count and whose values
    /// came without types.
    pub fn has_columns(&self) -> bool {
        !self.column_seeds.is_empty()
    }

    pub fn names(&self) -> &[String] {
        &self.names
    }

    /// The classes of each name's values, unless a Protobuf schema has given some.
    pub fn classes(&self) -> Option<&[Classes]> {
        self.declarations.is_empty().then_some(&self.classes)
    }

    fn first_declared(&self) -> u32 {
        (self.names.len() - self.declarations.len()) as u32
    }

    #[inline]
    fn declaration(&self, name: u32) -> Option<&Declaration> {
        self.declarations.get(name.checked_sub(self.first_declared())? as usize)
    }

    /// The type that a Protobuf schema gives one of the names.
    pub fn shape(&self, name: u32) -> Option<&Shape> {
        self.declaration(name).map(|declaration| &declaration.shape)
    }

    /// All names of the Protobuf message that one name belongs to.
    #[inline]
    pub fn names_of_message(&self, name: u32) -> Option<Range<u32>> {
        let siblings = &self.declaration(name)?.siblings;
        Some(self.first_declared() + siblings.start..self.first_declared() + siblings.end)
    }

    pub fn declared_names(&self) -> usize {
        self.declared
    }

    pub fn rows(&self) -> &[Row] {
        &self.rows
    }

    #[inline]
    pub fn text(&self, span: Span) -> &str {
        &self.text[span.start as usize..span.end as usize]
    }

    pub fn bytes(&self, span: Span) -> &[u8] {
        &self.bytes[span.start as usize..span.end as usize]
    }

    #[inline]
    pub fn cells(&self, row: &Row) -> &[Cell] {
        &self.cells[row.cells.start as usize..row.cells.end as usize]
    }

    #[inline]
    pub fn tags(&self, row: &Row) -> impl ExactSizeIterator<Item = (&str, &str)> {
        let tags = &self.tags[row.tags.start as usize..row.tags.end as usize];
        tags.iter().map(|(name, value)| (self.text(*name), self.text(*value)))
    }

    pub fn has_tags(&self) -> bool {
        !self.tags.is_empty()
    }

    pub fn memory(&self) -> usize {
        self.text.len()
            + self.bytes.len()
            + size_of_val(&self.rows[..])
            + size_of_val(&self.cells[..])
    }

    /// Adds a row of a file, with one text for each column. An empty one sets nothing.
    pub fn push_cells<'a>(
        &mut self,
        header: &Header<'_>,
        texts: impl Iterator<Item = &'a str>,
    ) -> Result<()> {
        header.check()?;
        let first_cell = self.cells.len();
        let mut hash = 0u128;
        for (column, text) in texts.enumerate().filter(|(_, text)| !text.is_empty()) {
            let value = Value::of_cell(text);
            hash = hash.wrapping_add(content::named(self.column_seeds[column], &value));
            self.push_cell(column as u32, value.class(), text);
        }
        self.push_row(header, Body::Cells, hash, first_cell);
        Ok(())
    }

    /// Adds an event whose payload is the JSON object `text`. The members that `is_field` accepts
    /// become fields.
    pub fn push_object(
        &mut self,
        header: &Header<'_>,
        text: &str,
        members: &[Member<'_>],
        is_field: impl Fn(usize) -> bool,
    ) -> Result<()> {
        header.check()?;
        check_json(text)?;
        members.iter().try_for_each(|member| {
            check_size("a field's name", member.name.len(), limits::NAME_BYTES)
        })?;
        let hash = content::of_members(members)?;
        let first_cell = self.cells.len();
        for (_, member) in members.iter().enumerate().filter(|(index, _)| is_field(*index)) {
            self.push_member(&member.name, member.value.value().class(), member.value.text());
        }
        let body = Body::Json(self.keep(text));
        self.push_row(header, body, hash, first_cell);
        Ok(())
    }

    pub fn push_event(&mut self, header: &Header<'_>, payload: &Payload) -> Result<()> {
        header.check()?;
        let (body, hash) = match payload {
            Payload::Empty => (Body::Empty, 0),
            Payload::Json(text) => {
                if text.trim_ascii_start().starts_with('{') {
                    check_size("the payload", text.len(), limits::EVENT_BYTES)?;
                    let members = json::fields(text).map_err(|error| error.at("payload"))?;
                    let is_field = |index: usize| {
                        header.header_members.iter().all(|name| *name != members[index].name)
                    };
                    return self.push_object(header, text, &members, is_field);
                }
                check_json(text)?;
                let hash =
                    content::of_json(0, &Json::parse(text).map_err(|error| error.at("payload"))?)?;
                (Body::Json(self.keep(text)), hash)
            }
            Payload::Protobuf { type_url, bytes } => {
                check_size("the payload", bytes.len(), limits::EVENT_BYTES)?;
                check_size("the payload's type", type_url.len(), limits::NAME_BYTES)?;
                wire::check_type_url(type_url)?;
                let body =
                    Body::Protobuf { type_url: self.keep(type_url), bytes: self.keep_bytes(bytes) };
                (body, content::of_protobuf(type_url, bytes))
            }
        };
        self.push_row(header, body, hash, self.cells.len());
        Ok(())
    }

    /// Gives cells to those of `rows` that have a payload of a registered type. No row may be added
    /// afterwards. Returns the rows whose payloads are not what their types say, and why.
    pub fn decode_payloads(
        &mut self,
        schemas: &Schemas,
        rows: impl Iterator<Item = usize>,
    ) -> Vec<(usize, Error)> {
        let (mut decoder, mut unreadable) = (Decoder::new(schemas), Vec::new());
        for row in rows.take_while(|_| !schemas.is_empty()) {
            let Body::Protobuf { type_url, bytes } = self.rows[row].body else { continue };
            let first_cell = self.cells.len() as u32;
            match decoder.cells(self.text(type_url), self.bytes(bytes)) {
                Ok(cells) => cells.into_iter().for_each(|(field, class, text)| {
                    let text = self.keep(&text);
                    self.cells.push(Cell { name: (self.names.len() + field) as u32, class, text });
                }),
                Err(error) => unreadable.push((row, error)),
            }
            self.rows[row].cells = first_cell..self.cells.len() as u32;
        }
        self.names.extend(decoder.fields.iter().map(|field| field.name.clone()));
        self.declarations = decoder.fields;
        unreadable
    }

    /// The content that a row would have with a payload of this hash.
    pub fn content_with(&self, row: &Row, payload_hash: u128) -> u64 {
        let tags =
            self.tags(row).map(|(name, value)| (name.to_owned(), value.to_owned())).collect();
        let header = Header {
            event_type: self.text(row.event_type),
            source_system: self.text(row.source_system),
            trace_id: self.text(row.trace_id),
            global_sequence: row.global_sequence,
            shard_sequence: row.shard_sequence,
            event_version: row.event_version,
            tags: &tags,
            ..Header::new("", self.text(row.entity_id), row.business_time)
        };
        content_hash(&header, payload_hash, &mut Vec::new())
    }

    /// Forgets all but the first `rows`.
    pub fn truncate(&mut self, rows: usize) {
        self.rows.truncate(rows);
    }

    pub fn set_event_id(&mut self, row: usize, event_id: &str) {
        self.rows[row].id_key = Key::of_event(self.text(self.rows[row].entity_type), event_id);
        self.rows[row].event_id = self.keep(event_id);
    }

    fn push_member(&mut self, name: &str, class: Class, text: &str) {
        // Neighbouring events mostly have the same members in the same order.
        let next = self.cells.last().map(|last| (last.name + 1) % self.names.len() as u32);
        let next = next.filter(|next| self.names[*next as usize] == name);
        let name = next.or_else(|| self.name_indexes.get(name).copied()).unwrap_or_else(|| {
            self.name_indexes.insert(name.to_owned(), self.names.len() as u32);
            self.names.push(name.to_owned());
            self.classes.push(Classes::default());
            self.names.len() as u32 - 1
        });
        self.push_cell(name, class, text);
    }

    #[inline]
    fn push_cell(&mut self, name: u32, class: Class, text: &str) {
        self.classes[name as usize].add(class);
        let text = self.keep(text);
        self.cells.push(Cell { name, class, text });
    }

    fn push_row(&mut self, header: &Header<'_>, body: Body, payload_hash: u128, first_cell: usize) {
        let entity_type = self.keep_entity_type(header.entity_type);
        let (id_key, entity_key) =
            Key::of_both(header.entity_type, header.event_id, header.entity_id);
        let row = Row {
            id_key,
            entity_key,
            content: content_hash(header, payload_hash, &mut self.scratch),
            event_id: self.keep(header.event_id),
            has_derived_id: header.has_derived_id,
            has_repeated_time: header.has_repeated_time,
            former: None,
            entity_type,
            entity_id: self.keep(header.entity_id),
            event_type: self.keep(header.event_type),
            source_system: self.keep(header.source_system),
            trace_id: self.keep(header.trace_id),
            business_time: header.business_time,
            global_sequence: header.global_sequence,
            shard_sequence: header.shard_sequence,
            event_version: header.event_version,
            expected_sequence: header.expected_sequence,
            record_time: header.record_time,
            line: header.line,
            body,
            cells: first_cell as u32..self.cells.len() as u32,
            tags: self
                .keep_tags(header.tags.iter().map(|(name, value)| (name.as_str(), value.as_str()))),
        };
        self.rows.push(row);
    }

    #[inline]
    fn keep(&mut self, text: &str) -> Span {
        let start = self.text.len() as u32;
        if !text.is_empty() {
            self.text.push_str(text);
        }
        Span { start, end: self.text.len() as u32 }
    }

    #[inline]
    fn keep_entity_type(&mut self, entity_type: &str) -> Span {
        match self.rows.last() {
            Some(last) if self.text(last.entity_type) == entity_type => last.entity_type,
            _ => self.keep(entity_type),
        }
    }

    fn keep_bytes(&mut self, bytes: &[u8]) -> Span {
        let start = self.bytes.len() as u32;
        self.bytes.extend_from_slice(bytes);
        Span { start, end: self.bytes.len() as u32 }
    }

    fn keep_tags<'a>(&mut self, tags: impl Iterator<Item = (&'a str, &'a str)>) -> Range<u32> {
        let first = self.tags.len() as u32;
        for (name, value) in tags {
            let tag = (self.keep(name), self.keep(value));
            self.tags.push(tag);
        }
        first..self.tags.len() as u32
    }
}

/// Checks the limits on a JSON payload.
pub fn check_json(text: &str) -> Result<()> {
    check_size("the payload", text.len(), limits::EVENT_BYTES)?;
    if json::is_deeper_than(text, limits::JSON_DEPTH) {
        return Err(Error::invalid(format!(
            "the payload is nested more than {} deep",
            limits::JSON_DEPTH
        )));
    }
    Ok(())
}
