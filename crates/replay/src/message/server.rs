//! Taking calls, for the recorder and the mocks.

use std::net::{SocketAddr, TcpListener, ToSocketAddrs};

use axum::Router;
use axum::serve::ListenerExt;
use reprise_model::{Error, Result};

/// A bare port is on loopback.
pub fn address(text: &str) -> Result<SocketAddr> {
    let found = text
        .parse::<u16>()
        .map_or_else(|_| text.to_socket_addrs(), |port| ("127.0.0.1", port).to_socket_addrs());
    found
        .ok()
        .and_then(|mut addresses| addresses.next())
        .ok_or_else(|| Error::invalid("expected a port, or an address such as 127.0.0.1:7420"))
}

pub fn listen(address: SocketAddr) -> Result<TcpListener> {
    let listener = TcpListener::bind(address)
        .and_then(|listener| listener.set_nonblocking(true).map(|()| listener));
    listener.map_err(|error| Error::unavailable(format!("cannot listen on {address}: {error}")))
}

/// Once `stop` is ready, it finishes the calls under way and returns.
pub async fn serve(
    listener: TcpListener,
    routes: Router,
    stop: impl Future<Output = ()> + Send + 'static,
) -> Result<()> {
    let listener = tokio::net::TcpListener::from_std(listener).map_err(Error::unavailable)?;
    let listener = listener.tap_io(|connection| { let _ = connection.set_nodelay(true); });
    axum::serve(listener, routes).with_graceful_shutdown(stop).await.map_err(Error::unavailable)
}
