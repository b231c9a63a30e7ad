//! The settings of `reprise serve`, as the command has read them from its flags.

use std::net::SocketAddr;
use std::time::Duration;

use reprise_engine::Allowed;

use crate::{ClusterConfig, SequencerUrl, Token, Transport};

/// `reprise serve --help` explains each of these settings.
pub struct Config {
    pub listen: SocketAddr,
    pub postgres: Option<SocketAddr>,
    pub tokens: Vec<Token>,
    pub transport: Transport,
    pub allowed_hosts: Vec<String>,
    /// Clients may have the server use these URLs, brokers, databases and files.
    pub allowed: Allowed,
    pub sequencer: Option<SequencerUrl>,
    pub query_timeout: Duration,
    pub query_memory: u64,
    pub archive_every: Duration,
    pub maintain_every: Duration,
    pub retention: Duration,
    /// Only a server of a shared store is in a cluster.
    pub cluster: Option<ClusterConfig>,
}
