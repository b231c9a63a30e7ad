//! Reads the values of parameters from PostgreSQL's text and binary forms.

use bytes::Bytes;
use chrono::{DateTime, NaiveDate, NaiveDateTime, NaiveTime, SecondsFormat, Utc};
use reprise_engine::{Interval, Value, array_items};
use reprise_model::{Error, Result};
use tokio_postgres::types::{FromSql, Kind, Type};

use super::values::{NEGATIVE, binary_flags};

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

/// Whether the client has left the parameter's type to the server.
pub fn is_open(oid: u32) -> bool {
    oid == 0 || oid == Type::UNKNOWN.oid()
}

/// A parameter whose type nothing decides is text. It may be compared with any column.
pub fn or_text(oid: u32) -> u32 {
    if is_open(oid) { Type::TEXT.oid() } else { oid }
}

fn type_of(oid: u32) -> Type {
    Type::from_oid(oid).unwrap_or(Type::TEXT)
}

/// A value of a parameter's type, to find a result's columns with.
pub fn stand_in(oid: u32) -> Value {
    let of_type = type_of(oid);
    match of_type {
        Type::BOOL => Value::Bool(true),
        Type::INT2 | Type::INT4 | Type::INT8 | Type::OID => Value::Integer(1),
        Type::NUMERIC => Value::Decimal("1.0".to_owned()),
        Type::FLOAT4 | Type::FLOAT8 => Value::Float(1.0),
        Type::TIMESTAMPTZ => Value::Time("2000-01-01T00:00:00Z".to_owned()),
        Type::DATE => Value::Text("2000-01-01".to_owned()),
        Type::TIMESTAMP => Value::Text("2000-01-01 00:00:00".to_owned()),
        Type::INTERVAL => Value::Text("1 day".to_owned()),
        _ if let Kind::Array(item) = of_type.kind() => Value::List(vec![stand_in(item.oid())]),
        _ => Value::Null,
    }
}

pub fn read(types: &[u32], formats: &[i16], cells: &[Option<Bytes>]) -> Result<Vec<Value>> {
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
            "t" | "true" | "y" | "yes" | "on" | "1" => Value::Bool(true),
            "f" | "false" | "n" | "no" | "off" | "0" => Value::Bool(false),
            _ => return None,
        },
        Type::INT2 | Type::INT4 | Type::INT8 | Type::OID => Value::Integer(text.parse().ok()?),
        Type::NUMERIC => Value::Decimal(text.to_owned()),
        Type::FLOAT4 | Type::FLOAT8 => Value::Float(text.parse().ok()?),
        Type::TIMESTAMPTZ => Value::Time(text.to_owned()),
        _ if let Kind::Array(item_type) = of_type.kind() => {
            let read = |item: Option<String>| match item {
                Some(item) => from_text(item_type, item.as_bytes()),
                None => Some(Value::Null),
            };
            Value::List(array_items(text).ok()?.into_iter().map(read).collect::<Option<_>>()?)
        }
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
