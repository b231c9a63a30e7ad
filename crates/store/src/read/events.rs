//! Reads whole events one by one, merging the entity types in position order.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};

use arrow::array::{Array, AsArray, RecordBatch};
use arrow::datatypes::{Int32Type, Int64Type, TimestampMicrosecondType};
use reprise_model::{
    BusinessTime, Event, EventFilter, Payload, Position, RecordTime, Result, StoredEvent, Version,
};

use super::logical::Column;
use super::request::{Filter, Scan};
use super::scan::Piece;
use super::snapshot::Snapshot;
use crate::archive::columns::{Header, UTC};

/// The columns that [`stored_events`] reads, in its order.
pub const EVENT_COLUMNS: [Header; 23] = Header::ALL;

/// Turns rows whose first columns are [`EVENT_COLUMNS`] into events.
pub fn stored_events(rows: &RecordBatch) -> impl Iterator<Item = StoredEvent> {
    (0..rows.num_rows()).map(|row| EventRow { rows, row }.event())
}

struct EventRow<'a> {
    rows: &'a RecordBatch,
    row: usize,
}

impl EventRow<'_> {
    fn get(&self, header: Header) -> Option<&dyn Array> {
        Some(&**self.rows.column(header as usize - 1)).filter(|column| column.is_valid(self.row))
    }

    fn long(&self, header: Header) -> i64 {
        self.get(header).map_or(0, |column| column.as_primitive::<Int64Type>().value(self.row))
    }

    fn int(&self, header: Header) -> i32 {
        self.get(header).map_or(0, |column| column.as_primitive::<Int32Type>().value(self.row))
    }

    fn micros(&self, header: Header) -> i64 {
        self.get(header)
            .map_or(0, |column| column.as_primitive::<TimestampMicrosecondType>().value(self.row))
    }

    fn text(&self, header: Header) -> String {
        self.get(header).map_or("", |column| column.as_string::<i32>().value(self.row)).to_owned()
    }

    fn event(&self) -> StoredEvent {
        let time = BusinessTime::from_parts(
            self.micros(Header::BusinessTime),
            self.int(Header::BusinessNanos) as u16,
        );
        let mut event =
            Event::new(self.text(Header::EntityType), self.text(Header::EntityId), time);
        event.event_id = self.text(Header::EventId);
        event.event_type = self.text(Header::EventType);
        event.global_sequence = self.long(Header::GlobalSequence);
        event.shard_sequence = self.int(Header::ShardSequence);
        event.source_system = self.text(Header::SourceSystem);
        event.event_version = self.int(Header::EventVersion);
        event.trace_id = self.text(Header::TraceId);
        if let Some(tags) = self.get(Header::Tags).map(|tags| tags.as_map().value(self.row)) {
            let texts = |column: usize| {
                tags.column(column)
                    .as_string::<i32>()
                    .iter()
                    .map(|text| text.unwrap_or_default().to_owned())
            };
            event.tags = texts(0).zip(texts(1)).collect();
        }
        if let Some(bytes) = self.get(Header::PayloadBytes) {
            event.payload = Payload::Protobuf {
                type_url: self.text(Header::PayloadType),
                bytes: bytes.as_binary::<i32>().value(self.row).to_vec(),
            };
        } else if self.get(Header::Payload).is_some() {
            event.payload = Payload::Json(self.text(Header::Payload));
        }
        let record_time = RecordTime::from_micros(self.micros(Header::RecordTime));
        let mut stored = StoredEvent::new(
            Position(self.long(Header::Position)),
            Version(self.long(Header::Version)),
            record_time,
            event,
        );
        stored.supersedes =
            self.get(Header::Supersedes).map(|_| Position(self.long(Header::Supersedes)));
        stored.is_void =
            self.get(Header::Void).is_some_and(|voids| voids.as_boolean().value(self.row));
        stored
    }
}

impl Snapshot {
    /// Returns whether an entity has an event at any time, also one that was corrected since.
    pub fn has_entity(&self, entity_type: &str, entity_id: &str) -> Result<bool> {
        let filter = Filter { entity_ids: Some(vec![entity_id.to_owned()]), ..Filter::default() };
        let scan = Scan::of_headers(entity_type, self.present(), &[Header::EntityId], filter);
        for piece in self.plan(&scan)?.pieces {
            if !piece.read()?.is_empty() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Hands `take` the newest version's events of one type that pass a filter, in position order.
    pub fn each_event(
        &self,
        entity_type: &str,
        filter: Filter,
        mut take: impl FnMut(Event) -> Result<()>,
    ) -> Result<()> {
        let scan = Scan::of_headers(entity_type, self.present(), &EVENT_COLUMNS, filter);
        self.scan(&scan, |rows| stored_events(&rows).try_for_each(|stored| take(stored.event)))
    }
}

/// Merges the entity types, holding at most one row group of each.
pub struct EventStream {
    cursors: Vec<Cursor>,
    /// For each cursor, a position that its next event does not lie before.
    heads: BinaryHeap<Reverse<(Position, usize)>>,
}

#[derive(Default)]
struct Cursor {
    pieces: VecDeque<Piece>,
    batches: VecDeque<RecordBatch>,
    row: usize,
}

impl Snapshot {
    /// Streams the events after one position and through another, with corrections and voids.
    pub fn events(&self, after: Position, through: Position) -> Result<EventStream> {
        self.events_for(&EventFilter::default(), after, through)
    }

    /// Works like [`Self::events`], but it may leave out those that `filter` would not let pass.
    pub fn events_for(
        &self,
        filter: &EventFilter,
        after: Position,
        through: Position,
    ) -> Result<EventStream> {
        let mut stream = EventStream { cursors: Vec::new(), heads: BinaryHeap::new() };
        let entity_ids = Some(filter.entity_ids.clone()).filter(|ids| !ids.is_empty());
        for entity_type in
            self.catalog().tables.keys().filter(|name| after < through && filter.passes_type(name))
        {
            let plan = self.plan(&Scan {
                entity_type: entity_type.clone(),
                moment: self.present(),
                columns: EVENT_COLUMNS.map(Column::Header).into(),
                filter: Filter {
                    after,
                    through: Some(through),
                    entity_ids: entity_ids.clone(),
                    ..Filter::default()
                },
                zone: UTC.to_owned(),
            })?;
            stream.cursors.push(Cursor { pieces: plan.pieces.into(), ..Cursor::default() });
            stream.queue(stream.cursors.len() - 1);
        }
        Ok(stream)
    }

    /// Returns the events after a position, straight from the log, if none of them is archived.
    pub fn logged_events(&self, after: Position) -> Option<impl Iterator<Item = StoredEvent>> {
        let memtable = &self.state.memtable;
        let is_logged = after >= self.catalog().flushed.position.max(memtable.last_import);
        let commits = memtable.commits_from(move |commit| commit.last_position > after);
        let events =
            commits.filter_map(|(_, entry)| entry.events.as_ref()).flat_map(move |events| {
                let first = events.positions.partition_point(|position| *position <= after.0);
                (first..events.positions.len()).map(|row| events.stored_event(row))
            });
        // Only a scan applies a restriction.
        (is_logged && self.restriction().is_none()).then_some(events)
    }
}

impl EventStream {
    fn queue(&mut self, index: usize) {
        let cursor = &self.cursors[index];
        let loaded = cursor
            .batches
            .front()
            .map(|rows| Position(EventRow { rows, row: cursor.row }.long(Header::Position)));
        let unread = cursor.pieces.front().map(|piece| piece.first_position);
        if let Some(position) = loaded.or(unread) {
            self.heads.push(Reverse((position, index)));
        }
    }

    /// Returns the next event, with its `_flags`.
    pub(crate) fn next_flagged(&mut self) -> Result<Option<(StoredEvent, i32)>> {
        while let Some(Reverse((_, index))) = self.heads.pop() {
            let cursor = &mut self.cursors[index];
            let mut found = None;
            if let Some(rows) = cursor.batches.front() {
                let row = EventRow { rows, row: cursor.row };
                found = Some((row.event(), row.int(Header::Flags)));
                cursor.row = (cursor.row + 1) % rows.num_rows();
                if cursor.row == 0 {
                    cursor.batches.pop_front();
                }
            } else if let Some(piece) = cursor.pieces.pop_front() {
                // After a failure the stream ends, rather than go on with a gap.
                cursor.batches = piece.read().inspect_err(|_| self.heads.clear())?.into();
            }
            self.queue(index);
            if found.is_some() {
                return Ok(found);
            }
        }
        Ok(None)
    }
}

impl Iterator for EventStream {
    type Item = Result<StoredEvent>;

    fn next(&mut self) -> Option<Self::Item> {
        self.next_flagged().map(|found| found.map(|(event, _)| event)).transpose()
    }
}
