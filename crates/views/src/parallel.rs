//! This module spreads the work of a large step over all cores. A small step stays on its own
//! thread.

use std::ops::Range;
use std::sync::LazyLock;

use rayon::prelude::*;
use rayon::{ThreadPool, ThreadPoolBuilder};

/// Waking another thread is not worth it for fewer rows than this.
pub const LEAST_ROWS: usize = 8192;
/// An expression is computed by recursion, and may be as deep as the limits of SQL allow.
const STACK_BYTES: usize = 64 << 20;

static POOL: LazyLock<Option<ThreadPool>> =
    LazyLock::new(|| ThreadPoolBuilder::new().stack_size(STACK_BYTES).build().ok());

/// The threads start on first use, so small work must not touch the pool.
fn pool_if(is_large: bool) -> Option<&'static ThreadPool> {
    if is_large { POOL.as_ref() } else { None }
}

/// Divides a number of rows into a range for each core, or into fewer ranges if the rows are few.
pub fn parts(rows: usize) -> Vec<Range<usize>> {
    let pool = pool_if(rows >= LEAST_ROWS);
    let count = pool.map_or(1, ThreadPool::current_num_threads).min(rows / (LEAST_ROWS / 2)).max(1);
    (0..count).map(|part| rows * part / count..rows * (part + 1) / count).collect()
}

/// Applies `work` to each item, in parallel if `is_large`. The results keep the order of the items.
pub fn map<T: Send, R: Send>(
    items: Vec<T>,
    is_large: bool,
    work: impl Fn(T) -> R + Sync,
) -> Vec<R> {
    match pool_if(is_large && items.len() > 1) {
        Some(pool) => pool.install(|| items.into_par_iter().map(&work).collect()),
        None => items.into_iter().map(work).collect(),
    }
}

pub fn both<A: Send, B: Send>(
    is_large: bool,
    one: impl FnOnce() -> A + Send,
    other: impl FnOnce() -> B + Send,
) -> (A, B) {
    match pool_if(is_large) {
        Some(pool) => pool.join(one, other),
        None => (one(), other()),
    }
}

#[inline]
pub fn sort(items: &mut [u128]) {
    if items.len() < 2 * LEAST_ROWS || items.is_sorted() {
        return items.sort_unstable();
    }
    let (low, _, high) = items.select_nth_unstable(items.len() / 2);
    both(true, || sort(low), || sort(high));
}
