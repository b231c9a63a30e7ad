//! This module lets the fold work on one row at a time. It turns a batch into [`Event`]s, and
//! [`State`]s into a batch.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, RecordBatchOptions};
use arrow::compute::cast;
use arrow::datatypes::DataType;
use datafusion::common::{Result, ScalarValue, internal_datafusion_err};
use reprise_model::definition::{EntityOrder, Fold};
use reprise_store::{Column, Header};

use super::state::{Event, State, Step};
use super::{FoldPlan, Keys, StateColumn, folded_type};
use crate::error::to_engine;

/// This is the start of the year 10000, until which an entity's last state holds.
pub const FOREVER: i64 = 253_402_300_800_000_000;

pub struct RowFold {
    pub plan: Arc<FoldPlan>,
    fields: Vec<usize>,
    headers: Vec<Header>,
    /// For each of the fields, this has the type in which its values are folded.
    value_types: Vec<DataType>,
}

/// This is a batch of the fold's input.
pub struct Events<'a> {
    fold: &'a RowFold,
    pub keys: Keys<'a>,
    event_types: Option<&'a ArrayRef>,
    event_ids: Option<&'a ArrayRef>,
    headers: Vec<&'a ArrayRef>,
    fields: Vec<FieldColumns>,
    machine: Option<FieldColumns>,
}

struct FieldColumns {
    touches: ArrayRef,
    values: ArrayRef,
    overflow: Option<ArrayRef>,
}

/// This holds rows of an entity table, column by column.
#[derive(PartialEq)]
pub struct StateRows {
    columns: Vec<Vec<ScalarValue>>,
    pub count: usize,
}

impl RowFold {
    pub fn new(plan: Arc<FoldPlan>) -> Result<Self> {
        let fields = plan.shown_fields();
        let value_type = |field: &usize| match folded_type(&plan.definition, *field, &plan.zone)
            .map_err(to_engine)?
        {
            DataType::List(item) if plan.fold_of(*field) == Fold::List => {
                Ok(item.data_type().clone())
            }
            other => Ok(other),
        };
        let value_types = fields.iter().map(value_type).collect::<Result<_>>()?;
        Ok(Self { value_types, fields, headers: plan.last_headers(), plan })
    }

    pub fn order(&self) -> EntityOrder {
        self.plan.definition.rules.order
    }

    /// Returns whether the fold gives each state that an entity has had, and not only the last.
    pub fn is_timeline(&self) -> bool {
        self.plan.is_timeline()
    }

    pub fn start(&self) -> State {
        State::new(self.fields.iter().map(|field| self.plan.fold_of(*field)))
    }

    pub fn step(&self, state: &mut State, event: Event) -> Result<Step> {
        state.step(&self.plan.definition.rules, event)
    }

    pub(super) fn column<'a>(
        &self,
        events: &'a RecordBatch,
        column: Column,
    ) -> Result<&'a ArrayRef> {
        let unread = || internal_datafusion_err!("the fold did not read {column:?}");
        Ok(events.column(self.plan.input(column).ok_or_else(unread)?))
    }

    pub fn events<'a>(&'a self, events: &'a RecordBatch) -> Result<Events<'a>> {
        let field_columns = |field: usize, value_type: &DataType| {
            Ok(FieldColumns {
                touches: self.column(events, Column::Touches(field))?.clone(),
                values: cast(self.column(events, Column::Value(field))?, value_type)?,
                overflow: self
                    .plan
                    .input(Column::Overflow(field))
                    .map(|index| events.column(index).clone()),
            })
        };
        let fields = self.fields.iter().zip(&self.value_types);
        let headers =
            self.headers.iter().map(|header| self.column(events, Column::Header(*header)));
        let header = |header| Some(events.column(self.plan.input(Column::Header(header))?));
        Ok(Events {
            fold: self,
            keys: Keys::of(events),
            event_types: header(Header::EventType),
            event_ids: header(Header::EventId),
            headers: headers.collect::<Result<_>>()?,
            fields: fields
                .map(|(field, value_type)| field_columns(*field, value_type))
                .collect::<Result<_>>()?,
            machine: self
                .plan
                .state_field()
                .map(|field| field_columns(field, &DataType::Utf8))
                .transpose()?,
        })
    }

    pub fn no_rows(&self) -> StateRows {
        StateRows { columns: vec![Vec::new(); self.plan.state_columns().len()], count: 0 }
    }

    /// Adds the row of a state that holds until `until`, if the entity exists in it for any time.
    pub fn show(
        &self,
        entity_id: &str,
        state: &State,
        until: i64,
        rows: &mut StateRows,
    ) -> Result<bool> {
        if state.event_count == 0 || until <= state.since_micros {
            return Ok(false);
        }
        let slot = |field: usize| self.fields.partition_point(|shown| *shown < field);
        let mut headers = state.last_headers.iter();
        let outputs = self.plan.state_columns().iter().zip(self.plan.schema.fields());
        for ((column, output), values) in outputs.zip(&mut rows.columns) {
            let time = |micros: i64| match output.data_type() {
                DataType::Timestamp(_, zone) => {
                    ScalarValue::TimestampMicrosecond(Some(micros), zone.clone())
                }
                _ => ScalarValue::Null,
            };
            values.push(match *column {
                StateColumn::EntityId => entity_id.into(),
                StateColumn::EventCount => state.event_count.into(),
                StateColumn::FirstBusinessTime => time(state.first_micros),
                StateColumn::ValidFrom => time(state.since_micros),
                StateColumn::ValidTo => time(until),
                StateColumn::Last(_) => headers
                    .next()
                    .map_or(ScalarValue::Null, |it| in_zone_of(output.data_type(), it)),
                StateColumn::Overflow(field) => {
                    ScalarValue::Utf8(state.fields[slot(field)].overflow.clone())
                }
                StateColumn::OverflowEvent(field) => {
                    ScalarValue::Utf8(state.fields[slot(field)].overflow_event.clone())
                }
                StateColumn::Value(field) => match &state.fields[slot(field)].values[..] {
                    [] => ScalarValue::try_new_null(output.data_type())?,
                    values if self.plan.fold_of(field) == Fold::List => {
                        let item = &self.value_types[slot(field)];
                        let values: Vec<_> = values.iter().map(|it| in_zone_of(item, it)).collect();
                        ScalarValue::List(ScalarValue::new_list_nullable(&values, item))
                    }
                    [value, ..] => in_zone_of(output.data_type(), value),
                },
            });
        }
        rows.count += 1;
        Ok(true)
    }

    pub fn batch(&self, rows: StateRows) -> Result<RecordBatch> {
        if rows.count == 0 {
            return Ok(RecordBatch::new_empty(self.plan.schema.clone()));
        }
        let columns =
            rows.columns.into_iter().map(ScalarValue::iter_to_array).collect::<Result<_>>()?;
        let options = RecordBatchOptions::new().with_row_count(Some(rows.count));
        Ok(RecordBatch::try_new_with_options(self.plan.schema.clone(), columns, &options)?)
    }
}

impl Events<'_> {
    pub fn get(&self, row: usize) -> Result<Event> {
        let rules = &self.fold.plan.definition.rules;
        let event_type = text(self.event_types, row);
        let machine_state = match &self.machine {
            Some(field) => field
                .touches(row)
                .then(|| text(Some(&field.values), row).or(text(field.overflow.as_ref(), row))),
            None => {
                event_type.filter(|_| rules.state_field.as_deref() == Some("event_type")).map(Some)
            }
        };
        let touched = self.fields.iter().enumerate().filter(|(_, field)| field.touches(row));
        let touched = touched.map(|(slot, field)| {
            let overflow = text(field.overflow.as_ref(), row).map(str::to_owned);
            Ok((slot, ScalarValue::try_from_array(&field.values, row)?, overflow))
        });
        let headers = self.headers.iter().map(|header| ScalarValue::try_from_array(header, row));
        let fields: Vec<_> = touched.collect::<Result<_>>()?;
        let has_overflow = fields.iter().any(|(_, _, overflow)| overflow.is_some());
        Ok(Event {
            id: text(self.event_ids.filter(|_| has_overflow), row).map(str::to_owned),
            micros: self.keys.micros[row],
            deletes: rules.delete_on.iter().any(|deleting| Some(deleting.as_str()) == event_type),
            headers: headers.collect::<Result<_>>()?,
            machine_state: machine_state.map(|state| state.map(str::to_owned)),
            fields,
        })
    }
}

impl FieldColumns {
    fn touches(&self, row: usize) -> bool {
        self.touches.as_boolean().value(row)
    }
}

/// Gives a time the zone of its column, because a view keeps times without their zone.
fn in_zone_of(data_type: &DataType, value: &ScalarValue) -> ScalarValue {
    match (value, data_type) {
        (ScalarValue::TimestampMicrosecond(micros, _), DataType::Timestamp(_, zone)) => {
            ScalarValue::TimestampMicrosecond(*micros, zone.clone())
        }
        _ => value.clone(),
    }
}

fn text(column: Option<&ArrayRef>, row: usize) -> Option<&str> {
    column.filter(|column| column.is_valid(row)).map(|column| column.as_string::<i32>().value(row))
}
