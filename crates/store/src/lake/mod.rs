//! Publishes each entity type's files as a standard Iceberg v2 table, for other engines.
//!
//! Reprise never reads these tables: the catalog says which files hold the events. So the Iceberg
//! metadata is a cache, written after each checkpoint and rebuilt if it is lost or the store moves.
//! A snapshot's id is the version that it is complete through.

mod ledger;
mod manifests;
mod metadata;

use std::collections::{BTreeMap, HashSet};

use reprise_model::names::quote;
use reprise_model::{Error, ErrorKind, RecordTime, Result, Version};
use serde::{Deserialize, Serialize};

use self::ledger::Ledger;
pub(crate) use self::ledger::hint_name;
use crate::Snapshot;
use crate::catalog::{Catalog, Table};
use crate::folder::{self, Folder};

/// Spares a checkpoint from reading every table's ledger.
const PUBLISHED: &str = "archive/published";

#[derive(PartialEq, Serialize, Deserialize)]
struct Published {
    version: Version,
    location: String,
}

/// One Iceberg snapshot.
pub struct SnapshotInfo {
    pub entity_type: String,
    pub snapshot_id: i64,
    pub parent_id: Option<i64>,
    pub committed_at: RecordTime,
    pub operation: &'static str,
    pub files: u64,
    pub events: u64,
    /// A metadata file that lists the snapshot: the one that added it, while that is kept.
    pub metadata_location: String,
}

#[derive(Clone, Copy)]
pub struct Tidying {
    pub merge_manifests: bool,
    /// In milliseconds since 1970.
    pub expire_before: Option<i64>,
}

#[derive(Default)]
pub struct Tidied {
    pub manifests_merged: u64,
    pub snapshots_expired: u64,
    pub needed_files: HashSet<String>,
}

fn tables(catalog: &Catalog) -> impl Iterator<Item = (&String, &Table)> {
    catalog
        .tables
        .iter()
        .map(|(name, table)| (name, &**table))
        .filter(|(_, table)| !table.files.is_empty() || !table.erasures.is_empty())
}

/// Where other engines find the tables: a path, or the remote archive's URL.
fn location(folder: &Folder, catalog: &Catalog) -> Result<String> {
    catalog.archive.clone().map_or_else(|| folder.location(), Ok)
}

/// Takes a damaged cache for a missing one.
fn unless_damaged<T>(read: Result<Option<T>>) -> Result<Option<T>> {
    read.or_else(|error| if error.kind() == ErrorKind::Corrupt { Ok(None) } else { Err(error) })
}

/// Gives each table whose files have changed a snapshot. The catalog's log is archived.
pub fn publish(folder: &Folder, catalog: &Catalog) -> Result<()> {
    let current = Published { version: catalog.version, location: location(folder, catalog)? };
    let published =
        unless_damaged(folder.find(PUBLISHED)?.map(|file| file.unseal::<Published>()).transpose())?;
    let since = published
        .filter(|published| published.location == current.location)
        .map(|published| published.version);
    let stale: Vec<_> = tables(catalog)
        .filter(|(_, table)| since.is_none_or(|since| since < table.files_changed))
        .collect();
    for (name, table) in &stale {
        let mut table = Publisher::open(folder, catalog, name, table)?;
        table.add_snapshot(false)?;
        table.save()?;
    }
    if stale.is_empty() { Ok(()) } else { folder.replace(PUBLISHED, &folder::seal(&current)?) }
}

/// Merges manifests and expires snapshots. To merge, the catalog's version must be a new one.
pub fn tidy(folder: &Folder, catalog: &Catalog, work: Tidying, dry_run: bool) -> Result<Tidied> {
    let mut tidied = Tidied::default();
    for (name, table) in tables(catalog) {
        let mut table = Publisher::open(folder, catalog, name, table)?;
        let manifests = table.ledger.current_manifests().count() as u64;
        let merges = work.merge_manifests && manifests > 1;
        tidied.manifests_merged += if merges { manifests } else { 0 };
        let is_changed = !dry_run && table.add_snapshot(merges)?;
        let expired = work.expire_before.map_or(0, |before| table.ledger.expire(before));
        tidied.snapshots_expired += expired;
        if !dry_run && (is_changed || expired > 0) {
            table.save()?;
        } else if !dry_run {
            table.ledger.settle(folder)?;
        }
        tidied.needed_files.extend(table.ledger.needed_files());
    }
    Ok(tidied)
}

/// Has the next [`publish`] start every table anew.
pub fn forget(folder: &Folder, catalog: &Catalog) -> Result<()> {
    folder.remove(PUBLISHED)?;
    tables(catalog).try_for_each(|(_, table)| folder.remove(&Ledger::name(table.number)))
}

/// Verifies every metadata file, and says what is wrong.
pub fn check(folder: &Folder, catalog: &Catalog) -> Vec<Error> {
    let mut checks = vec![
        folder
            .find(PUBLISHED)
            .and_then(|file| file.map(|file| file.unseal::<Published>()).transpose())
            .map(drop),
    ];
    for (_, table) in tables(catalog) {
        match Ledger::read(folder, table.number) {
            Ok(Some(ledger)) => checks.extend(ledger.verify(folder)),
            missing_or_damaged => checks.push(missing_or_damaged.map(drop)),
        }
    }
    checks.into_iter().filter_map(Result::err).collect()
}

impl Snapshot {
    /// The entity types that have an Iceberg table.
    pub fn iceberg_tables(&self) -> Vec<String> {
        tables(self.catalog()).map(|(name, _)| name.clone()).collect()
    }

    /// Where the newest metadata file lies that other engines can use, and its JSON.
    pub fn iceberg_metadata(&self, entity_type: &str) -> Result<(String, Vec<u8>)> {
        let (name, table) = self.table(entity_type)?;
        let location = location(&self.folder, self.catalog())?;
        let newest = match self.catalog().archive {
            Some(_) => {
                self.shipped().and_then(|shipped| shipped.metadata.get(&table.number).copied())
            }
            None => self.ledger(table)?.and_then(|ledger| ledger.newest_metadata()),
        };
        let file = newest.map(|number| ledger::metadata_name(table.number, number));
        let found = file.as_ref().map(|file| self.folder.find(file)).transpose()?.flatten();
        let (file, found) = file.zip(found).ok_or_else(|| {
            Error::not_found(format!(
                "{} is not in the archive yet. `reprise maintain` puts it there",
                quote(name)
            ))
        })?;
        Ok((format!("{location}/{file}"), found.read_all()?))
    }

    /// The files that the Iceberg tables need, and by each table's number that of its newest metadata.
    pub(crate) fn iceberg_files(&self) -> Result<(Vec<String>, BTreeMap<usize, u64>)> {
        let (mut files, mut newest) = (Vec::new(), BTreeMap::new());
        for (_, table) in tables(self.catalog()) {
            let Some(ledger) = self.ledger(table)? else { continue };
            files.extend(ledger.immutable_files());
            newest.extend(ledger.newest_metadata().map(|number| (table.number, number)));
        }
        Ok((files, newest))
    }

    /// A copied store's metadata still names the files of the original.
    fn ledger(&self, table: &Table) -> Result<Option<Ledger>> {
        let location = location(&self.folder, self.catalog())?;
        Ok(Ledger::read(&self.folder, table.number)?.filter(|ledger| ledger.location == location))
    }

    pub fn iceberg_snapshots(&self) -> Result<Vec<SnapshotInfo>> {
        let location = location(&self.folder, self.catalog())?;
        let mut snapshots = Vec::new();
        for (name, table) in tables(self.catalog()) {
            let Some(ledger) = Ledger::read(&self.folder, table.number)? else { continue };
            snapshots.extend(
                ledger
                    .snapshots
                    .iter()
                    .filter(|snapshot| snapshot.id <= self.catalog().version.0)
                    .map(|snapshot| SnapshotInfo {
                        entity_type: name.clone(),
                        snapshot_id: snapshot.id,
                        parent_id: snapshot.parent,
                        committed_at: RecordTime::from_micros(snapshot.timestamp_ms * 1000),
                        operation: snapshot.operation(),
                        files: snapshot.total.files,
                        events: snapshot.total.rows,
                        metadata_location: format!("{location}/{}", ledger.metadata_of(snapshot)),
                    }),
            );
        }
        Ok(snapshots)
    }
}

struct Publisher<'a> {
    folder: &'a Folder,
    catalog: &'a Catalog,
    entity_type: &'a str,
    table: &'a Table,
    ledger: Ledger,
}

impl<'a> Publisher<'a> {
    fn open(
        folder: &'a Folder,
        catalog: &'a Catalog,
        entity_type: &'a str,
        table: &'a Table,
    ) -> Result<Self> {
        let location = location(folder, catalog)?;
        // Manifests hold full paths, so those of a store that has moved are of no use.
        let known = unless_damaged(Ledger::read(folder, table.number))?
            .filter(|ledger| ledger.location == location);
        let ledger = known.map_or_else(|| Ledger::start(folder, table.number, location), Ok)?;
        Ok(Self { folder, catalog, entity_type, table, ledger })
    }

    /// Writes a snapshot's manifests if the files have changed or `merge` asks for one.
    fn add_snapshot(&mut self, merge: bool) -> Result<bool> {
        let timestamp_ms = self.catalog.record_time.micros() / 1000;
        let Some(change) = self.ledger.add_snapshot(
            self.catalog.version.0,
            timestamp_ms,
            &self.table.files,
            merge,
        ) else {
            return Ok(false);
        };
        self.ledger.expire_before_version(self.table.last_erasure().0);
        self.folder.create_folder(&self.ledger.folder())?;
        manifests::write(
            self.folder,
            &mut self.ledger,
            &change,
            &metadata::schema(&self.table.definition().fields)?,
        )?;
        Ok(true)
    }

    fn save(&mut self) -> Result<()> {
        let schema = metadata::schema(&self.table.definition().fields)?;
        let epoch = self.catalog.epochs.last().map_or(0, |epoch| epoch.id);
        let updated_ms = self.catalog.record_time.micros() / 1000;
        let json = metadata::table(&self.ledger, &schema, self.entity_type, epoch, updated_ms)?;
        self.ledger.save(self.folder, &json)
    }
}
