//! This crate records calls, replays events, compares runs and minimizes cases. It is internal to
//! Reprise, so programs should use `reprise-db` instead.
//!
//! ```text
//! record --> store --> plan --> rewrite --> send --> target --> mock
//!                                             \--> runs <-------/
//!                                                   \--> diff
//! ```
//!
//! A replay's plan is a pure function of one version of the store. A [`case`] is a plan in a file.

pub mod case;
mod chaos;
mod destination;
mod diff;
mod given;
mod message;
mod mock;
mod pace;
mod placeholder;
mod plan;
mod recent;
mod record;
mod rewrite;
mod runs;
mod secrets;
mod send;
mod spec;
mod tags;

pub use destination::{Destination, Url};
pub use diff::{Diff, DiffSpec, Divergence, Side};
pub use message::server::address;
pub use pace::Pace;
pub use plan::{
    Events, Head, Order, Paced, Plan, PlanProvider, PlanRequest, Selected, Selection, Summary,
};
pub use record::{RecordSpec, Recorded, Recorder, Storage};
pub use runs::{Command, Condition, Runs, State, Status};
pub use secrets::{Concealer, SecretPlace};
pub use send::{Appender, Run, Setting};
pub use spec::Spec;
