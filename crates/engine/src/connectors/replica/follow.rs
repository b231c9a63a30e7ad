//! Reads a database's log, and commits its transactions until something comes that the log does not
//! fully describe.

use std::time::{Duration, Instant};

use reprise_model::Result;
use reprise_remote::replication::{Bound, Item};

use super::Replica;
use super::changes::ChangeEvents;
use crate::Engine;

/// Transactions that arrive within this time share a commit.
const COMMIT_EVERY: Duration = Duration::from_millis(100);
const LOOK_FOR_TABLES_EVERY: Duration = Duration::from_secs(2);
/// The log of other databases and tables is released once there is so much of it. That takes a
/// commit, since a server that is ahead of the store could not be told from one that has lost changes.
const RELEASED_BYTES: u64 = 1 << 20;

#[derive(PartialEq, Eq)]
pub enum Followed {
    ToTheEnd,
    /// A synchronisation is needed. The uncommitted changes are dropped, and will be read again.
    UntilInDoubt,
}

impl Replica<'_, '_> {
    pub(super) fn follow(&mut self, engine: &Engine, until: Option<&Bound>) -> Result<Followed> {
        let tables: Vec<_> = self.state.tables.iter().map(|it| it.table.clone()).collect();
        let from = self.state.log.clone().unwrap_or_default().position;
        let mut log = self.database.log(&from, until, &tables)?;
        let mut changes = ChangeEvents::new(engine, &self.state, &self.state.tables);
        let mut last_round = Instant::now();
        let mut last_look = Instant::now();
        loop {
            let item = log.next_item()?;
            let is_end = matches!(item, Item::End);
            let is_between = matches!(item, Item::End | Item::Boundary);
            if matches!(item, Item::Doubt { .. }) {
                return Ok(Followed::UntilInDoubt);
            }
            changes.take(item)?;
            if !is_end && last_round.elapsed() < COMMIT_EVERY {
                continue;
            } else if !is_between {
                self.progress
                    .report(self.monitor, self.moved.appended + changes.pending_events())?;
                continue;
            }
            let has_events = changes.pending_events() > 0;
            let looks = is_end || last_look.elapsed() > LOOK_FOR_TABLES_EVERY;
            if (looks || (has_events && log.needs_catalog())) && self.has_other_tables()? {
                return Ok(Followed::UntilInDoubt);
            }
            if has_events || (looks && log.unreleased_bytes() >= RELEASED_BYTES) {
                if !self.commit(engine, &mut changes, log.position(), None)? {
                    return Ok(Followed::UntilInDoubt);
                }
                log.release();
            }
            if is_end {
                return Ok(Followed::ToTheEnd);
            } else if looks {
                super::current_state(engine, &self.state)?;
                last_look = Instant::now();
            }
            self.progress.report(self.monitor, self.moved.appended)?;
            last_round = Instant::now();
        }
    }
}
