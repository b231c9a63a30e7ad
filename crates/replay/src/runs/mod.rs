//! A run is the record of what a replay did. Each has a folder under the store's `runs` folder,
//! outside the log, so a replay commits nothing. `docs/format.md` lists the files.

mod condition;
mod control;
mod erase;
mod folder;
mod journal;
mod row;
mod status;
mod table;

use std::fs;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use reprise_model::names::{alternatives, quote};
use reprise_model::{Error, ErrorKind, Result, limits};

pub use self::condition::Condition;
pub use self::control::Command;
use self::folder::in_file;
pub use self::folder::{Definition, LockedRun, RunFolder, trim_to_last_line};
pub use self::journal::Journal;
pub use self::row::{Outcome, Recorded, Row, Subject};
pub use self::status::{State, Status};

/// `diff` takes this name to mean the recording, so no run may have it.
pub const RECORDING: &str = "recording";
const LONGEST_STOP: Duration = Duration::from_secs(60);

#[derive(Clone, Debug)]
pub struct Runs(PathBuf);

impl Runs {
    pub fn of_store(store: &Path) -> Self {
        Self(store.join("runs"))
    }

    fn folder(&self, name: &str) -> RunFolder {
        let hash = xxhash_rust::xxh3::xxh3_128(name.to_lowercase().as_bytes());
        RunFolder(self.0.join(format!("{hash:032x}")))
    }

    /// Lists all runs, the oldest first.
    fn all(&self) -> Result<Vec<(Definition, RunFolder)>> {
        let mut runs = Vec::new();
        if !self.0.exists() {
            return Ok(runs);
        }
        for entry in fs::read_dir(&self.0).map_err(in_file(&self.0))? {
            let folder = RunFolder(entry.map_err(in_file(&self.0))?.path());
            if let Some(definition) = folder.definition()? {
                runs.push((definition, folder));
            }
        }
        runs.sort_by_key(|(definition, _)| definition.start_time);
        Ok(runs)
    }

    pub(crate) fn find(&self, name: &str) -> Result<(Definition, RunFolder)> {
        let folder = self.folder(name);
        match folder.definition()? {
            Some(definition) => Ok((definition, folder)),
            None => {
                let runs = self.all()?;
                let others =
                    alternatives(name, "runs", runs.iter().map(|(run, _)| run.name.as_str()));
                Err(Error::not_found(format!("there is no run {}. {others}", quote(name))))
            }
        }
    }

    pub fn statuses(&self) -> Result<Vec<Status>> {
        Ok(self.all()?.iter().map(|(definition, folder)| folder.status(definition)).collect())
    }

    pub fn status(&self, name: &str) -> Result<Status> {
        self.find(name).map(|(definition, folder)| folder.status(&definition))
    }

    pub fn spec(&self, name: &str) -> Result<crate::Spec> {
        self.find(name).map(|(definition, _)| definition.spec)
    }

    pub fn control(&self, name: &str, command: Command) -> Result<()> {
        let (_, folder) = self.find(name)?;
        if !folder.is_locked() {
            let advice = format!(
                "the run {} is not under way. If it was interrupted, `reprise replay --resume` goes on with it",
                quote(name)
            );
            return Err(Error::new(ErrorKind::Conflict, advice));
        }
        folder.send(command)
    }

    /// Does [`Self::control`], and after a stop waits until the run has ended, so that it can be
    /// resumed at once.
    pub fn control_and_wait(&self, name: &str, command: Command) -> Result<()> {
        self.control(name, command)?;
        let (_, folder) = self.find(name)?;
        let started = Instant::now();
        while matches!(command, Command::Stop) && folder.is_locked() {
            if started.elapsed() > LONGEST_STOP {
                return Err(Error::unavailable(format!(
                    "the run {} is told to stop, and is still waiting for its target",
                    quote(name)
                )));
            }
            std::thread::sleep(Duration::from_millis(10));
        }
        Ok(())
    }

    pub fn remove(&self, name: &str) -> Result<()> {
        let folder = self.folder(name);
        if !folder.exists() {
            self.find(name)?;
        }
        folder.lock(name)?.remove()
    }

    pub(crate) fn check_name(&self, name: &str) -> Result<()> {
        if name.trim().is_empty()
            || name.len() > limits::NAME_BYTES
            || name.eq_ignore_ascii_case(RECORDING)
        {
            return Err(Error::invalid(format!("a run cannot be named {}", quote(name))));
        } else if self.folder(name).exists() {
            let message = format!(
                "there is a run {} already. Choose another --name, go on with --resume, or remove it with DROP RUN",
                quote(name)
            );
            return Err(Error::new(ErrorKind::Conflict, message));
        }
        Ok(())
    }

    /// Creates a run and locks it. If its name is empty, it gets the next free `run_N`.
    pub(crate) fn create(&self, definition: &mut Definition) -> Result<LockedRun> {
        let is_named = !definition.name.is_empty();
        let mut number = if is_named {
            0
        } else {
            self.all()?
                .iter()
                .filter_map(|(run, _)| run.name.strip_prefix("run_")?.parse::<u32>().ok())
                .max()
                .map_or(0, u64::from)
        };
        loop {
            if !is_named {
                number += 1;
                definition.name = format!("run_{number}");
            }
            let locked = self.folder(&definition.name).lock(&definition.name);
            match locked.and_then(|locked| self.check_name(&definition.name).map(|()| locked)) {
                Err(error) if error.kind() == ErrorKind::Conflict && !is_named => {}
                locked => {
                    return locked.and_then(|locked| locked.define(definition).map(|()| locked));
                }
            }
        }
    }

    /// Returns the store's own key for masks, which is made at its first use.
    pub(crate) fn mask_secret(&self) -> Result<String> {
        let path = self.0.join("mask.key");
        let read = || {
            if !path.exists() {
                folder::create_private(&self.0)?;
                let open = |path: &Path| {
                    fs::File::options().write(true).create_new(true).mode(0o600).open(path)
                };
                let mut new = tempfile::Builder::new().make_in(&self.0, open)?;
                writeln!(new, "{:032x}{:032x}", rand::random::<u128>(), rand::random::<u128>())?;
                new.as_file().sync_all()?;
                // If another replay was first, its key counts.
                let _ = new.persist_noclobber(&path);
            }
            fs::read_to_string(&path)
        };
        read().map_err(|error| {
            in_file(&path)(error).at("--mask needs a key, in REPRISE_MASK_KEY or in the store")
        })
    }
}
