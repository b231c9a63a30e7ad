//! A flush writes the memtable to files, so that the log can drop its entries.
//!
//! It takes the writer three times, each for a moment: to cut the log, to commit the entry that
//! names its files, and to make its checkpoint the current one.

use std::collections::BTreeMap;
use std::sync::Arc;

use reprise_model::Result;

use super::{FLUSH_LOCK, Job};
use crate::archive::columns;
use crate::archive::file::DataFile;
use crate::archive::file_set::FileSet;
use crate::archive::rows::{self, Slice};
use crate::archive::system::{ATTEMPTS_FOLDER, Attempt, VERSIONS_FOLDER, VersionInfo};
use crate::catalog::{Flushed, Table, TableId};
use crate::index::Recent;
use crate::index::run::{Content, Run};
use crate::log::change::{Change, Flush};
use crate::log::entry::Entry;
use crate::log::local;
use crate::memtable::Chunk;
use crate::state::State;
use crate::{Store, checkpoint};

/// Fewer commits than this stay in the catalog, which every reader parses.
const RECENT_VERSIONS: usize = 128;

type Files = Vec<(TableId, Vec<Arc<DataFile>>)>;

impl Store {
    /// Returns how many events it has moved to the archive. Those of a branch are there already.
    pub fn flush(&self) -> Result<u64> {
        let _lock = self.lock(FLUSH_LOCK)?;
        self.on_line(None).flush_locked(false)
    }

    /// With `files_versions`, no commit so far stays in the catalog.
    pub(super) fn flush_locked(&self, files_versions: bool) -> Result<u64> {
        let started = self.write(|writer| {
            let current = self.current_checkpoint()?;
            let state = writer.snapshot().state;
            let is_done = state.memtable.unflushed().next().is_none()
                && current == state.catalog.flushed.sequence
                && (!files_versions || state.catalog.recent_versions.is_empty());
            if is_done {
                return Ok(None);
            }
            if current == state.catalog.link.sequence {
                // A copied store starts with its memtable in a checkpoint, and the next needs another name.
                writer.commit(Entry::default())?;
            }
            let cut = writer.log().cut()?;
            Ok(Some((writer.start_job()?, writer.snapshot().state, current, cut)))
        })?;
        let Some((job, state, current, cut)) = started else { return Ok(0) };
        let mut flush = prepare(&job, &state, files_versions)?;
        flush.unpinned_through = self.oldest_pinned(current)?;
        let flush = Arc::new(flush);
        job.share_all()?;
        self.write(|writer| writer.finish_job(&job, None, vec![Change::Flush(flush.clone())]))?;
        if let Some(replica) = self.replica() {
            return replica.checkpoint(&state, &flush, cut).map(|()| state.memtable.event_count());
        }
        let chain = checkpoint::write(&job.folder, &state, &flush, current)?;
        self.write(|writer| writer.log().raise_trim_boundary(flush.through.sequence))?;
        local::trim(&job.folder, flush.through.sequence)?;
        checkpoint::remove_others(&job.folder, &chain)?;
        Ok(state.memtable.event_count())
    }
}

pub(crate) fn prepare(job: &Arc<Job>, state: &State, files_versions: bool) -> Result<Flush> {
    let catalog = &state.catalog;
    let mut files = Files::new();
    let chunks: Vec<&Arc<Chunk>> = state.memtable.chunks().collect();
    let starts_with_import = |chunk: &Chunk| chunk.entries().next().is_some_and(Entry::is_import);
    // No file may enclose those of an import.
    for stretch in chunks.chunk_by(|_, next| !starts_with_import(next)) {
        files.extend(write_stretch(job, state, stretch)?);
    }
    let mut versions = catalog.recent_versions.to_vec();
    versions.extend(state.memtable.entries().filter_map(|entry| entry.commit.clone()));
    if versions.len() >= RECENT_VERSIONS || files_versions {
        let mut output = FileSet::new(job);
        for versions in std::mem::take(&mut versions).chunks(rows::group_rows(1)) {
            let rows = VersionInfo::to_rows(versions)?;
            output.push_rows(VERSIONS_FOLDER, &rows.schema(), &rows)?;
        }
        files.push((TableId::Versions, output.finish()?.take(VERSIONS_FOLDER)));
    }
    files.retain(|(_, files)| !files.is_empty());
    Ok(Flush {
        through: Flushed {
            sequence: catalog.link.sequence,
            version: catalog.version,
            position: catalog.position,
            record_time: catalog.record_time,
        },
        files,
        runs: write_runs(job, state)?,
        recent_versions: Arc::new(versions),
        unpinned_through: 0,
    })
}

fn write_stretch(job: &Arc<Job>, state: &State, chunks: &[&Arc<Chunk>]) -> Result<Files> {
    let mut by_type: BTreeMap<&str, Vec<Slice>> = BTreeMap::new();
    for (entity_type, events) in chunks.iter().flat_map(|chunk| chunk.tables()) {
        by_type.entry(entity_type).or_default().extend(events.slices.iter().cloned());
    }
    let mut output = FileSet::new(job);
    let mut tables = Vec::new();
    for (entity_type, slices) in by_type {
        let table = &state.catalog.tables[entity_type];
        let folder = Table::data_folder(table.number);
        let definition = table.definition();
        let schema = columns::schema(&definition.fields);
        for rows in rows::groups(&definition.fields, &slices) {
            output.push_rows(&folder, &schema, &rows?)?;
        }
        output.close(&folder)?;
        tables.push((TableId::Events(entity_type.to_owned()), folder));
    }
    let entries = chunks.iter().flat_map(|chunk| chunk.entries());
    let attempts: Vec<Attempt> = entries.flat_map(|entry| &entry.attempts).cloned().collect();
    for attempts in attempts.chunks(rows::group_rows(1)) {
        let rows = Attempt::to_rows(attempts)?;
        output.push_rows(ATTEMPTS_FOLDER, &rows.schema(), &rows)?;
    }
    tables.push((TableId::Attempts, ATTEMPTS_FOLDER.to_owned()));
    let mut finished = output.finish()?;
    Ok(tables.into_iter().map(|(table, folder)| (table, finished.take(&folder))).collect())
}

fn write_runs(job: &Job, state: &State) -> Result<Vec<Arc<Run>>> {
    let write = |it: &Recent| Content::of_memory(&it.stretches[0], &it.counts).write(job);
    Recent::by_stretch(&state.memtable).iter().map(write).collect()
}
