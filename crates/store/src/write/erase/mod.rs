//! Erasure, the one exception to immutability.
//!
//! Files are written anew without the events, and one checkpoint puts them in place. From then on no
//! version has the events. A *sweep* then removes the old files, and may be repeated until no reader
//! pins them. `archive/swept` names the last erasure of which nothing is left.

mod attempts;
mod loss;
mod versions;

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::{AsArray, BooleanArray, Int64Array, RecordBatch};
use arrow::compute::filter_record_batch;
use arrow::datatypes::{Int64Type, SchemaRef, TimestampMicrosecondType};
use reprise_model::content::Key;
use reprise_model::{Error, Result, Version};
use roaring::RoaringTreemap;

pub use self::loss::{Loss, Target};
use super::Writer;
use crate::archive::columns::{self, Header};
use crate::archive::file::DataFile;
use crate::archive::file_set::FileSet;
use crate::archive::parquet_file::ParquetFile;
use crate::archive::stubs::{STUBS_FOLDER, Stub};
use crate::archive::system;
use crate::catalog::{Catalog, ImportedFile, Table};
use crate::index::Index;
use crate::index::layer::Entry;
use crate::{Maintenance, Snapshot, backup, folder, log};

const SWEPT: &str = "archive/swept";

impl Snapshot {
    pub(crate) fn swept(&self) -> Version {
        let file = self.folder.find(SWEPT).ok().flatten();
        file.and_then(|file| file.unseal().ok()).unwrap_or_default()
    }

    /// An erasure of whose events some old file may still hold bytes.
    pub fn unfinished_erasure(&self) -> Option<Version> {
        let is_backup = || matches!(self.folder.find(backup::MARKER), Ok(Some(_)));
        Some(self.catalog().last_erasure())
            .filter(|last| *last > Version(0) && *last > self.swept() && !is_backup())
    }
}

impl Writer {
    /// Returns what was lost. If that is nothing, it makes no version.
    pub fn erase(&mut self, target: &Target) -> Result<Vec<Loss>> {
        self.checkpoint()?;
        let losses = self.store.snapshot()?.losses(target)?;
        if losses.is_empty() {
            return Ok(losses);
        }
        let mut catalog = self.catalog_after("erasure", &target.description());
        let mut stubs = FileSet::new(&self.folder, catalog.version, "erase");
        for loss in &losses {
            let table = self.table_without(loss, &mut stubs)?;
            *catalog.table_mut(loss.entity_type.clone()) = table;
        }
        let stubs = stubs.finish()?.take(STUBS_FOLDER);
        Arc::make_mut(&mut catalog.stub_files).extend(stubs.clone());
        let erased = losses.iter().fold(RoaringTreemap::new(), |all, loss| all | &loss.positions);
        let mut attempted = RoaringTreemap::new();
        let attempts = self.attempts_without_names(&erased, target.named_id(), &mut attempted)?;
        catalog.attempt_files = Arc::new(attempts);
        self.clear_sources(&mut catalog, &erased, &attempted)?;
        forget(&mut catalog, target, &erased);
        self.roll(catalog).map_err(Error::with_unknown_outcome)?;
        // With ids that are no longer stored, this writer would take new events for duplicates.
        self.follow_in_index(target, &losses, stubs)
            .inspect_err(|error| self.folder.refuse_writes(error))?;
        self.update_caches().map(|()| losses)
    }

    /// The catalog after a commit that a checkpoint makes, and not the log. The log is empty.
    fn catalog_after(&self, kind: &str, source: &str) -> Catalog {
        let (mut catalog, commit) =
            (self.catalog.clone(), self.begin(kind, source, self.catalog.position));
        catalog.apply(&commit);
        Arc::make_mut(&mut catalog.recent_versions).push(commit.info);
        catalog
    }

    fn table_without(&self, loss: &Loss, stubs: &mut FileSet) -> Result<Table> {
        let (mut table, version) =
            ((*self.catalog.tables[&loss.entity_type]).clone(), self.next_version());
        loss.reverts_fields_of.into_iter().for_each(|version| table.revert_fields(version));
        let schema = columns::schema(&table.definition().fields);
        let relinked = loss.relinked.keys().map(|position| *position as u64).collect();
        let is_touched = |file: &ParquetFile, listed: &DataFile| {
            let mut chunks = file.groups().iter().take(1).flat_map(|group| group.columns());
            Ok(listed.extent.spans_any(&loss.positions)
                || listed.extent.spans_any(&relinked)
                || chunks.any(|chunk| schema.index_of(&chunk.column_path().parts()[0]).is_err()))
        };
        table.files = self.rewrite(&table.files, &schema, is_touched, |rows| {
            stubs.push_rows(STUBS_FOLDER, &stubs_of(&rows, loss, version)?)?;
            survivors(rows, loss)
        })?;
        table.files_changed = version;
        table.erasures.push((version, loss.positions.len()));
        Ok(table)
    }

    /// Puts the row groups of some files through `edit`, and returns the new list of files.
    fn rewrite(
        &self,
        files: &[Arc<DataFile>],
        schema: &SchemaRef,
        is_touched: impl Fn(&ParquetFile, &DataFile) -> Result<bool>,
        mut edit: impl FnMut(RecordBatch) -> Result<RecordBatch>,
    ) -> Result<Vec<Arc<DataFile>>> {
        let mut rewritten = Vec::new();
        for (number, listed) in files.iter().enumerate() {
            let file = ParquetFile::open(&self.folder, listed)?;
            if !is_touched(&file, listed)? {
                rewritten.push(listed.clone());
                continue;
            }
            let (place, step) = (folder::parent(&listed.path), format!("erase-{number:04}"));
            let mut output = FileSet::new(&self.folder, self.next_version(), &step);
            for rows in file.read_groups() {
                output.push_rows(place, &edit(system::conform(&rows?, schema)?)?)?;
            }
            rewritten.extend(output.finish()?.take(place));
        }
        Ok(rewritten)
    }

    fn follow_in_index(
        &mut self,
        target: &Target,
        losses: &[Loss],
        stubs: Vec<Arc<DataFile>>,
    ) -> Result<()> {
        let snapshot = self.store.snapshot()?;
        if let (Target::Entities { ids, .. }, [loss]) = (target, losses)
            && !loss.touches_other_entities
        {
            let entities: HashSet<Key> =
                ids.iter().map(|id| Key::of_entity(&loss.entity_type, id)).collect();
            let keeps = |entry: &Entry| match entry.position {
                0 => !entities.contains(&entry.key),
                position => !loss.contains(position),
            };
            return self.index.erase(keeps, snapshot.stubs_in(stubs)?);
        }
        self.index = Index::open(&self.store, &self.folder, &snapshot)?;
        Ok(())
    }

    /// Removes the files from before the last erasure, and returns whether all are gone.
    pub fn sweep(&mut self) -> Result<bool> {
        self.maintain(&Maintenance { remove_orphans: true, ..Maintenance::archive_only() })?;
        for (_, checkpoint) in self.old_checkpoints()? {
            if checkpoint.unseal::<Catalog>()?.version < self.catalog.last_erasure() {
                return Ok(false);
            }
        }
        self.folder.archive_folders()?.iter().try_for_each(|name| self.folder.sync_folder(name))?;
        self.folder.sync_folder(log::FOLDER).map(|()| true)
    }

    /// The caller has swept the store, and what lies beside it.
    pub fn note_swept(&self) -> Result<()> {
        match self.catalog.last_erasure() {
            Version(0) => Ok(()),
            last => self.folder.replace(SWEPT, &folder::seal(&last)?),
        }
    }
}

fn longs(rows: &RecordBatch, header: Header) -> &Int64Array {
    rows.column(header as usize - 1).as_primitive::<Int64Type>()
}

fn stubs_of(rows: &RecordBatch, loss: &Loss, erasure: Version) -> Result<RecordBatch> {
    let column = |header: Header| rows.column(header as usize - 1);
    let times = |header: Header| column(header).as_primitive::<TimestampMicrosecondType>();
    let (entity_type, ids) = (&loss.entity_type, column(Header::EventId).as_string::<i32>());
    let key = |row: usize, position: i64| {
        let (id, entity_id) =
            (ids.value(row), column(Header::EntityId).as_string::<i32>().value(row));
        match loss.moved_away.contains(position as u64) {
            true => Key::of_event(entity_type, id).within(Key::of_entity(entity_type, entity_id)),
            false => Key::of_event(entity_type, id),
        }
    };
    let positions = longs(rows, Header::Position).values().iter().copied().enumerate();
    let stubs = positions.filter(|(_, position)| loss.contains(*position));
    let stubs = stubs.map(|(row, position)| Stub {
        position,
        version: longs(rows, Header::Version).value(row),
        record_time: times(Header::RecordTime).value(row),
        business_time: times(Header::BusinessTime).value(row),
        entity_type,
        id_hash: Stub::hash(key(row, position)),
        erased_by: erasure.0,
        blocks_id: loss.blocking.contains(position as u64),
    });
    Stub::to_rows(&stubs.collect::<Vec<_>>())
}

fn survivors(rows: RecordBatch, loss: &Loss) -> Result<RecordBatch> {
    let positions = longs(&rows, Header::Position).values();
    let kept: BooleanArray = positions.iter().map(|it| Some(!loss.contains(*it))).collect();
    let links = positions.iter().zip(longs(&rows, Header::Supersedes));
    let links = links.map(|(position, link)| loss.relinked.get(position).copied().unwrap_or(link));
    let mut columns = rows.columns().to_vec();
    columns[Header::Supersedes as usize - 1] = Arc::new(links.collect::<Int64Array>());
    RecordBatch::try_new(rows.schema(), columns)
        .and_then(|rows| filter_record_batch(&rows, &kept))
        .map_err(Error::bug)
}

/// Takes the events' traces out of the checkpoint itself.
fn forget(catalog: &mut Catalog, target: &Target, erased: &RoaringTreemap) {
    for consumer in catalog.consumers.values_mut() {
        Arc::make_mut(consumer).parked.retain(|position, _| !erased.contains(position.0 as u64));
    }
    if let Target::Entities { dead_letters, .. } = target {
        for connector in catalog.connectors.values_mut() {
            Arc::make_mut(connector).dead_letters.retain(|letter| !dead_letters.contains(letter));
        }
    }
    if let Target::Version(version) = target {
        catalog.carried_times.retain(|carried| carried.version != *version);
        // The file's rows are no longer stored, so it is not one that was imported.
        let is_erased =
            |file: &ImportedFile| file.last > file.after && erased.contains(file.last.0 as u64);
        Arc::make_mut(&mut catalog.imported_files).retain(|file| !is_erased(file));
        catalog.has_stamped &= catalog.event_count() > 0;
    }
}
