//! This module measures how many bytes values take, and estimates how many a function may make of
//! them.
//!
//! Arrow reports the size of whole buffers, which slices share. These sizes count only the rows
//! that are asked about, so they can be divided by rows.

use std::ops::Range;

use arrow::array::{Array, ArrayRef, AsArray, OffsetSizeTrait, RecordBatch};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Float64Type, Int64Type, IntervalMonthDayNanoType, TimeUnit};
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::ColumnarValue;

use crate::window;

const NANOS_PER_DAY: f64 = 86_400e9;

pub fn batch_bytes(batch: &RecordBatch) -> usize {
    batch.columns().iter().map(|column| array_bytes(column)).sum()
}

pub fn array_bytes(array: &dyn Array) -> usize {
    bytes_of_rows(array, 0..array.len())
}

fn bytes_of_rows(array: &dyn Array, rows: Range<usize>) -> usize {
    fn span<O: OffsetSizeTrait>(offsets: &[O], rows: &Range<usize>) -> Range<usize> {
        offsets[rows.start].as_usize()..offsets[rows.end].as_usize()
    }
    let count = rows.len();
    let of_views = |views: &[u128]| -> usize {
        views[rows.clone()].iter().map(|view| 12 + *view as u32 as usize).sum()
    };
    let contents = match array.data_type() {
        DataType::Null | DataType::Boolean => return count,
        fixed if let Some(width) = fixed.primitive_width() => return count * width,
        DataType::Utf8 => span(array.as_string::<i32>().value_offsets(), &rows).len(),
        DataType::LargeUtf8 => span(array.as_string::<i64>().value_offsets(), &rows).len(),
        DataType::Binary => span(array.as_binary::<i32>().value_offsets(), &rows).len(),
        DataType::LargeBinary => span(array.as_binary::<i64>().value_offsets(), &rows).len(),
        DataType::Utf8View => of_views(array.as_string_view().views()),
        DataType::BinaryView => of_views(array.as_binary_view().views()),
        DataType::List(_) => {
            let list = array.as_list::<i32>();
            bytes_of_rows(list.values(), span(list.value_offsets(), &rows))
        }
        DataType::LargeList(_) => {
            let list = array.as_list::<i64>();
            bytes_of_rows(list.values(), span(list.value_offsets(), &rows))
        }
        DataType::Map(..) => {
            let map = array.as_map();
            bytes_of_rows(map.entries(), span(map.value_offsets(), &rows))
        }
        DataType::Struct(_) => {
            let members = array.as_struct().columns().iter();
            members.map(|member| bytes_of_rows(member, rows.clone())).sum()
        }
        DataType::Dictionary(..) => {
            let values = array.as_any_dictionary().values();
            count * (array_bytes(values) / values.len().max(1))
        }
        _ => count * (array.get_buffer_memory_size() / array.len().max(1)),
    };
    contents + count * size_of::<i32>()
}

/// Returns what a value takes for each row that it is repeated in, beyond what any value takes.
pub fn scalar_bytes(value: &ScalarValue) -> usize {
    match value {
        ScalarValue::List(list) => array_bytes(&**list),
        ScalarValue::LargeList(list) => array_bytes(&**list),
        ScalarValue::Map(map) => array_bytes(&**map),
        ScalarValue::Struct(members) => array_bytes(&**members),
        other => other.size().saturating_sub(size_of::<ScalarValue>()),
    }
}

/// Returns the most items in one list of a column.
pub fn longest_list(array: &dyn Array) -> usize {
    let longest = match array.data_type() {
        DataType::List(_) => array.as_list::<i32>().offsets().lengths().max(),
        DataType::LargeList(_) => array.as_list::<i64>().offsets().lengths().max(),
        _ => None,
    };
    longest.unwrap_or(0)
}

/// These are the functions whose result can be any number of times larger than their arguments.
pub const GROWING: [&str; 14] = [
    "array_repeat",
    "array_replace_all",
    "array_replace_n",
    "array_resize",
    "array_to_string",
    "concat_ws",
    "generate_series",
    "lpad",
    "range",
    "regexp_match",
    "regexp_replace",
    "repeat",
    "replace",
    "rpad",
];

/// Estimates the most bytes that a call makes for so many rows. Any function may copy its
/// arguments, and those that are [`GROWING`] make more.
pub fn most_result_bytes(name: &str, arguments: &[ColumnarValue], rows: usize) -> Result<usize> {
    let copied = arguments.iter().map(|argument| match argument {
        ColumnarValue::Array(array) => array_bytes(array),
        ColumnarValue::Scalar(value) => scalar_bytes(value).saturating_mul(rows),
    });
    let copied = copied.fold(0, usize::saturating_add);
    let grown = added_bytes(name, &Arguments { values: arguments, rows })?;
    Ok(copied.saturating_add(grown as usize))
}

/// Returns the largest product of the sizes of the first two arguments in one row.
pub fn most_pairs_of_bytes(values: &[ColumnarValue]) -> Result<f64> {
    let arguments = Arguments { values, rows: 0 };
    let [left, right] = [arguments.sizes(0)?, arguments.sizes(1)?];
    let pairs = left.iter().cycle().zip(right.iter().cycle()).take(left.len().max(right.len()));
    Ok(pairs.map(|(left, right)| left * right).fold(0.0, f64::max))
}

fn added_bytes(name: &str, arguments: &Arguments<'_>) -> Result<f64> {
    let size = |index: usize| arguments.sizes(index);
    let count = arguments.values.len();
    Ok(match name {
        "repeat" => arguments.sum([size(0)?, arguments.numbers(1)?], |[text, times]| text * times),
        "array_repeat" => {
            arguments.sum([size(0)?, arguments.numbers(1)?], |[item, times]| (item + 4.0) * times)
        }
        // A character has up to four bytes.
        "lpad" | "rpad" => arguments
            .sum([arguments.numbers(1)?, size(2)?], |[length, fill]| length * fill.clamp(1.0, 4.0)),
        "array_resize" => arguments
            .sum([arguments.numbers(1)?, size(2)?], |[length, fill]| length * (fill + 16.0)),
        "replace" | "array_replace_all" | "array_replace_n" => {
            let sizes = [size(0)?, size(1)?, size(2)?];
            arguments.sum(sizes, |[whole, old, new]| whole / old.max(1.0) * new)
        }
        "regexp_replace" => arguments.sum([size(0)?, size(2)?], |[text, new]| (text + 1.0) * new),
        // Each group takes two characters of the pattern.
        "regexp_match" | "firstmatch" => {
            arguments.sum([size(0)?, size(1)?], |[text, pattern]| text * pattern / 2.0)
        }
        "array_to_string" => {
            let sizes = [size(0)?, size(1)?, size(2)?];
            arguments.sum(sizes, |[list, separator, null]| list * (separator + null))
        }
        "concat_ws" => arguments.sum([size(0)?], |[separator]| separator * count as f64),
        "range" | "generate_series" if count == 1 => {
            arguments.sum([arguments.numbers(0)?], |[end]| 8.0 * end)
        }
        "range" | "generate_series" | "series" => {
            let bounds = [arguments.numbers(0)?, arguments.numbers(1)?, arguments.numbers(2)?];
            arguments.sum(bounds, |[start, end, step]| {
                8.0 * (end - start) / if count == 2 { 1.0 } else { step }
            })
        }
        window::EXPANSION => 8.0 * window::expanded_rows(arguments.values, arguments.rows)? as f64,
        _ => 0.0,
    })
}

struct Arguments<'a> {
    values: &'a [ColumnarValue],
    rows: usize,
}

impl Arguments<'_> {
    /// Adds up `bytes` over the rows. A column of one number stands for every row, and a row that
    /// gives no positive number, as through a NULL or a step of zero, counts as nothing.
    fn sum<const N: usize>(&self, columns: [Vec<f64>; N], bytes: impl Fn([f64; N]) -> f64) -> f64 {
        let of_row = |row: usize| bytes(columns.each_ref().map(|it| it[row.min(it.len() - 1)]));
        (0..self.rows).map(of_row).filter(|bytes| bytes.is_finite() && *bytes > 0.0).sum()
    }

    fn array(&self, index: usize) -> Result<Option<ArrayRef>> {
        match self.values.get(index) {
            Some(ColumnarValue::Array(array)) => Ok(Some(array.clone())),
            Some(ColumnarValue::Scalar(value)) => value.to_array().map(Some),
            None => Ok(None),
        }
    }

    /// Returns the bytes of each value, without the offset of a text.
    fn sizes(&self, index: usize) -> Result<Vec<f64>> {
        let Some(array) = self.array(index)? else { return Ok(vec![0.0]) };
        let offset = if array.data_type().is_string() { size_of::<i32>() } else { 0 };
        let size = |row: usize| (bytes_of_rows(&array, row..row + 1) - offset) as f64;
        Ok((0..array.len()).map(size).collect())
    }

    /// Times and intervals come as nanoseconds, with the shortest month for a month.
    fn numbers(&self, index: usize) -> Result<Vec<f64>> {
        let Some(array) = self.array(index)? else { return Ok(vec![0.0]) };
        let unit = match array.data_type() {
            DataType::Interval(_) if let Some(steps) = array.as_primitive_opt() => {
                return Ok(nanos_of(steps));
            }
            DataType::Date32 => NANOS_PER_DAY,
            DataType::Timestamp(TimeUnit::Second, _) => 1e9,
            DataType::Timestamp(TimeUnit::Millisecond, _) | DataType::Date64 => 1e6,
            DataType::Timestamp(TimeUnit::Microsecond, _) => 1e3,
            DataType::Timestamp(TimeUnit::Nanosecond, _) => 1.0,
            _ => {
                let numbers = cast(&array, &DataType::Float64)?;
                let numbers = numbers.as_primitive::<Float64Type>().iter();
                return Ok(numbers.map(|number| number.unwrap_or(f64::NAN)).collect());
            }
        };
        let times = cast(&array, &DataType::Int64)?;
        let times = times.as_primitive::<Int64Type>().iter();
        Ok(times.map(|time| time.map_or(f64::NAN, |time| time as f64 * unit)).collect())
    }
}

fn nanos_of(intervals: &arrow::array::PrimitiveArray<IntervalMonthDayNanoType>) -> Vec<f64> {
    let nanos = intervals.iter().map(|interval| {
        interval.map_or(f64::NAN, |it| {
            (f64::from(it.months) * 28.0 + f64::from(it.days)) * NANOS_PER_DAY
                + it.nanoseconds as f64
        })
    });
    nanos.collect()
}
