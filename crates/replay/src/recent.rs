//! A replay may see more ids than fit in memory, but it looks up only recent ones. So this map
//! keeps two generations of entries, and drops the older one whenever the newer is full.

use std::borrow::Borrow;
use std::collections::HashMap;
use std::hash::Hash;

const GENERATION: usize = 100_000;

/// This map remembers at least its last `GENERATION` entries, and at most twice as many.
pub struct Recent<K, V> {
    newer: HashMap<K, V>,
    older: HashMap<K, V>,
}

impl<K, V> Default for Recent<K, V> {
    fn default() -> Self {
        Self { newer: HashMap::new(), older: HashMap::new() }
    }
}

impl<K: Hash + Eq, V> Recent<K, V> {
    pub fn insert(&mut self, key: K, value: V) {
        if self.newer.len() >= GENERATION {
            self.older = std::mem::take(&mut self.newer);
        }
        self.newer.insert(key, value);
    }

    pub fn get<Q: Hash + Eq + ?Sized>(&self, key: &Q) -> Option<&V>
    where
        K: Borrow<Q>,
    {
        self.newer.get(key).or_else(|| self.older.get(key))
    }
}
