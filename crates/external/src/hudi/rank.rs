//! A table may *rank* the versions of a row by a column, which Hudi calls its ordering or precombine
//! field. A later version then loses against an earlier one of a higher rank.

use arrow::array::{Array, AsArray};
use arrow::datatypes::{DataType, Float64Type, Int64Type};
use arrow::error::ArrowError;

use crate::conform::cast;

#[derive(Clone, PartialEq, PartialOrd)]
pub enum Rank {
    Null,
    Whole(i64),
    Fraction(f64),
    Bytes(Vec<u8>),
}

/// Whether an earlier version stays. Ranks of two types cannot be compared, and the later one wins.
pub fn outranks(earlier: Option<&Rank>, later: Option<&Rank>) -> bool {
    earlier.zip(later).is_some_and(|(earlier, later)| {
        let is_comparable = std::mem::discriminant(earlier) == std::mem::discriminant(later)
            || *later == Rank::Null;
        is_comparable && earlier > later
    })
}

pub fn ranks(column: &dyn Array) -> Result<Vec<Rank>, ArrowError> {
    let or_null = |rank: Option<Rank>| rank.unwrap_or(Rank::Null);
    Ok(match column.data_type() {
        DataType::Utf8 | DataType::Binary => {
            let bytes = cast(column, &DataType::Binary)?;
            bytes
                .as_binary::<i32>()
                .iter()
                .map(|it| or_null(it.map(|it| Rank::Bytes(it.to_vec()))))
                .collect()
        }
        DataType::Float32 | DataType::Float64 | DataType::Decimal128(..) => {
            let floats = cast(column, &DataType::Float64)?;
            floats
                .as_primitive::<Float64Type>()
                .iter()
                .map(|it| or_null(it.map(Rank::Fraction)))
                .collect()
        }
        _ => {
            let counts = cast(column, &DataType::Int64)?;
            counts
                .as_primitive::<Int64Type>()
                .iter()
                .map(|it| or_null(it.map(Rank::Whole)))
                .collect()
        }
    })
}
