//! Joins small files and small runs, and writes patched files anew. No answer can change, so
//! these entries take no version. The caller holds the lock of maintenance.

use std::ops::Range;
use std::sync::Arc;

use reprise_model::Result;

use super::rewrite::Rewriter;
use crate::Store;
use crate::archive::file::DataFile;
use crate::archive::file_set::FILE_BYTES;
use crate::catalog::Catalog;
use crate::index::due_for_merging;
use crate::index::run::RunContent;
use crate::log::change::{Change, TableId};

/// Returns the stretches of neighbouring small files that fit in one.
fn small_neighbours(files: &[Arc<DataFile>]) -> Vec<Range<usize>> {
    let mut stretches: Vec<(Range<usize>, u64)> = Vec::new();
    for (index, file) in files.iter().enumerate().filter(|(_, file)| file.bytes < FILE_BYTES / 2) {
        match stretches.last_mut() {
            Some((stretch, bytes)) if stretch.end == index && *bytes + file.bytes <= FILE_BYTES => {
                stretch.end = index + 1;
                *bytes += file.bytes;
            }
            _ => stretches.push((index..index + 1, file.bytes)),
        }
    }
    stretches.into_iter().map(|(stretch, _)| stretch).filter(|it| it.len() > 1).collect()
}

pub(super) fn files_to_compact(catalog: &Catalog) -> u64 {
    let stretches =
        catalog.table_ids().flat_map(|table| small_neighbours(catalog.flushed_files(&table)));
    stretches.map(|stretch| stretch.len() as u64).sum()
}

impl Store {
    /// Joins small files, and returns how many it has joined.
    pub(super) fn compact(&self) -> Result<u64> {
        self.rewrite(|_, files| small_neighbours(files))
    }

    /// Writes the files of overtaken imports anew, with the numbers that their rows really have.
    pub(super) fn rewrite_patched_files(&self) -> Result<u64> {
        self.rewrite(|table, files| {
            let patched = (0..files.len()).filter(|index| files[*index].patch.is_some());
            let patched = patched.filter(|_| *table != TableId::Stubs);
            patched.map(|index| index..index + 1).collect()
        })
    }

    fn rewrite(
        &self,
        plan: impl Fn(&TableId, &[Arc<DataFile>]) -> Vec<Range<usize>>,
    ) -> Result<u64> {
        let catalog = self.snapshot()?.state.catalog;
        let mut job = None;
        let mut changes = Vec::new();
        let mut count = 0;
        for table in catalog.table_ids() {
            let files = catalog.flushed_files(&table);
            for stretch in plan(&table, files) {
                let job = match &mut job {
                    Some(job) => job,
                    none => none.insert(self.start_job()?),
                };
                count += stretch.len() as u64;
                changes.push(
                    Rewriter::new(job, &catalog, table.clone())?.replace(&files[stretch], Ok)?,
                );
            }
        }
        if let Some(job) = job {
            job.share_all()?;
            self.write(|writer| writer.finish_job(&job, None, changes))?;
        }
        Ok(count)
    }

    pub(super) fn merge_runs(&self) -> Result<()> {
        let catalog = self.snapshot()?.state.catalog;
        let Some(runs) = due_for_merging(&catalog.runs) else { return Ok(()) };
        let job = self.start_job()?;
        let parts = runs.iter().map(|run| run.content(&job.folder)).collect::<Result<Vec<_>>>();
        let merged = match parts.and_then(|parts| RunContent::merged(parts).write(&job)) {
            Err(_) if runs.iter().any(|run| run.is_damaged()) => {
                return self.write(|writer| writer.repair_index());
            }
            merged => merged?,
        };
        job.share_all()?;
        let removed: Vec<String> = runs.iter().map(|run| run.path.clone()).collect();
        self.write(|writer| {
            // The writer may have rebuilt the index meanwhile.
            if !writer.catalog().has_runs(&removed) {
                return Ok(());
            }
            writer.finish_job(&job, None, vec![Change::Runs { removed, added: vec![merged] }])
        })
    }
}
