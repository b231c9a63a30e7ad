//! A budget shares out something scarce, such as memory or turns, that clients hold while the
//! server waits for them.
//!
//! A client that does not read would keep its part for ever. So whoever finds no room evicts the
//! holders that have stalled, the longest first, and waits only for those that are still working.
//! While there is room nobody is evicted, so a slow reader is safe on a quiet server.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// This is about the most that one row group of the archive takes in memory.
pub const ROW_GROUP_BYTES: usize = 64 << 20;
const POLL_INTERVAL: Duration = Duration::from_millis(5);

pub trait Holder: Send + Sync {
    /// Returns the time from which the holder may be evicted. A holder that is working returns
    /// `None`.
    fn evictable_from(&self) -> Option<Instant>;

    /// Makes the holder let go of what it holds.
    fn evict(&self);
}

/// A holding is an amount and its holder.
type Holding = (usize, Weak<dyn Holder>);

pub struct SharedBudget {
    limit: usize,
    held: Mutex<HashMap<u64, Holding>>,
    /// Those who wait are admitted in the order in which they came.
    queue: tokio::sync::Mutex<()>,
    shares: AtomicU64,
}

/// A share is one holder's part of a budget. Dropping it gives the part back.
pub struct Share {
    budget: Arc<SharedBudget>,
    id: u64,
    holder: Weak<dyn Holder>,
}

impl SharedBudget {
    pub fn new(limit: usize) -> Arc<Self> {
        Arc::new(Self {
            limit,
            held: Mutex::default(),
            queue: Default::default(),
            shares: AtomicU64::new(0),
        })
    }

    /// Returns whether somebody is waiting for room.
    pub fn is_awaited(&self) -> bool {
        self.queue.try_lock().is_err()
    }

    /// The share is empty at first.
    pub fn share(self: &Arc<Self>, holder: Weak<dyn Holder>) -> Share {
        Share { budget: self.clone(), id: self.shares.fetch_add(1, Ordering::Relaxed), holder }
    }
}

impl Share {
    /// Records what it holds, even if that is more than the budget has room for.
    pub fn set(&self, amount: usize) {
        self.budget.held.lock().insert(self.id, (amount, self.holder.clone()));
    }

    /// Takes `amount` if there is room, or if evicting others makes room.
    pub fn try_take(&self, amount: usize) -> bool {
        loop {
            let mut held = self.budget.held.lock();
            held.remove(&self.id);
            let used: usize = held.values().map(|(amount, _)| amount).sum();
            if used == 0 || used + amount <= self.budget.limit {
                held.insert(self.id, (amount, self.holder.clone()));
                return true;
            }
            let holders = held.iter().filter(|(_, (amount, _))| *amount > 0);
            let holders: Vec<_> = holders.map(|(id, (_, holder))| (*id, holder.clone())).collect();
            // A holder may drop its share when it is asked or evicted, and that takes the lock.
            drop(held);
            let Some((id, holder)) = longest_stalled(holders) else { return false };
            holder.evict();
            self.budget.held.lock().remove(&id);
        }
    }

    /// Waits until it can take `amount`.
    pub async fn take(&self, amount: usize) {
        let _first_in_line = self.budget.queue.lock().await;
        while !self.try_take(amount) {
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }

    /// Works like [`Self::take`], on a thread that may block.
    pub fn take_blocking(&self, amount: usize) {
        let _first_in_line = futures::executor::block_on(self.budget.queue.lock());
        while !self.try_take(amount) {
            std::thread::sleep(POLL_INTERVAL);
        }
    }
}

fn longest_stalled(holders: Vec<(u64, Weak<dyn Holder>)>) -> Option<(u64, Arc<dyn Holder>)> {
    let now = Instant::now();
    let stalled = holders.into_iter().filter_map(|(id, holder)| {
        let holder = holder.upgrade()?;
        let from = holder.evictable_from().filter(|from| *from <= now)?;
        Some((from, id, holder))
    });
    stalled.min_by_key(|(from, ..)| *from).map(|(_, id, holder)| (id, holder))
}

impl Drop for Share {
    fn drop(&mut self) {
        self.budget.held.lock().remove(&self.id);
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::AtomicBool;

    use super::*;

    struct Client(Option<Instant>, AtomicBool);

    impl Holder for Client {
        fn evictable_from(&self) -> Option<Instant> {
            self.0
        }

        fn evict(&self) {
            self.1.store(true, Ordering::Relaxed);
        }
    }

    #[test]
    fn only_as_many_are_evicted_as_room_is_needed_for_and_the_longest_stalled_go_first() {
        let budget = SharedBudget::new(4);
        let now = Instant::now();
        let join = |from: Option<Instant>| {
            let client = Arc::new(Client(from, AtomicBool::new(false)));
            (budget.share(Arc::<Client>::downgrade(&client)), client)
        };
        let long_ago = now - Duration::from_secs(1);
        let later = now + Duration::from_secs(3600);
        let clients = [None, Some(now), Some(long_ago), Some(later)].map(join);
        let evicted = || clients.each_ref().map(|(_, client)| client.1.load(Ordering::Relaxed));
        assert!(clients.iter().all(|(share, _)| share.try_take(1)));
        assert_eq!(evicted(), [false; 4]);

        let [first, second, third] = [None; 3].map(join);
        assert!(first.0.try_take(1));
        assert_eq!(evicted(), [false, false, true, false]);
        assert!(second.0.try_take(1));
        assert!(!third.0.try_take(1));
        assert_eq!(evicted(), [false, true, true, false]);
        drop(first);
        assert!(third.0.try_take(1));
    }
}
