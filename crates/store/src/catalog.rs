//! Everything the store knows besides its events. A checkpoint is this, as JSON, at one version,
//! and [`Catalog::apply`] brings it forward through the log.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use reprise_model::connector::{ConnectorChange, ConnectorState};
use reprise_model::consumer::Consumer;
use reprise_model::content::Fingerprint;
use reprise_model::definition::{Definition, Retained, View};
use reprise_model::external::ExternalTable;
use reprise_model::fields::Fields;
use reprise_model::schema::Schemas;
use reprise_model::{Error, Position, RecordTime, Result, Version, Zone, names};
use serde::{Deserialize, Serialize};

use crate::archive::file::DataFile;
use crate::archive::system::VersionInfo;
use crate::log::commit::{Change, Commit};

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Catalog {
    pub version: Version,
    pub position: Position,
    pub record_time: RecordTime,
    /// The first began with the store, and each restore begins another.
    pub epochs: Vec<Epoch>,
    pub tables: BTreeMap<String, Arc<Table>>,
    pub tags: BTreeMap<String, Version>,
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
    /// Whether any event has a record time from this store's clock.
    pub(crate) has_stamped: bool,
    pub(crate) carried_times: Vec<CarriedTimes>,
    pub(crate) version_files: Arc<Vec<Arc<DataFile>>>,
    /// Archived commits that are too few for a file of their own.
    pub(crate) recent_versions: Arc<Vec<VersionInfo>>,
    pub(crate) attempt_files: Arc<Vec<Arc<DataFile>>>,
    #[serde(default)]
    pub(crate) stub_files: Arc<Vec<Arc<DataFile>>>,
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

/// One entity type.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Table {
    /// Names its folder, as no user's text may.
    pub number: usize,
    definitions: Vec<(Version, Arc<Definition>)>,
    pub mapping: Option<String>,
    /// In position order. All lie before the events that are still in the log.
    pub files: Vec<Arc<DataFile>>,
    pub(crate) files_changed: Version,
    /// Each version that erased some of its events, and how many.
    #[serde(default)]
    pub erasures: Vec<(Version, u64)>,
}

impl Table {
    /// Version 0 if there has been none.
    pub fn last_erasure(&self) -> Version {
        self.erasures.last().map_or(Version(0), |(version, _)| *version)
    }

    /// Each definition, with the version that made it.
    pub fn definitions(&self) -> &[(Version, Arc<Definition>)] {
        &self.definitions
    }

    pub(crate) fn fields_before(&self, version: Version) -> Fields {
        let earlier = self.definitions.iter().rfind(|(since, _)| *since < version);
        earlier.map(|(_, definition)| definition.fields.clone()).unwrap_or_default()
    }

    /// Takes back what a version and those after it made of the fields.
    pub(crate) fn revert_fields(&mut self, version: Version) {
        let fields = self.fields_before(version);
        for (_, definition) in self.definitions.iter_mut().filter(|(since, _)| *since >= version) {
            Arc::make_mut(definition).fields = fields.clone();
        }
    }

    pub fn definition(&self) -> Arc<Definition> {
        self.definitions.last().map(|(_, definition)| definition.clone()).unwrap_or_default()
    }

    /// Before the type existed it is read with its first definition, and has no rows.
    pub fn definition_at(&self, version: Version) -> Arc<Definition> {
        let later = self.definitions.partition_point(|(since, _)| *since <= version);
        self.definitions
            .get(later.saturating_sub(1))
            .map(|(_, definition)| definition.clone())
            .unwrap_or_default()
    }

    pub(crate) fn folder(number: usize) -> String {
        format!("archive/table-{number:04}")
    }

    pub(crate) fn data_folder(number: usize) -> String {
        format!("{}/data", Self::folder(number))
    }
}

impl Catalog {
    /// Version 0 if there has been none.
    pub fn last_erasure(&self) -> Version {
        self.tables.values().map(|table| table.last_erasure()).max().unwrap_or_default()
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
        let of_types = self.tables.values().flat_map(|table| &table.definitions);
        let of_views = self.views.values().flat_map(|history| history.iter());
        of_types.map(|(since, _)| *since).chain(of_views.map(|(since, _)| *since)).collect()
    }

    /// Every Parquet file, with the entity type or system table that it belongs to.
    pub fn files(&self) -> impl Iterator<Item = (Option<&str>, &Arc<DataFile>)> {
        let events = self
            .tables
            .iter()
            .flat_map(|(name, table)| table.files.iter().map(|file| (Some(name.as_str()), file)));
        let system = [&self.version_files, &self.attempt_files, &self.stub_files];
        events.chain(system.into_iter().flat_map(|files| files.iter()).map(|file| (None, file)))
    }

    pub(crate) fn apply(&mut self, commit: &Commit) {
        let version = commit.info.version;
        let mut is_carried = false;
        for change in commit.changes.iter().cloned() {
            match change {
                Change::Define { entity_type, definition } => {
                    self.table_mut(entity_type).definitions.push((version, definition))
                }
                Change::Mapping { entity_type, mapping } => {
                    self.table_mut(entity_type).mapping = Some(mapping)
                }
                Change::Fingerprint { fingerprint } => {
                    let (after, last) = (self.position, commit.info.last_position);
                    let file = ImportedFile { fingerprint, after, last };
                    Arc::make_mut(&mut self.imported_files).push(file);
                }
                Change::Files { entity_type, files } => self.add_files(entity_type, files, version),
                Change::AttemptFiles { files } => {
                    Arc::make_mut(&mut self.attempt_files).extend(files)
                }
                Change::CarriedTimes { first, last } => {
                    is_carried = true;
                    self.carried_times.push(CarriedTimes { version, first, last });
                }
                Change::Tag { name, version: Some(tagged) } => drop(self.tags.insert(name, tagged)),
                Change::Tag { name, version: None } => drop(self.tags.remove(&name)),
                Change::Archive { url } => self.archive = url,
                Change::ExternalTable { name, definition } => {
                    self.external_tables.remove(&name);
                    self.external_tables.extend(definition.map(|table| (name, table)));
                }
                Change::Retention { of, length } => {
                    self.retentions.remove(&of);
                    self.retentions.extend(length.map(|length| (of, length)));
                }
                Change::SecretKey { key } => self.secret_key = Some(key),
                Change::Zone { zone } => self.zone = zone,
                Change::View { name, definition } => {
                    Arc::make_mut(self.views.entry(name).or_default()).push((version, definition))
                }
                Change::Schema { schema } => self.schemas.push(version, schema),
                Change::Consumer { name, step: Some(step) } => {
                    let new = || Arc::new(Consumer::new(step.topic.clone()));
                    Arc::make_mut(self.consumers.entry(name).or_insert_with(new)).apply(step)
                }
                Change::Consumer { name, step: None } => drop(self.consumers.remove(&name)),
                Change::Connector { name, change } => self.change_connector(name, change, version),
                Change::Sequenced { through } => {
                    self.sequenced_through = self.sequenced_through.max(through)
                }
                Change::Epoch { id } => self.epochs.push(Epoch { id, after: self.position }),
            }
        }
        self.has_stamped |= commit.info.events > 0 && !is_carried;
        (self.version, self.position, self.record_time) =
            (version, commit.info.last_position, commit.info.record_time);
    }

    pub(crate) fn change_connector(&mut self, name: String, change: ConnectorChange, at: Version) {
        let state = change.apply(self.connectors.remove(&name).map(Arc::unwrap_or_clone), at);
        self.connectors.extend(state.map(|state| (name, Arc::new(state))));
    }

    pub(crate) fn add_files(
        &mut self,
        entity_type: String,
        files: Vec<Arc<DataFile>>,
        version: Version,
    ) {
        let table = self.table_mut(entity_type);
        table.files.extend(files);
        table.files_changed = version;
    }

    pub(crate) fn table_mut(&mut self, entity_type: String) -> &mut Table {
        let number = self.tables.len() + 1;
        Arc::make_mut(
            self.tables
                .entry(entity_type)
                .or_insert_with(|| Arc::new(Table { number, ..Table::default() })),
        )
    }
}
