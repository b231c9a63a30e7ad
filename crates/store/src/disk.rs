//! All access to the file system goes through the [`Disk`] trait. Tests put a failing disk in its
//! place, and a shared store one that keeps the archive in a bucket.

use std::fs::{self, DirBuilder, OpenOptions, Permissions, TryLockError};
use std::io;
use std::os::unix::fs::{DirBuilderExt, FileExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

/// A commit's sync waits for whatever else the disk is writing, so large files go down in pieces.
pub const SYNCED_BYTES: usize = 4 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    Read,
    /// Changes a file that exists.
    Write,
    /// Makes a file, or empties one that exists.
    Create,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lock {
    Shared,
    Exclusive,
}

/// A file system. A file's bytes may be lost in a power cut until the file is synced, and its name
/// until its folder is.
pub trait Disk: Send + Sync {
    fn open(&self, path: &Path, access: Access) -> io::Result<Box<dyn File>>;
    fn rename(&self, from: &Path, to: &Path) -> io::Result<()>;
    fn remove(&self, path: &Path) -> io::Result<()>;
    /// Removes a file that may be large without holding up syncs. Whoever still has it open keeps
    /// its bytes only if they hold a lock on it.
    fn discard(&self, path: &Path) -> io::Result<()> {
        self.remove(path)
    }
    /// Shows a finished file to the other servers of a [shared store](crate::shared).
    fn share(&self, _path: &Path) -> io::Result<()> {
        Ok(())
    }
    fn create_folder(&self, path: &Path) -> io::Result<()>;
    /// Closes a folder to the machine's other users. What is made in it afterwards is closed too.
    fn make_private(&self, path: &Path) -> io::Result<()>;
    fn sync_folder(&self, path: &Path) -> io::Result<()>;
    /// Lists the names in a folder.
    fn list(&self, path: &Path) -> io::Result<Vec<String>>;
    /// Returns the absolute path of something that exists.
    fn locate(&self, path: &Path) -> io::Result<PathBuf>;
    fn free_bytes(&self, path: &Path) -> io::Result<u64>;
    /// Returns a number for a new name, which no process has been given before.
    fn unique_number(&self) -> u64;
}

/// An open file. Closing it releases its lock. A file of a shared archive may support only reads.
pub trait File: Send + Sync {
    fn size(&self) -> io::Result<u64>;
    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()>;
    fn write_at(&self, _offset: u64, _bytes: &[u8]) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }
    fn truncate(&self, _size: u64) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }
    fn sync(&self) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }
    fn try_lock(&self, _lock: Lock) -> io::Result<bool> {
        Err(io::ErrorKind::Unsupported.into())
    }
    /// Waits for an exclusive lock.
    fn lock(&self) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }
}

/// Reads the first `size` bytes of a file as a stream.
pub(crate) struct Reader<'a> {
    file: &'a dyn File,
    offset: u64,
    size: u64,
}

impl<'a> Reader<'a> {
    pub fn new(file: &'a dyn File, size: u64) -> Self {
        Self { file, offset: 0, size }
    }
}

impl io::Read for Reader<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = buffer.len().min((self.size - self.offset) as usize);
        self.file.read_at(self.offset, &mut buffer[..length])?;
        self.offset += length as u64;
        Ok(length)
    }
}

/// Returns the folder that holds `path`, which for a bare name is the working folder.
pub(crate) fn folder_above(path: &Path) -> &Path {
    path.parent().filter(|above| *above != Path::new("")).unwrap_or(Path::new("."))
}

pub struct SystemDisk;

const OWNER: u32 = 0o700;
const SEARCH: u32 = 0o111;

/// A new file or folder is no more open than the folder that it is made in. So a store stays as
/// closed as it was made, or as open as its owner has made it since.
fn inherited_mode(path: &Path) -> io::Result<u32> {
    Ok(fs::metadata(folder_above(path))?.permissions().mode() & 0o777 | OWNER)
}

/// Gives a large file's blocks back a few at a time, if it has no name and nobody holds a lock on it.
///
/// Closing it frees them all at once, and every sync on that disk waits for that: a tenth of a
/// second for each 200 MB on ext4. Whatever fails here is left to the closing.
pub fn free_in_steps(file: &fs::File) {
    let Ok(metadata) = file.metadata() else { return };
    let step = SYNCED_BYTES as u64;
    if metadata.len() > step && metadata.nlink() == 0 && fs::File::try_lock(file).is_ok() {
        let mut sizes = (1..metadata.len().div_ceil(step)).rev().map(|steps| steps * step);
        let _ = sizes.try_for_each(|size| file.set_len(size).and_then(|()| file.sync_data()));
    }
}

impl Disk for SystemDisk {
    fn open(&self, path: &Path, access: Access) -> io::Result<Box<dyn File>> {
        let create = access == Access::Create;
        let mode = if create { inherited_mode(path)? & !SEARCH } else { 0 };
        Ok(Box::new(
            OpenOptions::new()
                .mode(mode)
                .read(true)
                .write(access != Access::Read)
                .create(create)
                .truncate(create)
                .open(path)?,
        ))
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        fs::rename(from, to)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        fs::remove_file(path)
    }

    fn discard(&self, path: &Path) -> io::Result<()> {
        let file = OpenOptions::new().write(true).open(path);
        fs::remove_file(path)?;
        if let Ok(file) = file {
            free_in_steps(&file);
        }
        Ok(())
    }

    fn create_folder(&self, path: &Path) -> io::Result<()> {
        DirBuilder::new().mode(inherited_mode(path)?).create(path)
    }

    fn make_private(&self, path: &Path) -> io::Result<()> {
        match fs::set_permissions(path, Permissions::from_mode(OWNER)) {
            // The folder is somebody else's, as a container's volume is, and they decide who may read it.
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => Ok(()),
            done => done,
        }
    }

    fn sync_folder(&self, path: &Path) -> io::Result<()> {
        fs::File::open(path)?.sync_all()
    }

    fn list(&self, path: &Path) -> io::Result<Vec<String>> {
        fs::read_dir(path)?
            .map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()))
            .collect()
    }

    fn locate(&self, path: &Path) -> io::Result<PathBuf> {
        fs::canonicalize(path)
    }

    fn free_bytes(&self, path: &Path) -> io::Result<u64> {
        fs4::available_space(path)
    }

    fn unique_number(&self) -> u64 {
        let (high, low) = uuid::Uuid::new_v4().as_u64_pair();
        high ^ low
    }
}

impl File for fs::File {
    fn size(&self) -> io::Result<u64> {
        Ok(self.metadata()?.len())
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        self.read_exact_at(buffer, offset)
    }

    fn write_at(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.write_all_at(bytes, offset)
    }

    fn truncate(&self, size: u64) -> io::Result<()> {
        self.set_len(size)
    }

    fn sync(&self) -> io::Result<()> {
        self.sync_data()
    }

    fn try_lock(&self, lock: Lock) -> io::Result<bool> {
        let locked = match lock {
            Lock::Shared => self.try_lock_shared(),
            Lock::Exclusive => fs::File::try_lock(self),
        };
        match locked {
            Ok(()) => Ok(true),
            Err(TryLockError::WouldBlock) => Ok(false),
            Err(TryLockError::Error(error)) => Err(error),
        }
    }

    fn lock(&self) -> io::Result<()> {
        fs::File::lock(self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_discarded_file_shrinks_unless_it_is_locked_or_has_another_name() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("large");
        let size = 3 * SYNCED_BYTES as u64;
        let size_after = |keep: &dyn Fn(&dyn File)| {
            let file = SystemDisk.open(&path, Access::Create).unwrap();
            file.truncate(size).unwrap();
            keep(&*file);
            SystemDisk.discard(&path).unwrap();
            assert!(!path.exists());
            file.size().unwrap()
        };
        assert_eq!(size_after(&|_| ()), SYNCED_BYTES as u64);
        assert_eq!(size_after(&|file| assert!(file.try_lock(Lock::Shared).unwrap())), size);
        assert_eq!(
            size_after(&|_| fs::hard_link(&path, folder.path().join("link")).unwrap()),
            size
        );
    }
}
