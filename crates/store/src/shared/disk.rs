//! A [`CachedDisk`] is a disk on which the folders `archive` and `index` are those of a shared
//! archive.
//!
//! A new file is *staged* on the local disk until it is sent. Data files and runs never change, so
//! they are sent when their job [shares](Disk::share) them, and are read through a cache of
//! [blocks](super::blocks). The Iceberg metadata does change, so it is sent when its name would be
//! made durable, and is fetched at each use.

use std::collections::{BTreeSet, HashMap};
use std::io::{self, ErrorKind, Read};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock, Weak};

use parking_lot::Mutex;
use reprise_model::bucket::Bucket;
use reprise_model::{Error, Result};

use super::Sharing;
use super::blocks::{BLOCK, Blocks};
use crate::disk::{Access, Disk, File, Lock, Reader};
use crate::folder::{self, Folder};

const CACHE_FOLDER: &str = "cache";

pub struct CachedDisk {
    local: Arc<dyn Disk>,
    root: PathBuf,
    url: String,
    files: Arc<Files>,
}

struct Files {
    local: Arc<dyn Disk>,
    bucket: Arc<dyn Bucket>,
    blocks: Blocks,
    staged: Mutex<HashMap<String, PathBuf>>,
    sizes: Mutex<HashMap<String, u64>>,
    /// Whoever holds a lock on a file keeps it, as [`Disk::discard`] promises.
    locks: Mutex<HashMap<String, Weak<()>>>,
}

fn may_change(name: &str) -> bool {
    let folder = folder::parent(name);
    folder == "archive" || folder.ends_with("/metadata")
}

fn io_error(error: Error) -> io::Error {
    let is_missing = error.kind() == reprise_model::ErrorKind::NotFound;
    io::Error::new(if is_missing { ErrorKind::NotFound } else { ErrorKind::Other }, error)
}

impl CachedDisk {
    pub fn new(
        local: Arc<dyn Disk>,
        root: &Path,
        sharing: &Sharing,
        most_bytes: u64,
    ) -> Result<Self> {
        Folder::new(local.clone(), root).create_folder(CACHE_FOLDER)?;
        let blocks = Blocks::new(local.clone(), root.join(CACHE_FOLDER), most_bytes);
        let files = Files {
            local: local.clone(),
            bucket: sharing.archive.clone(),
            blocks: blocks.map_err(|error| Error::unavailable(error).at(root.display()))?,
            staged: Mutex::default(),
            sizes: Mutex::default(),
            locks: Mutex::default(),
        };
        Ok(Self { local, root: root.into(), url: sharing.archive_url.clone(), files: files.into() })
    }

    pub fn empty(&self) {
        self.files.blocks.forget(|_| true);
        self.files.sizes.lock().clear();
    }

    pub fn cached_bytes(&self) -> u64 {
        self.files.blocks.bytes()
    }

    /// Returns a path's name in the shared archive, or `None` for a path that lies on the local
    /// disk.
    fn shared_name<'a>(&self, path: &'a Path) -> Option<&'a str> {
        let name = path.strip_prefix(&self.root).ok()?.to_str()?;
        matches!(name.split('/').next(), Some("archive" | crate::index::FOLDER)).then_some(name)
    }
}

impl Files {
    fn open_staged(&self, name: &str, access: Access) -> Option<io::Result<Box<dyn File>>> {
        // The lock keeps the file from being sent and removed before it is open.
        self.staged.lock().get(name).map(|path| self.local.open(path, access))
    }

    fn stage(&self, name: &str) -> io::Result<Box<dyn File>> {
        let mut staged = self.staged.lock();
        let path = staged.entry(name.to_owned()).or_insert_with(|| self.blocks.new_path());
        self.local.open(path, Access::Create)
    }

    /// Returns whether the file was staged.
    fn unstage(&self, name: &str) -> io::Result<bool> {
        let path = self.staged.lock().remove(name);
        path.map_or(Ok(false), |path| self.local.remove(&path).map(|()| true))
    }

    /// Sends a staged file, under the name `to`.
    fn send(&self, name: &str, to: &str) -> io::Result<()> {
        let Some(file) = self.open_staged(name, Access::Read).transpose()? else { return Ok(()) };
        let size = file.size()?;
        self.bucket.replace(to, &mut Reader::new(&*file, size)).map_err(io_error)?;
        if !may_change(to) {
            self.sizes.lock().insert(to.to_owned(), size);
            for number in 0..size.div_ceil(BLOCK) {
                let mut block = vec![0; BLOCK.min(size - number * BLOCK) as usize];
                file.read_at(number * BLOCK, &mut block)?;
                self.blocks.add((to.into(), number), &block);
            }
        }
        self.unstage(name).map(drop)
    }

    fn size(&self, name: &str) -> io::Result<u64> {
        if let Some(file) = self.open_staged(name, Access::Read) {
            return file?.size();
        } else if let Some(size) = self.sizes.lock().get(name) {
            return Ok(*size);
        }
        let size = self.bucket.size_of(name).map_err(io_error)?.ok_or(ErrorKind::NotFound)?;
        self.sizes.lock().insert(name.to_owned(), size);
        Ok(size)
    }

    fn is_locked(&self, name: &str) -> bool {
        let mut locks = self.locks.lock();
        locks.retain(|_, lock| lock.strong_count() > 0);
        locks.contains_key(name)
    }
}

impl Disk for CachedDisk {
    fn open(&self, path: &Path, access: Access) -> io::Result<Box<dyn File>> {
        let Some(name) = self.shared_name(path) else { return self.local.open(path, access) };
        let files = &self.files;
        Ok(match access {
            Access::Create => Box::new(Staged(files.stage(name)?)),
            Access::Write => {
                Box::new(Staged(files.open_staged(name, access).ok_or(ErrorKind::NotFound)??))
            }
            Access::Read if may_change(name) => match files.open_staged(name, access) {
                Some(file) => file?,
                None => Box::new(Fetched(
                    files.bucket.fetch(name).map_err(io_error)?.ok_or(ErrorKind::NotFound)?,
                )),
            },
            Access::Read => {
                let size = files.size(name)?;
                let lock = OnceLock::new();
                Box::new(Cached { files: files.clone(), name: name.into(), size, lock })
            }
        })
    }

    fn share(&self, path: &Path) -> io::Result<()> {
        self.shared_name(path).map_or(Ok(()), |name| self.files.send(name, name))
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        match self.shared_name(from).zip(self.shared_name(to)) {
            Some((from, to)) => self.files.send(from, to),
            None => self.local.rename(from, to),
        }
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        let Some(name) = self.shared_name(path) else { return self.local.remove(path) };
        // A file that is kept here is found again by the next search for orphans.
        if self.files.is_locked(name) || self.files.unstage(name)? {
            return Ok(());
        }
        self.files.bucket.remove(name).map_err(io_error)?;
        self.files.sizes.lock().remove(name);
        self.files.blocks.forget(|other| other == name);
        Ok(())
    }

    fn create_folder(&self, path: &Path) -> io::Result<()> {
        self.shared_name(path).map_or_else(|| self.local.create_folder(path), |_| Ok(()))
    }

    fn make_private(&self, path: &Path) -> io::Result<()> {
        self.local.make_private(path)
    }

    fn sync_folder(&self, path: &Path) -> io::Result<()> {
        let Some(folder) = self.shared_name(path) else { return self.local.sync_folder(path) };
        let is_due =
            |name: &&String| folder::parent(name) == folder && folder.ends_with("/metadata");
        let due: BTreeSet<String> =
            self.files.staged.lock().keys().filter(is_due).cloned().collect();
        due.iter().try_for_each(|name| self.files.send(name, name))
    }

    fn list(&self, path: &Path) -> io::Result<Vec<String>> {
        let Some(folder) = self.shared_name(path) else { return self.local.list(path) };
        let own = |name: &String| {
            Some(name.strip_prefix(folder)?.strip_prefix('/')?.split('/').next()?.to_owned())
        };
        let mut names: BTreeSet<String> = self.files.staged.lock().keys().filter_map(own).collect();
        names.extend(self.files.bucket.names_in(folder).map_err(io_error)?);
        Ok(names.into_iter().collect())
    }

    fn locate(&self, path: &Path) -> io::Result<PathBuf> {
        if path == self.root { Ok(self.url.clone().into()) } else { self.local.locate(path) }
    }

    fn free_bytes(&self, path: &Path) -> io::Result<u64> {
        self.local.free_bytes(path)
    }

    fn unique_number(&self) -> u64 {
        self.local.unique_number()
    }
}

/// A file that is being written. Only its copy in the archive has to be durable.
struct Staged(Box<dyn File>);

impl File for Staged {
    fn size(&self) -> io::Result<u64> {
        self.0.size()
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        self.0.read_at(offset, buffer)
    }

    fn write_at(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.0.write_at(offset, bytes)
    }

    fn sync(&self) -> io::Result<()> {
        Ok(())
    }
}

struct Fetched(Vec<u8>);

impl File for Fetched {
    fn size(&self) -> io::Result<u64> {
        Ok(self.0.len() as u64)
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        self.0.get(offset as usize..).unwrap_or_default().read_exact(buffer)
    }
}

/// A file that is read through the cache of blocks. It holds no file of the local disk open, so
/// that the room of an evicted block is really free.
struct Cached {
    files: Arc<Files>,
    name: Arc<str>,
    size: u64,
    lock: OnceLock<Arc<()>>,
}

impl Cached {
    /// Fetches the block `first` and those after it that are missing too, up to the offset `end`.
    fn fetch(&self, first: u64, end: u64) -> io::Result<Vec<u8>> {
        let blocks = &self.files.blocks;
        let key = |number| (self.name.clone(), number);
        let beyond = (first + 1..end.div_ceil(BLOCK)).find(|number| blocks.has(&key(*number)));
        let range = first * BLOCK..self.size.min(beyond.unwrap_or(end.div_ceil(BLOCK)) * BLOCK);
        let bytes = self.files.bucket.read_part(&self.name, range.clone()).map_err(io_error)?;
        if bytes.len() as u64 != range.end - range.start {
            return Err(ErrorKind::UnexpectedEof.into());
        }
        for (number, block) in (first..).zip(bytes.chunks(BLOCK as usize)) {
            blocks.add(key(number), block);
        }
        Ok(bytes)
    }
}

impl File for Cached {
    fn size(&self) -> io::Result<u64> {
        Ok(self.size)
    }

    fn read_at(&self, mut offset: u64, mut buffer: &mut [u8]) -> io::Result<()> {
        let end = offset + buffer.len() as u64;
        if end > self.size {
            return Err(ErrorKind::UnexpectedEof.into());
        } else if let Some(file) = self.files.open_staged(&self.name, Access::Read) {
            return file?.read_at(offset, buffer);
        }
        while !buffer.is_empty() {
            let number = offset / BLOCK;
            let within = offset % BLOCK;
            let mut length = buffer.len().min((BLOCK - within) as usize);
            if !self.files.blocks.read(&(self.name.clone(), number), within, &mut buffer[..length])
            {
                length = (&self.fetch(number, end)?[within as usize..]).read(buffer)?;
            }
            buffer = &mut buffer[length..];
            offset += length as u64;
        }
        Ok(())
    }

    fn try_lock(&self, _: Lock) -> io::Result<bool> {
        let mut locks = self.files.locks.lock();
        let lock = locks.get(&*self.name).and_then(Weak::upgrade).unwrap_or_default();
        locks.insert(self.name.to_string(), Arc::downgrade(self.lock.get_or_init(|| lock)));
        Ok(true)
    }
}
