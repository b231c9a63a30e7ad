//! This module reads CloudEvents in their JSON format. `data` is the payload, and other attributes
//! become tags.

use reprise_model::batch::{EventBatch, Header};
use reprise_model::json::{self, Json, Member, Path};
use reprise_model::names::quote;
use reprise_model::time_text::TimeReader;
use reprise_model::{Error, Event, Payload, Result};

use super::{Form, member, text};
use crate::ids::joined_id;
use crate::read::text_of;

/// CloudEvents get this entity type unless `--entity-type` names one.
pub const USUAL_TYPE: &str = "cloudevents";
const REQUIRED: [&str; 4] = ["specversion", "id", "source", "type"];
const NOT_TAGS: [&str; 3] = ["time", "data", "data_base64"];

pub struct CloudEvents {
    pub entity_type: String,
    /// These paths into the whole event give the entity id. By default it is the subject, or else
    /// the source.
    pub entity_id: Vec<String>,
    pub times: TimeReader,
}

pub fn is_one(members: &[Member<'_>]) -> bool {
    REQUIRED.iter().all(|name| member(members, name).is_some())
}

impl Form for CloudEvents {
    fn push(&self, batch: &mut EventBatch, record: &[u8], number: u64) -> Result<()> {
        let whole = text_of(record)?;
        let members = json::fields(whole)?;
        if let Some(name) = REQUIRED.iter().find(|name| text(&members, name).is_empty()) {
            return Err(Error::invalid(format!("a CloudEvent needs '{name}'")));
        }
        let source = text(&members, "source");
        let subject = text(&members, "subject");
        let entity_id = match &self.entity_id[..] {
            [] => if subject.is_empty() { source } else { subject }.to_owned(),
            paths => {
                let parts =
                    paths.iter().map(|path| value_at(whole, path)).collect::<Result<Vec<_>>>()?;
                joined_id(parts.iter().map(Json::text))
            }
        };
        let time = super::time(&self.times, "time", text(&members, "time"))?;
        // An id is unique only within its source.
        let mut event = Event::new(&self.entity_type, entity_id, time)
            .with_id(joined_id([source, text(&members, "id")].into_iter()))
            .with_type(text(&members, "type"));
        event.source_system = source.to_owned();
        event.trace_id =
            text(&members, "traceparent").split('-').nth(1).unwrap_or_default().to_owned();
        event.payload = match (member(&members, "data"), member(&members, "data_base64")) {
            (Some(data), _) => Payload::Json(data.raw.to_owned()),
            (None, Some(bytes)) => Payload::Json(json::object([(&bytes.name, bytes.raw)])),
            (None, None) => Payload::Empty,
        };
        let is_tag = |member: &&Member<'_>| {
            member.value != Json::Null
                && !REQUIRED.iter().chain(&NOT_TAGS).any(|name| member.name == *name)
        };
        let tags = members.iter().filter(is_tag);
        event.tags =
            tags.map(|member| (member.name.to_string(), member.value.text().to_owned())).collect();
        batch.push_event(&Header::of_event(&event, number), &event.payload)
    }
}

fn value_at<'a>(event: &'a str, written: &str) -> Result<Json<'a>> {
    let found = Path::parse(written.trim()).map(|path| path.find(event)).transpose()?.flatten();
    match found.map(Json::parse).transpose()? {
        Some(value @ (Json::String(_) | Json::Number(_))) => Ok(value),
        _ => Err(Error::invalid(format!(
            "there is no text or number at {} for --entity-id. Give a path such as data.order_id",
            quote(written)
        ))),
    }
}
