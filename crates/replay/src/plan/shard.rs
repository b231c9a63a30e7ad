//! Splits a replay by entity, the same way on every machine and in every release.

use std::str::FromStr;
use std::sync::Arc;

use arrow::array::{AsArray, BooleanArray};
use arrow::datatypes::DataType;
use datafusion::logical_expr::{ColumnarValue, Volatility, create_udf};
use datafusion::prelude::Expr;
use reprise_model::{Error, Result};
use xxhash_rust::xxh3::xxh3_64;

/// Holds a shard's number, from 1, and the count of shards.
#[derive(Clone, Copy, Debug)]
pub struct Shard(pub u32, pub u32);

fn misspelled() -> Error {
    Error::invalid("a shard is its number and their count, from 1/4 to 4/4")
}

impl FromStr for Shard {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let numbers = text
            .split_once('/')
            .and_then(|(number, count)| number.trim().parse().ok().zip(count.trim().parse().ok()));
        Self::new(numbers.ok_or_else(misspelled)?)
    }
}

impl Shard {
    pub fn new((number, count): (u32, u32)) -> Result<Self> {
        (1..=count).contains(&number).then_some(Self(number, count)).ok_or_else(misspelled)
    }

    pub fn has(self, entity_id: Expr) -> Expr {
        let Self(number, count) = self;
        let test = move |arguments: &[ColumnarValue]| {
            let ids = ColumnarValue::values_to_arrays(arguments)?.remove(0);
            let is_ours =
                |id: &str| xxh3_64(id.as_bytes()) % u64::from(count) + 1 == u64::from(number);
            let answers = BooleanArray::from_unary(ids.as_string::<i32>(), is_ours);
            Ok(ColumnarValue::Array(Arc::new(answers)))
        };
        let takes = vec![DataType::Utf8];
        let gives = DataType::Boolean;
        create_udf("is_in_shard", takes, gives, Volatility::Immutable, Arc::new(test))
            .call(vec![entity_id])
    }
}
