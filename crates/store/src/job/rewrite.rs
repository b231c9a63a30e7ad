//! Writes files anew, for compaction and erasure. The rows stay in their order.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::compute::concat_batches;
use arrow::datatypes::SchemaRef;
use reprise_model::{Error, Result};

use crate::archive::columns;
use crate::archive::file::DataFile;
use crate::archive::file_set::FileSet;
use crate::archive::parquet_file::ParquetFile;
use crate::archive::rows::{self, GROUP_BYTES};
use crate::archive::stubs::Stub;
use crate::archive::system::{self, Attempt, VersionInfo};
use crate::catalog::Catalog;
use crate::log::change::{Change, TableId};
use crate::staging::Job;

pub struct Rewriter<'a> {
    job: &'a Arc<Job>,
    table: TableId,
    folder: String,
    pub schema: SchemaRef,
}

impl<'a> Rewriter<'a> {
    pub fn new(job: &'a Arc<Job>, catalog: &Catalog, table: TableId) -> Result<Self> {
        let schema = match &table {
            TableId::Events(name) => columns::schema(&catalog.tables[name].definition().fields),
            TableId::Versions => VersionInfo::to_rows(&[])?.schema(),
            TableId::Attempts => Attempt::to_rows(&[])?.schema(),
            TableId::Stubs => Stub::to_rows(&[])?.schema(),
        };
        Ok(Self { job, folder: catalog.folder_of(&table), table, schema })
    }

    pub fn open(&self, file: &Arc<DataFile>) -> Result<ParquetFile> {
        ParquetFile::open(&self.job.folder, file)
    }

    /// Puts the rows of some neighbours through `edit`, and joins small row groups.
    pub fn replace(
        &self,
        files: &[Arc<DataFile>],
        mut edit: impl FnMut(RecordBatch) -> Result<RecordBatch>,
    ) -> Result<Change> {
        let schema = &self.schema;
        let mut output = FileSet::new(self.job);
        let mut write = |waiting: &[RecordBatch]| {
            let rows = concat_batches(schema, waiting).map_err(Error::bug)?;
            output.push_rows(&self.folder, schema, &rows)
        };
        let mut waiting = Vec::new();
        let mut rows = 0;
        let mut bytes = 0;
        for file in files {
            for group in self.open(file)?.read_groups() {
                let group = edit(system::conform(&group?, schema)?)?;
                if rows + group.num_rows() > rows::group_rows(schema.fields().len())
                    || bytes > GROUP_BYTES
                {
                    write(&std::mem::take(&mut waiting))?;
                    rows = 0;
                    bytes = 0;
                }
                rows += group.num_rows();
                bytes += group.get_array_memory_size();
                waiting.push(group);
            }
        }
        write(&waiting)?;
        Ok(Change::ReplaceFiles {
            table: self.table.clone(),
            removed: files.iter().map(|file| file.path.clone()).collect(),
            added: output.finish()?.take(&self.folder),
        })
    }
}
