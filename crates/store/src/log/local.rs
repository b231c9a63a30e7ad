//! A local log consists of files in the store's folder: segments of frames, and the
//! [mark](super::mark). [`crate::tail`] reads it, and the writer appends to it and recovers it.
//!
//! A commit takes one sync, which is the segment's. The mark is written after it and before the
//! answer, so other processes see every acknowledged commit. The mark's own sync is put off for up
//! to a second. A power cut can therefore leave it behind, and never ahead:
//!
//! | Found | Means | So |
//! |---|---|---|
//! | a bad or missing frame before the mark | acknowledged data is damaged | an error |
//! | a whole frame after the mark | it may have been acknowledged | sync it and keep it |
//! | anything else after the mark | a torn write, or zeros | ignore it, and trim it before writing |

use reprise_model::Result;

use crate::folder::{Folder, Handle};

pub const FOLDER: &str = "log";
pub const LOCK_FILE: &str = "reprise.lock";

pub fn segment_name(first: u64) -> String {
    format!("{FOLDER}/{first:010}.log")
}

/// Returns the numbers in the names of the log's files with this ending, from the lowest.
pub fn numbers(folder: &Folder, ending: &str) -> Result<Vec<u64>> {
    let names = folder.list(FOLDER)?;
    let mut numbers: Vec<u64> =
        names.iter().filter_map(|name| name.strip_suffix(ending)?.parse().ok()).collect();
    numbers.sort_unstable();
    Ok(numbers)
}

/// Removes the segments that a checkpoint holds. The mark that names this checkpoint must be
/// durable.
pub fn trim(folder: &Folder, checkpoint: u64) -> Result<()> {
    let old = numbers(folder, ".log")?.into_iter().filter(|first| *first <= checkpoint);
    old.map(segment_name).try_for_each(|name| folder.remove(&name))
}

/// Reads a segment from an offset to its end.
pub fn read_from(segment: &Handle, offset: u64) -> Result<Vec<u8>> {
    let size = segment.size()?;
    segment.read_at(offset.min(size), size.saturating_sub(offset))
}

/// Removes the temporary files that a crash has left in the log's folder.
pub fn remove_temporary_files(folder: &Folder) -> Result<()> {
    for name in folder.list(FOLDER)?.iter().filter(|name| name.ends_with(".tmp")) {
        folder.remove(&format!("{FOLDER}/{name}"))?;
    }
    Ok(())
}
