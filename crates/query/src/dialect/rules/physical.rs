//! This module holds back some of DataFusion's rules for physical plans where they are wrong.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::CaseExpr;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_optimizer::filter_pushdown::FilterPushdown;
use datafusion::physical_optimizer::optimizer::PhysicalOptimizer;
use datafusion::physical_optimizer::projection_pushdown::ProjectionPushdown;
use datafusion::physical_optimizer::sanity_checker::SanityCheckPlan;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::joins::NestedLoopJoinExec;
use datafusion::physical_plan::projection::remove_unnecessary_projections;
use datafusion::physical_plan::sorts::sort::SortExec;

type Rule = Arc<dyn PhysicalOptimizerRule + Send + Sync>;
type Plan = Arc<dyn ExecutionPlan>;
type Guard = fn(&Rule, Plan, &ConfigOptions) -> Result<Plan>;

pub fn physical_rules() -> Vec<Rule> {
    let guarded = |rule: Rule| -> Rule {
        let guard: Guard = match rule.name() {
            name if name == ProjectionPushdown::new().name() => push_projections,
            name if name.starts_with(FilterPushdown::new().name()) => push_filters,
            name if name == SanityCheckPlan::new().name() => check_plan,
            _ => return rule,
        };
        Arc::new(Guarded { rule, guard })
    };
    PhysicalOptimizer::new().rules.into_iter().map(guarded).collect()
}

#[derive(Debug)]
struct Guarded {
    rule: Rule,
    guard: Guard,
}

impl PhysicalOptimizerRule for Guarded {
    fn name(&self) -> &str {
        self.rule.name()
    }

    fn schema_check(&self) -> bool {
        self.rule.schema_check()
    }

    fn optimize(&self, plan: Plan, options: &ConfigOptions) -> Result<Plan> {
        (self.guard)(&self.rule, plan, options)
    }
}

/// DataFusion computes the parts of a join's condition that read one side for all of that side's
/// rows, even if they stand inside a `CASE`.
fn push_projections(rule: &Rule, plan: Plan, options: &ConfigOptions) -> Result<Plan> {
    let is_guard = |part: &Arc<dyn PhysicalExpr>| Ok(part.is::<CaseExpr>());
    let has_guard = plan.exists(|step| {
        let condition = step.downcast_ref::<NestedLoopJoinExec>().and_then(|join| join.filter());
        condition.map_or(Ok(false), |condition| condition.expression().exists(is_guard))
    })?;
    if has_guard {
        return Ok(plan.transform_down(remove_unnecessary_projections)?.data);
    }
    rule.optimize(plan, options)
}

/// DataFusion finds a filter's columns by their names as it moves the filter down, and so turns
/// `a.n / b.n` into `b.n / b.n`. It gets only those parts of a plan in which no name repeats.
fn push_filters(rule: &Rule, plan: Plan, options: &ConfigOptions) -> Result<Plan> {
    let repeats_name = |step: &Plan| {
        let schema = step.schema();
        let mut names = HashSet::new();
        Ok(!schema.fields().iter().all(|field| names.insert(field.name())))
    };
    let pushed = plan.transform_down(|part| {
        if part.exists(repeats_name)? {
            return Ok(Transformed::no(part));
        }
        Ok(Transformed::new(rule.optimize(part, options)?, true, TreeNodeRecursion::Jump))
    });
    Ok(pushed?.data)
}

/// DataFusion cannot see that rows are sorted by a key such as `length(name) > 3`, even right after
/// it has sorted them, and would reject its own plan.
fn check_plan(rule: &Rule, plan: Plan, options: &ConfigOptions) -> Result<Plan> {
    let hides_order = |step: &Plan| match step.downcast_ref::<SortExec>() {
        Some(sort) => {
            let known = step.properties().equivalence_properties();
            Ok(!known.ordering_satisfy(sort.expr().clone())?)
        }
        None => Ok(false),
    };
    match rule.optimize(plan.clone(), options) {
        Err(_) if plan.exists(hides_order)? => Ok(plan),
        checked => checked,
    }
}
