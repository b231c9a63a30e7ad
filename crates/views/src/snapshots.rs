//! State snapshots lie in the store's `views` folder. A snapshot is a small manifest that lists
//! sorted runs, most of which the snapshot before it lists too. All snapshots are caches, so one
//! that is wrong in any way is passed over.
//!
//! A lock for each fingerprint keeps one process from removing the runs that another is about to list or open.
//!
//! A branch starts from the main line's last snapshot before its fork. Its own snapshots then list
//! those runs too, so nothing is copied, and the main line keeps that snapshot while the branch exists.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use reprise_model::{Error, Position, RecordTime, Result, Version};
use reprise_store::disk::{Access, SystemDisk};
use reprise_store::{Folder, Handle, Snapshot, Store, seal};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::fingerprint;
use crate::instance::{Instance, Place};
use crate::results::{Counts, Results};
use crate::state::{
    Layered, SortedMap, SortedRun, SortedRunInfo, SortedRunWriter, Spine, Spines, write_all,
};

const FOLDER: &str = "views";
const EXTENSION: &str = ".snapshot";
/// Two snapshots are kept, since the older one saves a full rebuild if the newest is damaged.
const KEPT: usize = 2;

#[derive(Serialize, Deserialize)]
struct Manifest {
    saved: Saved,
    /// The record time of the saved version. It tells the log from another one that a restore has
    /// put in its place.
    record_time: RecordTime,
    place: Place,
    counts: Counts,
    /// The runs of the state, the rows, the other results and the changelog.
    maps: [Vec<SortedRunInfo>; 4],
    spines: BTreeMap<u16, Vec<SortedRunInfo>>,
}

impl Manifest {
    fn runs(self) -> impl Iterator<Item = SortedRunInfo> {
        self.maps.into_iter().chain(self.spines.into_values()).flatten()
    }
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Saved {
    pub version: Version,
    pub position: Position,
    pub at: RecordTime,
}

#[derive(Clone)]
pub struct Snapshots {
    store: Store,
    folder: Folder,
}

fn path(name: &str) -> String {
    format!("{FOLDER}/{name}")
}

fn fingerprint_of(name: &str) -> &str {
    name.split(['-', '.']).next().unwrap_or(name)
}

/// Whether the name is that of a snapshot which has read no commit after a version.
fn is_saved_by(name: &str, version: Version) -> bool {
    let saved = name.split('-').nth(1).and_then(|digits| digits.parse::<i64>().ok());
    name.ends_with(EXTENSION) && saved.is_some_and(|saved| saved <= version.0)
}

impl Snapshots {
    pub fn new(store: &Store) -> Self {
        Self { store: store.clone(), folder: store.cache_folder() }
    }

    fn lock(&self, fingerprint: &str) -> Result<Handle> {
        let name = path(&format!("{fingerprint}.lock"));
        let lock =
            self.folder.find(&name)?.map_or_else(|| self.folder.open(&name, Access::Create), Ok)?;
        lock.lock()?;
        Ok(lock)
    }

    /// Lists the files of a fingerprint, with newer snapshots before older ones.
    fn names(&self, fingerprint: &str) -> Result<Vec<String>> {
        Ok(self
            .folder
            .list(FOLDER)?
            .into_iter()
            .rev()
            .filter(|name| fingerprint_of(name) == fingerprint)
            .collect())
    }

    fn manifest(&self, name: &str) -> Result<Manifest> {
        self.folder.open(&path(name), Access::Read)?.unseal()
    }

    fn open(&self, name: &str, verifies: bool) -> Result<(Instance, Saved)> {
        let Manifest { saved, record_time, place, counts, maps, spines } = self.manifest(name)?;
        let line = self.store.on_line(fingerprint::branch(fingerprint_of(name))).snapshot()?;
        if !line.version(saved.version).is_ok_and(|info| info.record_time == record_time) {
            return Err(self.folder.damaged(&path(name), "it was made from another log"));
        }
        let open = |info: SortedRunInfo| {
            let run = SortedRun::open(self.folder.open(&path(&info.name), Access::Read)?, info)?;
            if verifies {
                run.verify()?;
            }
            Ok(Arc::new(run))
        };
        let open_all =
            |runs: Vec<SortedRunInfo>| runs.into_iter().map(open).collect::<Result<Vec<_>>>();
        let [state, rows, current, changelog] = maps.map(open_all);
        let results = Results {
            rows: Spine::of_runs(rows?),
            current: SortedMap::of(current?),
            changelog: SortedMap::of(changelog?),
            counts,
        };
        let spine = |(space, runs)| Ok((space, Spine::of_runs(open_all(runs)?)));
        let spines = Spines(spines.into_iter().map(spine).collect::<Result<_>>()?);
        Ok((Instance { place, state: SortedMap::of(state?), spines, results }, saved))
    }

    /// Loads the newest snapshot that opens. Unless it `verifies` the runs, damage inside them
    /// shows only when it is read.
    pub fn load(
        &self,
        fingerprint: &str,
        snapshot: &Snapshot,
        verifies: bool,
    ) -> Option<(Instance, Saved)> {
        let real = snapshot.supposed_after().unwrap_or(Version(i64::MAX));
        self.newest(fingerprint, real, verifies).or_else(|| {
            let fork = snapshot.catalog().fork.as_ref()?;
            self.newest(fingerprint::of_main_line(fingerprint), fork.version, verifies)
        })
    }

    fn newest(&self, fingerprint: &str, by: Version, verifies: bool) -> Option<(Instance, Saved)> {
        // On a store that is read-only there is no lock to take, and nobody removes anything.
        let _lock = self.lock(fingerprint);
        let open = |name: &String| {
            let opened = self.open(name, verifies).ok();
            if opened.is_none() {
                let _ = self.folder.remove(&path(name));
            }
            opened
        };
        self.names(fingerprint).ok()?.iter().filter(|name| is_saved_by(name, by)).find_map(open)
    }

    pub fn save(
        &self,
        fingerprint: &str,
        instance: &mut Instance,
        snapshot: &Snapshot,
    ) -> Result<Saved> {
        self.folder.create_folder(FOLDER)?;
        let _lock = self.lock(fingerprint)?;
        let mut present = self.names(fingerprint)?;
        if snapshot.catalog().fork.is_some() {
            present.extend(self.names(fingerprint::of_main_line(fingerprint))?);
        }
        write_all(instance.parts(), |part| {
            let name = format!("{fingerprint}-{}.run", Uuid::new_v4().simple());
            let create = || {
                Ok(SortedRunWriter::new(
                    self.folder.open(&path(&name), Access::Create)?,
                    name.clone(),
                ))
            };
            part.flush(&|run| present.contains(&run.info.name), &create)
        })?;
        let Place { version, position, .. } = instance.place;
        let Results { rows, current, changelog, .. } = &instance.results;
        let infos = |part: &dyn Layered| part.runs().iter().map(|run| run.info.clone()).collect();
        let manifest = Manifest {
            saved: Saved { version, position, at: self.store.clock().now() },
            record_time: snapshot.version(version)?.record_time,
            place: instance.place.clone(),
            counts: instance.results.counts,
            maps: [infos(&instance.state), infos(rows), infos(current), infos(changelog)],
            spines: instance.spines.0.iter().map(|(space, spine)| (*space, infos(spine))).collect(),
        };
        self.folder.replace(
            &path(&format!("{fingerprint}-{:019}-{:019}{EXTENSION}", version.0, position.0)),
            &seal(&manifest)?,
        )?;
        let forks: Vec<Version> = snapshot.catalog().forks().map(|fork| fork.version).collect();
        self.keep_newest(fingerprint, KEPT, &forks)?;
        Ok(manifest.saved)
    }

    /// Removes a fingerprint's files, except the `count` newest snapshots, the last snapshot before
    /// each of the `forks`, and their runs.
    fn keep_newest(&self, fingerprint: &str, count: usize, forks: &[Version]) -> Result<()> {
        let names = self.names(fingerprint)?;
        let mut kept = BTreeSet::new();
        let read = |name: &String| Some((name.clone(), self.manifest(name).ok()?));
        let newest = names.iter().filter(|name| name.ends_with(EXTENSION)).filter_map(read);
        let at_fork = |fork: &Version| names.iter().find(|name| is_saved_by(name, *fork));
        for (name, manifest) in
            newest.take(count).chain(forks.iter().filter_map(at_fork).filter_map(read))
        {
            kept.extend(
                manifest.runs().map(|run| run.name).chain([name, format!("{fingerprint}.lock")]),
            );
        }
        names
            .iter()
            .filter(|name| !kept.contains(*name))
            .try_for_each(|name| self.folder.remove(&path(name)))
    }

    /// Opens the files of each main-line view's newest snapshot, and lists the runs before their
    /// manifest. The open files stay readable if the snapshot is removed.
    pub fn newest_files(&self) -> Result<Vec<(String, Handle)>> {
        let names = self.folder.list(FOLDER)?;
        let mut files = Vec::new();
        let fingerprints: BTreeSet<&str> = names.iter().map(|name| fingerprint_of(name)).collect();
        for fingerprint in fingerprints.into_iter().filter(|it| fingerprint::branch(it).is_none()) {
            let _lock = self.lock(fingerprint)?;
            let open = |name: String| {
                let runs = self.manifest(&name).ok()?.runs();
                let paths = runs.map(|run| path(&run.name)).chain([path(&name)]);
                paths
                    .map(|path| self.folder.find(&path).ok()?.map(|file| (path, file)))
                    .collect::<Option<Vec<_>>>()
            };
            let manifests = self.names(fingerprint)?.into_iter();
            files.extend(
                manifests.filter(|it| it.ends_with(EXTENSION)).find_map(open).unwrap_or_default(),
            );
        }
        Ok(files)
    }

    /// Removes all files of the fingerprints that `is_unwanted` picks.
    pub fn remove(&self, is_unwanted: impl Fn(&str) -> bool) -> Result<()> {
        let names = self.folder.list(FOLDER)?;
        let fingerprints: BTreeSet<&str> = names
            .iter()
            .map(|name| fingerprint_of(name))
            .filter(|name| is_unwanted(name))
            .collect();
        fingerprints.into_iter().try_for_each(|fingerprint| {
            self.lock(fingerprint).and_then(|_lock| self.keep_newest(fingerprint, 0, &[]))?;
            // What has been erased must not come back with a power cut.
            self.folder.sync_folder(FOLDER)
        })
    }

    /// Returns each damaged snapshot's fingerprint, and what is wrong with the snapshot.
    pub fn verify(&self, is_used: impl Fn(&str) -> bool) -> Result<Vec<(String, Error)>> {
        let mut damage = Vec::new();
        let is_checked =
            |name: &&String| name.ends_with(EXTENSION) && is_used(fingerprint_of(name));
        for name in self.folder.list(FOLDER)?.iter().filter(is_checked) {
            let _lock = self.lock(fingerprint_of(name));
            if self.folder.find(&path(name))?.is_some()
                && let Err(error) = self.open(name, true)
            {
                damage.push((fingerprint_of(name).to_owned(), error));
            }
        }
        Ok(damage)
    }

    /// Frees memory without saving anything. The file has no name, so it goes when it is closed.
    pub fn spill(&self, part: &mut dyn Layered) -> Result<()> {
        let unnamed = |folder: &Folder, name: &str| {
            let file = folder.open(name, Access::Create)?;
            folder.remove(name)?;
            Ok::<_, Error>(file)
        };
        let name = format!("reprise-{}.spill", Uuid::new_v4().simple());
        let create = || {
            unnamed(&self.folder, &path(&name)).or_else(|_| {
                unnamed(&Folder::new(Arc::new(SystemDisk), &std::env::temp_dir()), &name)
            })
        };
        part.flush(&|_| true, &|| Ok(SortedRunWriter::new(create()?, String::new())))
    }
}
