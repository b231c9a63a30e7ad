//! Each function here builds one column of a system table, from one value of each item. Empty text
//! becomes null.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, StringArray, TimestampMicrosecondArray};

use super::columns::UTC;

pub fn longs<T>(items: &[T], value: impl Fn(&T) -> Option<i64>) -> ArrayRef {
    Arc::new(items.iter().map(value).collect::<Int64Array>())
}

pub fn times<T>(items: &[T], micros: impl Fn(&T) -> i64) -> ArrayRef {
    Arc::new(
        TimestampMicrosecondArray::from_iter_values(items.iter().map(micros)).with_timezone(UTC),
    )
}

pub fn texts<T>(items: &[T], value: impl Fn(&T) -> &str) -> ArrayRef {
    Arc::new(
        items
            .iter()
            .map(|item| Some(value(item)).filter(|text| !text.is_empty()))
            .collect::<StringArray>(),
    )
}
