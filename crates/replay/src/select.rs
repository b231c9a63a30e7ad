//! Which events a replay sends.

use std::sync::Arc;
use std::time::Duration;

use arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch};
use arrow::datatypes::{Int32Type, Int64Type, TimestampMicrosecondType};
use datafusion::common::{JoinType, ScalarValue};
use datafusion::error::Result as EngineResult;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::functions_aggregate::expr_fn::min;
use datafusion::prelude::{DataFrame, Expr, ident, lit};
use futures::TryStreamExt;
use reprise_model::{BusinessTime, Error, Result, Version};
use reprise_query::{Session, from_engine};
use reprise_store::{EVENT_COLUMNS, Header};
use serde::{Deserialize, Serialize};

use crate::order::{self, ARRIVED_AFTER, RETRY};
use crate::{Pace, Pacer};

/// The order of a replay.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Order {
    /// As things happened, and each entity's events in entity order.
    #[default]
    Timeline,
    /// As the store recorded them.
    Arrival,
}

/// Which events to replay. By default, all. Each field is the `reprise replay` flag of the same name.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Selection {
    /// Only this type. [`Self::condition`] may then use its fields.
    pub entity_type: Option<String>,
    /// An SQL condition on the columns of `events`: the flag `--where`.
    pub condition: Option<String>,
    /// From this business time on.
    pub from: Option<String>,
    /// Before this business time.
    pub until: Option<String>,
    /// Only these entities, each as its type and its id.
    pub entities: Vec<(String, String)>,
    /// Only these traces.
    pub traces: Vec<String>,
    /// Adds every event that shares a trace with a selected one.
    pub follow_trace: bool,
    /// Sends each retry again: where it arrived, or on the timeline right after its original.
    pub with_duplicates: bool,
    /// First sends the earlier events of the selected entities, unpaced.
    pub warm_up: bool,
    /// The order of the events.
    pub order: Order,
}

/// What a replay would send.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Summary {
    /// The version that it reads.
    pub version: Version,
    /// How many events, the warm-up included.
    pub events: u64,
    /// The lowest and highest business time, if there are events.
    pub span: Option<(BusinessTime, BusinessTime)>,
    /// How long the pace makes it take.
    pub duration: Duration,
}

/// Each part's rows start with [`EVENT_COLUMNS`].
pub struct Plan {
    pub warm_up: Option<SendableRecordBatchStream>,
    pub paced: SendableRecordBatchStream,
}

fn column(header: Header) -> Expr {
    ident(header.name())
}

impl Plan {
    pub async fn new(session: &Session, selection: &Selection) -> Result<Self> {
        let typed = session.whole_events(selection.entity_type.as_deref())?;
        let condition = conditions(session, selection, &typed)?
            .into_iter()
            .reduce(Expr::and)
            .unwrap_or(lit(true));
        let all = session.whole_events(None)?;
        let selected =
            chosen(typed, condition, &all, selection.follow_trace).map_err(from_engine)?;
        let retries = selection.with_duplicates.then(|| retries(session)).transpose()?;
        let warm_up = match selection.warm_up {
            true => Some(
                order::sorted(
                    session,
                    earlier(all, selected.clone())
                        .and_then(|events| sent(events, None))
                        .map_err(from_engine)?,
                    selection.order,
                )
                .await?,
            ),
            false => None,
        };
        Ok(Self {
            warm_up,
            paced: order::sorted(
                session,
                sent(selected, retries).map_err(from_engine)?,
                selection.order,
            )
            .await?,
        })
    }

    /// Goes through the plan without waiting.
    pub async fn summarise(self, version: Version, pace: Pace) -> Result<Summary> {
        let (mut summary, mut pacer) =
            (Summary { version, ..Summary::default() }, Pacer::new(pace)?);
        for (mut part, is_paced) in
            self.warm_up.map(|part| (part, false)).into_iter().chain([(self.paced, true)])
        {
            while let Some(rows) = part.try_next().await.map_err(from_engine)? {
                let micros = rows
                    .column(Header::BusinessTime as usize - 1)
                    .as_primitive::<TimestampMicrosecondType>()
                    .values();
                let nanos = rows
                    .column(Header::BusinessNanos as usize - 1)
                    .as_primitive::<Int32Type>()
                    .values();
                for time in micros
                    .iter()
                    .zip(nanos)
                    .map(|(micros, nanos)| BusinessTime::from_parts(*micros, *nanos as u16))
                {
                    summary.events += 1;
                    summary.span =
                        Some(summary.span.map_or((time, time), |(first, last)| {
                            (first.min(time), last.max(time))
                        }));
                    summary.duration = if is_paced { pacer.next(time) } else { summary.duration };
                }
            }
        }
        Ok(summary)
    }
}

fn conditions(session: &Session, selection: &Selection, events: &DataFrame) -> Result<Vec<Expr>> {
    let mut conditions = Vec::new();
    conditions.extend(
        selection
            .condition
            .as_deref()
            .map(|text| session.condition(text, events).map_err(|error| error.at("--where")))
            .transpose()?,
    );
    let read = |flag: &str, text: &Option<String>| {
        text.as_deref()
            .map(|text| session.zone().read(text).map_err(|error| error.at(flag)))
            .transpose()
    };
    let (from, until) = (read("--from", &selection.from)?, read("--until", &selection.until)?);
    if from.zip(until).is_some_and(|(from, until)| from >= until) {
        return Err(Error::invalid("--from must lie before --until, which is not included"));
    }
    let (time, nanos) = (|| column(Header::BusinessTime), || column(Header::BusinessNanos));
    let micros = |time: BusinessTime| {
        lit(ScalarValue::TimestampMicrosecond(
            Some(time.micros()),
            Some(session.zone().to_string().into()),
        ))
    };
    let extra = |time: BusinessTime| lit(i32::from(time.extra_nanos()));
    conditions.extend(from.map(|from| {
        time().gt_eq(micros(from)).and(time().gt(micros(from)).or(nanos().gt_eq(extra(from))))
    }));
    conditions.extend(until.map(|until| {
        time().lt_eq(micros(until)).and(time().lt(micros(until)).or(nanos().lt(extra(until))))
    }));
    if !selection.entities.is_empty() {
        let is_entity = |(entity_type, id): &(String, String)| {
            Ok(column(Header::EntityType)
                .eq(lit(session.snapshot().table(entity_type)?.0))
                .and(column(Header::EntityId).eq(lit(id))))
        };
        conditions.extend(
            selection
                .entities
                .iter()
                .map(is_entity)
                .collect::<Result<Vec<_>>>()?
                .into_iter()
                .reduce(Expr::or),
        );
        // This one lets the scan skip files.
        conditions.push(
            column(Header::EntityId)
                .in_list(selection.entities.iter().map(|(_, id)| lit(id)).collect(), false),
        );
    }
    conditions.extend((!selection.traces.is_empty()).then(|| {
        column(Header::TraceId).in_list(selection.traces.iter().map(lit).collect(), false)
    }));
    Ok(conditions)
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
    let traces = selected
        .clone()
        .select([column(Header::TraceId).alias("followed")])?
        .distinct()?
        .alias("traces")?;
    let traced = all.clone().join_on(
        traces,
        JoinType::LeftSemi,
        [column(Header::TraceId).eq(ident("followed"))],
    )?;
    selected.filter(column(Header::TraceId).is_null())?.union(traced)
}

/// For each selected entity, its events from before the first that is selected.
fn earlier(all: DataFrame, selected: DataFrame) -> EngineResult<DataFrame> {
    let entity = vec![
        column(Header::EntityType).alias("selected_type"),
        column(Header::EntityId).alias("selected_id"),
    ];
    let starts = selected
        .aggregate(entity, vec![min(column(Header::BusinessTime)).alias("start")])?
        .alias("starts")?;
    let is_earlier = [
        column(Header::EntityType).eq(ident("selected_type")),
        column(Header::EntityId).eq(ident("selected_id")),
        column(Header::BusinessTime).lt(ident("start")),
    ];
    all.join_on(starts, JoinType::LeftSemi, is_earlier)
}

/// One row for each sending of an event: the first, and each of `retries`.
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

/// The duplicates in `system.attempts`, with their runs spelled out.
fn retries(session: &Session) -> Result<DataFrame> {
    let (mut originals, mut afters) = (Vec::new(), Vec::new());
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
