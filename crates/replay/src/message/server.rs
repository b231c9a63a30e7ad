//! The recorder and the mocks both take calls. This module reads their addresses, listens there,
//! and serves HTTP.

use std::net::{SocketAddr, TcpListener, ToSocketAddrs};

use axum::Router;
use axum::serve::ListenerExt;
use reprise_model::{Error, Result};

/// Reads an address to listen at. A bare port means loopback.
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

/// Serves until `stop` is ready, and then finishes the calls that are under way.
pub async fn serve(
    listener: TcpListener,
    routes: Router,
    stop: impl Future<Output = ()> + Send + 'static,
) -> Result<()> {
    let listener = tokio::net::TcpListener::from_std(listener).map_err(Error::unavailable)?;
    let listener = listener.tap_io(|connection| {
        let _ = connection.set_nodelay(true);
    });
    axum::serve(listener, routes).with_graceful_shutdown(stop).await.map_err(Error::unavailable)
}
