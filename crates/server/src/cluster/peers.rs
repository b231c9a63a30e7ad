//! Calls the other servers of a cluster. Requests of every kind go to them as HTTP/2.

use std::time::Duration;

use axum::body::Body;
use axum::extract::Request;
use axum::response::Response;
use parking_lot::Mutex;
use reprise_model::names::quote;
use reprise_model::{Error, Result, innermost_cause};
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint};
use tower::ServiceExt;
use url::{Host, Url};

use crate::Transport;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
const PING_INTERVAL: Duration = Duration::from_secs(2);
const PING_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Peers {
    tls: ClientTlsConfig,
    is_insecure: bool,
    /// One connection is enough, since a server only ever calls the writer.
    last: Mutex<Option<(String, Channel)>>,
}

/// Why a request got no answer.
pub struct CallFailure {
    pub error: Error,
    /// Whether it is sure that the request has not arrived.
    pub is_unsent: bool,
    /// Whether the other machine has said that nothing listens there.
    pub is_refused: bool,
}

impl Peers {
    pub fn new(authority: Option<String>, transport: &Transport) -> Self {
        let tls = match authority {
            Some(pem) => ClientTlsConfig::new().ca_certificate(Certificate::from_pem(pem)),
            None => ClientTlsConfig::new().with_native_roots(),
        };
        let is_insecure = matches!(transport, Transport::Insecure);
        Self { tls: tls.timeout(CONNECT_TIMEOUT), is_insecure, last: Mutex::default() }
    }

    /// Clients' tokens travel to the writer, so its URL is held to the rules of this server's own.
    pub fn check(&self, text: &str) -> Result<()> {
        let is_plain = |url: &Url| {
            matches!(url.scheme(), "http" | "https")
                && url.path() == "/"
                && url.username().is_empty()
        };
        let url = Url::parse(text).ok().filter(is_plain).ok_or_else(|| {
            Error::invalid(format!(
                "{} is not a server's URL, such as https://a.example:7420",
                quote(text)
            ))
        })?;
        let (is_local, is_any) = match url.host() {
            Some(Host::Ipv4(address)) => (address.is_loopback(), address.is_unspecified()),
            Some(Host::Ipv6(address)) => (address.is_loopback(), address.is_unspecified()),
            host => (host == Some(Host::Domain("localhost")), false),
        };
        if is_any {
            Err(Error::invalid(format!(
                "the other servers cannot call {text}. Give the URL by which they reach this one"
            )))
        } else if url.scheme() == "http" && !is_local && !self.is_insecure {
            Err(Error::invalid(format!("{text} has no TLS. Use https, or give --insecure")))
        } else {
            Ok(())
        }
    }

    fn channel(&self, url: &str) -> Result<Channel> {
        let mut last = self.last.lock();
        if let Some((_, channel)) = last.as_ref().filter(|(known, _)| known == url) {
            return Ok(channel.clone());
        }
        self.check(url)?;
        let mut endpoint = Endpoint::from_shared(url.to_owned())
            .map_err(Error::invalid)?
            .connect_timeout(CONNECT_TIMEOUT)
            .http2_adaptive_window(true)
            .http2_keep_alive_interval(PING_INTERVAL)
            .keep_alive_timeout(PING_TIMEOUT);
        if url.starts_with("https") {
            endpoint = endpoint
                .tls_config(self.tls.clone())
                .map_err(|it| Error::invalid(innermost_cause(&it)))?;
        }
        Ok(last.insert((url.to_owned(), endpoint.connect_lazy())).1.clone())
    }

    pub async fn call(&self, url: &str, mut request: Request) -> Result<Response, CallFailure> {
        let error =
            |cause: String| Error::unavailable(format!("cannot reach the writer {url}: {cause}"));
        let unusable = |cause: Error| CallFailure {
            error: error(cause.to_string()),
            is_unsent: true,
            is_refused: false,
        };
        let channel = self.channel(url).map_err(unusable)?;
        *request.version_mut() = axum::http::Version::HTTP_2;
        match channel.oneshot(request.map(tonic::body::Body::new)).await {
            Ok(response) => Ok(response.map(Body::new)),
            Err(failure) => {
                let first: &(dyn std::error::Error + 'static) = &failure;
                let causes = || std::iter::successors(Some(first), |it| it.source());
                let mut kinds =
                    causes().filter_map(|it| it.downcast_ref().map(std::io::Error::kind));
                Err(CallFailure {
                    error: error(innermost_cause(&failure)),
                    is_unsent: causes().any(|it| it.is::<tonic::ConnectError>()),
                    is_refused: kinds.any(|kind| kind == std::io::ErrorKind::ConnectionRefused),
                })
            }
        }
    }
}
