//! An `ALTER TABLE` waits for a snapshot that reads its table, and all writers then wait behind it. So
//! a snapshot looks out for one, and gives way.

use std::time::{Duration, Instant};

use reprise_model::{Error, Result};

const CHECK_INTERVAL: Duration = Duration::from_millis(200);

pub struct LockWatch<F> {
    is_anybody_waiting: F,
    last_check: Instant,
    has_given_way: bool,
}

impl<F: FnMut() -> Result<bool>> LockWatch<F> {
    pub fn new(is_anybody_waiting: F) -> Self {
        Self { is_anybody_waiting, last_check: Instant::now(), has_given_way: false }
    }

    /// Fails if somebody waits for the table, in order to end the reading.
    pub fn check(&mut self) -> Result<()> {
        if self.last_check.elapsed() > CHECK_INTERVAL {
            self.has_given_way = (self.is_anybody_waiting)()?;
            self.last_check = Instant::now();
        }
        if self.has_given_way {
            Err(Error::unavailable("the snapshot has given way"))
        } else {
            Ok(())
        }
    }

    /// Returns whether the whole table was read.
    pub fn outcome(&self, reading: Result<()>) -> Result<bool> {
        if self.has_given_way { Ok(false) } else { reading.map(|()| true) }
    }
}
