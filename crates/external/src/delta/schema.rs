//! A Delta table's schema is in Spark's JSON. This module turns it into Arrow's fields.

use arrow::datatypes::{DataType, Field, Fields, TimeUnit};
use parquet::arrow::PARQUET_FIELD_ID_META_KEY;
use reprise_model::{Error, Result};
use serde_json::Value;

use crate::conform::UTC;
use crate::unsupported;

/// Parses a schema. If it `is_mapped`, the fields get the names and the ids that the files use.
pub fn fields(json: &str, is_mapped: bool) -> Result<Fields> {
    let schema = serde_json::from_str(json).map_err(|why| Error::invalid(why).at("its schema"))?;
    members(&schema, is_mapped)
}

fn members(of: &Value, is_mapped: bool) -> Result<Fields> {
    let member = |field: &Value| {
        let physical = field["metadata"]["delta.columnMapping.physicalName"].as_str();
        let name = physical.filter(|_| is_mapped).or(field["name"].as_str());
        let name = name.ok_or_else(|| Error::invalid("a column of its schema has no name"))?;
        let id = field["metadata"]["delta.columnMapping.id"].as_i64().filter(|_| is_mapped);
        let metadata = id.map(|id| (PARQUET_FIELD_ID_META_KEY.to_owned(), id.to_string()));
        let member = Field::new(name, data_type(&field["type"], is_mapped)?, true);
        Ok(member.with_metadata(metadata.into_iter().collect()))
    };
    of["fields"].as_array().into_iter().flatten().map(member).collect()
}

fn data_type(of: &Value, is_mapped: bool) -> Result<DataType> {
    let inner = |key: &str| data_type(&of[key], is_mapped);
    Ok(match of.as_str().or(of["type"].as_str()).unwrap_or_default() {
        "struct" => DataType::Struct(members(of, is_mapped)?),
        "array" => DataType::new_list(inner("elementType")?, true),
        "map" => {
            let key = inner("keyType")?;
            let value = inner("valueType")?;
            let pair = vec![Field::new("key", key, false), Field::new("value", value, true)];
            DataType::Map(Field::new_struct("entries", pair, false).into(), false)
        }
        "udt" => inner("sqlType")?,
        "boolean" => DataType::Boolean,
        "byte" => DataType::Int8,
        "short" => DataType::Int16,
        "integer" => DataType::Int32,
        "long" => DataType::Int64,
        "float" => DataType::Float32,
        "double" => DataType::Float64,
        "string" => DataType::Utf8,
        "binary" => DataType::Binary,
        "date" => DataType::Date32,
        "timestamp" => DataType::Timestamp(TimeUnit::Microsecond, Some(UTC.into())),
        "timestamp_ntz" => DataType::Timestamp(TimeUnit::Microsecond, None),
        "void" => DataType::Null,
        other => decimal(other).ok_or_else(|| unsupported(format!("a column of the type {of}")))?,
    })
}

fn decimal(name: &str) -> Option<DataType> {
    let (precision, scale) = name.strip_prefix("decimal(")?.strip_suffix(')')?.split_once(',')?;
    let precision: u8 = precision.trim().parse().ok()?;
    let scale: u8 = scale.trim().parse().ok()?;
    ((1..=38).contains(&precision) && scale <= precision)
        .then_some(DataType::Decimal128(precision, scale as i8))
}
