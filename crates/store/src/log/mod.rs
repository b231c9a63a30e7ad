//! The log's newest part: a segment of checksummed frames, one for each commit.
//!
//! A commit is acknowledged after two syncs: the segment's, then the mark's. Hence recovery has
//! few cases:
//!
//! | Found | Means | So |
//! |---|---|---|
//! | a bad or missing frame before the mark | acknowledged data is damaged | an error |
//! | a whole frame after the mark | never acknowledged, but perhaps read | keep it |
//! | anything else after the mark | a torn write, or zeros | trim it |

pub mod commit;
pub mod mark;

use reprise_model::{Error, Result, Version};

use self::commit::Commit;
use self::mark::Mark;
use crate::disk::Access;
use crate::folder::{Folder, Handle};

pub const FOLDER: &str = "log";
const FRAME_HEADER: usize = 8;
/// A sync takes twice as long if the file has grown. So small writes go into zeros that are laid ahead.
const ZEROS_AHEAD: usize = 256 << 10;
const SMALL_WRITE: usize = ZEROS_AHEAD / 8;
/// A process that commits only a few times gains nothing by zeros.
const WRITES_BEFORE_ZEROS: u32 = 4;

pub fn segment_name(generation: u64) -> String {
    format!("{FOLDER}/{generation:010}.log")
}

pub fn checkpoint_name(generation: u64) -> String {
    format!("{FOLDER}/{generation:010}.checkpoint")
}

/// The generations that have a checkpoint.
pub fn generations(folder: &Folder) -> Result<Vec<u64>> {
    Ok(folder
        .list(FOLDER)?
        .iter()
        .filter_map(|name| name.strip_suffix(".checkpoint")?.parse().ok())
        .collect())
}

/// The caller holds the checkpoint's lock. Readers count on the segment going first.
pub fn remove_generation(folder: &Folder, generation: u64) -> Result<()> {
    folder.remove(&segment_name(generation))?;
    folder.remove(&checkpoint_name(generation))
}

/// A power cut may undo the removal of a segment, and keep that of its checkpoint.
pub fn remove_stray_segments(folder: &Folder) -> Result<()> {
    let (names, known) = (folder.list(FOLDER)?, generations(folder)?);
    let segments = names.iter().filter_map(|name| name.strip_suffix(".log")?.parse().ok());
    segments
        .filter(|generation| !known.contains(generation))
        .try_for_each(|generation| folder.remove(&segment_name(generation)))
}

/// Reads every commit of a segment that is no longer written to.
pub fn read_all(folder: &Folder, generation: u64, version: Version) -> Result<Vec<Commit>> {
    let Some(segment) = folder.find(&segment_name(generation))? else { return Ok(Vec::new()) };
    Ok(parse(&segment, &segment.read_all()?, 0, version)?.0)
}

/// Reads the commits after `version`, which lie in the segment from `start` up to the mark.
pub fn read(segment: &Handle, start: u64, version: Version, mark: &Mark) -> Result<Vec<Commit>> {
    let size = segment.size()?;
    if size < mark.length {
        return Err(segment.damaged(format!(
            "it ends at offset {size}, but commits were acknowledged up to offset {}",
            mark.length
        )));
    }
    let bytes = segment.read_at(start, mark.length - start)?;
    let (commits, whole) = parse(segment, &bytes, start, version)?;
    let last = commits.last().map_or(version, |commit| commit.info.version);
    if whole < bytes.len() || last != mark.version {
        return Err(segment
            .damaged(format!("the commit at offset {} fails its checksum", start + whole as u64)));
    }
    Ok(commits)
}

fn parse(
    segment: &Handle,
    bytes: &[u8],
    start: u64,
    version: Version,
) -> Result<(Vec<Commit>, usize)> {
    commits_in(bytes, start, version).map_err(|cause| segment.damaged(cause))
}

/// Returns the whole commits that follow `version`, and how many bytes they take.
pub fn commits_in(
    bytes: &[u8],
    start: u64,
    version: Version,
) -> Result<(Vec<Commit>, usize), String> {
    let (mut commits, mut offset) = (Vec::new(), 0);
    while let Some(body) = frame_body(&bytes[offset..]) {
        let commit = Commit::decode(body)
            .map_err(|cause| format!("at offset {}: {cause}", start + offset as u64))?;
        if commit.info.version.0 != version.0 + commits.len() as i64 + 1 {
            break;
        }
        commits.push(commit);
        offset += FRAME_HEADER + body.len();
    }
    Ok((commits, offset))
}

fn frame_body(bytes: &[u8]) -> Option<&[u8]> {
    let (checksum, rest) = bytes.split_first_chunk::<4>()?;
    let length = u32::from_le_bytes(*rest.first_chunk::<4>()?) as usize;
    let covered = rest.get(..4 + length)?;
    (crc32fast::hash(covered) == u32::from_le_bytes(*checksum)).then_some(&covered[4..])
}

/// The writing end. Whoever has one holds the store's lock.
pub struct Appender {
    segment: Handle,
    mark_file: Handle,
    mark: Mark,
    /// The segment's, with the zeros after the mark.
    size: u64,
    writes: u32,
}

impl Appender {
    /// Settles what lies beyond the mark.
    pub fn recover(folder: &Folder) -> Result<Self> {
        let mark = Mark::read(folder)?;
        let found = folder.open(&segment_name(mark.generation), Access::Read)?;
        let beyond = found
            .read_at(mark.length.min(found.size()?), found.size()?.saturating_sub(mark.length))?;
        let (commits, whole) = parse(&found, &beyond, mark.length, mark.version)?;
        let mut appender = Self::open(folder, mark)?;
        if !beyond.is_empty() {
            appender.segment.truncate(mark.length + whole as u64)?;
        }
        // After a failed sync, bytes that read back well may not be on the disk. Writing them again puts them there.
        appender.write(
            &beyond[..whole],
            commits.last().map_or(mark.version, |commit| commit.info.version),
        )?;
        Ok(appender)
    }

    fn open(folder: &Folder, mark: Mark) -> Result<Self> {
        let segment = folder.open(&segment_name(mark.generation), Access::Write)?;
        Ok(Self {
            segment,
            mark_file: folder.open(mark::NAME, Access::Write)?,
            mark,
            size: mark.length,
            writes: 0,
        })
    }

    pub fn mark(&self) -> Mark {
        self.mark
    }

    /// Whether another writer has been here since this one last wrote.
    pub fn is_stale(&self, folder: &Folder) -> Result<bool> {
        let next_header = (self.size - self.mark.length).min(FRAME_HEADER as u64);
        Ok(Mark::read(folder)? != self.mark
            || self.segment.size()? != self.size
            || self.segment.read_at(self.mark.length, next_header)?.iter().any(|byte| *byte != 0))
    }

    /// Makes a group of commits durable and visible.
    pub fn append(&mut self, commits: &[Commit]) -> Result<()> {
        let Some(last) = commits.last() else { return Ok(()) };
        let events = commits.iter().flat_map(|commit| &commit.events);
        let mut frames = Vec::with_capacity(events.map(|(_, event)| event.size()).sum());
        for commit in commits {
            let start = frames.len();
            frames.extend([0; FRAME_HEADER]);
            commit.encode(&mut frames)?;
            let frame = &mut frames[start..];
            let length = u32::try_from(frame.len() - FRAME_HEADER).map_err(Error::bug)?;
            frame[4..FRAME_HEADER].copy_from_slice(&length.to_le_bytes());
            let checksum = crc32fast::hash(&frame[4..]);
            frame[..4].copy_from_slice(&checksum.to_le_bytes());
        }
        // Recovery keeps every whole frame, also one whose sync has failed.
        self.write(&frames, last.info.version).map_err(Error::with_unknown_outcome)
    }

    fn write(&mut self, frames: &[u8], version: Version) -> Result<()> {
        let end = self.mark.length + frames.len() as u64;
        self.segment.write_at(self.mark.length, frames)?;
        (self.size, self.writes) = (self.size.max(end), self.writes.saturating_add(1));
        if end == self.size && frames.len() <= SMALL_WRITE && self.writes > WRITES_BEFORE_ZEROS {
            self.segment.write_at(end, &vec![0; ZEROS_AHEAD])?;
            self.size += ZEROS_AHEAD as u64;
        }
        self.segment.sync()?;
        self.mark = Mark { length: end, version, ..self.mark };
        self.mark.publish(&self.mark_file)
    }

    /// Starts a generation with a checkpoint that holds this segment up to `archived` bytes. The
    /// commits after that are copied to its segment.
    pub fn roll(
        &mut self,
        folder: &Folder,
        checkpoint: &[u8],
        archived: u64,
        newest: Version,
    ) -> Result<()> {
        let later = self.segment.read_at(archived, self.mark.length - archived)?;
        let generation = self.mark.generation + 1;
        let mark = Mark { generation, length: later.len() as u64, version: newest };
        start_generation(folder, generation, checkpoint, &later)?;
        *self = Self::open(folder, mark)?;
        mark.publish(&self.mark_file)
    }
}

pub fn start_generation(
    folder: &Folder,
    generation: u64,
    checkpoint: &[u8],
    frames: &[u8],
) -> Result<()> {
    folder.write(&checkpoint_name(generation), checkpoint)?;
    folder.write(&segment_name(generation), frames)?;
    folder.sync_folder(FOLDER)
}
