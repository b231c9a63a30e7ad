//! Turns the archive's columns into the ones that readers see: a field's parts become one column,
//! and a row that came from a file gets its payload.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::fmt::Write;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, Int32Array, RecordBatch, RecordBatchOptions,
    StringBuilder, new_null_array,
};
use arrow::buffer::{BooleanBuffer, NullBuffer};
use arrow::compute::cast;
use arrow::datatypes::{
    DataType, Decimal128Type, Field as ArrowField, Int32Type, Schema, SchemaRef,
    TimestampMicrosecondType,
};
use arrow::error::ArrowError;
use reprise_model::definition::Definition;
use reprise_model::fields::{Field, Fields, Kind, Part};
use reprise_model::value::{WHOLE_DIGITS, power_of_ten};
use reprise_model::{Error, Result, event_json, json};
use serde::{Deserialize, Serialize};

use super::declared::{self, Converted};
use super::parts::{coalesce, write_plain};
use super::shaped;
use crate::archive::columns::{self, Header, flag};

/// A column of a scan. Fields are counted from 0, in the definition at the scan's moment.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Column {
    Header(Header),
    Value(usize),
    /// The field's values that do not fit its type.
    Overflow(usize),
    /// Whether the event sets or clears the field.
    Touches(usize),
}

impl Column {
    pub fn field(self, definition: &Definition, zone: &str) -> ArrowField {
        match self {
            Self::Header(header) => ArrowField::new(header.name(), header.data_type(zone), true),
            Self::Value(index) => {
                let field = &definition.fields[index];
                let data_type = match definition.declared_type(index) {
                    Some(declared) => declared::data_type(declared, zone),
                    None => field_type(field, zone),
                };
                ArrowField::new(&field.column, data_type, true)
            }
            Self::Overflow(index) => {
                let name = definition.text_column(index).unwrap_or_default();
                ArrowField::new(name, DataType::Utf8, true)
            }
            Self::Touches(index) => {
                ArrowField::new(format!("\0touches {index}"), DataType::Boolean, true)
            }
        }
    }

    /// Returns the number of the field that it belongs to.
    pub fn field_number(self) -> Option<usize> {
        match self {
            Self::Header(_) => None,
            Self::Value(number) | Self::Overflow(number) | Self::Touches(number) => Some(number),
        }
    }

    /// Lists each field, followed by its overflow if it has one.
    pub fn of_fields(definition: &Definition) -> impl Iterator<Item = Self> + '_ {
        let columns = |index: usize| {
            [Some(Self::Value(index)), definition.text_column(index).map(|_| Self::Overflow(index))]
        };
        (0..definition.fields.len()).flat_map(columns).flatten()
    }
}

fn field_type(field: &Field, zone: &str) -> DataType {
    if let Some(shape) = &field.shape {
        return shaped::data_type(shape, zone);
    }
    match field.kind {
        Kind::Bool => DataType::Boolean,
        Kind::Whole => DataType::Int64,
        Kind::Decimal { scale } => DataType::Decimal128(WHOLE_DIGITS + scale, scale as i8),
        Kind::Float => DataType::Float64,
        Kind::Unknown | Kind::Text => DataType::Utf8,
    }
}

pub(crate) struct Projection {
    definition: Arc<Definition>,
    columns: Vec<Column>,
    schema: SchemaRef,
    zone: String,
}

impl Projection {
    pub fn new(definition: Arc<Definition>, columns: Vec<Column>, zone: &str) -> Self {
        let schema = Schema::new(
            columns.iter().map(|column| column.field(&definition, zone)).collect::<Vec<_>>(),
        );
        Self { definition, columns, schema: Arc::new(schema), zone: zone.to_owned() }
    }

    pub fn fields(&self) -> &Fields {
        &self.definition.fields
    }

    pub fn has_payloads(&self) -> bool {
        let is_payload = |column: &Column| {
            matches!(column, Column::Header(Header::Payload | Header::PayloadBytes))
        };
        self.columns.iter().any(is_payload)
    }

    pub fn stored_columns(&self) -> HashSet<&str> {
        let fields = &self.definition.fields;
        let mut names = HashSet::new();
        for column in &self.columns {
            let (headers, parts): (&[Header], Vec<&Part>) = match column {
                Column::Header(Header::Payload) => (
                    &[Header::Payload, Header::Flags, Header::PayloadType, Header::PayloadBytes],
                    fields.parts(),
                ),
                Column::Header(Header::PayloadBytes) => {
                    (&[Header::PayloadType, Header::PayloadBytes], Vec::new())
                }
                Column::Header(Header::OriginalPosition) => {
                    (&[Header::OriginalPosition, Header::Position], Vec::new())
                }
                Column::Header(header) => (std::slice::from_ref(header), Vec::new()),
                Column::Value(index) | Column::Overflow(index)
                    if self.definition.declared_type(*index).is_some() =>
                {
                    (&[], fields[*index].all_parts().collect())
                }
                Column::Value(index) => (&[], fields[*index].parts.iter().collect()),
                Column::Overflow(index) => (&[], fields[*index].overflow.iter().collect()),
                Column::Touches(index) => {
                    (&[Header::Cleared], fields[*index].all_parts().collect())
                }
            };
            names.extend(headers.iter().map(|header| header.name()));
            names.extend(parts.iter().map(|part| part.column.as_str()));
        }
        names
    }

    /// A column that `stored` lacks is null throughout.
    pub fn apply(&self, stored: &RecordBatch) -> Result<RecordBatch> {
        let stored = Stored {
            rows: stored,
            fields: &self.definition.fields,
            projection: self,
            cleared: std::cell::OnceCell::new(),
            converted: RefCell::default(),
        };
        let count = stored.rows.num_rows();
        let columns = self.columns.iter().zip(self.schema.fields()).map(|(column, field)| {
            Ok(stored
                .column(*column, field.data_type())?
                .unwrap_or_else(|| new_null_array(field.data_type(), count)))
        });
        let options = RecordBatchOptions::new().with_row_count(Some(count));
        columns
            .collect::<Result<_, ArrowError>>()
            .and_then(|columns| {
                RecordBatch::try_new_with_options(self.schema.clone(), columns, &options)
            })
            .map_err(Error::bug)
    }
}

struct Stored<'a> {
    rows: &'a RecordBatch,
    fields: &'a Fields,
    projection: &'a Projection,
    /// For each field, the rows that clear it.
    cleared: std::cell::OnceCell<Vec<Vec<usize>>>,
    /// Both columns of a field with a declared type come from one conversion.
    converted: RefCell<HashMap<usize, Converted>>,
}

impl Stored<'_> {
    fn get(&self, name: &str) -> Option<&ArrayRef> {
        self.rows.column_by_name(name).filter(|column| column.null_count() < column.len())
    }

    fn column(&self, column: Column, data_type: &DataType) -> Result<Option<ArrayRef>, ArrowError> {
        let header = |header: Header| self.get(header.name()).cloned();
        let count = self.rows.num_rows();
        Ok(match column {
            Column::Header(Header::Payload) => self.payloads(),
            Column::Header(Header::Tags) => header(Header::Tags).as_ref().map(columns::as_tags),
            Column::Header(Header::OriginalPosition) => coalesce(
                [header(Header::OriginalPosition), header(Header::Position)].into_iter().flatten(),
            )?,
            Column::Header(Header::BusinessNanos) => coalesce(
                header(Header::BusinessNanos)
                    .into_iter()
                    .chain([Arc::new(Int32Array::from_value(0, count)) as ArrayRef]),
            )?,
            Column::Header(time @ (Header::RecordTime | Header::BusinessTime)) => {
                header(time).map(|times| {
                    Arc::new(
                        times
                            .as_primitive::<TimestampMicrosecondType>()
                            .clone()
                            .with_data_type(data_type.clone()),
                    ) as ArrayRef
                })
            }
            Column::Header(other) => header(other),
            Column::Value(index) if let Some(field) = self.converted(index)? => field.values,
            Column::Overflow(index) if let Some(field) = self.converted(index)? => field.misfits,
            Column::Value(index) => {
                let parts =
                    self.fields[index].parts.iter().filter_map(|part| self.get(&part.column));
                coalesce(
                    parts
                        .map(|part| widen(part, data_type))
                        .collect::<Result<Vec<_>, _>>()?
                        .into_iter(),
                )?
            }
            Column::Overflow(index) => self.fields[index]
                .overflow
                .as_ref()
                .and_then(|part| self.get(&part.column))
                .cloned(),
            Column::Touches(index) => Some(Arc::new(BooleanArray::new(self.touches(index), None))),
        })
    }

    /// Returns `None` for a field without a declared type.
    fn converted(&self, index: usize) -> Result<Option<Converted>, ArrowError> {
        let Projection { definition, zone, .. } = self.projection;
        let Some(declared) = definition.declared_type(index) else { return Ok(None) };
        if let Some(converted) = self.converted.borrow().get(&index) {
            return Ok(Some(converted.clone()));
        }
        let converted = declared::convert(self.parts_of(&self.fields[index]), declared, zone)?;
        self.converted.borrow_mut().insert(index, converted.clone());
        Ok(Some(converted))
    }

    fn parts_of<'a>(&'a self, field: &'a Field) -> impl Iterator<Item = &'a ArrayRef> {
        field.all_parts().filter_map(|part| self.get(&part.column))
    }

    fn touches(&self, index: usize) -> BooleanBuffer {
        let count = self.rows.num_rows();
        let mut clears = arrow::array::BooleanBufferBuilder::new(count);
        clears.append_n(count, false);
        let cleared =
            self.cleared.get_or_init(|| columns::rows_that_clear(self.rows, self.fields.len()));
        for row in &cleared[index] {
            clears.set_bit(*row, true);
        }
        let sets = |part: &ArrayRef| {
            part.nulls().map_or_else(
                || BooleanBuffer::new_set(count),
                |nulls| NullBuffer::inner(nulls).clone(),
            )
        };
        self.parts_of(&self.fields[index])
            .fold(clears.finish(), |touches, part| &touches | &sets(part))
    }

    fn payloads(&self) -> Option<ArrayRef> {
        let flags = self.get(Header::Flags.name())?.as_primitive::<Int32Type>();
        let written = self.get(Header::Payload.name());
        let bytes = self.get(Header::PayloadBytes.name()).map(|bytes| bytes.as_binary::<i32>());
        if bytes.is_none()
            && flags.values().iter().all(|flags| flags & flag::PAYLOAD_IN_FIELDS == 0)
        {
            return written.cloned();
        }
        let text = |column: Option<&'_ ArrayRef>, row: usize| {
            column
                .filter(|column| column.is_valid(row))
                .map(|column| column.as_string::<i32>().value(row).to_owned())
        };
        let members: Vec<(String, &ArrayRef)> = self
            .fields
            .iter()
            .flat_map(|field| self.parts_of(field).map(|part| (json::string(&field.name), part)))
            .collect();
        let mut payloads = StringBuilder::new();
        for row in 0..flags.len() {
            if flags.value(row) & flag::PAYLOAD_IN_FIELDS != 0 {
                let _ = write_object(&mut payloads, &members, row);
                payloads.append_value("");
            } else if let Some(bytes) = bytes.filter(|bytes| bytes.is_valid(row)) {
                let type_url = text(self.get(Header::PayloadType.name()), row).unwrap_or_default();
                payloads.append_value(event_json::protobuf_payload(&type_url, bytes.value(row)));
            } else {
                payloads.append_option(text(written, row));
            }
        }
        Some(Arc::new(payloads.finish()))
    }
}

/// Numbers are written in their shortest form, so the text is the same under every definition.
fn write_object(
    out: &mut impl Write,
    members: &[(String, &ArrayRef)],
    row: usize,
) -> std::fmt::Result {
    out.write_char('{')?;
    for (index, (name, part)) in members.iter().filter(|(_, part)| part.is_valid(row)).enumerate() {
        write!(out, "{}{name}:", if index == 0 { "" } else { "," })?;
        match part.as_string_opt::<i32>() {
            Some(texts) => out.write_str(&json::string(texts.value(row)))?,
            None => write_plain(out, part, row)?,
        }
    }
    out.write_char('}')
}

/// Gives a part its field's type. The definition has a scale that loses no digit.
fn widen(part: &ArrayRef, to: &DataType) -> Result<ArrayRef, ArrowError> {
    match (part.data_type(), to) {
        (DataType::Decimal128(_, stored), DataType::Decimal128(_, wanted)) if stored > wanted => {
            let divisor = power_of_ten(i32::from(stored - wanted)).unwrap_or(1);
            // Dividing 64 bits is several times faster, and nearly every value fits.
            let divide = |value: i128| {
                i64::try_from(value)
                    .map_or_else(|_| value / divisor, |value| i128::from(value / divisor as i64))
            };
            Ok(Arc::new(
                part.as_primitive::<Decimal128Type>()
                    .unary::<_, Decimal128Type>(divide)
                    .with_data_type(to.clone()),
            ))
        }
        (DataType::Utf8, nested) if nested.is_nested() => shaped::parse(part.as_string(), nested),
        _ => cast(part, to),
    }
}
