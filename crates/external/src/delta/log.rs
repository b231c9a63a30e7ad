//! This module finds a version in a Delta log, and replays the log up to it from the last
//! checkpoint before it.

use std::collections::BTreeMap;

use futures::TryStreamExt;
use futures::future::try_join_all;
use parquet::arrow::ProjectionMask;
use reprise_model::names::quote;
use reprise_model::{Error, Result, Zone};
use reprise_remote::{Object, Objects};

use super::actions::{Action, COLUMNS, State};
use crate::data_file::DataFile;
use crate::{AsOf, damaged, nothing_by};

const FOLDER: &str = "_delta_log";
const READS_AT_A_TIME: usize = 16;

pub struct Log<'a> {
    objects: &'a Objects,
    commits: BTreeMap<u64, Object>,
    /// The files of one whole checkpoint for each version that has any.
    checkpoints: BTreeMap<u64, Vec<String>>,
}

impl<'a> Log<'a> {
    pub async fn list(objects: &'a Objects) -> Result<Self> {
        let mut commits = BTreeMap::new();
        let mut checkpoints = BTreeMap::new();
        let mut in_parts: BTreeMap<(u64, usize), Vec<String>> = BTreeMap::new();
        for object in objects.list(FOLDER).await? {
            let name = object.name.get(FOLDER.len() + 1..).unwrap_or_default().to_owned();
            let parts: Vec<&str> = name.split('.').collect();
            let Ok(version) = parts[0].parse::<u64>() else { continue };
            match parts[1..] {
                ["json"] => {
                    commits.insert(version, object);
                }
                // A writer that died has left an empty checkpoint.
                _ if object.size == 0 => {}
                ["checkpoint", "parquet"] | ["checkpoint", _, "json" | "parquet"] => {
                    checkpoints.insert(version, vec![object.name]);
                }
                ["checkpoint", _, count, "parquet"] if let Ok(count) = count.parse() => {
                    in_parts.entry((version, count)).or_default().push(object.name)
                }
                _ => {}
            }
        }
        in_parts.retain(|(_, count), parts| parts.len() == *count);
        checkpoints.extend(in_parts.into_iter().map(|((version, _), parts)| (version, parts)));
        Ok(Self { objects, commits, checkpoints })
    }

    pub async fn version(&self, as_of: Option<&AsOf>, zone: &Zone) -> Result<u64> {
        let newest = self.commits.keys().chain(self.checkpoints.keys()).copied().max();
        let newest = newest.ok_or_else(|| {
            Error::not_found(format!(
                "there is no Delta log at {}/{FOLDER}",
                self.objects.location()
            ))
        })?;
        match as_of {
            None => Ok(newest),
            Some(AsOf::Version(text)) => {
                text.parse().ok().filter(|it| *it <= newest).ok_or_else(|| {
                    Error::not_found(format!(
                        "it has no version {}. The newest is {newest}",
                        quote(text)
                    ))
                })
            }
            Some(AsOf::Time(time)) => self
                .version_by(time.micros().div_euclid(1000))
                .await?
                .ok_or_else(|| nothing_by(*time, zone)),
        }
    }

    /// Finds the last version by a time. A commit's time is its file's, unless the commit holds one
    /// itself.
    async fn version_by(&self, millis: i64) -> Result<Option<u64>> {
        let mut commits: Vec<_> = self.commits.iter().collect();
        while let Some((version, commit)) = commits.last() {
            let actions = self.actions(&commit.name).await?;
            match actions.iter().find_map(|it| it.commit_info.as_ref()?.in_commit_timestamp) {
                Some(held) if held <= millis => return Ok(Some(**version)),
                Some(_) => {
                    commits.pop();
                }
                None => break,
            }
        }
        let earlier = commits.iter().take_while(|(_, it)| it.modified_micros / 1000 <= millis);
        Ok(earlier.last().map(|(version, _)| **version))
    }

    pub async fn replay(&self, version: u64) -> Result<State> {
        let checkpoint = self.checkpoints.range(..=version).next_back();
        let first = checkpoint.map_or(0, |(version, _)| version.saturating_add(1));
        let commit = |number: u64| {
            self.commits.get(&number).map(|commit| commit.name.clone()).ok_or_else(|| {
                Error::not_found(format!(
                    "version {version} needs commit {number}, which the log no longer has"
                ))
            })
        };
        let commits = (first..=version).map(commit).collect::<Result<Vec<_>>>()?;
        let mut state = State::default();
        let sidecars = self.apply(checkpoint.map_or(&[], |(_, parts)| parts), &mut state).await?;
        self.apply(&[sidecars, commits].concat(), &mut state).await?;
        Ok(state)
    }

    /// Applies the actions of some files, and returns the sidecar files that a checkpoint names.
    async fn apply(&self, names: &[String], state: &mut State) -> Result<Vec<String>> {
        let mut sidecars = Vec::new();
        for some in names.chunks(READS_AT_A_TIME) {
            let reads: Vec<_> = some.iter().map(|name| self.actions(name)).collect();
            for action in try_join_all(reads).await?.into_iter().flatten() {
                let own_name = action.sidecar.as_ref().and_then(|it| it.path.rsplit('/').next());
                sidecars.extend(own_name.map(|name| format!("{FOLDER}/_sidecars/{name}")));
                state.apply(self.objects, action);
            }
        }
        Ok(sidecars)
    }

    async fn actions(&self, name: &str) -> Result<Vec<Action>> {
        let parse = |json: &[u8]| {
            let actions = serde_json::Deserializer::from_slice(json).into_iter();
            actions
                .collect::<Result<Vec<Action>, _>>()
                .map_err(|why| damaged(self.objects, name, why))
        };
        if name.ends_with(".json") {
            return parse(&self.objects.read(name).await?);
        }
        let size = self.objects.find(name).await?.size;
        let file = DataFile { objects: self.objects.clone(), name: name.to_owned(), size };
        let builder = file.open().await?;
        let mask = ProjectionMask::columns(builder.parquet_schema(), COLUMNS);
        let mut batches = file.batches(builder.with_projection(mask))?;
        let mut actions = Vec::new();
        while let Some(rows) = batches.try_next().await? {
            let mut json = arrow::json::LineDelimitedWriter::new(Vec::new());
            json.write(&rows).map_err(|why| damaged(self.objects, name, why))?;
            actions.extend(parse(&json.into_inner())?);
        }
        Ok(actions)
    }
}
