//! The lines of a JSON Lines file, as events.

use std::collections::HashSet;

use reprise_model::batch::{self, EventBatch, Header};
use reprise_model::json::{self, Json, Member};
use reprise_model::names::{self, quote};
use reprise_model::time_text::TimeReader;
use reprise_model::{Error, RecordTime, Result, Zone, content, event_json};

use crate::mapping::Columns;
use crate::parser::{NOT_UTF8, Output};
use crate::{Chunk, Mapping};

pub enum JsonRows {
    /// Any objects. Each line, as it was written, is its event's payload.
    Mapped(Columns),
    /// Events in their own JSON form.
    Events { entity_type: Option<String>, times: TimeReader, carries_record_times: bool },
}

fn text_of(line: &[u8]) -> Result<&str> {
    std::str::from_utf8(line.trim_ascii()).map_err(|_| Error::invalid(NOT_UTF8))
}

fn objects(start: &[u8]) -> impl Iterator<Item = (u64, Result<Vec<Member<'_>>>)> {
    let lines = (1..).zip(start.split(|byte| *byte == b'\n')).flat_map(|(number, line)| {
        line.split(|byte| *byte == b'\r').map(move |line| (number, line))
    });
    lines
        .filter(|(_, line)| !line.trim_ascii().is_empty())
        .map(|(number, line)| (number, text_of(line).and_then(json::members)))
}

pub fn is_event_form(start: &[u8]) -> bool {
    objects(start)
        .filter_map(|(_, members)| members.ok())
        .take(100)
        .any(|members| event_json::is_event(&members))
}

/// The keys of the first objects, up to the one by which all that the mapping names have shown.
pub fn keys(start: &[u8], mapping: &Mapping) -> Result<Vec<String>, (u64, Error)> {
    let (mut keys, mut seen, mut first_error) = (Vec::new(), HashSet::new(), None);
    let mut missing: HashSet<String> =
        mapping.columns().map(|(_, column)| column.to_lowercase()).collect();
    for (line, members) in objects(start) {
        match members {
            Ok(members) => {
                for member in members.iter().filter(|member| seen.insert(member.name.to_string())) {
                    missing.remove(&member.name.to_lowercase());
                    keys.push(member.name.to_string());
                }
                if missing.is_empty() {
                    break;
                }
            }
            Err(error) => drop(first_error.get_or_insert((line, error))),
        }
    }
    match first_error {
        Some((line, error)) if keys.is_empty() => Err((
            line,
            Error::invalid(format!("{error}. JSON Lines has one whole object on each line")),
        )),
        _ => Ok(keys),
    }
}

impl JsonRows {
    pub fn of_events(
        entity_type: Option<&str>,
        mapping: &Mapping,
        store_zone: &Zone,
    ) -> Result<Self> {
        let unused = mapping
            .columns()
            .find(|named| *named != ("--record-time", "record_time"))
            .map(|(flag, _)| flag);
        if let Some(flag) = unused.or(mapping.time_value.as_ref().map(|_| "--time-value")) {
            return Err(Error::invalid(format!(
                "the file holds events in their own JSON form, which needs no {flag}. To map its keys yourself, give --entity-id too"
            )));
        }
        Ok(Self::Events {
            entity_type: entity_type.map(str::to_owned),
            times: mapping.times(store_zone)?,
            carries_record_times: mapping.record_time.is_some(),
        })
    }

    pub fn parse(&self, chunk: &Chunk, output: &mut Output<'_>) {
        let mut start = 0;
        for (line, end) in (chunk.first_line..)
            .zip(memchr::memchr_iter(chunk.line_break, &chunk.bytes).chain([chunk.bytes.len()]))
        {
            let range = std::mem::replace(&mut start, end + 1)..end;
            let bytes = &chunk.bytes[range.clone()];
            if !bytes.trim_ascii().is_empty()
                && !output.row(line, range, |batch| self.push(batch, text_of(bytes)?, line))
            {
                return;
            }
        }
    }

    fn push(&self, batch: &mut EventBatch, text: &str, line: u64) -> Result<()> {
        let members = json::fields(text)?;
        let values = |skipped: Option<usize>| {
            batch::check_json(text)?;
            content::of_members(
                members
                    .iter()
                    .enumerate()
                    .filter(|(index, _)| Some(*index) != skipped)
                    .map(|(_, member)| member),
            )
        };
        match self {
            Self::Mapped(columns) => {
                let member_of = |column: usize| {
                    let name = &columns.names[column];
                    members
                        .iter()
                        .rposition(|member| member.name == *name)
                        .or_else(|| names::find(name, members.iter().map(|member| &*member.name)))
                };
                let mapped: Vec<(usize, usize)> = columns
                    .mapped()
                    .filter_map(|column| Some((column, member_of(column)?)))
                    .collect();
                if let Some((column, _)) = mapped.iter().find(|(_, member)| {
                    matches!(members[*member].value, Json::Array(_) | Json::Object(_))
                }) {
                    return Err(Error::invalid(
                        "a single value is needed here, not an object or an array",
                    )
                    .at(format!("column {}", quote(&columns.names[*column]))));
                }
                let cell = |column: usize| {
                    mapped
                        .iter()
                        .find(|(mapped, _)| *mapped == column)
                        .map_or("", |(_, member)| members[*member].value.text())
                };
                let time = mapped
                    .iter()
                    .find(|(column, _)| columns.is_time(*column))
                    .map(|(_, member)| *member);
                let is_field = |member: usize| {
                    mapped
                        .iter()
                        .all(|(column, mapped)| *mapped != member || columns.is_field(*column))
                };
                columns.with_header(
                    line,
                    cell,
                    || values(time),
                    |header| batch.push_object(header, text, &members, is_field),
                )
            }
            Self::Events { entity_type, times, carries_record_times } => {
                let mut event = event_json::read(&members, times)?;
                match entity_type {
                    Some(given) if event.entity_type.is_empty() => {
                        event.entity_type.clone_from(given)
                    }
                    Some(given) if *given != event.entity_type => {
                        return Err(Error::invalid(format!(
                            "the event is of {}, and --entity-type says {}",
                            quote(&event.entity_type),
                            quote(given)
                        )));
                    }
                    _ => {}
                }
                let has_derived_id = event.event_id.is_empty();
                if has_derived_id {
                    event.event_id = content::derived_id(
                        values(members.iter().position(|member| member.name == "business_time"))?,
                        event.business_time,
                    );
                }
                let record_time =
                    carries_record_times.then(|| record_time(&members, times)).transpose()?;
                batch.push_event(
                    &Header { has_derived_id, record_time, ..Header::of_event(&event, line) },
                    &event.payload,
                )
            }
        }
    }
}

fn record_time(members: &[Member<'_>], times: &TimeReader) -> Result<RecordTime> {
    let text = members
        .iter()
        .rfind(|member| member.name == "record_time")
        .map_or("", |member| member.value.text());
    let time = times
        .read(text)
        .map_err(|problem| Error::invalid(problem.describe(text)).at("record_time"))?;
    Ok(RecordTime::from_micros(time.micros()))
}
