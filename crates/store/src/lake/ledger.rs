//! Our own record of one Iceberg table, from which its metadata is written.
//!
//! Each data file and manifest has a lifetime in snapshots, so what a snapshot holds and what
//! expiry frees follow without reading any Avro.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use reprise_model::Result;
use serde::{Deserialize, Serialize};

use crate::archive::file::{DataFile, Extent};
use crate::catalog::Table;
use crate::folder::{self, Folder};

/// More manifests than this are merged by the next snapshot.
const MANIFESTS: usize = 32;
/// Each metadata file lists all snapshots, so keeping every one would take quadratic space.
const METADATA_FILES: usize = 100;

#[derive(Serialize, Deserialize)]
pub struct Ledger {
    pub table: usize,
    /// Where the store was when this was written.
    pub location: String,
    pub snapshots: Vec<Snapshot>,
    pub manifests: Vec<Manifest>,
    files: Vec<ListedFile>,
    next_metadata: u64,
    /// The checksums of the metadata files that are kept, by number.
    metadata: BTreeMap<u64, u32>,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Amount {
    pub files: u64,
    pub rows: u64,
    pub bytes: u64,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Snapshot {
    pub id: i64,
    pub parent: Option<i64>,
    pub timestamp_ms: i64,
    /// The number of the metadata file that added it. It is also its sequence number.
    pub number: u64,
    pub added: Amount,
    pub removed: Amount,
    pub total: Amount,
    pub list_checksum: u32,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Manifest {
    pub snapshot: i64,
    pub number: u64,
    pub oldest_number: u64,
    pub added: Amount,
    pub existing: Amount,
    pub removed: Amount,
    pub bytes: u64,
    pub checksum: u32,
    /// The first snapshot that does without it.
    dropped: Option<i64>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct ListedFile {
    pub path: String,
    pub bytes: u64,
    pub extent: Extent,
    pub snapshot: i64,
    pub number: u64,
    dropped: Option<i64>,
}

/// The entries of a new manifest.
pub struct Entries {
    pub added: Vec<ListedFile>,
    pub existing: Vec<ListedFile>,
    pub removed: Vec<ListedFile>,
}

fn amount<'a>(files: impl IntoIterator<Item = &'a ListedFile>) -> Amount {
    let add = |sum: Amount, file: &ListedFile| Amount {
        files: sum.files + 1,
        rows: sum.rows + file.extent.rows,
        bytes: sum.bytes + file.bytes,
    };
    files.into_iter().fold(Amount::default(), add)
}

impl Snapshot {
    pub fn operation(&self) -> &'static str {
        match (self.added.files, self.removed.files) {
            _ if self.added.rows == self.removed.rows => "replace",
            (_, 0) => "append",
            (0, _) => "delete",
            _ => "overwrite",
        }
    }
}

fn metadata_folder(table: usize) -> String {
    format!("{}/metadata", Table::folder(table))
}

pub fn metadata_name(table: usize, number: u64) -> String {
    format!("{}/v{number}.metadata.json", metadata_folder(table))
}

pub fn hint_name(table: usize) -> String {
    format!("{}/version-hint.text", metadata_folder(table))
}

impl Ledger {
    pub fn name(table: usize) -> String {
        format!("{}/ledger", Table::folder(table))
    }

    pub fn read(folder: &Folder, table: usize) -> Result<Option<Self>> {
        folder.find(&Self::name(table))?.map(|file| file.unseal()).transpose()
    }

    /// An empty ledger, whose metadata files will follow any that are there.
    pub fn start(folder: &Folder, table: usize, location: String) -> Result<Self> {
        let (snapshots, manifests, files, metadata) = Default::default();
        let mut ledger =
            Self { table, location, snapshots, manifests, files, next_metadata: 1, metadata };
        let numbers = folder.list(&ledger.folder())?.into_iter().filter_map(|name| {
            name.strip_prefix('v')?.strip_suffix(".metadata.json")?.parse().ok()
        });
        ledger.next_metadata += numbers.max().unwrap_or(0);
        Ok(ledger)
    }

    pub fn folder(&self) -> String {
        metadata_folder(self.table)
    }

    pub fn uri(&self, name: &str) -> String {
        let scheme = if self.location.starts_with('/') { "file://" } else { "" };
        format!("{scheme}{}/{name}", self.location)
    }

    pub fn manifest_name(&self, number: u64) -> String {
        format!("{}/manifest-{number}.avro", self.folder())
    }

    pub fn list_name(&self, number: u64) -> String {
        format!("{}/snapshot-{number}.avro", self.folder())
    }

    fn metadata_name(&self, number: u64) -> String {
        metadata_name(self.table, number)
    }

    fn hint_name(&self) -> String {
        hint_name(self.table)
    }

    pub fn metadata_of(&self, snapshot: &Snapshot) -> String {
        self.metadata_name(
            self.metadata
                .range(snapshot.number..)
                .next()
                .map_or(snapshot.number, |(number, _)| *number),
        )
    }

    pub fn newest_metadata(&self) -> Option<u64> {
        self.metadata.keys().next_back().copied()
    }

    pub fn current_manifests(&self) -> impl Iterator<Item = &Manifest> {
        self.manifests.iter().filter(|manifest| manifest.dropped.is_none())
    }

    /// Adds a snapshot that holds `files`, unless the last one does and need not be merged.
    pub fn add_snapshot(
        &mut self,
        id: i64,
        timestamp_ms: i64,
        files: &[Arc<DataFile>],
        merge: bool,
    ) -> Option<Entries> {
        let number = self.next_metadata;
        let parent = self.snapshots.last().map(|last| last.id);
        let wanted: HashSet<&str> = files.iter().map(|file| file.path.as_str()).collect();
        let (kept, removed): (Vec<_>, Vec<_>) = self
            .files
            .iter()
            .filter(|file| file.dropped.is_none())
            .cloned()
            .partition(|file| wanted.contains(&*file.path));
        let listed: HashSet<&str> = kept.iter().map(|file| file.path.as_str()).collect();
        let list = |file: &Arc<DataFile>| ListedFile {
            path: file.path.clone(),
            bytes: file.bytes,
            extent: file.extent,
            snapshot: id,
            number,
            dropped: None,
        };
        let added: Vec<ListedFile> =
            files.iter().filter(|file| !listed.contains(&*file.path)).map(list).collect();
        let is_same = parent.is_some() && added.is_empty() && removed.is_empty();
        if parent >= Some(id) || (is_same && !merge) {
            return None;
        }
        let total = amount(kept.iter().chain(&added));
        let lists_all =
            merge || !removed.is_empty() || self.current_manifests().count() >= MANIFESTS;
        if lists_all {
            self.manifests
                .iter_mut()
                .for_each(|manifest| manifest.dropped = manifest.dropped.or(Some(id)));
            self.files
                .iter_mut()
                .filter(|file| !wanted.contains(&*file.path))
                .for_each(|file| file.dropped = file.dropped.or(Some(id)));
        }
        self.files.extend(added.iter().cloned());
        let entries =
            Entries { added, existing: if lists_all { kept } else { Vec::new() }, removed };
        let (added, existing, removed) =
            (amount(&entries.added), amount(&entries.existing), amount(&entries.removed));
        let oldest_number = entries.existing.iter().map(|file| file.number).min().unwrap_or(number);
        self.manifests.push(Manifest {
            snapshot: id,
            number,
            oldest_number,
            added,
            existing,
            removed,
            bytes: 0,
            checksum: 0,
            dropped: None,
        });
        self.snapshots.push(Snapshot {
            id,
            parent,
            timestamp_ms,
            number,
            added,
            removed,
            total,
            list_checksum: 0,
        });
        Some(entries)
    }

    /// Forgets the snapshots up to a time, except the current one, and returns how many.
    pub fn expire(&mut self, before_ms: i64) -> u64 {
        self.expire_while(|snapshot| snapshot.timestamp_ms <= before_ms)
    }

    pub fn expire_before_version(&mut self, version: i64) {
        self.expire_while(|snapshot| snapshot.id < version);
    }

    fn expire_while(&mut self, is_old: impl FnMut(&Snapshot) -> bool) -> u64 {
        let expired =
            self.snapshots.partition_point(is_old).min(self.snapshots.len().saturating_sub(1));
        if expired > 0 {
            self.snapshots.drain(..expired);
            let oldest = self.snapshots[0].id;
            self.manifests
                .retain(|manifest| manifest.dropped.is_none_or(|dropped| dropped > oldest));
            self.files.retain(|file| file.dropped.is_none_or(|dropped| dropped > oldest));
            self.metadata = self.metadata.split_off(&self.snapshots[0].number);
        }
        expired as u64
    }

    /// Commits the table: its metadata file, then this ledger, then the hint that readers follow.
    pub fn save(&mut self, folder: &Folder, metadata: &[u8]) -> Result<()> {
        let number = self.next_metadata;
        self.next_metadata += 1;
        self.metadata.insert(number, crc32fast::hash(metadata));
        let dropped =
            if self.metadata.len() > METADATA_FILES { self.metadata.pop_first() } else { None };
        // The manifests' names must be durable before anything refers to them.
        folder.sync_folder(&self.folder())?;
        folder.replace(&self.metadata_name(number), metadata)?;
        folder.replace(&Self::name(self.table), &folder::seal(self)?)?;
        folder.replace(&self.hint_name(), number.to_string().as_bytes())?;
        dropped.map_or(Ok(()), |(number, _)| folder.remove(&self.metadata_name(number)))
    }

    /// Finishes a save that a crash cut short, so that files it left behind may be removed.
    pub fn settle(&self, folder: &Folder) -> Result<()> {
        folder.sync_folder(&Table::folder(self.table))?;
        let newest = (self.next_metadata - 1).to_string();
        if folder.read(&self.hint_name()).is_ok_and(|hint| hint == newest.as_bytes()) {
            folder.sync_folder(&self.folder())
        } else {
            folder.replace(&self.hint_name(), newest.as_bytes())
        }
    }

    fn checksums(&self) -> impl Iterator<Item = (String, u32)> {
        let lists = self
            .snapshots
            .iter()
            .map(|snapshot| (self.list_name(snapshot.number), snapshot.list_checksum));
        let manifests = self
            .manifests
            .iter()
            .map(|manifest| (self.manifest_name(manifest.number), manifest.checksum));
        manifests.chain(lists).chain(
            self.metadata.iter().map(|(number, checksum)| (self.metadata_name(*number), *checksum)),
        )
    }

    /// Each comes after those that it names.
    pub fn immutable_files(&self) -> impl Iterator<Item = String> {
        self.files
            .iter()
            .map(|file| file.path.clone())
            .chain(self.checksums().map(|(name, _)| name))
    }

    pub fn needed_files(&self) -> impl Iterator<Item = String> {
        self.immutable_files().chain([self.hint_name()])
    }

    pub fn verify(&self, folder: &Folder) -> Vec<Result<()>> {
        let verify = |(name, checksum): (String, u32)| {
            (crc32fast::hash(&folder.read(&name)?) == checksum)
                .then_some(())
                .ok_or_else(|| folder.damaged(&name, "its checksum is wrong"))
        };
        self.checksums().map(verify).chain([self.verify_hint(folder)]).collect()
    }

    /// After a crash the hint may be missing or behind, which readers allow for.
    fn verify_hint(&self, folder: &Folder) -> Result<()> {
        let Some(hint) = folder.find(&self.hint_name())? else { return Ok(()) };
        let number =
            String::from_utf8(hint.read_all()?).ok().and_then(|text| text.parse::<u64>().ok());
        number
            .filter(|number| *number < self.next_metadata)
            .map(drop)
            .ok_or_else(|| hint.damaged("it names no metadata file"))
    }
}
