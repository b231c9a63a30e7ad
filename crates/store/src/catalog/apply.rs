//! Applies each [`Change`] of an entry to the catalog. The writer, readers and recovery all run
//! this code, so it must depend on nothing but the entry.

use std::sync::Arc;

use reprise_model::consumer::Consumer;
use reprise_model::{Position, Version, names};

use super::undo::Undo;
use super::{CarriedTimes, Catalog, Contents, Epoch, FormerTag, ImportedFile, Period, Table};
use crate::archive::file::DataFile;
use crate::archive::system::VersionInfo;
use crate::log::change::{Change, Erase, Flush, TableId};
use crate::log::link::Link;

/// The entry that a change belongs to.
struct Context {
    sequence: u64,
    version: Version,
    after: Position,
    last: Position,
}

impl Catalog {
    pub(crate) fn apply(&mut self, link: Link, commit: Option<&VersionInfo>, changes: &[Change]) {
        self.link = link;
        if let Some(commit) = commit {
            let is_carried = |change: &Change| matches!(change, Change::CarriedTimes { .. });
            self.has_stamped |= commit.events > 0 && !changes.iter().any(is_carried);
            self.version = commit.version;
            self.position = commit.last_position;
            self.record_time = commit.record_time;
        }
        let events = commit.map_or(0, |commit| commit.events);
        let context = Context {
            sequence: link.sequence,
            version: self.version,
            after: Position(self.position.0 - events),
            last: self.position,
        };
        for change in changes {
            Arc::make_mut(&mut self.contents).change(change.clone(), &context);
            if matches!(change, Change::Erase(erase) if erase.commit.is_some()) {
                self.has_stamped &= self.event_count() > 0;
            }
        }
    }
}

impl Contents {
    fn change(&mut self, change: Change, entry: &Context) {
        let version = entry.version;
        match change {
            Change::Redefine { entity_type, redefinition } => {
                let table = self.table_mut(entity_type);
                table.redefine(version, redefinition);
                table.changed = entry.sequence;
            }
            Change::AddFiles { table, files } => self.add_files(table, files, entry.sequence),
            Change::ReplaceFiles { table, removed, added } => {
                self.replace_files(table, &removed, added, entry.sequence);
            }
            Change::Runs { removed, added } => {
                let runs = Arc::make_mut(&mut self.runs);
                runs.retain(|run| !removed.contains(&run.path));
                runs.extend(added);
                runs.sort_by_key(|run| run.positions);
            }
            Change::Flush(flush) => self.flush(&flush),
            Change::Erase(erase) => self.erase(&erase, entry),
            Change::Mapping { entity_type, mapping } => {
                self.table_mut(entity_type).mapping = Some(mapping);
            }
            Change::Fingerprint { fingerprint } => {
                let file =
                    ImportedFile { fingerprint, after: entry.after, last: entry.last, version };
                Arc::make_mut(&mut self.imported_files).push(file);
            }
            Change::CarriedTimes { first, last } => {
                self.carried_times.push(CarriedTimes { version, first, last });
            }
            Change::Tag { name, version: tagged } => {
                if let Some(former) = self.tags.remove(&name) {
                    let former = FormerTag { name: name.clone(), version: former, until: version };
                    Arc::make_mut(&mut self.former_tags).push(former);
                }
                if let Some(tagged) = tagged {
                    self.tags.insert(name, tagged);
                }
            }
            Change::Archive { url } => self.archive = url,
            Change::ExternalTable { name, definition } => {
                self.external_tables.remove(&name);
                if let Some(table) = definition {
                    self.external_tables.insert(name, table);
                }
            }
            Change::Retention { of, length } => {
                self.retentions.remove(&of);
                if let Some(length) = length {
                    self.retentions.insert(of, length);
                }
            }
            Change::SecretKey { key } => self.secret_key = Some(key),
            Change::Zone { zone } => self.zone = zone,
            Change::View { name, definition } => {
                Arc::make_mut(self.views.entry(name).or_default()).push((version, definition));
            }
            Change::Schema { schema } => self.schemas.push(version, schema),
            Change::Consumer { name, step: Some(step) } => {
                let new = || Arc::new(Consumer::new(step.topic.clone()));
                Arc::make_mut(self.consumers.entry(name).or_insert_with(new)).apply(step);
            }
            Change::Consumer { name, step: None } => {
                self.consumers.remove(&name);
            }
            Change::Connector { name, change } => {
                let before = self.connectors.remove(&name).map(Arc::unwrap_or_clone);
                if let Some(state) = change.apply(before, version) {
                    self.connectors.insert(name, Arc::new(state));
                }
            }
            Change::Sequenced { through } => {
                self.sequenced_through = self.sequenced_through.max(through);
            }
            Change::Epoch { id } => self.epochs.push(Epoch { id, after: entry.after }),
            Change::Reason { text } => {
                Arc::make_mut(&mut self.reasons).insert(version, text);
            }
            Change::Undo { version: undone, positions, has_own_rows } => {
                let last = if has_own_rows { entry.last } else { entry.after };
                let own_positions = (entry.after.0, last.0);
                self.undos.push(Undo {
                    version: undone,
                    positions,
                    by: version,
                    own_positions,
                    is_in_force: true,
                });
                self.settle_undos();
            }
            Change::Close { name, before, is_locked } => {
                let version = Version(version.0 - 1);
                self.periods.push(Period { name, before, version, is_locked, reopened_by: None });
            }
            Change::Reopen { name } => {
                let named = |period: &&mut Period| names::are_alike(&period.name, &name);
                if let Some(period) = self.periods.iter_mut().rfind(named) {
                    period.reopened_by = Some(version);
                }
            }
            Change::CreateBranch { fork } => self.create_branch(fork),
            Change::OnBranch { id, deltas } => self.change_branch(id, &deltas, entry.sequence),
            Change::TakeOver { url, .. } => self.writer_url = Some(url),
            Change::DropBranch { id } => self.drop_branch(id, entry.sequence),
        }
    }

    /// A checkpoint holds its flush ahead of that flush's entry, so applying a flush twice must
    /// change nothing.
    fn flush(&mut self, flush: &Flush) {
        if flush.through.sequence <= self.flushed.sequence {
            return;
        }
        self.flushed = flush.through;
        for (table, files) in flush.files.iter().cloned() {
            self.add_files(table, files, flush.through.sequence);
        }
        let runs = Arc::make_mut(&mut self.runs);
        runs.extend(flush.runs.iter().cloned());
        runs.sort_by_key(|run| run.positions);
        self.recent_versions = flush.recent_versions.clone();
        Arc::make_mut(&mut self.retired).retain(|(until, _)| *until > flush.unpinned_through);
    }

    fn erase(&mut self, erase: &Erase, entry: &Context) {
        self.last_erasure = entry.version;
        self.first_clean = entry.sequence;
        for erased in &erase.tables {
            let table = self.table_mut(erased.entity_type.clone());
            table.erasures.push((entry.version, erased.events));
            if let Some(span) = erased.redacted_span {
                table.redacted_spans.push((entry.version, span));
            }
            table.redactions.extend(erased.redactions.iter().cloned());
            table.changed = entry.sequence;
            if let Some(version) = erased.reverts_fields_of {
                table.revert_fields(version);
            }
        }
        for consumer in self.consumers.values_mut() {
            for position in &erase.parked {
                Arc::make_mut(consumer).parked.remove(position);
            }
        }
        for (source, place) in &erase.dead_letters {
            if let Some(connector) = self.connectors.get_mut(source) {
                Arc::make_mut(connector).dead_letters.retain(|letter| letter.place() != *place);
            }
        }
        if let Some((version, last)) = erase.commit {
            self.carried_times.retain(|carried| carried.version != version);
            // The file's rows are no longer stored, so it is not one that was imported.
            let is_erased = |file: &ImportedFile| file.last > file.after && file.last == last;
            Arc::make_mut(&mut self.imported_files).retain(|file| !is_erased(file));
            self.undos.retain(|undo| undo.by != version);
            self.settle_undos();
        }
    }

    /// An import's files may have come before those of the appends that it overtook.
    fn add_files(&mut self, table: TableId, added: Vec<Arc<DataFile>>, sequence: u64) {
        let is_of_events = matches!(table, TableId::Events(_));
        let is_ordered = table != TableId::Stubs;
        if let (TableId::Events(entity_type), Some(_)) = (&table, &self.fork) {
            let correcting = added.iter().filter(|file| file.extent.corrections > 0);
            let versions = correcting.flat_map(|it| it.extent.versions.0..=it.extent.versions.1);
            let edits = &mut self.table_mut(entity_type.clone()).edits;
            edits.extend(versions.map(Version));
            edits.dedup();
        }
        let files = self.files_mut(table, sequence);
        files.extend(added);
        if is_ordered {
            files.sort_by_key(|file| file.extent.versions.0);
        }
        let are_apart =
            |pair: &[Arc<DataFile>]| pair[0].extent.positions.1 < pair[1].extent.positions.0;
        assert!(!is_of_events || files.windows(2).all(are_apart), "a table's files overlap");
    }

    fn replace_files(
        &mut self,
        table: TableId,
        removed: &[String],
        added: Vec<Arc<DataFile>>,
        sequence: u64,
    ) {
        let files = self.files_mut(table, sequence);
        let start = files.iter().position(|file| Some(&file.path) == removed.first());
        let start = start.unwrap_or(files.len());
        let found = files[start..].iter().take(removed.len()).map(|file| &file.path);
        assert!(found.eq(removed), "the files to replace are not neighbours in their table");
        let old: Vec<_> = files.splice(start..start + removed.len(), added).collect();
        let of_patches = old.iter().filter_map(|file| file.patch.as_ref()?.own_file());
        let retired = old.iter().chain(of_patches).map(|file| (sequence, file.path.clone()));
        Arc::make_mut(&mut self.retired).extend(retired);
    }

    fn files_mut(&mut self, table: TableId, sequence: u64) -> &mut Vec<Arc<DataFile>> {
        match table {
            TableId::Events(entity_type) => {
                let table = self.table_mut(entity_type);
                table.changed = table.changed.max(sequence);
                &mut table.files
            }
            TableId::Versions => Arc::make_mut(&mut self.version_files),
            TableId::Attempts => Arc::make_mut(&mut self.attempt_files),
            TableId::Stubs => Arc::make_mut(&mut self.stub_files),
        }
    }

    fn table_mut(&mut self, entity_type: String) -> &mut Table {
        let number = self.tables.len() + 1;
        let table = Arc::make_mut(&mut self.tables).entry(entity_type);
        Arc::make_mut(table.or_insert_with(|| Arc::new(Table::new(number))))
    }
}
