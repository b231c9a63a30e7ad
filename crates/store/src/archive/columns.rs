//! Defines the archive's columns: a header that every entity type has, and then the parts of the
//! type's own fields. No column ever changes its name, its type or its id.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, MapArray, RecordBatch, StructArray};
use arrow::datatypes::{
    DataType, Field, FieldRef, Fields as ArrowFields, Schema, SchemaRef, TimeUnit,
};
use parquet::arrow::PARQUET_FIELD_ID_META_KEY;
use reprise_model::fields::{Fields, Part, Storage};
use serde::{Deserialize, Serialize};

pub const UTC: &str = "UTC";
pub const TAG_KEY_ID: i32 = 51;
pub const TAG_VALUE_ID: i32 = 52;

/// These are the bits of [`Header::Flags`].
pub mod flag {
    pub const FILLED_GLOBAL_SEQUENCE: i32 = 1;
    pub const FILLED_SHARD_SEQUENCE: i32 = 2;
    /// The event was a row of a file, and its payload is built from its fields.
    pub const PAYLOAD_IN_FIELDS: i32 = 4;
}

/// The columns that every entity type has. The number is the Iceberg field id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Header {
    Position = 1,
    Version,
    RecordTime,
    Supersedes,
    EventId,
    BusinessTime,
    GlobalSequence,
    ShardSequence,
    SourceSystem,
    EventVersion,
    TraceId,
    EntityType,
    EntityId,
    Tags,
    EventType,
    Payload,
    BusinessNanos,
    Flags,
    Void,
    /// The numbers of the fields that an explicit `null` cleared, from 1, with commas between.
    Cleared,
    OriginalPosition,
    PayloadType,
    PayloadBytes,
}

impl Header {
    pub const ALL: [Self; 23] = [
        Self::Position,
        Self::Version,
        Self::RecordTime,
        Self::Supersedes,
        Self::EventId,
        Self::BusinessTime,
        Self::GlobalSequence,
        Self::ShardSequence,
        Self::SourceSystem,
        Self::EventVersion,
        Self::TraceId,
        Self::EntityType,
        Self::EntityId,
        Self::Tags,
        Self::EventType,
        Self::Payload,
        Self::BusinessNanos,
        Self::Flags,
        Self::Void,
        Self::Cleared,
        Self::OriginalPosition,
        Self::PayloadType,
        Self::PayloadBytes,
    ];

    /// Returns the columns that SQL shows in `events`.
    pub fn visible() -> &'static [Self] {
        &Self::ALL[..Self::Payload as usize]
    }

    pub fn name(self) -> &'static str {
        reprise_model::fields::RESERVED_COLUMNS[self as usize - 1]
    }

    pub fn data_type(self, zone: &str) -> DataType {
        match self {
            Self::Position
            | Self::Version
            | Self::Supersedes
            | Self::GlobalSequence
            | Self::OriginalPosition => DataType::Int64,
            Self::RecordTime | Self::BusinessTime => timestamp_type(zone),
            Self::ShardSequence | Self::EventVersion | Self::BusinessNanos | Self::Flags => {
                DataType::Int32
            }
            Self::Tags => DataType::Map(tag_entries(), false),
            Self::Void => DataType::Boolean,
            Self::PayloadBytes => DataType::Binary,
            _ => DataType::Utf8,
        }
    }

    /// Returns whether the column is never null. Even the stub of an erased event would have it.
    pub fn is_required(self) -> bool {
        matches!(
            self,
            Self::Position
                | Self::Version
                | Self::RecordTime
                | Self::BusinessTime
                | Self::Flags
                | Self::Void
        )
    }
}

pub fn timestamp_type(zone: &str) -> DataType {
    DataType::Timestamp(TimeUnit::Microsecond, Some(zone.into()))
}

pub fn storage_type(storage: Storage) -> DataType {
    match storage {
        Storage::Bool => DataType::Boolean,
        Storage::Long => DataType::Int64,
        Storage::Decimal { scale } => DataType::Decimal128(38, scale as i8),
        Storage::Double => DataType::Float64,
        Storage::Text => DataType::Utf8,
    }
}

/// Returns the schema of an entity type's files.
pub fn schema(fields: &Fields) -> SchemaRef {
    let header = Header::ALL.map(|header| {
        with_id(
            Field::new(header.name(), header.data_type(UTC), !header.is_required()),
            header as i32,
        )
    });
    let part =
        |part: &Part| with_id(Field::new(&part.column, storage_type(part.storage), true), part.id);
    Arc::new(Schema::new(
        header.into_iter().chain(fields.parts().into_iter().map(part)).collect::<Vec<_>>(),
    ))
}

pub fn with_id(field: Field, id: i32) -> Field {
    field.with_metadata(HashMap::from([(PARQUET_FIELD_ID_META_KEY.to_owned(), id.to_string())]))
}

fn tag_fields() -> ArrowFields {
    let key = with_id(Field::new("key", DataType::Utf8, false), TAG_KEY_ID);
    vec![key, with_id(Field::new("value", DataType::Utf8, true), TAG_VALUE_ID)].into()
}

fn tag_entries() -> FieldRef {
    Arc::new(Field::new("key_value", DataType::Struct(tag_fields()), false))
}

/// Gives a map of texts the inner names and ids that [`Header::Tags`] has.
pub fn as_tags(map: &ArrayRef) -> ArrayRef {
    let (_, offsets, entries, nulls, _) = map.as_map().clone().into_parts();
    let entries = StructArray::new(tag_fields(), entries.into_parts().1, None);
    Arc::new(MapArray::new(tag_entries(), offsets, entries, nulls, false))
}

/// Returns the numbers, from 0, of the fields that a value of [`Header::Cleared`] lists.
pub fn cleared_fields(list: &str) -> impl Iterator<Item = usize> {
    list.split(',').filter_map(|number| number.parse::<usize>().ok()?.checked_sub(1))
}

/// Returns, for each of the first `field_count` fields, the stored rows that clear it.
pub fn rows_that_clear(stored: &RecordBatch, field_count: usize) -> Vec<Vec<usize>> {
    let mut rows = vec![Vec::new(); field_count];
    let lists = stored.column_by_name(Header::Cleared.name());
    let Some(lists) = lists.filter(|lists| lists.null_count() < lists.len()) else { return rows };
    for (row, list) in lists.as_string::<i32>().iter().enumerate() {
        for field in list.into_iter().flat_map(cleared_fields).filter(|it| *it < field_count) {
            rows[field].push(row);
        }
    }
    rows
}
