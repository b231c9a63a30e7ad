//! `--body` chooses the form in which an event is sent: whole as JSON or Protobuf, only its
//! payload, or a template that is filled from it.

use prost::Message;
use reprise_model::proto::{AppendRequest, ReplayEvent};
use reprise_model::{Error, Payload, Result, StoredEvent, Zone, event_json};

use super::Destination;
use super::template::Template;

const JSON: &str = "application/json";
const PROTOBUF: &str = "application/x-protobuf";

pub enum BodyForm {
    Json,
    Protobuf,
    Append,
    Payload,
    Template(Template),
}

impl BodyForm {
    /// Chooses the form for `--body NAME`, or for the text of `--body @FILE`.
    pub fn new(
        destination: &Destination,
        name: Option<&str>,
        template: Option<&str>,
    ) -> Result<Self> {
        let url = destination.url();
        let is_grpc = url.is_some_and(|url| url.is_grpc);
        let name = name.map(str::to_ascii_lowercase);
        Ok(match (name.as_deref(), template) {
            _ if url.is_some_and(|url| url.is_event_store()) => Self::Append,
            (None, Some(_)) if is_grpc => {
                return Err(Error::invalid("a template is JSON, and gRPC takes Protobuf"));
            }
            (None, Some(text)) => Self::Template(Template::of_json(text)?),
            (None | Some("event"), None) if is_grpc => Self::Protobuf,
            (None | Some("event"), None) => Self::Json,
            (Some("protobuf"), None) if url.is_some() || destination.topic().is_some() => {
                Self::Protobuf
            }
            (Some("payload"), None) => Self::Payload,
            _ => {
                return Err(Error::invalid(
                    "--body is event, payload or a template, and for a URL also protobuf",
                ));
            }
        })
    }

    /// Returns the body for an event, and its media type.
    pub fn bytes(&self, stored: StoredEvent, zone: &Zone) -> Result<(Vec<u8>, &'static str)> {
        Ok(match (self, &stored.event.payload) {
            (Self::Protobuf, _) => (ReplayEvent::from(stored.event).encode_to_vec(), PROTOBUF),
            (Self::Append, _) => (
                AppendRequest { events: vec![stored.event.into()], ..AppendRequest::default() }
                    .encode_to_vec(),
                PROTOBUF,
            ),
            (Self::Payload, Payload::Protobuf { bytes, .. }) => (bytes.clone(), PROTOBUF),
            (Self::Payload, Payload::Json(text)) => (text.clone().into_bytes(), JSON),
            (Self::Payload, _) => (Vec::new(), JSON),
            _ => (self.line(&stored, zone)?.into_bytes(), JSON),
        })
    }

    /// Returns the body for an event as JSON on one line.
    pub fn line(&self, stored: &StoredEvent, zone: &Zone) -> Result<String> {
        Ok(match self {
            Self::Payload => event_json::payload(&stored.event.payload).into_owned(),
            Self::Template(template) => template.fill(stored, zone)?.replace(['\n', '\r'], " "),
            _ => event_json::write(stored, zone),
        })
    }
}
