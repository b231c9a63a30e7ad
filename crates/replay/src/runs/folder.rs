//! A run's folder holds its definition, its status and its rows. Anyone may read them at any time,
//! but only the process that holds the folder's lock may write them. A run is under way exactly
//! while that lock is held.

use std::fs::{self, DirBuilder, File, OpenOptions, TryLockError};
use std::io::{self, BufRead, BufReader, BufWriter, Read, Write};
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use reprise_model::names::quote;
use reprise_model::{Error, ErrorKind, Result, Version};
use serde::{Deserialize, Serialize};

use super::{Command, Row, State, Status};
use crate::spec::Spec;

const DEFINITION: &str = "run.json";
const STATUS: &str = "status.json";
const ROWS: &str = "rows.jsonl";
const TOKENS: &str = "tokens.jsonl";
const COMMANDS: &str = "commands";
const LOCK: &str = "lock";
/// Taking the lock is tried this often, since a reader of the status also holds it for an instant.
const LOCK_TRIES: u32 = 20;
/// Reading the status is tried this often, since a read that overlaps a write can see half of each
/// status.
const READ_TRIES: u32 = 100;
const BLOCK_BYTES: u64 = 64 << 10;

/// The definition holds all that a run's plan depends on.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Definition {
    pub name: String,
    /// The spec is stored without its headers, which may be secrets.
    pub spec: Spec,
    pub header_names: Vec<String>,
    pub version: Version,
    /// The salt makes this run's fresh ids differ from another run's.
    pub salt: u64,
    /// This hash shows whether the key of the masks is still the same when the run is resumed.
    pub key_check: String,
    pub start_time: i64,
    /// A later erasure may change the plan, so the run cannot be resumed after one.
    #[serde(default)]
    pub last_erasure: Version,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub branch: Option<u64>,
}

pub struct RunFolder(pub(super) PathBuf);

/// Holds a run's folder with the lock that makes this process its only writer.
pub struct LockedRun {
    pub folder: RunFolder,
    _lock: File,
    commands: File,
    unread: String,
}

pub(super) fn in_file(path: &Path) -> impl Fn(io::Error) -> Error + '_ {
    move |error| Error::unavailable(format!("{}: {error}", path.display()))
}

/// A run holds what its target answered, so the machine's other users may not read it.
pub(super) fn create_private(folder: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)
}

fn private_file() -> OpenOptions {
    let mut options = File::options();
    options.write(true).create(true).mode(0o600);
    options
}

fn damaged(place: impl std::fmt::Display, error: &serde_json::Error) -> Error {
    Error::new(ErrorKind::Corrupt, format!("{place} is damaged, or of a newer release: {error}"))
}

/// Cuts off a line that a killed process left unfinished.
pub fn trim_to_last_line(file: &File) -> io::Result<()> {
    let mut end = file.metadata()?.len();
    while end > 0 {
        let mut block = vec![0; end.min(BLOCK_BYTES) as usize];
        end -= block.len() as u64;
        file.read_exact_at(&mut block, end)?;
        if let Some(last) = block.iter().rposition(|byte| *byte == b'\n') {
            return file.set_len(end + last as u64 + 1);
        }
    }
    file.set_len(0)
}

impl RunFolder {
    pub(super) fn exists(&self) -> bool {
        self.0.join(DEFINITION).exists()
    }

    pub(super) fn definition(&self) -> Result<Option<Definition>> {
        let path = self.0.join(DEFINITION);
        match fs::read(&path) {
            Err(_) if !self.exists() => Ok(None),
            bytes => serde_json::from_slice(&bytes.map_err(in_file(&path))?)
                .map_err(|error| damaged(path.display(), &error)),
        }
    }

    pub(super) fn is_locked(&self) -> bool {
        File::open(self.0.join(LOCK)).is_ok_and(|lock| lock.try_lock_shared().is_err())
    }

    pub fn status(&self, definition: &Definition) -> Status {
        // The lock goes first, so that a run that just ends is not taken for interrupted.
        let is_locked = self.is_locked();
        let read = |_| serde_json::from_slice(&fs::read(self.0.join(STATUS)).ok()?).ok();
        let saved = (0..READ_TRIES).find_map(read);
        let status = Status { name: Some(definition.name.clone()), ..saved.unwrap_or_default() };
        if is_locked || status.state == State::Finished {
            status
        } else {
            Status { state: State::Interrupted, seconds_left: None, ..status }
        }
    }

    pub fn rows(&self) -> Result<impl Iterator<Item = Result<Row>> + Send + use<>> {
        let path = self.0.join(ROWS);
        let mut input = BufReader::new(File::open(&path).map_err(in_file(&path))?);
        let mut line = Vec::new();
        let mut number = 0;
        Ok(std::iter::from_fn(move || {
            line.clear();
            number += 1;
            match input.read_until(b'\n', &mut line) {
                Err(error) => Some(Err(in_file(&path)(error))),
                // A line without its end is being written, or never was.
                Ok(_) => line.ends_with(b"\n").then(|| {
                    serde_json::from_slice(&line).map_err(|error| {
                        damaged(format!("{}, line {number}", path.display()), &error)
                    })
                }),
            }
        }))
    }

    fn open(&self, name: &str) -> io::Result<File> {
        private_file().read(true).append(true).open(self.0.join(name))
    }

    pub(super) fn send(&self, command: Command) -> Result<()> {
        self.open(COMMANDS)
            .and_then(|mut file| file.write_all(format!("{command}\n").as_bytes()))
            .map_err(in_file(&self.0))
    }

    pub fn lock(self, name: &str) -> Result<LockedRun> {
        let lock =
            create_private(&self.0).and_then(|()| self.open(LOCK)).map_err(in_file(&self.0))?;
        for _ in 0..LOCK_TRIES {
            match lock.try_lock() {
                Ok(()) => {
                    let commands = self
                        .open(COMMANDS)
                        .and_then(|file| file.set_len(0).map(|()| file))
                        .map_err(in_file(&self.0))?;
                    return Ok(LockedRun {
                        folder: self,
                        _lock: lock,
                        commands,
                        unread: String::new(),
                    });
                }
                Err(TryLockError::WouldBlock) => std::thread::sleep(Duration::from_millis(10)),
                Err(TryLockError::Error(error)) => return Err(in_file(&self.0)(error)),
            }
        }
        Err(Error::new(
            ErrorKind::Conflict,
            format!("the run {} is under way. `reprise run NAME stop` ends it", quote(name)),
        ))
    }
}

impl LockedRun {
    pub(super) fn define(&self, definition: &Definition) -> Result<()> {
        self.open_rows()?.set_len(0).map_err(in_file(&self.folder.0))?;
        self.redefine(definition)
    }

    pub(super) fn redefine(&self, definition: &Definition) -> Result<()> {
        self.replace(DEFINITION, |file| Ok(serde_json::to_writer(file, definition)?))
    }

    pub(super) fn retain_rows(&self, keeps: impl Fn(&Row) -> bool) -> Result<()> {
        let rows = self.folder.rows()?;
        self.replace(ROWS, |file| {
            for row in rows.filter(|row| row.as_ref().map_or(true, &keeps)) {
                serde_json::to_writer(&mut *file, &row.map_err(io::Error::other)?)?;
                writeln!(file)?;
            }
            Ok(())
        })
    }

    fn replace(
        &self,
        name: &str,
        fill: impl FnOnce(&mut BufWriter<File>) -> io::Result<()>,
    ) -> Result<()> {
        let folder = &self.folder.0;
        let write = || {
            let mut file = BufWriter::new(private_file().truncate(true).open(folder.join("new"))?);
            fill(&mut file)?;
            file.into_inner()?.sync_all()?;
            fs::rename(folder.join("new"), folder.join(name))?;
            File::open(folder)?.sync_all()
        };
        write().map_err(in_file(folder))
    }

    /// Overwrites the status in place. Replacing the file would make some file systems flush, which
    /// holds up the rows.
    pub fn save(&self, status: &Status) -> Result<()> {
        let path = self.folder.0.join(STATUS);
        let write = || {
            let mut file = private_file().truncate(false).open(&path)?;
            let mut bytes = serde_json::to_vec(status)?;
            bytes.resize(bytes.len().max(file.metadata()?.len() as usize), b' ');
            file.write_all(&bytes)?;
            if status.state == State::Finished { file.sync_all() } else { Ok(()) }
        };
        write().map_err(in_file(&path))
    }

    /// Saves the last status. A finished run also loses the tokens that its target issued, since
    /// only resuming needs them.
    pub fn end(&self, status: &Status) -> Result<()> {
        self.save(status)?;
        let path = self.folder.0.join(TOKENS);
        if status.state == State::Finished {
            fs::remove_file(&path).map_err(in_file(&path))
        } else {
            Ok(())
        }
    }

    pub fn open_rows(&self) -> Result<File> {
        self.open_lines(ROWS)
    }

    pub fn open_tokens(&self) -> Result<File> {
        self.open_lines(TOKENS)
    }

    /// Reads each placeholder with the value that the target issued for it, in the order of issue.
    pub fn tokens(&self) -> Result<Vec<(String, String)>> {
        let lines = serde_json::Deserializer::from_reader(BufReader::new(self.open_tokens()?));
        let tokens = lines.into_iter().collect::<Result<_, _>>();
        tokens.map_err(|error| damaged(self.folder.0.join(TOKENS).display(), &error))
    }

    fn open_lines(&self, name: &str) -> Result<File> {
        self.folder
            .open(name)
            .and_then(|file| trim_to_last_line(&file).map(|()| file))
            .map_err(in_file(&self.folder.0))
    }

    /// Returns the commands that have come since the last call.
    pub fn commands(&mut self) -> Vec<Command> {
        let _ = self.commands.read_to_string(&mut self.unread);
        let whole: String =
            self.unread.drain(..self.unread.rfind('\n').map_or(0, |end| end + 1)).collect();
        whole.lines().filter_map(|line| line.parse().ok()).collect()
    }

    pub fn remove(self) -> Result<()> {
        let folder = &self.folder.0;
        fs::remove_file(folder.join(DEFINITION))
            .and_then(|()| fs::remove_dir_all(folder))
            .map_err(in_file(folder))
    }
}
