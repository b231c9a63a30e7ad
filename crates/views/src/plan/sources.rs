//! This module compiles the tables that a view reads: events, entity tables and other views.
//! Whatever else decides their rows, such as rules and erasures, goes into the fingerprint here.

use std::sync::Arc;

use arrow::datatypes::{DataType, Schema};
use datafusion::common::DFSchema;
use datafusion::datasource::source_as_provider;
use datafusion::logical_expr::{LogicalPlan, TableScan};
use reprise_model::definition::EntityOrder;
use reprise_model::{Result, Zone};
use reprise_query::fold::{Output, RowFold, StateColumn};
use reprise_query::from_engine;
use reprise_query::tables::misfits::{Check, Checks, Guard};
use reprise_query::tables::{self, EventsTable, FoldedTable, Point, project};
use reprise_store::{Column, Filter, Header, Scan};

use super::compiler::{Compiled, Compiler, columns_of};
use super::logical::{Logical, Upstream};
use super::origin::Origin;
use super::refusal::{READABLE, refusal};
use super::{Followed, Plan, Scope, Types};
use crate::feed;
use crate::operators::entities::Entities;
use crate::operators::source::{EventInput, StoredRows};

const BY_SEQUENCE: &str = "FOR BUSINESS_TIME AS OF on a type that is ordered by shard_sequence";

impl Compiler {
    pub fn table(&mut self, scan: &TableScan) -> Result<Compiled> {
        let table = source_as_provider(&scan.source).map_err(from_engine)?;
        if let Some(events) = table.downcast_ref::<EventsTable>() {
            self.events_table(events, scan)
        } else if let Some(folded) = table.downcast_ref::<FoldedTable>() {
            self.entity_table(folded, scan)
        } else if let Some(Upstream { logical, .. }) = table.downcast_ref() {
            self.upstream_view(logical, scan)
        } else {
            Err(refusal(&scan.table_name, READABLE))
        }
    }

    fn events_table(&mut self, table: &EventsTable, scan: &TableScan) -> Result<Compiled> {
        let entity_type = table.entity_types.first().filter(|_| table.current_only);
        if let Some(name) = entity_type {
            self.depend_on_schemas(&table.source, name)?;
        }
        self.depend_on_erasures(&table.source, &table.entity_types)?;
        let checks = table.checks(&self.checks(table.source.checks()));
        let (guard, read) = guard(&checks, &table.schema, scan)?;
        let columns = project(&table.columns, Some(&guard.projection));
        let rows = self.events(entity_type.cloned(), &table.source, &columns, read.as_arrow())?;
        self.guarded(rows, &read, &guard, scan)
    }

    fn entity_table(&mut self, table: &FoldedTable, scan: &TableScan) -> Result<Compiled> {
        let checked = table.checked(&self.checks(table.source.checks()));
        let (table, checks) = checked.map_err(from_engine)?;
        let (guard, read) = guard(&checks, &table.schema, scan)?;
        let columns = match table.output.project(Some(&guard.projection)) {
            Output::State(columns) | Output::Timeline(columns) => columns,
            Output::Happened(_) => {
                return Err(refusal(BY_SEQUENCE, "Filter on business_time instead"));
            }
            Output::Rejected(_) => return Err(refusal(&scan.table_name, READABLE)),
        };
        let (plan, input_schema) = table.fold_plan(Some(&guard.projection));
        self.depend_on(&table.definition.rules);
        self.depend_on_schemas(&table.source, &table.entity_type)?;
        self.depend_on_erasures(&table.source, std::slice::from_ref(&table.entity_type))?;
        if table.source.point.happened_by.is_some()
            && table.definition.rules.order != EntityOrder::BusinessTime
        {
            return Err(refusal(BY_SEQUENCE, "Use it when you read the table itself"));
        }
        let entity_type = Some(table.entity_type.clone());
        let input = self.events(entity_type, &table.source, &plan.inputs, &input_schema)?.node;
        let fold = RowFold::new(Arc::new(plan)).map_err(from_engine)?;
        let events = self.space()?;
        let is_per_event = self.is_under_watermark();
        let node = Box::new(Entities { input, input_schema, fold, events, is_per_event });
        let origins = columns.into_iter().map(of_state).collect();
        self.guarded(Compiled { node, origins, is_per_event: true }, &read, &guard, scan)
    }

    fn upstream_view(&mut self, logical: &Arc<Logical>, scan: &TableScan) -> Result<Compiled> {
        self.upstream.insert(logical.view.name.to_lowercase());
        if self.followed.is_some() {
            let plan = Plan::of(logical)?;
            // The readers of windows that close forget as the clocks of those windows pass.
            if !plan.origins.iter().any(|origin| matches!(origin, Origin::Final(_))) {
                return self.followed_view(logical, plan, scan);
            }
        }
        let scope = self.scopes.len();
        let input = self.view(logical)?;
        let (guard, read) = self.guard_of_view(logical, &self.scopes[scope], scan)?;
        let schema = logical.plan.schema();
        let columns = project(&columns_of(schema), Some(&guard.projection));
        let rows = self.project_as(input, schema, &columns, &read)?;
        self.guarded(rows, &read, &guard, scan)
    }

    fn followed_view(
        &mut self,
        logical: &Logical,
        plan: Plan,
        scan: &TableScan,
    ) -> Result<Compiled> {
        let (guard, read) = self.guard_of_view(logical, &plan.scopes[0], scan)?;
        let followed = self.followed.get_or_insert_default();
        let node = StoredRows {
            number: followed.len(),
            types: read.fields().iter().map(|field| field.data_type().clone()).collect(),
            only_adds: plan.root.only_adds(),
        };
        let origins = project(&plan.origins, Some(&guard.projection));
        followed.push(Followed { plan, columns: guard.projection.clone() });
        self.guarded(Compiled::net(node, origins), &read, &guard, scan)
    }

    fn guard_of_view(
        &self,
        logical: &Logical,
        scope: &Scope,
        scan: &TableScan,
    ) -> Result<(Guard, DFSchema)> {
        let shown = scan.source.schema();
        let checks = source_below(&logical.plan)
            .map(|source| self.checks(source.checks()).of(|name| scope.shows(name), &shown));
        guard(&checks.unwrap_or_default(), &shown, scan)
    }

    /// In a view that skips failing rows, `misfit.` changes answers, so it holds from its version on.
    fn checks<'a>(&self, checks: Checks<'a>) -> Checks<'a> {
        match self.frame.logical.options.skips_errors {
            true => Checks { options_at: checks.version, ..checks },
            false => checks,
        }
    }

    /// Applies a guard, so that a row with a misfit fails like any row that cannot be computed.
    fn guarded(
        &mut self,
        rows: Compiled,
        read: &DFSchema,
        guard: &Guard,
        scan: &TableScan,
    ) -> Result<Compiled> {
        if guard.expressions.is_empty() {
            return Ok(rows);
        }
        self.depend_on(guard.expressions.iter().map(ToString::to_string).collect::<Vec<_>>());
        self.project_as(rows, read, &guard.expressions, &scan.projected_schema)
    }

    /// Registering a schema or declaring a type changes events that a view has already read.
    fn depend_on_schemas(&mut self, source: &tables::ScanContext, entity_type: &str) -> Result<()> {
        let definition =
            source.snapshot.table(entity_type)?.1.definition_at(source.point.moment.version);
        if definition.decoded_before.0 > 0 {
            self.depend_on(definition.decoded_before);
        }
        if !definition.rules.types.is_empty() {
            self.depend_on(&definition.rules.types);
        }
        Ok(())
    }

    fn depend_on_erasures(
        &mut self,
        source: &tables::ScanContext,
        entity_types: &[String],
    ) -> Result<()> {
        for entity_type in entity_types {
            if let Some(last) = source.snapshot.table(entity_type)?.1.erasures.last() {
                self.depend_on(last);
            }
        }
        Ok(())
    }

    fn events(
        &mut self,
        entity_type: Types,
        source: &tables::ScanContext,
        columns: &[Column],
        schema: &Schema,
    ) -> Result<Compiled> {
        let Point { moment, happened_by, is_fixed } = source.point;
        let fixed = is_fixed.then_some(self.fixed.len());
        if is_fixed || happened_by.is_some() {
            // The clause may stand in a plain view, and so not in this one's text.
            self.depend_on((is_fixed.then_some(moment), happened_by));
        }
        let scopes = self.readers.iter().chain([&self.frame.scope]);
        if is_fixed {
            let advice = "Read history.<type> at that moment";
            let name =
                entity_type.clone().ok_or_else(|| refusal("events AS OF a moment", advice))?;
            for scope in scopes {
                self.scopes[*scope].fixed_types.insert(name.clone());
            }
            let mut read: Vec<Column> = feed::KEYS.map(Column::Header).into();
            read.extend(columns.iter().filter(|it| !feed::KEYS.map(Column::Header).contains(it)));
            self.fixed.push(Scan {
                entity_type: name,
                moment,
                columns: read,
                filter: Filter { happened_by, current_only: true, ..Filter::default() },
                zone: Zone::UTC.to_string(),
            });
        } else {
            for scope in scopes {
                self.scopes[*scope].types.insert(entity_type.clone());
            }
            let nanos = happened_by.map(|_| Column::Header(Header::BusinessNanos));
            let read = self.columns.entry(entity_type.clone()).or_default();
            read.extend(columns.iter().copied().chain(nanos));
        }
        let typed = columns
            .iter()
            .copied()
            .zip(schema.fields().iter().map(|field| field.data_type().clone()));
        let typed: Vec<(Column, DataType)> = typed.collect();
        self.depend_on((
            &entity_type,
            columns,
            typed.iter().map(|(_, data_type)| data_type.to_string()).collect::<Vec<_>>(),
        ));
        let origin = |column: &Column| {
            if let Column::Header(header) = column { of_header(*header) } else { Origin::Other }
        };
        let happened_by = happened_by.filter(|_| !is_fixed);
        Ok(Compiled {
            node: Box::new(EventInput { entity_type, columns: typed, fixed, happened_by }),
            origins: columns.iter().map(origin).collect(),
            is_per_event: true,
        })
    }
}

/// Gives a scan's guard, and the columns that must be read for it.
fn guard(checks: &[Check], schema: &Schema, scan: &TableScan) -> Result<(Guard, DFSchema)> {
    let width = scan.source.schema().fields().len();
    let guard = Guard::new(checks, schema, width, scan.projection.as_ref(), &scan.filters);
    let guard = guard.map_err(from_engine)?;
    let read = Schema::new(project(schema.fields(), Some(&guard.projection)));
    Ok((guard, read.try_into().map_err(from_engine)?))
}

/// Finds the snapshot and the latest version at which a view reads its tables.
fn source_below(plan: &LogicalPlan) -> Option<tables::ScanContext> {
    let LogicalPlan::TableScan(scan) = plan else {
        let sources = plan.inputs().into_iter().filter_map(source_below);
        return sources.max_by_key(|source| source.point.moment.version);
    };
    let table = source_as_provider(&scan.source).ok()?;
    if let Some(Upstream { logical, .. }) = table.downcast_ref() {
        return source_below(&logical.plan);
    }
    let of_events = table.downcast_ref::<EventsTable>().map(|table| &table.source);
    of_events.or(table.downcast_ref::<FoldedTable>().map(|table| &table.source)).cloned()
}

fn of_header(header: Header) -> Origin {
    match header {
        Header::BusinessTime => Origin::BusinessTime,
        Header::RecordTime => Origin::RecordTime,
        _ => Origin::Other,
    }
}

fn of_state(column: StateColumn) -> Origin {
    match column {
        StateColumn::EntityId => Origin::EntityId,
        StateColumn::FirstBusinessTime => Origin::BusinessTime,
        StateColumn::Last(header) => of_header(header),
        StateColumn::ValidFrom => Origin::ValidFrom,
        StateColumn::ValidTo => Origin::ValidTo,
        _ => Origin::Other,
    }
}
