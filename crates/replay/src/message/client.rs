//! HTTP as it is given: this client adds no header but `Host`, follows no redirect, and uses no proxy.

use std::error::Error as StdError;
use std::net::{SocketAddr, TcpListener, ToSocketAddrs};
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::serve::ListenerExt;
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use reprise_model::{Error, Result};
use rustls::{ClientConfig, RootCertStore};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

pub type Connector = HttpsConnector<HttpConnector>;
pub type Client = hyper_util::client::legacy::Client<Connector, Body>;

pub fn new(is_secure: bool, is_http2: bool) -> Result<Client> {
    Ok(hyper_util::client::legacy::Client::builder(TokioExecutor::new())
        .http2_only(is_http2)
        .build(connector(is_secure, is_http2)?))
}

pub fn connector(is_secure: bool, is_http2: bool) -> Result<Connector> {
    let mut roots = RootCertStore::empty();
    if is_secure {
        roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    }
    #[allow(
        deprecated,
        reason = "it lacks post-quantum key exchange, but the gRPC client is built on it too"
    )]
    let tls =
        ClientConfig::builder_with_provider(Arc::new(rustls::crypto::ring::default_provider()));
    let tls = tls
        .with_safe_default_protocol_versions()
        .map_err(Error::bug)?
        .with_root_certificates(roots)
        .with_no_client_auth();
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_connect_timeout(Some(CONNECT_TIMEOUT));
    let schemes = HttpsConnectorBuilder::new().with_tls_config(tls).https_or_http();
    Ok(if is_http2 {
        schemes.enable_http2().wrap_connector(tcp)
    } else {
        schemes.enable_http1().wrap_connector(tcp)
    })
}

/// The innermost cause, which is the one that says what happened.
pub fn cause(error: &(dyn StdError + 'static)) -> String {
    std::iter::successors(Some(error), |error| (*error).source())
        .last()
        .map(ToString::to_string)
        .unwrap_or_default()
}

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
    let listener = listener.tap_io(|connection| drop(connection.set_nodelay(true)));
    axum::serve(listener, routes).with_graceful_shutdown(stop).await.map_err(Error::unavailable)
}
