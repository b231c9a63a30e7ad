//! Running SQL. Each statement reads one snapshot of the store.

use std::collections::VecDeque;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use reprise_model::{Error, Result, Zone};
use reprise_query::{Answer, Connection, Query, Session, Statement};
use reprise_store::Snapshot;
use serde::{Deserialize, Serialize};

use crate::tasks::Batches;
use crate::{Engine, Rows, Value};

/// What applies to every table of a query.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct QueryOptions {
    /// A business time: only what had happened by then.
    pub at: Option<String>,
    /// A record time, a version or a tag: only what was known by then.
    pub known_at: Option<String>,
    /// The zone of printed times, and of given times that name none. By default the store's.
    pub timezone: Option<Zone>,
    /// A branch, or `main`. By default it is the line of the handle that runs the query.
    pub branch: Option<String>,
    /// The values of `$1`, `$2`…
    pub parameters: Vec<Value>,
    /// The PostgreSQL connection that `current_setting` and its like tell about.
    #[doc(hidden)]
    #[serde(skip)]
    pub connection: Option<Arc<Connection>>,
}

/// A query whose rows are on their way.
pub(crate) struct Started {
    pub columns: Vec<String>,
    pub schema: SchemaRef,
    pub notices: Vec<String>,
    pub batches: Batches,
    zone: Zone,
}

impl Started {
    pub fn into_rows(self) -> Rows {
        Rows::of_batches(self.columns, &self.schema, self.notices, self.batches, self.zone)
    }
}

/// SQL statements that have been read and not yet run.
pub struct Script(VecDeque<Statement>);

impl Script {
    /// Reads statements with `;` between them.
    pub fn parse(text: &str) -> Result<Self> {
        reprise_query::parse_script(text).map(|statements| Self(statements.into()))
    }

    /// Whether text that is being typed ends with a `;` outside quotes and comments.
    pub fn is_complete(text: &str) -> bool {
        reprise_query::ends_statement(text)
    }

    /// Whether any statement changes the store.
    pub fn writes(&self) -> bool {
        self.0.iter().any(Statement::writes)
    }

    pub(crate) fn sets_archive(&self) -> bool {
        self.0.iter().any(|statement| matches!(statement, Statement::SetArchive(Some(_))))
    }

    /// How many parameters its queries take.
    pub fn parameter_count(&self) -> usize {
        let count = |statement: &Statement| match statement {
            Statement::Query(query) | Statement::Describe(query) => query.parameter_count(),
            _ => 0,
        };
        self.0.iter().map(count).max().unwrap_or(0)
    }

    /// Gives PostgreSQL's oid for the type of each parameter of the next statement that has no
    /// value, if its place in the query has a type.
    #[doc(hidden)]
    pub fn parameter_types(
        &self,
        engine: &Engine,
        options: &QueryOptions,
        values: Vec<Option<Value>>,
    ) -> Result<Vec<Option<u32>>> {
        let Some(Statement::Query(query) | Statement::Describe(query)) = self.0.front() else {
            return Ok(vec![None; values.len()]);
        };
        let session = engine.session(options)?;
        let query = query.clone();
        let infer = async move { session.parameter_types(query, &values).await };
        engine.tasks.run_within(&mut engine.budget(), infer)
    }

    /// The next statement's result, to be asked only for its columns. The parameters may be stand-ins.
    /// A statement that has an effect is not run, and has none.
    pub fn describe_next(&mut self, engine: &Engine, options: &QueryOptions) -> Result<Rows> {
        match self.0.pop_front().filter(|statement| !statement.writes()) {
            Some(Statement::Query(query)) => {
                let query = query.bind(&options.parameters)?;
                engine.read(options, |mut session| async move {
                    session.ignores_time_clauses = true;
                    session.query(query).await
                })
            }
            None | Some(Statement::CancelQuery(_)) => Ok(Rows::of_row(Vec::new(), Vec::new())),
            Some(statement) => engine.run(statement, &mut options.clone()),
        }
    }

    /// Runs the next statement. `SET TIME ZONE` and `SET BRANCH` change `options`.
    pub fn run_next(
        &mut self,
        engine: &Engine,
        options: &mut QueryOptions,
    ) -> Option<Result<Rows>> {
        self.0.pop_front().map(|statement| engine.run(statement, options))
    }
}

impl Engine {
    pub fn query(&self, sql: &str) -> Result<Rows> {
        self.query_with(sql, &QueryOptions::default())
    }

    pub fn query_with(&self, sql: &str, options: &QueryOptions) -> Result<Rows> {
        let mut script = Script::parse(sql)?;
        let mut options = options.clone();
        let mut last = Err(Error::invalid("the SQL has no statement"));
        let mut engine = self.clone();
        engine.running.get_or_insert_with(|| self.limits.clone().start(Some(sql)));
        while let Some(rows) = script.run_next(&engine, &mut options) {
            last = Ok(rows?);
        }
        last
    }

    pub(crate) fn session(&self, options: &QueryOptions) -> Result<Session> {
        let mut snapshot = self.visible_snapshot()?;
        if let Some(name) = &options.branch {
            snapshot = snapshot.line_named(name)?;
        }
        let mut session = Session::new(
            snapshot,
            options.timezone.clone(),
            options.at.as_deref(),
            options.known_at.as_deref(),
            Arc::new(self.views.clone()),
        )?;
        session.workers.clone_from(&self.workers);
        if let Some(connection) = &options.connection {
            session.set_connection(connection.clone());
        }
        Ok(session.with_runs(Arc::new(self.runs())))
    }

    /// A session on a snapshot that may show what has not been committed.
    pub(crate) fn session_on(
        &self,
        snapshot: Snapshot,
        zone: Option<Zone>,
        known_at: Option<&str>,
    ) -> Result<Session> {
        let is_real = snapshot.supposed_after().is_none();
        let views = if is_real { self.views.clone() } else { self.views.detached() };
        let session = Session::new(snapshot, zone, None, known_at, Arc::new(views))?;
        Ok(session.with_runs(Arc::new(self.runs())))
    }

    pub(crate) fn read<F: Future<Output = Result<Answer>> + Send + 'static>(
        &self,
        options: &QueryOptions,
        start: impl FnOnce(Session) -> F,
    ) -> Result<Rows> {
        Ok(self.start(options, start)?.into_rows())
    }

    pub(crate) fn start<F: Future<Output = Result<Answer>> + Send + 'static>(
        &self,
        options: &QueryOptions,
        start: impl FnOnce(Session) -> F,
    ) -> Result<Started> {
        self.start_on(self.session(options)?, start)
    }

    pub(crate) fn start_on<F: Future<Output = Result<Answer>> + Send + 'static>(
        &self,
        session: Session,
        start: impl FnOnce(Session) -> F,
    ) -> Result<Started> {
        let mut budget = self.budget();
        let zone = session.zone().clone();
        let Answer { columns, rows, notices } =
            self.tasks.run_within(&mut budget, start(session))?;
        let schema = rows.schema();
        Ok(Started {
            columns,
            schema,
            notices,
            batches: Batches::new(&self.tasks, budget, rows),
            zone,
        })
    }
}

/// `None` unless the text is one query and nothing else.
pub(crate) fn only_query(text: &str) -> Result<Option<Query>> {
    Ok(match <[_; 1]>::try_from(reprise_query::parse_script(text)?) {
        Ok([Statement::Query(query)]) => Some(query),
        _ => None,
    })
}
