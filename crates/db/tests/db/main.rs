//! The library as a program uses it, on real folders.

#![allow(clippy::unwrap_used)]

mod appends;
mod bad_input;
mod corrections;
mod entities;
mod fields;
mod files;
mod maintenance;
mod random_queries;
mod replay;
mod stored_format;
mod support;
mod time_travel;
mod views;
