//! Defines one entry of the log, and the frame in which it is stored.
//!
//! A frame is a checksum of what follows, a length, and the entry in Postcard's encoding. Each entry
//! names the checksum of the one before it, so no entry can follow another than the one that its
//! writer had seen.

use std::sync::Arc;

use reprise_model::batch::EventBatch;
use reprise_model::{Error, Result};
use serde::{Deserialize, Serialize};

use super::change::Change;
use super::link::Link;
use crate::archive::system::{Attempt, VersionInfo};
use crate::numbered::{Correction, NumberedBatch};

pub const FRAME_HEADER: usize = 8;

/// What a writer has decided, before it has a place in the log.
#[derive(Default)]
pub struct Entry {
    /// An entry that changes no answer has no commit, and leaves the version as it is.
    pub commit: Option<VersionInfo>,
    pub events: Option<Arc<NumberedBatch>>,
    pub attempts: Vec<Attempt>,
    pub changes: Vec<Change>,
}

/// An entry with its place.
pub struct Logged {
    pub link: Link,
    /// The checksum of the frame before it.
    pub previous: u32,
    /// The size of its frame.
    pub bytes: usize,
    pub entry: Entry,
}

/// The start of a frame's body. The order of these fields is part of the format. The events'
/// columns follow them.
#[derive(Serialize, Deserialize)]
struct Head<V, A, S, G, C> {
    sequence: u64,
    writer_epoch: u64,
    previous: u32,
    commit: Option<V>,
    changes: String,
    attempts: A,
    shard_sequences: S,
    sequenced: G,
    corrections: C,
}

type OwnedHead = Head<VersionInfo, Vec<Attempt>, Vec<i32>, Vec<i64>, Vec<Correction>>;

impl Entry {
    pub fn event_count(&self) -> usize {
        self.events.as_ref().map_or(0, |events| events.batch.len())
    }

    /// Returns whether the entry commits events that went straight to files.
    pub fn is_import(&self) -> bool {
        self.commit.as_ref().is_some_and(|commit| commit.events as usize > self.event_count())
    }

    /// Adds its frame to `frames`, as the entry after `last`. `columns` are its events' bytes, if
    /// they have been encoded already.
    pub fn encode(
        self,
        last: Link,
        writer_epoch: u64,
        columns: Option<&[u8]>,
        frames: &mut Vec<u8>,
    ) -> Result<Logged> {
        let events = self.events.as_deref();
        let head = Head {
            sequence: last.sequence + 1,
            writer_epoch,
            previous: last.checksum,
            commit: self.commit.as_ref(),
            changes: match self.changes.is_empty() {
                true => String::new(),
                false => serde_json::to_string(&self.changes).map_err(Error::bug)?,
            },
            attempts: &self.attempts,
            shard_sequences: events.map_or(&[][..], |events| &events.shard_sequences),
            sequenced: events.map_or(&[][..], |events| &events.sequenced),
            corrections: events.map_or(&[][..], |events| &events.corrections),
        };
        let mut body = postcard::to_allocvec(&head).map_err(Error::bug)?;
        if let (Some(events), None) = (events, columns) {
            body = events.batch.encode(body)?;
        }
        let columns = columns.unwrap_or_default();
        let length = u32::try_from(body.len() + columns.len()).map_err(Error::bug)?;
        let start = frames.len();
        for part in [&[0; 4], &length.to_le_bytes()[..], &body, columns] {
            frames.extend_from_slice(part);
        }
        let checksum = crc32fast::hash(&frames[start + 4..]);
        frames[start..start + 4].copy_from_slice(&checksum.to_le_bytes());
        let link = Link { sequence: head.sequence, writer_epoch, checksum };
        Ok(Logged { link, previous: last.checksum, bytes: frames.len() - start, entry: self })
    }
}

impl Logged {
    /// An entry counts only if it chains to the last one that counts, and its writer has not been replaced.
    pub fn follows(&self, last: &Link) -> bool {
        self.link.sequence == last.sequence + 1
            && self.previous == last.checksum
            && self.link.writer_epoch >= last.writer_epoch
    }
}

/// A frame whose checksum is right.
#[derive(Clone, Copy)]
pub struct Frame<'a> {
    checksum: u32,
    pub body: &'a [u8],
}

/// Returns the whole frames at the start of `bytes`.
pub fn frames(mut bytes: &[u8]) -> impl Iterator<Item = Frame<'_>> {
    std::iter::from_fn(move || {
        let (checksum, rest) = bytes.split_first_chunk::<4>()?;
        let checksum = u32::from_le_bytes(*checksum);
        let length = u32::from_le_bytes(*rest.first_chunk::<4>()?) as usize;
        let (covered, later) = rest.split_at_checked(4 + length)?;
        (crc32fast::hash(covered) == checksum).then(|| {
            bytes = later;
            Frame { checksum, body: &covered[4..] }
        })
    })
}

impl Frame<'_> {
    pub fn size(self) -> usize {
        FRAME_HEADER + self.body.len()
    }

    pub fn sequence(self) -> Option<u64> {
        postcard::from_bytes(self.body).ok()
    }

    pub fn decode(self) -> Result<Logged, Box<dyn std::error::Error>> {
        let (head, columns): (OwnedHead, _) =
            postcard::take_from_bytes(self.body).map_err(|error| error.to_string())?;
        let events = match head.commit.as_ref().filter(|_| !columns.is_empty()) {
            None => None,
            Some(commit) => {
                let batch = EventBatch::decode(columns)?;
                let rows = batch.len();
                let fits = commit.events == rows as i64
                    && head.shard_sequences.len() == rows
                    && commit.last_position.0 >= commit.events;
                if !fits {
                    return Err("its events are not those that it counts".into());
                }
                let after = commit.last_position.0 - commit.events;
                Some(Arc::new(NumberedBatch {
                    batch,
                    version: commit.version,
                    record_time: commit.record_time,
                    positions: (0..commit.events).map(|row| after + row + 1).collect(),
                    shard_sequences: head.shard_sequences,
                    sequenced: head.sequenced,
                    corrections: head.corrections,
                }))
            }
        };
        let changes = match head.changes.is_empty() {
            true => Vec::new(),
            false => serde_json::from_str(&head.changes)?,
        };
        let sequence = head.sequence;
        let writer_epoch = head.writer_epoch;
        Ok(Logged {
            link: Link { sequence, writer_epoch, checksum: self.checksum },
            previous: head.previous,
            bytes: self.size(),
            entry: Entry { commit: head.commit, events, attempts: head.attempts, changes },
        })
    }
}
