//! Stores that several servers share through a log on S3 or Kafka.
//!
//! One server is the writer, and the others follow the log with their folders as caches. This
//! module opens such a store, moves a local store there, and keeps a follower up to date. The
//! server decides when to take over.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use reprise_model::shared_log::SharedLog;
use reprise_model::{Error, Result, Version};
use reprise_remote::{Address, Location, Objects, System, broker};
use reprise_store::{BucketLog, Copied, ReplicaStatus, Sharing, Store};
use reprise_views::Views;

use crate::maintenance::WHOLE_COPY;
use crate::{Engine, Host};

/// The time-out is short, because a server answers nobody while it waits for the log.
const LOG_TIMEOUT: Duration = Duration::from_secs(10);
const ARCHIVE_TIMEOUT: Duration = Duration::from_secs(60);

/// Connects to a shared log and its archive. A log on S3 is its own archive unless another is given.
pub fn sharing(log: &str, archive: Option<&str>) -> Result<Sharing> {
    let is_kafka = System::of(log).is_some();
    if !is_kafka && !Location::has_scheme(log) {
        return Err(Error::invalid(
            "--log is s3://BUCKET/PATH, kafka://HOST/TOPIC or file:///PATH",
        ));
    }
    let archive: Location = match archive {
        Some(url) => url.parse().map_err(|error: Error| error.at("--archive"))?,
        None if is_kafka => {
            return Err(Error::invalid(
                "a log on Kafka needs a place for the files: give --archive s3://BUCKET/PATH",
            ));
        }
        None => log.parse()?,
    };
    let log: Arc<dyn SharedLog> = if is_kafka {
        let address: Address = log.parse()?;
        broker::open_log(&address).map_err(|error| error.at(&address))?.into()
    } else {
        let location: Location = log.parse()?;
        let bucket = Objects::try_from(location.clone())?.within(LOG_TIMEOUT);
        Arc::new(BucketLog::new(Arc::new(bucket), location.to_string()))
    };
    let archive_url = archive.to_string();
    let archive = Arc::new(Objects::try_from(archive)?.within(ARCHIVE_TIMEOUT));
    Ok(Sharing { log, archive, archive_url })
}

impl Engine {
    /// Opens a shared store as a follower, with the folder at `path` as its cache.
    pub fn open_shared(
        host: Host,
        path: &Path,
        sharing: Sharing,
        cache_bytes: u64,
        may_create: bool,
    ) -> Result<Self> {
        Store::open_shared(host.disk, host.clock, path, sharing, cache_bytes, may_create)
            .map(Self::of)
    }

    /// Moves the store to a shared log, and leaves its folder as a backup.
    pub fn share(&self, sharing: &Sharing) -> Result<Copied> {
        self.require_main_line(WHOLE_COPY)?;
        if let Some(url) = self.server_url() {
            return Err(Error::invalid(format!(
                "the store is served at {url}. Stop that server first"
            )));
        }
        self.store.share(sharing, &|done, total| self.observer.progress(done, total))
    }

    /// Returns this process's role and lag, or `None` if the store is not shared.
    pub fn replica_status(&self) -> Option<ReplicaStatus> {
        self.store.replica_status()
    }

    /// Whether this process may commit. Every process may if the store is not shared.
    pub fn is_writer(&self) -> bool {
        self.replica_status().is_none_or(|standing| standing.is_writer)
    }

    /// After this, reads see every commit that was acknowledged before it began.
    pub fn catch_up(&self) -> Result<()> {
        self.store.catch_up()
    }

    /// See [`Store::take_over`].
    pub fn take_over(&self, url: &str, sequence: u64) -> Result<bool> {
        // Another server may have moved the consumers' cursors since this one's last term.
        self.groups.clear();
        self.store.take_over(url, sequence)
    }

    /// Does the part of maintenance that concerns only this process's disk.
    pub fn tidy_cache(&self) -> Result<()> {
        self.remove_old_runs(false)?;
        self.on_views(Views::remove_unused)
    }

    /// Removes what this process's disk holds of erased events, unless it has done so for the erasure
    /// `followed`. Returns the last erasure of which nothing is left here.
    pub fn follow_erasure(&self, followed: Version) -> Result<Version> {
        let last = self.store.snapshot()?.catalog().last_erasure();
        if last == followed {
            return Ok(last);
        }
        let is_empty = self.store.empty_cache();
        let is_done = self.erase_beside_store()?.is_none() && is_empty;
        Ok(if is_done { last } else { followed })
    }
}
