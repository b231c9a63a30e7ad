//! Carries out each command on an engine.
//!
//! [`execute`] does what all commands share: it catches up with a shared log, refuses what a
//! restricted token may not do, and tidies up after a commit. Each command then has one
//! implementation of [`Execute`].

use std::collections::HashMap;
use std::io::{Read, Write};
use std::sync::Arc;
use std::time::Duration;

use reprise_inspect::{Audited, Question};
use reprise_model::{Error, Result, Version, limits};
use reprise_replay::{Diff, DiffSpec, PlanProvider, PlanRequest};

use super::plans::send_plan;
use super::replies::{Replies, nobody_listens};
use super::{
    AddSchema, Aspect, Audit, Backup, Close, Command, Compare, EditEvents, Erase, Health, Import,
    ReadEntity, Reply, Request, SecretKey, Sides, Sql, SteerRun, Tail, Void,
};
use crate::connectors::{Monitor, Report};
use crate::{
    Answer, CheckOptions, Checked, Connect, Edited, Engine, Erased, Export, Exported, Feed,
    Imported, Input, Maintained, Maintenance, Moved, Observer, Planner, QueryOptions, Registered,
    Restriction, Script, Status, acknowledge, ship,
};

const TAIL_POLL: Duration = Duration::from_millis(20);
const POLLS_PER_IDLE: u32 = 50;

pub(super) struct Context<'a> {
    engine: &'a Engine,
    input: Input,
    replies: &'a Replies,
}

pub(super) trait Execute: Command {
    fn run(self, context: Context<'_>) -> Result<Self::Output>;
}

/// Runs a command, and hands its replies to `reply`, which returns whether anybody still listens.
/// The last reply is `Done` or `Failed`.
pub fn execute(
    engine: &Engine,
    request: Request,
    input: Input,
    reply: impl Fn(Reply) -> bool + Send + Sync + 'static,
) {
    let replies = Replies(Arc::new(reply));
    let mut observed = engine.clone().with_observer(Arc::new(replies.clone()));
    if matches!(request, Request::Connect(_)) {
        // A sink tries again after a query has timed out, so each of its queries stands alone.
        observed.running = None;
    }
    // A server tidies up by itself.
    let may_tidy = !engine.is_served() && request.may_commit();
    let sets_archive = request.sets_archive();
    // A server has caught up already, unless its client takes a stale answer.
    let caught_up = if engine.is_served() { Ok(()) } else { engine.catch_up() };
    let admitted = match engine.restriction.is_none() || request.allows_restriction() {
        true => caught_up,
        false => Err(Restriction::refusal("this command")),
    };
    let done = admitted
        .and_then(|()| request.run(Context { engine: &observed, input, replies: &replies }));
    if (may_tidy || sets_archive)
        && done.is_ok()
        && let Err(error) = tidy(&observed)
    {
        replies.0(match sets_archive {
            true => Reply::Problem(format!("{error}. `reprise maintain` tries again")),
            false => Reply::Note("warning".to_owned(), error.to_string()),
        });
    }
    replies.0(match done {
        Ok(output) => Reply::Done(output),
        Err(error) => Reply::Failed(error.kind(), error.to_string()),
    });
}

/// Finishes the last erasure, and brings the remote archive up to date.
fn tidy(engine: &Engine) -> Result<()> {
    engine.on_line(None).finish_erasure()?;
    ship(engine, false)
}

impl Execute for Sql {
    fn run(self, Context { engine, replies, .. }: Context<'_>) -> Result<QueryOptions> {
        let Self { text, mut options, format } = self;
        if let Some(format) = format {
            let rows = engine.query_with(&text, &options)?;
            replies.notes("hint", rows.notices())?;
            return crate::write_table(rows, format, &mut replies.buffered()).map(|_| options);
        }
        let mut script = Script::parse(&text)?;
        while let Some(rows) = script.run_next(engine, &mut options) {
            replies.table(rows?)?;
        }
        Ok(options)
    }
}

impl Execute for ReadEntity {
    fn run(self, Context { engine, replies, .. }: Context<'_>) -> Result<()> {
        let read = match self.aspect {
            Aspect::State => Engine::state,
            Aspect::History => Engine::history,
            Aspect::Blame => Engine::blame,
        };
        replies.table(read(engine, &self.entity_type, &self.entity_id, &self.options)?)
    }
}

impl Execute for Import {
    fn run(self, Context { engine, input, replies }: Context<'_>) -> Result<Imported> {
        let Self { name, mut options, time_value, keeps_rejects } = self;
        options.mapping.time_value = time_value;
        let mut rejects = replies.buffered();
        engine.import_file(&name, input, &options, keeps_rejects.then_some(&mut rejects))
    }
}

impl Execute for Export {
    fn run(self, Context { engine, replies, .. }: Context<'_>) -> Result<Exported> {
        engine.export(&self, replies.buffered())
    }
}

impl Execute for Void {
    fn run(self, Context { engine, replies, .. }: Context<'_>) -> Result<Answer> {
        let answer = engine.write(|writer| {
            writer.void(&self.entity_type, &self.event_id, self.reason.as_deref())
        })?;
        // A server archives by itself. Without one, readers of the Iceberg tables would go on
        // counting the event.
        if !engine.is_served() {
            replies.notes("warning", engine.archive_or_warn().as_slice())?;
        }
        Ok(answer)
    }
}

impl Execute for EditEvents {
    fn run(self, Context { engine, .. }: Context<'_>) -> Result<Edited> {
        engine.edit(&self.edit, &self.options)
    }
}

impl Execute for Close {
    fn run(self, Context { engine, .. }: Context<'_>) -> Result<Version> {
        let reason = self.reason.as_deref();
        let Some(before) = &self.before else {
            return engine.reopen_period(&self.name, reason.unwrap_or_default());
        };
        let before =
            engine.zone_or(self.timezone)?.read(before).map_err(|error| error.at("--before"))?;
        engine.close_period(&self.name, before, self.is_locked, reason)
    }
}

impl Execute for Compare {
    fn run(self, Context { engine, replies, .. }: Context<'_>) -> Result<Option<Edited>> {
        let (comparisons, edited) = match &self.sides {
            Sides::Named(first, second) => {
                (vec![engine.compare(first, second.as_deref(), &self.shown)?], None)
            }
            Sides::Applied(branch) => {
                let (edited, comparison) = engine.preview_apply(branch, &self.shown)?;
                (vec![comparison], Some(edited))
            }
            Sides::Restated { definitions, tags } => {
                (engine.restate(definitions, tags, &self.shown)?, None)
            }
        };
        replies.json(&comparisons).map(|()| edited)
    }
}

impl Execute for Erase {
    fn run(self, Context { engine, replies, .. }: Context<'_>) -> Result<Erased> {
        if self.dry_run {
            return engine.preview_erasure(&self.erasure);
        }
        let erased = engine.erase(&self.erasure)?;
        replies.notes("warning", &engine.refresh_views()?)?;
        Ok(erased)
    }
}

impl Execute for Question {
    fn run(self, Context { engine, replies, .. }: Context<'_>) -> Result<()> {
        replies.json(&engine.explain(self)?)
    }
}

impl Execute for Audit {
    fn run(self, Context { engine, .. }: Context<'_>) -> Result<Audited> {
        engine.audit(self.audit, self.timezone)
    }
}

impl Execute for AddSchema {
    fn run(self, Context { engine, input, .. }: Context<'_>) -> Result<Registered> {
        let mut descriptors = Vec::new();
        input
            .take(limits::SCHEMA_BYTES as u64 + 1)
            .read_to_end(&mut descriptors)
            .map_err(Error::unavailable)?;
        engine.add_schema(&descriptors)
    }
}

impl Execute for PlanRequest {
    fn run(self, Context { engine, replies, .. }: Context<'_>) -> Result<()> {
        let plan = Planner(engine.clone()).plan(&self)?;
        send_plan(plan, |bytes| replies.send(Reply::Bytes(bytes)))
    }
}

impl Execute for SteerRun {
    fn run(self, Context { engine, .. }: Context<'_>) -> Result<()> {
        engine.runs().control_and_wait(&self.name, self.command.parse()?)
    }
}

impl Execute for DiffSpec {
    fn run(self, Context { engine, .. }: Context<'_>) -> Result<Diff> {
        engine.runs().diff(&self)
    }
}

impl Execute for CheckOptions {
    fn run(self, Context { engine, .. }: Context<'_>) -> Result<Checked> {
        engine.check_with(&self)
    }
}

impl Execute for Maintenance {
    fn run(self, Context { engine, replies, .. }: Context<'_>) -> Result<Maintained> {
        let done = engine.maintain(&self)?;
        if !self.dry_run {
            replies.notes("warning", &engine.refresh_views()?)?;
        }
        Ok(done)
    }
}

impl Execute for SecretKey {
    fn run(self, Context { engine, .. }: Context<'_>) -> Result<String> {
        engine.secret_key()
    }
}

impl Execute for Health {
    fn run(self, Context { engine, .. }: Context<'_>) -> Result<super::Report> {
        Ok(super::Report { status: Status::of(engine)?, failed_views: engine.refresh_views()? })
    }
}

impl Execute for Connect {
    fn run(self, Context { engine, input: mut stop, replies }: Context<'_>) -> Result<Moved> {
        let follows = self.follows;
        let name = engine.prepare(self)?;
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
                    replies.0(match (before, trouble) {
                        (None, Some(cause)) => {
                            Reply::Note("warning".to_owned(), format!("{cause}. Trying again"))
                        }
                        _ => Reply::Idle,
                    })
                }
            };
            is_heard && !waiting.is_finished()
        };
        let moved = engine.run_connector(&name, &mut Monitor { follows, listen: &mut listen })?;
        if moved.appended > 0 {
            engine.store.archive()?;
            replies.notes("warning", &engine.refresh_views()?)?;
        }
        Ok(moved)
    }
}

impl Execute for Backup {
    fn run(self, Context { engine, replies, .. }: Context<'_>) -> Result<()> {
        engine.require_main_line(crate::maintenance::WHOLE_COPY)?;
        let present: HashMap<String, u64> = self.present.into_iter().collect();
        let snapshot = engine.store.snapshot()?;
        let mut done = 0;
        let total = snapshot.catalog().files().count() as u64;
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
}

impl Execute for Tail {
    fn run(self, Context { engine, mut input, replies }: Context<'_>) -> Result<()> {
        let Self { feed: request, timezone, follows, limit } = self;
        let zone = &engine.zone_or(timezone)?;
        let mut left = limit.unwrap_or(u64::MAX);
        let consumer = request.consumer.as_ref().map(|membership| membership.name.clone());
        let mut feed = Feed::new(engine, request)?;
        let mut polls = 0;
        while left > 0 {
            let pages = feed.poll()?;
            if pages.is_empty() && !follows {
                break;
            } else if pages.is_empty() {
                std::thread::sleep(TAIL_POLL);
                polls = (polls + 1) % POLLS_PER_IDLE;
                if polls == 0 {
                    replies.send(Reply::Idle)?;
                }
            }
            let lines: Vec<_> = pages
                .iter()
                .flat_map(|page| page.lines(zone))
                .take(left.try_into().unwrap_or(usize::MAX))
                .collect();
            let cursor = pages.last().and_then(|page| page.cursor.clone());
            if lines.is_empty() && (cursor.is_none() || consumer.is_some()) {
                continue;
            }
            left -= lines.len() as u64;
            let done: Vec<i64> = lines.iter().filter_map(|(_, finishes)| *finishes).collect();
            replies
                .send(Reply::Lines(lines.into_iter().map(|(line, _)| line).collect(), cursor))?;
            if let Some(consumer) = &consumer {
                input.read_exact(&mut [0]).map_err(|_| nobody_listens())?;
                acknowledge(engine, consumer, &done, Vec::new())?;
            }
        }
        if let Some(consumer) = &consumer {
            acknowledge(engine, consumer, &[], Vec::new())?;
        }
        Ok(())
    }
}
