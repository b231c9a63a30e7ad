//! The id index: which events and entities the store has, by hash.
//!
//! New entries go to a table in memory, which the log backs, and from there to sorted runs on
//! disk. It is a cache. One that is missing, stale or damaged is rebuilt from the events.

pub mod layer;
pub mod memory;
pub mod replay;
pub mod run;

use reprise_model::content::Key;
use reprise_model::{ErrorKind, Position, RecordTime, Result, Version};
use serde::{Deserialize, Serialize};

use self::layer::{Entry, Layer};
use self::run::{Run, RunInfo};
use crate::archive::stubs;
use crate::folder::{self, Folder};
use crate::{Snapshot, Store, SystemRows};

pub const FOLDER: &str = "index";
pub const MANIFEST: &str = "index/manifest";

/// Which runs there are, and the commit that they are complete through.
#[derive(Default, Serialize, Deserialize)]
pub struct Manifest {
    pub version: Version,
    pub position: Position,
    record_time: RecordTime,
    runs: Vec<RunInfo>,
}

impl Manifest {
    /// `None` if there is no index, or if it is of another history or from before an erasure.
    pub fn load(snapshot: &Snapshot) -> Result<Option<(Self, Layer)>> {
        let Some(file) = snapshot.folder.find(MANIFEST)? else { return Ok(None) };
        let manifest: Self = file.unseal()?;
        let catalog = snapshot.catalog();
        if !(catalog.last_erasure()..=catalog.version).contains(&manifest.version)
            || snapshot.version(manifest.version)?.record_time != manifest.record_time
        {
            return Ok(None);
        }
        let runs = manifest
            .runs
            .iter()
            .map(|info| Run::open(&snapshot.folder, *info))
            .collect::<Result<_>>()?;
        Ok(Some((manifest, Layer::of_runs(runs))))
    }
}

pub struct Index {
    store: Store,
    folder: Folder,
    committed: Layer,
    next_run: u64,
}

impl Index {
    pub fn open(store: &Store, folder: &Folder, snapshot: &Snapshot) -> Result<Self> {
        let numbers = folder
            .list(FOLDER)?
            .into_iter()
            .filter_map(|name| name.strip_suffix(".run")?.parse::<u64>().ok());
        let next_run = numbers.max().map_or(1, |last| last + 1);
        let mut index = Self {
            store: store.clone(),
            folder: folder.clone(),
            committed: Layer::default(),
            next_run,
        };
        let caught_up = Manifest::load(snapshot).and_then(|found| {
            let Some((manifest, layer)) = found else { return Ok(false) };
            index.committed = index.add_events(layer, snapshot, manifest.position)?;
            Ok(true)
        });
        match caught_up {
            Ok(true) => {}
            Err(error) if error.kind() != ErrorKind::Corrupt => return Err(error),
            _ => {
                index.rebuild()?;
                index.save(snapshot)?;
            }
        }
        Ok(index)
    }

    pub fn get(&mut self, key: Key) -> Result<Option<Entry>> {
        self.mending(|index| index.committed.get(key))
    }

    pub fn unsaved(&self) -> usize {
        self.committed.memory.count()
    }

    /// See [`memory::Memory::warm`].
    pub fn warm(&self, keys: impl Iterator<Item = Key> + Clone) {
        self.committed.warm(keys);
    }

    /// Takes over the entries of a commit.
    pub fn absorb(&mut self, pending: Layer) -> Result<()> {
        if pending.has_runs() {
            let mut committed = std::mem::take(&mut self.committed);
            self.spill(&mut committed)?;
            self.committed = committed;
        }
        self.committed.absorb(pending);
        Ok(())
    }

    /// Moves a layer's entries from memory to a run.
    pub fn spill(&mut self, layer: &mut Layer) -> Result<()> {
        self.next_run += 1;
        layer.spill(&self.folder, self.next_run - 1)
    }

    /// Stores the index as complete through `snapshot`. No commit is pending.
    pub fn save(&mut self, snapshot: &Snapshot) -> Result<()> {
        self.folder.create_folder(FOLDER)?;
        self.mending(|index| {
            index.next_run += 2;
            index.committed.spill(&index.folder, index.next_run - 2)?;
            index.committed.merge_newest(&index.folder, index.next_run - 1)
        })?;
        let catalog = snapshot.catalog();
        let runs: Vec<RunInfo> = self.committed.runs().collect();
        let kept: Vec<String> =
            runs.iter().map(RunInfo::name).chain([MANIFEST.to_owned()]).collect();
        let manifest = Manifest {
            version: catalog.version,
            position: catalog.position,
            record_time: catalog.record_time,
            runs,
        };
        self.folder.sync_folder(FOLDER)?;
        self.folder.replace(MANIFEST, &folder::seal(&manifest)?)?;
        let present = self.folder.list(FOLDER)?.into_iter().map(|name| format!("{FOLDER}/{name}"));
        present.filter(|name| !kept.contains(name)).try_for_each(|name| self.folder.remove(&name))
    }

    fn mending<T>(&mut self, work: impl Fn(&mut Self) -> Result<T>) -> Result<T> {
        match work(self) {
            Err(error) if error.kind() == ErrorKind::Corrupt => {
                self.rebuild()?;
                work(self)
            }
            done => done,
        }
    }

    pub fn rebuild(&mut self) -> Result<()> {
        let snapshot = self.store.snapshot()?;
        let blocked = self.add_stubs(Layer::default(), snapshot.stubs()?)?;
        let rebuilt = self.add_events(blocked, &snapshot, Position(0))?;
        // Memory may hold commits of a group that is not durable yet, which the snapshot lacks.
        let unsaved = std::mem::replace(&mut self.committed, rebuilt).without_runs();
        self.absorb(unsaved)
    }

    /// Follows an erasure of whole entities without reading the other events. All entries are saved.
    pub fn erase(&mut self, keeps: impl Fn(&Entry) -> bool, stubs: SystemRows) -> Result<()> {
        let mut layer = std::mem::take(&mut self.committed);
        self.next_run += 1;
        layer.retain(&self.folder, self.next_run - 1, keeps)?;
        self.committed = self.add_stubs(layer, stubs)?;
        Ok(())
    }

    fn add_stubs(&mut self, mut layer: Layer, stubs: SystemRows) -> Result<Layer> {
        for rows in stubs.read() {
            stubs::entries(&rows?).try_for_each(|entry| entry.map(|entry| layer.insert(entry)))?;
            if layer.is_full() {
                self.spill(&mut layer)?;
            }
        }
        Ok(layer)
    }

    fn add_events(
        &mut self,
        mut layer: Layer,
        snapshot: &Snapshot,
        after: Position,
    ) -> Result<Layer> {
        let mut events = snapshot.events(after, snapshot.catalog().position)?;
        while let Some((event, flags)) = events.next_flagged()? {
            let (mut entry, entity) = replay::entries(&event, flags)?;
            while event.supersedes.is_some() && layer.get(entry.key)?.is_some() {
                entry.key = entry.key.next_revision();
            }
            layer.insert(entry);
            if layer
                .get(entity.key)?
                .is_none_or(|known| known.shard_sequence < entity.shard_sequence)
            {
                layer.insert(entity);
            }
            if layer.is_full() {
                self.spill(&mut layer)?;
            }
        }
        Ok(layer)
    }
}
