//! Everything the store knows besides the events in its memtable.

mod apply;
mod table;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use reprise_model::connector::ConnectorState;
use reprise_model::consumer::Consumer;
use reprise_model::content::Fingerprint;
use reprise_model::definition::{Retained, View};
use reprise_model::external::ExternalTable;
use reprise_model::schema::Schemas;
use reprise_model::{Error, Position, RecordTime, Result, Version, Zone, names};
use serde::{Deserialize, Serialize};

pub use self::table::Table;
use crate::archive::file::DataFile;
use crate::archive::stubs::STUBS_FOLDER;
use crate::archive::system::{ATTEMPTS_FOLDER, VERSIONS_FOLDER, VersionInfo};
use crate::index::run::Run;
use crate::log::entry::Link;

/// Every commit changes these few values, and most leave the contents as they are.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Catalog {
    pub version: Version,
    pub position: Position,
    pub record_time: RecordTime,
    /// The last entry.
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
    /// The first began with the store, and each restore begins another.
    pub epochs: Vec<Epoch>,
    pub tables: Arc<BTreeMap<String, Arc<Table>>>,
    pub tags: BTreeMap<String, Version>,
    /// What each tag meant before it was moved or dropped, from the oldest change on.
    #[serde(default)]
    pub former_tags: Arc<Vec<FormerTag>>,
    zone: Option<String>,
    /// By name in lower case.
    #[serde(default)]
    views: BTreeMap<String, Arc<ViewHistory>>,
    #[serde(default)]
    pub schemas: Schemas,
    #[serde(default)]
    pub consumers: BTreeMap<String, Arc<Consumer>>,
    /// By name in lower case.
    #[serde(default)]
    pub connectors: BTreeMap<String, Arc<ConnectorState>>,
    /// By name in lower case.
    #[serde(default)]
    pub external_tables: BTreeMap<String, Arc<ExternalTable>>,
    /// The URL of the remote archive.
    #[serde(default)]
    pub archive: Option<String>,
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
    pub(crate) runs: Arc<Vec<Arc<Run>>>,
    /// The files that a reader may still need, each with the entry that replaced it.
    #[serde(default)]
    pub(crate) retired: Arc<Vec<(u64, String)>>,
    /// A checkpoint before this entry is from before the last erasure, or of format 1.
    #[serde(default)]
    pub(crate) first_clean: u64,
}

/// The last entry whose events, attempts and commit are in files.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Flushed {
    pub sequence: u64,
    pub version: Version,
    pub position: Position,
    pub record_time: RecordTime,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct FormerTag {
    pub name: String,
    pub version: Version,
    /// The commit that moved or dropped it.
    pub until: Version,
}

/// An entity type or a system table, as the owner of files.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TableId {
    Events(String),
    Versions,
    Attempts,
    Stubs,
}

/// What each version made of a name. `None` dropped the view.
type ViewHistory = Vec<(Version, Option<Arc<View>>)>;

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
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct CarriedTimes {
    pub version: Version,
    pub first: RecordTime,
    pub last: RecordTime,
}

impl Catalog {
    /// Version 0 if there has been none.
    pub fn last_erasure(&self) -> Version {
        self.contents.last_erasure
    }

    /// The events that are stored and not erased.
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

    /// The view of this name at a version, and since when it has been so defined. Before a view
    /// was created it is read with its first definition.
    pub fn view_at(&self, name: &str, version: Version) -> Option<(Version, Arc<View>)> {
        let history = self.views.get(&name.to_lowercase())?;
        let later = history.partition_point(|(since, _)| *since <= version);
        let mut candidates = history[later.saturating_sub(1)..].iter();
        candidates.find_map(|(since, view)| Some((*since, view.clone()?)))
    }

    pub fn view(&self, name: &str) -> Option<Arc<View>> {
        self.view_at(name, self.version).map(|(_, view)| view)
    }

    pub fn views(&self) -> impl Iterator<Item = Arc<View>> {
        self.views.values().filter_map(|history| history.last()?.1.clone())
    }

    /// The versions that changed an entity type's definition or a view's, in order.
    pub fn definition_versions(&self) -> BTreeSet<Version> {
        let of_types = self.tables.values().flat_map(|table| table.definition_versions());
        let of_views = self.views.values().flat_map(|history| history.iter());
        of_types.chain(of_views.map(|(since, _)| *since)).collect()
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

    /// Where a table's new files go.
    pub(crate) fn folder_of(&self, table: &TableId) -> String {
        match table {
            TableId::Events(name) => Table::data_folder(self.tables[name].number),
            TableId::Versions => VERSIONS_FOLDER.to_owned(),
            TableId::Attempts => ATTEMPTS_FOLDER.to_owned(),
            TableId::Stubs => STUBS_FOLDER.to_owned(),
        }
    }

    /// Every file of the archive, with the entity type that it belongs to, if any.
    pub fn files(&self) -> impl Iterator<Item = (Option<&str>, &Arc<DataFile>)> {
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
