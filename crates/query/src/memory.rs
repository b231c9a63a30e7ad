//! The memory that queries share. Each step that can spill gets an equal part, with two exceptions.
//!
//! A repartition is not counted, as DataFusion 54 can deadlock once one spills (apache/datafusion#24883). It
//! holds little unless one reader lags. And the merge of a sort's files would take all that is
//! free, and leave the other sorts of its query to fail.

use std::fmt::{self, Display};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use datafusion::common::{Result, resources_err};
use datafusion::execution::memory_pool::{
    FairSpillPool, MemoryConsumer, MemoryLimit, MemoryPool, MemoryReservation,
};
use datafusion::execution::runtime_env::{RuntimeEnv, RuntimeEnvBuilder};

use crate::from_engine;

pub fn runtime_within(bytes: u64) -> reprise_model::Result<Arc<RuntimeEnv>> {
    let bytes = bytes as usize;
    let pool = Pool { fair: FairSpillPool::new(bytes), bytes, merges: AtomicUsize::new(0) };
    RuntimeEnvBuilder::new().with_memory_pool(Arc::new(pool)).build_arc().map_err(from_engine)
}

#[derive(Debug)]
struct Pool {
    fair: FairSpillPool,
    bytes: usize,
    merges: AtomicUsize,
}

fn is_counted(consumer: &MemoryConsumer) -> bool {
    !consumer.name().starts_with("RepartitionExec")
}

fn is_merge(consumer: &MemoryConsumer) -> bool {
    consumer.name().starts_with("ExternalSorterMerge")
}

impl Display for Pool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.fair.fmt(f)
    }
}

impl MemoryPool for Pool {
    fn name(&self) -> &str {
        "queries"
    }

    fn register(&self, consumer: &MemoryConsumer) {
        self.merges.fetch_add(is_merge(consumer).into(), Ordering::Relaxed);
        if is_counted(consumer) {
            self.fair.register(consumer);
        }
    }

    fn unregister(&self, consumer: &MemoryConsumer) {
        self.merges.fetch_sub(is_merge(consumer).into(), Ordering::Relaxed);
        if is_counted(consumer) {
            self.fair.unregister(consumer);
        }
    }

    fn grow(&self, reservation: &MemoryReservation, more: usize) {
        if is_counted(reservation.consumer()) {
            self.fair.grow(reservation, more);
        }
    }

    fn shrink(&self, reservation: &MemoryReservation, less: usize) {
        if is_counted(reservation.consumer()) {
            self.fair.shrink(reservation, less);
        }
    }

    fn try_grow(&self, reservation: &MemoryReservation, more: usize) -> Result<()> {
        let part = self.bytes / 4 * 3 / self.merges.load(Ordering::Relaxed).max(1);
        match reservation.consumer() {
            consumer if is_merge(consumer) && reservation.size() + more > part => {
                resources_err!("a merge has its part of the memory")
            }
            consumer if is_counted(consumer) => self.fair.try_grow(reservation, more),
            _ => Ok(()),
        }
    }

    fn reserved(&self) -> usize {
        self.fair.reserved()
    }

    fn memory_limit(&self) -> MemoryLimit {
        self.fair.memory_limit()
    }
}
