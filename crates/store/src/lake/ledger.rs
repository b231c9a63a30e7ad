//! A ledger is our own record of one Iceberg table, from which the table's metadata is written.
//!
//! Each file and manifest has a lifetime in snapshots, so what a snapshot holds and what expiry
//! frees follow without reading any Avro.

use std::collections::{BTreeMap, HashSet};

use iceberg::spec::NestedField;
use reprise_model::{Result, Version};
use serde::{Deserialize, Serialize};

use crate::archive::file::Extent;
use crate::folder::{self, Folder};

/// More manifests than this are merged by the next snapshot.
const MANIFESTS: usize = 32;
/// Each metadata file lists all snapshots, so keeping every one would take quadratic space.
const METADATA_FILES: usize = 100;
/// A second snapshot of one version, as after a compaction, has an id above this.
const FIRST_OTHER_ID: i64 = 1_000_000_000_000_000;

#[derive(Default, Serialize, Deserialize)]
pub struct Ledger {
    /// The table's folder in the store.
    pub root: String,
    /// Where the store was when this ledger was written.
    pub location: String,
    pub columns: Vec<Column>,
    /// What else decides the values of derived columns.
    pub meaning: BTreeMap<String, String>,
    pub snapshots: Vec<IcebergSnapshot>,
    pub manifests: Vec<Manifest>,
    files: Vec<Listed>,
    next_metadata: u64,
    /// The checksums of the metadata files that are kept, by number.
    metadata: BTreeMap<u64, u32>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Column(pub NestedField);

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Amount {
    pub files: u64,
    pub rows: u64,
    pub bytes: u64,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Amounts {
    pub added: Amount,
    pub existing: Amount,
    pub removed: Amount,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct IcebergSnapshot {
    pub id: i64,
    /// The version that it is complete through.
    pub version: Version,
    pub parent: Option<i64>,
    pub timestamp_ms: i64,
    /// The number of the metadata file that added it. It is also its sequence number.
    pub number: u64,
    pub data: Amounts,
    pub deletes: Amounts,
    pub list_checksum: u32,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Manifest {
    pub snapshot: i64,
    pub number: u64,
    pub is_of_deletes: bool,
    pub oldest_number: u64,
    pub amounts: Amounts,
    pub bytes: u64,
    pub checksum: u32,
    /// The number of the first snapshot that does without it.
    dropped: Option<u64>,
}

/// A file that a snapshot is to have.
#[derive(Clone, Serialize, Deserialize)]
pub struct File {
    pub path: String,
    pub bytes: u64,
    pub extent: Extent,
    pub origin: Origin,
    /// The catalog has the checksums of a shared file.
    pub checksum: Option<u32>,
}

#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Origin {
    /// It is one of the store's own files.
    Shared,
    /// It has the rows of that file, in columns of the types that SQL sees.
    CopyOf(String),
    /// It lists the rows of that file that no longer count. The number is a hash of their positions.
    DeletesOf(String, u64),
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Listed {
    pub file: File,
    pub snapshot: i64,
    pub number: u64,
    dropped: Option<u64>,
}

/// The entries of a new manifest.
pub struct Entries {
    pub is_of_deletes: bool,
    pub added: Vec<Listed>,
    pub existing: Vec<Listed>,
    pub removed: Vec<Listed>,
}

fn amount(files: &[Listed]) -> Amount {
    Amount {
        files: files.len() as u64,
        rows: files.iter().map(|listed| listed.file.extent.rows).sum(),
        bytes: files.iter().map(|listed| listed.file.bytes).sum(),
    }
}

impl File {
    fn is_of_deletes(&self) -> bool {
        matches!(self.origin, Origin::DeletesOf(..))
    }
}

impl Entries {
    fn amounts(&self) -> Amounts {
        Amounts {
            added: amount(&self.added),
            existing: amount(&self.existing),
            removed: amount(&self.removed),
        }
    }

    fn is_unchanged(&self) -> bool {
        self.added.is_empty() && self.removed.is_empty()
    }
}

impl Amounts {
    pub fn total(&self) -> Amount {
        let Self { added, existing, .. } = self;
        Amount {
            files: added.files + existing.files,
            rows: added.rows + existing.rows,
            bytes: added.bytes + existing.bytes,
        }
    }

    fn is_replacement(&self) -> bool {
        self.added.rows == self.removed.rows
    }
}

impl IcebergSnapshot {
    pub fn operation(&self) -> &'static str {
        match (self.data.added.files, self.data.removed.files + self.deletes.added.files) {
            _ if self.data.is_replacement() && self.deletes.is_replacement() => "replace",
            (_, 0) => "append",
            (0, _) => "delete",
            _ => "overwrite",
        }
    }
}

pub fn metadata_name(root: &str, number: u64) -> String {
    format!("{root}/metadata/v{number}.metadata.json")
}

pub fn hint_name(root: &str) -> String {
    format!("{root}/metadata/version-hint.text")
}

impl Ledger {
    pub fn name(root: &str) -> String {
        format!("{root}/metadata/ledger")
    }

    pub fn read(folder: &Folder, root: &str) -> Result<Option<Self>> {
        folder.find(&Self::name(root))?.map(|file| file.unseal()).transpose()
    }

    /// Starts an empty ledger, whose metadata files will follow any that are there.
    pub fn start(folder: &Folder, root: String, location: String) -> Result<Self> {
        let mut ledger = Self { root, location, ..Self::default() };
        let numbers = folder.list(&ledger.folder())?.into_iter().filter_map(|name| {
            name.strip_prefix('v')?.strip_suffix(".metadata.json")?.parse::<u64>().ok()
        });
        ledger.next_metadata = numbers.max().unwrap_or(0) + 1;
        Ok(ledger)
    }

    pub fn folder(&self) -> String {
        format!("{}/metadata", self.root)
    }

    pub fn uri(&self, name: &str) -> String {
        let scheme = if self.location.starts_with('/') { "file://" } else { "" };
        format!("{scheme}{}/{name}", self.location)
    }

    pub fn manifest_name(&self, manifest: &Manifest) -> String {
        let kind = if manifest.is_of_deletes { "deletes" } else { "manifest" };
        format!("{}/{kind}-{}.avro", self.folder(), manifest.number)
    }

    pub fn list_name(&self, number: u64) -> String {
        format!("{}/snapshot-{number}.avro", self.folder())
    }

    pub fn metadata_of(&self, snapshot: &IcebergSnapshot) -> String {
        let kept = self.metadata.range(snapshot.number..).next();
        metadata_name(&self.root, kept.map_or(snapshot.number, |(number, _)| *number))
    }

    pub fn newest_metadata(&self) -> Option<u64> {
        self.metadata.keys().next_back().copied()
    }

    pub fn current_manifests(&self) -> impl Iterator<Item = &Manifest> {
        self.manifests.iter().filter(|manifest| manifest.dropped.is_none())
    }

    pub fn current_files(&self) -> impl Iterator<Item = &File> {
        self.files.iter().filter(|listed| listed.dropped.is_none()).map(|listed| &listed.file)
    }

    /// Adds a snapshot that holds `files`, unless the last one does and need not be merged. Returns
    /// the entries of its new manifests, which are the ledger's last.
    pub fn add_snapshot(
        &mut self,
        version: Version,
        timestamp_ms: i64,
        files: &[File],
        merge: bool,
    ) -> Option<Vec<Entries>> {
        let number = self.next_metadata;
        let parent = self.snapshots.last().cloned();
        let is_new_version = parent.as_ref().is_none_or(|parent| parent.version < version);
        let id = if is_new_version { version.0 } else { FIRST_OTHER_ID + number as i64 };
        let changes = [false, true].map(|is_of_deletes| self.compare(files, is_of_deletes, id));
        if parent.is_some() && !merge && changes.iter().all(Entries::is_unchanged) {
            return None;
        }
        let [data, deletes] = changes.each_ref().map(Entries::amounts);
        let parent = parent.map(|parent| parent.id);
        self.snapshots.push(IcebergSnapshot {
            id,
            version,
            parent,
            timestamp_ms,
            number,
            data,
            deletes,
            list_checksum: 0,
        });
        Some(
            changes
                .into_iter()
                .filter_map(|entries| self.add_manifest(entries, id, merge))
                .collect(),
        )
    }

    fn compare(&self, files: &[File], is_of_deletes: bool, snapshot: i64) -> Entries {
        let files = files.iter().filter(|file| file.is_of_deletes() == is_of_deletes);
        let wanted: HashSet<&str> = files.clone().map(|file| file.path.as_str()).collect();
        let current = self
            .files
            .iter()
            .filter(|it| it.dropped.is_none() && it.file.is_of_deletes() == is_of_deletes);
        let (existing, removed): (Vec<_>, Vec<_>) =
            current.cloned().partition(|it| wanted.contains(&*it.file.path));
        let listed: HashSet<&str> = existing.iter().map(|it| it.file.path.as_str()).collect();
        let list = |file: &File| Listed {
            file: file.clone(),
            snapshot,
            number: self.next_metadata,
            dropped: None,
        };
        let added = files.filter(|file| !listed.contains(&*file.path)).map(list).collect();
        Entries { is_of_deletes, added, existing, removed }
    }

    fn add_manifest(
        &mut self,
        mut entries: Entries,
        snapshot: i64,
        merge: bool,
    ) -> Option<Entries> {
        let number = self.next_metadata;
        let is_of_deletes = entries.is_of_deletes;
        let manifests =
            self.current_manifests().filter(|it| it.is_of_deletes == is_of_deletes).count();
        if entries.is_unchanged() && !(merge && manifests > 1) {
            return None;
        }
        if merge || !entries.removed.is_empty() || manifests >= MANIFESTS {
            for manifest in self.manifests.iter_mut().filter(|it| it.is_of_deletes == is_of_deletes)
            {
                manifest.dropped = manifest.dropped.or(Some(number));
            }
            let removed: HashSet<&str> =
                entries.removed.iter().map(|it| it.file.path.as_str()).collect();
            for listed in self.files.iter_mut().filter(|it| removed.contains(&*it.file.path)) {
                listed.dropped = listed.dropped.or(Some(number));
            }
        } else {
            entries.existing.clear();
        }
        self.files.extend(entries.added.iter().cloned());
        self.manifests.push(Manifest {
            snapshot,
            number,
            is_of_deletes,
            oldest_number: entries.existing.iter().map(|file| file.number).min().unwrap_or(number),
            amounts: entries.amounts(),
            bytes: 0,
            checksum: 0,
            dropped: None,
        });
        Some(entries)
    }

    /// Forgets the oldest snapshots while `is_old` holds, except the current one, and returns how many.
    pub fn expire(&mut self, is_old: impl FnMut(&IcebergSnapshot) -> bool) -> u64 {
        let expired =
            self.snapshots.partition_point(is_old).min(self.snapshots.len().saturating_sub(1));
        if expired > 0 {
            self.snapshots.drain(..expired);
            let oldest = self.snapshots[0].number;
            self.manifests
                .retain(|manifest| manifest.dropped.is_none_or(|dropped| dropped > oldest));
            self.files.retain(|file| file.dropped.is_none_or(|dropped| dropped > oldest));
            self.metadata = self.metadata.split_off(&oldest);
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
        folder.replace(&metadata_name(&self.root, number), metadata)?;
        folder.replace(&Self::name(&self.root), &folder::seal(self)?)?;
        folder.replace(&hint_name(&self.root), number.to_string().as_bytes())?;
        dropped.map_or(Ok(()), |(number, _)| folder.remove(&metadata_name(&self.root, number)))
    }

    /// Finishes a save that a crash cut short, so that files it left behind may be removed.
    pub fn finish_save(&self, folder: &Folder) -> Result<()> {
        folder.sync_folder(&self.folder())?;
        let newest = (self.next_metadata - 1).to_string();
        let name = hint_name(&self.root);
        if folder.read(&name).is_ok_and(|hint| hint == newest.as_bytes()) {
            return Ok(());
        }
        folder.replace(&name, newest.as_bytes())
    }

    fn checksums(&self) -> impl Iterator<Item = (String, u32)> {
        let lists = self.snapshots.iter().map(|it| (self.list_name(it.number), it.list_checksum));
        let manifests = self.manifests.iter().map(|it| (self.manifest_name(it), it.checksum));
        let metadata =
            self.metadata.iter().map(|(number, sum)| (metadata_name(&self.root, *number), *sum));
        manifests.chain(lists).chain(metadata)
    }

    /// Lists the files that never change. Each comes after the files that it names.
    pub fn immutable_files(&self) -> impl Iterator<Item = String> {
        let files = self.files.iter().map(|listed| listed.file.path.clone());
        files.chain(self.checksums().map(|(name, _)| name))
    }

    pub fn needed_files(&self) -> impl Iterator<Item = String> {
        self.immutable_files().chain([hint_name(&self.root), Self::name(&self.root)])
    }

    pub fn verify(&self, folder: &Folder) -> Vec<Result<()>> {
        let verify = |(name, checksum): (String, u32)| {
            if crc32fast::hash(&folder.read(&name)?) != checksum {
                return Err(folder.damaged(&name, "its checksum is wrong"));
            }
            Ok(())
        };
        let own = self.current_files().filter_map(|file| Some((file.path.clone(), file.checksum?)));
        self.checksums().chain(own).map(verify).chain([self.verify_hint(folder)]).collect()
    }

    /// After a crash the hint may be missing or behind, which readers allow for.
    fn verify_hint(&self, folder: &Folder) -> Result<()> {
        let Some(hint) = folder.find(&hint_name(&self.root))? else { return Ok(()) };
        let number =
            String::from_utf8(hint.read_all()?).ok().and_then(|text| text.parse::<u64>().ok());
        if number.is_none_or(|number| number >= self.next_metadata) {
            return Err(hint.damaged("it names no metadata file"));
        }
        Ok(())
    }
}
