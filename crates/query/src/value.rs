//! This module turns the cells of a result into plain Rust values.

use std::fmt::{self, Display};

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Float64Type, Int64Type, TimeUnit};
use arrow::error::ArrowError;
use arrow::util::display::{ArrayFormatter, FormatOptions};
use reprise_model::{BusinessTime, Error, Result, Zone, json};
use serde::{Deserialize, Serialize};

use crate::dialect::texts_of;
use crate::dialect::types::{Kind, NUMERIC};

/// A value is one cell of a result.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Value {
    /// The cell has no value.
    Null,
    /// The cell holds true or false.
    Bool(bool),
    /// The cell holds a whole number, of any SQL type, that fits in 64 bits.
    Integer(i64),
    /// The cell holds an exact number, with all its digits.
    Decimal(String),
    /// The cell holds a floating-point number.
    Float(#[serde(with = "float_text")] f64),
    /// The cell holds text. Dates, times without a zone, intervals and bytes come as text too.
    Text(String),
    /// The cell holds a time, as RFC 3339 in the query's zone.
    Time(String),
    /// The cell holds a list.
    List(Vec<Value>),
    /// The cell holds a map or a struct.
    Map(Vec<(String, Value)>),
}

impl Value {
    /// Returns the value as JSON. Numbers keep every digit; those that JSON lacks, such as NaN,
    /// become strings.
    pub fn to_json(&self) -> String {
        match self {
            Self::Null => "null".to_owned(),
            Self::Text(text) | Self::Time(text) => json::string(text),
            Self::Float(float) if !float.is_finite() => json::string(&float.to_string()),
            _ => self.to_string(),
        }
    }
}

/// Floats are serialised as text, because JSON has no NaN and no infinity.
mod float_text {
    use serde::{Deserialize, Deserializer, Serializer};

    pub fn serialize<S: Serializer>(float: &f64, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&format_args!("{float:e}"))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<f64, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
    }
}

/// Null is empty, and lists and maps are JSON.
impl Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Null => Ok(()),
            Self::Bool(value) => value.fmt(f),
            Self::Integer(value) => value.fmt(f),
            Self::Float(value) if *value != 0.0 && !(1e-7..1e21).contains(&value.abs()) => {
                write!(f, "{value:e}")
            }
            Self::Float(value) => value.fmt(f),
            Self::Decimal(text) | Self::Text(text) | Self::Time(text) => f.write_str(text),
            Self::List(items) => {
                write!(f, "[{}]", items.iter().map(Self::to_json).collect::<Vec<_>>().join(","))
            }
            Self::Map(entries) => f.write_str(&json::object(
                entries.iter().map(|(key, value)| (key, value.to_json())),
            )),
        }
    }
}

pub fn rows_of(batch: &RecordBatch, zone: &Zone) -> Result<Vec<Vec<Value>>> {
    let mut rows = vec![Vec::new(); batch.num_rows()];
    for column in batch.columns() {
        let values = values(column, zone).map_err(Error::invalid)?;
        for (row, value) in rows.iter_mut().zip(values) {
            row.push(value);
        }
    }
    Ok(rows)
}

/// Returns a column as text, if Arrow would not write it as PostgreSQL does.
pub(crate) fn shown(column: &ArrayRef) -> Result<ArrayRef> {
    let data_type = column.data_type();
    if *data_type == NUMERIC || matches!(Kind::of(data_type), Kind::Interval | Kind::Time) {
        return texts_of(column);
    }
    Ok(column.clone())
}

fn values(column: &ArrayRef, zone: &Zone) -> Result<Vec<Value>, ArrowError> {
    let nulls = column.logical_nulls();
    let each = |value: &dyn Fn(usize) -> Result<Value, ArrowError>| {
        (0..column.len())
            .map(|row| {
                if nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) {
                    Ok(Value::Null)
                } else {
                    value(row)
                }
            })
            .collect()
    };
    let shown = shown(column).map_err(|error| ArrowError::ExternalError(error.into()))?;
    let formatter = ArrayFormatter::try_new(&shown, &FormatOptions::new())?;
    let text = |row: usize| formatter.value(row).try_to_string();
    match column.data_type() {
        DataType::Boolean => each(&|row| Ok(Value::Bool(column.as_boolean().value(row)))),
        DataType::Int64 => {
            each(&|row| Ok(Value::Integer(column.as_primitive::<Int64Type>().value(row))))
        }
        DataType::Float64 => {
            each(&|row| Ok(Value::Float(column.as_primitive::<Float64Type>().value(row))))
        }
        number if number.is_floating() => {
            each(&|row| text(row).map(|text| text.parse().map_or(Value::Text(text), Value::Float)))
        }
        number if number.is_numeric() => each(&|row| {
            text(row).map(|text| text.parse().map_or(Value::Decimal(text), Value::Integer))
        }),
        DataType::Timestamp(unit, Some(_)) => {
            let ticks = cast(column, &DataType::Int64)?;
            each(&|row| {
                time(ticks.as_primitive::<Int64Type>().value(row), *unit).map_or_else(
                    |_| text(row).map(Value::Text),
                    |time| Ok(Value::Time(zone.format(time))),
                )
            })
        }
        DataType::Dictionary(_, plain) => values(&cast(column, plain)?, zone),
        DataType::List(_) => {
            each(&|row| values(&column.as_list::<i32>().value(row), zone).map(Value::List))
        }
        DataType::Map(..) => each(&|row| {
            let entries = column.as_map().value(row);
            Ok(Value::Map(
                values(entries.column(0), zone)?
                    .iter()
                    .map(Value::to_string)
                    .zip(values(entries.column(1), zone)?)
                    .collect(),
            ))
        }),
        DataType::Struct(fields) => {
            let members: Vec<Vec<Value>> = column
                .as_struct()
                .columns()
                .iter()
                .map(|member| values(member, zone))
                .collect::<Result<_, _>>()?;
            each(&|row| {
                Ok(Value::Map(
                    fields
                        .iter()
                        .zip(&members)
                        .map(|(field, member)| (field.name().clone(), member[row].clone()))
                        .collect(),
                ))
            })
        }
        _ => each(&|row| text(row).map(Value::Text)),
    }
}

fn time(ticks: i64, unit: TimeUnit) -> Result<BusinessTime> {
    let per_second = match unit {
        TimeUnit::Second => 1,
        TimeUnit::Millisecond => 1000,
        TimeUnit::Microsecond => 1_000_000,
        TimeUnit::Nanosecond => 1_000_000_000,
    };
    BusinessTime::from_unix(
        ticks.div_euclid(per_second),
        (ticks.rem_euclid(per_second) * (1_000_000_000 / per_second)) as u32,
    )
}
