//! Record times come from a hybrid logical clock. It follows the wall clock while that goes
//! forward, and counts microseconds while it does not.
//!
//! The counter's state is the last commit's record time, so it survives a restart.

use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use crate::RecordTime;

/// A wall clock may step in either direction.
pub trait Clock: Send + Sync {
    fn now(&self) -> RecordTime;

    /// This clock is for measuring how long something takes. It never steps back.
    fn instant(&self) -> Instant {
        Instant::now()
    }

    fn sleep(&self, length: Duration) {
        std::thread::sleep(length);
    }

    /// Returns the time for the commit after one that was recorded at `last`.
    fn after(&self, last: RecordTime) -> RecordTime {
        self.now().max(RecordTime::from_micros(last.micros() + 1))
    }
}

pub struct SystemClock;

impl Clock for SystemClock {
    #[expect(
        clippy::disallowed_methods,
        reason = "this is the one place that reads the wall clock"
    )]
    fn now(&self) -> RecordTime {
        let elapsed = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        RecordTime::from_micros(elapsed.as_micros() as i64)
    }
}
