//! Hudi's commits and logs hold Avro schemas and values. This module turns them into Arrow's.

use std::sync::Arc;

use apache_avro::Schema;
use apache_avro::schema::{NamesRef, ResolvedSchema};
use apache_avro::types::Value;
use arrow::array::{
    ArrayRef, BinaryArray, BooleanArray, Decimal128Array, Float64Array, Int64Array, ListArray,
    MapArray, StringArray, StructArray, new_null_array,
};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::datatypes::{DataType, Field, Fields, TimeUnit};
use arrow::error::ArrowError;
use reprise_model::{Error, Result, limits};

use crate::conform::{UTC, cast};
use crate::unsupported;

pub fn parse(json: &str) -> Result<(Schema, Fields)> {
    let wrong = |why| Error::invalid(why).at("its schema");
    let schema = Schema::parse_str(json).map_err(wrong)?;
    let resolved = ResolvedSchema::try_from(&schema).map_err(wrong)?;
    match data_type(&schema, resolved.get_names(), 0)? {
        DataType::Struct(fields) => Ok((schema, fields)),
        _ => Err(Error::invalid("its schema is no record")),
    }
}

fn data_type(schema: &Schema, names: &NamesRef<'_>, depth: usize) -> Result<DataType> {
    if depth > limits::JSON_DEPTH {
        return Err(unsupported("a type that contains itself"));
    }
    let inner = |schema: &Schema| data_type(schema, names, depth + 1);
    let instant = |unit| DataType::Timestamp(unit, Some(UTC.into()));
    Ok(match schema {
        Schema::Record(record) => {
            let member = |field: &apache_avro::schema::RecordField| {
                Ok(Field::new(&field.name, inner(&field.schema)?, true))
            };
            DataType::Struct(record.fields.iter().map(member).collect::<Result<_>>()?)
        }
        Schema::Union(union) => match union.variants() {
            [only] | [Schema::Null, only] | [only, Schema::Null] => inner(only)?,
            _ => return Err(unsupported("a union of several types")),
        },
        Schema::Ref { name } if let Some(named) = names.get(name) => inner(named)?,
        Schema::Array(array) => DataType::new_list(inner(&array.items)?, true),
        Schema::Map(map) => {
            let pair = vec![
                Field::new("key", DataType::Utf8, false),
                Field::new("value", inner(&map.types)?, true),
            ];
            DataType::Map(Field::new_struct("entries", pair, false).into(), false)
        }
        Schema::Null => DataType::Null,
        Schema::Boolean => DataType::Boolean,
        Schema::Int => DataType::Int32,
        Schema::Long => DataType::Int64,
        Schema::Float => DataType::Float32,
        Schema::Double => DataType::Float64,
        Schema::Bytes | Schema::Fixed(_) => DataType::Binary,
        Schema::String | Schema::Enum(_) | Schema::Uuid => DataType::Utf8,
        Schema::Decimal(decimal) if decimal.precision <= 38 => {
            DataType::Decimal128(decimal.precision as u8, decimal.scale as i8)
        }
        Schema::Date => DataType::Date32,
        Schema::TimeMillis => DataType::Time32(TimeUnit::Millisecond),
        Schema::TimeMicros => DataType::Time64(TimeUnit::Microsecond),
        Schema::TimestampMillis => instant(TimeUnit::Millisecond),
        Schema::TimestampMicros => instant(TimeUnit::Microsecond),
        Schema::LocalTimestampMillis => DataType::Timestamp(TimeUnit::Millisecond, None),
        Schema::LocalTimestampMicros => DataType::Timestamp(TimeUnit::Microsecond, None),
        other => {
            return Err(unsupported(format!("a column of the type {}", other.canonical_form())));
        }
    })
}

fn present(value: &Value) -> Option<&Value> {
    match value {
        Value::Union(_, inner) => present(inner),
        Value::Null => None,
        other => Some(other),
    }
}

/// Returns the member at an index of each record.
pub fn members<'a>(records: &[Option<&'a Value>], index: usize) -> Vec<Option<&'a Value>> {
    let member = |record: &Option<&'a Value>| match (*record)? {
        Value::Record(members) => present(&members.get(index)?.1),
        _ => None,
    };
    records.iter().map(member).collect()
}

/// Makes a column of values. `data_type` is what [`parse`] gave for the schema that the values were
/// read with.
pub fn array(values: &[Option<&Value>], data_type: &DataType) -> Result<ArrayRef, ArrowError> {
    let nulls = || Some(values.iter().map(Option::is_some).collect::<NullBuffer>());
    let each = values.iter().copied();
    Ok(match data_type {
        DataType::Struct(fields) => {
            let columns = fields.iter().enumerate();
            let columns =
                columns.map(|(index, field)| array(&members(values, index), field.data_type()));
            let columns = columns.collect::<Result<_, _>>()?;
            Arc::new(StructArray::try_new_with_length(
                fields.clone(),
                columns,
                nulls(),
                values.len(),
            )?)
        }
        DataType::List(item) => {
            let lists =
                each.map(|it| if let Some(Value::Array(items)) = it { &items[..] } else { &[] });
            let offsets = OffsetBuffer::from_lengths(lists.clone().map(<[Value]>::len));
            let items = array(&lists.flatten().map(present).collect::<Vec<_>>(), item.data_type())?;
            Arc::new(ListArray::try_new(item.clone(), offsets, items, nulls())?)
        }
        DataType::Map(entries, _) if let DataType::Struct(pair) = entries.data_type() => {
            let mut lengths = Vec::new();
            let mut pairs = Vec::new();
            for value in each {
                let start = pairs.len();
                if let Some(Value::Map(map)) = value {
                    pairs.extend(map);
                }
                pairs[start..].sort_by_key(|(key, _)| *key);
                lengths.push(pairs.len() - start);
            }
            let keys = Arc::new(StringArray::from_iter_values(pairs.iter().map(|(key, _)| key)));
            let items: Vec<_> = pairs.iter().map(|(_, value)| present(value)).collect();
            let pairs = StructArray::try_new(
                pair.clone(),
                vec![keys, array(&items, pair[1].data_type())?],
                None,
            )?;
            let offsets = OffsetBuffer::from_lengths(lengths);
            Arc::new(MapArray::try_new(entries.clone(), offsets, pairs, nulls(), false)?)
        }
        DataType::Null => new_null_array(data_type, values.len()),
        DataType::Boolean => {
            Arc::new(each.map(|it| Some(*it? == Value::Boolean(true))).collect::<BooleanArray>())
        }
        DataType::Utf8 => Arc::new(each.map(|it| text(it?)).collect::<StringArray>()),
        DataType::Binary => Arc::new(each.map(|it| bytes(it?)).collect::<BinaryArray>()),
        DataType::Float32 | DataType::Float64 => {
            cast(&each.map(|it| float(it?)).collect::<Float64Array>(), data_type)?
        }
        DataType::Decimal128(..) => {
            let decimals: Decimal128Array = each.map(|it| unscaled(&bytes(it?)?)).collect();
            Arc::new(decimals.with_data_type(data_type.clone()))
        }
        DataType::Date32 | DataType::Time32(_) => cast(
            &cast(&each.map(|it| count(it?)).collect::<Int64Array>(), &DataType::Int32)?,
            data_type,
        )?,
        _ => cast(&each.map(|it| count(it?)).collect::<Int64Array>(), data_type)?,
    })
}

fn text(value: &Value) -> Option<String> {
    match value {
        Value::String(text) | Value::Enum(_, text) => Some(text.clone()),
        Value::Uuid(uuid) => Some(uuid.to_string()),
        _ => None,
    }
}

fn bytes(value: &Value) -> Option<Vec<u8>> {
    match value {
        Value::Bytes(bytes) | Value::Fixed(_, bytes) => Some(bytes.clone()),
        Value::Decimal(decimal) => decimal.try_into().ok(),
        _ => None,
    }
}

/// Reads a decimal's digits from two's complement with the high byte first.
pub fn unscaled(bytes: &[u8]) -> Option<i128> {
    let sign = if *bytes.first()? >= 0x80 { -1 } else { 0 };
    Some(bytes.iter().fold(sign, |high: i128, byte| high << 8 | i128::from(*byte)))
}

fn float(value: &Value) -> Option<f64> {
    match value {
        Value::Float(float) => Some(f64::from(*float)),
        Value::Double(float) => Some(*float),
        _ => None,
    }
}

fn count(value: &Value) -> Option<i64> {
    match value {
        Value::Int(count) | Value::Date(count) | Value::TimeMillis(count) => {
            Some(i64::from(*count))
        }
        Value::Long(count)
        | Value::TimeMicros(count)
        | Value::TimestampMillis(count)
        | Value::TimestampMicros(count)
        | Value::LocalTimestampMillis(count)
        | Value::LocalTimestampMicros(count) => Some(*count),
        _ => None,
    }
}
