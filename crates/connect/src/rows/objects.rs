//! A mapping turns any JSON objects, or messages of a registered type, into events. Each object is
//! its event's payload, as it was written.

use std::borrow::Cow;

use reprise_model::batch::{self, EventBatch, Header};
use reprise_model::json::{self, Json, Member};
use reprise_model::names::{self, quote};
use reprise_model::schema::Schemas;
use reprise_model::{Payload, Result, content, wire};

use super::columns::Columns;
use super::wanted::not_single;
use super::{Cells, Form, MappedRows};
use crate::logs::access;
use crate::read::{Chunk, text_of};

/// An encoding says how a record becomes a JSON object.
#[derive(Clone)]
pub enum Encoding {
    Json,
    AccessLog,
    Message { schemas: Schemas, type_url: String },
}

impl Encoding {
    /// Finds the registered Protobuf type that `--message` names.
    pub fn of_message(schemas: Schemas, name: &str) -> Result<Self> {
        let type_url = format!("type.googleapis.com/{}", schemas.find(name)?);
        Ok(Self::Message { schemas, type_url })
    }

    pub fn text<'a>(&self, record: &'a [u8]) -> Result<Cow<'a, str>> {
        match self {
            Self::Json => text_of(record).map(Cow::Borrowed),
            Self::AccessLog => access::object(text_of(record)?).map(Cow::Owned),
            Self::Message { schemas, type_url } => {
                schemas.to_json(type_url, record).map(Cow::Owned)
            }
        }
    }
}

pub struct ObjectRows {
    pub columns: Columns,
    pub encoding: Encoding,
}

/// This pairs each column that the header is made from with the member that has it.
struct Found<'a> {
    members: &'a [Member<'a>],
    pairs: Vec<(usize, usize)>,
}

impl<'a> Found<'a> {
    fn new(columns: &Columns, members: &'a [Member<'a>]) -> Self {
        let member_of = |column: usize| {
            let name = &columns.names[column];
            let exact = members.iter().rposition(|member| member.name == *name);
            exact.or_else(|| names::find(name, members.iter().map(|member| &*member.name)))
        };
        let pairs = columns.used.iter().filter_map(|column| Some((*column, member_of(*column)?)));
        Self { members, pairs: pairs.collect() }
    }

    fn value(&self, column: usize) -> &'a Json<'a> {
        let pair = self.pairs.iter().find(|(used, _)| *used == column);
        pair.map_or(&Json::Null, |(_, member)| &self.members[*member].value)
    }

    fn column(&self, member: usize) -> Option<usize> {
        self.pairs.iter().find(|(_, used)| *used == member).map(|(column, _)| *column)
    }
}

impl Form for ObjectRows {
    fn push(&self, batch: &mut EventBatch, record: &[u8], number: u64) -> Result<()> {
        let text = self.encoding.text(record)?;
        let members = json::fields(&text)?;
        self.push_object(
            batch,
            Object { record, text: &text, own: members.len(), members: &members },
            number,
        )
    }
}

/// An object is a record that has been read as JSON.
pub struct Object<'a> {
    pub record: &'a [u8],
    pub text: &'a str,
    /// The first `own` members are the object's. Any others came beside it, and a mapping may name
    /// them.
    pub members: &'a [Member<'a>],
    pub own: usize,
}

impl ObjectRows {
    pub fn push_object(
        &self,
        batch: &mut EventBatch,
        object: Object<'_>,
        number: u64,
    ) -> Result<()> {
        let columns = &self.columns;
        let Object { record, text, members, own } = object;
        let found = Found::new(columns, members);
        let members = &members[..own];
        let is_nested =
            |column: &usize| matches!(found.value(*column), Json::Array(_) | Json::Object(_));
        if columns.used.iter().any(is_nested)
            && let Some(column) = columns.mapped().find(is_nested)
        {
            return Err(not_single().at(format!("column {}", quote(columns.name(column)))));
        }
        let values = || {
            batch::check_json(text)?;
            let is_time =
                |member: usize| found.column(member).is_some_and(|column| columns.is_time(column));
            content::of_members(
                (0..members.len()).filter(|index| !is_time(*index)).map(|index| &members[index]),
            )
        };
        let is_field =
            |member: usize| found.column(member).is_none_or(|column| columns.is_field(column));
        let cell = |column: usize| found.value(column).text();
        columns.with_headers(number, cell, values, |header, belongs| match &self.encoding {
            _ if columns.has_several_events() => {
                let column = |member: &Member<'_>| {
                    names::find(&member.name, columns.names.iter().map(String::as_str))
                };
                let own = members
                    .iter()
                    .enumerate()
                    .filter(|(index, member)| is_field(*index) && belongs(column(member)));
                let payload = json::object(own.map(|(_, member)| (&member.name, member.raw)));
                batch.push_event(header, &Payload::Json(payload))
            }
            Encoding::Json | Encoding::AccessLog => {
                batch.push_object(header, text, members, is_field)
            }
            Encoding::Message { type_url, .. } => {
                let named = Some(header.event_type).filter(|name| !name.is_empty());
                batch.push_event(
                    &Header {
                        event_type: named.unwrap_or(wire::default_event_type(type_url)),
                        ..*header
                    },
                    &Payload::Protobuf { type_url: type_url.clone(), bytes: record.to_vec() },
                )
            }
        })
    }
}

impl MappedRows for ObjectRows {
    fn columns(&self) -> &Columns {
        &self.columns
    }

    fn visit(&self, chunk: &Chunk, visit: &mut dyn FnMut(u64, Cells<'_>) -> bool) {
        for (place, range) in chunk.rows() {
            let Ok(text) = self.encoding.text(&chunk.bytes[range]) else { continue };
            let Ok(members) = json::fields(&text) else { continue };
            let found = Found::new(&self.columns, &members);
            let cells = (0..self.columns.names.len()).map(|column| found.value(column).text());
            if !visit(place.number, &cells.collect::<Vec<_>>()) {
                break;
            }
        }
    }
}
