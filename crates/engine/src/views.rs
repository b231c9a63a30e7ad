//! Creating, dropping and refreshing materialized views.

use std::sync::Arc;

use reprise_model::definition::View;
use reprise_model::names::quote;
use reprise_model::{Error, Result, Version, Zone};
use reprise_query::IfExists;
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
        if self.store.snapshot()?.catalog().views().next().is_none() {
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

    pub(crate) fn create_view(
        &self,
        mut view: View,
        if_exists: IfExists,
        zone: Option<Zone>,
    ) -> Result<Rows> {
        let zone = self.zone_or(zone)?;
        if zone != Zone::UTC {
            view.options.entry("timezone".to_owned()).or_insert(zone.to_string());
        }
        reprise_views::add_defaults(&mut view.options);
        let view = Arc::new(view);
        let is_wanted = || match (self.store.snapshot()?.catalog().view(&view.name), if_exists) {
            (None, _) | (_, IfExists::Replace) => Ok(true),
            (_, IfExists::Keep) => Ok(false),
            (_, IfExists::Fail) => Err(Error::invalid(format!(
                "the view {} exists. Change it with CREATE OR REPLACE MATERIALIZED VIEW",
                quote(&view.name)
            ))),
        };
        let kept = || {
            Ok(Rows::of_row(
                Vec::new(),
                vec![format!("the view {} exists, and stays as it is", quote(&view.name))],
            ))
        };
        if !is_wanted()? {
            return kept();
        }
        let (building, checking) = (view.clone(), view.clone());
        let built = self.on_views(move |views, snapshot| views.build(snapshot, &building))?;
        // Appends went on while it was built, and so may other definitions have.
        let define = |writer: &mut reprise_store::Writer<'_>| {
            self.on_views(move |views, snapshot| views.check_definition(snapshot, &checking))?;
            is_wanted()?.then(|| writer.define_view((*view).clone())).transpose()
        };
        let Some(version) = self.write(define)? else { return kept() };
        let cells = vec![
            ("view", Value::Text(view.name.clone())),
            ("row_count", Value::Integer(built.rows)),
            ("late_events", Value::Integer(built.late_events)),
            ("version", Value::Integer(version.0)),
        ];
        Ok(Rows::of_row(cells, built.failure.iter().map(Error::to_string).collect()))
    }

    pub(crate) fn drop_view(&self, name: &str, may_be_missing: bool) -> Result<Version> {
        let version = self.write(|writer| {
            if may_be_missing && writer.catalog().view(name).is_none() {
                return Ok(writer.catalog().version);
            }
            let dropped = name.to_owned();
            self.on_views(move |views, snapshot| views.check_drop(snapshot, &dropped))?;
            writer.drop_view(name)
        })?;
        self.on_views(Views::remove_unused).map(|()| version)
    }
}
