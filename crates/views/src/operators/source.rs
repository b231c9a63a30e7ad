//! `events` and `history.<type>` as changes.

use arrow::array::ArrayRef;
use arrow::compute::{cast, interleave};
use arrow::datatypes::DataType;
use reprise_model::{Error, Result};
use reprise_store::Column;

use super::{Operator, Step, Take};
use crate::changes::Changes;
use crate::feed::{self, Slice};

pub struct Source {
    /// `None` is `events`, in which a correction is only one more row.
    pub entity_type: Option<String>,
    pub columns: Vec<(Column, DataType)>,
}

impl Operator for Source {
    fn only_adds(&self) -> bool {
        true
    }

    fn give(&self, step: &mut Step<'_>, take: Take<'_>) -> Result<()> {
        let is_read = |slice: &&Slice| {
            self.entity_type.as_ref().is_none_or(|wanted| *wanted == slice.scan.entity_type)
        };
        let slices = step.events.slices.iter().filter(is_read);
        let parts: Vec<_> = slices.map(|slice| self.changes(slice)).collect::<Result<_>>()?;
        take(step, Changes::merge(parts)?)
    }
}

impl Source {
    fn changes(&self, slice: &Slice) -> Result<Changes> {
        let positions = feed::positions(&slice.rows);
        let Some(superseded) = slice.superseded.as_ref().filter(|_| self.entity_type.is_some())
        else {
            let columns = self.columns(slice, |index| Ok(slice.rows.column(index).clone()))?;
            return Ok(Changes {
                columns,
                weights: vec![1; positions.len()],
                causes: positions.to_vec(),
            });
        };
        let (mut changes, mut picked) = (Changes::default(), Vec::new());
        let batches = [superseded, &slice.rows];
        for (row, position) in positions.iter().enumerate() {
            let old = slice
                .supersedes(row)
                .and_then(|old| feed::positions(superseded).binary_search(&old).ok());
            for (batch, row, weight) in old.map(|old| (0, old, -1)).into_iter().chain([(1, row, 1)])
            {
                if !feed::is_void(batches[batch], row) {
                    picked.push((batch, row));
                    changes.weights.push(weight);
                    changes.causes.push(*position);
                }
            }
        }
        let pick = |index: usize| {
            interleave(&batches.map(|batch| &**batch.column(index)), &picked).map_err(Error::bug)
        };
        Ok(Changes { columns: self.columns(slice, pick)?, ..changes })
    }

    /// The cast gives times the zone of the view that asked for them.
    fn columns(
        &self,
        slice: &Slice,
        read: impl Fn(usize) -> Result<ArrayRef>,
    ) -> Result<Vec<ArrayRef>> {
        let column = |(column, data_type): &(Column, DataType)| {
            cast(&read(slice.index_of(*column)?)?, data_type).map_err(Error::bug)
        };
        self.columns.iter().map(column).collect()
    }
}
