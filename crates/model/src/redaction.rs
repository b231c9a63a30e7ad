//! A redaction takes fields out of a payload, for good or for one reader.
//!
//! Suppose that a payload is `{"email":"ada@example.com","amount":5}`. An erasure of `email` stores
//! `{"email":null,"amount":5}` instead, so that the event still ends whatever value came before it.
//! A reader from whom `email` is hidden gets `{"amount":5}`, as if there were no such field.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::schema::Schemas;
use crate::{Payload, Result, json};

/// An event that has lost fields to an erasure has this tag, with their names as a JSON array.
pub const ERASED_TAG: &str = "reprise.erased";

/// A redaction names some payload fields. They match in any letter case.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Redaction(BTreeSet<String>);

impl<S: AsRef<str>> FromIterator<S> for Redaction {
    fn from_iter<I: IntoIterator<Item = S>>(names: I) -> Self {
        Self(names.into_iter().map(|name| name.as_ref().to_lowercase()).collect())
    }
}

impl Redaction {
    /// Reads a value of [`ERASED_TAG`]. A producer may have sent any text, which then names nothing.
    pub fn of_tag(text: &str) -> Self {
        serde_json::from_str(text).unwrap_or_default()
    }

    pub fn to_tag(&self) -> String {
        let names: Vec<String> = self.names().map(json::string).collect();
        format!("[{}]", names.join(","))
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(String::as_str)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn covers(&self, name: &str) -> bool {
        self.0.contains(&name.to_lowercase())
    }

    /// Gives the JSON payload without these members.
    pub fn remove_members(&self, payload: &str) -> Result<String> {
        self.replace_members(payload, None)
    }

    /// Gives the JSON payload with `null` for these members.
    pub fn clear_members(&self, payload: &str) -> Result<String> {
        self.replace_members(payload, Some("null"))
    }

    /// A payload that has none of the members keeps its spelling.
    fn replace_members(&self, payload: &str, replacement: Option<&str>) -> Result<String> {
        if !payload.trim_ascii_start().starts_with('{') {
            return Ok(payload.to_owned());
        }
        let members = json::raw_members(payload)?;
        if !members.iter().any(|(name, _)| self.covers(name)) {
            return Ok(payload.to_owned());
        }
        let kept = members.into_iter().filter_map(|(name, value)| {
            let value = if self.covers(&name) { replacement? } else { value };
            Some((name, value))
        });
        Ok(json::object(kept))
    }

    /// Gives the Protobuf payload without these fields. It fails unless the type is registered.
    pub fn clear_message(
        &self,
        schemas: &Schemas,
        type_url: &str,
        bytes: &[u8],
    ) -> Result<Vec<u8>> {
        schemas.clear_fields(type_url, bytes, |name| self.covers(name))
    }

    /// Gives the Protobuf payload that a reader gets from whom these fields are hidden. A field
    /// that the schema does not name may be one of them, so it goes too. If the payload cannot be
    /// decoded at all, it is withheld whole.
    pub fn hide_in_message(
        &self,
        schemas: &Schemas,
        type_url: &str,
        bytes: &[u8],
    ) -> Option<Vec<u8>> {
        let known = schemas.clear_unknown_fields(type_url, bytes).ok()?;
        self.clear_message(schemas, type_url, &known).ok()
    }

    /// Hides these fields from the reader of a payload.
    pub fn hide(&self, payload: &mut Payload, schemas: &Schemas) -> Result<()> {
        match payload {
            _ if self.is_empty() => {}
            Payload::Empty => {}
            Payload::Json(text) => *text = self.remove_members(text)?,
            Payload::Protobuf { type_url, bytes } => {
                match self.hide_in_message(schemas, type_url, bytes) {
                    Some(shown) => *bytes = shown,
                    None => *payload = Payload::Empty,
                }
            }
        }
        Ok(())
    }
}
