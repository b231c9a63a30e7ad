//! Opening and creating a store, and pinning snapshots of it.
//!
//! A reader pins a checkpoint by holding a shared lock on its file. That needs no write access,
//! and ends by itself if the reader dies.

use std::path::Path;
use std::sync::Arc;

use parking_lot::Mutex;
use reprise_model::clock::Clock;
use reprise_model::{Error, ErrorKind, Position, RecordTime, Result};

use crate::catalog::{Catalog, Epoch};
use crate::disk::{Access, Disk, Lock};
use crate::folder::{self, Folder, Handle};
use crate::log::commit::Commit;
use crate::log::mark::{self, Mark};
use crate::read::cache::Cache;
use crate::{Snapshot, log};

pub const FORMAT: u32 = 1;
pub(crate) const FORMAT_FILE: &str = "format";
const FORMAT_PREFIX: &str = "reprise store format ";
pub(crate) const LOCK_FILE: &str = "reprise.lock";
const PIN_TRIES: usize = 1000;

#[derive(Clone)]
pub struct Store {
    pub(crate) folder: Folder,
    pub(crate) clock: Arc<dyn Clock>,
    /// What the last snapshot read, so that the next reads only the commits since.
    seen: Arc<Mutex<Option<Seen>>>,
    cache: Arc<Cache>,
}

struct Seen {
    mark: Mark,
    catalog: Arc<Catalog>,
    tail: Arc<Vec<Arc<Commit>>>,
}

impl Seen {
    fn extend(&mut self, commits: Vec<Commit>, mark: Mark) {
        for commit in commits {
            Arc::make_mut(&mut self.catalog).apply(&commit);
            Arc::make_mut(&mut self.tail).push(Arc::new(commit));
        }
        self.mark = mark;
    }
}

impl Store {
    /// Opens a store that exists. It writes nothing.
    pub fn open(disk: Arc<dyn Disk>, clock: Arc<dyn Clock>, path: &Path) -> Result<Self> {
        let store = Self::at(Folder::new(disk, path), clock);
        store.require()?;
        Ok(store)
    }

    pub fn open_or_create(disk: Arc<dyn Disk>, clock: Arc<dyn Clock>, path: &Path) -> Result<Self> {
        let store = Self::at(Folder::new(disk, path), clock);
        if !store.exists()? {
            let _lock = store.claim_folder()?;
            if !store.exists()? {
                let catalog = Catalog::first(new_epoch_id());
                store.folder.create_folder(log::FOLDER)?;
                log::start_generation(&store.folder, 0, &folder::seal(&catalog)?, &[])?;
                store.folder.replace(mark::NAME, &Mark::default().encode())?;
                store.write_format()?;
            }
        }
        Ok(store)
    }

    pub(crate) fn at(folder: Folder, clock: Arc<dyn Clock>) -> Self {
        Self { folder, clock, seen: Arc::default(), cache: Arc::default() }
    }

    pub fn path(&self) -> &Path {
        self.folder.root()
    }

    /// The way to files beside the store's own. A write that fails through it stops no writer.
    pub fn cache_folder(&self) -> Folder {
        self.folder.beside(self.path())
    }

    pub fn now(&self) -> RecordTime {
        self.clock.now()
    }

    pub(crate) fn require(&self) -> Result<()> {
        self.exists()?.then_some(()).ok_or_else(|| {
            Error::not_found(format!("there is no store at {}", self.path().display()))
        })
    }

    pub(crate) fn exists(&self) -> Result<bool> {
        // Creation writes the format before any commit, so this order of reads cannot be misled by it.
        let has_commits = self
            .folder
            .find(mark::NAME)?
            .map(|file| file.read_all())
            .transpose()?
            .is_some_and(|bytes| bytes != Mark::default().encode());
        if !has_commits && self.folder.find(FORMAT_FILE)?.is_none() {
            return Ok(false);
        }
        let text = String::from_utf8(self.folder.read(FORMAT_FILE)?).unwrap_or_default();
        match text
            .strip_prefix(FORMAT_PREFIX)
            .and_then(|rest| rest.strip_suffix('\n')?.parse::<u32>().ok())
        {
            Some(FORMAT) => Ok(true),
            Some(newer) if newer > FORMAT => Err(Error::invalid(format!(
                "{} says that this store has format {newer}, and this Reprise reads up to format {FORMAT}. Use a newer Reprise",
                self.folder.path(FORMAT_FILE).display()
            ))),
            _ => Err(self.folder.damaged(FORMAT_FILE, "it names no format")),
        }
    }

    /// The last step of making a store: until then the folder is not one.
    pub(crate) fn write_format(&self) -> Result<()> {
        self.folder.replace(FORMAT_FILE, format!("{FORMAT_PREFIX}{FORMAT}\n").as_bytes())
    }

    /// Makes and locks the folder. One with other people's files is refused, as maintenance deletes.
    pub(crate) fn claim_folder(&self) -> Result<Handle> {
        let names = self.folder.list("")?;
        let is_new = names.iter().all(|name| name != LOCK_FILE);
        if is_new && names.iter().any(|name| name != "lost+found") {
            return Err(Error::invalid(format!(
                "{} is not a store and is not empty. Choose a new folder",
                self.path().display()
            )));
        }
        self.folder.create_folder("")?;
        if is_new {
            self.folder.make_private()?;
        }
        let lock = self.folder.open(LOCK_FILE, Access::Create)?;
        self.folder.sync_folder("")?;
        lock.lock()?;
        Ok(lock)
    }

    /// Takes the writer's lock. `on_wait` is called first if another process has it.
    pub(crate) fn lock(&self, on_wait: &dyn Fn()) -> Result<Handle> {
        let lock = self
            .folder
            .find(LOCK_FILE)?
            .map_or_else(|| self.folder.open(LOCK_FILE, Access::Create), Ok)?;
        if !lock.try_lock(Lock::Exclusive)? {
            on_wait();
            lock.lock()?;
        }
        Ok(lock)
    }

    /// Pins the newest version. It never waits for a writer.
    pub fn snapshot(&self) -> Result<Snapshot> {
        let mut seen = self.seen.lock();
        for _ in 0..PIN_TRIES {
            let mark = Mark::read(&self.folder)?;
            match self.pin(mark, &mut seen) {
                Ok(Some(snapshot)) => return Ok(snapshot),
                Err(error) if Mark::read(&self.folder)?.generation == mark.generation => {
                    return Err(error);
                }
                // The writer has moved on to a newer checkpoint, and is removing this one.
                _ => std::thread::yield_now(),
            }
        }
        Err(Error::new(
            ErrorKind::Unavailable,
            format!("another program keeps the checkpoint in {} locked", self.path().display()),
        ))
    }

    fn pin(&self, mark: Mark, seen: &mut Option<Seen>) -> Result<Option<Snapshot>> {
        let checkpoint = self.folder.open(&log::checkpoint_name(mark.generation), Access::Read)?;
        if !checkpoint.try_lock(Lock::Shared)? {
            return Ok(None);
        }
        // The segment is removed first, so its presence shows that the lock came in time.
        let segment = self.folder.open(&log::segment_name(mark.generation), Access::Read)?;
        let mut state = match seen.take() {
            Some(state)
                if state.mark.generation == mark.generation && state.mark.length <= mark.length =>
            {
                state
            }
            _ => Seen {
                mark: Mark { length: 0, ..mark },
                catalog: Arc::new(checkpoint.unseal()?),
                tail: Arc::default(),
            },
        };
        state.extend(log::read(&segment, state.mark.length, state.catalog.version, &mark)?, mark);
        let snapshot = Snapshot::new(
            self.folder.clone(),
            mark,
            state.catalog.clone(),
            state.tail.clone(),
            self.cache.clone(),
            checkpoint,
        );
        *seen = Some(state);
        Ok(Some(snapshot))
    }

    /// Spares this process's readers from parsing the commits that it has just made durable.
    pub(crate) fn remember(&self, before: Mark, after: Mark, commits: Vec<Commit>) {
        if let Some(seen) = self.seen.lock().as_mut().filter(|seen| seen.mark == before) {
            seen.extend(commits, after);
        }
    }

    /// The same for the commits that a new generation starts with.
    pub(crate) fn remember_roll(
        &self,
        before: Mark,
        mark: Mark,
        catalog: &Catalog,
        tail: &[Arc<Commit>],
    ) {
        if let Some(seen) = self.seen.lock().as_mut().filter(|seen| seen.mark == before) {
            *seen =
                Seen { mark, catalog: Arc::new(catalog.clone()), tail: Arc::new(tail.to_vec()) };
        }
    }
}

pub(crate) fn new_epoch_id() -> u64 {
    uuid::Uuid::new_v4().as_u64_pair().1
}

/// It has 244 random bits, from the system's source for keys.
pub(crate) fn new_secret_key() -> String {
    format!("{}{}", uuid::Uuid::new_v4().simple(), uuid::Uuid::new_v4().simple())
}

impl Catalog {
    fn first(epoch: u64) -> Self {
        let mut catalog = Self::default();
        catalog.epochs.push(Epoch { id: epoch, after: Position(0) });
        catalog.secret_key = Some(new_secret_key());
        catalog
    }
}
