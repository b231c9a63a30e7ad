//! Messages that need no mapping. Each shows its form by itself, as a topic may hold several.

use reprise_model::batch::EventBatch;
use reprise_model::json::{self, Member};
use reprise_model::message::Message;
use reprise_model::time_text::TimeReader;
use reprise_model::{Error, Result, event_json};

use super::framing;
use crate::Mapping;
use crate::parser::text_of;
use crate::rows::Form;
use crate::rows::changes::{Changes, Tool};
use crate::rows::cloud_events::{self, CloudEvents};
use crate::rows::events::{JsonEvents, ProtobufEvents};

/// Kafka's binding of CloudEvents puts each attribute into a header that starts so.
const ATTRIBUTE: &str = "ce_";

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
        if message.headers.contains_key("ce_specversion") {
            return self.cloud_events().push(
                batch,
                with_attributes(text, message)?.as_bytes(),
                number,
            );
        }
        let members = json::members(text)?;
        if event_json::is_event(&members) {
            self.refuse_columns("an event in its own JSON form")?;
            let (entity_type, times) = (self.entity_type.clone(), self.times.clone());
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

    fn refuse_columns(&self, kind: &str) -> Result<()> {
        match self.mapping.flags().find(|flag| matches!(*flag, "--entity-id" | "--table")) {
            Some(flag) => Err(Error::invalid(format!("it is {kind}, which takes no {flag}"))),
            None => Ok(()),
        }
    }

    fn cloud_events(&self) -> CloudEvents {
        CloudEvents {
            entity_type: self.entity_type.clone().unwrap_or("cloudevents".to_owned()),
            entity_id: self.mapping.entity_id.clone(),
            times: self.times.clone(),
        }
    }

    fn changes(&self, tool: Tool, message: &Message) -> Result<Changes> {
        let changes =
            Changes::new(tool, self.entity_type.as_deref(), &self.mapping, std::iter::empty());
        match tool {
            Tool::Debezium => Ok(changes.with_usual_key(key_columns(message).unwrap_or_default())),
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

/// Debezium's key is an object of the primary key's columns, perhaps beside its schema.
fn key_columns(message: &Message) -> Option<Vec<String>> {
    let (_, key) = framing::split(&message.key.as_ref()?.0, false).ok()?;
    let members = json::members(text_of(key).ok()?).ok()?;
    let names = |members: &[Member<'_>]| members.iter().map(|it| it.name.to_string()).collect();
    match &members[..] {
        [schema, payload] if schema.name == "schema" && payload.name == "payload" => {
            Some(names(&json::members(payload.raw).ok()?))
        }
        _ => Some(names(&members)),
    }
}

fn with_attributes(data: &str, message: &Message) -> Result<String> {
    json::Json::parse(data)?;
    let attributes = message.headers.iter().filter_map(|(name, value)| {
        Some((name.strip_prefix(ATTRIBUTE)?, json::string(value.text()?)))
    });
    Ok(json::object(attributes.chain([("data", data.to_owned())])))
}
