//! This module runs the fold's step over events that come sorted by entity and in entity order.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions, StringArray, UInt32Array};
use arrow::compute::take;
use datafusion::common::Result;
use reprise_model::BusinessTime;
use reprise_store::Column;

use super::rows::{FOREVER, RowFold, StateRows};
use super::state::{State, Step};
use super::{FoldPlan, Operator, Output, RejectedColumn};

pub struct OrderedFold {
    fold: Arc<RowFold>,
    entity_id: String,
    state: State,
    /// An event counts as happening no earlier than those before it. So once one is past the bound,
    /// the entity's later events are too.
    is_past_bound: bool,
    finished: StateRows,
}

impl OrderedFold {
    pub fn new(plan: Arc<FoldPlan>) -> Result<Self> {
        let fold = Arc::new(RowFold::new(plan)?);
        Ok(Self {
            entity_id: String::new(),
            state: fold.start(),
            is_past_bound: false,
            finished: fold.no_rows(),
            fold,
        })
    }

    fn finish_entity(&mut self) -> Result<()> {
        self.fold.show(&self.entity_id, &self.state, FOREVER, &mut self.finished)?;
        self.state = self.fold.start();
        self.is_past_bound = false;
        Ok(())
    }

    fn take_finished(&mut self) -> Result<Option<RecordBatch>> {
        let rows = std::mem::replace(&mut self.finished, self.fold.no_rows());
        let is_state = matches!(self.fold.plan.output, Output::State(_) | Output::Timeline(_));
        if !is_state || rows.count == 0 {
            return Ok(None);
        }
        self.fold.batch(rows).map(Some)
    }
}

impl Operator for OrderedFold {
    fn push(&mut self, batch: &RecordBatch) -> Result<Option<RecordBatch>> {
        let fold = self.fold.clone();
        let plan = &fold.plan;
        let events = fold.events(batch)?;
        let keys = &events.keys;
        let mut rows = Vec::new();
        let mut from_states = Vec::new();
        let mut to_states = Vec::new();
        for row in 0..batch.num_rows() {
            if keys.entity_ids.value(row) != self.entity_id {
                self.finish_entity()?;
                keys.entity_ids.value(row).clone_into(&mut self.entity_id);
            }
            self.is_past_bound |= plan.happened_by.is_some_and(|bound| {
                BusinessTime::from_parts(keys.micros[row], keys.nanos[row] as u16) > bound
            });
            if self.is_past_bound {
                continue;
            } else if fold.is_timeline() {
                fold.show(&self.entity_id, &self.state, keys.micros[row], &mut self.finished)?;
            }
            match (fold.step(&mut self.state, events.get(row)?)?, &plan.output) {
                (_, Output::Happened(_)) => rows.push(row as u32),
                (Step::Rejected, Output::Rejected(_)) => {
                    rows.push(row as u32);
                    from_states.push(self.state.machine_state.clone());
                    to_states.push(events.get(row)?.machine_state.flatten());
                }
                _ => {}
            }
        }
        let rows = UInt32Array::from(rows);
        let of_events = |column: &Column| Ok(take(fold.column(batch, *column)?, &rows, None)?);
        let texts =
            |texts: &[Option<String>]| Ok(Arc::new(StringArray::from(texts.to_vec())) as ArrayRef);
        let of_rejected = |column: &RejectedColumn| match column {
            RejectedColumn::Event(column) => of_events(column),
            RejectedColumn::FromState => texts(&from_states),
            RejectedColumn::ToState => texts(&to_states),
        };
        let columns: Result<Vec<ArrayRef>> = match &plan.output {
            Output::State(_) | Output::Timeline(_) => return self.take_finished(),
            _ if rows.is_empty() => return Ok(None),
            Output::Happened(columns) => columns.iter().map(of_events).collect(),
            Output::Rejected(columns) => columns.iter().map(of_rejected).collect(),
        };
        let options = RecordBatchOptions::new().with_row_count(Some(rows.len()));
        Ok(Some(RecordBatch::try_new_with_options(plan.schema.clone(), columns?, &options)?))
    }

    fn drain(&mut self) -> Result<Option<RecordBatch>> {
        self.finish_entity()?;
        self.take_finished()
    }
}
