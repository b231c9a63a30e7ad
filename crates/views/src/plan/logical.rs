//! DataFusion plans a view's query. This module lets it rewrite the plan only in ways that the
//! operators can follow.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::datatypes::{Field, SchemaRef};
use async_trait::async_trait;
use datafusion::catalog::TableProvider;
use datafusion::common::internal_err;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::error::Result as EngineResult;
use datafusion::execution::SessionState;
use datafusion::logical_expr::execution_props::ExecutionProps;
use datafusion::logical_expr::{Expr, LogicalPlan, TableType, Volatility};
use datafusion::optimizer as rules;
use datafusion::physical_plan::ExecutionPlan;
use parking_lot::Mutex;
use reprise_model::definition::View;
use reprise_model::names::quote;
use reprise_model::{Error, Result, Version, limits};
use reprise_query::tables::{Point, Tables, ViewFunction, ViewProvider};
use reprise_query::window::WindowCall;
use reprise_query::{Planned, Session, dialect, from_engine, pattern, to_engine};
use reprise_store::Snapshot;

use super::in_zone;
use super::refusal::{READABLE, refusal, too_deep};
use super::window_node::WindowNode;
use crate::options::Options;

pub struct Logical {
    pub view: Arc<View>,
    pub options: Options,
    pub plan: LogicalPlan,
    pub properties: ExecutionProps,
    /// The version whose definitions the plan follows.
    pub version: Version,
    pub snapshot: Snapshot,
    columns: Vec<String>,
}

impl Logical {
    fn new(session: &Session, view: Arc<View>, planned: Planned) -> Result<Self> {
        let state = session.context().state();
        Ok(Self {
            options: Options::read(&view.options)?,
            view,
            plan: optimize(planned.plan, &state).map_err(from_engine)?,
            properties: state.execution_props().clone(),
            version: session.moment().version,
            snapshot: session.snapshot().clone(),
            columns: planned.columns,
        })
    }

    pub fn of_query(session: &Session, plan: LogicalPlan) -> Result<Self> {
        let options = [("timezone".to_owned(), session.zone().to_string())].into();
        let view = View { name: String::new(), query: String::new(), options, is_plain: false };
        let columns = plan.schema().field_names();
        Self::new(session, Arc::new(view), Planned { plan, columns })
    }

    /// Whether a join holds back a row without a partner until none can come. Beside a window,
    /// `emit = 'on_close'` is about the window, and joins hold nothing back from it.
    pub fn has_time_outs(&self) -> bool {
        let has_window = self.plan.exists(|step| Ok(WindowNode::of(step).is_some()));
        self.options.emits_on_close && !has_window.unwrap_or(true)
    }

    pub fn fields(&self) -> impl Iterator<Item = Field> {
        let fields = self.columns.iter().zip(self.plan.schema().fields());
        fields.map(|(name, field)| Field::new(name, field.data_type().clone(), true))
    }
}

#[derive(Clone)]
pub struct Planner {
    snapshot: Snapshot,
    version: Version,
    pending: Option<Arc<View>>,
    /// The views that are being planned, each for the one before.
    path: Vec<String>,
    planned: Arc<Mutex<HashMap<String, Arc<Logical>>>>,
}

impl Planner {
    pub fn new(snapshot: &Snapshot, version: Version, pending: Option<&Arc<View>>) -> Self {
        Self {
            snapshot: snapshot.clone(),
            version,
            pending: pending.cloned(),
            path: Vec::new(),
            planned: Arc::default(),
        }
    }

    pub fn plan(&self, view: &Arc<View>) -> Result<Arc<Logical>> {
        let name = view.name.to_lowercase();
        if self.path.contains(&name) {
            return Err(Error::invalid(format!(
                "it would read itself: {} reads {name}",
                self.path.join(" reads ")
            )));
        }
        if let Some(logical) = self.planned.lock().get(&name) {
            return Ok(logical.clone());
        }
        let options = Options::read(&view.options)?;
        let inner = Arc::new(Self {
            path: [&self.path[..], std::slice::from_ref(&name)].concat(),
            ..self.clone()
        });
        let session = Session::new(
            self.snapshot.clone(),
            Some(options.zone.clone()),
            None,
            Some(&self.version.to_string()),
            inner,
        )?;
        let planned = session.plan_view(&view.query)?;
        reprise_query::check_names(&planned.columns)?;
        let logical = Arc::new(Logical::new(&session, view.clone(), planned)?);
        self.planned.lock().insert(name, logical.clone());
        Ok(logical)
    }
}

fn optimize(plan: LogicalPlan, state: &SessionState) -> EngineResult<LogicalPlan> {
    // Simplifying would turn now() into a constant, and hide where a table function's plan came from.
    plan.apply_with_subqueries(|step| match step {
        LogicalPlan::SubqueryAlias(call) if call.alias.table().ends_with("()") => {
            Err(to_engine(refusal(&call.alias, READABLE)))
        }

        _ => step.apply_expressions(|expr| expr.apply(check_expression)),
    })?;
    let plan =
        dialect::analyzer_for_views().execute_and_check(plan, state.config_options(), |_, _| {})?;
    let optimizer = dialect::optimizer(vec![
        Arc::new(rules::optimize_unions::OptimizeUnions::new()),
        Arc::new(rules::simplify_expressions::SimplifyExpressions::new()),
        Arc::new(rules::replace_distinct_aggregate::ReplaceDistinctWithAggregate::new()),
        Arc::new(rules::extract_equijoin_predicate::ExtractEquijoinPredicate::new()),
        Arc::new(rules::eliminate_duplicated_expr::EliminateDuplicatedExpr::new()),
        Arc::new(rules::eliminate_cross_join::EliminateCrossJoin::new()),
        Arc::new(rules::push_down_limit::PushDownLimit::new()),
        Arc::new(rules::push_down_filter::PushDownFilter::new()),
        Arc::new(rules::optimize_projections::OptimizeProjections::new()),
    ]);
    optimizer.optimize(plan, state, |_, _| {})
}

fn check_expression(expr: &Expr) -> EngineResult<TreeNodeRecursion> {
    match expr {
        Expr::ScalarFunction(call) if call.name() == pattern::REFERENCE => {
            Ok(TreeNodeRecursion::Continue)
        }
        Expr::ScalarFunction(call) if call.func.signature().volatility != Volatility::Immutable => {
            Err(to_engine(refusal(
                format!("{}()", call.name()),
                "Its value is not a function of the log. Use it when you read the view",
            )))
        }
        _ => Ok(TreeNodeRecursion::Continue),
    }
}

impl ViewProvider for Planner {
    fn view(&self, tables: &Tables, name: &str, point: Point) -> Result<Arc<dyn TableProvider>> {
        if point.is_fixed || point.happened_by.is_some() {
            return Err(refusal(format!("AS OF on the view {}", quote(name)), "Put it on tables"));
        }
        if self.path.len() >= limits::VIEW_DEPTH {
            return Err(too_deep());
        }
        let pending = self
            .pending
            .clone()
            .filter(|pending| pending.name.to_lowercase() == name.to_lowercase());
        let view = pending.or_else(|| Some(self.snapshot.catalog().view_at(name, self.version)?.1));
        let logical = self.plan(&view.ok_or_else(|| Error::bug("the view is gone"))?)?;
        let schema = tables.schema(logical.fields().map(|field| in_zone(field, &tables.zone)));
        Ok(Arc::new(Upstream { logical, schema }))
    }

    fn call(
        &self,
        function: ViewFunction,
        _: &Tables,
        _: Point,
        _: &[String],
    ) -> Result<Arc<dyn TableProvider>> {
        Err(refusal(function.name(), READABLE))
    }

    fn window(&self, call: WindowCall) -> EngineResult<LogicalPlan> {
        WindowNode::plan(call)
    }
}

/// Stands for a view that another one reads.
pub struct Upstream {
    pub logical: Arc<Logical>,
    schema: SchemaRef,
}

impl std::fmt::Debug for Upstream {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.logical.view.name)
    }
}

#[async_trait]
impl TableProvider for Upstream {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::View
    }

    async fn scan(
        &self,
        _: &dyn datafusion::catalog::Session,
        _: Option<&Vec<usize>>,
        _: &[Expr],
        _: Option<usize>,
    ) -> EngineResult<Arc<dyn ExecutionPlan>> {
        internal_err!("a view's query runs on its own operators")
    }
}
