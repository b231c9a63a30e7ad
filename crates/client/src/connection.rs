//! Calls over gRPC, and what their failures mean.

use std::error::Error as _;
use std::time::{Duration, Instant};

use futures::stream::BoxStream;
use futures::{Stream, StreamExt, TryStreamExt, stream};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use prost::Message;
use reprise_model::{Error, ErrorKind, Result, innermost_cause};
use tonic::client::Grpc;
use tonic::codegen::http::uri::PathAndQuery;
use tonic::metadata::AsciiMetadataValue;
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint};
use tonic::{Code, Request, Status};
use tonic_prost::ProstCodec;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// A server that has vanished is noticed by these, however long a call may rightly take.
const PING_INTERVAL: Duration = Duration::from_secs(20);
const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

/// How to reach a server.
#[derive(Clone)]
#[non_exhaustive]
pub struct Options {
    /// The bearer token.
    pub token: Option<String>,
    /// The PEM certificate that an `https` server's must be signed with. By default the system's.
    pub ca_certificate: Option<Vec<u8>>,
    /// The branch that every call reads and writes. By default the main line.
    pub branch: Option<String>,
    /// How long to keep trying while the server is busy or out of reach. By default a minute.
    pub retry_for: Duration,
}

impl Default for Options {
    fn default() -> Self {
        Self { token: None, ca_certificate: None, branch: None, retry_for: Duration::from_secs(60) }
    }
}

#[derive(Clone)]
pub struct Connection {
    url: String,
    grpc: Grpc<Channel>,
    authorization: Option<AsciiMetadataValue>,
    branch: Option<AsciiMetadataValue>,
    retry_for: Duration,
}

impl Connection {
    pub fn new(url: &str, options: Options) -> Result<Self> {
        let not_a_url = || {
            Error::invalid(format!("{url} is not a server's URL, such as http://127.0.0.1:7420"))
        };
        let mut endpoint = Endpoint::from_shared(url.to_owned()).map_err(|_| not_a_url())?;
        match (endpoint.uri().scheme_str(), endpoint.uri().path(), options.ca_certificate) {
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
                    .tls_config(tls)
                    .map_err(|error| Error::invalid(innermost_cause(&error)).at("TLS"))?;
            }
            _ => return Err(not_a_url()),
        }
        let channel = endpoint
            .connect_timeout(CONNECT_TIMEOUT)
            .http2_keep_alive_interval(PING_INTERVAL)
            .connect_lazy();
        let authorization =
            options.token.map(|token| format!("Bearer {token}").parse()).transpose();
        let encoded = |name: String| utf8_percent_encode(&name, NON_ALPHANUMERIC).to_string();
        let branch = options.branch.map(|name| encoded(name).parse());
        Ok(Self {
            url: url.to_owned(),
            grpc: Grpc::new(channel).max_decoding_message_size(usize::MAX),
            authorization: authorization
                .map_err(|_| Error::invalid("a token must be printable ASCII"))?,
            branch: branch.transpose().map_err(Error::bug)?,
            retry_for: options.retry_for,
        })
    }

    /// On the wire every kind of call is a stream each way.
    pub async fn stream<In, Out>(
        &self,
        path: &'static str,
        input: impl Stream<Item = In> + Send + 'static,
    ) -> Result<BoxStream<'static, Result<Out>>>
    where
        In: Message + 'static,
        Out: Message + Default + 'static,
    {
        let (mut request, mut grpc, url) =
            (Request::new(input), self.grpc.clone(), self.url.clone());
        if let Some(authorization) = &self.authorization {
            request.metadata_mut().insert("authorization", authorization.clone());
        }
        if let Some(branch) = &self.branch {
            request.metadata_mut().insert("reprise-branch", branch.clone());
        }
        grpc.ready().await.map_err(|error| unreachable(&url, &error))?;
        let response =
            grpc.streaming(request, PathAndQuery::from_static(path), ProstCodec::default()).await;
        let output = response.map_err(|status| failure(&url, &status))?.into_inner();
        Ok(output.map_err(move |status| failure(&url, &status)).boxed())
    }

    pub async fn many<In, Out>(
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

    /// For calls that may be repeated.
    pub async fn one<In, Out>(&self, path: &'static str, request: In) -> Result<Out>
    where
        In: Message + Clone + 'static,
        Out: Message + Default + 'static,
    {
        let mut patience = self.patience();
        loop {
            let answers =
                async { self.many(path, request.clone()).await?.try_collect::<Vec<Out>>().await };
            match answers.await.map(|mut answers| answers.pop()) {
                Ok(answer) => return answer.ok_or_else(|| Error::bug("the server gave no answer")),
                Err(error) => patience.wait(error).await?,
            }
        }
    }

    pub fn patience(&self) -> Patience {
        Patience { limit: self.retry_for, first_failure: None, pause: FIRST_PAUSE }
    }
}

pub struct Patience {
    limit: Duration,
    first_failure: Option<Instant>,
    pause: Duration,
}

impl Patience {
    /// Pauses before another try, or gives the error back if there is to be none.
    pub async fn wait(&mut self, error: Error) -> Result<()> {
        // Every event has an id by now, so sending it again is safe whatever became of it.
        if !matches!(error.kind(), ErrorKind::Unavailable | ErrorKind::OutcomeUnknown)
            || self.first_failure.get_or_insert_with(Instant::now).elapsed() >= self.limit
        {
            return Err(error);
        }
        tokio::time::sleep(self.pause).await;
        self.pause = (self.pause * 2).min(LONGEST_PAUSE);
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
