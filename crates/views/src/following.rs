//! A view that reads other views can *follow* them: it is fed from their stored rows and their
//! changelogs, so that their work is done once for all their readers.
//!
//! A stored row names no event. So a view does not follow if a clock must judge its rows, and it
//! goes back to the log as soon as a commit leaves one of its own rows failing.

use std::collections::VecDeque;

use reprise_model::{Result, Version};

use crate::bytes::Reader;
use crate::changes::Changes;
use crate::feed::Events;
use crate::instance::Instance;
use crate::listing::Listing;
use crate::operators::{MemoryBudget, StepKind};
use crate::plan::Plan;
use crate::results::{CHANGELOG, FAILURES, ROWS, Results, row_of, sign_of};
use crate::rows::Rows;
use crate::state::{Key, SortedMap, key};

/// The rows and the changes that the followed views have yet to give to a plan.
pub struct Upstreams<'a> {
    plan: &'a Plan,
    /// The followed views' results at the commit after which the instance logs. The list is empty
    /// if the instance has begun.
    results: Vec<Results>,
    changelogs: Vec<Changelog>,
}

struct Changelog {
    listing: Listing,
    entries: VecDeque<Key>,
}

impl Changelog {
    fn next_version(&mut self) -> Result<Option<Version>> {
        if self.entries.is_empty() {
            self.entries = self.listing.next().transpose()?.unwrap_or_default().into();
        }
        Ok(self.entries.front().map(|entry| Version(key::bucket(entry))))
    }

    /// Returns the next entries of one commit, or `None` if it has no more.
    fn next_of(&mut self, version: Version) -> Result<Option<Vec<Key>>> {
        if self.next_version()? != Some(version) {
            return Ok(None);
        }
        let count = self.entries.partition_point(|entry| key::bucket(entry) == version.0);
        Ok(Some(self.entries.drain(..count).collect()))
    }
}

impl<'a> Upstreams<'a> {
    /// Makes the empty input of a plan that reads only the log.
    pub fn none(plan: &'a Plan) -> Self {
        Self { plan, results: Vec::new(), changelogs: Vec::new() }
    }

    /// Takes the followed views' `rows`, and the commits of their `changelogs` after one version
    /// through another.
    pub fn new<'b>(
        plan: &'a Plan,
        rows: Vec<Results>,
        changelogs: impl Iterator<Item = &'b SortedMap>,
        after: Version,
        through: Version,
    ) -> Self {
        let changelog = |map| Changelog {
            listing: Listing::new(map, CHANGELOG, after.0 + 1..through.0 + 1),
            entries: VecDeque::new(),
        };
        Self { plan, results: rows, changelogs: changelogs.map(changelog).collect() }
    }

    pub fn give_rows(&mut self, instance: &mut Instance, memory: MemoryBudget<'_>) -> Result<()> {
        for (number, results) in std::mem::take(&mut self.results).into_iter().enumerate() {
            let followed = &self.plan.followed[number];
            for rows in Rows::new(&followed.plan, &results, followed.columns.clone()) {
                let kind = StepKind::Followed(number, &rows?);
                instance.step(self.plan, &Events::default(), kind, memory)?;
                memory.fit(instance.parts())?;
            }
            let mut failures = Vec::new();
            results.current.scan_buckets(FAILURES, i64::MIN..i64::MAX, |key, count| {
                failures.push((Key(key.to_vec()), Reader(count).number()));
            })?;
            for (key, count) in failures {
                instance.results.record(key, count, Version(0))?;
            }
            instance.place.followed = instance.results.counts.logged_after;
        }
        Ok(())
    }

    /// Gives the changes of the commits through `last`. The instance can be saved after each
    /// commit.
    pub fn give_through(
        &mut self,
        last: Version,
        instance: &mut Instance,
        memory: MemoryBudget<'_>,
        after_commit: &mut impl FnMut(&mut Instance) -> Result<()>,
    ) -> Result<()> {
        while let Some(version) = self.next_version()?.filter(|version| *version <= last) {
            for number in 0..self.changelogs.len() {
                while let Some(entries) = self.changelogs[number].next_of(version)? {
                    self.give(number, &entries, version, instance, memory)?;
                    memory.fit(instance.parts())?;
                }
            }
            instance.place.followed = version;
            after_commit(instance)?;
        }
        instance.place.followed = instance.place.followed.max(last);
        Ok(())
    }

    fn next_version(&mut self) -> Result<Option<Version>> {
        let versions = self.changelogs.iter_mut().map(Changelog::next_version);
        Ok(versions.collect::<Result<Vec<_>>>()?.into_iter().flatten().min())
    }

    fn give(
        &self,
        number: usize,
        entries: &[Key],
        version: Version,
        instance: &mut Instance,
        memory: MemoryBudget<'_>,
    ) -> Result<()> {
        let followed = &self.plan.followed[number];
        let changes = changed_rows(&followed.plan, entries)?.project(&followed.columns);
        let no_events = Events::none_at(instance.place.position, version);
        instance.step(self.plan, &no_events, StepKind::Followed(number, &changes), memory)?;
        for entry in entries.iter().filter(|entry| FAILURES.holds(key::suffix(entry))) {
            instance.results.record(Key(key::suffix(entry).to_vec()), sign_of(entry), version)?;
        }
        Ok(())
    }
}

/// Decodes the changed rows among some entries of a view's changelog, and skips the errors.
pub fn changed_rows(plan: &Plan, entries: &[Key]) -> Result<Changes> {
    let of_rows = entries.iter().filter(|entry| ROWS.holds(key::suffix(entry)));
    let columns = plan.row_codec.decode(of_rows.clone().map(|entry| row_of(entry)))?;
    let weights: Vec<i64> = of_rows.map(|entry| sign_of(entry)).collect();
    Ok(Changes { columns, causes: vec![0; weights.len()], weights })
}

/// Gives rebuilt results the changelog of the `old` results, which stand one commit earlier, and
/// adds that commit's changes. The view's subscribers would otherwise have to read the whole log.
pub fn continue_changelog(
    plan: &Plan,
    mut old: Results,
    new: &mut Results,
    version: Version,
) -> Result<()> {
    for (results, sign) in [(old.clone(), -1), (new.clone(), 1)] {
        for rows in Rows::whole(plan, &results) {
            let rows = rows?;
            let encoded = plan.row_codec.encode(&rows.columns)?;
            for row in 0..rows.len() {
                old.log(&ROWS.key(0, &[]).with(encoded.get(row)), sign, version)?;
            }
        }
        for keys in Listing::all(&results.current, FAILURES) {
            keys?.iter().try_for_each(|key| old.log(key, sign, version))?;
        }
    }
    new.changelog = old.changelog;
    new.counts.logged_after = old.counts.logged_after;
    new.counts.logged_entries = old.counts.logged_entries;
    Ok(())
}
