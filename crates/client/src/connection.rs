//! A connection makes gRPC calls to one server at a time. After a transient failure it fails over
//! to the next server, and a call that is safe to repeat is retried with back-off.

use std::error::Error as _;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use futures::stream::BoxStream;
use futures::{Stream, StreamExt, TryStreamExt, stream};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use prost::Message;
use reprise_model::backoff::Backoff;
use reprise_model::{Error, ErrorKind, Result, innermost_cause};
use tonic::client::Grpc;
use tonic::codegen::http::uri::PathAndQuery;
use tonic::metadata::{AsciiMetadataValue, MetadataMap};
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint};
use tonic::{Code, Request, Status};
use tonic_prost::ProstCodec;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// Pings at this interval notice a server that has vanished, however long a call may rightly take.
const PING_INTERVAL: Duration = Duration::from_secs(20);
/// One server among several is given up on after this long without a sign of life.
const SHORT_TIMEOUT: Duration = Duration::from_secs(3);
const BACKOFF: Backoff = Backoff::new(Duration::from_millis(50), Duration::from_secs(2));

/// Says how to reach a server.
#[derive(Clone)]
#[non_exhaustive]
pub struct Options {
    /// This bearer token is sent with every call.
    pub token: Option<String>,
    /// An `https` server's certificate must be signed with this PEM certificate, or by default with
    /// one of the system's.
    pub ca_certificate: Option<Vec<u8>>,
    /// Every call reads and writes this branch, or by default the main line.
    pub branch: Option<String>,
    /// If this is set, a read may lack a cluster's newest commits, which makes it quicker. It is
    /// off by default.
    pub stale_reads: bool,
    /// A call keeps trying for this long while the server is busy or out of reach. The default is a
    /// minute.
    pub retry_for: Duration,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            token: None,
            ca_certificate: None,
            branch: None,
            stale_reads: false,
            retry_for: Duration::from_secs(60),
        }
    }
}

#[derive(Clone)]
pub struct Connection {
    servers: Arc<[Server]>,
    /// This count of fail-overs also tells which server is in use.
    failovers: Arc<AtomicUsize>,
    metadata: Arc<MetadataMap>,
    retry_for: Duration,
}

struct Server {
    url: String,
    grpc: Grpc<Channel>,
}

impl Server {
    /// Connects lazily. If the client `has_others`, the time-outs are shorter, so that it fails
    /// over sooner.
    fn new(url: &str, certificate: Option<&[u8]>, has_others: bool) -> Result<Self> {
        let not_a_url = || {
            Error::invalid(format!("{url} is not a server's URL, such as http://127.0.0.1:7420"))
        };
        let mut endpoint = Endpoint::from_shared(url.to_owned()).map_err(|_| not_a_url())?;
        let (connect_timeout, ping_interval, ping_timeout) = match has_others {
            true => (SHORT_TIMEOUT, SHORT_TIMEOUT / 3, SHORT_TIMEOUT),
            false => (CONNECT_TIMEOUT, PING_INTERVAL, PING_INTERVAL),
        };
        match (endpoint.uri().scheme_str(), endpoint.uri().path(), certificate) {
            (Some("http"), "/", None) => {}
            (Some("http"), "/", Some(_)) => {
                return Err(Error::invalid(format!(
                    "a certificate is given, but {url} is not https"
                )));
            }
            (Some("https"), "/", certificate) => {
                let tls = match certificate {
                    Some(pem) => ClientTlsConfig::new().ca_certificate(Certificate::from_pem(pem)),
                    None => ClientTlsConfig::new().with_native_roots(),
                };
                endpoint = endpoint
                    .tls_config(tls.timeout(connect_timeout))
                    .map_err(|error| Error::invalid(innermost_cause(&error)).at("TLS"))?;
            }
            _ => return Err(not_a_url()),
        }
        let channel = endpoint
            .connect_timeout(connect_timeout)
            .http2_keep_alive_interval(ping_interval)
            .keep_alive_timeout(ping_timeout)
            .connect_lazy();
        Ok(Self {
            url: url.to_owned(),
            grpc: Grpc::new(channel).max_decoding_message_size(usize::MAX),
        })
    }
}

impl Connection {
    pub fn new(urls: &str, options: Options) -> Result<Self> {
        let server = |url: &str| {
            Server::new(url.trim(), options.ca_certificate.as_deref(), urls.contains(','))
        };
        let servers = urls.split(',').map(server).collect::<Result<_>>()?;
        let mut metadata = MetadataMap::new();
        if let Some(token) = options.token {
            let value = format!("Bearer {token}").parse();
            let value = value.map_err(|_| Error::invalid("a token must be printable ASCII"))?;
            metadata.insert("authorization", value);
        }
        if let Some(name) = options.branch {
            let name = utf8_percent_encode(&name, NON_ALPHANUMERIC).to_string();
            metadata.insert("reprise-branch", name.parse().map_err(Error::bug)?);
        }
        if options.stale_reads {
            metadata.insert("reprise-read", AsciiMetadataValue::from_static("stale"));
        }
        Ok(Self {
            servers,
            failovers: Arc::default(),
            metadata: metadata.into(),
            retry_for: options.retry_for,
        })
    }

    /// On the wire every kind of call is a stream each way. After a failure that another server might
    /// not have, the next call goes to that one.
    pub async fn stream<In, Out>(
        &self,
        path: &'static str,
        input: impl Stream<Item = In> + Send + 'static,
    ) -> Result<BoxStream<'static, Result<Out>>>
    where
        In: Message + 'static,
        Out: Message + Default + 'static,
    {
        let failovers = self.failovers.clone();
        let seen = self.failovers.load(Ordering::Relaxed);
        let Server { url, grpc } = &self.servers[seen % self.servers.len()];
        let url = url.clone();
        let mut grpc = grpc.clone();
        let mut request = Request::new(input);
        request.metadata_mut().clone_from(&*self.metadata);
        let fail_over = move |error: &Error| {
            if error.is_transient() {
                // Calls that fail together move on only once.
                let _ = failovers.compare_exchange(
                    seen,
                    seen + 1,
                    Ordering::Relaxed,
                    Ordering::Relaxed,
                );
            }
        };
        grpc.ready().await.map_err(|error| unreachable(&url, &error)).inspect_err(&fail_over)?;
        let response =
            grpc.streaming(request, PathAndQuery::from_static(path), ProstCodec::default()).await;
        let output = response.map_err(|status| failure(&url, &status)).inspect_err(&fail_over)?;
        let output = output.into_inner().map_err(move |status| failure(&url, &status));
        Ok(output.inspect_err(fail_over).boxed())
    }

    /// Moves on to a server that is ready, if there is one. A call that cannot be repeated comes after this.
    pub async fn find_ready(&self) {
        /// The standard health service answers with it while the server is ready.
        const SERVING: i32 = 1;
        if self.servers.len() == 1 {
            return;
        }
        for _ in 0..self.servers.len() {
            let health = async {
                self.server_streaming("/grpc.health.v1.Health/Check", ()).await?.try_next().await
            };
            match health.await {
                Ok(Some(SERVING)) => return,
                Ok(_) => {
                    self.failovers.fetch_add(1, Ordering::Relaxed);
                }
                Err(_) => {}
            }
        }
    }

    pub async fn server_streaming<In, Out>(
        &self,
        path: &'static str,
        request: In,
    ) -> Result<BoxStream<'static, Result<Out>>>
    where
        In: Message + 'static,
        Out: Message + Default + 'static,
    {
        self.stream(path, stream::iter([request])).await
    }

    /// Makes a call with one answer, and retries it. So it is only for calls that are safe to
    /// repeat.
    pub async fn unary<In, Out>(&self, path: &'static str, request: In) -> Result<Out>
    where
        In: Message + Clone + 'static,
        Out: Message + Default + 'static,
    {
        let mut retries = self.retries();
        loop {
            let answers = async {
                self.server_streaming(path, request.clone()).await?.try_collect::<Vec<Out>>().await
            };
            match answers.await.map(|mut answers| answers.pop()) {
                Ok(answer) => return answer.ok_or_else(|| Error::bug("the server gave no answer")),
                Err(error) => retries.wait(error).await?,
            }
        }
    }

    pub fn retries(&self) -> Retries {
        Retries { limit: self.retry_for, first_failure: None, failures: 0 }
    }
}

/// Tracks the tries of one call, which end when failures have lasted for too long.
pub struct Retries {
    limit: Duration,
    first_failure: Option<Instant>,
    failures: u32,
}

impl Retries {
    /// Pauses before another try, or gives the error back if there is to be none.
    pub async fn wait(&mut self, error: Error) -> Result<()> {
        // Every event has an id by now, so sending it again is safe whatever became of it.
        if !error.is_transient()
            || self.first_failure.get_or_insert_with(Instant::now).elapsed() >= self.limit
        {
            return Err(error);
        }
        self.failures += 1;
        tokio::time::sleep(BACKOFF.after(self.failures)).await;
        Ok(())
    }
}

fn failure(url: &str, status: &Status) -> Error {
    if let Some(cause) = status.source() {
        return unreachable(url, cause);
    }
    let kind = match status.code() {
        Code::InvalidArgument => ErrorKind::InvalidInput,
        Code::NotFound | Code::Unimplemented => ErrorKind::NotFound,
        Code::Aborted => ErrorKind::Conflict,
        Code::DataLoss => ErrorKind::Corrupt,
        Code::Cancelled => ErrorKind::Cancelled,
        Code::Unauthenticated => ErrorKind::Unauthenticated,
        Code::PermissionDenied => ErrorKind::Forbidden,
        Code::ResourceExhausted | Code::OutOfRange => ErrorKind::TooLarge,
        Code::Unknown => ErrorKind::OutcomeUnknown,
        Code::Internal => ErrorKind::Bug,
        _ => ErrorKind::Unavailable,
    };
    Error::new(kind, status.message())
}

fn unreachable(url: &str, error: &(dyn std::error::Error + 'static)) -> Error {
    Error::unavailable(format!("cannot reach {url}: {}", innermost_cause(error)))
}
