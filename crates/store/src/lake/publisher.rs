//! Brings one Iceberg table up to date.

use std::collections::BTreeMap;
use std::sync::Arc;

use reprise_model::definition::Definition;
use reprise_model::{Result, Version};

use super::history::History;
use super::ledger::{Column, File, Ledger};
use super::{IcebergTable, location, manifests, metadata, unless_damaged};
use crate::Snapshot;
use crate::archive::columns;
use crate::folder::Folder;
use crate::log::change::TableId;
use crate::staging::Job;

/// Starts the job that writes a table's own files. It is called only if the table needs such a file.
pub type StartJob<'a> = &'a dyn Fn() -> Result<Arc<Job>>;

pub struct Publisher<'a> {
    start_job: StartJob<'a>,
    folder: Folder,
    snapshot: &'a Snapshot,
    entity_type: &'a str,
    kind: IcebergTable,
    pub ledger: Ledger,
    /// This job writes the files that only this table has.
    job: Option<Arc<Job>>,
}

/// Returns what decides the values of derived columns, besides their types.
fn meaning(definition: &Definition) -> BTreeMap<String, String> {
    let types =
        definition.rules.types.iter().map(|(column, it)| (column.clone(), format!("{it:?}")));
    types.chain([(String::new(), definition.decoded_before.to_string())]).collect()
}

impl<'a> Publisher<'a> {
    pub fn open(
        start_job: StartJob<'a>,
        snapshot: &'a Snapshot,
        entity_type: &'a str,
        kind: IcebergTable,
    ) -> Result<Self> {
        let folder = snapshot.folder.independent();
        let catalog = snapshot.catalog();
        let location = location(&folder, catalog)?;
        let root = kind.root(&catalog.tables[entity_type]);
        // Manifests hold full paths, so those of a store that has moved are of no use.
        let known =
            unless_damaged(Ledger::read(&folder, &root))?.filter(|it| it.location == location);
        let ledger = known.map_or_else(|| Ledger::start(&folder, root, location), Ok)?;
        Ok(Self { start_job, folder, snapshot, entity_type, kind, ledger, job: None })
    }

    /// Takes the columns and the flushed files of the catalog. Returns whether anything has changed.
    pub fn follow_catalog(&mut self) -> Result<bool> {
        let catalog = self.snapshot.catalog();
        let table = &catalog.tables[self.entity_type];
        let data_files = catalog.flushed_files(&TableId::Events(self.entity_type.to_owned()));
        let history = (self.kind == IcebergTable::History)
            .then(|| History::new(self.snapshot, self.entity_type));
        let definition = table.definition();
        let (columns, meaning) = match &history {
            Some(history) => (metadata::columns(&history.schema), meaning(&definition)),
            None => (metadata::columns(&columns::schema(&definition.fields)), BTreeMap::new()),
        };
        // Every snapshot is read with the newest columns, so the old ones go if those mean something else.
        let is_kept = |old: &Column| columns.contains(old);
        let is_compatible =
            self.ledger.meaning == meaning && self.ledger.columns.iter().all(is_kept);
        let files = match &history {
            None => data_files.iter().map(|file| File::shared(file)).collect(),
            Some(history) => {
                let known: Vec<File> =
                    self.ledger.current_files().filter(|_| is_compatible).cloned().collect();
                let mut job = || match &self.job {
                    Some(job) => Ok(job.clone()),
                    None => Ok(self.job.insert((self.start_job)()?).clone()),
                };
                history.files(data_files, &self.ledger, &known, &mut job)?
            }
        };
        let is_redefined = self.ledger.columns != columns || self.ledger.meaning != meaning;
        self.ledger.columns = columns;
        self.ledger.meaning = meaning;
        let has_snapshot = self.add_snapshot(catalog.flushed.version, &files, false)?;
        // An erasure that is not flushed yet has already changed the files of this version.
        let is_erased = |version: Version| version < table.last_erasure();
        let expired = self.ledger.expire(|snapshot| !is_compatible || is_erased(snapshot.version));
        Ok(has_snapshot || is_redefined || expired > 0)
    }

    pub fn merge_manifests(&mut self) -> Result<bool> {
        let version = self.ledger.snapshots.last().map_or(Version(0), |last| last.version);
        let files: Vec<File> = self.ledger.current_files().cloned().collect();
        self.add_snapshot(version, &files, true)
    }

    fn add_snapshot(&mut self, version: Version, files: &[File], merge: bool) -> Result<bool> {
        let timestamp_ms = self.timestamp_ms();
        let Some(manifests) = self.ledger.add_snapshot(version, timestamp_ms, files, merge) else {
            return Ok(false);
        };
        self.folder.create_folder(&self.ledger.folder())?;
        let schema = metadata::schema(&self.ledger.columns)?;
        manifests::write(&self.folder, &mut self.ledger, &manifests, &schema)?;
        Ok(true)
    }

    fn timestamp_ms(&self) -> i64 {
        self.snapshot.catalog().flushed.record_time.micros() / 1000
    }

    pub fn save(&mut self) -> Result<()> {
        let schema = metadata::schema(&self.ledger.columns)?;
        let epoch = self.snapshot.catalog().epochs.last().map_or(0, |epoch| epoch.id);
        let json =
            metadata::table(&self.ledger, &schema, self.entity_type, epoch, self.timestamp_ms())?;
        if let Some(job) = &self.job {
            job.keep_all()?;
        }
        self.ledger.save(&self.folder, &json)
    }
}
