//! DataFusion computes the functions of a whole partition, just as it does in a plain query.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch, RecordBatchOptions};
use arrow::compute::{cast, filter_record_batch, lexsort_to_indices, take_record_batch};
use arrow::datatypes::{DataType, SchemaRef};
use datafusion::error::Result;
use datafusion::physical_expr::aggregate::LoweredAggregate;
use datafusion::physical_expr::window::WindowExpr;

pub enum PartitionFunctions {
    /// Aggregates give one row, which has the first `keys` columns and then the results.
    Aggregates { schema: SchemaRef, keys: usize, calls: Vec<(LoweredAggregate, DataType)> },
    /// Window functions give the first `width` columns of each row, and then the results.
    Windows { schema: SchemaRef, width: usize, calls: Vec<(Arc<dyn WindowExpr>, DataType)> },
}

impl PartitionFunctions {
    /// Computes the functions for one partition, whose rows must be in the order of the window.
    pub fn results(&self, columns: Vec<ArrayRef>, rows: usize) -> Result<Vec<ArrayRef>> {
        let (Self::Aggregates { schema, .. } | Self::Windows { schema, .. }) = self;
        let options = RecordBatchOptions::new().with_row_count(Some(rows));
        let rows = RecordBatch::try_new_with_options(schema.clone(), columns, &options)?;
        let mut results = Vec::new();
        match self {
            Self::Aggregates { keys, calls, .. } => {
                results.extend(rows.columns()[..*keys].iter().map(|key| key.slice(0, 1)));
                for (call, data_type) in calls {
                    results.push(cast(&aggregate(call, rows.clone())?, data_type)?);
                }
            }
            Self::Windows { width, calls, .. } => {
                results.extend_from_slice(&rows.columns()[..*width]);
                for (call, data_type) in calls {
                    results.push(cast(&call.evaluate(&rows)?, data_type)?);
                }
            }
        }
        Ok(results)
    }
}

fn aggregate(call: &LoweredAggregate, mut rows: RecordBatch) -> Result<ArrayRef> {
    if let Some(filter) = &call.filter {
        let passes = filter.evaluate(&rows)?.into_array(rows.num_rows())?;
        rows = filter_record_batch(&rows, passes.as_boolean())?;
    }
    let order = call.aggregate.order_bys();
    // Rows without columns are all alike, and Arrow cannot reorder them.
    if !order.is_empty() && rows.num_columns() > 0 {
        let keys = order.iter().map(|key| key.evaluate_to_sort_column(&rows));
        let sorted = lexsort_to_indices(&keys.collect::<Result<Vec<_>>>()?, None)?;
        rows = take_record_batch(&rows, &sorted)?;
    }
    let mut accumulator = call.aggregate.create_accumulator()?;
    if rows.num_rows() > 0 {
        let keys = order.iter().map(|key| key.expr.clone());
        let inputs = call.aggregate.expressions().into_iter().chain(keys);
        let values = inputs.map(|input| input.evaluate(&rows)?.into_array(rows.num_rows()));
        accumulator.update_batch(&values.collect::<Result<Vec<_>>>()?)?;
    }
    accumulator.evaluate()?.to_array()
}
