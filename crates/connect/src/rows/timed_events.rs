//! With `--event`, a row with several times gives an event for each that is filled.
//!
//! `--event Placed=placed_at --event Paid=paid_at` makes two events of a paid order, and one of an
//! order that is not yet paid.

use reprise_model::names::{self, quote};
use reprise_model::{Error, Result};

use crate::Mapping;

const ALL_OTHERS: &str = "*";

/// A row may give this event, if its column of time is filled.
pub struct TimedEvent {
    pub event_type: String,
    pub time: usize,
    fields: Vec<usize>,
    takes_others: bool,
}

pub struct TimedEvents(pub Vec<TimedEvent>);

fn pair<'a>(flag: &str, text: &'a str) -> Result<(&'a str, &'a str)> {
    let pair = text.split_once('=').map(|(event_type, rest)| (event_type.trim(), rest.trim()));
    pair.filter(|(event_type, rest)| !event_type.is_empty() && !rest.is_empty()).ok_or_else(|| {
        Error::invalid(format!(
            "{flag}: write {} as TYPE=COLUMN, such as Paid=paid_at",
            quote(text)
        ))
    })
}

fn fields(list: &str) -> impl Iterator<Item = &str> {
    list.split(',').map(str::trim)
}

/// Returns the columns that `--event` names, and those that `--event-fields` does.
pub fn named_columns(mapping: &Mapping) -> Result<(Vec<String>, Vec<String>)> {
    let mut times = Vec::new();
    let mut named = Vec::new();
    for text in &mapping.event {
        times.push(pair("--event", text)?.1.to_owned());
    }
    for text in &mapping.event_fields {
        let (_, list) = pair("--event-fields", text)?;
        named.extend(fields(list).filter(|name| *name != ALL_OTHERS).map(str::to_owned));
    }
    Ok((times, named))
}

impl TimedEvents {
    /// `find` gives the column for any of [`named_columns`].
    pub fn new(mapping: &Mapping, find: impl Fn(&str) -> Result<usize>) -> Result<Self> {
        let mut timed_events: Vec<TimedEvent> = Vec::new();
        for text in &mapping.event {
            let (event_type, time) = pair("--event", text)?;
            if timed_events.iter().any(|event| event.event_type == event_type) {
                return Err(Error::invalid(format!("--event names {} twice", quote(event_type))));
            }
            let event_type = event_type.to_owned();
            let time = find(time)?;
            timed_events.push(TimedEvent {
                event_type,
                time,
                fields: Vec::new(),
                takes_others: false,
            });
        }
        for text in &mapping.event_fields {
            let (event_type, list) = pair("--event-fields", text)?;
            let types = timed_events.iter().map(|event| event.event_type.as_str());
            let index = names::find(event_type, types.clone()).ok_or_else(|| {
                Error::invalid(format!(
                    "--event-fields names {}, and no --event does. {}",
                    quote(event_type),
                    names::alternatives(event_type, "events", types)
                ))
            })?;
            for name in fields(list) {
                match name {
                    ALL_OTHERS => timed_events[index].takes_others = true,
                    _ => timed_events[index].fields.push(find(name)?),
                }
            }
        }
        Ok(Self(timed_events))
    }

    /// Says whether some event has been given this column. `None` is one that the mapping does not
    /// know.
    pub fn is_assigned(&self, column: Option<usize>) -> bool {
        self.0.iter().any(|event| event.takes_others || event.names(column))
    }

    /// A field that no event has been given goes with the row's latest, so that it never shows early.
    pub fn includes(&self, event: &TimedEvent, is_latest: bool, column: Option<usize>) -> bool {
        match self.0.iter().any(|other| other.names(column)) {
            true => event.names(column),
            false => event.takes_others || (is_latest && !self.is_assigned(column)),
        }
    }
}

impl TimedEvent {
    fn names(&self, column: Option<usize>) -> bool {
        column.is_some_and(|column| self.fields.contains(&column))
    }
}
