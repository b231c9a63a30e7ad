//! This module puts a guard on the scans of a table.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::Result;
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::ExecutionPlan;

use super::{Check, Guard};

/// Shows the columns of `schema`, with which `table` begins. Its further ones are for the checks.
pub fn guarded(
    table: Arc<dyn TableProvider>,
    schema: SchemaRef,
    checks: Vec<Check>,
) -> Arc<dyn TableProvider> {
    if checks.is_empty() { table } else { Arc::new(Guarded { table, schema, checks }) }
}

#[derive(Debug)]
struct Guarded {
    table: Arc<dyn TableProvider>,
    schema: SchemaRef,
    checks: Vec<Check>,
}

#[async_trait]
impl TableProvider for Guarded {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        self.table.table_type()
    }

    fn supports_filters_pushdown(
        &self,
        filters: &[&Expr],
    ) -> Result<Vec<TableProviderFilterPushDown>> {
        Ok(vec![TableProviderFilterPushDown::Inexact; filters.len()])
    }

    async fn scan(
        &self,
        state: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        _: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let width = self.schema.fields().len();
        let guard = Guard::new(&self.checks, &self.table.schema(), width, projection, filters)?;
        // Not every table takes conditions, and the query applies them again anyway.
        let rows = self.table.scan(state, Some(&guard.projection), &[], None).await?;
        guard.over(rows, state)
    }
}
