//! This module decodes a Protobuf payload into one text for each field. What is nested becomes
//! JSON, with the members of maps in a fixed order.

use std::collections::HashMap;
use std::ops::Range;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use prost_reflect::{
    DynamicMessage, FieldDescriptor, Kind, MapKey, MessageDescriptor, ReflectMessage, Value,
};

use super::shape::{TIMESTAMP, wrapped_field};
use super::{Schemas, Shape};
use crate::type_url::message_name;
use crate::value::{self, Class, Number};
use crate::{BusinessTime, Error, Result, event_json, json};

/// Decodes the payloads of one batch, and numbers the fields of each type that it meets.
pub struct Decoder<'a> {
    schemas: &'a Schemas,
    types: HashMap<String, Option<MessageType>>,
    pub fields: Vec<Declaration>,
}

/// A declaration describes one field of one message type.
pub struct Declaration {
    pub name: String,
    pub shape: Shape,
    /// The fields of that type have these numbers in the decoder.
    pub siblings: Range<u32>,
}

struct MessageType {
    descriptor: MessageDescriptor,
    first_field: usize,
}

impl<'a> Decoder<'a> {
    pub fn new(schemas: &'a Schemas) -> Self {
        Self { schemas, types: HashMap::new(), fields: Vec::new() }
    }

    /// Returns each field that the payload sets, by its number in this decoder. A type that is not
    /// registered gives none.
    pub fn cells(
        &mut self,
        type_url: &str,
        bytes: &[u8],
        was_erased: impl Fn(&str) -> bool,
    ) -> Result<Vec<(usize, Class, String)>> {
        if !self.types.contains_key(type_url) {
            let known =
                self.schemas.message(type_url).map(|descriptor| self.number_fields(descriptor));
            self.types.insert(type_url.to_owned(), known);
        }
        let Some(known) = &self.types[type_url] else { return Ok(Vec::new()) };
        let place = || format!("the payload is no {}", message_name(type_url));
        let message = DynamicMessage::decode(known.descriptor.clone(), bytes)
            .map_err(|error| Error::invalid(error).at(place()))?;
        // An erased field is absent from the bytes, and must not become 0 or empty text.
        let is_erased =
            |field: &FieldDescriptor| was_erased(field.name()) && !message.has_field(field);
        let numbered = (known.first_field..).zip(known.descriptor.fields());
        let cell = |(number, field): (usize, FieldDescriptor)| {
            if is_erased(&field) {
                return Ok((number, Class::Null, String::new()));
            }
            let Written { class, text, .. } =
                write(&message.get_field(&field), &field.kind(), Some(&self.fields[number].shape))
                    .map_err(|error| error.at(field.name()).at(place()))?;
            Ok((number, class, text))
        };
        numbered
            .filter(|(_, field)| is_set(&message, field) || is_erased(field))
            .map(cell)
            .collect()
    }

    fn number_fields(&mut self, descriptor: MessageDescriptor) -> MessageType {
        let first_field = self.fields.len();
        let siblings = first_field as u32..(first_field + descriptor.fields().len()) as u32;
        self.fields.extend(descriptor.fields().map(|field| Declaration {
            name: field.name().to_owned(),
            shape: Shape::of_field(&field),
            siblings: siblings.clone(),
        }));
        MessageType { descriptor, first_field }
    }
}

pub fn to_json(message: &DynamicMessage) -> Result<String> {
    Ok(write_message(message, None)?.text)
}

/// A field without presence cannot be left out: it is 0 or empty.
fn is_set(message: &DynamicMessage, field: &FieldDescriptor) -> bool {
    !field.supports_presence() || message.has_field(field)
}

struct Written {
    class: Class,
    text: String,
    is_json: bool,
}

impl Written {
    fn text(text: impl ToString) -> Self {
        Self { class: Class::Text, text: text.to_string(), is_json: false }
    }

    fn json(class: Class, text: impl ToString) -> Self {
        Self { class, text: text.to_string(), is_json: true }
    }

    /// `digits` has an exponent, and is the shortest that gives the float back.
    fn float(digits: &str) -> Self {
        match (Number::parse(digits), digits) {
            (Some(number), _) => Self::json(value::Value::Number(number).class(), number),
            (None, "inf") => Self::text("Infinity"),
            (None, "-inf") => Self::text("-Infinity"),
            (None, _) => Self::text("NaN"),
        }
    }
}

/// `shape` is `None` inside a value that is JSON text as a whole.
fn write(value: &Value, kind: &Kind, shape: Option<&Shape>) -> Result<Written> {
    let item_shape = match shape {
        Some(Shape::List(item) | Shape::Map(item)) => Some(&**item),
        _ => None,
    };
    Ok(match value {
        Value::Bool(value) => Written::json(Class::Bool, value),
        Value::I32(value) => Written::json(Class::Whole, value),
        Value::I64(value) => Written::json(Class::Whole, value),
        Value::U32(value) => Written::json(Class::Whole, value),
        Value::U64(value) => Written::json(
            if i64::try_from(*value).is_ok() { Class::Whole } else { Class::Decimal { scale: 0 } },
            value,
        ),
        Value::F32(value) => Written::float(&format!("{value:e}")),
        Value::F64(value) => Written::float(&format!("{value:e}")),
        Value::String(text) => Written::text(text),
        Value::Bytes(bytes) => Written::text(BASE64.encode(bytes)),
        Value::EnumNumber(number) => {
            match kind.as_enum().and_then(|values| values.get_value(*number)) {
                Some(value) => Written::text(value.name()),
                None => Written::text(number),
            }
        }
        Value::Message(message) => write_message(message, shape)?,
        Value::List(items) => {
            let items: Result<Vec<String>> =
                items.iter().map(|item| nested(item, kind, item_shape)).collect();
            Written::json(Class::Text, format!("[{}]", items?.join(",")))
        }
        Value::Map(entries) => {
            let kind = kind
                .as_message()
                .map_or(Kind::String, |entry| entry.map_entry_value_field().kind());
            let mut entries: Vec<_> = entries.iter().collect();
            entries.sort_by_key(|(key, _)| *key);
            let entry = |(key, value): (&MapKey, &Value)| {
                Ok((
                    write(&key.clone().into(), &Kind::String, None)?.text,
                    nested(value, &kind, item_shape)?,
                ))
            };
            object(entries.into_iter().map(entry))?
        }
    })
}

/// Writes a value that stands inside JSON.
fn nested(value: &Value, kind: &Kind, shape: Option<&Shape>) -> Result<String> {
    let Written { text, is_json, .. } = write(value, kind, shape)?;
    Ok(if is_json && shape != Some(&Shape::Text) { text } else { json::string(&text) })
}

fn object(members: impl Iterator<Item = Result<(String, String)>>) -> Result<Written> {
    Ok(Written::json(Class::Text, json::object(members.collect::<Result<Vec<_>>>()?)))
}

fn write_message(message: &DynamicMessage, shape: Option<&Shape>) -> Result<Written> {
    let descriptor = message.descriptor();
    if let Some(field) = wrapped_field(&descriptor) {
        return write(&message.get_field(&field), &field.kind(), shape);
    }
    match descriptor.full_name() {
        TIMESTAMP => {
            let time: prost_types::Timestamp = message.transcode_to().map_err(Error::invalid)?;
            BusinessTime::from_unix(time.seconds, time.nanos as u32).map(Written::text)
        }
        "google.protobuf.Any" => {
            let any: prost_types::Any = message.transcode_to().map_err(Error::invalid)?;
            Ok(Written::json(Class::Text, event_json::protobuf_payload(&any.type_url, &any.value)))
        }
        _ if super::is_well_known(&descriptor) => {
            match serde_json::to_value(message).map_err(Error::invalid)? {
                serde_json::Value::String(text) => Ok(Written::text(text)),
                mut value => {
                    value.sort_all_objects();
                    Ok(Written::json(Class::Text, value))
                }
            }
        }
        _ => {
            let member = |(index, field): (usize, FieldDescriptor)| {
                let (name, shape) = match shape {
                    Some(Shape::Struct(members)) => {
                        (members[index].0.as_str(), Some(&members[index].1))
                    }
                    _ => (field.name(), None),
                };
                let value = nested(&message.get_field(&field), &field.kind(), shape);
                Ok((name.to_owned(), value.map_err(|error| error.at(field.name()))?))
            };
            let fields = descriptor.fields().enumerate();
            object(fields.filter(|(_, field)| is_set(message, field)).map(member))
        }
    }
}
