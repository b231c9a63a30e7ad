//! A plain view is read by planning its query anew, for the point at which it is read.

use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::catalog::view::ViewTable;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder};
use futures::FutureExt;
use futures::future::BoxFuture;
use reprise_model::definition::View;
use reprise_model::names::quote;
use reprise_model::{Error, KnownAt, Result, limits};

use super::{Planned, Session};
use crate::sql::tokens;
use crate::tables::{Point, Tables};
use crate::{Query, from_engine};

/// Plans a plain view as a table. The point bounds each of the query's tables that has no clause of
/// its own.
pub fn table(
    mut tables: Tables,
    view: Arc<View>,
    point: Point,
) -> BoxFuture<'static, Result<Arc<dyn TableProvider>>> {
    async move {
        tables.depth += 1;
        if tables.depth > limits::VIEW_DEPTH {
            return Err(Error::invalid(format!(
                "a view would read itself, or more than {} would lie on top of each other",
                limits::VIEW_DEPTH
            )));
        }
        tables.note_plain_view(&view.name);
        let is_outermost = tables.depth == 1;
        let named = |error: Error| match is_outermost {
            true => error.at(format!("view {}", quote(&view.name))),
            false => error,
        };
        plan(tables, &view, point).await.map_err(named)
    }
    .boxed()
}

async fn plan(tables: Tables, view: &View, point: Point) -> Result<Arc<dyn TableProvider>> {
    let known_at = match point.moment.recorded_by {
        Some(time) => Some(KnownAt::Time(time)),
        None if point.moment == tables.snapshot.present() => None,
        None => Some(KnownAt::Version(point.moment.version)),
    };
    let session = Session::over(Arc::new(tables), point, known_at)?;
    let Planned { plan, columns } = match session.tables.is_for_view() {
        true => session.plan_view(&view.query)?,
        false => session.plan_query(Query(tokens::tokenize(&view.query)?)).await?,
    };
    check_size(&plan)?;
    check_names(&columns)?;
    let spellings = columns.iter().map(|name| (name.to_lowercase(), name.clone()));
    session.tables.note_spellings(spellings);
    let named = plan.schema().columns().into_iter().zip(&columns);
    let named = named.map(|(column, name)| Expr::Column(column).alias(name.to_lowercase()));
    let plan = LogicalPlanBuilder::from(plan).project(named).and_then(LogicalPlanBuilder::build);
    Ok(Arc::new(ViewTable::new(plan.map_err(from_engine)?, None)))
}

/// Views that each read the one before twice would double the plan at every level.
fn check_size(plan: &LogicalPlan) -> Result<()> {
    let mut steps = 0;
    let counted = plan.apply_with_subqueries(|_| {
        steps += 1;
        Ok(if steps > limits::VIEW_STEPS {
            TreeNodeRecursion::Stop
        } else {
            TreeNodeRecursion::Continue
        })
    });
    if counted.map_err(from_engine)? == TreeNodeRecursion::Stop {
        return Err(Error::too_large(format!(
            "its plan, with the views that it reads, has more than {} steps",
            limits::VIEW_STEPS
        )));
    }
    Ok(())
}

/// A view's columns need names that differ in more than their letter case.
pub fn check_names(columns: &[String]) -> Result<()> {
    let names: Vec<String> = columns.iter().map(|name| name.to_lowercase()).collect();
    match (0..names.len()).find(|index| names[..*index].contains(&names[*index])) {
        Some(index) => Err(Error::invalid(format!(
            "two columns are named {}. Rename one with AS",
            quote(&columns[index])
        ))),
        None => Ok(()),
    }
}
