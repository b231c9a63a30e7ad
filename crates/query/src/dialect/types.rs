//! This module maps PostgreSQL's types to the Arrow types that hold them.
//!
//! Arrow has many types for one kind of value, such as four units of time. The dialect computes on
//! one [`standard`] type of each kind, and converts the others when it meets them.

use arrow::datatypes::{DataType, IntervalUnit, TimeUnit};
use reprise_model::{Result, Zone};

/// This is the most digits that an exact number has.
pub const MOST_DIGITS: i32 = 76;
/// This is the most decimal places that an exact number has.
pub const MOST_PLACES: i32 = 38;

/// This is an exact number whose places vary from row to row, such as a quotient. It is held with
/// all places, and shown without the zeros at its end.
pub const NUMERIC: DataType = DataType::Decimal256(MOST_DIGITS as u8, MOST_PLACES as i8);
/// This is what a wall clock shows, in no zone.
pub const TIMESTAMP: DataType = DataType::Timestamp(TimeUnit::Microsecond, None);
pub const TIME: DataType = DataType::Time64(TimeUnit::Microsecond);
pub const INTERVAL: DataType = DataType::Interval(IntervalUnit::MonthDayNano);

/// Among numbers and among points in time, a later kind can hold the values of an earlier one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Null,
    Bool,
    Text,
    Integer,
    Decimal,
    Float,
    Date,
    Timestamp,
    /// SQL calls this `TIMESTAMP WITH TIME ZONE`.
    Instant,
    Time,
    Interval,
    Other,
}

impl Kind {
    pub fn of(data_type: &DataType) -> Self {
        match data_type {
            DataType::Null => Self::Null,
            DataType::Boolean => Self::Bool,
            DataType::Utf8 | DataType::LargeUtf8 | DataType::Utf8View => Self::Text,
            number if number.is_integer() => Self::Integer,
            number if number.is_floating() => Self::Float,
            number if number.is_numeric() => Self::Decimal,
            DataType::Date32 | DataType::Date64 => Self::Date,
            DataType::Timestamp(_, None) => Self::Timestamp,
            DataType::Timestamp(_, Some(_)) => Self::Instant,
            DataType::Time32(_) | DataType::Time64(_) => Self::Time,
            DataType::Interval(_) | DataType::Duration(_) => Self::Interval,
            DataType::Dictionary(_, plain) => Self::of(plain),
            _ => Self::Other,
        }
    }

    pub fn is_exact(self) -> bool {
        matches!(self, Self::Integer | Self::Decimal)
    }

    pub fn is_number(self) -> bool {
        self.is_exact() || self == Self::Float
    }

    pub fn is_point_in_time(self) -> bool {
        matches!(self, Self::Date | Self::Timestamp | Self::Instant)
    }
}

pub fn instant(zone: &Zone) -> DataType {
    DataType::Timestamp(TimeUnit::Microsecond, Some(zone.to_string().into()))
}

/// Returns the zone in which a column's times are read. Times without a zone behave as those in UTC
/// do.
pub fn zone_of(data_type: &DataType) -> Result<Zone> {
    match data_type {
        DataType::Timestamp(_, Some(zone)) => zone.parse(),
        _ => Ok(Zone::UTC),
    }
}

pub fn standard(data_type: &DataType) -> DataType {
    match (Kind::of(data_type), data_type) {
        (_, DataType::Dictionary(_, plain)) => standard(plain),
        (_, DataType::Int8 | DataType::UInt8) => DataType::Int16,
        (_, DataType::UInt16) => DataType::Int32,
        (_, DataType::UInt32 | DataType::UInt64) => DataType::Int64,
        (_, DataType::Float16) => DataType::Float32,
        (_, DataType::Decimal128(_, 0..) | DataType::Decimal256(_, 0..)) => data_type.clone(),
        (_, DataType::Timestamp(_, zone)) => {
            DataType::Timestamp(TimeUnit::Microsecond, zone.clone())
        }
        (Kind::Decimal, _) => Digits::of(data_type).data_type(),
        (Kind::Text, _) => DataType::Utf8,
        (Kind::Date, _) => DataType::Date32,
        (Kind::Time, _) => TIME,
        (Kind::Interval, _) => INTERVAL,
        _ => data_type.clone(),
    }
}

/// This tells how many digits an exact type has before and after the point.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Digits {
    pub whole: i32,
    pub places: i32,
}

impl Digits {
    pub fn of(data_type: &DataType) -> Self {
        let (precision, scale) = match *data_type {
            DataType::Decimal32(precision, scale)
            | DataType::Decimal64(precision, scale)
            | DataType::Decimal128(precision, scale)
            | DataType::Decimal256(precision, scale) => (i32::from(precision), i32::from(scale)),
            DataType::Int16 => (5, 0),
            DataType::Int32 => (10, 0),
            _ => (19, 0),
        };
        Self { whole: precision - scale, places: scale.max(0) }
    }

    /// Returns the digits that hold the values of both.
    pub fn covering(self, other: Self) -> Self {
        Self { whole: self.whole.max(other.whole), places: self.places.max(other.places) }
    }

    /// Returns the type for such numbers. Where they need more digits than any type has, it is the
    /// widest.
    pub fn data_type(self) -> DataType {
        let precision = (self.whole + self.places).clamp(1, MOST_DIGITS) as u8;
        match precision {
            _ if self.places >= MOST_PLACES => NUMERIC,
            ..=38 => DataType::Decimal128(precision, self.places as i8),
            _ => DataType::Decimal256(precision, self.places as i8),
        }
    }
}

/// Returns the name by which SQL knows a type.
pub fn sql_name(data_type: &DataType) -> String {
    let name = match &standard(data_type) {
        DataType::Null => "NULL",
        DataType::Boolean => "BOOLEAN",
        DataType::Int16 => "SMALLINT",
        DataType::Int32 => "INTEGER",
        DataType::Int64 => "BIGINT",
        DataType::Float32 => "REAL",
        DataType::Float64 => "DOUBLE",
        numeric if *numeric == NUMERIC => "NUMERIC",
        DataType::Decimal128(precision, scale) | DataType::Decimal256(precision, scale) => {
            return format!("DECIMAL({precision}, {scale})");
        }
        DataType::Utf8 => "VARCHAR",
        DataType::Binary | DataType::LargeBinary | DataType::BinaryView => "BYTEA",
        DataType::Date32 => "DATE",
        DataType::Timestamp(_, None) => "TIMESTAMP",
        DataType::Timestamp(_, Some(_)) => "TIMESTAMP WITH TIME ZONE",
        DataType::Time64(_) => "TIME",
        DataType::Interval(_) => "INTERVAL",
        DataType::List(item) => return format!("{}[]", sql_name(item.data_type())),
        DataType::Map(..) => "MAP",
        DataType::Struct(_) => "STRUCT",
        other => return other.to_string(),
    };
    name.to_owned()
}
