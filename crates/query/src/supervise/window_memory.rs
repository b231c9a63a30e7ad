//! This module accounts for the memory of one window operator.
//!
//! A window holds its input until a frame is complete, and then computes a value for every row
//! before it gives the first. `string_agg(note, ',') OVER (ORDER BY n)` thus needs memory that grows
//! with the square of the rows. The operator is polled with a [`WindowMemory`] in scope, in which its input's
//! checkpoint enters the rows, and its functions enter their results.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use datafusion::common::Result;
use datafusion::execution::memory_pool::MemoryReservation;
use parking_lot::Mutex;

use super::Attempt;

/// Rows and results are gathered one by one, and then copied into one array.
const COPIES: usize = 2;

tokio::task_local! {
    static WINDOW_MEMORY: Arc<WindowMemory>;
}

#[derive(Debug)]
pub struct WindowMemory {
    pub attempt: Arc<Attempt>,
    reservation: MemoryReservation,
    /// These are the rows that have come in and not yet gone out, and their bytes.
    input: Mutex<(usize, usize)>,
    result_bytes: AtomicUsize,
}

impl WindowMemory {
    pub fn new(attempt: &Arc<Attempt>) -> Arc<Self> {
        Arc::new(Self {
            attempt: attempt.clone(),
            reservation: attempt.reservation(),
            input: Mutex::default(),
            result_bytes: AtomicUsize::new(0),
        })
    }

    /// Returns the memory account of the window operator that is being polled.
    pub fn current() -> Option<Arc<Self>> {
        WINDOW_MEMORY.try_with(Arc::clone).ok()
    }

    pub async fn scope<T>(self: Arc<Self>, polling: impl Future<Output = T>) -> T {
        WINDOW_MEMORY.scope(self, polling).await
    }

    pub fn held_rows(&self) -> usize {
        self.input.lock().0
    }

    pub fn add_input(&self, rows: usize, bytes: usize) -> Result<()> {
        let mut input = self.input.lock();
        *input = (input.0 + rows, input.1.saturating_add(bytes));
        drop(input);
        self.reserve_with(0)
    }

    pub fn add_results(&self, bytes: usize) -> Result<()> {
        let before = self.result_bytes.fetch_add(bytes, Ordering::Relaxed);
        // This is called for every row, so the pool is asked only once for each mebibyte.
        if before >> 20 == (before + bytes) >> 20 { Ok(()) } else { self.reserve_with(0) }
    }

    /// Reserves what has been entered, and so many bytes more until the next entry.
    pub fn reserve_with(&self, more: usize) -> Result<()> {
        let entered = self.input.lock().1.saturating_add(self.result_bytes.load(Ordering::Relaxed));
        let bytes = entered.saturating_add(more).saturating_mul(COPIES);
        self.attempt.reserve(&self.reservation, bytes, 1)
    }

    /// Releases so many rows with their results, which the operator has given and which have been
    /// used.
    pub fn release(&self, rows: usize) -> Result<()> {
        let mut input = self.input.lock();
        let kept = input.0.saturating_sub(rows);
        *input = (kept, input.1 / input.0.max(1) * kept);
        drop(input);
        self.result_bytes.store(0, Ordering::Relaxed);
        self.reserve_with(0)
    }
}
