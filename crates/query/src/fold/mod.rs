//! The fold turns an entity's events into its state.
//!
//! Its meaning is [`state::State::step`], applied in entity order. That needs sorted input, so where
//! every field just keeps its last value, [`last_value`] gives the same answer from input in any order.

mod entities;
mod exec;
mod last_value;
mod ordered;
mod rows;
mod shards;
mod spilling;
mod state;

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::{
    DataType, Field, Int32Type, Int64Type, SchemaRef, TimestampMicrosecondType,
};
use datafusion::error::Result as EngineResult;
use reprise_model::definition::{Definition, EntityOrder, Fold};
use reprise_model::fields::Kind;
use reprise_model::names::quote;
use reprise_model::{BusinessTime, Error, Result, time_in_parts};
use reprise_store::{Column, Header, timestamp_type};
use serde::{Deserialize, Serialize};

pub(crate) use self::exec::FoldExec;
pub use self::rows::{FOREVER, RowFold, StateRows};
pub use self::state::{Event, State};
use crate::projection::project;
use crate::schema_in_bytes;

/// These are the columns from which [`EntityOrder::keys`] picks.
pub(crate) const ORDER_KEYS: [Header; 4] =
    [Header::BusinessTime, Header::BusinessNanos, Header::ShardSequence, Header::OriginalPosition];
/// These are the first columns of the fold's input.
const KEYS: [Header; 5] =
    [Header::EntityId, ORDER_KEYS[0], ORDER_KEYS[1], ORDER_KEYS[2], ORDER_KEYS[3]];

pub const VALID_FROM: &str = "_valid_from";
pub const VALID_TO: &str = "_valid_to";

/// This names a column of an entity table.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum StateColumn {
    EntityId,
    EventCount,
    FirstBusinessTime,
    /// This is a header of the entity's last event.
    Last(Header),
    Value(usize),
    Overflow(usize),
    /// This is the id of the event that gave the field's overflow. No query sees it.
    OverflowEvent(usize),
    ValidFrom,
    ValidTo,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum RejectedColumn {
    Event(Column),
    FromState,
    ToState,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Output {
    /// The fold gives one row for each entity.
    State(Vec<StateColumn>),
    /// The fold gives one row for each state that an entity has had, with the business times
    /// between which it held.
    Timeline(Vec<StateColumn>),
    /// The fold gives the events that break the state machine.
    Rejected(Vec<RejectedColumn>),
    /// The fold gives the events that count as having happened by the bound.
    Happened(Vec<Column>),
}

impl Output {
    pub fn state(definition: &Definition) -> Self {
        Self::State(Self::columns_of_state(definition))
    }

    pub fn timeline(definition: &Definition) -> Self {
        Self::Timeline(
            [
                Self::columns_of_state(definition),
                vec![StateColumn::ValidFrom, StateColumn::ValidTo],
            ]
            .concat(),
        )
    }

    fn columns_of_state(definition: &Definition) -> Vec<StateColumn> {
        let last = [Header::EventType, Header::BusinessTime, Header::Position, Header::Version]
            .map(StateColumn::Last);
        let values = Column::of_fields(definition).filter_map(|column| match column {
            Column::Value(field) => Some(StateColumn::Value(field)),
            Column::Overflow(field) => Some(StateColumn::Overflow(field)),
            _ => None,
        });
        [StateColumn::EntityId, StateColumn::EventCount, StateColumn::FirstBusinessTime]
            .into_iter()
            .chain(last)
            .chain(values)
            .collect()
    }

    pub fn rejected(columns: Vec<Column>) -> Self {
        Self::Rejected(
            columns
                .into_iter()
                .map(RejectedColumn::Event)
                .chain([RejectedColumn::FromState, RejectedColumn::ToState])
                .collect(),
        )
    }

    pub fn project(&self, projection: Option<&Vec<usize>>) -> Self {
        match self {
            Self::State(columns) => Self::State(project(columns, projection)),
            Self::Timeline(columns) => Self::Timeline(project(columns, projection)),
            Self::Rejected(columns) => Self::Rejected(project(columns, projection)),
            Self::Happened(columns) => Self::Happened(project(columns, projection)),
        }
    }

    pub fn fields(&self, definition: &Definition, zone: &str) -> Result<Vec<Field>> {
        let stored = |column: Column| column.field(definition, zone);
        let of_state = |column: &StateColumn| {
            Ok(match *column {
                StateColumn::EntityId => stored(Column::Header(Header::EntityId)),
                StateColumn::EventCount => Field::new("event_count", DataType::Int64, true),
                StateColumn::FirstBusinessTime => {
                    Field::new("first_business_time", timestamp_type(zone), true)
                }
                StateColumn::ValidFrom => Field::new(VALID_FROM, timestamp_type(zone), true),
                StateColumn::ValidTo => Field::new(VALID_TO, timestamp_type(zone), true),
                StateColumn::Last(header) => stored(Column::Header(header)),
                StateColumn::Value(field) => stored(Column::Value(field))
                    .with_data_type(folded_type(definition, field, zone)?),
                StateColumn::Overflow(field) => stored(Column::Overflow(field)),
                StateColumn::OverflowEvent(field) => {
                    // The capital sets it apart from all fields, whose names are in lower case here.
                    Field::new(format!("Event of {field}"), DataType::Utf8, true)
                }
            })
        };
        let of_rejected = |column: &RejectedColumn| match column {
            RejectedColumn::Event(column) => stored(*column),
            RejectedColumn::FromState => Field::new("_from_state", DataType::Utf8, true),
            RejectedColumn::ToState => Field::new("_to_state", DataType::Utf8, true),
        };
        match self {
            Self::State(columns) | Self::Timeline(columns) => {
                columns.iter().map(of_state).collect()
            }
            Self::Rejected(columns) => Ok(columns.iter().map(of_rejected).collect()),
            Self::Happened(columns) => Ok(columns.iter().copied().map(stored).collect()),
        }
    }
}

fn folded_type(definition: &Definition, field: usize, zone: &str) -> Result<DataType> {
    let value_type = Column::Value(field).field(definition, zone).data_type().clone();
    let is_typed =
        definition.fields[field].kind != Kind::Unknown || definition.declared_type(field).is_some();
    let field = &definition.fields[field];
    Ok(match (definition.rules.fold(&field.column), &value_type) {
        (Fold::List, _) => DataType::new_list(value_type, true),
        (Fold::Sum, whole) if whole.is_integer() => DataType::Decimal128(38, 0),
        (Fold::Sum, DataType::Decimal128(_, scale)) => DataType::Decimal128(38, *scale),
        (Fold::Sum, float) if float.is_floating() => DataType::Float64,
        (Fold::Sum, _) if is_typed => {
            return Err(Error::invalid(format!(
                "the field {} is to be summed and holds no numbers. Reset its fold with ALTER ENTITY",
                quote(&field.column)
            )));
        }
        _ => value_type,
    })
}

/// A plan describes one use of the fold: what it gives, and the columns that it reads for that.
#[derive(Debug, Serialize, Deserialize)]
pub struct FoldPlan {
    definition: Arc<Definition>,
    output: Output,
    #[serde(with = "time_in_parts")]
    happened_by: Option<BusinessTime>,
    zone: String,
    #[serde(with = "schema_in_bytes")]
    pub schema: SchemaRef,
    pub inputs: Vec<Column>,
}

impl FoldPlan {
    pub fn new(
        definition: Arc<Definition>,
        output: Output,
        happened_by: Option<BusinessTime>,
        zone: String,
        schema: SchemaRef,
    ) -> Self {
        let mut plan = Self { definition, output, happened_by, zone, schema, inputs: Vec::new() };
        let mut wanted = KEYS.map(Column::Header).to_vec();
        match &plan.output {
            Output::State(_) | Output::Timeline(_) => {
                wanted.extend(plan.last_headers().into_iter().map(Column::Header))
            }
            Output::Happened(columns) => wanted.extend(columns),
            Output::Rejected(columns) => wanted.extend(columns.iter().filter_map(|column| {
                if let RejectedColumn::Event(column) = column { Some(column) } else { None }
            })),
        }
        if plan.has_event_rules() {
            wanted.push(Column::Header(Header::EventType));
        }
        for field in plan.shown_fields().into_iter().chain(plan.state_field()) {
            wanted.extend([Column::Touches(field), Column::Value(field)]);
            if plan.definition.text_column(field).is_some() {
                wanted.push(Column::Overflow(field));
            }
            wanted.extend(plan.overflow_event(field));
        }
        for column in wanted {
            if !plan.inputs.contains(&column) {
                plan.inputs.push(column);
            }
        }
        plan
    }

    fn input(&self, column: Column) -> Option<usize> {
        self.inputs.iter().position(|input| *input == column)
    }

    fn state_columns(&self) -> &[StateColumn] {
        if let Output::State(columns) | Output::Timeline(columns) = &self.output {
            columns
        } else {
            &[]
        }
    }

    /// Returns the input that names the event of a field's overflow, if the plan gives that.
    fn overflow_event(&self, field: usize) -> Option<Column> {
        let is_given = self.state_columns().contains(&StateColumn::OverflowEvent(field));
        is_given.then_some(Column::Header(Header::EventId))
    }

    fn is_timeline(&self) -> bool {
        matches!(self.output, Output::Timeline(_))
    }

    fn last_headers(&self) -> Vec<Header> {
        self.state_columns()
            .iter()
            .filter_map(
                |column| if let StateColumn::Last(header) = column { Some(*header) } else { None },
            )
            .collect()
    }

    fn shown_fields(&self) -> Vec<usize> {
        let field = |column: &StateColumn| {
            if let StateColumn::Value(field) | StateColumn::Overflow(field) = column {
                Some(*field)
            } else {
                None
            }
        };
        let fields: BTreeSet<usize> = self.state_columns().iter().filter_map(field).collect();
        fields.into_iter().collect()
    }

    fn state_field(&self) -> Option<usize> {
        self.definition.fields.by_column(self.definition.rules.state_field.as_deref()?)
    }

    fn has_event_rules(&self) -> bool {
        !self.definition.rules.delete_on.is_empty() || self.definition.rules.state_field.is_some()
    }

    fn fold_of(&self, field: usize) -> Fold {
        self.definition.rules.fold(&self.definition.fields[field].column)
    }

    fn needs_order(&self) -> bool {
        !matches!(self.output, Output::State(_))
            || self.definition.rules.order != EntityOrder::BusinessTime
            || self.has_event_rules()
            || self.shown_fields().iter().any(|field| self.fold_of(*field) != Fold::Last)
    }
}

/// An operator folds one partition. No entity has events in two partitions.
trait Operator: Send {
    fn push(&mut self, events: &RecordBatch) -> EngineResult<Option<RecordBatch>>;
    /// Returns more of the result. It is called after the last event, until it returns nothing.
    fn drain(&mut self) -> EngineResult<Option<RecordBatch>>;
}

/// These are the [`KEYS`] of a batch of events.
pub struct Keys<'a> {
    pub entity_ids: &'a arrow::array::StringArray,
    pub micros: &'a [i64],
    pub nanos: &'a [i32],
    pub shard_sequences: &'a [i32],
    pub positions: &'a [i64],
}

impl<'a> Keys<'a> {
    /// Returns an event's values of [`ORDER_KEYS`].
    #[inline]
    pub fn of_order(&self, row: usize) -> [i64; 4] {
        [
            self.micros[row],
            self.nanos[row].into(),
            self.shard_sequences[row].into(),
            self.positions[row],
        ]
    }

    fn of(events: &'a RecordBatch) -> Self {
        Self {
            entity_ids: events.column(0).as_string(),
            micros: events.column(1).as_primitive::<TimestampMicrosecondType>().values(),
            nanos: events.column(2).as_primitive::<Int32Type>().values(),
            shard_sequences: events.column(3).as_primitive::<Int32Type>().values(),
            positions: events.column(4).as_primitive::<Int64Type>().values(),
        }
    }
}
