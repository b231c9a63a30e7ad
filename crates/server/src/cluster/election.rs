//! Decides when to try a takeover.
//!
//! A follower asks the writer for a *beat*, which the writer holds back until it has a new entry or a
//! moment has passed. So followers hear of commits at once, and an idle cluster hardly asks the log.
//! A follower takes over when the log stands still, and the writer has resigned, has ended, or has
//! been silent for a while. A wrong guess costs a change of writer, and never an event.

use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::body::{Body, to_bytes};
use axum::extract::Request;
use reprise_engine::ReplicaStatus;
use reprise_model::{Error, Result};
use serde::{Deserialize, Serialize};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::{Cluster, Writer};
use crate::threads::blocking;

pub const BEAT_PATH: &str = "/internal/beat";
const BEAT_INTERVAL: Duration = Duration::from_millis(250);
const BEAT_TIMEOUT: Duration = Duration::from_millis(1500);
const LONGEST_SILENCE: Duration = Duration::from_millis(2500);
/// An idle writer reads the log at this interval, to learn whether it has been replaced.
const LOG_CHECK_INTERVAL: Duration = Duration::from_secs(5);
const CUT_OFF_AFTER: Duration = Duration::from_secs(5);
const PAUSE: Duration = Duration::from_millis(50);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(250);

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Beat {
    /// The server is the writer, and this is its last entry.
    Writer(u64),
    Claiming,
    Follower,
}

enum BeatOutcome {
    Writer(u64),
    /// The writer has resigned, or there has never been one.
    Nobody,
    /// Nothing listens at the writer's address.
    Refusal(Error),
    Silence(Error),
}

/// What a server remembers from one round to the next.
struct FollowerState {
    /// The writer last gave a sign of life at this time.
    heard_at: Instant,
    /// This was the log's last entry at that time.
    heard_sequence: u64,
    /// This server last lost the log to another at this time.
    replaced_at: Option<Instant>,
}

impl Cluster {
    /// Answers a follower whose last entry is `last_entry`. If this server is the writer and has
    /// nothing newer, it holds the answer back until it has, or a moment has passed.
    pub async fn beat(&self, last_entry: Option<u64>) -> Beat {
        let mut news = self.engine.news();
        if matches!(self.beat_now(), Beat::Writer(sequence) if Some(sequence) == last_entry) {
            let _ = timeout(BEAT_INTERVAL, news.changed()).await;
        }
        self.beat_now()
    }

    fn beat_now(&self) -> Beat {
        match (self.known.borrow().writer == Writer::Claiming, self.replica_status()) {
            (_, ReplicaStatus { is_writer: true, sequence, .. }) => Beat::Writer(sequence),
            (true, _) => Beat::Claiming,
            (false, _) => Beat::Follower,
        }
    }

    fn replica_status(&self) -> ReplicaStatus {
        self.engine.replica_status().expect("a cluster has a shared store")
    }

    fn publish(&self, writer: Writer) {
        let standing = self.replica_status();
        let is_cut_off = self.engine.write_failure().is_some() && standing.lag > CUT_OFF_AFTER;
        let now = super::ClusterState { writer, epoch: standing.writer_epoch, is_cut_off };
        self.known.send_if_modified(|known| std::mem::replace(known, now.clone()) != now);
    }

    /// Runs until the server stops, and then hands the log over if it has it.
    pub async fn take_part(self: Arc<Self>, stopping: CancellationToken) {
        let mut state = FollowerState {
            heard_at: Instant::now(),
            heard_sequence: self.replica_status().sequence,
            replaced_at: None,
        };
        let mut last_failure = None;
        while !stopping.is_cancelled() {
            let round = match self.replica_status() {
                standing if standing.is_writer => self.lead(&standing, &stopping).await,
                standing => self.follow(&standing, &mut state, &stopping).await,
            };
            let failure = round.err().map(|error| error.to_string());
            if let Some(error) = &failure {
                if failure != last_failure {
                    tracing::error!(error, "cannot take part in the cluster");
                }
                let writer = self.known.borrow().writer.clone();
                self.publish(if matches!(writer, Writer::There(_)) {
                    writer
                } else {
                    Writer::Unknown
                });
                sleep(PAUSE_AFTER_FAILURE).await;
            }
            last_failure = failure;
        }
        self.resign().await;
    }

    async fn resign(&self) {
        let engine = self.engine.clone();
        let _ = tokio::task::spawn_blocking(move || engine.store().resign()).await;
        self.publish(Writer::Unknown);
    }

    async fn lead(&self, standing: &ReplicaStatus, stopping: &CancellationToken) -> Result<()> {
        self.publish(Writer::Here);
        if standing.lag > LOG_CHECK_INTERVAL || self.engine.write_failure().is_some() {
            let looked = self.catch_up().await;
            if looked.is_err() {
                // Another server may still reach the log.
                self.resign().await;
            }
            return looked;
        }
        stopping.run_until_cancelled(sleep(PAUSE)).await;
        Ok(())
    }

    async fn follow(
        &self,
        standing: &ReplicaStatus,
        state: &mut FollowerState,
        stopping: &CancellationToken,
    ) -> Result<()> {
        let url = standing.writer_url.clone().filter(|url| *url != self.url);
        if self.known.borrow().writer == Writer::Here {
            tracing::warn!(writer = url, "this server is no longer the writer");
            state.replaced_at = url.is_some().then(Instant::now);
            self.publish(Writer::Unknown);
        }
        let heard = match &url {
            Some(url) => self.ask(url, standing.sequence).await,
            None => BeatOutcome::Nobody,
        };
        if let (BeatOutcome::Writer(sequence), Some(url)) = (&heard, url) {
            state.heard_at = Instant::now();
            state.heard_sequence = *sequence;
            if self.replica_status().writer_epoch == standing.writer_epoch {
                self.publish(Writer::There(url));
            }
            if *sequence > standing.sequence || self.engine.write_failure().is_some() {
                return self.catch_up().await;
            } else if *sequence < standing.sequence {
                // This server has read an entry that the writer is still appending.
                sleep(PAUSE / 10).await;
            }
            self.engine.store().note_current();
            return Ok(());
        }
        self.publish(Writer::Unknown);
        self.catch_up().await?;
        let now = self.replica_status();
        if now.writer_epoch != standing.writer_epoch || now.sequence != state.heard_sequence {
            state.heard_at = Instant::now();
            state.heard_sequence = now.sequence;
            return Ok(());
        }
        // Two servers that refuse each other's connections must not take turns without a pause.
        let is_rested = state.replaced_at.is_none_or(|at| at.elapsed() > LONGEST_SILENCE);
        let cause = match heard {
            BeatOutcome::Nobody => Some("no server was the writer".to_owned()),
            BeatOutcome::Refusal(error) if is_rested => Some(error.to_string()),
            BeatOutcome::Silence(error) if state.heard_at.elapsed() > LONGEST_SILENCE => {
                Some(error.to_string())
            }
            _ => None,
        };
        match cause.filter(|_| !stopping.is_cancelled()) {
            Some(cause) if self.take_over(now.sequence).await? => {
                tracing::info!(cause, "this server is the writer now")
            }
            _ => sleep(PAUSE).await,
        }
        Ok(())
    }

    async fn ask(&self, url: &str, sequence: u64) -> BeatOutcome {
        let asked = async {
            let request =
                Request::get(format!("{BEAT_PATH}?{sequence}")).body(Body::empty()).ok()?;
            let response = match self.peers.call(url, request).await {
                Ok(response) => response,
                Err(failure) if failure.is_refused => {
                    return Some(BeatOutcome::Refusal(failure.error));
                }
                Err(failure) => return Some(BeatOutcome::Silence(failure.error)),
            };
            match serde_json::from_slice(&to_bytes(response.into_body(), 1000).await.ok()?).ok()? {
                Beat::Writer(sequence) => Some(BeatOutcome::Writer(sequence)),
                Beat::Follower => Some(BeatOutcome::Nobody),
                Beat::Claiming => None,
            }
        };
        let silence = || {
            BeatOutcome::Silence(Error::unavailable(format!("the writer {url} does not answer")))
        };
        timeout(BEAT_TIMEOUT, asked).await.ok().flatten().unwrap_or_else(silence)
    }

    async fn take_over(&self, sequence: u64) -> Result<bool> {
        self.publish(Writer::Claiming);
        let engine = self.engine.clone();
        let url = self.url.clone();
        let is_taken = blocking(move || engine.take_over(&url, sequence)).await?;
        self.publish(if is_taken { Writer::Here } else { Writer::Unknown });
        if is_taken {
            let engine = self.engine.clone();
            tokio::task::spawn_blocking(move || {
                engine.prepare_writer().inspect_err(
                    |error| tracing::error!(%error, "cannot finish what the last writer left"),
                )
            });
        }
        Ok(is_taken)
    }
}
