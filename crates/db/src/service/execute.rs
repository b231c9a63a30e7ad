//! Carries out a [`Request`].

use std::collections::HashMap;
use std::io::{Read, Write};
use std::sync::Arc;
use std::time::Duration;

use reprise_model::{Error, Result, Zone, limits};
use reprise_replay::Source;
use serde::Serialize;

use super::plans::send_plan;
use super::replies::{Replies, nobody_listens};
use super::{
    Connect, Feed, FeedRequest, Input, Inspect, Internals, Moved, Planner, Reply, Request, Script,
    Status, acknowledge, ship,
};
use crate::connectors::{Report, Watch};
use crate::{Database, ImportOptions, Observer, QueryOptions};

const TAIL_POLL: Duration = Duration::from_millis(20);
const POLLS_PER_IDLE: u32 = 50;

fn result(value: impl Serialize) -> Result<serde_json::Value> {
    serde_json::to_value(value).map_err(Error::bug)
}

/// `reply` returns whether anybody still listens. Its last call is with `Done` or `Failed`.
pub fn execute(
    database: &Database,
    request: Request,
    input: Input,
    reply: impl Fn(Reply) -> bool + Send + Sync + 'static,
) {
    let replies = Replies(Arc::new(reply));
    let mut observed = database.clone().with_observer(Arc::new(replies.clone()));
    if matches!(request, Request::Connect(_)) {
        // A sink tries again after a query has timed out, so each of its queries stands alone.
        observed.running = None;
    }
    // A server tidies up by itself.
    let may_tidy = !database.is_served() && request.may_commit();
    let sets_archive = request.sets_archive();
    let done = observed.answer(request, input, &replies);
    let tidy = || observed.finish_erasure().and_then(|_| ship(&observed, false));
    if let Some(Err(error)) = ((may_tidy || sets_archive) && done.is_ok()).then(tidy) {
        replies.0(match sets_archive {
            true => Reply::Problem(format!("{error}. `reprise maintain` tries again")),
            false => Reply::Note("warning".to_owned(), error.to_string()),
        });
    }
    replies.0(
        done.map_or_else(|error| Reply::Failed(error.kind(), error.to_string()), Reply::Done),
    );
}

impl Database {
    fn answer(
        &self,
        request: Request,
        input: Input,
        replies: &Replies,
    ) -> Result<serde_json::Value> {
        match request {
            Request::Sql { text, options } => result(self.run_script(&text, options, replies)?),
            Request::State { entity_type, entity_id, options } => {
                result(replies.table(self.state(&entity_type, &entity_id, &options)?)?)
            }
            Request::History { entity_type, entity_id, options } => {
                result(replies.table(self.history(&entity_type, &entity_id, &options)?)?)
            }
            Request::Import { name, options, time_value, keeps_rejects } => {
                let mut options: ImportOptions = *options;
                options.mapping.time_value = time_value;
                let mut rejects = replies.buffered();
                result(self.import_file(
                    &name,
                    input,
                    &options,
                    keeps_rejects.then_some(&mut rejects),
                )?)
            }
            Request::Export(export) => result(self.export(&export, replies.buffered())?),
            Request::Void { entity_type, event_id } => result(self.void(&entity_type, &event_id)?),
            Request::Erase { erasure, dry_run: true } => result(self.preview_erasure(&erasure)?),
            Request::Erase { erasure, .. } => {
                let erased = self.erase(&erasure)?;
                replies.notes("warning", &self.refresh_views()?)?;
                result(erased)
            }
            Request::Explain(question) => {
                let mut output = replies.buffered();
                let written = serde_json::to_writer(&mut output, &self.explain(*question)?);
                written.ok().and_then(|()| output.flush().ok()).ok_or_else(nobody_listens)?;
                result(())
            }
            Request::Blame { entity_type, entity_id, options } => {
                result(replies.table(self.blame(&entity_type, &entity_id, &options)?)?)
            }
            Request::Audit { audit, timezone } => result(self.audit(audit, timezone)?),
            Request::AddSchema => {
                let mut descriptors = Vec::new();
                input
                    .take(limits::SCHEMA_BYTES as u64 + 1)
                    .read_to_end(&mut descriptors)
                    .map_err(Error::unavailable)?;
                result(self.add_schema(&descriptors)?)
            }
            Request::Plan(request) => {
                result(send_plan(Planner(self.clone()).plan(&request)?, |bytes| {
                    replies.send(Reply::Bytes(bytes))
                })?)
            }
            Request::SteerRun { name, command } => {
                result(self.runs().control_and_wait(&name, command.parse()?)?)
            }
            Request::Diff(spec) => result(self.runs().diff(&spec)?),
            Request::Tail { feed, timezone, follows, limit } => result(self.tail(
                feed,
                &self.zone_or(timezone)?,
                (follows, limit.unwrap_or(u64::MAX)),
                input,
                replies,
            )?),
            Request::Connect(connect) => result(self.connect_until(*connect, input, replies)?),
            Request::Check(options) => result(self.check_with(&options)?),
            Request::Maintain(work) => {
                let done = self.maintain(&work)?;
                if !work.dry_run {
                    replies.notes("warning", &self.refresh_views()?)?;
                }
                result(done)
            }
            Request::Backup { present } => {
                result(self.send_files(&present.into_iter().collect(), replies)?)
            }
            Request::SecretKey => result(self.secret_key()?),
            Request::Status => result((Status::of(self)?, self.refresh_views()?)),
        }
    }

    /// Returns the zone that the statements leave set.
    fn run_script(
        &self,
        text: &str,
        mut options: QueryOptions,
        replies: &Replies,
    ) -> Result<Option<Zone>> {
        let mut script = Script::parse(text)?;
        while let Some(rows) = script.run_next(self, &mut options) {
            replies.table(rows?)?;
        }
        Ok(options.timezone)
    }

    fn connect_until(&self, connect: Connect, mut stop: Input, replies: &Replies) -> Result<Moved> {
        let (follows, name) = (connect.follows, self.prepare(connect)?);
        let waiting = std::thread::spawn(move || drop(stop.read(&mut [0])));
        let mut last_trouble = None;
        let mut listen = |report: Report| {
            let is_heard = match report {
                Report::Progress { done, total } => {
                    replies.0(Reply::Progress { view: None, done, total })
                }
                Report::Warning(message) => replies.0(Reply::Note("warning".to_owned(), message)),
                Report::Health(trouble) => {
                    let before = std::mem::replace(&mut last_trouble, trouble.clone());
                    let new = trouble.filter(|_| before.is_none());
                    replies.0(new.map_or(Reply::Idle, |cause| {
                        Reply::Note("warning".to_owned(), format!("{cause}. Trying again"))
                    }))
                }
            };
            is_heard && !waiting.is_finished()
        };
        let moved = self.run_connector(&name, &mut Watch { follows, listen: &mut listen })?;
        if moved.appended > 0 {
            self.store.archive()?;
            replies.notes("warning", &self.refresh_views()?)?;
        }
        Ok(moved)
    }

    fn send_files(&self, present: &HashMap<String, u64>, replies: &Replies) -> Result<()> {
        let snapshot = self.store.snapshot()?;
        let (mut done, total) = (0, snapshot.catalog().files().count() as u64);
        snapshot.export(
            |name, size| present.get(name) == Some(&size),
            |name, bytes| {
                done = total.min(done + 1);
                replies.progress(done, total);
                replies.send(Reply::File { name: name.to_owned(), is_new: bytes.is_some() })?;
                replies.clone().write_all(bytes.unwrap_or_default()).map_err(|_| nobody_listens())
            },
        )
    }

    fn tail(
        &self,
        request: FeedRequest,
        zone: &Zone,
        (follows, mut left): (bool, u64),
        mut input: impl Read,
        replies: &Replies,
    ) -> Result<()> {
        let consumer = request.consumer.as_ref().map(|membership| membership.name.clone());
        let (mut feed, mut polls) = (Feed::new(self, request)?, 0);
        while left > 0 {
            let pages = feed.poll()?;
            if pages.is_empty() && !follows {
                break;
            } else if pages.is_empty() {
                std::thread::sleep(TAIL_POLL);
                polls = (polls + 1) % POLLS_PER_IDLE;
                (polls == 0).then(|| replies.send(Reply::Idle)).transpose()?;
            }
            let lines: Vec<_> = pages
                .iter()
                .flat_map(|page| page.lines(zone))
                .take(left.try_into().unwrap_or(usize::MAX))
                .collect();
            if lines.is_empty() {
                continue;
            }
            left -= lines.len() as u64;
            let done: Vec<i64> = lines.iter().filter_map(|(_, finishes)| *finishes).collect();
            replies.send(Reply::Lines(lines.into_iter().map(|(line, _)| line).collect()))?;
            if let Some(consumer) = &consumer {
                input.read_exact(&mut [0]).map_err(|_| nobody_listens())?;
                acknowledge(self, consumer, &done, Vec::new())?;
            }
        }
        consumer.map_or(Ok(()), |consumer| acknowledge(self, &consumer, &[], Vec::new()).map(drop))
    }
}
