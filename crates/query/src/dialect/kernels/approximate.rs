//! This module computes `approx_distinct` as a count of distinct cells, so that a view can retract
//! a row from it.
//!
//! Each value is hashed to a cell: one of [`BUCKETS`], and a level that is half as likely as the one
//! before. The number of cells in use grows with the logarithm of the number of values, and gives
//! that number back to within about 1%.

use arrow::array::ArrayRef;
use arrow::datatypes::{DataType, Int32Type, Int64Type};
use reprise_model::Result;

use super::columns::{self, arrow_cast, texts, values};

const BUCKETS: u64 = 8192;
const LEVELS: u64 = 52;

pub fn cells(column: &ArrayRef) -> Result<ArrayRef> {
    let arguments = &[arrow_cast(column, &DataType::Utf8)?];
    let texts = texts(&arguments[0]);
    columns::map::<Int32Type>(arguments, &DataType::Int32, |row| Ok(cell(texts.value(row))))
}

pub fn estimates(arguments: &[ArrayRef]) -> Result<ArrayRef> {
    let counts = values::<Int64Type>(&arguments[0]);
    columns::map::<Int64Type>(arguments, &DataType::Int64, |row| Ok(estimate(counts[row])))
}

fn cell(value: &str) -> i32 {
    let hash = xxhash_rust::xxh3::xxh3_64(value.as_bytes());
    let level = u64::from((hash / BUCKETS).trailing_zeros()).min(LEVELS - 1);
    (level * BUCKETS + hash % BUCKETS) as i32
}

/// Finds, by Newton's method, the number of values that are expected to fill so many cells.
fn estimate(cells: i64) -> i64 {
    let buckets = BUCKETS as f64;
    let mut values = cells as f64;
    for _ in 0..200 {
        let mut filled = 0.0;
        let mut slope = 0.0;
        for level in 0..LEVELS {
            let chance = 1.0 / (buckets * (2u64 << level) as f64);
            let hit = -(-values * chance).exp_m1();
            filled += buckets * hit;
            slope += buckets * chance * (1.0 - hit);
        }
        let step = (cells as f64 - filled) / slope;
        values += step;
        if step < 0.01 {
            break;
        }
    }
    values.round() as i64
}
