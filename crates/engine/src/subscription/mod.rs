//! A [`Subscription`] follows the log from a position: first what is stored, then what arrives.
//!
//! Recent events come from memory, and older ones from a scan of the archive. The connections of a
//! named consumer share one subscription through a [`Group`].

mod group;

use std::collections::VecDeque;
use std::fmt::{self, Display};
use std::str::FromStr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use reprise_model::{Error, EventFilter, Position, Result, StoredEvent, names};
use reprise_store::{Catalog, Store};

pub use self::group::Membership;
pub(crate) use self::group::{CURSOR_INTERVAL, Group, Groups};
use crate::read_ahead::{ReadAhead, Scan};

/// Other processes write too, so new commits are found by looking.
const POLL: Duration = Duration::from_millis(5);
/// Every subscriber that stalls holds a page, and the messages that are made of it.
const PAGE_BYTES: usize = 128 << 10;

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
    pub(crate) fn at(position: Position, catalog: &Catalog) -> Self {
        Self { epoch: current_epoch(catalog), position }
    }

    /// The last position that was delivered or filtered out.
    pub fn position(&self) -> Position {
        self.position
    }

    /// Returns an earlier place in the same history.
    pub(crate) fn back_at(self, position: Position) -> Self {
        Self { position: position.min(self.position), ..self }
    }

    /// Returns the same place in the catalog's current epoch. Fails if the cursor is of another
    /// store, or if a restore has taken its place away.
    pub(crate) fn checked(self, catalog: &Catalog) -> Result<Self> {
        let mut epochs = catalog.epochs.iter().skip_while(|epoch| epoch.id != self.epoch);
        if epochs.next().is_none() {
            return Err(Error::invalid(format!("the cursor {self} is of another store")));
        }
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
    filter: EventFilter,
    /// This lies after the last event that was read, whether it passed the filter or not.
    read: Cursor,
    read_ahead: Arc<ReadAhead>,
    undelivered: VecDeque<StoredEvent>,
}

impl Subscription {
    pub(crate) fn new(store: Store, cursor: Cursor, read_ahead: Arc<ReadAhead>) -> Result<Self> {
        let read = cursor.checked(store.snapshot()?.catalog())?;
        Ok(Self {
            store,
            filter: EventFilter::default(),
            read,
            read_ahead,
            undelivered: VecDeque::new(),
        })
    }

    /// Delivers only the events that pass a filter from here on. The cursor moves past the others
    /// too.
    pub fn with_filter(self, filter: EventFilter) -> Self {
        self.read_ahead.clear();
        Self { filter, read: self.cursor(), undelivered: VecDeque::new(), ..self }
    }

    /// Returns the place to resume from. Every event before it was delivered or filtered out.
    pub fn cursor(&self) -> Cursor {
        let before =
            |event: &StoredEvent| Cursor { position: Position(event.position.0 - 1), ..self.read };
        self.undelivered.front().map_or(self.read, before)
    }

    /// Returns the next event, or `None` if none arrives in time. After an error it may be called
    /// again.
    pub fn next_within(&mut self, timeout: Duration) -> Result<Option<StoredEvent>> {
        let started = Instant::now();
        while self.undelivered.is_empty() {
            if self.read_more()? {
                continue;
            } else if started.elapsed() >= timeout {
                break;
            }
            std::thread::sleep(POLL);
        }
        Ok(self.undelivered.pop_front())
    }

    /// Returns the next events, which may be none if the filter lets none pass. Returns `None` if
    /// there was nothing to read.
    pub(crate) fn next_page(&mut self) -> Result<Option<Vec<StoredEvent>>> {
        Ok(self.read_more()?.then(|| self.undelivered.drain(..).collect()))
    }

    /// Lets go of the files and the memory of a scan.
    pub(crate) fn release_scan(&mut self) {
        self.read_ahead.clear();
    }

    /// Returns whether there was anything to read.
    fn read_more(&mut self) -> Result<bool> {
        let snapshot = self.store.snapshot()?;
        let erasure = snapshot.catalog().last_erasure();
        let scan = match self.read_ahead.take().filter(|scan| scan.erasure == erasure) {
            Some(scan) => scan,
            None => {
                self.read = self.read.checked(snapshot.catalog())?;
                let after = self.read.position;
                let end = snapshot.catalog().position;
                if after == end {
                    return Ok(false);
                } else if let Some(logged) = snapshot.logged_events(after) {
                    return self.take_page(Page::read(logged.map(Ok)), end).map(|()| true);
                }
                let reservation = self.read_ahead.reserve(end.0 - after.0);
                Scan {
                    events: snapshot.events_for(&self.filter, after, end)?,
                    end,
                    erasure,
                    reservation,
                }
            }
        };
        let (page, scan) = self.read_ahead.read(scan, |events| Page::read(events))?;
        self.take_page(page, scan.end)?;
        if self.read.position < scan.end {
            self.read_ahead.keep(scan);
        }
        Ok(true)
    }

    /// `end` is the position that the page's source ends with.
    fn take_page(&mut self, page: Page, end: Position) -> Result<()> {
        if let Some(last) = page.events.last() {
            self.read.position = last.position;
        }
        let passing = page.events.into_iter().filter(|event| self.filter.passes(&event.event));
        self.undelivered.extend(passing);
        match page.end {
            PageEnd::Full => {}
            PageEnd::Last => self.read.position = end,
            PageEnd::Failed(error) => return Err(error),
        }
        Ok(())
    }
}

struct Page {
    events: Vec<StoredEvent>,
    end: PageEnd,
}

enum PageEnd {
    Full,
    Last,
    Failed(Error),
}

impl Page {
    fn read(mut source: impl Iterator<Item = Result<StoredEvent>>) -> Self {
        let mut events = Vec::new();
        let mut bytes = 0;
        let end = loop {
            match source.next() {
                Some(Ok(event)) => {
                    bytes += event.event.size();
                    events.push(event);
                }
                Some(Err(error)) => break PageEnd::Failed(error),
                None => break PageEnd::Last,
            }
            if bytes >= PAGE_BYTES {
                break PageEnd::Full;
            }
        };
        Self { events, end }
    }
}

impl Iterator for Subscription {
    type Item = Result<StoredEvent>;

    fn next(&mut self) -> Option<Self::Item> {
        self.next_within(Duration::MAX).transpose()
    }
}
