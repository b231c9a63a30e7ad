//! These tables go through the fold. They show entity state, or the events that the fold accepts or
//! rejects.

use std::sync::Arc;

use arrow::datatypes::{Schema, SchemaRef};
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::Result;
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::ExecutionPlan;
use reprise_model::definition::{Definition, EntityOrder};
use reprise_store::Filter;

use super::misfits::{Check, Checks, Guard};
use super::pushdown::Pushdown;
use super::scan::ScanExec;
use super::{ScanContext, project};
use crate::error::to_engine;
use crate::fold::{FoldExec, FoldPlan, Output, StateColumn};
use crate::workers::Workers;

#[derive(Clone, Debug)]
pub struct FoldedTable {
    pub source: ScanContext,
    pub entity_type: String,
    pub definition: Arc<Definition>,
    pub output: Output,
    pub schema: SchemaRef,
}

impl FoldedTable {
    /// Returns the table with further columns that name its misfits' events, and the table's
    /// checks.
    pub fn checked(&self, checks: &Checks) -> Result<(Self, Vec<Check>)> {
        let mut checks = checks.of(|name| name == self.entity_type, &self.schema);
        let mut table = self.clone();
        if let Output::State(columns) | Output::Timeline(columns) = &mut table.output
            && !checks.is_empty()
        {
            let added: Vec<_> =
                checks.iter().map(|it| StateColumn::OverflowEvent(it.field)).collect();
            columns.extend(&added);
            let added = Output::State(added).fields(&self.definition, &self.source.zone);
            let mut fields = self.schema.fields().to_vec();
            for (check, field) in checks.iter_mut().zip(added.map_err(to_engine)?) {
                check.event_id = Some(field.name().clone());
                fields.push(field.into());
            }
            table.schema = Arc::new(Schema::new(fields));
        }
        Ok((table, checks))
    }

    /// Returns the fold for some of the columns, and the schema of its input.
    pub fn fold_plan(&self, projection: Option<&Vec<usize>>) -> (FoldPlan, SchemaRef) {
        let schema = Arc::new(Schema::new(project(self.schema.fields(), projection)));
        let output = self.output.project(projection);
        let happened_by = self.source.point.happened_by;
        let zone = self.source.zone.clone();
        let plan = FoldPlan::new(self.definition.clone(), output, happened_by, zone, schema);
        let inputs =
            plan.inputs.iter().map(|column| column.field(&self.definition, &self.source.zone));
        let inputs = Arc::new(Schema::new(inputs.collect::<Vec<_>>()));
        (plan, inputs)
    }
}

#[async_trait]
impl TableProvider for FoldedTable {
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
        // Leaving out some of an entity's events would change its state, so only whole entities are
        // filtered below the fold. In the default order, so are the events after the bound.
        let happened_by = self.source.point.happened_by;
        let filter = Filter {
            entity_ids: Pushdown::of(filters, &self.source)?.filter.entity_ids,
            happened_by: happened_by
                .filter(|_| self.definition.rules.order == EntityOrder::BusinessTime),
            current_only: true,
            ..Filter::default()
        };
        let (table, checks) = self.checked(&self.source.checks())?;
        let width = self.schema.fields().len();
        let guard = Guard::new(&checks, &table.schema, width, projection, filters)?;
        let (plan, input_schema) = table.fold_plan(Some(&guard.projection));
        let events = ScanExec::plan(
            state,
            &self.source,
            [&self.entity_type].into_iter(),
            &plan.inputs,
            &filter,
            input_schema,
        )?;
        let in_one_process = state.config().get_extension::<Workers>().is_none();
        guard.over(Arc::new(FoldExec::new(Arc::new(plan), Arc::new(events), in_one_process)), state)
    }
}
