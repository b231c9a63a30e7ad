//! Looking into JSON text without rewriting it, so that numbers keep every digit.

use std::borrow::Cow;
use std::fmt;

use serde::Deserialize;
use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

use crate::value::{Number, Value};
use crate::{Error, Result, limits};

/// One JSON value. Strings are unescaped; everything else is the text as it was written.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Json<'a> {
    Null,
    Bool(bool),
    Number(&'a str),
    String(Cow<'a, str>),
    Array(&'a str),
    Object(&'a str),
}

pub struct Member<'a> {
    pub name: Cow<'a, str>,
    pub value: Json<'a>,
    /// The value as it was written.
    pub raw: &'a str,
}

impl<'a> Json<'a> {
    pub fn parse(text: &'a str) -> Result<Self> {
        Self::of_valid(serde_json::from_str::<&RawValue>(text).map_err(invalid)?.get())
    }

    fn of_valid(raw: &'a str) -> Result<Self> {
        Ok(match raw.as_bytes().first() {
            Some(b'n') => Self::Null,
            Some(b't') => Self::Bool(true),
            Some(b'f') => Self::Bool(false),
            Some(b'[') => Self::Array(raw),
            Some(b'{') => Self::Object(raw),
            Some(b'"') if !raw.contains('\\') => {
                Self::String(Cow::Borrowed(&raw[1..raw.len() - 1]))
            }
            Some(b'"') => Self::String(Cow::Owned(serde_json::from_str(raw).map_err(invalid)?)),
            _ => Self::Number(raw),
        })
    }

    /// The value as a text column holds it.
    pub fn text(&self) -> &str {
        match self {
            Self::Null => "",
            Self::Bool(true) => "true",
            Self::Bool(false) => "false",
            Self::String(text) => text,
            Self::Number(text) | Self::Array(text) | Self::Object(text) => text,
        }
    }

    pub fn value(&self) -> Value<'_> {
        match self {
            Self::Null => Value::Null,
            Self::Bool(value) => Value::Bool(*value),
            Self::Number(text) => Number::parse(text).map_or(Value::Text(text), Value::Number),
            _ => Value::Text(self.text()),
        }
    }
}

/// The members of an object, in the order written.
pub fn members(text: &str) -> Result<Vec<Member<'_>>> {
    typed(first_members(text, usize::MAX)?)
}

/// The members of an event or of a payload, which may have only so many.
pub fn fields(text: &str) -> Result<Vec<Member<'_>>> {
    let members = first_members(text, limits::FIELDS + 1)?;
    if members.len() > limits::FIELDS {
        return Err(Error::invalid(format!(
            "it has more fields than the limit of {}",
            limits::FIELDS
        )));
    }
    typed(members)
}

fn first_members(text: &str, most: usize) -> Result<Vec<(Name<'_>, &RawValue)>> {
    let mut reader = serde_json::Deserializer::from_str(text);
    let members = reader.deserialize_map(FirstMembers(most)).map_err(invalid)?;
    reader.end().map(|()| members).map_err(invalid)
}

fn typed<'a>(members: Vec<(Name<'a>, &'a RawValue)>) -> Result<Vec<Member<'a>>> {
    members
        .into_iter()
        .map(|(Name(name), raw)| {
            Ok(Member { name, value: Json::of_valid(raw.get())?, raw: raw.get() })
        })
        .collect()
}

/// The names of an object's members, each with its value as it was written.
pub fn raw_members(text: &str) -> Result<Vec<(Cow<'_, str>, &str)>> {
    Ok(first_members(text, usize::MAX)?
        .into_iter()
        .map(|(Name(name), raw)| (name, raw.get()))
        .collect())
}

pub fn elements(text: &str) -> Result<Vec<Json<'_>>> {
    let elements: Vec<&RawValue> = serde_json::from_str(text).map_err(invalid)?;
    elements.into_iter().map(|raw| Json::of_valid(raw.get())).collect()
}

/// Text as a JSON string, with its quotes.
pub fn string(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

/// Whether objects and arrays in valid JSON lie more than `limit` deep.
pub fn is_deeper_than(text: &str, limit: usize) -> bool {
    if text.len() <= 2 * limit {
        return false;
    }
    let (mut depth, mut in_string, mut escaped) = (0, false, false);
    for byte in text.bytes() {
        match byte {
            _ if escaped => escaped = false,
            b'\\' => escaped = true,
            b'"' => in_string = !in_string,
            b'[' | b'{' if !in_string && depth == limit => return true,
            b'[' | b'{' if !in_string => depth += 1,
            b']' | b'}' if !in_string => depth = depth.saturating_sub(1),
            _ => {}
        }
    }
    false
}

fn invalid(error: serde_json::Error) -> Error {
    // The caller names the line of the file, which "line 1" of this text would contradict.
    let message = error.to_string().replace(" at line 1 column ", " at character ");
    Error::invalid(format!("not valid JSON: {message}"))
}

#[derive(Deserialize)]
struct Name<'a>(#[serde(borrow)] Cow<'a, str>);

struct FirstMembers(usize);

impl<'de> Visitor<'de> for FirstMembers {
    type Value = Vec<(Name<'de>, &'de RawValue)>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        let mut members = Vec::new();
        while let Some(member) = map.next_entry()? {
            members.extend((members.len() < self.0).then_some(member));
        }
        Ok(members)
    }
}
