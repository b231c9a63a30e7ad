//! A message's bytes, and the text behind their compression.

use std::borrow::Cow;
use std::io::Read;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use reprise_model::limits;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use super::{Message, edit, grpc, multipart};

/// In JSON it is text, or else `{"base64": …}`.
#[derive(Clone, Debug, Default)]
pub struct Body(pub Vec<u8>);

#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum Written<'a> {
    Text(Cow<'a, str>),
    Bytes { base64: String },
}

pub fn as_text(bytes: &[u8]) -> Option<&str> {
    let is_plain = |byte: &u8| *byte >= b' ' || byte.is_ascii_whitespace();
    std::str::from_utf8(bytes).ok().filter(|_| bytes.iter().all(is_plain))
}

pub(super) fn text_or_hash(bytes: &[u8]) -> String {
    match as_text(bytes).filter(|text| text.len() <= limits::RECORDED_BODY_BYTES) {
        Some(text) => text.to_owned(),
        None => format!("<{} bytes, hash {}>", bytes.len(), &blake3::hash(bytes).to_hex()[..32]),
    }
}

pub(super) fn read_within_limit(reader: impl Read) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    reader.take(limits::CALL_BYTES as u64 + 1).read_to_end(&mut bytes).ok()?;
    (bytes.len() <= limits::CALL_BYTES).then_some(bytes)
}

impl Serialize for Body {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        as_text(&self.0)
            .map_or_else(
                || Written::Bytes { base64: BASE64.encode(&self.0) },
                |text| Written::Text(text.into()),
            )
            .serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Body {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match Written::deserialize(deserializer)? {
            Written::Text(text) => Ok(Self(text.into_owned().into_bytes())),
            Written::Bytes { base64 } => BASE64.decode(base64).map(Self).map_err(de::Error::custom),
        }
    }
}

impl Message {
    /// The body without its content encoding. `None` if that is unknown, damaged or beyond the limit.
    pub fn decoded(&self) -> Option<Cow<'_, [u8]>> {
        let bytes = &self.body.0[..];
        let encoding = self.header("content-encoding").filter(|_| !bytes.is_empty());
        let reader: Box<dyn Read> =
            match encoding.unwrap_or_default().trim().to_ascii_lowercase().as_str() {
                "" | "identity" => return Some(bytes.into()),
                "gzip" | "x-gzip" => Box::new(flate2::read::MultiGzDecoder::new(bytes)),
                "deflate" => Box::new(flate2::read::ZlibDecoder::new(bytes)),
                "br" => Box::new(brotli::Decompressor::new(bytes, 4096)),
                "zstd" => Box::new(zstd::Decoder::new(bytes).ok()?),
                _ => return None,
            };
        read_within_limit(reader).map(Cow::Owned)
    }

    pub fn set_decoded(&mut self, bytes: impl Into<Vec<u8>>) {
        self.headers.retain(|(name, _)| !name.eq_ignore_ascii_case("content-encoding"));
        self.body.0 = bytes.into();
    }

    /// The decoded body, unless it is JSON, a form or gRPC, in which [`Self::edit`] reaches all text.
    pub fn unstructured(&self) -> Option<Cow<'_, [u8]>> {
        let bytes = self.decoded().filter(|bytes| !bytes.is_empty())?;
        if grpc::messages(&bytes, self.header("content-type")).is_some() {
            return None;
        }
        let has_structure = std::str::from_utf8(&bytes).is_ok_and(|text| {
            let may_be_form = !text.trim_start().starts_with(['{', '[', '<']);
            edit::as_json(text).is_some()
                || (may_be_form && edit::is_form(self.header("content-type")))
        });
        (!has_structure).then_some(bytes)
    }

    /// The body as a run keeps it: its text, or else its size and hash. Multipart and gRPC are given
    /// as JSON, so that the same paths lead into them.
    pub fn text(&self) -> String {
        let bytes = self.decoded().unwrap_or(Cow::Borrowed(&self.body.0));
        let content_type = self.header("content-type");
        let parts =
            multipart::parts(&bytes, content_type).map(|it| multipart::document(&bytes, &it));
        match parts.or_else(|| Some(grpc::document(&grpc::messages(&bytes, content_type)?))) {
            Some(document) => text_or_hash(document.to_json().as_bytes()),
            None => text_or_hash(&bytes),
        }
    }
}
