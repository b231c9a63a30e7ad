//! These operators are the leaves of a plan. They turn `events`, `history.<type>` and the stored
//! rows of other views into changes.

use arrow::array::{ArrayRef, AsArray};
use arrow::compute::{cast, interleave};
use arrow::datatypes::{DataType, Int32Type};
use reprise_model::{BusinessTime, Error, Result};
use reprise_store::{Column, Header};

use super::{Emit, Operator, Step, StepKind, times};
use crate::changes::Changes;
use crate::feed::{self, Slice};

pub struct EventInput {
    /// `None` is `events`, in which a correction is only one more row.
    pub entity_type: Option<String>,
    pub columns: Vec<(Column, DataType)>,
    /// The table's number among those at a fixed moment, if it is one. Such tables have only
    /// current events.
    pub fixed: Option<usize>,
    pub happened_by: Option<BusinessTime>,
}

impl Operator for EventInput {
    fn only_adds(&self) -> bool {
        true
    }

    fn run(&self, step: &mut Step<'_>, emit: Emit<'_>) -> Result<()> {
        let is_read = |slice: &&Slice| {
            self.entity_type.as_ref().is_none_or(|wanted| *wanted == slice.scan.entity_type)
        };
        let fixed = if let StepKind::Fixed(number) = step.kind { Some(number) } else { None };
        let slices = step.events.slices.iter().filter(|_| fixed == self.fixed).filter(is_read);
        let parts: Vec<_> = slices.map(|slice| self.changes(slice)).collect::<Result<_>>()?;
        let changes = Changes::merge(parts)?;
        match step.kind {
            StepKind::Trial { undoes: true } => emit(step, changes.undone()?),
            _ => emit(step, changes),
        }
    }
}

impl EventInput {
    fn changes(&self, slice: &Slice) -> Result<Changes> {
        let positions = feed::positions(&slice.rows);
        let retracts = self.entity_type.is_some() && self.fixed.is_none();
        let Some(superseded) = slice.superseded.as_ref().filter(|_| retracts) else {
            let weights = vec![1; positions.len()];
            let causes = positions.to_vec();
            let changes = Changes { columns: Vec::new(), weights, causes };
            return self.filled(changes, slice, |index| Ok(slice.rows.column(index).clone()));
        };
        let mut changes = Changes::default();
        let mut picked = Vec::new();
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
        self.filled(changes, slice, pick)
    }

    /// Gives changes their columns, and leaves out those that happened too late.
    fn filled(
        &self,
        mut changes: Changes,
        slice: &Slice,
        read: impl Fn(usize) -> Result<ArrayRef>,
    ) -> Result<Changes> {
        let read = |column: Column| read(slice.index_of(column)?);
        // The cast gives times the zone of the view that asked for them.
        for (column, data_type) in &self.columns {
            changes.columns.push(cast(&read(*column)?, data_type).map_err(Error::bug)?);
        }
        let Some(bound) = self.happened_by else { return Ok(changes) };
        let micros = read(Column::Header(Header::BusinessTime))?;
        let nanos = read(Column::Header(Header::BusinessNanos))?;
        let parts = times(&micros).values().iter().zip(nanos.as_primitive::<Int32Type>());
        let times = parts
            .map(|(micros, nanos)| BusinessTime::from_parts(*micros, nanos.unwrap_or(0) as u16));
        changes
            .take(times.zip(0..).filter(|(time, _)| *time <= bound).map(|(_, row)| row).collect())
    }
}

/// A view that is [followed](crate::following).
pub struct StoredRows {
    /// The view's index among those that the plan follows.
    pub number: usize,
    /// The types of the columns, whose times have the zone of the view that reads them.
    pub types: Vec<DataType>,
    pub only_adds: bool,
}

impl Operator for StoredRows {
    fn only_adds(&self) -> bool {
        self.only_adds
    }

    fn run(&self, step: &mut Step<'_>, emit: Emit<'_>) -> Result<()> {
        let mut changes = match step.kind {
            StepKind::Followed(number, changes) if number == self.number => changes.clone(),
            _ => Changes::default(),
        };
        for (column, data_type) in changes.columns.iter_mut().zip(&self.types) {
            *column = cast(column, data_type).map_err(Error::bug)?;
        }
        emit(step, changes)
    }
}
