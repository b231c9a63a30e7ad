//! Gives a field's stored values the type that `ALTER ENTITY` has declared for it.
//!
//! A value is never cut or rounded to fit: `12.345` is a misfit in a `DECIMAL(18,2)`. Only the
//! floating-point types take the nearest number that they have.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, Date32Array, Decimal128Array, Float32Array,
    Float64Array, Int64Array, StringArray, StringBuilder, TimestampMicrosecondArray,
};
use arrow::compute::{cast, is_not_null, nullif};
use arrow::datatypes::{DataType, TimeUnit};
use arrow::error::ArrowError;
use reprise_model::Zone;
use reprise_model::declared_type::DeclaredType;
use reprise_model::time_text::TimeReader;
use reprise_model::value::{Number, power_of_ten};

use super::parts::{coalesce, write_plain};
use crate::timestamp_type;

const MICROS_PER_DAY: i64 = 86_400_000_000;

pub fn data_type(declared: &DeclaredType, zone: &str) -> DataType {
    match declared {
        DeclaredType::Boolean => DataType::Boolean,
        DeclaredType::Smallint => DataType::Int16,
        DeclaredType::Integer => DataType::Int32,
        DeclaredType::Bigint => DataType::Int64,
        DeclaredType::Decimal { precision, scale } => {
            DataType::Decimal128(*precision, *scale as i8)
        }
        DeclaredType::Real => DataType::Float32,
        DeclaredType::Double => DataType::Float64,
        DeclaredType::Varchar => DataType::Utf8,
        DeclaredType::Date => DataType::Date32,
        DeclaredType::Timestamp => DataType::Timestamp(TimeUnit::Microsecond, None),
        DeclaredType::Timestamptz { .. } => timestamp_type(zone),
    }
}

/// A field's two columns. One that is `None` is null throughout.
#[derive(Clone)]
pub struct Converted {
    pub values: Option<ArrayRef>,
    pub misfits: Option<ArrayRef>,
}

/// `parts` are the field's stored columns, of which each row has a value in at most one.
pub fn convert<'a>(
    parts: impl Iterator<Item = &'a ArrayRef>,
    declared: &DeclaredType,
    zone: &str,
) -> Result<Converted, ArrowError> {
    let to = data_type(declared, zone);
    let mut values = Vec::new();
    let mut misfits = Vec::new();
    for part in parts {
        if let Some(numbers) = cast_exactly(part, &to)? {
            values.push(numbers);
            continue;
        }
        let texts = as_text(part)?;
        let parsed = parse(&texts, declared, &to)?;
        misfits.push(nullif(&texts, &is_not_null(&parsed)?)?);
        values.push(parsed);
    }
    Ok(Converted { values: coalesce(values.into_iter())?, misfits: coalesce(misfits.into_iter())? })
}

/// Numbers usually all fit, and then need not pass through text.
fn cast_exactly(part: &ArrayRef, to: &DataType) -> Result<Option<ArrayRef>, ArrowError> {
    let is_exact = |of: &DataType| of.is_integer() || of.is_decimal();
    if !is_exact(part.data_type()) || !is_exact(to) {
        return Ok(None);
    }
    let numbers = cast(part, to)?;
    let is_unchanged = cast(&numbers, part.data_type())?.as_ref() == part.as_ref();
    Ok(is_unchanged.then_some(numbers))
}

fn as_text(part: &ArrayRef) -> Result<StringArray, ArrowError> {
    if let Some(texts) = part.as_string_opt() {
        return Ok(texts.clone());
    }
    let mut texts = StringBuilder::new();
    for row in 0..part.len() {
        if part.is_valid(row) {
            write_plain(&mut texts, part, row)
                .map_err(|_| ArrowError::CastError("a stored number has no text".to_owned()))?;
        }
        texts.append_option(part.is_valid(row).then_some(""));
    }
    Ok(texts.finish())
}

fn parse(
    texts: &StringArray,
    declared: &DeclaredType,
    to: &DataType,
) -> Result<ArrayRef, ArrowError> {
    fn each<T, A: FromIterator<Option<T>>>(
        texts: &StringArray,
        read: impl Fn(&str) -> Option<T>,
    ) -> A {
        texts.iter().map(|text| read(text?.trim())).collect()
    }
    let times = TimeReader::new(Zone::UTC, None);
    let clock = |text: &str| Some(times.read_as_written(text).ok()?.clock_micros());
    Ok(match declared {
        DeclaredType::Varchar => Arc::new(texts.clone()),
        DeclaredType::Boolean => Arc::new(each::<_, BooleanArray>(texts, boolean)),
        DeclaredType::Smallint | DeclaredType::Integer | DeclaredType::Bigint => {
            let whole = |text: &str| i64::try_from(scaled(text, 0)?).ok();
            cast(&each::<_, Int64Array>(texts, whole), to)?
        }
        DeclaredType::Decimal { precision, scale } => {
            let decimals: Decimal128Array = each(texts, |text| scaled(text, *scale));
            Arc::new(decimals.null_if_overflow_precision(*precision).with_data_type(to.clone()))
        }
        DeclaredType::Real => {
            let float = |text: &str| text.parse().ok().filter(|it: &f32| it.is_finite());
            Arc::new(each::<_, Float32Array>(texts, float))
        }
        DeclaredType::Double => {
            let float = |text: &str| text.parse().ok().filter(|it: &f64| it.is_finite());
            Arc::new(each::<_, Float64Array>(texts, float))
        }
        DeclaredType::Date => {
            let midnight = |text: &str| clock(text).filter(|micros| micros % MICROS_PER_DAY == 0);
            let day = |text: &str| i32::try_from(midnight(text)? / MICROS_PER_DAY).ok();
            Arc::new(each::<_, Date32Array>(texts, day))
        }
        DeclaredType::Timestamp => Arc::new(each::<_, TimestampMicrosecondArray>(texts, clock)),
        DeclaredType::Timestamptz { zone } => {
            let times = TimeReader::new(zone.clone(), None);
            let micros = |text: &str| Some(times.read(text).ok()?.micros());
            Arc::new(each::<_, TimestampMicrosecondArray>(texts, micros).with_data_type(to.clone()))
        }
    })
}

fn boolean(text: &str) -> Option<bool> {
    match text.to_ascii_lowercase().as_str() {
        "true" | "t" | "yes" | "y" | "on" | "1" => Some(true),
        "false" | "f" | "no" | "n" | "off" | "0" => Some(false),
        _ => None,
    }
}

/// Returns the number times 10^`scale`, if that is whole. As the type is declared, `+5`, `007` and
/// `5.` are numbers here, though an import takes them for codes.
fn scaled(text: &str, scale: u8) -> Option<i128> {
    let mut digits = text.strip_prefix(['+', '-']).unwrap_or(text);
    while let [b'0', b'0'..=b'9', ..] = digits.as_bytes() {
        digits = &digits[1..];
    }
    let digits = digits.strip_suffix('.').filter(|whole| !whole.contains('.')).unwrap_or(digits);
    let number = Number::parse(digits).filter(|_| !digits.starts_with('-'))?;
    let scaled = number.digits.checked_mul(power_of_ten(number.exponent + i32::from(scale))?)?;
    Some(if text.starts_with('-') { -scaled } else { scaled })
}
