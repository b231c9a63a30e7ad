//! This crate is internal to Reprise. Use `reprise-db` instead.
//!
//! It answers questions about a store's past: why a result changed, how two lines differ, who set a
//! field, and what looks wrong.

mod audit;
mod blame;
mod compare;
mod explain;
mod histories;
mod table;

pub use audit::{Audit, Audited, Finding, SourceLateness, audit};
pub use blame::blame;
pub use compare::{Comparison, Differing, Subject, Total, compare};
pub use explain::{Bridge, Cause, ChangedRow, Explanation, Question, Share, explain};
