//! Queries share one pool of memory. Each step that can spill gets an equal part, with two
//! exceptions.
//!
//! The merge of a sort's files would take all that is free, and leave the other sorts of its query to
//! fail, so it gets only a part.
//!
//! *Working memory* is for what cannot spill and is mostly soon given back: the results of functions,
//! the rows of a window, and rows between threads. Steps that can spill take all that they are let,
//! so working memory does not wait for them. It takes their share, and they spill when they next
//! grow. Its first quarter of the limit takes nobody's share, so that a sort is not failed by the
//! batch that it is about to be given.

use std::fmt::{self, Display};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use datafusion::common::{Result, resources_err};
use datafusion::execution::memory_pool::{
    FairSpillPool, MemoryConsumer, MemoryLimit, MemoryPool, MemoryReservation,
};
use datafusion::execution::runtime_env::{RuntimeEnv, RuntimeEnvBuilder};
use parking_lot::Mutex;

use crate::from_engine;

/// This is the name of a consumer of working memory.
pub const WORKING: &str = "working memory";
/// A few batches must fit, however small the limit is.
const LEAST_MARGIN: usize = 32 << 20;

pub fn runtime_within(bytes: u64) -> reprise_model::Result<Arc<RuntimeEnv>> {
    let bytes = bytes as usize;
    let fair: Arc<dyn MemoryPool> = Arc::new(FairSpillPool::new(bytes));
    let pool = Pool {
        beyond_margin: MemoryConsumer::new(WORKING).register(&fair),
        fair,
        bytes,
        merges: AtomicUsize::new(0),
        unspillable: AtomicUsize::new(0),
        working: Mutex::new(0),
    };
    RuntimeEnvBuilder::new().with_memory_pool(Arc::new(pool)).build_arc().map_err(from_engine)
}

#[derive(Debug)]
struct Pool {
    fair: Arc<dyn MemoryPool>,
    bytes: usize,
    merges: AtomicUsize,
    /// This counts the bytes of steps that cannot spill, without working memory.
    unspillable: AtomicUsize,
    working: Mutex<usize>,
    /// This is the part of the working memory that is taken from the other steps.
    beyond_margin: MemoryReservation,
}

/// Returns whether a consumer holds rows between threads. The merge that keeps their order has the
/// same name, and cannot spill.
pub fn is_exchange(consumer: &MemoryConsumer) -> bool {
    consumer.can_spill() && consumer.name().starts_with("RepartitionExec")
}

fn is_working(consumer: &MemoryConsumer) -> bool {
    consumer.name() == WORKING || consumer.name().starts_with("RepartitionExec")
}

fn is_merge(consumer: &MemoryConsumer) -> bool {
    consumer.name().starts_with("ExternalSorterMerge")
}

impl Pool {
    fn margin(&self) -> usize {
        LEAST_MARGIN.max(self.bytes / 4)
    }

    fn change_working(&self, change: impl FnOnce(usize) -> Result<usize>) -> Result<()> {
        let mut working = self.working.lock();
        *working = change(*working)?;
        self.beyond_margin.resize(working.saturating_sub(self.margin()));
        Ok(())
    }

    fn count(&self, consumer: &MemoryConsumer, change: usize) {
        if !consumer.can_spill() {
            self.unspillable.fetch_add(change, Ordering::Relaxed);
        }
    }
}

impl Display for Pool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Display::fmt(&self.fair, f)
    }
}

impl MemoryPool for Pool {
    fn name(&self) -> &str {
        "queries"
    }

    fn register(&self, consumer: &MemoryConsumer) {
        self.merges.fetch_add(is_merge(consumer).into(), Ordering::Relaxed);
        if !is_working(consumer) {
            self.fair.register(consumer);
        }
    }

    fn unregister(&self, consumer: &MemoryConsumer) {
        self.merges.fetch_sub(is_merge(consumer).into(), Ordering::Relaxed);
        if !is_working(consumer) {
            self.fair.unregister(consumer);
        }
    }

    fn grow(&self, reservation: &MemoryReservation, more: usize) {
        if is_working(reservation.consumer()) {
            let _ = self.change_working(|working| Ok(working + more));
        } else {
            self.fair.grow(reservation, more);
            self.count(reservation.consumer(), more);
        }
    }

    fn shrink(&self, reservation: &MemoryReservation, less: usize) {
        if is_working(reservation.consumer()) {
            let _ = self.change_working(|working| Ok(working - less));
        } else {
            self.fair.shrink(reservation, less);
            self.count(reservation.consumer(), less.wrapping_neg());
        }
    }

    fn try_grow(&self, reservation: &MemoryReservation, more: usize) -> Result<()> {
        let consumer = reservation.consumer();
        if is_working(consumer) {
            let free = self.bytes.saturating_sub(self.unspillable.load(Ordering::Relaxed));
            return self.change_working(|working| match working.saturating_add(more) {
                wanted if wanted <= free.max(self.margin()) => Ok(wanted),
                _ => resources_err!("{more} more bytes of working memory are not free"),
            });
        }
        let part = self.bytes / 4 * 3 / self.merges.load(Ordering::Relaxed).max(1);
        if is_merge(consumer) && reservation.size() + more > part {
            return resources_err!("a merge has its part of the memory");
        }
        self.fair.try_grow(reservation, more)?;
        self.count(consumer, more);
        Ok(())
    }

    fn reserved(&self) -> usize {
        self.fair.reserved() + self.margin().min(*self.working.lock())
    }

    fn memory_limit(&self) -> MemoryLimit {
        self.fair.memory_limit()
    }
}
