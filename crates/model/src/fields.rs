//! The payload fields of an entity type, and how they grow to hold what arrives.
//!
//! A field's values lie in one or more *parts*: archive columns that never change type or name.
//! `amount` may begin as a `long`, gain a decimal part when `12.5` arrives, and gain the overflow
//! part `amount__text` for `"n/a"`. A value always goes to the first part that holds it exactly, so
//! it lands in the same place under every later definition.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};

use crate::batch::{Cell, EventBatch, Row};
use crate::redaction::Redaction;
use crate::schema::Shape;
use crate::value::{Class, Classes, FRACTION_DIGITS, Number, USUAL_SCALE};
use crate::{Error, Result, limits, names};

/// Columns of Reprise's own, in any table. A field of such a name is shown as `payload_<name>`.
pub const RESERVED_COLUMNS: [&str; 29] = [
    "position",
    "_version",
    "record_time",
    "_supersedes",
    "event_id",
    "business_time",
    "global_sequence",
    "shard_sequence",
    "source_system",
    "event_version",
    "trace_id",
    "entity_type",
    "entity_id",
    "tags",
    "event_type",
    "payload",
    "_business_nanos",
    "_flags",
    "_void",
    "_cleared",
    "_original_position",
    "_payload_type",
    "_payload_bytes",
    "event_count",
    "first_business_time",
    "_change_type",
    "_from_state",
    "_to_state",
    "_timeline",
];

/// Lower Iceberg field ids are for the header's columns.
const FIRST_PART_ID: i32 = 101;

/// The type that SQL sees.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    /// No event has given it a value yet.
    Unknown,
    Bool,
    Whole,
    Decimal {
        scale: u8,
    },
    Float,
    Text,
}

/// The type of an archive column.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Storage {
    Bool,
    Long,
    Decimal { scale: u8 },
    Double,
    Text,
}

impl Kind {
    fn storage(self) -> Option<Storage> {
        Some(match self {
            Self::Unknown => return None,
            Self::Bool => Storage::Bool,
            Self::Whole => Storage::Long,
            Self::Decimal { scale } => Storage::Decimal {
                scale: if scale <= USUAL_SCALE { USUAL_SCALE } else { FRACTION_DIGITS },
            },
            Self::Float => Storage::Double,
            Self::Text => Storage::Text,
        })
    }

    pub fn is_number(self) -> bool {
        matches!(self, Self::Whole | Self::Decimal { .. } | Self::Float)
    }

    /// The kind that holds this one's values and one of `class`, if widening loses nothing.
    fn widened(self, class: Class) -> Option<Self> {
        Some(match (self, class) {
            (kind, Class::Null) | (kind @ Self::Text, _) => kind,
            (Self::Unknown | Self::Bool, Class::Bool) => Self::Bool,
            (Self::Unknown | Self::Whole, Class::Whole) => Self::Whole,
            (Self::Unknown | Self::Whole, Class::Decimal { scale }) => Self::Decimal { scale },
            (Self::Decimal { scale }, Class::Whole) => Self::Decimal { scale },
            (Self::Decimal { scale }, Class::Decimal { scale: other }) => {
                Self::Decimal { scale: scale.max(other) }
            }
            (Self::Unknown, Class::Float) => Self::Float,
            (Self::Float, Class::Whole | Class::Decimal { .. } | Class::Float) => Self::Float,
            (Self::Unknown, Class::Text) => Self::Text,
            _ => return None,
        })
    }

    fn noun(self) -> &'static str {
        match self {
            Self::Bool => "true or false",
            Self::Whole | Self::Decimal { .. } | Self::Float => "numbers",
            Self::Unknown | Self::Text => "text",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Part {
    /// The Iceberg field id.
    pub id: i32,
    pub column: String,
    pub storage: Storage,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Field {
    /// As the payload spells it.
    pub name: String,
    /// As SQL spells it: unique in any letter case.
    pub column: String,
    pub kind: Kind,
    pub parts: Vec<Part>,
    /// Holds, as text, the values that fit no part.
    pub overflow: Option<Part>,
    /// The type that SQL sees instead of text. Only Protobuf values of this shape fit the field.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shape: Option<Shape>,
    /// The position of the first event that may have it. Before that, a member of this name
    /// belongs to the older field whose name differs only in letter case.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub since: Option<i64>,
}

impl Field {
    /// Its parts and its overflow.
    pub fn all_parts(&self) -> impl Iterator<Item = &Part> {
        self.parts.iter().chain(&self.overflow)
    }

    /// Says in words what it holds.
    pub fn noun(&self) -> &'static str {
        if self.shape.is_some() { "a Protobuf type" } else { self.kind.noun() }
    }

    /// Whether a value of this class can be stored without becoming a misfit.
    pub fn can_hold(&self, class: Class) -> bool {
        self.kind.widened(class).is_some()
    }

    /// Whether its parts are for values that a schema gives this shape, or gives none.
    pub fn takes(&self, given: Option<&Shape>) -> bool {
        self.shape.as_ref().is_none_or(|shape| given.is_some_and(|given| shape.holds(given)))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fields(Vec<Field>);

impl std::ops::Deref for Fields {
    type Target = [Field];

    fn deref(&self) -> &[Field] {
        &self.0
    }
}

impl Fields {
    /// Puts a field in its place, which is an old one's or the next.
    pub(crate) fn set(&mut self, index: usize, field: Field) {
        match self.0.get_mut(index) {
            Some(old) => *old = field,
            None => self.0.push(field),
        }
    }

    /// The same fields, for events after a position that have moved by `shift`.
    pub fn shifted(&self, after: i64, shift: i64) -> Self {
        let mut shifted = self.clone();
        let starts = shifted.0.iter_mut().filter_map(|field| field.since.as_mut());
        starts.filter(|since| **since > after).for_each(|since| *since += shift);
        shifted
    }

    /// The fields that are left when some are hidden. Their numbers are no longer the stored ones.
    pub fn without(&self, hidden: &Redaction) -> Self {
        Self(self.iter().filter(|field| !hidden.covers(&field.name)).cloned().collect())
    }

    /// Finds a field as [`Self::by_column`] does, or else says which there are.
    pub fn named(&self, column: &str) -> Result<&Field> {
        self.by_column(column).map(|index| &self[index]).ok_or_else(|| {
            let columns = self.iter().map(|field| field.column.as_str());
            Error::invalid(format!(
                "there is no field {}. {}",
                names::quote(column),
                names::alternatives(column, "fields", columns)
            ))
        })
    }

    /// Every archive column, in the order they were added.
    pub fn parts(&self) -> Vec<&Part> {
        let mut parts: Vec<&Part> = self.all_parts().collect();
        parts.sort_by_key(|part| part.id);
        parts
    }

    /// Finds a field by the name that SQL has for it.
    pub fn by_column(&self, column: &str) -> Option<usize> {
        names::find(column, self.iter().map(|field| field.column.as_str()))
    }

    /// Finds the field for one of a batch's names, in the event at `position`. Only a Protobuf
    /// schema's names must match in letter case.
    pub fn resolve(&self, batch: &EventBatch, name: u32, position: i64) -> Option<usize> {
        self.resolve_exactly(batch, name, position).or_else(|| {
            let wanted = &batch.names()[name as usize];
            let alike = self.iter().position(|field| names::are_alike(&field.name, wanted));
            alike.filter(|_| batch.shape(name).is_none())
        })
    }

    fn resolve_exactly(&self, batch: &EventBatch, name: u32, position: i64) -> Option<usize> {
        let wanted = &batch.names()[name as usize];
        let is_declared = batch.shape(name).is_some();
        let is_it =
            |field: &Field| field.name == *wanted && (is_declared || field.since <= Some(position));
        // A batch mostly has the fields in their own order.
        if self.get(name as usize).is_some_and(is_it) {
            return Some(name as usize);
        }
        self.iter().position(is_it)
    }

    /// The first position after this one from which [`Self::resolve`] may answer otherwise.
    pub fn next_split(&self, position: i64) -> Option<i64> {
        self.iter().filter_map(|field| field.since).filter(|since| *since > position).min()
    }

    /// The fields that hold these and the values of `rows`, if they differ from these. The rows
    /// are to be stored from `position` on.
    pub fn grown<'a>(
        &self,
        batch: &'a EventBatch,
        rows: impl Iterator<Item = Row<'a>> + Clone,
        position: i64,
        warnings: &mut Vec<String>,
    ) -> Result<Option<Self>> {
        if self.hold_all(batch, position) {
            return Ok(None);
        }
        let mut growth = Growth {
            batch,
            position,
            fields: std::borrow::Cow::Borrowed(self),
            is_twin: twins(batch, rows.clone()),
            resolved: vec![None; batch.names().len()],
            is_misfit: vec![false; batch.names().len()],
            warnings,
        };
        for name in 0..batch.declared_names() as u32 {
            growth.field_for(name)?;
        }
        let cells = || rows.clone().flat_map(|row| row.cells().iter().map(move |cell| (row, cell)));
        let mut last_type = 0..0;
        let mut by_name = None;
        for (row, cell) in cells() {
            // A message's fields become columns together, also those that it leaves out.
            if !last_type.contains(&cell.name)
                && let Some(names) = batch.names_of_message(cell.name)
            {
                last_type = names.clone();
                names.into_iter().try_for_each(|name| growth.field_for(name).map(drop))?;
            }
            let index = growth.field_for(cell.name)?;
            if growth.fields[index].kind == Kind::Unknown && cell.class != Class::Null {
                let by_name = by_name.get_or_insert_with(|| {
                    let mut by_name = vec![Vec::new(); batch.names().len()];
                    cells().for_each(|(row, cell)| by_name[cell.name as usize].push((row, cell)));
                    by_name
                });
                growth.choose_kind(index, by_name[cell.name as usize].iter().copied());
            }
            growth.admit(index, row, cell);
        }
        Ok(match growth.fields {
            std::borrow::Cow::Borrowed(_) => None,
            std::borrow::Cow::Owned(fields) => Some(fields),
        })
    }

    /// Whether it is plain, without a look at any cell, that a batch changes nothing.
    fn hold_all(&self, batch: &EventBatch, position: i64) -> bool {
        let holds = |(name, classes): (u32, &Classes)| {
            let found = match batch.has_columns() {
                true => self.resolve(batch, name, position),
                false => self.resolve_exactly(batch, name, position),
            };
            let Some(field) = found.map(|index| &self[index]) else {
                return name as usize >= batch.declared_names() && classes.iter().next().is_none();
            };
            field.shape.is_none()
                && field.kind != Kind::Float
                && classes.iter().all(|class| field.kind.widened(class) == Some(field.kind))
        };
        batch.classes().is_some_and(|classes| (0..).zip(classes).all(holds))
    }

    fn all_parts(&self) -> impl Iterator<Item = &Part> {
        self.iter().flat_map(Field::all_parts)
    }

    fn unused_column(&self, wanted: &str) -> String {
        let is_taken = |column: &str| {
            let mut columns =
                self.iter().map(|field| &field.column).chain(self.all_parts().map(|it| &it.column));
            columns.any(|taken| names::are_alike(taken, column))
        };
        let mut column = wanted.to_owned();
        let mut number = 1;
        while is_taken(&column) {
            number += 1;
            column = format!("{wanted}_{number}");
        }
        column
    }

    /// Names the column for the misfits of a field that has none yet.
    pub(crate) fn new_text_column(&self, index: usize) -> String {
        self.unused_column(&format!("{}__text", self[index].column))
    }

    fn new_part(&self, column: String, storage: Storage) -> Part {
        let id = self.all_parts().map(|part| part.id + 1).max().unwrap_or(FIRST_PART_ID);
        Part { id, column, storage }
    }

    fn set_kind(&mut self, index: usize, kind: Kind) {
        self.0[index].kind = kind;
        let field = &self[index];
        let Some(storage) = kind
            .storage()
            .filter(|storage| field.parts.iter().all(|part| part.storage != *storage))
        else {
            return;
        };
        let column = match storage {
            _ if field.parts.is_empty() => field.column.clone(),
            Storage::Decimal { scale: USUAL_SCALE } => {
                self.unused_column(&format!("{}__decimal", field.column))
            }
            _ => self.unused_column(&format!("{}__decimal{FRACTION_DIGITS}", field.column)),
        };
        let part = self.new_part(column, storage);
        self.0[index].parts.push(part);
    }
}

/// For each of a batch's names, whether one row has it in two letter cases.
fn twins<'a>(batch: &EventBatch, rows: impl Iterator<Item = Row<'a>>) -> Vec<bool> {
    let mut groups = HashMap::new();
    let names = (0..).zip(batch.names());
    let group_of: Vec<usize> =
        names.map(|(name, text)| *groups.entry(text.to_lowercase()).or_insert(name)).collect();
    let mut is_twin = vec![false; group_of.len()];
    if groups.len() == group_of.len() {
        return is_twin;
    }
    let mut last_seen = vec![None; group_of.len()];
    for (number, row) in rows.enumerate() {
        for name in row.cells().iter().map(|cell| cell.name as usize) {
            let before = last_seen[group_of[name]].replace((number, name));
            if let Some((_, other)) = before.filter(|(row, other)| *row == number && *other != name)
            {
                is_twin[name] = true;
                is_twin[other] = true;
            }
        }
    }
    is_twin
}

struct Growth<'a> {
    batch: &'a EventBatch,
    position: i64,
    /// For each of the batch's names, whether it needs a field of exactly that name.
    is_twin: Vec<bool>,
    fields: std::borrow::Cow<'a, Fields>,
    resolved: Vec<Option<usize>>,
    /// For each of the batch's names, whether its field has another shape.
    is_misfit: Vec<bool>,
    warnings: &'a mut Vec<String>,
}

impl Growth<'_> {
    #[inline]
    fn field_for(&mut self, name: u32) -> Result<usize> {
        self.resolved[name as usize].map_or_else(|| self.resolve(name), Ok)
    }

    #[cold]
    fn resolve(&mut self, name: u32) -> Result<usize> {
        let found = match self.is_twin[name as usize] {
            true => self.fields.resolve_exactly(self.batch, name, self.position),
            false => self.fields.resolve(self.batch, name, self.position),
        };
        let index = match found {
            Some(index) => index,
            None => self.add_field(&self.batch.names()[name as usize])?,
        };
        self.resolved[name as usize] = Some(index);
        if let Some(shape) = self.batch.shape(name) {
            self.declare(index, shape);
        }
        self.is_misfit[name as usize] = !self.fields[index].takes(self.batch.shape(name));
        Ok(index)
    }

    /// A schema types a new field before its values can, and adds members to a struct.
    fn declare(&mut self, index: usize, shape: &Shape) {
        let field = &self.fields[index];
        if field.kind == Kind::Unknown {
            let kind = match shape {
                Shape::Bool => Kind::Bool,
                Shape::Whole => Kind::Whole,
                Shape::Unsigned => Kind::Decimal { scale: 0 },
                Shape::Float => Kind::Float,
                _ => Kind::Text,
            };
            self.fields.to_mut().set_kind(index, kind);
            self.fields.to_mut().0[index].shape =
                shape.is_typed_on_reading().then(|| shape.clone());
        } else if let Some(known) = &field.shape
            && let Some(joined) = known.join(shape).filter(|joined| joined != known)
        {
            self.fields.to_mut().0[index].shape = Some(joined);
        }
    }

    fn add_field(&mut self, name: &str) -> Result<usize> {
        if self.fields.len() == limits::FIELDS {
            return Err(Error::invalid(format!(
                "the field {} is one more than the {} that an entity type may have",
                names::quote(name),
                limits::FIELDS
            )));
        }
        let is_reserved =
            name.is_empty() || RESERVED_COLUMNS.contains(&name.to_lowercase().as_str());
        let column = self.fields.unused_column(&if is_reserved {
            format!("payload_{name}")
        } else {
            name.to_owned()
        });
        let has_twin = self.fields.iter().any(|field| names::are_alike(&field.name, name));
        let field = Field {
            since: has_twin.then_some(self.position),
            name: name.to_owned(),
            column,
            kind: Kind::Unknown,
            parts: Vec::new(),
            overflow: None,
            shape: None,
        };
        self.fields.to_mut().0.push(field);
        Ok(self.fields.len() - 1)
    }

    /// Gives a field its first type, from all its values in the batch.
    fn choose_kind<'a>(&mut self, index: usize, cells: impl Iterator<Item = (Row<'a>, &'a Cell)>) {
        let mut kind = Kind::Unknown;
        let mut numbers = 0;
        let mut texts = 0;
        let mut first_text = None;
        for (row, cell) in cells {
            kind = match kind.widened(cell.class) {
                Some(wider) => wider,
                None if kind.is_number() && cell.class == Class::Float => Kind::Float,
                // In a file without types, one code among numbers shows that they are all codes.
                None if self.batch.has_columns() => Kind::Text,
                None => kind,
            };
            if cell.class == Class::Text {
                texts += 1;
                first_text.get_or_insert((row.line(), self.batch.text(cell.text)));
            } else {
                numbers += usize::from(cell.class != Class::Bool);
            }
        }
        if let Some((line, text)) = first_text.filter(|_| self.batch.has_columns()) {
            let advice = if numbers > 0 && is_word_for_nothing(text) {
                Some(format!(". If that means no value, import with --null {}", names::quote(text)))
            } else {
                (numbers > texts || is_formatted_number(text)).then(String::new)
            };
            self.warnings.extend(advice.map(|advice| {
                let column = names::quote(&self.fields[index].column);
                format!(
                    "the field {column} is text, not numbers, as line {line} has {}{advice}",
                    names::quote(text)
                )
            }));
        }
        self.fields.to_mut().set_kind(index, kind);
    }

    fn admit(&mut self, index: usize, row: Row<'_>, cell: &Cell) {
        let field = &self.fields[index];
        let is_exact = |kind: &Kind| {
            *kind != Kind::Float
                || cell.class == Class::Null
                || Number::parse(self.batch.text(cell.text).trim_ascii())
                    .is_some_and(|number| number.to_float().is_some())
        };
        let is_misfit = self.is_misfit[cell.name as usize] && cell.class != Class::Null;
        match field.kind.widened(cell.class).filter(|kind| !is_misfit && is_exact(kind)) {
            Some(kind) if kind == field.kind => {}
            Some(kind) => self.fields.to_mut().set_kind(index, kind),
            None => self.overflow(index, row, cell),
        }
    }

    fn overflow(&mut self, index: usize, row: Row<'_>, cell: &Cell) {
        if self.fields[index].overflow.is_none() {
            let column = self.fields.new_text_column(index);
            self.fields.to_mut().0[index].overflow =
                Some(self.fields.new_part(column, Storage::Text));
        }
        let field = &self.fields[index];
        let subject = format!("the field {} holds {}", names::quote(&field.column), field.noun());
        if let Some(part) = field
            .overflow
            .as_ref()
            .filter(|_| !self.warnings.iter().any(|given| given.starts_with(&subject)))
        {
            self.warnings.push(format!(
                "{subject}, so values that do not fit are in {}. The first is {}, of event {}",
                names::quote(&part.column),
                names::quote(self.batch.text(cell.text)),
                names::quote(row.event_id()),
            ));
        }
    }
}

fn is_word_for_nothing(text: &str) -> bool {
    ["na", "n/a", "#n/a", "nan", "null", "none", "-", "\\n", ""]
        .contains(&text.trim().to_lowercase().as_str())
}

/// Such as `12,50`, `1,200.00`, `$5` or `(3.10)`.
fn is_formatted_number(text: &str) -> bool {
    const MARKS: &str = ",'$€£¥%()−\u{a0}\u{202f}";
    text.contains(|character: char| character.is_ascii_digit())
        && text.contains(|character| MARKS.contains(character))
        && text.chars().all(|character| {
            character.is_ascii_digit() || MARKS.contains(character) || ".-+ ".contains(character)
        })
}
