//! The HTTP client sends a request exactly as it is given. It adds no header but `Host`, follows no
//! redirect, and uses no proxy.

use std::time::Duration;

use axum::body::Body;
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use reprise_model::Result;
use reprise_remote::tls;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

pub type Connector = HttpsConnector<HttpConnector>;
pub type Client = hyper_util::client::legacy::Client<Connector, Body>;

pub fn new(is_secure: bool, is_http2: bool) -> Result<Client> {
    Ok(hyper_util::client::legacy::Client::builder(TokioExecutor::new())
        .http2_only(is_http2)
        .build(connector(is_secure, is_http2)?))
}

pub fn connector(is_secure: bool, is_http2: bool) -> Result<Connector> {
    let tls = tls::trusting(if is_secure { tls::system_roots() } else { Vec::new() })?;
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
