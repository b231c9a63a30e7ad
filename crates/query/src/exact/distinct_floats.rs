//! This accumulator computes `sum(DISTINCT x)` of floating-point numbers. The sum is rounded once,
//! as any other sum of them is.

use std::collections::HashSet;

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::Float64Type;
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::Accumulator;

use super::FloatSum;

/// The set holds the bits of each number. The planner has made equal numbers have equal bits.
#[derive(Debug, Default)]
pub struct DistinctFloats(HashSet<u64>);

impl Accumulator for DistinctFloats {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        let numbers = values[0].as_primitive::<Float64Type>().iter().flatten();
        self.0.extend(numbers.map(f64::to_bits));
        Ok(())
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        let mut sum = FloatSum::default();
        for bits in &self.0 {
            sum.add(f64::from_bits(*bits), 1);
        }
        Ok(ScalarValue::Float64(sum.value()))
    }

    fn size(&self) -> usize {
        size_of::<Self>() + self.0.capacity() * size_of::<u64>()
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        let bytes = self.0.iter().flat_map(|bits| bits.to_le_bytes()).collect();
        Ok(vec![ScalarValue::Binary(Some(bytes))])
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        for bytes in states[0].as_binary::<i32>().iter().flatten() {
            self.0.extend(bytes.as_chunks().0.iter().copied().map(u64::from_le_bytes));
        }
        Ok(())
    }
}
