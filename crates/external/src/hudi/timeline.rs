//! The timeline holds the commits that Hudi has finished and not yet archived.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use futures::future::try_join_all;
use reprise_model::names::quote;
use reprise_model::{Error, Result};
use reprise_remote::{Object, Objects};
use serde::Deserialize;

use crate::damaged;

/// The actions that write files, also by the names that they have until they finish.
const WRITING: [&str; 5] = ["commit", "deltacommit", "replacecommit", "clustering", "compaction"];

/// A partition's path, and a file's id.
pub type FileGroup = (String, String);

pub struct Timeline {
    /// All commits before this instant have finished.
    pub start: String,
    pub commits: BTreeMap<String, Commit>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Commit {
    partition_to_write_stats: Option<HashMap<String, Vec<Write>>>,
    partition_to_replace_file_ids: Option<HashMap<String, Vec<String>>>,
    extra_metadata: Option<HashMap<String, Option<String>>>,
    /// When the commit finished. Only tables of version 8 and later record that.
    #[serde(skip)]
    pub finished: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Write {
    file_id: String,
    path: Option<String>,
    prev_commit: Option<String>,
}

/// An instant has 17 digits, or 14 in older tables, which leave out the milliseconds.
pub fn is_instant(text: &str) -> bool {
    [14, 17].contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_digit())
}

impl Write {
    pub fn path(&self) -> &str {
        self.path.as_deref().unwrap_or_default()
    }

    /// Returns the instant of the file that this one was made from.
    pub fn base(&self) -> Option<&str> {
        self.prev_commit.as_deref().filter(|instant| is_instant(instant))
    }
}

impl Commit {
    /// Hudi writes JSON before 1.0, and Avro since.
    fn parse(bytes: &[u8]) -> Result<Self, Box<dyn std::error::Error>> {
        if bytes.is_empty() {
            return Ok(Self::default());
        } else if !bytes.starts_with(b"Obj") {
            return Ok(serde_json::from_slice(bytes)?);
        }
        let record = apache_avro::Reader::new(bytes)?.next().ok_or("it has no record")??;
        Ok(serde_json::from_value(record.try_into()?)?)
    }

    /// Returns the Avro schema that the commit wrote with. A commit that only deletes may have
    /// none.
    pub fn schema(&self) -> Option<&str> {
        let schema = self.extra_metadata.as_ref()?.get("schema")?.as_deref();
        schema.filter(|schema| schema.contains("\"fields\""))
    }

    pub fn written(&self) -> impl Iterator<Item = (FileGroup, &Write)> {
        self.partition_to_write_stats.iter().flatten().flat_map(|(partition, writes)| {
            let of_files = writes.iter().filter(|write| write.path.is_some());
            of_files.map(|write| ((partition.clone(), write.file_id.clone()), write))
        })
    }

    pub fn replaced(&self) -> impl Iterator<Item = FileGroup> {
        let partitions = self.partition_to_replace_file_ids.iter().flatten();
        partitions.flat_map(|(partition, ids)| ids.iter().map(|id| (partition.clone(), id.clone())))
    }
}

/// An instant's file is `INSTANT[_FINISHED].ACTION[.requested|.inflight]`.
fn instant_and_action(path: &str) -> Option<(&str, &str)> {
    let name = path.strip_prefix(".hoodie/timeline/").or(path.strip_prefix(".hoodie/"))?;
    let (times, action) = name.split_once('.')?;
    times.split('_').next().filter(|instant| is_instant(instant)).map(|instant| (instant, action))
}

/// Finds the instant at which the timeline starts. Archiving may pass a savepoint, and leave a gap
/// after it.
fn start(files: &[Object]) -> &str {
    let with = |actions: &[&str]| -> BTreeSet<&str> {
        let listed = files.iter().filter_map(|file| instant_and_action(&file.name));
        let is_meant = |action: &str| actions.iter().any(|meant| action.starts_with(meant));
        listed.filter(|(_, action)| is_meant(action)).map(|(instant, _)| instant).collect()
    };
    let writing = with(&WRITING);
    let saved = with(&["savepoint"]);
    writing.difference(&saved).next().or(writing.last()).map_or("", |first| first)
}

impl Timeline {
    pub async fn read(objects: &Objects, files: &[Object]) -> Result<Self> {
        let start = start(files);
        let mut reads = Vec::new();
        for Object { name, .. } in files {
            if let Some((instant, "commit" | "deltacommit" | "replacecommit")) =
                instant_and_action(name)
                && instant >= start
            {
                reads.push(async move {
                    let bytes = objects.read(name).await?;
                    let commit =
                        Commit::parse(&bytes).map_err(|why| damaged(objects, name, why))?;
                    let times = name.rsplit('/').next().and_then(|file| file.split('.').next());
                    let finished =
                        times.and_then(|it| it.split_once('_')).map(|it| it.1.to_owned());
                    Ok::<_, Error>((instant.to_owned(), Commit { finished, ..commit }))
                });
            }
        }
        let commits = try_join_all(reads).await?.into_iter().collect();
        Ok(Self { start: start.to_owned(), commits })
    }

    /// Only finished commits leave the timeline.
    pub fn has_finished(&self, instant: &str) -> bool {
        instant < self.start.as_str() || self.commits.contains_key(instant)
    }

    pub fn check<'a>(&self, instant: &'a str) -> Result<&'a str> {
        if self.commits.contains_key(instant) {
            return Ok(instant);
        }
        let newest = self.commits.keys().next_back().map_or("none", String::as_str);
        Err(Error::not_found(format!(
            "it has no commit {}. The newest is {newest}",
            quote(instant)
        )))
    }
}
