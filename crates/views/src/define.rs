//! This module does the checking and building that creating, replacing and dropping a view need.

use std::collections::BTreeSet;
use std::sync::Arc;

use reprise_model::definition::View;
use reprise_model::names::quote;
use reprise_model::{Error, Result};
use reprise_store::Snapshot;

use crate::plan::Plan;
use crate::views::{Views, no_such_view};
use crate::{failures, fingerprint};

pub struct Built {
    pub rows: i64,
    pub late_events: i64,
    /// Why the view cannot be read, if it has failed.
    pub failure: Option<Error>,
}

impl Views {
    /// Checks that a view can be kept incrementally, and that the views which read the one that it
    /// replaces still can.
    pub fn check_definition(&self, snapshot: &Snapshot, view: &Arc<View>) -> Result<()> {
        self.plan_pending(snapshot, view).map(drop)
    }

    fn plan_pending(&self, snapshot: &Snapshot, view: &Arc<View>) -> Result<Plan> {
        let catalog = snapshot.catalog();
        let name = view.name.to_lowercase();
        let plan = Plan::new(snapshot, catalog.version, view, Some(view))?;
        for reader in self.readers_of(snapshot, &name) {
            Plan::new(snapshot, catalog.version, &reader, Some(view))
                .map_err(|error| error.at("that would break a view that reads this one"))?;
        }
        Ok(plan)
    }

    /// Builds a view before it is defined, so that readers of the one it replaces never wait.
    pub fn build(&self, snapshot: &Snapshot, view: &Arc<View>) -> Result<Built> {
        self.bring_current(snapshot, &self.plan_pending(snapshot, view)?)
    }

    /// Brings every view to the snapshot's version and saves it. Returns what went wrong with any.
    pub fn refresh(&self, snapshot: &Snapshot) -> Vec<Error> {
        let refresh = |view: Arc<View>| {
            let plan = self.plan(snapshot, &view.name, snapshot.catalog().version)?;
            self.bring_current(snapshot, &plan)
        };
        snapshot
            .catalog()
            .views()
            .filter_map(|view| refresh(view).map_or_else(Some, |built| built.failure))
            .collect()
    }

    fn bring_current(&self, snapshot: &Snapshot, plan: &Plan) -> Result<Built> {
        let present = snapshot.present();
        self.shared(snapshot, plan, present.version, |live, context| {
            live.catch_up(self, context, present)?;
            live.save(context)?;
            let results = &live.instance.results;
            Ok(Built {
                rows: results.counts.rows,
                late_events: results.counts.late_events,
                failure: failures::first(snapshot, plan, results)?,
            })
        })
    }

    pub fn check_drop(&self, snapshot: &Snapshot, name: &str) -> Result<()> {
        let view = snapshot.catalog().view(name).ok_or_else(|| no_such_view(snapshot, name))?;
        let readers: Vec<String> = self
            .readers_of(snapshot, &name.to_lowercase())
            .iter()
            .map(|reader| quote(&reader.name).to_string())
            .collect();
        if readers.is_empty() {
            return Ok(());
        }
        Err(Error::invalid(format!(
            "other views read {}. First drop or replace {}",
            quote(&view.name),
            readers.join(", ")
        )))
    }

    fn readers_of(&self, snapshot: &Snapshot, name: &str) -> Vec<Arc<View>> {
        let reads = |view: &Arc<View>| {
            self.plan(snapshot, &view.name, snapshot.catalog().version)
                .is_ok_and(|plan| plan.upstream.contains(name))
        };
        snapshot.catalog().views().filter(reads).collect()
    }

    /// Lists the fingerprints of the views of every line. A branch may continue from the main
    /// line's state of its plan, so that fingerprint counts as used too.
    pub(crate) fn used_fingerprints(&self, snapshot: &Snapshot) -> BTreeSet<String> {
        let mut used = BTreeSet::new();
        for line in snapshot.branches().into_iter().chain([snapshot.main_line()]) {
            let plan = |view: Arc<View>| self.plan(&line, &view.name, line.catalog().version);
            for plan in line.catalog().views().flat_map(plan) {
                used.insert(fingerprint::of_main_line(&plan.fingerprint).to_owned());
                used.insert(plan.fingerprint.clone());
            }
        }
        used
    }

    /// Removes the state of views that were dropped or replaced.
    pub fn remove_unused(&self, snapshot: &Snapshot) -> Result<()> {
        let used = self.used_fingerprints(snapshot);
        self.discard(|fingerprint| !used.contains(fingerprint))
    }
}
