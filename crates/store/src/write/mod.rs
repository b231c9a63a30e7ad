//! The one writer. It holds the store's lock, and each of its methods is one step that its owner
//! chooses when to run: a group of appends, a bulk load, a checkpoint, maintenance.

pub mod append;
pub mod checkpoint;
mod compact;
mod define;
pub mod erase;
mod growth;
pub mod load;
pub mod maintain;
mod repeats;
pub mod schema;
mod sequencer;

use reprise_model::{Error, Position, Result, Version};

use crate::archive::system::VersionInfo;
use crate::catalog::Catalog;
use crate::folder::{Folder, Handle};
use crate::index::{self, Index};
use crate::log::commit::{Change, Commit};
use crate::log::{self, Appender};
use crate::{Store, backup};

pub struct Writer {
    store: Store,
    /// Its own, so that it alone remembers a failed write.
    folder: Folder,
    log: Appender,
    catalog: Catalog,
    index: Index,
    lock: Option<Handle>,
}

/// A writer that has let go of the lock, and can go on where it was if nobody else has written.
pub struct PausedWriter {
    writer: Writer,
    index_manifest: Option<Vec<u8>>,
}

impl Store {
    /// Takes the lock, waiting for it after a call of `on_wait`, and recovers from any crash.
    pub fn writer(&self, on_wait: &dyn Fn()) -> Result<Writer> {
        if self.folder.find(backup::MARKER)?.is_some() {
            return Err(Error::invalid(format!(
                "{} is a backup. Restore it to get a store that takes writes",
                self.path().display()
            )));
        }
        Writer::recover(self, self.lock(on_wait)?)
    }
}

impl Writer {
    pub(crate) fn recover(store: &Store, lock: Handle) -> Result<Self> {
        let folder = store.folder.beside(store.path());
        // Recovery must not build on a damaged log, nor on names that a dead writer left unsynced.
        store.snapshot()?;
        folder.sync_folder("")?;
        folder.sync_folder(log::FOLDER)?;
        let log = Appender::recover(&folder)?;
        let snapshot = store.snapshot()?;
        let index = Index::open(store, &folder, &snapshot)?;
        Ok(Self {
            store: store.clone(),
            folder,
            log,
            catalog: snapshot.catalog().clone(),
            index,
            lock: Some(lock),
        })
    }

    pub fn pause(mut self) -> PausedWriter {
        let index_manifest = self.folder.read(index::MANIFEST).ok();
        self.lock = None;
        PausedWriter { writer: self, index_manifest }
    }

    pub fn catalog(&self) -> &Catalog {
        &self.catalog
    }

    /// Fails once a write or a sync has failed.
    pub fn check_writable(&self) -> Result<()> {
        self.folder.check_writable()
    }

    /// The size of the log that is not archived yet.
    pub fn log_bytes(&self) -> u64 {
        self.log.mark().length
    }

    fn next_version(&self) -> Version {
        Version(self.catalog.version.0 + 1)
    }

    /// Stamps the next commit.
    fn begin(&self, kind: &str, source: &str, last_position: Position) -> Commit {
        Commit::new(VersionInfo {
            version: self.next_version(),
            record_time: self.store.clock.after(self.catalog.record_time),
            last_position,
            events: last_position.0 - self.catalog.position.0,
            kind: kind.to_owned(),
            source: source.to_owned(),
        })
    }

    fn commit(&mut self, commit: Commit) -> Result<Version> {
        self.catalog.apply(&commit);
        self.log.append(&[commit])?;
        Ok(self.catalog.version)
    }

    /// Commits a version that holds no events.
    pub(crate) fn commit_changes(
        &mut self,
        kind: &str,
        source: &str,
        changes: Vec<Change>,
    ) -> Result<Version> {
        self.folder.check_writable()?;
        self.commit(Commit { changes, ..self.begin(kind, source, self.catalog.position) })
    }
}

impl PausedWriter {
    pub fn resume(self, on_wait: &dyn Fn()) -> Result<Writer> {
        let Self { writer, index_manifest } = self;
        let lock = writer.store.lock(on_wait)?;
        let is_failed = writer.folder.check_writable().is_err();
        if !is_failed
            && (writer.log.is_stale(&writer.folder)?
                || writer.folder.read(index::MANIFEST).ok() != index_manifest)
        {
            return Writer::recover(&writer.store, lock);
        }
        Ok(Writer { lock: Some(lock), ..writer })
    }
}
