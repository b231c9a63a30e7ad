//! Builds the header's columns, in one pass over the rows.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, BinaryArray, BooleanArray, Int32Array, Int64Array, MapBuilder, StringBuilder,
    TimestampMicrosecondArray, new_null_array,
};
use arrow::datatypes::DataType;
use reprise_model::batch::{Body, EventBatch, Row};

use super::columns::{self, Header, UTC, flag};
use super::rows::Placed;

/// Rows are given by number, and those that get no value are null. So a column that is rarely set
/// costs nothing for each row.
pub struct Texts {
    builder: StringBuilder,
    rows: usize,
    total: usize,
}

impl Texts {
    pub fn new(total: usize) -> Self {
        Self { builder: StringBuilder::with_capacity(0, 0), rows: 0, total }
    }

    pub fn set(&mut self, row: usize, text: &str) {
        if self.rows == 0 {
            // The first value hints at the size of the others, which saves copies as the column grows.
            self.builder = StringBuilder::with_capacity(
                self.total,
                if row == 0 { self.total * text.len().min(64) } else { 0 },
            );
        }
        self.pad_to(row);
        self.builder.append_value(text);
        self.rows += 1;
    }

    fn set_unless_empty(&mut self, row: usize, text: &str) {
        if !text.is_empty() {
            self.set(row, text);
        }
    }

    fn pad_to(&mut self, rows: usize) {
        if rows > self.rows {
            self.builder.append_nulls(rows - std::mem::replace(&mut self.rows, rows));
        }
    }

    pub fn finish(&mut self) -> ArrayRef {
        if self.rows == 0 {
            return new_null_array(&DataType::Utf8, self.total);
        }
        self.pad_to(self.total);
        Arc::new(self.builder.finish())
    }
}

pub struct HeaderColumns<'a> {
    total: usize,
    /// Position, version, record time, business time and global sequence.
    longs: [Vec<i64>; 5],
    /// Shard sequence, event version and flags.
    ints: [Vec<i32>; 3],
    voids: Vec<bool>,
    /// In the order of [`TEXTS`].
    texts: [Texts; 8],
    supersedes: Vec<(usize, i64)>,
    original_positions: Vec<(usize, i64)>,
    nanos: Vec<(usize, i32)>,
    payload_bytes: Vec<(usize, &'a [u8])>,
    tagged: Vec<(usize, (&'a EventBatch, &'a Row))>,
}

const TEXTS: [Header; 8] = [
    Header::EventId,
    Header::SourceSystem,
    Header::TraceId,
    Header::EntityType,
    Header::EntityId,
    Header::EventType,
    Header::Payload,
    Header::PayloadType,
];

impl<'a> HeaderColumns<'a> {
    pub fn new(total: usize) -> Self {
        Self {
            total,
            longs: std::array::from_fn(|_| Vec::with_capacity(total)),
            ints: std::array::from_fn(|_| Vec::with_capacity(total)),
            voids: Vec::with_capacity(total),
            texts: std::array::from_fn(|_| Texts::new(total)),
            supersedes: Vec::new(),
            original_positions: Vec::new(),
            nanos: Vec::new(),
            payload_bytes: Vec::new(),
            tagged: Vec::new(),
        }
    }

    pub fn push(
        &mut self,
        index: usize,
        batch: &'a EventBatch,
        row: &'a Row,
        Placed { version, record_time, placement, .. }: &Placed,
    ) {
        let longs = [
            placement.position,
            version.0,
            record_time.micros(),
            row.business_time.micros(),
            placement.global_sequence,
        ];
        self.longs.iter_mut().zip(longs).for_each(|(column, value)| column.push(value));
        self.ints
            .iter_mut()
            .zip([placement.shard_sequence, row.event_version, flags(row)])
            .for_each(|(column, value)| column.push(value));
        self.voids.push(placement.is_void);
        let [texts @ .., payload, payload_type] = &mut self.texts;
        for (column, span) in texts.iter_mut().zip([
            row.event_id,
            row.source_system,
            row.trace_id,
            row.entity_type,
            row.entity_id,
            row.event_type,
        ]) {
            column.set_unless_empty(index, batch.text(span));
        }
        match row.body {
            Body::Json(text) => payload.set(index, batch.text(text)),
            Body::Protobuf { type_url, bytes } => {
                payload_type.set(index, batch.text(type_url));
                self.payload_bytes.push((index, batch.bytes(bytes)));
            }
            Body::Empty | Body::Cells => {}
        }
        if placement.supersedes != 0 {
            self.supersedes.push((index, placement.supersedes));
            self.original_positions.extend(
                (placement.original_position != 0).then_some((index, placement.original_position)),
            );
        }
        if row.business_time.extra_nanos() != 0 {
            self.nanos.push((index, row.business_time.extra_nanos().into()));
        }
        if batch.tags(row).len() > 0 {
            self.tagged.push((index, (batch, row)));
        }
    }

    /// `None` for `_cleared`, which is built with the fields.
    pub fn finish(&mut self, header: Header) -> Option<ArrayRef> {
        let mut longs = |index: usize| std::mem::take(&mut self.longs[index]);
        let mut ints =
            |index: usize| Arc::new(Int32Array::from(std::mem::take(&mut self.ints[index])));
        let nulls = || new_null_array(&header.data_type(UTC), self.total);
        Some(match header {
            Header::Position => Arc::new(Int64Array::from(longs(0))),
            Header::Version => Arc::new(Int64Array::from(longs(1))),
            Header::RecordTime => {
                Arc::new(TimestampMicrosecondArray::from(longs(2)).with_timezone(UTC))
            }
            Header::BusinessTime => {
                Arc::new(TimestampMicrosecondArray::from(longs(3)).with_timezone(UTC))
            }
            Header::GlobalSequence => Arc::new(Int64Array::from(longs(4))),
            Header::ShardSequence => ints(0),
            Header::EventVersion => ints(1),
            Header::Flags => ints(2),
            Header::Void => Arc::new(BooleanArray::from(std::mem::take(&mut self.voids))),
            Header::Supersedes => spread(&self.supersedes, self.total)
                .map_or_else(nulls, |values| Arc::new(Int64Array::from(values))),
            Header::OriginalPosition => spread(&self.original_positions, self.total)
                .map_or_else(nulls, |values| Arc::new(Int64Array::from(values))),
            Header::BusinessNanos => spread(&self.nanos, self.total)
                .map_or_else(nulls, |values| Arc::new(Int32Array::from(values))),
            Header::PayloadBytes => spread(&self.payload_bytes, self.total)
                .map_or_else(nulls, |values| Arc::new(BinaryArray::from(values))),
            Header::Tags => spread(&self.tagged, self.total).map_or_else(nulls, tags),
            text => self.texts[TEXTS.iter().position(|known| *known == text)?].finish(),
        })
    }
}

/// One value or null for each row, unless there are no values.
fn spread<T: Copy>(values: &[(usize, T)], total: usize) -> Option<Vec<Option<T>>> {
    values.first()?;
    let mut column = vec![None; total];
    values.iter().for_each(|(row, value)| column[*row] = Some(*value));
    Some(column)
}

fn tags(rows: Vec<Option<(&EventBatch, &Row)>>) -> ArrayRef {
    let mut column = MapBuilder::new(None, StringBuilder::new(), StringBuilder::new());
    for tagged in rows {
        for (name, value) in tagged.iter().flat_map(|(batch, row)| batch.tags(row)) {
            column.keys().append_value(name);
            column.values().append_value(value);
        }
        // It fails only if keys and values differ in number.
        let _ = column.append(tagged.is_some());
    }
    columns::as_tags(&(Arc::new(column.finish()) as ArrayRef))
}

fn flags(row: &Row) -> i32 {
    i32::from(row.global_sequence == 0) * flag::FILLED_GLOBAL_SEQUENCE
        + i32::from(row.shard_sequence == 0) * flag::FILLED_SHARD_SEQUENCE
        + i32::from(matches!(row.body, Body::Cells)) * flag::PAYLOAD_IN_FIELDS
}
