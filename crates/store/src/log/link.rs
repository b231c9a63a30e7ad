//! A [`Link`] is an entry's place in the log, by which the next entry chains to it.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Link {
    /// Entries are counted from 1, whether they make a version or not.
    pub sequence: u64,
    /// Each writer that takes over has a higher epoch than the one before it.
    pub writer_epoch: u64,
    /// The checksum of the entry's frame.
    pub checksum: u32,
}
