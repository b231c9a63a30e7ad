//! What one process remembers of the archive's files, which never change. All of it is bounded.

use std::hash::Hash;
use std::sync::Arc;

use arrow::array::RecordBatch;
use lru::LruCache;
use parking_lot::Mutex;
use reprise_model::{Result, Version};

use super::chains::{Chains, ChainsKey};
use crate::archive::file::DataFile;
use crate::archive::parquet_file::ParquetFile;
use crate::folder::Folder;
use crate::index::judge::Witnesses;
use crate::index::memory::Counts;

const BYTES_OF_EACH: usize = 64 << 20;

/// No name is used twice.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct FileKey(String);

impl FileKey {
    pub fn of(file: &DataFile) -> Self {
        Self(file.path.clone())
    }
}

#[derive(Default)]
pub struct Cache {
    footers: Recent<FileKey, Arc<ParquetFile>>,
    /// By row group. See [`super::lookup`].
    pub fingerprints: Recent<(FileKey, usize), Arc<[u32]>>,
    /// By row group. See [`crate::index::judge`].
    pub witnesses: Recent<(FileKey, usize), Witnesses>,
    /// By the positions that they cover, and the last erasure. A branch's index needs them.
    pub counts: Recent<(i64, i64, Version), Arc<Counts>>,
    pub chains: Recent<ChainsKey, Arc<Chains>>,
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

/// The values that were used last.
pub struct Recent<K, V>(Mutex<Held<K, V>>);

struct Held<K, V> {
    entries: LruCache<K, (V, usize)>,
    bytes: usize,
}

impl<K: Hash + Eq, V> Default for Recent<K, V> {
    fn default() -> Self {
        Self(Mutex::new(Held { entries: LruCache::unbounded(), bytes: 0 }))
    }
}

impl<K: Hash + Eq, V: Clone> Recent<K, V> {
    pub fn get(&self, key: &K) -> Option<V> {
        self.0.lock().entries.get(key).map(|(value, _)| value.clone())
    }

    /// The newest value stays, however large it is.
    pub fn put(&self, key: K, value: V, size: usize) {
        let Held { entries, bytes } = &mut *self.0.lock();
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
