//! An operator's *demand* is the memory that it needs for the rows that it is given, besides what
//! it reserves by itself.
//!
//! Operators size their batches by rows. A filter gathers 8,192 rows however wide they are, and a
//! join may repeat one wide row 8,192 times. The checkpoint before such an operator sees how wide the
//! rows are, and reserves for it.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::Schema;
use datafusion::common::Result;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::execution::memory_pool::MemoryReservation;
use datafusion::logical_expr::ColumnarValue;
use datafusion::physical_expr::expressions::{InListExpr, Literal};
use datafusion::physical_expr::scalar_subquery::ScalarSubqueryExpr;
use datafusion::physical_expr::{PhysicalExpr, ScalarFunctionExpr};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::joins::{
    CrossJoinExec, HashJoinExec, NestedLoopJoinExec, SortMergeJoinExec,
};
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::unnest::UnnestExec;
use datafusion::physical_plan::windows::{BoundedWindowAggExec, WindowAggExec};

use super::Attempt;
use super::attempt::SMALL_BYTES;
use super::exchange::Exchange;
use super::functions::is_metered;
use super::sizes::{array_bytes, batch_bytes, longest_list, scalar_bytes};
use super::window_memory::WindowMemory;

/// A row becomes values, and then a message, on its way to a client.
const COPIES_OF_A_ROW: usize = 8;

#[derive(Clone, Debug, Default)]
pub struct Demand {
    usage: Usage,
    /// The operator may repeat the literals and subqueries of its expressions for every row.
    literal_bytes: usize,
    subqueries: Vec<Arc<dyn PhysicalExpr>>,
    /// This tells whether its work grows with the batches that it is given, and not only with its
    /// own.
    follows_input: bool,
}

#[derive(Clone, Debug, Default)]
enum Usage {
    /// The operator keeps no rows, or counts them by itself.
    #[default]
    Passes,
    /// The operator gathers rows until it has a batch.
    Gathers,
    /// The operator gathers rows, and queues them for other threads.
    Exchanges(Arc<Exchange>),
    /// The operator may fill a batch with copies of one row.
    Joins,
    /// The operator makes a row for each item of the lists in these columns.
    Unnests(Vec<usize>),
    /// The operator is a window, which holds its input.
    Holds,
    /// The caller turns rows into values for a client.
    Delivers,
}

pub fn is_window(plan: &Arc<dyn ExecutionPlan>) -> bool {
    plan.is::<WindowAggExec>() || plan.is::<BoundedWindowAggExec>()
}

impl Demand {
    pub fn of_client() -> Self {
        Self { usage: Usage::Delivers, ..Self::default() }
    }

    pub fn of(plan: &Arc<dyn ExecutionPlan>) -> Result<Self> {
        let pairs_all = plan.is::<CrossJoinExec>() || plan.is::<NestedLoopJoinExec>();
        let usage = if pairs_all || plan.is::<HashJoinExec>() || plan.is::<SortMergeJoinExec>() {
            Usage::Joins
        } else if let Some(unnest) = plan.downcast_ref::<UnnestExec>() {
            let lists = unnest.list_column_indices().iter();
            Usage::Unnests(lists.map(|list| list.index_in_input_schema).collect())
        } else if plan.is::<RepartitionExec>() {
            Usage::Exchanges(Arc::new(Exchange::new()))
        } else if plan.is::<FilterExec>() {
            Usage::Gathers
        } else if is_window(plan) {
            Usage::Holds
        } else {
            Usage::Passes
        };
        let mut demand = Self { usage, follows_input: pairs_all, ..Self::default() };
        plan.apply_expressions(&mut |root| root.apply(|expr| Ok(demand.note(expr))))?;
        Ok(demand)
    }

    fn note(&mut self, expr: &Arc<dyn PhysicalExpr>) -> TreeNodeRecursion {
        if let Some(literal) = expr.downcast_ref::<Literal>() {
            self.literal_bytes += scalar_bytes(literal.value());
        } else if let Some(call) = expr.downcast_ref::<ScalarFunctionExpr>() {
            self.follows_input |= is_metered(call.fun());
        } else if expr.is::<ScalarSubqueryExpr>() {
            self.subqueries.push(expr.clone());
        } else if let Some(search) = expr.downcast_ref::<InListExpr>() {
            // The list is only searched.
            let _ = search.expr().apply(|expr| Ok(self.note(expr)));
            return TreeNodeRecursion::Jump;
        }
        TreeNodeRecursion::Continue
    }

    pub fn exchange(&self) -> Option<&Arc<Exchange>> {
        if let Usage::Exchanges(exchange) = &self.usage { Some(exchange) } else { None }
    }

    fn constant_bytes(&self) -> usize {
        let no_rows = RecordBatch::new_empty(Arc::new(Schema::empty()));
        let bytes = self.subqueries.iter().map(|subquery| match subquery.evaluate(&no_rows) {
            Ok(ColumnarValue::Scalar(value)) => scalar_bytes(&value),
            _ => 0,
        });
        self.literal_bytes + bytes.sum::<usize>()
    }
}

/// A meter reserves memory for one stream of an operator's input.
pub struct Meter {
    demand: Arc<Demand>,
    attempt: Arc<Attempt>,
    reservation: MemoryReservation,
    /// This is known only once rows come, because subqueries run first.
    constant_bytes: Option<usize>,
    /// These are the latest rows, up to a batch of them, and their bytes.
    recent: (usize, usize),
}

impl Meter {
    pub fn new(demand: &Arc<Demand>, attempt: &Arc<Attempt>) -> Self {
        Self {
            demand: demand.clone(),
            attempt: attempt.clone(),
            reservation: attempt.reservation(),
            constant_bytes: None,
            recent: (0, 0),
        }
    }

    fn constant_bytes(&mut self) -> usize {
        *self.constant_bytes.get_or_insert_with(|| self.demand.constant_bytes())
    }

    /// Waits while the operator has too many rows queued.
    pub async fn wait_for_room(&self) {
        if let Some(exchange) = self.demand.exchange() {
            exchange.wait_for_room(&self.attempt, self.recent.1 / self.recent.0.max(1)).await;
        }
    }

    /// Returns the most rows that the operator should be given at a time.
    pub fn most_rows(&mut self) -> usize {
        let for_constants = SMALL_BYTES.checked_div(self.constant_bytes()).unwrap_or(usize::MAX);
        if self.demand.follows_input && self.attempt.is_reduced {
            for_constants.clamp(1, self.attempt.batch_rows)
        } else {
            for_constants.max(1)
        }
    }

    pub fn reserve_for(&mut self, batch: &RecordBatch) -> Result<()> {
        let rows = batch.num_rows();
        let full = self.attempt.batch_rows;
        if rows == 0 {
            return Ok(());
        }
        let (bytes, spread_over) = match &self.demand.usage {
            Usage::Passes => return Ok(()),
            Usage::Holds => {
                let bytes = batch_bytes(batch) + rows * self.constant_bytes();
                return WindowMemory::current()
                    .map_or(Ok(()), |window_memory| window_memory.add_input(rows, bytes));
            }
            Usage::Delivers => (batch_bytes(batch) / rows * COPIES_OF_A_ROW, 1),
            Usage::Gathers | Usage::Exchanges(_) => {
                if let Some(exchange) = self.demand.exchange() {
                    exchange.enter(rows);
                }
                let (rows, bytes) = self.add_recent(rows, batch_bytes(batch));
                (bytes, rows)
            }
            Usage::Joins => {
                // A cross join makes its batches as long as those of its right side.
                let longest = if self.demand.follows_input { rows.max(full) } else { full };
                let (rows, bytes) = self.add_recent(rows, batch_bytes(batch));
                (bytes / rows * longest, longest)
            }
            Usage::Unnests(lists) => {
                let lists = || lists.iter().map(|index| batch.column(*index));
                let width = batch_bytes(batch)
                    .saturating_sub(lists().map(|list| array_bytes(list)).sum())
                    / rows;
                // The items of one list are never spread over several batches.
                match lists().map(|list| longest_list(list)).max().unwrap_or(0) {
                    longest if longest > full => ((width + size_of::<i64>()) * longest, 1),
                    _ => (width * full, full),
                }
            }
        };
        self.attempt.reserve(&self.reservation, bytes, spread_over)
    }

    fn add_recent(&mut self, rows: usize, bytes: usize) -> (usize, usize) {
        let rows = self.recent.0 + rows;
        let bytes = self.recent.1 + bytes;
        let kept = rows.min(self.attempt.batch_rows);
        self.recent = (kept, if kept < rows { bytes / rows * kept } else { bytes });
        self.recent
    }
}
