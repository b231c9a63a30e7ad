//! Blame finds, for each field of an entity, the event that gave the field its value.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray};
use datafusion::common::JoinType;
use datafusion::error::Result as EngineResult;
use datafusion::functions::core::expr_fn::get_field;
use datafusion::prelude::{DataFrame, ident, lit};
use reprise_model::{Error, Position, Result};
use reprise_query::fold::{FOREVER, State};
use reprise_query::tables::FoldedTable;
use reprise_query::{Answer, Session, Value, from_engine, rows_of};
use reprise_store::Filter;

use crate::histories::{Histories, HistoryEntry};

const SET_AT: &str = "set_at";
const WHY: &str = "why";

/// The event that last changed a field, and the state before it.
struct Setter {
    position: i64,
    before: State,
}

/// A field that an event only repeats keeps its earlier setter.
pub async fn blame(session: &Session, entity_type: &str, entity_id: &str) -> Result<Answer> {
    let table = session.entities(entity_type)?;
    let table = table.downcast_ref::<FoldedTable>().ok_or_else(|| Error::bug("no entity table"))?;
    let mut histories = Histories::new(table.clone(), None)?;
    let entity_ids = Some(vec![entity_id.to_owned()]);
    histories.read(session.moment(), Filter { entity_ids, ..Filter::default() })?;
    let history = histories.events.remove(entity_id).unwrap_or_default();
    let (last, setters) = setters(&histories, &history).map_err(from_engine)?;
    let value_in = |state: &State, field: usize| {
        let mut rows = histories.fold.no_rows();
        histories.fold.show(entity_id, state, FOREVER, &mut rows).map_err(from_engine)?;
        let rows = histories.fold.batch(rows).map_err(from_engine)?;
        let column = rows.schema().index_of(&table.definition.fields[field].column.to_lowercase());
        let column = column.and_then(|column| rows.project(&[column])).map_err(Error::bug)?;
        let value = rows_of(&column, session.zone())?.concat().pop();
        let value = value.filter(|value| *value != Value::Null).map(|value| value.to_string());
        Ok(value.or_else(|| state.fields[field].overflow.clone()))
    };
    let values = |state: &dyn Fn(&Setter) -> State| {
        let each = setters.iter().map(|(field, setter)| value_in(&state(setter), *field));
        each.collect::<Result<StringArray>>().map(|values| Arc::new(values) as ArrayRef)
    };
    let names = setters.keys().map(|field| &table.definition.fields[*field].column);
    let positions = setters.values().map(|setter| setter.position);
    let reason = |setter: &Setter| {
        let commit = session.snapshot().version_holding(Position(setter.position))?;
        Ok(session.snapshot().catalog().reasons.get(&commit.version))
    };
    let reasons: StringArray = setters.values().map(reason).collect::<Result<_>>()?;
    let fields = RecordBatch::try_from_iter([
        ("number", Arc::new(Int64Array::from_iter_values(0..setters.len() as i64)) as ArrayRef),
        ("field", Arc::new(StringArray::from_iter_values(names))),
        ("value", values(&|_| last.clone())?),
        ("replaced", values(&|setter| setter.before.clone())?),
        (SET_AT, Arc::new(Int64Array::from_iter_values(positions))),
        (WHY, Arc::new(reasons)),
    ]);
    let fields = session.context().read_batch(fields.map_err(Error::bug)?).map_err(from_engine)?;
    let events = session.whole_events(Some(entity_type))?;
    session.answer(with_events(fields, events, entity_id).map_err(from_engine)?).await
}

/// Folds an entity's events, and returns the last state and the setter of each field.
fn setters(
    histories: &Histories,
    history: &[HistoryEntry],
) -> EngineResult<(State, BTreeMap<usize, Setter>)> {
    let history =
        &history[..history.iter().take_while(|entry| histories.has_happened(entry)).count()];
    // A list only grows, so its length and its end tell whether it has changed.
    let outline = |state: &State, field: usize| {
        let field = &state.fields[field];
        (field.values.len(), field.values.last().cloned(), field.overflow.clone())
    };
    let mut state = histories.fold.start();
    let mut last_changes = BTreeMap::new();
    for (index, entry) in history.iter().enumerate() {
        let touched =
            entry.event.fields.iter().map(|(field, ..)| (*field, outline(&state, *field)));
        let touched: Vec<_> = touched.collect();
        histories.fold.step(&mut state, entry.event.clone())?;
        let changed = touched.into_iter().filter(|(field, was)| *was != outline(&state, *field));
        last_changes.extend(changed.map(|(field, _)| (field, index)));
        if state.event_count == 0 {
            last_changes.clear();
        }
    }
    let mut before = histories.fold.start();
    let mut setters = BTreeMap::new();
    for (index, entry) in history.iter().enumerate() {
        for (field, _) in last_changes.iter().filter(|(_, last)| **last == index) {
            setters.insert(*field, Setter { position: entry.position, before: before.clone() });
        }
        histories.fold.step(&mut before, entry.event.clone())?;
    }
    Ok((state, setters))
}

fn with_events(fields: DataFrame, events: DataFrame, entity_id: &str) -> EngineResult<DataFrame> {
    let headers = ["source_system", "business_time", "record_time", "position"].map(ident);
    let actor = get_field(ident("tags"), "actor").alias("actor");
    let columns = [ident("event_id"), ident("event_type"), actor].into_iter().chain(headers);
    let events = events.filter(ident("entity_id").eq(lit(entity_id)))?.select(columns)?;
    fields
        .join(events, JoinType::Inner, &[SET_AT], &["position"], None)?
        .sort_by(vec![ident("number")])?
        .with_column("reason", ident(WHY))?
        .drop_columns(&["number", SET_AT, WHY])
}
