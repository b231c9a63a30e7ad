//! These rules rewrite a whole plan, before and after DataFusion's own.

mod coercions;
mod dependencies;
mod domain;
mod equal_windows;
mod for_views;
mod guards;
mod joins;
mod keys;
mod order;
mod physical;
mod split_distinct;
mod subqueries;
mod ties;

use std::sync::Arc;

use chrono::{DateTime, Utc};
use datafusion::common::Result;
use datafusion::common::alias::AliasGenerator;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::Transformed;
use datafusion::execution::FunctionRegistry;
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::optimizer::{Analyzer, AnalyzerRule, Optimizer, OptimizerConfig, OptimizerRule};

pub use self::dependencies::SoundRelations;
use self::domain::Names;
pub use self::guards::lazy_value;
pub use self::order::ALL_ROWS;
pub use self::physical::physical_rules;
use self::subqueries::Uncorrelated;
pub use self::subqueries::is_any_value;

pub type Rule = Arc<dyn OptimizerRule + Send + Sync>;

/// DataFusion's rules are repeated at most so many times.
const PASSES: usize = 3;

/// An analysis is a rewrite that every plan needs, whether it is optimised or not.
#[derive(Debug)]
struct Analysis(&'static str, fn(LogicalPlan) -> Result<LogicalPlan>);

impl AnalyzerRule for Analysis {
    fn name(&self) -> &str {
        self.0
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        self.1(plan)
    }
}

pub fn analyzer() -> Vec<Arc<dyn AnalyzerRule + Send + Sync>> {
    analyzer_with(|plan| subqueries::as_joins(plan, &Names::default(), Uncorrelated::Stay))
}

/// Returns an analyzer that leaves no subquery and no `DISTINCT ON` in a plan.
pub fn analyzer_for_views() -> Analyzer {
    Analyzer::with_rules(analyzer_with(for_views::rewrite))
}

fn analyzer_with(
    as_joins: fn(LogicalPlan) -> Result<LogicalPlan>,
) -> Vec<Arc<dyn AnalyzerRule + Send + Sync>> {
    let mut rules = Analyzer::new().rules;
    rules.insert(0, Arc::new(Analysis("comparable_keys", keys::make_comparable)));
    rules.insert(1, Arc::new(Analysis("subqueries_as_joins", as_joins)));
    rules.push(Arc::new(Analysis("keep_shown_order", order::keep_shown_order)));
    rules.push(Arc::new(Analysis("mend_coercions", coercions::mend)));
    rules
}

/// Rewrites a step's expressions, and keeps the names of its columns.
fn map_expressions(
    step: LogicalPlan,
    mut rewrite: impl FnMut(Expr) -> Result<Transformed<Expr>>,
) -> Result<Transformed<LogicalPlan>> {
    let names = NamePreserver::new(&step);
    step.map_expressions(|expr| {
        let name = names.save(&expr);
        Ok(rewrite(expr)?.update_data(|expr| name.restore(expr)))
    })
}

fn columns_of(plan: &LogicalPlan) -> Vec<Expr> {
    plan.schema().columns().into_iter().map(Expr::Column).collect()
}

/// Runs some of DataFusion's rules so that they keep a query's meaning. The session allows its
/// optimiser one pass, as the last step here must not be undone by another.
pub fn optimizer(rules: Vec<Rule>) -> Optimizer {
    let mut rules = dependencies::without_dependencies(rules);
    rules = rules.into_iter().map(split_distinct::without_split_sums).collect();
    rules = rules.into_iter().map(equal_windows::unless_equal_windows).collect();
    let extraction = rules.iter().position(|rule| rule.name() == "extract_equijoin_predicate");
    rules.insert(extraction.unwrap_or(0), Arc::new(joins::PlainKeys));
    let hoisting = rules.iter().position(|rule| rule.name() == "common_sub_expression_eliminate");
    rules.insert(hoisting.unwrap_or(rules.len()), Arc::new(guards::SafestFirst));
    Optimizer::with_rules(vec![Arc::new(Guarded(Optimizer::with_rules(rules)))])
}

#[derive(Debug)]
struct Guarded(Optimizer);

impl OptimizerRule for Guarded {
    fn name(&self) -> &str {
        "optimize_and_guard"
    }

    fn rewrite(
        &self,
        plan: LogicalPlan,
        config: &dyn OptimizerConfig,
    ) -> Result<Transformed<LogicalPlan>> {
        let mut options = Arc::unwrap_or_clone(config.options());
        options.optimizer.max_passes = PASSES;
        let repeated = WithOptions { config, options: Arc::new(options) };
        let plan = self.0.optimize(plan, &repeated, |_, _| {})?;
        Ok(Transformed::yes(guards::evaluate_lazily(plan)?))
    }
}

/// This has a session's settings, with other options in place of the session's own.
struct WithOptions<'a> {
    config: &'a dyn OptimizerConfig,
    options: Arc<ConfigOptions>,
}

impl OptimizerConfig for WithOptions<'_> {
    fn query_execution_start_time(&self) -> Option<DateTime<Utc>> {
        self.config.query_execution_start_time()
    }

    fn alias_generator(&self) -> &Arc<AliasGenerator> {
        self.config.alias_generator()
    }

    fn options(&self) -> Arc<ConfigOptions> {
        self.options.clone()
    }

    fn function_registry(&self) -> Option<&dyn FunctionRegistry> {
        self.config.function_registry()
    }
}
