//! What each kind of SQL statement does.

use reprise_model::names::quote;
use reprise_model::{ErrorKind, KnownAt, Result, Version};
use reprise_query::{Procedure, Statement};
use reprise_store::Maintenance;

use crate::{Engine, QueryOptions, Rows, Value};

impl Engine {
    pub(crate) fn run(&self, statement: Statement, options: &mut QueryOptions) -> Result<Rows> {
        match (&statement, &options.branch) {
            // This must work also when the present branch has been dropped.
            (Statement::SetBranch(_), _) | (_, None) => self.run_here(statement, options),
            (_, Some(name)) => self.on_branch(name)?.run_here(statement, options),
        }
    }

    fn run_here(&self, statement: Statement, options: &mut QueryOptions) -> Result<Rows> {
        let committed = |version: Version, notices: Vec<String>| {
            Rows::of_row(vec![("version", Value::Integer(version.0))], notices)
        };
        self.running.as_ref().map_or(Ok(()), |running| running.check())?;
        match statement {
            Statement::Query(query) => {
                let query = query.bind(&options.parameters)?;
                self.read(options, |session| async move { session.query(query).await })
            }
            Statement::Describe(query) => {
                let query = query.bind(&options.parameters)?;
                self.read(options, |session| async move { session.describe(query).await })
            }
            Statement::ShowTables => {
                self.read(options, |session| async move { session.show_tables().await })
            }
            Statement::SetZone(zone) => {
                options.timezone = zone;
                Ok(Rows::of_row(Vec::new(), Vec::new()))
            }
            Statement::SetBranch(branch) => {
                branch.iter().try_for_each(|name| self.on_branch(name).map(drop))?;
                options.branch = branch;
                Ok(Rows::of_row(Vec::new(), Vec::new()))
            }
            Statement::CreateBranch { name, at } => {
                let at = self.known_at(at, options)?;
                let version = self.write(|writer| writer.create_branch(&name, at.as_ref()))?;
                let cells =
                    vec![("branch", Value::Text(name)), ("version", Value::Integer(version.0))];
                Ok(Rows::of_row(cells, Vec::new()))
            }
            Statement::DropBranch { name, may_be_missing } => {
                self.drop_branch(&name, may_be_missing)?;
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
                let at = self.known_at(at, options)?;
                let tagged = self.write(|writer| writer.create_tag(&name, at.as_ref(), replace))?;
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
            Statement::CancelQuery(id) => {
                self.limits.cancel(id)?;
                Ok(Rows::of_row(vec![("cancelled", Value::Integer(id))], Vec::new()))
            }
            Statement::Tick => Ok(committed(self.tick()?, Vec::new())),
            Statement::CreateView { view, if_exists } => {
                self.create_view(view, if_exists, options.timezone.clone())
            }
            Statement::DropView { name, is_plain, may_be_missing, cascades } => {
                let (version, notices) =
                    self.drop_view(&name, is_plain, may_be_missing, cascades)?;
                Ok(committed(version, notices))
            }
            Statement::RenameView { name, is_plain, new_name } => {
                Ok(committed(self.rename_view(&name, is_plain, &new_name)?, Vec::new()))
            }
            Statement::RefreshView(name) => self.refresh_view(name),
            Statement::ShowPlainViews => self.read(options, |session| async move {
                let views = session.snapshot().catalog().all_views().filter(|view| view.is_plain);
                session.show_views(&views.collect::<Vec<_>>()).await
            }),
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

    /// The moment that an `AS OF` names, or else the one that the session is at.
    fn known_at(&self, given: Option<String>, options: &QueryOptions) -> Result<Option<KnownAt>> {
        let zone = self.zone_or(options.timezone.clone())?;
        given.as_ref().or(options.known_at.as_ref()).map(|at| KnownAt::parse(at, &zone)).transpose()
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
