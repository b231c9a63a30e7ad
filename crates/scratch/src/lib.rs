//! Internal to Reprise: use `reprise-db` instead.
//!
//! This crate provides temporary files, and an external sort, for data that does not fit in memory.

pub mod sorter;

use std::fmt::Display;
use std::fs::File;

use reprise_model::{Error, Result};

/// Makes a temporary file. It has no name, so it is gone when it is closed or the process dies.
pub fn scratch_file() -> Result<File> {
    tempfile::tempfile().map_err(in_temporary_folder)
}

/// Turns a failure into an error that names the temporary folder, and says how to choose another.
pub fn in_temporary_folder(error: impl Display) -> Error {
    let folder = std::env::temp_dir();
    Error::unavailable(format!(
        "cannot use the temporary folder {}, which TMPDIR sets: {error}",
        folder.display()
    ))
}
