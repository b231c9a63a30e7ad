//! A recorded call is a request and an answer, each a `Message`. This module looks into them and
//! changes them, whatever the format of their bodies. Every format shows its values under the same
//! kind of path, so masks, ids and secrets are each written once for all formats.

mod body;
pub mod client;
mod content;
mod document;
pub mod edit;
mod formats;
pub mod grpc;
pub mod multipart;
mod pattern;
mod place;
pub mod server;
mod substitutes;
pub mod text;
pub mod trace;
pub mod websocket;
pub mod wire;
mod xml;

use axum::http::{HeaderMap, HeaderName, HeaderValue};
use reprise_model::names::quote;
use reprise_model::{Error, Event, Payload, Result};
use serde::{Deserialize, Serialize};

pub use self::body::{Body, as_text};
pub use self::content::Content;
pub use self::document::Document;
pub use self::pattern::{Pattern, Step, form_path};
pub use self::place::Place;
pub use self::substitutes::Substitutes;
use crate::tags;

pub const REDACTED: &str = "[redacted]";
/// These headers describe one connection, so they are neither stored nor replayed.
pub const HOP_BY_HOP_HEADERS: [&str; 9] = [
    "connection",
    "expect",
    "keep-alive",
    "proxy-connection",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
    "http2-settings",
];

/// A call is the payload of an event with the tag `replay.call`. `docs/recording.md` describes it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Call {
    pub method: String,
    /// The path includes the query.
    pub path: String,
    #[serde(default)]
    pub request: Message,
    /// The status is `None` if the caller gave up before the answer came.
    pub http_status: Option<u16>,
    #[serde(default)]
    pub response: Message,
    #[serde(default)]
    pub duration_micros: u64,
    /// `None` means HTTP/1.1.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub protocol: Option<Protocol>,
    /// It has one character for each message of a [WebSocket](websocket), which tells the side that
    /// sent it.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub turns: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Protocol {
    Http2,
    WebSocket,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Message {
    /// Each byte of a value is stored as one character, as in ISO 8859-1.
    pub headers: Vec<(String, String)>,
    pub body: Body,
    /// If the body was left out, this says why.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub omitted: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub trailers: Vec<(String, String)>,
    /// A header that `--keep-header` names keeps its credential. It is repeated here with a
    /// placeholder, so that a replay can tell which login issued that credential.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub concealed: Vec<(String, String)>,
}

impl Call {
    pub fn of(event: &Event) -> Result<Option<Self>> {
        if ![tags::CALL, tags::DEPENDENCY].iter().any(|tag| event.tags.contains_key(*tag)) {
            return Ok(None);
        }
        let text = if let Payload::Json(text) = &event.payload { text.as_str() } else { "" };
        let not_a_call =
            |error| Error::invalid(format!("its payload is not a recorded call: {error}"));
        serde_json::from_str(text).map(Some).map_err(not_a_call)
    }

    pub fn is_grpc(&self) -> bool {
        let content_type = self.request.header("content-type").unwrap_or_default();
        self.protocol == Some(Protocol::Http2) && content_type.starts_with("application/grpc")
    }

    /// Returns the gRPC status if the call has one, and otherwise the HTTP status.
    pub fn status(&self) -> Option<u16> {
        self.response.grpc_status().filter(|_| self.is_grpc()).or(self.http_status)
    }

    pub fn payload(&self) -> Result<Payload> {
        serde_json::to_string(self).map(Payload::Json).map_err(Error::bug)
    }
}

fn remove_connection_headers(headers: &mut HeaderMap) {
    let named: Vec<String> = headers
        .get_all("connection")
        .iter()
        .filter_map(|value| value.to_str().ok())
        .flat_map(|names| names.split(','))
        .map(|name| name.trim().to_owned())
        .collect();
    for name in named.iter().map(String::as_str).chain(HOP_BY_HOP_HEADERS) {
        headers.remove(name);
    }
}

pub fn header_text(value: &HeaderValue) -> String {
    value.as_bytes().iter().map(|byte| char::from(*byte)).collect()
}

impl Message {
    pub fn new(headers: &HeaderMap, body: Vec<u8>) -> Self {
        Self { headers: pairs(headers), body: Body(body), ..Self::default() }
    }

    /// Looks a name up among the headers, and then among the trailers.
    pub fn header(&self, name: &str) -> Option<&str> {
        let mut all = self.headers.iter().chain(&self.trailers);
        all.find(|(known, _)| known.eq_ignore_ascii_case(name)).map(|(_, value)| value.as_str())
    }

    pub fn grpc_status(&self) -> Option<u16> {
        self.header("grpc-status")?.parse().ok()
    }

    pub fn omit_body(&mut self, why: impl ToString) {
        self.body = Body::default();
        self.omitted = Some(why.to_string());
    }

    /// Returns the headers with which the message is sent again.
    pub fn header_map(&self) -> Result<HeaderMap> {
        header_map(&self.headers)
    }
}

pub fn pairs(headers: &HeaderMap) -> Vec<(String, String)> {
    headers.iter().map(|(name, value)| (name.to_string(), header_text(value))).collect()
}

/// Turns stored headers into ones to send, without those of the old connection. It refuses a header
/// that would break out of its line.
pub fn header_map(pairs: &[(String, String)]) -> Result<HeaderMap> {
    let mut headers = HeaderMap::new();
    for (name, value) in pairs {
        let bytes: Vec<u8> = value
            .chars()
            .map(u8::try_from)
            .collect::<Result<_, _>>()
            .unwrap_or_else(|_| value.clone().into_bytes());
        let invalid =
            || Error::invalid(format!("the recorded header {} is not valid", quote(name)));
        let name = HeaderName::try_from(name).map_err(|_| invalid())?;
        let value = HeaderValue::try_from(bytes).map_err(|_| invalid())?;
        headers.try_append(name, value).map_err(|_| invalid())?;
    }
    remove_connection_headers(&mut headers);
    headers.remove("host");
    headers.remove("content-length");
    Ok(headers)
}
