//! The files that folders and patterns stand for.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use walkdir::WalkDir;

use crate::failure::{Failure, Result};
use crate::output::amount;
use crate::terminal;

const DATA_ENDINGS: [&str; 12] =
    ["csv", "tsv", "json", "jsonl", "ndjson", "parquet", "xlsx", "pb", "binpb", "har", "gz", "zst"];

pub fn is_stdin(path: &Path) -> bool {
    path == Path::new("-")
}

/// Finds a mistyped name before any file is imported.
pub fn find(given: &[PathBuf], rejects: Option<&Path>) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for path in given {
        match path.metadata() {
            _ if is_stdin(path) => files.push(path.clone()),
            Ok(found) if found.is_dir() => files.extend(in_folder(path)?),
            Ok(_) => files.push(path.clone()),
            Err(_) if path.to_string_lossy().contains(['*', '?', '[']) => {
                files.extend(matching(path)?)
            }
            Err(error) => return Err(Failure::with_file("read", path, &error)),
        }
    }
    let identity = |path: &Path| path.metadata().ok().map(|file| (file.dev(), file.ino()));
    let rejects = rejects.and_then(identity);
    match files.iter().find(|path| rejects.is_some() && identity(path) == rejects) {
        Some(path) => Err(Failure::Usage(format!(
            "--rejects would overwrite {}, which is to be imported",
            path.display()
        ))),
        None => Ok(files),
    }
}

fn in_folder(folder: &Path) -> Result<Vec<PathBuf>> {
    // Spark marks its own files with `_`, and Excel an open workbook with `~$`.
    let is_hidden = |name: &str| name.starts_with(['.', '_']) || name.starts_with("~$");
    let entries = WalkDir::new(folder).follow_links(true).into_iter();
    let (mut files, mut others) = (Vec::new(), Vec::new());
    for entry in entries.filter_entry(|entry| {
        entry.depth() == 0 || !is_hidden(&entry.file_name().to_string_lossy())
    }) {
        let path = entry
            .map_err(|error| Failure::Failed(format!("cannot read {}: {error}", folder.display())))?
            .into_path();
        let ending = path.extension().unwrap_or_default();
        let is_data = DATA_ENDINGS.iter().any(|known| ending.eq_ignore_ascii_case(known));
        if path.is_file() {
            if is_data { &mut files } else { &mut others }.push(path);
        }
    }
    if let Some(other) = others.iter().min() {
        terminal::say(format!(
            "note: left out {} with another ending, such as {}. Name such files, or give a pattern",
            amount(others.len() as u64, "file"),
            other.display()
        ));
    }
    in_order(files, || {
        format!("{} has no file that ends in .{}", folder.display(), DATA_ENDINGS.join(", ."))
    })
}

fn matching(pattern: &Path) -> Result<Vec<PathBuf>> {
    let text = pattern.to_string_lossy();
    let options =
        glob::MatchOptions { require_literal_leading_dot: true, ..glob::MatchOptions::new() };
    let paths = glob::glob_with(&text, options)
        .map_err(|error| Failure::Usage(format!("{text}: {error}")))?;
    let mut files =
        paths.collect::<Result<Vec<_>, _>>().map_err(|error| Failure::Failed(error.to_string()))?;
    files.retain(|path| path.is_file());
    in_order(files, || format!("no file matches {text}"))
}

/// By name, with `day-2` before `day-10`.
fn in_order(mut files: Vec<PathBuf>, if_none: impl FnOnce() -> String) -> Result<Vec<PathBuf>> {
    files.sort_by_cached_key(|path| {
        let name = path.as_os_str().as_encoded_bytes();
        let runs = name.chunk_by(|a, b| a.is_ascii_digit() && b.is_ascii_digit());
        let key = |run: &[u8]| {
            (if run[0].is_ascii_digit() { b'0' } else { run[0] }, run.len(), run.to_vec())
        };
        runs.map(key).collect::<Vec<_>>()
    });
    if files.is_empty() { Err(Failure::Failed(if_none())) } else { Ok(files) }
}
