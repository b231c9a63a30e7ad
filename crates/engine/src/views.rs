//! Creating, dropping and refreshing views.

use std::sync::Arc;

use reprise_model::definition::View;
use reprise_model::names::quote;
use reprise_model::{Error, Result, Version, Zone};
use reprise_query::{IfExists, table_named};
use reprise_store::Snapshot;
use reprise_views::Views;

use crate::tasks::Batches;
use crate::{Engine, Rows, Value};

impl Engine {
    pub fn with_view_memory(mut self, bytes: u64) -> Self {
        self.views.memory = bytes;
        self
    }

    pub fn refresh_views(&self) -> Result<Vec<String>> {
        // A server refreshes them by itself, and a view's error may quote any value.
        if self.restriction.is_some() || self.store.snapshot()?.catalog().views().next().is_none() {
            return Ok(Vec::new());
        }
        self.on_views(|views, snapshot| {
            Ok(views.refresh(snapshot).iter().map(Error::to_string).collect())
        })
    }

    pub fn tick(&self) -> Result<Version> {
        self.write(|writer| writer.tick())
    }

    /// Plans are deep, so they run on the threads of queries.
    pub(crate) fn on_views<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Views, &Snapshot) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (views, snapshot) = (self.views.clone(), self.store.snapshot()?);
        self.tasks.run(async move { tokio::task::block_in_place(|| work(&views, &snapshot)) })
    }

    /// Gives none for a plain view, and for one that cannot be planned.
    pub(crate) fn fingerprint(
        &self,
        views: &Views,
        snapshot: &Snapshot,
        name: &str,
        version: Version,
    ) -> Option<String> {
        let (views, snapshot, name) = (views.clone(), snapshot.clone(), name.to_owned());
        let plan = move || views.fingerprint(&snapshot, &name, version);
        self.tasks.run(async move { tokio::task::block_in_place(plan) }).ok()
    }

    /// A view's changes in the commits after one.
    pub(crate) fn changelog(
        &self,
        snapshot: &Snapshot,
        view: &str,
        after: Version,
    ) -> Result<Rows> {
        let (zone, mut budget) = (snapshot.catalog().zone()?, self.budget());
        let (views, snapshot, view, own_zone) =
            (self.views.clone(), snapshot.clone(), view.to_owned(), zone.clone());
        let read = move || views.changelog(&snapshot, &view, after, &own_zone);
        let stream =
            self.tasks.run_within(&mut budget, async move { tokio::task::block_in_place(read) })?;
        let schema = stream.schema();
        let columns = schema.fields().iter().map(|field| field.name().clone()).collect();
        let batches = Batches::new(&self.tasks, budget, stream);
        Ok(Rows::of_batches(columns, &schema, Vec::new(), batches, zone))
    }

    /// A view's rows at a version, in the columns of its changelog.
    pub(crate) fn rows_as_inserts(&self, view: &str, version: Version) -> Result<Rows> {
        let view = view.replace('"', "\"\"");
        self.query(&format!(
            "SELECT *, 'insert' AS _change_type, CAST({version} AS bigint) AS _commit_version \
             FROM \"{view}\" VERSION AS OF {version}"
        ))
    }

    /// Gives a materialized view the options that it keeps for good.
    pub(crate) fn completed(&self, mut view: View, zone: Option<Zone>) -> Result<Arc<View>> {
        let zone = self.zone_or(zone)?;
        if !view.is_plain && zone != Zone::UTC {
            view.options.entry("timezone".to_owned()).or_insert(zone.to_string());
        }
        reprise_views::add_defaults(&mut view.options);
        Ok(Arc::new(view))
    }

    pub(crate) fn create_view(
        &self,
        view: View,
        if_exists: IfExists,
        zone: Option<Zone>,
    ) -> Result<Rows> {
        let view = self.completed(view, zone)?;
        let kept = || {
            let notice = format!("the view {} exists, and stays as it is", quote(&view.name));
            Ok(Rows::of_row(Vec::new(), vec![notice]))
        };
        if !is_wanted(&self.store.snapshot()?, &view, if_exists)? {
            return kept();
        }
        let (building, checking) = (view.clone(), view.clone());
        let build = || self.on_views(move |views, snapshot| views.build(snapshot, &building));
        let built = (!view.is_plain).then(build).transpose()?;
        // Appends went on while it was built, and so may other definitions have.
        let define = |writer: &mut reprise_store::Writer<'_>| {
            if !is_wanted(&writer.snapshot(), &view, if_exists)? {
                return Ok(None);
            } else if !view.is_plain {
                self.on_views(move |views, snapshot| views.check_definition(snapshot, &checking))?;
            }
            self.check_change(&writer.snapshot(), &view.name, Some(view.clone()))?;
            writer.define_view((*view).clone()).map(Some)
        };
        let Some(version) = self.write(define)? else { return kept() };
        let mut cells = vec![("view", Value::Text(view.name.clone()))];
        if let Some(built) = &built {
            cells.push(("row_count", Value::Integer(built.rows)));
            cells.push(("late_events", Value::Integer(built.late_events)));
        }
        cells.push(("version", Value::Integer(version.0)));
        Ok(Rows::of_row(
            cells,
            built.and_then(|it| it.failure).iter().map(Error::to_string).collect(),
        ))
    }

    /// Brings a view to the newest version and saves it, so that its next reader has no work left.
    pub(crate) fn refresh_view(&self, name: String) -> Result<Rows> {
        let built = self.on_views(move |views, snapshot| {
            let view = snapshot.catalog().view(&name);
            views
                .build(snapshot, &view.ok_or_else(|| reprise_views::no_such_view(snapshot, &name))?)
        })?;
        match built.failure {
            Some(failure) => Err(failure),
            None => Ok(Rows::of_row(vec![("row_count", Value::Integer(built.rows))], Vec::new())),
        }
    }

    /// Returns the version, and a notice for each view that went with this one.
    pub(crate) fn drop_view(
        &self,
        name: &str,
        is_plain: bool,
        may_be_missing: bool,
        cascades: bool,
    ) -> Result<(Version, Vec<String>)> {
        let mut notices = Vec::new();
        let version = self.write(|writer| {
            let snapshot = writer.snapshot();
            let view = match snapshot.catalog().any_view(name) {
                None if may_be_missing => return Ok(writer.catalog().version),
                None => return Err(reprise_views::no_such_view(&snapshot, name)),
                Some(view) if view.is_plain != is_plain => return Err(other_kind(&view)),
                Some(view) => view,
            };
            if cascades {
                let (version, readers) = self.drop_with_readers(writer, &view)?;
                notices =
                    readers.iter().map(|it| format!("{} is dropped too", quote(it))).collect();
                return Ok(version);
            } else if !is_plain {
                let dropped = name.to_owned();
                self.on_views(move |views, snapshot| views.check_drop(snapshot, &dropped))?;
            }
            self.check_change(&snapshot, name, None)?;
            writer.drop_view(&view)
        })?;
        self.on_views(Views::remove_unused).map(|()| (version, notices))
    }

    /// Checks what giving a name another view, or none, does to plain views and to their readers.
    fn check_change(&self, before: &Snapshot, name: &str, view: Option<Arc<View>>) -> Result<()> {
        let catalog = before.catalog();
        let (old, after) =
            (catalog.any_view(name), before.supposing_view(name, view.clone(), catalog.version));
        let is_read = |other: &Arc<View>| match &old {
            Some(old) => old.is_plain || other.is_plain,
            None => other.is_plain && Some(other) == view.as_ref(),
        };
        self.check_views(before, &after, after.catalog().all_views().filter(is_read).collect())
    }

    /// Fails if one of these views cannot be planned afterwards, unless it was as broken before.
    pub(crate) fn check_views(
        &self,
        before: &Snapshot,
        after: &Snapshot,
        views: Vec<Arc<View>>,
    ) -> Result<()> {
        let plan = |snapshot: &Snapshot, name: &str| {
            let (session, query) =
                (self.session_on(snapshot.clone(), None, None)?, table_named("public", name)?);
            self.tasks.run(async move { session.plan_query(query).await.map(drop) })
        };
        for view in views {
            let Err(error) = plan(after, &view.name) else { continue };
            if before.catalog().any_view(&view.name).as_ref() != Some(&view) {
                return Err(error);
            } else if plan(before, &view.name).is_ok() {
                return Err(error.at("that would break a view that reads this one"));
            }
        }
        Ok(())
    }
}

pub(crate) fn is_wanted(snapshot: &Snapshot, view: &View, if_exists: IfExists) -> Result<bool> {
    let (catalog, name) = (snapshot.catalog(), view.name.to_lowercase());
    let is_table = name == "events"
        || catalog.external_tables.contains_key(&name)
        || catalog.tables.keys().any(|entity_type| entity_type.to_lowercase() == name);
    match (catalog.any_view(&name), if_exists) {
        (None, _) if is_table => Err(Error::invalid(format!(
            "{} is the name of a table. Choose another for the view",
            quote(&view.name)
        ))),
        (None, _) => Ok(true),
        (Some(old), _) if old.is_plain != view.is_plain => Err(other_kind(&old)),
        (_, IfExists::Replace) => Ok(true),
        (_, IfExists::Keep) => Ok(false),
        (_, IfExists::Fail) => Err(Error::invalid(format!(
            "the view {} exists. Change it with CREATE OR REPLACE {}",
            quote(&view.name),
            view.kind()
        ))),
    }
}

fn other_kind(view: &View) -> Error {
    let kind = if view.is_plain { "plain" } else { "materialized" };
    Error::invalid(format!(
        "{} is a {kind} view, which DROP {} removes",
        quote(&view.name),
        view.kind()
    ))
}
