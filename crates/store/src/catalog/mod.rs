//! The catalog is all that the store knows besides the events in its memtable: definitions, tags,
//! branches and the list of its files.
//!
//! Only [`Catalog::apply`] changes a committed catalog. Its large parts are behind `Arc`s and are
//! copied on write, so each snapshot can keep a catalog of its own.

mod apply;
mod branch;
mod table;
pub mod undo;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use reprise_model::connector::ConnectorState;
use reprise_model::consumer::Consumer;
use reprise_model::content::Fingerprint;
use reprise_model::definition::{Definition, Retained, View};
use reprise_model::external::ExternalTable;
use reprise_model::schema::Schemas;
use reprise_model::{Error, Position, RecordTime, Result, Version, Zone, names};
use serde::{Deserialize, Serialize};

pub use self::branch::MAIN_LINE;
pub use self::table::Table;
use self::undo::Undo;
use crate::archive::file::DataFile;
use crate::archive::stubs::STUBS_FOLDER;
use crate::archive::system::{ATTEMPTS_FOLDER, VERSIONS_FOLDER, VersionInfo};
use crate::index::run::SortedRun;
use crate::log::change::{Flushed, Fork, TableId};
use crate::log::link::Link;

/// A catalog at one version. Every commit changes the few values here, and most commits leave the
/// contents as they are.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Catalog {
    pub version: Version,
    pub position: Position,
    pub record_time: RecordTime,
    /// The last entry that has been applied.
    pub(crate) link: Link,
    /// Whether any event has a record time from this store's clock.
    pub(crate) has_stamped: bool,
    pub(crate) contents: Arc<Contents>,
}

impl std::ops::Deref for Catalog {
    type Target = Contents;

    fn deref(&self) -> &Contents {
        &self.contents
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Contents {
    /// The first epoch began with the store, and each restore begins another.
    pub epochs: Vec<Epoch>,
    pub tables: Arc<BTreeMap<String, Arc<Table>>>,
    pub tags: BTreeMap<String, Version>,
    /// What each tag meant before it was moved or dropped, from the oldest change on.
    #[serde(default)]
    pub former_tags: Arc<Vec<FormerTag>>,
    zone: Option<String>,
    /// The keys are names in lower case.
    #[serde(default)]
    views: BTreeMap<String, Arc<ViewHistory>>,
    #[serde(default)]
    pub schemas: Schemas,
    #[serde(default)]
    pub consumers: BTreeMap<String, Arc<Consumer>>,
    /// The keys are names in lower case.
    #[serde(default)]
    pub connectors: BTreeMap<String, Arc<ConnectorState>>,
    /// The keys are names in lower case.
    #[serde(default)]
    pub external_tables: BTreeMap<String, Arc<ExternalTable>>,
    /// The URL of the remote archive.
    #[serde(default)]
    pub archive: Option<String>,
    /// The server that has last taken over the log, if that is shared.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) writer_url: Option<String>,
    /// The highest number that an outside sequencer has given to a stored event.
    #[serde(default)]
    pub sequenced_through: i64,
    #[serde(default)]
    pub retentions: BTreeMap<Retained, Duration>,
    /// The key of the placeholders that stand for credentials. A store of the first release gets
    /// one when it first needs it.
    #[serde(default)]
    pub secret_key: Option<String>,
    /// The imports of files whose rows have no ids of their own, in order.
    #[serde(default)]
    pub imported_files: Arc<Vec<ImportedFile>>,
    /// What users have said about their commits.
    #[serde(default)]
    pub reasons: Arc<BTreeMap<Version, String>>,
    #[serde(default)]
    pub undos: Vec<Undo>,
    /// Every closing of a period, from the first on.
    #[serde(default)]
    pub periods: Vec<Period>,
    /// Only a branch has a fork.
    #[serde(default)]
    pub fork: Option<Fork>,
    /// The main line has each branch's catalog under its id.
    #[serde(default)]
    pub branches: BTreeMap<u64, Catalog>,
    pub(crate) carried_times: Vec<CarriedTimes>,
    pub(crate) version_files: Arc<Vec<Arc<DataFile>>>,
    /// Archived commits that are too few for a file of their own.
    pub(crate) recent_versions: Arc<Vec<VersionInfo>>,
    pub(crate) attempt_files: Arc<Vec<Arc<DataFile>>>,
    #[serde(default)]
    pub(crate) stub_files: Arc<Vec<Arc<DataFile>>>,
    #[serde(default)]
    pub(crate) last_erasure: Version,
    #[serde(default)]
    pub(crate) flushed: Flushed,
    /// The id index of the events in files, from the oldest run on.
    #[serde(default)]
    pub(crate) runs: Arc<Vec<Arc<SortedRun>>>,
    /// The files that a reader may still need, each with the entry that replaced it.
    #[serde(default)]
    pub(crate) retired: Arc<Vec<(u64, String)>>,
    /// A checkpoint before this entry is from before the last erasure, or of format 1.
    #[serde(default)]
    pub(crate) first_clean: u64,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct FormerTag {
    pub name: String,
    pub version: Version,
    /// The commit that moved or dropped it.
    pub until: Version,
}

/// The business time before a bound, which has been reported and is not expected to change.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Period {
    pub name: String,
    /// The bound, in microseconds.
    pub before: i64,
    /// The period's tag names this version, and the next is the commit that closed it.
    pub version: Version,
    pub is_locked: bool,
    pub reopened_by: Option<Version>,
}

/// The definition that each version gave to a view's name. `None` means that it dropped the view.
type ViewHistory = Vec<(Version, Option<Arc<View>>)>;

/// Before a view was created it is read with its first definition.
fn view_in(history: &ViewHistory, version: Version) -> Option<(Version, Arc<View>)> {
    let later = history.partition_point(|(since, _)| *since <= version);
    let mut candidates = history[later.saturating_sub(1)..].iter();
    candidates.find_map(|(since, view)| Some((*since, view.clone()?)))
}

/// A stretch of a store's history. A restore or a branch starts a new one, since its positions may
/// mean other events from there on.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Epoch {
    pub id: u64,
    /// The last position that it shares with the epoch before.
    pub after: Position,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct ImportedFile {
    pub fingerprint: Fingerprint,
    /// The file's new events lie after this position, through `last`.
    pub after: Position,
    pub last: Position,
    #[serde(default)]
    pub version: Version,
}

/// The span of record times that one import has carried over from an older system.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct CarriedTimes {
    pub version: Version,
    pub first: RecordTime,
    pub last: RecordTime,
}

impl Catalog {
    /// Returns the version of the last erasure, or version 0 if there has been none.
    pub fn last_erasure(&self) -> Version {
        self.contents.last_erasure
    }

    /// Counts the events that are stored and not erased.
    pub fn event_count(&self) -> u64 {
        self.position.0 as u64 - self.stub_files.iter().map(|file| file.extent.rows).sum::<u64>()
    }

    pub fn zone(&self) -> Result<Zone> {
        self.zone.as_deref().map_or(Ok(Zone::UTC), str::parse)
    }

    pub fn consumer(&self, name: &str) -> Result<&Arc<Consumer>> {
        self.consumers.get(name).ok_or_else(|| {
            let alternatives =
                names::alternatives(name, "consumers", self.consumers.keys().map(String::as_str));
            Error::not_found(format!("there is no consumer {}. {alternatives}", names::quote(name)))
        })
    }

    pub fn connector(&self, name: &str) -> Result<&Arc<ConnectorState>> {
        self.connectors.get(&name.to_lowercase()).ok_or_else(|| {
            let known = self.connectors.keys().map(String::as_str);
            Error::not_found(format!(
                "there is no source or sink {}. {}",
                names::quote(name),
                names::alternatives(name, "sources and sinks", known)
            ))
        })
    }

    /// Returns the view of this name at a version, plain or materialized, and since when it has
    /// been so defined.
    pub fn any_view_at(&self, name: &str, version: Version) -> Option<(Version, Arc<View>)> {
        view_in(self.views.get(&name.to_lowercase())?, version)
    }

    /// Works like [`Self::any_view_at`], but finds only a materialized view.
    pub fn view_at(&self, name: &str, version: Version) -> Option<(Version, Arc<View>)> {
        self.any_view_at(name, version).filter(|(_, view)| !view.is_plain)
    }

    pub fn any_view(&self, name: &str) -> Option<Arc<View>> {
        self.any_view_at(name, self.version).map(|(_, view)| view)
    }

    pub fn view(&self, name: &str) -> Option<Arc<View>> {
        self.any_view(name).filter(|view| !view.is_plain)
    }

    pub fn all_views(&self) -> impl Iterator<Item = Arc<View>> {
        self.views.values().filter_map(|history| history.last()?.1.clone())
    }

    /// Returns the materialized views.
    pub fn views(&self) -> impl Iterator<Item = Arc<View>> {
        self.all_views().filter(|view| !view.is_plain)
    }

    /// Returns the names in lower case that have ever been a view's.
    pub fn view_names(&self) -> impl Iterator<Item = &String> {
        self.views.keys()
    }

    /// Returns the versions that changed an entity type's definition or a view's, in order. A
    /// branch's corrections are among them, as they too change what all earlier events come to.
    pub fn definition_versions(&self) -> BTreeSet<Version> {
        let of_types = self.tables.values().flat_map(|table| table.definition_versions());
        let edits = self.tables.values().flat_map(|table| table.edits.iter().copied());
        let of_views = self.views.values().flat_map(|history| history.iter());
        of_types.chain(edits).chain(of_views.map(|(since, _)| *since)).collect()
    }

    /// Returns the period of this name that is closed now.
    pub fn closed_period(&self, name: &str) -> Option<&Period> {
        self.closed_periods().find(|period| names::are_alike(&period.name, name))
    }

    pub fn closed_periods(&self) -> impl Iterator<Item = &Period> + Clone {
        self.periods.iter().filter(|period| period.reopened_by.is_none())
    }

    /// Returns this catalog as if one version had given a view this definition, and no other
    /// version any.
    pub(crate) fn supposing_view(
        &self,
        name: &str,
        view: Option<Arc<View>>,
        since: Version,
    ) -> Self {
        let mut catalog = self.clone();
        let views = &mut Arc::make_mut(&mut catalog.contents).views;
        views.insert(name.to_lowercase(), Arc::new(vec![(since, view)]));
        catalog
    }

    /// Returns this catalog as if an entity type had always had these rules.
    pub(crate) fn supposing_rules(&self, entity_type: &str, rules: &Definition) -> Self {
        let mut catalog = self.clone();
        let tables = Arc::make_mut(&mut Arc::make_mut(&mut catalog.contents).tables);
        if let Some(table) = tables.get_mut(entity_type) {
            Arc::make_mut(table).suppose(rules);
        }
        catalog
    }

    pub(crate) fn table_ids(&self) -> impl Iterator<Item = TableId> {
        let events = self.tables.keys().cloned().map(TableId::Events);
        events.chain([TableId::Versions, TableId::Attempts, TableId::Stubs])
    }

    pub(crate) fn files_of(&self, table: &TableId) -> &[Arc<DataFile>] {
        match table {
            TableId::Events(name) => self.tables.get(name).map_or(&[], |table| &table.files),
            TableId::Versions => &self.version_files,
            TableId::Attempts => &self.attempt_files,
            TableId::Stubs => &self.stub_files,
        }
    }

    /// Returns a table's files up to the last flush. Events of the memtable may lie between the
    /// later ones.
    pub(crate) fn flushed_files(&self, table: &TableId) -> &[Arc<DataFile>] {
        let files = self.files_of(table);
        let is_flushed = |file: &Arc<DataFile>| file.extent.versions.0 <= self.flushed.version.0;
        &files[..files.iter().take_while(|file| is_flushed(file)).count()]
    }

    pub(crate) fn has_runs(&self, paths: &[String]) -> bool {
        paths.iter().all(|path| self.runs.iter().any(|run| run.path == *path))
    }

    /// Returns the folder for a table's new files.
    pub(crate) fn folder_of(&self, table: &TableId) -> String {
        match table {
            TableId::Events(name) => Table::data_folder(self.tables[name].number),
            TableId::Versions => VERSIONS_FOLDER.to_owned(),
            TableId::Attempts => ATTEMPTS_FOLDER.to_owned(),
            TableId::Stubs => STUBS_FOLDER.to_owned(),
        }
    }

    /// Returns every file of the archive, including those of branches. This line's events come with
    /// their type.
    pub fn files(&self) -> impl Iterator<Item = (Option<&str>, &Arc<DataFile>)> {
        let of_branches = self.branches.values().flat_map(Self::own_files);
        self.own_files().chain(of_branches.map(|(_, file)| (None, file)))
    }

    fn own_files(&self) -> impl Iterator<Item = (Option<&str>, &Arc<DataFile>)> {
        let events = self
            .tables
            .iter()
            .flat_map(|(name, table)| table.files.iter().map(|file| (Some(name.as_str()), file)));
        let system = [&self.version_files, &self.attempt_files, &self.stub_files];
        let system = system.into_iter().flat_map(|files| files.iter());
        let of_patches = self.tables.values().flat_map(|table| &table.files);
        let of_patches: BTreeMap<&str, &Arc<DataFile>> = of_patches
            .filter_map(|file| file.patch.as_ref()?.own_file())
            .map(|file| (file.path.as_str(), file))
            .collect();
        events.chain(system.chain(of_patches.into_values()).map(|file| (None, file)))
    }
}
