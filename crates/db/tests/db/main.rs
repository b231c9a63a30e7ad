//! The library as a program uses it, on real folders.

#![allow(clippy::unwrap_used)]

mod appends;
mod audit;
mod bad_input;
mod bills;
mod blame;
mod branches;
mod captured_changes;
mod corrections;
mod declared_types;
mod edits;
mod entities;
mod erasure;
mod explain;
mod field_erasure;
mod fields;
mod files;
mod grouped_subqueries;
mod logs;
mod lookups;
mod maintenance;
mod mappings;
mod memory;
mod misfits;
mod other_systems;
mod overlaps;
mod patterns;
mod periods;
mod random_queries;
mod replay;
mod spellings;
mod sql_cases;
mod stopping;
mod stored_format;
mod support;
mod time_travel;
mod views;
