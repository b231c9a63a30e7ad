//! A [`Replica`] is one process's copy of a shared store's state, which it keeps current by taking
//! turns at the shared log.
//!
//! A *turn* is one look at the log's end, or one append. Turns run one at a time. An append that
//! counts has found the end too, so any turn serves all readers that came before it began.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use parking_lot::{Mutex, MutexGuard};
use reprise_model::clock::Clock;
use reprise_model::{Error, ErrorKind, Result};

use super::pins::Pins;
use super::{ReplicaStatus, Shared, Sharing};
use crate::log::change::{Change, Flush};
use crate::log::entry::{Entry, frames};
use crate::log::link::Link;
use crate::state::State;
use crate::write::log::{Log, Resumed};
use crate::{Snapshot, Store};

/// A record consists of these bytes, its cluster's id, and the frames of a group of entries.
const MAGIC: &[u8; 8] = b"reprise2";

pub struct Replica {
    sharing: Sharing,
    id: u64,
    clock: Arc<dyn Clock>,
    turns: Mutex<Turns>,
    begun: AtomicU64,
    known: Mutex<Known>,
}

struct Turns {
    /// The place after the last record that has been read or written.
    next: u64,
    /// The number of the last turn that has ended.
    ended: u64,
}

/// Readers get this without waiting for a turn.
struct Known {
    state: State,
    /// The epoch in which this process writes, or has written last.
    term: Option<u64>,
    current_at: Instant,
    /// Why the last turn failed, if it did.
    failure: Option<Error>,
    pins: Pins,
}

impl Known {
    fn is_writer(&self) -> bool {
        self.term == Some(self.state.catalog.link.writer_epoch)
    }

    fn require_writer(&self) -> Result<()> {
        if self.is_writer() {
            return Ok(());
        }
        let not_writer = || Error::unavailable("this server is not the writer now");
        Err(self.failure.clone().unwrap_or_else(not_writer))
    }
}

/// What a reader has found out about one entry.
#[derive(Clone, Copy, PartialEq)]
enum Fate {
    Counts,
    Lost,
    Unknown,
}

impl Replica {
    pub fn load(sharing: Sharing, id: u64, clock: Arc<dyn Clock>) -> Result<Self> {
        let (next, state) = sharing.newest_checkpoint()?;
        let known = Known {
            state,
            term: None,
            current_at: clock.instant(),
            failure: None,
            pins: Pins::default(),
        };
        let turns = Mutex::new(Turns { next, ended: 0 });
        let known = Mutex::new(known);
        let replica = Self { sharing, id, clock, turns, begun: AtomicU64::new(0), known };
        replica.catch_up()?;
        let next = replica.turns.lock().next;
        replica.sharing.log.check(next)?;
        Ok(replica)
    }

    pub fn link(&self) -> Link {
        self.known.lock().state.catalog.link
    }

    pub fn status(&self) -> ReplicaStatus {
        let known = self.known.lock();
        let catalog = &known.state.catalog;
        ReplicaStatus {
            is_writer: known.is_writer(),
            writer_url: catalog.writer_url.clone(),
            writer_epoch: catalog.link.writer_epoch,
            sequence: catalog.link.sequence,
            lag: self.clock.instant().saturating_duration_since(known.current_at),
        }
    }

    pub fn failure(&self) -> Option<Error> {
        self.known.lock().failure.clone()
    }

    pub fn note_current(&self) {
        self.known.lock().current_at = self.clock.instant();
    }

    pub fn snapshot(&self, store: &Store) -> Snapshot {
        let known = &mut *self.known.lock();
        let pin = known.pins.pin(known.state.catalog.flushed.sequence);
        store.snapshot_of(known.state.clone(), Some(pin))
    }

    pub fn has_reader_before_erasure(&self) -> bool {
        let known = self.known.lock();
        known.pins.oldest_own().is_some_and(|pinned| pinned < known.state.catalog.first_clean)
    }

    pub fn current_checkpoint(&self) -> u64 {
        self.known.lock().pins.current_checkpoint()
    }

    pub fn oldest_pinned(&self, current: u64) -> u64 {
        let known = self.known.lock();
        known.pins.oldest(self.clock.instant(), current, known.state.catalog.first_clean)
    }

    /// Stores the checkpoint of a state that ends before the place `cut`, and trims the log.
    pub fn checkpoint(&self, state: &State, flush: &Arc<Flush>, cut: u64) -> Result<()> {
        let mut catalog = state.catalog.clone();
        catalog.apply(catalog.link, None, &[Change::Flush(flush.clone())]);
        self.sharing.add_checkpoint(cut, &State { catalog, ..State::default() })?;
        self.sharing.trim(cut)?;
        self.known.lock().pins.add_checkpoint(self.clock.instant(), flush.through.sequence);
        Ok(())
    }

    pub fn catch_up(&self) -> Result<()> {
        let arrived = self.begun.load(Ordering::SeqCst);
        let turns = self.turns.lock();
        if turns.ended > arrived {
            return self.failure().map_or(Ok(()), Err);
        }
        self.turn(turns, |next| self.read_to_end(next, None).map(drop))
    }

    fn turn<T>(
        &self,
        mut turns: MutexGuard<'_, Turns>,
        work: impl FnOnce(&mut u64) -> Result<T>,
    ) -> Result<T> {
        let number = self.begun.fetch_add(1, Ordering::SeqCst) + 1;
        let started = self.clock.instant();
        let done = work(&mut turns.next).map_err(|error| error.at("the shared log"));
        let mut known = self.known.lock();
        known.failure = done.as_ref().err().cloned();
        if done.is_ok() {
            known.current_at = started;
        }
        drop(known);
        turns.ended = number;
        MutexGuard::unlock_fair(turns);
        done
    }

    /// Applies the log through its end, and says what has become of the entry `sought`.
    fn read_to_end(&self, next: &mut u64, sought: Option<Link>) -> Result<Fate> {
        let mut state = self.known.lock().state.clone();
        let mut place = *next;
        let mut fate = Fate::Unknown;
        loop {
            let Some(read) = self.sharing.log.read(place)? else {
                (place, state) = self.beyond_trim(place, &state)?;
                continue;
            };
            for record in &read.records {
                self.apply(record, &mut state, |link| {
                    if let Some(sought) = sought.filter(|it| it.sequence == link.sequence) {
                        fate = if sought == link { Fate::Counts } else { Fate::Lost };
                    }
                })?;
            }
            place = read.next;
            // A checkpoint has its flush ahead of that flush's entry, so readers wait for the end.
            if read.is_at_end {
                *next = place;
                self.show(state);
                return Ok(fate);
            }
        }
    }

    fn show(&self, state: State) {
        let earlier = std::mem::replace(&mut self.known.lock().state, state);
        // Freeing a memtable takes a while, and readers must not wait for that.
        drop(earlier);
    }

    fn beyond_trim(&self, place: u64, state: &State) -> Result<(u64, State)> {
        let newest = self.sharing.newest_checkpoint()?;
        if newest.0 > place {
            return Ok(newest);
        }
        let message = format!(
            "the entries after version {}, from offset {place} on, have been deleted from {}, as by its retention. Restore a backup",
            state.catalog.version,
            self.sharing.log.name()
        );
        Err(Error::new(ErrorKind::Corrupt, message))
    }

    /// Applies the entries of a record if they count. What no Reprise has written is passed over.
    fn apply(
        &self,
        record: &[u8],
        state: &mut State,
        mut on_entry: impl FnMut(Link),
    ) -> Result<()> {
        let Some((id, bytes)) = record.strip_prefix(MAGIC).and_then(<[u8]>::split_first_chunk)
        else {
            return Ok(());
        };
        let name = || self.sharing.log.name();
        if u64::from_le_bytes(*id) != self.id {
            return Err(Error::invalid(format!("{} has the entries of another store", name())));
        }
        let damaged = |cause: String| {
            Error::new(ErrorKind::Corrupt, format!("a record of {} is damaged: {cause}", name()))
        };
        let mut rest = bytes.len();
        for frame in frames(bytes) {
            let logged = frame.decode().map_err(|cause| damaged(cause.to_string()))?;
            if !logged.follows(&state.catalog.link) {
                return Ok(());
            }
            on_entry(logged.link);
            state.apply_read(logged);
            rest -= frame.size();
        }
        if rest != 0 {
            return Err(damaged("its checksum is wrong".to_owned()));
        }
        Ok(())
    }

    /// Appends frames that follow the known state, and lead to `after`.
    fn write(&self, next: &mut u64, frames: &[u8], after: &State) -> Result<Fate> {
        let record = [MAGIC, &self.id.to_le_bytes(), frames].concat();
        let Some(end) = self.sharing.log.append(*next, &record)? else {
            return self.read_to_end(next, Some(after.catalog.link));
        };
        *next = end;
        self.show(after.clone());
        Ok(Fate::Counts)
    }

    /// `nonce` tells the entry from that of any other try.
    pub fn take_over(&self, url: &str, nonce: u64, sequence: u64) -> Result<bool> {
        self.resign();
        self.turn(self.turns.lock(), |next| {
            self.sharing.log.check(*next)?;
            self.read_to_end(next, None)?;
            let mut state = self.known.lock().state.clone();
            let last = state.catalog.link;
            let mut frames = Vec::new();
            if last.sequence != sequence {
                return Ok(false);
            }
            let changes = vec![Change::TakeOver { url: url.to_owned(), nonce }];
            let entry = Entry { changes, ..Entry::default() };
            state.apply(entry.encode(last, last.writer_epoch + 1, None, &mut frames)?);
            let counts = self.write(next, &frames, &state)? == Fate::Counts;
            let mut known = self.known.lock();
            known.term = counts.then_some(last.writer_epoch + 1);
            known.pins.start_term();
            Ok(known.is_writer())
        })
    }

    pub fn resign(&self) {
        self.known.lock().term = None;
    }
}

/// The shared log as its writer uses it.
pub struct Term(pub Arc<Shared>);

impl Log for Term {
    fn acquire(&mut self, _: &Store, last: Option<Link>) -> Result<Option<Resumed>> {
        let known = self.0.replica.known.lock();
        known.require_writer()?;
        let link = known.state.catalog.link;
        let resumed = || Resumed { state: known.state.clone(), writer_epoch: link.writer_epoch };
        Ok((last != Some(link)).then(resumed))
    }

    fn append(&mut self, _: &Store, frames: &[u8], after: &State) -> Result<()> {
        let replica = &self.0.replica;
        let turns = replica.turns.lock();
        // Only a takeover can have come since the writer's own last entry.
        replica.known.lock().require_writer()?;
        let fate = replica.turn(turns, |next| replica.write(next, frames, after));
        if !matches!(fate, Ok(Fate::Counts)) {
            // The entry may still turn up, and a new epoch settles whether it counts.
            replica.resign();
        }
        let replaced = Error::unavailable("another server has become the writer");
        match fate.map_err(Error::with_unknown_outcome)? {
            Fate::Counts => Ok(()),
            Fate::Lost => Err(replaced),
            Fate::Unknown => Err(replaced.with_unknown_outcome()),
        }
    }

    fn confirm(&mut self) -> Result<()> {
        self.0.replica.catch_up()?;
        self.0.replica.known.lock().require_writer()
    }

    fn cut(&mut self) -> Result<u64> {
        let turns = self.0.replica.turns.lock();
        self.0.replica.known.lock().require_writer()?;
        Ok(turns.next)
    }
}
