//! Appends to the log in the store's folder, and recovers it after a crash.
//!
//! [`crate::log::local`] describes the files, and has the table of what recovery keeps.

use std::sync::Arc;

use reprise_model::clock::Clock;
use reprise_model::{Error, RecordTime, Result};

use super::log::{Log, Resumed};
use crate::Store;
use crate::disk::Access;
use crate::folder::{Folder, Handle};
use crate::log::entry::{FRAME_HEADER, frames};
use crate::log::link::Link;
use crate::log::local::{FOLDER, LOCK_FILE, read_from, segment_name};
use crate::log::mark::{self, AnyMark, Mark};
use crate::state::State;

/// A sync takes twice as long if the file has grown. So small writes go into zeros that are laid ahead.
const ZEROS_AHEAD: usize = 256 << 10;

const SMALL_WRITE: usize = ZEROS_AHEAD / 8;

/// A process that commits only a few times gains nothing by zeros.
const WRITES_BEFORE_ZEROS: u32 = 4;

const MARK_SYNC_MICROS: u64 = 1_000_000;

pub struct LocalLog {
    folder: Folder,
    clock: Arc<dyn Clock>,
    lock: Option<Handle>,
    open: Option<OpenSegment>,
    /// When the mark was first written since its last sync.
    unsynced_since: Option<RecordTime>,
    writes: u32,
}

struct OpenSegment {
    segment: Handle,
    mark_file: Handle,
    mark: Mark,
    /// The segment's size, with the zeros after the mark.
    size: u64,
}

impl OpenSegment {
    fn open(folder: &Folder, mark: Mark) -> Result<Self> {
        let segment = folder.open(&segment_name(mark.segment), Access::Write)?;
        let mark_file = folder.open(mark::NAME, Access::Write)?;
        Ok(Self { segment, mark_file, mark, size: mark.length })
    }

    /// Returns whether no other writer has been here, not even one that died before it moved the
    /// mark.
    fn is_current(&self, mark: Mark) -> Result<bool> {
        let next_header = (self.size - self.mark.length).min(FRAME_HEADER as u64);
        Ok(mark == self.mark
            && self.segment.size()? == self.size
            && self.segment.read_at(mark.length, next_header)?.iter().all(|byte| *byte == 0))
    }

    fn write_mark(&self) -> Result<()> {
        self.mark_file.write_at(0, &self.mark.encode())
    }
}

impl LocalLog {
    /// `lock` is the store's, if the caller has it already.
    pub fn new(folder: Folder, clock: Arc<dyn Clock>, lock: Option<Handle>) -> Self {
        Self { folder, clock, lock, open: None, unsynced_since: None, writes: 0 }
    }

    fn open(&mut self) -> Result<&mut OpenSegment> {
        assert!(self.lock.is_some(), "the log is written without its lock");
        self.open.as_mut().ok_or_else(|| Error::bug("the log is not open"))
    }

    /// Settles what lies beyond the mark.
    fn recover(&mut self, mut mark: Mark) -> Result<()> {
        // Nothing may be built on names that a dead writer left unsynced.
        self.folder.sync_folder("")?;
        self.folder.sync_folder(FOLDER)?;
        let found = self.folder.open(&segment_name(mark.segment), Access::Read)?;
        if found.size()? < mark.length {
            return Err(found.damaged("it ends before the commits that were acknowledged"));
        }
        let start = mark.length;
        let bytes = read_from(&found, mark.length)?;
        for frame in frames(&bytes) {
            if frame.sequence() != Some(mark.sequence + 1) {
                break;
            }
            mark.sequence += 1;
            mark.length += frame.size() as u64;
        }
        let open = OpenSegment::open(&self.folder, mark)?;
        if mark.length > start {
            // After a failed sync, bytes that read back well may not be on the disk. Writing them
            // again puts them there.
            open.segment.write_at(start, &bytes[..(mark.length - start) as usize])?;
            open.segment.sync()?;
        }
        // The mark that was read may name a segment or a checkpoint that no durable one does.
        open.write_mark()?;
        open.mark_file.sync()?;
        if mark.length < start + bytes.len() as u64 {
            open.segment.truncate(mark.length)?;
            open.segment.sync()?;
        }
        self.open = Some(open);
        Ok(())
    }

    fn sync_mark(&mut self) -> Result<()> {
        self.unsynced_since = None;
        self.open.as_ref().map_or(Ok(()), |open| open.mark_file.sync())
    }

    /// Takes the store's lock, recovers from any crash, and returns the number of the last entry.
    fn lock(&mut self, on_wait: &dyn Fn()) -> Result<u64> {
        if self.lock.is_none() {
            self.lock = Some(self.folder.lock(LOCK_FILE, on_wait)?);
        }
        let mark = match AnyMark::read(&self.folder)? {
            AnyMark::Current(mark) => mark,
            AnyMark::Format1(old) => crate::format1::migrate(&self.folder, old)?,
        };
        if !self.open.as_ref().map_or(Ok(false), |open| open.is_current(mark))? {
            self.recover(mark)?;
        }
        Ok(self.open()?.mark.sequence)
    }

    fn write(&mut self, frames: &[u8], sequence: u64) -> Result<()> {
        self.writes = self.writes.saturating_add(1);
        let wants_zeros = frames.len() <= SMALL_WRITE && self.writes > WRITES_BEFORE_ZEROS;
        let open = self.open()?;
        let end = open.mark.length + frames.len() as u64;
        open.segment.write_at(open.mark.length, frames)?;
        if end >= open.size {
            let zeros = vec![0; if wants_zeros { ZEROS_AHEAD } else { 0 }];
            if wants_zeros {
                open.segment.write_at(end, &zeros)?;
            }
            open.size = end + zeros.len() as u64;
        }
        open.segment.sync()?;
        open.mark.length = end;
        open.mark.sequence = sequence;
        Ok(())
    }

    /// Shows what has been written to other processes, and to the readers of this one.
    fn publish(&mut self, store: &Store, state: &State) -> Result<()> {
        // A reader that saw the mark before the state would decode these entries again.
        let mut tail = store.tail.lock();
        self.open()?.write_mark()?;
        let now = self.clock.now();
        let since = *self.unsynced_since.get_or_insert(now);
        if now.micros().abs_diff(since.micros()) >= MARK_SYNC_MICROS {
            self.sync_mark()?;
        }
        let mark = AnyMark::Current(self.open()?.mark);
        let earlier = tail.as_mut().map(|tail| tail.replace(state.clone(), mark));
        drop(tail);
        drop(earlier);
        Ok(())
    }
}

impl Log for LocalLog {
    fn acquire(&mut self, store: &Store, last: Option<Link>) -> Result<Option<Resumed>> {
        let sequence = self.lock(&*store.on_wait)?;
        if last.is_some_and(|last| last.sequence == sequence) {
            return Ok(None);
        }
        // Another process may have moved the store to a shared log while this one waited.
        store.check_takes_writes()?;
        let state = store.main_snapshot()?.state;
        if state.catalog.link.sequence != sequence {
            return Err(self.folder.damaged(FOLDER, "it has lost commits that were read from it"));
        }
        Ok(Some(Resumed { writer_epoch: state.catalog.link.writer_epoch + 1, state }))
    }

    fn append(&mut self, store: &Store, frames: &[u8], after: &State) -> Result<()> {
        // Recovery keeps every whole frame, also one whose sync has failed.
        let written = self.write(frames, after.catalog.link.sequence);
        written.and_then(|()| self.publish(store, after)).map_err(Error::with_unknown_outcome)
    }

    fn cut(&mut self) -> Result<u64> {
        let mark = self.open()?.mark;
        if mark.length == 0 {
            return Ok(mark.segment);
        }
        let mark = Mark { segment: mark.sequence + 1, length: 0, ..mark };
        self.folder.write(&segment_name(mark.segment), &[])?;
        self.folder.sync_folder(FOLDER)?;
        self.open = Some(OpenSegment::open(&self.folder, mark)?);
        // Recovery looks beyond the mark only in the mark's own segment.
        self.open()?.write_mark()?;
        self.sync_mark()?;
        Ok(mark.segment)
    }

    fn raise_trim_boundary(&mut self, checkpoint: u64) -> Result<()> {
        let open = self.open()?;
        assert!(
            open.mark.checkpoint <= checkpoint && checkpoint < open.mark.segment,
            "checkpoint {checkpoint} does not lie at a cut of {:?}",
            open.mark
        );
        open.mark.checkpoint = checkpoint;
        open.write_mark()?;
        self.sync_mark()
    }

    fn sync_deferred(&mut self) -> Result<()> {
        if self.unsynced_since.is_some() { self.sync_mark() } else { Ok(()) }
    }

    fn release(&mut self) {
        self.lock = None;
    }
}

impl Drop for LocalLog {
    fn drop(&mut self) {
        // If this fails, the next process finds the commits beyond the mark.
        let _ = self.sync_deferred();
    }
}
