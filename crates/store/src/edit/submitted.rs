//! Gives a stored event back in the form in which it was submitted, so that it can be stored again.

use std::collections::{BTreeSet, HashMap};

use arrow::array::AsArray;
use arrow::datatypes::Int32Type;
use reprise_model::batch::{self, EventBatch};
use reprise_model::fields::Fields;
use reprise_model::json::{self, Json};
use reprise_model::names::{are_alike, quote};
use reprise_model::redaction::{ERASED_TAG, Redaction};
use reprise_model::{Error, Event, Payload, Result};

use crate::archive::columns::flag;
use crate::{Column, EVENT_COLUMNS, Filter, Header, Scan, Snapshot, stored_events};

pub struct Submitted {
    /// The event lacks the numbers that the store filled in.
    pub event: Event,
    /// Whether it was a row of a file. The payload then has its cells.
    pub is_row: bool,
}

impl Snapshot {
    /// Reads the events at some positions, by position.
    pub fn submitted(
        &self,
        entity_type: &str,
        mut positions: Vec<i64>,
    ) -> Result<HashMap<i64, Submitted>> {
        let definition = self.table(entity_type)?.1.definition();
        let mut found = HashMap::new();
        if positions.is_empty() {
            return Ok(found);
        }
        positions.sort_unstable();
        let filter = Filter { positions: Some(positions.into()), ..Filter::default() };
        let mut scan = Scan::of_headers(entity_type, self.present(), &EVENT_COLUMNS, filter);
        scan.columns.extend((0..definition.fields.len()).map(Column::Touches));
        self.scan(&scan, |rows| {
            let flags = rows.column(Header::Flags as usize - 1).as_primitive::<Int32Type>();
            for (row, stored) in stored_events(&rows).enumerate() {
                let touches =
                    |field: usize| rows.column(EVENT_COLUMNS.len() + field).as_boolean().value(row);
                let submitted =
                    Submitted::new(stored.event, flags.value(row), &definition.fields, touches);
                found.insert(stored.position.0, submitted?);
            }
            Ok(())
        })?;
        Ok(found)
    }
}

impl Submitted {
    fn new(
        mut event: Event,
        flags: i32,
        fields: &Fields,
        touches: impl Fn(usize) -> bool,
    ) -> Result<Self> {
        if flags & flag::FILLED_GLOBAL_SEQUENCE != 0 {
            event.global_sequence = 0;
        }
        if flags & flag::FILLED_SHARD_SEQUENCE != 0 {
            event.shard_sequence = 0;
        }
        let is_row = flags & flag::PAYLOAD_IN_FIELDS != 0;
        if let Some(object) = object_of(&event.payload).filter(|_| !is_row) {
            // A member that a mapping took for the header is in the payload, and in no field.
            let is_field = |name: &str| {
                (0..fields.len())
                    .any(|field| touches(field) && are_alike(&fields[field].name, name))
            };
            let members = json::raw_members(object)?.into_iter().map(|(name, _)| name.into_owned());
            event.header_members = members.filter(|name| !is_field(name)).collect();
        }
        Ok(Self { event, is_row })
    }

    /// Gives a field another value, which is JSON. A row of a file has no cell for `null`.
    pub fn set(&mut self, name: &str, value: &str) -> Result<()> {
        let object = match &self.event.payload {
            Payload::Empty => Some("{}"),
            payload => object_of(payload),
        };
        let object = object.ok_or_else(|| {
            Error::invalid(format!(
                "the payload of the event {} is no JSON object. Append its correction instead",
                quote(&self.event.event_id)
            ))
        })?;
        let mut members = json::raw_members(object)?;
        let exact = members.iter().position(|(own, _)| own == name);
        match exact.or_else(|| members.iter().position(|(own, _)| are_alike(own, name))) {
            Some(index) => members[index].1 = value,
            None => members.push((name.into(), value)),
        }
        self.event.payload = Payload::Json(json::object(members));
        self.event.header_members.retain(|member| !are_alike(member, name));
        if let Some(tag) = self.event.tags.remove(ERASED_TAG) {
            let erased = Redaction::of_tag(&tag);
            let still_erased: Redaction =
                erased.names().filter(|it| !are_alike(it, name)).collect();
            if !still_erased.is_empty() {
                self.event.tags.insert(ERASED_TAG.to_owned(), still_erased.to_tag());
            }
        }
        Ok(())
    }

    /// If the event was a row of a file, `batch` must come from [`batch_for`].
    pub(super) fn push_to(&self, batch: &mut EventBatch) -> Result<()> {
        let header = batch::Header::of_event(&self.event, 0);
        if !self.is_row {
            return batch.push_event(&header, &self.event.payload);
        }
        let mut cells = vec![Json::Null; batch.names().len()];
        for member in self.cells()? {
            if let Some(column) = batch.names().iter().position(|name| *name == member.name) {
                cells[column] = member.value.clone();
            }
        }
        batch.push_cells(&header, cells.iter().map(Json::text))
    }

    fn cells(&self) -> Result<Vec<json::Member<'_>>> {
        object_of(&self.event.payload).map_or(Ok(Vec::new()), json::members)
    }
}

fn object_of(payload: &Payload) -> Option<&str> {
    match payload {
        Payload::Json(text) if text.trim_ascii_start().starts_with('{') => Some(text),
        _ => None,
    }
}

/// Returns an empty batch with the columns of some rows, in the order in which they first come.
pub(super) fn batch_for<'a>(rows: impl Iterator<Item = &'a Submitted>) -> Result<EventBatch> {
    let mut names = Vec::new();
    let mut known = BTreeSet::new();
    for row in rows {
        for member in row.cells()? {
            if !known.contains(&*member.name) {
                known.insert(member.name.to_string());
                names.push(member.name.into_owned());
            }
        }
    }
    Ok(EventBatch::with_columns(names, 0))
}
