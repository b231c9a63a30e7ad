//! Sources bring events into the store, and sinks send a view or an entity table out of it.
//!
//! The URL decides which loop runs. A source reads a broker ([`ingest`]) or follows a database
//! ([`replica`]). A sink writes to a topic ([`changelog`]), a table ([`mirror`]) or a URL
//! ([`webhook`]). Each records how far it has come, so it may be stopped at any moment.

mod changelog;
mod dead_letters;
mod definitions;
mod ingest;
mod intake;
mod mirror;
mod replica;
mod settings;
mod supervisor;
mod webhook;

use std::time::Duration;

use reprise_model::connector::ConnectorState;
use reprise_model::names::quote;
use reprise_model::{Error, ErrorKind, Result, Version};
use reprise_remote::mirror::rocksdb_folder;
use reprise_remote::{Address, Webhook};
use serde::{Deserialize, Serialize};

pub use self::dead_letters::dead_letters_of;
pub use self::definitions::Connect;
pub use self::settings::{Settings, SinkSettings, SourceSettings};
pub use self::supervisor::Supervisor;
use crate::Engine;

/// Other processes write too, so a sink finds new commits by looking.
const POLL: Duration = Duration::from_millis(100);

/// What a source or a sink has done since it started.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Moved {
    pub messages: u64,
    pub appended: u64,
    pub duplicates: u64,
    pub dead_letters: u64,
    pub rows_written: u64,
    pub rows_deleted: u64,
    /// This is a source's last commit, or the version that a sink has reached.
    pub version: Version,
    /// A database keeps this much of its log for the source.
    pub held_bytes: Option<u64>,
}

pub enum Report {
    Progress {
        done: u64,
        total: u64,
    },
    Warning(String),
    /// This is sent after each round, with what stands in the way if anything does.
    Health(Option<String>),
}

/// The link between a running connector and its caller, who hears its reports and can stop it.
pub struct Monitor<'a> {
    /// Whether to wait for more once there is nothing to do.
    pub follows: bool,
    /// This takes each report, and returns whether to go on.
    pub listen: &'a mut dyn FnMut(Report) -> bool,
}

impl Monitor<'_> {
    /// Waits before the next round, if there is to be one. Returns whether to go on.
    fn idle(&mut self, length: Duration) -> bool {
        self.follows && self.wait(length, None)
    }

    /// Waits, and meanwhile reports what stands in the way. Returns whether to go on.
    fn wait(&mut self, length: Duration, trouble: Option<String>) -> bool {
        let polls = length.div_duration_f64(POLL).ceil().max(1.0) as u64;
        for _ in 0..polls {
            std::thread::sleep(POLL);
            if !(self.listen)(Report::Health(trouble.clone())) {
                return false;
            }
        }
        true
    }
}

impl Engine {
    pub(crate) fn run_connector(&self, name: &str, monitor: &mut Monitor<'_>) -> Result<Moved> {
        let state = self.store.snapshot()?.catalog().connector(name)?.clone();
        self.check_allowed(&state.connector.url)?;
        let engine = self.without_query_timeout();
        let settings = Settings::of(&state.connector)?;
        if let (Some(hook), Settings::Sink(settings)) =
            (Webhook::of(&state.connector.url)?, &settings)
        {
            let moved = webhook::run(&engine, &state, &hook, settings, monitor);
            return moved.map_err(|error| error.at(hook.origin()));
        }
        if let (Some(_), Settings::Sink(settings)) =
            (rocksdb_folder(&state.connector.url)?, &settings)
        {
            let moved = mirror::run(&engine, &state, settings, monitor);
            return moved.map_err(|error| error.at(quote(&state.connector.url)));
        }
        let address: Address = state.connector.url.parse()?;
        match settings {
            Settings::Source(settings) if !address.system.is_broker() => {
                replica::run(&engine, &state, &address, &settings, monitor)
            }
            Settings::Source(settings) => {
                ingest::run(&engine, &state, &address, &settings, monitor)
            }
            Settings::Sink(settings) if address.system.is_broker() => {
                changelog::run(&engine, &state, &address, &settings, monitor)
            }
            Settings::Sink(settings) => mirror::run(&engine, &state, &settings, monitor),
        }
        .map_err(|error| error.at(&address))
    }

    /// Returns an id that tells this store from others. A restored store keeps it.
    fn identity(&self) -> Result<String> {
        let first = self.store.snapshot()?.catalog().epochs.first().map_or(0, |epoch| epoch.id);
        Ok(format!("{first:016x}"))
    }
}

fn overtaken(state: &ConnectorState) -> Error {
    Error::new(
        ErrorKind::Conflict,
        format!(
            "the {} {} has been changed, or another process runs it",
            state.connector.role.name(),
            quote(&state.connector.name)
        ),
    )
}
