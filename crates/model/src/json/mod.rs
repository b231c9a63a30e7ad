//! This module looks into JSON text without rewriting it, so that numbers keep every digit.

mod path;
mod scan;

use std::borrow::Cow;

use serde_json::value::RawValue;

pub use self::path::{Path, Selector, Step, selectors};
use self::scan::{Raw, each_member};
use crate::value::{Number, Value};
use crate::{Error, Result, limits};

const USUAL_MEMBERS: usize = 12;

/// In a JSON value, strings are unescaped. Everything else is the text as it was written.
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
    /// This is the value as it was written.
    pub raw: &'a str,
}

impl<'a> Json<'a> {
    pub fn parse(text: &'a str) -> Result<Self> {
        Self::of_valid(serde_json::from_str::<&RawValue>(text).map_err(invalid)?.get())
    }

    fn of_valid(text: &'a str) -> Result<Self> {
        Self::of_raw(Raw { text, may_have_escapes: text.contains('\\') })
    }

    #[inline(always)]
    fn of_raw(Raw { text: raw, may_have_escapes }: Raw<'a>) -> Result<Self> {
        Ok(match raw.as_bytes().first() {
            Some(b'n') => Self::Null,
            Some(b't') => Self::Bool(true),
            Some(b'f') => Self::Bool(false),
            Some(b'[') => Self::Array(raw),
            Some(b'{') => Self::Object(raw),
            Some(b'"') if !may_have_escapes => Self::String(Cow::Borrowed(&raw[1..raw.len() - 1])),
            Some(b'"') => Self::String(Cow::Owned(serde_json::from_str(raw).map_err(invalid)?)),
            _ => Self::Number(raw),
        })
    }

    /// Returns the value as a text column holds it.
    #[inline]
    pub fn text(&self) -> &str {
        match self {
            Self::Null => "",
            Self::Bool(true) => "true",
            Self::Bool(false) => "false",
            Self::String(text) => text,
            Self::Number(text) | Self::Array(text) | Self::Object(text) => text,
        }
    }

    #[inline(always)]
    pub fn value(&self) -> Value<'_> {
        match self {
            Self::Null => Value::Null,
            Self::Bool(value) => Value::Bool(*value),
            Self::Number(text) => Number::parse(text).map_or(Value::Text(text), Value::Number),
            _ => Value::Text(self.text()),
        }
    }
}

/// Returns the members of an object, in the order in which they are written.
pub fn members(text: &str) -> Result<Vec<Member<'_>>> {
    first_members(text, usize::MAX)
}

/// Finds the member of this name, unless it is `null`. If the name is repeated, the last one counts.
pub fn member<'a, 'b>(members: &'a [Member<'b>], name: &str) -> Option<&'a Member<'b>> {
    members.iter().rfind(|member| member.name == name).filter(|member| member.value != Json::Null)
}

/// Returns the members of an event or of a payload, and fails if there are more than the limit.
pub fn fields(text: &str) -> Result<Vec<Member<'_>>> {
    let members = first_members(text, limits::FIELDS + 1)?;
    if members.len() > limits::FIELDS {
        return Err(Error::invalid(format!(
            "it has more fields than the limit of {}",
            limits::FIELDS
        )));
    }
    Ok(members)
}

fn first_members(text: &str, most: usize) -> Result<Vec<Member<'_>>> {
    let mut members = Vec::with_capacity(USUAL_MEMBERS);
    // A string can be valid JSON and yet not be Unicode, as with a lone surrogate.
    let mut failure = None;
    each_member(text, |name, raw| {
        if members.len() < most && failure.is_none() {
            match Json::of_raw(raw) {
                Ok(value) => members.push(Member { name, value, raw: raw.text }),
                Err(error) => failure = Some(error),
            }
        }
    })?;
    failure.map_or(Ok(members), Err)
}

/// Returns the names of an object's members, each with its value as it was written.
pub fn raw_members(text: &str) -> Result<Vec<(Cow<'_, str>, &str)>> {
    let mut members = Vec::new();
    each_member(text, |name, raw| members.push((name, raw.text)))?;
    Ok(members)
}

pub fn elements(text: &str) -> Result<Vec<Json<'_>>> {
    raw_elements(text)?.into_iter().map(Json::of_valid).collect()
}

/// Returns the elements of an array, as they were written.
pub fn raw_elements(text: &str) -> Result<Vec<&str>> {
    let elements: Vec<&RawValue> = serde_json::from_str(text).map_err(invalid)?;
    Ok(elements.into_iter().map(RawValue::get).collect())
}

/// Writes text as a JSON string, with its quotes.
pub fn string(text: &str) -> String {
    // Writing text to memory cannot fail.
    serde_json::to_string(text).unwrap_or_default()
}

/// Writes an object from names and their values, which are JSON already.
pub fn object<N: AsRef<str>, V: AsRef<str>>(members: impl IntoIterator<Item = (N, V)>) -> String {
    let mut text = String::from("{");
    for (name, value) in members {
        let comma = if text.len() > 1 { "," } else { "" };
        text.extend([comma, &string(name.as_ref()), ":", value.as_ref()]);
    }
    text + "}"
}

/// Says whether objects and arrays in valid JSON lie more than `limit` deep.
pub fn is_deeper_than(text: &str, limit: usize) -> bool {
    // Counting is many times faster than the walk below, and nearly always settles it.
    let openings = |part: &[u8]| part.iter().map(|byte| u8::from(byte | 0x20 == b'{')).sum::<u8>();
    if text.as_bytes().chunks(128).map(|part| usize::from(openings(part))).sum::<usize>() <= limit {
        return false;
    }
    let mut depth = 0;
    let mut in_string = false;
    let mut escaped = false;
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
