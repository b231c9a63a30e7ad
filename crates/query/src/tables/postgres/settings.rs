//! `pg_settings` has a few of PostgreSQL's hundreds of rows, so it answers only for those.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::Result;
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::ExecutionPlan;
use reprise_model::Error;

use crate::tables::pushdown::one_of;
use crate::to_engine;

#[derive(Debug)]
pub struct Settings {
    pub known: Vec<&'static str>,
    pub table: Arc<dyn TableProvider>,
}

#[async_trait]
impl TableProvider for Settings {
    fn schema(&self) -> SchemaRef {
        self.table.schema()
    }

    fn table_type(&self) -> TableType {
        TableType::View
    }

    fn supports_filters_pushdown(
        &self,
        filters: &[&Expr],
    ) -> Result<Vec<TableProviderFilterPushDown>> {
        Ok(filters.iter().map(|_| TableProviderFilterPushDown::Inexact).collect())
    }

    async fn scan(
        &self,
        state: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        _: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let known = &self.known;
        let asks_for_known = |(column, names): (&str, Vec<String>)| {
            column == "name" && names.iter().all(|name| known.contains(&name.as_str()))
        };
        if !filters.iter().filter_map(one_of).any(asks_for_known) {
            return Err(to_engine(Error::invalid(format!(
                "not supported: pg_settings, except WHERE name is one of {}",
                known.join(", ")
            ))));
        }
        self.table.scan(state, projection, &[], None).await
    }
}
