//! This module computes how a view's rows changed between two moments, either commit by commit or
//! as one net change.
//!
//! The definition of the view or of a field may have changed in between. The commit that changed it
//! then retracts the old rows and adds the new ones, all in the columns that the view has at the
//! end.

use std::sync::Arc;

use arrow::array::{ArrayRef, new_null_array};
use arrow::compute::cast;
use arrow::datatypes::FieldRef;
use reprise_model::{KnownAt, Result, Version};
use reprise_store::column_of::{longs, texts};
use reprise_store::{Moment, Snapshot};

use crate::listing::Listing;
use crate::plan::Plan;
use crate::results::{CHANGELOG, ROWS, Results, row_of, sign_of};
use crate::rows::Rows;
use crate::state::{Key, Layered, key};
use crate::views::Views;

pub struct ChangeCollector<'a> {
    views: &'a Views,
    snapshot: &'a Snapshot,
    /// The plan that the view has at the end.
    plan: &'a Arc<Plan>,
    collected: Results,
}

/// Decodes changelog entries into the view's columns, `_change_type` and `_commit_version`.
pub fn columns(plan: &Plan, entries: &[Key]) -> Result<Vec<ArrayRef>> {
    let mut columns = plan.row_codec.decode(entries.iter().map(|entry| row_of(entry)))?;
    columns.push(texts(entries, |entry| if sign_of(entry) > 0 { "insert" } else { "delete" }));
    columns.push(longs(entries, |entry| Some(key::bucket(entry))));
    Ok(columns)
}

impl<'a> ChangeCollector<'a> {
    pub fn new(views: &'a Views, snapshot: &'a Snapshot, plan: &'a Arc<Plan>) -> Self {
        Self { views, snapshot, plan, collected: Results::default() }
    }

    /// Lists the net change between two moments, as if the last commit had made all of it.
    pub fn net(mut self, begin: Moment, end: Moment) -> Result<Listing> {
        let snapshot = self.snapshot;
        let old_plan = self.plan_at(begin.version)?;
        let old = self.views.readable(snapshot, &old_plan, begin)?;
        self.add_rows(&old_plan, &old, end.version, -1)?;
        // While `old` shares the live results, catching up would have to copy them.
        drop(old);
        let new = self.views.readable(snapshot, self.plan, end)?;
        self.add_rows(self.plan, &new, end.version, 1)?;
        Ok(Listing::all(&self.collected.changelog, CHANGELOG))
    }

    /// Lists the changes of each commit after a version, through `end`.
    pub fn by_commit(mut self, mut after: Version, end: Moment) -> Result<Listing> {
        let snapshot = self.snapshot;
        let views = self.views;
        // A view that has failed by the end has no changes to list.
        views.readable(snapshot, self.plan, end)?;
        let mut plan = self.plan_at(after)?;
        let first = after;
        let is_in_range = |version: &Version| first < *version && *version <= end.version;
        for version in snapshot.catalog().definition_versions().into_iter().filter(is_in_range) {
            let next = self.plan_at(version)?;
            if next.fingerprint != plan.fingerprint {
                let before = snapshot.moment(&KnownAt::Version(Version(version.0 - 1)))?;
                let at = snapshot.moment(&KnownAt::Version(version))?;
                self.add_commits(&plan, after, before)?;
                self.add_rows(&plan, &views.results_at(snapshot, &plan, before)?, version, -1)?;
                self.add_rows(&next, &views.results_at(snapshot, &next, at)?, version, 1)?;
                plan = next;
                after = version;
            }
        }
        self.add_commits(&plan, after, end)?;
        Ok(Listing::all(&self.collected.changelog, CHANGELOG))
    }

    fn plan_at(&self, version: Version) -> Result<Arc<Plan>> {
        self.views.plan(self.snapshot, &self.plan.name, version)
    }

    fn add_commits(&mut self, plan: &Plan, after: Version, end: Moment) -> Result<()> {
        if after >= end.version {
            return Ok(());
        }
        let (mut results, _) = self.views.results_from(self.snapshot, plan, end)?;
        if results.counts.logged_after > after {
            results = self.views.rebuild(self.snapshot, plan, after, end)?;
        }
        for entries in Listing::new(&results.changelog, CHANGELOG, after.0 + 1..end.version.0 + 1) {
            let entries = entries?;
            let of_rows = entries.iter().filter(|entry| ROWS.holds(key::suffix(entry)));
            let columns = plan.row_codec.decode(of_rows.clone().map(|entry| row_of(entry)))?;
            let changes = of_rows.map(|entry| (Version(key::bucket(entry)), sign_of(entry)));
            self.add(plan, &columns, &changes.collect::<Vec<_>>())?;
        }
        Ok(())
    }

    fn add_rows(
        &mut self,
        plan: &Plan,
        results: &Results,
        version: Version,
        sign: i64,
    ) -> Result<()> {
        Rows::whole(plan, results).try_for_each(|rows| {
            let rows = rows?;
            self.add(plan, &rows.columns, &vec![(version, sign); rows.len()])
        })
    }

    /// Collects rows of the plan `from`. `changes` holds each row's commit and sign.
    fn add(&mut self, from: &Plan, columns: &[ArrayRef], changes: &[(Version, i64)]) -> Result<()> {
        let conform = |field: &FieldRef| {
            let same = from
                .schema
                .fields()
                .iter()
                .position(|old| old.name().to_lowercase() == field.name().to_lowercase());
            same.and_then(|index| cast(&columns[index], field.data_type()).ok())
                .unwrap_or_else(|| new_null_array(field.data_type(), changes.len()))
        };
        let conformed: Vec<ArrayRef> = self.plan.schema.fields().iter().map(conform).collect();
        let rows = self.plan.row_codec.encode(&conformed)?;
        for (row, (version, sign)) in changes.iter().enumerate() {
            self.collected.log(&ROWS.key(0, &[]).with(rows.get(row)), *sign, *version)?;
        }
        if self.collected.changelog.memory() > self.views.memory_of_one(self.snapshot) {
            self.views.snapshots.spill(&mut self.collected.changelog)?;
        }
        Ok(())
    }
}
