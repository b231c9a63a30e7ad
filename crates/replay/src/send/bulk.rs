//! If nothing paces or changes the events and no run keeps them, a plan is written as JSON Lines
//! straight from its columns. That skips the feed and the sender, and builds no event.

use std::io::Write;

use arrow::array::{Array, AsArray, RecordBatch, StringArray};
use reprise_model::event_json::{self, Line};
use reprise_model::{BusinessTime, Result, Zone};
use reprise_store::Header;

use super::batch::cannot_write;
use super::feed::PlanHash;
use crate::plan::columns::Columns;
use crate::plan::{Batches, Head};
use crate::runs::Journal;

pub fn write(
    batches: Batches,
    head: &Head,
    output: &mut dyn Write,
    journal: &Journal,
) -> Result<()> {
    let mut hash = PlanHash::new(head);
    let mut text = Vec::new();
    for rows in batches {
        let rows = rows?;
        text.clear();
        add_lines(&rows, &head.zone, &mut text);
        output.write_all(&text).and_then(|()| output.flush()).map_err(cannot_write)?;
        Columns(&rows).longs(Header::Position).values().iter().for_each(|it| hash.add(*it));
        journal.status().delivered += rows.num_rows() as u64;
    }
    journal.status().plan_hash = Some(hash.finish());
    Ok(())
}

fn text_at(texts: &StringArray, row: usize) -> &str {
    if texts.is_valid(row) { texts.value(row) } else { "" }
}

/// Caches the spelling of the last time, since neighbouring events often share a time and spelling
/// one is slow.
#[derive(Default)]
struct LastTime(Option<(BusinessTime, String)>);

impl LastTime {
    fn spelled(&mut self, time: BusinessTime, zone: &Zone) -> &str {
        self.0.take_if(|(last, _)| *last != time);
        &self.0.get_or_insert_with(|| (time, zone.format(time))).1
    }
}

fn add_lines(rows: &RecordBatch, zone: &Zone, text: &mut Vec<u8>) {
    use Header::*;
    let columns = Columns(rows);
    let [positions, versions, superseded, global_sequences] =
        [Position, Version, Supersedes, GlobalSequence].map(|it| columns.longs(it));
    let [shard_sequences, event_versions] =
        [ShardSequence, EventVersion].map(|it| columns.ints(it));
    let [record_times, business_times] =
        [RecordTime, Header::BusinessTime].map(|it| columns.micros(it));
    let [
        event_ids,
        sources,
        traces,
        entity_types,
        entity_ids,
        event_types,
        payloads,
        payload_types,
    ] = [EventId, SourceSystem, TraceId, EntityType, EntityId, EventType, Payload, PayloadType]
        .map(|it| columns.texts(it));
    let tags = columns.get(Tags).as_map();
    let protobuf = columns.get(PayloadBytes).as_binary::<i32>();
    let [tag_names, tag_values] = [tags.keys(), tags.values()].map(|it| it.as_string::<i32>());
    let mut recorded = LastTime::default();
    let mut happened = LastTime::default();
    for (row, nanos) in columns.nanos().enumerate() {
        let payload = match (protobuf.is_valid(row), payloads.is_valid(row)) {
            (true, _) => {
                event_json::protobuf_payload(text_at(payload_types, row), protobuf.value(row))
                    .into()
            }
            (false, true) => event_json::on_one_line(payloads.value(row)),
            (false, false) => "null".into(),
        };
        let own_tags = tags.offsets()[row] as usize..tags.offsets()[row + 1] as usize;
        let time =
            |micros: i64, nanos: i32| reprise_model::BusinessTime::from_parts(micros, nanos as u16);
        let line = Line {
            position: positions.value(row),
            version: versions.value(row),
            record_time: recorded.spelled(time(record_times[row], 0), zone),
            supersedes: superseded.is_valid(row).then(|| superseded.value(row)),
            event_id: text_at(event_ids, row),
            business_time: happened.spelled(time(business_times[row], nanos), zone),
            global_sequence: global_sequences.value(row),
            shard_sequence: shard_sequences.value(row),
            source_system: text_at(sources, row),
            event_version: if event_versions.is_valid(row) { event_versions.value(row) } else { 0 },
            trace_id: text_at(traces, row),
            entity_type: text_at(entity_types, row),
            entity_id: text_at(entity_ids, row),
            tags: own_tags.map(|tag| (tag_names.value(tag), text_at(tag_values, tag))),
            event_type: text_at(event_types, row),
            header_members: &[],
            payload: &payload,
        };
        line.write(text);
        text.push(b'\n');
    }
}
