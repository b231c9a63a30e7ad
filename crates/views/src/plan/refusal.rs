//! These errors tell a user why a query cannot be a materialized view, and what to do instead.

use std::fmt::Display;

use reprise_model::{Error, limits};

pub const READABLE: &str = "A view reads events, history.<type>, entity tables and other views";

pub fn refusal(construct: impl Display, advice: &str) -> Error {
    Error::invalid(format!("{construct} cannot be kept incrementally. {advice}"))
}

pub fn too_deep() -> Error {
    Error::invalid(format!("more than {} views would lie on top of each other", limits::VIEW_DEPTH))
}

pub fn too_large() -> Error {
    Error::invalid(format!(
        "its plan, with the views that it reads, has more than {} steps",
        limits::VIEW_STEPS
    ))
}
