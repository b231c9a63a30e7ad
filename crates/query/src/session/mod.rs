//! Plans and starts one statement on one snapshot.

mod bounds;

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use arrow::array::{ArrayRef, AsArray, RecordBatch, StringArray};
use arrow::datatypes::DataType;
use chrono::{DateTime, Utc};
use datafusion::catalog::{
    CatalogProvider, MemoryCatalogProvider, MemorySchemaProvider, TableProvider,
};
use datafusion::common::ResolvedTableReference;
use datafusion::execution::context::SQLOptions;
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::execution::{
    FunctionRegistry, SendableRecordBatchStream, SessionState, SessionStateBuilder, TaskContext,
};
use datafusion::logical_expr::LogicalPlan;
use datafusion::optimizer::Optimizer;
use datafusion::physical_plan::{ExecutionPlan, execute_stream};
use datafusion::prelude::{DataFrame, Expr, SessionContext, ident, lit};
use datafusion::sql::parser::{DFParserBuilder, Statement};
use datafusion::sql::sqlparser::ast::ExprWithAlias;
use datafusion::sql::sqlparser::tokenizer::TokenWithSpan;
use futures::{FutureExt, TryStreamExt};
use reprise_model::definition::{EntityOrder, View};
use reprise_model::names::quote;
use reprise_model::{Error, KnownAt, Result, Zone};
use reprise_store::{Header, Moment, Snapshot};

use crate::dependencies::{SoundRelations, without_dependencies};
use crate::sql::time_clauses::{self, CATALOG_PREFIX, Clauses};
use crate::sql::{column_names, postgres, tokens};
use crate::tables::{self, Point, RunProvider, Tables, ViewProvider};
use crate::window::{self, WindowPlanner};
use crate::workers::{self, Workers};
use crate::{Query, exact, from_engine, json_value, to_timestamp};

const CATALOG: &str = "reprise";

/// A result on its way.
pub struct Answer {
    /// As the store or the query spells them.
    pub columns: Vec<String>,
    pub rows: SendableRecordBatchStream,
    /// Hints for the user, such as why a table is empty.
    pub notices: Vec<String>,
}

/// A query as it was read, before any rewriting.
pub struct Planned {
    pub plan: LogicalPlan,
    pub columns: Vec<String>,
}

pub struct Session {
    context: SessionContext,
    tables: Arc<Tables>,
    /// The bounds of tables that have no clause of their own.
    point: Point,
    known_at: Option<KnownAt>,
    /// What `now()` is in [`Self::frame`]. Sessions that are like each other share it.
    now: Arc<OnceLock<Option<DateTime<Utc>>>>,
    /// Its memory pool, if queries share one.
    pub runtime: Option<Arc<RuntimeEnv>>,
    pub workers: Option<Arc<Workers>>,
    /// For finding a query's columns while the values of its parameters are not known.
    pub ignores_time_clauses: bool,
}

impl Session {
    /// `at` and `known_at` bound every table.
    pub fn new(
        snapshot: Snapshot,
        zone: Option<Zone>,
        at: Option<&str>,
        known_at: Option<&str>,
        views: Arc<dyn ViewProvider>,
    ) -> Result<Self> {
        let zone = zone.map_or_else(|| snapshot.catalog().zone(), Ok)?;
        let mut state = engine_state(&zone)?;
        let tables = Arc::new(Tables::new(snapshot, zone, views));
        state
            .register_relation_planner(Arc::new(WindowPlanner(tables.clone())))
            .map_err(from_engine)?;
        // The one that is registered last is asked first.
        state
            .register_relation_planner(Arc::new(SoundRelations::default()))
            .map_err(from_engine)?;
        let known_at = known_at.map(|text| KnownAt::parse(text, &tables.zone)).transpose()?;
        let point = Point {
            moment: known_at
                .as_ref()
                .map_or(Ok(tables.snapshot.present()), |at| tables.moment(at))?,
            happened_by: at.map(|text| tables.zone.read(text)).transpose()?,
        };
        let context = SessionContext::new_with_state(state);
        tables::register_functions(&context, &tables, point);
        tables::postgres::register_functions(&context, &tables, point);
        Ok(Self {
            context,
            tables,
            point,
            known_at,
            now: Arc::default(),
            runtime: None,
            workers: None,
            ignores_time_clauses: false,
        })
    }

    pub fn with_runs(self, runs: Arc<dyn RunProvider>) -> Self {
        self.tables.runs.get_or_init(|| runs);
        self
    }

    /// A session like this one, on another snapshot, at another moment or with other views.
    pub fn like(
        &self,
        snapshot: Snapshot,
        known_at: &str,
        views: Arc<dyn ViewProvider>,
    ) -> Result<Self> {
        let mut like = Self::new(snapshot, Some(self.zone().clone()), None, Some(known_at), views)?;
        (like.runtime, like.now) = (self.runtime.clone(), self.now.clone());
        Ok(self.tables.runs.get().cloned().into_iter().fold(like, Self::with_runs))
    }

    pub fn frame(&self, plan: LogicalPlan) -> DataFrame {
        let mut state = self.context.state();
        let now = &mut state.execution_props_mut().query_execution_start_time;
        *now = *self.now.get_or_init(|| *now);
        DataFrame::new(state, plan)
    }

    pub fn views(&self) -> Arc<dyn ViewProvider> {
        self.tables.views.clone()
    }

    pub fn entities(&self, entity_type: &str) -> Result<Arc<dyn TableProvider>> {
        self.tables.entities(entity_type, self.point)
    }

    pub fn system_table(&self, name: &str) -> Result<Arc<dyn TableProvider>> {
        self.tables.find("system", name, self.point)
    }

    pub fn context(&self) -> &SessionContext {
        &self.context
    }

    pub fn snapshot(&self) -> &Snapshot {
        &self.tables.snapshot
    }

    pub fn zone(&self) -> &Zone {
        &self.tables.zone
    }

    pub fn moment(&self) -> Moment {
        self.point.moment
    }

    pub fn notices(&self) -> Vec<String> {
        self.tables.notices()
    }

    pub async fn query(&self, query: Query) -> Result<Answer> {
        let frame = self.plan(postgres::rewrite(query.0)?).await?;
        match frame.logical_plan() {
            LogicalPlan::Explain(explain) if self.workers.is_some() => {
                let query = DataFrame::new(self.context.state(), (*explain.plan).clone());
                let stages = workers::display(&*self.physical_plan(query).await?.0);
                return self.texts([("plan", stages.lines().map(str::to_owned).collect())]).await;
            }
            LogicalPlan::Explain(_) | LogicalPlan::Analyze(_) => {}
            _ => return self.answer(frame).await,
        }
        let plans = self.collect(frame).await?;
        let plans = plans.iter().flat_map(|rows| rows.column(1).as_string::<i32>()).flatten();
        self.texts([("plan", plans.flat_map(str::lines).map(str::to_owned).collect())]).await
    }

    pub async fn plan_query(&self, query: Query) -> Result<Planned> {
        let frame = self.plan(postgres::rewrite(query.0)?).await?;
        Ok(Planned { columns: self.column_names(&frame), plan: frame.into_unoptimized_plan() })
    }

    /// Plans a view's query. It reads every table at this session's bounds, so nothing has to run.
    pub fn plan_view(&self, text: &str) -> Result<Planned> {
        let tokens = tokens::tokenize(text)?;
        if self.parse(tokens.clone())?.1.iter().any(|clauses| !clauses.bounds.is_empty()) {
            return Err(Error::invalid(
                "a view cannot read a table AS OF a fixed moment. Put AS OF on the view when you read it",
            ));
        }
        let frame = self
            .plan(tokens)
            .now_or_never()
            .ok_or_else(|| Error::bug("planning had to wait"))??;
        Ok(Planned { columns: self.column_names(&frame), plan: frame.into_unoptimized_plan() })
    }

    pub async fn describe(&self, query: Query) -> Result<Answer> {
        let frame = self.plan(query.0).await?;
        let types = frame.schema().fields().iter().map(|field| type_name(field.data_type()));
        self.texts([("column_name", self.column_names(&frame)), ("data_type", types.collect())])
            .await
    }

    pub async fn show_tables(&self) -> Result<Answer> {
        self.texts([("table_name", self.tables.all_names())]).await
    }

    pub async fn show_views(&self, views: &[Arc<View>]) -> Result<Answer> {
        let options = |view: &Arc<View>| {
            let each = view.options.iter().map(|(name, value)| format!("{name} = '{value}'"));
            each.collect::<Vec<_>>().join(", ")
        };
        self.texts([
            ("name", views.iter().map(|view| view.name.clone()).collect()),
            ("options", views.iter().map(options).collect()),
            ("query", views.iter().map(|view| view.query.clone()).collect()),
        ])
        .await
    }

    /// One entity's row, if it exists at this session's bounds.
    pub async fn state(&self, entity_type: &str, entity_id: &str) -> Result<Answer> {
        let table = self.context.read_table(self.entities(entity_type)?).map_err(from_engine)?;
        self.answer(table.filter(ident("entity_id").eq(lit(entity_id))).map_err(from_engine)?).await
    }

    /// One entity's events, in entity order.
    pub async fn history(&self, entity_type: &str, entity_id: &str) -> Result<Answer> {
        let hidden: Vec<&str> =
            Header::ALL[Header::visible().len()..].iter().map(|header| header.name()).collect();
        self.answer(
            self.in_entity_order(entity_type, entity_id)?
                .drop_columns(&hidden)
                .map_err(from_engine)?,
        )
        .await
    }

    /// Like [`Self::history`], in the columns that whole events are made from.
    pub async fn events_of(&self, entity_type: &str, entity_id: &str) -> Result<Answer> {
        let columns = Header::ALL.map(Header::name);
        self.answer(
            self.in_entity_order(entity_type, entity_id)?
                .select_columns(&columns)
                .map_err(from_engine)?,
        )
        .await
    }

    fn in_entity_order(&self, entity_type: &str, entity_id: &str) -> Result<DataFrame> {
        let order = self
            .snapshot()
            .table(entity_type)?
            .1
            .definition_at(self.point.moment.version)
            .rules
            .order;
        let keys = [
            Header::BusinessTime,
            Header::BusinessNanos,
            Header::ShardSequence,
            Header::OriginalPosition,
        ];
        let keys = keys[if order == EntityOrder::BusinessTime { 0 } else { 2 }..]
            .iter()
            .map(|header| ident(header.name()));
        let events =
            self.whole_events(Some(entity_type))?.filter(ident("entity_id").eq(lit(entity_id)));
        events.and_then(|events| events.sort_by(keys.collect())).map_err(from_engine)
    }

    /// Whether an entity has an event at any time, also one that was corrected since.
    pub async fn has_entity(&self, entity_type: &str, entity_id: &str) -> Result<bool> {
        let (entity_type, _) = self.snapshot().table(entity_type)?;
        let events = self.tables.find(
            "public",
            "events",
            Point { moment: self.snapshot().present(), happened_by: None },
        )?;
        let is_wanted =
            ident("entity_type").eq(lit(entity_type)).and(ident("entity_id").eq(lit(entity_id)));
        let found = self
            .context
            .read_table(events)
            .and_then(|events| events.filter(is_wanted)?.limit(0, Some(1)))
            .map_err(from_engine)?;
        Ok(found.count().await.map_err(from_engine)? > 0)
    }

    /// The current events with their hidden columns: of all types, or of one with its fields.
    pub fn whole_events(&self, entity_type: Option<&str>) -> Result<DataFrame> {
        self.context
            .read_table(self.tables.whole_events(entity_type, self.point)?)
            .map_err(from_engine)
    }

    /// Reads a condition on the columns of `frame`.
    pub fn condition(&self, text: &str, frame: &DataFrame) -> Result<Expr> {
        let expr = tokens::expression(text)?;
        self.context
            .state()
            .create_logical_expr_from_sql_expr(ExprWithAlias { expr, alias: None }, frame.schema())
            .map_err(from_engine)
    }

    fn parse(&self, tokens: Vec<TokenWithSpan>) -> Result<(Statement, Vec<Clauses>)> {
        tokens::check_quoting(&tokens, |name| self.snapshot().table(name).is_ok())?;
        let (mut tokens, mut clauses) = time_clauses::cut(&window::spelling::unify(tokens))?;
        self.tables.note_spellings(tokens::fold_case(&mut tokens, |name| {
            self.tables.needs_exact_case(name)
        }));
        let mut parser = DFParserBuilder::new(tokens)
            .with_dialect(tokens::DIALECT)
            .build()
            .map_err(from_engine)?;
        let mut statement = parser
            .parse_statements()
            .map_err(from_engine)?
            .pop_front()
            .ok_or_else(|| Error::invalid("the statement is empty"))?;
        time_clauses::place(&mut statement, &mut clauses)?;
        column_names::name_expressions(&mut statement);
        Ok((statement, clauses))
    }

    async fn plan(&self, tokens: Vec<TokenWithSpan>) -> Result<DataFrame> {
        let (statement, clauses) = self.parse(tokens)?;
        let catalogs: HashMap<String, &Clauses> = (clauses.iter().enumerate())
            .map(|(number, clauses)| (format!("{CATALOG_PREFIX}{number}"), clauses))
            .collect();
        let state = self.context.state();
        for reference in state.resolve_table_references(&statement).map_err(from_engine)? {
            let is_function = reference.schema().is_none()
                && (state.table_functions().contains_key(reference.table())
                    || window::FUNCTIONS.iter().any(|(name, _)| *name == reference.table()));
            let name = reference.resolve(CATALOG, "public");
            let clauses = catalogs.get(&*name.catalog).copied();
            if clauses.is_none() && &*name.catalog != CATALOG {
                return Err(Error::not_found(format!(
                    "there is no table {}",
                    quote(&name.to_string())
                )));
            }
            match self.table(&name, clauses).await.and_then(|table| self.register(&name, table)) {
                Err(_) if is_function => {}
                registered => registered?,
            }
        }
        let plan = state.statement_to_plan(statement).await.map_err(from_engine)?;
        SQLOptions::new()
            .with_allow_ddl(false)
            .with_allow_dml(false)
            .with_allow_statements(false)
            .verify_plan(&plan)
            .map_err(from_engine)?;
        Ok(DataFrame::new(state, plan))
    }

    fn register(&self, name: &ResolvedTableReference, table: Arc<dyn TableProvider>) -> Result<()> {
        let catalog = self
            .context
            .catalog(&name.catalog)
            .unwrap_or_else(|| Arc::new(MemoryCatalogProvider::new()) as Arc<dyn CatalogProvider>);
        let schema =
            catalog.schema(&name.schema).unwrap_or_else(|| Arc::new(MemorySchemaProvider::new()));
        // A bound that is a query of its own has been planned in this context before.
        schema.deregister_table(&name.table).map_err(from_engine)?;
        schema.register_table(name.table.to_string(), table).map_err(from_engine)?;
        catalog.register_schema(&name.schema, schema).map_err(from_engine)?;
        self.context.register_catalog(&*name.catalog, catalog);
        Ok(())
    }

    async fn texts<const N: usize>(&self, columns: [(&str, Vec<String>); N]) -> Result<Answer> {
        let rows = RecordBatch::try_from_iter(
            columns.map(|(name, texts)| (name, Arc::new(StringArray::from(texts)) as ArrayRef)),
        )
        .map_err(Error::bug)?;
        self.answer(self.context.read_batch(rows).map_err(from_engine)?).await
    }

    pub async fn answer(&self, frame: DataFrame) -> Result<Answer> {
        let columns = self.column_names(&frame);
        Ok(Answer { columns, rows: self.execute(frame).await?, notices: self.notices() })
    }

    async fn execute(&self, frame: DataFrame) -> Result<SendableRecordBatchStream> {
        let (plan, task) = self.physical_plan(frame).await?;
        let task = self.runtime.iter().cloned().fold(task, TaskContext::with_runtime);
        let workers = task.session_config().get_extension::<Workers>();
        let rows = execute_stream(plan, Arc::new(task)).map_err(from_engine)?;
        Ok(workers.into_iter().fold(rows, |rows, workers| workers.watch(rows)))
    }

    async fn physical_plan(
        &self,
        frame: DataFrame,
    ) -> Result<(Arc<dyn ExecutionPlan>, TaskContext)> {
        if let Some(workers) = &self.workers
            && let Some(shared) = workers.plan(&frame, &self.tables).await?
        {
            return Ok(shared);
        }
        Ok((frame.create_physical_plan().await.map_err(from_engine)?, frame.task_ctx()))
    }

    async fn collect(&self, frame: DataFrame) -> Result<Vec<RecordBatch>> {
        self.execute(frame).await?.try_collect().await.map_err(from_engine)
    }

    fn column_names(&self, frame: &DataFrame) -> Vec<String> {
        let spelled = |name: &String| self.tables.spelling(name).unwrap_or_else(|| name.clone());
        frame.schema().fields().iter().map(|field| spelled(field.name())).collect()
    }
}

/// The engine with Reprise's settings and functions, and no tables.
pub(crate) fn engine_state(zone: &Zone) -> Result<SessionState> {
    engine_state_from(SessionStateBuilder::new().with_default_features(), zone)
}

pub(crate) fn engine_state_from(
    mut builder: SessionStateBuilder,
    zone: &Zone,
) -> Result<SessionState> {
    let mut config = (builder.config().take().unwrap_or_default())
        .with_default_catalog_and_schema(CATALOG, "public")
        .with_round_robin_repartition(false);
    let options = config.options_mut();
    options.execution.time_zone = Some(zone.to_string());
    options.sql_parser.parse_float_as_decimal = true;
    options.sql_parser.map_string_types_to_utf8view = false;
    options.explain.physical_plan_only = true;
    let mut state = builder
        .with_config(config)
        .with_analyzer_rules(exact::analyzer_rules(zone))
        .with_optimizer_rules(without_dependencies(Optimizer::new().rules))
        .build();
    for function in to_timestamp::functions(state.config_options()) {
        state.register_udf(function).map_err(from_engine)?;
    }
    state.register_udaf(exact::exact_sum()).map_err(from_engine)?;
    state.register_udf(json_value::function()).map_err(from_engine)?;
    state.register_expr_planner(Arc::new(exact::DerivedAggregates)).map_err(from_engine)?;
    Ok(state)
}

fn type_name(data_type: &DataType) -> String {
    match data_type {
        DataType::Boolean => "BOOLEAN".to_owned(),
        DataType::Int32 => "INTEGER".to_owned(),
        DataType::Int64 => "BIGINT".to_owned(),
        DataType::Float64 => "DOUBLE".to_owned(),
        DataType::Decimal128(precision, scale) | DataType::Decimal256(precision, scale) => {
            format!("DECIMAL({precision}, {scale})")
        }
        DataType::Utf8 | DataType::Utf8View | DataType::LargeUtf8 => "VARCHAR".to_owned(),
        DataType::Timestamp(_, Some(_)) => "TIMESTAMP WITH TIME ZONE".to_owned(),
        DataType::List(item) => format!("{}[]", type_name(item.data_type())),
        DataType::Map(..) => "MAP".to_owned(),
        other => other.to_string(),
    }
}
