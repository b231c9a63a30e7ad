//! Compares the answers of two sides, each of which is a line at one moment.
//!
//! A side may be real, such as a branch or a tag. It may also be supposed: the main line with a
//! branch applied, or a past report under a new definition. A supposed side is never committed.
//! This module builds the sides, and `reprise_inspect` finds their differences.

use std::sync::Arc;

use reprise_inspect::{Comparison, Subject, compare};
use reprise_model::names::quote;
use reprise_model::{Error, KnownAt, Result, Version, Zone, limits};
use reprise_query::{Session, Statement, parse_script};
use reprise_store::{Edited, Snapshot};
use serde::{Deserialize, Serialize};

use crate::sql::only_query;
use crate::{EditOptions, Engine};

/// What a comparison shows.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct CompareOptions {
    /// Without a query, the comparison shows every view and table.
    pub sql: Option<String>,
    /// At most this many changed rows of each view or table are listed.
    pub limit: Option<usize>,
    pub timezone: Option<Zone>,
}

/// A line at one moment, and what to call it.
struct Side {
    session: Session,
    label: String,
}

impl CompareOptions {
    fn query(&self) -> Result<Option<Vec<Subject>>> {
        let Some(sql) = &self.sql else { return Ok(None) };
        let query = only_query(sql)?
            .ok_or_else(|| Error::invalid("give one query to compare, such as a SELECT"))?;
        Ok(Some(vec![Subject::Query(query.bind(&[])?)]))
    }
}

impl Engine {
    /// Each side is a branch, `main`, or a tag, a version or a record time of this handle's line.
    /// A branch alone is compared with its start, and anything else alone with the present.
    pub fn compare(
        &self,
        first: &str,
        second: Option<&str>,
        shown: &CompareOptions,
    ) -> Result<Comparison> {
        let snapshot = self.visible_snapshot()?;
        let named = self.side_named(&snapshot, first, shown)?;
        let mut notes = Vec::new();
        let fork = snapshot.main_line().catalog().fork_named(first).ok().cloned();
        let sides = match (second, fork) {
            (Some(second), _) => [named, self.side_named(&snapshot, second, shown)?],
            (None, Some(fork)) => {
                let main = snapshot.main_line();
                if main.catalog().position > fork.position {
                    let note = format!(
                        "the main line has got events since version {}. `reprise compare main {first}` compares with its present",
                        fork.version
                    );
                    notes.push(note);
                }
                [self.side(main, Some(&fork.version.to_string()), shown)?, named]
            }
            (None, None) => [named, self.side(snapshot, None, shown)?],
        };
        Ok(Comparison { notes, ..self.compare_sides(sides, shown.query()?, shown)? })
    }

    /// Says what applying a branch would do, and how the main line's answers would change.
    pub fn preview_apply(
        &self,
        branch: &str,
        shown: &CompareOptions,
    ) -> Result<(Edited, Comparison)> {
        let (before, after, edited) = self.suppose_applied(branch, &EditOptions::default())?;
        let after =
            Side { label: format!("main with {branch} applied"), ..self.side(after, None, shown)? };
        let sides = [self.side(before, None, shown)?, after];
        Ok((edited, self.compare_sides(sides, shown.query()?, shown)?))
    }

    /// Compares each report with what it would have been under some definitions. Without `tags`
    /// it takes every tag, and then the present.
    pub fn restate(
        &self,
        definitions: &str,
        tags: &[String],
        shown: &CompareOptions,
    ) -> Result<Vec<Comparison>> {
        let snapshot = self.visible_snapshot()?;
        let catalog = snapshot.catalog();
        let mut moments: Vec<(Version, &str)> = Vec::new();
        let chosen =
            if tags.is_empty() { catalog.tags.keys().collect() } else { Vec::from_iter(tags) };
        for tag in chosen {
            moments.push(snapshot.tag(tag).map(|(name, version)| (version, name))?);
        }
        moments.sort_unstable();
        let labelled = moments
            .into_iter()
            .map(|(version, name)| (version, format!("{name} (version {version})")));
        let present = (catalog.version, format!("the present (version {})", catalog.version));
        // One set of views serves all tags in turn, so that each only reads the events since the last.
        let views = self.views.detached();
        let mut comparisons = Vec::new();
        for (version, label) in labelled.chain(tags.is_empty().then_some(present)) {
            let (supposed, types) = self.supposing(&snapshot, definitions, version, shown)?;
            let reported =
                Side { label, ..self.side(snapshot.clone(), Some(&version.to_string()), shown)? };
            let session = reported.session.like(
                supposed.clone(),
                &version.to_string(),
                Arc::new(views.clone()),
            )?;
            let is_affected = |subject: &Subject| match subject {
                Subject::View(name) => {
                    let [old, new] = [(&self.views, &snapshot), (&views, &supposed)]
                        .map(|(views, snapshot)| self.fingerprint(views, snapshot, name, version));
                    old.is_none() || old != new
                }
                Subject::Entities(name) => types.contains(name),
                _ => false,
            };
            let affected = || {
                Subject::all([&reported.session, &session])
                    .into_iter()
                    .filter(is_affected)
                    .collect()
            };
            let subjects = shown.query()?.unwrap_or_else(affected);
            let restated = Side { session, label: "the new definition".to_owned() };
            comparisons.push(self.compare_sides([reported, restated], Some(subjects), shown)?);
        }
        Ok(comparisons)
    }

    /// Returns the snapshot as it would be if the definitions had held since a version, and the
    /// entity types whose rules they change.
    fn supposing(
        &self,
        real: &Snapshot,
        definitions: &str,
        since: Version,
        shown: &CompareOptions,
    ) -> Result<(Snapshot, Vec<String>)> {
        let mut snapshot = real.clone();
        let mut types = Vec::new();
        let mut views = Vec::new();
        let mut at_present = real.clone();
        for statement in parse_script(definitions)? {
            match statement {
                Statement::CreateView { view, .. } => {
                    let view = self.completed(view, shown.timezone.clone())?;
                    snapshot = snapshot.supposing_view(&view.name, Some(view.clone()), since);
                    at_present = at_present.supposing_view(
                        &view.name,
                        Some(view.clone()),
                        real.catalog().version,
                    );
                    views.push(view);
                }
                Statement::AlterEntity { entity_type, settings } => {
                    let (name, table) = snapshot.table(&entity_type)?;
                    // Today's fields tell whether a rule makes sense, but the other rules are those
                    // of that version.
                    let name = name.to_owned();
                    let mut then = table.definition_at(since).settings();
                    then.fields = table.definition().fields.clone();
                    let altered = then.altered(&settings, &real.catalog().zone()?)?;
                    snapshot = snapshot.supposing_rules(&name, &altered);
                    at_present = at_present.supposing_rules(&name, &altered);
                    types.push(name);
                }
                _ => return Err(no_definition()),
            }
        }
        if snapshot.supposed_after().is_none() {
            return Err(no_definition());
        }
        self.check_views(real, &at_present, views)?;
        Ok((snapshot, types))
    }

    fn side_named(&self, snapshot: &Snapshot, name: &str, shown: &CompareOptions) -> Result<Side> {
        if !KnownAt::is_tag(name) || snapshot.tag(name).is_ok() {
            return self.side(snapshot.clone(), Some(name), shown);
        }
        let line = snapshot.line_named(name).map_err(|_| snapshot.no_tag_or_branch(name))?;
        self.side(line, None, shown)
    }

    fn side(&self, line: Snapshot, known_at: Option<&str>, shown: &CompareOptions) -> Result<Side> {
        let name = line.catalog().fork.as_ref().map_or("main".to_owned(), |fork| fork.name.clone());
        // Both sides show their times in one zone.
        let session =
            self.session_on(line, Some(self.zone_or(shown.timezone.clone())?), known_at)?;
        let version = session.moment().version;
        let label = match known_at.filter(|at| *at != version.to_string()) {
            Some(at) => format!("{name} at {} (version {version})", quote(at)),
            None => format!("{name} at version {version}"),
        };
        Ok(Side { session, label })
    }

    fn compare_sides(
        &self,
        sides: [Side; 2],
        subjects: Option<Vec<Subject>>,
        shown: &CompareOptions,
    ) -> Result<Comparison> {
        let limit = shown.limit.unwrap_or(limits::EXPLAINED);
        self.tasks.run_within(&mut self.budget(), async move {
            let sessions = sides.each_ref().map(|side| &side.session);
            let subjects = subjects.unwrap_or_else(|| Subject::all(sessions));
            compare(sessions, sides.each_ref().map(|side| side.label.clone()), &subjects, limit)
                .await
        })
    }
}

fn no_definition() -> Error {
    Error::invalid(
        "give CREATE OR REPLACE MATERIALIZED VIEW, CREATE OR REPLACE VIEW or ALTER ENTITY to restate",
    )
}
