//! Caches what one process has read from the archive's files, which never change. Each cache has a
//! limit.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::Arc;

use arrow::array::RecordBatch;
use lru::LruCache;
use parking_lot::Mutex;
use reprise_model::{Result, Version};

use crate::archive::file::DataFile;
use crate::archive::parquet_file::ParquetFile;
use crate::folder::Folder;
use crate::index::Details;
use crate::index::memory::Counts;

const BYTES_OF_EACH: usize = 64 << 20;

/// A file's path identifies its content, because no name is used twice.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct FileKey(String);

impl FileKey {
    pub fn of(file: &DataFile) -> Self {
        Self(file.path.clone())
    }
}

#[derive(Default)]
pub struct Cache {
    footers: Lru<FileKey, Arc<ParquetFile>>,
    /// The fingerprints of each row group's entities. See [`super::lookup`].
    pub fingerprints: Lru<(FileKey, usize), Arc<[u32]>>,
    /// The ids of each row group's events. See [`super::verify`].
    pub stored_ids: Lru<(FileKey, usize), StoredIds>,
    /// The entities' numbers that a branch's index needs. The key is the positions that they cover,
    /// and the last erasure.
    pub counts: Lru<(i64, i64, Version), Arc<Counts>>,
    pub chains: Lru<ChainsKey, Arc<Chains>>,
    /// The row group of archived commits that was read last. A retry asks for many neighbours.
    pub last_versions: Mutex<Option<((FileKey, usize), RecordBatch)>>,
}

impl Cache {
    pub fn open(&self, folder: &Folder, file: &Arc<DataFile>) -> Result<Arc<ParquetFile>> {
        let key = FileKey::of(file);
        if let Some(known) = self.footers.get(&key) {
            return Ok(known);
        }
        let opened = Arc::new(ParquetFile::open(folder, file)?);
        self.footers.put(key, opened.clone(), opened.memory());
        Ok(opened)
    }
}

/// A cache that evicts the least recently used values once they take more than [`BYTES_OF_EACH`].
pub struct Lru<K, V>(Mutex<Entries<K, V>>);

struct Entries<K, V> {
    entries: LruCache<K, (V, usize)>,
    bytes: usize,
}

impl<K: Hash + Eq, V> Default for Lru<K, V> {
    fn default() -> Self {
        Self(Mutex::new(Entries { entries: LruCache::unbounded(), bytes: 0 }))
    }
}

impl<K: Hash + Eq, V: Clone> Lru<K, V> {
    pub fn get(&self, key: &K) -> Option<V> {
        self.0.lock().entries.get(key).map(|(value, _)| value.clone())
    }

    /// The newest value stays, however large it is.
    pub fn put(&self, key: K, value: V, size: usize) {
        let Entries { entries, bytes } = &mut *self.0.lock();
        *bytes += size;
        *bytes -= entries.put(key, (value, size)).map_or(0, |(_, replaced)| replaced);
        while *bytes > BYTES_OF_EACH
            && entries.len() > 1
            && let Some((_, (_, freed))) = entries.pop_lru()
        {
            *bytes -= freed;
        }
    }
}

/// What a stored event says about its id, and a sorted run does not.
#[derive(Clone, Copy)]
pub struct StoredId {
    pub(super) position: i64,
    pub(super) id: u64,
    pub(super) details: Details,
}

/// How often a row group has been asked for, or all its ids once it has been read whole.
#[derive(Clone)]
pub enum StoredIds {
    Asked(u32),
    Read(Arc<[StoredId]>),
}

/// A branch, an entity type, its last edit and its last erasure.
pub type ChainsKey = (u64, String, Version, Version);

/// The chains of one entity type in which a branch has a revision that is not the first.
pub struct Chains {
    /// The branch's corrections in position order, each with whether it is a void.
    pub(super) own: Vec<(i64, bool)>,
    /// For every revision but the first of its chain, the position of that first one.
    pub(super) firsts: HashMap<i64, i64>,
    /// The record time of each first revision.
    pub(super) record_times: HashMap<i64, i64>,
}
