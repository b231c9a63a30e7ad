//! A gRPC body is a series of Protobuf messages, which are read here without a schema. They carry
//! no names, so a field is named by its number.

use std::borrow::Cow;
use std::collections::BTreeMap;

use prost::encoding::{WireType, decode_key, decode_varint, encode_key, encode_varint};
use reprise_model::limits;

use super::body::{as_text, read_within_limit, text_or_hash};
use super::edit::{self, Edit};
use super::{Document, Step};

/// A nested message starts with a tag and a length. Both can be printable bytes only if the length
/// is at least this.
const LEAST_PRINTABLE_LENGTH: usize = 32;

enum Value<'a> {
    Number(u64),
    Fixed(&'a [u8]),
    Bytes(&'a [u8]),
}

type Fields<'a> = Vec<(u32, Value<'a>)>;

pub fn is_named_by(content_type: Option<&str>) -> bool {
    let name = content_type.unwrap_or_default().to_ascii_lowercase();
    name == "application/grpc" || name.starts_with("application/grpc+proto")
}

pub fn framed(message: &[u8]) -> Vec<u8> {
    [&[0][..], &(message.len() as u32).to_be_bytes(), message].concat()
}

/// Splits a body into its messages. Returns `None` if it is not gRPC's, ends within a message, or
/// is compressed with anything but gzip.
pub fn messages<'a>(mut body: &'a [u8], content_type: Option<&str>) -> Option<Vec<Cow<'a, [u8]>>> {
    let mut messages = Vec::new();
    let mut bytes = 0;
    if !is_named_by(content_type) {
        return None;
    }
    while !body.is_empty() {
        let (&[is_compressed, length @ ..], rest) = body.split_first_chunk::<5>()?;
        let message;
        (message, body) = rest.split_at_checked(u32::from_be_bytes(length) as usize)?;
        let message: Cow<'_, [u8]> = match is_compressed {
            0 => message.into(),
            _ => read_within_limit(flate2::read::GzDecoder::new(message))?.into(),
        };
        bytes += message.len();
        if bytes > limits::CALL_BYTES {
            return None;
        }
        messages.push(message);
    }
    Some(messages)
}

fn fields(mut bytes: &[u8]) -> Option<Fields<'_>> {
    let mut fields = Vec::new();
    while !bytes.is_empty() {
        let (number, wire_type) = decode_key(&mut bytes).ok()?;
        let value = match wire_type {
            WireType::Varint => Value::Number(decode_varint(&mut bytes).ok()?),
            WireType::ThirtyTwoBit => Value::Fixed(bytes.split_off(..4)?),
            WireType::SixtyFourBit => Value::Fixed(bytes.split_off(..8)?),
            WireType::LengthDelimited => {
                let length = decode_varint(&mut bytes).ok()? as usize;
                Value::Bytes(bytes.split_off(..length)?)
            }
            WireType::StartGroup | WireType::EndGroup => return None,
        };
        fields.push((number, value));
    }
    Some(fields)
}

/// Reads bytes as a nested message if they look like one. Without a schema, nothing else tells a
/// message from a text.
fn nested(bytes: &[u8], depth: usize) -> Option<Fields<'_>> {
    let fields = fields(bytes).filter(|_| depth < limits::JSON_DEPTH)?;
    let is_long = |field: &(u32, Value<'_>)| matches!(field.1, Value::Bytes(inner) if inner.len() >= LEAST_PRINTABLE_LENGTH);
    let has_controls = bytes.iter().any(u8::is_ascii_control);
    (has_controls || fields.first().is_some_and(is_long)).then_some(fields)
}

/// Says which of a message's values an edit is given.
#[derive(Clone, Copy, PartialEq)]
pub enum Reach {
    Texts,
    TextsAndNumbers,
}

pub fn edit(messages: &[Cow<'_, [u8]>], reach: Reach, edit: &mut Edit<'_>) -> Option<Vec<u8>> {
    let mut body = Vec::new();
    let mut is_changed = false;
    for message in messages {
        let new = fields(message).and_then(|fields| edit_fields(&fields, &[], reach, edit));
        is_changed |= new.is_some();
        body.extend(framed(new.as_deref().unwrap_or(message)));
    }
    is_changed.then_some(body)
}

fn edit_fields(
    fields: &Fields<'_>,
    path: &[Step],
    reach: Reach,
    edit: &mut Edit<'_>,
) -> Option<Vec<u8>> {
    let mut message = Vec::new();
    let mut is_changed = false;
    for (number, value) in fields {
        let path = [path, &[Step::Name(number.to_string())]].concat();
        match *value {
            Value::Number(old) => {
                let new = match reach {
                    Reach::TextsAndNumbers => edit(&path, &old.to_string()),
                    Reach::Texts => None,
                };
                // A new value that is not a number, such as `[redacted]`, can only become the
                // default.
                let new = new.map(|new| new.parse().unwrap_or(0));
                is_changed |= new.is_some();
                encode_key(*number, WireType::Varint, &mut message);
                encode_varint(new.unwrap_or(old), &mut message);
            }
            Value::Fixed(bytes) => {
                let is_short = bytes.len() == 4;
                let wire_type =
                    if is_short { WireType::ThirtyTwoBit } else { WireType::SixtyFourBit };
                encode_key(*number, wire_type, &mut message);
                message.extend(bytes);
            }
            Value::Bytes(old) => {
                let new = match nested(old, path.len()) {
                    Some(inner) => edit_fields(&inner, &path, reach, edit),
                    None => {
                        as_text(old).and_then(|it| edit::scalar(&path, it, edit)).map(Vec::from)
                    }
                };
                is_changed |= new.is_some();
                let bytes = new.as_deref().unwrap_or(old);
                encode_key(*number, WireType::LengthDelimited, &mut message);
                encode_varint(bytes.len() as u64, &mut message);
                message.extend(bytes);
            }
        }
    }
    is_changed.then_some(message)
}

/// Returns the messages as a document that is a list of them.
pub fn document(messages: &[Cow<'_, [u8]>]) -> Document {
    let each = messages.iter().map(|message| of_bytes(message, fields(message), 0));
    Document::List(each.collect())
}

fn of_bytes(bytes: &[u8], fields: Option<Fields<'_>>, depth: usize) -> Document {
    let Some(fields) = fields else { return Document::of_text(&text_or_hash(bytes)) };
    let mut members: BTreeMap<String, Vec<Document>> = BTreeMap::new();
    for (number, value) in fields {
        members.entry(number.to_string()).or_default().push(match value {
            Value::Number(number) => Document::Value(number.to_string()),
            Value::Fixed(bytes) => {
                let digits: String = bytes.iter().rev().map(|byte| format!("{byte:02x}")).collect();
                Document::of_text(&format!("0x{digits}"))
            }
            Value::Bytes(bytes) => of_bytes(bytes, nested(bytes, depth + 1), depth + 1),
        });
    }
    Document::of_members(members)
}
