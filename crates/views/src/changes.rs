//! Operators pass each other batches of weighted rows. An insert has the weight 1 and a retraction
//! -1, so a correction is a retraction followed by an insert.

use arrow::array::{Array, ArrayRef, RecordBatch, RecordBatchOptions, UInt32Array};
use arrow::compute::{cast, concat, take_arrays};
use arrow::datatypes::SchemaRef;
use hashbrown::HashMap;
use reprise_model::{Error, Result};

use crate::codec::Codec;

/// Rows that are added or retracted, in the order of their causes. After any prefix of them, no row
/// has a negative count. A batch without rows may also lack its columns.
#[derive(Clone, Default)]
pub struct Changes {
    pub columns: Vec<ArrayRef>,
    /// How many times each row is added. A negative weight retracts the row.
    pub weights: Vec<i64>,
    /// The position of the event that made each change.
    pub causes: Vec<i64>,
}

impl Changes {
    /// Makes a batch of `count` rows that are each added once, with no event as their cause.
    pub fn added(columns: Vec<ArrayRef>, count: usize) -> Self {
        Self { columns, weights: vec![1; count], causes: vec![0; count] }
    }

    /// Keeps the columns with these numbers.
    pub fn project(self, numbers: &[usize]) -> Self {
        Self {
            columns: numbers.iter().map(|number| self.columns[*number].clone()).collect(),
            ..self
        }
    }

    /// Drops the weights and the causes. The cast gives times the zone of the schema.
    pub fn into_batch(self, schema: &SchemaRef) -> Result<RecordBatch> {
        let options = RecordBatchOptions::new().with_row_count(Some(self.len()));
        let columns = self.columns.iter().zip(schema.fields());
        columns
            .map(|(column, field)| cast(column, field.data_type()))
            .collect::<Result<_, _>>()
            .and_then(|columns| {
                RecordBatch::try_new_with_options(schema.clone(), columns, &options)
            })
            .map_err(Error::bug)
    }

    /// Returns the changes that reverse these.
    pub fn undone(&self) -> Result<Self> {
        let reversed = self.take((0..self.len() as u32).rev().collect())?;
        let weights = reversed.weights.iter().map(|weight| -weight).collect();
        Ok(Self { weights, causes: self.causes.clone(), ..reversed })
    }

    pub fn len(&self) -> usize {
        self.weights.len()
    }

    pub fn is_empty(&self) -> bool {
        self.weights.is_empty()
    }

    pub fn take(&self, rows: Vec<u32>) -> Result<Self> {
        let pick = |values: &[i64]| rows.iter().map(|row| values[*row as usize]).collect();
        let weights = pick(&self.weights);
        let causes = pick(&self.causes);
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

    /// Adds up the changes to equal rows that have the same `tag`. Each sum takes the place of its
    /// last change.
    pub fn net(mut self, tag: impl Fn(&Self, usize) -> i64) -> Result<Self> {
        if self.weights.iter().all(|weight| *weight > 0) {
            return Ok(self);
        }
        let rows = Codec::of(&self.columns)?.encode(&self.columns)?;
        let mut last = HashMap::with_capacity(self.len());
        for row in 0..self.len() {
            if let Some(earlier) = last.insert((tag(&self, row), rows.get(row)), row) {
                self.weights[row] += std::mem::take(&mut self.weights[earlier]);
            }
        }
        if last.len() == self.len() {
            return Ok(self);
        }
        self.take((0..self.len() as u32).filter(|row| self.weights[*row as usize] != 0).collect())
    }

    /// Merges batches in the order of their causes. Changes with the same cause keep their order.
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
