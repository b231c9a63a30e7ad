//! Where DataFusion would wrap a number or misjudge a time, these make it exact.

mod arithmetic;
mod derived;
mod float_sum;
mod sum;
mod times;

use std::sync::Arc;

use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{Expr, LogicalPlan, ScalarUDF};
use datafusion::optimizer::{Analyzer, AnalyzerRule};
use reprise_model::Zone;

pub use self::derived::DerivedAggregates;
pub use self::float_sum::FloatSum;
pub use self::sum::exact_sum;

#[derive(Debug)]
enum Rewrite {
    TimeLiterals(Zone),
    CheckedArithmetic,
}

/// DataFusion's own rules, which coerce types, between ours.
pub fn analyzer_rules(zone: &Zone) -> Vec<Arc<dyn AnalyzerRule + Send + Sync>> {
    let mut rules = Analyzer::new().rules;
    rules.insert(0, Arc::new(Rewrite::TimeLiterals(zone.clone())));
    rules.push(Arc::new(Rewrite::CheckedArithmetic));
    rules
}

/// Those that the rewrites put into plans. No query can call them.
pub fn inner_functions() -> impl Iterator<Item = ScalarUDF> {
    arithmetic::functions().into_iter().chain(derived::functions())
}

impl Rewrite {
    fn apply(&self, expr: Expr, schema: &DFSchema) -> Transformed<Expr> {
        match self {
            Self::TimeLiterals(zone) => times::read_literals(expr, schema, zone),
            Self::CheckedArithmetic => arithmetic::check(expr, schema),
        }
    }
}

impl AnalyzerRule for Rewrite {
    fn name(&self) -> &str {
        match self {
            Self::TimeLiterals(_) => "time_literals",
            Self::CheckedArithmetic => "checked_arithmetic",
        }
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        let rewritten = plan.transform_up_with_subqueries(|plan| {
            let (schema, names) = (merge_schema(&plan.inputs()), NamePreserver::new(&plan));
            plan.map_expressions(|expr| {
                let name = names.save(&expr);
                Ok(expr
                    .transform_down(|expr| Ok(self.apply(expr, &schema)))?
                    .update_data(|expr| name.restore(expr)))
            })
        });
        Ok(rewritten?.data)
    }
}
