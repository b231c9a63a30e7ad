//! This module keeps a query stoppable, and within its memory.
//!
//! DataFusion stops a query only where an operator waits, and counts memory only in the operators
//! that can spill. A join can therefore run for minutes after its client has gone, and
//! `repeat('x', 1000000)` can ask for gigabytes that nobody counts.
//!
//! A [`Running`] query stands for one request. Each plan that it runs is an [`Attempt`], which puts a
//! checkpoint around every operator. A checkpoint ends a query that was stopped, lets other queries
//! have the thread, and reserves what the next operator will make of the batch. Three kinds of work
//! can be long or large between two checkpoints, so they check for themselves: the filters of joins,
//! scalar functions, and window functions.
//!
//! Memory is reserved before it is allocated, because a failed allocation ends the process. When
//! rows are so wide that a whole batch does not fit, the query starts again with smaller batches.

mod attempt;
mod budget;
mod checkpoint;
mod chunked_calls;
mod demand;
mod exchange;
mod functions;
mod joins;
mod running;
mod sizes;
mod stage;
mod window_functions;
mod window_memory;

pub use self::attempt::reservation;
pub(crate) use self::attempt::{Attempt, Retry};
pub use self::budget::{Holder, ROW_GROUP_BYTES, Share, SharedBudget};
pub(crate) use self::checkpoint::with_checkpoints;
pub(crate) use self::functions::{metered_plan, register_metered_functions};
pub use self::running::{Caller, Cancellation, Queries, RequestLimits, Running, check_stopped};
pub use self::sizes::batch_bytes;
pub(crate) use self::stage::supervise_stage;
