//! Turns numbered events into the archive's columns.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, BinaryArray, BooleanArray, BooleanBuilder, Decimal128Builder, Float64Builder,
    Int32Array, Int64Array, Int64Builder, MapBuilder, RecordBatch, StringBuilder,
    TimestampMicrosecondArray, new_null_array,
};
use reprise_model::batch::{self, Body, Cell, EventBatch, Row, Span};
use reprise_model::fields::{Fields, Part, Storage};
use reprise_model::value::{Class, Number};
use reprise_model::{Error, Result, Version};

use super::columns::{self, Header, UTC, flag};
use crate::log::commit::{Commit, Placement};

const GROUP_ROWS: usize = 128 * 1024;
const GROUP_CELLS: usize = 8 << 20;
pub const GROUP_BYTES: usize = 64 << 20;

/// The most rows in one row group: fewer if they are very wide.
pub fn group_rows(columns: usize) -> usize {
    GROUP_ROWS.min(GROUP_CELLS / columns.max(1))
}

#[derive(Clone, Copy)]
pub struct Placed {
    pub row: u32,
    pub version: Version,
    pub placement: Placement,
}

/// Some rows of a batch, all of one entity type.
pub struct Slice {
    pub batch: Arc<EventBatch>,
    pub rows: Vec<Placed>,
}

/// The events in the log, by entity type. `wanted` chooses among them by type and position.
pub fn slices_of_log(
    commits: &[Arc<Commit>],
    wanted: impl Fn(&str, i64) -> bool,
) -> Result<BTreeMap<&str, Slice>> {
    let mut by_type: BTreeMap<&str, (EventBatch, Vec<Placed>)> = BTreeMap::new();
    for commit in commits {
        for (placement, event) in commit
            .events
            .iter()
            .filter(|(placement, event)| wanted(&event.entity_type, placement.position))
        {
            let (batch, rows) = by_type.entry(&event.entity_type).or_default();
            let header = batch::Header {
                record_time: Some(commit.info.record_time),
                ..batch::Header::of_event(event, 0)
            };
            batch.push_event(&header, &event.payload)?;
            rows.push(Placed {
                row: rows.len() as u32,
                version: commit.info.version,
                placement: *placement,
            });
        }
    }
    Ok(by_type
        .into_iter()
        .map(|(name, (batch, rows))| (name, Slice { batch: Arc::new(batch), rows }))
        .collect())
}

impl Slice {
    /// The rows, in pieces no longer than a row group.
    pub fn groups<'a>(
        &'a self,
        fields: &'a Fields,
    ) -> impl Iterator<Item = Result<RecordBatch>> + 'a {
        let piece = |rows: &[Placed]| {
            to_columns(fields, &[Self { batch: self.batch.clone(), rows: rows.to_vec() }])
        };
        self.rows.chunks(group_rows(fields.len())).map(piece)
    }
}

/// A row with no record time gets 0, which is overwritten when its import commits.
pub fn to_columns(fields: &Fields, slices: &[Slice]) -> Result<RecordBatch> {
    let rows = Rows { slices, count: slices.iter().map(|slice| slice.rows.len()).sum() };
    let (mut parts, cleared) = rows.field_columns(fields)?;
    parts.sort_by_key(|(id, _)| *id);
    let header = Header::ALL.map(|header| {
        if header == Header::Cleared { cleared.clone() } else { rows.header_column(header) }
    });
    let columns = header.into_iter().chain(parts.into_iter().map(|(_, column)| column)).collect();
    RecordBatch::try_new(columns::schema(fields), columns).map_err(Error::bug)
}

struct Rows<'a> {
    slices: &'a [Slice],
    count: usize,
}

impl<'a> Rows<'a> {
    fn iter(&self) -> impl Iterator<Item = (&'a EventBatch, &'a Row, &'a Placed)> + use<'a> {
        let rows_of = |slice: &'a Slice| {
            slice
                .rows
                .iter()
                .map(|placed| (&*slice.batch, &slice.batch.rows()[placed.row as usize], placed))
        };
        self.slices.iter().flat_map(rows_of)
    }

    fn map<T>(&self, value: impl Fn(&Row, &Placed) -> T) -> Vec<T> {
        let mut values = Vec::with_capacity(self.count);
        self.iter().for_each(|(_, row, placed)| values.push(value(row, placed)));
        values
    }

    fn header_column(&self, header: Header) -> ArrayRef {
        let longs = |values: Vec<i64>| Arc::new(Int64Array::from(values)) as ArrayRef;
        let ints = |values: Vec<i32>| Arc::new(Int32Array::from(values)) as ArrayRef;
        let times = |values: Vec<i64>| {
            Arc::new(TimestampMicrosecondArray::from(values).with_timezone(UTC)) as ArrayRef
        };
        let unless_zero = |value: i64| Some(value).filter(|value| *value != 0);
        match header {
            Header::Position => longs(self.map(|_, placed| placed.placement.position)),
            Header::Version => longs(self.map(|_, placed| placed.version.0)),
            Header::RecordTime => {
                times(self.map(|row, _| row.record_time.unwrap_or_default().micros()))
            }
            Header::BusinessTime => times(self.map(|row, _| row.business_time.micros())),
            Header::GlobalSequence => longs(self.map(|_, placed| placed.placement.global_sequence)),
            Header::ShardSequence => ints(self.map(|_, placed| placed.placement.shard_sequence)),
            Header::EventVersion => ints(self.map(|row, _| row.event_version)),
            Header::Flags => ints(self.map(|row, _| flags(row))),
            Header::Void => {
                Arc::new(BooleanArray::from(self.map(|_, placed| placed.placement.is_void)))
            }
            Header::EventId => self.texts(|row| row.event_id),
            Header::SourceSystem => self.texts(|row| row.source_system),
            Header::TraceId => self.texts(|row| row.trace_id),
            Header::EntityType => self.texts(|row| row.entity_type),
            Header::EntityId => self.texts(|row| row.entity_id),
            Header::EventType => self.texts(|row| row.event_type),
            Header::Payload => self
                .texts(|row| if let Body::Json(text) = row.body { text } else { Span::default() }),
            Header::PayloadType => self.texts(|row| {
                if let Body::Protobuf { type_url, .. } = row.body {
                    type_url
                } else {
                    Span::default()
                }
            }),
            Header::Supersedes => self.rare::<Int64Array, _>(header, |_, _, placed| {
                unless_zero(placed.placement.supersedes)
            }),
            Header::OriginalPosition => self.rare::<Int64Array, _>(header, |_, _, placed| {
                unless_zero(placed.placement.original_position)
            }),
            Header::BusinessNanos => self.rare::<Int32Array, _>(header, |_, row, _| {
                Some(i32::from(row.business_time.extra_nanos())).filter(|nanos| *nanos != 0)
            }),
            Header::PayloadBytes => {
                self.rare::<BinaryArray, _>(header, |batch, row, _| match row.body {
                    Body::Protobuf { bytes, .. } => Some(batch.bytes(bytes)),
                    _ => None,
                })
            }
            Header::Tags if self.iter().any(|(batch, row, _)| batch.tags(row).len() > 0) => {
                self.tags()
            }
            Header::Tags | Header::Cleared => new_null_array(&header.data_type(UTC), self.count),
        }
    }

    /// A column that is often null throughout.
    fn rare<A, T>(
        &self,
        header: Header,
        value: impl Fn(&'a EventBatch, &'a Row, &'a Placed) -> Option<T>,
    ) -> ArrayRef
    where
        A: Array + FromIterator<Option<T>> + 'static,
    {
        if self.iter().all(|(batch, row, placed)| value(batch, row, placed).is_none()) {
            return new_null_array(&header.data_type(UTC), self.count);
        }
        let values: Vec<_> =
            self.iter().map(|(batch, row, placed)| value(batch, row, placed)).collect();
        Arc::new(values.into_iter().collect::<A>())
    }

    fn texts(&self, span: impl Fn(&Row) -> Span) -> ArrayRef {
        let bytes = self.iter().map(|(_, row, _)| span(row).size()).sum();
        if bytes == 0 {
            return new_null_array(&arrow::datatypes::DataType::Utf8, self.count);
        }
        let mut column = StringBuilder::with_capacity(self.count, bytes);
        self.iter().for_each(|(batch, row, _)| {
            column.append_option(Some(batch.text(span(row))).filter(|text| !text.is_empty()))
        });
        Arc::new(column.finish())
    }

    fn tags(&self) -> ArrayRef {
        let mut column = MapBuilder::new(None, StringBuilder::new(), StringBuilder::new());
        for (batch, row, _) in self.iter() {
            for (name, value) in batch.tags(row) {
                column.keys().append_value(name);
                column.values().append_value(value);
            }
            // It fails only if keys and values differ in number.
            let _ = column.append(batch.tags(row).len() > 0);
        }
        columns::as_tags(&(Arc::new(column.finish()) as ArrayRef))
    }

    /// Each part's column with its id, and the `_cleared` column.
    fn field_columns(&self, fields: &Fields) -> Result<(Vec<(i32, ArrayRef)>, ArrayRef)> {
        let mut builders: Vec<Vec<PartBuilder>> = fields
            .iter()
            .map(|field| field.parts.iter().chain(&field.overflow).map(PartBuilder::new).collect())
            .collect();
        let mut cleared =
            PartBuilder::new(&Part { id: 0, column: String::new(), storage: Storage::Text });
        let mut last_row_of_field = vec![usize::MAX; fields.len()];
        let mut index = 0;
        for Slice { batch, rows } in self.slices {
            let field_of_name: Vec<_> =
                (0..batch.names().len() as u32).map(|name| fields.resolve(batch, name)).collect();
            for placed in rows {
                let mut cleared_fields = Vec::new();
                // Backwards, as the last of a JSON object's repeated names counts.
                for cell in batch.cells(&batch.rows()[placed.row as usize]).iter().rev() {
                    let field = field_of_name[cell.name as usize]
                        .ok_or_else(|| Error::bug("a value has no field"))?;
                    if std::mem::replace(&mut last_row_of_field[field], index) == index {
                        continue;
                    } else if cell.class == Class::Null {
                        cleared_fields.push((field + 1).to_string());
                    } else if !builders[field]
                        .iter_mut()
                        .any(|part| part.offer(index, cell.class, batch.text(cell.text)))
                    {
                        return Err(no_part(batch, cell));
                    }
                }
                if !cleared_fields.is_empty() {
                    cleared_fields.reverse();
                    cleared.offer(index, Class::Text, &cleared_fields.join(","));
                }
                index += 1;
            }
        }
        let parts =
            builders.into_iter().flatten().map(|part| (part.id, part.finish(self.count))).collect();
        Ok((parts, cleared.finish(self.count)))
    }
}

fn no_part(batch: &EventBatch, cell: &Cell) -> Error {
    Error::bug(format!(
        "no column of the field {} holds its value",
        batch.names()[cell.name as usize]
    ))
}

fn flags(row: &Row) -> i32 {
    i32::from(row.global_sequence == 0) * flag::FILLED_GLOBAL_SEQUENCE
        + i32::from(row.shard_sequence == 0) * flag::FILLED_SHARD_SEQUENCE
        + i32::from(matches!(row.body, Body::Cells)) * flag::PAYLOAD_IN_FIELDS
}

struct PartBuilder {
    id: i32,
    rows: usize,
    values: Values,
}

enum Values {
    Bool(BooleanBuilder),
    Long(Int64Builder),
    Decimal(Decimal128Builder, u8),
    Double(Float64Builder),
    Text(StringBuilder),
}

impl PartBuilder {
    fn new(part: &Part) -> Self {
        let values = match part.storage {
            Storage::Bool => Values::Bool(BooleanBuilder::new()),
            Storage::Long => Values::Long(Int64Builder::new()),
            Storage::Decimal { scale } => Values::Decimal(
                Decimal128Builder::new().with_data_type(columns::storage_type(part.storage)),
                scale,
            ),
            Storage::Double => Values::Double(Float64Builder::new()),
            Storage::Text => Values::Text(StringBuilder::new()),
        };
        Self { id: part.id, rows: 0, values }
    }

    /// Takes the value for `row` if this part holds it exactly.
    fn offer(&mut self, row: usize, class: Class, text: &str) -> bool {
        self.pad_to(row);
        let is_number = matches!(class, Class::Whole | Class::Decimal { .. } | Class::Float);
        let number = || Number::parse(text.trim_ascii()).filter(|_| is_number);
        let taken = match &mut self.values {
            Values::Bool(column) => {
                (class == Class::Bool).then(|| column.append_value(text.contains(['t', 'T'])))
            }
            Values::Long(column) => number()
                .and_then(|number| number.to_whole())
                .map(|value| column.append_value(value)),
            Values::Decimal(column, scale) => number()
                .and_then(|number| number.to_decimal(*scale))
                .map(|value| column.append_value(value)),
            Values::Double(column) => number()
                .and_then(|number| number.to_float())
                .map(|value| column.append_value(value)),
            Values::Text(column) => {
                column.append_value(text);
                Some(())
            }
        };
        self.rows += usize::from(taken.is_some());
        taken.is_some()
    }

    fn pad_to(&mut self, rows: usize) {
        let missing = rows - std::mem::replace(&mut self.rows, rows);
        match &mut self.values {
            _ if missing == 0 => {}
            Values::Bool(column) => column.append_nulls(missing),
            Values::Long(column) => column.append_nulls(missing),
            Values::Decimal(column, _) => column.append_nulls(missing),
            Values::Double(column) => column.append_nulls(missing),
            Values::Text(column) => column.append_nulls(missing),
        }
    }

    fn finish(mut self, rows: usize) -> ArrayRef {
        self.pad_to(rows);
        match self.values {
            Values::Bool(mut column) => Arc::new(column.finish()),
            Values::Long(mut column) => Arc::new(column.finish()),
            Values::Decimal(mut column, _) => Arc::new(column.finish()),
            Values::Double(mut column) => Arc::new(column.finish()),
            Values::Text(mut column) => Arc::new(column.finish()),
        }
    }
}
