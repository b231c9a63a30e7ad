//! Internal to Reprise: use `reprise serve` instead.
//!
//! gRPC and HTTP share one port, and the PostgreSQL wire protocol has its own. Each only translates:
//! [`service::Service`] does the work for all three, and keeps the bounds on it.

mod access;
mod append;
mod background;
mod body;
mod choices;
mod cluster;
mod config;
mod feed;
mod grpc;
mod http;
mod jobs;
mod listen;
mod metrics;
mod needs;
mod postgres;
mod router;
mod sequencer;
mod service;
mod threads;
mod tls;
mod worker;

pub use access::Token;
pub use cluster::ClusterConfig;
pub use config::Config;
pub use listen::serve;
pub use sequencer::SequencerUrl;
pub use tls::Transport;
pub use worker::{WorkerConfig, work};
