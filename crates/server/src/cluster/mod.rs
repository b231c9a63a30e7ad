//! Lets a server be one of several that share a store.
//!
//! One of them is the writer. The others apply the log, answer reads, and [pass on](forward) what
//! only the writer can do. Each [watches](election) the writer, and takes over when it has gone.
//! None of this bears on safety, which rests on the store's shared log alone.

mod election;
mod forward;
mod peers;

use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, HttpBody};
use axum::extract::Request;
use axum::response::Response;
use futures::{StreamExt, stream};
use http_body_util::{BodyStream, StreamBody};
use reprise_engine::Engine;
use reprise_model::{Error, Result};
use tokio::sync::watch;

pub use self::election::BEAT_PATH;
use self::peers::Peers;
use crate::Transport;
use crate::threads::blocking;

/// A write waits so long for a takeover to end, which spares its client the retries.
const WAIT_FOR_WRITER: Duration = Duration::from_secs(5);

/// The settings of a server in a cluster. `reprise serve --help` explains each.
pub struct ClusterConfig {
    pub advertise: Option<String>,
    /// This PEM certificate signs those of the other servers, if the system does not know their
    /// authority.
    pub authority: Option<String>,
}

/// What a request needs of the cluster.
#[derive(Clone, Copy, PartialEq)]
pub enum Need {
    /// The request is about this server, and is answered even while the log is out of reach.
    Nothing,
    /// The request must see every commit that has been acknowledged.
    Read,
    /// The request must see those commits, and later ones too.
    Subscription,
    /// Only the writer can answer the request.
    Writer,
}

pub struct Cluster {
    engine: Engine,
    /// The other servers reach this one at this URL.
    url: String,
    peers: Peers,
    known: watch::Sender<ClusterState>,
}

/// What this server believes about the cluster. Requests wait for it to change.
#[derive(Clone, Default, PartialEq)]
struct ClusterState {
    writer: Writer,
    epoch: u64,
    /// Whether the log has been out of this server's reach for a while.
    is_cut_off: bool,
}

#[derive(Clone, Default, PartialEq)]
enum Writer {
    #[default]
    Unknown,
    /// This server is appending the entry that would make it the writer.
    Claiming,
    Here,
    There(String),
}

impl Cluster {
    /// `own_url` is that of the address that the server listens on.
    pub fn new(
        engine: Engine,
        config: &ClusterConfig,
        transport: &Transport,
        own_url: &str,
    ) -> Result<Arc<Self>> {
        let peers = Peers::new(config.authority.clone(), transport);
        let url = config.advertise.as_deref().unwrap_or(own_url).trim_end_matches('/').to_owned();
        peers.check(&url).map_err(|error| error.at("--advertise"))?;
        Ok(Arc::new(Self { engine, url, peers, known: watch::Sender::default() }))
    }

    pub fn host(&self) -> Option<String> {
        Some(url::Url::parse(&self.url).ok()?.host_str()?.to_owned())
    }

    pub async fn catch_up(&self) -> Result<()> {
        let engine = self.engine.clone();
        blocking(move || engine.catch_up()).await
    }

    /// Answers a request here, or forwards it if it needs a writer that is elsewhere. A read first
    /// catches up with the log, unless its client takes a stale answer.
    pub async fn route<F: Future<Output = Result<Response>>>(
        &self,
        request: Request,
        need: Need,
        is_stale: bool,
        answer_here: impl FnOnce(Request) -> F,
    ) -> Result<Response> {
        if need == Need::Writer {
            return self.on_writer(request, answer_here).await;
        } else if need != Need::Nothing && !is_stale {
            self.catch_up().await?;
        }
        let response = answer_here(request).await?;
        Ok(match need {
            // A subscriber would wait in vain on a server that is cut off, and can go on at
            // another.
            Need::Subscription => self.cut_when(response, |known| known.is_cut_off),
            _ => response,
        })
    }

    async fn on_writer<F: Future<Output = Result<Response>>>(
        &self,
        request: Request,
        answer_here: impl FnOnce(Request) -> F,
    ) -> Result<Response> {
        let known = self.find_writer().await?;
        let response = match &known.writer {
            Writer::There(url) => self.forward(request, url, known.epoch).await?,
            _ => answer_here(request).await?,
        };
        Ok(self.cut_when(response, move |now| {
            now.epoch != known.epoch || (known.writer == Writer::Here && now.writer != Writer::Here)
        }))
    }

    async fn find_writer(&self) -> Result<ClusterState> {
        let mut known = self.known.subscribe();
        let found = known.wait_for(|known| match known.writer {
            Writer::Here => self.engine.is_writer(),
            Writer::There(_) => true,
            _ => known.is_cut_off,
        });
        let found = tokio::time::timeout(WAIT_FOR_WRITER, found).await;
        let found = found.ok().and_then(|found| Some(found.ok()?.clone()));
        found.filter(|known| matches!(known.writer, Writer::Here | Writer::There(_))).ok_or_else(
            || {
                let cause = self.engine.write_failure().map(|error| format!(", as {error}"));
                Error::unavailable(format!(
                    "no server is the writer now{}",
                    cause.unwrap_or_default()
                ))
            },
        )
    }

    async fn until(&self, condition: impl FnMut(&ClusterState) -> bool) {
        drop(self.known.subscribe().wait_for(condition).await);
    }

    /// Breaks a streamed answer off with an error once `condition` holds, so that it never looks
    /// complete.
    fn cut_when(
        &self,
        response: Response,
        condition: impl FnMut(&ClusterState) -> bool + Send + 'static,
    ) -> Response {
        if response.body().size_hint().exact().is_some() {
            return response;
        }
        let mut known = self.known.subscribe();
        let cut = Box::pin(async move { drop(known.wait_for(condition).await) });
        response.map(|body| {
            let frames = stream::unfold(Some((BodyStream::new(body), cut)), async |going| {
                let (mut frames, mut cut) = going?;
                tokio::select! {
                    biased;
                    frame = frames.next() => Some((frame?, Some((frames, cut)))),
                    () = &mut cut => Some((Err(axum::Error::new("the cluster has changed")), None)),
                }
            });
            Body::new(StreamBody::new(frames.fuse()))
        })
    }
}
