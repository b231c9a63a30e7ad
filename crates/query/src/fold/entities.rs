//! Numbers the entities as they appear.

use hashbrown::HashTable;
use xxhash_rust::xxh3::xxh3_64;

#[derive(Default)]
pub struct Entities {
    /// Part of the id's hash, which spares most looks at the id, and the entity's number.
    table: HashTable<(u32, u32)>,
    ids: String,
    ends: Vec<usize>,
}

impl Entities {
    pub fn count(&self) -> usize {
        self.ends.len()
    }

    pub fn memory(&self) -> usize {
        self.ids.len() + size_of_val(&self.ends[..]) + self.table.allocation_size()
    }

    pub fn id(&self, entity: usize) -> &str {
        &self.ids
            [entity.checked_sub(1).map_or(0, |previous| self.ends[previous])..self.ends[entity]]
    }

    pub fn number(&mut self, id: &str) -> u32 {
        let hash = xxh3_64(id.as_bytes()) as u32;
        let spread = |hash: u32| u64::from(hash) << 32 | u64::from(hash);
        if let Some((_, entity)) = self
            .table
            .find(spread(hash), |(known, entity)| *known == hash && self.id(*entity as usize) == id)
        {
            return *entity;
        }
        let entity = self.ends.len() as u32;
        self.ids.push_str(id);
        self.ends.push(self.ids.len());
        self.table.insert_unique(spread(hash), (hash, entity), |(hash, _)| spread(*hash));
        entity
    }
}
