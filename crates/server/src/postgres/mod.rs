//! The PostgreSQL wire protocol, simple and extended.
//!
//! `pgwire` reads and writes the messages. The session is our own, because its handlers hold a whole
//! result in memory and take messages of a gigabyte.

mod command;
mod copy;
mod parameters;
mod peer;
mod session;
mod settings;
mod socket;
mod startup;
mod values;

use std::sync::Arc;
use std::time::Duration;

use pgwire::api::ConnectionManager;
use reprise_model::limits;
use tokio::net::TcpListener;
use tokio_util::task::TaskTracker;

use self::startup::Port;
use crate::service::Service;

/// After a failed accept, as when the process has no file left.
const PAUSE: Duration = Duration::from_millis(100);

/// Returns when the server is stopping, and the last statement has finished.
pub async fn serve(
    service: Arc<Service>,
    listener: std::net::TcpListener,
    tls: Option<Arc<rustls::ServerConfig>>,
) -> std::io::Result<()> {
    let listener = TcpListener::from_std(listener)?;
    let connections = TaskTracker::new();
    let port = Arc::new(Port {
        service: service.clone(),
        tls: tls.map(Into::into),
        cancels: Arc::new(ConnectionManager::new()),
        keys: Default::default(),
    });
    while let Some(accepted) = service.stopping.run_until_cancelled(listener.accept()).await {
        let Ok((stream, peer)) = accepted else {
            tokio::time::sleep(PAUSE).await;
            continue;
        };
        let port = port.clone();
        let is_full = connections.len() >= limits::POSTGRES_CONNECTIONS;
        connections.spawn(async move {
            if let Err(error) = port.serve(stream, is_full).await {
                tracing::debug!(%peer, %error, "a PostgreSQL connection ended");
            }
        });
    }
    connections.close();
    connections.wait().await;
    Ok(())
}
