//! A schema may only add to what is registered, as stored events are read with the newest one.

use prost_reflect::{EnumDescriptor, FieldDescriptor, Kind, MessageDescriptor};

use super::{Schema, Schemas, Shape};
use crate::{Error, Result};

impl Schemas {
    /// Refuses a schema that would change what a stored event says. Returns whether it adds anything.
    pub fn admit(&self, schema: &Schema) -> Result<bool> {
        let mut adds = false;
        for new in schema.messages() {
            let Some(old) = self.message(new.full_name()) else {
                adds = true;
                continue;
            };
            old.fields().try_for_each(|field| check_field(&field, &new))?;
            let shapes = |message: &MessageDescriptor| -> Vec<Shape> {
                message.fields().map(|field| Shape::of_field(&field)).collect()
            };
            adds |=
                old.descriptor_proto() != new.descriptor_proto() || shapes(&old) != shapes(&new);
        }
        for new in schema.pool().all_enums() {
            let known =
                self.0.iter().filter_map(|(_, old)| old.pool().get_enum_by_name(new.full_name()));
            for old in known {
                check_enum(&old, &new)?;
                adds |= old.values().len() != new.values().len() && self.still_uses(&old, schema);
            }
        }
        Ok(adds)
    }

    /// Whether one of the schema's messages is decoded with this copy of an enum.
    fn still_uses(&self, old: &EnumDescriptor, schema: &Schema) -> bool {
        let mut current = schema.messages().filter_map(|new| self.message(new.full_name()));
        current.any(|message| message.parent_pool() == old.parent_pool())
    }
}

fn refusal(what: &str, change: String) -> Error {
    Error::invalid(format!(
        "{what} {change}. A schema may only add fields, messages and enum values"
    ))
}

fn check_field(old: &FieldDescriptor, message: &MessageDescriptor) -> Result<()> {
    let refuse = |change: String| Err(refusal(&format!("the field {}", old.full_name()), change));
    let Some(new) = message.get_field(old.number()) else {
        return refuse(match message.get_field_by_name(old.name()) {
            Some(moved) => format!("would move from number {} to {}", old.number(), moved.number()),
            None => {
                "would be removed, and stored events have it. Mark it deprecated instead".to_owned()
            }
        });
    };
    let widens = matches!(
        (old.kind(), new.kind()),
        (Kind::Int32, Kind::Int64) | (Kind::Sint32, Kind::Sint64)
    ) && label(old) == label(&new);
    if old.name() != new.name() {
        refuse(format!("would be renamed to {}", new.name()))
    } else if type_name(old) != type_name(&new) && !widens {
        refuse(format!("would change from {} to {}", type_name(old), type_name(&new)))
    } else {
        Ok(())
    }
}

fn label(field: &FieldDescriptor) -> &'static str {
    if field.is_list() {
        "repeated "
    } else if field.supports_presence() && field.kind().as_message().is_none() {
        "optional "
    } else {
        ""
    }
}

fn type_name(field: &FieldDescriptor) -> String {
    match field.kind() {
        Kind::Message(entry) if field.is_map() => {
            format!(
                "map<{:?}, {:?}>",
                entry.map_entry_key_field().kind(),
                entry.map_entry_value_field().kind()
            )
        }
        kind => format!("{}{kind:?}", label(field)),
    }
}

fn check_enum(old: &EnumDescriptor, new: &EnumDescriptor) -> Result<()> {
    let name_in = |values: &EnumDescriptor, number| {
        values.get_value(number).map(|value| value.name().to_owned())
    };
    match old.values().find(|value| name_in(old, value.number()) != name_in(new, value.number())) {
        Some(value) => Err(refusal(
            &format!("the value {} of {}", value.name(), old.full_name()),
            "would be removed, renamed or renumbered".to_owned(),
        )),
        None => Ok(()),
    }
}
