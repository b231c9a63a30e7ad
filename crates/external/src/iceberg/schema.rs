//! This module turns Iceberg's types and single values into Arrow's.

use std::cmp::Reverse;
use std::sync::Arc;

use arrow::array::{
    ArrayRef, BinaryArray, BooleanArray, Date32Array, Decimal128Array, Float32Array, Float64Array,
    Int32Array, Int64Array, StringArray, StructArray, new_null_array,
};
use arrow::datatypes::{DataType, Field, Fields, TimeUnit};
use iceberg::spec::{
    Literal, NameMapping, NestedField, NestedFieldRef, PrimitiveLiteral, PrimitiveType, SchemaRef,
    SnapshotRef, StructType, TableMetadata, Type,
};
use reprise_model::{Error, Result};
use serde_json::Value;

use crate::conform::{UTC, cast};
use crate::unsupported;

const NAME_MAPPING: &str = "schema.name-mapping.default";

/// All that the metadata says of the table's columns.
pub struct Schemas {
    /// The schema that is read.
    read: SchemaRef,
    /// All schemas, the newest first. A delete file may go by a column that only one of these has.
    all: Vec<SchemaRef>,
    pub name_mapping: Option<NameMapping>,
}

impl Schemas {
    /// A chosen snapshot has the columns that it was written with, and the present has the newest.
    pub fn new(metadata: &TableMetadata, chosen: Option<&SnapshotRef>) -> Result<Self> {
        let read = match chosen {
            Some(snapshot) => snapshot.schema(metadata).map_err(Error::invalid)?,
            None => metadata.current_schema().clone(),
        };
        let mut all: Vec<_> = metadata.schemas_iter().cloned().collect();
        all.sort_by_key(|schema| Reverse(schema.schema_id()));
        let name_mapping = metadata.properties().get(NAME_MAPPING).map(|json| json.parse());
        let name_mapping = name_mapping.transpose();
        let name_mapping = name_mapping.map_err(|why| Error::invalid(why).at(NAME_MAPPING))?;
        Ok(Self { read, all, name_mapping })
    }

    pub fn columns(&self) -> &[NestedFieldRef] {
        self.read.as_struct().fields()
    }

    /// Gives the column that is the field or holds it, narrowed to the structs on the way to it.
    pub fn path_to(&self, id: i32) -> Option<NestedFieldRef> {
        let mut schemas = std::iter::once(&self.read).chain(&self.all);
        schemas.find_map(|schema| path_to(schema.as_struct().fields(), id))
    }
}

fn path_to(fields: &[NestedFieldRef], id: i32) -> Option<NestedFieldRef> {
    fields.iter().find_map(|field| match &*field.field_type {
        Type::Primitive(_) if field.id == id => Some(field.clone()),
        Type::Struct(members) => {
            let narrowed = StructType::new(vec![path_to(members.fields(), id)?]);
            Some(NestedField::optional(field.id, &field.name, Type::Struct(narrowed)).into())
        }
        _ => None,
    })
}

/// Replaces the types that the `iceberg` crate would take for damage. A column of the type `unknown`
/// is NULL throughout, and shapes are stored as their well-known binary form.
pub fn replace_unparsed_types(json: &mut Value) {
    match json {
        Value::String(name) => match name.split('(').next() {
            Some("unknown") => "string".clone_into(name),
            Some("geometry" | "geography") => "binary".clone_into(name),
            _ => {}
        },
        Value::Array(items) => items.iter_mut().for_each(replace_unparsed_types),
        Value::Object(members) => {
            for key in ["fields", "type", "element", "key", "value"] {
                if let Some(member) = members.get_mut(key) {
                    replace_unparsed_types(member);
                }
            }
        }
        _ => {}
    }
}

/// Lists a struct's members, a list's item, or a map's key and value.
pub fn parts_of(field: &NestedField) -> Vec<&NestedField> {
    match &*field.field_type {
        Type::Struct(members) => members.fields().iter().map(AsRef::as_ref).collect(),
        Type::List(list) => vec![&list.element_field],
        Type::Map(map) => vec![&map.key_field, &map.value_field],
        Type::Primitive(_) | Type::Variant(_) => Vec::new(),
    }
}

/// Tells whether the field, or any part of it, has a type that passes the test.
pub fn holds(field: &NestedField, test: fn(&Type) -> bool) -> bool {
    test(&field.field_type) || parts_of(field).into_iter().any(|part| holds(part, test))
}

pub fn arrow_field(field: &NestedField) -> Result<Field> {
    let parts: Fields = parts_of(field).into_iter().map(arrow_field).collect::<Result<_>>()?;
    let data_type = match &*field.field_type {
        Type::Primitive(primitive) => arrow_type(primitive)
            .ok_or_else(|| unsupported(format!("a column of the type {primitive}")))?,
        Type::Struct(_) => DataType::Struct(parts),
        Type::List(_) => DataType::List(parts[0].clone()),
        Type::Map(_) => {
            let key = parts[0].as_ref().clone().with_nullable(false);
            let pair = vec![Arc::new(key), parts[1].clone()];
            DataType::Map(Field::new_struct("key_value", pair, false).into(), false)
        }
        // The table's other columns can be read, and a query that reads this one is refused.
        Type::Variant(_) => {
            let member = |name| Field::new(name, DataType::Binary, true);
            DataType::Struct(vec![member("metadata"), member("value")].into())
        }
    };
    Ok(Field::new(&field.name, data_type, true))
}

fn arrow_type(primitive: &PrimitiveType) -> Option<DataType> {
    Some(match *primitive {
        PrimitiveType::Boolean => DataType::Boolean,
        PrimitiveType::Int => DataType::Int32,
        PrimitiveType::Long => DataType::Int64,
        PrimitiveType::Float => DataType::Float32,
        PrimitiveType::Double => DataType::Float64,
        PrimitiveType::Decimal { precision, scale } => {
            let fits = (1..=38).contains(&precision) && scale <= precision;
            fits.then_some(DataType::Decimal128(precision as u8, scale as i8))?
        }
        PrimitiveType::Date => DataType::Date32,
        PrimitiveType::Time => DataType::Time64(TimeUnit::Microsecond),
        PrimitiveType::Timestamp => DataType::Timestamp(TimeUnit::Microsecond, None),
        PrimitiveType::Timestamptz => DataType::Timestamp(TimeUnit::Microsecond, Some(UTC.into())),
        PrimitiveType::TimestampNs => DataType::Timestamp(TimeUnit::Nanosecond, None),
        PrimitiveType::TimestamptzNs => DataType::Timestamp(TimeUnit::Nanosecond, Some(UTC.into())),
        PrimitiveType::String => DataType::Utf8,
        PrimitiveType::Uuid => DataType::FixedSizeBinary(16),
        PrimitiveType::Fixed(length) => DataType::FixedSizeBinary(length.try_into().ok()?),
        PrimitiveType::Binary => DataType::Binary,
    })
}

/// Makes an array of one row from a partition's value or a default.
pub fn constant(field: &NestedField, value: Option<&Literal>) -> Result<ArrayRef> {
    match (value, arrow_field(field)?.data_type()) {
        (None, data_type) => Ok(new_null_array(data_type, 1)),
        (Some(Literal::Primitive(value)), data_type) => {
            cast(&single(value, data_type)?, data_type).map_err(Error::invalid)
        }
        (Some(Literal::Struct(values)), DataType::Struct(fields)) => {
            let members = parts_of(field).into_iter().zip(values.iter());
            let members = members
                .map(|(member, value)| constant(member, value.or(member.initial_default.as_ref())));
            let members = members.collect::<Result<_>>()?;
            let made = StructArray::try_new_with_length(fields.clone(), members, None, 1);
            Ok(Arc::new(made.map_err(Error::bug)?))
        }
        _ => Err(unsupported(format!("a default for the list or map {}", field.name))),
    }
}

/// A value may be older than a promotion of its column, so it first gets the type that it has.
fn single(value: &PrimitiveLiteral, column: &DataType) -> Result<ArrayRef> {
    Ok(match (value, column) {
        (PrimitiveLiteral::Boolean(value), _) => Arc::new(BooleanArray::from(vec![*value])),
        (PrimitiveLiteral::Int(days), _) if column.is_temporal() => {
            Arc::new(Date32Array::from(vec![*days]))
        }
        (PrimitiveLiteral::Int(value), _) => Arc::new(Int32Array::from(vec![*value])),
        (PrimitiveLiteral::Long(value), _) => Arc::new(Int64Array::from(vec![*value])),
        (PrimitiveLiteral::Float(value), _) => Arc::new(Float32Array::from(vec![value.0])),
        (PrimitiveLiteral::Double(value), _) => Arc::new(Float64Array::from(vec![value.0])),
        (PrimitiveLiteral::String(text), _) => Arc::new(StringArray::from(vec![text.as_str()])),
        (PrimitiveLiteral::Binary(bytes), _) => Arc::new(BinaryArray::from_vec(vec![bytes])),
        (PrimitiveLiteral::UInt128(uuid), _) => {
            Arc::new(BinaryArray::from_iter_values([uuid.to_be_bytes()]))
        }
        (PrimitiveLiteral::Int128(digits), DataType::Decimal128(..)) => {
            Arc::new(Decimal128Array::from(vec![*digits]).with_data_type(column.clone()))
        }
        _ => return Err(Error::invalid(format!("its metadata has a value that is no {column}"))),
    })
}
