//! Runs the fold's step over events that come sorted by entity and in entity order.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, RecordBatch, RecordBatchOptions, StringArray, UInt32Array,
};
use arrow::compute::{cast, take};
use arrow::datatypes::DataType;
use datafusion::common::{Result, ScalarValue, internal_datafusion_err};
use reprise_model::BusinessTime;
use reprise_model::definition::Fold;
use reprise_store::{Column, Header};

use super::state::{Event, State, Step};
use super::{FoldPlan, Keys, Operator, Output, RejectedColumn, StateColumn, folded_type};
use crate::error::to_engine;

pub struct Ordered {
    plan: Arc<FoldPlan>,
    fields: Vec<usize>,
    /// For each of those, the type in which its values are folded.
    value_types: Vec<DataType>,
    entity_id: String,
    state: State,
    /// The entity's last applied event.
    last_event: Option<(Arc<RecordBatch>, usize)>,
    /// An event counts as happening no earlier than those before it, so the rest are out too.
    is_past_bound: bool,
    /// The finished entities' values, by output column.
    finished: Vec<Vec<ScalarValue>>,
    finished_rows: usize,
}

/// A field's columns in one batch.
struct FieldColumns {
    touches: ArrayRef,
    values: ArrayRef,
    overflow: Option<ArrayRef>,
}

fn text(column: Option<&ArrayRef>, row: usize) -> Option<&str> {
    column.filter(|column| column.is_valid(row)).map(|column| column.as_string::<i32>().value(row))
}

impl Ordered {
    pub fn new(plan: Arc<FoldPlan>) -> Result<Self> {
        let fields = plan.shown_fields();
        let value_type =
            |field: &usize| match folded_type(&plan.definition, *field).map_err(to_engine)? {
                DataType::List(item) => Ok(item.data_type().clone()),
                other => Ok(other),
            };
        Ok(Self {
            value_types: fields.iter().map(value_type).collect::<Result<_>>()?,
            entity_id: String::new(),
            state: State::new(fields.iter().map(|field| plan.fold_of(*field))),
            last_event: None,
            is_past_bound: false,
            finished: vec![Vec::new(); plan.state_columns().len()],
            finished_rows: 0,
            fields,
            plan,
        })
    }

    fn column<'a>(&self, events: &'a RecordBatch, column: Column) -> Result<&'a ArrayRef> {
        Ok(events.column(
            self.plan
                .input(column)
                .ok_or_else(|| internal_datafusion_err!("the fold did not read {column:?}"))?,
        ))
    }

    fn field_columns(
        &self,
        events: &RecordBatch,
        field: usize,
        value_type: &DataType,
    ) -> Result<FieldColumns> {
        Ok(FieldColumns {
            touches: self.column(events, Column::Touches(field))?.clone(),
            values: cast(self.column(events, Column::Value(field))?, value_type)?,
            overflow: self.column(events, Column::Overflow(field)).ok().cloned(),
        })
    }

    fn finish_entity(&mut self) -> Result<()> {
        if let Some((events, row)) = self.last_event.take().filter(|_| self.state.event_count > 0) {
            for (index, (column, field)) in
                self.plan.state_columns().iter().zip(self.plan.schema.fields()).enumerate()
            {
                let slot = |field: usize| self.fields.partition_point(|shown| *shown < field);
                let value = match (*column, field.data_type()) {
                    (StateColumn::EntityId, _) => self.entity_id.as_str().into(),
                    (StateColumn::EventCount, _) => self.state.event_count.into(),
                    (StateColumn::FirstBusinessTime, time) => {
                        ScalarValue::from(self.state.first_micros).cast_to(time)?
                    }
                    (StateColumn::Last(header), _) => ScalarValue::try_from_array(
                        self.column(&events, Column::Header(header))?,
                        row,
                    )?,
                    (StateColumn::Overflow(field), _) => {
                        ScalarValue::Utf8(self.state.fields[slot(field)].overflow.clone())
                    }
                    (StateColumn::Value(field), output) => match &self.state.fields[slot(field)]
                        .values[..]
                    {
                        [] => ScalarValue::try_new_null(output)?,
                        values if self.plan.fold_of(field) == Fold::List => ScalarValue::List(
                            ScalarValue::new_list_nullable(values, &self.value_types[slot(field)]),
                        ),
                        [value, ..] => value.clone(),
                    },
                };
                self.finished[index].push(value);
            }
            self.finished_rows += 1;
        }
        self.state.clear();
        self.is_past_bound = false;
        Ok(())
    }

    fn batch(&self, columns: Vec<ArrayRef>, rows: usize) -> Result<Option<RecordBatch>> {
        Ok(Some(RecordBatch::try_new_with_options(
            self.plan.schema.clone(),
            columns,
            &RecordBatchOptions::new().with_row_count(Some(rows)),
        )?))
    }

    fn take_finished(&mut self) -> Result<Option<RecordBatch>> {
        let rows = std::mem::take(&mut self.finished_rows);
        if rows == 0 {
            return Ok(None);
        }
        let columns = self
            .finished
            .iter_mut()
            .map(|values| ScalarValue::iter_to_array(std::mem::take(values)))
            .collect::<Result<_>>()?;
        self.batch(columns, rows)
    }
}

impl Operator for Ordered {
    fn push(&mut self, events: &RecordBatch) -> Result<Option<RecordBatch>> {
        let plan = self.plan.clone();
        let rules = &plan.definition.rules;
        let shared = Arc::new(events.clone());
        let keys = Keys::of(events);
        let event_types = self.column(events, Column::Header(Header::EventType)).ok();
        let fields = self
            .fields
            .iter()
            .zip(&self.value_types)
            .map(|(field, value_type)| self.field_columns(events, *field, value_type));
        let fields: Vec<FieldColumns> = fields.collect::<Result<_>>()?;
        let machine = plan
            .state_field()
            .map(|field| self.field_columns(events, field, &DataType::Utf8))
            .transpose()?;
        let (mut rows, mut from_states, mut to_states) = (Vec::new(), Vec::new(), Vec::new());
        for row in 0..events.num_rows() {
            if keys.entity_ids.value(row) != self.entity_id {
                self.finish_entity()?;
                keys.entity_ids.value(row).clone_into(&mut self.entity_id);
            }
            self.is_past_bound |= plan.happened_by.is_some_and(|bound| {
                BusinessTime::from_parts(keys.micros[row], keys.nanos[row] as u16) > bound
            });
            if self.is_past_bound {
                continue;
            }
            let machine_state =
                match &machine {
                    Some(field) => field.touches.as_boolean().value(row).then(|| {
                        text(Some(&field.values), row).or(text(field.overflow.as_ref(), row))
                    }),
                    None => text(event_types, row)
                        .filter(|_| rules.state_field.as_deref() == Some("event_type"))
                        .map(Some),
                };
            let touched = fields
                .iter()
                .enumerate()
                .filter(|(_, field)| field.touches.as_boolean().value(row));
            let touched = touched.map(|(slot, field)| {
                Ok((
                    slot,
                    ScalarValue::try_from_array(&field.values, row)?,
                    text(field.overflow.as_ref(), row),
                ))
            });
            let event = Event {
                micros: keys.micros[row],
                event_type: text(event_types, row),
                machine_state,
                fields: touched.collect::<Result<_>>()?,
            };
            match (self.state.step(rules, event)?, &plan.output) {
                (_, Output::Happened(_)) => rows.push(row as u32),
                (Step::Applied, Output::State(_)) => self.last_event = Some((shared.clone(), row)),
                (Step::Rejected, Output::Rejected(_)) => {
                    rows.push(row as u32);
                    from_states.push(self.state.machine_state.clone());
                    to_states.push(machine_state.flatten());
                }
                _ => {}
            }
        }
        let rows = UInt32Array::from(rows);
        let of_events = |column: &Column| Ok(take(self.column(events, *column)?, &rows, None)?);
        let of_rejected = |column: &RejectedColumn| match column {
            RejectedColumn::Event(column) => of_events(column),
            RejectedColumn::FromState => {
                Ok(Arc::new(StringArray::from(from_states.clone())) as ArrayRef)
            }
            RejectedColumn::ToState => {
                Ok(Arc::new(StringArray::from(to_states.clone())) as ArrayRef)
            }
        };
        match &plan.output {
            Output::State(_) => self.take_finished(),
            _ if rows.is_empty() => Ok(None),
            Output::Happened(columns) => {
                self.batch(columns.iter().map(of_events).collect::<Result<_>>()?, rows.len())
            }
            Output::Rejected(columns) => {
                self.batch(columns.iter().map(of_rejected).collect::<Result<_>>()?, rows.len())
            }
        }
    }

    fn drain(&mut self) -> Result<Option<RecordBatch>> {
        self.finish_entity()?;
        self.take_finished()
    }
}
