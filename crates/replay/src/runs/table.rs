//! SQL sees the rows of a run as the table `runs.<name>`, and the list of runs as `system.runs`. A
//! run's rows are streamed from its file.

use std::sync::Arc;

use arrow::array::{ArrayRef, Float64Array, RecordBatch, StringArray, TimestampMicrosecondArray};
use arrow::datatypes::SchemaRef;
use datafusion::catalog::TableProvider;
use datafusion::catalog::streaming::StreamingTable;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::PartitionStream;
use reprise_model::{Error, Result, Zone};
use reprise_query::tables::{RunProvider, in_memory};
use reprise_query::{from_engine, to_engine};
use reprise_store::column_of::{longs, texts};

use super::{Outcome, Row, Runs, Status};
use crate::message::Content;

const BATCH_ROWS: usize = 4096;
const BATCH_BYTES: usize = 8 << 20;

impl RunProvider for Runs {
    fn run(&self, name: &str, zone: &Zone) -> Result<Arc<dyn TableProvider>> {
        self.find(name)?;
        let schema = batch(&[], zone)?.schema();
        let rows = Rows {
            runs: self.clone(),
            name: name.to_owned(),
            zone: zone.clone(),
            schema: schema.clone(),
        };
        Ok(Arc::new(StreamingTable::try_new(schema, vec![Arc::new(rows)]).map_err(from_engine)?))
    }

    fn listing(&self, zone: &Zone) -> Result<Arc<dyn TableProvider>> {
        let runs: Vec<(Status, i64)> =
            self.all()?.iter().map(|(run, folder)| (folder.status(run), run.start_time)).collect();
        let count = |value: fn(&Status) -> u64| longs(&runs, |(run, _)| Some(value(run) as i64));
        let text = |value: fn(&Status) -> &Option<String>| {
            texts(&runs, |(run, _)| value(run).as_deref().unwrap_or_default())
        };
        let columns = [
            ("name", text(|run| &run.name)),
            ("state", words(runs.iter().map(|(run, _)| run.state))),
            ("target", texts(&runs, |(run, _)| &run.target)),
            ("start_time", times(runs.iter().map(|(_, time)| Some(*time)), zone)),
            ("version", longs(&runs, |(run, _)| Some(run.version))),
            ("selected", count(|run| run.selected)),
            ("delivered", count(|run| run.delivered)),
            ("failed", count(|run| run.failed)),
            ("skipped", count(|run| run.skipped)),
            ("held_back", count(|run| run.held_back)),
            ("calls", count(|run| run.calls)),
            ("unmatched_calls", count(|run| run.unmatched_calls)),
            ("plan_hash", text(|run| &run.plan_hash)),
            ("error", text(|run| &run.error)),
        ];
        in_memory(nullable(columns)?)
    }
}

#[derive(Debug)]
struct Rows {
    runs: Runs,
    name: String,
    zone: Zone,
    schema: SchemaRef,
}

impl Rows {
    fn batches(&self) -> Result<impl Iterator<Item = Result<RecordBatch>> + Send + use<>> {
        let mut rows = self.runs.find(&self.name)?.1.rows()?;
        let zone = self.zone.clone();
        let mut next = move || {
            let mut taken = Vec::new();
            let mut bytes = 0;
            while taken.len() < BATCH_ROWS
                && bytes < BATCH_BYTES
                && let Some(row) = rows.next().transpose()?
            {
                let contents = [
                    row.request.as_deref(),
                    row.answer.as_deref(),
                    row.recorded.as_ref().map(|recorded| &recorded.answer),
                ];
                bytes += contents
                    .iter()
                    .flatten()
                    .flat_map(|content| &content.body)
                    .map(String::len)
                    .sum::<usize>();
                if row.outcome != Outcome::Uncalled {
                    taken.push(row);
                }
            }
            if taken.is_empty() {
                return Ok(None);
            }
            batch(&taken, &zone).map(Some)
        };
        Ok(std::iter::from_fn(move || next().transpose()))
    }
}

impl PartitionStream for Rows {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let (batches, failure) = self
            .batches()
            .map_or_else(|error| (None, Some(Err(error))), |batches| (Some(batches), None));
        let batches =
            batches.into_iter().flatten().chain(failure).map(|rows| rows.map_err(to_engine));
        Box::pin(RecordBatchStreamAdapter::new(self.schema.clone(), futures::stream::iter(batches)))
    }
}

pub(super) fn batch(rows: &[Row], zone: &Zone) -> Result<RecordBatch> {
    let text = |value: fn(&Row) -> Option<&String>| {
        Arc::new(rows.iter().map(value).collect::<StringArray>()) as ArrayRef
    };
    fn body(content: &Content) -> Option<&String> {
        content.body.as_ref()
    }
    nullable([
        ("sequence", longs(rows, |row| Some(row.sequence as i64))),
        ("position", longs(rows, |row| Some(row.position))),
        ("entity_type", texts(rows, |row| &row.entity_type)),
        ("entity_id", texts(rows, |row| &row.entity_id)),
        ("event_id", texts(rows, |row| &row.event_id)),
        ("trace_id", text(|row| row.trace_id.as_ref())),
        ("dependency", text(|row| row.dependency.as_ref())),
        ("outcome", words(rows.iter().map(|row| row.outcome))),
        ("attempts", longs(rows, |row| Some(row.attempts.into()))),
        ("planned_time", times(rows.iter().map(|row| row.planned_time), zone)),
        ("send_time", times(rows.iter().map(|row| row.send_time), zone)),
        ("latency_ms", Arc::new(rows.iter().map(|row| row.latency_ms).collect::<Float64Array>())),
        ("method", text(|row| row.request.as_ref()?.method.as_ref())),
        ("path", text(|row| row.request.as_ref()?.path.as_ref())),
        ("request", text(|row| body(row.request.as_ref()?))),
        ("status", longs(rows, |row| row.status.map(i64::from))),
        ("answer", text(|row| body(row.answer.as_ref()?))),
        ("recorded_status", longs(rows, |row| row.recorded.as_ref()?.status.map(i64::from))),
        ("recorded_answer", text(|row| body(&row.recorded.as_ref()?.answer))),
        ("error", text(|row| row.error.as_ref())),
    ])
}

fn nullable<const N: usize>(columns: [(&str, ArrayRef); N]) -> Result<RecordBatch> {
    RecordBatch::try_from_iter_with_nullable(columns.map(|(name, column)| (name, column, true)))
        .map_err(Error::bug)
}

/// Makes a column of an enum's variants, as they are spelled in JSON.
fn words(variants: impl Iterator<Item = impl serde::Serialize>) -> ArrayRef {
    Arc::new(
        variants
            .map(|variant| serde_json::to_value(variant).ok()?.as_str().map(str::to_owned))
            .collect::<StringArray>(),
    )
}

fn times(micros: impl Iterator<Item = Option<i64>>, zone: &Zone) -> ArrayRef {
    Arc::new(micros.collect::<TimestampMicrosecondArray>().with_timezone(zone.to_string()))
}
