//! This module keeps DataFusion from taking a window function for an expression that it can compute
//! ahead.
//!
//! Two calls can become equal once they are simplified, as `sum(coalesce(1, a)) OVER ()` and
//! `sum(coalesce(1, b)) OVER ()` do. DataFusion would then move the call into a projection.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNodeRecursion};
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::optimizer::{OptimizerConfig, OptimizerRule};

use super::Rule;

pub fn unless_equal_windows(rule: Rule) -> Rule {
    if rule.name() == "common_sub_expression_eliminate" {
        Arc::new(UnlessEqualWindows(rule))
    } else {
        rule
    }
}

#[derive(Debug)]
struct UnlessEqualWindows(Rule);

impl OptimizerRule for UnlessEqualWindows {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn rewrite(
        &self,
        plan: LogicalPlan,
        config: &dyn OptimizerConfig,
    ) -> Result<Transformed<LogicalPlan>> {
        let mut calls: Vec<Expr> = Vec::new();
        plan.apply_with_subqueries(|step| {
            if let LogicalPlan::Window(window) = step {
                calls.extend(window.window_expr.iter().map(|it| it.clone().unalias_nested().data));
            }
            Ok(TreeNodeRecursion::Continue)
        })?;
        if (1..calls.len()).any(|place| calls[..place].contains(&calls[place])) {
            return Ok(Transformed::no(plan));
        }
        self.0.rewrite(plan, config)
    }
}
