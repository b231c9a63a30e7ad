//! Events are held as columns from the moment that they are parsed.
//!
//! A file's chunk, a request and a broker's messages all become an [`EventBatch`], on any thread.
//! Filling it checks, parses and hashes each value once. That leaves two things to whoever sees the
//! batches in order: numbering the events, and choosing their fields' types. So a field's value
//! keeps its text beside its [`Class`] and its parsed number.
//!
//! All text lies in one buffer, and columns hold spans of it. No event has an allocation of its own.

mod column;
mod delivered;
mod erased;
mod former;
mod header;
mod logged;
mod packed;
mod row;

use std::collections::HashMap;
use std::ops::Range;

use xxhash_rust::xxh3::xxh3_64;

use self::column::{Column, Dense, Sparse};
use self::header::check_size;
pub use self::header::{Header, content_hash};
pub use self::row::{Body, Row};
use crate::content::{self, Key};
use crate::json::{self, Json, Member};
use crate::redaction::{ERASED_TAG, Redaction};
use crate::schema::{Declaration, Decoder, Schemas, Shape};
use crate::type_url::check_type_url;
use crate::value::{Class, Classes, Value};
use crate::{Error, Payload, RecordTime, Result, limits};

/// Up to this many names, a linear search is quicker than a hash table.
const FEW_NAMES: usize = 16;

/// A span is a range of one of a batch's buffers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Span {
    start: u32,
    end: u32,
}

impl Span {
    #[inline]
    fn new(start: usize, end: usize) -> Self {
        if start == end { Self::default() } else { Self { start: start as u32, end: end as u32 } }
    }

    #[inline]
    fn range(self) -> Range<usize> {
        self.start as usize..self.end as usize
    }
}

#[derive(Clone, Copy, Default, PartialEq)]
enum StoredBody {
    #[default]
    Cells,
    Empty,
    Json(Span),
    Protobuf {
        type_url: Span,
        bytes: Span,
    },
}

/// The id index knows a row by these hashes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Keys {
    pub id: Key,
    pub entity: Key,
    /// This hash covers everything that was submitted but the event's id and its entity type.
    pub content: u64,
}

/// A cell is one field's value in one event.
#[derive(Clone, Copy, Debug)]
pub struct Cell {
    /// This is an index into [`EventBatch::names`].
    pub name: u32,
    pub class: Class,
    pub text: Span,
    unscaled: i64,
}

impl Cell {
    const TOO_LONG: i64 = i64::MIN;

    /// Returns a whole number itself, or a decimal times ten to its class's scale, if that fits.
    #[inline]
    pub fn unscaled(&self) -> Option<i64> {
        (self.unscaled != Self::TOO_LONG).then_some(self.unscaled)
    }
}

#[derive(Default)]
struct Columns {
    keys: Dense<Keys>,
    event_ids: Dense<Span>,
    entity_ids: Dense<Span>,
    micros: Dense<i64>,
    lines: Dense<u64>,
    cells: Dense<Span>,
    type_numbers: Sparse<u32>,
    event_types: Sparse<Span>,
    sources: Sparse<Span>,
    traces: Sparse<Span>,
    nanos: Sparse<u16>,
    global_sequences: Sparse<i64>,
    shard_sequences: Sparse<i32>,
    event_versions: Sparse<i32>,
    expected_sequences: Sparse<Option<i32>>,
    record_times: Sparse<Option<RecordTime>>,
    derived_ids: Sparse<bool>,
    repeated_times: Sparse<bool>,
    bodies: Sparse<StoredBody>,
    tags: Sparse<Span>,
    header_members: Sparse<Span>,
    /// These count the rows of [`EventBatch::formers`] from 1.
    formers: Sparse<u32>,
}

impl Columns {
    fn all(&mut self) -> [&mut dyn Column; 22] {
        [
            &mut self.keys,
            &mut self.event_ids,
            &mut self.entity_ids,
            &mut self.micros,
            &mut self.lines,
            &mut self.cells,
            &mut self.type_numbers,
            &mut self.event_types,
            &mut self.sources,
            &mut self.traces,
            &mut self.nanos,
            &mut self.global_sequences,
            &mut self.shard_sequences,
            &mut self.event_versions,
            &mut self.expected_sequences,
            &mut self.record_times,
            &mut self.derived_ids,
            &mut self.repeated_times,
            &mut self.bodies,
            &mut self.tags,
            &mut self.header_members,
            &mut self.formers,
        ]
    }
}

/// Each flag says whether that column of a batch has any value.
#[derive(Clone, Copy)]
pub struct Filled {
    pub event_types: bool,
    pub sources: bool,
    pub traces: bool,
    pub nanos: bool,
    pub bodies: bool,
    pub messages: bool,
    pub tags: bool,
}

/// Names are numbered in the order in which they came.
#[derive(Clone, Default)]
struct Names {
    list: Vec<String>,
    /// The map has only the names after the first [`FEW_NAMES`].
    numbers: HashMap<String, u32>,
}

impl Names {
    fn number(&mut self, name: &str) -> u32 {
        let early = self.list.iter().take(FEW_NAMES).position(|known| known == name);
        if let Some(number) = early.map(|it| it as u32).or_else(|| self.numbers.get(name).copied())
        {
            return number;
        }
        let number = self.list.len() as u32;
        if self.list.len() >= FEW_NAMES {
            self.numbers.insert(name.to_owned(), number);
        }
        self.list.push(name.to_owned());
        number
    }
}

impl std::ops::Deref for Names {
    type Target = [String];

    fn deref(&self) -> &[String] {
        &self.list
    }
}

/// A text has been copied to the batch as a whole, and its pieces are now being added.
#[derive(Clone, Copy, Default)]
struct Copied {
    address: usize,
    length: usize,
    /// The copy starts at this offset of the batch's text.
    start: usize,
}

#[derive(Default)]
pub struct EventBatch {
    columns: Columns,
    text: String,
    bytes: Vec<u8>,
    /// At least one row was given a Protobuf payload.
    has_messages: bool,
    cells: Vec<Cell>,
    tags: Vec<(Span, Span)>,
    header_members: Vec<u16>,
    entity_types: Names,
    /// The last row's entity type is remembered by its number and the hash of its name.
    last_type: (u32, u64),
    names: Names,
    /// Each of [`Self::names`] has the set of its cells' classes here.
    classes: Vec<Classes>,
    /// If [`Self::names`] are a file's columns, each has the seed of its hash here.
    column_seeds: Vec<u64>,
    /// This many of the first names become fields even if no row has a value for them.
    declared: usize,
    /// These describe the last of [`Self::names`], which are the fields of Protobuf messages.
    declarations: Vec<Declaration>,
    /// This batch holds the first release's readings of the rows that are read otherwise now.
    formers: Option<Box<Self>>,
    copied: Copied,
    scratch: Vec<u8>,
}

impl EventBatch {
    /// Makes a batch for the rows of a file with these columns. The first `declared` columns become
    /// fields even if they are empty.
    pub fn with_columns(names: Vec<String>, declared: usize) -> Self {
        Self {
            column_seeds: names.iter().map(|name| content::cell_name(name)).collect(),
            classes: vec![Classes::default(); names.len()],
            names: Names { list: names, numbers: HashMap::new() },
            declared,
            ..Self::default()
        }
    }

    /// Makes an empty batch that can take rows of this one.
    pub fn like(&self) -> Self {
        if self.has_columns() {
            Self::with_columns(self.names.to_vec(), self.declared)
        } else {
            Self::default()
        }
    }

    pub fn reserve(&mut self, rows: usize, text_bytes: usize) {
        self.columns.keys.reserve(rows);
        self.columns.event_ids.reserve(rows);
        self.columns.entity_ids.reserve(rows);
        self.columns.micros.reserve(rows);
        self.columns.lines.reserve(rows);
        self.columns.cells.reserve(rows);
        self.cells.reserve(rows * self.column_seeds.len());
        self.text.reserve(text_bytes);
    }

    /// Copies `source` once, so that what `fill` adds need not be copied if it is a piece of that.
    pub fn filled_from<T>(&mut self, source: &str, fill: impl FnOnce(&mut Self) -> T) -> T {
        let start = self.keep(source).start as usize;
        let copied = Copied { address: source.as_ptr().addr(), length: source.len(), start };
        let outer = std::mem::replace(&mut self.copied, copied);
        let filled = fill(self);
        self.copied = outer;
        filled
    }

    /// Says whether the names are a file's columns, whose letter case does not count and whose
    /// values came without types.
    pub fn has_columns(&self) -> bool {
        !self.column_seeds.is_empty()
    }

    pub fn names(&self) -> &[String] {
        &self.names
    }

    pub fn entity_types(&self) -> &[String] {
        &self.entity_types
    }

    /// Returns the classes of each name's values, or none if a Protobuf schema has declared names.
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

    /// Returns the type that a Protobuf schema gives one of the names.
    pub fn shape(&self, name: u32) -> Option<&Shape> {
        self.declaration(name).map(|declaration| &declaration.shape)
    }

    /// Returns all names of the Protobuf message that one name belongs to.
    #[inline]
    pub fn names_of_message(&self, name: u32) -> Option<Range<u32>> {
        let siblings = &self.declaration(name)?.siblings;
        Some(self.first_declared() + siblings.start..self.first_declared() + siblings.end)
    }

    pub fn declared_names(&self) -> usize {
        self.declared
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.columns.keys.len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    #[inline]
    pub fn row(&self, index: usize) -> Row<'_> {
        Row { batch: self, index }
    }

    pub fn rows(&self) -> impl ExactSizeIterator<Item = Row<'_>> + Clone {
        (0..self.len()).map(|index| self.row(index))
    }

    pub fn keys(&self) -> &[Keys] {
        &self.columns.keys
    }

    #[inline]
    pub fn text(&self, span: Span) -> &str {
        &self.text[span.range()]
    }

    pub fn filled(&self) -> Filled {
        let columns = &self.columns;
        Filled {
            event_types: !columns.event_types.is_empty(),
            sources: !columns.sources.is_empty(),
            traces: !columns.traces.is_empty(),
            nanos: !columns.nanos.is_empty(),
            bodies: !columns.bodies.is_empty(),
            messages: self.has_messages,
            tags: !columns.tags.is_empty(),
        }
    }

    /// Estimates how many bytes the batch takes.
    pub fn memory(&self) -> usize {
        const BYTES_PER_ROW: usize = 128;
        let buffers = self.text.len() + self.bytes.len();
        buffers
            + size_of_val(&self.cells[..])
            + size_of_val(&self.tags[..])
            + self.len() * BYTES_PER_ROW
    }

    /// Adds a row of a file, with one text for each column. An empty one sets nothing.
    #[inline(always)]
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
            self.push_cell(column as u32, value.typed(), text);
        }
        self.push_hashed(header, StoredBody::Cells, hash, first_cell);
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
        self.filled_from(text, |batch| {
            let first_cell = batch.cells.len();
            let first_other = batch.header_members.len();
            let mut hash = 0u128;
            for (index, member) in members.iter().enumerate() {
                check_size("a field's name", member.name.len(), limits::NAME_BYTES)?;
                let seed = content::member_name(&member.name);
                let value = member.value.value();
                hash = hash.wrapping_add(match member.value {
                    Json::Array(_) | Json::Object(_) => content::of_json(seed, &member.value)?,
                    _ => content::named(seed, &value),
                });
                if is_field(index) {
                    batch.push_member(&member.name, value.typed(), member.value.text());
                } else {
                    batch.header_members.push(index as u16);
                }
            }
            let others = Span::new(first_other, batch.header_members.len());
            batch.columns.header_members.push(batch.len(), others);
            let body = StoredBody::Json(batch.keep(text));
            batch.push_hashed(header, body, hash, first_cell);
            Ok(())
        })
    }

    pub fn push_event(&mut self, header: &Header<'_>, payload: &Payload) -> Result<()> {
        self.push(header, Body::of(payload))
    }

    pub fn push(&mut self, header: &Header<'_>, body: Body<'_>) -> Result<()> {
        self.push_body(header, body, |_, name| header.header_members.iter().all(|it| it != name))
    }

    /// `is_field` gets the place and the name of each member of a JSON object.
    fn push_body(
        &mut self,
        header: &Header<'_>,
        body: Body<'_>,
        is_field: impl Fn(usize, &str) -> bool,
    ) -> Result<()> {
        header.check()?;
        let hash = match body {
            Body::Empty | Body::Cells => 0,
            Body::Json(text) if text.trim_ascii_start().starts_with('{') => {
                check_size("the payload", text.len(), limits::EVENT_BYTES)?;
                let members = json::fields(text).map_err(|error| error.at("payload"))?;
                let is_field = |index: usize| is_field(index, &members[index].name);
                return self.push_object(header, text, &members, is_field);
            }
            Body::Json(text) => {
                check_json(text)?;
                content::of_json(0, &Json::parse(text).map_err(|error| error.at("payload"))?)?
            }
            Body::Protobuf { type_url, bytes } => {
                check_size("the payload", bytes.len(), limits::EVENT_BYTES)?;
                check_size("the payload's type", type_url.len(), limits::NAME_BYTES)?;
                check_type_url(type_url)?;
                content::of_protobuf(type_url, bytes)
            }
        };
        let body = self.keep_body(body);
        self.push_hashed(header, body, hash, self.cells.len());
        Ok(())
    }

    /// Gives cells to those of `rows` that have a payload of a registered type. No row may be added
    /// afterwards. Returns the rows whose payloads are not what their types say, and why.
    pub fn decode_payloads(
        &mut self,
        schemas: &Schemas,
        rows: impl Iterator<Item = usize>,
    ) -> Vec<(usize, Error)> {
        if !self.has_messages || schemas.is_empty() {
            return Vec::new();
        }
        self.names.list.truncate(self.first_declared() as usize);
        let mut decoder = Decoder::new(schemas);
        let mut unreadable = Vec::new();
        for row in rows {
            let Body::Protobuf { type_url, bytes } = self.row(row).body() else { continue };
            let first_cell = self.cells.len();
            let erased = self.row(row).tag(ERASED_TAG).map(Redaction::of_tag);
            let was_erased = |name: &str| erased.as_ref().is_some_and(|it| it.covers(name));
            match decoder.cells(type_url, bytes, was_erased) {
                Ok(cells) => {
                    for (field, class, text) in cells {
                        let name = (self.names.len() + field) as u32;
                        let text = self.keep(&text);
                        self.cells.push(Cell { name, class, text, unscaled: Cell::TOO_LONG });
                    }
                }
                Err(error) => unreadable.push((row, error)),
            }
            self.columns.cells[row] = Span::new(first_cell, self.cells.len());
        }
        self.names.list.extend(decoder.fields.iter().map(|field| field.name.clone()));
        self.declarations = decoder.fields;
        unreadable
    }

    /// Forgets all but the first `rows`.
    pub fn truncate(&mut self, rows: usize) {
        for column in self.columns.all() {
            column.truncate(rows);
        }
    }

    /// Keeps only these rows, in this order.
    pub fn select(&mut self, rows: &[usize]) {
        for column in self.columns.all() {
            column.select(rows);
        }
    }

    pub fn set_event_id(&mut self, row: usize, event_id: &str) {
        self.columns.keys[row].id = Key::of_event(self.row(row).entity_type(), event_id);
        self.columns.event_ids[row] = self.keep(event_id);
    }

    #[inline(always)]
    fn push_member(&mut self, name: &str, typed: (Class, Option<i64>), text: &str) {
        // Neighbouring events mostly have the same members in the same order.
        let next = self.cells.last().map_or(0, |last| last.name + 1);
        let name = match self.names.get(next as usize) {
            Some(expected) if expected == name => next,
            _ => self.names.number(name),
        };
        if name as usize == self.classes.len() {
            self.classes.push(Classes::default());
        }
        self.push_cell(name, typed, text);
    }

    #[inline(always)]
    fn push_cell(&mut self, name: u32, (class, unscaled): (Class, Option<i64>), text: &str) {
        self.classes[name as usize].add(class);
        let text = self.keep(text);
        self.cells.push(Cell { name, class, text, unscaled: unscaled.unwrap_or(Cell::TOO_LONG) });
    }

    #[inline(always)]
    fn push_hashed(
        &mut self,
        header: &Header<'_>,
        body: StoredBody,
        payload_hash: u128,
        first_cell: usize,
    ) {
        let content = content_hash(header, payload_hash, &mut self.scratch);
        if !header.tags.is_empty() {
            let tags = self.keep_tags(header.tags.iter().map(|(name, value)| (&**name, &**value)));
            self.columns.tags.push(self.len(), tags);
        }
        self.push_row(header, body, content, first_cell);
    }

    /// Ends a row whose cells and tags have been added already.
    #[inline(always)]
    fn push_row(&mut self, header: &Header<'_>, body: StoredBody, content: u64, first_cell: usize) {
        let (type_number, seed) = self.type_number(header.entity_type);
        let (id, entity) = Key::of_both(seed, header.event_id, header.entity_id);
        let event_id = self.keep(header.event_id);
        let entity_id = self.keep(header.entity_id);
        let event_type = self.keep(header.event_type);
        let source = self.keep(header.source_system);
        let trace = self.keep(header.trace_id);
        let row = self.len();
        let columns = &mut self.columns;
        columns.keys.push(Keys { id, entity, content });
        columns.event_ids.push(event_id);
        columns.entity_ids.push(entity_id);
        columns.micros.push(header.business_time.micros());
        columns.lines.push(header.line);
        columns.cells.push(Span::new(first_cell, self.cells.len()));
        columns.type_numbers.push(row, type_number);
        columns.event_types.push(row, event_type);
        columns.sources.push(row, source);
        columns.traces.push(row, trace);
        columns.nanos.push(row, header.business_time.extra_nanos());
        columns.global_sequences.push(row, header.global_sequence);
        columns.shard_sequences.push(row, header.shard_sequence);
        columns.event_versions.push(row, header.event_version);
        columns.expected_sequences.push(row, header.expected_sequence);
        columns.record_times.push(row, header.record_time);
        columns.derived_ids.push(row, header.has_derived_id);
        columns.repeated_times.push(row, header.has_repeated_time);
        columns.bodies.push(row, body);
    }

    #[inline(always)]
    fn type_number(&mut self, entity_type: &str) -> (u32, u64) {
        if self.entity_types.get(self.last_type.0 as usize).is_none_or(|last| last != entity_type) {
            self.change_type(entity_type);
        }
        self.last_type
    }

    #[inline(never)]
    fn change_type(&mut self, entity_type: &str) {
        self.last_type = (self.entity_types.number(entity_type), xxh3_64(entity_type.as_bytes()));
    }

    #[inline(always)]
    fn keep(&mut self, text: &str) -> Span {
        if text.is_empty() {
            return Span::default();
        }
        // `filled_from` borrows its source for as long as `copied` is set. So a text that lies at
        // those addresses is a piece of the source, and is in the copy already.
        let offset = text.as_ptr().addr().wrapping_sub(self.copied.address);
        if offset < self.copied.length && text.len() <= self.copied.length - offset {
            let start = self.copied.start + offset;
            return Span::new(start, start + text.len());
        }
        let start = self.text.len();
        self.text.push_str(text);
        Span::new(start, self.text.len())
    }

    fn keep_body(&mut self, body: Body<'_>) -> StoredBody {
        match body {
            Body::Empty => StoredBody::Empty,
            Body::Cells => StoredBody::Cells,
            Body::Json(text) => StoredBody::Json(self.keep(text)),
            Body::Protobuf { type_url, bytes } => {
                self.has_messages = true;
                let start = self.bytes.len();
                self.bytes.extend_from_slice(bytes);
                let bytes = Span::new(start, self.bytes.len());
                StoredBody::Protobuf { type_url: self.keep(type_url), bytes }
            }
        }
    }

    fn keep_tags<'a>(&mut self, tags: impl Iterator<Item = (&'a str, &'a str)>) -> Span {
        let first = self.tags.len();
        for (name, value) in tags {
            let tag = (self.keep(name), self.keep(value));
            self.tags.push(tag);
        }
        Span::new(first, self.tags.len())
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
