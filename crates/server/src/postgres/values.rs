//! Values in PostgreSQL's text and binary forms.

use bytes::{BufMut, Bytes, BytesMut};
use chrono::{DateTime, NaiveDate, NaiveDateTime, NaiveTime, SecondsFormat, SubsecRound, Utc};
use pgwire::messages::PgWireBackendMessage as Backend;
use pgwire::messages::data::{DataRow, FORMAT_CODE_BINARY, FieldDescription, RowDescription};
use reprise_engine::{ColumnType, Interval, PostgresType, Value};
use reprise_model::names::quote;
use reprise_model::{Error, Result};
use tokio_postgres::types::{FromSql, Kind, ToSql, Type};

use super::socket::without_zeros;

const NEGATIVE: u16 = 0x4000;

/// How the columns of one result are sent.
pub struct Layout(Vec<Column>);

struct Column {
    name: String,
    kind: ColumnType,
    is_binary: bool,
}

/// A message has no format, one for all, or one for each.
fn binary_flags(formats: &[i16], count: usize) -> Result<impl Iterator<Item = bool>> {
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
    let (before, after) = (whole.len().next_multiple_of(4), fraction.len().next_multiple_of(4));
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

fn numeric_text(bytes: &[u8]) -> Option<String> {
    let words: Vec<u16> = bytes.as_chunks().0.iter().copied().map(u16::from_be_bytes).collect();
    let ([_, weight, sign @ (0 | NEGATIVE), scale @ ..=100], groups) = words.split_first_chunk()?
    else {
        return None;
    };
    let weight = Some(i32::from(*weight as i16)).filter(|weight| *weight < 25)?;
    let group = |power: i32| {
        format!(
            "{:04}",
            usize::try_from(weight - power).ok().and_then(|index| groups.get(index)).unwrap_or(&0)
        )
    };
    let whole: String = (0..=weight).rev().map(group).collect();
    let fraction: String = (1..=i32::from(scale.div_ceil(4))).map(|power| group(-power)).collect();
    let number = format!(
        "{}{:0>1}.{}",
        if *sign == NEGATIVE { "-" } else { "" },
        whole.trim_start_matches('0'),
        &fraction[..usize::from(*scale)]
    );
    Some(number.trim_end_matches('.').to_owned())
}

/// A parameter whose type the client leaves open is text. It may be compared with any column.
pub fn or_text(oid: u32) -> u32 {
    if oid == 0 { Type::TEXT.oid() } else { oid }
}

fn type_of(oid: u32) -> Type {
    Type::from_oid(oid).unwrap_or(Type::TEXT)
}

/// A value of a parameter's type, to find a result's columns with.
pub fn stand_in(oid: u32) -> Value {
    match type_of(oid) {
        Type::BOOL => Value::Bool(true),
        Type::INT2 | Type::INT4 | Type::INT8 | Type::OID => Value::Integer(1),
        Type::NUMERIC => Value::Decimal("1.0".to_owned()),
        Type::FLOAT4 | Type::FLOAT8 => Value::Float(1.0),
        Type::TIMESTAMPTZ => Value::Time("2000-01-01T00:00:00Z".to_owned()),
        _ => Value::Null,
    }
}

pub fn parameters(types: &[u32], formats: &[i16], cells: &[Option<Bytes>]) -> Result<Vec<Value>> {
    if types.len() != cells.len() {
        return Err(Error::invalid(format!(
            "the statement takes {} parameters, and {} are given",
            types.len(),
            cells.len()
        )));
    }
    let read = |(number, ((oid, cell), is_binary)): (usize, ((&u32, &Option<Bytes>), bool))| {
        let (of_type, Some(cell)) = (type_of(*oid), cell) else { return Ok(Value::Null) };
        let value = if is_binary {
            Binary::from_sql(&of_type, cell).ok().map(|binary| binary.0)
        } else {
            from_text(&of_type, cell)
        };
        value.ok_or_else(|| {
            Error::invalid(format!(
                "${number} cannot be read as {of_type}. Send it as text, and cast it"
            ))
        })
    };
    (1..).zip(types.iter().zip(cells).zip(binary_flags(formats, cells.len())?)).map(read).collect()
}

fn from_text(of_type: &Type, cell: &[u8]) -> Option<Value> {
    let text = std::str::from_utf8(cell).ok()?;
    Some(match *of_type {
        Type::BOOL => match text.to_lowercase().as_str() {
            "t" | "true" | "on" | "1" => Value::Bool(true),
            "f" | "false" | "off" | "0" => Value::Bool(false),
            _ => return None,
        },
        Type::INT2 | Type::INT4 | Type::INT8 | Type::OID => Value::Integer(text.parse().ok()?),
        Type::NUMERIC => Value::Decimal(text.to_owned()),
        Type::FLOAT4 | Type::FLOAT8 => Value::Float(text.parse().ok()?),
        Type::TIMESTAMPTZ => Value::Time(text.to_owned()),
        _ if matches!(of_type.kind(), Kind::Array(_)) => return None,
        _ => Value::Text(text.to_owned()),
    })
}

struct Binary(Value);

impl<'a> FromSql<'a> for Binary {
    fn from_sql(
        of_type: &Type,
        cell: &'a [u8],
    ) -> Result<Self, Box<dyn std::error::Error + Sync + Send>> {
        Ok(Self(match *of_type {
            Type::BOOL => Value::Bool(FromSql::from_sql(of_type, cell)?),
            Type::INT2 => Value::Integer(i16::from_sql(of_type, cell)?.into()),
            Type::INT4 => Value::Integer(i32::from_sql(of_type, cell)?.into()),
            Type::INT8 => Value::Integer(i64::from_sql(of_type, cell)?),
            Type::OID => Value::Integer(u32::from_sql(of_type, cell)?.into()),
            Type::FLOAT4 => Value::Float(f32::from_sql(of_type, cell)?.into()),
            Type::FLOAT8 => Value::Float(f64::from_sql(of_type, cell)?),
            Type::NUMERIC => Value::Decimal(numeric_text(cell).ok_or("not a finite number")?),
            Type::DATE => Value::Text(NaiveDate::from_sql(of_type, cell)?.to_string()),
            Type::TIMESTAMP => Value::Text(NaiveDateTime::from_sql(of_type, cell)?.to_string()),
            Type::TIMESTAMPTZ => Value::Time(
                DateTime::<Utc>::from_sql(of_type, cell)?
                    .to_rfc3339_opts(SecondsFormat::Micros, true),
            ),
            Type::TIME => Value::Text(NaiveTime::from_sql(of_type, cell)?.to_string()),
            Type::INTERVAL => {
                let (micros, rest) = cell.split_first_chunk().ok_or("too short")?;
                let ([days, months], []) = rest.as_chunks() else {
                    return Err("not 16 bytes".into());
                };
                let [days, months] = [*days, *months].map(i32::from_be_bytes);
                let micros = i64::from_be_bytes(*micros);
                Value::Text(Interval::new(months.into(), days.into(), micros.into())?.to_string())
            }
            Type::UUID => Value::Text(uuid::Uuid::from_slice(cell)?.to_string()),
            _ if matches!(of_type.kind(), Kind::Array(_)) => Value::List(
                Vec::<Self>::from_sql(of_type, cell)?.into_iter().map(|item| item.0).collect(),
            ),
            _ if <String as FromSql>::accepts(of_type) => {
                Value::Text(String::from_sql(of_type, cell)?)
            }
            _ => return Err("no such type".into()),
        }))
    }

    fn from_sql_null(_: &Type) -> Result<Self, Box<dyn std::error::Error + Sync + Send>> {
        Ok(Self(Value::Null))
    }

    fn accepts(_: &Type) -> bool {
        true
    }
}
