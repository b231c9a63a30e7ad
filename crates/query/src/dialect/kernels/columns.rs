//! These helpers read a kernel's arguments and build its result, row by row.
//!
//! A row in which any argument is NULL has the result NULL, and the kernel never sees it.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, PrimitiveArray, StringArray, StringBuilder};
use arrow::buffer::NullBuffer;
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{ArrowPrimitiveType, DataType, TimestampMicrosecondType};
use reprise_model::{Error, Result};

use crate::dialect::types::standard;

const MOST_PATTERN_BYTES: usize = 10_000;

pub fn nulls_of(arguments: &[ArrayRef]) -> Option<NullBuffer> {
    let union = |all: Option<NullBuffer>, argument: &ArrayRef| {
        NullBuffer::union(all.as_ref(), argument.logical_nulls().as_ref())
    };
    arguments.iter().fold(None, union)
}

pub fn values<T: ArrowPrimitiveType>(column: &ArrayRef) -> &[T::Native] {
    column.as_primitive::<T>().values()
}

/// Returns the microseconds of timestamps, with or without a zone.
pub fn micros(column: &ArrayRef) -> &[i64] {
    values::<TimestampMicrosecondType>(column)
}

pub fn texts(column: &ArrayRef) -> &StringArray {
    column.as_string()
}

#[inline]
pub fn map<T: ArrowPrimitiveType>(
    arguments: &[ArrayRef],
    result: &DataType,
    mut value: impl FnMut(usize) -> Result<T::Native>,
) -> Result<ArrayRef> {
    let nulls = nulls_of(arguments);
    let mut results = vec![T::Native::default(); arguments[0].len()];
    for (row, slot) in results.iter_mut().enumerate() {
        if nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row)) {
            *slot = value(row)?;
        }
    }
    Ok(Arc::new(PrimitiveArray::<T>::new(results.into(), nulls).with_data_type(result.clone())))
}

pub fn map_to_micros(
    arguments: &[ArrayRef],
    result: &DataType,
    value: impl FnMut(usize) -> Result<i64>,
) -> Result<ArrayRef> {
    map::<TimestampMicrosecondType>(arguments, result, value)
}

pub fn map_to_text(
    arguments: &[ArrayRef],
    mut text: impl FnMut(usize) -> Result<String>,
) -> Result<ArrayRef> {
    let nulls = nulls_of(arguments);
    let mut results = StringBuilder::new();
    for row in 0..arguments[0].len() {
        if nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row)) {
            results.append_value(text(row)?);
        } else {
            results.append_null();
        }
    }
    Ok(Arc::new(results.finish()))
}

pub fn check_pattern(text: &str) -> Result<()> {
    if text.len() > MOST_PATTERN_BYTES {
        return Err(Error::too_large(format!("a pattern has at most {MOST_PATTERN_BYTES} bytes")));
    }
    Ok(())
}

/// This parses each row's text, such as a pattern, only when it differs from that of the row
/// before.
pub struct CachedParser<'a, T> {
    texts: &'a StringArray,
    read: fn(&str) -> Result<T>,
    last: Option<(&'a str, T)>,
}

impl<'a, T> CachedParser<'a, T> {
    pub fn new(column: &'a ArrayRef, read: fn(&str) -> Result<T>) -> Self {
        Self { texts: texts(column), read, last: None }
    }

    pub fn get(&mut self, row: usize) -> Result<&T> {
        let text = self.texts.value(row);
        let entry = match self.last.take() {
            Some(last) if last.0 == text => last,
            _ => (text, check_pattern(text).and_then(|()| (self.read)(text))?),
        };
        Ok(&self.last.insert(entry).1)
    }
}

/// Casts by Arrow's own rules, and fails on a value that does not fit.
pub fn arrow_cast(column: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    let strict = CastOptions { safe: false, ..CastOptions::default() };
    cast_with_options(column, to, &strict).map_err(Error::invalid)
}

pub fn to_standard(column: &ArrayRef) -> Result<ArrayRef> {
    arrow_cast(column, &standard(column.data_type()))
}
