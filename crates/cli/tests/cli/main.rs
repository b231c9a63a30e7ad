//! The real binary, as a shell uses it.

#![allow(clippy::unwrap_used)]

mod commands;
mod files;
mod inspect;
mod processes;
mod replay;
mod server;
mod support;
mod workers;
