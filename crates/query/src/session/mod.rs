//! A session plans and starts one statement on one snapshot.

mod answer;
mod attempts;
mod bounds;
mod entity;
mod parameter_types;
pub mod plain_view;
mod plan;
mod search_path;

use std::sync::{Arc, OnceLock};

use chrono::{DateTime, Utc};
use datafusion::catalog::TableProvider;
use datafusion::logical_expr::LogicalPlan;
use datafusion::prelude::{DataFrame, SessionContext};
use reprise_model::{KnownAt, Result, Zone};
use reprise_store::{Moment, Snapshot};

pub use self::answer::Answer;
pub use self::plan::Planned;
use crate::dialect::SoundRelations;
use crate::engine::engine_context;
use crate::from_engine;
use crate::tables::{self, Point, RunProvider, Tables, ViewProvider};
use crate::window::WindowPlanner;
use crate::workers::Workers;

pub struct Session {
    context: SessionContext,
    tables: Arc<Tables>,
    /// These are the bounds of tables that have no clause of their own.
    point: Point,
    known_at: Option<KnownAt>,
    /// This is what `now()` is in [`Self::frame`]. Sessions that are like each other share it.
    now: Arc<OnceLock<Option<DateTime<Utc>>>>,
    pub workers: Option<Arc<Workers>>,
    /// This is set to find a query's columns while the values of its parameters are not known.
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
        let tables = Arc::new(Tables::new(snapshot, zone, views));
        let known_at = known_at.map(|text| KnownAt::parse(text, &tables.zone)).transpose()?;
        let point = Point {
            is_fixed: false,
            moment: known_at
                .as_ref()
                .map_or(Ok(tables.snapshot.present()), |at| tables.moment(at))?,
            happened_by: at.map(|text| tables.zone.read(text)).transpose()?,
        };
        Self::over(tables, point, known_at)
    }

    fn over(tables: Arc<Tables>, point: Point, known_at: Option<KnownAt>) -> Result<Self> {
        let context = engine_context(&tables.zone)?;
        context
            .register_relation_planner(Arc::new(WindowPlanner(tables.clone())))
            .map_err(from_engine)?;
        // The one that is registered last is asked first.
        context
            .register_relation_planner(Arc::new(SoundRelations::default()))
            .map_err(from_engine)?;
        tables::register_functions(&context, &tables, point);
        tables::postgres::register_functions(&context, &tables, point);
        Ok(Self {
            context,
            tables,
            point,
            known_at,
            now: Arc::default(),
            workers: None,
            ignores_time_clauses: false,
        })
    }

    pub fn with_runs(self, runs: Arc<dyn RunProvider>) -> Self {
        self.tables.runs.get_or_init(|| runs);
        self
    }

    pub fn set_connection(&self, connection: Arc<tables::postgres::Connection>) {
        self.tables.connection.get_or_init(|| connection);
    }

    /// Returns a session like this one, on another snapshot, at another moment or with other views.
    pub fn like(
        &self,
        snapshot: Snapshot,
        known_at: &str,
        views: Arc<dyn ViewProvider>,
    ) -> Result<Self> {
        let mut like = Self::new(snapshot, Some(self.zone().clone()), None, Some(known_at), views)?;
        like.now = self.now.clone();
        if let Some(runs) = self.tables.runs.get() {
            like = like.with_runs(runs.clone());
        }
        Ok(like)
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

    /// Returns the names of the plain views that have been planned into this session's queries.
    pub fn plain_views_read(&self) -> Vec<String> {
        self.tables.plain_views_read()
    }

    /// Returns the current events with their hidden columns: of all types, or of one with its
    /// fields.
    pub fn whole_events(&self, entity_type: Option<&str>) -> Result<DataFrame> {
        self.context
            .read_table(self.tables.whole_events(entity_type, self.point)?)
            .map_err(from_engine)
    }
}
