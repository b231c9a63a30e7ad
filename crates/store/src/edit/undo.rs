//! Undoes a commit, and keeps the history.
//!
//! A revision *stands* while some commit that is not undone has delivered it, as its original or as
//! a duplicate. An id shows the last of its revisions that stands, and is void if none does. An undo
//! works that out anew for each id that the commit has delivered, and stores what differs.

use std::collections::{BTreeSet, HashSet};

use arrow::array::{Array, AsArray};
use arrow::datatypes::Int64Type;
use reprise_model::names::quote;
use reprise_model::{Error, Position, Result, Version};
use roaring::RoaringTreemap;

use super::{Edit, Editor, Links, STEP, positions};
use crate::catalog::undo::{self, Undo};
use crate::log::change::Change;
use crate::{Filter, Snapshot, VersionInfo};

/// At most this many other commits are named as the reason why rows stay.
const NAMED_VERSIONS: usize = 3;

/// A range of positions that a commit has delivered again.
struct Duplicates {
    version: Version,
    positions: std::ops::Range<u64>,
}

/// Which revisions stand, given some undos.
struct Standing {
    undos: Vec<Undo>,
    redelivered: RoaringTreemap,
}

impl Standing {
    fn new(undos: Vec<Undo>, duplicates: &[Duplicates]) -> Self {
        let mut standing = Self { undos, redelivered: RoaringTreemap::new() };
        for Duplicates { version, positions } in duplicates {
            if !standing.is_undone(*version) {
                standing.redelivered.insert_range(positions.clone());
            }
        }
        standing
    }

    fn is_undone(&self, version: Version) -> bool {
        self.undos.iter().any(|undo| undo.is_in_force && undo.version == version)
    }

    /// Returns the revision that an id shows, given its last one, or `None` if the id is void.
    fn shown(&self, links: &Links, last: i64) -> Option<i64> {
        let stands = |position: &i64| {
            !undo::is_withdrawn(&self.undos, *position)
                || self.redelivered.contains(*position as u64)
        };
        links.back_from(last).find(stands).filter(|position| !links.is_void(*position))
    }
}

fn duplicates(snapshot: &Snapshot) -> Result<Vec<Duplicates>> {
    let mut found = Vec::new();
    for rows in snapshot.attempts()?.read() {
        let rows = rows?;
        let longs = |column: usize| rows.column(column).as_primitive::<Int64Type>();
        let is_duplicate = |row: &usize| {
            rows.column(2).as_string::<i32>().value(*row) == "duplicate" && longs(5).is_valid(*row)
        };
        for row in (0..rows.num_rows()).filter(is_duplicate) {
            let first = longs(5).value(row) as u64;
            let count = longs(6).value(row) as u64;
            found.push(Duplicates {
                version: Version(longs(0).value(row)),
                positions: first..first + count,
            });
        }
    }
    Ok(found)
}

impl Editor {
    pub fn undo(&mut self, version: Version) -> Result<()> {
        let base = self.base().clone();
        let commit = base.version(version)?;
        let duplicates = duplicates(&base)?;
        let own = (commit.last_position.0 - commit.events, commit.last_position.0);
        let mut delivered = RoaringTreemap::new();
        for run in duplicates.iter().filter(|run| run.version == version) {
            delivered.insert_range(run.positions.clone());
        }
        delivered.insert_range(own.0 as u64 + 1..=own.1 as u64);
        check_undoable(&base, &commit, &delivered)?;

        let mut undos = base.catalog().undos.clone();
        let before = Standing::new(undos.clone(), &duplicates);
        let by = Version(base.catalog().version.0 + 1);
        undos.push(Undo { version, positions: own, by, own_positions: (0, 0), is_in_force: true });
        undo::settle(&mut undos);
        let after = Standing::new(undos, &duplicates);
        let mut kept = RoaringTreemap::new();
        for entity_type in base.catalog().tables.keys() {
            kept |= self.undo_type(entity_type, &delivered, &before, &after)?;
        }
        self.edited.kept = kept.len();
        self.edited.notes.extend(why_kept(&base, &kept, &duplicates, &after)?);
        self.add_change(Change::Undo { version, positions: own, has_own_rows: true });
        Ok(())
    }

    /// Returns the delivered positions whose ids stay as they are.
    fn undo_type(
        &mut self,
        entity_type: &str,
        delivered: &RoaringTreemap,
        before: &Standing,
        after: &Standing,
    ) -> Result<RoaringTreemap> {
        let base = self.base().clone();
        let first = Position(delivered.min().unwrap_or(0) as i64 - 1);
        let through = Some(Position(delivered.max().unwrap_or(0) as i64));
        let filter = Filter { after: first, through, ..Filter::default() };
        let mut own = positions(&base, entity_type, filter)?;
        own.retain(|position| delivered.contains(*position as u64));
        let mut kept = RoaringTreemap::new();
        if own.is_empty() {
            return Ok(kept);
        }
        let links = Links::read(&base, entity_type, Position(0))?;
        let mut seen = HashSet::new();
        for step in own.chunks(STEP) {
            let mut changed = Vec::new();
            for position in step {
                let last = links.last(*position);
                if links.earlier.contains_key(&last) && !seen.insert(last) {
                    continue;
                }
                let shown = after.shown(&links, last);
                if shown != before.shown(&links, last) && (shown.is_some() || !links.is_void(last))
                {
                    changed.push((last, shown));
                } else if !links.is_void(last) {
                    kept.insert(*position as u64);
                }
            }
            let restored = changed.iter().filter_map(|(_, shown)| *shown).collect();
            let mut restored = base.submitted(entity_type, restored)?;
            let edit = |(last, shown): (i64, Option<i64>)| match shown
                .and_then(|it| restored.remove(&it))
            {
                Some(content) => Edit::Correct(last, content.into(), "as it was before".to_owned()),
                None => Edit::Void(last),
            };
            self.edit(entity_type, changed.into_iter().map(edit).collect())?;
        }
        Ok(kept)
    }
}

fn check_undoable(base: &Snapshot, commit: &VersionInfo, delivered: &RoaringTreemap) -> Result<()> {
    let version = commit.version;
    let undos = &base.catalog().undos;
    if let Some(undo) = undos.iter().find(|undo| undo.is_in_force && undo.version == version) {
        return Err(Error::invalid(format!("version {version} was undone by version {}", undo.by)));
    } else if delivered.is_empty() {
        return Err(Error::not_found(format!(
            "version {version} ({} {}) has no events to undo. system.versions lists the commits",
            commit.kind,
            quote(&commit.source)
        )));
    }
    Ok(())
}

fn why_kept(
    base: &Snapshot,
    kept: &RoaringTreemap,
    duplicates: &[Duplicates],
    after: &Standing,
) -> Result<Vec<String>> {
    let rows = |count: u64| {
        if count == 1 { "1 row stays".to_owned() } else { format!("{count} rows stay") }
    };
    let mut versions = BTreeSet::new();
    let mut shared = kept & &after.redelivered;
    for run in duplicates.iter().filter(|run| !after.is_undone(run.version)) {
        if kept.rank(run.positions.end - 1) > kept.rank(run.positions.start.saturating_sub(1)) {
            versions.insert(run.version);
        }
    }
    // The commit may itself have delivered duplicates of another's rows.
    let mut holder = VersionInfo::default();
    for position in kept.iter().filter(|it| !undo::is_withdrawn(&after.undos, *it as i64)) {
        if !holder.holds(Position(position as i64)) {
            holder = base.version_holding(Position(position as i64))?;
        }
        versions.insert(holder.version);
        shared.insert(position);
    }
    let mut named = Vec::new();
    for version in versions.iter().take(NAMED_VERSIONS) {
        named.push(format!("version {version} ({})", quote(&base.version(*version)?.source)));
    }
    if versions.len() > NAMED_VERSIONS {
        named.push("others".to_owned());
    }
    let mut notes = Vec::new();
    if !shared.is_empty() {
        notes.push(format!("{}, as also delivered by {}", rows(shared.len()), named.join(", ")));
    }
    if kept.len() > shared.len() {
        notes.push(format!("{}, as corrected by a later version", rows(kept.len() - shared.len())));
    }
    Ok(notes)
}
