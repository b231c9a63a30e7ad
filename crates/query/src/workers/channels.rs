//! Connections to workers. They notice a machine that has gone silent, which the library's do not.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use async_trait::async_trait;
use datafusion::common::{Result, config_datafusion_err};
use datafusion_distributed::grpc::{BoxCloneSyncChannel, create_worker_client};
use datafusion_distributed::{ChannelResolver, WorkerChannel};
use tonic::transport::{Channel, Endpoint};
use url::Url;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const PING_INTERVAL: Duration = Duration::from_secs(10);
const PING_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Clone, Default)]
pub struct Channels(Arc<Mutex<HashMap<Url, Channel>>>);

impl Channels {
    pub fn to(&self, url: &Url) -> Result<Channel> {
        let endpoint = Endpoint::from_shared(url.to_string())
            .map_err(|error| config_datafusion_err!("{url}: {error}"))?
            .connect_timeout(CONNECT_TIMEOUT)
            .http2_keep_alive_interval(PING_INTERVAL)
            .keep_alive_timeout(PING_TIMEOUT);
        let mut channels = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        Ok(channels.entry(url.clone()).or_insert_with(|| endpoint.connect_lazy()).clone())
    }
}

#[async_trait]
impl ChannelResolver for Channels {
    async fn get_worker_client_for_url(&self, url: &Url) -> Result<Box<dyn WorkerChannel>> {
        Ok(create_worker_client(BoxCloneSyncChannel::new(self.to(url)?)))
    }
}
