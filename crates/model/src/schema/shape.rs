//! A shape is the type that a Protobuf field has in SQL.

use std::collections::HashSet;

use prost_reflect::{FieldDescriptor, Kind, MessageDescriptor};
use serde::{Deserialize, Serialize};

use crate::limits;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Shape {
    Bool,
    Whole,
    /// These numbers go up to 2^64, which is beyond `Whole`.
    Unsigned,
    Float,
    /// A message that no SQL type can hold is text too, and is written as JSON.
    Text,
    Time,
    List(Box<Shape>),
    /// A map's keys are text.
    Map(Box<Shape>),
    /// The names are in lower case, as the planner sees all names.
    Struct(Vec<(String, Shape)>),
}

impl Shape {
    pub(super) fn of_field(field: &FieldDescriptor) -> Self {
        let mut walk = Walk { within: vec![field.parent_message().clone()], members: 0 };
        let shape = walk.field(field);
        if walk.members > limits::FIELDS { Self::Text } else { shape }
    }

    /// Says whether values of this shape are stored as text, and typed when they are read.
    pub fn is_typed_on_reading(&self) -> bool {
        matches!(self, Self::Time | Self::List(_) | Self::Map(_) | Self::Struct(_))
    }

    /// Returns the shape that holds the values of both, if there is one.
    pub fn join(&self, other: &Self) -> Option<Self> {
        Some(match (self, other) {
            (Self::List(one), Self::List(other)) => Self::List(Box::new(one.join(other)?)),
            (Self::Map(one), Self::Map(other)) => Self::Map(Box::new(one.join(other)?)),
            (Self::Struct(members), Self::Struct(others)) => {
                let mut members = members.clone();
                for (name, other) in others {
                    match members.iter_mut().find(|(known, _)| known == name) {
                        Some((_, shape)) => *shape = shape.join(other)?,
                        None => members.push((name.clone(), other.clone())),
                    }
                }
                Self::Struct(members)
            }
            _ => return (self == other).then(|| self.clone()),
        })
    }

    pub fn holds(&self, other: &Self) -> bool {
        self.join(other).as_ref() == Some(self)
    }
}

struct Walk {
    /// The walk is inside these messages. A message that contains itself has no finite type.
    within: Vec<MessageDescriptor>,
    members: usize,
}

impl Walk {
    fn field(&mut self, field: &FieldDescriptor) -> Shape {
        self.members += 1;
        match field.kind() {
            Kind::Message(entry) if field.is_map() => {
                Shape::Map(Box::new(self.kind(&entry.map_entry_value_field().kind())))
            }
            kind if field.is_list() => Shape::List(Box::new(self.kind(&kind))),
            kind => self.kind(&kind),
        }
    }

    fn kind(&mut self, kind: &Kind) -> Shape {
        match kind {
            Kind::Bool => Shape::Bool,
            Kind::Float | Kind::Double => Shape::Float,
            Kind::Uint64 | Kind::Fixed64 => Shape::Unsigned,
            Kind::String | Kind::Bytes | Kind::Enum(_) => Shape::Text,
            Kind::Message(message) => self.message(message),
            _ => Shape::Whole,
        }
    }

    fn message(&mut self, message: &MessageDescriptor) -> Shape {
        if let Some(wrapped) = wrapped_field(message) {
            return self.kind(&wrapped.kind());
        } else if message.full_name() == TIMESTAMP {
            return Shape::Time;
        }
        let names: HashSet<String> =
            message.fields().map(|field| field.name().to_lowercase()).collect();
        if super::is_well_known(message)
            || names.is_empty()
            || names.len() < message.fields().len()
            || self.within.contains(message)
            || self.within.len() > limits::STRUCT_DEPTH
            || self.members > limits::FIELDS
        {
            return Shape::Text;
        }
        self.within.push(message.clone());
        let members = message
            .fields()
            .map(|field| (field.name().to_lowercase(), self.field(&field)))
            .collect();
        self.within.pop();
        Shape::Struct(members)
    }
}

pub(super) const TIMESTAMP: &str = "google.protobuf.Timestamp";

/// Returns the one field of a wrapper such as `Int64Value`.
pub(super) fn wrapped_field(message: &MessageDescriptor) -> Option<FieldDescriptor> {
    message
        .get_field(1)
        .filter(|_| message.parent_file().name() == "google/protobuf/wrappers.proto")
}
