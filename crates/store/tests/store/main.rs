//! The real store on a simulated disk and clock, checked against a naive model.

#![allow(clippy::unwrap_used)]

mod damage;
mod disk;
mod erasure;
mod faults;
mod migration;
mod model;
mod simulation;
mod world;
