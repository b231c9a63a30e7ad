//! Events, captured changes and CloudEvents need no mapping. Each message shows its form by itself,
//! as a topic may hold several forms.

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use reprise_model::batch::EventBatch;
use reprise_model::json::{self, Json};
use reprise_model::message::{Blob, Message};
use reprise_model::time_text::TimeReader;
use reprise_model::{Error, Result, event_json};

use super::framing;
use crate::Mapping;
use crate::read::text_of;
use crate::rows::Form;
use crate::rows::changes::{Changes, MessageKey, Tool};
use crate::rows::cloud_events::{self, CloudEvents};
use crate::rows::events::{JsonEvents, ProtobufEvents};

/// Kafka's binding of CloudEvents puts each attribute into a header that starts so.
const ATTRIBUTE: &str = "ce_";
/// Debezium gives this header to the insert that follows the change of a row's key.
const OLD_KEY: &str = "__debezium.oldkey";

pub struct OwnForm {
    pub entity_type: Option<String>,
    pub mapping: Mapping,
    pub times: TimeReader,
}

impl OwnForm {
    pub fn push_protobuf(&self, batch: &mut EventBatch, record: &[u8], number: u64) -> Result<()> {
        self.refuse_columns("an event in Protobuf")?;
        let events = ProtobufEvents { entity_type: self.entity_type.clone() };
        events.push(batch, record, number).map_err(|error| error.at("it is not JSON"))
    }

    pub fn push_json(
        &self,
        batch: &mut EventBatch,
        record: &[u8],
        message: &Message,
        number: u64,
    ) -> Result<()> {
        let text = text_of(record)?;
        let members = json::members(text)?;
        if event_json::is_event(&members) {
            self.refuse_columns("an event in its own JSON form")?;
            let entity_type = self.entity_type.clone();
            let times = self.times.clone();
            JsonEvents { entity_type, times, carries_record_times: false }
                .push(batch, record, number)
        } else if let Some(tool) = Tool::of(&members) {
            self.changes(tool, message)?.push(batch, record, number)
        } else if cloud_events::is_one(&members) {
            self.cloud_events().push(batch, record, number)
        } else {
            Err(Error::invalid(
                "it is no event, captured change or CloudEvent. Give --entity-type, --entity-id and --time",
            ))
        }
    }

    /// Adds the one event of a CloudEvent whose attributes are in headers, whatever its data is.
    pub fn push_binary_cloud_event(
        &self,
        batch: &mut EventBatch,
        data: &[u8],
        message: &Message,
        number: u64,
    ) -> Result<()> {
        let attributes = message.headers.iter().filter_map(|(name, value)| {
            Some((name.strip_prefix(ATTRIBUTE)?, json::string(value.text()?)))
        });
        let whole = json::object(attributes.chain(data_member(data, message)));
        self.cloud_events().push(batch, whole.as_bytes(), number)
    }

    fn refuse_columns(&self, kind: &str) -> Result<()> {
        match self.mapping.flags().find(|flag| matches!(*flag, "--entity-id" | "--table")) {
            Some(flag) => Err(Error::invalid(format!("it is {kind}, which takes no {flag}"))),
            None => Ok(()),
        }
    }

    fn cloud_events(&self) -> CloudEvents {
        CloudEvents {
            entity_type: self.entity_type.clone().unwrap_or(cloud_events::USUAL_TYPE.to_owned()),
            entity_id: self.mapping.entity_id.clone(),
            times: self.times.clone(),
        }
    }

    fn changes(&self, tool: Tool, message: &Message) -> Result<Changes> {
        let changes =
            Changes::new(tool, self.entity_type.as_deref(), &self.mapping, std::iter::empty());
        match tool {
            Tool::Debezium => Ok(changes.with_message_key(message_key(message))),
            _ if self.entity_type.is_some() && self.mapping.table.is_none() => {
                Err(Error::invalid(format!(
                    "{} may be of any table. Choose with --table, or leave out --entity-type to keep each table's name",
                    tool.name()
                )))
            }
            _ => Ok(changes),
        }
    }
}

pub fn is_binary_cloud_event(message: &Message) -> bool {
    message.headers.contains_key("ce_specversion")
}

/// Returns the member of a CloudEvent's JSON format that holds this data.
fn data_member(data: &[u8], message: &Message) -> Option<(&'static str, String)> {
    if data.is_empty() {
        return None;
    }
    let Ok(text) = std::str::from_utf8(data) else {
        return Some(("data_base64", json::string(&BASE64.encode(data))));
    };
    let content_type = message.headers.get("content-type").and_then(Blob::text);
    let may_be_json = content_type.is_none_or(|it| it.to_ascii_lowercase().contains("json"));
    let is_json = match Json::parse(text) {
        Ok(Json::Object(_)) => true,
        other => may_be_json && other.is_ok(),
    };
    Some(("data", if is_json { text.to_owned() } else { json::string(text) }))
}

fn message_key(message: &Message) -> MessageKey {
    let members = message.key.as_ref().and_then(|key| json::raw_members(key_object(key)?).ok());
    MessageKey {
        members: members.into_iter().flatten().map(|(name, _)| name.into_owned()).collect(),
        old: message.headers.get(OLD_KEY).and_then(key_object).map(str::to_owned),
    }
}

/// Debezium's key is an object of the primary key's columns, perhaps beside its schema.
fn key_object(key: &Blob) -> Option<&str> {
    let (_, key) = framing::split(&key.0, false).ok()?;
    let key = text_of(key).ok()?;
    match &json::raw_members(key).ok()?[..] {
        [(first, _), (second, payload)] if first == "schema" && second == "payload" => {
            Some(payload)
        }
        _ => Some(key),
    }
}
