//! This module holds back the producers of a repartition while one of its consumers lags.
//!
//! DataFusion lets producers run on while any consumer's queue is empty. When most rows have one
//! key, that key's queue therefore grows without a bound.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use super::Attempt;

const LONGEST_WAIT: Duration = Duration::from_secs(1);
const POLL_INTERVAL: Duration = Duration::from_millis(2);
/// For each partition, one batch is being gathered and one may wait, however wide the rows are.
const BATCHES: usize = 2;

#[derive(Debug)]
pub struct Exchange {
    entered: AtomicUsize,
    taken: AtomicUsize,
    /// Producers wait when the queues have more rows than this, and a noticeable part of the memory.
    most_rows: AtomicUsize,
}

impl Exchange {
    /// The exchange holds nobody back until it is opened.
    pub fn new() -> Self {
        Self {
            entered: AtomicUsize::new(0),
            taken: AtomicUsize::new(0),
            most_rows: AtomicUsize::new(usize::MAX),
        }
    }

    pub fn open(&self, partitions: usize, batch_rows: usize) {
        self.most_rows.store(BATCHES * partitions * batch_rows, Ordering::Relaxed);
    }

    /// Stops holding producers back, because a consumer has left. The rows for it are dropped and
    /// never taken, so the count is of no use.
    pub fn close(&self) {
        self.most_rows.store(usize::MAX, Ordering::Relaxed);
    }

    pub fn enter(&self, rows: usize) {
        self.entered.fetch_add(rows, Ordering::Relaxed);
    }

    pub fn take(&self, rows: usize) {
        self.taken.fetch_add(rows, Ordering::Relaxed);
    }

    /// Waits while the queues are too long. The consumer may in turn be waiting for this producer.
    /// So if no rows are taken for a while, twice as many may gather.
    pub async fn wait_for_room(&self, attempt: &Attempt, row_bytes: usize) {
        let harmless_bytes = attempt.limit().map_or(usize::MAX, |limit| limit / 16);
        let mut last_taken = usize::MAX;
        let mut since = Instant::now();
        while attempt.check().is_ok() {
            let taken = self.taken.load(Ordering::Relaxed);
            let queued = self.entered.load(Ordering::Relaxed).saturating_sub(taken);
            if queued <= self.most_rows.load(Ordering::Relaxed)
                || queued * row_bytes <= harmless_bytes
            {
                return;
            } else if taken != last_taken {
                last_taken = taken;
                since = Instant::now();
            } else if since.elapsed() > LONGEST_WAIT {
                self.most_rows.fetch_max(2 * queued, Ordering::Relaxed);
                return;
            }
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }
}
