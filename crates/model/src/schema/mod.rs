//! Protobuf types are registered at run time.
//!
//! Each registration is a descriptor set with all its imports, and the newest that defines a message
//! decodes it. A decoded payload gives cells as a JSON object does, so both share their fields.

mod cells;
mod compare;
mod compatibility;
mod edit;
mod shape;

use std::sync::{Arc, OnceLock};

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use prost_reflect::{DescriptorPool, DynamicMessage, MessageDescriptor};
use serde::{Deserialize, Serialize};

pub(crate) use self::cells::{Declaration, Decoder};
pub use self::shape::Shape;
use crate::type_url::{default_event_type, message_name};
use crate::{Error, Result, Version, limits, names};

/// A schema is one registration.
#[derive(Debug, Serialize, Deserialize)]
pub struct Schema {
    /// This is a `FileDescriptorSet` in base64.
    descriptors: String,
    #[serde(skip)]
    pool: OnceLock<DescriptorPool>,
}

impl Schema {
    /// Reads a `FileDescriptorSet`. It may leave out the well-known types.
    pub fn new(descriptors: &[u8]) -> Result<Self> {
        if descriptors.len() > limits::SCHEMA_BYTES {
            return Err(Error::invalid(format!(
                "the descriptor set has {} bytes, and the limit is {}",
                descriptors.len(),
                limits::SCHEMA_BYTES
            )));
        }
        let schema =
            Self { descriptors: BASE64.encode(descriptors), pool: pool(descriptors)?.into() };
        if schema.messages().next().is_none() {
            return Err(Error::invalid("the schema defines no message"));
        }
        Ok(schema)
    }

    fn pool(&self) -> &DescriptorPool {
        // The set was read once before it was stored, and a checksum has guarded it since.
        self.pool.get_or_init(|| {
            pool(&BASE64.decode(&self.descriptors).unwrap_or_default()).unwrap_or_default()
        })
    }

    fn messages(&self) -> impl Iterator<Item = MessageDescriptor> {
        self.pool()
            .all_messages()
            .filter(|message| !is_well_known(message) && !message.is_map_entry())
    }

    /// Returns the full names of the schema's messages.
    pub fn message_names(&self) -> Vec<String> {
        self.messages().map(|message| message.full_name().to_owned()).collect()
    }
}

fn pool(descriptors: &[u8]) -> Result<DescriptorPool> {
    let mut pool = DescriptorPool::global();
    pool.decode_file_descriptor_set(descriptors).map_err(|error| {
        Error::invalid(format!("not a descriptor set with all its imports: {error}"))
    })?;
    Ok(pool)
}

fn is_well_known(message: &MessageDescriptor) -> bool {
    message.package_name().starts_with("google.protobuf")
}

/// This list has every registration up to some version, oldest first.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Schemas(Arc<Vec<(Version, Arc<Schema>)>>);

impl Schemas {
    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn push(&mut self, version: Version, schema: Arc<Schema>) {
        Arc::make_mut(&mut self.0).push((version, schema));
    }

    pub fn at(&self, version: Version) -> Self {
        Self(Arc::new(self.0.iter().filter(|(since, _)| *since <= version).cloned().collect()))
    }

    pub fn iter(&self) -> impl Iterator<Item = &(Version, Arc<Schema>)> {
        self.0.iter()
    }

    fn message(&self, type_url: &str) -> Option<MessageDescriptor> {
        let name = message_name(type_url);
        let found =
            self.0.iter().rev().find_map(|(_, schema)| schema.pool().get_message_by_name(name));
        found.filter(|message| !is_well_known(message))
    }

    /// Returns the full name of the registered message that has this name, with or without its
    /// package.
    pub fn find(&self, wanted: &str) -> Result<String> {
        let mut known: Vec<String> =
            self.0.iter().flat_map(|(_, schema)| schema.message_names()).collect();
        known.sort();
        known.dedup();
        let full = || known.iter().map(String::as_str);
        let mut by_end = full().filter(|name| default_event_type(name) == wanted);
        let only = by_end.next().filter(|_| by_end.next().is_none());
        full().find(|name| *name == wanted).or(only).map(str::to_owned).ok_or_else(|| {
            Error::invalid(format!(
                "no message {} is registered with `reprise schema add`. {}",
                names::quote(wanted),
                names::alternatives(wanted, "messages", full())
            ))
        })
    }

    /// Writes a message of a registered type as a JSON object, with its values as its fields have
    /// them.
    pub fn to_json(&self, type_url: &str, bytes: &[u8]) -> Result<String> {
        let name = message_name(type_url);
        let descriptor = self
            .message(type_url)
            .ok_or_else(|| Error::bug(format!("{name} is not registered")))?;
        let message = DynamicMessage::decode(descriptor, bytes)
            .map_err(|error| Error::invalid(error).at(format!("it is no {name}")))?;
        cells::to_json(&message)
    }

    /// Says whether two encodings are of one message. That is known only if its type is registered.
    pub fn are_same(&self, type_url: &str, one: &[u8], other: &[u8]) -> bool {
        let decode = |bytes| DynamicMessage::decode(self.message(type_url)?, bytes).ok();
        decode(one).zip(decode(other)).is_some_and(|(one, other)| compare::messages(&one, &other))
    }
}
