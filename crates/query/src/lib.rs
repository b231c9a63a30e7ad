//! Internal to Reprise: use `reprise-db` instead.
//!
//! SQL on one snapshot of the store. DataFusion plans and runs a query; this crate gives it the
//! tables, reads the time clauses that it would ignore, and folds events into entity state.
//!
//! Names match in any letter case, because DataFusion sees them all in lower case. Their spelling
//! comes back on the columns of a result.

mod error;
mod exact;
mod fold;
mod session;
mod sql;
mod tables;

pub use error::from_engine;
pub use session::{Answer, Session};
pub use sql::statement::{Procedure, Query, Statement, ends_statement, parse_script};
