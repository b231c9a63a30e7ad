//! The values of results in PostgreSQL's text and binary forms.

use bytes::{BufMut, BytesMut};
use chrono::{DateTime, NaiveDate, NaiveDateTime, NaiveTime, SubsecRound};
use pgwire::messages::PgWireBackendMessage as Backend;
use pgwire::messages::data::{DataRow, FORMAT_CODE_BINARY, FieldDescription, RowDescription};
use reprise_engine::{ColumnType, Interval, PostgresType, Value};
use reprise_model::names::quote;
use reprise_model::{Error, Result};
use tokio_postgres::types::{ToSql, Type};

use super::socket::without_zeros;

pub const NEGATIVE: u16 = 0x4000;

/// How the columns of one result are sent.
pub struct Layout(Vec<Column>);

struct Column {
    name: String,
    kind: ColumnType,
    is_binary: bool,
}

/// A message has no format, one for all, or one for each.
pub fn binary_flags(formats: &[i16], count: usize) -> Result<impl Iterator<Item = bool>> {
    if formats.len() > 1 && formats.len() != count {
        return Err(Error::invalid(format!(
            "{} formats are given for {count} values",
            formats.len()
        )));
    }
    Ok((0..count).map(|index| formats.get(index).or(formats.first()) == Some(&FORMAT_CODE_BINARY)))
}

impl Layout {
    pub fn new(names: &[String], types: &[ColumnType], formats: &[i16]) -> Result<Self> {
        i16::try_from(names.len()).map_err(|_| {
            Error::too_large("the result has more columns than the protocol can carry")
        })?;
        let columns = names.iter().zip(types).zip(binary_flags(formats, names.len())?);
        Ok(Self(
            columns
                .map(|((name, kind), is_binary)| Column {
                    name: without_zeros(name),
                    kind: *kind,
                    is_binary,
                })
                .collect(),
        ))
    }

    pub fn description(&self) -> Backend {
        let field = |column: &Column| {
            FieldDescription::new(
                column.name.clone(),
                0,
                0,
                PostgresType::of(column.kind).oid,
                -1,
                -1,
                column.is_binary.into(),
            )
        };
        Backend::RowDescription(RowDescription::new(self.0.iter().map(field).collect()))
    }

    pub fn row(&self, values: &[Value]) -> Result<Backend> {
        Ok(Backend::DataRow(DataRow::new(self.cells(values)?, self.0.len() as i16)))
    }

    pub fn texts(&self, values: &[Value]) -> impl Iterator<Item = Option<String>> {
        let cells = self.0.iter().zip(values);
        cells.map(|(column, value)| (*value != Value::Null).then(|| text(column.kind, value)))
    }

    /// Gives each value after its length.
    pub fn cells(&self, values: &[Value]) -> Result<BytesMut> {
        let mut data = BytesMut::new();
        for (column, value) in self.0.iter().zip(values) {
            if *value == Value::Null {
                data.put_i32(-1);
                continue;
            }
            let cell = if column.is_binary {
                binary(column.kind, value)
            } else {
                Some(text(column.kind, value).into_bytes())
            };
            let cell = cell.ok_or_else(|| {
                Error::invalid(format!("{} has no binary form", quote(&value.to_string())))
                    .at(&column.name)
            })?;
            data.put_i32(cell.len() as i32);
            data.put_slice(&cell);
        }
        Ok(data)
    }
}

/// The types that a statement was described with, if its result still fits them.
pub fn as_described(described: Vec<ColumnType>, actual: &[ColumnType]) -> Result<Vec<ColumnType>> {
    let fits = |pair: (&ColumnType, &ColumnType)| {
        pair.0.name() == pair.1.name()
            || matches!((pair.0.name(), pair.1.name()), ("text", _) | ("decimal", "integer"))
    };
    if described.len() != actual.len() || !described.iter().zip(actual).all(fits) {
        return Err(Error::invalid(
            "the result's columns have changed since the statement was prepared. Prepare it again",
        ));
    }
    Ok(described)
}

fn text(kind: ColumnType, value: &Value) -> String {
    match value {
        Value::Text(time) if kind == ColumnType::Timestamp => time.replace('T', " "),
        Value::Bool(value) => if *value { "t" } else { "f" }.to_owned(),
        Value::Float(float) if float.is_infinite() => {
            if *float > 0.0 { "Infinity" } else { "-Infinity" }.to_owned()
        }
        Value::Time(time) => DateTime::parse_from_rfc3339(time).map_or_else(
            |_| time.clone(),
            |time| time.trunc_subsecs(6).format("%Y-%m-%d %H:%M:%S%.f%:z").to_string(),
        ),
        other => other.to_string(),
    }
}

fn binary(kind: ColumnType, value: &Value) -> Option<Vec<u8>> {
    fn encoded(value: impl ToSql, of_type: &Type) -> Option<Vec<u8>> {
        let mut bytes = BytesMut::new();
        value.to_sql(of_type, &mut bytes).ok().map(|_| bytes.into())
    }
    match (kind, value) {
        (ColumnType::Bool, Value::Bool(value)) => encoded(value, &Type::BOOL),
        (ColumnType::Integer, Value::Integer(value)) => encoded(value, &Type::INT8),
        (ColumnType::Integer32, Value::Integer(value)) => {
            encoded(i32::try_from(*value).ok()?, &Type::INT4)
        }
        (ColumnType::Integer16, Value::Integer(value)) => {
            encoded(i16::try_from(*value).ok()?, &Type::INT2)
        }
        (ColumnType::Float32, Value::Float(value)) => encoded(*value as f32, &Type::FLOAT4),
        (ColumnType::Timestamp, Value::Text(time)) => {
            encoded(time.parse::<NaiveDateTime>().ok()?.trunc_subsecs(6), &Type::TIMESTAMP)
        }
        (ColumnType::TimeOfDay, Value::Text(time)) => {
            encoded(time.parse::<NaiveTime>().ok()?, &Type::TIME)
        }
        (ColumnType::Interval, Value::Text(text)) => {
            let Interval { months, days, micros } = Interval::parse(text, None).ok()?;
            Some([&micros.to_be_bytes()[..], &days.to_be_bytes(), &months.to_be_bytes()].concat())
        }
        (ColumnType::Float, Value::Float(value)) => encoded(value, &Type::FLOAT8),
        (ColumnType::Time, Value::Time(time)) => {
            encoded(DateTime::parse_from_rfc3339(time).ok()?.trunc_subsecs(6), &Type::TIMESTAMPTZ)
        }
        (ColumnType::Date, Value::Text(date)) => {
            encoded(date.parse::<NaiveDate>().ok()?, &Type::DATE)
        }
        (ColumnType::Decimal | ColumnType::Quotient, number) => numeric(&number.to_string()),
        (ColumnType::Text | ColumnType::List | ColumnType::Map, value) => {
            Some(text(kind, value).into_bytes())
        }
        _ => None,
    }
}

/// Groups of four digits, counted from the point. `rust_decimal` has only 28 digits, and a sum may have 76.
fn numeric(number: &str) -> Option<Vec<u8>> {
    let unsigned = number.trim_start_matches('-');
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
    let before = whole.len().next_multiple_of(4);
    let after = fraction.len().next_multiple_of(4);
    let digits = format!("{whole:0>before$}{fraction:0<after$}");
    let groups: Vec<u16> = (0..digits.len())
        .step_by(4)
        .map(|start| digits.get(start..start + 4)?.parse().ok())
        .collect::<Option<_>>()?;
    let sign = if number.starts_with('-') { NEGATIVE } else { 0 };
    let head =
        [groups.len() as u16, (before as u16 / 4).wrapping_sub(1), sign, fraction.len() as u16];
    Some(head.iter().chain(&groups).flat_map(|word| word.to_be_bytes()).collect())
}
