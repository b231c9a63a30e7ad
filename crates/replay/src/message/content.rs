//! A run keeps only those parts of a request or an answer that a comparison needs. `Content` holds
//! them as text, and is stored in the run's rows.

use serde::{Deserialize, Serialize};

use super::{Call, Message, multipart};

/// Holds the parts of a request or an answer that a run keeps. Only a request has a method.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Content {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub method: Option<String>,
    /// This is the path of a request, or the path in an answer's `Location`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub path: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub content_type: Option<String>,
    /// The body is `None` if it was not recorded.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub body: Option<String>,
}

impl Content {
    pub fn of_answer(message: &Message) -> Self {
        // Two builds are at two addresses, so a location counts without its host.
        let without_host = |url: &str| {
            url.strip_prefix("http://")
                .or(url.strip_prefix("https://"))
                .map_or(url, |rest| &rest[rest.find('/').unwrap_or(rest.len())..])
                .to_owned()
        };
        // Each multipart body has a boundary of its own.
        let without_boundary = |name: &str| match multipart::is_named_by(name) {
            true => name.split(';').next().unwrap_or(name).to_owned(),
            false => name.to_owned(),
        };
        Self {
            method: None,
            path: message.header("location").map(without_host),
            content_type: message.header("content-type").map(without_boundary),
            body: message.omitted.is_none().then(|| message.text()),
        }
    }

    pub fn of_request(call: &Call) -> Self {
        Self {
            method: Some(call.method.clone()),
            path: Some(call.path.clone()),
            ..Self::of_answer(&call.request)
        }
    }
}
