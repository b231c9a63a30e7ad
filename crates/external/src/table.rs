//! A [`Table`] is one version of a table in any format, as the query engine reads it. Each format
//! only has to supply its columns and its [`Part`]s.

use std::fmt;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions};
use arrow::datatypes::{Fields, SchemaRef};
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::{DataFusionError, Result as EngineResult};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::{Expr, TableType};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use reprise_model::{Error, Result, Zone};

use crate::conform::{self, Origin};

pub type Batches = BoxStream<'static, Result<RecordBatch>>;

/// A share of the rows, such as one file.
pub trait Part: Send + Sync {
    /// Reads these columns by their stored names, in any order. A column that it leaves out is
    /// NULL.
    fn read(self: Arc<Self>, columns: Fields) -> Batches;
}

#[derive(Clone)]
pub struct Table {
    shown: Fields,
    /// The same columns, with the names that they and their members have in the files.
    stored: Fields,
    parts: Vec<Arc<dyn Part>>,
    place: String,
}

impl Table {
    pub(crate) fn new(shown: Fields, stored: Fields, parts: Vec<Arc<dyn Part>>) -> Self {
        Self { shown, stored, parts, place: String::new() }
    }

    pub(crate) fn finish(self, place: &str, zone: &Zone) -> Self {
        let shown = conform::plain(&self.shown, &zone.to_string());
        Self { shown, place: place.to_owned(), ..self }
    }

    pub fn fields(&self) -> &Fields {
        &self.shown
    }

    /// Offers the table to queries. `schema` must have [`Self::fields`], perhaps under other names.
    pub fn into_provider(self, schema: SchemaRef) -> Arc<dyn TableProvider> {
        Arc::new(Reading { schema, table: self })
    }
}

/// Some of a table's parts and columns, or all.
#[derive(Clone)]
struct Reading {
    schema: SchemaRef,
    table: Table,
}

impl fmt::Debug for Reading {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.table.place)
    }
}

#[async_trait]
impl TableProvider for Reading {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    async fn scan(
        &self,
        state: &dyn Session,
        projection: Option<&Vec<usize>>,
        _: &[Expr],
        limit: Option<usize>,
    ) -> EngineResult<Arc<dyn ExecutionPlan>> {
        let Table { shown, stored, parts, place } = &self.table;
        let kept = projection.cloned().unwrap_or_else(|| (0..stored.len()).collect());
        let schema = Arc::new(self.schema.project(&kept)?);
        let count = state.config().target_partitions().min(parts.len()).max(1);
        let share = |first: usize| {
            let table = Table {
                shown: kept.iter().map(|index| shown[*index].clone()).collect(),
                stored: kept.iter().map(|index| stored[*index].clone()).collect(),
                parts: parts.iter().skip(first).step_by(count).cloned().collect(),
                place: place.clone(),
            };
            Arc::new(Self { schema: schema.clone(), table }) as Arc<dyn PartitionStream>
        };
        let shares = (0..count).map(share).collect();
        Ok(Arc::new(StreamingTableExec::try_new(schema, shares, None, [], false, limit)?))
    }
}

impl Reading {
    fn conformed(&self, rows: &RecordBatch) -> Result<RecordBatch> {
        let fields = self.table.stored.iter().zip(&self.table.shown);
        let columns = fields.map(|(stored, shown)| Origin::by_name(stored).column(rows, shown));
        batch(self.schema.clone(), columns.collect::<Result<_>>()?, rows.num_rows())
    }
}

/// Makes a batch that knows its length also without columns, as when a query only counts rows.
pub fn batch(schema: SchemaRef, columns: Vec<ArrayRef>, length: usize) -> Result<RecordBatch> {
    let options = RecordBatchOptions::new().with_row_count(Some(length));
    RecordBatch::try_new_with_options(schema, columns, &options).map_err(Error::bug)
}

impl PartitionStream for Reading {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let Table { parts, stored, place, .. } = self.table.clone();
        let reading = self.clone();
        let batches = futures::stream::iter(0..parts.len())
            .flat_map(move |index| parts[index].clone().read(stored.clone()))
            .map(move |rows| reading.conformed(&rows?))
            .map_err(move |error| DataFusionError::External(Box::new(error.at(&place))));
        Box::pin(RecordBatchStreamAdapter::new(self.schema.clone(), batches))
    }
}
