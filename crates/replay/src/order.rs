//! Puts a replay's events in order, with sorts that can spill.
//!
//! Timeline order is by business time, global sequence and position, except that no event comes
//! before its predecessor in entity order. So the events are first sorted by entity, where each
//! takes the highest timeline key among itself and its predecessors, and then sorted by that.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BinaryBuilder, RecordBatch};
use arrow::datatypes::{
    DataType, Field, Int32Type, Int64Type, Schema, SchemaRef, TimestampMicrosecondType,
};
use datafusion::catalog::streaming::StreamingTable;
use datafusion::common::ScalarValue;
use datafusion::error::Result as EngineResult;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::PartitionStream;
use datafusion::physical_plan::{ExecutionPlan, execute_stream};
use datafusion::prelude::{DataFrame, Expr, ident, lit, when};
use futures::{StreamExt, TryStreamExt};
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

pub async fn sorted(
    session: &Session,
    events: DataFrame,
    order: Order,
) -> Result<SendableRecordBatchStream> {
    let sorted = match order {
        Order::Arrival => events.sort_by(vec![ident(ARRIVED_AFTER), ident(RETRY)]),
        Order::Timeline => on_timeline(session, events).await,
    };
    sorted.map_err(from_engine)?.execute_stream().await.map_err(from_engine)
}

async fn on_timeline(session: &Session, events: DataFrame) -> EngineResult<DataFrame> {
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
    let entity_order = vec![
        column(Header::EntityId),
        column(Header::EntityType),
        unless_by_sequence(Header::BusinessTime)?,
        unless_by_sequence(Header::BusinessNanos)?,
        column(Header::ShardSequence),
        column(Header::OriginalPosition),
        ident(RETRY),
    ];
    let by_entity = events.sort_by(entity_order)?.create_physical_plan().await?;
    let fields = by_entity
        .schema()
        .fields()
        .iter()
        .cloned()
        .chain([Arc::new(Field::new(TIMELINE, DataType::Binary, false))])
        .collect::<Vec<_>>();
    let schema = Arc::new(Schema::new(fields));
    let keyed =
        StreamingTable::try_new(schema.clone(), vec![Arc::new(Keyed { by_entity, schema })])?;
    session.context().read_table(Arc::new(keyed))?.sort_by(vec![ident(TIMELINE)])
}

/// Events in entity order, each with its key on the timeline.
#[derive(Debug)]
struct Keyed {
    by_entity: Arc<dyn ExecutionPlan>,
    schema: SchemaRef,
}

impl PartitionStream for Keyed {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, context: Arc<TaskContext>) -> SendableRecordBatchStream {
        let (schema, mut highest) = (self.schema.clone(), Highest::default());
        let events =
            futures::stream::iter([execute_stream(self.by_entity.clone(), context)]).try_flatten();
        let keyed = events.map(move |rows| {
            let rows: RecordBatch = rows?;
            Ok(RecordBatch::try_new(
                schema.clone(),
                [rows.columns(), &[highest.keys(&rows)]].concat(),
            )?)
        });
        Box::pin(RecordBatchStreamAdapter::new(self.schema.clone(), keyed))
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
