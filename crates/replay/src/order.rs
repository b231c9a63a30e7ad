//! Puts a replay's events in order, with sorts that can spill.
//!
//! Timeline order is by business time, global sequence and position, except that no event comes
//! before its predecessor in entity order. So the events are first sorted by entity, where each
//! takes the highest timeline key among itself and its predecessors, and then sorted by that.

use std::sync::{Arc, Mutex, PoisonError};

use arrow::array::{ArrayRef, AsArray, BinaryBuilder, RecordBatch};
use arrow::datatypes::{
    DataType, Field, Int32Type, Int64Type, Schema, SchemaRef, TimestampMicrosecondType,
};
use datafusion::common::{ScalarValue, internal_datafusion_err};
use datafusion::error::Result as EngineResult;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::expressions::col;
use datafusion::physical_expr::{LexOrdering, PhysicalSortExpr};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use datafusion::prelude::{DataFrame, Expr, ident, lit, when};
use futures::StreamExt;
use reprise_model::Result;
use reprise_model::definition::EntityOrder;
use reprise_query::{Session, from_engine};
use reprise_store::Header;

use crate::Order;

/// The position after which this sending of the event arrived.
pub const ARRIVED_AFTER: &str = "_arrived_after";
/// 0 for the first sending of an event. Retries are numbered as they arrived.
pub const RETRY: &str = "_retry";
const TIMELINE: &str = "_timeline";
/// The business time, for the types whose entity order goes by it.
const ENTITY_MICROS: &str = "_entity_micros";
const ENTITY_NANOS: &str = "_entity_nanos";
/// Beyond this a sort spills to the system's temporary folder.
const SORT_BYTES: usize = 512 << 20;

pub async fn sorted(
    session: &Session,
    events: DataFrame,
    order: Order,
) -> Result<SendableRecordBatchStream> {
    let sorted = match order {
        Order::Arrival => sort(session, events, &[ARRIVED_AFTER, RETRY]).await,
        Order::Timeline => on_timeline(session, events).await,
    };
    sorted.map_err(from_engine)
}

/// One sort in one partition, with memory of its own: sorts that share a pool starve each other's
/// merges, which cannot spill.
async fn sort(
    session: &Session,
    events: DataFrame,
    keys: &[&str],
) -> EngineResult<SendableRecordBatchStream> {
    sort_stream(session, events.execute_stream().await?, keys)
}

fn sort_stream(
    session: &Session,
    events: SendableRecordBatchStream,
    keys: &[&str],
) -> EngineResult<SendableRecordBatchStream> {
    let schema = events.schema();
    let keys = keys.iter().map(|key| Ok(PhysicalSortExpr::new_default(col(key, &schema)?)));
    let keys = LexOrdering::new(keys.collect::<EngineResult<Vec<_>>>()?)
        .ok_or_else(|| internal_datafusion_err!("a sort has no key"))?;
    let input = Arc::new(Once { schema: schema.clone(), events: Mutex::new(Some(events)) });
    let input = StreamingTableExec::try_new(schema, vec![input], None, [], false, None)?;
    let runtime = RuntimeEnvBuilder::new().with_memory_limit(SORT_BYTES, 1.0).build_arc()?;
    let context = TaskContext::from(session.context()).with_runtime(runtime);
    SortExec::new(keys, Arc::new(input)).execute(0, Arc::new(context))
}

async fn on_timeline(
    session: &Session,
    events: DataFrame,
) -> EngineResult<SendableRecordBatchStream> {
    let column = |header: Header| ident(header.name());
    let tables = session.snapshot().catalog().tables.iter();
    let by_sequence = tables.filter(|(_, table)| {
        table.definition_at(session.moment().version).rules.order == EntityOrder::ShardSequence
    });
    let by_sequence: Vec<Expr> = by_sequence.map(|(name, _)| lit(name)).collect();
    let unless_by_sequence = |header: Header| match by_sequence.is_empty() {
        true => Ok(column(header)),
        false => when(
            column(Header::EntityType).in_list(by_sequence.clone(), false),
            lit(ScalarValue::Null),
        )
        .otherwise(column(header)),
    };
    let events = events
        .with_column(ENTITY_MICROS, unless_by_sequence(Header::BusinessTime)?)?
        .with_column(ENTITY_NANOS, unless_by_sequence(Header::BusinessNanos)?)?;
    let entity_order = [
        Header::EntityId.name(),
        Header::EntityType.name(),
        ENTITY_MICROS,
        ENTITY_NANOS,
        Header::ShardSequence.name(),
        Header::OriginalPosition.name(),
        RETRY,
    ];
    let by_entity = sort(session, events, &entity_order).await?;
    let mut fields = by_entity.schema().fields().to_vec();
    fields.push(Arc::new(Field::new(TIMELINE, DataType::Binary, false)));
    let (schema, mut highest) = (Arc::new(Schema::new(fields)), Highest::default());
    let keyed_schema = schema.clone();
    let keyed = by_entity.map(move |rows| {
        let rows = rows?;
        let columns = [rows.columns(), &[highest.keys(&rows)]].concat();
        Ok(RecordBatch::try_new(keyed_schema.clone(), columns)?)
    });
    sort_stream(session, Box::pin(RecordBatchStreamAdapter::new(schema, keyed)), &[TIMELINE])
}

/// A stream that has been started, as the input of a plan.
struct Once {
    schema: SchemaRef,
    events: Mutex<Option<SendableRecordBatchStream>>,
}

impl std::fmt::Debug for Once {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.schema.fmt(f)
    }
}

impl PartitionStream for Once {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let events = self.events.lock().unwrap_or_else(PoisonError::into_inner).take();
        let events = futures::stream::iter(events).flatten();
        Box::pin(RecordBatchStreamAdapter::new(self.schema.clone(), events))
    }
}

#[derive(Default)]
struct Highest {
    entity: (String, String),
    key: [i64; 4],
    rows_seen: i64,
}

impl Highest {
    fn keys(&mut self, rows: &RecordBatch) -> ArrayRef {
        let column = |header: Header| &rows[header.name()];
        let (types, ids) = (
            column(Header::EntityType).as_string::<i32>(),
            column(Header::EntityId).as_string::<i32>(),
        );
        let micros = column(Header::BusinessTime).as_primitive::<TimestampMicrosecondType>();
        let nanos = column(Header::BusinessNanos).as_primitive::<Int32Type>();
        let [sequences, positions] = [Header::GlobalSequence, Header::OriginalPosition]
            .map(|header| column(header).as_primitive::<Int64Type>());
        let mut keys = BinaryBuilder::new();
        for row in 0..rows.num_rows() {
            let own = [
                micros.value(row),
                nanos.value(row).into(),
                sequences.value(row),
                positions.value(row),
            ];
            if (types.value(row), ids.value(row)) != (&self.entity.0, &self.entity.1) {
                (self.entity, self.key) =
                    ((types.value(row).to_owned(), ids.value(row).to_owned()), own);
            }
            self.key = self.key.max(own);
            self.rows_seen += 1;
            let [a, b, c, d] = self.key;
            // With the sign bit flipped, the bytes sort as the numbers do.
            keys.append_value(
                [a, b, c, d, self.rows_seen]
                    .map(|part| (part ^ i64::MIN).to_be_bytes())
                    .as_flattened(),
            );
        }
        Arc::new(keys.finish())
    }
}
