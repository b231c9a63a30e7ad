//! An import is given files, folders, patterns and URLs. This module expands them into a list of
//! files in a fixed order, and opens each.

use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use reprise_engine::{Bucket, Input, Location, Objects};
use walkdir::WalkDir;

use crate::commands::case;
use crate::failure::{Failure, Result};
use crate::output::amount;
use crate::terminal;

const DATA_ENDINGS: [&str; 13] = [
    "csv", "tsv", "json", "jsonl", "ndjson", "parquet", "xlsx", "pb", "binpb", "har", "case", "gz",
    "zst",
];
const WILDCARDS: [char; 3] = ['*', '?', '['];

fn url(path: &Path) -> Option<&str> {
    path.to_str().filter(|text| Location::has_scheme(text))
}

/// Opens a file or an object, and returns its size too if that is known.
pub fn open(path: &Path) -> Result<(Input, Option<u64>)> {
    if let Some(url) = url(path) {
        let object = Objects::try_from(url.parse::<Location>()?)?;
        return Ok((Input::Stream(object.open("")?), object.size_of("")?));
    }
    if case::is_case_file(path) {
        let lines = case::read(path)?.0.to_json_lines();
        return Ok((Input::new(std::io::Cursor::new(lines)), None));
    }
    let file = File::open(path).map_err(|error| Failure::with_file("read", path, &error))?;
    let size = file.metadata().ok().filter(|file| file.is_file()).map(|file| file.len());
    Ok((Input::new(file), size))
}

pub fn can_be_read_twice(path: &Path) -> bool {
    path.is_file() || url(path).is_some()
}

pub fn is_stdin(path: &Path) -> bool {
    path == Path::new("-")
}

/// Expands all arguments at once, so that a mistyped name is found before any file is imported.
pub fn find(given: &[PathBuf], rejects: Option<&Path>) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for path in given {
        match path.metadata() {
            _ if is_stdin(path) => files.push(path.clone()),
            _ if let Some(url) = url(path) => files.extend(at_url(url)?),
            Ok(found) if found.is_dir() => files.extend(in_folder(path)?),
            Ok(_) => files.push(path.clone()),
            Err(_) if path.to_string_lossy().contains(WILDCARDS) => files.extend(matching(path)?),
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

/// Spark marks its own files with `_`, and Excel an open workbook with `~$`.
fn is_hidden(name: &str) -> bool {
    name.starts_with(['.', '_']) || name.starts_with("~$")
}

fn at_url(url: &str) -> Result<Vec<PathBuf>> {
    let fixed = url.find(WILDCARDS).and_then(|first| url[..first].rfind('/'));
    let (folder, pattern) = url.split_at(fixed.unwrap_or(url.len()));
    let place = Objects::try_from(folder.parse::<Location>()?)?;
    let is_named = !url.ends_with('/') && url.parse::<Location>()?.split().is_some();
    if is_named && place.size_of(pattern)?.is_some() {
        return Ok(vec![url.into()]);
    }
    let names = place.sizes()?.into_keys();
    let whole = |name: String| PathBuf::from(format!("{}/{name}", place.location()));
    if pattern.is_empty() {
        let shown = names.filter(|name| !name.split('/').any(is_hidden));
        return data_among(shown.map(whole).collect(), Path::new(url));
    }
    let pattern = glob::Pattern::new(&pattern[1..])
        .map_err(|error| Failure::Usage(format!("{url}: {error}")))?;
    let options = glob::MatchOptions { require_literal_separator: true, ..match_options() };
    let files = names.filter(|name| pattern.matches_with(name, options)).map(whole);
    in_order(files.collect(), || format!("no file matches {url}"))
}

fn in_folder(folder: &Path) -> Result<Vec<PathBuf>> {
    let entries = WalkDir::new(folder).follow_links(true).into_iter().filter_entry(|entry| {
        entry.depth() == 0 || !is_hidden(&entry.file_name().to_string_lossy())
    });
    let paths = entries.map(|entry| entry.map(walkdir::DirEntry::into_path));
    let mut files = paths
        .collect::<Result<Vec<_>, _>>()
        .map_err(|error| Failure::Failed(format!("cannot read {}: {error}", folder.display())))?;
    files.retain(|path| path.is_file());
    data_among(files, folder)
}

fn data_among(files: Vec<PathBuf>, folder: &Path) -> Result<Vec<PathBuf>> {
    let (files, others): (_, Vec<_>) = files.into_iter().partition(|path| {
        let ending = path.extension().unwrap_or_default();
        DATA_ENDINGS.iter().any(|known| ending.eq_ignore_ascii_case(known))
    });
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

fn match_options() -> glob::MatchOptions {
    glob::MatchOptions { require_literal_leading_dot: true, ..glob::MatchOptions::new() }
}

fn matching(pattern: &Path) -> Result<Vec<PathBuf>> {
    let text = pattern.to_string_lossy();
    let paths = glob::glob_with(&text, match_options())
        .map_err(|error| Failure::Usage(format!("{text}: {error}")))?;
    let mut files =
        paths.collect::<Result<Vec<_>, _>>().map_err(|error| Failure::Failed(error.to_string()))?;
    files.retain(|path| path.is_file());
    in_order(files, || format!("no file matches {text}"))
}

/// Sorts files by name, with `day-2` before `day-10`. It fails if there are none.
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
