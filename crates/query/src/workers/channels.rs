//! These connections to workers notice a machine that has gone silent, which the library's own do
//! not.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use async_trait::async_trait;
use datafusion::common::{Result, config_datafusion_err};
use datafusion_distributed::grpc::{BoxCloneSyncChannel, create_worker_client};
use datafusion_distributed::{ChannelResolver, WorkerChannel};
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint};
use url::Url;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const PING_INTERVAL: Duration = Duration::from_secs(10);
const PING_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub struct Channels {
    open: Arc<Mutex<HashMap<Url, Channel>>>,
    tls: ClientTlsConfig,
}

impl Channels {
    /// `authority` is the PEM certificate to trust in place of the system's.
    pub fn new(authority: Option<String>) -> Self {
        let tls = match authority {
            Some(pem) => ClientTlsConfig::new().ca_certificate(Certificate::from_pem(pem)),
            None => ClientTlsConfig::new().with_native_roots(),
        };
        Self { open: Arc::default(), tls }
    }

    pub fn to(&self, url: &Url) -> Result<Channel> {
        let mut open = self.open.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(channel) = open.get(url) {
            return Ok(channel.clone());
        }
        let wrong = |error| config_datafusion_err!("{url}: {error}");
        let mut endpoint = Endpoint::from_shared(url.to_string())
            .map_err(wrong)?
            .connect_timeout(CONNECT_TIMEOUT)
            .http2_keep_alive_interval(PING_INTERVAL)
            .keep_alive_timeout(PING_TIMEOUT);
        if url.scheme() == "https" {
            endpoint = endpoint.tls_config(self.tls.clone()).map_err(wrong)?;
        }
        Ok(open.entry(url.clone()).or_insert(endpoint.connect_lazy()).clone())
    }
}

#[async_trait]
impl ChannelResolver for Channels {
    async fn get_worker_client_for_url(&self, url: &Url) -> Result<Box<dyn WorkerChannel>> {
        Ok(create_worker_client(BoxCloneSyncChannel::new(self.to(url)?)))
    }
}
