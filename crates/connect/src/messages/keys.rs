//! A message's key is bytes. This module turns it into the text that a mapping calls `_key`.

use std::str::FromStr;

use reprise_model::json::Json;
use reprise_model::names::quote;
use reprise_model::{Error, Result};

use super::framing;

/// These are the values of `--key-format`.
#[derive(Clone, Copy)]
pub enum KeyFormat {
    /// The key is text as it is, or JSON in Confluent's framing.
    Text,
    /// Kafka's `IntegerSerializer` writes such keys.
    Int32,
    /// Kafka's `LongSerializer` writes such keys.
    Int64,
}

impl FromStr for KeyFormat {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text.to_ascii_lowercase().as_str() {
            "text" => Ok(Self::Text),
            "int32" => Ok(Self::Int32),
            "int64" => Ok(Self::Int64),
            _ => Err(Error::invalid(format!(
                "--key-format takes text, int32 or int64, not {}",
                quote(text)
            ))),
        }
    }
}

impl KeyFormat {
    pub fn text(self, key: &[u8]) -> Result<String> {
        let wrong_length = |_| {
            Error::invalid(format!(
                "its key has {} bytes, which --key-format contradicts",
                key.len()
            ))
        };
        match self {
            Self::Int32 => {
                Ok(i32::from_be_bytes(key.try_into().map_err(wrong_length)?).to_string())
            }
            Self::Int64 => {
                Ok(i64::from_be_bytes(key.try_into().map_err(wrong_length)?).to_string())
            }
            Self::Text => as_text(key).ok_or_else(|| {
                Error::invalid(match key.len() {
                    4 => "its key is not text. For a 32-bit number, give --key-format int32",
                    8 => "its key is not text. For a 64-bit number, give --key-format int64",
                    _ => "its key is neither text nor JSON. Keys in Avro and Protobuf are not read",
                })
            }),
        }
    }
}

fn as_text(key: &[u8]) -> Option<String> {
    let (framing, payload) = framing::split(key, false).ok()?;
    let text = std::str::from_utf8(payload).ok().filter(|text| !text.contains('\0'))?;
    if framing.is_empty() {
        return Some(text.to_owned());
    }
    // No schema has the number 0, so these zeros are the start of a small number.
    if framing.iter().all(|byte| *byte == 0) {
        return None;
    }
    Some(Json::parse(text).ok()?.text().to_owned())
}
