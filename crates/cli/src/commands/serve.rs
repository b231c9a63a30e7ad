//! `reprise serve` turns its flags into a server's configuration, and runs that server on the
//! store.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use clap::Args;
use reprise_engine::{Allowed, Engine, Host, Location, System};
use reprise_replay::address;
use reprise_server::{ClusterConfig, Config};

use crate::common::Common;
use crate::failure::{Failure, Result};
use crate::log::Log;
use crate::sharing::SharedFlags;
use crate::tokens::TokenFlags;
use crate::transport::TransportFlags;
use crate::{output, size};

/// Serve the store over gRPC and HTTP, and keep its views, archive and files in order
#[derive(Args)]
#[command(after_help = "\
Examples:
  reprise serve
  reprise serve --postgres 127.0.0.1:5433
  reprise serve --listen 0.0.0.0:7420 --token shop:append=env:SHOP_TOKEN --token admin=file:admin.token \\
      --tls-certificate chain.pem --tls-key key.pem --allow-host reprise.example.com
  reprise serve --token analyst:read=env:ANALYST_TOKEN --token-types analyst=orders,customers \\
      --token-hides analyst=customers.email
  reprise serve --config /etc/reprise.toml
  reprise serve --log s3://lake/shop --advertise https://a.example:7420 --config /etc/reprise.toml

REPRISE_TOKEN, if set, is a token with every scope. REPRISE_LOG=debug logs each request.")]
pub struct Serve {
    /// A TOML file with any of these options, as in listen = "127.0.0.1:7420". Flags win over it
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// The address for gRPC and HTTP. Port 0 takes a free one
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:7420", value_parser = address)]
    listen: SocketAddr,
    /// Also speak the PostgreSQL protocol, at this address
    #[arg(long, value_name = "ADDRESS", value_parser = address)]
    postgres: Option<SocketAddr>,
    #[command(flatten)]
    tokens: TokenFlags,
    #[command(flatten)]
    transport: TransportFlags,
    /// A name that clients call the server by, besides localhost and addresses. May be repeated
    #[arg(long, value_name = "NAME")]
    allow_host: Vec<String>,
    /// A URL at and under which clients may have the server replay or post changes, or use a broker, a database or files. May be repeated
    #[arg(long, value_name = "URL")]
    allow_target: Vec<String>,
    /// Fill global_sequence from snowflake:WORKER, or from a redis://, etcd://, zookeeper:// or postgres:// counter
    #[arg(long, value_name = "URL", env = "REPRISE_SEQUENCER", hide_env_values = true)]
    sequencer: Option<String>,
    /// The longest that a client's query may work
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = interval)]
    query_timeout: Duration,
    /// Memory for all queries together. Beyond it they spill to temporary files, or fail
    #[arg(long, value_name = "SIZE", default_value = "2GiB", value_parser = size::parse)]
    query_memory: u64,
    /// How often the log is written to the Iceberg tables and the remote archive. It bounds what is lost with the machine
    #[arg(long, value_name = "DURATION", default_value = "1m", value_parser = interval)]
    archive_every: Duration,
    /// How often to do what `reprise maintain` does
    #[arg(long, value_name = "DURATION", default_value = "10m", value_parser = interval)]
    maintain_every: Duration,
    /// How long other engines can read old Iceberg snapshots
    #[arg(long, value_name = "DURATION", default_value = "7d", value_parser = humantime::parse_duration)]
    retention: Duration,
    #[command(flatten)]
    log: Log,
    #[command(flatten)]
    shared: SharedFlags,
    /// The URL by which the other servers reach this one [default: that of --listen]
    #[arg(long, value_name = "URL", requires = "log")]
    advertise: Option<String>,
}

fn interval(text: &str) -> Result<Duration, &'static str> {
    humantime::parse_duration(text)
        .ok()
        .filter(|duration| !duration.is_zero())
        .ok_or("expected a time above 0, such as 30s or 5m")
}

impl Serve {
    pub fn run(self, common: &Common) -> Result {
        if common.format.is_some() || common.timezone.is_some() {
            return Err(Failure::usage(
                "a server takes no --format or --timezone. ALTER STORE sets the zone",
            ));
        }
        let log = self.log;
        let shared = self.shared.clone();
        let mut local = common.clone();
        let mut cluster = None;
        if shared.log.is_some() {
            cluster = Some(ClusterConfig {
                advertise: self.advertise.clone(),
                authority: common.authority()?,
            });
            local.ca_certificate = None;
        }
        let path = local.store_path()?;
        let config = self.into_config(cluster).map_err(Failure::usage)?;
        let open =
            || shared.open(path, true)?.map_or_else(|| Engine::open(Host::default(), path), Ok);
        log.start();
        let announce = |url: &str, postgres: Option<&str>| {
            for url in [url].into_iter().chain(postgres) {
                let _ = output::line(format!("Listening on {url}"));
            }
        };
        Ok(reprise_server::serve(config, || common.set_up(open()?), announce)?)
    }

    fn into_config(self, cluster: Option<ClusterConfig>) -> reprise_engine::Result<Config> {
        let (addresses, others): (_, Vec<_>) =
            self.allow_target.into_iter().partition(|url| System::of(url).is_some());
        let (locations, urls) = others.into_iter().partition(|url| Location::has_scheme(url));
        Ok(Config {
            listen: self.listen,
            postgres: self.postgres,
            tokens: self.tokens.into_tokens()?,
            transport: self.transport.into(),
            allowed_hosts: self.allow_host,
            allowed: Allowed {
                addresses: targets(addresses)?,
                locations: targets(locations)?,
                urls: targets(urls)?,
            },
            sequencer: self
                .sequencer
                .map(|url| {
                    url.parse().map_err(|error: reprise_engine::Error| error.at("--sequencer"))
                })
                .transpose()?,
            query_timeout: self.query_timeout,
            query_memory: self.query_memory,
            archive_every: self.archive_every,
            maintain_every: self.maintain_every,
            retention: self.retention,
            cluster,
        })
    }
}

fn targets<T: FromStr<Err = reprise_engine::Error>>(
    urls: Vec<String>,
) -> reprise_engine::Result<Vec<T>> {
    urls.iter().map(|url| T::from_str(url).map_err(|error| error.at("--allow-target"))).collect()
}
