//! Works on the *parts* of a field, which are the stored columns of different types that hold its
//! values.

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::compute::is_not_null;
use arrow::compute::kernels::zip::zip;
use arrow::datatypes::{DataType, Decimal128Type, Float64Type, Int64Type};
use arrow::error::ArrowError;
use reprise_model::Result;
use reprise_model::value::Number;
use std::fmt::Write;

/// Writes a value of a part that holds numbers, or true and false.
pub(super) fn write_plain(out: &mut impl Write, part: &ArrayRef, row: usize) -> std::fmt::Result {
    let number = match part.data_type() {
        DataType::Boolean => return write!(out, "{}", part.as_boolean().value(row)),
        DataType::Int64 => return write!(out, "{}", part.as_primitive::<Int64Type>().value(row)),
        DataType::Float64 => Number::of_float(part.as_primitive::<Float64Type>().value(row)),
        DataType::Decimal128(_, scale) => {
            Number::of_decimal(part.as_primitive::<Decimal128Type>().value(row), *scale as u8)
        }
        _ => None,
    };
    write!(out, "{}", number.ok_or(std::fmt::Error)?)
}

pub(super) fn coalesce(
    mut columns: impl Iterator<Item = ArrayRef>,
) -> Result<Option<ArrayRef>, ArrowError> {
    let Some(first) = columns.next() else { return Ok(None) };
    columns.try_fold(first, |merged, next| zip(&is_not_null(&merged)?, &merged, &next)).map(Some)
}
