//! The log holds a batch as its submitted values, column after column, in Postcard's encoding.
//!
//! A column ends after its last value that is not empty or 0, so one that nobody fills takes a
//! byte. Hashes and fields follow from the values, and are worked out again by whoever reads them.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Body, EventBatch, Header, Names, Row};
use crate::message::BROKER_TAGS;
use crate::{BusinessTime, Error, Result};

/// The order of these columns is part of the log's format.
#[derive(Serialize, Deserialize)]
struct Logged<'a> {
    #[serde(borrow)]
    entity_types: Vec<&'a str>,
    type_numbers: Vec<u32>,
    event_ids: Vec<&'a str>,
    entity_ids: Vec<&'a str>,
    event_types: Vec<&'a str>,
    sources: Vec<&'a str>,
    traces: Vec<&'a str>,
    micros: Vec<i64>,
    nanos: Vec<u16>,
    global_sequences: Vec<i64>,
    shard_sequences: Vec<i32>,
    event_versions: Vec<i32>,
    bodies: Vec<Body<'a>>,
    tag_counts: Vec<u32>,
    tags: Vec<(&'a str, &'a str)>,
    header_member_counts: Vec<u16>,
    header_members: Vec<u16>,
}

fn trimmed<'a, T: Default + PartialEq>(
    batch: &'a EventBatch,
    value: impl Fn(Row<'a>) -> T,
) -> Vec<T> {
    let last = (0..batch.len()).rfind(|row| value(batch.row(*row)) != T::default());
    (0..last.map_or(0, |last| last + 1)).map(|row| value(batch.row(row))).collect()
}

fn at<T: Copy + Default>(column: &[T], row: usize) -> T {
    column.get(row).copied().unwrap_or_default()
}

impl EventBatch {
    /// Adds the batch's bytes to `output`. They hold nothing of the rows that were taken out.
    pub fn encode(&self, output: Vec<u8>) -> Result<Vec<u8>> {
        let mut entity_types = Names::default();
        let type_numbers = self.rows().map(|row| entity_types.number(row.entity_type()));
        let mut type_numbers: Vec<u32> = type_numbers.collect();
        if entity_types.len() <= 1 {
            type_numbers.clear();
        }
        let logged = Logged {
            entity_types: entity_types.iter().map(String::as_str).collect(),
            type_numbers,
            event_ids: trimmed(self, Row::event_id),
            entity_ids: trimmed(self, Row::entity_id),
            event_types: trimmed(self, Row::event_type),
            sources: trimmed(self, Row::source_system),
            traces: trimmed(self, Row::trace_id),
            micros: trimmed(self, |row| row.business_time().micros()),
            nanos: trimmed(self, |row| row.business_time().extra_nanos()),
            global_sequences: trimmed(self, Row::global_sequence),
            shard_sequences: trimmed(self, Row::shard_sequence),
            event_versions: trimmed(self, Row::event_version),
            bodies: trimmed(self, Row::body),
            tag_counts: trimmed(self, |row| row.tags().len() as u32),
            tags: self.rows().flat_map(Row::tags).collect(),
            header_member_counts: trimmed(self, |row| row.header_members().len() as u16),
            header_members: self.rows().flat_map(Row::header_members).copied().collect(),
        };
        if logged.bodies.contains(&Body::Cells) {
            return Err(Error::bug("a file's rows cannot go through the log"));
        }
        postcard::to_extend(&logged, output).map_err(Error::bug)
    }

    pub fn decode(bytes: &[u8]) -> Result<Self> {
        let logged: Logged<'_> = postcard::from_bytes(bytes).map_err(Error::invalid)?;
        let mut batch = Self::default();
        batch.reserve(logged.event_ids.len(), bytes.len());
        let mut tags = logged.tags.iter();
        let mut members = &logged.header_members[..];
        for (row, event_id) in logged.event_ids.iter().enumerate() {
            let own_tags = tags.by_ref().take(at(&logged.tag_counts, row) as usize).copied();
            let (of_broker, own_tags): (Vec<_>, Vec<_>) =
                own_tags.partition(|(name, _)| name.starts_with(BROKER_TAGS));
            let own_tags: BTreeMap<String, String> =
                own_tags.into_iter().map(|(name, value)| (name.into(), value.into())).collect();
            let count = usize::from(at(&logged.header_member_counts, row));
            let others = members.split_off(..count).unwrap_or_default();
            let entity_type = at(&logged.entity_types, at(&logged.type_numbers, row) as usize);
            let time = BusinessTime::from_parts(at(&logged.micros, row), at(&logged.nanos, row));
            let header = Header {
                event_id,
                event_type: at(&logged.event_types, row),
                source_system: at(&logged.sources, row),
                trace_id: at(&logged.traces, row),
                global_sequence: at(&logged.global_sequences, row),
                shard_sequence: at(&logged.shard_sequences, row),
                event_version: at(&logged.event_versions, row),
                tags: &own_tags,
                ..Header::new(entity_type, at(&logged.entity_ids, row), time)
            };
            let is_field = |place: usize, _: &str| !others.contains(&(place as u16));
            batch.push_body(&header, at(&logged.bodies, row), is_field)?;
            // A broker's tags are added after the checks, so the limit on tags does not count them.
            if !of_broker.is_empty() {
                batch.set_broker_tags(row, of_broker.into_iter());
            }
        }
        Ok(batch)
    }
}
