//! A [`Folder`] reads and writes the files of one store. It offers durable ways to write, and its
//! errors name the file. After one write has failed, [`Folder::check_writable`] fails too.

use std::fmt::Display;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use reprise_model::{Error, ErrorKind, Result};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::disk::{Access, Disk, File, Lock, Reader, SYNCED_BYTES, folder_above};

/// A store's folder. The names of its files are relative to the root, with `/` between their parts.
#[derive(Clone)]
pub struct Folder {
    disk: Arc<dyn Disk>,
    root: Arc<Path>,
    /// The first write that failed. After it nobody knows what the disk holds.
    failure: Arc<OnceLock<Error>>,
}

impl Folder {
    pub fn new(disk: Arc<dyn Disk>, root: &Path) -> Self {
        Self { disk, root: root.into(), failure: Arc::default() }
    }

    /// Returns another folder on the same disk.
    pub fn beside(&self, root: &Path) -> Self {
        Self::new(self.disk.clone(), root)
    }

    /// Returns another handle on this folder. A write that fails through one does not stop the other.
    pub(crate) fn independent(&self) -> Self {
        self.beside(&self.root)
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    pub fn path(&self, name: &str) -> PathBuf {
        if name.is_empty() { self.root.to_path_buf() } else { self.root.join(name) }
    }

    pub fn location(&self) -> Result<String> {
        let path = self.disk.locate(&self.root).map_err(|error| self.read_error("", error))?;
        Ok(path.to_string_lossy().into_owned())
    }

    pub fn free_bytes(&self) -> Result<u64> {
        self.disk.free_bytes(&self.root).map_err(|error| self.read_error("", error))
    }

    pub(crate) fn unique_number(&self) -> u64 {
        self.disk.unique_number()
    }

    /// Takes the exclusive lock on a file. `on_wait` is called first if somebody else has it.
    pub(crate) fn lock(&self, name: &str, on_wait: &dyn Fn()) -> Result<Handle> {
        let lock = self.find(name)?.map_or_else(|| self.open(name, Access::Create), Ok)?;
        if !lock.try_lock(Lock::Exclusive)? {
            on_wait();
            lock.lock()?;
        }
        Ok(lock)
    }

    pub fn check_writable(&self) -> Result<()> {
        self.failure.get().map_or(Ok(()), |error| {
            Err(error.clone().at("the store refuses writes until it is reopened"))
        })
    }

    pub(crate) fn refuse_writes(&self, cause: &Error) {
        self.failure.get_or_init(|| cause.clone());
    }

    pub fn damaged(&self, name: &str, cause: impl Display) -> Error {
        Error::new(ErrorKind::Corrupt, format!("{} is damaged: {cause}", self.path(name).display()))
    }

    fn read_error(&self, name: &str, error: io::Error) -> Error {
        let path = self.path(name);
        match error.kind() {
            io::ErrorKind::NotFound => {
                Error::new(ErrorKind::Corrupt, format!("{} is missing", path.display()))
            }
            io::ErrorKind::UnexpectedEof => self.damaged(name, "it ends too soon"),
            _ => Error::new(
                ErrorKind::Unavailable,
                format!("cannot read {}: {error}", path.display()),
            )
            .caused_by(error),
        }
    }

    fn write_error(&self, name: &str, error: io::Error) -> Error {
        let message = format!("cannot write {}: {error}", self.path(name).display());
        let error = Error::new(ErrorKind::Unavailable, message).caused_by(error);
        self.refuse_writes(&error);
        error
    }

    pub fn open(&self, name: &str, access: Access) -> Result<Handle> {
        match self.disk.open(&self.path(name), access) {
            Ok(file) => Ok(Handle { file, name: name.to_owned(), folder: self.clone() }),
            Err(error) if access == Access::Read => Err(self.read_error(name, error)),
            Err(error) => Err(self.write_error(name, error)),
        }
    }

    /// Opens a file for reading if it is there.
    pub fn find(&self, name: &str) -> Result<Option<Handle>> {
        match self.open(name, Access::Read) {
            Err(error) if error.kind() == ErrorKind::Corrupt => Ok(None),
            opened => opened.map(Some),
        }
    }

    pub fn read(&self, name: &str) -> Result<Vec<u8>> {
        self.open(name, Access::Read)?.read_all()
    }

    /// Returns the sorted names in a folder. A missing folder has none.
    pub fn list(&self, name: &str) -> Result<Vec<String>> {
        let mut names = match self.disk.list(&self.path(name)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
            listed => listed.map_err(|error| self.read_error(name, error))?,
        };
        names.sort();
        Ok(names)
    }

    /// Writes and syncs a file that nothing refers to yet. The caller syncs its folder.
    pub fn write(&self, name: &str, bytes: &[u8]) -> Result<()> {
        let file = self.open(name, Access::Create)?;
        if bytes.is_empty() {
            return file.sync();
        }
        for (number, piece) in bytes.chunks(SYNCED_BYTES).enumerate() {
            file.write_at((number * SYNCED_BYTES) as u64, piece)?;
            file.sync()?;
        }
        Ok(())
    }

    /// Replaces a file durably. Readers see all of the old one or all of the new.
    pub fn replace(&self, name: &str, bytes: &[u8]) -> Result<()> {
        let temporary = format!("{name}.tmp");
        self.write(&temporary, bytes)?;
        self.disk
            .rename(&self.path(&temporary), &self.path(name))
            .map_err(|error| self.write_error(name, error))?;
        self.sync_folder(parent(name))
    }

    pub fn remove(&self, name: &str) -> Result<()> {
        self.check_removed(name, self.disk.remove(&self.path(name)))
    }

    /// See [`Disk::share`].
    pub(crate) fn share(&self, name: &str) -> Result<()> {
        self.disk.share(&self.path(name)).map_err(|error| self.write_error(name, error))
    }

    /// See [`Disk::discard`].
    pub(crate) fn discard(&self, name: &str) -> Result<()> {
        self.check_removed(name, self.disk.discard(&self.path(name)))
    }

    fn check_removed(&self, name: &str, outcome: io::Result<()>) -> Result<()> {
        match outcome {
            Err(error) if error.kind() != io::ErrorKind::NotFound => {
                Err(self.write_error(name, error))
            }
            _ => Ok(()),
        }
    }

    /// Makes a folder and those above it, durably, unless they exist.
    pub fn create_folder(&self, name: &str) -> Result<()> {
        let created = if name.is_empty() {
            self.create_with_ancestors(&self.root)
        } else {
            if !parent(name).is_empty() {
                self.create_folder(parent(name))?;
            }
            self.create_one(&self.path(name))
        };
        created.map_err(|error| self.write_error(name, error))
    }

    /// Makes a folder whose files need not survive a power cut, unless it exists.
    pub(crate) fn create_unsynced_folder(&self, name: &str) -> Result<()> {
        match self.disk.create_folder(&self.path(name)) {
            Err(error) if error.kind() != io::ErrorKind::AlreadyExists => {
                Err(self.write_error(name, error))
            }
            _ => Ok(()),
        }
    }

    fn create_with_ancestors(&self, path: &Path) -> io::Result<()> {
        match (self.create_one(path), path.parent()) {
            (Err(error), Some(above))
                if error.kind() == io::ErrorKind::NotFound && above != Path::new("") =>
            {
                self.create_with_ancestors(above)?;
                self.create_one(path)
            }
            (created, _) => created,
        }
    }

    fn create_one(&self, path: &Path) -> io::Result<()> {
        match self.disk.create_folder(path) {
            Err(error) if error.kind() != io::ErrorKind::AlreadyExists => Err(error),
            // Whoever made it may have died before syncing.
            _ => self.disk.sync_folder(folder_above(path)),
        }
    }

    pub(crate) fn make_private(&self) -> Result<()> {
        self.disk.make_private(&self.root).map_err(|error| self.write_error("", error))
    }

    pub fn sync_folder(&self, name: &str) -> Result<()> {
        self.disk.sync_folder(&self.path(name)).map_err(|error| self.write_error(name, error))
    }
}

pub fn parent(name: &str) -> &str {
    name.rsplit_once('/').map_or("", |(parent, _)| parent)
}

/// Encodes a value as JSON, after a first line that holds the checksum of that JSON.
pub fn seal(value: &impl Serialize) -> Result<Vec<u8>> {
    let json = serde_json::to_vec(value).map_err(Error::bug)?;
    Ok([format!("{:08x}\n", crc32fast::hash(&json)).into_bytes(), json].concat())
}

/// Reads what [`seal`] made, or says what is wrong with it.
pub fn unseal<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, String> {
    let (checksum, json) = bytes.split_at_checked(9).ok_or("it ends too soon")?;
    if checksum != format!("{:08x}\n", crc32fast::hash(json)).as_bytes() {
        return Err("its checksum is wrong".to_owned());
    }
    serde_json::from_slice(json).map_err(|error| error.to_string())
}

/// An open file whose errors name it.
pub struct Handle {
    file: Box<dyn File>,
    name: String,
    folder: Folder,
}

impl Handle {
    pub fn damaged(&self, cause: impl Display) -> Error {
        self.folder.damaged(&self.name, cause)
    }

    pub fn size(&self) -> Result<u64> {
        self.file.size().map_err(|error| self.folder.read_error(&self.name, error))
    }

    pub fn read_at(&self, offset: u64, length: u64) -> Result<Vec<u8>> {
        let mut bytes = vec![0; length as usize];
        self.file
            .read_at(offset, &mut bytes)
            .map_err(|error| self.folder.read_error(&self.name, error))?;
        Ok(bytes)
    }

    pub fn read_all(&self) -> Result<Vec<u8>> {
        self.read_at(0, self.size()?)
    }

    pub fn unseal<T: DeserializeOwned>(&self) -> Result<T> {
        unseal(&self.read_all()?).map_err(|cause| self.damaged(cause))
    }

    pub(crate) fn reader(&self) -> Result<impl io::Read> {
        Ok(Reader::new(&*self.file, self.size()?))
    }

    pub fn write_at(&self, offset: u64, bytes: &[u8]) -> Result<()> {
        self.file
            .write_at(offset, bytes)
            .map_err(|error| self.folder.write_error(&self.name, error))
    }

    /// Makes durable what another process has written. A medium that takes no writes has nothing to sync.
    pub(crate) fn sync_as_reader(&self) -> Result<()> {
        use io::ErrorKind::{InvalidInput, ReadOnlyFilesystem};
        match self.file.sync() {
            Err(error) if !matches!(error.kind(), InvalidInput | ReadOnlyFilesystem) => {
                Err(self.folder.read_error(&self.name, error))
            }
            _ => Ok(()),
        }
    }

    pub fn truncate(&self, size: u64) -> Result<()> {
        self.file.truncate(size).map_err(|error| self.folder.write_error(&self.name, error))
    }

    pub fn sync(&self) -> Result<()> {
        self.file.sync().map_err(|error| self.folder.write_error(&self.name, error))
    }

    pub fn try_lock(&self, lock: Lock) -> Result<bool> {
        self.file.try_lock(lock).map_err(|error| self.folder.read_error(&self.name, error))
    }

    pub fn lock(&self) -> Result<()> {
        self.file.lock().map_err(|error| self.folder.read_error(&self.name, error))
    }
}
