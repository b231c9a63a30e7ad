//! Builds the header's columns, one at a time.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, BinaryArray, BooleanArray, Int32Array, Int64Array, MapBuilder, StringArray,
    StringBuilder, TimestampMicrosecondArray,
};
use arrow::buffer::BooleanBuffer;
use reprise_model::batch::{Body, Filled, Row};

use super::columns::{self, Header, UTC, flag};
use super::slice::Slice;
use crate::numbered::{Correction, NumberedBatch};

pub struct HeaderColumns<'a> {
    slices: &'a [Slice],
    pub total: usize,
}

impl<'a> HeaderColumns<'a> {
    pub fn new(slices: &'a [Slice]) -> Self {
        Self { slices, total: slices.iter().map(|slice| slice.rows.len()).sum() }
    }

    /// Returns `None` if no row has a value, and for `_cleared`, which is built with the fields.
    pub fn column(&self, header: Header) -> Option<ArrayRef> {
        let fills = |column: fn(Filled) -> bool| {
            self.slices.iter().any(|slice| column(slice.events.batch.filled()))
        };
        let corrects = || self.slices.iter().any(|slice| !slice.events.corrections.is_empty());
        Some(match header {
            Header::Position => longs(self.values(|events, row| events.positions[row])),
            Header::Version => longs(self.values(|events, _| events.version.0)),
            Header::RecordTime => times(self.values(|events, row| {
                events.batch.row(row).record_time().unwrap_or(events.record_time).micros()
            })),
            Header::BusinessTime => times(self.of_rows(|row| row.business_time().micros())),
            Header::GlobalSequence => longs(self.values(NumberedBatch::global_sequence)),
            Header::ShardSequence => ints(self.values(|events, row| events.shard_sequences[row])),
            Header::EventVersion => ints(self.of_rows(Row::event_version)),
            Header::Flags => ints(self.of_rows(flags)),
            Header::EventId => self.texts(Row::event_id),
            Header::EntityId => self.texts(Row::entity_id),
            Header::EntityType => {
                let name = self.rows().next()?.entity_type();
                Arc::new(StringArray::new_repeated(name, self.total))
            }
            Header::EventType if fills(|it| it.event_types) => self.texts(Row::event_type),
            Header::SourceSystem if fills(|it| it.sources) => self.texts(Row::source_system),
            Header::TraceId if fills(|it| it.traces) => self.texts(Row::trace_id),
            Header::Void if corrects() => {
                Arc::new(BooleanArray::from(self.values(NumberedBatch::is_void)))
            }
            Header::Void => Arc::new(BooleanArray::new(BooleanBuffer::new_unset(self.total), None)),
            Header::Supersedes if corrects() => self.of_corrections(|it| Some(it.supersedes)),
            Header::OriginalPosition if corrects() => {
                self.of_corrections(|it| it.original_position)
            }
            Header::BusinessNanos if fills(|it| it.nanos) => {
                let nanos = self.rows().map(|row| i32::from(row.business_time().extra_nanos()));
                Arc::new(nanos.map(|nanos| (nanos != 0).then_some(nanos)).collect::<Int32Array>())
            }
            Header::Payload if fills(|it| it.bodies) => self.texts(|row| match row.body() {
                Body::Json(text) => text,
                _ => "",
            }),
            Header::PayloadType if fills(|it| it.messages) => {
                Arc::new(self.rows().map(|row| Some(protobuf(row)?.0)).collect::<StringArray>())
            }
            Header::PayloadBytes if fills(|it| it.messages) => {
                Arc::new(self.rows().map(|row| Some(protobuf(row)?.1)).collect::<BinaryArray>())
            }
            Header::Tags if fills(|it| it.tags) => self.tags(),
            _ => return None,
        })
    }

    fn rows(&self) -> impl Iterator<Item = Row<'a>> {
        let of_slice =
            |slice: &'a Slice| slice.rows.iter().map(|row| slice.events.batch.row(*row as usize));
        self.slices.iter().flat_map(of_slice)
    }

    #[inline]
    fn values<T>(&self, value: impl Fn(&'a NumberedBatch, usize) -> T) -> Vec<T> {
        let mut values = Vec::with_capacity(self.total);
        for Slice { events, rows } in self.slices {
            values.extend(rows.iter().map(|row| value(events, *row as usize)));
        }
        values
    }

    #[inline]
    fn of_rows<T>(&self, value: impl Fn(Row<'a>) -> T) -> Vec<T> {
        self.values(|events, row| value(events.batch.row(row)))
    }

    fn of_corrections(&self, value: impl Fn(&Correction) -> Option<i64>) -> ArrayRef {
        Arc::new(Int64Array::from(self.values(|events, row| value(events.correction(row)?))))
    }

    /// An empty text is null.
    #[inline]
    fn texts(&self, text: impl Fn(Row<'a>) -> &'a str) -> ArrayRef {
        const SAMPLE: usize = 16;
        // The first values hint at the size of the others, which saves copies as the column grows.
        let sampled: usize = self.rows().take(SAMPLE).map(|row| text(row).len().min(1024)).sum();
        let bytes = sampled * self.total.div_ceil(SAMPLE) * 9 / 8;
        let mut column = StringBuilder::with_capacity(self.total, bytes);
        self.rows().for_each(|row| match text(row) {
            "" => column.append_null(),
            text => column.append_value(text),
        });
        Arc::new(column.finish())
    }

    fn tags(&self) -> ArrayRef {
        let mut column = MapBuilder::new(None, StringBuilder::new(), StringBuilder::new());
        for row in self.rows() {
            for (name, value) in row.tags() {
                column.keys().append_value(name);
                column.values().append_value(value);
            }
            // Appending fails only if keys and values differ in number.
            let _ = column.append(row.tags().len() > 0);
        }
        columns::as_tags(&(Arc::new(column.finish()) as ArrayRef))
    }
}

fn longs(values: Vec<i64>) -> ArrayRef {
    Arc::new(Int64Array::from(values))
}

fn ints(values: Vec<i32>) -> ArrayRef {
    Arc::new(Int32Array::from(values))
}

fn times(micros: Vec<i64>) -> ArrayRef {
    Arc::new(TimestampMicrosecondArray::from(micros).with_timezone(UTC))
}

fn protobuf(row: Row<'_>) -> Option<(&str, &[u8])> {
    match row.body() {
        Body::Protobuf { type_url, bytes } => Some((type_url, bytes)),
        _ => None,
    }
}

#[inline]
fn flags(row: Row<'_>) -> i32 {
    i32::from(row.global_sequence() == 0) * flag::FILLED_GLOBAL_SEQUENCE
        + i32::from(row.shard_sequence() == 0) * flag::FILLED_SHARD_SEQUENCE
        + i32::from(matches!(row.body(), Body::Cells)) * flag::PAYLOAD_IN_FIELDS
}
