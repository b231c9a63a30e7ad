//! A selection is run as DataFusion queries on one version of the store. They give its events in no
//! order, with a row for each time that an event is sent.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch};
use arrow::datatypes::{DataType, Int64Type, TimestampMicrosecondType};
use datafusion::common::JoinType;
use datafusion::error::Result as EngineResult;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::functions_aggregate::expr_fn::{max, min};
use datafusion::prelude::{DataFrame, Expr, cast, ident, lit, when};
use futures::TryStreamExt;
use reprise_model::definition::EntityOrder;
use reprise_model::{BusinessTime, Error, Result};
use reprise_query::{Answer, Session, from_engine};
use reprise_store::{EVENT_COLUMNS, Header};

use super::columns::{ARRIVED_AFTER, RETRY};
use super::conditions::{column, conditions};
use super::selection::{Order, Selection};
use super::shard::Shard;
use super::{Head, PlanRequest};
use crate::tags;

/// Holds a plan's events before they are put in order.
pub struct Selected {
    pub(super) head: Head,
    /// The parts are the warm-up, if there is one, and then the rest. Their first columns are
    /// [`EVENT_COLUMNS`].
    pub(super) parts: Vec<SendableRecordBatchStream>,
    /// This query gives all recorded calls. It is set if the selection may lack some of its logins.
    pub(super) calls: Option<DataFrame>,
    pub(super) order: Order,
    /// These entity types are ordered by `shard_sequence` alone.
    pub(super) by_sequence: HashSet<String>,
}

impl Selected {
    /// Gives the selected events in the order of their arrival. They have the columns of `events`,
    /// or their type's fields in place of the payload.
    pub async fn table(session: &Session, selection: &Selection) -> Result<Answer> {
        let events = session.whole_events(selection.entity_type.as_deref())?;
        let conditions =
            conditions(session, selection, &events)?.into_iter().map(|(_, condition)| condition);
        let shown = Header::visible().len() + usize::from(selection.entity_type.is_none());
        let hidden: Vec<&str> = Header::ALL[shown..].iter().map(|header| header.name()).collect();
        let table = events.filter(conditions.fold(lit(true), Expr::and)).and_then(|events| {
            events.sort_by(vec![column(Header::Position)])?.drop_columns(&hidden)
        });
        session.answer(table.map_err(from_engine)?).await
    }

    pub async fn new(session: &Session, request: &PlanRequest) -> Result<Self> {
        let selection = &request.selection;
        let version = session.moment().version;
        let catalog = session.snapshot().catalog();
        let typed = session.whole_events(selection.entity_type.as_deref())?;
        let condition = conditions(session, selection, &typed)?
            .into_iter()
            .map(|(_, condition)| condition)
            .reduce(Expr::and);
        let all = session.whole_events(None)?;
        let is_dependency =
            session.condition(&format!("tags['{}'] IS NOT NULL", tags::DEPENDENCY), &all)?;
        let retries = if selection.with_duplicates { Some(retries(session)?) } else { None };
        let by_sequence = catalog.tables.iter().filter(|(_, table)| {
            table.definition_at(version).rules.order == EntityOrder::ShardSequence
        });
        let by_sequence: HashSet<String> = by_sequence.map(|(name, _)| name.clone()).collect();
        let shard = selection.shard.map(Shard::new).transpose()?;
        let is_call = session.condition(&format!("tags['{}'] IS NOT NULL", tags::CALL), &all)?;
        let is_partial = condition.is_some() || shard.is_some() || selection.entity_type.is_some();
        let mut calls = None;
        if is_partial && !selection.without_logins && !request.of_dependencies {
            let inbound = all.clone().filter(is_call.and(!is_dependency.clone()));
            calls = Some(inbound.and_then(|events| sent(events, None)).map_err(from_engine)?);
        }
        let frames = || -> EngineResult<Vec<DataFrame>> {
            let mut selected =
                chosen(typed, condition.unwrap_or(lit(true)), &all, selection.follow_trace)?;
            if let Some(shard) = shard {
                selected = selected.filter(shard.has(column(Header::EntityId)))?;
            }
            let mut warm_up = None;
            if selection.warm_up {
                warm_up = Some(earlier(all.clone(), selected.clone(), &by_sequence)?);
            }
            if request.of_dependencies {
                let mut causes = selected;
                if let Some(warm_up) = warm_up {
                    causes = causes.union(warm_up)?;
                }
                if !request.logins.is_empty() {
                    let logins = all.clone().filter(at_positions(&request.logins))?;
                    causes = causes.union(logins.select(EVENT_COLUMNS.map(column))?)?;
                }
                let calls = all.filter(is_dependency)?;
                let untraced = calls.clone().filter(column(Header::TraceId).is_null())?;
                return Ok(vec![sent(untraced.union(in_traces_of(calls, causes)?)?, None)?]);
            }
            let mut frames = Vec::new();
            if let Some(warm_up) = warm_up {
                frames.push(sent(warm_up, None)?);
            }
            frames.push(sent(selected, retries)?);
            Ok(frames)
        };
        let mut parts = Vec::new();
        for frame in frames().map_err(from_engine)? {
            parts.push(session.execute(frame).await?);
        }
        let head = Head {
            branch: catalog.branch_id(),
            version,
            last_erasure: catalog.last_erasure(),
            zone: session.zone().clone(),
            events: 0,
            warm_up: 0,
            span: None,
            has_many_types: false,
            schemas: catalog.schemas.at(version),
            notices: session.notices(),
            logins: Vec::new(),
        };
        Ok(Self { head, parts, calls, order: selection.order, by_sequence })
    }

    pub async fn why_empty(session: &Session, selection: &Selection) -> Result<String> {
        let events = session.whole_events(selection.entity_type.as_deref())?;
        let version = session.moment().version;
        let what = selection
            .entity_type
            .as_ref()
            .map_or("events".to_owned(), |name| format!("events of {name}"));
        let Some((first, last)) = span(events.clone()).await.map_err(from_engine)? else {
            return Ok(format!("version {version} has no {what}"));
        };
        let conditions = conditions(session, selection, &events)?;
        let mut unmet = Vec::new();
        for (flag, condition) in &conditions {
            let meeting = events
                .clone()
                .filter(condition.clone())
                .and_then(|events| events.limit(0, Some(1)))
                .map_err(from_engine)?;
            if session.execute(meeting).await?.try_next().await.map_err(from_engine)?.is_none() {
                unmet.push(*flag);
            }
        }
        let flags = match &unmet[..] {
            [] if selection.shard.is_some() => "the selection and --shard together".to_owned(),
            [] => {
                conditions.iter().map(|(flag, _)| *flag).collect::<Vec<_>>().join(" and ")
                    + " together"
            }
            _ => unmet.join(" or "),
        };
        let [first, last] =
            [first, last].map(|micros| session.zone().format(BusinessTime::from_parts(micros, 0)));
        Ok(format!(
            "no event meets {flags}. The {what} in version {version} are from {first} to {last}"
        ))
    }
}

async fn span(events: DataFrame) -> EngineResult<Option<(i64, i64)>> {
    let time = || column(Header::BusinessTime);
    let rows = events.aggregate(Vec::new(), vec![min(time()), max(time())])?.collect().await?;
    let value = |index| {
        rows.iter()
            .flat_map(|rows| rows.column(index).as_primitive::<TimestampMicrosecondType>())
            .next()
            .flatten()
    };
    Ok(value(0).zip(value(1)))
}

fn chosen(
    typed: DataFrame,
    condition: Expr,
    all: &DataFrame,
    follow_trace: bool,
) -> EngineResult<DataFrame> {
    let selected = typed.filter(condition)?.select(EVENT_COLUMNS.map(column))?;
    if !follow_trace {
        return Ok(selected);
    }
    selected
        .clone()
        .filter(column(Header::TraceId).is_null())?
        .union(in_traces_of(all.clone(), selected)?)
}

pub(super) fn at_positions<'a>(positions: impl IntoIterator<Item = &'a i64>) -> Expr {
    column(Header::Position).in_list(positions.into_iter().map(|it| lit(*it)).collect(), false)
}

fn in_traces_of(events: DataFrame, others: DataFrame) -> EngineResult<DataFrame> {
    let traces =
        others.select([column(Header::TraceId).alias("followed")])?.distinct()?.alias("traces")?;
    events.join_on(traces, JoinType::LeftSemi, [column(Header::TraceId).eq(ident("followed"))])
}

/// Gives each selected entity's events from before its first selected one.
fn earlier(
    all: DataFrame,
    selected: DataFrame,
    by_sequence: &HashSet<String>,
) -> EngineResult<DataFrame> {
    let wide = |number: Expr| cast(cast(number, DataType::Int64), DataType::Decimal128(38, 0));
    let nanos =
        wide(column(Header::BusinessTime)) * wide(lit(1000)) + wide(column(Header::BusinessNanos));
    let has_no_time = by_sequence
        .iter()
        .map(|name| column(Header::EntityType).eq(lit(name)))
        .fold(lit(false), Expr::or);
    // This number sorts as entity order does.
    let place = when(has_no_time, wide(lit(0))).otherwise(nanos)? * wide(lit(1i64 << 32))
        + wide(column(Header::ShardSequence));
    let entity = vec![
        column(Header::EntityType).alias("selected_type"),
        column(Header::EntityId).alias("selected_id"),
    ];
    let starts =
        selected.aggregate(entity, vec![min(place.clone()).alias("start")])?.alias("starts")?;
    let is_earlier = [
        column(Header::EntityType).eq(ident("selected_type")),
        column(Header::EntityId).eq(ident("selected_id")),
        place.lt(ident("start")),
    ];
    all.join_on(starts, JoinType::LeftSemi, is_earlier)
}

/// Gives one row for each sending of an event: the first, and each of `retries`.
fn sent(events: DataFrame, retries: Option<DataFrame>) -> EngineResult<DataFrame> {
    let with = |arrived_after: Expr, retry: Expr| {
        EVENT_COLUMNS
            .map(column)
            .into_iter()
            .chain([arrived_after.alias(ARRIVED_AFTER), retry.alias(RETRY)])
    };
    let first = events.clone().select(with(column(Header::Position), lit(0i64)))?;
    let Some(retries) = retries else { return Ok(first) };
    let again = events.join_on(
        retries.alias("retries")?,
        JoinType::Inner,
        [column(Header::Position).eq(ident("original"))],
    )?;
    first.union(again.select(with(ident("after"), ident("number")))?)
}

/// Gives a row for each duplicate in `system.attempts`, where one row may stand for a range of
/// positions.
fn retries(session: &Session) -> Result<DataFrame> {
    let mut originals = Vec::new();
    let mut afters = Vec::new();
    let moment = session.moment();
    for attempts in session.snapshot().attempts()?.read() {
        let attempts = attempts?;
        let longs = |name: &str| attempts[name].as_primitive::<Int64Type>();
        let record_times = attempts["record_time"].as_primitive::<TimestampMicrosecondType>();
        let is_known = |row: &usize| {
            longs("_version").value(*row) <= moment.version.0
                && moment.recorded_by.is_none_or(|by| record_times.value(*row) <= by.micros())
        };
        for row in (0..attempts.num_rows())
            .filter(is_known)
            .filter(|row| attempts["outcome"].as_string::<i32>().value(*row) == "duplicate")
        {
            let first = longs("position").value(row);
            originals.extend(first..first + longs("event_count").value(row));
            afters.resize(originals.len(), longs("arrived_after").value(row));
        }
    }
    let numbers = (1..=originals.len() as i64).collect();
    let columns = [("original", originals), ("after", afters), ("number", numbers)]
        .map(|(name, values)| (name, Arc::new(Int64Array::from(values)) as ArrayRef));
    session
        .context()
        .read_batch(RecordBatch::try_from_iter(columns).map_err(Error::bug)?)
        .map_err(from_engine)
}
