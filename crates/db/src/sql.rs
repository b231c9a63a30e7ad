//! Running SQL. Each statement reads one snapshot of the store.

use std::collections::VecDeque;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use reprise_model::names::quote;
use reprise_model::{Error, ErrorKind, KnownAt, Result, Version, Zone};
use reprise_query::{Answer, ColumnType, Procedure, Query, Session, Statement};
use reprise_store::Maintenance;
use serde::{Deserialize, Serialize};

use crate::tasks::Batches;
use crate::{Database, Rows, Value};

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
    /// The values of `$1`, `$2`…
    pub parameters: Vec<Value>,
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
        let types =
            self.schema.fields().iter().map(|field| ColumnType::of(field.data_type())).collect();
        Rows::of_batches(self.columns, types, self.notices, self.batches, self.zone)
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

    /// How many parameters its queries take.
    pub fn parameter_count(&self) -> usize {
        let count = |statement: &Statement| match statement {
            Statement::Query(query) | Statement::Describe(query) => query.parameter_count(),
            _ => 0,
        };
        self.0.iter().map(count).max().unwrap_or(0)
    }

    /// The next statement's result, to be asked only for its columns. The parameters may be stand-ins.
    /// A statement that writes is not run, and has none.
    #[doc(hidden)]
    pub fn describe_next(&mut self, database: &Database, options: &QueryOptions) -> Result<Rows> {
        match self.0.pop_front().filter(|statement| !statement.writes()) {
            Some(Statement::Query(query)) => {
                let query = bind(query, options)?;
                database.read(options, |mut session| async move {
                    session.ignores_time_clauses = true;
                    session.query(query).await
                })
            }
            Some(statement) => database.run(statement, &mut options.clone()),
            None => Ok(Rows::of_row(Vec::new(), Vec::new())),
        }
    }

    /// Runs the next statement. `SET TIME ZONE` changes `options`.
    pub fn run_next(
        &mut self,
        database: &Database,
        options: &mut QueryOptions,
    ) -> Option<Result<Rows>> {
        self.0.pop_front().map(|statement| database.run(statement, options))
    }
}

impl Database {
    /// Runs SQL, and returns the result of its last statement.
    pub fn query(&self, sql: &str) -> Result<Rows> {
        self.query_with(sql, &QueryOptions::default())
    }

    /// Like [`Self::query`], at a moment or in a zone.
    pub fn query_with(&self, sql: &str, options: &QueryOptions) -> Result<Rows> {
        let (mut script, mut options) = (Script::parse(sql)?, options.clone());
        let mut last = Err(Error::invalid("the SQL has no statement"));
        while let Some(rows) = script.run_next(self, &mut options) {
            last = Ok(rows?);
        }
        last
    }

    pub(crate) fn session(&self, options: &QueryOptions) -> Result<Session> {
        let mut session = Session::new(
            self.store.snapshot()?,
            options.timezone.clone(),
            options.at.as_deref(),
            options.known_at.as_deref(),
            Arc::new(self.views.clone()),
        )?;
        session.runtime.clone_from(&self.query_runtime);
        session.workers.clone_from(&self.workers);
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
        let (session, mut budget) = (self.session(options)?, self.budget.clone());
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

    fn run(&self, statement: Statement, options: &mut QueryOptions) -> Result<Rows> {
        let committed = |version: Version, notices: Vec<String>| {
            Rows::of_row(vec![("version", Value::Integer(version.0))], notices)
        };
        match statement {
            Statement::Query(query) => {
                let query = bind(query, options)?;
                self.read(options, |session| async move { session.query(query).await })
            }
            Statement::Describe(query) => {
                let query = bind(query, options)?;
                self.read(options, |session| async move { session.describe(query).await })
            }
            Statement::ShowTables => {
                self.read(options, |session| async move { session.show_tables().await })
            }
            Statement::SetZone(zone) => {
                options.timezone = zone;
                Ok(Rows::of_row(Vec::new(), Vec::new()))
            }
            Statement::AlterEntity { entity_type, settings } => {
                let is_new = self.store.snapshot()?.table(&entity_type).is_err();
                let notice = is_new.then(|| {
                    format!(
                        "{} is a new entity type. Its events will follow these rules",
                        quote(&entity_type)
                    )
                });
                Ok(committed(
                    self.write(|writer| writer.alter_entity(&entity_type, &settings))?,
                    notice.into_iter().collect(),
                ))
            }
            Statement::SetStoreZone(zone) => {
                Ok(committed(self.write(|writer| writer.set_zone(zone.as_ref()))?, Vec::new()))
            }
            Statement::SetRetention(of, length) => {
                Ok(committed(self.write(|writer| writer.set_retention(of, length))?, Vec::new()))
            }
            Statement::SetArchive(url) => {
                Ok(committed(self.set_archive(url.as_deref())?, Vec::new()))
            }
            Statement::CreateExternalTable { table, if_exists } => {
                Ok(committed(self.create_external_table(table, if_exists)?, Vec::new()))
            }
            Statement::DropExternalTable { name, may_be_missing } => {
                Ok(committed(self.drop_external_table(&name, may_be_missing)?, Vec::new()))
            }
            Statement::CreateTag { name, at, replace } => {
                let tagged = self.write(|writer| {
                    let zone =
                        options.timezone.clone().map_or_else(|| writer.catalog().zone(), Ok)?;
                    let at = at
                        .as_ref()
                        .or(options.known_at.as_ref())
                        .map(|at| KnownAt::parse(at, &zone))
                        .transpose()?;
                    writer.create_tag(&name, at.as_ref(), replace)
                })?;
                Ok(Rows::of_row(
                    vec![("tag", Value::Text(name)), ("version", Value::Integer(tagged.0))],
                    Vec::new(),
                ))
            }
            Statement::DropTag { name } => {
                Ok(committed(self.write(|writer| writer.drop_tag(&name))?, Vec::new()))
            }
            Statement::DropConsumer { name } => {
                Ok(committed(self.write(|writer| writer.drop_consumer(&name))?, Vec::new()))
            }
            Statement::DropRun { name, may_be_missing } => match self.runs().remove(&name) {
                Err(error) if error.kind() != ErrorKind::NotFound || !may_be_missing => Err(error),
                _ => Ok(Rows::of_row(Vec::new(), Vec::new())),
            },
            Statement::Call { procedure, dry_run } => self.call(procedure, dry_run),
            Statement::Connector(statement) => self.run_on_connector(statement, options),
            Statement::Tick => Ok(committed(self.tick()?, Vec::new())),
            Statement::CreateView { view, if_exists } => {
                self.create_view(view, if_exists, options.timezone.clone())
            }
            Statement::DropView { name, may_be_missing } => {
                Ok(committed(self.drop_view(&name, may_be_missing)?, Vec::new()))
            }
            Statement::ShowViews(name) => self.read(options, |session| async move {
                let (snapshot, catalog) = (session.snapshot(), session.snapshot().catalog());
                let views = match name {
                    Some(name) => vec![
                        catalog
                            .view(&name)
                            .ok_or_else(|| reprise_views::no_such_view(snapshot, &name))?,
                    ],
                    None => catalog.views().collect(),
                };
                session.show_views(&views).await
            }),
        }
    }

    fn call(&self, procedure: Procedure, dry_run: bool) -> Result<Rows> {
        let mut work = Maintenance::archive_only();
        work.dry_run = dry_run;
        match procedure {
            Procedure::ExpireSnapshots { retention } => {
                work.retention = retention.or(Some(Maintenance::DEFAULT_RETENTION))
            }
            Procedure::RewriteManifests => work.merge_manifests = true,
            Procedure::RewriteDataFiles => work.compact = true,
            Procedure::RemoveOrphanFiles => work.remove_orphans = true,
        }
        let done = self.maintain(&work)?;
        let counts = match procedure {
            Procedure::ExpireSnapshots { .. } => {
                vec![("snapshots_expired", done.snapshots_expired)]
            }
            Procedure::RewriteManifests => vec![("manifests_merged", done.manifests_merged)],
            Procedure::RewriteDataFiles => vec![("files_compacted", done.files_compacted)],
            Procedure::RemoveOrphanFiles => {
                vec![("files_removed", done.files_removed), ("bytes_removed", done.bytes_removed)]
            }
        };
        let counts = counts.into_iter().map(|(name, count)| (name, Value::Integer(count as i64)));
        Ok(Rows::of_row(
            counts.chain([("version", Value::Integer(done.version.0))]).collect(),
            Vec::new(),
        ))
    }
}

pub(crate) fn bind(query: Query, options: &QueryOptions) -> Result<Query> {
    query.bind(&options.parameters.iter().map(Value::to_parameter).collect::<Vec<_>>())
}
