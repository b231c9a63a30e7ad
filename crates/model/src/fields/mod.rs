//! An entity type's fields are the members of its payloads. They grow to hold what arrives.
//!
//! A field's values lie in one or more *parts*: archive columns that never change type or name.
//! `amount` may begin as a `long`, gain a decimal part when `12.5` arrives, and gain the overflow
//! part `amount__text` for `"n/a"`. A value always goes to the first part that holds it exactly, so
//! it lands in the same place under every later definition.

mod evolution;

use serde::{Deserialize, Serialize};

use crate::batch::EventBatch;
use crate::redaction::Redaction;
use crate::schema::Shape;
use crate::value::{Class, FRACTION_DIGITS, USUAL_SCALE};
use crate::{Error, Result, names};

/// Reprise has these columns of its own, in one table or another. A field of such a name is shown
/// as `payload_<name>`.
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

/// A field's kind is the type that SQL sees.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    /// No event has given the field a value yet.
    Unknown,
    Bool,
    Whole,
    Decimal {
        scale: u8,
    },
    Float,
    Text,
}

/// A part's storage is the type of its column in the archive.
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

    /// Returns the kind that holds this one's values and one of `class`, if widening loses nothing.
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
    /// This is the column's field id in Iceberg.
    pub id: i32,
    pub column: String,
    pub storage: Storage,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Field {
    /// The payload spells the field so.
    pub name: String,
    /// SQL spells the field so. A column's name is unique in any letter case.
    pub column: String,
    pub kind: Kind,
    pub parts: Vec<Part>,
    /// This part holds, as text, the values that fit no other.
    pub overflow: Option<Part>,
    /// SQL sees this type instead of text. Only Protobuf values of this shape fit the field.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shape: Option<Shape>,
    /// Events may have the field from this position on. Before it, a member of this name belongs to
    /// the older field whose name differs only in letter case.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub since: Option<i64>,
}

impl Field {
    /// Returns the field's parts and its overflow.
    pub fn all_parts(&self) -> impl Iterator<Item = &Part> {
        self.parts.iter().chain(&self.overflow)
    }

    /// Says in words what the field holds.
    pub fn noun(&self) -> &'static str {
        if self.shape.is_some() { "a Protobuf type" } else { self.kind.noun() }
    }

    /// Says whether a value of this class can be stored without becoming a misfit.
    pub fn can_hold(&self, class: Class) -> bool {
        self.kind.widened(class).is_some()
    }

    /// Says whether the field takes values of the shape that a schema gives. A field without a
    /// shape takes any.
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
    /// Replaces the field at `index`, or adds one if `index` is the next.
    pub(crate) fn set(&mut self, index: usize, field: Field) {
        match self.0.get_mut(index) {
            Some(old) => *old = field,
            None => self.0.push(field),
        }
    }

    /// Returns the same fields for a log in which the events after `after` have moved by `shift`.
    pub fn shifted(&self, after: i64, shift: i64) -> Self {
        let mut shifted = self.clone();
        for since in shifted.0.iter_mut().filter_map(|field| field.since.as_mut()) {
            if *since > after {
                *since += shift;
            }
        }
        shifted
    }

    /// Returns the fields that are left when some are hidden. Their numbers are no longer the
    /// stored ones.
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

    /// Returns every archive column, in the order in which they were added.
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

    /// Returns the first position after this one from which [`Self::resolve`] may answer otherwise.
    pub fn next_split(&self, position: i64) -> Option<i64> {
        self.iter().filter_map(|field| field.since).filter(|since| *since > position).min()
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
