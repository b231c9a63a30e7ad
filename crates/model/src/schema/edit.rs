//! Single values can be changed or cleared in a payload of a registered type. The payload is
//! decoded, edited and encoded again.

use prost::Message;
use prost_reflect::{DynamicMessage, MapKey, ReflectMessage, Value};

use super::Schemas;
use crate::type_url::message_name;
use crate::{Error, Result};

/// An edit gets each text and number with the names of the fields that lead to it, and may return
/// another.
type Edit<'a> = dyn FnMut(&[String], &str) -> Option<String> + 'a;

impl Schemas {
    fn decode(&self, type_url: &str, bytes: &[u8]) -> Result<DynamicMessage> {
        let name = message_name(type_url);
        let descriptor = self.message(type_url).ok_or_else(|| {
            Error::invalid(format!(
                "the payload's type {name} is not registered. See `reprise schema add`"
            ))
        })?;
        DynamicMessage::decode(descriptor, bytes)
            .map_err(|error| Error::invalid(error).at(format!("the payload is no {name}")))
    }

    /// Gives the payload without the fields whose names `is_cleared` accepts.
    pub fn clear_fields(
        &self,
        type_url: &str,
        bytes: &[u8],
        is_cleared: impl Fn(&str) -> bool,
    ) -> Result<Vec<u8>> {
        let mut message = self.decode(type_url, bytes)?;
        for field in message.descriptor().fields().filter(|field| is_cleared(field.name())) {
            message.clear_field(&field);
        }
        Ok(message.encode_to_vec())
    }

    /// Whether the payload's type is registered, and names every field that the payload has.
    pub fn knows_fields(&self, type_url: &str, bytes: &[u8]) -> bool {
        self.decode(type_url, bytes).is_ok_and(|message| message.unknown_fields().next().is_none())
    }

    /// Gives the payload without the fields that its registered type does not name.
    pub fn clear_unknown_fields(&self, type_url: &str, bytes: &[u8]) -> Result<Vec<u8>> {
        let mut message = self.decode(type_url, bytes)?;
        message.take_unknown_fields().for_each(drop);
        Ok(message.encode_to_vec())
    }

    /// Applies `edit` to each value of a payload. The bytes stay as they are unless a value
    /// changes.
    pub fn edit(&self, type_url: &str, bytes: &mut Vec<u8>, edit: &mut Edit<'_>) -> Result<()> {
        let mut value = Value::Message(self.decode(type_url, bytes)?);
        let has_changed = edit_value(&mut value, &mut Vec::new(), edit);
        if has_changed && let Value::Message(message) = &value {
            *bytes = message.encode_to_vec();
        }
        Ok(())
    }
}

/// Returns whether anything changed.
fn edit_value(value: &mut Value, path: &mut Vec<String>, edit: &mut Edit<'_>) -> bool {
    let mut inside = |name: &str, value: &mut Value| {
        path.push(name.to_owned());
        let has_changed = edit_value(value, path, edit);
        path.pop();
        has_changed
    };
    let any = |one: bool, other: bool| one | other;
    let old = match value {
        Value::Message(message) => {
            return message
                .fields_mut()
                .map(|(field, value)| inside(field.name(), value))
                .fold(false, any);
        }
        Value::Map(entries) => {
            return entries
                .iter_mut()
                .map(|(key, value)| inside(MapKey::as_str(key).unwrap_or_default(), value))
                .fold(false, any);
        }
        Value::List(items) => {
            return items.iter_mut().map(|item| edit_value(item, path, edit)).fold(false, any);
        }
        Value::Bool(_) | Value::EnumNumber(_) => return false,
        Value::String(text) => text.clone(),
        Value::Bytes(bytes) => String::from_utf8_lossy(bytes).into_owned(),
        Value::I32(number) => number.to_string(),
        Value::I64(number) => number.to_string(),
        Value::U32(number) => number.to_string(),
        Value::U64(number) => number.to_string(),
        Value::F32(number) => number.to_string(),
        Value::F64(number) => number.to_string(),
    };
    let Some(new) = edit(path, &old) else { return false };
    // A number that is too large for its field keeps its lowest bits.
    let number =
        new.parse::<u128>().unwrap_or_else(|_| xxhash_rust::xxh3::xxh3_128(new.as_bytes()));
    *value = match value {
        Value::I32(_) => Value::I32(number as i32 & i32::MAX),
        Value::I64(_) => Value::I64(number as i64 & i64::MAX),
        Value::U32(_) => Value::U32(number as u32),
        Value::U64(_) => Value::U64(number as u64),
        Value::F32(_) => Value::F32(number as u32 as f32),
        Value::F64(_) => Value::F64(number as u64 as f64),
        Value::Bytes(_) => Value::Bytes(new.into()),
        _ => Value::String(new),
    };
    true
}
