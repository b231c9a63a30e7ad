//! A reader gets a view's results at any moment from here. If the shared instance is behind that
//! moment, it catches up. If it is ahead, its results are rewound through the changelog, or else
//! rebuilt from the log.
//!
//! Catching up is recursive: a view that follows others first brings those to the same moment.

use std::time::Duration;

use reprise_model::{Error, ErrorKind, KnownAt, Result, Version};
use reprise_query::supervise::check_stopped;
use reprise_store::{Moment, Snapshot};

use crate::failures;
use crate::following::{Upstreams, continue_changelog};
use crate::instance::{Instance, Place};
use crate::live::{Context, LOGGED_ENTRIES, Live};
use crate::plan::Plan;
use crate::results::Results;
use crate::views::Views;

/// Work that took this long is saved for the next process, which may start at once.
const WORTH_SAVING: Duration = Duration::from_millis(100);

impl Views {
    fn context<'a>(
        &'a self,
        snapshot: &'a Snapshot,
        plan: &'a Plan,
        verifies: bool,
    ) -> Context<'a> {
        Context {
            plan,
            snapshot,
            snapshots: &self.snapshots,
            clock: &*self.clock,
            progress: &self.progress,
            memory: self.memory_of_one(snapshot),
            verifies,
        }
    }

    /// Runs `read` on the shared instance. If a state snapshot turns out to be damaged, it runs
    /// again from a good one or from the start of the log.
    pub(crate) fn shared<T>(
        &self,
        snapshot: &Snapshot,
        plan: &Plan,
        target: Version,
        mut read: impl FnMut(&mut Live, &Context<'_>) -> Result<T>,
    ) -> Result<T> {
        let slot = self.slot(&plan.fingerprint);
        let mut slot = slot.lock();
        let snapshot = &snapshot.unrestricted();
        let mut attempt = |verifies: bool| {
            let context = self.context(snapshot, plan, verifies);
            let mut live = slot.take().unwrap_or_else(|| Live::load(&context, target));
            let value = read(&mut live, &context)?;
            *slot = Some(live);
            Ok::<_, Error>(value)
        };
        match attempt(false) {
            Err(error) if error.kind() == ErrorKind::Corrupt => attempt(true),
            done => done,
        }
    }

    /// Returns results that have read at least through a moment, with the commit that they stand
    /// at. They can be read without meeting damage.
    pub(crate) fn results_from(
        &self,
        snapshot: &Snapshot,
        plan: &Plan,
        moment: Moment,
    ) -> Result<(Results, Version)> {
        if moment.recorded_by.is_some() || snapshot.hides_events() {
            return Ok((self.rebuild(snapshot, plan, moment.version, moment)?, moment.version));
        }
        self.reach(snapshot, plan, moment, true)
    }

    /// Returns the shared instance's results, and the commit that they stand at, which is not
    /// before the moment.
    fn reach(
        &self,
        snapshot: &Snapshot,
        plan: &Plan,
        moment: Moment,
        verifies: bool,
    ) -> Result<(Results, Version)> {
        self.shared(snapshot, plan, moment.version, |live, context| {
            live.catch_up(self, context, moment)?;
            if verifies {
                live.instance.results.parts().iter().try_for_each(|part| part.verify())?;
            }
            Ok((live.instance.results.clone(), live.instance.place.version))
        })
    }

    pub(crate) fn results_at(
        &self,
        snapshot: &Snapshot,
        plan: &Plan,
        moment: Moment,
    ) -> Result<Results> {
        self.rewound(snapshot, plan, self.results_from(snapshot, plan, moment)?, moment)
    }

    /// Takes results that have reached a commit back to a moment.
    fn rewound(
        &self,
        snapshot: &Snapshot,
        plan: &Plan,
        reached: (Results, Version),
        moment: Moment,
    ) -> Result<Results> {
        match reached {
            (results, reached) if reached == moment.version => Ok(results),
            (mut results, _) if results.counts.logged_after <= moment.version => {
                results.rewind(moment.version)?;
                Ok(results)
            }
            _ => self.rebuild(snapshot, plan, moment.version, moment),
        }
    }

    /// Computes results from the log alone, and keeps nothing of them.
    pub(crate) fn rebuild(
        &self,
        snapshot: &Snapshot,
        plan: &Plan,
        logged_after: Version,
        through: Moment,
    ) -> Result<Results> {
        let snapshot = &snapshot.unrestricted();
        let mut instance = Instance::logging_after(logged_after);
        instance.prepare_for_corrections(plan, snapshot);
        let context = self.context(snapshot, plan, false);
        context
            .advance(&mut instance, plan, through, Upstreams::none(plan), |_| check_stopped())?;
        Ok(instance.results)
    }

    /// Returns the results at a moment, or the view's failure if it has one then.
    pub(crate) fn readable(
        &self,
        snapshot: &Snapshot,
        plan: &Plan,
        moment: Moment,
    ) -> Result<Results> {
        let results = self.results_at(snapshot, plan, moment)?;
        failures::first(snapshot, plan, &results)?.map_or(Ok(results), Err)
    }
}

impl Live {
    /// Brings the view through a moment, unless it is already beyond it. A save that fails costs
    /// only time after a restart, so it is no error here.
    pub fn catch_up(
        &mut self,
        views: &Views,
        context: &Context<'_>,
        through: Moment,
    ) -> Result<()> {
        if self.instance.place.version > through.version {
            return Ok(());
        }
        let started = context.clock.instant();
        if self.instance.prepare_for_corrections(context.plan, context.snapshot) {
            self.remove_snapshots(context);
        }
        let counts = &mut self.instance.results.counts;
        counts.logged_after = counts.logged_after.min(through.version);
        match context.plan.follower.as_ref().filter(|_| !self.instance.place.cannot_follow) {
            Some(follower) => self.follow(views, context, follower, through)?,
            None => self.advance(context, context.plan, through, Upstreams::none(context.plan))?,
        }
        if context.clock.instant() - started > WORTH_SAVING {
            let _ = self.save(context);
        }
        Ok(())
    }

    fn follow(
        &mut self,
        views: &Views,
        context: &Context<'_>,
        follower: &Plan,
        through: Moment,
    ) -> Result<()> {
        let reached = Reached::new(views, follower, context, through)?;
        let is_logged =
            (reached.logged_after..=through.version).contains(&self.instance.place.followed);
        if !self.instance.has_begun() || !is_logged {
            self.follow_anew(context, follower, &reached)?;
        }
        let upstreams = reached.upstreams(&self.instance, through.version)?;
        drop(reached);
        self.advance(context, follower, through, upstreams)?;
        if self.instance.place.cannot_follow {
            self.remove_snapshots(context);
            self.instance.start_anew();
            self.advance(context, context.plan, through, Upstreams::none(context.plan))?;
        }
        Ok(())
    }

    /// Starts from the followed views' rows, as their changelogs do not reach back far enough.
    fn follow_anew(
        &mut self,
        context: &Context<'_>,
        follower: &Plan,
        reached: &Reached<'_>,
    ) -> Result<()> {
        let old = self.instance.clone();
        self.instance.start_anew();
        let counts = &mut self.instance.results.counts;
        counts.logged_after = counts.logged_after.max(reached.logged_after);
        if !old.has_begun() {
            return Ok(());
        }
        self.remove_snapshots(context);
        let version = self.instance.results.counts.logged_after;
        let moment = |version: i64| context.snapshot.moment(&KnownAt::Version(Version(version)));
        let Place { followed, position, is_unsettled, .. } = old.place;
        if followed.0 + 1 != version.0 || position != moment(followed.0)?.position || is_unsettled {
            return Ok(());
        }
        let upstreams = reached.upstreams(&self.instance, version)?;
        context.advance(&mut self.instance, follower, moment(version.0)?, upstreams, |_| Ok(()))?;
        let results = &mut self.instance.results;
        if (old.results.counts.rows + results.counts.rows) as u64 > LOGGED_ENTRIES {
            return Ok(());
        }
        continue_changelog(follower, old.results, results, version)
    }
}

/// The followed views, after they have been brought to a moment or beyond it.
struct Reached<'a> {
    views: &'a Views,
    plan: &'a Plan,
    context: &'a Context<'a>,
    each: Vec<(Results, Version)>,
    /// Every followed view's changelog has the commits after this one, up to that moment.
    logged_after: Version,
}

impl<'a> Reached<'a> {
    fn new(
        views: &'a Views,
        plan: &'a Plan,
        context: &'a Context<'a>,
        moment: Moment,
    ) -> Result<Self> {
        let reach = |plan| views.reach(context.snapshot, plan, moment, context.verifies);
        let each = plan.followed.iter().map(|followed| reach(&followed.plan));
        let each: Vec<_> = each.collect::<Result<_>>()?;
        let logged_after = each.iter().map(|(results, _)| results.counts.logged_after).max();
        let logged_after = logged_after.unwrap_or_default().min(moment.version);
        Ok(Self { views, plan, context, each, logged_after })
    }

    /// Collects the input that brings an instance from where it stands through a commit.
    fn upstreams(&self, instance: &Instance, through: Version) -> Result<Upstreams<'a>> {
        let mut rows = Vec::new();
        let mut after = instance.place.followed;
        if !instance.has_begun() {
            after = instance.results.counts.logged_after;
            let snapshot = self.context.snapshot;
            let moment = snapshot.moment(&KnownAt::Version(after))?;
            for (followed, reached) in self.plan.followed.iter().zip(&self.each) {
                rows.push(self.views.rewound(snapshot, &followed.plan, reached.clone(), moment)?);
            }
        }
        let changelogs = self.each.iter().map(|(results, _)| &results.changelog);
        Ok(Upstreams::new(self.plan, rows, changelogs, after, through))
    }
}
