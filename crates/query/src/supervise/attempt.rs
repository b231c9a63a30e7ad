//! An attempt is one try at running a plan, with one size of batches.
//!
//! Most work on a batch grows with its rows, so work that does not fit may fit with fewer rows. An
//! attempt that has given no row yet can ask to be repeated with smaller batches.

use std::fmt::{self, Debug, Display};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use arrow::array::RecordBatch;
use datafusion::common::{Result, resources_err};
use datafusion::execution::memory_pool::{
    MemoryConsumer, MemoryLimit, MemoryPool, MemoryReservation, UnboundedMemoryPool,
};
use datafusion::execution::runtime_env::RuntimeEnv;
use parking_lot::Mutex;
use reprise_model::{Error, ErrorKind};

use super::{Running, batch_bytes};
use crate::memory::{WORKING, is_exchange};
use crate::to_engine;

/// Work on a batch that takes no more than this is not reserved. Smaller batches aim at it.
pub const SMALL_BYTES: usize = 8 << 20;
/// The planner copies a constant about so many times.
pub const COPIES_OF_A_CONSTANT: usize = 8;

pub struct Attempt {
    pub(super) running: Arc<Running>,
    memory: Option<Arc<RuntimeEnv>>,
    pool: Arc<dyn MemoryPool>,
    limit: Option<usize>,
    pub(super) batch_rows: usize,
    /// This tells whether the attempt's batches are smaller than usual.
    pub(super) is_reduced: bool,
    phase: Mutex<Phase>,
    has_ended: AtomicBool,
    is_exhausted: AtomicBool,
    /// These are the constants that were computed while it was planned.
    constants: MemoryReservation,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Planning,
    Starting,
    Answering,
    WantsBatchesOf(usize),
}

/// With this, an attempt asks to be repeated.
pub struct Retry {
    pub batch_rows: usize,
}

impl Attempt {
    pub fn new(running: Arc<Running>, batch_rows: usize, is_reduced: bool) -> Arc<Self> {
        let memory = running.terms().memory.clone();
        Self::within(running, memory, batch_rows, is_reduced)
    }

    pub(super) fn within(
        running: Arc<Running>,
        memory: Option<Arc<RuntimeEnv>>,
        batch_rows: usize,
        is_reduced: bool,
    ) -> Arc<Self> {
        let pool = match &memory {
            Some(runtime) => runtime.memory_pool.clone(),
            None => Arc::new(UnboundedMemoryPool::default()),
        };
        let limit = match pool.memory_limit() {
            MemoryLimit::Finite(bytes) => Some(bytes),
            _ => None,
        };
        Arc::new(Self {
            running,
            constants: MemoryConsumer::new(WORKING).register(&pool),
            memory,
            pool,
            limit,
            batch_rows,
            is_reduced,
            phase: Mutex::new(Phase::Planning),
            has_ended: AtomicBool::new(false),
            is_exhausted: AtomicBool::new(false),
        })
    }

    pub fn limit(&self) -> Option<usize> {
        self.limit
    }

    pub fn is_limited(&self) -> bool {
        self.limit.is_some()
    }

    /// Returns where the attempt's operators reserve memory and spill, if there is a limit.
    pub fn runtime(self: &Arc<Self>) -> Option<Arc<RuntimeEnv>> {
        let shared = self.memory.as_deref()?;
        Some(Arc::new(RuntimeEnv { memory_pool: self.clone(), ..shared.clone() }))
    }

    /// Returns an empty reservation for work that cannot spill.
    pub fn reservation(self: &Arc<Self>) -> MemoryReservation {
        MemoryConsumer::new(WORKING).register(&(self.clone() as Arc<dyn MemoryPool>))
    }

    pub fn start(&self) {
        *self.phase.lock() = Phase::Starting;
    }

    /// Rules out a retry from now on. If the attempt has already asked for one, this returns that
    /// request instead.
    pub fn commit(&self) -> Option<Retry> {
        let mut phase = self.phase.lock();
        if let Phase::WantsBatchesOf(batch_rows) = *phase {
            return Some(Retry { batch_rows });
        }
        *phase = Phase::Answering;
        None
    }

    /// Counts a batch that goes to the client. Each partition may have one more waiting.
    pub fn note_delivered(&self, batch: Option<&RecordBatch>, partitions: usize) {
        self.running.note_delivered(batch.map_or(0, batch_bytes) * partitions);
    }

    /// Ends the attempt, because nobody wants its rows any more.
    pub fn end(&self) {
        self.has_ended.store(true, Ordering::Relaxed);
    }

    pub fn check(&self) -> Result<()> {
        self.running.check().map_err(to_engine)?;
        if self.is_exhausted.load(Ordering::Relaxed) {
            resources_err!("too many rows wait between threads")
        } else if self.has_ended.load(Ordering::Relaxed) {
            Err(to_engine(Error::new(ErrorKind::Cancelled, "the query has ended")))
        } else {
            Ok(())
        }
    }

    /// Makes `reservation` cover work of so many bytes on so many rows.
    pub(super) fn reserve(
        &self,
        reservation: &MemoryReservation,
        bytes: usize,
        rows: usize,
    ) -> Result<()> {
        let Some(limit) = self.limit.filter(|_| bytes > SMALL_BYTES) else {
            reservation.free();
            return Ok(());
        };
        // An estimate can be any number, and the pool adds without checking.
        let bytes = bytes.min(usize::MAX >> 8);
        if bytes <= limit / 4 && reservation.try_resize(bytes).is_ok() {
            Ok(())
        } else if self.ask_for_smaller_batches(bytes, rows) {
            resources_err!("a batch of {rows} rows needs {bytes} bytes")
        } else {
            reservation.try_resize(bytes)
        }
    }

    /// Asks for a retry with smaller batches, if that can still be done and would help. It returns
    /// whether it has asked.
    fn ask_for_smaller_batches(&self, bytes: usize, rows: usize) -> bool {
        let ignores_batch_size = self.is_reduced && rows > self.batch_rows;
        if rows <= 1 || self.batch_rows == 1 || ignores_batch_size {
            return false;
        }
        let wanted = (SMALL_BYTES / bytes.div_ceil(rows)).clamp(1, self.batch_rows / 2);
        let mut phase = self.phase.lock();
        *phase = match *phase {
            Phase::Starting => Phase::WantsBatchesOf(wanted),
            Phase::WantsBatchesOf(asked) => Phase::WantsBatchesOf(asked.min(wanted)),
            Phase::Planning | Phase::Answering => return false,
        };
        true
    }

    /// What a function makes while the query is planned stays in the plan.
    pub(super) fn reserve_if_constant(&self, bytes: usize) -> Result<()> {
        if *self.phase.lock() != Phase::Planning {
            return Ok(());
        }
        self.constants.try_grow(bytes.min(usize::MAX >> 8) * COPIES_OF_A_CONSTANT)
    }

    fn count(&self, change: usize) {
        self.running.reserved.fetch_add(change, Ordering::Relaxed);
    }
}

/// An attempt passes its operators' requests on to the shared pool, and counts them.
impl MemoryPool for Attempt {
    fn name(&self) -> &str {
        self.pool.name()
    }

    fn register(&self, consumer: &MemoryConsumer) {
        self.pool.register(consumer);
    }

    fn unregister(&self, consumer: &MemoryConsumer) {
        self.pool.unregister(consumer);
    }

    fn grow(&self, reservation: &MemoryReservation, more: usize) {
        self.pool.grow(reservation, more);
        self.count(more);
    }

    fn shrink(&self, reservation: &MemoryReservation, less: usize) {
        self.pool.shrink(reservation, less);
        self.count(less.wrapping_neg());
    }

    /// A repartition that is refused spills, and can then deadlock (apache/datafusion#24883). So it
    /// gets its memory, and the next checkpoint fails the attempt.
    fn try_grow(&self, reservation: &MemoryReservation, more: usize) -> Result<()> {
        if let Err(error) = self.pool.try_grow(reservation, more) {
            if !is_exchange(reservation.consumer()) {
                return Err(error);
            }
            self.pool.grow(reservation, more);
            self.is_exhausted.store(true, Ordering::Relaxed);
        }
        self.count(more);
        Ok(())
    }

    fn reserved(&self) -> usize {
        self.pool.reserved()
    }

    fn memory_limit(&self) -> MemoryLimit {
        self.pool.memory_limit()
    }
}

impl Debug for Attempt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "an attempt with batches of {} rows", self.batch_rows)
    }
}

impl Display for Attempt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Debug::fmt(self, f)
    }
}

/// Returns an empty reservation of the current query's memory, for rows that are kept outside a
/// plan.
pub fn reservation() -> MemoryReservation {
    Attempt::new(Running::current_or_unlimited(), 1, false).reservation()
}
