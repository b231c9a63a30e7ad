//! Makes a new store from the newest shipment of a remote archive, and verifies every data file.

use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use reprise_model::clock::Clock;
use reprise_model::{Error, Result};

use super::{RemoteArchive, SHIPMENTS, Shipment};
use crate::archive::checked::CheckedFile;
use crate::disk::{Access, Disk};
use crate::folder::{self, Folder};
use crate::layout::FORMAT;
use crate::{Copied, Store};

const CHUNK_BYTES: u64 = 4 << 20;

impl RemoteArchive<'_> {
    /// `on_progress` gets bytes done and their total.
    pub fn restore(
        &self,
        disk: Arc<dyn Disk>,
        clock: Arc<dyn Clock>,
        path: &Path,
        on_progress: &dyn Fn(u64, u64),
    ) -> Result<Copied> {
        let Shipment { contents, log, .. } = self.restorable()?;
        let store = Store::at(Folder::new(disk, path), clock);
        store.restore_by(|target| {
            let mut done = 0;
            let total = contents.data.values().sum();
            for (name, size) in &contents.data {
                self.download(name, target)?;
                done += size;
                on_progress(done, total);
            }
            // A failure here is ignored, because views can be rebuilt and their state has checksums
            // of its own.
            let caches = store.cache_folder();
            let _ = contents.caches.iter().try_for_each(|name| self.download(name, &caches));
            for (name, text) in &log {
                let bytes = BASE64.decode(text).map_err(|why| self.damaged(SHIPMENTS, why))?;
                target.create_folder(folder::parent(name))?;
                target.replace(name, &bytes)?;
            }
            for (_, file) in store.snapshot()?.catalog().files() {
                let read = CheckedFile::open(target, file).and_then(|file| file.read_all());
                read.map_err(|error| error.at(format!("from {}", self.url)))?;
            }
            Ok(Copied {
                version: contents.version,
                events: contents.events,
                files_copied: contents.data.len() as u64,
                files_kept: 0,
                bytes_copied: total,
            })
        })
    }

    fn restorable(&self) -> Result<Shipment> {
        let (_, shipment) = self.newest(&self.bucket.sizes()?)?.ok_or_else(|| {
            Error::not_found(format!("there is no archive of a store at {}", self.url))
        })?;
        let Shipment { format, contents, log, .. } = &shipment;
        if *format > FORMAT {
            return Err(Error::invalid(format!(
                "{} has format {format}, and this Reprise reads up to format {FORMAT}. Use a newer Reprise",
                self.url
            )));
        }
        let mut names =
            contents.data.keys().chain(&contents.caches).chain(log.iter().map(|(name, _)| name));
        match names.any(|name| name.split('/').any(|part| ["", ".", ".."].contains(&part))) {
            true => Err(self.damaged(SHIPMENTS, "it names a file outside the store")),
            false => Ok(shipment),
        }
    }

    fn download(&self, name: &str, target: &Folder) -> Result<()> {
        let mut content = self.bucket.open(name)?;
        let mut offset = 0;
        let mut chunk = Vec::new();
        target.create_folder(folder::parent(name))?;
        let file = target.open(name, Access::Create)?;
        while (&mut content)
            .take(CHUNK_BYTES)
            .read_to_end(&mut chunk)
            .map_err(Error::unavailable)?
            > 0
        {
            file.write_at(offset, &chunk)?;
            offset += chunk.len() as u64;
            chunk.clear();
        }
        file.sync()?;
        target.sync_folder(folder::parent(name))
    }
}
