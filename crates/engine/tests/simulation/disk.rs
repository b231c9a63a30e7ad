//! A disk in memory that keeps only the promises a real one makes.
//!
//! A power cut keeps what was synced and any subset of the rest, sector by sector and name by
//! name. A sync that fails forgets the writes it was to save, while reads go on showing them.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard};

use rand::Rng;
use rand::rngs::StdRng;
use reprise_store::disk::{Access, Disk, File, Lock};

const SECTOR: usize = 512;
const WRITER_LOCK: &str = "/store/reprise.lock";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    /// This change and all later ones fail, as if the process had died.
    Stop,
    /// This change fails, and later ones work.
    Once,
    /// The next sync fails, and later ones work.
    SyncOnce,
    /// Nothing can be written or created, though files can be synced and removed.
    Full,
}

/// A sync that the disk only pretends to make, as if the store lacked it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum SkippedSync {
    Files(&'static str),
    Folders,
}

#[derive(Clone, Copy, PartialEq)]
enum Node {
    File(usize),
    Folder,
}

#[derive(Clone)]
enum Change {
    Write(usize, Vec<u8>),
    Resize(usize),
}

#[derive(Clone, Default)]
struct Inode {
    seen: Vec<u8>,
    durable: Vec<u8>,
    unsynced: Vec<Change>,
    shared_locks: usize,
    is_locked: bool,
}

/// Changes to one folder's names that happen together.
type Renaming = Vec<(PathBuf, Option<Node>)>;

#[derive(Clone, Default)]
struct State {
    inodes: Vec<Inode>,
    seen: BTreeMap<PathBuf, Node>,
    durable: BTreeMap<PathBuf, Node>,
    unsynced: Vec<Renaming>,
    planned: Option<(usize, Fault)>,
    active: Option<Fault>,
    has_failed: bool,
    skipped_sync: Option<SkippedSync>,
    numbers: u64,
    free_bytes: Option<u64>,
    /// It runs before the writer's lock is opened, as another process could.
    intruder: Option<Arc<dyn Fn() + Send + Sync>>,
}

#[derive(Clone, Default)]
pub struct SimulatedDisk(Arc<Mutex<State>>);

#[derive(PartialEq)]
enum Kind {
    Growth,
    Sync,
    Other,
}

fn apply(bytes: &mut Vec<u8>, change: &Change) {
    match change {
        Change::Resize(size) => bytes.resize(*size, 0),
        Change::Write(offset, written) => {
            bytes.resize(bytes.len().max(offset + written.len()), 0);
            bytes[*offset..offset + written.len()].copy_from_slice(written);
        }
    }
}

fn rename_in(names: &mut BTreeMap<PathBuf, Node>, renaming: &Renaming) {
    for (path, node) in renaming {
        match node {
            Some(node) => names.insert(path.clone(), *node),
            None => names.remove(path),
        };
    }
}

impl State {
    fn permit(&mut self, kind: Kind) -> io::Result<()> {
        self.planned = match self.planned {
            Some((0, fault)) => {
                self.active = Some(fault);
                None
            }
            later => later.map(|(changes, fault)| (changes - 1, fault)),
        };
        let error = match self.active {
            Some(Fault::Stop) => ErrorKind::Other,
            Some(Fault::Full) if kind == Kind::Growth => ErrorKind::StorageFull,
            Some(fault @ (Fault::Once | Fault::SyncOnce))
                if fault == Fault::Once || kind == Kind::Sync =>
            {
                self.active = None;
                ErrorKind::Other
            }
            _ => return Ok(()),
        };
        self.has_failed = true;
        Err(error.into())
    }

    fn change(&mut self, inode: usize, change: Change) {
        apply(&mut self.inodes[inode].seen, &change);
        self.inodes[inode].unsynced.push(change);
    }

    fn rename(&mut self, renaming: Renaming) {
        rename_in(&mut self.seen, &renaming);
        self.unsynced.push(renaming);
    }

    fn require_folder(&self, path: &Path) -> io::Result<()> {
        if path == Path::new("/") || self.seen.get(path) == Some(&Node::Folder) {
            Ok(())
        } else {
            Err(ErrorKind::NotFound.into())
        }
    }

    fn inode(&self, path: &Path) -> io::Result<usize> {
        if let Some(Node::File(inode)) = self.seen.get(path) {
            Ok(*inode)
        } else {
            Err(ErrorKind::NotFound.into())
        }
    }
}

impl SimulatedDisk {
    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(|poisoned| poisoned.into_inner())
    }

    /// An empty disk whose unique numbers are not those of any other machine.
    pub fn of_machine(machine: u64) -> Self {
        Self(Arc::new(Mutex::new(State { numbers: machine << 32, ..State::default() })))
    }

    /// A disk with the same content and no locks.
    pub fn copy(&self) -> Self {
        let mut state = self.state().clone();
        state
            .inodes
            .iter_mut()
            .for_each(|inode| (inode.shared_locks, inode.is_locked) = (0, false));
        Self(Arc::new(Mutex::new(state)))
    }

    pub fn intrude(&self, intruder: Option<Arc<dyn Fn() + Send + Sync>>) {
        let earlier = std::mem::replace(&mut self.state().intruder, intruder);
        // Its process ends here, and needs the disk for that.
        drop(earlier);
    }

    /// The faults that are planned or under way wait until the work is done.
    pub fn without_faults(&self, work: impl FnOnce()) {
        let mut state = self.state();
        let faults = (state.planned.take(), state.active.take());
        drop(state);
        work();
        let mut state = self.state();
        (state.planned, state.active) = faults;
    }

    pub fn leave_free(&self, bytes: Option<u64>) {
        self.state().free_bytes = bytes;
    }

    /// The intruder meets no faults, so that what it has stored is never in doubt.
    fn let_intruder_in(&self) {
        let mut state = self.state();
        let is_locked =
            state.inode(Path::new(WRITER_LOCK)).is_ok_and(|it| state.inodes[it].is_locked);
        if state.has_failed || state.active.is_some() || is_locked {
            return;
        }
        let Some(intruder) = state.intruder.take() else { return };
        drop(state);
        self.without_faults(&*intruder);
        self.state().intruder = Some(intruder);
    }

    pub fn skip(&self, sync: Option<SkippedSync>) {
        self.state().skipped_sync = sync;
    }

    /// Starts a fault after so many more changes.
    pub fn plan(&self, changes: usize, fault: Fault) {
        self.state().planned = Some((changes, fault));
    }

    pub fn has_failed(&self) -> bool {
        self.state().has_failed
    }

    pub fn mend(&self) {
        let mut state = self.state();
        state.planned = None;
        state.active = None;
        state.has_failed = false;
    }

    /// Each unsynced sector and name survives with this probability.
    pub fn cut_power(&self, random: &mut StdRng, survival: f64) {
        let state = &mut *self.state();
        for inode in &mut state.inodes {
            for change in std::mem::take(&mut inode.unsynced)
                .into_iter()
                .filter(|_| random.random_bool(survival))
            {
                apply(&mut inode.durable, &change);
            }
            inode.seen.clone_from(&inode.durable);
        }
        for renaming in
            std::mem::take(&mut state.unsynced).into_iter().filter(|_| random.random_bool(survival))
        {
            rename_in(&mut state.durable, &renaming);
        }
        let names = state.durable.clone();
        state.durable.retain(|path, _| {
            path.ancestors().all(|above| above == Path::new("/") || names.contains_key(above))
        });
        state.seen.clone_from(&state.durable);
    }

    pub fn files(&self) -> Vec<(PathBuf, usize)> {
        let state = self.state();
        state
            .seen
            .keys()
            .filter_map(|path| {
                Some((path.clone(), state.inodes[state.inode(path).ok()?].seen.len()))
            })
            .collect()
    }

    /// Puts a file there, durably.
    pub fn put(&self, path: &Path, bytes: Vec<u8>) {
        let state = &mut *self.state();
        state.inodes.push(Inode { seen: bytes.clone(), durable: bytes, ..Inode::default() });
        let folders = path.ancestors().skip(1).filter(|it| *it != Path::new("/"));
        let nodes = folders
            .map(|it| (it, Node::Folder))
            .chain([(path, Node::File(state.inodes.len() - 1))]);
        for (path, node) in nodes {
            state.seen.insert(path.to_owned(), node);
            state.durable.insert(path.to_owned(), node);
        }
    }

    pub fn damage(&self, path: &Path, damage: impl Fn(&mut Vec<u8>)) {
        let mut state = self.state();
        let inode = state.inode(path).unwrap();
        damage(&mut state.inodes[inode].seen);
        state.inodes[inode].durable = state.inodes[inode].seen.clone();
    }
}

impl Disk for SimulatedDisk {
    fn make_private(&self, _: &Path) -> io::Result<()> {
        Ok(())
    }

    fn open(&self, path: &Path, access: Access) -> io::Result<Box<dyn File>> {
        if path == Path::new(WRITER_LOCK) {
            self.let_intruder_in();
        }
        let mut state = self.state();
        if access == Access::Create {
            state.require_folder(path.parent().unwrap())?;
            state.permit(Kind::Growth)?;
            if let Ok(inode) = state.inode(path) {
                state.change(inode, Change::Resize(0));
            } else {
                state.inodes.push(Inode::default());
                let node = Node::File(state.inodes.len() - 1);
                state.rename(vec![(path.to_owned(), Some(node))]);
            }
        }
        Ok(Box::new(SimulatedFile {
            disk: self.clone(),
            inode: state.inode(path)?,
            path: path.to_owned(),
            lock: Mutex::new(None),
        }))
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        let mut state = self.state();
        let node = Node::File(state.inode(from)?);
        state.permit(Kind::Other)?;
        state.rename(vec![(from.to_owned(), None), (to.to_owned(), Some(node))]);
        Ok(())
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        let mut state = self.state();
        state.inode(path)?;
        state.permit(Kind::Other)?;
        state.rename(vec![(path.to_owned(), None)]);
        Ok(())
    }

    fn create_folder(&self, path: &Path) -> io::Result<()> {
        let mut state = self.state();
        state.require_folder(path.parent().unwrap())?;
        if state.seen.contains_key(path) {
            return Err(ErrorKind::AlreadyExists.into());
        }
        state.permit(Kind::Growth)?;
        state.rename(vec![(path.to_owned(), Some(Node::Folder))]);
        Ok(())
    }

    fn sync_folder(&self, path: &Path) -> io::Result<()> {
        let state = &mut *self.state();
        state.require_folder(path)?;
        state.permit(Kind::Sync)?;
        if state.skipped_sync != Some(SkippedSync::Folders) {
            for renaming in
                state.unsynced.extract_if(.., |renaming| renaming[0].0.parent() == Some(path))
            {
                rename_in(&mut state.durable, &renaming);
            }
        }
        Ok(())
    }

    fn list(&self, path: &Path) -> io::Result<Vec<String>> {
        let state = self.state();
        state.require_folder(path)?;
        let inside = state
            .seen
            .range(path.to_owned()..)
            .map(|(name, _)| name)
            .take_while(|name| name.starts_with(path));
        Ok(inside
            .filter(|name| name.parent() == Some(path))
            .map(|name| name.file_name().unwrap().to_string_lossy().into())
            .collect())
    }

    fn locate(&self, path: &Path) -> io::Result<PathBuf> {
        Ok(path.to_owned())
    }

    fn free_bytes(&self, _: &Path) -> io::Result<u64> {
        Ok(self.state().free_bytes.unwrap_or(u64::MAX))
    }

    fn unique_number(&self) -> u64 {
        let mut state = self.state();
        state.numbers += 1;
        state.numbers.wrapping_mul(0x9e37_79b9_7f4a_7c15)
    }
}

struct SimulatedFile {
    disk: SimulatedDisk,
    inode: usize,
    path: PathBuf,
    lock: Mutex<Option<Lock>>,
}

impl File for SimulatedFile {
    fn size(&self) -> io::Result<u64> {
        Ok(self.disk.state().inodes[self.inode].seen.len() as u64)
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        let state = self.disk.state();
        let bytes =
            state.inodes[self.inode].seen.get(offset as usize..offset as usize + buffer.len());
        buffer.copy_from_slice(bytes.ok_or(ErrorKind::UnexpectedEof)?);
        Ok(())
    }

    fn write_at(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        let mut state = self.disk.state();
        let permitted = state.permit(Kind::Growth);
        let mut offset = offset as usize;
        let mut rest = bytes;
        // A write that fails is torn: it has put down the sectors of its first half.
        let torn_at = offset + bytes.len() / 2;
        while !rest.is_empty() {
            let (sector, later) = rest.split_at(rest.len().min(SECTOR - offset % SECTOR));
            if permitted.is_err() && offset + sector.len() > torn_at {
                break;
            }
            state.change(self.inode, Change::Write(offset, sector.to_vec()));
            offset += sector.len();
            rest = later;
        }
        permitted
    }

    fn truncate(&self, size: u64) -> io::Result<()> {
        let mut state = self.disk.state();
        state.permit(Kind::Other)?;
        state.change(self.inode, Change::Resize(size as usize));
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        let mut state = self.disk.state();
        if let Err(error) = state.permit(Kind::Sync) {
            if state.active != Some(Fault::Stop) {
                state.inodes[self.inode]
                    .unsynced
                    .retain(|change| matches!(change, Change::Resize(_)));
            }
            return Err(error);
        }
        if !matches!(state.skipped_sync, Some(SkippedSync::Files(ending)) if self.path.to_string_lossy().ends_with(ending))
        {
            let inode = &mut state.inodes[self.inode];
            std::mem::take(&mut inode.unsynced)
                .iter()
                .for_each(|change| apply(&mut inode.durable, change));
        }
        Ok(())
    }

    fn try_lock(&self, lock: Lock) -> io::Result<bool> {
        let mut state = self.disk.state();
        let inode = &mut state.inodes[self.inode];
        match lock {
            Lock::Shared if !inode.is_locked => inode.shared_locks += 1,
            Lock::Exclusive if !inode.is_locked && inode.shared_locks == 0 => {
                inode.is_locked = true
            }
            _ => return Ok(false),
        }
        *self.lock.lock().unwrap() = Some(lock);
        Ok(true)
    }

    fn lock(&self) -> io::Result<()> {
        assert!(
            self.try_lock(Lock::Exclusive)?,
            "the one thread would wait for ever on {}",
            self.path.display()
        );
        Ok(())
    }
}

impl Drop for SimulatedFile {
    fn drop(&mut self) {
        let inode = &mut self.disk.state().inodes[self.inode];
        match *self.lock.lock().unwrap() {
            Some(Lock::Shared) => inode.shared_locks -= 1,
            Some(Lock::Exclusive) => inode.is_locked = false,
            None => {}
        }
    }
}
