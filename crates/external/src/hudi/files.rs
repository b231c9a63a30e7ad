//! This module finds the files that make up a Hudi table at an instant.

use std::collections::{BTreeMap, HashMap, HashSet};

use reprise_model::names::quote;
use reprise_model::{Error, Result};
use reprise_remote::{Object, Objects};

use super::timeline::{FileGroup, Timeline, is_instant};
use crate::data_file::DataFile;

/// What a file group has at an instant: a base file, and the logs of the changes since.
#[derive(Default)]
pub struct FileSlice {
    /// The base file, with the instant that wrote it.
    pub base: Option<(String, DataFile)>,
    /// The logs, in the order in which they were written.
    pub logs: Vec<DataFile>,
}

/// A base file is `PARTITION/GROUP_TOKEN_INSTANT.parquet`.
fn as_base(name: &str) -> Option<(FileGroup, &str)> {
    let (partition, file) = name.rsplit_once('/').unwrap_or(("", name));
    let (group, rest) = file.strip_suffix(".parquet")?.split_once('_')?;
    let instant = rest.rsplit_once('_')?.1;
    let is_data = !name.starts_with(".hoodie") && !file.starts_with('.') && is_instant(instant);
    is_data.then(|| ((partition.to_owned(), group.to_owned()), instant))
}

/// A log's instant, its number, and its name. They sort as the logs were written.
type Log<'a> = (&'a str, u64, &'a str);

/// A log is `PARTITION/.GROUP_INSTANT.log.NUMBER_TOKEN`. The instant is that of its base file before
/// table version 8, and that of its own commit since.
fn as_log(name: &str) -> Option<(FileGroup, Log<'_>)> {
    let (partition, file) = name.rsplit_once('/').unwrap_or(("", name));
    let (start, end) = file.strip_prefix('.')?.split_once(".log.")?;
    let (group, instant) = start.rsplit_once('_')?;
    let number = end.split('_').next()?.parse().ok()?;
    // Checksums and captured changes lie beside the logs, under their names with an ending.
    let is_data = !name.starts_with(".hoodie") && !end.contains('.') && is_instant(instant);
    is_data.then(|| ((partition.to_owned(), group.to_owned()), (instant, number, name)))
}

#[derive(Default)]
struct Files<'a> {
    /// The base file's instant and name.
    base: Option<(&'a str, &'a str)>,
    logs: Vec<Log<'a>>,
}

fn gone() -> Error {
    Error::not_found("Hudi has archived or cleaned that version, or it had not begun")
}

pub fn as_of(
    objects: &Objects,
    timeline: &Timeline,
    all: &[Object],
    end: Option<&str>,
) -> Result<Vec<FileSlice>> {
    if end.is_some_and(|end| end < timeline.start.as_str()) {
        return Err(gone());
    }
    let mut groups: BTreeMap<FileGroup, Files<'_>> = BTreeMap::new();
    for Object { name, .. } in all {
        if let Some((group, log)) = as_log(name) {
            groups.entry(group).or_default().logs.push(log);
        } else if let Some((group, instant)) =
            as_base(name).filter(|(_, it)| *it < &*timeline.start)
        {
            let newest = &mut groups.entry(group).or_default().base;
            *newest = Some((instant, name.as_str())).max(*newest);
        }
    }
    follow(timeline, end, &mut groups)?;
    let sizes: HashMap<&str, u64> = all.iter().map(|object| (&*object.name, object.size)).collect();
    let file = |name: &str| {
        let missing = || match end {
            Some(_) => gone(),
            None => Error::not_found(format!("{} is missing", quote(name))),
        };
        let size = *sizes.get(name).ok_or_else(missing)?;
        Ok::<_, Error>(DataFile { objects: objects.clone(), name: name.to_owned(), size })
    };
    let slice = |Files { base, mut logs }: Files<'_>| {
        let since = base.map_or("", |(instant, _)| instant);
        // A compaction takes only the commits that had finished when it was planned.
        let finished = |instant: &str| timeline.commits.get(instant)?.finished.as_deref();
        logs.retain(|(instant, ..)| *instant >= since || finished(instant) > Some(since));
        logs.sort_unstable();
        logs.dedup();
        let base = base.map(|(instant, name)| file(name).map(|file| (instant.to_owned(), file)));
        let logs = logs.into_iter().map(|(.., name)| file(name));
        Ok(FileSlice { base: base.transpose()?, logs: logs.collect::<Result<_>>()? })
    };
    groups.into_values().map(slice).collect()
}

/// Applies the commits through `end`, and fails if the later ones show that files from then are gone.
fn follow<'a>(
    timeline: &'a Timeline,
    end: Option<&str>,
    groups: &mut BTreeMap<FileGroup, Files<'a>>,
) -> Result<()> {
    let mut changed_later = HashSet::new();
    for (instant, commit) in &timeline.commits {
        if end.is_none_or(|end| instant.as_str() <= end) {
            for group in commit.replaced() {
                groups.remove(&group);
            }
            for (group, write) in commit.written() {
                let files = groups.entry(group).or_default();
                match as_log(write.path()) {
                    Some((_, log)) => files.logs.push(log),
                    None => files.base = Some((instant, write.path())),
                }
            }
            continue;
        }
        // What a later commit built on shows whether the cleaner has taken it.
        for (group, write) in commit.written() {
            let has = |base: &str| {
                groups.get(&group).is_some_and(|files| {
                    files.base.is_some_and(|(ours, _)| ours >= base)
                        || files.logs.iter().any(|(ours, ..)| *ours == base)
                })
            };
            let is_cleaned = write.base().is_some_and(|base| base < &*timeline.start && !has(base));
            if changed_later.insert(group) && is_cleaned {
                return Err(gone());
            }
        }
        if commit
            .replaced()
            .any(|group| !groups.contains_key(&group) && changed_later.insert(group))
        {
            return Err(gone());
        }
    }
    Ok(())
}
