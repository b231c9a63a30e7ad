//! Writes a memtable's events, attempts and commits to Parquet files, and its ids to sorted runs.
//!
//! Both a [flush](crate::job::flush) of the main line and each commit on a branch do this.

use std::collections::BTreeMap;
use std::sync::Arc;

use reprise_model::Result;

use crate::archive::file::DataFile;
use crate::archive::file_set::FileSet;
use crate::archive::slice::Slice;
use crate::archive::system::{ATTEMPTS_FOLDER, Attempt, VERSIONS_FOLDER, VersionInfo};
use crate::archive::{columns, rows};
use crate::catalog::Table;
use crate::index::run::{RunContent, SortedRun};
use crate::indexer::MemtableIndex;
use crate::log::change::{Flush, Flushed, TableId};
use crate::log::entry::Entry;
use crate::memtable::Chunk;
use crate::staging::Job;
use crate::state::State;

/// Fewer commits than this stay in the catalog, which every reader parses.
const RECENT_VERSIONS: usize = 128;

type Files = Vec<(TableId, Vec<Arc<DataFile>>)>;

pub(crate) fn prepare(job: &Arc<Job>, state: &State, archives_versions: bool) -> Result<Flush> {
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
    if versions.len() >= RECENT_VERSIONS || archives_versions {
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

fn write_runs(job: &Job, state: &State) -> Result<Vec<Arc<SortedRun>>> {
    let write = |it: &MemtableIndex| RunContent::of_memory(&it.stretches[0], &it.counts).write(job);
    MemtableIndex::by_stretch(&state.memtable).iter().map(write).collect()
}
