//! The report that a backup, a restore and a move to a shared log each give.

use reprise_model::Version;

/// What a backup or a restore copied.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Copied {
    /// The version that the copy answers as.
    pub version: Version,
    /// The events at that version.
    pub events: u64,
    /// Data files that were copied.
    pub files_copied: u64,
    /// Data files that an earlier backup had already copied.
    pub files_kept: u64,
    /// The size of the data files that were copied.
    pub bytes_copied: u64,
}
