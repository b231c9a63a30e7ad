//! Entries of a sorted map as a table, a batch at a time.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::compute::cast;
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
use reprise_model::{Error, Result};
use reprise_query::to_engine;

use crate::bytes::Reader;
use crate::piles::Piles;
use crate::results::{ROWS, Results};
use crate::state::{Key, SortedMap, Space, Spine};

const BATCH_ROWS: usize = 8192;

/// Gives each key as often as its count says, or once if it has none.
#[derive(Clone)]
pub struct Listing {
    map: SortedMap,
    /// It stands in for the map if the space is that of rows.
    rows: Spine,
    space: Space,
    end: i64,
    last: Key,
    times_given: usize,
    /// They come first.
    piles: Piles,
}

impl Listing {
    pub fn new(map: &SortedMap, space: Space, buckets: Range<i64>) -> Self {
        Self {
            map: map.clone(),
            rows: Spine::default(),
            space,
            end: buckets.end,
            last: space.key(buckets.start, &[]),
            times_given: 0,
            piles: Piles::default(),
        }
    }

    pub fn all(map: &SortedMap, space: Space) -> Self {
        Self::new(map, space, i64::MIN..i64::MAX)
    }

    /// A view's rows, in no order.
    pub fn of_rows(results: &Results) -> Self {
        Self {
            piles: Piles::of(results),
            rows: results.rows.clone(),
            ..Self::all(&results.current, ROWS)
        }
    }
}

impl Iterator for Listing {
    type Item = Result<Vec<Key>>;

    fn next(&mut self) -> Option<Self::Item> {
        let (from, mut keys) = (self.last.clone(), Vec::new());
        while keys.len() < BATCH_ROWS
            && let Some(pile) = self.piles.next(&self.map, &self.rows).transpose()
        {
            match pile {
                Ok(rows) => keys.extend(rows),
                Err(error) => return Some(Err(error)),
            }
        }
        if !keys.is_empty() {
            return Some(Ok(keys));
        }
        let mut give = |key: &[u8], count: u64| {
            let given = if key == &from[..] { self.times_given } else { 0 };
            let count = (count as usize - given).min(BATCH_ROWS - keys.len());
            keys.extend(std::iter::repeat_n(Key(key.to_vec()), count));
            key.clone_into(&mut self.last.0);
            self.times_given = given + count;
            keys.len() < BATCH_ROWS
        };
        let scanned = match self.space {
            ROWS => self.rows.probe().all(&from, |key, count| Ok(give(key, count.max(0) as u64))),
            space => self.map.scan(space, &from, self.end, |key, count| {
                give(key, Reader(count).number().unsigned_abs().max(1))
            }),
        };
        scanned.map(|()| Some(keys).filter(|keys| !keys.is_empty())).transpose()
    }
}

type Decode = Arc<dyn Fn(&[Key]) -> Result<Vec<ArrayRef>> + Send + Sync>;

/// A table that is opened only when a query is about to run, as that may mean reading much of the log.
pub struct ListedTable {
    pub schema: SchemaRef,
    pub open: Box<dyn Fn() -> Result<Listing> + Send + Sync>,
    pub decode: Decode,
}

struct Opened {
    schema: SchemaRef,
    listing: Listing,
    decode: Decode,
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
        let listing = tokio::task::block_in_place(&self.open).map_err(to_engine)?;
        let opened =
            Arc::new(Opened { schema: self.schema(), listing, decode: self.decode.clone() });
        StreamingTable::try_new(self.schema(), vec![opened])?
            .scan(state, projection, filters, limit)
            .await
    }
}

impl PartitionStream for Opened {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let (schema, decode) = (self.schema.clone(), self.decode.clone());
        // The cast gives times the query's zone.
        let batch = move |keys: Result<Vec<Key>>| {
            let columns = decode(&keys?)?;
            let typed: Result<_, _> = columns
                .iter()
                .zip(schema.fields())
                .map(|(column, field)| cast(column, field.data_type()))
                .collect();
            typed
                .and_then(|columns| RecordBatch::try_new(schema.clone(), columns))
                .map_err(Error::bug)
        };
        let batches = self.listing.clone().map(batch).map(|batch| batch.map_err(to_engine));
        Box::pin(RecordBatchStreamAdapter::new(self.schema.clone(), futures::stream::iter(batches)))
    }
}
