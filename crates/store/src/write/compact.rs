//! Compaction. It only concatenates, so files stay in position order and no answer can change.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::compute::concat_batches;
use arrow::datatypes::SchemaRef;
use reprise_model::{Error, Result, Version};

use crate::archive::file::DataFile;
use crate::archive::file_set::{FILE_BYTES, FileSet};
use crate::archive::parquet_file::ParquetFile;
use crate::archive::rows::{self, GROUP_BYTES};
use crate::archive::system;
use crate::folder::Folder;

/// The runs of neighbouring small files that fit in one.
pub fn plan(files: &[Arc<DataFile>]) -> Vec<Range<usize>> {
    let mut runs: Vec<(Range<usize>, u64)> = Vec::new();
    for (index, file) in files.iter().enumerate().filter(|(_, file)| file.bytes < FILE_BYTES / 2) {
        match runs.last_mut() {
            Some((run, bytes)) if run.end == index && *bytes + file.bytes <= FILE_BYTES => {
                (run.end, *bytes) = (index + 1, *bytes + file.bytes)
            }
            _ => runs.push((index..index + 1, file.bytes)),
        }
    }
    runs.into_iter().map(|(run, _)| run).filter(|run| run.len() > 1).collect()
}

/// Rewrites the planned runs of one table, and returns its new list of files.
pub fn rewrite(
    folder: &Folder,
    version: Version,
    files: &[Arc<DataFile>],
    schema: &SchemaRef,
) -> Result<Vec<Arc<DataFile>>> {
    let mut rewritten = files.to_vec();
    for run in plan(files).into_iter().rev() {
        let table_folder = crate::folder::parent(&files[run.start].path);
        let mut output = FileSet::new(folder, version, &format!("compact-{:04}", run.start));
        let (mut waiting, mut rows, mut bytes) = (Vec::new(), 0, 0);
        let mut flush = |waiting: &mut Vec<RecordBatch>| {
            output.push_rows(
                table_folder,
                &concat_batches(schema, &std::mem::take(waiting)).map_err(Error::bug)?,
            )
        };
        for file in &files[run.clone()] {
            for group in ParquetFile::open(folder, file)?.read_groups() {
                let group = system::conform(&group?, schema)?;
                if rows + group.num_rows() > rows::group_rows(schema.fields().len())
                    || bytes > GROUP_BYTES
                {
                    flush(&mut waiting)?;
                    (rows, bytes) = (0, 0);
                }
                (rows, bytes) = (rows + group.num_rows(), bytes + group.get_array_memory_size());
                waiting.push(group);
            }
        }
        flush(&mut waiting)?;
        rewritten.splice(run, output.finish()?.take(table_folder));
    }
    Ok(rewritten)
}
