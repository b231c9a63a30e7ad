//! Keeps a copy of the archive on S3 or HDFS, and restores a store from it.
//!
//! The copy is brought up to date after a commit, and is no part of it. So a failure here leaves
//! the copy behind, and loses nothing in the store.

use std::path::Path;
use std::sync::Arc;

use reprise_model::bucket::Bucket;
use reprise_model::clock::SystemClock;
use reprise_model::{Error, Result, Version};
use reprise_remote::{Location, Objects};
use reprise_store::disk::SystemDisk;
use reprise_store::{Copied, RemoteArchive};

use crate::{Engine, Observer};

fn with_archive<T>(url: &str, work: impl FnOnce(RemoteArchive<'_>) -> Result<T>) -> Result<T> {
    let bucket: &dyn Bucket = &Objects::try_from(url.parse::<Location>()?)?;
    work(RemoteArchive { url, bucket })
}

/// Makes a new store in an empty folder.
pub fn restore_archive(url: &str, to: &Path, observer: &dyn Observer) -> Result<Copied> {
    with_archive(url, |archive| {
        let on_progress = |done, total| observer.progress(done, total);
        archive.restore(Arc::new(SystemDisk), Arc::new(SystemClock), to, &on_progress)
    })
}

/// Brings the remote archive, if there is one, up to date. If it `is_thorough`, it also sends
/// what has gone missing there.
pub fn ship(engine: &Engine, is_thorough: bool) -> Result<()> {
    let engine = engine.on_line(None);
    let Some(url) = engine.store.snapshot()?.catalog().archive.clone() else { return Ok(()) };
    let on_progress = |done, total| engine.observer.progress(done, total);
    let caches = engine.views.state_files()?;
    with_archive(&url, |archive| archive.ship(&engine.store, &caches, is_thorough, &on_progress))
        .map_err(|error| error.at("all is stored here, but the remote archive is behind"))
}

impl Engine {
    pub(crate) fn set_archive(&self, given: Option<&str>) -> Result<Version> {
        self.require_main_line("the remote archive holds the whole store")?;
        if self.replica_status().is_some() {
            return Err(Error::invalid(
                "a shared store's archive is remote already. For a copy, use `reprise backup`",
            ));
        }
        let location = given.map(|given| self.allowed_location(given)).transpose()?;
        if let Some(location) = &location {
            let own = Location::given(&self.folder().to_string_lossy())?;
            if location.within(&own).is_some() {
                return Err(Error::invalid(
                    "the remote archive cannot lie in the store's own folder",
                ));
            }
            with_archive(&location.to_string(), |archive| archive.claim(&self.store.snapshot()?))?;
        }
        let version = self.write(|writer| writer.set_archive(location.map(String::from)))?;
        self.store.archive().map(|()| version)
    }
}
