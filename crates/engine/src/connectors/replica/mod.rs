//! Keeps entity tables equal to the tables of a database, so that each version is a state that the
//! database really had.
//!
//! Most of the time it *follows*: it reads whole transactions from the log, and commits several at a
//! time together with their position. But the log does not tell all. A new table has rows already, and
//! `ALTER TABLE` rewrites rows silently. Then it *synchronises*: it takes a snapshot, reads the log up
//! to it, compares the tables in doubt with it, and commits all that as one version. The first run
//! is a synchronisation in which every table is new.

mod changes;
mod follow;
mod live;
mod pending;
mod synchronise;

use std::sync::Arc;
use std::time::{Duration, Instant};

use reprise_model::connector::{ConnectorState, Step};
use reprise_model::names::quote;
use reprise_model::replica::{FollowedTable, LogProgress, SourceTable};
use reprise_model::table_name::TableName;
use reprise_model::{Error, ErrorKind, Result, content};
use reprise_remote::Address;
use reprise_remote::replication::{self, Database};

use self::changes::ChangeEvents;
use self::follow::Followed;
use super::{Monitor, Moved, POLL, Report, SourceSettings, overtaken};
use crate::Engine;

const RETRY_PAUSE: Duration = Duration::from_secs(1);
/// This much of a source's name shows in the database, whose names have at most 63 bytes.
const SHOWN_CHARACTERS: usize = 30;

struct Replica<'a, 'b> {
    database: Box<dyn Database>,
    state: Arc<ConnectorState>,
    patterns: Option<&'a str>,
    monitor: &'a mut Monitor<'b>,
    progress: ProgressTimer,
    moved: &'a mut Moved,
}

pub fn run(
    engine: &Engine,
    state: &ConnectorState,
    address: &Address,
    settings: &SourceSettings,
    monitor: &mut Monitor<'_>,
) -> Result<Moved> {
    let name = name_in_database(engine, state)?;
    let mut moved = Moved { version: engine.version()?, ..Moved::default() };
    // A failure at the first try is more likely a mistake than an outage.
    let mut has_worked = false;
    loop {
        let ended = replication::open(address, &name).and_then(|database| {
            let state = current_state(engine, state)?;
            let patterns = settings.mapping.table.as_deref();
            let mut replica = Replica {
                database,
                state,
                patterns,
                monitor,
                progress: ProgressTimer(Instant::now()),
                moved: &mut moved,
            };
            replica.check()?;
            has_worked = true;
            replica.run(engine)
        });
        match ended {
            Err(error) if error.is_transient() && has_worked && monitor.follows => {
                if !monitor.wait(RETRY_PAUSE, Some(error.to_string())) {
                    return Ok(moved);
                }
            }
            Err(error) if error.kind() != ErrorKind::Cancelled => return Err(error),
            _ => return Ok(moved),
        }
    }
}

/// Removes what the database keeps for a source that was dropped. If it cannot, it gives a notice.
pub fn forget(
    engine: &Engine,
    state: &ConnectorState,
    address: &Address,
) -> Result<Option<String>> {
    let name = name_in_database(engine, state)?;
    let Some(statements) = replication::statements_to_forget(address, &name) else {
        return Ok(None);
    };
    let forgotten = engine.check_allowed(&state.connector.url);
    let forgotten = forgotten.and_then(|()| {
        let mut database = replication::open(address, &name)?;
        match state.origin.as_ref().filter(|origin| *origin != database.origin()) {
            Some(origin) => Err(Error::invalid(format!(
                "its slot is in {origin}, which the URL no longer names"
            ))),
            None => database.forget(),
        }
    });
    Ok(forgotten.err().map(|error| {
        format!("{address} may still keep its log for this source, until its disk is full: {error}. Run there: {statements}")
    }))
}

fn name_in_database(engine: &Engine, state: &ConnectorState) -> Result<String> {
    let name = state.connector.name.to_lowercase();
    let letters = name.chars().filter(char::is_ascii_alphanumeric).take(SHOWN_CHARACTERS);
    let hash = content::member_name(&format!("{} {name}", engine.identity()?));
    Ok(format!("reprise_{}_{hash:016x}", letters.collect::<String>()))
}

/// Fails if the source has been dropped or defined anew since `known`.
fn current_state(engine: &Engine, known: &ConnectorState) -> Result<Arc<ConnectorState>> {
    let current = engine.store.snapshot()?.catalog().connector(&known.connector.name).ok().cloned();
    current.filter(|it| it.defined == known.defined).ok_or_else(|| overtaken(known))
}

/// Holds the time of the last report of progress, so that reports are not too frequent.
struct ProgressTimer(Instant);

impl ProgressTimer {
    /// Fails with the kind `Cancelled` if the source is to stop.
    fn report(&mut self, monitor: &mut Monitor<'_>, done: u64) -> Result<()> {
        if self.0.elapsed() < POLL {
            return Ok(());
        }
        self.0 = Instant::now();
        let reports = [Report::Progress { done, total: done }, Report::Health(None)];
        let goes_on = reports.into_iter().all(&mut *monitor.listen);
        if !goes_on {
            return Err(Error::new(ErrorKind::Cancelled, "the source was stopped"));
        }
        Ok(())
    }
}

impl Replica<'_, '_> {
    fn check(&mut self) -> Result<()> {
        let origin = self.database.origin();
        if let Some(before) = self.state.origin.as_ref().filter(|before| *before != origin) {
            return Err(Error::invalid(format!(
                "{} has followed {before}, and this is {origin}. Give another --name, or give it back its URL and drop it",
                quote(&self.state.connector.name)
            )));
        }
        let position = self.state.log.as_ref().map(|log| log.position.as_str());
        self.database.check(position)
    }

    fn run(&mut self, engine: &Engine) -> Result<()> {
        let until = if self.monitor.follows { None } else { Some(self.database.end_of_log()?) };
        let mut is_in_doubt = self.state.log.is_none() || self.has_other_tables()?;
        loop {
            if is_in_doubt {
                self.synchronise(engine)?;
            }
            if self.follow(engine, until.as_ref())? == Followed::ToTheEnd {
                self.moved.held_bytes = self.database.held_bytes()?;
                return Ok(());
            }
            is_in_doubt = true;
        }
    }

    fn wants(patterns: Option<&str>, table: &TableName) -> bool {
        patterns.is_none_or(|patterns| table.matches(patterns))
    }

    fn tables_now(&mut self) -> Result<Vec<SourceTable>> {
        let patterns = self.patterns;
        self.database.tables(&|table| Self::wants(patterns, table))
    }

    fn has_other_tables(&mut self) -> Result<bool> {
        Ok(!self.tables_now()?.iter().eq(self.state.tables.iter().map(|it| &it.table)))
    }

    /// Returns whether it has committed, which it does not if other commits are in the way.
    fn commit(
        &mut self,
        engine: &Engine,
        changes: &mut ChangeEvents,
        position: String,
        tables: Option<Vec<Arc<FollowedTable>>>,
    ) -> Result<bool> {
        let events = changes.pending_events();
        // What has been read is worth committing even if the database has gone meanwhile.
        let held_bytes = self.database.held_bytes().unwrap_or(None);
        let step = Step {
            origin: self.state.origin.is_none().then(|| self.database.origin().to_owned()),
            log: Some(LogProgress { position, time: changes.time(), held_bytes }),
            has_events: events > 0,
            tables,
            ..Step::default()
        };
        let committed = changes.commit(step)?;
        let state = current_state(engine, &self.state)?;
        if state.moved != committed.unwrap_or(self.state.moved) {
            return Err(overtaken(&state));
        }
        self.state = state;
        if let Some(version) = committed {
            self.moved.messages += events;
            self.moved.appended += events;
            self.moved.version = version;
            self.moved.held_bytes = held_bytes;
        }
        Ok(committed.is_some())
    }
}
