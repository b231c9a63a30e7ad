//! Keeps copies of the archive's files on the local disk, in blocks. The least recently used blocks
//! are evicted first.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use lru::LruCache;
use parking_lot::Mutex;

use crate::disk::{Access, Disk};

/// A request for this much takes little longer than one for a few bytes.
pub const BLOCK: u64 = 1 << 20;

/// A file's name, and a block's number in it.
pub type BlockKey = (Arc<str>, u64);

pub struct Blocks {
    disk: Arc<dyn Disk>,
    folder: PathBuf,
    most_bytes: u64,
    files_made: AtomicU64,
    kept: Mutex<Kept>,
}

struct Kept {
    /// Each block's file and size.
    blocks: LruCache<BlockKey, (PathBuf, u64)>,
    bytes: u64,
}

impl Blocks {
    /// Empties the folder, whose files were never synced and may hold what has been erased.
    pub fn new(disk: Arc<dyn Disk>, folder: PathBuf, most_bytes: u64) -> io::Result<Self> {
        disk.list(&folder)?.iter().try_for_each(|name| disk.remove(&folder.join(name)))?;
        let kept = Mutex::new(Kept { blocks: LruCache::unbounded(), bytes: 0 });
        Ok(Self { disk, folder, most_bytes, files_made: AtomicU64::new(0), kept })
    }

    pub fn new_path(&self) -> PathBuf {
        self.folder.join(self.files_made.fetch_add(1, Ordering::Relaxed).to_string())
    }

    pub fn bytes(&self) -> u64 {
        self.kept.lock().bytes
    }

    pub fn has(&self, key: &BlockKey) -> bool {
        self.kept.lock().blocks.contains(key)
    }

    /// Returns whether it has filled the buffer. The block may go at any moment.
    pub fn read(&self, key: &BlockKey, offset: u64, buffer: &mut [u8]) -> bool {
        let Some((path, _)) = self.kept.lock().blocks.get(key).cloned() else { return false };
        self.disk.open(&path, Access::Read).and_then(|file| file.read_at(offset, buffer)).is_ok()
    }

    /// A block that the disk does not take is fetched again when it is needed.
    pub fn add(&self, key: BlockKey, bytes: &[u8]) {
        let path = self.new_path();
        let size = bytes.len() as u64;
        let file = self.disk.open(&path, Access::Create);
        if file.and_then(|file| file.write_at(0, bytes)).is_err() {
            return self.remove([path]);
        }
        let mut kept = self.kept.lock();
        kept.bytes += size;
        let mut gone = Vec::new();
        let mut next = kept.blocks.put(key, (path, size));
        loop {
            if let Some((path, size)) = next {
                kept.bytes -= size;
                gone.push(path);
            }
            if kept.bytes <= self.most_bytes {
                break;
            }
            next = kept.blocks.pop_lru().map(|(_, block)| block);
        }
        drop(kept);
        self.remove(gone);
    }

    pub fn forget(&self, is_doomed: impl Fn(&str) -> bool) {
        let mut kept = self.kept.lock();
        let keys = kept.blocks.iter().map(|(key, _)| key).filter(|(name, _)| is_doomed(name));
        let keys: Vec<BlockKey> = keys.cloned().collect();
        let gone: Vec<(PathBuf, u64)> =
            keys.iter().filter_map(|key| kept.blocks.pop(key)).collect();
        kept.bytes -= gone.iter().map(|(_, size)| size).sum::<u64>();
        drop(kept);
        self.remove(gone.into_iter().map(|(path, _)| path));
    }

    fn remove(&self, paths: impl IntoIterator<Item = PathBuf>) {
        // What cannot be removed now goes at the next start.
        for path in paths {
            let _ = self.disk.remove(&path);
        }
    }
}
