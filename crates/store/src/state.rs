//! The state of a store is a function of a prefix of its log.
//!
//! [`State::apply`] is the only way in which it changes, for the writer, for readers and in
//! recovery alike. Its parts are shared, so a clone is a snapshot and costs next to nothing.

use std::sync::Arc;

use reprise_model::{Error, Position, Result};

use crate::catalog::{Catalog, Epoch};
use crate::log::entry::{Entry, Logged};
use crate::memtable::Memtable;

#[derive(Clone, Default)]
pub struct State {
    pub catalog: Catalog,
    /// The entries since the last flush.
    pub memtable: Memtable,
    /// A branch reads the events up to its fork from the main line.
    pub parent: Option<Arc<Self>>,
}

impl State {
    /// Returns the state of a new store. `id` tells it from all others.
    pub fn first(id: u64) -> Self {
        let mut first = Self::default();
        let contents = Arc::make_mut(&mut first.catalog.contents);
        contents.epochs.push(Epoch { id, after: Position(0) });
        contents.secret_key = Some(new_secret_key());
        first
    }

    /// Derives the state of a branch from that of the main line.
    pub fn branch(&self, id: u64) -> Result<Self> {
        let catalog = self.catalog.branches.get(&id).cloned();
        let catalog = catalog.ok_or_else(|| Error::not_found("the branch has been dropped"))?;
        Ok(Self { catalog, memtable: Memtable::default(), parent: Some(Arc::new(self.clone())) })
    }

    /// Returns whether the sorted runs cover every position that the memtable does not. A copy of a
    /// store has no runs.
    pub fn is_indexed(&self) -> bool {
        let covered: u64 = self.catalog.runs.iter().map(|run| run.covered).sum();
        let own = self.catalog.position.0 - self.catalog.inherited_through().0;
        covered + self.memtable.event_count() == own as u64
    }

    /// Applies an entry that will not get a frame of its own in the log.
    pub fn apply_unlogged(&mut self, entry: Entry) -> Result<()> {
        let last = self.catalog.link;
        let logged = entry.encode(last, last.writer_epoch, Some(&[]), &mut Vec::new())?;
        self.apply(logged);
        Ok(())
    }

    pub fn apply(&mut self, logged: Logged) {
        assert!(logged.follows(&self.catalog.link), "{:?} does not follow", logged.link);
        let entry = &logged.entry;
        let flushed = self.catalog.flushed.sequence;
        if let Some(commit) = &entry.commit {
            let catalog = &self.catalog;
            assert_eq!(commit.version.0, catalog.version.0 + 1, "a version is skipped or repeated");
            assert_eq!(commit.last_position.0, catalog.position.0 + commit.events);
            assert!(
                commit.record_time > catalog.record_time,
                "the record time does not go forward"
            );
        }
        if let Some(events) = &entry.events {
            assert_eq!(events.positions.first(), Some(&(self.catalog.position.0 + 1)));
        }
        self.catalog.apply(logged.link, entry.commit.as_ref(), &entry.changes);
        self.memtable.push(logged);
        if self.catalog.flushed.sequence > flushed {
            self.memtable.drop_through(self.catalog.flushed.sequence);
        }
    }

    /// Applies an entry that was read from the log, whose Protobuf payloads have no fields yet.
    pub fn apply_read(&mut self, mut logged: Logged) {
        self.decode_payloads(&mut logged);
        self.apply(logged);
    }

    /// Decodes an entry's Protobuf payloads. A payload gets the fields of the schemas of its own
    /// time, as it did from its writer.
    pub fn decode_payloads(&self, logged: &mut Logged) {
        let events = logged.entry.events.as_mut().and_then(Arc::get_mut);
        if let Some(events) = events.filter(|_| !self.catalog.schemas.is_empty()) {
            let schemas = self.catalog.schemas.at(events.version);
            events.batch.decode_payloads(&schemas, 0..events.positions.len());
        }
    }
}

/// Makes a key with 244 random bits, from the system's source for keys.
pub fn new_secret_key() -> String {
    format!("{}{}", uuid::Uuid::new_v4().simple(), uuid::Uuid::new_v4().simple())
}
