//! This module keeps DataFusion from acting on wrong beliefs about which columns determine others.
//!
//! It takes the wrong column for a group's key once a computed column stands before it, and
//! keeps a key unique through `UNNEST`. It then drops keys of `ORDER BY` and `GROUP BY`, or a `DISTINCT`.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{FunctionalDependencies, Result};
use datafusion::logical_expr::planner::{
    PlannedRelation, RelationPlanner, RelationPlannerContext, RelationPlanning,
};
use datafusion::logical_expr::{Distinct, Expr, LogicalPlan};
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};
use datafusion::sql::sqlparser::ast::TableFactor;

use super::Rule;

const RULES_THAT_USE_DEPENDENCIES: [&str; 4] = [
    "eliminate_duplicated_expr",
    "eliminate_join",
    "optimize_projections",
    "replace_distinct_aggregate",
];

/// Returns the same rules, with a step that drops the dependencies before each rule that would use
/// them.
pub fn without_dependencies(rules: Vec<Rule>) -> Vec<Rule> {
    let mut guarded: Vec<Rule> = Vec::new();
    for rule in rules {
        if RULES_THAT_USE_DEPENDENCIES.contains(&rule.name()) {
            guarded.push(Arc::new(Forget));
        }
        guarded.push(rule);
    }
    guarded
}

fn forget(mut step: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let schema = match &mut step {
        LogicalPlan::Projection(step) => &mut step.schema,
        LogicalPlan::Aggregate(step) => &mut step.schema,
        LogicalPlan::Window(step) => &mut step.schema,
        LogicalPlan::Join(step) => &mut step.schema,
        LogicalPlan::SubqueryAlias(step) => &mut step.schema,
        LogicalPlan::Union(step) => &mut step.schema,
        LogicalPlan::Unnest(step) => &mut step.schema,
        LogicalPlan::Distinct(Distinct::On(step)) => &mut step.schema,
        _ => return Ok(Transformed::no(step)),
    };
    if schema.functional_dependencies().is_empty() {
        return Ok(Transformed::no(step));
    }
    let none = FunctionalDependencies::empty();
    *schema = Arc::new((**schema).clone().with_functional_dependencies(none)?);
    Ok(Transformed::yes(step))
}

#[derive(Debug)]
struct Forget;

impl OptimizerRule for Forget {
    fn name(&self) -> &str {
        "forget_dependencies"
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        Some(ApplyOrder::BottomUp)
    }

    fn rewrite(
        &self,
        step: LogicalPlan,
        _: &dyn OptimizerConfig,
    ) -> Result<Transformed<LogicalPlan>> {
        forget(step)
    }
}

/// DataFusion's SQL planner acts on dependencies too, so this drops the unsound ones from each
/// relation. It keeps the sound ones, by which the planner accepts more subqueries.
#[derive(Debug, Default)]
pub struct SoundRelations {
    /// Planning the relation calls this planner again, and this flag tells that call to pass it on.
    is_passing_on: AtomicBool,
}

fn is_unsound(step: &LogicalPlan) -> bool {
    let is_column = |expr: &&Expr| match expr {
        Expr::Alias(alias) => matches!(*alias.expr, Expr::Column(_)),
        other => matches!(other, Expr::Column(_)),
    };
    match step {
        LogicalPlan::Projection(step) => {
            step.expr.iter().skip_while(is_column).any(|it| is_column(&it))
        }
        other => matches!(other, LogicalPlan::Unnest(_) | LogicalPlan::Extension(_)),
    }
}

impl RelationPlanner for SoundRelations {
    fn plan_relation(
        &self,
        relation: TableFactor,
        context: &mut dyn RelationPlannerContext,
    ) -> Result<RelationPlanning> {
        if self.is_passing_on.fetch_not(Ordering::Relaxed) {
            return Ok(RelationPlanning::Original(Box::new(relation)));
        }
        let mut plan = context.plan(relation)?;
        if !plan.schema().functional_dependencies().is_empty()
            && plan.exists(|it| Ok(is_unsound(it)))?
        {
            plan = plan.transform_up(forget)?.data;
        }
        Ok(RelationPlanning::Planned(Box::new(PlannedRelation::new(plan, None))))
    }
}
