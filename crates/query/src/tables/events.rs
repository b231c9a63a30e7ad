//! The tables `events` and `history.<type>` have one row for each event, and read it straight from
//! a scan.

use std::sync::Arc;

use arrow::datatypes::{Schema, SchemaRef};
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::Result;
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::ExecutionPlan;
use reprise_store::Column;

use super::misfits::{Check, Checks, Guard};
use super::pushdown::Pushdown;
use super::scan::ScanExec;
use super::{ScanContext, project};

#[derive(Clone, Debug)]
pub struct EventsTable {
    pub source: ScanContext,
    pub entity_types: Vec<String>,
    pub columns: Vec<Column>,
    /// If this is set, the table leaves out voids and superseded events.
    pub current_only: bool,
    pub schema: SchemaRef,
}

impl EventsTable {
    pub fn checks(&self, checks: &Checks) -> Vec<Check> {
        let has_fields = self.columns.iter().any(|column| matches!(column, Column::Overflow(_)));
        checks.of(|name| has_fields && self.entity_types.iter().any(|it| it == name), &self.schema)
    }
}

#[async_trait]
impl TableProvider for EventsTable {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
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
        let mut pushdown = Pushdown::of(filters, &self.source)?;
        pushdown.filter.current_only = self.current_only;
        pushdown.filter.happened_by = [pushdown.filter.happened_by, self.source.point.happened_by]
            .into_iter()
            .flatten()
            .min();
        let entity_types = self.entity_types.iter().filter(|name| {
            pushdown.entity_types.as_ref().is_none_or(|wanted| wanted.contains(name))
        });
        let checks = self.checks(&self.source.checks());
        let guard = Guard::new(&checks, &self.schema, self.columns.len(), projection, filters)?;
        let projection = Some(&guard.projection);
        let schema = Arc::new(Schema::new(project(self.schema.fields(), projection)));
        let columns = project(&self.columns, projection);
        let rows =
            ScanExec::plan(state, &self.source, entity_types, &columns, &pushdown.filter, schema)?;
        guard.over(Arc::new(rows), state)
    }
}
