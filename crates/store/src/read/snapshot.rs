//! A [`Snapshot`] is the store at one version. It also finds the earlier moment that a version, a
//! tag or a time stands for.

use std::sync::Arc;

use arrow::array::RecordBatch;
use reprise_model::restriction::Restriction;
use reprise_model::{Error, KnownAt, Position, RecordTime, Result, Version, names};
use roaring::RoaringTreemap;
use serde::{Deserialize, Serialize};

use super::cache::{Cache, FileKey};
use crate::archive::file::{DataFile, Extent};
use crate::archive::parquet_file::ParquetFile;
use crate::archive::system::{self, VersionInfo};
use crate::catalog::{Catalog, Table};
use crate::folder::Folder;
use crate::memtable::Memtable;
use crate::staging::Job;
use crate::state::State;

/// Nothing that a snapshot reads is removed while it or a clone of it lives.
#[derive(Clone)]
pub struct Snapshot {
    pub(crate) folder: Folder,
    pub(crate) state: State,
    /// The snapshot is read as if the events at these positions had never come.
    pub(super) hidden: Option<Arc<RoaringTreemap>>,
    pub(super) correction_mode: CorrectionMode,
    pub(crate) supposed: Option<Supposed>,
    pub(super) restricted: Option<Restricted>,
    pub(crate) cache: Arc<Cache>,
    /// Whoever holds the writer or the lock of maintenance needs no pin, as no file is replaced
    /// meanwhile.
    _pin: Option<Arc<dyn Send + Sync>>,
}

/// How a snapshot shows a branch's own corrections.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum CorrectionMode {
    AsStored,
    #[default]
    WithFirstRecordTime,
    /// The corrections through this position replace the first revisions of their chains.
    InPlace(Position),
}

/// Marks a snapshot that shows something which has not been committed.
#[derive(Clone)]
pub(crate) struct Supposed {
    /// The last commit that is real.
    pub after: Version,
    /// The job keeps the files that the snapshot reads.
    pub _job: Option<Arc<Job>>,
}

#[derive(Clone)]
pub(crate) struct Restricted {
    pub(super) restriction: Restriction,
    /// The state of the same line with nothing left out.
    pub(super) whole: Arc<State>,
}

/// A prefix of the log.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Moment {
    pub version: Version,
    pub position: Position,
    /// Cuts inside a version whose events have an older system's record times.
    pub recorded_by: Option<RecordTime>,
}

impl Snapshot {
    pub(crate) fn new(
        folder: Folder,
        cache: Arc<Cache>,
        state: State,
        pin: Option<Arc<dyn Send + Sync>>,
    ) -> Self {
        Self {
            folder,
            state,
            hidden: None,
            correction_mode: CorrectionMode::default(),
            supposed: None,
            restricted: None,
            cache,
            _pin: pin,
        }
    }

    /// Returns a snapshot that has only the events that are in files.
    pub(crate) fn without_memtable(&self) -> Self {
        let state = State { memtable: Memtable::default(), ..self.state.clone() };
        Self { state, ..self.clone() }
    }

    pub(crate) fn open(&self, file: &Arc<DataFile>) -> Result<Arc<ParquetFile>> {
        self.cache.open(&self.folder, file)
    }

    /// Returns the store as if some events had never come. With an event, its corrections must be
    /// left out too.
    pub fn without(&self, positions: RoaringTreemap) -> Self {
        Self { hidden: (!positions.is_empty()).then(|| Arc::new(positions)), ..self.clone() }
    }

    /// Nothing that is computed from a snapshot that hides events may be kept.
    pub fn hides_events(&self) -> bool {
        self.hidden.is_some()
    }

    pub fn catalog(&self) -> &Catalog {
        &self.state.catalog
    }

    /// Finds an entity type by its name, in any letter case if only one fits.
    pub fn table(&self, name: &str) -> Result<(&str, &Table)> {
        if let Some((name, table)) = self.state.catalog.tables.get_key_value(name) {
            return Ok((name, table));
        }
        let types = self.state.catalog.tables.keys().map(String::as_str);
        let found = names::find(name, types.clone())
            .and_then(|index| self.state.catalog.tables.iter().nth(index));
        found.map(|(name, table)| (name.as_str(), &**table)).ok_or_else(|| {
            Error::not_found(format!(
                "there is no entity type {}. {}",
                names::quote(name),
                names::alternatives(name, "entity types", types)
            ))
        })
    }

    pub fn present(&self) -> Moment {
        Moment {
            version: self.state.catalog.version,
            position: self.state.catalog.position,
            recorded_by: None,
        }
    }

    pub fn moment(&self, known_at: &KnownAt) -> Result<Moment> {
        match known_at {
            KnownAt::Version(version) => self.moment_of(*version),
            KnownAt::Tag(tag) => self.moment_of(self.tag(tag)?.1),
            KnownAt::Time(time) => self.moment_at(*time),
        }
    }

    pub fn tag(&self, name: &str) -> Result<(&str, Version)> {
        let tags = self.state.catalog.tags.keys().map(String::as_str);
        let found = names::find(name, tags.clone())
            .and_then(|index| self.state.catalog.tags.iter().nth(index));
        found.map(|(name, version)| (name.as_str(), *version)).ok_or_else(|| {
            Error::not_found(format!(
                "there is no tag {}. {}",
                names::quote(name),
                names::alternatives(name, "tags", tags)
            ))
        })
    }

    fn moment_of(&self, version: Version) -> Result<Moment> {
        Ok(Moment { version, position: self.version(version)?.last_position, recorded_by: None })
    }

    fn moment_at(&self, time: RecordTime) -> Result<Moment> {
        let later = self.first_version(
            |info| info.record_time > time,
            |extent| extent.record_times.1 > time.micros(),
        )?;
        let committed =
            later.map_or(self.state.catalog.version, |info| Version(info.version.0 - 1));
        let mut carried = self.state.catalog.carried_times.iter();
        match carried.rfind(|carried| carried.first <= time && carried.version > committed) {
            Some(carried) => {
                Ok(Moment { recorded_by: Some(time), ..self.moment_of(carried.version)? })
            }
            None => self.moment_of(committed),
        }
    }

    pub fn version(&self, version: Version) -> Result<VersionInfo> {
        let newest = self.state.catalog.version;
        if !(Version(0)..=newest).contains(&version) {
            return Err(Error::not_found(format!(
                "version {version} does not exist. The versions are 0 (the empty store) to {newest}"
            )));
        }
        let found = if version == Version(0) {
            None
        } else {
            self.first_version(
                |info| info.version >= version,
                |extent| extent.versions.1 >= version.0,
            )?
        };
        Ok(found.unwrap_or_default())
    }

    /// Returns the commit that stored an event.
    pub fn version_holding(&self, position: Position) -> Result<VersionInfo> {
        let found = self.first_version(
            |info| info.last_position >= position,
            |extent| extent.positions.1 >= position.0,
        )?;
        found.ok_or_else(|| Error::bug(format!("no commit holds position {position}")))
    }

    /// Finds the first commit for which `is_reached` holds. It must hold for all later ones too.
    fn first_version(
        &self,
        is_reached: impl Fn(&VersionInfo) -> bool,
        is_reached_in: impl Fn(&Extent) -> bool,
    ) -> Result<Option<VersionInfo>> {
        if let Some((parent, fork)) = self.inherited()
            && let Some(found) = parent.first_own_version(&is_reached, &is_reached_in)?
            && found.version <= fork.version
        {
            return Ok(Some(found));
        }
        self.first_own_version(&is_reached, &is_reached_in)
    }

    fn first_own_version(
        &self,
        is_reached: impl Fn(&VersionInfo) -> bool,
        is_reached_in: impl Fn(&Extent) -> bool,
    ) -> Result<Option<VersionInfo>> {
        if let Some(file) =
            self.state.catalog.version_files.iter().find(|file| is_reached_in(&file.extent))
        {
            let rows = self.versions_in(file, &is_reached_in)?;
            let mut row = 0;
            let mut end = rows.num_rows();
            while row < end {
                let middle = row.midpoint(end);
                match is_reached(&VersionInfo::of_row(&rows, middle)) {
                    true => end = middle,
                    false => row = middle + 1,
                }
            }
            if row < rows.num_rows() {
                return Ok(Some(VersionInfo::of_row(&rows, row)));
            }
        }
        let recent = &self.state.catalog.recent_versions;
        let logged =
            || self.state.memtable.commits_from(&is_reached).next().map(|(commit, _)| commit);
        Ok(recent.get(recent.partition_point(|info| !is_reached(info))).or_else(logged).cloned())
    }

    /// Reads the first row group of a file of commits for which `is_reached_in` holds.
    pub(super) fn versions_in(
        &self,
        file: &Arc<DataFile>,
        is_reached_in: impl Fn(&Extent) -> bool,
    ) -> Result<RecordBatch> {
        let parquet = self.open(file)?;
        let none = VersionInfo::to_rows(&[])?;
        let extents = (0..parquet.groups().len()).map(|group| parquet.group_extent(group));
        let Some((group, _)) = extents.enumerate().find(|(_, extent)| is_reached_in(extent)) else {
            return Err(self
                .folder
                .damaged(&file.path, "it lacks commits that the checkpoint says it has"));
        };
        let mut last = self.cache.last_versions.lock();
        let key = (FileKey::of(file), group);
        if let Some((_, rows)) = last.as_ref().filter(|(read, _)| *read == key) {
            return Ok(rows.clone());
        }
        let rows = system::conform(&parquet.read(group, |_| true, None)?, &none.schema())?;
        *last = Some((key, rows.clone()));
        Ok(rows)
    }

    /// Returns the size of the log that is not archived yet, and the time of its oldest event.
    pub fn unarchived(&self) -> (u64, Option<RecordTime>) {
        let memtable = &self.state.memtable;
        let bytes = memtable.unflushed().map(|logged| logged.bytes as u64).sum();
        let oldest =
            memtable.entries().filter_map(|it| it.commit.as_ref()).find(|it| it.events > 0);
        (bytes, oldest.map(|commit| commit.record_time))
    }
}
