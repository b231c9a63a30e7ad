//! Which files make up a Hudi table at an instant.

use std::collections::{BTreeMap, HashMap, HashSet};

use reprise_model::names::quote;
use reprise_model::{Error, Result};
use reprise_remote::{Object, Objects};

use super::timeline::{Group, Timeline};
use crate::data_file::DataFile;

/// A data file is `PARTITION/GROUP_TOKEN_INSTANT.parquet`.
fn group_and_instant(name: &str) -> Option<(Group, &str)> {
    let (partition, file) = name.rsplit_once('/').unwrap_or(("", name));
    let (group, rest) = file.strip_suffix(".parquet")?.split_once('_')?;
    let instant = rest.rsplit_once('_')?.1;
    let is_data = !name.starts_with(".hoodie") && !file.starts_with('.');
    is_data.then(|| ((partition.to_owned(), group.to_owned()), instant))
}

/// Each group's file, with the instant that wrote it.
pub fn as_of(
    objects: &Objects,
    timeline: &Timeline,
    all: &[Object],
    end: Option<&str>,
) -> Result<Vec<(String, DataFile)>> {
    let gone =
        || Error::not_found("Hudi has archived or cleaned that version, or it had not begun");
    if end.is_some_and(|end| end < timeline.start.as_str()) {
        return Err(gone());
    }
    let mut current: BTreeMap<Group, (&str, &str)> = BTreeMap::new();
    // Only finished commits leave the timeline.
    for Object { name, .. } in all {
        if let Some((group, instant)) =
            group_and_instant(name).filter(|(_, it)| *it < &*timeline.start)
        {
            let newest = current.entry(group).or_insert((instant, name));
            *newest = (instant, name.as_str()).max(*newest);
        }
    }
    let mut changed_later = HashSet::new();
    for (instant, commit) in &timeline.commits {
        if end.is_none_or(|end| instant.as_str() <= end) {
            commit.replaced().for_each(|group| _ = current.remove(&group));
            current.extend(commit.written().map(|(group, it)| (group, (&**instant, it.path()))));
            continue;
        }
        // What a later commit built on shows whether the cleaner has taken it.
        for (group, write) in commit.written() {
            let ours = current.get(&group).map(|(instant, _)| *instant);
            if changed_later.insert(group) && write.base().is_some_and(|base| ours < Some(base)) {
                return Err(gone());
            }
        }
        if commit
            .replaced()
            .any(|group| !current.contains_key(&group) && changed_later.insert(group))
        {
            return Err(gone());
        }
    }
    let sizes: HashMap<&str, u64> = all.iter().map(|object| (&*object.name, object.size)).collect();
    let file = |(instant, name): (&str, &str)| {
        let missing = || {
            if end.is_some() {
                gone()
            } else {
                Error::not_found(format!("{} is missing", quote(name)))
            }
        };
        let size = *sizes.get(name).ok_or_else(missing)?;
        Ok((instant.to_owned(), DataFile { objects: objects.clone(), name: name.to_owned(), size }))
    };
    current.into_values().map(file).collect()
}
