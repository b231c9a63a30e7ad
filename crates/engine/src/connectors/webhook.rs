//! Runs a sink that posts a view's changes to a URL, in order and at least once.
//!
//! A post holds one commit's changes, or a part of them. It is repeated until the receiver takes it,
//! and nothing later is sent before that. Its key is the same at every try, also after a restart.

use std::time::Duration;

use reprise_model::backoff::Backoff;
use reprise_model::connector::ConnectorState;
use reprise_model::{Error, ErrorKind, Result, Version, json};
use reprise_remote::{Poster, Webhook};

use super::changelog::save_version;
use super::{Monitor, Moved, Report, SinkSettings};
use crate::{Engine, Feed, FeedRequest, Start, Topic, Value, object};

const ROWS_PER_POST: usize = 1000;
const BACKOFF: Backoff = Backoff::new(Duration::from_millis(200), Duration::from_secs(30));
/// A sink that does not follow its view gives up after this many tries.
const TRIES: u32 = 5;

struct Posts<'a, 'b> {
    poster: Poster,
    monitor: &'a mut Monitor<'b>,
    identity: String,
    view: &'a str,
    /// These changes of the present commit have not been sent yet. Each is JSON.
    waiting: Vec<String>,
    /// This many parts of the present commit have been sent.
    parts: u64,
    moved: Moved,
}

pub fn run(
    engine: &Engine,
    state: &ConnectorState,
    webhook: &Webhook,
    settings: &SinkSettings,
    monitor: &mut Monitor<'_>,
) -> Result<Moved> {
    let identity = format!("{}-{}", engine.identity()?, state.begun);
    let poster = webhook.open()?;
    let view = &settings.of;
    let moved = Moved::default();
    let mut posts = Posts { poster, monitor, identity, view, waiting: Vec::new(), parts: 0, moved };
    match posts.send_all(engine, state) {
        Err(error) if error.kind() != ErrorKind::Cancelled => Err(error),
        _ => Ok(posts.moved),
    }
}

impl Posts<'_, '_> {
    fn send_all(&mut self, engine: &Engine, state: &ConnectorState) -> Result<()> {
        match state.offsets.get(&0).and_then(|offset| offset.number()) {
            Some(saved) => self.moved.version = Version(saved),
            None => {
                // Whoever is alerted needs the rows as they are, and not each change of the past.
                let mut rows = engine.rows_as_inserts(self.view, state.begun)?;
                let columns = rows.columns().to_vec();
                rows.try_for_each(|row| self.add(state.begun, &columns, &row?))?;
                self.end_commit(state.begun)?;
                save_version(engine, state, state.begun)?;
            }
        }
        let start = Start::After(self.moved.version.0);
        let topic = Topic::Changelog(self.view.into());
        let mut feed =
            Feed::new(engine, FeedRequest { start, topic, consumer: None, holder: None })?;
        loop {
            let pages = feed.poll()?;
            for changes in pages.iter().filter_map(|page| page.changes.as_ref()) {
                for row in &changes.rows {
                    self.add(changes.version, &changes.columns, row)?;
                }
                if changes.is_complete {
                    self.end_commit(changes.version)?;
                    save_version(engine, state, changes.version)?;
                }
            }
            let progress =
                Report::Progress { done: self.moved.messages, total: self.moved.messages };
            let goes_on = if pages.is_empty() {
                self.monitor.idle(Duration::ZERO)
            } else {
                (self.monitor.listen)(progress)
            };
            if !goes_on {
                return Ok(());
            }
        }
    }

    fn add(&mut self, version: Version, columns: &[String], row: &[Value]) -> Result<()> {
        if self.waiting.len() == ROWS_PER_POST {
            self.post(version, false)?;
        }
        self.waiting.push(object(columns, row));
        Ok(())
    }

    fn end_commit(&mut self, version: Version) -> Result<()> {
        if !self.waiting.is_empty() {
            self.post(version, true)?;
        }
        self.parts = 0;
        self.moved.version = version;
        Ok(())
    }

    fn post(&mut self, version: Version, is_last: bool) -> Result<()> {
        self.parts += 1;
        let body = json::object([
            ("view", json::string(self.view)),
            ("version", version.to_string()),
            ("part", self.parts.to_string()),
            ("is_last", is_last.to_string()),
            ("changes", format!("[{}]", self.waiting.join(","))),
        ]);
        let key = format!("{}-{version}-{}", self.identity, self.parts);
        let mut tries = 0;
        while let Err(error) = self.poster.post(&key, &body) {
            tries += 1;
            if tries == TRIES && !self.monitor.follows {
                return Err(error);
            } else if !self.monitor.wait(BACKOFF.after(tries), Some(error.to_string())) {
                return Err(Error::new(ErrorKind::Cancelled, "the sink was stopped"));
            }
        }
        self.moved.messages += self.waiting.len() as u64;
        self.waiting.clear();
        Ok(())
    }
}
