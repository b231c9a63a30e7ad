//! `reprise worker` opens a store for reading, and runs parts of the queries of
//! `reprise sql --workers`.

use std::net::SocketAddr;

use clap::Args;
use reprise_replay::address;
use reprise_server::{Token, WorkerConfig};

use crate::common::{Common, WorkerAccess};
use crate::failure::{Failure, Result};
use crate::log::Log;
use crate::sharing::SharedFlags;
use crate::transport::TransportFlags;
use crate::{output, size};

/// Do a share of the queries of `reprise sql --workers`, on the same store
#[derive(Args)]
#[command(after_help = "\
Examples:
  export REPRISE_WORKER_TOKEN=...
  reprise worker --store /mnt/shop --listen 0.0.0.0:7430 --tls-certificate chain.pem --tls-key key.pem
  reprise sql --store /mnt/shop --workers a:7430,b:7430 'SELECT count(*) FROM orders'
  reprise worker --log s3://lake/shop --store ./cache

A worker only reads the store. Its token is its own, and never a server's.")]
pub struct Worker {
    /// The address at which the caller and the other workers reach it. Port 0 takes a free one
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:7430", value_parser = address)]
    listen: SocketAddr,
    #[command(flatten)]
    transport: TransportFlags,
    /// Memory for all queries together. Beyond it they spill to temporary files, or fail
    #[arg(long, value_name = "SIZE", default_value = "2GiB", value_parser = size::parse)]
    query_memory: u64,
    #[command(flatten)]
    log: Log,
    #[command(flatten)]
    shared: SharedFlags,
}

impl Worker {
    pub fn run(self, common: &Common) -> Result {
        if common.format.is_some() || common.timezone.is_some() || common.memory.is_some() {
            return Err(Failure::usage("a worker takes no --format, --timezone or --memory"));
        }
        let WorkerAccess { engine, token, authority } = common.open_for_workers(&self.shared)?;
        let config = WorkerConfig {
            listen: self.listen,
            transport: self.transport.into(),
            token: Token::admin("", &token).map_err(Failure::usage)?,
            authority,
            query_memory: self.query_memory,
        };
        self.log.start();
        let announce = |url: &str| {
            let _ = output::line(format!("Listening on {url}"));
        };
        Ok(reprise_server::work(&engine, config, announce)?)
    }
}
