//! The real engine on a simulated disk and clock, checked against a naive model.

#![allow(clippy::unwrap_used)]

mod branch;
mod cluster;
mod damage;
mod disk;
mod erasure;
mod faults;
mod migration;
mod model;
mod random;
mod readers;
mod world;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;
