use std::net::SocketAddr;
use std::time::Duration;

use reprise_engine::Allowed;

use crate::{ClusterConfig, SequencerUrl, Token, Transport};

/// `reprise serve --help` explains each of these.
pub struct Config {
    pub listen: SocketAddr,
    pub postgres: Option<SocketAddr>,
    pub tokens: Vec<Token>,
    pub transport: Transport,
    pub allowed_hosts: Vec<String>,
    /// The URLs, brokers, databases and files that clients may have the server use.
    pub allowed: Allowed,
    pub sequencer: Option<SequencerUrl>,
    pub query_timeout: Duration,
    pub query_memory: u64,
    pub archive_every: Duration,
    pub maintain_every: Duration,
    pub retention: Duration,
    /// Only a server of a shared store has it.
    pub cluster: Option<ClusterConfig>,
}
