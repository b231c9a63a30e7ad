//! A [`Store`] is the handle through which a store is opened, created and read.
//!
//! This module takes its snapshots. The modules `write`, `job`, `backup` and `shared` add the
//! methods for their own work.

use std::path::Path;
use std::sync::Arc;

use parking_lot::Mutex;
use reprise_model::clock::Clock;
use reprise_model::{Error, ErrorKind, Result};

use crate::disk::{Access, Disk, Lock};
use crate::folder::{Folder, Handle};
use crate::layout::{CACHE_MARKER, FORMAT, FORMAT_FILE, FORMAT_PREFIX, write_format};
use crate::log::local::{self, LOCK_FILE};
use crate::log::mark::{self, AnyMark};
use crate::read::cache::Cache;
use crate::shared::Shared;
use crate::state::State;
use crate::tail::Tail;
use crate::write::WriterState;
use crate::{Snapshot, checkpoint};

const PIN_TRIES: usize = 1000;

type Callback = Arc<dyn Fn() + Send + Sync>;

/// A handle on a store. Its clones share one writer, and what has been read of the log.
#[derive(Clone)]
pub struct Store {
    pub(crate) folder: Folder,
    pub(crate) clock: Arc<dyn Clock>,
    pub(crate) tail: Arc<Mutex<Option<Tail>>>,
    pub(crate) cache: Arc<Cache>,
    pub(crate) writer: Arc<Mutex<Option<WriterState>>>,
    /// Whether this handle is that of [`Self::exclusively`], and so has the writer already.
    pub(crate) is_exclusive: bool,
    /// Why the store refuses writes, if it does.
    pub(crate) failure: Arc<Mutex<Option<Error>>>,
    /// This is called before a wait for another writer.
    pub on_wait: Callback,
    /// This is called after each of this process's commits.
    pub on_commit: Callback,
    /// The name that `system.versions` gives for this handle's commits.
    pub token: Arc<str>,
    /// The branch that this handle reads and writes. Without one it is the main line.
    pub(crate) branch: Option<u64>,
    /// In a shared store the log and the archive lie elsewhere, and the folder is a cache.
    pub(crate) shared: Option<Arc<Shared>>,
}

impl Store {
    /// Opens a store that exists. It writes nothing.
    pub fn open(disk: Arc<dyn Disk>, clock: Arc<dyn Clock>, path: &Path) -> Result<Self> {
        let store = Self::at(Folder::new(disk, path), clock);
        if !store.exists()? {
            return Err(Error::not_found(format!("there is no store at {}", path.display())));
        }
        Ok(store)
    }

    pub fn open_or_create(disk: Arc<dyn Disk>, clock: Arc<dyn Clock>, path: &Path) -> Result<Self> {
        let store = Self::at(Folder::new(disk, path), clock);
        if !store.exists()? {
            let _lock = store.claim_folder()?;
            if !store.exists()? {
                let first = State::first(store.folder.unique_number());
                store.folder.create_folder(local::FOLDER)?;
                for (name, bytes) in checkpoint::log_files(&first)? {
                    store.folder.replace(&name, &bytes)?;
                }
                write_format(&store.folder)?;
            }
        }
        Ok(store)
    }

    pub(crate) fn at(folder: Folder, clock: Arc<dyn Clock>) -> Self {
        Self {
            folder,
            clock,
            tail: Arc::default(),
            cache: Arc::default(),
            writer: Arc::default(),
            is_exclusive: false,
            failure: Arc::default(),
            on_wait: Arc::new(|| ()),
            on_commit: Arc::new(|| ()),
            token: "".into(),
            branch: None,
            shared: None,
        }
    }

    /// Returns a handle on the same store, for a branch or for the main line.
    pub fn on_line(&self, branch: Option<u64>) -> Self {
        Self { branch, ..self.clone() }
    }

    pub fn branch_id(&self) -> Option<u64> {
        self.branch
    }

    pub fn path(&self) -> &Path {
        self.folder.root()
    }

    /// Returns a handle for the files beside the log. A write that fails through it stops no
    /// writer.
    pub fn cache_folder(&self) -> Folder {
        self.folder.independent()
    }

    pub fn clock(&self) -> &Arc<dyn Clock> {
        &self.clock
    }

    /// A store of format 1 is moved to the current format when its writer is first taken.
    pub(crate) fn has_format_1(&self) -> Result<bool> {
        Ok(self.shared.is_none() && matches!(AnyMark::read(&self.folder)?, AnyMark::Format1(_)))
    }

    /// Returns the last entry of the checkpoint that the log starts from.
    pub(crate) fn current_checkpoint(&self) -> Result<u64> {
        match self.replica() {
            Some(replica) => Ok(replica.current_checkpoint()),
            None => AnyMark::read(&self.folder).map(AnyMark::checkpoint),
        }
    }

    /// Returns the oldest checkpoint whose files a reader may need, which is `current` at the
    /// latest.
    pub(crate) fn oldest_pinned(&self, current: u64) -> Result<u64> {
        match self.replica() {
            Some(replica) => Ok(replica.oldest_pinned(current)),
            None => checkpoint::oldest_pinned(&self.folder, current),
        }
    }

    pub(crate) fn exists(&self) -> Result<bool> {
        // Creation writes the format before any commit, so this order of reads cannot be misled by it.
        let mark = self.folder.find(mark::NAME)?.map(|file| file.read_all()).transpose()?;
        let has_commits =
            mark.is_some_and(|it| !AnyMark::decode(&it).is_some_and(AnyMark::is_of_empty_store));
        if !has_commits && self.folder.find(FORMAT_FILE)?.is_none() {
            if self.folder.find(CACHE_MARKER)?.is_some() {
                return Err(Error::invalid(format!(
                    "{} is the cache of a shared store. Give a server's URL as --store, or serve it with --log",
                    self.path().display()
                )));
            }
            return Ok(false);
        }
        let text = String::from_utf8(self.folder.read(FORMAT_FILE)?).unwrap_or_default();
        match text
            .strip_prefix(FORMAT_PREFIX)
            .and_then(|rest| rest.strip_suffix('\n')?.parse::<u32>().ok())
        {
            Some(1..=FORMAT) => Ok(true),
            Some(newer) if newer > FORMAT => Err(Error::invalid(format!(
                "{} says that this store has format {newer}, and this Reprise reads up to format {FORMAT}. Use a newer Reprise",
                self.folder.path(FORMAT_FILE).display()
            ))),
            _ => Err(self.folder.damaged(FORMAT_FILE, "it names no format")),
        }
    }

    /// Makes and locks the folder. A folder with other people's files is refused, because
    /// maintenance deletes files.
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

    /// Pins the newest version, without ever waiting for a writer.
    pub fn snapshot(&self) -> Result<Snapshot> {
        let main = self.main_snapshot()?;
        if self.branch.is_some() { main.line(self.branch) } else { Ok(main) }
    }

    /// Makes a snapshot of `state`. While `pin` lives, the files of that state are not removed.
    pub(crate) fn snapshot_of(&self, state: State, pin: Option<Arc<dyn Send + Sync>>) -> Snapshot {
        Snapshot::new(self.folder.clone(), self.cache.clone(), state, pin)
    }

    pub(crate) fn main_snapshot(&self) -> Result<Snapshot> {
        if let Some(replica) = self.replica() {
            return Ok(replica.snapshot(self));
        }
        let mut tail = self.tail.lock();
        for _ in 0..PIN_TRIES {
            let mark = AnyMark::read(&self.folder)?;
            match self.pin(mark, &mut tail) {
                Ok(Some(snapshot)) => return Ok(snapshot),
                Err(error) if AnyMark::read(&self.folder)?.checkpoint() == mark.checkpoint() => {
                    return Err(error);
                }
                // Another checkpoint is current now, and this one is being removed.
                _ => std::thread::yield_now(),
            }
        }
        Err(Error::new(
            ErrorKind::Unavailable,
            format!("another program keeps the checkpoint in {} locked", self.path().display()),
        ))
    }

    /// Pins the checkpoint that `mark` names, and reads the log up to the mark. Returns `None` if
    /// that checkpoint is being replaced.
    fn pin(&self, mark: AnyMark, tail: &mut Option<Tail>) -> Result<Option<Snapshot>> {
        let shared = tail.as_ref().filter(|tail| tail.pin.0 == mark.checkpoint());
        let pin = match shared.and_then(|tail| tail.pin.1.upgrade()) {
            Some(pin) => pin,
            None => {
                let file = self.folder.open(&checkpoint::name(mark.checkpoint()), Access::Read)?;
                // The lock came in time only if the checkpoint is still the current one after it.
                if !file.try_lock(Lock::Shared)?
                    || AnyMark::read(&self.folder)?.checkpoint() != mark.checkpoint()
                {
                    return Ok(None);
                }
                Arc::new(file)
            }
        };
        let current = match tail.take() {
            Some(earlier) => earlier.advance(&self.folder, mark)?,
            None => Tail::load(&self.folder, mark)?,
        };
        let current = tail.insert(current);
        current.pin = (mark.checkpoint(), Arc::downgrade(&pin));
        Ok(Some(self.snapshot_of(current.state.clone(), Some(pin as _))))
    }
}
