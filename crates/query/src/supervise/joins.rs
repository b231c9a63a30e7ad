//! This module lets a query be stopped in the middle of a join.
//!
//! A join that rejects most pairs, or that only asks whether a row has a match, can compare billions
//! of pairs without taking or giving a batch. It does evaluate its filter all the while, so the check
//! goes there, and a join that has no filter gets one that passes every pair.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{FieldRef, Schema};
use datafusion::common::{JoinType, Result};
use datafusion::logical_expr::ColumnarValue;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::lit;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::joins::utils::JoinFilter;
use datafusion::physical_plan::joins::{
    HashJoinExec, NestedLoopJoinExec, NestedLoopJoinExecBuilder, SortMergeJoinExec,
};

use super::Attempt;

/// Returns the operator with a check in its filter, if it is a join that needs one.
pub fn stoppable(
    plan: &Arc<dyn ExecutionPlan>,
    attempt: &Arc<Attempt>,
) -> Result<Option<Arc<dyn ExecutionPlan>>> {
    let checked = |filter: &JoinFilter| {
        let expression = Checked { inner: filter.expression().clone(), attempt: attempt.clone() };
        let columns = filter.column_indices().to_vec();
        Some(JoinFilter::new(Arc::new(expression), columns, filter.schema().clone()))
    };
    let checked_or_new = |filter: Option<&JoinFilter>, kind: &JoinType| match (filter, kind) {
        (Some(filter), _) => checked(filter),
        (None, JoinType::Inner | JoinType::Left | JoinType::Right | JoinType::Full) => None,
        (None, _) => checked(&JoinFilter::new(lit(true), Vec::new(), Arc::new(Schema::empty()))),
    };
    if let Some(join) = plan.downcast_ref::<HashJoinExec>()
        && let Some(filter) = checked_or_new(join.filter(), join.join_type())
    {
        join.builder().with_filter(Some(filter)).build_exec().map(Some)
    } else if let Some(join) = plan.downcast_ref::<NestedLoopJoinExec>()
        && let Some(filter) = checked_or_new(join.filter(), join.join_type())
    {
        let builder = NestedLoopJoinExecBuilder::from(join).with_filter(Some(filter));
        Ok(Some(Arc::new(builder.build()?)))
    } else if let Some(join) = plan.downcast_ref::<SortMergeJoinExec>()
        && let Some(filter) = join.filter()
    {
        Ok(Some(Arc::new(SortMergeJoinExec::try_new(
            join.left().clone(),
            join.right().clone(),
            join.on().to_vec(),
            checked(filter),
            join.join_type(),
            join.sort_options().to_vec(),
            join.null_equality(),
        )?)))
    } else {
        Ok(None)
    }
}

#[derive(Debug)]
struct Checked {
    inner: Arc<dyn PhysicalExpr>,
    attempt: Arc<Attempt>,
}

impl PhysicalExpr for Checked {
    fn evaluate(&self, pairs: &RecordBatch) -> Result<ColumnarValue> {
        self.attempt.check()?;
        self.inner.evaluate(pairs)
    }

    fn return_field(&self, input: &Schema) -> Result<FieldRef> {
        self.inner.return_field(input)
    }

    fn children(&self) -> Vec<&Arc<dyn PhysicalExpr>> {
        vec![&self.inner]
    }

    fn with_new_children(
        self: Arc<Self>,
        mut children: Vec<Arc<dyn PhysicalExpr>>,
    ) -> Result<Arc<dyn PhysicalExpr>> {
        Ok(Arc::new(Self { inner: children.swap_remove(0), attempt: self.attempt.clone() }))
    }

    fn fmt_sql(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.inner.fmt_sql(f)
    }
}

impl fmt::Display for Checked {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.inner, f)
    }
}

impl PartialEq for Checked {
    fn eq(&self, other: &Self) -> bool {
        self.inner.eq(&other.inner)
    }
}

impl Eq for Checked {}

impl Hash for Checked {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.inner.hash(state);
    }
}
