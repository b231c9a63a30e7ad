//! What flows between operators.

use arrow::array::{Array, ArrayRef, UInt32Array};
use arrow::compute::{concat, take_arrays};
use reprise_model::{Error, Result};

/// Rows that are added or taken away, in the order of their causes. After any prefix of them no row
/// is there a negative number of times. If there are no rows, there may be no columns either.
#[derive(Clone, Default)]
pub struct Changes {
    pub columns: Vec<ArrayRef>,
    /// How many times each row is added, or if negative taken away.
    pub weights: Vec<i64>,
    /// The position of the event that made each change.
    pub causes: Vec<i64>,
}

impl Changes {
    pub fn len(&self) -> usize {
        self.weights.len()
    }

    pub fn is_empty(&self) -> bool {
        self.weights.is_empty()
    }

    pub fn take(&self, rows: Vec<u32>) -> Result<Self> {
        let pick = |values: &[i64]| rows.iter().map(|row| values[*row as usize]).collect();
        let (weights, causes) = (pick(&self.weights), pick(&self.causes));
        let columns =
            take_arrays(&self.columns, &UInt32Array::from(rows), None).map_err(Error::bug)?;
        Ok(Self { columns, weights, causes })
    }

    pub fn slice(&self, start: usize, end: usize) -> Self {
        Self {
            columns: self.columns.iter().map(|column| column.slice(start, end - start)).collect(),
            weights: self.weights[start..end].to_vec(),
            causes: self.causes[start..end].to_vec(),
        }
    }

    /// All of them, in the order of their causes. Changes with one cause keep their order.
    pub fn merge(parts: impl IntoIterator<Item = Self>) -> Result<Self> {
        let mut parts: Vec<Self> = parts.into_iter().filter(|part| !part.is_empty()).collect();
        let merged = if parts.len() <= 1 {
            parts.pop().unwrap_or_default()
        } else {
            let column = |index: usize| {
                let pieces: Vec<&dyn Array> =
                    parts.iter().map(|part| &*part.columns[index]).collect();
                concat(&pieces).map_err(Error::invalid)
            };
            Self {
                columns: (0..parts[0].columns.len()).map(column).collect::<Result<_>>()?,
                weights: parts.iter().flat_map(|part| &part.weights).copied().collect(),
                causes: parts.iter().flat_map(|part| &part.causes).copied().collect(),
            }
        };
        if merged.causes.is_sorted() {
            return Ok(merged);
        }
        let mut rows: Vec<u32> = (0..merged.len() as u32).collect();
        rows.sort_by_key(|row| merged.causes[*row as usize]);
        merged.take(rows)
    }
}
