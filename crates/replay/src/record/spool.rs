//! The spool is the files in which recorded calls wait for the store, so that they outlive their
//! recorder.
//!
//! Each recorder has a folder of its own in the queue's, with a lock and numbered files of events.
//! A folder whose lock is free was left by a recorder that has ended, and the next one takes it over.

use std::collections::VecDeque;
use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use prost::Message;
use reprise_model::proto::ReplayEvent;
use reprise_model::{Event, limits};

const LOCK: &str = "lock";
const EXTENSION: &str = "calls";
/// A new file is begun at this size, since each is read whole.
const FILE_BYTES: u64 = 4 << 20;

pub struct Spool {
    own: PathBuf,
    /// Holds its own folder and those that it has taken over, with their locks.
    folders: Vec<(PathBuf, File)>,
    /// The oldest file comes first. Only the last may still be open.
    files: VecDeque<Segment>,
    open: Option<File>,
    bytes: u64,
    next_number: u64,
}

#[derive(Clone)]
pub struct Segment {
    path: PathBuf,
    bytes: u64,
    /// The count is 0 for the file of an earlier recorder, where it is not known.
    calls: u64,
}

fn sorted_entries(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let entries = fs::read_dir(folder)?.map(|entry| Ok(entry?.path()));
    let mut paths = entries.collect::<io::Result<Vec<_>>>()?;
    paths.sort();
    Ok(paths)
}

/// Says whether a recorder made this folder. The user may have other things in the queue's folder.
fn is_a_recorders(folder: &Path) -> bool {
    let name = folder.file_name().and_then(|name| name.to_str());
    name.is_some_and(|name| name.parse::<uuid::fmt::Hyphenated>().is_ok())
}

impl Spool {
    pub fn open(queue: &Path) -> io::Result<Self> {
        let own = queue.join(uuid::Uuid::now_v7().to_string());
        DirBuilder::new().recursive(true).mode(0o700).create(&own)?;
        // Under its final name the lock is held from the start, so that nobody takes the folder over.
        let lock = File::create(own.join("new"))?;
        lock.lock()?;
        fs::rename(own.join("new"), own.join(LOCK))?;
        let mut folders = vec![(own.clone(), lock)];
        let mut files = VecDeque::new();
        for folder in sorted_entries(queue)?.into_iter().filter(|it| is_a_recorders(it)) {
            let lock = File::open(folder.join(LOCK)).ok().filter(|lock| lock.try_lock().is_ok());
            let Some(lock) = lock else { continue };
            for path in sorted_entries(&folder).unwrap_or_default() {
                if path.extension().is_some_and(|extension| extension == EXTENSION) {
                    files.push_back(Segment { bytes: path.metadata()?.len(), path, calls: 0 });
                }
            }
            folders.push((folder, lock));
        }
        let bytes = files.iter().map(|file| file.bytes).sum();
        Ok(Self { own, folders, files, open: None, bytes, next_number: 0 })
    }

    /// Appends an event, which then survives the process. It is not synced, since no call may wait
    /// for the disk.
    pub fn push(&mut self, event: Event) -> io::Result<()> {
        let bytes = ReplayEvent::from(event).encode_length_delimited_to_vec();
        if self.bytes + bytes.len() as u64 > limits::QUEUED_CALL_BYTES {
            return Err(io::ErrorKind::QuotaExceeded.into());
        }
        let has_room = self.files.back().is_some_and(|last| last.bytes < FILE_BYTES);
        let mut file = match self.open.take().filter(|_| has_room) {
            Some(file) => file,
            None => self.create_file()?,
        };
        // After a failure the file stays closed, so that a torn event can only be its last.
        file.write_all(&bytes)?;
        self.open = Some(file);
        self.bytes += bytes.len() as u64;
        if let Some(last) = self.files.back_mut() {
            last.bytes += bytes.len() as u64;
            last.calls += 1;
        }
        Ok(())
    }

    fn create_file(&mut self) -> io::Result<File> {
        self.next_number += 1;
        let path = self.own.join(format!("{:012}.{EXTENSION}", self.next_number));
        let file = File::create(&path)?;
        self.files.push_back(Segment { path, bytes: 0, calls: 0 });
        Ok(file)
    }

    /// Closes the open file, and gives all that wait.
    pub fn waiting(&mut self) -> Vec<Segment> {
        self.open = None;
        self.files.iter().cloned().collect()
    }

    pub fn calls(&self) -> u64 {
        self.files.iter().map(|file| file.calls).sum()
    }

    /// Forgets the oldest file, whose calls the store has now.
    pub fn pop(&mut self) {
        if let Some(segment) = self.files.pop_front() {
            self.bytes -= segment.bytes;
            // If it stays, the next recorder sends it again, and the store drops the duplicates.
            let _ = fs::remove_file(segment.path);
        }
    }

    /// Removes its folders, unless calls are left in them.
    pub fn tidy(&mut self) {
        if !self.files.is_empty() {
            return;
        }
        for (folder, _lock) in &self.folders {
            let _ = fs::remove_file(folder.join(LOCK)).and_then(|()| fs::remove_dir(folder));
        }
    }
}

impl Segment {
    /// Reads the file's events. One that a kill has torn is left out, and its caller never had the
    /// whole answer.
    pub fn read(&self) -> io::Result<Vec<Event>> {
        let bytes = fs::read(&self.path)?;
        let mut events = Vec::new();
        let mut rest = &bytes[..];
        while let Ok(event) = ReplayEvent::decode_length_delimited(&mut rest) {
            events.push(event.try_into().map_err(io::Error::other)?);
        }
        Ok(events)
    }

    pub fn calls(&self) -> u64 {
        self.calls
    }
}
