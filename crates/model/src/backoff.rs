//! A back-off says how long to pause before something that has failed is tried again.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};

/// Every pause has reached its limit after this many doublings.
const MOST_DOUBLINGS: u32 = 32;

/// The pauses double from the first until they reach the longest.
#[derive(Clone, Copy)]
pub struct Backoff(ExponentialBuilder);

impl Backoff {
    pub const fn new(first: Duration, longest: Duration) -> Self {
        Self(
            ExponentialBuilder::new()
                .with_min_delay(first)
                .with_max_delay(longest)
                .without_max_times(),
        )
    }

    /// Returns the pause that follows this many failures in a row, counted from 1.
    pub fn after(self, failures: u32) -> Duration {
        let doublings = failures.saturating_sub(1).min(MOST_DOUBLINGS);
        self.0.build().nth(doublings as usize).unwrap_or_default()
    }
}
