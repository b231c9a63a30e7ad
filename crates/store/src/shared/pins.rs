//! Tracks which files a shared store's readers may still need.
//!
//! A reader pins the last flush before its snapshot, as one in a folder pins a checkpoint. The writer
//! cannot see the pins of other servers, so it keeps a replaced file for a while. A read that takes
//! longer than that fails, and never gives a wrong answer.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

/// The writer keeps a replaced file for this long, which is well beyond the usual time limit of a
/// query.
const GRACE: Duration = Duration::from_secs(3600);

#[derive(Default)]
pub struct Pins {
    own: BTreeMap<u64, Weak<()>>,
    /// The checkpoints of this process's term as the writer, with their times.
    checkpoints: VecDeque<(Instant, u64)>,
}

impl Pins {
    pub fn pin(&mut self, flushed: u64) -> Arc<()> {
        self.own.get(&flushed).and_then(Weak::upgrade).unwrap_or_else(|| {
            let pin = Arc::new(());
            self.own.retain(|_, pin| pin.strong_count() > 0);
            self.own.insert(flushed, Arc::downgrade(&pin));
            pin
        })
    }

    pub fn oldest_own(&self) -> Option<u64> {
        self.own.iter().find(|(_, pin)| pin.strong_count() > 0).map(|(flushed, _)| *flushed)
    }

    /// Returns 0 until this term has made a checkpoint, and has trimmed the log before it.
    pub fn current_checkpoint(&self) -> u64 {
        self.checkpoints.back().map_or(0, |(_, sequence)| *sequence)
    }

    pub fn start_term(&mut self) {
        self.checkpoints.clear();
    }

    pub fn add_checkpoint(&mut self, now: Instant, sequence: u64) {
        self.checkpoints.push_back((now, sequence));
        while self.checkpoints.get(1).is_some_and(|(made, _)| now - *made >= GRACE) {
            self.checkpoints.pop_front();
        }
    }

    /// Returns the oldest checkpoint that is pinned here, or may be elsewhere. An erasure, which is
    /// at the entry `first_clean`, does not wait for the readers of other servers.
    pub fn oldest(&self, now: Instant, current: u64, first_clean: u64) -> u64 {
        let aged = self.checkpoints.iter().rfind(|(made, _)| now - *made >= GRACE);
        let elsewhere = aged.map_or(0, |(_, sequence)| *sequence).max(first_clean);
        elsewhere.min(current).min(self.oldest_own().unwrap_or(current))
    }
}
