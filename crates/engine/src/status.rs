//! Reports how a store is doing, and which server holds it.
//!
//! A server keeps a file in the store's folder locked, and writes its URL there. The lock ends with
//! the process, so a server that has crashed is never taken for a running one.

use std::fs::{File, TryLockError};
use std::io::{self, Write};
use std::time::Duration;

use reprise_model::consumer::Topic;
use reprise_model::{Error, RecordTime, Result, Version};
use serde::{Deserialize, Serialize};

use crate::Engine;

/// A server holds a lock on this file, and writes its URL there.
const SERVER_FILE: &str = "server.lock";
/// A server tries several times, since `reprise status` holds the lock too for an instant.
const CLAIM_TRIES: u32 = 20;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Status {
    pub version: i64,
    pub position: i64,
    /// There are fewer events than positions once some have been erased.
    pub events: i64,
    pub entity_types: usize,
    pub archive_files: usize,
    pub archive_bytes: u64,
    pub log_bytes: u64,
    /// This is the age of the oldest event that is only in the log.
    pub unarchived_seconds: f64,
    pub remote_archive: Option<RemoteStatus>,
    pub free_disk_bytes: u64,
    pub views: usize,
    pub consumers: Vec<ConsumerStatus>,
    pub server: Option<String>,
    /// Only a shared store has a cluster.
    #[serde(default)]
    pub cluster: Option<ClusterStatus>,
    /// This says why the store refuses writes. Only the process that tried one knows.
    pub write_failure: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ClusterStatus {
    pub is_writer: bool,
    /// This is the URL of the server that has taken over last.
    pub writer: Option<String>,
    /// A follower last knew this long ago that it had every commit.
    pub lag_seconds: f64,
    pub cached_bytes: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ConsumerStatus {
    pub name: String,
    pub lag_events: i64,
    pub parked_events: usize,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RemoteStatus {
    pub url: String,
    pub version: i64,
    /// This is the age of the oldest commit that the remote archive lacks.
    pub lag_seconds: f64,
}

impl Status {
    pub fn of(engine: &Engine) -> Result<Self> {
        let snapshot = engine.visible_snapshot()?;
        let catalog = snapshot.catalog();
        let (log_bytes, oldest) = snapshot.unarchived();
        let consumers = catalog.consumers.iter().map(|(name, consumer)| ConsumerStatus {
            name: name.clone(),
            lag_events: if matches!(consumer.topic, Topic::Events(_)) {
                catalog.position.0 - consumer.cursor
            } else {
                0
            },
            parked_events: consumer.parked.len(),
        });
        let age = |since: Option<RecordTime>| {
            since.map_or(0, |time| engine.now().micros() - time.micros()).max(0) as f64 / 1e6
        };
        let remote = catalog.archive.clone().zip(snapshot.shipped_version());
        Ok(Self {
            version: catalog.version.0,
            position: catalog.position.0,
            events: match catalog.fork {
                Some(_) => catalog.position.0 - snapshot.erased_positions()?.len() as i64,
                None => catalog.event_count() as i64,
            },
            entity_types: catalog.tables.len(),
            archive_files: catalog.files().count(),
            archive_bytes: catalog.files().map(|(_, file)| file.bytes).sum(),
            log_bytes,
            unarchived_seconds: age(oldest),
            remote_archive: remote.map(|(url, Version(version))| {
                let next = snapshot.version(Version(version + 1)).ok();
                RemoteStatus { url, version, lag_seconds: age(next.map(|it| it.record_time)) }
            }),
            free_disk_bytes: fs4::available_space(engine.folder())
                .map_err(|error| engine.in_folder(&error))?,
            views: catalog.views().count(),
            consumers: consumers.collect(),
            server: engine.server_url(),
            cluster: engine.replica_status().map(|standing| ClusterStatus {
                is_writer: standing.is_writer,
                writer: standing.writer_url,
                lag_seconds: if standing.is_writer { 0.0 } else { standing.lag.as_secs_f64() },
                cached_bytes: engine.store.cached_bytes(),
            }),
            write_failure: engine.write_failure().map(|error| error.to_string()),
        })
    }
}

/// Marks the store as served until the file is closed. A store has one server.
pub fn claim_for_server(engine: &Engine, url: &str) -> Result<File> {
    let path = engine.folder().join(SERVER_FILE);
    let mut file = File::options()
        .create(true)
        .append(true)
        .open(path)
        .map_err(|error| engine.in_folder(&error))?;
    for _ in 0..CLAIM_TRIES {
        match file.try_lock() {
            Ok(()) => {
                let written = file.set_len(0).and_then(|()| file.write_all(url.as_bytes()));
                return written.map(|()| file).map_err(|error| engine.in_folder(&error));
            }
            Err(TryLockError::WouldBlock) => std::thread::sleep(Duration::from_millis(10)),
            Err(TryLockError::Error(error)) => return Err(engine.in_folder(&error)),
        }
    }
    Err(Error::invalid(format!(
        "{} is already served at {}",
        engine.folder().display(),
        engine.server_url().unwrap_or_default()
    )))
}

impl Engine {
    pub(crate) fn server_url(&self) -> Option<String> {
        let file = File::open(self.folder().join(SERVER_FILE)).ok()?;
        let is_held = file.try_lock_shared().is_err();
        if is_held { io::read_to_string(&file).ok() } else { None }
    }

    fn in_folder(&self, error: &io::Error) -> Error {
        Error::unavailable(format!("{}: {error}", self.folder().display()))
    }
}
