//! The names of the files that say what a store's folder is, and of the locks that jobs take in it.
//!
//! A folder is a store once it has a `format` file. A marker beside that file makes it a backup,
//! and another marker makes a folder the cache of a shared store.

use reprise_model::Result;

use crate::folder::Folder;

pub const FORMAT: u32 = 2;
pub const FORMAT_FILE: &str = "format";
pub const FORMAT_PREFIX: &str = "reprise store format ";

/// A store with this file is a backup, and refuses writes.
pub const BACKUP_MARKER: &str = "backup";

pub const BACKUP_MARKER_TEXT: &[u8] = b"A Reprise backup. `reprise restore` makes a store of it.\n";

/// This file marks a folder as a cache, and holds its store's id. The process that uses the folder
/// locks it.
pub const CACHE_MARKER: &str = "cache.lock";

pub const FLUSH_LOCK: &str = "flush.lock";

pub const MAINTENANCE_LOCK: &str = "maintenance.lock";

/// Writes the `format` file. This is the last step of making a store, because until then the folder
/// is not one.
pub fn write_format(folder: &Folder) -> Result<()> {
    folder.replace(FORMAT_FILE, &format_line())
}

pub fn format_line() -> Vec<u8> {
    format!("{FORMAT_PREFIX}{FORMAT}\n").into_bytes()
}
