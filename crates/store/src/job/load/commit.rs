//! Commits a load after the commits that have overtaken it.
//!
//! | What came meanwhile | What the load does |
//! |---|---|
//! | nothing | it writes its record time into its files |
//! | other events, cursors, tags, views, rules | it commits with a [patch](crate::archive::patch) |
//! | events of its own entities | the patch raises its numbers within them |
//! | an event with one of its ids, an erasure, an undo, a schema, a closed period, or other new fields beside its own | it must start again |
//!
//! Either way the result is that of an import which ran alone, at the moment of its commit.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{Array, AsArray, RecordBatch};
use arrow::datatypes::{Int32Type, Int64Type};
use reprise_model::connector::ConnectorChange;
use reprise_model::content::Key;
use reprise_model::definition::Definition;
use reprise_model::{Position, Result, Version};
use xxhash_rust::xxh3::xxh3_64;

use super::{Load, LoadFiles};
use crate::archive::file::{DataFile, Overtaken, Patch};
use crate::archive::file_set::{FileSet, write_plain};
use crate::archive::patch::{self, Rises};
use crate::archive::system::{ATTEMPTS_FOLDER, VersionInfo};
use crate::catalog::Catalog;
use crate::index::memory::{Counts, Ids};
use crate::index::run::{RunContent, SortedRun};
use crate::log::change::{Change, TableId};
use crate::log::entry::Entry;
use crate::read::snapshot::Supposed;
use crate::write::evolution;
use crate::{Filter, Header, Scan, Snapshot};

/// The writer is held while the last events that came meanwhile are checked, so they are few.
const FEW_EVENTS: i64 = 5000;
/// Sending the files of more events than this to a shared archive would hold the writer for too long.
const MANY_EVENTS: i64 = 100_000;
const MOST_ROUNDS: usize = 20;

pub enum Loaded {
    Committed(Version),
    /// Nothing was stored, as a commit that came meanwhile changes what its rows mean.
    Overtaken,
}

/// What the load has found out about the events that were committed since it began.
struct ConcurrentCommits {
    checked: Position,
    /// The highest number that they have given to each of the load's entities.
    highest: HashMap<Key, i32>,
    /// For those entities, how far the load's own numbers rise.
    rises: Rises,
    has_conflict: bool,
}

impl ConcurrentCommits {
    fn after(checked: Position) -> Self {
        Self { checked, highest: HashMap::new(), rises: Rises::new(), has_conflict: false }
    }
}

impl Load {
    /// Writes the load's ids as runs. No row may be admitted afterwards.
    pub fn write_index(&mut self) -> Result<()> {
        self.sequencer.pending.write_all(&self.job)
    }

    /// Makes the load durable and visible. Every group must have been pushed to `files`.
    pub fn commit(mut self, LoadFiles(mut files): LoadFiles) -> Result<Loaded> {
        files.close_all()?;
        self.write_index()?;
        if self.is_sent_early() {
            self.job.share_all()?;
        }
        let mut meanwhile = ConcurrentCommits::after(self.base.catalog().position);
        for _ in 0..MOST_ROUNDS {
            let now = self.store.snapshot()?;
            if now.catalog().position.0 - meanwhile.checked.0 < FEW_EVENTS {
                break;
            }
            self.check(&now, &mut meanwhile)?;
        }
        let store = self.store.clone();
        store.write(|writer| {
            self.check(&writer.snapshot(), &mut meanwhile)?;
            let is_free = !meanwhile.has_conflict
                && !self.is_edit_outdated(&writer.snapshot())?
                && !self.has_source_moved(writer.catalog());
            let Some(changes) = self.redefinitions(writer.catalog()).filter(|_| is_free) else {
                return Ok(Loaded::Overtaken);
            };
            if let Some(entry) = self.entry(writer.catalog(), files, changes, &meanwhile)? {
                writer.finish_job(&self.job, entry.commit, entry.changes)?;
            }
            Ok(Loaded::Committed(writer.catalog().version))
        })
    }

    /// Returns the store as it would be if the load were committed right after its snapshot.
    pub(crate) fn suppose(mut self, LoadFiles(mut files): LoadFiles) -> Result<Snapshot> {
        files.close_all()?;
        self.write_index()?;
        let catalog = self.base.catalog();
        let mut snapshot = self.base.clone();
        let changes = self.redefinitions(catalog).unwrap_or_default();
        let meanwhile = ConcurrentCommits::after(catalog.position);
        if let Some(entry) = self.entry(catalog, files, changes, &meanwhile)? {
            snapshot.state.apply_unlogged(entry)?;
        }
        snapshot.supposed = Some(Supposed { after: catalog.version, _job: Some(self.job.clone()) });
        Ok(snapshot)
    }

    /// Files that are in a shared archive cannot be stamped any more, so they always get a patch.
    fn is_sent_early(&self) -> bool {
        self.store.shared.is_some() && self.sequencer.events() > MANY_EVENTS
    }

    fn has_source_moved(&self, catalog: &Catalog) -> bool {
        let source = catalog.connector(&self.options.source).ok();
        self.step.as_ref().is_some_and(|(moved, _)| source.is_none_or(|it| it.moved != *moved))
    }

    /// An undo depends on which commits have delivered its rows, and a new definition on the old
    /// ones. Returns whether either has changed.
    fn is_edit_outdated(&self, now: &Snapshot) -> Result<bool> {
        let changes = self.edit.as_ref().map_or(&[][..], |edit| &edit.changes);
        let base = self.base.catalog();
        let catalog = now.catalog();
        if changes.iter().any(|change| matches!(change, Change::Undo { .. })) {
            for rows in now.attempts_after(base.version)?.read() {
                let rows = rows?;
                let versions = rows.column(0).as_primitive::<Int64Type>().values();
                if versions.iter().any(|version| *version > base.version.0) {
                    return Ok(true);
                }
            }
        }
        let is_redefined = catalog.definition_versions().last() > Some(&base.version);
        Ok(!changes.is_empty() && is_redefined)
    }

    /// Compares the load with the events that have not been checked yet.
    fn check(&mut self, now: &Snapshot, meanwhile: &mut ConcurrentCommits) -> Result<()> {
        const COLUMNS: [Header; 4] =
            [Header::EventId, Header::EntityId, Header::ShardSequence, Header::Supersedes];
        let base = self.base.catalog();
        let catalog = now.catalog();
        let has_other_times =
            catalog.has_stamped || catalog.carried_times.len() != base.carried_times.len();
        let is_respelled = |named: &String| now.table(named).is_ok_and(|(name, _)| name != named);
        meanwhile.has_conflict |= catalog.last_erasure() != base.last_erasure()
            || self.options.named_type.as_ref().is_some_and(is_respelled)
            || catalog.schemas.len() != base.schemas.len()
            || catalog.undos.len() != base.undos.len()
            || catalog.periods.len() != base.periods.len()
            || (self.record_times.is_some() && has_other_times);
        let after = std::mem::replace(&mut meanwhile.checked, catalog.position);
        for entity_type in self.entity_types.clone() {
            if meanwhile.has_conflict
                || after == catalog.position
                || !catalog.tables.contains_key(&entity_type)
            {
                continue;
            }
            let scan = Scan::of_headers(
                &entity_type,
                now.present(),
                &COLUMNS,
                Filter { after, ..Filter::default() },
            );
            now.scan(&scan, |rows| self.check_rows(&entity_type, &rows, meanwhile))?;
        }
        Ok(())
    }

    fn check_rows(
        &mut self,
        entity_type: &str,
        rows: &RecordBatch,
        meanwhile: &mut ConcurrentCommits,
    ) -> Result<()> {
        let has_corrections = rows.column(3).null_count() < rows.num_rows();
        meanwhile.has_conflict |=
            self.options.depends_on_events || (has_corrections && self.sequencer.has_read_chains);
        let seed = xxh3_64(entity_type.as_bytes());
        let mut same_id = Vec::new();
        for row in 0..rows.num_rows() {
            let text = |column: usize| rows.column(column).as_string::<i32>().value(row);
            let (id, entity) = Key::of_both(seed, text(0), text(1));
            self.sequencer.pending.find(id, &mut same_id)?;
            let sequence = rows.column(2).as_primitive::<Int32Type>().value(row);
            let is_higher =
                meanwhile.highest.get(&entity).is_none_or(|highest| *highest < sequence);
            let Some(own) = self.sequencer.pending.count(entity)?.filter(|_| is_higher) else {
                continue;
            };
            let before =
                self.with_committed(|_, committed| committed.index.highest(entity))?.unwrap_or(0);
            let rise = sequence.checked_sub(before).filter(|rise| own.checked_add(*rise).is_some());
            meanwhile.has_conflict |=
                self.sequencer.has_given_sequences || rise.is_none() || sequence < 0;
            meanwhile.highest.insert(entity, sequence);
            if let Some(rise) = rise.filter(|rise| *rise > 0) {
                meanwhile.rises.insert(entity, rise);
            }
        }
        meanwhile.has_conflict |= !same_id.is_empty();
        Ok(())
    }

    /// Returns the load's changes to definitions, unless they clash with those that have come
    /// meanwhile.
    fn redefinitions(&self, catalog: &Catalog) -> Option<Vec<Change>> {
        let base = self.base.catalog();
        let of = |catalog: &Catalog, name: &str| {
            catalog.tables.get(name).map(|it| it.definition()).unwrap_or_default()
        };
        for entity_type in &self.entity_types {
            // A new twin of a field takes the names that the load gave to the older one.
            let is_twin =
                of(catalog, entity_type).fields.iter().any(|it| it.since > Some(base.position.0));
            let is_recaptured =
                of(catalog, entity_type).captured_from != of(base, entity_type).captured_from;
            if is_twin || (self.options.depends_on_events && is_recaptured) {
                return None;
            }
        }
        let mut changes = Vec::new();
        for grown in self.evolution.changed() {
            let before = of(base, &grown.entity_type);
            let now = of(catalog, &grown.entity_type);
            let own = grown
                .definition
                .fields
                .shifted(base.position.0, catalog.position.0 - base.position.0);
            let fields = merged(&before.fields, &own, &now.fields)?.clone();
            let [before, own, now] = [&before, &grown.definition, &now].map(|it| it.settings());
            let definition = Definition { fields, ..merged(&before, &own, &now)?.clone() };
            changes.push(evolution::redefine(catalog, &grown.entity_type, &definition));
        }
        Some(changes)
    }

    /// Builds the entry that follows `catalog`. There is none if the load changes nothing.
    fn entry(
        &self,
        catalog: &Catalog,
        mut files: FileSet,
        mut changes: Vec<Change>,
        meanwhile: &ConcurrentCommits,
    ) -> Result<Option<Entry>> {
        let usual_kind = if self.step.is_some() { VersionInfo::INGEST } else { "import" };
        let kind = self.edit.as_ref().map_or(usual_kind, |edit| edit.kind);
        let commit =
            self.store.commit_after(catalog, kind, &self.options.source, self.sequencer.events());
        let shift = catalog.position.0 - self.base.catalog().position.0;
        let is_overtaken = commit.version != self.version() || self.is_sent_early();
        if !is_overtaken {
            files.stamp(commit.record_time)?;
        }
        let mut files = files.finish()?;
        let events = self
            .groups
            .folders
            .iter()
            .map(|(name, folder)| (TableId::Events(name.clone()), &**folder));
        let tables = events.chain([(TableId::Attempts, ATTEMPTS_FOLDER)]);
        let mut added: Vec<_> = tables.map(|(table, folder)| (table, files.take(folder))).collect();
        added.retain(|(_, files)| !files.is_empty());
        if let Some(edit) = &self.edit {
            changes.extend_from_slice(&edit.changes);
        }
        if let Some((_, step)) = &self.step {
            changes.push(Change::Connector {
                name: self.options.source.to_lowercase(),
                change: ConnectorChange::Step(step.clone()),
            });
        }
        if added.is_empty() && changes.is_empty() {
            return Ok(None);
        }
        changes.extend(self.edit.as_ref().and_then(|edit| edit.reason.clone()));
        let mut runs: Vec<Arc<SortedRun>> =
            self.sequencer.pending.runs().map(|it| it.shifted(shift, it.covered)).collect();
        if is_overtaken {
            self.patch(&mut added, &commit, shift, &meanwhile.rises)?;
            runs.extend(self.run_of_rises(&commit, &meanwhile.rises)?);
        }
        if let Some((entity_type, mapping)) = self.options.mapping.clone()
            && (self.groups.folders.contains_key(&entity_type)
                || catalog.tables.contains_key(&entity_type))
        {
            changes.push(Change::Mapping { entity_type, mapping });
        }
        changes.extend(added.into_iter().map(|(table, files)| Change::AddFiles { table, files }));
        if !runs.is_empty() {
            changes.push(Change::Runs { removed: Vec::new(), added: runs });
        }
        if let Some((first, last)) = self.record_times {
            changes.push(Change::CarriedTimes { first, last });
        }
        if let Some(fingerprint) = self.fingerprint {
            changes.push(Change::Fingerprint { fingerprint });
        }
        Ok(Some(Entry { commit: Some(commit), changes, ..Entry::default() }))
    }

    fn patch(
        &self,
        added: &mut [(TableId, Vec<Arc<DataFile>>)],
        commit: &VersionInfo,
        shift: i64,
        rises: &Rises,
    ) -> Result<()> {
        let folder = self.groups.folders.values().next().filter(|_| !rises.is_empty());
        let write =
            |folder: &String| write_plain(&self.job, folder, "patch", &patch::encode_rises(rises)?);
        let rises = folder.map(write).transpose()?;
        for (table, files) in added {
            let entity_type =
                if let TableId::Events(name) = table { Some(name.clone()) } else { None };
            let patch = Patch::Overtaken(Overtaken {
                after: self.base.catalog().position.0,
                shift,
                version: commit.version,
                record_time: (!self.options.carries_record_times).then_some(commit.record_time),
                rises: entity_type.zip(rises.clone()),
            });
            for file in files.iter_mut().map(Arc::make_mut) {
                file.extent = patch.extent(file.extent);
                file.patch = Some(patch.clone());
            }
        }
        Ok(())
    }

    /// The load's own runs have the numbers from before their rise, so one more run holds the
    /// raised ones.
    fn run_of_rises(&self, commit: &VersionInfo, rises: &Rises) -> Result<Option<Arc<SortedRun>>> {
        if rises.is_empty() {
            return Ok(None);
        }
        let mut counts = Counts::default();
        for (entity, rise) in rises {
            counts.raise(*entity, self.sequencer.pending.count(*entity)?.unwrap_or(0) + rise);
        }
        let ids = Ids::after(commit.last_position.0);
        RunContent::of_memory(&ids, &counts).write(&self.job).map(Some)
    }
}

/// Takes the side that has changed, unless both have in different ways.
fn merged<'a, T: PartialEq>(before: &T, own: &'a T, now: &'a T) -> Option<&'a T> {
    if own == before || own == now {
        Some(now)
    } else if now == before {
        Some(own)
    } else {
        None
    }
}
