//! MySQL's values are spelled alike here, whether a query or the binlog has given them.

use std::borrow::Cow;
use std::fmt::Write;

use chrono::DateTime;
use encoding_rs::Encoding;
use mysql_async::binlog::jsonb::{self, JsonDom, JsonNumber, JsonScalar};
use mysql_async::consts::ColumnType;
use mysql_async::{Column, Value};
use reprise_model::{Error, Result, json};

use crate::replication::image::Cell;
use crate::replication::number;

/// MySQL gives bytes the collation with this number.
pub const BINARY: u16 = 63;

/// A column's form says what its values mean.
pub enum Form {
    Number,
    /// The binlog's reader does not give these three bytes their sign.
    SignedMedium,
    Year,
    Bits,
    Date,
    DateTime,
    Timestamp,
    /// The binlog leaves out the zeros that fill a value up to this width.
    Bytes {
        width: usize,
    },
    Text(&'static Encoding),
    Enum(Vec<String>),
    Set(Vec<String>),
}

/// Gives none for a character set that cannot be read from the binlog.
pub fn encoding(charset: &str) -> Option<&'static Encoding> {
    Some(match charset {
        "utf8mb4" | "utf8mb3" | "utf8" | "ascii" => encoding_rs::UTF_8,
        "latin1" => encoding_rs::WINDOWS_1252,
        "latin2" => encoding_rs::ISO_8859_2,
        "cp1250" => encoding_rs::WINDOWS_1250,
        "cp1251" => encoding_rs::WINDOWS_1251,
        "gbk" | "gb18030" => encoding_rs::GB18030,
        "utf16" | "ucs2" => encoding_rs::UTF_16BE,
        _ => return None,
    })
}

impl Form {
    /// Gives none for text and bytes, whose form depends on more than their type.
    pub fn of_type(column_type: ColumnType) -> Option<Self> {
        use ColumnType as Type;
        Some(match column_type {
            Type::MYSQL_TYPE_YEAR => Self::Year,
            Type::MYSQL_TYPE_BIT => Self::Bits,
            Type::MYSQL_TYPE_DATE | Type::MYSQL_TYPE_NEWDATE => Self::Date,
            Type::MYSQL_TYPE_DATETIME | Type::MYSQL_TYPE_DATETIME2 => Self::DateTime,
            Type::MYSQL_TYPE_TIMESTAMP | Type::MYSQL_TYPE_TIMESTAMP2 => Self::Timestamp,
            Type::MYSQL_TYPE_TIME | Type::MYSQL_TYPE_TIME2 | Type::MYSQL_TYPE_JSON => {
                Self::Text(encoding_rs::UTF_8)
            }
            other if other.is_numeric_type() => Self::Number,
            _ => return None,
        })
    }

    /// The server has turned the text of a query's result into UTF-8.
    pub fn of_result(column: &Column) -> Self {
        Self::of_type(column.column_type()).unwrap_or(match column.character_set() {
            BINARY => Self::Bytes { width: 0 },
            _ => Self::Text(encoding_rs::UTF_8),
        })
    }

    pub fn cell(&self, value: Value) -> Result<Cell<'static>> {
        let plain = |text: String| Cell::Plain(text.into());
        let text = |text: String| Cell::Text(text.into());
        Ok(match (self, value) {
            (_, Value::NULL) => Cell::Null,
            (Self::Enum(labels), Value::Int(index)) => {
                text(labels.get((index as usize).wrapping_sub(1)).cloned().unwrap_or_default())
            }
            (Self::SignedMedium, Value::Int(whole)) => plain((whole << 40 >> 40).to_string()),
            (_, Value::Int(whole)) => plain(whole.to_string()),
            (_, Value::UInt(whole)) => plain(whole.to_string()),
            (_, Value::Float(float)) => plain(format!("{float:?}")),
            (_, Value::Double(float)) => plain(format!("{float:?}")),
            (_, Value::Date(year, month, day, hour, minute, second, micros)) => {
                let date = format!("{year:04}-{month:02}-{day:02}");
                let zone = if matches!(self, Self::Timestamp) { "Z" } else { "" };
                text(match self {
                    Self::Date => date,
                    _ => format!("{date} {}{zone}", clock(hour.into(), minute, second, micros)),
                })
            }
            (_, Value::Time(is_negative, days, hours, minute, second, micros)) => {
                let sign = if is_negative { "-" } else { "" };
                text(sign.to_owned() + &clock(days * 24 + u32::from(hours), minute, second, micros))
            }
            (_, Value::Bytes(bytes)) => return self.cell_of_bytes(bytes),
        })
    }

    fn cell_of_bytes(&self, mut bytes: Vec<u8>) -> Result<Cell<'static>> {
        let join = |whole: u64, byte: &u8| whole << 8 | u64::from(*byte);
        Ok(match self {
            Self::Bits => Cell::Plain(bytes.iter().fold(0, join).to_string().into()),
            Self::Set(labels) => {
                let bits = bytes.iter().rev().fold(0, join);
                let chosen = labels.iter().enumerate().filter(|(bit, _)| bits >> bit & 1 == 1);
                Cell::Text(chosen.map(|(_, label)| &**label).collect::<Vec<_>>().join(",").into())
            }
            Self::Bytes { width } => {
                bytes.resize(bytes.len().max(*width), 0);
                let mut hex = String::from("\\x");
                bytes.iter().try_for_each(|byte| write!(hex, "{byte:02x}")).map_err(Error::bug)?;
                Cell::Text(hex.into())
            }
            Self::Text(encoding) => Cell::Text(decoded(encoding, &bytes).into_owned().into()),
            // The binlog's reader takes the year 0 for 1900, which MySQL does not have.
            Self::Year if bytes == b"1900" => Cell::Plain("0".into()),
            Self::Timestamp => Cell::Text(timestamp(&String::from_utf8_lossy(&bytes))?.into()),
            _ => {
                // `ZEROFILL` puts zeros in front, and JSON allows none.
                let zeros =
                    bytes.windows(2).take_while(|it| it[0] == b'0' && it[1].is_ascii_digit());
                Cell::Plain(String::from_utf8_lossy(&bytes[zeros.count()..]).into_owned().into())
            }
        })
    }
}

pub fn decoded<'a>(encoding: &'static Encoding, bytes: &'a [u8]) -> Cow<'a, str> {
    encoding.decode_without_bom_handling(bytes).0
}

fn clock(hours: u32, minute: u8, second: u8, micros: u32) -> String {
    let fraction = if micros == 0 { String::new() } else { format!(".{micros:06}") };
    format!("{hours:02}:{minute:02}:{second:02}{fraction}")
}

/// The binlog's reader gives seconds since 1970, and perhaps six digits after a point.
fn timestamp(count: &str) -> Result<String> {
    let (seconds, fraction) = count.split_at(count.find('.').unwrap_or(count.len()));
    let time = DateTime::from_timestamp(number(seconds)?, 0).filter(|_| count != "0");
    let time = time.map_or("0000-00-00 00:00:00".to_owned(), |it| it.naive_utc().to_string());
    Ok(format!("{time}{fraction}Z"))
}

/// Writes a JSON document of the binlog as the server prints it.
pub fn document(value: jsonb::Value<'_>) -> std::io::Result<String> {
    use jsonb::Value as Json;
    type Texts = std::io::Result<Vec<String>>;
    let member = |member: std::io::Result<(jsonb::ObjectKey<'_>, Json<'_>)>| {
        let (name, value) = member?;
        Ok(format!("{}: {}", json::string(&name.value()), document(value)?))
    };
    let object = |members: Texts| Ok(format!("{{{}}}", members?.join(", ")));
    let array = |elements: Texts| Ok(format!("[{}]", elements?.join(", ")));
    match value {
        Json::SmallObject(members) => object(members.iter().map(member).collect()),
        Json::LargeObject(members) => object(members.iter().map(member).collect()),
        Json::SmallArray(elements) => array(elements.iter().map(|it| document(it?)).collect()),
        Json::LargeArray(elements) => array(elements.iter().map(|it| document(it?)).collect()),
        Json::F64(float) => Ok(double(float)),
        scalar => Ok(match scalar.parse()? {
            JsonDom::Scalar(JsonScalar::Number(JsonNumber::Decimal(exact))) => exact.to_string(),
            other => serde_json::Value::from(other).to_string(),
        }),
    }
}

/// The server writes an exponent only where it saves many zeros.
fn double(float: f64) -> String {
    let plain = float.to_string();
    let is_whole = !plain.contains('.');
    match float.abs() {
        size if size != 0.0 && (size < 1e-15 || (size >= 1e15 && is_whole)) => format!("{float:e}"),
        _ if is_whole => plain + ".0",
        _ => plain,
    }
}
