//! Keeps slow work off the runtime's threads, where it would hold up other requests.

use reprise_model::{Error, Result};

/// Work on more bytes than this would keep other requests waiting.
const QUICK_BYTES: usize = 512 << 10;

/// Runs `work` on a thread that may block.
pub async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(Error::bug)?
}

/// Runs work whose length grows with `bytes`. If it is long, the runtime first moves this thread's
/// other tasks elsewhere.
pub fn block_if_large<T>(bytes: usize, work: impl FnOnce() -> T) -> T {
    if bytes > QUICK_BYTES { tokio::task::block_in_place(work) } else { work() }
}
