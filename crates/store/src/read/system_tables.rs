//! Reads the system tables that grow with the store: its commits, its attempts and its stubs.
//!
//! The older rows of each lie in files, and the newest in the catalog or the memtable. A branch
//! starts with the main line's rows up to its fork.

use std::sync::Arc;

use arrow::array::{Int64Array, RecordBatch};
use arrow::compute::filter_record_batch;
use arrow::compute::kernels::cmp::lt_eq;
use reprise_model::{Error, Result, Version};
use roaring::RoaringTreemap;

use super::snapshot::Snapshot;
use crate::archive::file::DataFile;
use crate::archive::parquet_file::ParquetFile;
use crate::archive::stubs::{self, Stub};
use crate::archive::system::{self, Attempt, VersionInfo};
use crate::log::change::Fork;

impl Snapshot {
    /// Returns the commits after a version that are in no file.
    fn unfiled_versions(&self, after: Version) -> impl Iterator<Item = &VersionInfo> {
        let logged = self.state.memtable.commits_from(move |commit| commit.version > after);
        let recent = self.state.catalog.recent_versions.iter().filter(move |it| it.version > after);
        recent.chain(logged.map(|(commit, _)| commit))
    }

    /// Returns every commit.
    pub fn versions(&self) -> Result<SystemRows> {
        let unfiled = self.unfiled_versions(Version(0));
        let unfiled = VersionInfo::to_rows(&unfiled.cloned().collect::<Vec<_>>())?;
        Ok(SystemRows {
            snapshot: self.clone(),
            files: self.state.catalog.version_files.to_vec(),
            unfiled,
            inherited: self.inherited_rows(Self::versions)?,
        })
    }

    fn inherited_rows(
        &self,
        table: impl FnOnce(&Self) -> Result<SystemRows>,
    ) -> Result<Option<(Box<SystemRows>, Version)>> {
        let rows = |(parent, fork): (Self, &Fork)| Ok((Box::new(table(&parent)?), fork.version));
        self.inherited().map(rows).transpose()
    }

    /// Returns the ticks after a version, in order.
    pub fn ticks(&self, after: Version) -> Result<Vec<VersionInfo>> {
        let is_wanted = |info: &VersionInfo| info.version > after && info.kind == VersionInfo::TICK;
        let mut ticks = Vec::new();
        let mut read = after;
        if let Some((parent, fork)) = self.inherited().filter(|(_, fork)| after < fork.version) {
            ticks = parent.ticks(after)?;
            ticks.retain(|tick| tick.version <= fork.version);
        }
        while let Some(file) =
            self.state.catalog.version_files.iter().find(|file| file.extent.versions.1 > read.0)
        {
            let rows = self.versions_in(file, |extent| extent.versions.1 > read.0)?;
            let infos = (0..rows.num_rows()).map(|row| VersionInfo::of_row(&rows, row));
            ticks.extend(infos.inspect(|info| read = info.version).filter(is_wanted));
        }
        ticks.extend(self.unfiled_versions(after).filter(|info| is_wanted(info)).cloned());
        Ok(ticks)
    }

    /// Returns every duplicate and conflict.
    pub fn attempts(&self) -> Result<SystemRows> {
        self.attempts_after(Version(0))
    }

    /// Returns the attempts after a version, and perhaps some earlier ones.
    pub(crate) fn attempts_after(&self, version: Version) -> Result<SystemRows> {
        let logged = self.state.memtable.commits_from(|commit| commit.version > version);
        let logged: Vec<Attempt> = logged.flat_map(|(_, entry)| &entry.attempts).cloned().collect();
        let files = self.state.catalog.attempt_files.iter();
        Ok(SystemRows {
            snapshot: self.clone(),
            files: files.filter(|file| file.extent.versions.1 > version.0).cloned().collect(),
            unfiled: Attempt::to_rows(&logged)?,
            inherited: self.inherited_rows(|parent| parent.attempts_after(version))?,
        })
    }

    /// Returns what remains of each erased event.
    pub fn stubs(&self) -> Result<SystemRows> {
        let own = self.stubs_in(self.state.catalog.stub_files.to_vec())?;
        Ok(SystemRows { inherited: self.inherited_rows(Self::stubs)?, ..own })
    }

    pub(crate) fn stubs_in(&self, files: Vec<Arc<DataFile>>) -> Result<SystemRows> {
        Ok(SystemRows {
            snapshot: self.clone(),
            files,
            unfiled: Stub::to_rows(&[])?,
            inherited: None,
        })
    }

    pub fn erased_positions(&self) -> Result<RoaringTreemap> {
        let mut erased = RoaringTreemap::new();
        for rows in self.stubs()?.read() {
            erased.extend(stubs::positions(&rows?).iter().map(|position| *position as u64));
        }
        Ok(erased)
    }
}

fn through(rows: &RecordBatch, version: Version) -> Result<RecordBatch, arrow::error::ArrowError> {
    let versions = rows.column(rows.schema().index_of("_version")?);
    filter_record_batch(rows, &lt_eq(versions, &Int64Array::new_scalar(version.0))?)
}

/// A system table that grows with the store.
#[derive(Clone)]
pub struct SystemRows {
    snapshot: Snapshot,
    files: Vec<Arc<DataFile>>,
    /// The newest rows, which are in no file yet.
    pub unfiled: RecordBatch,
    /// A branch starts with the main line's rows through a version.
    inherited: Option<(Box<Self>, Version)>,
}

impl SystemRows {
    /// Reads one row group at a time.
    pub fn read(mut self) -> impl Iterator<Item = Result<RecordBatch>> + Send {
        let inherited = self.inherited.take().into_iter().flat_map(|(rows, version)| {
            rows.read_own().map(move |rows| through(&rows?, version).map_err(Error::bug))
        });
        inherited.chain(self.read_own())
    }

    fn read_own(self) -> impl Iterator<Item = Result<RecordBatch>> + Send {
        let Self { snapshot, files, unfiled, .. } = self;
        let schema = unfiled.schema();
        let groups = files.into_iter().flat_map(move |file| {
            let opened = ParquetFile::open(&snapshot.folder, &file);
            let schema = schema.clone();
            (0..opened.as_ref().map_or(1, |file| file.groups().len())).map(move |group| {
                system::conform(
                    &opened.as_ref().map_err(Error::clone)?.read(group, |_| true, None)?,
                    &schema,
                )
            })
        });
        groups.chain([Ok(unfiled)])
    }
}
