//! Follows the log in a store's folder, so that each snapshot reads only the entries since the
//! last.
//!
//! A process starts from the checkpoint that the mark names, and applies the entries after it. It
//! keeps the resulting state, and reads on whenever the mark has moved.

use std::sync::Weak;

use reprise_model::Result;

use crate::disk::Access;
use crate::folder::{Folder, Handle};
use crate::log::entry::frames;
use crate::log::local::{read_from, segment_name};
use crate::log::mark::{AnyMark, Mark};
use crate::state::State;
use crate::{checkpoint, format1};

/// What the last snapshot read, so that the next reads only the entries since.
pub(crate) struct Tail {
    pub state: State,
    mark: AnyMark,
    /// The cursor is unknown after this process's own commits, until the mark shows where they end.
    cursor: Option<Cursor>,
    /// The checkpoint that snapshots pin, for as long as there are any.
    pub pin: (u64, Weak<Handle>),
}

impl Tail {
    /// Takes over the state after this process's own commits, so that no reader decodes them.
    pub fn replace(&mut self, state: State, mark: AnyMark) -> State {
        self.mark = mark;
        self.cursor = None;
        std::mem::replace(&mut self.state, state)
    }

    pub fn load(folder: &Folder, mark: AnyMark) -> Result<Self> {
        let (state, cursor) = match mark {
            AnyMark::Format1(old) => (format1::load(folder, old, false)?, None),
            AnyMark::Current(mark) => {
                let mut state = checkpoint::load(folder, mark.checkpoint)?;
                let mut cursor = Cursor { segment: mark.checkpoint + 1, offset: 0 };
                cursor.read(folder, &mut state, &mark)?;
                cursor.read_beyond(folder, &mut state)?;
                (state, Some(cursor))
            }
        };
        Ok(Self { state, mark, cursor, pin: (0, Weak::new()) })
    }

    /// Reads on to `mark`, or starts anew if the log no longer has the entries between.
    pub fn advance(mut self, folder: &Folder, mark: AnyMark) -> Result<Self> {
        let sequence = self.state.catalog.link.sequence;
        match (self.mark, mark) {
            _ if self.mark == mark => return Ok(self),
            (AnyMark::Current(old), AnyMark::Current(new))
                if old.sequence <= new.sequence && new.checkpoint <= old.sequence =>
            {
                let at_mark = Cursor { segment: old.segment, offset: old.length };
                let mut cursor = self.cursor.unwrap_or(at_mark);
                if sequence == new.checkpoint {
                    cursor = Cursor { segment: sequence + 1, offset: 0 };
                }
                if sequence < new.sequence {
                    cursor.read(folder, &mut self.state, &new)?;
                }
                self.cursor = Some(cursor);
            }
            _ => return Self::load(folder, mark),
        }
        Ok(Self { mark, ..self })
    }
}

/// The place in the log up to which a process has read.
#[derive(Clone, Copy)]
struct Cursor {
    segment: u64,
    offset: u64,
}

impl Cursor {
    /// Applies the entries from here through the mark.
    fn read(&mut self, folder: &Folder, state: &mut State, mark: &Mark) -> Result<()> {
        loop {
            let segment = folder.open(&segment_name(self.segment), Access::Read)?;
            let size = segment.size()?;
            let is_last = self.segment == mark.segment;
            if is_last && size < mark.length {
                return Err(segment.damaged(format!(
                    "it ends at offset {size}, but commits were acknowledged up to offset {}",
                    mark.length
                )));
            }
            let end = if is_last { mark.length } else { size };
            let bytes = segment.read_at(self.offset, end.saturating_sub(self.offset))?;
            self.apply(&segment, &bytes, state)?;
            let next = state.catalog.link.sequence + 1;
            if is_last && next > mark.sequence {
                return Ok(());
            }
            if is_last || next == self.segment || folder.find(&segment_name(next))?.is_none() {
                let cause = format!("the commit at offset {} fails its checksum", self.offset);
                return Err(segment.damaged(cause));
            }
            *self = Self { segment: next, offset: 0 };
        }
    }

    /// Also applies the whole frames beyond the mark. Only a power cut leaves an acknowledged commit
    /// there, so a process looks for them once, when it starts.
    fn read_beyond(&mut self, folder: &Folder, state: &mut State) -> Result<()> {
        let segment = folder.open(&segment_name(self.segment), Access::Read)?;
        let Ok(bytes) = read_from(&segment, self.offset) else {
            // A writer is trimming the segment, and has moved the mark past what it keeps.
            return Ok(());
        };
        if frames(&bytes).next().is_some() {
            segment.sync_as_reader()?;
            self.apply(&segment, &bytes, state)?;
        }
        Ok(())
    }

    fn apply(&mut self, segment: &Handle, bytes: &[u8], state: &mut State) -> Result<()> {
        for frame in frames(bytes) {
            let at_fault = |cause| segment.damaged(format!("at offset {}: {cause}", self.offset));
            let logged = frame.decode().map_err(at_fault)?;
            if !logged.follows(&state.catalog.link) {
                return Err(at_fault("the entry does not follow the one before it".into()));
            }
            state.apply_read(logged);
            self.offset += frame.size() as u64;
        }
        Ok(())
    }
}
