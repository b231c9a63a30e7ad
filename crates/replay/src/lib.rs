//! Internal to Reprise: use `reprise-db` instead.
//!
//! A replay's plan is a pure function of one version of the store: a [`Selection`] of events, in
//! timeline or arrival order. The [`Pacer`] says when each is due.

mod order;
mod pace;
mod select;

pub use pace::{Pace, Pacer};
pub use select::{Order, Plan, Selection, Summary};
