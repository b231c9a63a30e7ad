//! This module plans the tables that DataFusion would give other rows or other types than
//! PostgreSQL.

mod scope;
mod series;
mod sets;

use datafusion::error::Result as EngineResult;
use datafusion::logical_expr::LogicalPlan;
use datafusion::logical_expr::planner::{
    PlannedRelation, RelationPlanner, RelationPlannerContext, RelationPlanning,
};
use datafusion::sql::sqlparser::ast::{Query, SetExpr, TableFactor};
use reprise_model::Zone;

use super::syntax::{derived, marked_relation, query_of, take_body};

#[derive(Debug)]
pub struct Planner {
    pub zone: Zone,
}

/// This is DataFusion's planner, at the place in a query where a table stands.
struct Context<'a> {
    planner: &'a mut dyn RelationPlannerContext,
    zone: &'a Zone,
}

impl Context<'_> {
    fn plan(&mut self, query: Query) -> EngineResult<LogicalPlan> {
        self.planner.plan(derived(query, None))
    }

    fn plan_marked(&mut self, marked: &mut Query) -> EngineResult<LogicalPlan> {
        match take_body(&mut marked.body) {
            SetExpr::Select(select) => {
                self.select(*select, marked.order_by.take(), marked.limit_clause.take())
            }
            SetExpr::Values(values) => self.values(values),
            SetExpr::Query(first_term) => self.first_term(*first_term),
            other => self.set_operation(other),
        }
    }

    fn plan_operand(&mut self, operand: SetExpr) -> EngineResult<LogicalPlan> {
        self.plan(query_of(operand))
    }
}

impl RelationPlanner for Planner {
    fn plan_relation(
        &self,
        mut relation: TableFactor,
        planner: &mut dyn RelationPlannerContext,
    ) -> EngineResult<RelationPlanning> {
        let mut context = Context { planner, zone: &self.zone };
        let planned = match marked_relation(&mut relation) {
            Some(marked) => Some(PlannedRelation::new(context.plan_marked(marked)?, None)),
            None => context.series(&relation)?,
        };
        Ok(match planned {
            Some(planned) => RelationPlanning::Planned(Box::new(planned)),
            None => RelationPlanning::Original(Box::new(relation)),
        })
    }
}
