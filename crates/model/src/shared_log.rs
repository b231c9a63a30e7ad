//! The servers of a cluster share a log that another system replicates. This is all that they need
//! of it.

use crate::Result;

/// One read gives some records, in order.
pub struct Records {
    pub records: Vec<Vec<u8>>,
    /// This is the place after the last of the records.
    pub next: u64,
    /// The records include every one that was durable when the read began.
    pub is_at_end: bool,
}

/// A shared log is a series of records at rising *places*, which start at 0. Any number of
/// processes may use it at once.
pub trait SharedLog: Send + Sync {
    /// Returns what tells this log from all others, by whatever address it is reached.
    fn name(&self) -> String;

    /// Fails if the service can lose what it has acknowledged, or has lost a record after `from`.
    fn check(&self, from: u64) -> Result<()>;

    /// Gives none if the record at `from` has been trimmed.
    fn read(&self, from: u64) -> Result<Option<Records>>;

    /// Gives the place after the record if that is durable right at `at`. Otherwise it may lie at a
    /// later place or nowhere, and only a read tells.
    fn append(&self, at: u64, record: &[u8]) -> Result<Option<u64>>;

    /// Removes the records before a place.
    fn trim(&self, before: u64) -> Result<()>;
}
