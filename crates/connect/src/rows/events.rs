//! Events in their own forms, JSON and Protobuf, need no mapping.

use prost::Message;
use reprise_model::batch::{self, EventBatch, Header};
use reprise_model::names::quote;
use reprise_model::proto::ReplayEvent;
use reprise_model::time_text::TimeReader;
use reprise_model::{Error, Event, RecordTime, Result, content, event_json, json};

use super::Form;
use crate::read::text_of;

pub struct JsonEvents {
    pub entity_type: Option<String>,
    pub times: TimeReader,
    pub carries_record_times: bool,
}

pub struct ProtobufEvents {
    pub entity_type: Option<String>,
}

impl Form for JsonEvents {
    fn push(&self, batch: &mut EventBatch, record: &[u8], number: u64) -> Result<()> {
        let text = text_of(record)?;
        let members = json::fields(text)?;
        let event = event_json::read(&members, &self.times)?;
        let mut record_time = None;
        if self.carries_record_times {
            let written = super::text(&members, "record_time");
            let time = super::time(&self.times, "record_time", written)?;
            record_time = Some(RecordTime::from_micros(time.micros()));
        }
        let values = || {
            batch::check_json(text)?;
            content::of_members(members.iter().filter(|member| member.name != "business_time"))
        };
        push(batch, of_type(event, self.entity_type.as_ref())?, values, record_time, number)
    }
}

impl Form for ProtobufEvents {
    fn push(&self, batch: &mut EventBatch, record: &[u8], number: u64) -> Result<()> {
        let message = ReplayEvent::decode(record).map_err(|error| {
            Error::invalid(format!(
                "it is no replay.v1.ReplayEvent ({error}). Name another type with --message"
            ))
        })?;
        let event = of_type(message.try_into()?, self.entity_type.as_ref())?;
        push(batch, event, || Ok(content::of_protobuf("", record)), None, number)
    }
}

fn of_type(mut event: Event, given: Option<&String>) -> Result<Event> {
    match given {
        Some(given) if event.entity_type.is_empty() => event.entity_type.clone_from(given),
        Some(given) if *given != event.entity_type => {
            return Err(Error::invalid(format!(
                "the event is of {}, and --entity-type says {}",
                quote(&event.entity_type),
                quote(given)
            )));
        }
        _ => {}
    }
    Ok(event)
}

/// An event that has no id gets one from `values`.
pub fn push(
    batch: &mut EventBatch,
    mut event: Event,
    values: impl FnOnce() -> Result<u128>,
    record_time: Option<RecordTime>,
    number: u64,
) -> Result<()> {
    let has_derived_id = event.event_id.is_empty();
    if has_derived_id {
        event.event_id = content::derived_id(values()?, event.business_time);
    }
    let header = Header { has_derived_id, record_time, ..Header::of_event(&event, number) };
    batch.push_event(&header, &event.payload)
}
