//! The journal takes a run's rows while it is under way, from both the sender and the mocks. It
//! always counts them in the status, and writes them to the run's folder if the run is kept.

use std::fs::File;
use std::io::Write;
use std::time::Instant;

use parking_lot::{Mutex, MutexGuard};
use reprise_model::clock::{Clock, SystemClock};
use reprise_model::{Error, Result};

use super::{LockedRun, Row, Status};

pub struct Journal {
    status: Mutex<Status>,
    file: Option<File>,
    /// This file keeps the tokens that the target has issued, in case the run is resumed.
    tokens: Option<File>,
    unwritten: Mutex<Vec<u8>>,
    /// This is one instant on the monotonic clock and on the wall clock, to convert between them.
    start: (Instant, i64),
}

fn cannot_write(error: std::io::Error) -> Error {
    Error::unavailable(format!("cannot write the run: {error}"))
}

impl Journal {
    pub fn new(status: Status, locked: Option<&LockedRun>) -> Result<Self> {
        Ok(Self {
            status: Mutex::new(status),
            file: locked.map(LockedRun::open_rows).transpose()?,
            tokens: locked.map(LockedRun::open_tokens).transpose()?,
            unwritten: Mutex::default(),
            start: (Instant::now(), SystemClock.now().micros()),
        })
    }

    pub fn status(&self) -> MutexGuard<'_, Status> {
        self.status.lock()
    }

    pub fn micros(&self, instant: Instant) -> i64 {
        self.start.1 + instant.saturating_duration_since(self.start.0).as_micros() as i64
    }

    pub fn add(&self, row: &Row) {
        self.status().count(row);
        if self.file.is_some() {
            let mut unwritten = self.unwritten.lock();
            // A row has nothing that JSON cannot hold.
            let _ = serde_json::to_writer(&mut *unwritten, row);
            unwritten.push(b'\n');
        }
    }

    /// Writes a token that the target has issued. This must happen before the row of the event that
    /// brought it is added.
    pub fn add_token(&self, placeholder: &str, value: &str) -> Result<()> {
        let line = format!("{}\n", serde_json::json!([placeholder, value]));
        let written =
            self.tokens.as_ref().map_or(Ok(()), |mut file| file.write_all(line.as_bytes()));
        written.map_err(cannot_write)
    }

    /// Writes the buffered rows, which then outlive the process.
    pub fn flush(&self) -> Result<()> {
        let mut unwritten = self.unwritten.lock();
        let written = self.file.as_ref().map_or(Ok(()), |mut file| file.write_all(&unwritten));
        unwritten.clear();
        written.map_err(cannot_write)
    }

    pub fn sync(&self) -> Result<()> {
        self.flush()?;
        self.tokens.iter().chain(&self.file).try_for_each(File::sync_all).map_err(cannot_write)
    }
}
