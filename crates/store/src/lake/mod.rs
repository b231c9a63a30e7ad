//! Publishes each entity type as two standard Iceberg v2 tables, for other engines.
//!
//! The one in the type's own folder equals [`history.<type>`](history), so a plain sum over it is
//! right. The one in `log` below it has every row as it is stored.
//!
//! Reprise never reads these tables: the catalog says which files hold the events. So all of this is
//! a cache, written after each flush and rebuilt if it is lost or the store moves. A snapshot's id is
//! the version that it is complete through.

mod history;
mod ledger;
mod manifests;
mod metadata;
mod publisher;

use std::collections::{BTreeMap, HashSet};

use reprise_model::names::quote;
use reprise_model::{Error, ErrorKind, RecordTime, Result, Version};
use serde::{Deserialize, Serialize};

use self::ledger::Ledger;
pub(crate) use self::ledger::hint_name;
use self::publisher::{Publisher, StartJob};
use crate::Snapshot;
use crate::catalog::{Catalog, Table};
use crate::folder::{self, Folder};
use crate::log::change::TableId;

/// The folders that Iceberg's files lie in, below that of an entity type.
pub const FOLDERS: [&str; 3] = ["metadata", history::FOLDER, "log/metadata"];
/// This file says how far the tables are published, which spares a flush from reading every table's
/// ledger.
const PUBLISHED: &str = "archive/published-through";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IcebergTable {
    History,
    Log,
}

#[derive(PartialEq, Serialize, Deserialize)]
struct Published {
    sequence: u64,
    location: String,
}

/// One snapshot of an [`IcebergTable::History`].
pub struct SnapshotInfo {
    pub entity_type: String,
    pub snapshot_id: i64,
    /// The version that it is complete through.
    pub version: Version,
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
    /// Snapshots up to this time expire. It is in milliseconds since 1970.
    pub expire_before: Option<i64>,
}

#[derive(Default)]
pub struct Tidied {
    pub manifests_merged: u64,
    pub snapshots_expired: u64,
    pub needed_files: HashSet<String>,
}

impl IcebergTable {
    const BOTH: [Self; 2] = [Self::History, Self::Log];

    fn root(self, table: &Table) -> String {
        match self {
            Self::History => Table::folder(table.number),
            Self::Log => format!("{}/log", Table::folder(table.number)),
        }
    }
}

/// Returns the entity types that have had an event up to the last flush.
fn tables(catalog: &Catalog) -> impl Iterator<Item = (&String, &Table)> {
    let has_files = |table: &Table| {
        table.files.first().is_some_and(|it| it.extent.versions.0 <= catalog.flushed.version.0)
    };
    let tables = catalog.tables.iter().map(|(name, table)| (name, &**table));
    tables.filter(move |(_, table)| has_files(table) || !table.erasures.is_empty())
}

fn roots(catalog: &Catalog) -> impl Iterator<Item = String> {
    tables(catalog).flat_map(|(_, table)| IcebergTable::BOTH.map(|kind| kind.root(table)))
}

/// Returns where other engines find the tables: a path, or the remote archive's URL.
fn location(folder: &Folder, catalog: &Catalog) -> Result<String> {
    catalog.archive.clone().map_or_else(|| folder.location(), Ok)
}

/// Takes a damaged cache for a missing one.
fn unless_damaged<T>(read: Result<Option<T>>) -> Result<Option<T>> {
    read.or_else(|error| if error.kind() == ErrorKind::Corrupt { Ok(None) } else { Err(error) })
}

/// Returns whether the flushed files hold their rows as they really are. Other engines know of no
/// patches.
pub fn is_settled(catalog: &Catalog) -> bool {
    let tables = catalog.table_ids().filter(|table| matches!(table, TableId::Events(_)));
    tables.flat_map(|table| catalog.flushed_files(&table)).all(|file| file.patch.is_none())
}

pub fn is_missing(folder: &Folder, catalog: &Catalog) -> Result<bool> {
    Ok(tables(catalog).next().is_some() && folder.find(PUBLISHED)?.is_none())
}

/// Gives each table that has changed a snapshot as of the last flush. [`is_settled`] must hold for
/// the catalog.
pub fn publish(start_job: StartJob<'_>, snapshot: &Snapshot) -> Result<()> {
    let folder = snapshot.folder.independent();
    let catalog = snapshot.catalog();
    let current =
        Published { sequence: catalog.flushed.sequence, location: location(&folder, catalog)? };
    let published =
        unless_damaged(folder.find(PUBLISHED)?.map(|file| file.unseal::<Published>()).transpose())?;
    let since = published.filter(|it| it.location == current.location).map(|it| it.sequence);
    let is_stale = |table: &Table| since.is_none_or(|since| since < table.changed);
    let stale: Vec<&String> =
        tables(catalog).filter(|(_, table)| is_stale(table)).map(|it| it.0).collect();
    for entity_type in &stale {
        for kind in IcebergTable::BOTH {
            let mut table = Publisher::open(start_job, snapshot, entity_type, kind)?;
            if table.follow_catalog()? {
                table.save()?;
            } else {
                table.ledger.finish_save(&folder)?;
            }
        }
    }
    if stale.is_empty() { Ok(()) } else { folder.replace(PUBLISHED, &folder::seal(&current)?) }
}

/// Merges manifests and expires snapshots. The counts that it returns are only those of the history
/// tables.
pub fn tidy(
    start_job: StartJob<'_>,
    snapshot: &Snapshot,
    work: Tidying,
    dry_run: bool,
) -> Result<Tidied> {
    let mut tidied = Tidied::default();
    for (entity_type, _) in tables(snapshot.catalog()) {
        for kind in IcebergTable::BOTH {
            let mut table = Publisher::open(start_job, snapshot, entity_type, kind)?;
            let is_lost = table.ledger.snapshots.is_empty();
            let mut is_changed =
                is_lost && !dry_run && is_settled(snapshot.catalog()) && table.follow_catalog()?;
            let manifests =
                table.ledger.current_manifests().filter(|it| !it.is_of_deletes).count() as u64;
            let merged = if work.merge_manifests && manifests > 1 { manifests } else { 0 };
            if merged > 0 && !dry_run {
                is_changed |= table.merge_manifests()?;
            }
            let expired = work
                .expire_before
                .map_or(0, |before| table.ledger.expire(|it| it.timestamp_ms <= before));
            if kind == IcebergTable::History {
                tidied.manifests_merged += merged;
                tidied.snapshots_expired += expired;
            }
            if !dry_run && (is_changed || expired > 0) {
                table.save()?;
            } else if !dry_run && !is_lost {
                table.ledger.finish_save(&snapshot.folder.independent())?;
            }
            tidied.needed_files.extend(table.ledger.needed_files());
        }
    }
    Ok(tidied)
}

/// Makes the next [`publish`] start every table anew.
pub fn forget(folder: &Folder, catalog: &Catalog) -> Result<()> {
    folder.remove(PUBLISHED)?;
    roots(catalog).try_for_each(|root| folder.remove(&Ledger::name(&root)))
}

/// Verifies every file that only Iceberg needs, and says what is wrong.
pub fn check(folder: &Folder, catalog: &Catalog) -> Vec<Error> {
    let published =
        folder.find(PUBLISHED).and_then(|file| file.map(|it| it.unseal::<Published>()).transpose());
    let mut checks = vec![published.map(drop)];
    for root in roots(catalog) {
        match Ledger::read(folder, &root) {
            Ok(Some(ledger)) => checks.extend(ledger.verify(folder)),
            missing_or_damaged => checks.push(missing_or_damaged.map(drop)),
        }
    }
    checks.into_iter().filter_map(Result::err).collect()
}

impl Snapshot {
    /// Returns the entity types that have Iceberg tables.
    pub fn iceberg_tables(&self) -> Vec<String> {
        tables(self.catalog()).map(|(name, _)| name.clone()).collect()
    }

    /// Returns the location and the JSON of the newest metadata file that other engines can use.
    pub fn iceberg_metadata(
        &self,
        entity_type: &str,
        kind: IcebergTable,
    ) -> Result<(String, Vec<u8>)> {
        let (name, table) = self.table(entity_type)?;
        let location = location(&self.folder, self.catalog())?;
        let root = kind.root(table);
        let newest = match self.catalog().archive {
            Some(_) => {
                self.shipped().and_then(|shipped| shipped.newest_metadata.get(&root).copied())
            }
            None => self.ledger(&root)?.and_then(|ledger| ledger.newest_metadata()),
        };
        let file = newest.map(|number| ledger::metadata_name(&root, number));
        let found = file.as_ref().map(|file| self.folder.find(file)).transpose()?.flatten();
        let (file, found) = file.zip(found).ok_or_else(|| {
            Error::not_found(format!(
                "{} is not in the archive yet. `reprise maintain` puts it there",
                quote(name)
            ))
        })?;
        Ok((format!("{location}/{file}"), found.read_all()?))
    }

    /// Returns the files that the Iceberg tables need, and by each table's folder the number of its
    /// newest metadata.
    pub(crate) fn iceberg_files(&self) -> Result<(Vec<String>, BTreeMap<String, u64>)> {
        let mut files = Vec::new();
        let mut newest = BTreeMap::new();
        for root in roots(self.catalog()) {
            let Some(ledger) = self.ledger(&root)? else { continue };
            files.extend(ledger.immutable_files());
            if let Some(number) = ledger.newest_metadata() {
                newest.insert(root, number);
            }
        }
        Ok((files, newest))
    }

    /// Reads a table's ledger, unless it is from another location. A copied store's metadata still
    /// names the files of the original.
    fn ledger(&self, root: &str) -> Result<Option<Ledger>> {
        let location = location(&self.folder, self.catalog())?;
        Ok(Ledger::read(&self.folder, root)?.filter(|ledger| ledger.location == location))
    }

    pub fn iceberg_snapshots(&self) -> Result<Vec<SnapshotInfo>> {
        let location = location(&self.folder, self.catalog())?;
        let mut snapshots = Vec::new();
        for (name, table) in tables(self.catalog()) {
            let Some(ledger) = Ledger::read(&self.folder, &IcebergTable::History.root(table))?
            else {
                continue;
            };
            let known = ledger
                .snapshots
                .iter()
                .filter(|snapshot| snapshot.version <= self.catalog().version);
            snapshots.extend(known.map(|snapshot| SnapshotInfo {
                entity_type: name.clone(),
                snapshot_id: snapshot.id,
                version: snapshot.version,
                parent_id: snapshot.parent,
                committed_at: RecordTime::from_micros(snapshot.timestamp_ms * 1000),
                operation: snapshot.operation(),
                files: snapshot.data.total().files,
                events: snapshot.data.total().rows - snapshot.deletes.total().rows,
                metadata_location: format!("{location}/{}", ledger.metadata_of(snapshot)),
            }));
        }
        Ok(snapshots)
    }
}
