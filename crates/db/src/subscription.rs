//! Following the log from a position: first what is stored, then what arrives.

use std::fmt::{self, Display};
use std::str::FromStr;
use std::time::{Duration, Instant};

use reprise_model::{Error, Position, Result, StoredEvent, names};
use reprise_store::{Catalog, EventStream, Store};

use crate::Database;

/// Other processes write too, so new commits are found by looking.
const POLL: Duration = Duration::from_millis(5);

/// Where a subscription is. Keep it as text, to resume after a restart.
///
/// Unlike a bare position, it knows which history it belongs to: a store that was restored from a
/// backup refuses a cursor from beyond that backup, rather than skip its own new events.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cursor {
    epoch: u64,
    position: Position,
}

impl Cursor {
    /// The last position that was delivered.
    pub fn position(&self) -> Position {
        self.position
    }

    /// The same place in the catalog's current epoch.
    fn checked(self, catalog: &Catalog) -> Result<Self> {
        let mut epochs = catalog.epochs.iter().skip_while(|epoch| epoch.id != self.epoch);
        epochs
            .next()
            .ok_or_else(|| Error::invalid(format!("the cursor {self} is of another store")))?;
        if let Some(restored) = epochs.find(|epoch| self.position > epoch.after) {
            return Err(Error::invalid(format!(
                "the store was restored to position {}, and the cursor {self} lies beyond that",
                restored.after
            )));
        } else if !(Position(0)..=catalog.position).contains(&self.position) {
            return Err(Error::not_found(format!(
                "position {} does not exist. The positions are 0 (the start) to {}",
                self.position, catalog.position
            )));
        }
        Ok(Self { epoch: current_epoch(catalog), ..self })
    }
}

fn current_epoch(catalog: &Catalog) -> u64 {
    catalog.epochs.last().map_or(0, |epoch| epoch.id)
}

impl Display for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}@{:016x}", self.position, self.epoch)
    }
}

impl FromStr for Cursor {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let parse = |(position, epoch): (&str, &str)| {
            Some(Self {
                position: Position(position.parse().ok()?),
                epoch: u64::from_str_radix(epoch, 16).ok()?,
            })
        };
        text.split_once('@')
            .and_then(parse)
            .ok_or_else(|| Error::invalid(format!("{} is not a cursor", names::quote(text))))
    }
}

/// Every event in position order, corrections and voids too. As an iterator it never ends: it waits.
pub struct Subscription {
    store: Store,
    cursor: Cursor,
    stored: Option<EventStream>,
}

impl Database {
    /// Subscribes to the events after a position. `Position(0)` gives them all.
    pub fn subscribe(&self, after: Position) -> Result<Subscription> {
        self.resume(Cursor {
            epoch: current_epoch(self.store.snapshot()?.catalog()),
            position: after,
        })
    }

    /// Subscribes to the events after an earlier subscription's cursor.
    pub fn resume(&self, cursor: Cursor) -> Result<Subscription> {
        Ok(Subscription {
            store: self.store.clone(),
            cursor: cursor.checked(self.store.snapshot()?.catalog())?,
            stored: None,
        })
    }
}

impl Subscription {
    /// The place after the last event that was delivered.
    pub fn cursor(&self) -> Cursor {
        self.cursor
    }

    /// The next event, or `None` if none arrives in time. After an error it may be called again.
    pub fn next_within(&mut self, timeout: Duration) -> Result<Option<StoredEvent>> {
        let started = Instant::now();
        loop {
            if let Some(event) = self.stored.as_mut().and_then(Iterator::next) {
                return event.inspect(|event| self.cursor.position = event.position).map(Some);
            }
            self.stored = None;
            let snapshot = self.store.snapshot()?;
            self.cursor = self.cursor.checked(snapshot.catalog())?;
            if snapshot.catalog().position > self.cursor.position {
                self.stored =
                    Some(snapshot.events(self.cursor.position, snapshot.catalog().position)?);
            } else if started.elapsed() >= timeout {
                return Ok(None);
            } else {
                drop(snapshot);
                std::thread::sleep(POLL);
            }
        }
    }
}

impl Iterator for Subscription {
    type Item = Result<StoredEvent>;

    fn next(&mut self) -> Option<Self::Item> {
        self.next_within(Duration::MAX).transpose()
    }
}
