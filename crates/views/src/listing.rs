//! A listing reads the keys of a sorted map a batch at a time, so that a large result never lies in
//! memory whole. This module also offers such batches to queries as a table.

use std::ops::Range;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use datafusion::catalog::streaming::StreamingTable;
use datafusion::catalog::{Session, TableProvider};
use datafusion::error::Result as EngineResult;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::{Expr, TableType};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::PartitionStream;
use reprise_model::Result;
use reprise_query::to_engine;

use crate::bytes::Reader;
use crate::changes::Changes;
use crate::state::{Key, SortedMap, Space};

const BATCH_ROWS: usize = 8192;

/// An iterator that gives each key as often as its count says, or once if it has no count.
#[derive(Clone)]
pub struct Listing {
    map: SortedMap,
    space: Space,
    end: i64,
    last: Key,
    times_given: usize,
}

impl Listing {
    pub fn new(map: &SortedMap, space: Space, buckets: Range<i64>) -> Self {
        Self {
            map: map.clone(),
            space,
            end: buckets.end,
            last: space.key(buckets.start, &[]),
            times_given: 0,
        }
    }

    pub fn all(map: &SortedMap, space: Space) -> Self {
        Self::new(map, space, i64::MIN..i64::MAX)
    }
}

impl Iterator for Listing {
    type Item = Result<Vec<Key>>;

    fn next(&mut self) -> Option<Self::Item> {
        let from = self.last.clone();
        let mut keys = Vec::new();
        let scanned = self.map.scan(self.space, &from, self.end, |key, count| {
            let count = Reader(count).number().unsigned_abs().max(1) as usize;
            let given = if key == &from[..] { self.times_given } else { 0 };
            let count = (count - given).min(BATCH_ROWS - keys.len());
            keys.extend(std::iter::repeat_n(Key(key.to_vec()), count));
            key.clone_into(&mut self.last.0);
            self.times_given = given + count;
            keys.len() < BATCH_ROWS
        });
        scanned.map(|()| Some(keys).filter(|keys| !keys.is_empty())).transpose()
    }
}

/// Each call starts the batches anew, because a query's plan may run more than once.
pub type Batches = Box<dyn Fn() -> Box<dyn Iterator<Item = Result<Changes>> + Send> + Send + Sync>;

pub fn batches(
    rows: impl Iterator<Item = Result<Changes>> + Clone + Send + Sync + 'static,
) -> Batches {
    Box::new(move || Box::new(rows.clone()))
}

/// A table that is opened only when a query is about to run, as that may mean reading much of the log.
pub struct ListedTable {
    pub schema: SchemaRef,
    /// Opens the table, given the numbers of the columns that are wanted.
    pub open: Box<dyn Fn(Vec<usize>) -> Result<Batches> + Send + Sync>,
}

struct Opened {
    schema: SchemaRef,
    batches: Batches,
}

impl std::fmt::Debug for ListedTable {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.schema.fmt(f)
    }
}

impl std::fmt::Debug for Opened {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.schema.fmt(f)
    }
}

#[async_trait]
impl TableProvider for ListedTable {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::View
    }

    async fn scan(
        &self,
        state: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> EngineResult<Arc<dyn ExecutionPlan>> {
        let all = || (0..self.schema.fields().len()).collect();
        let columns = projection.cloned().unwrap_or_else(all);
        let schema = Arc::new(self.schema.project(&columns)?);
        let batches = tokio::task::block_in_place(|| (self.open)(columns)).map_err(to_engine)?;
        let opened = Arc::new(Opened { schema: schema.clone(), batches });
        StreamingTable::try_new(schema, vec![opened])?.scan(state, None, filters, limit).await
    }
}

impl PartitionStream for Opened {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        stream(&self.schema, (self.batches)())
    }
}

pub fn stream(
    schema: &SchemaRef,
    rows: impl Iterator<Item = Result<Changes>> + Send + 'static,
) -> SendableRecordBatchStream {
    let own = schema.clone();
    let batches = rows.map(move |rows| rows?.into_batch(&own)).map(|it| it.map_err(to_engine));
    Box::pin(RecordBatchStreamAdapter::new(schema.clone(), futures::stream::iter(batches)))
}
