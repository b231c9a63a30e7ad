//! The tables that a view reads.

use std::sync::Arc;

use arrow::datatypes::{DataType, Schema};
use datafusion::datasource::source_as_provider;
use datafusion::logical_expr::TableScan;
use reprise_model::Result;
use reprise_query::fold::{Output, RowFold, StateColumn};
use reprise_query::from_engine;
use reprise_query::tables::{EventsTable, FoldedTable, project};
use reprise_store::{Column, Header};

use super::Types;
use super::compiler::{Compiled, Compiler, columns_of, refusal};
use super::logical::Upstream;
use super::origin::Origin;
use crate::operators::entities::Entities;
use crate::operators::source::Source;

pub const READABLE: &str = "A view reads events, history.<type>, entity tables and other views";

impl Compiler {
    pub fn table(&mut self, scan: &TableScan) -> Result<Compiled> {
        let (table, projection) =
            (source_as_provider(&scan.source).map_err(from_engine)?, scan.projection.as_ref());
        if let Some(events) = table.downcast_ref::<EventsTable>() {
            let entity_type = events.entity_types.first().filter(|_| events.current_only);
            entity_type
                .into_iter()
                .try_for_each(|name| self.depend_on_schemas(&events.source, name))?;
            self.depend_on_erasures(&events.source, &events.entity_types)?;
            Ok(self.events(
                entity_type.cloned(),
                &project(&events.columns, projection),
                scan.projected_schema.as_arrow(),
            ))
        } else if let Some(folded) = table.downcast_ref::<FoldedTable>()
            && let Output::State(columns) | Output::Timeline(columns) =
                folded.output.project(projection)
        {
            let (plan, input_schema) = folded.fold_plan(projection);
            self.depend_on(&folded.definition.rules);
            self.depend_on_schemas(&folded.source, &folded.entity_type)?;
            self.depend_on_erasures(&folded.source, std::slice::from_ref(&folded.entity_type))?;
            let input =
                self.events(Some(folded.entity_type.clone()), &plan.inputs, &input_schema).node;
            let fold = RowFold::new(Arc::new(plan)).map_err(from_engine)?;
            let node = Box::new(Entities { input, input_schema, fold, events: self.space()? });
            Ok(Compiled {
                node,
                origins: columns.into_iter().map(of_state).collect(),
                is_per_event: true,
            })
        } else if let Some(Upstream { logical, .. }) = table.downcast_ref() {
            self.upstream.insert(logical.view.name.to_lowercase());
            let (input, schema) = (self.view(logical)?, logical.plan.schema());
            self.project_as(
                input,
                schema,
                &project(&columns_of(schema), projection),
                &scan.projected_schema,
            )
        } else {
            Err(refusal(&scan.table_name, READABLE))
        }
    }

    /// Registering a type gives fields to events that a view has already read.
    fn depend_on_schemas(
        &mut self,
        source: &reprise_query::tables::Source,
        entity_type: &str,
    ) -> Result<()> {
        let definition =
            source.snapshot.table(entity_type)?.1.definition_at(source.point.moment.version);
        if definition.decoded_before.0 > 0 {
            self.depend_on(definition.decoded_before);
        }
        Ok(())
    }

    fn depend_on_erasures(
        &mut self,
        source: &reprise_query::tables::Source,
        entity_types: &[String],
    ) -> Result<()> {
        for entity_type in entity_types {
            if let Some(last) = source.snapshot.table(entity_type)?.1.erasures.last() {
                self.depend_on(last);
            }
        }
        Ok(())
    }

    fn events(&mut self, entity_type: Types, columns: &[Column], schema: &Schema) -> Compiled {
        for scope in self.readers.iter().chain([&self.frame.scope]) {
            self.scopes[*scope].types.insert(entity_type.clone());
        }
        self.columns.entry(entity_type.clone()).or_default().extend(columns);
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
        Compiled {
            node: Box::new(Source { entity_type, columns: typed }),
            origins: columns.iter().map(origin).collect(),
            is_per_event: true,
        }
    }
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
